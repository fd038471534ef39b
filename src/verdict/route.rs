//! Where work that is in a queue already is to go, and how a check is made to see it as if it had left.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::problem::{Codes, Problem};
use crate::k8s::object::OwnerRef;

/// What the user's flags, mapping or plan say of one pod.
#[derive(Clone, Debug)]
pub struct Destination {
    /// The queue, or why the pod is to stay.
    pub queue: Result<String, Problem>,
    pub rule: Option<u32>,
    pub allowed: Codes,
}

/// What is settled about one pod before it is checked.
#[derive(Clone, Debug, Default)]
pub struct Route {
    pub queue: String,
    pub rule: Option<u32>,
    pub allowed: Codes,
    /// The queue that it leaves, if that is another.
    pub from: Option<String>,
    /// What a repair found wrong.
    pub why: Option<String>,
    pub warning: Option<Problem>,
}

/// By the pod's UID.
pub type Routes = HashMap<Box<str>, Route>;

/// One unit's way from its holder to a new one of the same name.
#[derive(Clone, Debug, Default)]
pub struct Trip {
    /// The UID of the holder that has to go, if there is one.
    pub replaces: Option<String>,
    /// Whether that was sound when it was read.
    pub was_sound: bool,
    /// Whether the work's next pods start only where its holder places them.
    pub needs_assignment: bool,
    /// The owner that is armed, if the pods are not.
    pub owner: Option<OwnerRef>,
    pub from: Option<String>,
    /// The run whose move it takes back.
    pub undoes: Option<String>,
}

/// The work that a check is to see as outside the queues, though it is not yet.
#[derive(Debug, Default)]
pub struct Lifted {
    /// Those of its pods and owners.
    pub uids: HashSet<Box<str>>,
    /// By namespace and the holder's name.
    pub trips: BTreeMap<(String, String), Trip>,
}

impl Lifted {
    pub fn has(&self, uid: &str) -> bool {
        self.uids.contains(uid)
    }

    pub fn trip(&self, namespace: &str, holder: &str) -> Option<&Trip> {
        self.trips.get(&(namespace.into(), holder.into()))
    }
}
