//! The Events that tell of work which was stopped. They are all that is left of a pod once it is deleted.

use k8s_openapi::api::core;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use super::fields::Fields;
use super::fields::Keep::{Part, Whole};
use super::object::nullable;
use super::query::Query;
use super::resource::Resource;

/// The reasons of most Events. A field selector cannot ask for one of several reasons, but it can leave these out.
const COMMON: [&str; 9] = [
    "Scheduled",
    "Pulling",
    "Pulled",
    "Created",
    "Started",
    "Killing",
    "SuccessfulCreate",
    "FailedScheduling",
    "Unhealthy",
];

/// What a snapshot keeps.
pub const FIELDS: Fields = &[
    ("reason message reportingComponent eventTime lastTimestamp", Whole),
    ("involvedObject", Part(&[("kind namespace name uid", Whole)])),
    ("source", Part(&[("component", Whole)])),
    ("series", Part(&[("lastObservedTime", Whole)])),
];

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Involved {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Source {
    component: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    last_observed_time: Option<Timestamp>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub involved_object: Involved,
    reason: String,
    pub message: String,
    reporting_component: String,
    #[serde(deserialize_with = "nullable")]
    source: Source,
    #[serde(deserialize_with = "nullable")]
    series: Series,
    event_time: Option<Timestamp>,
    last_timestamp: Option<Timestamp>,
}

/// Who stopped a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Kueue,
    Volcano,
    KubeScheduler,
    Kubelet,
    /// For a taint, or because the node is gone.
    ControllerManager,
    /// Through the Eviction API, as a drain does.
    Client,
}

pub fn resource() -> Resource {
    Resource::of::<core::v1::Event>()
}

pub fn query() -> Query {
    Query { fields: COMMON.map(|reason| format!("reason!={reason}")).join(","), ..Query::all(resource()) }
}

impl Event {
    /// Who stopped the object, if that is what the Event tells. Those on a Workload are passed over: an import under a running
    /// controller causes some that stop nothing, and Kueue repeats each that matters on the pod or the owner that it stops.
    pub fn actor(&self) -> Option<Actor> {
        let is_kueues = [&self.reporting_component, &self.source.component].iter().any(|name| name.contains("kueue"));
        match self.reason.as_str() {
            "Stopped" if is_kueues => Some(Actor::Kueue),
            _ if self.involved_object.kind != "Pod" => None,
            "Preempted" => Some(Actor::KubeScheduler),
            "Evict" => Some(Actor::Volcano),
            "Evicted" | "Preempting" => Some(Actor::Kubelet),
            "TaintManagerEviction" if !self.message.starts_with("Cancelling") => Some(Actor::ControllerManager),
            _ => None,
        }
    }

    /// When it last happened.
    pub fn time(&self) -> Option<Timestamp> {
        let time = self.series.last_observed_time.or(self.last_timestamp).or(self.event_time)?;
        Timestamp::from_second(time.as_second()).ok()
    }
}
