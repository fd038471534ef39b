//! Builders of Kubernetes objects, which serve both as files and for a live cluster.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::crds::Api;

pub const QUEUE_NAME: &str = "kueue.x-k8s.io/queue-name";
pub const MANAGED: &str = "kueue.x-k8s.io/managed";
pub const PRIORITY_CLASS: &str = "kueue.x-k8s.io/priority-class";
pub const GROUP_NAME: &str = "kueue.x-k8s.io/pod-group-name";
pub const GROUP_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const ROLE_HASH: &str = "kueue.x-k8s.io/role-hash";
pub const IN_USE: &str = "kueue.x-k8s.io/resource-in-use";
pub const POD_GROUP: &str = "scheduling.k8s.io/group-name";
pub const RUN: &str = "pod-importer/run";
pub const PREVIOUS: &str = "pod-importer/previous";
pub const FENCE: &str = "pod-importer/fence";
pub const GPU: &str = "nvidia.com/gpu";
pub const LONG_AGO: &str = "2026-01-01T00:00:00Z";

/// Reading and changing JSON objects. What is absent reads as empty.
pub trait Object {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn kind(&self) -> &str;
    fn name(&self) -> &str;
    fn namespace(&self) -> &str;
    fn uid(&self) -> &str;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    /// Whether the status condition of this type is `True`.
    fn is(&self, condition: &str) -> bool;
    fn is_deleted(&self) -> bool;
    fn is_owned_by(&self, owner: &Value) -> bool;
    fn push(&mut self, item: Value);

    /// Sets the value at a `/`-separated path, making objects on the way.
    fn with(self, path: &str, value: impl Into<Value>) -> Value;
    /// Applies a merge patch, in which null removes.
    fn merged(self, patch: Value) -> Value;
    fn labelled(self, key: &str, value: &str) -> Value;
    fn annotated(self, key: &str, value: &str) -> Value;
    fn owned_by(self, owner: &Value) -> Value;
    /// Replaces the resources of a pod's first container.
    fn requesting(self, requests: Value) -> Value;
    fn on_node(self, node: &str) -> Value;
    fn terminating(self) -> Value;
}

impl Object for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn kind(&self) -> &str {
        self["kind"].text()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn namespace(&self) -> &str {
        self["metadata"]["namespace"].text()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn is(&self, condition: &str) -> bool {
        self["status"]["conditions"].items().iter().any(|found| found["type"] == condition && found["status"] == "True")
    }

    fn is_deleted(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    fn is_owned_by(&self, owner: &Value) -> bool {
        self["metadata"]["ownerReferences"].items().iter().any(|found| found["uid"] == owner.uid())
    }

    fn push(&mut self, item: Value) {
        *self = [self.items(), &[item]].concat().into();
    }

    fn with(mut self, path: &str, value: impl Into<Value>) -> Value {
        let place = path.split('/').skip(1).fold(&mut self, |place, key| match key.parse::<usize>() {
            Ok(index) => &mut place[index],
            Err(_) => &mut place[key],
        });
        *place = value.into();
        self
    }

    fn merged(self, patch: Value) -> Value {
        let Value::Object(patch) = patch else {
            return patch;
        };
        let mut fields = match self {
            Value::Object(fields) => fields,
            _ => Default::default(),
        };
        for (key, value) in patch {
            let old = fields.remove(&key).unwrap_or_default();
            if !value.is_null() {
                fields.insert(key, old.merged(value));
            }
        }
        fields.into()
    }

    fn labelled(self, key: &str, value: &str) -> Value {
        self.merged(json!({"metadata": {"labels": {key: value}}}))
    }

    fn annotated(self, key: &str, value: &str) -> Value {
        self.merged(json!({"metadata": {"annotations": {key: value}}}))
    }

    fn owned_by(self, owner: &Value) -> Value {
        let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner.kind(),
            "name": owner.name(), "uid": owner.uid(), "controller": true});
        self.with("/metadata/ownerReferences", json!([reference]))
    }

    fn requesting(self, requests: Value) -> Value {
        self.with("/spec/containers/0/resources", resources(requests))
    }

    fn on_node(self, node: &str) -> Value {
        self.with("/spec/nodeName", node)
    }

    fn terminating(self) -> Value {
        self.merged(json!({"metadata": {"deletionTimestamp": LONG_AGO, "finalizers": [IN_USE]}}))
    }
}

/// An object with a made-up UID, which [`super::Client::create`] swaps for the real one.
pub fn object(kind: &str, namespace: &str, name: &str) -> Value {
    let hash = format!("{:x}", Sha256::digest(format!("{kind}/{namespace}/{name}")));
    let uid = format!("{}-0000-4000-8000-{}", &hash[..8], &hash[8..20]);
    let object =
        json!({"apiVersion": Api::Kueue.version_of(kind), "kind": kind, "metadata": {"name": name, "uid": uid}});
    match namespace {
        "" => object,
        _ => object.with("/metadata/namespace", namespace),
    }
}

