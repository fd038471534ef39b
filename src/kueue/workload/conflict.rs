//! What to tell the user about a Workload that stands in the way, or a pod that Kueue is about to delete.
//!
//! Deleting a Workload deletes the armed pods behind it, so that is advised only for one that is seen to have none.

use super::Workload;
use crate::kueue::keys;
use crate::text::shell;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::totals::undo_and_import;

/// The commands that remove a Workload. Nobody else would take Kueue's finalizer off it.
pub fn removal(workload: &Workload) -> [String; 2] {
    let (namespace, name) = (shell(&workload.namespace), shell(&workload.name));
    [
        format!(
            r#"kubectl -n {namespace} patch workloads.kueue.x-k8s.io {name} --type=merge -p '{{"metadata":{{"finalizers":null}}}}'"#
        ),
        format!("kubectl -n {namespace} delete workloads.kueue.x-k8s.io {name} --ignore-not-found"),
    ]
}

/// Whether the Workload is for nothing but pods of which `is_unarmed` holds, by their names.
pub fn is_only_for(workload: &Workload, is_unarmed: impl Fn(&str) -> bool) -> bool {
    !workload.owners.is_empty() && workload.owners.iter().all(|owner| owner.is("", "Pod") && is_unarmed(&owner.name))
}

/// A Workload that stands where ours would go. `is_left_over` if no armed work can depend on it.
pub fn in_the_way(workload: &Workload, is_left_over: bool) -> Problem {
    let Workload { namespace, name, .. } = workload;
    let message =
        format!("Workload {namespace}/{name} already has this name or owner, and Kueue would delete one of the two");
    match workload.run {
        Some(_) => Code::WorkloadConflict.problem(
            format!("Workload {namespace}/{name}, from an earlier import, is for another pod, queue or charge, or Kueue has ended it"),
            undo_and_import(namespace),
        ),
        None if is_left_over => Code::WorkloadConflict
            .problem(message, "it is left over, as no pod that Kueue manages runs under it; remove it")
            .with_remedies(removal(workload)),
        None => Code::WorkloadConflict
            .problem(message, "other work may run under it, so leave it; check again, and if it stays, skip these pods with a rule"),
    }
}

/// How to get work out of Kueue's hands. `has_record` is whether an import put it there.
pub fn rescue(namespace: &str, has_record: bool) -> String {
    match has_record {
        true => format!("at once, {}", undo_and_import(namespace)),
        false => format!(
            "at once, remove the label and the finalizer {} from each of these pods; then import them",
            keys::MANAGED
        ),
    }
}

pub fn doomed(subject: &str, namespace: &str, why: &str, has_record: bool) -> Problem {
    Code::WorkloadConflict
        .problem(format!("{subject} is already handed to Kueue, but {why}"), rescue(namespace, has_record))
}
