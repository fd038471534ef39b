//! A hand-over as a run plans it, and as a report tells of it.

use serde::{Deserialize, Serialize};

use super::HandOver;
use crate::verdict::Verdict;
use crate::verdict::problem::{Codes, Severity};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Done,
    Planned,
    AlreadyDone,
    Skipped,
    Failed,
}

#[derive(Clone, Debug)]
pub struct Proposal {
    pub hand_over: HandOver,
    /// What a report calls the owner.
    pub title: String,
    /// The positions of its pods: among the rows of a check, or the sightings of an undo.
    pub pods: Vec<usize>,
    /// The run that handed it over, for one that is to be taken back.
    pub run: Option<String>,
    pub verdict: Verdict,
    /// The state, unless a problem says otherwise.
    pub progress: State,
}

impl Proposal {
    pub fn new(hand_over: HandOver, pods: Vec<usize>) -> Self {
        let title = hand_over.key.to_string();
        Self { title, hand_over, pods, run: None, verdict: Verdict::default(), progress: State::Planned }
    }

    /// Waives these codes, also where they have been flagged already.
    pub fn allow(&mut self, codes: Codes) {
        self.verdict.allowed = self.verdict.allowed.union(codes);
        for problem in std::mem::take(&mut self.verdict.problems) {
            self.verdict.flag(problem);
        }
    }

    pub fn state(&self) -> State {
        match self.verdict.blocker().map(|problem| problem.severity()) {
            Some(Severity::Skip) => State::Skipped,
            Some(_) => State::Failed,
            None => self.progress,
        }
    }
}
