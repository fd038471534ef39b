//! Totals an import against the quotas, and flags what only the totals can show.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::quantity::add_to;
use crate::kueue::Kueue;
use crate::kueue::api::ClusterQueue;
use crate::kueue::workload::Workload;
use crate::verdict::judged::Judged;
use crate::verdict::totals::{Account, Danger, Quota, adding, flag_pods, over_quota};
use crate::verdict::unit::Unit;

/// Summed from the Workloads, since a queue's own status is absent or stale while no controller runs.
pub fn used(kueue: &Kueue) -> BTreeMap<Account, i64> {
    let mut used = BTreeMap::new();
    for (account, amount) in kueue.workloads.iter().flat_map(Workload::usage) {
        add_to(&mut used, account, amount);
    }
    if !kueue.gaps.contains_key("Workload") {
        return used;
    }
    for (name, queue) in &kueue.queues.cluster {
        for flavor in &queue.status.flavors_reservation {
            for resource in &flavor.resources {
                let seen = used.entry((name.clone(), flavor.name.clone(), resource.name.clone())).or_default();
                *seen = resource.total.amount(&resource.name).max(*seen);
            }
        }
    }
    used
}

pub fn quota_of(queue: &ClusterQueue, used: &BTreeMap<Account, i64>, adding: &BTreeMap<Account, i64>) -> Vec<Quota> {
    let mut table = Vec::new();
    for flavor in queue.flavors() {
        for quota in &flavor.resources {
            let account = (queue.metadata.name.clone(), flavor.name.clone(), quota.name.clone());
            let [used, adding] = [used, adding].map(|totals| totals.get(&account).copied().unwrap_or(0));
            let (queue, flavor, resource) = account;
            let nominal = Some(quota.nominal_quota.amount(&resource));
            table.push(Quota { queue, flavor, resource, nominal, deserved: None, used, adding, freeing: 0 });
        }
    }
    table
}

/// `resumed` are the Workloads that interrupted runs left for these units. What they hold is about to be counted as added.
pub fn weigh(kueue: &Kueue, pods: &mut [Judged], units: &[Unit], resumed: &[&Workload]) -> Vec<Quota> {
    let (mut used, adding) = (used(kueue), adding(units));
    for (account, amount) in resumed.iter().flat_map(|workload| workload.usage()) {
        add_to(&mut used, account, -amount);
    }
    let names: BTreeSet<&String> =
        pods.iter().filter_map(|judged| judged.placement.as_ref()?.cluster_queue.as_ref()).collect();
    let (mut table, mut dangers) = (Vec::new(), Vec::new());
    for queue in names.into_iter().filter_map(|name| kueue.queues.cluster.get(name)) {
        let quotas = quota_of(queue, &used, &adding);
        for quota in &quotas {
            let (queue, flavor) = (quota.queue.clone(), Some(quota.flavor.clone()));
            dangers.extend(over_quota(quota).map(|problem| Danger { queue, flavor, problem }));
        }
        table.extend(quotas);
    }
    flag_pods(pods, units, dangers);
    table
}
