//! Totals an import against the quotas, and flags what only the totals can show.

use std::collections::{BTreeMap, BTreeSet};

use super::Kueue;
use super::api::{ClusterQueue, PreemptionPolicy};
use super::workload::Workload;
use crate::model::problem::{Code, Problem};
use crate::model::quantity::add_to;
use crate::model::row::{Account, Quota, Row, Unit};
use crate::target::totals::{adding, flag_pods, over_quota};

impl Kueue {
    /// Summed from the Workloads, since a queue's own status is absent or stale while no controller runs.
    pub(super) fn used(&self) -> BTreeMap<Account, i64> {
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

    pub(super) fn quota_of(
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

    fn root_cohort<'a>(&'a self, queue: &'a ClusterQueue) -> Option<&'a String> {
        let first = Some(&queue.spec.cohort_name).filter(|name| !name.is_empty());
        let parent = |cohort: &&String| self.cohorts.get(*cohort).filter(|name| !name.is_empty());
        std::iter::successors(first, parent).take(self.cohorts.len() + 1).last()
    }

    /// Another queue that may take borrowed quota back from this one.
    fn reclaimer(&self, queue: &ClusterQueue) -> Option<&str> {
        let root = self.root_cohort(queue)?;
        let mut peers = self.cluster_queues.values().filter(|peer| peer.metadata.name != queue.metadata.name);
        let reclaims = |peer: &&ClusterQueue| peer.spec.preemption.reclaim_within_cohort != PreemptionPolicy::Never;
        peers
            .find(|peer| reclaims(peer) && self.root_cohort(peer) == Some(root))
            .map(|peer| peer.metadata.name.as_str())
    }

    pub fn weigh(&self, rows: &mut [Row], units: &[Unit]) -> Vec<Quota> {
        let adding = adding(rows, units);
        let mut used = self.used();
        // What an interrupted run has admitted is about to be counted as added.
        let resumed = units.iter().filter(|unit| unit.importable(rows)).filter_map(|unit| self.workload_of(unit, rows));
        resumed.flat_map(Workload::usage).for_each(|(account, amount)| add_to(&mut used, account, -amount));

        let names: BTreeSet<&String> =
            rows.iter().filter_map(|row| row.placement.as_ref()?.cluster_queue.as_ref()).collect();
        let mut table = Vec::new();
        let mut dangers: Vec<(String, Option<String>, Problem)> = Vec::new();
        for queue in names.into_iter().filter_map(|name| self.cluster_queues.get(name)) {
            let name = &queue.metadata.name;
            let quotas = Self::quota_of(queue, &used, &adding);
            for quota in quotas.iter().filter(|quota| Some(quota.after()) > quota.nominal) {
                let flavor = Some(quota.flavor.clone());
                dangers.extend(over_quota(quota).map(|problem| (name.clone(), flavor.clone(), problem)));
                dangers.extend(self.reclaimer(queue).map(|peer| {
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
