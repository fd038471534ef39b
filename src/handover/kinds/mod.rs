//! The kinds of owner that go on making pods from a template that can be changed.

mod deployment;
mod leader_worker_set;
mod plain;
mod pods;
mod stateful_set;

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

pub use self::leader_worker_set::{LEADER_TEMPLATE, LeaderWorkerSet, SET_NAME, WORKER_TEMPLATE};
pub use self::stateful_set::StatefulSet;
use super::HandOver;
use super::record::Record;
use super::step::{Family, Move, Step};
use crate::k8s::fields::Fields;
use crate::k8s::object::{Meta, OwnerRef};
use crate::k8s::owner::Link;
use crate::k8s::query::Query;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::selector::Selector;
use crate::verdict::problem::{Code, Problem};

pub const ALL: &[&dyn Maker] =
    &[&deployment::Deployment, &plain::ReplicaSet, &StatefulSet, &plain::CronJob, &LeaderWorkerSet];

pub const TEMPLATE: &str = "/spec/template";

/// The field that puts an owner on hold, and the merge patch of it that does.
pub struct Brake {
    pub field: &'static str,
    pub value: Value,
}

/// One kind of owner. One whose controller never replaces a running pod needs only `resource`.
pub trait Maker: Sync {
    fn resource(&self) -> Resource;

    /// The JSON pointers of the templates that an owner may have.
    fn templates(&self) -> &'static [&'static str] {
        &[TEMPLATE]
    }

    /// Which of Kueue's integrations queues what is made from a labelled template. `None` if that is no way to queue it.
    fn queued_by(&self) -> Option<&'static str> {
        Some("pod")
    }

    /// What a snapshot has to keep, for a kind that is not one of Kubernetes' own.
    fn fields(&self) -> Option<Fields> {
        None
    }

    /// Whether a rollout starts a new pod before it stops an old one.
    fn surges(&self, _owner: &Value) -> bool {
        false
    }

    /// Whether its status is older than its spec, and so says nothing.
    fn is_behind(&self, _owner: &Value) -> bool {
        false
    }

    /// Why the owner alone shows that it cannot be handed over now.
    fn rollout(&self, _key: &Key, _owner: &Value) -> Option<Problem> {
        None
    }

    /// What else has to be read.
    fn dependents(&self, _hand_over: &HandOver, _owner: &Value) -> Vec<Query> {
        Vec::new()
    }

    /// Why those show that it cannot.
    fn obstacle(&self, _work: &Move) -> Option<Problem> {
        None
    }

    fn brake(&self) -> Option<Brake> {
        None
    }

    /// The next step while the owner is on hold. `None` once lifting the hold would replace no pod.
    fn carry(&self, _work: &Move, _record: &Record) -> Option<Step> {
        None
    }

    /// Whether, with the hold lifted, a pod that fails would still be replaced from the template as it was.
    fn uses_old_template(&self, _family: &Family) -> bool {
        false
    }
}

impl dyn Maker {
    pub fn record(&self, owner: &Meta) -> Result<Option<Record>, Problem> {
        Record::of(&self.resource(), self.templates(), owner)
    }

    /// Why an owner that is not on hold cannot have its templates changed now.
    pub fn unsettled(&self, key: &Key, owner: &Value) -> Option<Problem> {
        let behind = || {
            Code::RolloutInProgress.problem(
                format!("the controller of {key} has not acted on its latest change"),
                "see that the controller runs, and run the same command again",
            )
        };
        self.is_behind(owner).then(behind).or_else(|| self.rollout(key, owner))
    }
}

impl fmt::Debug for dyn Maker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.resource().kind)
    }
}

pub fn of(owner: &OwnerRef) -> Option<&'static dyn Maker> {
    served_as(&owner.api_version, &owner.kind)
}

/// The top of a pod's owners, if it can be handed over. Whatever owned it would put its template back.
pub fn on_top<'a>(chain: &[Link<'a>]) -> Option<(&'static dyn Maker, Link<'a>)> {
    let top = chain.last().filter(|top| top.object.is_none_or(|owner| owner.metadata.owner_references.is_empty()))?;
    Some((of(top.reference)?, *top))
}

pub fn served_as(api_version: &str, kind: &str) -> Option<&'static dyn Maker> {
    let is_meant = |resource: Resource| resource.api_version == api_version && resource.kind == kind;
    ALL.iter().copied().find(|maker| is_meant(maker.resource()))
}

/// The objects of a kind that the owner's selector matches.
fn selected(resource: Resource, owner: &Value) -> Query {
    Query { labels: Selector::deserialize(&owner["spec"]["selector"]).unwrap_or_default(), ..Query::all(resource) }
}

/// With pods of two templates, there is no one revision that all could be said to have.
fn rolling_out(key: &Key) -> Problem {
    Code::RolloutInProgress.problem(
        format!("{key} has pods that are not from its latest template"),
        "let its rollout finish, or roll it back, and run the same command again",
    )
}

/// Whether the status counts pods that are not from the latest template.
fn has_outdated_pods(owner: &Value) -> bool {
    let number = |field: &str| owner["status"][field].as_u64().unwrap_or(0);
    number("updatedReplicas") < number("replicas")
}
