//! What would threaten the pods of an import, and what their usage would bring on work that is admitted already.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::forecast::{self, Forecast, Risk};
use super::tree::{At, Slot, Tree, Usage};
use super::wording::{self, Tense};
use super::work::{Holding, waiting};
use crate::kueue::Kueue;
use crate::kueue::queues::quota;
use crate::kueue::workload::Workload;
use crate::verdict::judged::Judged;
use crate::verdict::problem::Problem;
use crate::verdict::unit::{Admission, Unit};

/// A round keeps some units out, which changes what befalls the rest. It is rare for that to go on.
const MOST_ROUNDS: usize = 8;

/// The queues in which no pod can be preempted, whatever comes.
pub fn safe_queues(kueue: &Kueue) -> HashSet<&str> {
    let tree = Tree::of(&kueue.queues);
    let mut reclaimers = HashMap::<At, usize>::new();
    for node in tree.nodes.iter().filter(|node| node.preemption.reclaims()) {
        *reclaimers.entry(node.root).or_default() += 1;
    }
    let queues = tree.nodes.iter().filter(|node| node.queue.is_some() && !node.preemption.preempts_within());
    let has_rival = |root, reclaims: bool| reclaimers.get(&root).is_some_and(|&all| all > usize::from(reclaims));
    queues.filter(|node| !has_rival(node.root, node.preemption.reclaims())).map(|node| node.name).collect()
}

/// The work that is admitted, and how it stands without the import.
struct Before<'t> {
    forecast: Forecast<'t>,
    holdings: Vec<Holding<'t>>,
    falls: BTreeMap<usize, Risk>,
}

/// The units that are still importable. Lone pods share their admissions, so most is worked out once for each of those.
struct Batch<'u, 't> {
    units: Vec<&'u Unit>,
    shapes: HashMap<*const Admission, Holding<'t>>,
}

impl<'u, 't> Batch<'u, 't> {
    fn of(tree: &Tree, units: &'u [Unit], pods: &[Judged]) -> Self {
        let (mut kept, mut shapes) = (Vec::new(), HashMap::new());
        for unit in units.iter().filter(|unit| unit.importable(pods)) {
            let key = Arc::as_ptr(&unit.admission);
            if !shapes.contains_key(&key) {
                shapes.extend(Holding::of_admission(tree, &unit.admission).map(|holding| (key, holding)));
            }
            kept.extend(shapes.contains_key(&key).then_some(unit));
        }
        Self { units: kept, shapes }
    }

    fn holding(&self, unit: &Unit) -> &Holding<'t> {
        &self.shapes[&Arc::as_ptr(&unit.admission)]
    }

    fn holdings(&self) -> impl Iterator<Item = &Holding<'t>> {
        self.units.iter().map(|unit| self.holding(unit))
    }
}

/// A problem for the units that add to one of these slots, in the family that has this root.
struct Blame {
    root: At,
    slots: BTreeSet<Slot>,
    problem: Arc<Problem>,
}

/// What the import brings on admitted work. `falls` are those with the import.
fn blames(before: &Before, after: &Forecast, falls: &BTreeMap<usize, Risk>) -> Vec<Blame> {
    let (tree, mut of_shape) = (after.now.usage.tree, HashMap::new());
    let mut struck = HashMap::<(At, Risk), (BTreeSet<Slot>, Vec<&Workload>)>::new();
    for (position, holding) in before.holdings.iter().enumerate() {
        let exposed = *of_shape.entry((holding.queue, holding.priority, &holding.demand)).or_insert_with(|| {
            let kinds = Vec::from_iter(before.forecast.risks(holding).iter().map(std::mem::discriminant));
            after.risks(holding).into_iter().find(|risk| !kinds.contains(&std::mem::discriminant(risk)))
        });
        let felled = falls.get(&position).copied().filter(|_| !before.falls.contains_key(&position));
        for risk in exposed.into_iter().chain(felled) {
            let (slots, workloads) = struck.entry((holding.queue, risk)).or_default();
            workloads.extend(holding.workload);
            slots.extend(holding.demand.keys());
            match risk {
                Risk::Reclaim(claim) | Risk::LaterReclaim(claim) => slots.extend([claim.slot]),
                Risk::Waiting { to, .. } => {
                    slots.extend(after.waiting[&tree.nodes[holding.queue].root][to].most().keys())
                }
                Risk::Priority => {}
            }
        }
    }
    let blame = |((queue, risk), (slots, workloads)): ((At, Risk), (_, Vec<_>))| {
        let problem = Arc::new(wording::brought_on(after, queue, risk, &workloads)?);
        Some(Blame { root: tree.nodes[queue].root, slots, problem })
    };
    let mut blames = Vec::from_iter(struck.into_iter().filter_map(blame));
    blames.sort_by(|a, b| a.problem.cmp(&b.problem));
    blames
}

