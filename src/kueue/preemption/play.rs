//! Lets the work that waits in one family of queues go ahead, and notes whom it preempts.
//!
//! Which queue moves first is a race, and some of Kueue's rules may be unknown. So there are several plays, and what
//! falls in any of them is named.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::fair::Fairness;
use super::search::{Found, Held, Search};
use super::tree::{At, Demand, Usage};
use super::work::{Holding, Since, Waiting};
use super::{classic, fair};
use crate::kueue::api::PreemptionPolicy;

/// So many queues each get a play in which they move first.
const MOST_HEAD_STARTS: usize = 8;
/// How many holdings and waiting Workloads may be looked at, in all the plays of a family.
const EFFORT: usize = 20_000_000;

#[derive(Clone, Copy)]
pub struct Fall {
    /// The position of the waiting work that it falls to.
    pub to: usize,
    /// Whether it falls in every play, and no other could in its stead.
    pub is_certain: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub falls: BTreeMap<Held, Fall>,
    /// Whether there was too much to play to the end.
    pub is_partial: bool,
}

struct Play<'p, 't> {
    usage: Usage<'t>,
    holdings: Vec<Holding<'t>>,
    /// Those that still hold quota, in the order in which Kueue takes them (`CandidatesOrdering`).
    running: Vec<Held>,
    fairness: Option<Fairness<'p>>,
    falls: BTreeMap<Held, Fall>,
    effort: &'p mut usize,
}

fn order<'k>(holding: &Holding<'k>) -> (bool, i64, Reverse<Since>, Option<&'k str>) {
    let uid = holding.workload.map(|workload| &*workload.rank.uid);
    (!holding.is_evicted(), holding.priority, Reverse(holding.since), uid)
}

impl<'t> Play<'_, 't> {
    fn spend(&mut self, effort: usize) {
        *self.effort = self.effort.saturating_sub(effort);
    }

    /// The candidates that Kueue may take before one of the victims, for all that can be known of its order.
    fn stand_ins(&self, waiting: &Waiting, victims: &[Held], candidates: &[Held]) -> Vec<Held> {
        let class = |holding: &Holding| {
            // Admission fair sharing puts the past usage of LocalQueues before priority, and only Kueue knows that.
            let by_past = self.usage.tree.nodes[holding.queue].queue.is_some_and(|queue| queue.admits_by_usage());
            let is_apart = by_past || self.fairness.is_some() || holding.queue == waiting.queue;
            let class = (is_apart.then_some(holding.queue), (!by_past).then_some(holding.priority));
            (holding.since != Since::Later).then_some((class, by_past || holding.since == Since::Unknown))
        };
        let mut is_open = HashMap::<_, bool>::new();
        for (class, open) in victims.iter().filter_map(|&held| class(&self.holdings[held])) {
            *is_open.entry(class).or_default() |= open;
        }
        let victims: HashSet<&Held> = victims.iter().collect();
        let ties = |held: &Held| {
            class(&self.holdings[*held])
                .is_some_and(|(class, open)| is_open.get(&class).is_some_and(|&was| was || open))
        };
        candidates.iter().copied().filter(|held| !victims.contains(held) && ties(held)).collect()
    }

    /// Whom the work would preempt to get this, and who else it might be.
    fn search(&mut self, waiting: &Waiting<'t>, demand: &Demand) -> Option<(Vec<Held>, Vec<Held>)> {
        let policies = self.usage.tree.nodes[waiting.queue].preemption;
        let lacking = demand.iter().filter(|&(&slot, &amount)| amount > self.usage.available(waiting.queue, slot));
        let short = Vec::from_iter(lacking.map(|(&slot, _)| slot));
        if !policies.preempts() || short.is_empty() {
            return None;
        }
        self.spend(self.running.len());
        let (usage, holdings) = (&mut self.usage, &self.holdings[..]);
        let mut search = Search { usage, holdings, waiting, demand, short, taken: Vec::new() };
        let while_borrowing = policies.borrow_within_cohort.policy != PreemptionPolicy::Never
            || (self.fairness.is_some() && policies.reclaims());
        if !search.is_allowed(while_borrowing) {
            return None;
        }
        let mut candidates = self.running.clone();
        candidates.retain(|&held| search.is_candidate(&holdings[held]));
        candidates.sort_by_key(|&held| (!holdings[held].is_evicted(), holdings[held].queue == waiting.queue));
        let found = match self.fairness {
            Some(fairness) => fair::victims(&mut search, &candidates, fairness),
            None => classic::victims(&mut search, &mut candidates),
        };
        // Trying a candidate costs far more than passing it over.
        self.spend(candidates.len() * 8);
        let Found { victims, taken } = found?;
        let mut others = self.stand_ins(waiting, &victims, &candidates);
        if !others.is_empty() {
            others.extend(taken);
        }
        Some((victims, others))
    }

    fn admit(&mut self, waiting: &Waiting<'t>, demand: &Demand, victims: &[Held]) {
        for &held in victims {
            self.usage.remove(self.holdings[held].queue, &self.holdings[held].demand);
        }
        if !victims.is_empty() {
            let victims: HashSet<&Held> = victims.iter().collect();
            self.running.retain(|held| !victims.contains(held));
        }
        self.usage.add(waiting.queue, demand);
        let &Waiting { workload, queue, priority, .. } = waiting;
        let demand = Rc::new(demand.clone());
        let holding = Holding { workload: Some(workload), queue, priority, demand, since: Since::Later };
        let place = self.running.partition_point(|&held| order(&self.holdings[held]) < order(&holding));
        self.running.insert(place, self.holdings.len());
        self.holdings.push(holding);
    }

    /// Admits the work if it fits or can make room, and says whether it did.
    fn offer(&mut self, to: usize, waiting: &Waiting<'t>) -> bool {
        for ways in &waiting.sizes {
            let fitting = ways.iter().position(|way| self.usage.fits(waiting.queue, way));
            let is_ideal = fitting == Some(0) && self.usage.is_within_quota(waiting.queue, &ways[0]);
            let mut choices = Vec::new();
            if fitting.is_none() || (waiting.is_eager && !is_ideal) {
                choices.extend(ways.iter().filter_map(|way| Some((way, self.search(waiting, way)?))));
            }
            for (_, (victims, others)) in &choices {
                let is_certain = fitting.is_none() && choices.len() == 1 && others.is_empty();
                for &held in victims.iter().chain(others) {
                    self.falls.entry(held).or_insert(Fall { to, is_certain });
                }
            }
            match (fitting, choices.first()) {
                (Some(way), _) => self.admit(waiting, &ways[way], &[]),
                (None, Some((way, (victims, _)))) => self.admit(waiting, way, victims),
                (None, None) => continue,
            }
            return true;
        }
        false
    }

    /// Offers the work in this order, again and again until no more of it gets in.
    fn run(&mut self, waiting: &[Waiting<'t>], mut left: Vec<usize>) {
        let mut before = usize::MAX;
        while left.len() < before && *self.effort > 0 {
            before = left.len();
            self.spend(before * 8);
            let (mut blocked, mut refused) = (HashSet::new(), HashSet::new());
            left.retain(|&to| {
                let work = &waiting[to];
                // Work that is no different from older work fares no better.
                let shape = (work.queue, work.priority, &work.sizes, work.is_eager);
                let gets_in = *self.effort > 0
                    && !blocked.contains(&work.queue)
                    && !refused.contains(&shape)
                    && self.offer(to, work);
                if !gets_in {
                    refused.insert(shape);
                    let queue = self.usage.tree.nodes[work.queue].queue;
                    blocked.extend(queue.filter(|queue| queue.is_strictly_in_order()).map(|_| work.queue));
                }
                !gets_in
            });
        }
    }
}

