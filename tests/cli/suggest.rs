//! `suggest`: a mapping, queues and owner patches drafted from what runs.

use crate::common::*;

/// Two teams on two kinds of GPU node and a plain one, with no queues at all.
pub fn unqueued() -> Vec<Value> {
    let gpu_node = |name: &str| {
        object("Node", "", name)
            .labelled("nvidia.com/gpu.product", name)
            .labelled("kubernetes.io/hostname", name)
            .with("/status/allocatable", json!({GPU: "8"}))
    };
    let running = |namespace, name: &str, team, node, gpus: &str| {
        let requests = json!({"cpu": "2", "memory": "4Gi"}).merged(json!({GPU: (gpus != "0").then_some(gpus)}));
        pod(namespace, name)
            .with("/metadata/labels", json!({"team": team, "pod": name}))
            .on_node(node)
            .requesting(requests)
    };
    vec![
        namespace("a"),
        namespace("b"),
        gpu_node("a100"),
        gpu_node("h100"),
        object("Node", "", "plain"),
        running("a", "train-0", "vision", "h100", "4"),
        running("a", "train-1", "vision", "h100", "4"),
        running("a", "tune", "speech", "a100", "1"),
        running("b", "etl", "speech", "plain", "0"),
        // Values that YAML 1.1 would read as a boolean and a number, and that are no queue names.
        running("b", "eval", "on", "a100", "1"),
        running("b", "old", "1.10", "a100", "1"),
        running("b", "shout", "ML_Ops", "a100", "1"),
        running("b", "stray", "none", "plain", "0").merged(json!({"metadata": {"labels": null}})),
    ]
}

fn suggest(flags: &str, objects: &[Value]) -> String {
    let text = offline(&format!("suggest {flags}"), objects).run().exits(0).stdout;
    assert!(text.contains('#'), "nothing is explained in\n{text}");
    text
}

fn check_suggestion(objects: &[Value], flags: &str) -> Output {
    offline(&format!("check --mapping mapping.yaml -f queues.yaml -o json {flags}"), objects)
        .file("mapping.yaml", suggest(flags, objects))
        .file("queues.yaml", suggest(&format!("--queues {flags}"), objects))
        .run()
}

#[test]
fn the_label_whose_values_name_queues_is_preferred() {
    let labelled =
        |name, queue| pod("a", name).with("/metadata/labels", json!({"app": "trainer", "team": name, "pool": queue}));
    let objects = kueue_with([local_queue("a", "serve", "main"), labelled("one", "q"), labelled("two", "serve")]);
    let output = offline("check --mapping mapping.yaml -o json", &objects)
        .file("mapping.yaml", suggest("", &objects))
        .run()
        .exits(0);
    assert_eq!(["one", "two"].map(|name| output.pod(name)["localQueue"].take()), ["q", "serve"]);
}

#[test]
fn suggested_queues_fit_what_runs_and_tell_gpus_apart() {
    let output = check_suggestion(&unqueued(), "").exits(0).counts("failed", 0).counts("total", 8);
    assert!(!output.codes().contains("OverQuota"), "{output}");
    let [h100, a100] = ["train-0", "tune"].map(|name| output.pod(name)["flavors"][GPU].take());
    assert!(h100.is_string() && a100.is_string() && h100 != a100, "{output}");
}

#[test]
fn suggested_queues_never_preempt_and_none_is_named_default() {
    let objects = [namespace("default"), node("h100"), pod("default", "p").labelled("queue", "default")];
    check_suggestion(&objects, "").exits(0).counts("importable", 1);
    for manifest in documents(&suggest("--queues", &objects)) {
        assert!(manifest.kind() != "LocalQueue" || manifest.name() != "default");
        let policies = &manifest["spec"]["preemption"];
        assert!(
            ["withinClusterQueue", "reclaimWithinCohort"]
                .iter()
                .all(|key| ["", "Never"].contains(&policies[key].text()))
        );
    }
}

#[test]
fn headroom_is_added_to_what_runs() {
    let objects = [namespace("a"), node("h100"), pod("a", "p").requesting(json!({"cpu": "100"}))];
    for (flag, cpu) in [("", 125_000), ("--headroom 0", 100_000), ("--headroom 50%", 150_000)] {
        let manifests = documents(&suggest(&format!("--queues {flag}"), &objects));
        let queue = manifests.iter().find(|manifest| manifest.kind() == "ClusterQueue").unwrap();
        let quota = named(&queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"], "cpu");
        assert_eq!(milli(&quota["nominalQuota"]), cpu, "{flag}");
    }
}

#[test]
fn owner_patches_label_the_templates_and_say_that_pods_restart() {
    let web = app("Deployment", "a", "web");
    let set = app("ReplicaSet", "a", "web-5d4f").owned_by(&web);
    let db = app("StatefulSet", "a", "db");
    let objects = kueue_with([vec![web.clone(), set.clone(), db.clone()], pods_of(&set, 2), pods_of(&db, 1)].concat());
    let cluster = Cluster::holding(Api::Kueue, objects);
    cluster.read(CHECK).reports("ReplacementsEscape");
    let patches = cluster.read("suggest --owners -n a").exits(0).stdout;
    assert!(patches.to_lowercase().contains("restart"), "{patches}");
    cluster
        .kubectl("apply --server-side --field-manager=pod-importer -f patches")
        .file("patches", patches)
        .run()
        .exits(0);
    for owner in [web, db] {
        let template = cluster.reload(&owner)["spec"]["template"].take();
        assert_eq!([QUEUE_NAME, "app"].map(|key| template.label(key)), [Some("q"), Some(owner.name())]);
    }
    assert!(cluster.read(CHECK).exits(0).codes().is_empty());
}
