//! Volcano's queues, as a draft for Kueue takes them over.

use std::collections::BTreeSet;

use crate::k8s::quantity::Amounts;

/// What a queue is promised and allowed. A resource that is left out has no such bound.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    pub guarantee: Amounts,
    pub deserved: Amounts,
    pub capability: Amounts,
    pub weight: i64,
}

/// One of Volcano's queues.
#[derive(Debug, Default)]
pub struct Branch {
    pub name: String,
    /// The position of its parent, which comes before it. `None` at the top.
    pub parent: Option<usize>,
    pub bounds: Bounds,
    /// Whether no work may pass the first that waits.
    pub is_strictly_in_order: bool,
    /// The namespaces in scope that have work in it, running or not.
    pub namespaces: BTreeSet<String>,
    /// The queue of Kueue's that takes its work. `None` if it only has children, or if its work needs no new queue.
    pub heir: Option<String>,
    /// What it has that Kueue has no equivalent for.
    pub remarks: Vec<String>,
}

#[derive(Debug, Default)]
pub struct QueueTree {
    pub branches: Vec<Branch>,
    /// Whether weights divide what no queue deserves.
    pub goes_by_weight: bool,
    pub notes: Vec<String>,
}

impl QueueTree {
    pub fn has_children(&self, at: usize) -> bool {
        self.branches.iter().any(|branch| branch.parent == Some(at))
    }
}
