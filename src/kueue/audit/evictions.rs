//! What Kueue's Workloads still tell of their evictions.

use crate::k8s::event::Actor;
use crate::kueue::Kueue;
use crate::kueue::workload::Workload;
use crate::kueue::workload::story::Story;
use crate::verdict::history::{Eviction, Recollection};

fn eviction(workload: &Workload) -> Option<Eviction> {
    let story = workload.story.as_deref().filter(|_| !workload.is_fence)?;
    let Story { is_evicted, counts, .. } = story;
    // Work that came back and ran to its end has lost nothing.
    if !is_evicted && (counts.is_empty() || workload.finished()) {
        return None;
    }
    let said = story.eviction.as_ref().map(|remark| remark.message.trim_start_matches("Previously: "));
    let reasons = || Vec::from_iter(counts.iter().map(|count| count.reason.as_str())).join(", ");
    Some(Eviction {
        object: workload.title(),
        uids: workload.owners.iter().map(|owner| owner.uid.clone()).collect(),
        actor: Actor::Kueue,
        message: said
            .filter(|said| !said.is_empty())
            .map(String::from)
            .or(workload.evicted.clone())
            .unwrap_or_else(reasons),
        preemptor: None,
        // Once the condition is false, its time is that of the next admission.
        time: story.eviction.as_ref().filter(|_| *is_evicted).and_then(|remark| remark.last_transition_time),
        times: counts.iter().fold(0, |sum: u32, count| sum.saturating_add(count.count)).max(1),
    })
}

/// A preemptor may be in any namespace.
pub fn recall(kueue: &Kueue, namespaces: &[String]) -> Recollection {
    Recollection {
        evictions: kueue.workloads.within(namespaces).filter_map(eviction).collect(),
        titles: kueue.workloads.iter().map(|workload| (workload.rank.uid.to_string(), workload.title())).collect(),
    }
}
