//! The pod that every scenario is made of, and dumps of it. Names have a fixed length, so copies can be made as bytes.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};

use crate::support::{self, GPU, LONG_AGO, Object, Value, json};

/// Found once in each pod, and nowhere else.
pub const MARK: &str = "Zebras";

pub fn namespace(index: usize) -> String {
    format!("team-{index:05}")
}

pub fn name(index: usize) -> String {
    format!("trainer-{index:07}")
}

pub fn uid(index: usize) -> String {
    format!("{index:08x}-0000-4000-8000-00000000beef")
}

/// With what admission, the scheduler and the kubelet add to a pod, and without the builder's made-up UID.
pub fn pod(namespace: &str, name: &str) -> Value {
    let env = ["SEED", "MODEL", "DATASET", "LOG_LEVEL"].map(|name| json!({"name": name, "value": "some-setting"}));
    let mount = json!({"name": "kube-api-access", "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    let main = support::container("main", json!({"cpu": "500m", "memory": "1Gi"}))
        .merged(json!({"args": ["train", "--epochs=100", MARK], "env": env, "volumeMounts": [mount]}));
    let sources = json!([{"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}}]);
    let tolerations = ["not-ready", "unreachable"].map(|state| {
        json!({"key": format!("node.kubernetes.io/{state}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
    });
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": LONG_AGO}));
    let running = json!({"name": "main", "ready": true, "started": true, "restartCount": 0, "image": main["image"],
        "imageID": format!("registry.example/trainer@sha256:{}", "3f".repeat(32)),
        "containerID": format!("containerd://{}", "9c".repeat(32)), "state": {"running": {"startedAt": LONG_AGO}}});
    support::pod(namespace, name).labelled("app.kubernetes.io/name", "trainer").merged(json!({
        "metadata": {"uid": null},
        "spec": {"containers": [main], "tolerations": tolerations, "serviceAccountName": "default",
            "volumes": [{"name": "kube-api-access", "projected": {"sources": sources}}]},
        "status": {"conditions": conditions, "containerStatuses": [running], "hostIP": "192.0.2.1", "podIP": "192.0.2.2"}}))
}

/// A ClusterQueue that has room for all.
pub fn roomy_queue(name: &str) -> Value {
    support::cluster_queue_with(name, json!({"cpu": "1M", "memory": "1Pi", GPU: "10k"}))
}

/// Flavors, nodes and such a queue.
pub fn basics() -> Vec<Value> {
    support::overlay(support::kueue_basics(), [roomy_queue("main")])
}

pub fn team(namespace: &str) -> [Value; 2] {
    [support::namespace(namespace), support::local_queue(namespace, "q", "main")]
}

/// A List of `count` pods in 20 namespaces: as kubectl indents it, or an object a line as `snapshot` writes it.
pub fn write_dump(path: &Path, count: usize, indented: bool) {
    let text = |object: &Value| {
        if !indented {
            return object.to_string();
        }
        let mut text = Vec::new();
        object.serialize(&mut Serializer::with_formatter(&mut text, PrettyFormatter::with_indent(b"    "))).unwrap();
        String::from_utf8(text).unwrap().replace('\n', "\n        ")
    };
    let setup = basics().into_iter().chain((0..20).flat_map(|index| team(&namespace(index))));
    let mut file = BufWriter::new(File::create(path).unwrap());
    let setup = Vec::from_iter(setup.map(|object| text(&object))).join(",\n");
    write!(file, "{{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n{setup}").unwrap();
    let model = text(&pod("@namespace", "@name@").with("/metadata/uid", "@uid"));
    for index in 0..count {
        let pod = model.replace("@namespace", &namespace(index * 20 / count)).replace("@name@", &name(index));
        write!(file, ",\n{}", pod.replace("@uid", &uid(index))).unwrap();
    }
    writeln!(file, "\n]}}").unwrap();
    file.into_inner().unwrap().sync_all().unwrap();
}
