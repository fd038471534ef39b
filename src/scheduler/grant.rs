//! What a drafted queue is to have where limits that were set before it decide that, and not only what runs.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::quantity::Amounts;

#[derive(Debug, Default)]
pub struct Grant {
    /// Those that the queue is for, even if no pod runs there.
    pub namespaces: BTreeSet<String>,
    /// On all flavors together. A resource that had no limit is not here.
    pub amounts: Amounts,
    /// Where they come from, in lines of a comment.
    pub comment: Vec<String>,
}

/// All that a draft takes over from what shared out the cluster before.
#[derive(Debug, Default)]
pub struct Inheritance {
    /// By queue.
    pub grants: BTreeMap<String, Grant>,
    pub notes: Vec<String>,
}

/// What a queue charges for something that a ResourceQuota limits.
#[derive(Debug)]
pub struct Equivalent {
    pub resource: String,
    /// The DeviceClass that the limit is on, if any.
    pub class: Option<String>,
    /// Every class that is charged as the resource.
    pub classes: Vec<String>,
}
