//! Which work a move or a repair gives a new Workload. An admission cannot be edited, so that is the only way to change one.

mod choice;
pub mod home;
pub mod room;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::choice::{Choice, choose};
use self::home::{Home, homes};
use super::Kueue;
use super::audit::orphans;
use super::owners::adapter::Work;
use super::owners::adapter_of;
use super::protocol::Bridge;
use super::protocol::sweep::Sweep;
use super::workload::Workload;
use super::workload::journey::bridge_name;
use crate::k8s::resource::Key;
use crate::scheduler::mover::{Audited, Errand, Itinerary, Leftover, Mover};
use crate::scheduler::protocol::Protocol;
use crate::verdict::problem::{Code, Problem, Severity};
use crate::verdict::route::{Destination, Route, Trip};
use crate::verdict::row::{Outcome, Row};
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::Unit;

const CUT_SHORT: &str = "a move was cut short";

/// The pod as it is now, with nothing but this problem.
fn settled(row: &Row, problem: Option<&Problem>) -> Row {
    let mut row = Row { progress: Outcome::AlreadyImported, ..row.clone() };
    row.verdict.problems = Vec::from_iter(problem.cloned().map(Arc::new));
    (row.verdict.is_queued, row.verdict.caveats) = (false, Vec::new());
    row
}

fn lift(kueue: &Kueue, home: &Home, queue: String, why: Option<String>, errand: &Errand, plan: &mut Itinerary) {
    let from = home.origin().filter(|from| **from != queue).cloned();
    let why = why.or(home.bridge.map(|_| CUT_SHORT.into()));
    let warning = from.as_ref().and_then(|_| home.next_pods_stay(kueue, &queue));
    for seen in home.running() {
        let wish = if let Errand::Move { to, .. } = errand { to.get(&seen.pod.uid) } else { None };
        let (rule, allowed) = wish.map(|&Destination { rule, allowed, .. }| (rule, allowed)).unwrap_or_default();
        let (queue, from, why, warning) = (queue.clone(), from.clone(), why.clone(), warning.clone());
        plan.routes.insert(seen.pod.uid.clone(), Route { queue, rule, allowed, from, why, warning });
    }
    plan.lifted.uids.extend(home.members.iter().map(|(seen, _)| seen.pod.uid.clone()));
    plan.lifted.uids.extend(home.owner.map(|owner| owner.reference.uid.as_str().into()));
    let trip = Trip {
        replaces: home.workload.map(|workload| workload.rank.uid.to_string()),
        was_sound: home.workload.is_some_and(|workload| workload.sound()),
        needs_assignment: home.needs_assignment(),
        owner: home.owner.map(|owner| owner.reference.clone()),
        from,
        undoes: if let Errand::Back(run) = errand { Some((*run).into()) } else { None },
    };
    plan.lifted.trips.insert((home.namespace.into(), home.name.clone()), trip);
}

fn add(kueue: &Kueue, home: &Home, errand: &Errand, plan: &mut Itinerary) {
    let problem = match choose(home, errand) {
        Choice::Pass => {
            plan.leaves_unfinished |= home.bridge.is_some();
            return;
        }
        Choice::Stay(problem) => Some(problem),
        Choice::Go { queue, why: None } if home.is_in(&queue) => {
            let sweep = home.bridge.map(|_| Sweep::bridge(kueue, home.namespace, home.adapter, home.work.clone()));
            plan.leftovers.extend(sweep.map(|sweep| Leftover {
                why: CUT_SHORT,
                is_bridge: true,
                protocol: Box::new(sweep),
            }));
            None
        }
        Choice::Go { queue, why } => match home.obstacle(kueue, Some(&queue)) {
            None => return lift(kueue, home, queue, why, errand, plan),
            obstacle => obstacle,
        },
    };
    plan.settled.extend(home.rows().map(|row| settled(row, problem.as_ref())));
}

