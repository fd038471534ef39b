//! The annotation by which Kueue finds a Workload's pods on a node.
//!
//! Once a Workload has a topology assignment, Kueue takes a cordoned or unready node for failed unless it finds such a pod
//! there (`hasProgressingPods`), and may then evict the Workload. So the pods are tagged before the admission. A tag does
//! nothing without its Workload, and its value shows that it is ours, so it needs no record: it goes when that has gone.

use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};
use crate::kueue::keys;
use crate::kueue::topology::request::is_asked_for;
use crate::scheduler::protocol::{Observed, Subject};
use crate::verdict::record;

/// The unit's pods that ask for a topology. Those of an owner are not among its subjects.
fn pods(observed: &Observed, is_of_owner: bool) -> impl Iterator<Item = &Subject> {
    let pods = if is_of_owner { &observed.companions } else { &observed.subjects };
    pods.iter().filter(|pod| !pod.meta.terminating() && is_asked_for(&pod.meta))
}

fn set(pod: &Subject, value: Option<&str>) -> Write {
    let key = Resource::pods().key(&pod.meta.namespace, &pod.meta.name);
    Write::new(&key, Verb::Patch, record::annotate(&pod.meta, keys::WORKLOAD, value))
}

/// The write for the next pod that does not name the `workload` yet.
pub fn next_to_add(observed: &Observed, is_of_owner: bool, workload: &Key) -> Option<Write> {
    let pod = pods(observed, is_of_owner).find(|pod| pod.meta.annotation(keys::WORKLOAD) != Some(&workload.name))?;
    Some(set(pod, Some(&workload.name)))
}

/// The write for the next pod that still names the `workload`, once that is gone.
pub fn next_to_remove(observed: &Observed, is_of_owner: bool, workload: &Key) -> Option<Write> {
    let is_left =
        |pod: &&Subject| pod.meta.annotation(keys::WORKLOAD) == Some(&workload.name) && !keys::is_managed(&pod.meta);
    pods(observed, is_of_owner).find(is_left).filter(|_| observed.holder.is_none()).map(|pod| set(pod, None))
}
