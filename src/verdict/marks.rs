//! Every label, annotation and finalizer that an import writes. This is a stored format: later releases have to read it.

use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::civil::DateTime;
use k8s_openapi::jiff::tz::TimeZone;

/// The label on everything that a run creates.
pub const RUN: &str = "pod-importer/run";
/// The same, on the Workload of an owner that is not a Job. The first release would take that owner for a pod.
pub const OWNER_RUN: &str = "pod-importer/owner-run";
/// The annotation on everything that a run changes. It holds the record.
pub const PREVIOUS: &str = "pod-importer/previous";
/// The annotation on a Workload that a run has not made, but may arm its pods for. It holds that run's ID.
pub const JOINED: &str = "pod-importer/joined";
/// The annotation on a Workload that is being taken out, and then on each of its pods. It holds a value that is never used twice.
pub const LEAVING: &str = "pod-importer/leaving";
/// The annotation on an owner that has been handed over. It holds the hand-over's own record.
pub const HAND_OVER: &str = "pod-importer/hand-over";
/// The label on the Workload that holds quota for a move. It has the run's ID. The first release leaves that Workload alone.
pub const BRIDGE: &str = "pod-importer/move";
/// The annotation on a Workload that a move has made. It holds the LocalQueue that the work was in.
pub const MOVED_FROM: &str = "pod-importer/moved-from";
/// The annotation on the bridge of a whole owner. It holds that owner's reference, as JSON.
pub const BRIDGE_FOR: &str = "pod-importer/for";
/// The annotation on a bridge that takes a move back. It holds the ID of that move.
pub const UNDOES: &str = "pod-importer/undoes";

/// Kueue's label for the LocalQueue. It arms an owner that Kueue can suspend.
pub const QUEUE: &str = "kueue.x-k8s.io/queue-name";
/// Both the label that arms a pod for Kueue, and a pod's finalizer.
pub const MANAGED: &str = "kueue.x-k8s.io/managed";
pub const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
pub const ROLE_HASH: &str = "kueue.x-k8s.io/role-hash";
pub const GROUP_NAME: &str = "kueue.x-k8s.io/pod-group-name";
pub const GROUP_TOTAL: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const GROUP_SERVING: &str = "kueue.x-k8s.io/pod-group-serving";
pub const FAST_ADMISSION: &str = "kueue.x-k8s.io/pod-group-fast-admission";
pub const INDEX_LABEL: &str = "kueue.x-k8s.io/pod-group-pod-index-label";
pub const PREBUILT: &str = "kueue.x-k8s.io/prebuilt-workload-name";
/// With `false`, a group is finished once none of its members runs.
pub const RETRIABLE: &str = "kueue.x-k8s.io/retriable-in-group";
/// All that makes a pod a member of a group that its owner's pods are formed into.
pub const OF_FORMED_GROUP: [&str; 6] = [GROUP_NAME, PREBUILT, GROUP_TOTAL, GROUP_SERVING, FAST_ADMISSION, INDEX_LABEL];
/// Kueue's annotation on the pods of an owner that it queues through them. It names that owner's integration.
pub const PARENT: &str = "kueue.x-k8s.io/pod-suspending-parent";
/// The scheduling gates by which Kueue holds a pod back.
pub const GATES: [&str; 2] = ["kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology"];

/// The annotation that arms a pod for Volcano, and the only one that its scheduler reads.
pub const VOLCANO_GROUP: &str = "scheduling.k8s.io/group-name";
pub const VOLCANO_QUEUE: &str = "scheduling.volcano.sh/queue-name";
/// With `false`, the annotation that shields a pod from Volcano's preempt and reclaim. It may be a label too.
pub const VOLCANO_SHIELD: &str = "volcano.sh/preemptable";

const ID_TIME: &str = "%Y%m%d-%H%M%S";

/// A run's ID carries its start in UTC, since there is nowhere else to keep it.
pub fn run_id(now: Timestamp, random: u32) -> String {
    format!("{}-{:06x}", now.strftime(ID_TIME), random & 0xff_ffff)
}

pub fn run_time(id: &str) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(DateTime::strptime(ID_TIME, id.rsplit_once('-')?.0).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_tells_its_time() {
        let now = "2026-03-04T05:06:07Z".parse().unwrap();
        assert_eq!(run_id(now, 0xab), "20260304-050607-0000ab");
        assert_eq!(run_time(&run_id(now, u32::MAX)), Some(now));
    }
}
