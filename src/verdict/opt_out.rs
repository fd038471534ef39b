//! The annotation by which a team keeps its own pods out of the queues.

use serde_json::Value;

use super::problem::{Code, Problem};
use crate::k8s::object::Meta;

/// On a pod, an owner or a namespace. The importer never writes it.
pub const OPT_OUT: &str = "pod-importer/opt-out";

/// Where an owner has metadata: its own, and that of all that it makes.
const PLACES: [&str; 4] = ["", "/spec/template", "/spec/jobTemplate", "/spec/jobTemplate/spec/template"];

/// Whoever writes "yes", or a reason, means it too.
pub fn is_meant(value: &str) -> bool {
    value != "false"
}

pub fn is_on(object: &Meta) -> bool {
    object.annotation(OPT_OUT).is_some_and(is_meant)
}

/// Whether the owner has it, or its next pods will.
pub fn is_within(owner: &Value) -> bool {
    let parts = PLACES.iter().filter_map(|place| owner.pointer(place));
    parts.filter_map(|part| part["metadata"]["annotations"][OPT_OUT].as_str()).any(is_meant)
}

/// `bearer` is what has the annotation.
pub fn skip(bearer: &str) -> Problem {
    Code::OptedOut.problem(
        format!("{bearer} has the annotation {OPT_OUT}"),
        "nothing to do, unless its team agrees to remove that",
    )
}

/// It is worded for the other members of a gang too, which stay out with the pod.
pub fn skip_pod() -> Problem {
    skip("the pod, or one that it would be queued with,")
}
