//! Each reason code that concerns one pod, queue or flavor, from a file and from a cluster.

use crate::common::*;

fn p() -> Value {
    pod("a", "p")
}

fn main_queue(spec: Value) -> Value {
    cluster_queue("main").merged(json!({"spec": spec}))
}

fn inactive(reason: &str) -> Value {
    cluster_queue("main").with("/status/conditions", json!([condition("Active", "False", reason)]))
}

/// The pod `p` is added unless `changes` has one.
fn world(changes: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut objects = kueue_with(changes);
    if !objects.iter().any(|object| object.name() == "p") {
        objects.push(p());
    }
    objects
}

#[track_caller]
fn error(code: &str, culprit: &str, changes: impl IntoIterator<Item = Value>) -> Cluster {
    let (cluster, check) = held_back(Api::Kueue, &world(changes), code, "error");
    assert_blames(&check, code, culprit);
    cluster
}

#[track_caller]
fn skip(code: &str, changes: impl IntoIterator<Item = Value>) -> Cluster {
    held_back(Api::Kueue, &world(changes), code, "skip").0
}

#[track_caller]
fn imports_when_allowed(cluster: &Cluster, code: &str) {
    let pod = cluster.pod("a", "p");
    Proxy::new(cluster).run(&format!("{IMPORT} --allow {code}")).exits(0);
    cluster.assert_imported(&[pod]);
}

fn check(changes: impl IntoIterator<Item = Value>, flags: &str) -> Output {
    offline(&format!("{CHECK} {flags}"), &world(changes)).run()
}

fn unready() -> Value {
    p().with("/status/conditions/1/status", "False")
}

#[test]
fn terminating() {
    skip("Terminating", [p().terminating()]);
}

#[test]
fn mirror_pod() {
    skip("MirrorPod", [p().annotated("kubernetes.io/config.mirror", "hash").owned_by(&node("h100"))]);
}

#[test]
fn already_managed() {
    // Spelt out, because the API server would add them to the pod and not to its Workload.
    let defaults =
        json!({"imagePullPolicy": "Always", "terminationMessagePath": "/log", "terminationMessagePolicy": "File"});
    let main = container("main", json!({GPU: "1"})).merged(defaults);
    let managed = p().with("/spec/containers/0", main).labelled(MANAGED, "true").labelled(QUEUE_NAME, "q");
    let workload = workload("native", &managed).with("/status", admitted(json!({"cpu": "1"})));
    skip("AlreadyManaged", [managed, workload]);
}

#[test]
fn a_pod_that_waits_behind_kueues_gate_never_jumps_the_queue() {
    let gated = controllers::submitted(p())
        .labelled(MANAGED, "true")
        .with("/spec/schedulingGates", json!([{"name": "kueue.x-k8s.io/admission"}]));
    let cluster = skip("AlreadyManaged", [gated.clone(), workload("native", &gated)]);
    cluster.read(&format!("{IMPORT} --allow NotScheduled,NotReady")).exits(0);
}

#[test]
fn daemon_set_pod() {
    let owner = app("DaemonSet", "a", "agent");
    imports_when_allowed(&skip("DaemonSetPod", [owner.clone(), p().owned_by(&owner)]), "DaemonSetPod");
}

#[test]
fn not_scheduled() {
    let spec = json!({"nodeName": null, "nodeSelector": {"gpu": "h100"}});
    let pending = p().merged(json!({"spec": spec})).with("/status", json!({"phase": "Pending"}));
    imports_when_allowed(&skip("NotScheduled", [pending]), "NotScheduled,NotReady");
}

#[test]
fn not_ready() {
    imports_when_allowed(&skip("NotReady", [unready()]), "NotReady");
}

#[test]
fn not_ready_is_no_obstacle_when_kueue_does_not_wait_for_pods() {
    let gate = configuration(json!({"featureGates": {"DisableWaitForPodsReady": true}}));
    check([unready(), config_map(&gate)], "").exits(0).counts("importable", 1);
    let waits = configuration(json!({"waitForPodsReady": {"timeout": "5m"}}));
    check([unready(), config_map(&waits)], "").exits(0).gives("p", "NotReady");
}

#[test]
fn finished_pods_are_not_counted() {
    let finished = ["Succeeded", "Failed"].map(|phase| pod("a", &phase.to_lowercase()).with("/status/phase", phase));
    check(finished, "").exits(0).counts("total", 1);
}

#[test]
fn local_queue_not_found() {
    error("LocalQueueNotFound", "absent", [p().labelled("queue", "absent")]);
}

#[test]
fn cluster_queue_not_found() {
    error("ClusterQueueNotFound", "absent", [local_queue("a", "q", "absent")]);
}

