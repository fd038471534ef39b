//! One search for victims: what both of Kueue's algorithms start from and end with (`preemption.go`).

use super::tree::{At, Demand, Slot, Usage};
use super::work::{Holding, Waiting};

/// The position of a `Holding`.
pub type Held = usize;

pub struct Search<'s, 't> {
    pub usage: &'s mut Usage<'t>,
    pub holdings: &'s [Holding<'t>],
    pub waiting: &'s Waiting<'t>,
    pub demand: &'s Demand,
    /// The slots that have too little room.
    pub short: Vec<Slot>,
    /// What has been taken out of `usage` so far.
    pub taken: Vec<Held>,
}

pub struct Found {
    pub victims: Vec<Held>,
    /// The victims, and those that were taken and then turned out not to be needed.
    pub taken: Vec<Held>,
}

impl Search<'_, '_> {
    /// Whether Kueue looks for victims at all (`fitsResourceQuota`). Work that has to borrow needs leave to.
    pub fn is_allowed(&self, while_borrowing: bool) -> bool {
        let (usage, queue) = (&*self.usage, self.waiting.queue);
        let fits_below_root = |slot, mut amount| {
            for at in usage.tree.path(queue) {
                if !usage.borrows_with(at, slot, amount) {
                    return usage.tree.nodes[at].parent.is_some();
                }
                amount -= usage.kept_free(at, slot);
            }
            false
        };
        let mut lacking = self.demand.iter().filter(|(slot, _)| self.short.contains(slot));
        while_borrowing
            || lacking.all(|(&slot, &n)| n <= usage.tree.limits(queue, slot).quota || fits_below_root(slot, n))
    }

    pub fn borrows(&self, at: At) -> bool {
        self.short.iter().any(|&slot| self.usage.borrows(at, slot))
    }

    /// Whether the policies of the waiting work's queue let it take this.
    pub fn is_candidate(&self, holding: &Holding) -> bool {
        let policies = self.usage.tree.nodes[self.waiting.queue].preemption;
        let is_own = holding.queue == self.waiting.queue;
        let policy = if is_own { policies.within_cluster_queue } else { policies.reclaim_within_cohort };
        self.waiting.outranks(holding, policy)
            && self.short.iter().any(|slot| holding.demand.contains_key(slot))
            && (is_own || self.borrows(holding.queue))
    }

    pub fn fits(&self, may_borrow: bool) -> bool {
        let queue = self.waiting.queue;
        (may_borrow || self.usage.is_within_quota(queue, self.demand)) && self.usage.fits(queue, self.demand)
    }

    pub fn take(&mut self, held: Held) {
        self.usage.remove(self.holdings[held].queue, &self.holdings[held].demand);
        self.taken.push(held);
    }

    fn put_back(&mut self, held: Held) {
        self.usage.add(self.holdings[held].queue, &self.holdings[held].demand);
    }

    /// Leaves the usage as it was before the search.
    pub fn give_up(&mut self) {
        for held in std::mem::take(&mut self.taken) {
            self.put_back(held);
        }
    }

    /// Spares whatever the work fits without, the last taken first (`fillBackWorkloads`), and restores the usage.
    pub fn conclude(&mut self, may_borrow: bool) -> Found {
        let taken = std::mem::take(&mut self.taken);
        for &held in taken.iter().rev() {
            self.put_back(held);
            if !self.fits(may_borrow) {
                self.take(held);
            }
        }
        let victims = self.taken.clone();
        self.give_up();
        Found { victims, taken }
    }
}
