//! Queues that are drafted from ResourceQuotas, and the warnings for a ResourceQuota that is in Kueue's way.

use crate::common::*;
use crate::support::farm::{asking, family, lone, machine, urgent};

const DRAFT: &str = "suggest --queues --from resourcequota";
const CONFLICT: &str = "ResourceQuotaConflict";
const WORKLOADS: &str = "count/workloads.kueue.x-k8s.io";

pub fn quota(namespace: &str, name: &str, hard: Value) -> Value {
    object("ResourceQuota", namespace, name).with("/spec/hard", hard)
}

/// With the status that its controller would give it, which is what the API server enforces.
fn using(quota: Value, used: Value) -> Value {
    let status = json!({"hard": quota["spec"]["hard"], "used": used});
    quota.with("/status", status)
}

fn of_class(quota: Value, class: &str) -> Value {
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": [class]});
    quota.with("/spec/scopeSelector/matchExpressions", json!([scope]))
}

/// The API server remembers a namespace's quotas for a while, so no later test may get this cluster.
fn own_cluster(objects: impl IntoIterator<Item = Value>) -> Cluster {
    let cluster = Cluster::private(Api::Kueue, &[]);
    cluster.create_all(objects);
    cluster
}

/// 96 cpu, 384Gi and 12 GPUs of two models. Namespace `a` runs a pod of 2 cpu and 4Gi.
fn farm(more: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let nodes = [machine("plain-0", 0), machine("a100-0", 4), machine("h100-0", 8)];
    let pod = lone("a", "p", "plain-0", &asking(0));
    ["a", "b"].map(namespace).into_iter().chain(nodes).chain([pod]).chain(more).collect()
}

fn draft(objects: &[Value]) -> Output {
    offline(DRAFT, objects).run().exits(0)
}

fn mapped(mapping: &str, objects: &[Value]) -> Output {
    offline(&format!("{DRAFT} -A --mapping m.yaml"), objects).file("m.yaml", mapping).run().exits(0)
}

/// A drafted ClusterQueue's quota by flavor, with what it may borrow after a plus.
#[track_caller]
fn quotas(draft: &Output, name: &str) -> Value {
    let drafted = documents(&draft.stdout);
    let queue = drafted.iter().find(|object| object.kind() == "ClusterQueue" && object.name() == name);
    let groups = queue.unwrap_or_else(|| panic!("no ClusterQueue {name} in {draft}"))["spec"]["resourceGroups"].items();
    let mut found = json!({});
    for flavor in groups.iter().flat_map(|group| group["flavors"].items()) {
        for quota in flavor["resources"].items() {
            let borrowed = quota["borrowingLimit"].as_str().map(|limit| format!("+{limit}")).unwrap_or_default();
            found[flavor["name"].text()][quota["name"].text()] =
                format!("{}{borrowed}", quota["nominalQuota"].text()).into();
        }
    }
    found
}

#[test]
fn a_queue_gets_the_least_limit_of_each_resource_and_the_rest_is_named() {
    let first = json!({"cpu": "12", "requests.memory": "40Gi", "limits.cpu": "30", "pods": "20", "services": "3",
        "requests.storage": "1Ti", "hugepages-2Mi": "1Gi", "requests.example.com/fpga": "2", GPU: "1"});
    let second = json!({"requests.cpu": "10", "limits.memory": "32Gi", "count/pods": "50"});
    let output = draft(&farm([quota("a", "first", first), quota("a", "second", second)]));
    let expected =
        json!({"cpu": "10", "memory": "32Gi", "pods": "20", "hugepages-2Mi": "1Gi", "example.com/fpga": "2"});
    assert_eq!(quotas(&output, "a"), json!({"general": expected}));
    output
        .says("No equivalent: requests.storage, services in ResourceQuota a/first")
        .says("No equivalent: count/pods, limits.memory in ResourceQuota a/second")
        .says("nvidia.com/gpu in ResourceQuota a/first limits nothing");
}

#[test]
fn an_idle_namespace_gets_a_queue_that_can_admit_what_its_limit_allows() {
    let output = draft(&farm([quota("b", "gpus", json!({"requests.nvidia.com/gpu": "3"}))]));
    assert_eq!(quotas(&output, "b"), json!({"general": {"cpu": "24", "memory": "96Gi"}, "h100": {GPU: "3"}}));
    assert_eq!(quotas(&output, "a"), json!({"general": {"cpu": "2500m", "memory": "5Gi"}}));
    let locals = documents(&output.stdout).into_iter().filter(|object| object.kind() == "LocalQueue");
    assert_eq!(Vec::from_iter(locals.map(|queue| queue.namespace().to_owned())), ["a", "b"]);
}