pub fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": reason, "lastTransitionTime": LONG_AGO})
}

pub fn namespace(name: &str) -> Value {
    object("Namespace", "", name).labelled("kubernetes.io/metadata.name", name)
}

/// A node whose label `gpu` is its name.
pub fn node(name: &str) -> Value {
    object("Node", "", name).labelled("gpu", name)
}

fn resources(requests: Value) -> Value {
    // The API server wants a limit for whatever cannot be overcommitted.
    let limits = requests.clone().merged(json!({"cpu": null, "memory": null}));
    json!({"requests": requests, "limits": limits})
}

pub fn container(name: &str, requests: Value) -> Value {
    json!({"name": name, "image": "registry.example/trainer:1", "resources": resources(requests)})
}

pub fn running() -> Value {
    let conditions = ["PodScheduled", "Ready"].map(|kind| condition(kind, "True", "Running"));
    json!({"phase": "Running", "startTime": LONG_AGO, "conditions": conditions})
}

/// A ready pod on the node `h100`, labelled `queue=q`, that asks for 1 cpu and 1Gi.
pub fn pod(namespace: &str, name: &str) -> Value {
    let main = container("main", json!({"cpu": "1", "memory": "1Gi"}));
    object("Pod", namespace, name)
        .labelled("queue", "q")
        .with("/spec", json!({"nodeName": "h100", "restartPolicy": "Never", "containers": [main]}))
        .with("/status", running())
}

/// A [`pod`] in a Kueue pod group of `size`.
pub fn member(namespace: &str, name: &str, group: &str, size: usize) -> Value {
    pod(namespace, name).labelled(GROUP_NAME, group).annotated(GROUP_SIZE, &size.to_string())
}

fn template(app: &str, restart_policy: &str) -> Value {
    let main = container("main", json!({"cpu": "1", "memory": "1Gi"}));
    json!({"metadata": {"labels": {"app": app, "queue": "q"}},
        "spec": {"restartPolicy": restart_policy, "containers": [main]}})
}

/// A Deployment, ReplicaSet, StatefulSet or DaemonSet whose pods are like [`pod`].
pub fn app(kind: &str, namespace: &str, name: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name, "Always")});
    object(kind, namespace, name).with("/spec", spec)
}

/// A running Job whose pods are like [`pod`].
pub fn job(namespace: &str, name: &str, parallelism: usize) -> Value {
    object("Job", namespace, name)
        .with(
            "/spec",
            json!({"parallelism": parallelism, "completions": parallelism,
            "suspend": false, "template": template(name, "Never")}),
        )
        .with("/status", json!({"startTime": LONG_AGO, "active": parallelism, "ready": parallelism}))
}

/// `count` running pods of `owner`, named after it.
pub fn pods_of(owner: &Value, count: usize) -> Vec<Value> {
    let make = |index| pod(owner.namespace(), &format!("{}-{index}", owner.name())).owned_by(owner);
    (0..count).map(make).collect()
}

/// A flavor for the [`node`] of the same name.
pub fn flavor(name: &str) -> Value {
    object("ResourceFlavor", "", name).with("/spec/nodeLabels/gpu", name)
}

/// A resource group in which each flavor has this nominal quota.
pub fn resource_group(flavors: &[&str], quota: Value) -> Value {
    let quota = quota.as_object().unwrap();
    let resources: Value = quota.iter().map(|(name, amount)| json!({"name": name, "nominalQuota": amount})).collect();
    let flavors: Value = flavors.iter().map(|name| json!({"name": name, "resources": resources})).collect();
    json!({"coveredResources": quota.keys().collect::<Vec<_>>(), "flavors": flavors})
}

/// A ClusterQueue with ample cpu, memory and GPUs on `a100`, then `h100`.
pub fn cluster_queue(name: &str) -> Value {
    cluster_queue_with(name, json!({"cpu": "10k", "memory": "100Ti", GPU: "10k"}))
}

pub fn cluster_queue_with(name: &str, quota: Value) -> Value {
    let groups = [resource_group(&["a100", "h100"], quota)];
    object("ClusterQueue", "", name).with("/spec", json!({"namespaceSelector": {}, "resourceGroups": groups}))
}

pub fn local_queue(namespace: &str, name: &str, cluster_queue: &str) -> Value {
    object("LocalQueue", namespace, name).with("/spec/clusterQueue", cluster_queue)
}

pub fn priority_class(kind: &str, name: &str, value: i32) -> Value {
    object(kind, "", name).with("/value", value)
}

/// A RuntimeClass that adds this overhead to each pod.
pub fn runtime_class(name: &str, overhead: Value) -> Value {
    object("RuntimeClass", "", name).merged(json!({"handler": name, "overhead": {"podFixed": overhead}}))
}

