//! Queues with admission checks, with no controller.
//!
//! `tests/check-twins` has a file for each version of Kueue. Each line has a ClusterQueue, a pod, and what `kueue` gave the
//! pod's twin in that queue. `real_checks` compares with that file, or with `RECORD_TWINS` set, writes it.

use std::fs;

use crate::common::*;

pub const TWINS: &str = "tests/check-twins";
pub const SHAPES: usize = 60;
pub const MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";

pub fn check(name: &str, controller: &str) -> Value {
    object("AdmissionCheck", "", name).with("/spec/controllerName", controller)
}

/// A provisioning check, and its config.
pub fn provisioning(name: &str) -> [Value; 2] {
    let config = object("ProvisioningRequestConfig", "", name).with("/spec/provisioningClassName", "example.com");
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": config.kind(), "name": name});
    [config, check(name, "kueue.x-k8s.io/provisioning-request").with("/spec/parameters", parameters)]
}

/// The ClusterQueue `main`, with this check on all its flavors.
pub fn main_running(name: &str) -> Value {
    cluster_queue("main").with("/spec/admissionChecksStrategy/admissionChecks", json!([{"name": name}]))
}

fn with_provisioning() -> Vec<Value> {
    kueue_with(provisioning("nodes").into_iter().chain([main_running("nodes"), pod("a", "p")]))
}

/// What the queues of the twins refer to.
pub fn twins_basics() -> Vec<Value> {
    let for_gpus = ["a100", "h100"].map(|node| flavor(&format!("{node}-gpus")).with("/spec/nodeLabels/gpu", node));
    let [config, gpus] = provisioning("gpus");
    let others = [object("ResourceFlavor", "", "any"), config.with("/spec/managedResources", json!([GPU])), gpus];
    ["one", "two", "three"].into_iter().flat_map(provisioning).chain(for_gpus).chain(others).collect()
}

pub fn states(workload: &Value) -> Vec<(&str, &str)> {
    let checks = workload["status"]["admissionChecks"].items().iter();
    let mut states = Vec::from_iter(checks.map(|check| (check["name"].text(), check["state"].text())));
    states.sort_unstable();
    states
}

/// All that a Workload of one pod has to share with its twin.
pub fn granted(workload: &Value) -> Value {
    let (admission, set) = (&workload["status"]["admission"], &assignments(workload)[0]);
    let checks = Vec::from_iter(states(workload).into_iter().map(|(name, _)| name));
    json!({"queue": admission["clusterQueue"], "flavors": set["flavors"], "usage": set["resourceUsage"], "checks": checks})
}

#[test]
fn random_shapes_get_the_admission_and_the_checks_that_were_recorded() {
    for (api, version) in [(Api::Kueue, "0.20.0"), (Api::KueueV1beta1, "0.14.8")] {
        let record = fs::read_to_string(repo(TWINS).join(format!("kueue-{version}.jsonl"))).unwrap();
        let lines: Vec<Value> = record.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let cluster = Cluster::holding(api, kueue_with(twins_basics()));
        for line in &lines {
            let name = line["queue"].name();
            cluster.create_all([line["queue"].clone(), local_queue("a", name, name), line["pod"].clone()]);
        }
        cluster.run(IMPORT).exits(0).counts("imported", SHAPES);
        for line in &lines {
            let workload = cluster.workload_of(&cluster.reload(&line["pod"]));
            assert_eq!(granted(&workload), line["kueue"], "{version}: {line}");
            assert!(states(&workload).iter().all(|(_, state)| *state == "Ready"), "{workload}");
        }
    }
}

#[test]
fn a_snapshot_has_the_checks_and_the_gate_names_one_that_is_added() {
    let (cluster, check) = check_both_ways(Api::Kueue, &with_provisioning(), "");
    let on =
        |args: &str| Importer::new(&format!("{args} -f s.json")).file("s.json", cluster.read("snapshot -A").stdout);
    assert_same_verdicts(&check.exits(0), &on(CHECK).run());
    cluster.run(IMPORT).exits(0);
    on(VERIFY).run().exits(0).counts("alreadyImported", 1);
    on("explain a/p").run().exits(0).says("ProvisioningRequestConfig of admission check nodes is deleted");

    let change = provisioning("more").into_iter().chain([main_running("more")]);
    let change = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(change)});
    let gate = on(CHECK).arg("-f").arg("change.json").file("change.json", change.to_string()).run().exits(1);
    assert_blames(&gate, "HarmfulChange", "admission check more");
}

#[test]
fn a_role_that_cannot_read_the_checks_needs_to_allow_them() {
    for plural in ["admissionchecks", "provisioningrequestconfigs"] {
        let cluster = Cluster::holding(Api::Kueue, with_provisioning());
        let proxy = Proxy::new(&cluster);
        proxy.fail(403, move |request: &Request| request.lists(plural));
        proxy.run(IMPORT).exits(1).gives("p", "AdmissionChecks").says(plural);
        proxy.run(&format!("{IMPORT} --allow AdmissionChecks")).exits(0).counts("imported", 1);
        assert_eq!(states(&cluster.workloads()[0]), [("nodes", "Ready")]);
        assert_not_checked(&proxy.run(VERIFY).exits(0), "admissionchecks");
    }
}

#[test]
fn multikueue_cannot_be_allowed() {
    let objects = kueue_with([check("far", MULTIKUEUE), main_running("far"), pod("a", "p")]);
    let (cluster, _) = held_back(Api::Kueue, &objects, "Unsupported", "error");
    cluster.read(&format!("{IMPORT} --allow AdmissionChecks")).exits(1).gives("p", "Unsupported");
}

#[test]
fn no_pod_is_armed_under_a_check_that_is_not_ready() {
    for (name, state) in [("nodes", "Retry"), ("nodes", "Rejected"), ("nodes", "Pending"), ("added", "Pending")] {
        let cluster = Cluster::holding(Api::Kueue, with_provisioning());
        let before = cluster.pod("a", "p");
        // Create, admit, activate, and clear the eviction.
        assert!(Proxy::new(&cluster).run_until_write(IMPORT, 4).is_none());
        let check = json!({"name": name, "state": state, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        cluster.set_status(&cluster.workloads()[0], json!({"admissionChecks": [check]}));
        assert_blames(&cluster.run(IMPORT).exits(3).gives("p", "AdmissionChecks"), "AdmissionChecks", name);
        cluster.assert_restored(&[before]);
        cluster.run(IMPORT).exits(0).counts("imported", 1);
    }
}
