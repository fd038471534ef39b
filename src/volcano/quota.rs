//! Totals an import against each queue's capability, and against the share above which it can be reclaimed from.

use std::collections::{BTreeMap, BTreeSet};

use super::Volcano;
use super::api::{PodGroup, Queue, ROOT};
use super::share::{PREEMPTING, amount};
use crate::k8s::quantity::{Amounts, add_to};
use crate::k8s::resource::Key;
use crate::verdict::judged::Judged;
use crate::verdict::problem::Code;
use crate::verdict::totals::{Danger, Quota, adding, flag_pods, over_quota};
use crate::verdict::unit::Unit;

pub type Totals<'a> = BTreeMap<&'a str, Amounts>;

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

    /// What the group reserves while it runs, or what its pods ask for where that is more.
    fn held_by(&self, group: &PodGroup) -> Amounts {
        let reserves = group.phase == "Running" || (group.run.is_some() && group.phase != "Completed");
        let mut held = if reserves { group.reserved.clone() } else { Amounts::new() };
        held.retain(|name, _| !is_alias(name));
        let asked = self.pods_of(group).filter(|_| group.is_foreign_work()).into_iter().flatten();
        for (name, &amount) in asked.filter(|&(name, &amount)| name != "pods" && amount > 0) {
            let most = held.entry(name.clone()).or_default();
            *most = amount.max(*most);
        }
        held
    }

    /// How many pods each queue would have. Volcano counts them like any other resource.
    fn pod_counts<'a>(&'a self, pods: &'a [Judged]) -> BTreeMap<&'a String, i64> {
        let mut counts = BTreeMap::new();
        for group in self.all_groups().filter(|group| group.phase != "Completed") {
            let seen = self.pods_of(group).and_then(|asked| asked.get("pods")).copied();
            add_to(&mut counts, &group.queue, seen.unwrap_or(group.run.is_some().into()));
        }
        let new = pods.iter().filter(|judged| judged.importable() && self.own_group(&judged.pod).is_none());
        for placement in new.filter_map(|judged| judged.placement.as_ref()) {
            add_to(&mut counts, &placement.queue, 1);
        }
        counts
    }

    /// What the scheduler reports, or what the PodGroups hold where that is more: the report may be stale.
    pub(super) fn used(&self, counts: impl Fn(&PodGroup) -> bool) -> Totals<'_> {
        let mut used = Totals::new();
        for group in self.all_groups().filter(|group| counts(group)) {
            for (resource, amount) in self.held_by(group) {
                self.roll_up(&mut used, &group.queue, &resource, amount);
            }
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
            freeing: 0,
        };
        resources.into_iter().map(quota).collect()
    }

    /// The table of the queues that these PodGroups count against.
    pub(super) fn freeing<'a>(&self, groups: impl Iterator<Item = &'a Key>) -> Vec<Quota> {
        let (used, mut freeing) = (self.used(|_| true), Totals::new());
        for group in groups.filter_map(|key| self.group(&key.namespace, &key.name)) {
            for (resource, amount) in self.held_by(group) {
                self.roll_up(&mut freeing, &group.queue, &resource, amount);
            }
        }
        let queues = self.queues.values().filter(|queue| freeing.contains_key(&*queue.metadata.name));
        let lines = queues.flat_map(|queue| Self::quota_of(queue, &used, &freeing));
        lines.map(|line| Quota { freeing: line.adding, adding: 0, ..line }).collect()
    }

    pub(super) fn total(&self, judged: &mut [Judged], units: &[Unit]) -> Vec<Quota> {
        let mut added = Totals::new();
        for ((queue, _, resource), amount) in adding(units) {
            self.roll_up(&mut added, &queue, &resource, amount);
        }
        // What an interrupted run has reserved is about to be counted as added.
        let resumed: BTreeSet<&str> =
            units.iter().filter_map(|unit| Some(&*self.own_group(&judged[unit.first_row()].pod)?.name)).collect();
        let used = self.used(|group| !resumed.contains(&*group.name));
        let leaves: BTreeSet<&String> =
            judged.iter().filter_map(|one| one.placement.as_ref()?.cluster_queue.as_ref()).collect();
        let runs = |actions: &[&str]| self.config.as_ref().map(|config| config.runs_any(actions));

        let (claims, pods) = (self.claims(), self.pod_counts(judged));
        let (mut table, mut dangers, mut unknown) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        for (name, leaf) in leaves.into_iter().filter_map(|name| self.queues.get_key_value(name)) {
            for queue in self.lineage(leaf).filter(|queue| queue.metadata.name != ROOT) {
                let quotas = table.entry(&queue.metadata.name).or_insert_with(|| Self::quota_of(queue, &used, &added));
                dangers.extend(quotas.iter().filter_map(over_quota).map(|problem| Danger::to_all(name, problem)));
            }
            let quotas = table.get(name).map_or(&[][..], Vec::as_slice);
            let exposure = self.exposure(leaf, quotas, pods.get(name).copied().unwrap_or(0), &claims);
            dangers.extend(exposure.problems.into_iter().map(|problem| Danger::to_all(name, problem)));
            unknown.extend(exposure.unknown.then_some(name));
            if runs(&PREEMPTING) == Some(true) {
                let problem = Code::PreemptibleByPriority.problem(
                    format!("Volcano's preempt action deletes pods in queue {name} to make room for higher priority"),
                    "shield them with --add-labels volcano.sh/preemptable=false",
                );
                dangers.push(Danger::to_all(name, problem));
            }
        }
        for one in judged.iter_mut() {
            if one.placement.as_ref().is_some_and(|placement| unknown.contains(&placement.queue)) {
                one.verdict.caveats.push("the nodes' capacity is unknown, so some queues' shares were not checked");
            }
        }
        flag_pods(judged, units, dangers);
        table.into_values().flatten().collect()
    }
}
