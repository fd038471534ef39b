//! The objects that a simulated cluster starts with, and those that turn up in it.

use serde_json::{Value, json};

use super::rules::{GROUP_NAME, condition};
use super::schedule::Work;
use super::store::{JOBS, PODS, Store, items, name};

pub const NAMESPACE: &str = "team";
/// The label by which the work is mapped to its queue.
pub const TEAM: &str = "team";
/// The flavor of the node that the work runs on, and one that it does not run on.
pub const FLAVOR: &str = "on-demand";
pub const OTHER_FLAVOR: &str = "spot";
/// The LocalQueue and the ClusterQueue that work is moved into.
pub const SECOND: &str = "second";
pub const CHECK: &str = "nodes";
/// A field of the work's containers that an older CRD does not know.
pub const NEW_FIELD: &str = "restartPolicyRules";

pub fn is_fence(name: &str) -> bool {
    name.starts_with("pod-importer-fence")
}

pub fn is_bridge(name: &str) -> bool {
    name.starts_with("pod-importer-move")
}

fn pod_spec(cpu: &str) -> Value {
    let container = json!({
        "name": "main", "image": "work", "resources": {"requests": {"cpu": cpu}}, NEW_FIELD: [{"action": "Restart"}],
    });
    json!({"containers": [container], "nodeName": "node"})
}

fn pod(name: &str, cpu: &str) -> Value {
    json!({
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": {TEAM: "queue"}},
        "spec": pod_spec(cpu),
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub fn add_work(store: &mut Store, work: Work) {
    match work {
        Work::Pod => drop(store.put(PODS, pod("lone", "1"))),
        Work::Group => {
            for (name, cpu) in [("driver", "2"), ("worker-0", "1"), ("worker-1", "1")] {
                let mut member = pod(name, cpu);
                member["metadata"]["labels"][GROUP_NAME] = "group".into();
                member["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = "3".into();
                store.put(PODS, member);
            }
        }
        Work::Job => {
            let metadata = json!({"name": "job", "namespace": NAMESPACE});
            let spec = json!({"parallelism": 1, "template": {"spec": pod_spec("1")}});
            let job = store.put(JOBS, json!({"metadata": metadata, "spec": spec}));
            let uid = &job["metadata"]["uid"];
            let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": uid, "controller": true});
            let mut pod = pod("job-0", "1");
            pod["metadata"]["ownerReferences"] = json!([owner]);
            store.put(PODS, pod);
        }
    }
}

/// A Kueue whose configuration is known, with two queues that have room for the work.
pub fn add_queues(store: &mut Store) {
    let config =
        "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nintegrations: {frameworks: [pod, batch/job]}";
    let metadata = json!({"name": "kueue-manager-config", "namespace": "kueue-system"});
    store.put("configmaps", json!({"metadata": metadata, "data": {"controller_manager_config.yaml": config}}));
    store.put("nodes", json!({"metadata": {"name": "node", "labels": {"pool": FLAVOR}}}));
    let mut quotas = Vec::new();
    for flavor in [OTHER_FLAVOR, FLAVOR] {
        store.put("resourceflavors", json!({"metadata": {"name": flavor}, "spec": {"nodeLabels": {"pool": flavor}}}));
        quotas.push(json!({"name": flavor, "resources": [{"name": "cpu", "nominalQuota": "100"}]}));
    }
    let spec = json!({"namespaceSelector": {}, "resourceGroups": [{"coveredResources": ["cpu"], "flavors": quotas}]});
    for (local, cluster) in [("queue", "pool"), (SECOND, SECOND)] {
        store.put("clusterqueues", json!({"metadata": {"name": cluster}, "spec": spec}));
        let metadata = json!({"name": local, "namespace": NAMESPACE});
        store.put("localqueues", json!({"metadata": metadata, "spec": {"clusterQueue": cluster}}));
    }
}

/// Gives the queues a provisioning check.
pub fn add_check(store: &mut Store) {
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": CHECK});
    let spec = json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    store.put("admissionchecks", json!({"metadata": {"name": CHECK}, "spec": spec}));
    store.put("provisioningrequestconfigs", json!({"metadata": {"name": CHECK}}));
    let strategy = json!({"admissionChecks": [{"name": CHECK}]});
    for queue in ["pool", SECOND] {
        store.patch("clusterqueues", queue, &json!({"spec": {"admissionChecksStrategy": strategy}})).unwrap();
    }
}

/// The one trace that every controller leaves.
pub fn activate_queue(store: &mut Store) {
    let status = json!({"status": {"conditions": [condition("Active", true, "Ready")]}});
    store.patch_status("clusterqueues", "pool", &status).unwrap();
}

pub fn register_webhooks(store: &mut Store) {
    let rule = json!({"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"]});
    let webhooks = json!([{"name": "vworkload.kb.io", "rules": [rule]}]);
    store.put("validatingwebhookconfigurations", json!({"metadata": {"name": "kueue"}, "webhooks": webhooks}));
}

/// The importer judges a Lease by the real clock, so these times are far from any that it can show.
pub fn set_lease(store: &mut Store, leader: &str, is_held: bool) {
    let renewed = if is_held { "2999-01-01T00:00:00.000000Z" } else { "1999-01-01T00:00:00.000000Z" };
    let metadata = json!({"name": "c1f6bfd2.kueue.x-k8s.io", "namespace": "kueue-system"});
    let spec = json!({"holderIdentity": leader, "leaseDurationSeconds": 15, "renewTime": renewed});
    store.put("leases", json!({"metadata": metadata, "spec": spec}));
}

/// The status with which Kueue's scheduler admits a Workload.
pub fn admitted(workload: &Value, flavor: &str) -> Value {
    let mut assignments = Vec::new();
    for set in items(&workload["spec"]["podSets"]) {
        let each = set["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str().unwrap_or("0");
        let cpu = each.parse::<u64>().unwrap() * set["count"].as_u64().unwrap();
        let (flavors, usage) = (json!({"cpu": flavor}), json!({"cpu": cpu.to_string()}));
        assignments
            .push(json!({"name": set["name"], "count": set["count"], "flavors": flavors, "resourceUsage": usage}));
    }
    let conditions = ["QuotaReserved", "Admitted", "PodsReady"].map(|kind| condition(kind, true, kind));
    json!({"admission": {"clusterQueue": "pool", "podSetAssignments": assignments}, "conditions": conditions})
}

/// A Workload that differs from an import's in nothing but whom it is for, and who made it.
pub fn namesake(of: &Value) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "stranger", "uid": "stranger", "controller": true});
    let metadata = json!({"name": name(of), "namespace": NAMESPACE, "generation": 2, "ownerReferences": [owner]});
    let mut workload = json!({"metadata": metadata, "spec": of["spec"], "status": admitted(of, FLAVOR)});
    workload["spec"]["active"] = true.into();
    workload
}

/// What discovery says of the only API that is asked about.
pub fn batch_api() -> Value {
    let jobs = json!({"name": JOBS, "singularName": "job", "kind": "Job", "namespaced": true, "verbs": ["list"]});
    json!({"groupVersion": "batch/v1", "resources": [jobs]})
}
