//! What a StatefulSet and a LeaderWorkerSet both need of their pods.

use serde_json::{Value, json};

use crate::handover::marks::Direction;
use crate::handover::step::{Change, Family, Move, is_unobserved};
use crate::k8s::loose::Loose;
use crate::k8s::resource::{Key, Resource};
use crate::verdict::marks::{GATES, GROUP_TOTAL, MANAGED, PARENT};
use crate::verdict::problem::{Code, Problem};

/// A StatefulSet's controller replaces a pod for this label alone, and never looks at its spec.
pub const REVISION: &str = "controller-revision-hash";

pub fn staying<'a>(family: &'a Family, set: &'a Value) -> impl Iterator<Item = &'a Value> {
    family.children("Pod", set).filter(|pod| !pod.is_terminating())
}

/// The patches that give these pods a label.
pub fn relabel<'a>(pods: impl Iterator<Item = &'a Value>, key: &str, value: &Value) -> Vec<Change> {
    let others = pods.filter(|pod| pod["metadata"]["labels"][key] != *value);
    others.map(|pod| Change::of(&Resource::pods(), pod, json!({"metadata": {"labels": {key: value}}}))).collect()
}

/// Whether the set's controller has yet to see that all its pods are of its latest revision.
pub fn seems_outdated(family: &Family, set: &Value) -> bool {
    (set["status"]["updatedReplicas"].count().unwrap_or(0) as usize) < staying(family, set).count()
}

pub const PARTITION: &str = "/spec/updateStrategy/rollingUpdate/partition";

/// A StatefulSet makes the pods below its partition from its `currentRevision`, which moves on only while all are Ready.
pub fn keeps_old_revision(set: &Value) -> bool {
    let is_partitioned = set.pointer(PARTITION).and_then(Value::as_u64) > Some(0);
    is_partitioned && (is_unobserved(set) || set["status"]["currentRevision"] != set["status"]["updateRevision"])
}

/// Why an owner with this `partition` would be left in that state.
pub fn partitioned_and_unready(key: &Key, owner: &Value, partition: Option<&Value>) -> Option<Problem> {
    let number = |field: &str| owner["status"][field].as_u64().unwrap_or(0);
    (partition.and_then(Value::as_u64) > Some(0) && number("readyReplicas") < number("replicas")).then(|| {
        Code::RolloutInProgress.problem(
            format!("{key} has a partition and a pod that is not Ready, so it would go on using its old template"),
            "run the same command again once all its pods are Ready",
        )
    })
}

fn is_armed(pod: &Value) -> bool {
    pod["metadata"]["labels"][MANAGED] == "true"
}

/// Kueue gives a labelled owner a Workload if it has none, and stops the pods while that waits. So the owner is labelled only
/// while it has `total` pods, all imported in groups of `size`.
pub fn unimported(work: &Move, pods: &[&Value], size: u32, total: u32) -> Option<Problem> {
    let is_imported =
        |pod: &&Value| is_armed(pod) && pod["metadata"]["annotations"][GROUP_TOTAL].text().parse() == Ok(size);
    let is_due = work.hand_over.is_whole() && work.direction == Direction::On;
    (is_due && (pods.len() != total as usize || !pods.iter().all(is_imported))).then(|| {
        let message = format!("the pods of {} changed after they were imported", work.hand_over.key);
        Code::GroupIncomplete
            .problem(message, "import it again once all its pods run; if it has been resized, undo it first")
    })
}

/// Kueue's webhook names a pod's `parent` on it, and with only the parent's integration on, Kueue ignores a pod that lacks that.
/// Its reconciler arms any pod that has it, so the annotation goes only on a pod that is armed, and goes first in an undo.
pub fn name_parent<'a>(work: &Move, pods: impl Iterator<Item = &'a Value>) -> Vec<Change> {
    let Some((_, _, parent)) = work.marks.iter().find(|(_, key, _)| *key == PARENT) else { return Vec::new() };
    let mut changes = Vec::new();
    for pod in pods {
        let patch = match (work.direction, pod["metadata"]["annotations"][PARENT].is_string()) {
            (Direction::On, false) if is_armed(pod) => json!({"metadata": {"annotations": {PARENT: parent}}}),
            (Direction::Off, true) if is_armed(pod) => json!({"metadata": {"annotations": {PARENT: null}}}),
            // Kueue holds it back, and will now never come to give it a Workload.
            (Direction::Off, true) => {
                let others =
                    pod["spec"]["schedulingGates"].items().iter().filter(|gate| !GATES.contains(&gate["name"].text()));
                json!({"metadata": {"annotations": {PARENT: null}}, "spec": {"schedulingGates": Vec::from_iter(others)}})
            }
            _ => continue,
        };
        changes.push(Change::of(&Resource::pods(), pod, patch));
    }
    changes
}
