//! Totals an import against each queue's capability, and against the share above which it can be reclaimed from.

use std::collections::{BTreeMap, BTreeSet};

use super::Volcano;
use super::api::{PodGroup, Queue, ROOT};
use crate::model::problem::Code;
use crate::model::quantity::{Amounts, Quantities, add_to};
use crate::model::row::{Quota, Row, Unit};
use crate::target::totals::{adding, flag_pods, over_quota};

const PREEMPTING: [&str; 2] = ["preempt", "gangpreempt"];
const EVICTING: [&str; 5] = ["reclaim", "gangreclaim", "preempt", "gangpreempt", "shuffle"];

pub type Totals<'a> = BTreeMap<&'a str, Amounts>;

fn amount(quantities: &Quantities, resource: &str) -> Option<i64> {
    quantities.get(resource).map(|quantity| quantity.amount(resource))
}

/// Volcano's own PodGroups also list names in the style of a ResourceQuota, such as limits.cpu.
fn is_alias(resource: &str) -> bool {
    ["requests.", "limits.", "count/"].iter().any(|prefix| resource.starts_with(prefix))
}

impl Volcano {
    /// Adds to a queue and to every queue above it.
    fn roll_up<'a>(&'a self, totals: &mut Totals<'a>, queue: &str, resource: &str, amount: i64) {
        for queue in self.queues.get(queue).into_iter().flat_map(|queue| self.lineage(queue)) {
            add_to(totals.entry(&queue.metadata.name).or_default(), resource.into(), amount);
        }
    }

    /// What the scheduler reports, or what the PodGroups reserve where that is more: the report may be stale.
    pub(super) fn used(&self, counts: impl Fn(&PodGroup) -> bool) -> Totals<'_> {
        let mut used = Totals::new();
        let running =
            |group: &&PodGroup| group.phase == "Running" || (group.run.is_some() && group.phase != "Completed");
        for group in self.all_groups().filter(running).filter(|group| counts(group)) {
            let plain = group.reserved.iter().filter(|(name, _)| !is_alias(name));
            plain.for_each(|(resource, &amount)| self.roll_up(&mut used, &group.queue, resource, amount));
        }
        for (name, queue) in &self.queues {
            for (resource, quantity) in &queue.status.allocated {
                let reserved = used.entry(name).or_default().entry(resource.clone()).or_default();
                *reserved = quantity.amount(resource).max(*reserved);
            }
        }
        used
    }

    pub(super) fn quota_of(queue: &Queue, used: &Totals, adding: &Totals) -> Vec<Quota> {
        let name = queue.metadata.name.as_str();
        let [used, adding] = [used.get(name), adding.get(name)].map(|amounts| amounts.cloned().unwrap_or_default());
        let limited = queue.spec.capability.keys().chain(queue.spec.deserved.keys());
        let resources: BTreeSet<&String> = limited.chain(used.keys()).chain(adding.keys()).collect();
        let quota = |resource: &String| Quota {
            queue: name.into(),
            flavor: String::new(),
            resource: resource.clone(),
            nominal: amount(&queue.spec.capability, resource),
            deserved: amount(&queue.spec.deserved, resource),
            used: used.get(resource).copied().unwrap_or(0),
            adding: adding.get(resource).copied().unwrap_or(0),
        };
        resources.into_iter().map(quota).collect()
    }

    /// How much of a resource the queue can be sure to keep. `None` if that cannot be told.
    fn share(&self, queue: &Queue, resource: &str) -> Option<i64> {
        let deserved = amount(&queue.spec.deserved, resource);
        let guaranteed = amount(&queue.spec.guarantee.resource, resource).unwrap_or(0);
        if self.config.as_ref().is_some_and(|config| config.has_plugin("capacity")) {
            return Some(deserved.unwrap_or(0).max(guaranteed));
        }
        // The proportion plugin gives a queue more while others are idle, but takes it back down to its weight's part.
        let weight = |queue: &Queue| i128::from(queue.spec.weight.unwrap_or(1).max(1));
        let weights: i128 = self.queues.values().filter(|queue| queue.metadata.name != ROOT).map(weight).sum();
        let by_weight = self
            .capacity
            .get(resource)
            .and_then(|&total| i64::try_from(i128::from(total) * weight(queue) / weights.max(1)).ok());
        let share = if self.config.is_none() { deserved.or(by_weight) } else { by_weight.or(deserved) };
        share.map(|share| share.max(guaranteed)).into_iter().chain(amount(&queue.spec.capability, resource)).min()
    }

    pub fn weigh(&self, rows: &mut [Row], units: &[Unit]) -> Vec<Quota> {
        let mut added = Totals::new();
        adding(rows, units)
            .iter()
            .for_each(|((queue, _, resource), &amount)| self.roll_up(&mut added, queue, resource, amount));
        // What an interrupted run has reserved is about to be counted as added.
        let resumed: BTreeSet<&str> =
            rows.iter().filter(|row| row.importable()).filter_map(|row| Some(&*self.own_group(row)?.name)).collect();
        let used = self.used(|group| !resumed.contains(&*group.name));
        let leaves: BTreeSet<&String> =
            rows.iter().filter_map(|row| row.placement.as_ref()?.cluster_queue.as_ref()).collect();
        let runs = |actions: &[&str]| self.config.as_ref().map(|config| config.runs_any(actions));

        let (mut table, mut dangers, mut unknown) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        for (name, leaf) in leaves.into_iter().filter_map(|name| self.queues.get_key_value(name)) {
            for queue in self.lineage(leaf).filter(|queue| queue.metadata.name != ROOT) {
                let quotas = table.entry(&queue.metadata.name).or_insert_with(|| Self::quota_of(queue, &used, &added));
                dangers.extend(quotas.iter().filter_map(over_quota).map(|problem| (name.clone(), None, problem)));
            }
            let exposed = leaf.spec.reclaimable != Some(false) && runs(&EVICTING) != Some(false);
            for quota in table.get(name).into_iter().flatten().filter(|quota| exposed && quota.adding > 0) {
                match self.share(leaf, &quota.resource) {
                    None => unknown.extend([name]),
                    Some(share) if quota.after() <= share => {}
                    Some(share) => {
                        let (after, share, resource) =
                            (quota.spell(quota.after()), quota.spell(share), &quota.resource);
                        let problem = Code::Preemptible.waivable(
                            format!("queue {name} would use {after} {resource}, past its share of {share}, so reclaim can delete these pods or those already in it"),
                            "raise the queue's share, set its reclaimable to false",
                        );
                        dangers.push((name.clone(), None, problem));
                    }
                }
            }
            if runs(&PREEMPTING) == Some(true) {
                let problem = Code::PreemptibleByPriority.problem(
                    format!("Volcano's preempt action deletes pods in queue {name} to make room for higher priority"),
                    "shield them with --add-labels volcano.sh/preemptable=false",
                );
                dangers.push((name.clone(), None, problem));
            }
        }
        let in_unknown =
            |row: &&mut Row| row.placement.as_ref().is_some_and(|placement| unknown.contains(&placement.queue));
        rows.iter_mut().filter(in_unknown).for_each(|row| {
            row.caveats.push("the nodes' capacity is unknown, so some queues' shares were not checked")
        });
        flag_pods(rows, units, dangers);
        table.into_values().flatten().collect()
    }
}