fn flag_batch<'t>(kueue: &'t Kueue, before: &Before<'t>, batch: &Batch<'_, 't>, pods: &mut [Judged], is_first: bool) {
    let mut usage = before.forecast.now.usage.clone();
    batch.holdings().for_each(|holding| usage.add(holding.queue, &holding.demand));
    let (tree, after) = (usage.tree, Forecast::of(kueue, usage, before.forecast.waiting));
    let falls = after.falls(before.holdings.iter().chain(batch.holdings()));
    let mut blames = blames(before, &after, &falls.risks);
    for blame in &mut blames {
        let is_to_blame = |holding: &Holding| {
            tree.nodes[holding.queue].root == blame.root && holding.demand.keys().any(|slot| blame.slots.contains(slot))
        };
        // The harm came by a longer way, so any unit of the family may be its cause.
        if !batch.shapes.values().any(is_to_blame) {
            blame.slots.extend(0..tree.slots.len());
        }
    }

    let (mut of_shape, mut worded) = (HashMap::new(), HashMap::new());
    for (position, unit) in (before.holdings.len()..).zip(&batch.units) {
        let holding = batch.holding(unit);
        let mut word = |risk| {
            let problem = || Arc::new(wording::problem(&after, holding.queue, risk, Tense::Importing));
            worded.entry((holding.queue, risk)).or_insert_with(problem).clone()
        };
        let (problems, may_borrow) = of_shape.entry(Arc::as_ptr(&unit.admission)).or_insert_with(|| {
            let mut problems = Vec::from_iter(after.risks(holding).into_iter().map(&mut word));
            let may_borrow = problems.is_empty() && after.now.could_arise(holding);
            let of_family = blames.iter().filter(|blame| blame.root == tree.nodes[holding.queue].root);
            let own = of_family.filter(|blame| holding.demand.keys().any(|slot| blame.slots.contains(slot)));
            problems.extend(own.map(|blame| blame.problem.clone()));
            (problems, may_borrow)
        });
        let fall = falls.risks.get(&position).map(|&risk| word(risk));
        for part in &unit.parts {
            let verdict = &mut pods[part.row].verdict;
            for problem in fall.iter().chain(&*problems) {
                // A later round would only say the same with other amounts.
                if is_first || !verdict.has(problem.code) {
                    verdict.flag(problem.clone());
                }
            }
            // A report tells a caveat once, so one pod of each shape is enough to bear it.
            verdict.caveats.extend(std::mem::take(may_borrow).then_some(wording::MAY_BORROW));
            verdict.caveats.extend(falls.is_partial.then_some(wording::PARTIAL));
        }
    }
}

/// `resumed` are the Workloads that interrupted runs left for these units, which stand for the same pods.
pub fn flag(kueue: &Kueue, pods: &mut [Judged], units: &[Unit], resumed: &[&Workload]) {
    if units.is_empty() || !forecast::is_needed(kueue) {
        return;
    }
    let tree = Tree::of(&kueue.queues);
    let is_resumed: HashSet<*const Workload> = resumed.iter().map(|&workload| std::ptr::from_ref(workload)).collect();
    let mut waiting = waiting(kueue, &tree);
    for family in waiting.values_mut() {
        family.retain(|work| !is_resumed.contains(&std::ptr::from_ref(work.workload)));
    }
    let (mut usage, mut holdings) = (Usage::of(&tree, &quota::used(kueue)), Vec::new());
    for workload in kueue.workloads.iter() {
        match Holding::of_workload(kueue, &tree, workload) {
            Some(own) if is_resumed.contains(&std::ptr::from_ref(workload)) => usage.remove(own.queue, &own.demand),
            holding => holdings.extend(holding),
        }
    }
    let forecast = Forecast::of(kueue, usage, &waiting);
    let before = Before { falls: forecast.falls(holdings.iter()).risks, forecast, holdings };

    for round in 0..MOST_ROUNDS {
        let batch = Batch::of(&tree, units, pods);
        flag_batch(kueue, &before, &batch, pods, round == 0);
        if batch.units.iter().all(|unit| unit.importable(pods)) {
            break;
        }
    }
}
