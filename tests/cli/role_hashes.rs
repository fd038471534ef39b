//! A group's roles must have Kueue's own hashes, or a replacement member would stay gated.

use crate::common::*;
use crate::support::controllers::{Kueue, submitted};

/// A name, what it adds to a pod's spec, and the hash that Kueue's webhook gave that pod.
fn shapes() -> Vec<(&'static str, Value, &'static str)> {
    let requirement = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let selector =
        json!({"matchLabels": {"b": "2", "a": "1"}, "matchExpressions": [requirement("tier", "In", &["x", "y"])]});
    let term = json!({"labelSelector": selector, "namespaces": ["a"], "topologyKey": "zone", "namespaceSelector": {}});
    let node_term = json!({"matchExpressions": [requirement("gpu", "In", &["h100"]), {"key": "spot", "operator": "DoesNotExist"}],
        "matchFields": [requirement("metadata.name", "NotIn", &["broken"])]});
    let affinity = json!({
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [node_term]},
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 5, "preference": node_term}]},
        "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
        "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 9, "podAffinityTerm": term}]}});
    let tolerations = json!([{"key": GPU, "operator": "Exists", "effect": "NoSchedule"},
        {"key": "spot", "operator": "Equal", "value": "true", "effect": "NoExecute", "tolerationSeconds": 0}]);
    let ports = json!([{"containerPort": 29500}, {"name": "rdma", "hostPort": 18515, "containerPort": 18515, "protocol": "UDP", "hostIP": "0.0.0.0"}]);
    let spread = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector,
        "minDomains": 2, "nodeAffinityPolicy": "Honor", "nodeTaintsPolicy": "Ignore", "matchLabelKeys": ["revision"]}]);
    let inits = json!([
        container("fetch", json!({"cpu": "0.5"})),
        container("sidecar", json!({})).with("/restartPolicy", "Always")
    ]);
    vec![
        ("plain", json!({}), "f001d561"),
        ("no-requests", json!({"containers": [container("main", json!({}))]}), "bf90803c"),
        ("affinity", json!({"affinity": affinity}), "ac6d483a"),
        ("tolerations", json!({"tolerations": tolerations}), "7439dff1"),
        (
            "ports",
            json!({"containers": [container("main", json!({"memory": "1536Mi", GPU: "2"})).with("/ports", ports)]}),
            "de007153",
        ),
        ("init-containers", json!({"initContainers": inits}), "86a099eb"),
        ("spread", json!({"topologySpreadConstraints": spread}), "a12eb841"),
        (
            "selector-and-priority",
            json!({"nodeSelector": {"zone": "z", "gpu": "h100"}, "priorityClassName": "batch"}),
            "fe541515",
        ),
        ("overhead", json!({"runtimeClassName": "sandbox"}), "d952c593"),
    ]
}

fn prerequisites() -> [Value; 2] {
    [priority_class("PriorityClass", "batch", 100), runtime_class("sandbox", json!({"cpu": "250m", "memory": "120Mi"}))]
}

fn lone_member(name: &str, spec: &Value) -> Value {
    member("a", name, name, 1).merged(json!({"spec": spec}))
}

/// Asserts that each shape's pod has the recorded hash.
fn assert_recorded(cluster: &Cluster) {
    let hash = |name| cluster.pod("a", name).annotation(ROLE_HASH).unwrap_or_default().to_string();
    let found: Vec<_> = shapes().iter().map(|(name, ..)| (*name, hash(name))).collect();
    let recorded: Vec<_> = shapes().iter().map(|(name, _, hash)| (*name, hash.to_string())).collect();
    assert_eq!(found, recorded);
}

#[test]
fn imported_members_get_the_recorded_hashes() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with(prerequisites()));
    cluster.create_all(shapes().iter().map(|(name, spec, _)| lone_member(name, spec)));
    cluster.run(IMPORT).exits(0);
    assert_recorded(&cluster);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn real_kueue_gives_the_recorded_hashes() {
    let cluster = Kueue::cluster();
    cluster.create_all(prerequisites());
    let _kueue = Kueue::start(&cluster, Kueue::POD_INTEGRATION, json!({}));
    cluster.create_all(shapes().iter().map(|(name, spec, _)| submitted(lone_member(name, spec))));
    assert_recorded(&cluster);
}
