//! Whether a Workload that waits could ever be given quota. Where that is in doubt, it could.

use std::collections::{BTreeMap, HashSet};

use crate::k8s::pod::PodSpec;
use crate::k8s::quantity::{Amounts, add_to, spell};
use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, FlavorQuotas, PreemptionPolicy, ResourceGroup};
use crate::kueue::charge::flavor::{selectable, tolerated};
use crate::kueue::charge::{covered, not_covered};
use crate::kueue::preemption::tree::Tree;
use crate::kueue::workload::Workload;
use crate::scheduler::need::is_forbidden;
use crate::text::some_of;
use crate::verdict::listed::Listed;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::totals::Account;

/// What limits the quota that waiting work can hope for.
pub struct Bounds<'a> {
    tree: Tree<'a>,
    counted: HashSet<(&'a str, &'a str)>,
    /// What is held by pods that never end by themselves, by the priority of their Workloads.
    held: BTreeMap<Account, BTreeMap<i32, i64>>,
}

impl<'a> Bounds<'a> {
    pub fn of(kueue: &'a Kueue) -> Self {
        Self { tree: Tree::of(&kueue.queues), counted: HashSet::new(), held: BTreeMap::new() }
    }

    /// Takes in a running pod.
    pub fn note(&mut self, pod: &Listed, workload: &'a Workload) {
        let serves = ["ReplicaSet", "StatefulSet"]
            .iter()
            .any(|kind| pod.controller.as_ref().is_some_and(|owner| owner.is("apps", kind)));
        if serves
            && workload.sound()
            && workload.max_seconds.is_none()
            && self.counted.insert((&workload.namespace, &workload.name))
        {
            for (account, amount) in workload.usage() {
                add_to(self.held.entry(account).or_default(), workload.priority.unwrap_or(0), amount);
            }
        }
    }

    /// What a Workload of this priority could not preempt.
    fn against(&self, queue: &ClusterQueue, account: &Account, priority: i32) -> i64 {
        let never = queue.spec.preemption.within_cluster_queue == PreemptionPolicy::Never;
        let held = self.held.get(account).into_iter().flatten();
        held.filter(|(theirs, _)| never || **theirs > priority).fold(0, |sum, (_, amount)| sum.saturating_add(*amount))
    }
}

struct Trial<'a> {
    kueue: &'a Kueue,
    queue: &'a ClusterQueue,
    bounds: &'a Bounds<'a>,
    priority: i32,
    /// What the Workload's earlier pod sets take, where they have no choice of flavor.
    taken: BTreeMap<Account, i64>,
}

impl Trial<'_> {
    fn account(&self, flavor: &FlavorQuotas, resource: &str) -> Account {
        (self.queue.metadata.name.clone(), flavor.name.clone(), resource.into())
    }

    /// The most that the queue could have, with all that it may borrow. A Cohort that could not be read may hold more.
    fn ceiling(&self, flavor: &FlavorQuotas, resource: &str) -> Option<i64> {
        if !self.queue.spec.cohort_name.is_empty() && is_forbidden(&self.kueue.gaps, "Cohort") {
            return None;
        }
        let tree = &self.bounds.tree;
        i64::try_from(tree.potential(tree.queue(&self.queue.metadata.name)?, tree.slot(&flavor.name, resource)?)).ok()
    }

    /// Why this flavor can never give that much.
    fn shortage(&self, flavor: &FlavorQuotas, asked: &Amounts) -> Option<String> {
        asked.iter().find_map(|(resource, amount)| {
            let account = self.account(flavor, resource);
            let most = self.ceiling(flavor, resource)?;
            let needed = amount.saturating_add(self.taken.get(&account).copied().unwrap_or(0));
            let held = self.bounds.against(self.queue, &account, self.priority);
            let [needs, has, keeps] = [needed, most, held].map(|amount| spell(resource, amount));
            let start = format!("it needs {needs} {resource}, and flavor {} gives at most {has}", flavor.name);
            if needed > most {
                Some(start)
            } else {
                (needed > most.saturating_sub(held))
                    .then(|| format!("{start}, of which Deployments and StatefulSets hold {keeps} for good"))
            }
        })
    }

    /// Kueue gives all resources of one resource group the same flavor.
    fn try_group(&mut self, group: &ResourceGroup, pod: &PodSpec, asked: &Amounts) -> Result<(), Problem> {
        let name = &self.queue.metadata.name;
        let suits = |quotas: &&FlavorQuotas| {
            let flavor = self.kueue.queues.flavors.get(&quotas.name);
            flavor.is_none_or(|flavor| selectable(flavor, pod) && tolerated(flavor, pod))
        };
        let suitable = Vec::from_iter(group.flavors.iter().filter(suits));
        if suitable.is_empty() {
            let resources = some_of(asked.keys(), 3);
            return Err(Code::Stuck.problem(
                format!("its selectors or tolerations rule out every flavor of {resources} in ClusterQueue {name}"),
                "add a flavor for the nodes that it can use to the queue",
            ));
        }
        let shortages: Option<Vec<String>> = suitable.iter().map(|flavor| self.shortage(flavor, asked)).collect();
        if let Some(shortages) = shortages {
            return Err(Code::Stuck.problem(
                format!("it can never fit in ClusterQueue {name}: {}", shortages[..shortages.len().min(3)].join("; ")),
                "raise that quota, as far as the nodes can hold it, or submit the work again with smaller requests",
            ));
        }
        if let [only] = suitable[..] {
            for (resource, &amount) in asked {
                let account = self.account(only, resource);
                add_to(&mut self.taken, account, amount);
            }
        }
        Ok(())
    }
}

/// Why `queue` will never admit the Workload as things are configured.
pub fn never_fits(kueue: &Kueue, workload: &Workload, queue: &ClusterQueue, bounds: &Bounds) -> Option<Problem> {
    let mut trial = Trial { kueue, queue, bounds, priority: workload.priority.unwrap_or(0), taken: BTreeMap::new() };
    for (set, pod) in workload.sets.iter().zip(&workload.rank.asks) {
        let (charge, pods) = (
            kueue.tariff().charge_template(&workload.namespace, pod),
            set.min_count.unwrap_or(set.count).saturating_sub(set.reclaimed),
        );
        if pods == 0 || !charge.readings.is_empty() {
            continue;
        }
        let (amounts, uncovered) = covered(charge.amounts, queue);
        for (resource, _) in uncovered.iter().filter(|(_, amount)| **amount > 0) {
            // A configuration that was not read may exclude the resource, so then it takes Kueue's word too.
            let is_confirmed =
                workload.refusal().is_some_and(|said| said.message.contains(&format!("{resource} unavailable")));
            let is_known = kueue.settings.config_known() && !kueue.tariff().blind_to_devices();
            if let Some(problem) =
                not_covered(&queue.metadata.name, resource, kueue.tariff()).filter(|_| is_known || is_confirmed)
            {
                return Some(Code::Stuck.problem(problem.message, problem.hint));
            }
        }
        for group in &queue.spec.resource_groups {
            let in_group =
                amounts.iter().filter(|(name, amount)| **amount > 0 && group.covered_resources.contains(name));
            let asked: Amounts =
                in_group.map(|(name, amount)| (name.clone(), amount.saturating_mul(pods.into()))).collect();
            if !asked.is_empty()
                && let Err(problem) = trial.try_group(group, pod, &asked)
            {
                return Some(problem);
            }
        }
    }
    None
}
