//! What an imported pod is charged, to which flavor, and at what priority. Kueue never recomputes it.

use crate::common::*;

fn p() -> Value {
    pod("a", "p")
}

/// Imports the pod `p`, asserts that the preview was true, and returns the pod and its Workload.
#[track_caller]
fn import_on(api: Api, changes: impl IntoIterator<Item = Value>, flags: &str) -> (Value, Value) {
    let (cluster, check) = check_both_ways(api, &kueue_with(changes), flags);
    let preview = check.exits(0).pod("p");
    let pod = cluster.pod("a", "p");
    Proxy::new(&cluster).run(&format!("{IMPORT} {flags}")).exits(0);
    cluster.assert_imported(std::slice::from_ref(&pod));
    let workload = cluster.workload_of(&pod);
    let assignment = &assignments(&workload)[0];
    assert_eq!(amounts(&preview["usage"]), amounts(&assignment["resourceUsage"]));
    assert_eq!(preview["flavors"], assignment["flavors"]);
    assert_eq!(preview["priority"], workload["spec"]["priority"]);
    (cluster.reload(&pod), workload)
}

#[track_caller]
fn import(changes: impl IntoIterator<Item = Value>) -> Value {
    import_on(Api::Kueue, changes, "").1
}

#[track_caller]
fn assert_charged(workload: &Value, usage: Value) {
    let assignment = &assignments(workload)[0];
    assert_eq!(amounts(&assignment["resourceUsage"]), amounts(&usage));
    for resource in amounts(&usage).keys() {
        assert!(assignment["flavors"][resource].is_string(), "{resource} has no flavor, so it is not counted");
    }
}

fn flavors(workload: &Value) -> &Value {
    &assignments(workload)[0]["flavors"]
}

fn groups(groups: &[Value]) -> Value {
    cluster_queue("main").with("/spec/resourceGroups", groups)
}

fn ample(flavors: &[&str]) -> Value {
    groups(&[resource_group(flavors, json!({"cpu": "100", "memory": "1Ti"}))])
}

fn anywhere(name: &str) -> Value {
    object("ResourceFlavor", "", name)
}

fn configured(settings: Value) -> Value {
    config_map(&configuration(settings))
}

fn chosen_flavor(objects: &[Value]) -> Value {
    offline(CHECK, objects).run().exits(0).pod("p")["flavors"]["cpu"].take()
}

#[test]
fn the_flavor_is_that_of_the_pods_node() {
    assert_eq!(flavors(&import([p()])), &json!({"cpu": "h100", "memory": "h100"}));
    assert_eq!(flavors(&import([p().on_node("a100")])), &json!({"cpu": "a100", "memory": "a100"}));
}

#[test]
fn each_resource_group_gives_a_flavor() {
    let queue = groups(&[
        resource_group(&["plain"], json!({"cpu": "10"})),
        resource_group(&["a100", "h100"], json!({GPU: "8"})),
    ]);
    let workload = import([anywhere("plain"), queue, p().requesting(json!({"cpu": "1", GPU: "2"}))]);
    assert_eq!(flavors(&workload), &json!({"cpu": "plain", GPU: "h100"}));
}

#[test]
fn local_queues_of_one_name_are_resolved_in_each_namespace() {
    let more = [namespace("b"), namespace("c"), cluster_queue("second"), local_queue("b", "q", "second")];
    let cluster = Cluster::holding(Api::Kueue, kueue_with(more));
    let pods = cluster.create_all(["a", "b", "c"].map(|namespace| pod(namespace, "p")));
    cluster.run(&format!("{IMPORT} -n b,c --keep-going")).exits(3).gives("c/p", "LocalQueueNotFound");
    for (pod, queue) in pods.iter().zip(["main", "second"]) {
        assert_eq!(cluster.workload_of(pod)["status"]["admission"]["clusterQueue"], queue);
    }
    cluster.assert_restored(&pods[2..]);
}

#[test]
fn a_zero_request_needs_no_cover() {
    let queue = cluster_queue_with("main", json!({"memory": "1Gi"}));
    let workload = import([queue, p().requesting(json!({"memory": "200Mi", GPU: "0"}))]);
    assert_charged(&workload, json!({"memory": "200Mi"}));
}

#[test]
fn sidecars_init_containers_and_overhead_add_up_as_the_scheduler_adds_them() {
    let sidecar = || container("sidecar", json!({"cpu": "200m"})).with("/restartPolicy", "Always");
    let init = |cpu| container("init", json!({"cpu": cpu}));
    let overhead = json!({"cpu": "250m"});
    let runtime = runtime_class("sandbox", overhead.clone());
    for (inits, cpu) in [
        ([sidecar(), init("1000m")], "1450m"),
        ([init("1000m"), sidecar()], "1250m"),
        ([sidecar(), init("100m")], "950m"),
    ] {
        let spec = json!({"initContainers": inits, "runtimeClassName": "sandbox", "overhead": overhead});
        let pod = p().requesting(json!({"cpu": "500m"})).merged(json!({"spec": spec}));
        assert_charged(&import([runtime.clone(), pod]), json!({"cpu": cpu}));
    }
}

