//! `--limit`: which pods go in first, and what has to wait with the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};

use crate::handover::proposal::{Proposal, State};
use crate::verdict::judged::Judged;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::Row;
use crate::verdict::unit::Unit;

fn beyond(limit: usize) -> Problem {
    Code::BeyondLimit.problem(format!("--limit {limit} leaves this for a later run"), "run again, or leave --limit out")
}

/// The positions of the units that go in together: each alone, but for the groups that are formed for one owner.
/// What a run has begun comes first, and the rest in the order of its pods, which are sorted by name.
fn batches(units: &[Unit], pods: &[Judged]) -> Vec<Vec<usize>> {
    let (mut batches, mut formed) = (Vec::new(), BTreeMap::<_, Vec<usize>>::new());
    for (at, unit) in units.iter().enumerate() {
        let first = &pods[unit.first_row()];
        match unit.formed() {
            Some(_) => formed.entry((&first.pod.namespace, &first.taken_with)).or_default().push(at),
            None => batches.push(vec![at]),
        }
    }
    batches.extend(formed.into_values());
    batches.sort_by_cached_key(|batch| {
        let rows = || batch.iter().flat_map(|&at| units[at].rows());
        let is_begun = batch.iter().any(|&at| units[at].joins) || rows().any(|row| pods[row].pod.has_record);
        (!is_begun, rows().min())
    });
    batches
}

/// Skips the pods of each unit that there is no room for. The units are all importable.
pub fn apply(limit: usize, units: &[Unit], pods: &mut [Judged]) -> Result<()> {
    let (problem, mut room, mut smallest) = (Arc::new(beyond(limit)), limit, usize::MAX);
    for batch in batches(units, pods) {
        let rows = Vec::from_iter(batch.iter().flat_map(|&at| units[at].rows()));
        smallest = smallest.min(rows.len());
        match room.checked_sub(rows.len()) {
            Some(left) => room = left,
            None => rows.into_iter().for_each(|row| pods[row].verdict.insist(problem.clone())),
        }
    }
    if room == limit && !units.is_empty() {
        bail!(
            "--limit {limit} has no room for any pod group or whole owner, and none is ever split; pass --limit {smallest}"
        );
    }
    Ok(())
}

/// An owner is handed over with the last of its pods.
pub fn hold(limit: usize, proposals: &mut [Proposal], rows: &[Row]) {
    for proposal in proposals.iter_mut().filter(|proposal| proposal.progress == State::Planned) {
        if proposal.pods.iter().any(|&at| rows[at].verdict.has(Code::BeyondLimit)) {
            proposal.verdict.insist(beyond(limit));
        }
    }
}

/// How many pods wait for a later run.
pub fn held_back(rows: &[Row]) -> usize {
    rows.iter().filter(|row| row.verdict.has(Code::BeyondLimit)).count()
}
