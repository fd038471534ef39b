//! What `check` says of pods, groups and Jobs.

use serde_json::{Value, json};

use super::scene::{Scene, container, group, job, merged, owned_by, told};
use crate::kueue::keys;

/// `cases` are changes of `base`, each with the verdict that it should get.
#[track_caller]
fn assert_verdicts(base: &Value, jobs: bool, cases: &[(Value, &str)]) {
    for (change, expected) in cases {
        let scene = Scene::with(base.clone()).then(change.clone());
        assert_eq!(told(&scene.check(jobs).rows), *expected, "{change}");
    }
}

fn of_pod(part: &str, value: Value) -> Value {
    json!({"Pod/p": {part: value}})
}

fn of_queue(spec: Value) -> Value {
    json!({"ClusterQueue/main": {"spec": spec}})
}

fn asking(requests: Value) -> Value {
    of_pod("spec", json!({"containers": [container(requests)]}))
}

const DELETED: &str = "2026-01-01T00:00:00Z";

#[test]
#[rustfmt::skip]
fn a_pod_by_what_it_is() {
    let port = json!({"containerPort": 80});
    assert_verdicts(&json!({}), false, &[
        (json!({}), "Importable"),
        (of_pod("status", json!({"phase": "Succeeded"})), ""),
        (of_pod("metadata", json!({"deletionTimestamp": DELETED})), "Skipped Terminating"),
        (of_pod("metadata", json!({"annotations": {"kubernetes.io/config.mirror": "x"}})), "Skipped MirrorPod"),
        (of_pod("metadata", owned_by("apps/v1", "DaemonSet", "d")), "Skipped DaemonSetPod"),
        (of_pod("spec", json!({"nodeName": null})), "Skipped NotScheduled"),
        (of_pod("status", json!({"conditions": []})), "Skipped NotReady"),
        (of_pod("spec", json!({"schedulingGates": [{"name": keys::GATES[0]}]})), "Skipped AlreadyManaged"),
        (of_pod("metadata", json!({"labels": {keys::QUEUE: "q"}})), "Importable"),
        (of_pod("metadata", json!({"labels": {keys::QUEUE: "other"}})), "Failed QueueConflict"),
        (of_pod("metadata", json!({"labels": {keys::MANAGED: "true"}})), "Failed WorkloadConflict"),
        (of_pod("metadata", json!({"labels": {keys::PREBUILT: "w"}})), "Failed Unsupported"),
        (of_pod("metadata", json!({"labels": {keys::MAX_SECONDS: "60"}})), "Importable TimeLimit"),
        (of_pod("metadata", json!({"annotations": {"pod-importer/previous": "{"}})), "Failed Unsupported"),
        (of_pod("metadata", json!({"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}})), "Failed TopologyRequest"),
        (of_pod("spec", json!({"resourceClaims": [{"name": "c"}]})), "Failed ResourceClaims"),
        (of_pod("spec", json!({"containers": [{"ports": [port, port]}]})), "Failed TemplateMismatch"),
        (of_pod("spec", json!({"priorityClassName": "gone"})), "Failed PriorityClassNotFound"),
        (of_pod("metadata", owned_by("apps/v1", "ReplicaSet", "r")), "Importable ReplacementsEscape"),
        (json!({"Workload/theirs": {"metadata": owned_by("v1", "Pod", "p")}}), "Failed WorkloadConflict"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_pod_by_its_queue() {
    let lends = json!([{"coveredResources": ["cpu"], "flavors": [{"name": "any", "resources": [{"name": "cpu", "nominalQuota": 4}]}]}]);
    let peer = json!({"ClusterQueue/peer": {"spec": {"cohortName": "c", "resourceGroups": lends, "preemption": {"reclaimWithinCohort": "Any"}}}});
    let in_cohort = merged(of_queue(json!({"cohortName": "c"})), peer);
    assert_verdicts(&json!({}), false, &[
        (json!({"LocalQueue/q": null}), "Failed LocalQueueNotFound"),
        (json!({"ClusterQueue/main": null}), "Failed ClusterQueueNotFound"),
        (json!({"ResourceFlavor/a100": null}), "Failed FlavorNotFound"),
        (json!({"ResourceFlavor/any": {"spec": {"nodeLabels": {"model": "t4"}}}}), "Failed NoMatchingFlavor"),
        (json!({"Node/plain": null}), "Failed NoMatchingFlavor"),
        (json!({"ResourceFlavor/any": {"metadata": {"deletionTimestamp": DELETED}}}), "Failed FlavorTerminating"),
        (json!({"LocalQueue/q": {"metadata": {"deletionTimestamp": DELETED}}}), "Failed QueueTerminating"),
        (json!({"LocalQueue/q": {"spec": {"stopPolicy": "HoldAndDrain"}}}), "Failed QueueDraining"),
        (json!({"ClusterQueue/main": {"status": {"conditions": [{"type": "Active", "status": "False", "reason": "X"}]}}}), "Failed ClusterQueueInactive"),
        (of_queue(json!({"resourceGroups": []})), "Failed ClusterQueueInvalid"),
        (of_queue(json!({"stopPolicy": "Hold"})), "Failed QueueClosed"),
        (of_queue(json!({"namespaceSelector": null})), "Failed NamespaceNotSelected"),
        (of_queue(json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "c"}]}})), "Failed AdmissionChecks"),
        (of_queue(json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "c", "onFlavors": ["a100"]}]}})), "Importable"),
        (of_queue(json!({"preemption": {"withinClusterQueue": "LowerPriority"}})), "Importable PreemptibleByPriority"),
        (asking(json!({"fpga": 1})), "Failed ResourceNotCovered"),
        (asking(json!({"fpga": 0})), "Importable"),
        (asking(json!({"cpu": 9})), "Importable OverQuota"),
        (merged(asking(json!({"cpu": 8})), in_cohort.clone()), "Importable"),
        (merged(asking(json!({"cpu": 9})), in_cohort), "Failed Preemptible OverQuota"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_group_is_taken_whole_or_not_at_all() {
    let does_not_wait = json!({"Configuration/kueue": {"featureGates": {"DisableWaitForPodsReady": true}}});
    assert_verdicts(&group(), false, &[
        (json!({}), "Importable"),
        (json!({"Pod/p2": null}), "Failed GroupIncomplete"),
        (json!({"Pod/p3": group()["Pod/p"]}), "Failed GroupIncomplete"),
        (of_pod("status", json!({"phase": "Failed"})), "Failed GroupIncomplete"),
        (of_pod("metadata", json!({"annotations": {keys::GROUP_TOTAL: "3"}})), "Failed GroupIncomplete"),
        (of_pod("status", json!({"phase": "Succeeded"})), "Skipped NotReady"),
        (merged(of_pod("status", json!({"phase": "Succeeded"})), does_not_wait), "Importable"),
        (of_pod("status", json!({"conditions": []})), "Skipped NotReady"),
        (of_pod("spec", json!({"nodeName": "big"})), "Failed NoMatchingFlavor"),
        (of_pod("metadata", json!({"labels": {keys::QUEUE: "other"}})), "Failed QueueConflict"),
        (of_pod("metadata", json!({"labels": {keys::MANAGED: "true"}})), "Failed WorkloadConflict"),
        (asking(json!({"fpga": 1})), "Failed ResourceNotCovered"),
        (json!({"Workload/g": {}}), "Failed WorkloadConflict"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_job_is_taken_whole_if_that_is_asked_for() {
    let of_job = |part: &str, value: Value| json!({"Job/j": {part: value}});
    assert_verdicts(&job(), false, &[
        (json!({}), "Importable SplitsGang ReplacementsEscape"),
        (of_job("metadata", json!({"labels": {keys::QUEUE: "q"}})), "Failed OwnerQueued SplitsGang"),
    ]);
    assert_verdicts(&job(), true, &[
        (json!({}), "Importable"),
        (of_job("metadata", json!({"labels": {keys::QUEUE: "q"}})), "Importable"),
        (of_job("metadata", json!({"labels": {keys::QUEUE: "other"}})), "Failed QueueConflict"),
        (of_job("metadata", owned_by("batch/v1", "CronJob", "c")), "Importable"),
        (of_job("metadata", owned_by("jobset.x-k8s.io/v1alpha2", "JobSet", "s")), "Importable SplitsGang ReplacementsEscape"),
        (of_job("metadata", json!({"labels": {keys::MAX_SECONDS: "60"}})), "Importable TimeLimit"),
        (of_pod("metadata", json!({"labels": {keys::MAX_SECONDS: "60"}})), "Importable"),
        (of_job("spec", json!({"suspend": true})), "Skipped Terminating"),
        (of_job("spec", json!({"managedBy": "example.com/other"})), "Failed Unsupported"),
        (of_job("spec", json!({"parallelism": 3})), "Skipped NotReady"),
        (json!({"Job/j": null}), "Failed Unsupported"),
        (of_pod("spec", json!({"nodeName": "big"})), "Failed NoMatchingFlavor"),
        (json!({"Workload/theirs": {"metadata": owned_by("batch/v1", "Job", "j")}}), "Skipped AlreadyManaged"),
        (json!({"Workload/theirs": {"metadata": owned_by("v1", "Pod", "p")}}), "Failed WorkloadConflict"),
    ]);
}

#[test]
fn pods_are_not_counted_again_under_a_half_made_import_of_a_newer_release() {
    let reference = owned_by("example.com/v1", "Ensemble", "r");
    let workload = json!({"metadata": merged(reference.clone(), json!({"labels": {"pod-importer/run": "newer"}}))});
    let base = json!({"Ensemble/r": {}, "Pod/p": {"metadata": reference}, "Workload/w": workload});
    for jobs in [false, true] {
        assert_verdicts(&base, jobs, &[(json!({}), "Failed Unsupported")]);
    }
}