#[test]
fn pod_level_resources_replace_only_what_they_set() {
    let pod = p().requesting(json!({"cpu": "500m", GPU: "1"})).with("/spec/resources/requests/cpu", "2");
    assert_charged(&import([pod]), json!({"cpu": "2", GPU: "1"}));
}

#[test]
fn quantities_are_exact() {
    let containers = [
        container("one", json!({"cpu": "0.1", "memory": "1M"})),
        container("two", json!({"cpu": "1.001", "memory": "1.5Gi"})),
    ];
    assert_charged(
        &import([p().with("/spec/containers", json!(containers))]),
        json!({"cpu": "1101m", "memory": "1611612736"}),
    );
}

#[test]
fn a_queue_that_covers_pods_is_charged_one() {
    let queue = cluster_queue_with("main", json!({"cpu": "10", "memory": "10Gi", "pods": "10"}));
    assert_charged(&import([queue, p()]), json!({"cpu": "1", "memory": "1Gi", "pods": "1"}));
}

#[test]
fn a_pod_that_requests_nothing_is_imported() {
    let cluster = Cluster::kueue();
    let pods = [cluster.create(p().requesting(json!({})))];
    cluster.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    assert_charged(&cluster.workload_of(&pods[0]), json!({}));
}

#[test]
fn exclusions_come_from_kueues_configuration_or_a_flag() {
    let pod = || p().requesting(json!({"cpu": "1", "example.com/nic": "1"}));
    let excluding = json!({"resources": {"excludeResourcePrefixes": ["example.com/"]}});
    assert_charged(&import([configured(excluding.clone()), pod()]), json!({"cpu": "1"}));
    let (_, workload) = import_on(Api::Kueue, [pod()], "--exclude-resource-prefixes example.com/");
    assert_charged(&workload, json!({"cpu": "1"}));
    offline(&format!("{CHECK} --kueue-config kueue.yaml"), &kueue_with([configured(json!({})), pod()]))
        .file("kueue.yaml", configuration(excluding).to_string())
        .run()
        .exits(0);
}

#[test]
fn transformations_come_from_kueues_configuration() {
    let transformations = json!([
        {"input": "nvidia.com/mig-1g.5gb", "strategy": "Replace", "outputs": {"example.com/vram": "5Gi", "example.com/credits": "10"}},
        {"input": "cpu", "strategy": "Retain", "outputs": {"example.com/credits": "1"}}]);
    let workload = import([
        configured(json!({"resources": {"transformations": transformations}})),
        cluster_queue_with("main", json!({"cpu": "10", "example.com/vram": "1Ti", "example.com/credits": "100"})),
        p().requesting(json!({"cpu": "1500m", "nvidia.com/mig-1g.5gb": "2"})),
    ]);
    assert_charged(&workload, json!({"cpu": "1500m", "example.com/vram": "10Gi", "example.com/credits": "22"}));
}

#[test]
fn undeclared_resources_are_dropped_when_kueue_ignores_them() {
    let ignoring = configured(json!({"resources": {"quotaCheckStrategy": "IgnoreUndeclared"}}));
    assert_charged(
        &import([ignoring, p().requesting(json!({"cpu": "1", "example.com/nic": "1"}))]),
        json!({"cpu": "1"}),
    );
}

fn classed() -> [Value; 2] {
    [priority_class("PriorityClass", "batch", 100), p().with("/spec/priorityClassName", "batch")]
}

fn urgent() -> [Value; 3] {
    let [class, pod] = classed();
    [class, priority_class("WorkloadPriorityClass", "urgent", 10000), pod.labelled(PRIORITY_CLASS, "urgent")]
}

