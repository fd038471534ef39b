//! A check lists pods as protobuf and keeps an outline of each. Here every field of that outline decides a verdict.

use crate::common::*;

#[test]
fn outlines_give_the_verdicts_of_whole_pods() {
    let tainted = object("ResourceFlavor", "", "a100").with(
        "/spec",
        json!({"nodeLabels": {"gpu": "a100"}, "nodeTaints": [{"key": "k", "value": "v", "effect": "NoSchedule"}]}),
    );
    let runtime = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vm"},
        "handler": "vm", "overhead": {"podFixed": {"cpu": "250m"}}});
    let cluster = Cluster::holding(Api::Kueue, kueue_with([tainted]));
    cluster.must("POST", "/apis/node.k8s.io/v1/runtimeclasses", &runtime);
    let adrift = |name| pod("a", name).with("/spec/nodeName", "unknown");
    let tolerant =
        |name| adrift(name).with("/spec/tolerations", json!([{"key": "k", "value": "v", "effect": "NoSchedule"}]));
    let term = json!({"matchExpressions": [{"key": "gpu", "operator": "In", "values": ["t4", "a100"]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let sidecar = container("side", json!({"cpu": "200m"})).with("/restartPolicy", "Always");
    let port = json!({"containerPort": 80});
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
    ]);

    let proxy = Proxy::new(&cluster);
    let live = proxy.run(CHECK);
    cluster.must("DELETE", "/apis/node.k8s.io/v1/runtimeclasses/vm", &json!({}));
    assert_eq!(
        proxy.requests().iter().filter(|request| request.lists("pods")).count(),
        1,
        "the pods were listed again as JSON"
    );
    let live = live
        .gives("ambiguous", "NoMatchingFlavor")
        .gives("ports", "TemplateMismatch")
        .gives("claims", "ResourceClaims")
        .gives("topology", "TopologyRequest")
        .gives("going", "Terminating");
    for (name, flavor) in [("intolerant", "h100"), ("affine", "a100"), ("selecting", "a100")] {
        assert_eq!(live.pod(name)["flavors"]["cpu"], flavor, "{name}");
    }
    assert_eq!(live.pod("pod-level")["usage"]["cpu"], "7");
    let dump =
        cluster.kubectl("get pods,nodes,localqueues,clusterqueues,resourceflavors -A -o json").run().exits(0).stdout;
    assert_same_verdicts(&Importer::new(&format!("{CHECK} -f dump")).file("dump", dump).run(), &live);
}
