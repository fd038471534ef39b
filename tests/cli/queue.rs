//! `queue open` and `queue close` for Kueue.

use crate::common::*;
use crate::support::stand_in::Reconciler;

fn policy(cluster: &Cluster) -> Value {
    cluster.get("ClusterQueue", "", "main")["spec"]["stopPolicy"].take()
}

fn report_activity(client: &Client) {
    let queue = client.get("ClusterQueue", "", "main");
    let mut active = match queue["spec"]["stopPolicy"].text() {
        "" | "None" => condition("Active", "True", "Ready"),
        _ => condition("Active", "False", "Stopped"),
    };
    active["observedGeneration"] = queue["metadata"]["generation"].clone();
    client.set_status(&queue, json!({"conditions": [active]}));
}

#[test]
fn close_then_import_then_open() {
    for api in [Api::Kueue, Api::KueueV1beta1] {
        let cluster = Cluster::holding(api, kueue_basics());
        let pods = cluster.add_pods("a", 1);
        let proxy = Proxy::new(&cluster);
        proxy.run("queue open main").exits(0);
        assert_eq!(proxy.writes().len(), 0);
        for _ in 0..2 {
            proxy.run("queue close main").exits(0).says("main");
            assert_eq!((policy(&cluster), proxy.writes().len()), (json!("Hold"), 1));
        }
        cluster.run(&format!("{IMPORT} --allow QueueClosed")).exits(0);
        proxy.run("queue open main").exits(0);
        assert_eq!(policy(&cluster), "None");
        cluster.assert_imported(&pods);
    }
}

#[test]
fn close_leaves_a_draining_queue_as_it_is() {
    let cluster =
        Cluster::holding(Api::Kueue, kueue_with([cluster_queue("main").with("/spec/stopPolicy", "HoldAndDrain")]));
    cluster.read("queue close main").exits(0);
    cluster.run("queue open main").exits(0);
    assert_eq!(policy(&cluster), "None");
}

#[test]
fn a_drain_that_starts_meanwhile_is_not_overwritten() {
    let cluster = Cluster::kueue();
    let proxy = Proxy::new(&cluster);
    proxy.meddle(Request::is_write, |client| {
        client.patch(&cluster_queue("main"), json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    });
    proxy.run("queue close main").exits(0);
    assert_eq!(policy(&cluster), "HoldAndDrain");
}

#[test]
fn an_unknown_queue_or_a_refused_write_is_no_success() {
    let cluster = Cluster::kueue();
    cluster.read("queue close mian").exits(2).says("mian");
    cluster.grant("reader", &["get", "list"], &["*"]);
    cluster.read("queue close main --as reader").exits(1);
}

#[test]
fn under_a_controller_success_waits_for_its_confirmation() {
    let cluster = Cluster::kueue();
    let _kueue = StandIn::start(&cluster);
    report_activity(&cluster);
    cluster.run("queue close main --timeout 500ms").exits(3);
    assert_eq!(policy(&cluster), "Hold");

    let _reconciler = Reconciler::start(&cluster, report_activity);
    for (verb, active) in [("close", false), ("open", true), ("close", false)] {
        cluster.run(&format!("queue {verb} main")).exits(0);
        assert_eq!(cluster.get("ClusterQueue", "", "main").is("Active"), active);
    }
}
