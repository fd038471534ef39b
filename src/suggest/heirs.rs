//! Which queue of Kueue's takes over from each of Volcano's. That follows from where the mapping sends its pods.

use std::collections::{BTreeMap, BTreeSet};

use super::queue_name;
use super::sample::Sample;
use crate::scheduler::Scheduler;
use crate::scheduler::queue_tree::QueueTree;
use crate::text::some_of;

/// Where the mapping sends the pods of one of Volcano's queues.
#[derive(Default)]
struct Destinations<'a> {
    queues: BTreeSet<&'a str>,
    /// Whether one of those has yet to be made.
    is_lacking: bool,
}

fn destinations<'a>(scheduler: &dyn Scheduler, samples: &'a [Sample]) -> BTreeMap<&'a str, Destinations<'a>> {
    let mut found = BTreeMap::<_, Destinations>::new();
    for sample in samples.iter().filter(|sample| sample.is_work()) {
        if let Some(queue) = &sample.group_queue {
            let (to, mapped) = (found.entry(queue.as_str()).or_default(), sample.queue.as_deref());
            to.queues.extend(mapped);
            to.is_lacking |= mapped.is_some_and(|mapped| !scheduler.has_queue(&sample.seen.pod.namespace, mapped));
        }
    }
    found
}

/// A queue's heir is the one queue that all its mapped pods go to, or else the one of its own name. No two have the same.
pub fn name(tree: &mut QueueTree, scheduler: &dyn Scheduler, samples: &[Sample]) {
    let destinations = destinations(scheduler, samples);
    let own_names = Vec::from_iter(tree.branches.iter().map(|branch| queue_name(scheduler, "", &branch.name)));
    let mut taken = BTreeSet::new();
    for (at, own) in own_names.iter().enumerate() {
        let (has_children, branch) = (tree.has_children(at), &mut tree.branches[at]);
        let found = destinations.get(&*branch.name);
        let targets: Vec<&str> = found.into_iter().flat_map(|to| &to.queues).copied().collect();
        let is_anothers = |name: &str| name != own && own_names.iter().any(|other| other == name);
        let heir = match targets[..] {
            _ if found.is_some_and(|to| !to.is_lacking) => {
                let why =
                    if targets.is_empty() { "leaves its pods out" } else { "sends its pods to queues that exist" };
                tree.notes.push(format!("Volcano's queue {} is not drafted, since the mapping {why}.", branch.name));
                continue;
            }
            [] if has_children => continue,
            [only] if !is_anothers(only) && !taken.contains(only) => only,
            _ => own,
        };
        let others = Vec::from_iter(targets.iter().filter(|target| **target != heir));
        if !others.is_empty() {
            branch.remarks.push(format!(
                "Not decided: the mapping sends pods of this queue to {}, but its share stays here.",
                some_of(others, 3)
            ));
        }
        if taken.insert(heir) {
            branch.heir = Some(heir.into());
        } else {
            tree.notes.push(format!(
                "Not decided: Volcano's queue {} is not drafted, as another has the name {heir}.",
                branch.name
            ));
        }
    }
}
