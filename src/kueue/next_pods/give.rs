//! Plans the hand-over of each owner whose pods are imported, or are about to be.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::obstacles;
use super::room::Room;
use crate::handover::kinds::{self as makers, Maker};
use crate::handover::marks::{Direction, Marks};
use crate::handover::proposal::{Proposal, State};
use crate::handover::{Goal, HandOver, source};
use crate::k8s::object::Labels;
use crate::k8s::owner::{Link, Owners};
use crate::k8s::resource::Key;
use crate::kueue::owners::gang::{partly_out, two_queues, unread};
use crate::kueue::owners::serving::kinds::{self as serving, Serving};
use crate::kueue::{Kueue, keys};
use crate::verdict::listed::Gang;
use crate::verdict::placement::{Placement, Priority, PriorityClass};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::{Outcome, Row};
use crate::verdict::unit::Unit;

/// An owner, and those of its pods that are in scope and stay.
struct Candidate<'a> {
    kueue: &'a Kueue,
    kind: &'static dyn Maker,
    /// Present if the owner itself joins the queue.
    serving: Option<&'static dyn Serving>,
    top: Link<'a>,
    key: Key,
    rows: Vec<&'a Row>,
}

fn is_queued(row: &Row) -> bool {
    matches!(row.outcome(), Outcome::Importable | Outcome::AlreadyImported)
}

pub fn propose(kueue: &Kueue, rows: &[Row], units: &[Unit], owners: &Owners) -> Vec<Proposal> {
    if !kueue.settings.options.may_hand_over() {
        return Vec::new();
    }
    let mut by_owner = BTreeMap::new();
    for (at, row) in rows.iter().enumerate().filter(|(_, row)| !row.verdict.has(Code::Terminating)) {
        if let Some((kind, top)) = makers::on_top(&row.pod.chain(owners)) {
            by_owner.entry((&*row.pod.namespace, top.reference)).or_insert((kind, top, Vec::new())).2.push(at);
        }
    }
    for (namespace, reference) in &owners.held {
        if let Some((kind, top)) = makers::on_top(&owners.chain(namespace, reference)) {
            by_owner.entry((namespace, reference)).or_insert((kind, top, Vec::new()));
        }
    }
    let (room, mut proposals) = (Room::after(kueue, units), Vec::new());
    for ((namespace, reference), (kind, top, pods)) in by_owner {
        let rows: Vec<&Row> = pods.iter().map(|&at| &rows[at]).collect();
        let is_formed =
            |row: &&Row| row.gang == Some(Gang::of(reference)) || kueue.workloads.formed_for(&row.pod).is_some();
        let serving = serving::of(reference).filter(|_| rows.iter().any(is_formed));
        let key = kind.resource().key(namespace, &reference.name);
        proposals.extend(Candidate { kueue, kind, serving, top, key, rows }.proposal(pods, &room));
    }
    proposals
}