#[test]
fn a_limit_on_gpus_is_divided_between_the_models_in_use() {
    let pods = [lone("a", "old", "a100-0", &asking(1)), lone("a", "new", "h100-0", &asking(2))];
    let output = draft(&farm(pods.into_iter().chain([quota("a", "gpus", json!({"requests.nvidia.com/gpu": "6"}))])));
    let found = quotas(&output, "a");
    assert_eq!([&found["a100"][GPU], &found["h100"][GPU]], ["2", "4"]);
    output.says("Not decided: the limit on nvidia.com/gpu was for any model");
}

#[test]
fn limits_beyond_the_nodes_are_cut_and_may_be_borrowed() {
    let hard = json!({"cpu": "80", "memory": "8Gi"});
    let objects = farm([lone("b", "p", "plain-0", &asking(0)), quota("a", "q", hard.clone()), quota("b", "q", hard)]);
    for name in ["a", "b"] {
        assert_eq!(quotas(&draft(&objects), name), json!({"general": {"cpu": "48+32", "memory": "8Gi+0"}}));
    }
    let growing = offline(&format!("{DRAFT} --autoscales all"), &objects).run().exits(0);
    assert_eq!(quotas(&growing, "a")["general"]["cpu"], "80");
}

#[test]
fn a_limit_is_raised_for_what_runs_and_for_a_rollout() {
    let web = family("Deployment", "a", "web", &["plain-0"], &asking(0));
    let output =
        draft(&farm(web.into_iter().chain([quota("a", "q", json!({"cpu": "3", "memory": "64Gi", "pods": "2"}))])));
    assert_eq!(quotas(&output, "a")["general"], json!({"cpu": "6", "memory": "64Gi", "pods": "3"}));
    output.says("Raised for what runs");
}

#[test]
fn limits_follow_the_mapping_across_namespaces_queues_and_skips() {
    let pod = |namespace, name| lone(namespace, name, "plain-0", &asking(0)).labelled("app", name);
    let limit = |namespace, cpu| quota(namespace, "q", json!({"cpu": cpu, "memory": "32Gi"}));
    let objects = farm([pod("a", "x"), pod("a", "y"), pod("a", "legacy"), limit("a", "20"), limit("b", "7")]);
    let mapping =
        "- {match: {labels: {app: legacy}}, skip: true}\n- {match: {labels: {app: x}}, toQueue: red}\n- toQueue: blue";
    let output = mapped(mapping, &objects);
    assert_eq!(["red", "blue"].map(|name| quotas(&output, name)["general"]["cpu"].take()), ["6", "19"]);

    let output = mapped("- {match: {namespaces: [b]}, skip: true}\n- toQueue: red", &objects);
    assert_eq!(quotas(&output, "red")["general"]["cpu"], "20");
    output.says("The mapping sends nothing in namespace b to a queue");
}

#[test]
fn limits_with_scopes_add_up_and_go_to_the_queues_of_their_pods() {
    let objects = farm([
        priority_class("PriorityClass", "urgent", 1000),
        lone("a", "first", "plain-0", &urgent(asking(0))),
        of_class(quota("a", "high", json!({"cpu": "10"})), "urgent"),
    ]);
    let output = draft(&objects).says("the scope PriorityClass In (urgent)").says("only some pods have a limit on cpu");
    assert_eq!(quotas(&output, "a")["general"]["cpu"], "12500m");
    let output = mapped("- {match: {priorityClassName: urgent}, toQueue: high}\n- toQueue: rest", &objects);
    assert_eq!(["high", "rest"].map(|name| quotas(&output, name)["general"]["cpu"].take()), ["10", "2500m"]);
}

