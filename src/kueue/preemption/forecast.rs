//! Both questions, asked of one state of the cluster: what could take a holding, and what would.

use std::collections::{BTreeMap, HashMap};

use super::exposure::{Claim, Exposure, at_peak};
use super::fair::Fairness;
use super::play::play;
use super::tree::{At, Usage};
use super::work::{Holding, Waiting};
use crate::kueue::Kueue;
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::install::config::FairStrategy;

/// One way in which a holding can be lost.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Risk {
    /// To higher priority in its own queue.
    Priority,
    /// To another queue, since its own borrows.
    Reclaim(Claim),
    /// The same, once the work that waits has been admitted.
    LaterReclaim(Claim),
    /// To the waiting work that has this position in its family.
    Waiting { to: usize, is_certain: bool },
}

pub struct Forecast<'t> {
    pub now: Exposure<'t>,
    pub waiting: &'t BTreeMap<At, Vec<Waiting<'t>>>,
    peak: Exposure<'t>,
    /// The highest priority that waits in each queue.
    highest: HashMap<At, i64>,
    rules: Vec<Option<Fairness<'t>>>,
}

/// The falls of some holdings, by their positions.
#[derive(Default)]
pub struct Falls {
    pub risks: BTreeMap<usize, Risk>,
    pub is_partial: bool,
}

/// Each way in which this Kueue may choose its victims. `None` is the one without fair sharing.
fn rules(kueue: &Kueue) -> Vec<Option<Fairness<'_>>> {
    let settings = &kueue.settings;
    let strategies =
        if settings.config_known() { settings.config.fair_strategies() } else { Some(FairStrategy::USUAL) };
    let mut rules = Vec::from_iter((strategies.is_none() || !settings.config_known()).then_some(None));
    // Patches of older series may have it too, so its absence is never relied on.
    let is_sure = settings.has(Behaviour::ReclaimsDespiteShares).surely();
    for &quota_comes_first in if is_sure { &[true][..] } else { &[true, false] } {
        rules.extend(strategies.map(|strategies| Some(Fairness { strategies, quota_comes_first })));
    }
    rules
}

/// Whether there is anything to forecast.
pub fn is_needed(kueue: &Kueue) -> bool {
    kueue.queues.cluster.values().any(|queue| queue.spec.preemption.preempts())
}

impl<'t> Forecast<'t> {
    pub fn of(kueue: &'t Kueue, usage: Usage<'t>, waiting: &'t BTreeMap<At, Vec<Waiting<'t>>>) -> Self {
        let (rules, mut asked, mut highest) = (rules(kueue), BTreeMap::new(), HashMap::new());
        for work in waiting.values().flatten() {
            // The highest comes first.
            highest.entry(work.queue).or_insert(work.priority);
            for (slot, amount) in work.most() {
                *asked.entry((work.queue, slot)).or_default() += amount;
            }
        }
        let may_be_fair = rules.iter().any(Option::is_some);
        let peak = Exposure::of(at_peak(&usage, &asked), may_be_fair);
        Self { now: Exposure::of(usage, may_be_fair), waiting, peak, highest, rules }
    }

    fn later_claim(&self, holding: &Holding) -> Option<Claim> {
        // Kueue takes the newest of the lowest priority first, and stops once the queue is within its quota. So work is
        // safe from newcomers that do not outrank it. Fair sharing, though, passes over whatever is too large.
        let is_behind = self.highest.get(&holding.queue).is_some_and(|&highest| highest > holding.priority);
        let borrows = self.now.usage.borrowed(holding.queue).next().is_some();
        (is_behind || borrows || self.rules.iter().any(Option::is_some)).then(|| self.peak.claim(holding)).flatten()
    }

    /// How work that may come could take the holding.
    pub fn risks(&self, holding: &Holding) -> Vec<Risk> {
        let policies = self.now.usage.tree.nodes[holding.queue].preemption;
        let reclaim = self.now.claim(holding).map(Risk::Reclaim);
        let reclaim = reclaim.or_else(|| self.later_claim(holding).map(Risk::LaterReclaim));
        reclaim.into_iter().chain(policies.preempts_within().then_some(Risk::Priority)).collect()
    }

    /// Whether work that may preempt waits in this queue's family.
    pub fn is_contended(&self, root: At) -> bool {
        let nodes = &self.now.usage.tree.nodes;
        self.waiting.get(&root).is_some_and(|all| all.iter().any(|work| nodes[work.queue].preemption.preempts()))
    }

    /// Which of the holdings the waiting work would take. They have to be all that the usage counts.
    pub fn falls<'h>(&self, holdings: impl Iterator<Item = &'h Holding<'t>>) -> Falls
    where
        't: 'h,
    {
        let contended = self.waiting.keys().filter(|&&root| self.is_contended(root));
        let mut families: BTreeMap<At, (Vec<usize>, Vec<Holding>)> =
            contended.map(|&root| (root, Default::default())).collect();
        for (position, holding) in holdings.enumerate() {
            if let Some((positions, family)) = families.get_mut(&self.now.usage.tree.nodes[holding.queue].root) {
                positions.push(position);
                family.push(holding.clone());
            }
        }
        let mut falls = Falls::default();
        for (root, (positions, family)) in families.into_iter().filter(|(_, (_, family))| !family.is_empty()) {
            let outcome = play(&self.now.usage, &family, &self.waiting[&root], &self.rules);
            falls.is_partial |= outcome.is_partial;
            for (held, fall) in outcome.falls.into_iter().filter(|(held, _)| !family[*held].is_evicted()) {
                falls.risks.insert(positions[held], Risk::Waiting { to: fall.to, is_certain: fall.is_certain });
            }
        }
        falls
    }
}
