//! Work that Kueue's real controller and kube-scheduler leave stuck or preempt, and what `verify` and `status` say of it.
//! See `real_kueue` for how to run this.

use std::collections::BTreeMap;

use crate::common::*;
use crate::support::assets::binary;
use crate::support::controllers::{Kueue, is_gated, submitted};
use crate::support::process::Daemon;

const STATUS: &str = "status -n a -o json";

/// Gives both nodes 4 cpu, taints `a100`, and starts the scheduler.
fn schedule(cluster: &Cluster) -> Daemon {
    for (name, taints) in [("a100", json!([{"key": "gpu", "effect": "NoSchedule"}])), ("h100", Value::Null)] {
        cluster.set_status(&node(name), json!({"allocatable": {"cpu": "4", "memory": "64Gi", "pods": "110"}}));
        cluster.patch(&node(name), json!({"spec": {"taints": taints}}));
    }
    let flags = ["--kubeconfig=controllers", "--secure-port=0", "--leader-elect=false"];
    Daemon::start(cluster.plane().folder(), &binary("kube-scheduler"), &flags)
}

/// A LocalQueue and a ClusterQueue of this name, with so much cpu on one flavor.
fn add_queue(cluster: &Cluster, name: &str, flavor: &str, cpu: &str) {
    let group = resource_group(&[flavor], json!({"cpu": cpu, "memory": "1Ti"}));
    let queue = cluster_queue(name).with("/spec/resourceGroups", json!([group]));
    cluster
        .create_all([queue.with("/spec/preemption/withinClusterQueue", "LowerPriority"), local_queue("a", name, name)]);
    eventually("the queue to be active", || cluster.get("ClusterQueue", "", name).is("Active"));
}

fn new_job(name: &str, pods: usize, queue: &str) -> Value {
    job("a", name, pods).labelled(QUEUE_NAME, queue).merged(json!({"status": null}))
}

fn has_condition(object: &Value, kind: &str) -> bool {
    object["status"]["conditions"].items().iter().any(|condition| condition["type"] == kind)
}

