//! Rules for any pods that share one Workload, be they a group or an owner's.

use std::collections::{BTreeMap, BTreeSet};

use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::install::settings::Settings;
use crate::text::some_of;
use crate::verdict::placement::{Placement, flavors};
use crate::verdict::problem::{Code, Problem};

pub fn partly_out(title: &str, missing: &[&str]) -> Problem {
    Code::GroupIncomplete.problem(
        format!("{title} is partly out of scope, or skipped: {}", some_of(missing, 3)),
        "widen the scope and the mapping to all its pods, or skip them all",
    )
}

/// The one placement of pods that share a set. Where they differ in size, each is charged as the largest.
pub fn common(title: &str, placements: &[&Placement]) -> Result<Placement, Problem> {
    let queues: BTreeSet<&str> = placements.iter().map(|placement| placement.queue.as_str()).collect();
    if queues.len() > 1 {
        return Err(two_queues(title, queues));
    }
    let mut lines = BTreeMap::new();
    for line in placements.iter().flat_map(|placement| &placement.lines) {
        let largest = lines.entry(&line.resource).or_insert_with(|| line.clone());
        largest.amount = largest.amount.max(line.amount);
        if largest.flavor != line.flavor {
            let used: BTreeSet<_> =
                placements.iter().filter_map(|p| flavors(&p.lines).get(line.resource.as_str()).copied()).collect();
            return Err(Code::NoMatchingFlavor.problem(
                format!(
                    "like pods of {title} run on different flavors ({}), but can be charged to only one",
                    some_of(used, 4)
                ),
                "give the queue a flavor that spans those nodes, or skip these pods with a rule",
            ));
        }
    }
    let first = placements.first().map(|&placement| placement.clone()).unwrap_or_default();
    Ok(Placement { lines: lines.into_values().collect(), ..first })
}

pub fn two_queues(title: &str, queues: BTreeSet<&str>) -> Problem {
    Code::QueueConflict.problem(
        format!("the pods of {title} go to different queues: {}", some_of(queues, 4)),
        "map them all to one queue",
    )
}

/// How many pod sets a Workload holds: `surely`, or `maybe`.
pub fn most_pod_sets(settings: &Settings, holds: fn(Answer) -> bool) -> usize {
    let limits = [(Behaviour::EighteenPodSets, 18), (Behaviour::TenPodSets, 10)];
    limits.into_iter().find(|&(limit, _)| holds(settings.has(limit))).map_or(8, |(_, most)| most)
}
