//! Whom Kueue preempts under fair sharing: work of whichever queue borrows the most for its weight (`fairPreemptions`).

use std::collections::{BTreeMap, HashSet, VecDeque};

use super::search::{Found, Held, Search};
use super::tree::{At, Usage};
use crate::kueue::install::config::FairStrategy;

#[derive(Clone, Copy)]
pub struct Fairness<'k> {
    pub strategies: &'k [FairStrategy],
    /// Whether work that stays within its queue's quota reclaims whatever the shares.
    pub quota_comes_first: bool,
}

/// A node's dominant resource share. One that borrows with no weight is above all others.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Share {
    is_weightless: bool,
    value: f64,
}

/// The largest part that the node borrows of what can be lent of a resource, over all flavors, divided by its weight.
fn share(usage: &Usage, at: At) -> Share {
    let (tree, node) = (usage.tree, &usage.tree.nodes[at]);
    let mut borrowed = BTreeMap::<&str, i128>::new();
    for slot in usage.borrowed(at).filter(|slot| node.limits.contains_key(slot)) {
        *borrowed.entry(tree.slots[slot].1).or_default() += usage.used(at, slot) - tree.limits(at, slot).quota;
    }
    let mut ratio = 0.0_f64;
    for (resource, amount) in borrowed {
        let slots = tree.nodes[node.root].limits.keys().filter(|&&slot| tree.slots[slot].1 == resource);
        let lendable: i128 = slots.filter_map(|&slot| Some(tree.potential(node.parent?, slot))).sum();
        if lendable > 0 {
            ratio = ratio.max(amount as f64 * 1000.0 / lendable as f64);
        }
    }
    let is_weightless = node.weight == 0.0;
    Share {
        is_weightless: is_weightless && ratio > 0.0,
        value: if is_weightless { ratio } else { ratio / node.weight },
    }
}

/// The candidates that are left in each queue, each with its place in Kueue's order.
struct Round {
    left: BTreeMap<At, VecDeque<(usize, Held)>>,
    /// The cohorts in which nothing more is to be had.
    spent: HashSet<At>,
}

impl Round {
    fn new(search: &Search, candidates: impl IntoIterator<Item = (usize, Held)>) -> Self {
        let mut left = BTreeMap::<_, VecDeque<_>>::new();
        for (place, held) in candidates {
            left.entry(search.holdings[held].queue).or_default().push_back((place, held));
        }
        Self { left, spent: HashSet::new() }
    }

    fn pop(&mut self, queue: At) -> Option<(usize, Held)> {
        self.left.get_mut(&queue)?.pop_front()
    }

    /// Goes down from the root, always to the child with the highest share (`nextTarget`).
    fn next_queue(&mut self, search: &Search) -> Option<At> {
        let (usage, tree) = (&*search.usage, search.usage.tree);
        let own = Vec::from_iter(tree.path(search.waiting.queue));
        let root = tree.nodes[search.waiting.queue].root;
        let first_place = |at: At| Some(self.left.get(&at)?.front()?.0);
        let mut at = root;
        while tree.nodes[at].queue.is_none() {
            let mut best = None;
            for &child in &tree.nodes[at].children {
                let is_cohort = tree.nodes[child].queue.is_none();
                let has_more = if is_cohort { !self.spent.contains(&child) } else { first_place(child).is_some() };
                if has_more && (own.contains(&child) || usage.borrowed(child).next().is_some()) {
                    // Of equal shares a cohort goes first, and then the queue whose candidate does.
                    let merit = (share(usage, child), is_cohort, std::cmp::Reverse(first_place(child)));
                    best = best.filter(|(highest, _)| *highest > merit).or(Some((merit, child)));
                }
            }
            at = match best {
                Some((_, child)) => child,
                None if at == root => return None,
                None => {
                    self.spent.insert(at);
                    root
                }
            };
        }
        first_place(at).map(|_| at)
    }
}

/// Whether the strategy lets the work take this. Shares are compared just below the lowest cohort that has both.
fn is_fair(search: &mut Search, held: Held, strategy: FairStrategy) -> bool {
    let holding = &search.holdings[held];
    let (own, theirs) = search.usage.tree.branches(search.waiting.queue, holding.queue);
    let (Some(&own), Some(&theirs)) = (own.last(), theirs.last()) else { return true };
    let own = share(search.usage, own);
    if strategy != FairStrategy::LessThanOrEqualToFinalShare {
        return own < share(search.usage, theirs);
    }
    search.usage.remove(holding.queue, &holding.demand);
    let after = share(search.usage, theirs);
    search.usage.add(holding.queue, &holding.demand);
    own <= after
}

/// Takes one, and says whether the work, which the shares count already, then fits.
fn take(search: &mut Search, held: Held) -> bool {
    search.take(held);
    search.usage.remove(search.waiting.queue, search.demand);
    let fits = search.fits(true);
    search.usage.add(search.waiting.queue, search.demand);
    fits
}

fn make_room(search: &mut Search, candidates: &[Held], fairness: Fairness) -> bool {
    let Some(&strategy) = fairness.strategies.first() else { return false };
    let is_entitled = fairness.quota_comes_first && !search.borrows(search.waiting.queue);
    let (mut round, mut passed_over) = (Round::new(search, candidates.iter().copied().enumerate()), Vec::new());
    while let Some(queue) = round.next_queue(search) {
        while let Some((place, held)) = round.pop(queue) {
            if !is_entitled && !is_fair(search, held, strategy) {
                passed_over.push((place, held));
            } else if take(search, held) {
                return true;
            } else {
                break;
            }
        }
    }
    // A second strategy can only be this one, and it gets one try in each queue.
    let mut round = Round::new(search, passed_over.into_iter().filter(|_| fairness.strategies.len() > 1));
    while let Some(queue) = round.next_queue(search) {
        let first = round.pop(queue).map(|(_, held)| held);
        round.left.remove(&queue);
        if first.is_some_and(|held| is_fair(search, held, FairStrategy::LessThanInitialShare) && take(search, held)) {
            return true;
        }
    }
    false
}

/// `candidates` come in Kueue's order.
pub fn victims(search: &mut Search, candidates: &[Held], fairness: Fairness) -> Option<Found> {
    search.usage.add(search.waiting.queue, search.demand);
    let fits = make_room(search, candidates, fairness);
    search.usage.remove(search.waiting.queue, search.demand);
    let found = fits.then(|| search.conclude(true));
    search.give_up();
    found
}
