//! Which cluster a snapshot, a plan or a question is about. Snapshots and plans hold this, so it is a stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The key under which a snapshot's List has it.
pub const SNAPSHOT_KEY: &str = "pod-importer/cluster";
/// The key under which one that was taken with `--for` has that flag's value.
pub const SNAPSHOT_FOR: &str = "pod-importer/for";
/// Kubernetes gives a cluster no ID. This namespace cannot be deleted, so its UID serves as one.
pub const LASTING_NAMESPACE: &str = "kube-system";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterName {
    /// These two are for people. One cluster may go by several of each.
    pub context: Option<String>,
    pub server: Option<String>,
    pub uid: Option<String>,
}

impl ClusterName {
    pub fn is_known(&self) -> bool {
        *self != Self::default()
    }

    /// `None` if that cannot be told.
    pub fn is_same(&self, other: &Self) -> Option<bool> {
        Some(self.uid.as_ref()? == other.uid.as_ref()?)
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let id = self.uid.as_ref().map(|uid| format!("ID {}", uid.chars().take(8).collect::<String>()));
        match &Vec::from_iter([&self.context, &self.server, &id].into_iter().flatten().map(String::as_str))[..] {
            [] => f.write_str("unknown"),
            [only] => f.write_str(only),
            [first, rest @ ..] => write!(f, "{first} ({})", rest.join(", ")),
        }
    }
}
