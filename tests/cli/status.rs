//! `status` for Kueue.

use crate::common::*;

const STATUS: &str = "status -A -o json";

#[test]
fn workloads_are_counted_by_phase_and_only_those_that_hold_quota_use_it() {
    let with = |name: &str, more: &[Value]| {
        let mut status = admitted(json!({"cpu": "1"}));
        for condition in more {
            status["conditions"].push(condition.clone());
        }
        workload(name, &job("a", name, 1)).with("/status", status)
    };
    let waiting = |name| workload(name, &job("a", name, 1));

    let objects = kueue_with([
        with("one", &[]),
        with("two", &[]),
        with("reserved", &[]).with("/status/conditions", json!([condition("QuotaReserved", "True", "QuotaReserved")])),
        with("done", &[condition("Finished", "True", "Succeeded")]),
        waiting("pending"),
        waiting("paused").with("/spec/active", false),
        with("evicted", &[condition("Evicted", "True", "Preempted")]),
    ]);
    let cluster = Cluster::holding(Api::Kueue, objects.clone());
    for output in [cluster.read(STATUS), offline(STATUS, &objects).run()] {
        let status = output.exits(0).json();
        assert_eq!(json!([status["version"], status["command"], status["target"]]), json!([1, "status", "kueue"]));
        let queue = named(&status["queues"], "main");
        assert_eq!(
            queue["counts"],
            json!({"Pending": 1, "QuotaReserved": 1, "Admitted": 2, "Evicted": 1, "Inactive": 1, "Finished": 1})
        );
        let row = quota_row(&queue["quota"], "h100", "cpu");
        assert_eq!([milli(&row["used"]), milli(&row["nominal"])], [4000, 10_000_000]);
        assert_eq!(milli(&quota_row(&queue["quota"], "a100", "cpu")["used"]), 0);
    }
    cluster.read("status").exits(0).says("main").says("h100");
}

#[test]
fn pods_that_kueue_has_reclaimed_are_not_counted_as_used() {
    let status = admitted(json!({"cpu": "4"}))
        .with("/admission/podSetAssignments/0/count", 4)
        .with("/reclaimablePods", json!([{"name": "main", "count": 3}]));
    let held = workload("held", &job("a", "train", 4)).with("/spec/podSets/0/count", 4).with("/status", status);
    let status = offline(STATUS, &kueue_with([held])).run().exits(0).json();
    assert_eq!(milli(&quota_row(&named(&status["queues"], "main")["quota"], "h100", "cpu")["used"]), 1000);
}

#[test]
fn flavors_show_their_queues_and_what_holds_a_terminating_one() {
    let group = resource_group(&["h100", "absent"], json!({"cpu": "1"}));
    let objects = kueue_with([
        flavor("h100").terminating(),
        flavor("spare"),
        cluster_queue("second").with("/spec/resourceGroups", json!([group])),
    ]);
    let flavors = offline(STATUS, &objects).run().exits(0).json()["flavors"].take();
    for (name, expected) in [
        ("a100", json!(["Active", ["main"], []])),
        ("spare", json!(["Active", [], []])),
        ("absent", json!(["Missing", ["second"], []])),
    ] {
        let flavor = named(&flavors, name);
        assert_eq!(json!([flavor["state"], flavor["clusterQueues"], flavor["heldBy"]]), expected);
    }
    let going = named(&flavors, "h100");
    assert_eq!(going["state"], "Terminating");
    assert!(["main", "second"].iter().all(|queue| going["heldBy"].to_string().contains(queue)), "{going}");
}

#[test]
fn a_closed_queue_is_in_another_state_than_an_open_one() {
    let stopped = |name, policy| cluster_queue(name).with("/spec/stopPolicy", policy);
    let objects = kueue_with([stopped("held", "Hold"), stopped("draining", "HoldAndDrain")]);
    let queues = offline(STATUS, &objects).run().exits(0).json()["queues"].take();
    let states = ["main", "held", "draining"].map(|name| named(&queues, name)["state"].text().to_string());
    assert_eq!(std::collections::BTreeSet::from(states).len(), 3);
}

