//! `--limit`: which pods go in first, and what has to wait with the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};

use crate::handover::proposal::{Proposal, State};
use crate::verdict::judged::Judged;
use crate::verdict::listed::Listed;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::Row;
use crate::verdict::unit::Unit;

fn beyond(limit: usize) -> Problem {
    Code::BeyondLimit.problem(format!("--limit {limit} leaves this for a later run"), "run again, or leave --limit out")
}

/// The positions of the units that go in together: each alone, but for the groups that are formed for one owner.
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
    batches
}

/// Skips the pods of each unit that there is no room for. The units are all importable.
/// What a run `has_begun` on is never left half-way. The rest follows in the order of its pods, which are sorted by name.
pub fn apply(limit: usize, units: &[Unit], pods: &mut [Judged], has_begun: impl Fn(&Listed) -> bool) -> Result<()> {
    let (mut begun, mut fresh) = (0, Vec::new());
    for batch in batches(units, pods) {
        let rows = Vec::from_iter(batch.iter().flat_map(|&at| units[at].rows()));
        if batch.iter().any(|&at| units[at].joins) || rows.iter().any(|&row| has_begun(&pods[row].pod)) {
            begun += rows.len();
        } else {
            fresh.push(rows);
        }
    }
    let Some(mut room) = limit.checked_sub(begun) else {
        bail!("--limit {limit} has no room for the work that an earlier run left half done; pass --limit {begun}");
    };
    fresh.sort_by_key(|rows| rows.iter().copied().min());
    let (problem, smallest) = (Arc::new(beyond(limit)), fresh.iter().map(Vec::len).min().unwrap_or_default());
    for rows in fresh {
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
