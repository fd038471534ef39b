//! Queues and cohorts as one forest, and Kueue's arithmetic of lending and borrowing on it (`resource_node.go`).

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::k8s::quantity::Quantity;
use crate::kueue::api::{ClusterQueue, FairSharing, Preemption, ResourceGroup};
use crate::kueue::queues::Queues;
use crate::verdict::totals::Account;

/// The position of a queue or a cohort in the `Tree`.
pub type At = usize;
/// The position of a flavor's resource.
pub type Slot = usize;
/// How much of each. Sums of quotas outgrow the type of one.
pub type Demand = BTreeMap<Slot, i128>;

#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// The node's own nominal quota, and all that its children lend.
    pub quota: i128,
    lending: Option<i128>,
    borrowing: Option<i128>,
}

impl Limits {
    /// What a lending limit keeps from the parent.
    pub fn kept(self) -> i128 {
        self.lending.map_or(0, |limit| (self.quota - limit).max(0))
    }
}

#[derive(Default)]
pub struct Node<'k> {
    pub name: &'k str,
    /// Absent for a cohort.
    pub queue: Option<&'k ClusterQueue>,
    pub preemption: Preemption,
    pub parent: Option<At>,
    pub children: Vec<At>,
    pub root: At,
    pub weight: f64,
    pub limits: BTreeMap<Slot, Limits>,
}

#[derive(Default)]
pub struct Tree<'k> {
    pub nodes: Vec<Node<'k>>,
    /// The flavor and the resource of each slot.
    pub slots: Vec<(&'k str, &'k str)>,
    by_slot: HashMap<(&'k str, &'k str), Slot>,
    queues: HashMap<&'k str, At>,
    cohorts: HashMap<&'k str, At>,
    /// The queues under each root.
    members: HashMap<At, Vec<At>>,
}

impl<'k> Tree<'k> {
    pub fn of(queues: &'k Queues) -> Self {
        let mut tree = Self::default();
        for (name, cohort) in &queues.cohorts {
            let at = tree.cohort(name);
            tree.describe(at, &cohort.resource_groups, &cohort.fair_sharing, &cohort.parent_name);
        }
        for (name, queue) in &queues.cluster {
            let (at, spec) = (tree.nodes.len(), &queue.spec);
            tree.nodes.push(Node { name, queue: Some(queue), preemption: spec.preemption, ..Node::default() });
            tree.queues.insert(name, at);
            tree.describe(at, &spec.resource_groups, &spec.fair_sharing, &spec.cohort_name);
        }
        tree.cut_cycles();
        tree.join();
        tree
    }

    /// A cohort exists as soon as something names it.
    fn cohort(&mut self, name: &'k str) -> At {
        *self.cohorts.entry(name).or_insert_with(|| {
            self.nodes.push(Node { name, weight: 1.0, ..Node::default() });
            self.nodes.len() - 1
        })
    }

    fn describe(&mut self, at: At, groups: &'k [ResourceGroup], sharing: &FairSharing, parent: &'k str) {
        self.nodes[at].parent = (!parent.is_empty()).then(|| self.cohort(parent));
        self.nodes[at].weight = sharing.weight.map_or(1.0, |weight| weight.nanos() as f64 / 1e9);
        for flavor in groups.iter().flat_map(|group| &group.flavors) {
            for quota in &flavor.resources {
                let key = (flavor.name.as_str(), quota.name.as_str());
                let slot = *self.by_slot.entry(key).or_insert_with(|| {
                    self.slots.push(key);
                    self.slots.len() - 1
                });
                let amount = |quantity: Quantity| i128::from(quantity.amount(&quota.name));
                let (lending, borrowing) = (quota.lending_limit.map(amount), quota.borrowing_limit.map(amount));
                self.nodes[at].limits.insert(slot, Limits { quota: amount(quota.nominal_quota), lending, borrowing });
            }
        }
    }

    /// Kueue admits nothing under a cycle. Once that is mended its cohorts may well be one tree, so they are taken for one.
    fn cut_cycles(&mut self) {
        let mut done = HashSet::new();
        for first in 0..self.nodes.len() {
            let (mut path, mut at) = (HashSet::from([first]), first);
            while let Some(parent) = self.nodes[at].parent.filter(|parent| !done.contains(parent)) {
                if !path.insert(parent) {
                    self.nodes[at].parent = None;
                    break;
                }
                at = parent;
            }
            done.extend(path);
        }
    }

    /// Gives each node its children and its root, and each cohort what its children lend.
    fn join(&mut self) {
        let mut top_down = Vec::new();
        for at in 0..self.nodes.len() {
            match self.nodes[at].parent {
                Some(parent) => self.nodes[parent].children.push(at),
                None => top_down.push(at),
            }
        }
        let mut next = 0;
        while let Some(&at) = top_down.get(next) {
            let root = self.nodes[at].parent.map_or(at, |parent| self.nodes[parent].root);
            self.nodes[at].root = root;
            self.members.entry(root).or_default().extend(self.nodes[at].queue.map(|_| at));
            top_down.extend(&self.nodes[at].children);
            next += 1;
        }
        for at in top_down.into_iter().rev() {
            let Some(parent) = self.nodes[at].parent else { continue };
            for (slot, limits) in self.nodes[at].limits.clone() {
                self.nodes[parent].limits.entry(slot).or_default().quota += limits.quota - limits.kept();
            }
        }
    }

    pub fn queue(&self, name: &str) -> Option<At> {
        self.queues.get(name).copied()
    }

