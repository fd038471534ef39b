//! Volcano's shares, as its plugins compute them, and the actions that heed none.

use crate::common::*;

const PLUGINS: &str = "[{plugins: [{name: gang}, {name: conformance}]}, {plugins: [{name: proportion}]}]";

fn scheduler(actions: &str, tiers: &str) -> Value {
    let config = format!("actions: \"enqueue, allocate, {actions}\"\ntiers: {tiers}");
    object("ConfigMap", "volcano-system", "volcano-scheduler-configmap").with("/data/volcano-scheduler.conf", config)
}

fn roomy(name: &str) -> Value {
    node(name).with("/status/allocatable", json!({"cpu": "10", "memory": "100Gi", GPU: "8", "pods": "110"}))
}

/// A pod of 4 cpus for the reclaimable queue `q`, whose half of the node is 5.
fn check(changes: impl IntoIterator<Item = Value>) -> Output {
    let base = volcano_with([
        scheduler("reclaim", PLUGINS),
        roomy("h100"),
        volcano_queue("q").with("/spec/reclaimable", true),
        volcano_queue("peer"),
        pod("a", "p").requesting(json!({"cpu": "4"})),
    ]);
    offline(&format!("{CHECK} --strict"), &overlay(base, changes)).run()
}

fn of_another_tool(requests: Value) -> [Value; 2] {
    [pod_group("b", "theirs", "q", "Running"), pod("b", "theirs").annotated(POD_GROUP, "theirs").requesting(requests)]
}

#[test]
fn within_its_share_a_pod_is_safe() {
    check([]).exits(0);
    check([volcano_queue("peer").with("/spec/guarantee/resource/cpu", "6")]).exits(0);
    check(of_another_tool(json!({GPU: "4"}))).exits(0);
}

#[test]
fn a_peers_guarantee_comes_off_the_share() {
    let peer = volcano_queue("peer").with("/spec/guarantee/resource/cpu", "7");
    check([peer]).exits(1).gives("p", "Preemptible").says("share of 3");
}

#[test]
fn a_queue_past_its_share_of_any_resource_loses_any_pod() {
    check(of_another_tool(json!({GPU: "5"}))).exits(1).gives("p", "Preemptible").says(GPU);
    let cramped = roomy("h100").with("/status/allocatable/pods", "3");
    check([vec![cramped], of_another_tool(json!({})).to_vec()].concat())
        .exits(1)
        .gives("p", "Preemptible")
        .says("2 pods");
}

#[test]
fn a_node_that_is_down_gives_no_share() {
    let small = roomy("h100").with("/status/allocatable/cpu", "4");
    let spare = |ready| roomy("spare").with("/status/conditions", json!([condition("Ready", ready, "Kubelet")]));
    check([small.clone(), spare("True")]).exits(0);
    check([small, spare("Unknown")]).exits(1).gives("p", "Preemptible");
}

#[test]
fn shuffle_and_a_tier_that_lets_any_pod_through_heed_no_share() {
    check([scheduler("shuffle", PLUGINS), volcano_queue("q")]).exits(1).gives("p", "Preemptible").says("shuffle");
    let no_gang = PLUGINS.replace("{name: gang}, ", "");
    check([scheduler("reclaim", &no_gang)]).exits(1).gives("p", "Preemptible").says("tier");
    check([scheduler("reclaim", &no_gang), volcano_queue("q")]).exits(0);
}

#[test]
fn a_pod_group_with_no_min_resources_is_counted_from_its_pods() {
    let cluster = Cluster::holding(Api::Volcano, volcano_with([namespace("b"), pod("a", "p")]));
    cluster.create_all(of_another_tool(json!({"cpu": "3"})));
    let check = cluster.read(CHECK).exits(0).counts("total", 1);
    assert_eq!(quota_row(&check.json()["quota"], "", "cpu")["used"], "3");
    let snapshot = cluster.read("snapshot -n a").exits(0).stdout;
    assert_not_checked(&Importer::new(&format!("{CHECK} -f -")).stdin(snapshot).run(), "minresources");
}

#[test]
fn volcano_is_found_through_its_webhook() {
    let service = json!({"name": "prod-admission-service", "namespace": "tools"});
    let hook = json!({"name": "validatequeue.volcano.sh", "clientConfig": {"service": service}});
    let objects = volcano_with([
        object("ValidatingWebhookConfiguration", "", "volcano").with("/webhooks", json!([hook])),
        scheduler("backfill", PLUGINS)
            .merged(json!({"metadata": {"namespace": "tools", "name": "prod-scheduler-configmap"}})),
        roomy("h100"),
        volcano_queue("q").with("/spec/reclaimable", true),
        volcano_queue("peer"),
        pod("a", "p").requesting(json!({"cpu": "8"})),
        pod("tools", "scheduler"),
    ]);
    offline("check -A --queuelabel queue -o json", &objects).run().exits(0).counts("total", 1);
}

#[test]
fn a_hierarchy_past_the_limit_is_refused() {
    let chain = |depth: usize| {
        (1..depth).map(|level| volcano_queue(&format!("q{level}")).with("/spec/parent", format!("q{}", level - 1)))
    };
    offline("status -A", &volcano_with(chain(100))).run().exits(0);
    offline("status -A", &volcano_with(chain(102))).run().exits(2).says("100 levels");
}