#[test]
fn a_limit_is_drafted_as_what_kueue_charges_for_it() {
    let class = json!({"name": "example.com/devices", "deviceClassNames": ["big", "small"]});
    let resources = json!({"excludeResourcePrefixes": ["example.com/nic"], "deviceClassMappings": [class]});
    let hard = json!({"cpu": "4", "memory": "8Gi", "requests.example.com/nic": "1", "big.deviceclass.resource.k8s.io/devices": "2",
        "small.deviceclass.resource.k8s.io/devices": "3", "other.deviceclass.resource.k8s.io/devices": "1"});
    let objects = farm([config_map(&configuration(json!({"resources": resources}))), quota("a", "q", hard)]);
    let output = offline(&format!("{DRAFT} --autoscales all"), &objects).run().exits(0);
    assert_eq!(quotas(&output, "a"), json!({"general": {"cpu": "4", "memory": "8Gi", "example.com/devices": "5"}}));
    output.says("No equivalent: other.deviceclass.resource.k8s.io/devices, requests.example.com/nic");
}

#[test]
fn a_file_of_nothing_but_quotas_is_enough() {
    let output = draft(&[quota("a", "q", json!({"cpu": "4"}))]).says("Not decided: nothing limited memory");
    assert_eq!(quotas(&output, "a")["general"]["cpu"], "4");
}

#[test]
fn a_draft_with_nothing_to_go_by_is_refused() {
    offline(DRAFT, &farm([])).run().exits(2).says("there is no ResourceQuota in namespace a, b");
    offline(&format!("{DRAFT} --target volcano"), &farm([])).run().exits(2).says("drafts for Kueue");
}

#[test]
fn the_draft_and_then_the_hint_are_followed_to_the_letter() {
    let hard = json!({"requests.cpu": "2", "memory": "8Gi", "pods": "5", "services": "3"});
    let cluster = own_cluster([namespace("a"), machine("h100", 0)]);
    let pods = cluster.create_all(["x", "y"].map(|name| pod("a", name).labelled("team", name)));
    cluster.create(using(
        quota("a", "q", hard),
        json!({"requests.cpu": "2", "memory": "2Gi", "pods": "2", "services": "0"}),
    ));
    let queues = cluster.read(&format!("{DRAFT} -n a")).exits(0).stdout;
    let snapshot = cluster.read("snapshot -n a").exits(0).stdout;
    assert_eq!(Importer::new(&format!("{DRAFT} -n a -f -")).stdin(snapshot).run().exits(0).stdout, queues);
    cluster.kubectl("apply -f -").stdin(queues).run().exits(0);
    let mapping = cluster.read("suggest --from resourcequota -n a").exits(0).stdout;
    let import = cluster.importer("import --mapping m.yaml --yes -o json").file("m.yaml", mapping).run();
    assert_eq!(Vec::from_iter(import.exits(0).codes()), [CONFLICT]);

    // The API server counts a pod that would only wait behind Kueue's gate.
    let gated = controllers::submitted(pod("a", "next"))
        .with("/spec/schedulingGates", json!([{"name": "kueue.x-k8s.io/admission"}]));
    let submit = || cluster.call("POST", "/api/v1/namespaces/a/pods?dryRun=All", &gated);
    eventually("the quota to refuse the pod", || submit().text().contains("exceeded quota"));
    let strict = format!("{VERIFY} --strict");
    let output = cluster.read(&strict).exits(1).says("a pod that should wait its turn cannot be created");
    paste(&cluster, &hinted(&output, CONFLICT)).exits(0);
    cluster.read(&strict).exits(0);
    cluster.assert_imported(&pods);
    assert_eq!(cluster.get("ResourceQuota", "a", "q")["spec"]["hard"], json!({"services": "3"}));
}

/// The pod `p` of 1 cpu and 1Gi, for a queue that has 4 cpu and 8Gi on its two flavors together.
fn queued(changes: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let queue = cluster_queue_with("main", json!({"cpu": "2", "memory": "4Gi"}));
    overlay(kueue_with([queue, pod("a", "p")]), changes)
}

