//! What an undo frees, and who could then borrow devices on which its pods still run.

use std::collections::{BTreeMap, BTreeSet};

use super::tree::{Tree, Usage};
use crate::k8s::quantity::{add_to, spell};
use crate::kueue::Kueue;
use crate::kueue::api::StopPolicy;
use crate::kueue::queues::quota::{quota_of, used};
use crate::kueue::workload::Workload;
use crate::scheduler::writer::{Freed, Leaving};
use crate::text::{shell, some_of};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::totals::{Account, Quota};

fn totals<'a>(kueue: &Kueue, leaving: impl Iterator<Item = &'a Leaving<'a>>) -> BTreeMap<Account, i64> {
    let names: BTreeSet<(&str, &str)> = leaving.map(|one| (&*one.holder.namespace, &*one.holder.name)).collect();
    let workloads = names.into_iter().filter_map(|(namespace, name)| kueue.workloads.named(namespace, name));
    let mut totals = BTreeMap::new();
    for (account, amount) in workloads.flat_map(Workload::usage) {
        add_to(&mut totals, account, amount);
    }
    totals
}

/// A warning for each device, which is any resource with a domain in its name, that another open queue gains.
fn lent_while_busy(kueue: &Kueue, used: &BTreeMap<Account, i64>, busy: &BTreeMap<Account, i64>) -> Vec<Problem> {
    let tree = Tree::of(&kueue.queues);
    let before = Usage::of(&tree, used);
    let mut after = before.clone();
    let mut devices = Vec::new();
    for ((queue, flavor, resource), &amount) in busy.iter().filter(|((_, _, resource), _)| resource.contains('/')) {
        if let (Some(at), Some(slot)) = (tree.queue(queue), tree.slot(flavor, resource).filter(|_| amount > 0)) {
            after.change(at, slot, -i128::from(amount));
            devices.push((at, slot, amount));
        }
    }
    let mut problems = Vec::new();
    for (at, slot, amount) in devices {
        let gains = |&other: &usize| {
            let node = &tree.nodes[other];
            let is_open = node.queue.is_some_and(|queue| queue.spec.stop_policy == StopPolicy::None);
            let has_more = after.available(other, slot) > before.available(other, slot).max(0);
            other != at && is_open && node.limits.contains_key(&slot) && has_more
        };
        let takers = Vec::from_iter(tree.family(at).iter().copied().filter(gains).map(|other| tree.nodes[other].name));
        if takers.is_empty() {
            continue;
        }
        let ((flavor, resource), node) = (tree.slots[slot], &tree.nodes[at]);
        let message = format!(
            "ClusterQueue {} frees {} {resource} on flavor {flavor} that its pods still use, and {} of Cohort {} could then borrow that for pods that find no node, or that displace these",
            node.name,
            spell(resource, amount),
            some_of(&takers, 5),
            tree.nodes[node.root].name,
        );
        let problem = Code::FreesBusyQuota.waivable(message, "close those queues until these pods have ended");
        problems.push(problem.with_remedies(takers.iter().map(|name| format!("importer queue close {}", shell(name)))));
    }
    problems
}

pub fn freed(kueue: &Kueue, leaving: &[Leaving]) -> Freed {
    let (used, freeing) = (used(kueue), totals(kueue, leaving.iter()));
    let names: BTreeSet<&String> = freeing.keys().map(|(queue, ..)| queue).collect();
    let mut quota = Vec::new();
    for queue in names.into_iter().filter_map(|name| kueue.queues.cluster.get(name)) {
        let lines = quota_of(queue, &used, &freeing);
        quota.extend(lines.into_iter().map(|line| Quota { freeing: line.adding, adding: 0, ..line }));
    }
    let busy = totals(kueue, leaving.iter().filter(|one| one.still_runs));
    Freed { quota, warnings: lent_while_busy(kueue, &used, &busy) }
}
