//! Pod groups and Jobs under Kueue's real controller and Kubernetes' Job controller.
//! They run as `real_kueue` does, and also need kube-controller-manager beside kube-apiserver.

use crate::common::*;
use crate::groups::two_roles;
use crate::real_kueue::{preview, usage};
use crate::support::controllers::{Kueue, is_gated, start_pod, submitted};
use crate::support::operators::kube_controllers;

fn import() -> String {
    format!("{IMPORT} --jobs")
}

fn new_pods_of(cluster: &Cluster, job: &Value, count: usize) -> Vec<Value> {
    let pending = || {
        let mut pods = cluster.list("Pod", job.namespace());
        pods.retain(|pod| pod.is_owned_by(job) && pod["status"]["phase"] == "Pending");
        pods
    };
    eventually("the Job's pods", || pending().len() == count);
    pending().iter().map(|pod| start_pod(cluster, pod)).collect()
}

/// Starts a Job that needs three completions, two at a time. The Job comes first in the result.
fn start_job(cluster: &Cluster, namespace: &str) -> Vec<Value> {
    let job = cluster.create(
        job(namespace, "batch", 2)
            .merged(json!({"spec": {"completions": 3, "completionMode": "Indexed"}, "status": null})),
    );
    let pods = new_pods_of(cluster, &job, 2);
    eventually("the Job to see its pods", || cluster.reload(&job)["status"]["ready"] == 2);
    [vec![job], pods].concat()
}

fn succeed(cluster: &Cluster, pods: &[Value]) {
    for pod in pods {
        cluster.set_status(pod, json!({"phase": "Succeeded"}));
    }
}

fn whole_life(kueue_first: bool) {
    let cluster = Kueue::cluster();
    let _controllers = kube_controllers(&cluster, "garbagecollector,job");
    let members = cluster.create_all(two_roles("a"));
    let job = start_job(&cluster, "a");
    let early = kueue_first.then(|| Kueue::start_exempted(&cluster, json!({})));
    let preview = preview(&Proxy::new(&cluster).run(&import()).exits(0).counts("imported", 5));
    let kueue = early.unwrap_or_else(|| Kueue::start(&cluster, Kueue::POD_INTEGRATION, json!({})));
    kueue.catch_up();
    eventually("Kueue's usage to equal the preview", || usage(&cluster) == preview);
    cluster.assert_imported(&members);
    cluster.assert_imported(&job[..1]);
    cluster.assert_restored(&job[1..]);
    cluster.run(VERIFY).exits(0).counts("alreadyImported", 5);

    cluster.set_status(&members[2], json!({"phase": "Failed"}));
    let replacement = cluster.create(submitted(two_roles("a").remove(2).with("/metadata/name", "worker-2")));
    assert!(is_gated(&replacement));
    eventually("the replacement to be ungated", || !is_gated(&cluster.reload(&replacement)));
    let replacement = start_pod(&cluster, &replacement);
    safety::survivors(&cluster, &members[..2]);

    succeed(&cluster, &job[1..2]);
    let third = new_pods_of(&cluster, &job[0], 1);
    assert!(!is_gated(&third[0]));
    assert_eq!(cluster.list("Workload", "a").len(), 2);

    succeed(&cluster, &[&job[2..], &third, &members[..2], &[replacement]].concat());
    eventually("both Workloads to finish", || {
        cluster.list("Workload", "a").iter().filter(|workload| workload.is("Finished")).count() == 2
    });
    eventually("the quota to be free", || usage(&cluster).is_empty());
    assert!(cluster.reload(&job[0]).is("Complete"));
    eventually("the members' finalizers to go", || {
        cluster.list("Pod", "a").iter().all(|pod| pod["metadata"]["finalizers"].is_null())
    });
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn real_kueue_started_later_runs_a_group_and_a_job_to_their_end() {
    whole_life(false);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn real_kueue_already_running_runs_a_group_and_a_job_to_their_end() {
    whole_life(true);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn real_kueue_stops_nothing_after_a_kill_at_each_write_and_undo() {
    let cluster = Kueue::cluster();
    let _controllers = kube_controllers(&cluster, "garbagecollector,job");
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    let prepare = |namespace: &str| [cluster.create_all(two_roles(namespace)), start_job(&cluster, namespace)].concat();
    let undo = "undo -n a --yes --wait 1s";
    let finish_undo = |namespace: &str, all: Vec<Value>| {
        Proxy::new(&cluster).run(&format!("{undo} -n {namespace}")).exits(0);
        kueue.catch_up();
        cluster.assert_restored(&all);
    };
    let import_kills = kill_after_each_write(&cluster, &import(), prepare, |namespace, all| {
        kueue.catch_up();
        Proxy::new(&cluster).run(&format!("{} -n {namespace}", import())).exits(0);
        kueue.catch_up();
        cluster.assert_imported(&all[..4]);
        finish_undo(namespace, all);
    });
    let imported = |namespace: &str| {
        let all = prepare(namespace);
        cluster.run(&format!("{} -n {namespace}", import())).exits(0);
        all
    };
    let undo_kills = kill_after_each_write(&cluster, undo, imported, |namespace, all| {
        kueue.catch_up();
        finish_undo(namespace, all);
    });
    println!("killed {import_kills} imports and {undo_kills} undos");
    assert!(import_kills >= 14 && undo_kills >= 7);
}
