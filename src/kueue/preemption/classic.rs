//! Whom Kueue preempts without fair sharing (`classicalPreemptions`).

use std::collections::HashMap;

use super::search::{Found, Held, Search};
use super::tree::At;
use crate::kueue::api::PreemptionPolicy;

/// Why work may be taken, in the order in which it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ground {
    /// The waiting work fits the quota of a part of the tree that the other is outside of.
    Entitlement,
    /// It does not, so it may only end up borrowing if `borrowWithinCohort` says so.
    Priority,
    SameQueue,
}

/// Whether the work fits the quota of one of these nodes, which lead up from its queue (`QuantitiesFitInQuota`).
fn is_entitled(search: &Search, branch: &[At]) -> bool {
    let mut rest = search.demand.clone();
    for &at in branch {
        if search.usage.is_within_quota(at, &rest) {
            return true;
        }
        for (&slot, amount) in &mut rest {
            *amount = (*amount - search.usage.kept_free(at, slot)).max(0);
        }
    }
    false
}

/// Whether the work may borrow, in each attempt that Kueue makes.
fn attempts(search: &Search, grounds: &[Ground]) -> &'static [bool] {
    let queue = search.waiting.queue;
    let never_borrows =
        search.usage.tree.nodes[queue].preemption.borrow_within_cohort.policy == PreemptionPolicy::Never;
    let is_under_quota = search.short.iter().all(|&slot| !search.usage.borrows_with(queue, slot, 1));
    if grounds.iter().all(|&ground| ground == Ground::SameQueue) || (never_borrows && !is_under_quota) {
        &[true]
    } else if never_borrows && !grounds.contains(&Ground::Entitlement) {
        &[false, true]
    } else {
        &[true, false]
    }
}

/// `candidates` come in Kueue's order. Those that the tree shields are dropped from them.
pub fn victims(search: &mut Search, candidates: &mut Vec<Held>) -> Option<Found> {
    let (tree, holdings, waiting) = (search.usage.tree, search.holdings, search.waiting);
    let mut by_queue = HashMap::new();
    for &held in candidates.iter() {
        by_queue.entry(holdings[held].queue).or_insert_with_key(|&queue| {
            let (own, theirs) = tree.branches(waiting.queue, queue);
            match queue == waiting.queue {
                true => (Ground::SameQueue, theirs),
                false if is_entitled(search, &own) => (Ground::Entitlement, theirs),
                false => (Ground::Priority, theirs),
            }
        });
    }
    let ground = |held: Held| by_queue[&holdings[held].queue].0;
    // A queue is safe as soon as it, or a cohort that has it and not the waiting work, is within its quota.
    let is_exposed =
        |search: &Search, held: Held| by_queue[&holdings[held].queue].1.iter().all(|&at| search.borrows(at));
    candidates.retain(|&held| is_exposed(search, held));
    candidates.sort_by_key(|&held| (!holdings[held].is_evicted(), ground(held)));

    let borrowing = tree.nodes[waiting.queue].preemption.borrow_within_cohort;
    for &may_borrow in attempts(search, &Vec::from_iter(candidates.iter().map(|&held| ground(held)))) {
        for &held in candidates.iter() {
            let priority = holdings[held].priority;
            let yields_to_borrower = priority < waiting.priority && borrowing.reaches(priority);
            if (may_borrow && ground(held) == Ground::Priority && !yields_to_borrower) || !is_exposed(search, held) {
                continue;
            }
            search.take(held);
            if search.fits(may_borrow) {
                return Some(search.conclude(may_borrow));
            }
        }
        search.give_up();
    }
    None
}
