//! Whether a scheduler's controller runs, and what a report says was found of it.

use serde::Serialize;

/// From the least sign of a controller to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    /// There is evidence that none runs, and none that one does.
    Absent,
    /// One has run, or is on its way. Only a write can tell whether it runs now.
    #[default]
    Unknown,
    /// Its webhooks are registered, and a write that they let through shows that something serves them.
    Presumed,
    Running,
}

impl Presence {
    /// A controller that may be running is treated as running.
    pub fn is_live(self) -> bool {
        self != Self::Absent
    }
}

/// What one look at the cluster shows of the controller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outlook {
    pub presence: Presence,
    /// Who leads, and when they last said so. Empty where that cannot be seen.
    pub leader: String,
    pub renewed: String,
}

/// Which Kueue was found, whether it runs, and how that is known.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Installation {
    pub version: Option<String>,
    pub version_from: Option<String>,
    pub api_version: String,
    pub controller: Presence,
    pub evidence: Vec<String>,
}

impl Installation {
    /// The same as two lines of text.
    pub fn lines(&self) -> [String; 2] {
        let release = match (&self.version, &self.version_from) {
            (Some(version), Some(source)) => format!("{version}, from {source}"),
            _ => format!("unknown, with the API {}", self.api_version),
        };
        let state = match self.controller {
            Presence::Absent => "not running",
            Presence::Unknown => "may be running",
            Presence::Presumed => "taken to be running",
            Presence::Running => "running",
        };
        [format!("release: {release}"), format!("controller: {state} ({})", self.evidence.join("; "))]
    }
}
