//! Admission checks: which queues take running work, what is written, and what `verify` says of later changes.

use serde_json::{Value, from_str, json};

use super::scene::{Scene, group, job, merged, told};

const MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";

fn running(rules: Value) -> Value {
    json!({"ClusterQueue/main": {"spec": {"admissionChecksStrategy": {"admissionChecks": rules}}}})
}

/// The queue runs the provisioning check `c`.
fn provisioning() -> Value {
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": "config"});
    let check = json!({"spec": {"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters}});
    merged(running(json!([{"name": "c"}])), json!({"AdmissionCheck/c": check, "ProvisioningRequestConfig/config": {}}))
}

fn of_check(spec: Value) -> Value {
    json!({"AdmissionCheck/c": {"spec": spec}})
}

#[test]
#[rustfmt::skip]
fn only_a_working_provisioning_check_takes_running_work() {
    let inactive = json!({"AdmissionCheck/c": {"status": {"conditions": [{"type": "Active", "status": "False"}]}}});
    for (change, expected) in [
        (json!({}), "Importable"),
        (inactive, "Failed AdmissionChecks"),
        (json!({"AdmissionCheck/c": null}), "Failed AdmissionChecks"),
        (json!({"ProvisioningRequestConfig/config": null}), "Failed AdmissionChecks"),
        (of_check(json!({"parameters": {"kind": "ConfigMap"}})), "Failed AdmissionChecks"),
        (of_check(json!({"controllerName": "example.com/budget"})), "Failed AdmissionChecks"),
        (of_check(json!({"controllerName": MULTIKUEUE})), "Failed Unsupported"),
        (running(json!([{"name": "c"}, {"name": "unknown"}])), "Failed AdmissionChecks"),
        (running(json!([{"name": "c"}, {"name": "unknown", "onFlavors": ["a100"]}])), "Importable"),
    ] {
        for base in [json!({}), group(), job()] {
            let scene = Scene::with(merged(base, provisioning())).then(change.clone());
            assert_eq!(told(&scene.check(true).rows), expected, "{change}");
        }
    }
}

#[test]
fn the_checks_on_its_flavors_are_written_as_ready() {
    for (flavor, expected) in [("any", json!("Ready")), ("a100", Value::Null)] {
        for base in [json!({}), group(), job()] {
            let scene = Scene::with(merged(base, provisioning()));
            let scene = scene.then(running(json!([{"name": "c", "onFlavors": [flavor]}]))).imported();
            assert_eq!(scene.only("Workload").1["status"]["admissionChecks"][0]["state"], expected);
            assert_eq!(told(&scene.verify()), "AlreadyImported");
            assert!(scene.undone().all("Workload").is_empty());
        }
    }
}

#[test]
#[rustfmt::skip]
fn what_befalls_a_check_after_the_import() {
    let state = |state| json!({"Workload": {"status": {"admissionChecks": [{"name": "c", "state": state}]}}});
    for (change, expected) in [
        (state("Pending"), "Failed AdmissionChecks"),
        (state("Retry"), "Failed WouldBeDeleted"),
        (state("Rejected"), "Failed WouldBeDeleted"),
        (json!({"ProvisioningRequestConfig/config": null}), "Failed AdmissionChecks"),
        (of_check(json!({"controllerName": MULTIKUEUE})), "Failed AdmissionChecks"),
        (of_check(json!({"controllerName": "example.com/budget"})), "AlreadyImported"),
        (running(json!([])), "AlreadyImported"),
        // As in a snapshot from the first release.
        (json!({"AdmissionCheck/c": null, "Workload": {"status": {"admissionChecks": null}}}), "AlreadyImported"),
    ] {
        for base in [json!({}), group(), job()] {
            let scene = Scene::with(merged(base, provisioning())).imported();
            let named = change.to_string().replace("Workload", scene.only("Workload").0);
            assert_eq!(told(&scene.then(from_str(&named).unwrap()).verify()), expected, "{change}");
        }
    }
}

#[test]
#[rustfmt::skip]
fn a_check_that_the_queue_gains_afterwards() {
    let managing = |name| json!({"ProvisioningRequestConfig/config": {"spec": {"managedResources": [name]}}});
    for (change, expected) in [
        (json!({}), "Failed AdmissionChecks"),
        (managing("cpu"), "Failed AdmissionChecks"),
        (managing("gpu"), "AlreadyImported"),
        (managing("example.com/excluded"), "Failed AdmissionChecks"),
        (running(json!([{"name": "c", "onFlavors": ["a100"]}])), "AlreadyImported"),
        (of_check(json!({"controllerName": "example.com/budget"})), "Failed AdmissionChecks"),
    ] {
        let scene = Scene::with(json!({})).imported().then(merged(provisioning(), change.clone()));
        assert_eq!(told(&scene.verify()), expected, "{change}");
    }
}
