//! Volcano's gangs and drafts under Kueue's real controller. They run as `real_kueue` does; Volcano's own programs do not run.

use crate::common::*;
use crate::from_volcano::{gang, install_volcano, task, volcano};
use crate::from_volcano_drafts::{add_example, follow_drafts};
use crate::real_kueue::{preview, usage};
use crate::support::controllers::{Kueue, is_gated, start_pod, submitted};
use crate::support::operators::kube_controllers;
use crate::support::safety::survivors;

fn start(settings: Value) -> (Cluster, Kueue) {
    let cluster = Kueue::cluster();
    install_volcano(&cluster);
    cluster.create_all(volcano("allocate, preempt, reclaim"));
    let kueue = Kueue::start_exempted(&cluster, settings);
    (cluster, kueue)
}

fn waiting_for_pods(recovery: &str) -> Value {
    let enable = (Kueue::api() == Api::KueueV1beta1).then_some(true);
    json!({}).merged(json!({"waitForPodsReady": {"enable": enable, "timeout": "10m", "recoveryTimeout": recovery, "blockAdmission": false}}))
}

/// As Volcano's job controller does it, under the same name.
fn replace(cluster: &Cluster, member: &Value) -> Value {
    cluster.delete(member);
    eventually("the name to be free", || cluster.find("Pod", "a", member.name()).is_none());
    let successor =
        cluster.create(task("a", member.name()).merged(json!({"spec": {"nodeName": null}, "status": null})));
    assert!(!is_gated(&successor));
    start_pod(cluster, &successor)
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn a_gang_keeps_its_quota_through_a_replacement_and_frees_it_at_its_end() {
    let (cluster, kueue) = start(waiting_for_pods("10m"));
    // Kueue makes a successor of the same name an owner of the Workload only once the old reference has been collected.
    let _controllers = kube_controllers(&cluster, "garbagecollector");
    let mut pods = cluster.create_all(gang("a")).split_off(1);
    let preview = preview(&Proxy::new(&cluster).run(IMPORT).exits(0).counts("imported", 3));
    kueue.catch_up();
    eventually("Kueue's usage to equal the preview", || usage(&cluster) == preview);
    cluster.assert_imported(&pods);
    cluster.run(VERIFY).exits(0).counts("alreadyImported", 3);

    pods[1] = replace(&cluster, &pods[1]);
    eventually("Kueue to miss the member", || cluster.workloads()[0].is("WaitingForReplacementPods"));
    cluster.run(VERIFY).exits(1).gives("master", "WouldBeDeleted");
    cluster.run(IMPORT).exits(0).counts("imported", 1);
    eventually("the gang to be whole again", || {
        cluster.workloads()[0].is("PodsReady") && !cluster.workloads()[0].is("WaitingForReplacementPods")
    });
    eventually("the new member to own the Workload", || cluster.workloads()[0].is_owned_by(&pods[1]));
    cluster.assert_imported(&pods);
    cluster.run(VERIFY).exits(0).counts("alreadyImported", 3);
    assert_eq!(usage(&cluster), preview);

    // This one never joins, and the quota is still freed when the members have ended.
    pods[1] = replace(&cluster, &pods[1]);
    kueue.catch_up();
    survivors(&cluster, &pods);
    assert_eq!(usage(&cluster), preview);
    for member in [&pods[0], &pods[2]] {
        cluster.set_status(member, json!({"phase": "Succeeded"}));
    }
    eventually("the quota to be free", || usage(&cluster).is_empty());
    survivors(&cluster, &pods);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn a_gang_that_outlives_a_member_is_evicted_as_the_warning_says() {
    let (cluster, kueue) = start(waiting_for_pods("2s"));
    let pods = cluster.create_all(gang("a")).split_off(1);
    cluster.run(IMPORT).exits(0).reports("MemberLossEvicts");
    kueue.catch_up();
    cluster.set_status(
        &pods[1],
        json!({"phase": "Succeeded", "conditions": [condition("Ready", "False", "PodCompleted")]}),
    );
    eventually("the others to be evicted", || cluster.find("Pod", "a", "master").is_none_or(|pod| pod.is_deleted()));
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn no_member_is_stopped_after_a_kill_at_each_write() {
    let (cluster, kueue) = start(json!({}));
    let prepare = |namespace: &str| cluster.create_all(gang(namespace)).split_off(1);
    let undo = "undo -n a --yes --wait 1s";
    let finish_undo = |namespace: &str, pods: Vec<Value>| {
        kueue.catch_up();
        Proxy::new(&cluster).run(&format!("{undo} -n {namespace}")).exits(0);
        kueue.catch_up();
        cluster.assert_restored(&pods);
    };
    let import_kills = kill_after_each_write(&cluster, IMPORT, prepare, |namespace, pods| {
        kueue.catch_up();
        Proxy::new(&cluster).run(&format!("{IMPORT} -n {namespace}")).exits(0);
        kueue.catch_up();
        cluster.assert_imported(&pods);
    });
    let imported = |namespace: &str| {
        let pods = prepare(namespace);
        cluster.run(&format!("{IMPORT} -n {namespace}")).exits(0);
        pods
    };
    let undo_kills = kill_after_each_write(&cluster, undo, imported, finish_undo);
    println!("killed {import_kills} imports and {undo_kills} undos");
    assert!(import_kills >= 10 && undo_kills >= 7);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn the_drafted_tree_takes_what_runs_and_lends_up_to_each_capability() {
    let cluster = Kueue::cluster();
    let pods = add_example(&cluster);
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    // Quota that other queues have is not given out again.
    set_quota(&cluster, json!({"cpu": "0", "memory": "0"}));
    follow_drafts(&cluster, || {
        eventually("the queues to be active", || {
            cluster.list("ClusterQueue", "").iter().all(|queue| queue.is("Active"))
        });
    });
    let submit = |name: &str, queue: &str, requests: Value| {
        let namespace = if queue == "vision" { "vision" } else { "speech" };
        cluster.create(submitted(pod(namespace, name).requesting(requests)).labelled(QUEUE_NAME, queue))
    };
    let is_let_in = |pod: &Value| !is_gated(&cluster.reload(pod));
    // It runs 18 cpu, deserves 48 and may have 96.
    let past_capability = submit("too-much", "vision", json!({"cpu": "79"}));
    let borrowing = submit("borrows", "vision", json!({"cpu": "78"}));
    eventually("the queue to borrow", || is_let_in(&borrowing));
    // The queues under research run 9 GPUs, may have 14, and have 7 more on the nodes.
    let gpus = Vec::from_iter((0..7).map(|n| submit(&format!("gpu-{n}"), "speech", json!({GPU: "1"}))));
    eventually("the Cohort to reach its capability", || gpus.iter().filter(|pod| is_let_in(pod)).count() == 5);
    let outside = submit("outside", "default-queue", json!({GPU: "1"}));
    eventually("another queue to get what is left", || is_let_in(&outside));
    kueue.catch_up();
    assert_eq!((is_let_in(&past_capability), gpus.iter().filter(|pod| is_let_in(pod)).count()), (false, 5));
    cluster.assert_imported(&pods);
}
