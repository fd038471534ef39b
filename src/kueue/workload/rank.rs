//! What decides a Workload's part in a preemption: its age, and what it asks for while it waits.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use crate::k8s::object::{Condition, Meta, holding};
use crate::k8s::pod::PodSpec;
use crate::kueue::keys::{ELASTIC, PRIORITY_BOOST, REPLACES_SLICE};

#[derive(Debug)]
pub struct Rank {
    /// Kueue's last resort in choosing between two.
    pub uid: Box<str>,
    /// Its `resourceVersion`, while it waits.
    pub version: Box<str>,
    pub created: Option<Timestamp>,
    pub reserved_at: Option<Timestamp>,
    pub boost: i32,
    /// Whether it is a slice of an elastic job, which runs on while its next slice waits.
    pub is_slice: bool,
    /// The pod of each set. Empty unless it waits for quota.
    pub asks: Box<[PodSpec]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WithSpec<T> {
    spec: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Sets {
    pod_sets: Vec<Set>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Set {
    template: WithSpec<PodSpec>,
}

impl Rank {
    /// Only a Workload that waits is read a second time. Kueue cannot read one whose pods are malformed, so that asks for nothing.
    pub fn of(raw: &str, meta: &Meta, conditions: &[Condition], is_active: bool) -> Self {
        let reserved = holding(conditions, "QuotaReserved");
        let waits = is_active && !meta.terminating() && reserved.is_none() && holding(conditions, "Finished").is_none();
        let read = waits.then(|| serde_json::from_str::<WithSpec<Sets>>(raw).ok()).flatten().unwrap_or_default();
        Self {
            uid: meta.uid.as_str().into(),
            version: if waits { meta.resource_version.as_str().into() } else { "".into() },
            created: meta.creation_timestamp,
            reserved_at: reserved.and_then(|condition| condition.last_transition_time),
            boost: meta.annotation(PRIORITY_BOOST).and_then(|boost| boost.parse().ok()).unwrap_or(0),
            is_slice: meta.annotation(ELASTIC).or(meta.annotation(REPLACES_SLICE)).is_some(),
            asks: read.spec.pod_sets.into_iter().map(|set| set.template.spec).collect(),
        }
    }
}
