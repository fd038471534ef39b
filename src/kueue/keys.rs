//! Kueue's labels, annotations and finalizers, and how it reads them.

use crate::k8s::object::Meta;
use crate::k8s::pod::Pod;

pub use crate::verdict::marks::{
    FAST_ADMISSION, GATES, GROUP_NAME, GROUP_SERVING, GROUP_TOTAL, INDEX_LABEL, MANAGED, PARENT, PREBUILT,
    PRIORITY_CLASS, QUEUE, RETRIABLE, ROLE_HASH,
};

pub const GROUP: &str = "kueue.x-k8s.io";
pub const MAX_SECONDS: &str = "kueue.x-k8s.io/max-exec-time-seconds";
pub const JOB_UID: &str = "kueue.x-k8s.io/job-uid";
pub const GATED_BY: &str = "kueue.x-k8s.io/admission-gated-by";
pub const IS_GROUP: &str = "kueue.x-k8s.io/is-group-workload";
pub const MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";
pub const ELASTIC: &str = "kueue.x-k8s.io/elastic-job";
pub const REPLACES_SLICE: &str = "kueue.x-k8s.io/workload-slice-replacement-for";
pub const POD_SET_GROUP: &str = "kueue.x-k8s.io/podset-group-name";
pub const PRIORITY_BOOST: &str = "kueue.x-k8s.io/priority-boost";
/// The annotation by which Kueue finds a Workload's pods on their nodes.
pub const WORKLOAD: &str = "kueue.x-k8s.io/workload";
/// The label with a pod's rank in its group.
pub const GROUP_INDEX: &str = "kueue.x-k8s.io/pod-group-pod-index";
/// The same, for the pods of a LeaderWorkerSet and of a StatefulSet. The first kind has both.
pub const ORDINALS: [&str; 2] = ["leaderworkerset.sigs.k8s.io/worker-index", "apps.kubernetes.io/pod-index"];
/// The annotation that says where the ranks of a pod set start.
pub const INDEX_OFFSET: &str = "kueue.x-k8s.io/pod-index-offset";
/// The label on what MultiKueue has made on a worker cluster.
pub const ORIGIN: &str = "kueue.x-k8s.io/multikueue-origin";
pub const IN_USE: &str = "kueue.x-k8s.io/resource-in-use";
/// The label of a Workload that is only a fence.
pub const FENCE: &str = "pod-importer/fence";
/// The reason on conditions that the importer sets, by which it knows them again.
pub const IMPORTED: &str = "Imported";
pub const WITHDRAWN: &str = "ImportUndone";

/// A managed pod is compared with its Workload field by field.
pub const NEED_WHOLE_SPEC: [&str; 1] = [MANAGED];

pub fn is_managed(meta: &Meta) -> bool {
    meta.label(MANAGED) == Some("true")
}

pub fn is_gated(pod: &Pod) -> bool {
    pod.spec.scheduling_gates.iter().any(|gate| gate.name == GATES[0])
}

pub fn queue(meta: &Meta) -> Option<&str> {
    meta.label(QUEUE).filter(|name| !name.is_empty())
}

/// Names too long for a label may be annotations, which then win, on a Kueue that reads them.
pub fn name_in<'a>(meta: &'a Meta, key: &str, by_annotation: bool) -> Option<&'a str> {
    [meta.annotation(key).filter(|_| by_annotation), meta.label(key)]
        .into_iter()
        .flatten()
        .find(|name| !name.is_empty())
}

pub fn max_seconds(meta: &Meta) -> Option<i32> {
    meta.label(MAX_SECONDS)?.parse().ok().filter(|&seconds| seconds > 0)
}