/// One of the lists of `status`, by object. A snapshot has to give the same.
fn told(cluster: &Cluster, list: &str) -> BTreeMap<String, Value> {
    let live = cluster.run(STATUS).exits(0).json()[list].take();
    let snapshot = cluster.run("snapshot -n a").exits(0).stdout;
    assert_eq!(Importer::new(&format!("{STATUS} -f -")).stdin(snapshot).run().json()[list], live);
    live.items().iter().map(|entry| (entry["object"].text().into(), entry.clone())).collect()
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn what_is_called_stuck_stays_so_until_its_hint_is_followed_and_what_waits_starts() {
    let cluster = Kueue::cluster();
    let _scheduler = schedule(&cluster);
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    add_queue(&cluster, "small", "h100", "2");
    add_queue(&cluster, "tainted", "a100", "2");
    let is_started = |job: &Value| cluster.reload(job)["spec"]["suspend"] == false;
    let first = cluster.create(new_job("first", 2, "small"));
    eventually("the first Job to start", || is_started(&first));
    let [second, huge] = [("second", 1), ("huge", 3)].map(|(name, pods)| cluster.create(new_job(name, pods, "small")));
    let [lost, surge] = [("lost", "absent"), ("surge", "tainted")]
        .map(|(name, queue)| cluster.create(submitted(pod("a", name)).labelled(QUEUE_NAME, queue)));
    eventually("Kueue to have judged all", || {
        cluster.list("Workload", "a").iter().filter(|workload| has_condition(workload, "QuotaReserved")).count() == 5
    });
    eventually("the scheduler to refuse", || {
        cluster.reload(&surge)["status"].to_string().contains("untolerated taint")
    });

    let stalls = told(&cluster, "notStarted");
    assert_eq!(stalls.len(), 4, "{stalls:#?}");
    for (object, code, words) in [
        ("Job a/second", "Waiting", "insufficient unused quota for cpu"),
        ("Job a/huge", "Stuck", "needs 3 cpu, and flavor h100 gives at most 2"),
        ("Pod a/lost", "Stuck", "no LocalQueue absent"),
        ("Pod a/surge", "Stuck", "does not tolerate the taint gpu"),
    ] {
        assert!(stalls[object]["code"] == code && stalls[object]["message"].text().contains(words), "{stalls:#?}");
    }
    cluster.run(VERIFY).exits(1).reports("Stuck").counts("queued", 2);

    // No garbage collector runs here.
    let its_workload = cluster.workload_of(&first);
    cluster.delete(&first);
    cluster.call("DELETE", &cluster.path(&its_workload), &Value::Null);
    eventually("the Job that waited to start", || is_started(&second));
    kueue.catch_up();
    assert!(!is_started(&huge) && is_gated(&cluster.reload(&lost)));

    cluster.create(local_queue("a", "absent", "small"));
    let group = resource_group(&["h100"], json!({"cpu": "9", "memory": "1Ti"}));
    cluster.patch(&cluster.get("ClusterQueue", "", "small"), json!({"spec": {"resourceGroups": [group]}}));
    eventually("the mended work to start", || is_started(&huge) && !is_gated(&cluster.reload(&lost)));
    cluster.patch(&flavor("a100"), json!({"spec": {"nodeTaints": [{"key": "gpu", "effect": "NoSchedule"}]}}));
    let both = resource_group(&["a100", "h100"], json!({"cpu": "2", "memory": "1Ti"}));
    cluster.patch(&cluster_queue("tainted"), json!({"spec": {"resourceGroups": [both]}}));
    kueue.catch_up();
    cluster.delete(&surge);
    let again = cluster.create(submitted(pod("a", "again")).labelled(QUEUE_NAME, "tainted"));
    eventually("the pod to find a node", || cluster.reload(&again)["spec"]["nodeName"] == "h100");
    eventually("nothing to be stuck", || !cluster.run(VERIFY).codes().contains("Stuck"));
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn pods_that_kueue_and_the_scheduler_preempted_are_told_of_after_they_are_gone() {
    let cluster = Kueue::cluster();
    let _scheduler = schedule(&cluster);
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    add_queue(&cluster, "small", "h100", "2");
    cluster.create_all(["PriorityClass", "WorkloadPriorityClass"].map(|kind| priority_class(kind, "high", 1000)));
    let imported = cluster.create(pod("a", "imported").labelled("queue", "small"));
    cluster.run(IMPORT).exits(0).counts("imported", 1);
    let batch = cluster.create(new_job("batch", 1, "small"));
    eventually("the Job to start", || cluster.reload(&batch)["spec"]["suspend"] == false);
    kueue.catch_up();
    assert_eq!(told(&cluster, "evicted"), BTreeMap::new(), "an import evicts nothing");

    let is_going = |pod: &Value| cluster.reload(pod).is_deleted();
    let remove = |pod: &Value| {
        cluster.call("DELETE", &cluster.path(pod), &json!({"gracePeriodSeconds": 0}));
        eventually("the pod to be gone", || cluster.find("Pod", pod.namespace(), pod.name()).is_none());
    };
    cluster.create(new_job("urgent", 2, "small").labelled(PRIORITY_CLASS, "high"));
    eventually("Kueue to preempt", || is_going(&imported) && cluster.reload(&batch)["spec"]["suspend"] == true);
    remove(&imported);
    let notebook = cluster.create(pod("a", "notebook").requesting(json!({"cpu": "3"})));
    let surge = pod("a", "surge").requesting(json!({"cpu": "3"})).with("/spec/priorityClassName", "high");
    cluster.create(surge.merged(json!({"spec": {"nodeName": null}, "status": null})));
    eventually("the scheduler to preempt", || is_going(&notebook));
    remove(&notebook);
    eventually("the Events", || {
        let events = cluster.list("Event", "a");
        let has = |name: &str, reason: &str| {
            events.iter().any(|e| e["involvedObject"]["name"] == name && e["reason"] == reason)
        };
        has("notebook", "Preempted") && has("imported", "Stopped") && has("batch", "Stopped")
    });

    let by = |cluster: &Cluster| -> Value {
        told(cluster, "evicted")
            .into_iter()
            .map(|(object, one)| (object, json!([one["by"], one["preemptor"]])))
            .collect()
    };
    let for_urgent = json!(["Kueue", "Job a/urgent"]);
    assert_eq!(
        by(&cluster),
        json!({"Pod a/imported": for_urgent, "Job a/batch": for_urgent, "Pod a/notebook": ["kube-scheduler", "Pod a/surge"]})
    );
    assert!(cluster.run(&format!("{VERIFY} --strict")).exits(1).codes().contains("Evicted"));

    // An hour later, only the Workloads remember.
    cluster.must("DELETE", &cluster.collection("Event", "a"), &Value::Null);
    assert_eq!(by(&cluster)["Job a/batch"], for_urgent);
}
