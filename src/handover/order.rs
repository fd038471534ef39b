//! The order of a hand-over's writes, as a pure function of what was last seen. A first try and a resumed run both ask it.

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::kinds::{Brake, Maker};
use super::marks::{Direction, Marks, unmarked};
use super::record::{Hold, Record};
use super::step::{Change, Family, Move, Step};
use super::{Goal, HandOver};
use crate::k8s::loose::nested;
use crate::k8s::object::Meta;
use crate::verdict::marks::HAND_OVER;
use crate::verdict::opt_out;
use crate::verdict::problem::Code;

fn digest(kind: &dyn Maker, owner: &Value) -> String {
    let templates: Value =
        kind.templates().iter().filter_map(|at| owner.pointer(at)).map(|template| unmarked(template, &[])).collect();
    format!("{:.16x}", Sha256::digest(templates.to_string()))
}

fn setting(pointer: &str, value: Value) -> Value {
    let mut patch = Value::Null;
    *nested(&mut patch, pointer) = value;
    patch
}

fn is_applied(brake: &Brake, owner: &Value) -> bool {
    let mut braked = owner.clone();
    json_patch::merge(&mut braked, &setting(brake.field, brake.value.clone()));
    braked == *owner
}

/// The `former` value of the field that holds the owner, with whatever has been written over the hold since.
fn as_edited(brake: &Brake, owner: &Value, former: &Value) -> Value {
    let now = owner.pointer(brake.field).cloned().unwrap_or_default();
    let (Value::Object(fields), Value::Object(former)) = (&now, former) else { return now };
    let edits = fields.iter().filter(|(key, value)| brake.value[key] != **value);
    former.iter().chain(edits).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// The owner is not on hold. `has_written` is whether this run has changed anything of it.
fn begin(work: &Move, record: &Record, has_written: bool) -> Step {
    let (kind, owner) = (work.hand_over.kind, work.owner());
    let Some(due) = work.due() else {
        let is_over = !has_written || !kind.uses_old_template(work.family);
        return if is_over {
            Step::Done
        } else {
            Step::Wait("all its pods to be Ready, and so for its old template to go")
        };
    };
    if kind.is_behind(owner) {
        return Step::Wait("its controller to catch up");
    }
    if let Some(problem) = kind.rollout(&work.hand_over.key, owner).or_else(|| kind.obstacle(work)) {
        return Step::Stop(problem);
    }
    let Some(Brake { field, value }) = kind.brake() else { return work.patch_owner(record.onto(due)) };
    let former = owner.pointer(field).cloned().unwrap_or_default();
    let hold = Hold {
        direction: work.direction,
        former,
        templates: digest(kind, owner),
        revision: String::new(),
        nudges: 0,
        untied_by: String::new(),
    };
    work.patch_owner(record.holding(Some(hold)).onto(setting(field, value)))
}

/// The owner's record says that it is on hold.
fn carry_on(work: &Move, record: &Record, hold: &Hold, has_written: bool) -> Step {
    let kind = work.hand_over.kind;
    let Some(brake) = kind.brake() else { return work.patch_owner(record.holding(None).onto(Value::Null)) };
    // A run turns the hold its own way before it touches anything, so one that goes the other way can no longer lift it.
    if hold.direction != work.direction && has_written {
        let message = format!("another run is changing {} the other way", work.hand_over.key);
        return Step::Stop(
            Code::HandOverUnfinished.problem(message, "run the same command again once the other has ended"),
        );
    }
    if hold.direction != work.direction {
        return work
            .patch_owner(record.holding(Some(Hold { direction: work.direction, ..hold.clone() })).onto(Value::Null));
    }
    if !is_applied(&brake, work.owner()) {
        // Someone has lifted the hold, or a part of it. What they set is what the owner gets at the end.
        let hold = Hold { former: as_edited(&brake, work.owner(), &hold.former), ..hold.clone() };
        return work.patch_owner(record.holding(Some(hold)).onto(setting(brake.field, brake.value)));
    }
    let lift = || work.patch_owner(record.holding(None).onto(setting(brake.field, hold.former.clone())));
    kind.carry(work, record).unwrap_or_else(lift)
}

/// A controller copies its owner's annotations to what it makes, and may never take them off again.
fn forget(hand_over: &HandOver, family: &Family, record: Option<&Record>) -> Step {
    let removal = json!({"metadata": {"annotations": {HAND_OVER: null}}});
    match record {
        // It has been handed over again meanwhile.
        Some(record) if record.hold.is_some() || record.marks.changes(Direction::Off, &family.owner).is_some() => {
            Step::Done
        }
        Some(_) => Step::Write(vec![Change::of(&hand_over.key.resource, &family.owner, removal)]),
        None if hand_over.kind.is_behind(&family.owner) => Step::Wait("its controller to catch up"),
        None => {
            let copies =
                family.dependents.iter().filter(|(_, object)| object["metadata"]["annotations"][HAND_OVER].is_string());
            Step::write(copies.map(|(resource, object)| Change::of(resource, object, removal.clone())))
                .unwrap_or(Step::Done)
        }
    }
}

/// `run` is this run's ID.
pub fn next(hand_over: &HandOver, family: &Family, run: &str, has_written: bool) -> Step {
    let HandOver { kind, queue, goal, .. } = hand_over;
    let stored = match kind.record(&Meta::deserialize(&family.owner["metadata"]).unwrap_or_default()) {
        Ok(stored) => stored,
        Err(problem) => return Step::Stop(problem),
    };
    let (direction, marks, record) = match (goal, stored) {
        (Goal::Forget, stored) => return forget(hand_over, family, stored.as_ref()),
        (Goal::TakeBack, None) => return Step::Done,
        (Goal::TakeBack, Some(record)) => (Direction::Off, record.marks.clone(), record),
        (Goal::Release(marks), stored) => {
            let mut record = stored.unwrap_or(Record::new(run, queue, Marks::default()));
            marks.iter().for_each(|(place, key, value)| record.marks.add(place, key, value));
            (Direction::Off, record.marks.clone(), record)
        }
        // The pods of a whole owner are in their groups by now, and its next pods have to join them.
        (Goal::Give(_), None) if !hand_over.is_whole() && opt_out::is_within(&family.owner) => {
            return Step::Stop(opt_out::skip(&hand_over.key.to_string()));
        }
        (Goal::Give(marks), _) if marks.clash(&family.owner).is_some() => {
            return Step::Stop(
                Code::PlanChanged.problem("its labels changed after the check", "run the same command again"),
            );
        }
        (Goal::Give(marks), stored) => {
            let (added, hold) = stored.map(|record| (record.marks, record.hold)).unwrap_or_default();
            (
                Direction::On,
                marks.clone(),
                Record::new(run, queue, added.and_those_missing(marks, &family.owner)).holding(hold),
            )
        }
    };
    let is_overtaken = record.hold.as_ref().is_some_and(|hold| hold.templates != digest(*kind, &family.owner));
    let work = Move { hand_over, family, marks: &marks, direction, is_overtaken, run };
    match &record.hold {
        None => begin(&work, &record, has_written),
        Some(hold) => carry_on(&work, &record, hold, has_written),
    }
}

/// Patches that stand for all that is to come, for a dry run: all changes of the owner at once, and an empty one of each other kind.
pub fn rehearsal(hand_over: &HandOver, family: &Family) -> Vec<Change> {
    let stored =
        Meta::deserialize(&family.owner["metadata"]).ok().and_then(|meta| hand_over.kind.record(&meta).ok()?);
    let due = match (&hand_over.goal, stored) {
        (Goal::Give(marks), _) => marks.changes(Direction::On, &family.owner),
        (Goal::Release(marks), _) => marks.changes(Direction::Off, &family.owner),
        (_, stored) => stored.and_then(|record| record.marks.changes(Direction::Off, &family.owner)),
    };
    let mut patch = due.unwrap_or_default();
    if let Some(Brake { field, value }) = hand_over.kind.brake() {
        *nested(&mut patch, field) = value;
    }
    let mut changes = vec![Change::of(&hand_over.key.resource, &family.owner, patch)];
    for (resource, object) in &family.dependents {
        if changes.iter().all(|change| change.write.key.resource != *resource) {
            changes.push(Change::of(resource, object, Value::Null));
        }
    }
    changes
}
