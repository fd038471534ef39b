//! Work as the model sees it: what holds quota, and what waits for some.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use k8s_openapi::jiff::Timestamp;

use super::tree::{At, Demand, Tree};
use crate::k8s::pod::PodSpec;
use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, PreemptionPolicy, ResourceGroup, StopPolicy};
use crate::kueue::charge::covered;
use crate::kueue::charge::flavor::{selectable, tolerated};
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::workload::Workload;
use crate::verdict::unit::Admission;

/// Of the ways to give flavors to one Workload, and of the sizes to which it may shrink, so many are tried.
const MOST_WAYS: usize = 64;
const MOST_SIZES: u32 = 8;

/// When work got its quota. Of equal priorities Kueue takes the latest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Since {
    Known(Timestamp),
    /// An import dates a reservation by its pods' start, which a check does not read.
    Unknown,
    /// It still waits, and the model has admitted it.
    Later,
}

#[derive(Clone)]
pub struct Holding<'k> {
    /// Absent for what has yet to be imported.
    pub workload: Option<&'k Workload>,
    pub queue: At,
    pub priority: i64,
    pub demand: Rc<Demand>,
    pub since: Since,
}

fn priority(kueue: &Kueue, workload: &Workload) -> i64 {
    let boost = if kueue.settings.has(Behaviour::PriorityBoost).maybe() { workload.rank.boost } else { 0 };
    i64::from(workload.priority.unwrap_or(0)) + i64::from(boost)
}

impl<'k> Holding<'k> {
    pub fn of_workload(kueue: &Kueue, tree: &Tree, workload: &'k Workload) -> Option<Self> {
        let holding = Self::of_admission(tree, &workload.holds_quota().then(|| workload.admission())?)?;
        let since = workload.rank.reserved_at.map_or(Since::Unknown, Since::Known);
        Some(Self { workload: Some(workload), priority: priority(kueue, workload), since, ..holding })
    }

    pub fn of_admission(tree: &Tree, admission: &Admission) -> Option<Self> {
        let amounts = admission.sets.iter().flat_map(|set| {
            let pods = i128::from(set.charged);
            set.lines.iter().map(move |line| (&*line.flavor, &*line.resource, i128::from(line.amount) * pods))
        });
        Some(Self {
            workload: None,
            queue: tree.queue(admission.cluster_queue.as_ref()?)?,
            priority: admission.priority.as_ref().map_or(0, |priority| priority.value.into()),
            demand: Rc::new(tree.demand(amounts)),
            since: Since::Unknown,
        })
    }

    pub fn is_evicted(&self) -> bool {
        self.workload.is_some_and(|workload| workload.evicted.is_some())
    }
}

#[derive(Clone)]
pub struct Waiting<'k> {
    pub workload: &'k Workload,
    pub queue: At,
    pub priority: i64,
    /// For each size that it accepts, largest first: what it would take under each choice of flavors, in Kueue's order.
    pub sizes: Vec<Vec<Demand>>,
    /// Whether it may preempt on one flavor although another has room.
    pub is_eager: bool,
    /// Whether one of its queues is closed.
    pub is_held: bool,
}

impl<'k> Waiting<'k> {
    /// Preempted work as it waits again. Its selectors are not kept, so it may move to any other flavor of its queue.
    /// What has no Workload yet is taken to be as old as the one that has preempted it, which is the earliest it can be.
    pub fn again(tree: &Tree, holding: &Holding<'k>, by: &'k Workload) -> Self {
        let &Holding { workload, queue, priority, .. } = holding;
        let mut ways = vec![Demand::clone(&holding.demand)];
        for flavor in tree.nodes[queue].queue.into_iter().flat_map(ClusterQueue::flavors).take(MOST_WAYS) {
            let mut moved = Demand::new();
            for (&slot, &amount) in holding.demand.iter() {
                let there = tree.slot(&flavor.name, tree.slots[slot].1);
                let there = there.filter(|there| tree.nodes[queue].limits.contains_key(there));
                *moved.entry(there.unwrap_or(slot)).or_default() += amount;
            }
            ways.extend((!ways.contains(&moved)).then_some(moved));
        }
        Self { workload: workload.unwrap_or(by), queue, priority, sizes: vec![ways], is_eager: false, is_held: false }
    }

    /// `SatisfiesPreemptionPolicy`. A Workload whose age is unknown may be the newer, and one yet to be made is.
    pub fn outranks(&self, other: &Holding, policy: PreemptionPolicy) -> bool {
        let is_older = || match (self.workload.rank.created, other.workload.and_then(|other| other.rank.created)) {
            (Some(own), Some(others)) => own < others,
            _ => true,
        };
        match policy {
            PreemptionPolicy::Never => false,
            PreemptionPolicy::LowerPriority => self.priority > other.priority,
            PreemptionPolicy::LowerOrNewerEqualPriority => {
                self.priority > other.priority || (self.priority == other.priority && is_older())
            }
            PreemptionPolicy::Any => true,
        }
    }

    /// The most that it may take of each slot.
    pub fn most(&self) -> Demand {
        let mut most = Demand::new();
        for (&slot, &amount) in self.sizes.iter().flatten().flatten() {
            most.entry(slot).and_modify(|most| *most = amount.max(*most)).or_insert(amount);
        }
        most
    }
}

