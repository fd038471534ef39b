//! Whether a run takes one unit, and into which queue.

use std::collections::{BTreeSet, HashMap};

use super::home::Home;
use crate::kueue::owners::gang::{partly_out, two_queues};
use crate::scheduler::mover::Errand;
use crate::verdict::problem::Problem;
use crate::verdict::route::Destination;

/// What is to become of one unit.
pub enum Choice {
    /// It is no business of this run's.
    Pass,
    Stay(Problem),
    /// `why` is what a repair found wrong.
    Go {
        queue: String,
        why: Option<String>,
    },
}

fn for_move(home: &Home, to: &HashMap<Box<str>, Destination>, from: &[String], is_mapped: bool) -> Choice {
    let is_from = |queue: &String| [home.queue(), home.origin()].contains(&Some(queue));
    if !from.is_empty() && !from.iter().any(is_from) {
        return Choice::Pass;
    }
    if let Some(bridge) = home.bridge.filter(|_| is_mapped) {
        return Choice::Go { queue: bridge.queue.clone(), why: None };
    }
    let (mut queues, mut reasons, mut missing) = (BTreeSet::new(), Vec::new(), Vec::new());
    for seen in home.running() {
        match to.get(&seen.pod.uid).map(|destination| &destination.queue) {
            Some(Ok(queue)) => drop(queues.insert(queue.as_str())),
            other => {
                reasons.extend(other.and_then(|queue| queue.clone().err()));
                missing.push(&*seen.pod.name);
            }
        }
    }
    match queues.first() {
        None => reasons.into_iter().next().map_or(Choice::Pass, Choice::Stay),
        Some(_) if !missing.is_empty() => Choice::Stay(partly_out(&home.title, &missing)),
        Some(_) if queues.len() > 1 => Choice::Stay(two_queues(&home.title, queues)),
        Some(&queue) => Choice::Go { queue: queue.into(), why: None },
    }
}

fn for_way_back(home: &Home, run: &str) -> Choice {
    let queue = match home.bridge.and_then(|bridge| Some((bridge, bridge.journey.as_deref()?))) {
        Some((bridge, journey)) if journey.undoes.as_deref() == Some(run) => Some(&bridge.queue),
        Some((_, journey)) if journey.bridged_by.as_deref() == Some(run) => journey.from.as_ref(),
        _ => home.workload.filter(|workload| workload.is_moved_by(run)).and_then(|workload| workload.moved_from()),
    };
    queue.map_or(Choice::Pass, |queue| Choice::Go { queue: queue.clone(), why: None })
}

fn for_repair(home: &Home) -> Choice {
    let problems = home.rows().flat_map(|row| &row.verdict.problems);
    let fault = problems.filter(|problem| problem.is_mendable).min().map(|problem| problem.message.clone());
    // Kueue's own importer gives its admissions the same reason as we do.
    let is_foreign = home.workload.is_some_and(|workload| workload.reserved_by_us && workload.run.is_none());
    let is_half_armed = home.running().any(|seen| seen.pod.armed)
        && home.running().any(|seen| !seen.pod.armed && seen.pod.has_record && !seen.sealed);
    let others = [(is_foreign, "Kueue's own importer queued the pod"), (is_half_armed, "an import was cut short")];
    let why = fault.or(others.into_iter().find_map(|(holds, why)| holds.then(|| why.into())));
    match (home.bridge, home.queue()) {
        (Some(bridge), _) => Choice::Go { queue: bridge.queue.clone(), why: why.filter(|_| home.is_in(&bridge.queue)) },
        (None, Some(queue)) if why.is_some() => Choice::Go { queue: queue.clone(), why },
        _ => Choice::Pass,
    }
}

pub fn choose(home: &Home, errand: &Errand) -> Choice {
    match errand {
        _ if !home.running().any(|seen| seen.selected) => Choice::Pass,
        Errand::Move { to, from, is_mapped } => for_move(home, to, from, *is_mapped),
        Errand::Back(run) => for_way_back(home, run),
        Errand::Repair => for_repair(home),
    }
}
