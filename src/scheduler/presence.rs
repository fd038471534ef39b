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
    /// Its webhooks are registered, or may be, so it has to answer before anything is armed.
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
    /// Whether its own Lease or Deployment says that it has stopped.
    pub has_stopped: bool,
}

impl Outlook {
    /// What is known after a later look. A sign that fades proves nothing, since it may only have become unreadable
    /// or the controller slow. Only the lapse of its Lease does: a leader that loses that exits.
    pub fn followed_by(&self, later: Self, saw_everything: bool) -> Self {
        let has_lapsed = saw_everything && !self.renewed.is_empty() && !later.renewed.is_empty() && later.has_stopped;
        let presence = match self.presence {
            Presence::Absent if later.presence.is_live() => later.presence.max(Presence::Presumed),
            Presence::Running if has_lapsed => later.presence.max(Presence::Unknown),
            earlier => later.presence.max(earlier),
        };
        Self { presence, ..later }
    }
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

#[cfg(test)]
mod tests {
    use super::Presence::*;
    use super::*;

    #[test]
    fn only_a_lapsed_lease_lowers_what_is_known() {
        let seen = |presence, renewed: &str, has_stopped| Outlook {
            presence,
            renewed: renewed.into(),
            has_stopped,
            ..Outlook::default()
        };
        for (earlier, later, saw_everything, expected) in [
            (seen(Absent, "", false), seen(Absent, "", false), true, Absent),
            (seen(Absent, "", false), seen(Unknown, "", false), true, Presumed),
            (seen(Presumed, "", false), seen(Unknown, "", false), true, Presumed),
            (seen(Running, "", false), seen(Unknown, "", true), true, Running),
            (seen(Running, "t", false), seen(Unknown, "", false), false, Running),
            (seen(Running, "t", false), seen(Absent, "t", true), false, Running),
            (seen(Running, "t", false), seen(Absent, "t", true), true, Unknown),
        ] {
            assert_eq!(earlier.followed_by(later.clone(), saw_everything).presence, expected, "{earlier:?} {later:?}");
        }
    }
}
