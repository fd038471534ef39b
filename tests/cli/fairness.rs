//! A busy API server is respected, under its real Priority and Fairness.

use crate::common::*;

#[test]
fn under_a_tight_priority_level_the_run_slows_down_and_finishes() {
    let cluster =
        Cluster::private(Api::Kueue, &["--max-requests-inflight=200", "--max-mutating-requests-inflight=100"]);
    cluster.create_all(kueue_with([]));
    let pods = cluster.add_pods("a", 24);
    let rbac = "rbac.authorization.k8s.io";
    cluster.create(object("ClusterRoleBinding", "", "squeezed").merged(json!({
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": rbac, "kind": "User", "name": "squeezed"}]})));
    let limited =
        json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    cluster.create(
        object("PriorityLevelConfiguration", "", "tight").with("/spec", json!({"type": "Limited", "limited": limited})),
    );
    let everything =
        json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    let rule = json!({"subjects": [{"kind": "User", "user": {"name": "squeezed"}}], "resourceRules": [everything]});
    let spec = json!({"priorityLevelConfiguration": {"name": "tight"}, "matchingPrecedence": 100, "rules": [rule]});
    cluster.create(object("FlowSchema", "", "tight").with("/spec", spec));
    eventually("the flow schema to be in force", || {
        !cluster.get("FlowSchema", "", "tight")["status"]["conditions"].is_null()
    });

    cluster.run(&format!("{IMPORT} --as squeezed -c 32 -vv")).exits(0).counts("imported", 24).says("HTTP 429");
    cluster.assert_imported(&pods);
}
