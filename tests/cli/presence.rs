//! A controller that may be running is treated as running, at the start of a run and all through it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use k8s_openapi::jiff::Timestamp;

use crate::common::*;
use crate::support::stand_in::{Reconciler, evict_inactive};

/// The ClusterQueue `main`, as a controller leaves it.
fn reconciled() -> Value {
    cluster_queue("main").with("/status/conditions", json!([condition("Active", "True", "Ready")]))
}

fn creates_active_workload(request: &Request) -> bool {
    request.method == "POST" && request.writes("workloads") && request.json()["spec"]["active"] == true
}

#[test]
fn check_and_status_say_which_kueue_they_found_and_how_they_know() {
    let starting = manager("0.18.3").with("/spec/replicas", 1);
    let ready = starting.clone().with("/status", json!({"replicas": 1, "readyReplicas": 1}));
    for (objects, controller, evidence) in [
        (vec![manager("0.18.3")], "absent", "never written to a ClusterQueue"),
        (vec![manager("0.18.3"), lease("old", LONG_AGO.parse().unwrap())], "absent", "Lease has lapsed"),
        (vec![manager("0.18.3"), reconciled()], "unknown", "has written to a ClusterQueue"),
        (vec![starting], "unknown", "no ready pod"),
        (vec![ready], "running", "has a ready pod"),
        (vec![manager("0.18.3"), lease("leader", Timestamp::now())], "running", "Lease is held"),
    ] {
        let cluster = Cluster::holding(Api::Kueue, kueue_with([objects, vec![pod("a", "p")]].concat()));
        for command in ["check -n a --queuelabel queue", "status -n a"] {
            cluster.read(command).exits(0).says("0.18.3, from the image of Deployment kueue-system/").says(evidence);
            let found = cluster.read(&format!("{command} -o json")).json()["kueue"].take();
            assert_eq!([&found["version"], &found["controller"]], ["0.18.3", controller]);
        }
    }
}

#[test]
fn with_no_webhooks_a_helm_release_is_found_through_its_lease() {
    let moved = |object: Value, name: &str| object.merged(json!({"metadata": {"namespace": "batch", "name": name}}));
    let excluding = config_map(&configuration(json!({"resources": {"excludeResourcePrefixes": ["memory"]}})));
    let objects = kueue_with([
        namespace("batch"),
        lease("leader", Timestamp::now()).with("/metadata/namespace", "batch"),
        moved(manager("0.17.2"), "prod-kueue-controller-manager").labelled("app.kubernetes.io/name", "kueue"),
        moved(excluding, "prod-kueue-manager-config"),
        pod("a", "p"),
    ]);
    let (_cluster, check) = check_both_ways(Api::Kueue, &objects, "");
    assert_eq!(check.json()["kueue"]["version"], "0.17.2");
    assert_eq!(check.pod("p")["usage"], json!({"cpu": "1"}));
}

#[test]
fn a_controller_with_no_webhooks_lease_or_deployment_is_found_by_its_answer() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([reconciled()]));
    let pods = cluster.add_pods("a", 3);
    let _controller = Reconciler::start(&cluster, evict_inactive);
    let proxy = Proxy::new(&cluster);
    proxy.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    assert_eq!(proxy.count(creates_active_workload), 0);
    let writes = proxy.writes();
    let settled = writes.iter().rposition(Request::is_status).unwrap();
    let labelled = writes.iter().position(|write| write.resource() == "pods").unwrap();
    assert!(writes[settled..labelled].iter().any(is_fence));
}

#[test]
fn a_cluster_where_a_controller_once_ran_imports_with_no_flag_and_in_the_safe_order() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([reconciled(), lease("gone", LONG_AGO.parse().unwrap())]));
    let pods = cluster.add_pods("a", 3);
    let proxy = Proxy::new(&cluster);
    assert_not_checked(&proxy.run(IMPORT).exits(0).counts("imported", 3), "silence");
    cluster.assert_imported(&pods);
    assert_eq!(proxy.count(creates_active_workload), 0);
    proxy.run(UNDO).exits(0);
    cluster.assert_restored(&pods);
    assert_eq!(cluster.workloads().len(), 0);
}

#[test]
fn a_silent_controller_that_holds_its_lease_is_not_taken_for_absent() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([lease("leader", Timestamp::now())]));
    let pods = cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    proxy.run(&format!("{IMPORT} --fence-timeout 11s")).exits(3).gives("p0", "WriteFailed");
    assert_eq!(cluster.reload(&pods[0]), pods[0]);
}