#[test]
fn work_outside_the_queues_and_past_runs_are_listed() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 3);
    let run = cluster.run(IMPORT).exits(0).run_id();
    cluster.set_status(&pods[0], json!({"phase": "Succeeded"}));
    cluster.create_all([
        pod("a", "outside"),
        pod("a", "also").requesting(json!({"cpu": "500m", GPU: "2"})),
        pod("a", "done").with("/status/phase", "Failed"),
    ]);
    let status = cluster.read(STATUS).exits(0).json();
    let [outside] = status["unqueued"].items() else { panic!("{status:#}") };
    assert_eq!(json!([outside["namespace"], outside["pods"]]), json!(["a", 2]));
    assert_eq!(amounts(&outside["requests"]), amounts(&json!({"cpu": "1500m", "memory": "1Gi", GPU: "2"})));
    let [past] = status["runs"].items() else { panic!("{status:#}") };
    assert_eq!(json!([past["id"], past["pods"]]), json!([run, 2]));
    assert!(past["time"].is_string());
    cluster.read("status -A").exits(0).says(&run);
}

/// Two nodes of 8 H100s and one with no GPU. Team `a` has a pod in the queue, and `b` two outside it.
fn farm() -> Vec<Value> {
    let machine = |name, room: Value| object("Node", "", name).with("/status/allocatable", room);
    let with_gpus = |name| machine(name, json!({"cpu": "32", GPU: "8"})).labelled("gpu", "h100");
    let queued = pod("a", "queued")
        .requesting(json!({"cpu": "1", GPU: "2"}))
        .labelled(MANAGED, "true")
        .labelled(QUEUE_NAME, "q");
    let objects = kueue_with([
        namespace("b"),
        namespace("empty"),
        with_gpus("h100"),
        with_gpus("spare"),
        machine("a100", json!({"cpu": "4"})),
        workload("w", &queued).with("/status", admitted(json!({"cpu": "1", GPU: "2"}))),
        queued,
    ]);
    let outside = [
        pod("b", "train").requesting(json!({"cpu": "1500m", GPU: "8"})).on_node("spare"),
        pod("b", "web").requesting(json!({"cpu": "2"})).on_node("a100"),
        pod("b", "agent").owned_by(&app("DaemonSet", "b", "agent")),
    ];
    overlay(objects, outside)
}

#[test]
fn a_report_for_management_has_totals_capacity_and_the_gpu_type_of_pods_outside() {
    let status = offline(STATUS, &farm()).run().exits(0).json();
    assert_eq!(
        status["totals"],
        json!({"nodes": 3, "allocatable": {"cpu": "68", GPU: "16"}, "queued": {"pods": 1, "requests": {"cpu": "1", GPU: "2"}},
            "outside": {"pods": 2, "requests": {"cpu": "3500m", GPU: "8"}}})
    );
    let of_type = |c: &Value| json!([c["gpuType"], c["nodes"], c["allocatable"][GPU], c["outside"]["requests"][GPU]]);
    let capacity: Value = status["capacity"].items().iter().map(of_type).collect();
    assert_eq!(capacity, json!([[null, 1, null, null], ["h100", 2, "16", "8"]]));
    let of_user = |u: &Value| json!([u["namespace"], u["queue"], u["flavor"], u["gpuType"], u["requests"][GPU]]);
    assert_eq!(
        status["use"].items().iter().map(of_user).collect::<Value>(),
        json!([["a", "main", "h100", "h100", "2"], ["b", null, null, null, null], ["b", null, null, "h100", "8"]])
    );
    offline("status -A", &farm()).run().says("(outside)").never_says("empty");
    offline("status -n b", &farm()).run().says("Use by team, in b");
    let csv = offline("status -A -o csv", &farm()).run().exits(0).says("\noutside,b,,,h100,cpu,1.5,,\n");
    csv.says("\ncapacity,,,,h100,nvidia.com/gpu,16,,\n").says("\nqueued,a,main,h100,h100,pods,1,,\n");
    let markdown = offline("status -A -o markdown", &farm()).run().exits(0);
    markdown.says("| b | \\(outside) | - | h100 | 1 | 1.5 | 8 |");
}

#[test]
fn the_clusters_text_stays_text_in_markdown_and_csv() {
    let odd = "=A1,\"|<b>\n[x](y)";
    let node = node("spare").labelled("gpu", odd).with("/status/allocatable", json!({GPU: "8"}));
    let asking = pod("b", "odd").requesting(json!({"x/gpu|<b>": "1"}));
    let objects = overlay(farm(), [node, asking]);
    let markdown = offline("status -A -o markdown", &objects).run().exits(0).never_says("<b>").never_says("[x](y)");
    markdown.says("\\|&lt;b&gt;");
    offline("status -A -o csv", &objects).run().exits(0).says(r#",,,"'=A1,""|<b>\n[x](y)",nodes,1,,"#);
}
