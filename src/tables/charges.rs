//! What a unit is charged: its pod sets, usage, flavors and priority. The twins in `tests/` hold these against Kueue's own.

use serde_json::{Value, json};

use super::scene::{Scene, container, group, job, merged};
use crate::k8s::quantity::spell;
use crate::kueue::keys;
use crate::verdict::placement::Line;
use crate::verdict::unit::Unit;

/// The only unit's admission, as in "main 2/2 cpu=1@any; priority 0". The numbers are the pods charged, and all pods.
pub fn admission_in(scene: &Scene) -> String {
    let settled = scene.check(true);
    let [Unit { admission, .. }] = &settled.units[..] else { panic!("{:?}", settled.rows) };
    let mut parts = Vec::new();
    for set in &admission.sets {
        let line = |line: &Line| format!(" {}={}@{}", line.resource, spell(&line.resource, line.amount), line.flavor);
        parts.push(format!(
            "{} {}/{}{}",
            set.name,
            set.charged,
            set.count,
            set.lines.iter().map(line).collect::<String>()
        ));
    }
    format!("{}; priority {}", parts.join(", "), admission.priority.as_ref().unwrap().value)
}

#[track_caller]
fn assert_charges(base: &Value, cases: &[(Value, &str)]) {
    for (change, expected) in cases {
        assert_eq!(admission_in(&Scene::with(base.clone()).then(change.clone())), *expected, "{change}");
    }
}

fn with_spec(spec: Value) -> Value {
    json!({"Pod/p": {"spec": spec}})
}

#[test]
#[rustfmt::skip]
fn usage_and_flavor_of_a_pod() {
    let asking = |requests| with_spec(json!({"containers": [container(requests)]}));
    let configured = |resources| json!({"Configuration/kueue": {"resources": resources}});
    let on_big = with_spec(json!({"nodeName": "big"}));
    let tainted = json!({"ResourceFlavor/a100": {"spec": {"nodeTaints": [{"key": "gpu", "effect": "NoSchedule"}]}}});
    let slices = json!({"transformations": [{"input": "slice", "strategy": "Replace", "outputs": {"gpu": "500m"}}]});
    assert_charges(&json!({}), &[
        (json!({}), "main 1/1 cpu=1@any; priority 0"),
        (asking(json!({})), "main 1/1; priority 0"),
        (asking(json!({"cpu": "0.0001", "memory": "1.5Gi"})), "main 1/1 cpu=1m@any memory=1536Mi@any; priority 0"),
        (with_spec(json!({"initContainers": [container(json!({"cpu": 3}))]})), "main 1/1 cpu=3@any; priority 0"),
        (with_spec(json!({"overhead": {"cpu": "250m"}})), "main 1/1 cpu=1250m@any; priority 0"),
        (on_big.clone(), "main 1/1 cpu=1@a100; priority 0"),
        (merged(on_big.clone(), tainted.clone()), "main 1/1 cpu=1@any; priority 0"),
        (merged(with_spec(json!({"nodeName": "big", "tolerations": [{"operator": "Exists"}]})), tainted), "main 1/1 cpu=1@a100; priority 0"),
        (with_spec(json!({"nodeName": "unknown", "nodeSelector": {"model": "t4"}})), "main 1/1 cpu=1@any; priority 0"),
        (merged(asking(json!({"cpu": 1, "rdma/a": 1})), configured(json!({"excludeResourcePrefixes": ["rdma/"]}))), "main 1/1 cpu=1@any; priority 0"),
        (merged(merged(asking(json!({"slice": 4})), on_big), configured(slices)), "main 1/1 gpu=2@a100; priority 0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_label_outranks_the_pods_class_and_that_the_default() {
    let classes = json!({
        "PriorityClass/usual": {"value": 5, "globalDefault": true},
        "PriorityClass/high": {"value": 100},
        "WorkloadPriorityClass/urgent": {"value": 7},
    });
    let of_class = with_spec(json!({"priorityClassName": "high"}));
    let labelled = json!({"Pod/p": {"metadata": {"labels": {keys::PRIORITY_CLASS: "urgent"}}}});
    assert_charges(&classes, &[
        (json!({}), "main 1/1 cpu=1@any; priority 5"),
        (of_class.clone(), "main 1/1 cpu=1@any; priority 100"),
        (merged(of_class, labelled), "main 1/1 cpu=1@any; priority 7"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_group_has_a_set_for_each_role() {
    let role = |name: &str| json!({"metadata": {"annotations": {keys::ROLE_HASH: name}}});
    let does_not_wait = json!({"featureGates": {"DisableWaitForPodsReady": true}});
    let base = merged(group(), json!({"Pod/p": role("work"), "Pod/p2": role("work"), "Configuration/kueue": does_not_wait}));
    let succeeded = json!({"Pod/p": {"status": {"phase": "Succeeded"}}});
    let serving = json!({"Pod/p": {"metadata": {"annotations": {keys::GROUP_SERVING: "true"}}}});
    assert_charges(&base, &[
        (json!({}), "work 2/2 cpu=1@any; priority 0"),
        (with_spec(json!({"containers": [container(json!({"cpu": 2}))]})), "work 2/2 cpu=2@any; priority 0"),
        (json!({"Pod/p2": merged(role("lead"), json!({"spec": {"nodeName": "big"}}))}), "lead 1/1 cpu=1@a100, work 1/1 cpu=1@any; priority 0"),
        (succeeded.clone(), "work 1/2 cpu=1@any; priority 0"),
        (merged(succeeded, serving), "work 2/2 cpu=1@any; priority 0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_job_is_charged_for_the_pods_that_it_still_needs() {
    let nearly_done = json!({"Job/j": {"status": {"succeeded": 3}}, "Pod/p2": null});
    assert_charges(&job(), &[
        (json!({}), "main 2/2 cpu=1@any; priority 0"),
        (json!({"Job/j": {"spec": {"parallelism": 9, "completions": 2}}}), "main 2/2 cpu=1@any; priority 0"),
        (json!({"Job/j": {"status": {"succeeded": 2}}}), "main 2/2 cpu=1@any; priority 0"),
        (nearly_done.clone(), "main 1/2 cpu=1@any; priority 0"),
        (merged(nearly_done, json!({"Configuration/kueue": {"featureGates": {"ReclaimablePods": false}}})), "main 2/2 cpu=1@any; priority 0"),
        (with_spec(json!({"overhead": {"cpu": 1}})), "main 2/2 cpu=2@any; priority 0"),
    ]);
}
