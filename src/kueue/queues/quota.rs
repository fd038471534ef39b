//! Totals an import against the quotas, and flags what only the totals can show.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::k8s::quantity::add_to;
use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, PreemptionPolicy};
use crate::kueue::workload::Workload;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::{Account, Quota, Row, Unit};
use crate::verdict::totals::{adding, flag_pods, over_quota};

impl Kueue {
    /// Summed from the Workloads, since a queue's own status is absent or stale while no controller runs.
    pub fn used(&self) -> BTreeMap<Account, i64> {
        let mut used = BTreeMap::new();
        self.workloads
            .iter()
            .flat_map(Workload::usage)
            .for_each(|(account, amount)| add_to(&mut used, account, amount));
        for (name, queue) in self.cluster_queues.iter().filter(|_| self.gaps.contains_key("Workload")) {
            for flavor in &queue.status.flavors_reservation {
                for resource in &flavor.resources {
                    let seen = used.entry((name.clone(), flavor.name.clone(), resource.name.clone())).or_default();
                    *seen = resource.total.amount(&resource.name).max(*seen);
                }
            }
        }
        used
    }

    pub fn quota_of(
        queue: &ClusterQueue,
        used: &BTreeMap<Account, i64>,
        adding: &BTreeMap<Account, i64>,
    ) -> Vec<Quota> {
        let accounts = queue.flavors().flat_map(|flavor| flavor.resources.iter().map(move |quota| (flavor, quota)));
        accounts
            .map(|(flavor, quota)| {
                let account = (queue.metadata.name.clone(), flavor.name.clone(), quota.name.clone());
                let (used, adding) =
                    (used.get(&account).copied().unwrap_or(0), adding.get(&account).copied().unwrap_or(0));
                let (queue, flavor, resource) = account;
                Quota {
                    nominal: Some(quota.nominal_quota.amount(&resource)),
                    deserved: None,
                    queue,
                    flavor,
                    resource,
                    used,
                    adding,
                }
            })
            .collect()
    }

    /// The cohort at the top of each cohort's tree. Those of a cycle, which Kueue refuses, share any one of them.
    fn roots(&self) -> HashMap<&str, &str> {
        let mut roots = HashMap::<&str, &str>::new();
        for first in self.cluster_queues.values().map(|queue| queue.spec.cohort_name.as_str()) {
            let (mut path, mut top) = (HashSet::new(), first);
            while !roots.contains_key(top) && path.insert(top) {
                top = self.cohorts.get(top).filter(|parent| !parent.is_empty()).map_or(top, String::as_str);
            }
            let root = roots.get(top).copied().unwrap_or(top);
            roots.extend(path.into_iter().map(|cohort| (cohort, root)));
        }
        roots
    }

    /// For each queue, another that may take borrowed quota back from it.
    fn reclaimers(&self) -> HashMap<&String, &String> {
        let (roots, mut by_root) = (self.roots(), HashMap::<_, Vec<&String>>::new());
        let in_cohorts = self.cluster_queues.iter().filter(|(_, queue)| !queue.spec.cohort_name.is_empty());
        for (name, queue) in in_cohorts.clone() {
            if queue.spec.preemption.reclaim_within_cohort != PreemptionPolicy::Never {
                by_root.entry(roots.get(&*queue.spec.cohort_name)).or_default().push(name);
            }
        }
        let peer = |name, queue: &ClusterQueue| {
            by_root.get(&roots.get(&*queue.spec.cohort_name))?.iter().copied().find(|peer| *peer != name)
        };
        in_cohorts.filter_map(|(name, queue)| Some((name, peer(name, queue)?))).collect()
    }

    pub fn weigh(&self, rows: &mut [Row], units: &[Unit]) -> Vec<Quota> {
        let adding = adding(rows, units);
        let mut used = self.used();
        // What an interrupted run has admitted is about to be counted as added.
        let resumed = units.iter().filter(|unit| unit.importable(rows)).filter_map(|unit| self.workload_of(unit, rows));
        resumed.flat_map(Workload::usage).for_each(|(account, amount)| add_to(&mut used, account, -amount));

        let names: BTreeSet<&String> =
            rows.iter().filter_map(|row| row.placement.as_ref()?.cluster_queue.as_ref()).collect();
        let (mut table, reclaimers) = (Vec::new(), self.reclaimers());
        let mut dangers: Vec<(String, Option<String>, Problem)> = Vec::new();
        for queue in names.into_iter().filter_map(|name| self.cluster_queues.get(name)) {
            let name = &queue.metadata.name;
            let quotas = Self::quota_of(queue, &used, &adding);
            for quota in quotas.iter().filter(|quota| Some(quota.after()) > quota.nominal) {
                let flavor = Some(quota.flavor.clone());
                dangers.extend(over_quota(quota).map(|problem| (name.clone(), flavor.clone(), problem)));
                dangers.extend(reclaimers.get(name).map(|peer| {
                    let message = format!(
                        "ClusterQueue {name} would be borrowing {} on flavor {}, and {peer} can delete its pods to reclaim that",
                        quota.resource, quota.flavor
                    );
                    let hint = format!("raise that nominalQuota to at least {}", quota.spell(quota.after()));
                    (name.clone(), flavor, Code::Preemptible.waivable(message, hint))
                }));
            }
            if queue.spec.preemption.within_cluster_queue != PreemptionPolicy::Never {
                let problem = Code::PreemptibleByPriority.problem(
                    format!("ClusterQueue {name} deletes pods to make room for higher priority, whatever their PodDisruptionBudget"),
                    "set its preemption.withinClusterQueue to Never, or make sure that these pods' priority is high enough",
                );
                dangers.push((name.clone(), None, problem));
            }
            table.extend(quotas);
        }
        flag_pods(rows, units, dangers);
        table
    }
}