#[test]
fn a_workload_priority_class_outranks_the_pods_class() {
    let spec = import(urgent())["spec"].take();
    assert_eq!(spec["priority"], 10000);
    assert_eq!(
        spec["priorityClassRef"],
        json!({"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": "urgent"})
    );
    let spec = import(classed())["spec"].take();
    assert_eq!(spec["priority"], 100);
    assert_eq!(
        spec["priorityClassRef"],
        json!({"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "batch"})
    );
}

#[test]
fn v1beta1_names_the_priority_class_in_its_own_fields() {
    let fields = |(_, workload): (Value, Value)| {
        json!(["priority", "priorityClassName", "priorityClassSource"].map(|key| &workload["spec"][key]))
    };
    assert_eq!(
        fields(import_on(Api::KueueV1beta1, urgent(), "")),
        json!([10000, "urgent", "kueue.x-k8s.io/workloadpriorityclass"])
    );
    assert_eq!(
        fields(import_on(Api::KueueV1beta1, classed(), "")),
        json!([100, "batch", "scheduling.k8s.io/priorityclass"])
    );
}

#[test]
fn a_pod_without_a_class_gets_the_global_default() {
    // The pod is older than the class, or admission would have named the class on it.
    let spec = import([p(), priority_class("PriorityClass", "normal", 50).with("/globalDefault", true)])["spec"].take();
    assert_eq!(spec["priority"], 50);
    assert_eq!(spec["priorityClassRef"]["name"], "normal");
}

#[test]
fn a_default_workload_priority_class_applies_as_it_would_to_new_work() {
    let defaulting = configured(json!({"featureGates": {"WorkloadPriorityClassDefaulting": true}}));
    let (pod, workload) =
        import_on(Api::Kueue, [defaulting, priority_class("WorkloadPriorityClass", "default", 7), p()], "");
    assert_eq!(workload["spec"]["priority"], 7);
    assert_eq!(pod.label(PRIORITY_CLASS), Some("default"));
}

#[test]
fn a_flavor_whose_taint_is_not_tolerated_is_passed_over() {
    let taint = json!({"key": "spot", "value": "true", "effect": "NoSchedule"});
    let spot = anywhere("spot").with("/spec/nodeTaints", json!([taint]));
    let choice = |spot: &Value, pod| [spot.clone(), anywhere("ondemand"), ample(&["spot", "ondemand"]), pod];
    assert_eq!(flavors(&import(choice(&spot, p())))["cpu"], "ondemand");
    let tolerations = json!([{"key": "spot", "operator": "Exists"}]);
    assert_eq!(chosen_flavor(&kueue_with(choice(&spot, p().with("/spec/tolerations", tolerations.clone())))), "spot");
    assert_eq!(chosen_flavor(&kueue_with(choice(&spot.with("/spec/tolerations", tolerations), p()))), "spot");
}

#[test]
fn the_most_specific_flavor_wins_then_one_with_quota_then_the_first() {
    let with = |queue| kueue_with([anywhere("one"), anywhere("two"), queue, p()]);
    assert_eq!(chosen_flavor(&with(ample(&["one", "h100"]))), "h100");
    assert_eq!(chosen_flavor(&with(ample(&["two", "one"]))), "two");
    let empty_first = ample(&["two", "one"]).with("/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota", "0");
    assert_eq!(chosen_flavor(&with(empty_first)), "one");
}

#[test]
fn with_unreadable_nodes_the_flavor_is_never_guessed() {
    let selecting = |name, key: &str, value| pod("a", name).merged(json!({"spec": {"nodeSelector": {key: value}}}));
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
        {"matchExpressions": [{"key": "gpu", "operator": "NotIn", "values": ["a100"]}]}]}}});
    let cluster = Cluster::kueue();
    cluster.create_all([
        anywhere("gpu").with("/spec/nodeLabels/accelerator", "gpu"),
        ample(&["gpu"]).with("/metadata/name", "single"),
        local_queue("a", "single", "single"),
        selecting("contradicts", "accelerator", "cpu").labelled("queue", "single"),
        selecting("selects", "gpu", "h100"),
        pod("a", "avoids").with("/spec/affinity", affinity),
        pod("a", "ambiguous"),
    ]);
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| request.resource() == "nodes");
    let output =
        proxy.run(CHECK).exits(1).gives("contradicts", "NoMatchingFlavor").gives("ambiguous", "NoMatchingFlavor");
    assert_eq!(output.pod("selects")["flavors"]["cpu"], "h100");
    assert_eq!(output.pod("avoids")["flavors"]["cpu"], "h100");
    assert_not_checked(&output, "node");
}

#[test]
fn labels_that_kueue_copies_are_copied() {
    let copying = configured(json!({"integrations": {"labelKeysToCopy": ["team", "absent"]}}));
    let workload = import([copying, p().labelled("team", "vision").labelled("private", "yes")]);
    assert_eq!(["team", "absent", "private"].map(|key| workload.label(key)), [Some("vision"), None, None]);
}

#[test]
fn the_execution_time_limit_is_the_pods() {
    let workload = import([p().labelled("kueue.x-k8s.io/max-exec-time-seconds", "3600")]);
    assert_eq!(workload["spec"]["maximumExecutionTimeSeconds"], 3600);
}

#[test]
fn repeated_env_names_are_folded_as_kueue_folds_them() {
    let env = |pairs: &[(&str, &str)]| {
        pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>()
    };
    let repeating =
        |name| container(name, json!({"cpu": "1"})).with("/env", env(&[("A", "1"), ("B", "2"), ("A", "3")]));
    let pod = p().merged(json!({"spec": {"containers": [repeating("main")], "initContainers": [repeating("init")]}}));
    let workload = import([manager("0.16.2"), pod]);
    for key in ["containers", "initContainers"] {
        assert_eq!(workload["spec"]["podSets"][0]["template"]["spec"][key][0]["env"], env(&[("A", "3"), ("B", "2")]));
    }
}

#[test]
fn repeated_pull_secrets_do_not_stop_an_import() {
    let secret = json!({"name": "registry"});
    let workload = import([p().with("/spec/imagePullSecrets", json!([secret, secret]))]);
    assert_eq!(workload["spec"]["podSets"][0]["template"]["spec"]["imagePullSecrets"], json!([secret]));
}