/// Whether the pod selects by a label that only some of the group's flavors set. Older releases rule the others out.
fn is_choosy(kueue: &Kueue, group: &ResourceGroup, pod: &PodSpec) -> bool {
    let required = pod.affinity.required_terms().iter().flat_map(|term| &term.match_expressions);
    pod.node_selector.keys().chain(required.map(|requirement| &requirement.key)).any(|key| {
        let flavors = group.flavors.iter().filter_map(|quotas| kueue.queues.flavors.get(&quotas.name));
        let setting = flavors.filter(|flavor| flavor.spec.node_labels.contains_key(key)).count();
        0 < setting && setting < group.flavors.len()
    })
}

/// What pod sets of these sizes would take. Each set gets one flavor from each resource group that it needs.
fn ways(kueue: &Kueue, tree: &Tree, queue: &ClusterQueue, namespace: &str, sets: &[(&PodSpec, u32)]) -> Vec<Demand> {
    let may_ignore = kueue.settings.config.resources.quota_check_strategy == "IgnoreUndeclared";
    let mut ways = vec![Demand::new()];
    for &(pod, count) in sets.iter().filter(|(_, count)| *count > 0) {
        let (amounts, uncovered) = covered(kueue.tariff().charge_template(namespace, pod).amounts, queue);
        // With the configuration unknown, the resource may be one that Kueue leaves out.
        if uncovered.values().any(|&amount| amount > 0) && kueue.settings.config_known() && !may_ignore {
            return Vec::new();
        }
        for group in &queue.spec.resource_groups {
            let asked = Vec::from_iter(amounts.iter().filter(|(name, _)| group.covered_resources.contains(name)));
            if asked.iter().all(|(_, amount)| **amount == 0) {
                continue;
            }
            let flavors = group.flavors.iter().filter_map(|quotas| kueue.queues.flavors.get(&quotas.name));
            let flavors = Vec::from_iter(flavors.filter(|flavor| selectable(flavor, pod) && tolerated(flavor, pod)));
            let mut longer = Vec::new();
            for (way, flavor) in ways.iter().flat_map(|way| flavors.iter().map(move |f| (way, f))).take(MOST_WAYS) {
                let mut way = way.clone();
                let amounts = asked.iter().map(|(resource, amount)| {
                    (&*flavor.metadata.name, resource.as_str(), i128::from(**amount) * i128::from(count))
                });
                for (slot, amount) in tree.demand(amounts) {
                    *way.entry(slot).or_default() += amount;
                }
                longer.push(way);
            }
            ways = longer;
        }
    }
    ways
}

/// The Workload as one that waits, unless its queue could never admit it. A closed queue will be opened, so it counts.
fn waiting_one<'k>(kueue: &Kueue, tree: &Tree, workload: &'k Workload) -> Option<Waiting<'k>> {
    let local = &kueue.queues.local(&workload.namespace, &workload.queue)?.spec;
    let at = tree.queue(&local.cluster_queue)?;
    let queue = tree.nodes[at].queue?;
    let is_selected = kueue.settings.selects(queue.spec.namespace_selector.as_ref()?, &workload.namespace);
    if is_selected == Some(false) || kueue.queues.defect(queue).is_some() {
        return None;
    }
    let sets = || workload.rank.asks.iter().zip(&workload.sets);
    let slack = sets().map(|(_, set)| set.count.saturating_sub(set.min_count.unwrap_or(set.count))).max()?;
    let (steps, mut sizes) = (slack.min(MOST_SIZES), Vec::new());
    for step in 0..=steps {
        let counts = sets().map(|(pod, set)| {
            let slack = u64::from(set.count.saturating_sub(set.min_count.unwrap_or(set.count)));
            let less = slack * u64::from(step) / u64::from(steps.max(1));
            (pod, (set.count - less as u32).saturating_sub(set.reclaimed))
        });
        let mut ways = ways(kueue, tree, queue, &workload.namespace, &Vec::from_iter(counts));
        ways.retain(|way| way.iter().all(|(&slot, &amount)| amount <= tree.potential(at, slot)));
        sizes.extend((!ways.is_empty()).then_some(ways));
    }
    let groups = &queue.spec.resource_groups;
    let is_eager = !queue.spec.flavor_fungibility.preempts_last()
        || sets().any(|(pod, _)| groups.iter().any(|group| is_choosy(kueue, group, pod)));
    let is_held = [local.stop_policy, queue.spec.stop_policy] != [StopPolicy::None; 2];
    let priority = priority(kueue, workload);
    (!sizes.is_empty()).then_some(Waiting { workload, queue: at, priority, sizes, is_eager, is_held })
}

/// All that waits, by the root of its queue, in the order in which a queue offers it: by priority, and then by age.
pub fn waiting<'k>(kueue: &'k Kueue, tree: &Tree) -> BTreeMap<At, Vec<Waiting<'k>>> {
    let pending = kueue.workloads.iter().filter(|workload| !workload.rank.asks.is_empty());
    let mut all = Vec::from_iter(pending.filter_map(|workload| waiting_one(kueue, tree, workload)));
    all.sort_by_key(|waiting| (Reverse(waiting.priority), waiting.workload.rank.created));
    let mut by_root = BTreeMap::<_, Vec<_>>::new();
    for waiting in all {
        by_root.entry(tree.nodes[waiting.queue].root).or_default().push(waiting);
    }
    by_root
}