    pub fn slot(&self, flavor: &str, resource: &str) -> Option<Slot> {
        self.by_slot.get(&(flavor, resource)).copied()
    }

    /// What no queue has quota for is left out, since no work can ask for it.
    pub fn demand<'a>(&self, amounts: impl IntoIterator<Item = (&'a str, &'a str, i128)>) -> Demand {
        let mut demand = Demand::new();
        for (flavor, resource, amount) in amounts {
            if let Some(slot) = self.slot(flavor, resource).filter(|_| amount > 0) {
                *demand.entry(slot).or_default() += amount;
            }
        }
        demand
    }

    /// All queues that have the same root as this node.
    pub fn family(&self, at: At) -> &[At] {
        self.members.get(&self.nodes[at].root).map_or(&[], Vec::as_slice)
    }

    /// The node, and then each cohort above it.
    pub fn path(&self, at: At) -> impl Iterator<Item = At> + Clone {
        std::iter::successors(Some(at), |&at| self.nodes[at].parent)
    }

    /// The paths of two queues of one family, each up to but without the lowest cohort that has both.
    pub fn branches(&self, one: At, other: At) -> (Vec<At>, Vec<At>) {
        let (mut one, mut other) = (Vec::from_iter(self.path(one)), Vec::from_iter(self.path(other)));
        while one.last().is_some() && one.last() == other.last() {
            one.pop();
            other.pop();
        }
        (one, other)
    }

    /// The lowest cohort that has both queues, unless they are the same.
    pub fn common_cohort(&self, one: At, other: At) -> Option<&'k str> {
        let top = *self.branches(one, other).0.last()?;
        Some(self.nodes[self.nodes[top].parent?].name)
    }

    pub fn limits(&self, at: At, slot: Slot) -> Limits {
        self.nodes[at].limits.get(&slot).copied().unwrap_or_default()
    }

    /// The most that the node could use, were all else idle (`potentialAvailable`).
    pub fn potential(&self, at: At, slot: Slot) -> i128 {
        self.room(at, slot, |_| 0)
    }

    fn room(&self, at: At, slot: Slot, used: impl Fn(At) -> i128) -> i128 {
        let mut room = 0;
        for at in Vec::from_iter(self.path(at)).into_iter().rev() {
            let (limits, used) = (self.limits(at, slot), used(at));
            if self.nodes[at].parent.is_none() {
                room = limits.quota - used;
                continue;
            }
            let kept = limits.kept();
            let within_limit = limits.borrowing.map(|limit| limits.quota - kept - (used - kept).max(0) + limit);
            room = (kept - used).max(0) + within_limit.map_or(room, |most| most.min(room));
        }
        room
    }
}

/// What counts against each node. For a cohort, that is what its children use beyond what they keep to themselves.
#[derive(Clone)]
pub struct Usage<'t> {
    pub tree: &'t Tree<'t>,
    used: Vec<Demand>,
}

impl<'t> Usage<'t> {
    pub fn of(tree: &'t Tree<'t>, totals: &BTreeMap<Account, i64>) -> Self {
        let mut usage = Self { tree, used: vec![Demand::new(); tree.nodes.len()] };
        for ((queue, flavor, resource), &amount) in totals {
            if let (Some(at), Some(slot)) = (tree.queue(queue), tree.slot(flavor, resource)) {
                usage.change(at, slot, amount.into());
            }
        }
        usage
    }

    pub fn used(&self, at: At, slot: Slot) -> i128 {
        self.used[at].get(&slot).copied().unwrap_or(0)
    }

    pub fn change(&mut self, queue: At, slot: Slot, mut by: i128) {
        for at in self.tree.path(queue) {
            let (kept, before) = (self.tree.limits(at, slot).kept(), self.used(at, slot));
            self.used[at].insert(slot, before + by);
            by = (before + by - kept).max(0) - (before - kept).max(0);
        }
    }

    pub fn add(&mut self, queue: At, demand: &Demand) {
        demand.iter().for_each(|(&slot, &amount)| self.change(queue, slot, amount));
    }

    pub fn remove(&mut self, queue: At, demand: &Demand) {
        demand.iter().for_each(|(&slot, &amount)| self.change(queue, slot, -amount));
    }

    /// What the node can still take, with borrowing. It is negative where more was admitted than there is.
    pub fn available(&self, at: At, slot: Slot) -> i128 {
        self.tree.room(at, slot, |at| self.used(at, slot))
    }

    /// What is unused of the quota that the node keeps to itself.
    pub fn kept_free(&self, at: At, slot: Slot) -> i128 {
        (self.tree.limits(at, slot).kept() - self.used(at, slot)).max(0)
    }

    pub fn borrows_with(&self, at: At, slot: Slot, more: i128) -> bool {
        self.used(at, slot) + more > self.tree.limits(at, slot).quota
    }

    pub fn borrows(&self, at: At, slot: Slot) -> bool {
        self.borrows_with(at, slot, 0)
    }

    /// Each slot in which the node is past its quota.
    pub fn borrowed(&self, at: At) -> impl Iterator<Item = Slot> {
        self.used[at].keys().copied().filter(move |&slot| self.borrows(at, slot))
    }

    pub fn fits(&self, queue: At, demand: &Demand) -> bool {
        demand.iter().all(|(&slot, &amount)| amount <= self.available(queue, slot))
    }

    pub fn is_within_quota(&self, at: At, demand: &Demand) -> bool {
        demand.iter().all(|(&slot, &amount)| !self.borrows_with(at, slot, amount))
    }
}
