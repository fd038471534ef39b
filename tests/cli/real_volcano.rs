//! Under Volcano's real scheduler and controller.
//!
//! ```text
//! VOLCANO_SCHEDULER=/path/to/vc-scheduler VOLCANO_CONTROLLER=/path/to/vc-controller-manager \
//!     IMPORTER_TEST_CRDS=/path/to/crds cargo test --test cli -- --ignored real_volcano
//! ```

use crate::common::*;
use crate::support::controllers::Volcano;

fn allocated(cluster: &Cluster, resource: &str) -> i128 {
    amounts(&cluster.get("Queue", "", "q")["status"]["allocated"]).get(resource).copied().unwrap_or(0)
}

/// Submits a pod to Volcano itself.
fn submit(cluster: &Cluster, name: &str, queue: &str, cpu: &str) -> Value {
    cluster.create(pod_group("native", name, queue, "Pending").with("/spec/minResources/cpu", cpu));
    let native = json!({"spec": {"nodeName": null, "schedulerName": "volcano"}, "status": null});
    cluster.create(pod("native", name).annotated(POD_GROUP, name).requesting(json!({"cpu": cpu})).merged(native))
}

#[test]
#[ignore = "needs VOLCANO_SCHEDULER and VOLCANO_CONTROLLER"]
fn imported_pods_count_against_the_capability_until_undone() {
    let cluster = Volcano::cluster();
    cluster.patch(&volcano_queue("q"), json!({"spec": {"capability": {"cpu": "21", "memory": "1Ti"}}}));
    cluster.create(namespace("native"));
    let pods = cluster.add_pods("a", 20);
    let _volcano = Volcano::start(&cluster);
    let preview = cluster.run(CHECK).exits(0).json()["quota"].take();
    assert_eq!(allocated(&cluster, "cpu"), 0);
    cluster.run(IMPORT).exits(0).counts("imported", 20);
    let imported = cluster.list("Pod", "a");
    for resource in ["cpu", "memory"] {
        let adding = milli(&quota_row(&preview, "", resource)["adding"]);
        eventually("allocated to rise by the preview", || adding > 0 && allocated(&cluster, resource) == adding);
    }
    let running = || named(&cluster.run("status -o json").json()["queues"], "q")["counts"]["Running"].take();
    eventually("the PodGroups to run", || running() == 20);
    cluster.run(VERIFY).exits(0).counts("alreadyImported", 20);

    let is_bound = |pod: &Value| cluster.reload(pod)["spec"]["nodeName"].is_string();
    let too_big = submit(&cluster, "too-big", "q", "2");
    // Work submitted later to another queue shows that the scheduler has had its chance.
    let later = submit(&cluster, "later", "default", "2");
    eventually("other work to be scheduled", || is_bound(&later));
    assert!(!is_bound(&too_big));
    assert_eq!(cluster.list("Pod", "a"), imported, "Volcano wrote to an imported pod");

    cluster.run(VOLCANO_UNDO).exits(0).counts("undone", 20);
    eventually("the waiting pod to be scheduled", || is_bound(&too_big));
    cluster.set_status(&too_big, crate::support::running());
    eventually("the imported usage to go", || allocated(&cluster, "cpu") == 2000);
    cluster.assert_restored(&pods);
}

#[test]
#[ignore = "needs VOLCANO_SCHEDULER and VOLCANO_CONTROLLER"]
fn queues_close_and_open_and_evict_nothing() {
    let cluster = Volcano::cluster();
    let pods = cluster.add_pods("a", 3);
    let _volcano = Volcano::start(&cluster);
    let state_after = |verb| {
        let output = cluster.run(&format!("queue {verb} q")).exits(0);
        (cluster.get("Queue", "", "q")["status"]["state"].take(), output)
    };
    assert_eq!(state_after("close").0, "Closed");
    cluster.run(IMPORT).exits(1).gives("p0", "QueueClosed");
    assert_eq!(state_after("open").0, "Open");
    cluster.run(IMPORT).exits(0);
    eventually("the pods to be counted", || allocated(&cluster, "cpu") == 3000);
    let (state, output) = state_after("close");
    assert_eq!(state, "Closing");
    output.says("3");
    assert_eq!(state_after("open").0, "Open");
    cluster.assert_imported(&pods);
    assert_eq!(cluster.list("Command", "").len(), 0);
}
