//! What threatens the work that is in the queues, for `verify`.

use std::collections::HashMap;
use std::sync::Arc;

use super::forecast::{self, Forecast};
use super::tree::{Tree, Usage};
use super::wording::{self, Tense};
use super::work::{Holding, waiting};
use crate::kueue::Kueue;
use crate::kueue::queues::quota;
use crate::kueue::workload::Workload;
use crate::verdict::Verdict;
use crate::verdict::problem::Problem;

#[derive(Default)]
struct Threat {
    problems: Vec<Arc<Problem>>,
    caveats: Vec<&'static str>,
}

/// By the namespace and the name of each Workload that holds quota.
#[derive(Default)]
pub struct Threats<'k>(HashMap<(&'k str, &'k str), Threat>);

impl<'k> Threats<'k> {
    pub fn of(kueue: &'k Kueue) -> Self {
        if !forecast::is_needed(kueue) {
            return Self::default();
        }
        let tree = Tree::of(&kueue.queues);
        let waiting = waiting(kueue, &tree);
        let forecast = Forecast::of(kueue, Usage::of(&tree, &quota::used(kueue)), &waiting);
        let held = |workload| Some((workload, Holding::of_workload(kueue, &tree, workload)?));
        let holdings: Vec<(&'k Workload, Holding)> = kueue.workloads.iter().filter_map(held).collect();
        let falls = forecast.falls(holdings.iter().map(|(_, holding)| holding));

        let (mut threats, mut of_shape, mut worded) = (HashMap::new(), HashMap::new(), HashMap::new());
        for (position, (workload, holding)) in holdings.iter().enumerate() {
            let shape = (holding.queue, holding.priority, &holding.demand);
            let (risks, could_arise) =
                of_shape.entry(shape).or_insert_with(|| (forecast.risks(holding), forecast.now.could_arise(holding)));
            let mut threat = Threat::default();
            for &risk in falls.risks.get(&position).into_iter().chain(&*risks) {
                let word = || Arc::new(wording::problem(&forecast, holding.queue, risk, Tense::Running));
                threat.problems.push(worded.entry((holding.queue, risk)).or_insert_with(word).clone());
            }
            threat.caveats.extend((*could_arise && risks.is_empty()).then_some(wording::MAY_BORROW));
            threat.caveats.extend(falls.is_partial.then_some(wording::PARTIAL));
            threats.insert((workload.namespace.as_str(), workload.name.as_str()), threat);
        }
        Self(threats)
    }

    /// Flags what threatens a pod that runs under this Workload.
    pub fn flag(&self, workload: &Workload, verdict: &mut Verdict) {
        let Some(threat) = self.0.get(&(workload.namespace.as_str(), workload.name.as_str())) else { return };
        for problem in &threat.problems {
            verdict.flag(problem.clone());
        }
        verdict.caveats.extend(&threat.caveats);
    }
}