/// The orders in which the work may come up: by priority over all queues, and with each queue ahead of the others.
fn orders(waiting: &[Waiting]) -> BTreeSet<Vec<usize>> {
    let by_priority = Vec::from_iter(0..waiting.len());
    let queues: BTreeSet<At> = waiting.iter().map(|work| work.queue).collect();
    let mut orders = BTreeSet::new();
    for first in queues.into_iter().take(MOST_HEAD_STARTS) {
        for is_last in [false, true] {
            let mut order = by_priority.clone();
            order.sort_by_key(|&at| (waiting[at].queue == first) == is_last);
            orders.insert(order);
        }
    }
    orders.insert(by_priority);
    orders
}

/// `holdings` and `waiting` are those of one family. `rules` has each way in which this Kueue may choose victims.
pub fn play<'t>(
    usage: &Usage<'t>,
    holdings: &[Holding<'t>],
    waiting: &[Waiting<'t>],
    rules: &[Option<Fairness>],
) -> Outcome {
    let mut running = Vec::from_iter(0..holdings.len());
    let mut line_ups = BTreeSet::new();
    // Where the order is unknown, it is tried from both ends.
    for _ in 0..2 {
        running.reverse();
        running.sort_by_key(|&held| order(&holdings[held]));
        line_ups.insert(running.clone());
    }
    let (mut effort, mut plays) = (EFFORT, Vec::new());
    for order in orders(waiting) {
        for (running, &fairness) in line_ups.iter().flat_map(|running| rules.iter().map(move |rule| (running, rule))) {
            if effort == 0 {
                break;
            }
            let (usage, holdings, running) = (usage.clone(), holdings.to_vec(), running.clone());
            let mut play = Play { usage, holdings, running, fairness, falls: BTreeMap::new(), effort: &mut effort };
            play.run(waiting, order.clone());
            plays.push(play.falls);
        }
    }
    let mut falls = BTreeMap::new();
    for (&held, fall) in plays.iter().flat_map(|falls| falls.range(..holdings.len())) {
        falls.entry(held).or_insert_with(|| {
            let is_same = |other: &Fall| other.is_certain && other.to == fall.to;
            Fall { to: fall.to, is_certain: plays.iter().all(|falls| falls.get(&held).is_some_and(is_same)) }
        });
    }
    Outcome { falls, is_partial: effort == 0 }
}
