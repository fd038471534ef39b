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
