//! The states of the admission checks on a Workload.

use serde::Deserialize;

use crate::kueue::protocol::order::Checks;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum CheckState {
    Ready,
    Retry,
    Rejected,
    /// Also any state of a newer release.
    #[default]
    #[serde(other)]
    Pending,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Check {
    name: String,
    state: CheckState,
}

#[derive(Debug, Default, Deserialize)]
pub struct CheckStates(Vec<Check>);

impl CheckStates {
    pub fn of(&self, name: &str) -> Option<CheckState> {
        self.0.iter().find(|check| check.name == name).map(|check| check.state)
    }

    /// Kueue evicts for such a check, however long the Workload has been admitted.
    pub fn has_refusal(&self) -> bool {
        self.0.iter().any(|check| matches!(check.state, CheckState::Retry | CheckState::Rejected))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|check| check.name.as_str())
    }

    pub fn unready(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|check| check.state != CheckState::Ready).map(|check| check.name.as_str())
    }

    /// How they stand against the checks that are `due`, all of which should be here if they `are_kept`.
    pub fn against(&self, due: &[&str], are_kept: bool) -> Checks {
        if self.has_refusal() || self.unready().any(|name| !due.contains(&name)) {
            Checks::Contested
        } else if self.unready().next().is_some() || (are_kept && due.iter().any(|name| self.of(name).is_none())) {
            Checks::Due
        } else {
            Checks::Ready
        }
    }
}
