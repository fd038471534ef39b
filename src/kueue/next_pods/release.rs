//! Plans to take the queue out of each owner that has it, whoever put it there: a user, Kueue's webhook, or a hand-over.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{obstacles, pods_by_top_owner};
use crate::handover::kinds::{self as makers, Maker};
use crate::handover::marks::{Direction, Marks, OWN_LABELS};
use crate::handover::proposal::Proposal;
use crate::handover::{Goal, HandOver, source};
use crate::k8s::loose::Loose;
use crate::k8s::owner::Owner;
use crate::kueue::protocol::undo::only_waits;
use crate::kueue::{Kueue, keys};
use crate::scheduler::writer::Found;
use crate::verdict::marks::OF_FORMED_GROUP;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::sighting::Sighting;

/// Any of these in a template has Kueue hold its pods back.
const QUEUEING: [&str; 3] = [keys::QUEUE, keys::MANAGED, keys::PARENT];

/// All that queues what the owner makes. A priority class or a topology does nothing without those, and stays.
fn marks_on(kind: &dyn Maker, owner: &Value) -> Marks {
    let mut marks = Marks::default();
    // Kueue reads the owner's own label only of the kinds that roll out.
    if let Some(queue) = owner["metadata"]["labels"][keys::QUEUE].as_str().filter(|_| kind.brake().is_some()) {
        marks.add(OWN_LABELS, keys::QUEUE, queue);
    }
    for (template, field) in kind.templates().iter().flat_map(|at| [(at, "labels"), (at, "annotations")]) {
        let place = format!("{template}/metadata/{field}");
        for key in QUEUEING.into_iter().chain(OF_FORMED_GROUP).chain([keys::ROLE_HASH, keys::INDEX_OFFSET]) {
            if let Some(value) = owner.pointer(&place).and_then(|map| map[key].as_str()) {
                marks.add(&place, key, value);
            }
        }
    }
    if QUEUEING.iter().any(|key| marks.has(key)) { marks } else { Marks::default() }
}

/// Why the owner is left as it is, which is no error. `pods` are all that it has.
fn reason_to_stay<'a>(owner: &Owner, marks: &Marks, pods: impl Iterator<Item = &'a Sighting>) -> Option<Problem> {
    let mut living = pods.filter(|seen| !seen.finished() && !seen.terminating).peekable();
    if living.peek().is_some() && living.all(|seen| seen.gated) {
        return Some(only_waits());
    }
    let key = &owner.spec.selector.0.iter().find(|requirement| marks.has(&requirement.key))?.key;
    Some(Code::StillQueued.problem(
        format!("the owner selects its pods by {key}, so that has to stay in its template, and its next pods will still be queued"),
        "create it anew with another selector and no queue, and until then keep its queue",
    ))
}

/// `None` if nothing in the owner queues its pods.
fn release(kueue: &Kueue, kind: &'static dyn Maker, owner: &Owner, pods: Vec<usize>, all: &Found) -> Option<Proposal> {
    let (meta, whole) = (&owner.metadata, owner.whole()?);
    let marks = marks_on(kind, &whole);
    marks.changes(Direction::Off, &whole).filter(|_| !whole.is_terminating())?;
    let record = kind.record(meta).ok()?;
    let named = marks.iter().find(|(_, key, _)| *key == keys::QUEUE).map(|(.., queue)| queue.to_owned());
    let key = kind.resource().key(&meta.namespace, &meta.name);
    let hand_over = HandOver {
        kind,
        key: key.clone(),
        uid: meta.uid.clone(),
        queue: named.or(record.as_ref().map(|record| record.queue.clone())).unwrap_or_default(),
        goal: Goal::Release(marks.clone()),
        workloads: marks.are_whole().then(|| kueue.settings.version.workloads()),
    };
    let is_held = record.as_ref().is_some_and(|record| record.hold.is_some());
    let stays = reason_to_stay(owner, &marks, pods.iter().map(|&at| &all.pods[at])).filter(|_| !is_held);
    let mut proposal = Proposal { run: record.map(|record| record.run), ..Proposal::new(hand_over, pods) };
    let verdict = &mut proposal.verdict;
    if let Some(problem) = stays {
        verdict.insist(problem);
        return Some(proposal);
    }
    verdict.flag_each(kind.unsettled(&key, &whole).filter(|_| !is_held));
    if kind.brake().is_some() {
        verdict.flag_each(obstacles::to_leaving(kueue, &key).or_else(|| obstacles::to_editing(kueue, &key)));
    }
    verdict.flag_each(source::advice(kind, &key, &whole, &marks, Direction::Off));
    Some(proposal)
}

/// An owner that something else owns is left alone, since its operator would put the template back.
pub fn take_backs(kueue: &Kueue, found: &Found) -> Vec<Proposal> {
    let by_title = |proposal: Proposal| (proposal.title.clone(), proposal);
    let mut proposals: BTreeMap<String, Proposal> = super::take_backs(kueue, found).into_iter().map(by_title).collect();
    let mut pods = pods_by_top_owner(found);
    for (resource, owner) in found.marked.iter().filter(|(_, owner)| owner.metadata.owner_references.is_empty()) {
        if let Some(kind) = makers::served_as(&resource.api_version, &resource.kind) {
            let own = pods.remove(&*owner.metadata.uid).unwrap_or_default();
            proposals.extend(release(kueue, kind, owner, own, found).map(by_title));
        }
    }
    proposals.into_values().collect()
}