impl Candidate<'_> {
    fn is_asked_for(&self) -> bool {
        let options = &self.kueue.settings.options;
        match self.serving {
            Some(kind) => options.hand_over || options.whole.contains(&kind.word()),
            None => options.hand_over && self.kind.queued_by().is_some(),
        }
    }

    fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.rows.iter().filter(|row| is_queued(row)).filter_map(|row| row.placement.as_deref())
    }

    /// What gives the next pods the queue and the priority of these.
    fn marks(&self, owner: &Value, place: &Placement) -> Marks {
        let (mut marks, mut labels) = (Marks::default(), Labels::from([(keys::QUEUE.into(), place.queue.clone())]));
        if let Some(Priority { class: PriorityClass::Workload(class), .. }) = &place.priority {
            labels.insert(keys::PRIORITY_CLASS.into(), class.clone());
        }
        match self.serving {
            Some(kind) => {
                marks.label("", &labels);
                kind.mark_templates(&mut marks, owner, &labels, self.kueue.settings.behaviours);
            }
            None => self.kind.templates().iter().for_each(|template| marks.label(template, &labels)),
        }
        marks
    }

    /// Whether the queue is right for every pod that the owner makes. A whole owner needs each of its pods to be in it.
    fn check_pods(&self) -> Result<(), Problem> {
        let title = self.key.to_string();
        let skipped = self.rows.iter().filter(|row| row.verdict.has(Code::SkippedByRule)).map(|row| &*row.pod.name);
        let (skipped, queues): (Vec<&str>, BTreeSet<&str>) =
            (skipped.collect(), self.placements().map(|place| &*place.queue).collect());
        if !skipped.is_empty() {
            return Err(partly_out(&title, &skipped));
        }
        if queues.len() > 1 {
            return Err(two_queues(&title, queues));
        }
        let matters = |row: &&&Row| {
            row.outcome() == Outcome::Failed || (self.serving.is_some() && !row.verdict.has(Code::AlreadyManaged))
        };
        self.rows.iter().filter(matters).try_for_each(|row| row.verdict.pass())
    }

    /// What stands against a hand-over that has not begun, and what the user should know of it.
    fn problems(&self, owner: &Value, marks: &Marks, room: &Room) -> Vec<Problem> {
        let Self { kueue, kind, key, .. } = self;
        let mut problems = Vec::from_iter(self.check_pods().err());
        problems.extend(kind.unsettled(key, owner));
        problems.extend(marks.clash(owner).map(|label| {
            let hint = "map its pods to the queue and the priority class that it names, or skip them with a rule";
            Code::QueueConflict.problem(format!("{key} already has another value for {label}"), hint)
        }));
        match self.serving {
            Some(kind) => problems.extend(obstacles::to_whole(kueue, kind, key, owner)),
            None => problems.extend(obstacles::to_templates(&kueue.settings, *kind, &key.namespace)),
        }
        problems.extend(room.warning(key, self.placements(), kind.surges(owner), self.serving.is_some()));
        problems.extend(source::advice(*kind, key, owner, marks, Direction::On));
        problems
    }

    /// `None` if there is nothing to hand over.
    fn proposal(&self, pods: Vec<usize>, room: &Room) -> Option<Proposal> {
        let owner = self.top.object.and_then(|owner| owner.whole());
        let record = self.top.object.map_or(Ok(None), |owner| self.kind.record(&owner.metadata));
        let begun = record.as_ref().ok().and_then(Option::as_ref).filter(|record| record.hold.is_some());
        let (queue, marks) = match (self.placements().next().filter(|_| self.is_asked_for()), begun) {
            (Some(place), _) => (place.queue.clone(), self.marks(owner.as_ref().unwrap_or_default(), place)),
            // Every pod that was imported has been replaced since, or has gone.
            (None, Some(record)) if self.kueue.settings.options.hand_over => {
                (record.queue.clone(), record.marks.clone())
            }
            _ => return None,
        };
        let (key, uid) = (self.key.clone(), self.top.reference.uid.clone());
        let workloads = marks.are_whole().then(|| self.kueue.settings.version.workloads());
        let hand_over = HandOver { kind: self.kind, key, uid, queue, goal: Goal::Give(marks.clone()), workloads };
        let mut proposal = Proposal::new(hand_over, pods);
        proposal.allow(self.rows.first().map(|row| row.verdict.allowed).unwrap_or_default());
        let is_due = |owner: &Value| marks.changes(Direction::On, owner).is_some();
        match (owner, &record) {
            (_, Err(damage)) => proposal.verdict.flag(damage.clone()),
            (None, _) => proposal.verdict.flag(unread(&proposal.title, &self.kind.resource())),
            // Its status may show a rollout that is only our own unfinished work.
            (Some(owner), _) if begun.is_some() => {
                let problems = self.problems(&owner, &marks, room).into_iter();
                proposal
                    .verdict
                    .flag_each(problems.filter(|problem| is_due(&owner) && problem.code != Code::RolloutInProgress));
            }
            (Some(owner), _) if is_due(&owner) => proposal.verdict.flag_each(self.problems(&owner, &marks, room)),
            (Some(_), _) => proposal.progress = State::AlreadyDone,
        }
        Some(proposal)
    }
}
