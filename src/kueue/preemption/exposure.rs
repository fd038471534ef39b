//! Whether work that has yet to come, of any size and priority, could take a holding's quota for another queue.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::tree::{At, Slot, Usage};
use super::work::Holding;

/// Another queue's claim on what a queue borrows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Claim {
    pub by: At,
    pub slot: Slot,
}

pub struct Exposure<'t> {
    pub usage: Usage<'t>,
    may_be_fair: bool,
    /// The queues that reclaim, by their root.
    reclaimers: HashMap<At, Vec<At>>,
    /// What some queue borrows, by its root.
    contested: HashSet<(At, Slot)>,
}

impl<'t> Exposure<'t> {
    pub fn of(usage: Usage<'t>, may_be_fair: bool) -> Self {
        let (mut reclaimers, mut contested) = (HashMap::<_, Vec<At>>::new(), HashSet::new());
        for (at, node) in usage.tree.nodes.iter().enumerate().filter(|(_, node)| node.queue.is_some()) {
            reclaimers.entry(node.root).or_default().extend(node.preemption.reclaims().then_some(at));
            contested.extend(usage.borrowed(at).map(|slot| (node.root, slot)));
        }
        Self { usage, may_be_fair, reclaimers, contested }
    }

    /// The other queues of its family that reclaim.
    pub fn rivals(&self, queue: At) -> impl Iterator<Item = At> {
        let reclaimers = self.reclaimers.get(&self.usage.tree.nodes[queue].root);
        reclaimers.into_iter().flatten().copied().filter(move |&other| other != queue)
    }

    /// Whether the node can find its own quota taken: because it lends some, or because its cohort is overdrawn.
    fn may_miss(&self, at: At, slot: Slot) -> bool {
        let (limits, parent) = (self.usage.tree.limits(at, slot), self.usage.tree.nodes[at].parent);
        let is_overdrawn = || parent.is_some_and(|parent| self.usage.available(parent, slot) < 0);
        limits.quota > 0 && (limits.kept() < limits.quota || is_overdrawn())
    }

    fn claim_by(&self, rival: At, holding: &Holding) -> Option<Claim> {
        let (usage, tree) = (&self.usage, self.usage.tree);
        let (theirs, own) = tree.branches(rival, holding.queue);
        let has_weight = |branch: &[At]| branch.last().is_some_and(|&top| tree.nodes[top].weight > 0.0);
        let takes_to_borrow = tree.nodes[rival].preemption.borrow_within_cohort.reaches(holding.priority)
            || (self.may_be_fair && (has_weight(&theirs) || !has_weight(&own)));
        let is_wanted = |slot: Slot| {
            tree.nodes[rival].limits.contains_key(&slot)
                && tree.potential(rival, slot) > 0
                && (takes_to_borrow || theirs.iter().any(|&at| self.may_miss(at, slot)))
        };
        // A cohort within its quota shields its queues from outside. Fair sharing asks whether it borrows anything at all.
        let is_open = |&cohort: &At| usage.borrowed(cohort).any(|slot| self.may_be_fair || is_wanted(slot));
        if !own.iter().skip(1).all(is_open) {
            return None;
        }
        // Once a queue borrows one thing that the work lacks, all of its work that holds anything lacking is a candidate.
        let root = tree.nodes[rival].root;
        let is_in_the_way = |borrowed: Slot| {
            let mut held = holding.demand.keys().copied().filter(|&held| is_wanted(held));
            held.any(|held| tree.slots[held].0 == tree.slots[borrowed].0 || self.contested.contains(&(root, held)))
        };
        let slots = usage.borrowed(holding.queue).filter(|&slot| is_wanted(slot) && is_in_the_way(slot));
        // A device says more to the reader than the cpu that comes with it.
        let slot = slots.max_by_key(|slot| (holding.demand.contains_key(slot), tree.slots[*slot].1.contains('/')))?;
        Some(Claim { by: rival, slot })
    }

    pub fn claim(&self, holding: &Holding) -> Option<Claim> {
        self.usage.borrowed(holding.queue).next()?;
        self.rivals(holding.queue).find_map(|rival| self.claim_by(rival, holding))
    }

    /// Whether more work could make the queue borrow, where another could take that back.
    pub fn could_arise(&self, holding: &Holding) -> bool {
        let tree = self.usage.tree;
        let may_borrow = |&slot: &Slot| tree.potential(holding.queue, slot) > tree.limits(holding.queue, slot).quota;
        self.rivals(holding.queue).next().is_some() && holding.demand.keys().any(may_borrow)
    }
}

/// The usage once all that waits has been admitted on every flavor that it may get, as far as each queue can go.
pub fn at_peak<'t>(usage: &Usage<'t>, asked: &BTreeMap<(At, Slot), i128>) -> Usage<'t> {
    let mut peak = usage.clone();
    for (&(queue, slot), &amount) in asked {
        let room = usage.tree.potential(queue, slot) - usage.used(queue, slot);
        peak.change(queue, slot, amount.min(room).max(0));
    }
    peak
}
