//! What `suggest` asks of a target, and what it gets back.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::k8s::quantity::{Amounts, add_to, is_bytes};
use crate::verdict::placement::Placement;
use crate::verdict::sighting::Sighting;

/// The pods that a drafted mapping sends to one queue that they lack.
pub struct Demand<'a> {
    pub queue: String,
    pub pods: Vec<&'a Sighting>,
}

impl Demand<'_> {
    pub fn namespaces(&self) -> BTreeSet<&str> {
        self.pods.iter().map(|seen| &*seen.pod.namespace).collect()
    }
}

pub struct Manifest {
    pub comment: String,
    pub object: Value,
}

pub trait Drafter {
    fn has_queue(&self, namespace: &str, name: &str) -> bool;

    /// The label by which a pod may already name its queue, which a mapping then has to respect.
    fn queue_label(&self) -> Option<&'static str>;

    /// The objects that `demands` need. `headroom` is in percent.
    fn manifests(&self, demands: &[Demand], headroom: u32) -> Vec<Manifest>;

    /// What a pod template has to say for its pods to be queued.
    fn template_patch(&self, queue: &str) -> Value;
}

/// What these pods ask for together.
pub fn requests<'a>(pods: impl IntoIterator<Item = &'a Placement>) -> Amounts {
    let mut total = Amounts::new();
    for line in pods.into_iter().flat_map(|placement| &placement.lines).filter(|line| line.amount > 0) {
        add_to(&mut total, line.resource.clone(), line.amount);
    }
    total
}

/// The amount plus `percent`, rounded up to a figure that a person would write.
pub fn with_headroom(resource: &str, amount: i64, percent: u32) -> i64 {
    let wanted = (u128::from(amount.unsigned_abs()) * (100 + u128::from(percent))).div_ceil(100);
    let step = match resource {
        "cpu" if wanted > 1000 => 100,
        _ if is_bytes(resource) && wanted > 16 << 30 => 1 << 30,
        _ if is_bytes(resource) => 1 << 20,
        _ => 1,
    };
    i64::try_from(wanted.next_multiple_of(step)).unwrap_or(i64::MAX)
}
