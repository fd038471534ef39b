//! Lets the work that waits in one family of queues go ahead, and notes whom it preempts.
//!
//! Which queue moves first is a race, and some of Kueue's rules may be unknown. So there are several plays, and what
//! falls in any of them is named.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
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

/// What happens between a preemption and the admission that it is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Aftermath {
    /// Nothing: the victims are gone for good.
    Quiet,
    /// They wait again, and may preempt in turn. Even a lone pod's Workload does, until the pod is gone.
    Requeued,
    /// Other queues also get to the freed quota first, so the work has to preempt again.
    Overtaken,
}

/// Work that is still to be admitted in a play.
struct Turn<'w, 't> {
    work: Cow<'w, Waiting<'t>>,
    /// Its own position, or that of the work which has made it wait again.
    cause: usize,
    was_overtaken: bool,
}

struct Play<'p, 't> {
    aftermath: Aftermath,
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

    fn evict(&mut self, victims: &[Held]) {
        for &held in victims {
            self.usage.remove(self.holdings[held].queue, &self.holdings[held].demand);
        }
        if !victims.is_empty() {
            let victims: HashSet<&Held> = victims.iter().collect();
            self.running.retain(|held| !victims.contains(held));
        }
    }

    fn admit(&mut self, waiting: &Waiting<'t>, demand: &Demand) {
        self.usage.add(waiting.queue, demand);
        let &Waiting { workload, queue, priority, .. } = waiting;
        let demand = Rc::new(demand.clone());
        let holding = Holding { workload: Some(workload), queue, priority, demand, since: Since::Later };
        let place = self.running.partition_point(|&held| order(&self.holdings[held]) < order(&holding));
        self.running.insert(place, self.holdings.len());
        self.holdings.push(holding);
    }

    /// What the work would take and whom it would preempt for that, unless it cannot get in. Notes all that may fall to it.
    fn offer(&mut self, Turn { work, cause, was_overtaken }: &Turn<'_, 't>) -> Option<(Demand, Vec<Held>)> {
        for ways in &work.sizes {
            let fitting = ways.iter().position(|way| self.usage.fits(work.queue, way));
            let is_ideal = fitting == Some(0) && self.usage.is_within_quota(work.queue, &ways[0]);
            let mut choices = Vec::new();
            if fitting.is_none() || (work.is_eager && !is_ideal) {
                choices.extend(ways.iter().filter_map(|way| Some((way, self.search(work, way)?))));
            }
            let is_direct = matches!(work, Cow::Borrowed(_)) && !was_overtaken;
            for (_, (victims, others)) in &choices {
                let is_certain = is_direct && fitting.is_none() && choices.len() == 1 && others.is_empty();
                for &held in victims.iter().chain(others) {
                    self.falls.entry(held).or_insert(Fall { to: *cause, is_certain });
                }
            }
            let preempting = choices.into_iter().map(|(way, (victims, _))| (way.clone(), victims));
            if let Some(choice) =
                fitting.map(|way| (ways[way].clone(), Vec::new())).into_iter().chain(preempting).next()
            {
                return Some(choice);
            }
        }
        None
    }

    /// The turns of the victims that wait again. Each does so once, which makes a play end.
    fn requeued<'w>(&self, victims: &[Held], by: &Turn<'_, 't>) -> Vec<Turn<'w, 't>> {
        let victims = victims.iter().map(|&held| &self.holdings[held]);
        let returning = victims.filter(|holding| self.aftermath != Aftermath::Quiet && holding.since != Since::Later);
        let again = returning.map(|holding| Waiting::again(self.usage.tree, holding, by.work.workload));
        again.map(|work| Turn { work: Cow::Owned(work), cause: by.cause, was_overtaken: false }).collect()
    }

    /// Gives each its turn, and returns those that still wait. Also says whether anything changed.
    fn pass<'w>(&mut self, mut turns: VecDeque<Turn<'w, 't>>) -> (VecDeque<Turn<'w, 't>>, bool) {
        let (mut blocked, mut refused) = (HashSet::new(), HashSet::new());
        let (mut left, mut has_changed) = (VecDeque::new(), false);
        while let Some(mut turn) = turns.pop_front().filter(|_| *self.effort > 0) {
            self.spend(8);
            let queue = turn.work.queue;
            // Work that is no different from older work fares no better.
            let shape = (queue, turn.work.priority, turn.work.sizes.clone(), turn.work.is_eager);
            let is_open = !blocked.contains(&queue) && !refused.contains(&shape);
            let Some((demand, victims)) = is_open.then(|| self.offer(&turn)).flatten() else {
                refused.insert(shape);
                blocked.extend(self.usage.tree.nodes[queue].queue.filter(|q| q.is_strictly_in_order()).map(|_| queue));
                left.push_back(turn);
                continue;
            };
            has_changed = true;
            self.evict(&victims);
            turns.extend(self.requeued(&victims, &turn));
            if self.aftermath == Aftermath::Overtaken && !victims.is_empty() && !turn.was_overtaken {
                // It stays at the head of its own queue.
                blocked.insert(queue);
                turn.was_overtaken = true;
                left.push_back(turn);
            } else {
                self.admit(&turn.work, &demand);
            }
        }
        (left, has_changed)
    }

    /// Offers the work in this order, again and again until no more of it gets in.
    fn run(mut self, waiting: &[Waiting<'t>], order: &[usize]) -> BTreeMap<Held, Fall> {
        self.spend(self.holdings.len());
        let turn = |&cause: &usize| Turn { work: Cow::Borrowed(&waiting[cause]), cause, was_overtaken: false };
        let (mut left, mut has_changed) = (order.iter().map(turn).collect(), true);
        while has_changed {
            (left, has_changed) = self.pass(left);
        }
        self.falls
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
            for aftermath in [Aftermath::Quiet, Aftermath::Requeued, Aftermath::Overtaken] {
                let has_none = aftermath != Aftermath::Quiet && plays.last().is_some_and(BTreeMap::is_empty);
                if effort == 0 || has_none {
                    break;
                }
                let (usage, holdings, running) = (usage.clone(), holdings.to_vec(), running.clone());
                let (falls, effort) = (BTreeMap::new(), &mut effort);
                plays.push(Play { aftermath, usage, holdings, running, fairness, falls, effort }.run(waiting, &order));
            }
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
