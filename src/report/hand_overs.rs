//! The hand-overs of a run, or in an undo those that it takes back.

use std::collections::BTreeMap;

use serde::Serialize;

use super::table::{cell, first_of};
use super::{Command, Report};
use crate::handover::proposal::{Proposal, State};
use crate::text::count;
use crate::verdict::problem::{Code, Codes};

pub const HEADER: [&str; 4] = ["OWNER", "QUEUE", "AS", "STATE"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HandOverLine<'a> {
    namespace: &'a str,
    kind: &'a str,
    name: &'a str,
    uid: &'a str,
    local_queue: &'a str,
    whole: bool,
    state: State,
    code: Option<Code>,
    warnings: Codes,
    allowed: Codes,
}

impl<'a> From<&'a Proposal> for HandOverLine<'a> {
    fn from(proposal: &'a Proposal) -> Self {
        let Proposal { hand_over, verdict, .. } = proposal;
        Self {
            namespace: &hand_over.key.namespace,
            kind: &hand_over.key.resource.kind,
            name: &hand_over.key.name,
            uid: &hand_over.uid,
            local_queue: &hand_over.queue,
            whole: hand_over.is_whole(),
            state: proposal.state(),
            code: verdict.blocker().map(|problem| problem.code),
            warnings: verdict.warnings(),
            allowed: verdict.waived,
        }
    }
}

fn wording(report: &Report, state: State) -> &'static str {
    match (state, matches!(report.command, Command::Undo | Command::Release)) {
        (State::Planned, _) if report.executed => "not reached",
        (State::Planned, false) => "planned",
        (State::Planned, true) => "to take back",
        (State::Done, false) => "done",
        (State::Done, true) => "taken back",
        (State::AlreadyDone, _) => "already done",
        (State::Skipped, _) => "skipped",
        (State::Failed, _) => "failed",
    }
}

/// "3 hand-overs: 2 planned, 1 failed", if there are any.
pub fn line(report: &Report) -> Option<String> {
    let mut states = BTreeMap::<State, usize>::new();
    for proposal in &report.hand_overs {
        *states.entry(proposal.state()).or_default() += 1;
    }
    let parts: Vec<String> = states.iter().map(|(&state, n)| format!("{n} {}", wording(report, state))).collect();
    (!parts.is_empty()).then(|| format!("{}: {}", count(report.hand_overs.len(), "hand-over"), parts.join(", ")))
}

/// The rows under `HEADER`, and a last one for those past the `most`.
pub fn table(report: &Report, most: usize) -> Vec<Vec<String>> {
    let cells = |proposal: &Proposal| {
        let how = if proposal.hand_over.is_whole() { "whole" } else { "template" };
        [&proposal.title, &proposal.hand_over.queue, how, wording(report, proposal.state())].map(cell).to_vec()
    };
    first_of(report.hand_overs.iter().map(cells), most)
}

impl Report {
    /// Whether nothing stands against this hand-over, and it has yet to be made.
    pub fn is_due(&self, proposal: &Proposal) -> bool {
        proposal.state() == State::Planned && !proposal.verdict.reported().any(|problem| self.counts_against(problem))
    }

    pub fn due_hand_overs(&self) -> usize {
        self.hand_overs.iter().filter(|proposal| self.is_due(proposal)).count()
    }
}