#[test]
fn a_limit_is_warned_of_only_where_it_can_bind() {
    let limit = |key: &str, hard: &str, used: &str| using(quota("a", "q", json!({key: hard})), json!({key: used}));
    let only_jobs = config_map(&configuration(json!({"integrations": {"frameworks": ["batch/job"]}})));
    let in_cohort =
        |name: &str| cluster_queue_with(name, json!({"cpu": "2", "memory": "4Gi"})).with("/spec/cohortName", "all");
    let second = local_queue("a", "second", "other");
    let (refused, waiting) = (Some("its pods refused"), Some("(limit 4): a pod that should wait"));
    for (changes, expected) in [
        (vec![limit("cpu", "3", "1")], refused),
        (vec![limit("cpu", "4", "1")], waiting),
        (vec![limit("cpu", "4", "1"), only_jobs], None),
        (vec![limit("cpu", "5", "1")], None),
        // Pods that wait, or are in no queue, take their part of it.
        (vec![limit("cpu", "5", "3")], refused),
        (vec![quota("a", "q", json!({"cpu": "3"}))], refused),
        (vec![limit("limits.cpu", "7", "2")], refused),
        (vec![limit("limits.cpu", "9", "2")], None),
        (vec![limit("pods", "3", "1")], refused),
        (vec![limit("pods", "5", "1")], None),
        (vec![limit("requests.nvidia.com/gpu", "0", "0")], None),
        (vec![limit("services", "1", "1")], None),
        (vec![limit("cpu", "7", "1"), in_cohort("main"), in_cohort("other")], refused),
        (vec![limit("cpu", "9", "1"), in_cohort("main"), in_cohort("other"), second], None),
        (vec![of_class(limit("cpu", "1", "0"), "high")], None),
        (vec![of_class(limit("cpu", "1", "1"), "high")], Some("keep it, since it may be all that stops")),
        (vec![namespace("b"), quota("b", "q", json!({"cpu": "1"}))], None),
    ] {
        let output = offline(
            &format!("{CHECK} -n b --allow IntegrationOff"),
            &queued([namespace("b")].into_iter().chain(changes.clone())),
        )
        .run();
        assert_eq!(output.codes().contains(CONFLICT), expected.is_some(), "{changes:?} {output}");
        assert!(
            expected.is_none_or(|words| output.group(CONFLICT).to_string().contains(words)),
            "{changes:?} {output}"
        );
    }
    let objects = queued([limit("cpu", "3", "1")]);
    offline(&format!("{CHECK} --strict"), &objects).run().exits(1);
    offline(&format!("{CHECK} --strict --allow {CONFLICT}"), &objects).run().exits(0);
}

#[test]
fn a_limit_on_workloads_is_warned_of_before_it_stops_an_import() {
    let limit = |hard: &str| using(quota("a", "q", json!({WORKLOADS: hard})), json!({WORKLOADS: "0"}));
    let objects = |hard| queued([pod("a", "second"), limit(hard)]);
    assert!(offline(CHECK, &objects("3")).run().exits(0).codes().is_empty());
    assert_eq!(Vec::from_iter(offline(CHECK, &objects("2")).run().exits(0).codes()), ["WorkloadCountLimited"]);
    let cluster = own_cluster(objects("1"));
    let check = cluster.read(CHECK).exits(0);
    let pods = cluster.list("Pod", "a");
    cluster.run(IMPORT).exits(3).counts("imported", 1).says("exceeded quota");
    cluster.read(VERIFY).reports("WorkloadCountLimited").says("Kueue can make none for new work");
    paste(&cluster, &hinted(&check, "WorkloadCountLimited")).exits(0);
    cluster.set_status(&limit("1"), json!({"hard": null, "used": null}));
    eventually("the import to finish", || cluster.run(IMPORT).status == Some(0));
    cluster.assert_imported(&pods);
}

#[test]
fn an_admitted_owner_whose_pods_are_refused_is_named() {
    let owner = job("a", "train", 1).labelled(QUEUE_NAME, "q");
    let holder = workload("train", &owner).with("/status", admitted(json!({"cpu": "2"})));
    for (hard, pods, expected) in [("1", 0, Some("Stuck")), ("2", 0, Some("Paused")), ("3", 0, None), ("2", 1, None)] {
        let limit = using(quota("a", "q", json!({"cpu": hard})), json!({"cpu": "1"}));
        let objects = queued([owner.clone(), holder.clone(), limit].into_iter().chain(pods_of(&owner, pods)));
        let stalls = offline("status -n a -o json", &objects).run().exits(0).json()["notStarted"].take();
        assert_eq!(stalls[0]["code"].as_str(), expected, "{stalls:#}");
        assert!(expected.is_none() || stalls[0]["message"].text().contains("ResourceQuota a/q refuses its next pod"));
    }
}

#[test]
fn a_role_that_may_not_list_them_is_told_so() {
    let cluster = Cluster::holding(Api::Kueue, queued([]));
    cluster.read(CHECK).exits(0).never_says("ResourceQuota");
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| request.lists("resourcequotas"));
    assert_not_checked(&proxy.run(&format!("{CHECK} --strict")).exits(0), "resourcequotas could not be read");
    proxy.run(&format!("{DRAFT} -n a")).exits(2).says("the right to list resourcequotas");
}
