//! A check lists pods as protobuf and keeps an outline of each. Here every field of that outline decides a verdict.

use crate::common::*;

fn pod_lists(proxy: &Proxy) -> usize {
    proxy.count(|request| request.lists("pods"))
}

/// Checks kubectl's dump of the cluster.
fn check_whole_pods(cluster: &Cluster) -> Output {
    let kinds = "pods,nodes,localqueues,clusterqueues,resourceflavors,priorityclasses";
    let dump = cluster.kubectl(&format!("get {kinds} -A -o json")).run().exits(0).stdout;
    Importer::new(&format!("{CHECK} -f dump")).file("dump", dump).run()
}

#[test]
fn outlines_give_the_verdicts_of_whole_pods() {
    let tainted = object("ResourceFlavor", "", "a100").with(
        "/spec",
        json!({"nodeLabels": {"gpu": "a100"}, "nodeTaints": [{"key": "k", "value": "v", "effect": "NoSchedule"}]}),
    );
    let runtime = runtime_class("vm", json!({"cpu": "250m"}));
    let cluster =
        Cluster::holding(Api::Kueue, kueue_with([tainted, runtime, priority_class("PriorityClass", "low", -7)]));
    let adrift = |name| pod("a", name).with("/spec/nodeName", "unknown");
    let tolerant =
        |name| adrift(name).with("/spec/tolerations", json!([{"key": "k", "value": "v", "effect": "NoSchedule"}]));
    let term = json!({"matchExpressions": [{"key": "gpu", "operator": "In", "values": ["t4", "a100"]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let sidecar = container("side", json!({"cpu": "200m"})).with("/restartPolicy", "Always");
    let port = json!({"containerPort": 80});
    let setting = |names: [&str; 2]| {
        let env = names.map(|name| json!({"name": name, "value": "1"}));
        json!([container("init", json!({})).with("/env", json!(env))])
    };
    let gated = |name, gate| {
        let spec = json!({"nodeName": null, "schedulingGates": [{"name": "example.com/first"}, {"name": gate}]});
        pod("a", name).merged(json!({"spec": spec, "status": null}))
    };
    cluster.create_all([
        adrift("intolerant"),
        tolerant("ambiguous"),
        tolerant("affine").with("/spec/affinity", affinity),
        tolerant("selecting").with("/spec/nodeSelector", json!({"gpu": "a100"})),
        pod("a", "sidecar").with("/spec/initContainers", json!([sidecar])).with("/spec/runtimeClassName", "vm"),
        pod("a", "pod-level").with("/spec/resources", json!({"requests": {"cpu": "7"}})),
        pod("a", "ports").with("/spec/containers/0/ports", json!([port, port])),
        pod("a", "claims").with("/spec/resourceClaims", json!([{"name": "gpu", "resourceClaimName": "gpu"}])),
        pod("a", "topology").annotated("kueue.x-k8s.io/podset-required-topology", "a \"quoted\"\nrack"),
        pod("a", "going").terminating(),
        pod("a", "env").with("/spec/initContainers", setting(["A", "B"])),
        pod("a", "env-twice").with("/spec/initContainers", setting(["A", "A"])),
        gated("gated-by-kueue", "kueue.x-k8s.io/admission"),
        gated("gated-by-another", "example.com/second"),
        pod("a", "low").with("/spec/priorityClassName", "low"),
    ]);

    let proxy = Proxy::new(&cluster);
    let live = proxy.run(CHECK);
    assert_eq!(pod_lists(&proxy), 1, "the pods were listed again as JSON");
    let live = live
        .exits(1)
        .gives("env-twice", "TemplateMismatch")
        .gives("gated-by-kueue", "AlreadyManaged")
        .gives("gated-by-another", "NotScheduled")
        .gives("ambiguous", "NoMatchingFlavor")
        .gives("ports", "TemplateMismatch")
        .gives("claims", "ResourceClaims")
        .gives("topology", "TopologyRequest")
        .gives("going", "Terminating");
    for (name, flavor) in [("intolerant", "h100"), ("affine", "a100"), ("selecting", "a100")] {
        assert_eq!(live.pod(name)["flavors"]["cpu"], flavor, "{name}");
    }
    assert_eq!(live.pod("pod-level")["usage"]["cpu"], "7");
    assert_eq!(live.pod("sidecar")["usage"]["cpu"], "1450m");
    assert_eq!(live.pod("env")["outcome"], "importable");
    assert_eq!(live.pod("low")["priority"], -7);
    assert_same_verdicts(&check_whole_pods(&cluster), &live);

    // Without the classes, the value can only come from the pod.
    proxy.fail(403, |request| request.lists("priorityclasses"));
    assert_eq!(proxy.run(CHECK).exits(1).pod("low")["priority"], -7);
    assert_eq!(pod_lists(&proxy), 2, "the pods were listed again as JSON");
}

#[test]
fn kueues_finalizer_tells_its_own_pod_from_one_labelled_by_hand() {
    let labelled = |name, finalizer| {
        pod("a", name)
            .labelled(MANAGED, "true")
            .labelled(QUEUE_NAME, "q")
            .with("/metadata/finalizers", json!([finalizer]))
    };
    let cluster = Cluster::holding(
        Api::Kueue,
        kueue_with([labelled("native", MANAGED), labelled("by-hand", "example.com/keep")]),
    );
    let proxy = Proxy::new(&cluster);
    let live = proxy.run(CHECK).exits(1).gives("native", "AlreadyManaged").gives("by-hand", "WorkloadConflict");
    assert_eq!(pod_lists(&proxy), 2, "a managed pod is judged whole, never by its outline");
    assert_same_verdicts(&check_whole_pods(&cluster), &live);
}
