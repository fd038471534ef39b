//! A Deployment rolls out when none of its ReplicaSets has its template. So while it is paused, both get the same change.

use k8s_openapi::api::apps;
use serde_json::{Value, json};

use super::{Brake, Maker, has_outdated_pods, rolling_out, selected};
use crate::handover::HandOver;
use crate::handover::marks::unmarked;
use crate::handover::record::Record;
use crate::handover::step::{Change, Move, Step, is_unobserved};
use crate::k8s::loose::Loose;
use crate::k8s::query::Query;
use crate::k8s::resource::{Key, Resource};
use crate::text::shell;
use crate::verdict::problem::{Code, Problem};

/// The one label that a ReplicaSet's template has and its Deployment's does not.
const HASH: &str = "pod-template-hash";

pub struct Deployment;

fn replica_sets() -> Resource {
    Resource::of::<apps::v1::ReplicaSet>()
}

fn has_pods(set: &Value) -> bool {
    set["spec"]["replicas"] != 0
}

/// Its ReplicaSets whose templates differ from its own in marks at most.
fn alike<'a>(work: &'a Move) -> impl Iterator<Item = &'a Value> {
    let own = unmarked(&work.owner()["spec"]["template"], &[HASH]);
    work.family
        .children("ReplicaSet", work.owner())
        .filter(move |set| unmarked(&set["spec"]["template"], &[HASH]) == own)
}

impl Maker for Deployment {
    fn resource(&self) -> Resource {
        Resource::deployments()
    }

    fn surges(&self, deployment: &Value) -> bool {
        let strategy = &deployment["spec"]["strategy"];
        strategy["type"] != "Recreate" && ![json!(0), json!("0%")].contains(&strategy["rollingUpdate"]["maxSurge"])
    }

    fn is_behind(&self, deployment: &Value) -> bool {
        is_unobserved(deployment)
    }

    fn rollout(&self, key: &Key, deployment: &Value) -> Option<Problem> {
        has_outdated_pods(deployment).then(|| rolling_out(key))
    }

    fn dependents(&self, _: &HandOver, deployment: &Value) -> Vec<Query> {
        vec![selected(replica_sets(), deployment)]
    }

    /// Of several ReplicaSets with its template the controller takes the oldest (`FindNewReplicaSet`), and moves the pods there.
    fn obstacle(&self, work: &Move) -> Option<Problem> {
        let key = &work.hand_over.key;
        let running = work.family.children("ReplicaSet", work.owner()).filter(|set| has_pods(set)).count();
        if running > 1 || running > alike(work).filter(|set| has_pods(set)).count() {
            return Some(rolling_out(key));
        }
        let twin = alike(work)
            .find(|set| running > 0 && !has_pods(set) && work.marks.changes(work.direction, set).is_none())?;
        let name = twin["metadata"]["name"].text();
        let problem = Code::RolloutInProgress.problem(
            format!(
                "{key} would roll back to its old ReplicaSet {name}, which has the very template that it would get"
            ),
            "delete that ReplicaSet, which has no pods, and run the same command again",
        );
        Some(problem.with_remedies([format!("kubectl -n {} delete replicaset {}", shell(&key.namespace), shell(name))]))
    }

    fn brake(&self) -> Option<Brake> {
        Some(Brake { field: "/spec/paused", value: true.into() })
    }

    fn carry(&self, work: &Move, _: &Record) -> Option<Step> {
        // The controller may not have seen the pause yet, and would answer a changed ReplicaSet with a new one.
        if is_unobserved(work.owner()) {
            return Some(Step::Wait("its controller to see the change"));
        }
        let current = alike(work).find(|set| has_pods(set));
        if let Some((set, patch)) = current.and_then(|set| Some((set, work.marks.changes(work.direction, set)?))) {
            return Step::write([Change::of(&replica_sets(), set, patch)]);
        }
        if let Some(patch) = work.due() {
            return Some(work.patch_owner(patch));
        }
        // It counts the pods as updated only if its own copies of the two templates are equal.
        let is_rolling = work.is_overtaken
            || work.family.children("ReplicaSet", work.owner()).filter(|set| has_pods(set)).count() > 1;
        let is_doubtful =
            !is_rolling && current.is_some_and(|set| is_unobserved(set) || has_outdated_pods(work.owner()));
        is_doubtful.then_some(Step::Wait("its controller to count the pods as up to date"))
    }
}