#[test]
fn cluster_queue_invalid() {
    let no_flavors = main_queue(json!({"resourceGroups": [resource_group(&[], json!({"cpu": "1", "memory": "1Gi"}))]}));
    let output = check([no_flavors], "").exits(1).gives("p", "ClusterQueueInvalid");
    assert_blames(&output, "ClusterQueueInvalid", "main");
}

#[test]
fn flavor_not_found() {
    let group = resource_group(&["h100", "absent"], json!({"cpu": "10", "memory": "10Gi"}));
    error("FlavorNotFound", "absent", [main_queue(json!({"resourceGroups": [group]}))]);
}

#[test]
fn cluster_queue_draining() {
    let cluster = error("QueueDraining", "main", [main_queue(json!({"stopPolicy": "HoldAndDrain"}))]);
    cluster.set_status(&cluster_queue("main"), inactive("Stopped")["status"].take());
    cluster.read(&format!("{IMPORT} --allow QueueClosed")).exits(1).gives("p", "QueueDraining");
}

#[test]
fn local_queue_draining() {
    error("QueueDraining", "q", [local_queue("a", "q", "main").with("/spec/stopPolicy", "HoldAndDrain")]);
}

#[test]
fn cluster_queue_inactive() {
    error("ClusterQueueInactive", "main", [inactive("TopologyNotFound")]);
}

#[test]
fn queue_closed() {
    imports_when_allowed(&error("QueueClosed", "main", [main_queue(json!({"stopPolicy": "Hold"}))]), "QueueClosed");
    let stopped = inactive("Stopped").with("/spec/stopPolicy", "Hold");
    check([stopped], "").exits(1).gives("p", "QueueClosed");
    let local = local_queue("a", "q", "main").with("/spec/stopPolicy", "Hold");
    check([local], "").exits(1).gives("p", "QueueClosed");
}

#[test]
fn queue_terminating() {
    imports_when_allowed(&error("QueueTerminating", "main", [cluster_queue("main").terminating()]), "QueueTerminating");
    check([inactive("Terminating")], "").exits(1).gives("p", "QueueTerminating");
}

#[test]
fn flavor_terminating() {
    imports_when_allowed(&error("FlavorTerminating", "h100", [flavor("h100").terminating()]), "FlavorTerminating");
}

#[test]
fn resource_not_covered() {
    error("ResourceNotCovered", "example.com/fpga", [p().requesting(json!({"cpu": "1", "example.com/fpga": "1"}))]);
}

#[test]
fn no_matching_flavor() {
    error("NoMatchingFlavor", "main", [node("v100"), p().on_node("v100")]);
}

#[test]
fn priority_class_not_found() {
    error("PriorityClassNotFound", "absent", [p().labelled(PRIORITY_CLASS, "absent")]);
    // Admission refuses such a pod, but its class can be deleted later.
    check([p().with("/spec/priorityClassName", "deleted")], "").exits(1).gives("p", "PriorityClassNotFound");
}

#[test]
fn queue_conflict() {
    error("QueueConflict", "other", [p().labelled(QUEUE_NAME, "other")]);
}

#[test]
fn workload_left_by_an_earlier_pod_of_the_same_name() {
    let earlier = p().with("/metadata/uid", "11111111-2222-3333-4444-555555555555");
    error("WorkloadConflict", "leftover", [workload("leftover", &earlier)]);
}

#[test]
fn unsupported() {
    for pod in [
        p().annotated("kueue.x-k8s.io/admission-gated-by", "example.com/gate"),
        p().labelled("kueue.x-k8s.io/prebuilt-workload-name", "prebuilt"),
    ] {
        held_back(Api::Kueue, &world([pod]), "Unsupported", "error");
    }
}

