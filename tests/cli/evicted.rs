//! What `verify` and `status` say of work that was preempted or evicted.

use crate::common::*;

const STATUS: &str = "status -n a -o json";

fn event(about: &Value, reason: &str, component: &str, message: &str) -> Value {
    let involved = json!({"kind": about.kind(), "namespace": "a", "name": about.name(), "uid": about.uid()});
    object("Event", "a", &format!("{}.{}", about.name(), reason.to_lowercase()))
        .merged(json!({"involvedObject": involved,
        "reason": reason, "message": message, "source": {"component": component}, "lastTimestamp": LONG_AGO}))
}

fn preempted_for(workload: &Value) -> String {
    let uid = workload.uid();
    format!(
        "Preempted to accommodate a workload (UID: {uid}, JobUID: UNKNOWN) due to prioritization in the ClusterQueue"
    )
}

fn told(status: &Output) -> Value {
    let entry = |one: &Value| json!([one["object"], one["by"], one["preemptor"], one["times"]]);
    status.json()["evicted"].items().iter().map(entry).collect()
}

#[test]
fn pods_that_are_gone_are_known_by_their_events_in_a_cluster_and_in_its_snapshot() {
    let cluster = Cluster::kueue();
    let surge = cluster.create(pod("a", "surge"));
    let urgent = cluster.create(job("a", "urgent", 1));
    let urgent = cluster.create(workload("w", &urgent).with("/status", admitted(json!({"cpu": "1"}))));
    cluster.create_all([
        event(
            &pod("a", "notebook"),
            "Preempted",
            "default-scheduler",
            &format!("Preempted by pod {} on node h100", surge.uid()),
        ),
        event(&pod("a", "imported"), "Stopped", "pod-kueue-controller", &preempted_for(&urgent)),
        event(&pod("a", "spared"), "TaintManagerEviction", "taint-controller", "Cancelling deletion of Pod hunter2"),
        event(&pod("a", "other"), "Stopped", "someone-else", "hunter2"),
        event(&surge, "Pulled", "kubelet", "hunter2"),
    ]);
    let expected =
        json!([["Pod a/imported", "Kueue", "Job a/urgent", 1], ["Pod a/notebook", "kube-scheduler", "Pod a/surge", 1]]);
    assert_eq!(told(&cluster.read(STATUS)), expected);
    let snapshot = cluster.read("snapshot -n a").exits(0).never_says("hunter2").stdout;
    assert_eq!(told(&Importer::new(&format!("{STATUS} -f -")).stdin(snapshot).run()), expected);

    let verify = "verify -n a --allow Unmanaged";
    let text = cluster.read(verify).exits(0).says("warning Evicted").says("once their Events have expired");
    text.says("stopped by Kueue: preempted for Job a/urgent, due to prioritization in the ClusterQueue");
    cluster.read(&format!("{verify} --strict")).exits(1);
    cluster.read(&format!("{verify},Evicted --strict")).exits(0);

    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| request.resource() == "events");
    assert_not_checked(&proxy.run(VERIFY).exits(0), "events could not be read");
}

#[test]
#[rustfmt::skip]
fn conditions_and_counts_tell_of_evictions_once_the_events_have_expired() {
    let (train, urgent) = (job("a", "train", 1), workload("u", &job("a", "urgent", 1)));
    let back = |reason: &str, more: &[Value]| {
        let mut status = admitted(json!({"cpu": "1"})).with("/schedulingStats/evictions", json!([{"reason": reason, "count": 3}]));
        status["conditions"].push(condition("Evicted", "False", "QuotaReserved").with("/message", format!("Previously: {}", preempted_for(&urgent))));
        more.iter().for_each(|condition| status["conditions"].push(condition.clone()));
        workload("w", &train).with("/status", status)
    };
    let marked = |kind, reason| pod("a", "p").with("/status/conditions", json!([condition(kind, "True", reason)]));
    let thrice = json!([["Job a/train", "Kueue", "Job a/urgent", 3]]);
    for (objects, expected) in [
        (vec![back("Preempted", &[])], thrice.clone()),
        (vec![back("Preempted", &[]), event(&train, "Stopped", "batch/job-kueue-controller", &preempted_for(&urgent))], thrice),
        (vec![back("Preempted", &[condition("Finished", "True", "Succeeded")])], json!([])),
        (vec![back("Deactivated", &[]).labelled(RUN, "an-import")], json!([])),
        (vec![marked("TerminationTarget", "WorkloadEvicted").terminating()], json!([["Pod a/p", "Kueue", null, 1]])),
        (vec![marked("DisruptionTarget", "PreemptionByScheduler").terminating()], json!([["Pod a/p", "kube-scheduler", null, 1]])),
        (vec![marked("DisruptionTarget", "TerminationByKubelet").with("/status/phase", "Failed")], json!([["Pod a/p", "the kubelet", null, 1]])),
        (vec![marked("DisruptionTarget", "EvictionByEvictionAPI")], json!([])),
    ] {
        let objects = kueue_with(objects.into_iter().chain([urgent.clone()]));
        assert_eq!(told(&offline(STATUS, &objects).run()), expected);
    }
}
