//! What a move does to the quotas: on both sides in the end, and for the time in which work is counted twice.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::quantity::add_to;
use crate::kueue::Kueue;
use crate::kueue::api::StopPolicy;
use crate::kueue::preemption::tree::Tree;
use crate::kueue::queues::quota::{quota_of, used};
use crate::kueue::workload::Workload;
use crate::scheduler::protocol::changed_since_check;
use crate::text::{shell, some_of};
use crate::verdict::judged::Judged;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::route::Trip;
use crate::verdict::totals::{Account, Danger, Quota, adding, flag_pods};
use crate::verdict::unit::{PodSet, Unit};

fn held(workloads: &[&Workload]) -> BTreeMap<Account, i64> {
    let mut totals = BTreeMap::new();
    for (account, amount) in workloads.iter().flat_map(|workload| workload.usage()) {
        add_to(&mut totals, account, amount);
    }
    totals
}

/// The quota of every queue. `leaving` are the Workloads that the `units` give up, and the bridges that earlier runs left.
fn both_sides(kueue: &Kueue, units: &[Unit], leaving: &[&Workload]) -> Vec<Quota> {
    let (used, adding, freeing) = (used(kueue), adding(units), held(leaving));
    let mut table = Vec::from_iter(kueue.queues.cluster.values().flat_map(|queue| quota_of(queue, &used, &adding)));
    for quota in &mut table {
        let account = (quota.queue.clone(), quota.flavor.clone(), quota.resource.clone());
        quota.freeing = freeing.get(&account).copied().unwrap_or(0);
    }
    table
}

/// A bridge is counted beside the old Workload, and then beside the new one.
fn peak(quota: &Quota) -> i64 {
    let others = quota.used.saturating_sub(quota.freeing);
    others.saturating_add(quota.adding).saturating_add(quota.adding.max(quota.freeing))
}

/// While a queue seems to be past its quota, new work may preempt for room that it does not really lack. A closed queue does not.
fn dangers(kueue: &Kueue, table: &[Quota]) -> Vec<Danger> {
    let tree = Tree::of(&kueue.queues);
    let roots = BTreeMap::from_iter(tree.nodes.iter().filter(|node| node.queue.is_some()).map(|it| (it.name, it.root)));
    let is_past = |quota: &&Quota| quota.nominal.is_some_and(|nominal| peak(quota) > nominal);
    let tight = BTreeSet::from_iter(table.iter().filter(is_past).map(|quota| roots[&*quota.queue]));
    let mut dangers = Vec::new();
    for name in BTreeSet::from_iter(table.iter().filter(|quota| quota.adding > 0).map(|quota| &*quota.queue)) {
        let family = tree.nodes.iter().filter(|node| node.root == roots[name] && node.preemption.preempts());
        let open = family.filter(|node| node.queue.is_some_and(|queue| queue.spec.stop_policy == StopPolicy::None));
        let rivals = Vec::from_iter(open.map(|node| node.name));
        if rivals.is_empty() || !tight.contains(&roots[name]) {
            continue;
        }
        let problem = Code::MoveCouldPreempt.waivable(
            format!(
                "on their way into ClusterQueue {name} these pods are counted twice, and new work in {} could preempt for that room",
                some_of(&rivals, 5)
            ),
            "close those queues for the time, and pass --allow QueueClosed",
        );
        let closing = rivals.iter().map(|rival| format!("importer queue close {}", shell(rival)));
        dangers.push(Danger::to_all(name, problem.with_remedies(closing)));
    }
    dangers
}

/// Flags what the move could bring about, and gives the quota of the queues that work leaves or enters.
pub fn weigh(kueue: &Kueue, pods: &mut [Judged], units: &[Unit], leaving: &[&Workload]) -> Vec<Quota> {
    let mut table = both_sides(kueue, units, leaving);
    if kueue.signs().presence().is_live() {
        flag_pods(pods, units, dangers(kueue, &table));
    }
    let changed = table.iter().filter(|quota| quota.adding > 0 || quota.freeing > 0);
    let queues = BTreeSet::from_iter(changed.map(|quota| quota.queue.clone()));
    table.retain(|quota| queues.contains(&quota.queue));
    table
}

/// Why the unit that the check has made cannot go on the `trip` that the audit has planned for it.
pub fn misfit(trip: Option<&Trip>, unit: &Unit) -> Option<Problem> {
    // With none, the two have grouped the work differently, and its old Workload would stay.
    let Some(trip) = trip else { return Some(changed_since_check()) };
    let placed = |set: &PodSet| set.layout.as_ref().map_or(0, |layout| layout.spots.len());
    (trip.needs_assignment && unit.admission.sets.iter().map(placed).sum::<usize>() < unit.parts.len()).then(|| {
        let message = "Kueue lets the owner's next pods start only under a topology assignment, and it would have none";
        Code::Unsupported.problem(message, "choose a queue whose flavor has its topology")
    })
}
