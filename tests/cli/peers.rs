//! A check of many namespaces spares itself dry runs, but only where nothing could treat the namespaces differently.

use std::collections::BTreeSet;

use crate::common::*;

const CHECK_ALL: &str = "check -A --queuelabel queue -o json";
const TEAMS: usize = 12;

fn teams() -> Cluster {
    let cluster = Cluster::kueue();
    for name in (0..TEAMS).map(|number| format!("t{number:02}")) {
        cluster.add_team(&name);
        cluster.add_pods(&name, 1);
    }
    cluster
}

/// The run, and the namespaces in which it tried a patch.
fn tried(cluster: &Cluster, command: &str) -> (Output, BTreeSet<String>) {
    let proxy = Proxy::new(cluster);
    let output = proxy.run(command);
    let is_trial = |request: &&Request| request.is_dry_run() && request.resource() == "pods";
    (output, proxy.requests().iter().filter(is_trial).filter_map(Request::namespace).map(String::from).collect())
}

#[test]
fn one_namespace_stands_for_its_peers_in_a_check_but_not_in_an_import() {
    let cluster = teams();
    let (output, namespaces) = tried(&cluster, CHECK_ALL);
    output.exits(0).counts("importable", TEAMS).says("dry runs in 11 namespaces");
    assert_eq!(Vec::from_iter(namespaces), ["t00"]);

    cluster.create(object("ResourceQuota", "t03", "limits").with("/spec/hard", json!({"secrets": "1"})));
    cluster.patch(&namespace("t07"), json!({"metadata": {"labels": {"pod-security.kubernetes.io/audit": "baseline"}}}));
    assert_eq!(Vec::from_iter(tried(&cluster, CHECK_ALL).1), ["t00", "t03", "t07"]);

    let (output, namespaces) = tried(&cluster, "import -A --queuelabel queue --dry-run -o json");
    output.exits(0).never_says("dry runs in");
    assert_eq!(namespaces.len(), TEAMS);
}

#[test]
fn a_refusal_in_the_last_namespace_is_found_whoever_makes_it() {
    let cluster = teams();
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]});
    let server =
        crate::support::webhook::serve(&cluster, |request| Some(json!({"allowed": request["namespace"] != "t11"})));
    // A rule on Workloads does not make it Kueue's.
    let on_workloads = rule.clone().merged(json!({"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"]}));
    let hook = json!({"name": "guard.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule, on_workloads],
        "clientConfig": {"url": format!("https://127.0.0.1:{}/", server.port), "caBundle": cluster.plane().authority.bundle()}});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "request.namespace != 't11'"}]});
    let binding = json!({"policyName": "guard", "validationActions": ["Deny"]});
    let is_refused = || {
        let path = "/api/v1/namespaces/t11/pods/p0?dryRun=All";
        !cluster.call("PATCH", path, &json!({"metadata": {"labels": {"x": "y"}}})).is_success()
    };
    for guards in [
        vec![object("ValidatingWebhookConfiguration", "", "guard").with("/webhooks", json!([hook]))],
        vec![
            object("ValidatingAdmissionPolicy", "", "guard").with("/spec", policy),
            object("ValidatingAdmissionPolicyBinding", "", "guard").with("/spec", binding),
        ],
    ] {
        let guards = cluster.create_all(guards);
        eventually("the guard to refuse", is_refused);
        let output = cluster.run(CHECK_ALL);
        guards.iter().for_each(|guard| cluster.delete(guard));
        eventually("the guard to be forgotten", || !is_refused());
        output.exits(1).counts("importable", TEAMS - 1).says("t11/p0");
    }
}

#[test]
fn rights_in_the_first_namespace_alone_say_nothing_of_the_others() {
    let cluster = teams();
    cluster.grant("reader", &["get", "list"], &["*"]);
    let rules = json!([{"apiGroups": ["*"], "verbs": ["*"], "resources": ["*"]}]);
    cluster.create(object("Role", "t00", "writer").with("/rules", rules));
    cluster.create(object("RoleBinding", "t00", "writer").merged(json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "writer"},
        "subjects": [{"kind": "User", "name": "reader"}]})));
    let (output, namespaces) = tried(&cluster, &format!("{CHECK_ALL} --as reader"));
    output.exits(0).says("this user may not write there").never_says("dry runs in");
    assert_eq!(namespaces.len(), TEAMS);
}
