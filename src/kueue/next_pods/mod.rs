//! What Kueue needs on an owner in order to queue its next pods. `handover` makes the change; this decides on it.

mod give;
pub mod obstacles;
pub mod release;
mod room;

use std::collections::BTreeMap;

pub use self::give::propose;
use super::Kueue;
use crate::handover::kinds::{self as makers, Maker};
use crate::handover::marks::Direction;
use crate::handover::proposal::Proposal;
use crate::handover::record::{Record, has_record};
use crate::handover::{Goal, HandOver, source};
use crate::k8s::owner::{Link, Owner, Owners};
use crate::scheduler::writer::Found;
use crate::text::shell;
use crate::verdict::problem::{Code, Finding, Problem};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::undo_in;

/// The top of a pod's owners and its record, if it has been handed over.
pub fn handed_over<'a>(chain: &[Link<'a>]) -> Option<(Link<'a>, Result<Record, Problem>)> {
    let (kind, top) = makers::on_top(chain)?;
    Some((top, kind.record(&top.object?.metadata).transpose()?))
}

/// The owners that a run has left half-way.
pub fn unfinished(kueue: &Kueue, pods: &[Sighting], owners: &Owners) -> Vec<Finding> {
    let mut problems = BTreeMap::new();
    let of_pods = pods
        .iter()
        .filter(|seen| seen.counts())
        .map(|Sighting { pod, .. }| (&*pod.namespace, pod.chain(owners), kueue.workloads.formed_for(pod).is_some()));
    let held = owners.held.iter().map(|(namespace, owner)| (&**namespace, owners.chain(namespace, owner), false));
    for (namespace, chain, is_formed) in of_pods.chain(held) {
        let Some(top) = chain.last() else { continue };
        let is_outside = || is_formed && top.object.is_some() && !kueue.ledger().is_queued(top);
        let state = match handed_over(&chain) {
            Some((_, Err(problem))) => Err(problem),
            Some((_, Ok(Record { hold: Some(_), .. }))) => Ok("is on hold, and so rolls out no change"),
            _ if is_outside() => Ok("has its pods in a queue, but its next pods would not join them"),
            _ => continue,
        };
        let unfinished = |state| {
            Code::HandOverUnfinished.problem(
                format!("a run has stopped half-way, or is still at work: the owner {state}"),
                format!("finish it with `importer hand-over -n {}`, or run {}", shell(namespace), undo_in(namespace)),
            )
        };
        problems
            .entry(top.reference.title(namespace))
            .or_insert_with(|| state.map_or_else(|problem| problem, unfinished));
    }
    problems.into_iter().map(|(title, problem)| Finding { problem, object: Some(title) }).collect()
}

fn take_back(kueue: &Kueue, kind: &'static dyn Maker, owner: &Owner, pods: Vec<usize>) -> Proposal {
    let meta = &owner.metadata;
    let key = kind.resource().key(&meta.namespace, &meta.name);
    let hand_over = HandOver {
        kind,
        key: key.clone(),
        uid: meta.uid.clone(),
        queue: String::new(),
        goal: Goal::TakeBack,
        workloads: None,
    };
    let mut proposal = Proposal::new(hand_over, pods);
    let Record { run, queue, marks, hold, .. } = match kind.record(meta) {
        Ok(Some(record)) => record,
        damaged => {
            proposal.verdict.flag_each(damaged.err());
            return proposal;
        }
    };
    (proposal.run, proposal.hand_over.queue) = (Some(run), queue);
    proposal.hand_over.workloads = marks.are_whole().then(|| kueue.settings.version.workloads());
    let whole = owner.whole().unwrap_or_default();
    if marks.changes(Direction::Off, &whole).is_some() {
        let verdict = &mut proposal.verdict;
        verdict.flag_each(kind.unsettled(&key, &whole).filter(|_| hold.is_none()));
        verdict.flag_each(obstacles::to_leaving(kueue, &key).filter(|_| marks.are_whole()));
        verdict.flag_each(source::advice(kind, &key, &whole, &marks, Direction::Off));
    }
    proposal
}

/// The positions of the pods, by their top owner's UID.
fn pods_by_top_owner<'a>(found: &Found<'a>) -> BTreeMap<&'a str, Vec<usize>> {
    let mut pods = BTreeMap::<&str, Vec<usize>>::new();
    for (at, seen) in found.pods.iter().enumerate() {
        if let Some(top) = seen.pod.chain(found.owners).pop() {
            pods.entry(&top.reference.uid).or_default().push(at);
        }
    }
    pods
}

pub fn take_backs(kueue: &Kueue, found: &Found) -> Vec<Proposal> {
    let (mut pods, mut proposals) = (pods_by_top_owner(found), BTreeMap::new());
    for (resource, owner) in found.marked.iter().filter(|(_, owner)| has_record(&owner.metadata)) {
        let meta = &owner.metadata;
        // A controller copies its owner's record to what it makes. Where only the copy is left, that still has to go.
        if let Some(controller) = meta.controller() {
            let Some((kind, Link { reference: above, .. })) =
                makers::on_top(&found.owners.chain(&meta.namespace, controller))
            else {
                continue;
            };
            let (key, uid) = (kind.resource().key(&meta.namespace, &above.name), above.uid.clone());
            let hand_over = HandOver { kind, key, uid, queue: String::new(), goal: Goal::Forget, workloads: None };
            proposals.entry(&above.uid).or_insert(Proposal::new(hand_over, Vec::new()));
        } else if let Some(kind) = makers::served_as(&resource.api_version, &resource.kind) {
            proposals.insert(&meta.uid, take_back(kueue, kind, owner, pods.remove(&*meta.uid).unwrap_or_default()));
        }
    }
    let mut proposals = Vec::from_iter(proposals.into_values());
    proposals.sort_by(|a, b| a.title.cmp(&b.title));
    proposals
}
