//! What `verify` says after something has changed under an import.

use serde_json::{Value, from_str, json};

use super::scene::{Scene, container, group, job, told};
use crate::kueue::keys;

/// In `cases`, the key `Workload` stands for the one that the import made.
#[track_caller]
fn assert_audits(base: &Value, cases: &[(Value, &str)]) {
    for (change, expected) in cases {
        let scene = Scene::with(base.clone()).imported();
        let named = change.to_string().replace("Workload", scene.only("Workload").0);
        assert_eq!(told(&scene.then(from_str(&named).unwrap()).verify()), *expected, "{change}");
    }
}

#[test]
#[rustfmt::skip]
fn what_threatens_any_unit() {
    for base in [json!({}), group(), job()] {
        assert_audits(&base, &[
            (json!({}), "AlreadyImported"),
            (json!({"Workload": null}), "Failed WouldBeDeleted"),
            (json!({"Workload": {"spec": {"active": false}}}), "Failed WouldBeDeleted"),
            (json!({"Workload": {"status": null}}), "Failed WouldBeDeleted"),
            (json!({"Workload": {"spec": {"maximumExecutionTimeSeconds": 5}}}), "Failed WouldBeDeleted"),
            (json!({"ClusterQueue/main": {"spec": {"stopPolicy": "HoldAndDrain"}}}), "Failed WouldBeDeleted"),
            (json!({"ClusterQueue/main": {"spec": {"stopPolicy": "Hold"}}}), "AlreadyImported"),
            (json!({"ClusterQueue/main": null}), "Failed WrongCharge"),
            (json!({"ResourceFlavor/any": {"spec": {"nodeLabels": {"model": "t4"}}}}), "Failed WrongCharge"),
        ]);
    }
}

#[test]
#[rustfmt::skip]
fn what_depends_on_the_kind() {
    let resized = json!({"Pod/p": {"spec": {"containers": [container(json!({"cpu": 2}))]}}});
    assert_audits(&json!({}), &[
        (resized.clone(), "Failed WouldBeDeleted"),
        (json!({"Pod/p": {"metadata": {"labels": {keys::MANAGED: null}}}}), "Failed OrphanWorkload"),
        (json!({"Workload": null, "Configuration/kueue": {"integrations": null}}), "Failed WrongCharge"),
    ]);
    assert_audits(&group(), &[
        (resized, "AlreadyImported, Failed WrongCharge"),
        (json!({"Pod/p2": null}), "Failed WouldBeDeleted"),
    ]);
    assert_audits(&job(), &[
        (json!({"Job/j": {"spec": {"parallelism": 3}}}), "Failed WouldBeDeleted"),
        (json!({"Job/j": {"metadata": {"labels": {keys::QUEUE: null}}}}), "Failed OrphanWorkload"),
    ]);
}