/// A pending Workload that Kueue might have made for a [`pod`], or for an owner of one.
pub fn workload(name: &str, owner: &Value) -> Value {
    let spec = match owner.kind() {
        "Pod" => owner["spec"].clone(),
        "Job" => owner["spec"]["template"]["spec"].clone(),
        _ => template(name, "Never")["spec"].take(),
    };
    let pod_sets = json!([{"name": "main", "count": 1, "template": {"spec": spec}}]);
    object("Workload", owner.namespace(), name)
        .owned_by(owner)
        .with("/spec", json!({"queueName": "q", "podSets": pod_sets}))
}

/// The status of a Workload that holds this much of `h100` in the ClusterQueue `main`.
pub fn admitted(usage: Value) -> Value {
    let flavors: Value = usage.as_object().unwrap().keys().map(|name| (name.as_str(), "h100")).collect();
    let conditions = ["QuotaReserved", "Admitted", "PodsReady"].map(|kind| condition(kind, "True", kind));
    json!({"conditions": conditions, "admission": {"clusterQueue": "main",
        "podSetAssignments": [{"name": "main", "count": 1, "flavors": flavors, "resourceUsage": usage}]}})
}

/// Kueue's configuration, with the pod and Job integrations on, and then these settings.
pub fn configuration(settings: Value) -> Value {
    json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration",
        "integrations": {"frameworks": ["pod", "batch/job", "jobset.x-k8s.io/jobset"]}})
    .merged(settings)
}

/// The ConfigMap in which a default installation keeps a [`configuration`].
pub fn config_map(configuration: &Value) -> Value {
    let yaml = serde_yaml::to_string(configuration).unwrap();
    object("ConfigMap", "kueue-system", "kueue-manager-config").with("/data/controller_manager_config.yaml", yaml)
}

/// The Deployment of Kueue's controller at this release, scaled to 0.
pub fn manager(release: &str) -> Value {
    let manager = json!({"name": "manager", "image": format!("registry.example/kueue:v{release}")});
    app("Deployment", "kueue-system", "kueue-controller-manager")
        .merged(json!({"spec": {"replicas": 0, "template": {"spec": {"containers": [manager]}}}}))
}

/// The Lease of Kueue's leader, renewed at this time.
pub fn lease(holder: &str, renewed: k8s_openapi::jiff::Timestamp) -> Value {
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 600, "renewTime": format!("{renewed:.6}")});
    object("Lease", "kueue-system", "c1f6bfd2.kueue.x-k8s.io").with("/spec", spec)
}

/// The namespace `a`, nodes and flavors `a100` and `h100`, the ClusterQueue `main`, and the LocalQueue `a/q`.
pub fn kueue_basics() -> Vec<Value> {
    vec![
        namespace("a"),
        namespace("kueue-system"),
        node("a100"),
        node("h100"),
        flavor("a100"),
        flavor("h100"),
        cluster_queue("main"),
        local_queue("a", "q", "main"),
    ]
}

/// An open Volcano queue under `root`, from which nothing can be reclaimed.
pub fn volcano_queue(name: &str) -> Value {
    let parent = (name != "root").then_some("root");
    object("Queue", "", name)
        .merged(json!({"spec": {"weight": 1, "reclaimable": false, "parent": parent}, "status": {"state": "Open"}}))
}

pub fn pod_group(namespace: &str, name: &str, queue: &str, phase: &str) -> Value {
    object("PodGroup", namespace, name)
        .merged(json!({"spec": {"queue": queue, "minMember": 1}, "status": {"phase": phase}}))
}

/// The namespace `a`, the node `h100`, and the queues `root` and `q`.
pub fn volcano_basics() -> Vec<Value> {
    vec![namespace("a"), node("h100"), volcano_queue("root"), volcano_queue("q")]
}

/// `base`, in which each of `changes` replaces the object of its kind and name, or is added.
pub fn overlay(mut base: Vec<Value>, changes: impl IntoIterator<Item = Value>) -> Vec<Value> {
    for change in changes {
        match base.iter_mut().find(|object| object.uid() == change.uid()) {
            Some(object) => *object = change,
            None => base.push(change),
        }
    }
    base
}

/// A quantity in thousandths, so that `1Gi` equals `1073741824`.
#[track_caller]
pub fn milli(quantity: &Value) -> i128 {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), String::from);
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |units: &str| units.find(&suffix[..1]).unwrap() as u32 + 1;
    let scale = match suffix {
        "m" => 1,
        "" => 1000,
        _ if suffix.ends_with('i') => 1000 * 1024_i128.pow(power("KMGTPE")),
        _ => 1000 * 1000_i128.pow(power("kMGTPE")),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    format!("{whole}{fraction}").parse::<i128>().unwrap() * scale / 10_i128.pow(fraction.len() as u32)
}

/// A resource list by value.
pub fn amounts(list: &Value) -> std::collections::BTreeMap<String, i128> {
    list.as_object().into_iter().flatten().map(|(name, quantity)| (name.clone(), milli(quantity))).collect()
}