/// The row of a pod in scope that `add` has not dealt with, if the run has something to say of it.
fn passed_over(seen: &Sighting, row: &Row, has_home: bool, errand: &Errand) -> Option<Row> {
    match errand {
        Errand::Move { to, from, .. } if !has_home && from.is_empty() => {
            let outside = || Code::NotQueued.problem("the pod is in no queue", "`importer import` puts it into one");
            let skip = to.get(&seen.pod.uid)?.queue.clone().err().filter(|it| it.severity() == Severity::Skip);
            Some(settled(row, Some(&seen.skip().or(skip).unwrap_or_else(outside))))
        }
        Errand::Repair => (row.outcome() == Outcome::Failed).then(|| row.clone()),
        _ => None,
    }
}

fn itinerary(kueue: &Kueue, audited: &Audited, errand: &Errand) -> Itinerary {
    let (homes, mut plan) = (homes(kueue, audited), Itinerary::default());
    for home in &homes {
        add(kueue, home, errand, &mut plan);
    }
    let housed = BTreeSet::from_iter(homes.iter().flat_map(Home::running).map(|seen| &seen.pod.uid));
    let told = BTreeSet::from_iter(plan.settled.iter().map(|row| row.pod.uid.clone()));
    for (seen, row) in audited.pods.iter().filter(|seen| seen.counts()).zip(audited.rows) {
        if !told.contains(&seen.pod.uid) && !plan.routes.contains_key(&seen.pod.uid) {
            plan.settled.extend(passed_over(seen, row, housed.contains(&seen.pod.uid), errand));
        }
    }
    plan.settled.sort_by(|a, b| a.pod.id().cmp(&b.pod.id()));
    plan.leftovers.extend(leftovers(kueue, audited, &homes, errand));
    plan
}

/// What a move has left of work that has ended and, for a repair, all else that holds quota for nothing.
fn leftovers(kueue: &Kueue, audited: &Audited, homes: &[Home], errand: &Errand) -> Vec<Leftover> {
    let served = homes.iter().filter(|home| home.running().next().is_some());
    let in_use = BTreeSet::from_iter(served.filter_map(|home| home.bridge).map(|bridge| &bridge.rank.uid));
    let bridges = kueue.workloads.within(audited.namespaces).filter(|workload| workload.is_bridge());
    let mut idle = Vec::from_iter(bridges.filter(|bridge| !in_use.contains(&bridge.rank.uid)));
    let orphans = orphans::removable(kueue, audited.pods, audited.owners, audited.namespaces).into_iter();
    idle.extend(
        orphans.filter(|orphan| matches!(errand, Errand::Repair) || kueue.workloads.bridge_of(orphan).is_some()),
    );
    idle.retain(|workload| audited.only_holders.is_none_or(|names| names.contains(&*workload.name)));
    let leftover = |workload: &Workload| {
        let protocol = Box::new(Sweep::orphan(kueue, workload)?);
        Some(Leftover { why: "none of its pods runs", is_bridge: workload.is_bridge(), protocol })
    };
    idle.into_iter().filter_map(leftover).collect()
}

impl Mover for Kueue {
    fn itinerary(&self, audited: &Audited, errand: &Errand) -> Itinerary {
        itinerary(self, audited, errand)
    }

    fn has_moves_of(&self, run: &str) -> bool {
        self.workloads.iter().any(|workload| workload.is_moved_by(run))
    }

    fn abandon(&self, holder: &Key) -> Option<Box<dyn Protocol>> {
        let bridge = self.workloads.named(&holder.namespace, &bridge_name(&holder.name))?;
        Some(Box::new(Sweep::orphan(self, bridge)?.abandoned()))
    }

    fn bridge<'a>(&'a self, run: &'a str, unit: &'a Unit, rows: &'a [Row]) -> Box<dyn Protocol + 'a> {
        let first = &rows[unit.first_row()].pod;
        let name = adapter_of(unit).workload_name(&Work::of(unit, first));
        Box::new(Bridge::new(
            self,
            run,
            &self.settings.version.workloads().key(&first.namespace, &name),
            &unit.admission,
        ))
    }

    fn unbridge(&self, unit: &Unit, rows: &[Row]) -> Box<dyn Protocol> {
        let first = &rows[unit.first_row()].pod;
        let sweep = Sweep::bridge(self, &first.namespace, adapter_of(unit), Work::of(unit, first));
        Box::new(sweep.found_by_label(unit.whole.as_ref().is_some_and(|whole| whole.by_label)))
    }
}
