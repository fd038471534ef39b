//! What a pod's conditions say of why it has no node, or of why it was stopped. Few pods have any, so only those are read again.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::object::{Object, nullable};
use super::pod::{Phase, Pod};
use super::shape::Shape;

/// The conditions that mark a pod which is stopped from outside: by Kubernetes, and by Kueue.
pub const STOPPED: [&str; 2] = ["DisruptionTarget", "TerminationTarget"];
pub const SCHEDULED: &str = "PodScheduled";

/// A condition with its message.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Remark {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

impl Remark {
    pub fn is(&self, kind: &str, status: &str) -> bool {
        self.kind == kind && self.status == status
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(deserialize_with = "nullable")]
    conditions: Vec<Remark>,
}

#[derive(Debug)]
pub enum Trouble {
    /// It has no node, and these gates keep the scheduler from looking for one.
    Gated(Vec<String>),
    /// It has no node. `refusal` is the scheduler's message, once that has tried.
    Unplaced {
        shape: Shape,
        refusal: Option<String>,
    },
    Stopped(Remark),
}

impl Trouble {
    pub fn of(pod: &Pod, raw: &str) -> serde_json::Result<Option<Self>> {
        let read = || serde_json::from_str::<Object<IgnoredAny, Status>>(raw);
        // On a pod that still runs the mark may be stale: Kubernetes takes it back if no deletion follows.
        if pod.metadata.terminating() || pod.status.phase == Phase::Failed {
            let is_mark = |remark: &Remark| STOPPED.iter().any(|kind| remark.is(kind, "True"));
            return Ok(read()?.status.conditions.into_iter().find(is_mark).map(Self::Stopped));
        }
        if pod.finished() || !pod.spec.node_name.is_empty() {
            return Ok(None);
        }
        if !pod.spec.scheduling_gates.is_empty() {
            return Ok(Some(Self::Gated(pod.spec.scheduling_gates.iter().map(|gate| gate.name.clone()).collect())));
        }
        let is_refusal = |remark: &Remark| remark.is(SCHEDULED, "False") && remark.reason != "SchedulingGated";
        let refusal = read()?.status.conditions.into_iter().find(is_refusal).map(|remark| remark.message);
        Ok(Some(Self::Unplaced { shape: Shape::of(&pod.spec), refusal }))
    }
}