#[test]
fn namespace_not_selected() {
    let absent = main_queue(json!({"namespaceSelector": null}));
    imports_when_allowed(&error("NamespaceNotSelected", "main", [absent]), "NamespaceNotSelected");
    let selective = main_queue(
        json!({"namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "In", "values": ["ml"]}]}}),
    );
    check([selective.clone()], "").exits(1).gives("p", "NamespaceNotSelected");
    check([selective, namespace("a").labelled("team", "ml")], "").exits(0);
}

#[test]
fn admission_checks() {
    let check_on = |flavors: Value| {
        let provision =
            object("AdmissionCheck", "", "provision").with("/spec/controllerName", "example.com/provisioner");
        let rule = json!({"name": "provision"}).merged(json!({"onFlavors": flavors}));
        [provision, main_queue(json!({"admissionChecksStrategy": {"admissionChecks": [rule]}}))]
    };
    imports_when_allowed(&error("AdmissionChecks", "provision", check_on(Value::Null)), "AdmissionChecks");
    check(check_on(json!(["h100"])), "").exits(1).gives("p", "AdmissionChecks");
    check(check_on(json!(["a100"])), "").exits(0);
}

#[test]
fn admission_checks_as_v1beta1_lists_them() {
    let objects = world([main_queue(json!({"admissionChecks": ["provision"]}))]);
    held_back(Api::KueueV1beta1, &objects, "AdmissionChecks", "error");
}

#[test]
fn resource_claims() {
    let claiming = p().with("/spec/resourceClaims", json!([{"name": "gpu", "resourceClaimTemplateName": "gpu"}]));
    let (cluster, _) = held_back(Api::Kueue, &world([claiming]), "ResourceClaims", "error");
    imports_when_allowed(&cluster, "ResourceClaims");
}

#[test]
fn topology_request() {
    let placed = p().annotated("kueue.x-k8s.io/podset-required-topology", "example.com/rack");
    let aware = flavor("h100").with("/spec/topologyName", "racks");
    let (cluster, _) = held_back(Api::Kueue, &world([aware, placed]), "TopologyRequest", "error");
    imports_when_allowed(&cluster, "TopologyRequest");
    assert_eq!(assignments(&cluster.workloads()[0])[0]["topologyAssignment"], Value::Null);
}

/// Two 1-cpu pods in a queue with this quota, whose peer in the cohort has this reclaim policy.
fn cohort(cpu: &str, reclaim: &str) -> [Value; 3] {
    let member = |queue: Value| queue.with("/spec/cohortName", "all");
    [
        member(cluster_queue_with("main", json!({"cpu": cpu, "memory": "1Ti"}))),
        member(cluster_queue("peer")).with("/spec/preemption/reclaimWithinCohort", reclaim),
        pod("a", "second"),
    ]
}

#[test]
fn preemptible() {
    for api in [Api::Kueue, Api::KueueV1beta1] {
        let (cluster, check) = held_back(api, &world(cohort("1500m", "Any")), "Preemptible", "error");
        check.gives("second", "Preemptible");
        imports_when_allowed(&cluster, "Preemptible");
    }
    check(cohort("2", "Any"), "").exits(0).counts("importable", 2);
    check(cohort("1500m", "Never"), "").exits(0).counts("importable", 2);
}

#[test]
fn over_quota_warns_and_counts_what_is_already_admitted() {
    let small = cluster_queue_with("main", json!({"cpu": "3", "memory": "1Ti"}));
    let holding = |cpu| workload("held", &job("a", "other", 1)).with("/status", admitted(json!({"cpu": cpu})));
    let (_cluster, output) = check_both_ways(Api::Kueue, &world([small.clone(), holding("2500m")]), "");
    let output = output.exits(0).counts("importable", 1).reports("OverQuota");
    assert_eq!(output.pod("p")["code"], Value::Null);
    let row = quota_row(&output.json()["quota"], "h100", "cpu");
    assert_eq!(["nominal", "used", "adding"].map(|key| milli(&row[key])), [3000, 2500, 1000]);

    assert!(check([small.clone(), holding("2")], "").exits(0).codes().is_empty());
    let mut finished = holding("2500m");
    finished["status"]["conditions"].push(condition("Finished", "True", "Succeeded"));
    assert!(check([small, finished], "").exits(0).codes().is_empty());
}

#[test]
fn preemptible_by_priority_warns() {
    let preempting = || [main_queue(json!({"preemption": {"withinClusterQueue": "LowerPriority"}}))];
    assert_warns(&check(preempting(), "").exits(0), "p", "PreemptibleByPriority");
    check(preempting(), "--strict").exits(1);
    let silenced = check(preempting(), "--strict --allow PreemptibleByPriority").exits(0);
    assert!(silenced.codes().is_empty());
}

#[test]
fn nothing_in_scope() {
    let cluster = Cluster::holding(Api::Kueue, world([]));
    for command in ["check", "import --yes"] {
        let args = format!("{command} -n a --queuelabel qeueu -o json");
        cluster.read(&args).exits(1).reports("NothingInScope").counts("total", 0);
        cluster.read(&format!("{args} --allow NothingInScope")).exits(0);
    }
}

#[test]
fn a_skip_outranks_errors_and_errors_go_in_the_documented_order() {
    let broken = |pod: Value| pod.labelled(PRIORITY_CLASS, "absent").requesting(json!({"example.com/fpga": "1"}));
    check([broken(p())], "").exits(1).gives("p", "ResourceNotCovered");
    check([broken(unready())], "").exits(0).gives("p", "NotReady");
}

#[test]
fn a_code_that_guards_a_pods_life_cannot_be_allowed() {
    let draining = main_queue(json!({"stopPolicy": "HoldAndDrain"}));
    check([draining], "--allow QueueDraining").exits(2).says("QueueDraining");
}