#[test]
fn webhooks_that_are_half_gone_or_cannot_be_read_still_call_for_an_answer() {
    // It never matches, so nothing needs to serve it.
    let hook = json!({"name": "mworkload.kb.io", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "matchConditions": [{"name": "never", "expression": "false"}], "clientConfig": {"url": "https://127.0.0.1:1/"},
        "rules": [{"apiGroups": ["kueue.x-k8s.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["workloads"]}]});
    let mutating = object("MutatingWebhookConfiguration", "", "kueue").with("/webhooks", json!([hook]));
    let cluster = Cluster::holding(Api::Kueue, kueue_with([reconciled(), manager("0.19.2"), mutating]));
    let pods = cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    proxy.run(&format!("{IMPORT} --fence-timeout 11s")).exits(3).gives("p0", "WriteFailed");
    proxy.fail(403, |request| {
        request.resource().ends_with("webhookconfigurations") || request.resource() == "deployments"
    });
    assert_eq!(proxy.run(CHECK).json()["kueue"]["controller"], "presumed");
    assert_eq!(cluster.reload(&pods[0]), pods[0]);
}

#[test]
fn a_fence_that_cannot_be_set_in_one_namespace_is_set_in_another_and_undo_can_do_without() {
    let cluster = Cluster::kueue();
    cluster.add_team("b");
    let pods = cluster.create_all([pod("a", "p"), pod("b", "p")]);
    let _kueue = StandIn::start(&cluster);
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| is_fence(request) && request.namespace() == Some("a"));
    proxy.run(&format!("{IMPORT} -n b")).exits(0);
    cluster.assert_imported(&pods);
    assert_not_checked(&proxy.run(UNDO).exits(0), "no fence could be set");
    cluster.assert_restored(&pods[..1]);
}

#[test]
fn a_resumed_import_that_cannot_clean_up_says_so() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let kueue = StandIn::start(&cluster);
    kueue.stall(true);
    assert!(Proxy::new(&cluster).run_until_write(IMPORT, 4).is_none());
    let failed = cluster.run(&format!("{IMPORT} --fence-timeout 200ms")).exits(3).says("cleaning up failed too");
    kueue.stall(false);
    paste(&cluster, &format!("{} --yes --wait 100ms", hinted(&failed, "WriteFailed"))).exits(0);
    cluster.assert_restored(&pods);
}

#[test]
fn webhooks_that_stay_down_stop_the_run() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 20);
    let kueue = Arc::new(StandIn::start(&cluster));
    let (proxy, dying) = (Proxy::new(&cluster), kueue.clone());
    proxy.after(Request::is_write, move |_, _, _| dying.scale_to_zero());
    let output = proxy.run(&format!("{IMPORT} -c 1 --fence-timeout 300ms")).exits(3).says("did not come back");
    assert!(output.json()["summary"]["importable"].as_u64() > Some(10), "{output}");
}

#[test]
fn a_controller_that_starts_in_mid_run_gets_new_workloads_and_a_fence() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 2);
    let proxy = Proxy::new(&cluster);
    let controller = Arc::new(Mutex::new(None));
    let started = controller.clone();
    proxy.meddle(
        |request| request.is_write() && request.is_status(),
        move |client| {
            client.set_status(&reconciled(), reconciled()["status"].take());
            *lock(&started) = Some(Reconciler::start(client, evict_inactive));
        },
    );
    proxy.run(IMPORT).exits(0).counts("imported", 2).says("controller is starting");
    assert!(proxy.count(creates_active_workload) > 0);
    cluster.assert_imported(&pods);
    // Its scheduler may have seen the first ones waiting, so they were replaced by ones that were made inactive.
    assert!(cluster.workloads().iter().all(|workload| workload["metadata"]["generation"] == 2));
    lock(&controller).take();
}

#[test]
fn a_controller_that_starts_during_an_undo_is_waited_for() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    let _controller = Reconciler::start(&cluster, evict_inactive);
    let proxy = Proxy::new(&cluster);
    proxy.meddle(
        |request| request.writes("pods"),
        |client| {
            client.create(lease("leader", Timestamp::now()));
        },
    );
    proxy.run(UNDO).exits(0);
    cluster.assert_restored(&pods);
    let writes = proxy.writes();
    let finished = writes.iter().position(Request::is_status).unwrap();
    assert!(writes[..finished].iter().any(is_fence));
}

#[test]
fn undo_keeps_the_workload_for_as_long_as_the_controller_does_not_answer() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    let kueue = StandIn::start(&cluster);
    kueue.stall(true);
    cluster.run(&format!("{UNDO} --fence-timeout 300ms")).exits(3).gives("p0", "WriteFailed").says("still holds quota");
    assert!(!cluster.workload_of(&pods[0]).is("Finished"));
    kueue.stall(false);
    cluster.run(UNDO).exits(0);
    cluster.assert_restored(&pods);
}

#[test]
fn a_restart_of_the_controller_is_waited_out() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 3);
    let kueue = Arc::new(StandIn::start(&cluster));
    let proxy = Proxy::new(&cluster);
    let (restarting, writes) = (kueue.clone(), AtomicUsize::new(0));
    // It is down for more tries than any other failure gets.
    proxy.each(Request::is_write, move |_| {
        match writes.fetch_add(1, SeqCst) {
            4 => restarting.scale_to_zero(),
            20 => restarting.scale_up(),
            _ => {}
        }
        Action::Pass
    });
    proxy.run(IMPORT).exits(0).counts("imported", 3).says("webhooks are down");
    cluster.assert_imported(&pods);
}

#[test]
fn a_new_leader_has_to_answer_a_fence_of_its_own() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([lease("first", Timestamp::now())]));
    let pods = cluster.add_pods("a", 1);
    let _kueue = StandIn::start(&cluster);
    let proxy = Proxy::new(&cluster);
    proxy.meddle(is_fence, |client| {
        client.patch(&lease("", Timestamp::now()), json!({"spec": {"holderIdentity": "second"}}));
    });
    proxy.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    let before_label = proxy.writes().into_iter().take_while(|write| write.resource() != "pods");
    assert_eq!(before_label.filter(is_fence).count(), 2);
}

#[test]
fn the_roles_of_the_first_release_still_import_and_undo() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([lease("leader", Timestamp::now())]));
    let pods = cluster.add_pods("a", 2);
    let _kueue = StandIn::start(&cluster);
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| ["leases", "deviceclasses", "replicasets"].contains(&request.resource()));
    assert_round_trip(&cluster, &proxy, &pods, IMPORT);
}
