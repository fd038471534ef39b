//! What a Workload tells of its wait and of its evictions. Most have neither, so only the others are read again for their messages.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::k8s::object::{Condition, Object, holding};
use crate::k8s::trouble::Remark;

const DEACTIVATED: &str = "Deactivated";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Remark>,
}

/// A Workload's `schedulingStats`. Unlike its conditions, they outlast its next admission.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Stats {
    evictions: Vec<Count>,
}

/// How often it was evicted for one reason.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Count {
    pub reason: String,
    underlying_cause: String,
    pub count: u32,
}

#[derive(Debug)]
pub struct Story {
    /// Why Kueue has reserved no quota for it.
    pub refusal: Option<Remark>,
    pub is_evicted: bool,
    /// The condition of its last eviction. On the next admission Kueue makes it false, but keeps the message.
    pub eviction: Option<Remark>,
    pub counts: Vec<Count>,
}

impl Story {
    /// An import keeps its Workload inactive at first, which Kueue takes for an eviction although nothing stops.
    pub fn of(raw: &str, conditions: &[Condition], stats: Stats, is_imported: bool) -> Option<Box<Self>> {
        let is_real = |reason: &str| !(is_imported && reason == DEACTIVATED);
        let mut counts = stats.evictions;
        counts.retain(|count| is_real(&count.reason) || !count.underlying_cause.is_empty());
        let is_evicted = holding(conditions, "Evicted").is_some_and(|condition| is_real(&condition.reason));
        let is_refused = conditions.iter().any(|c| c.kind == "QuotaReserved" && c.status == "False");
        if !is_evicted && !is_refused && counts.is_empty() {
            return None;
        }
        let Status { conditions } = serde_json::from_str::<Object<IgnoredAny, Status>>(raw).ok()?.status;
        let refusal = conditions.iter().find(|remark| remark.is("QuotaReserved", "False")).cloned();
        let eviction = conditions.into_iter().find(|remark| remark.kind == "Evicted");
        Some(Box::new(Self { refusal, is_evicted, eviction, counts }))
    }
}
