//! Totals an import against the quotas, and flags what only the totals can show.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::quantity::add_to;
use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, PreemptionPolicy};
use crate::kueue::workload::Workload;
use crate::verdict::judged::Judged;
use crate::verdict::problem::Code;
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
            table.push(Quota { queue, flavor, resource, nominal, deserved: None, used, adding });
        }
    }
    table
}

/// What threatens the pods of a queue with these totals. `reclaimer` is a queue that may take borrowed quota back from it.
fn dangers_in(queue: &ClusterQueue, quotas: &[Quota], reclaimer: Option<&String>) -> Vec<Danger> {
    let name = &queue.metadata.name;
    let mut dangers = Vec::new();
    for quota in quotas.iter().filter(|quota| Some(quota.after()) > quota.nominal) {
        let on_flavor = |problem| Danger { queue: name.clone(), flavor: Some(quota.flavor.clone()), problem };
        dangers.extend(over_quota(quota).map(on_flavor));
        if let Some(peer) = reclaimer {
            let message = format!(
                "ClusterQueue {name} would be borrowing {} on flavor {}, and {peer} can delete its pods to reclaim that",
                quota.resource, quota.flavor
            );
            let hint = format!("raise that nominalQuota to at least {}", quota.spell(quota.after()));
            dangers.push(on_flavor(Code::Preemptible.waivable(message, hint)));
        }
    }
    if queue.spec.preemption.within_cluster_queue != PreemptionPolicy::Never {
        let problem = Code::PreemptibleByPriority.problem(
            format!(
                "ClusterQueue {name} deletes pods to make room for higher priority, whatever their PodDisruptionBudget"
            ),
            "set its preemption.withinClusterQueue to Never, or make sure that these pods' priority is high enough",
        );
        dangers.push(Danger::to_all(name, problem));
    }
    dangers
}

/// `resumed` are the Workloads that interrupted runs left for these units. What they hold is about to be counted as added.
pub fn weigh(kueue: &Kueue, pods: &mut [Judged], units: &[Unit], resumed: &[&Workload]) -> Vec<Quota> {
    let (mut used, adding) = (used(kueue), adding(units));
    for (account, amount) in resumed.iter().flat_map(|workload| workload.usage()) {
        add_to(&mut used, account, -amount);
    }
    let names: BTreeSet<&String> =
        pods.iter().filter_map(|judged| judged.placement.as_ref()?.cluster_queue.as_ref()).collect();
    let (mut table, mut dangers, reclaimers) = (Vec::new(), Vec::new(), kueue.queues.reclaimers());
    for queue in names.into_iter().filter_map(|name| kueue.queues.cluster.get(name)) {
        let quotas = quota_of(queue, &used, &adding);
        dangers.extend(dangers_in(queue, &quotas, reclaimers.get(&queue.metadata.name).copied()));
        table.extend(quotas);
    }
    flag_pods(pods, units, dangers);
    table
}
