//! `explain`: each step from a pod to its verdict.

use crate::common::*;

/// The sentences and the rows of a section, each as one line.
#[track_caller]
fn section(output: &Output, title: &str) -> Vec<String> {
    let json = output.json();
    let found = json["sections"].items().iter().find(|section| section["title"].text().starts_with(title));
    let found = found.unwrap_or_else(|| panic!("no {title} in {output}"));
    let row = |cells: &Value| Vec::from_iter(cells.items().iter().map(Value::text)).join(" | ");
    found["lines"].items().iter().map(|line| line.text().into()).chain(found["rows"].items().iter().map(row)).collect()
}

#[test]
fn each_rule_that_was_tried_says_why_it_did_not_match() {
    let rules = "- {match: {namespaces: [b]}, skip: true}
- {match: {labels: {team: x}}, skip: true}
- {match: {annotations: {token: x}}, skip: true}
- {match: {selector: '!queue'}, skip: true}
- {match: {priorityClassName: high}, skip: true}
- {match: {ownerKind: Job}, skip: true}
- {match: {resources: [nvidia.com/gpu]}, skip: true}
- toQueueFromLabel: team
- toQueueFromLabel: queue
- skip: true";
    let objects = kueue_with([pod("a", "p").annotated("token", "s3cret")]);
    let output = offline("explain a/p --mapping m.yaml -o json", &objects).file("m.yaml", rules).run().exits(0);
    let whys =
        ["namespace a", "team=x", "token=x", "!queue", "not high", "no Job", GPU, "no label team", "matches: queue q"];
    let tried = section(&output, "Rule");
    assert_eq!(tried.len(), whys.len());
    assert!(tried.iter().zip(whys).all(|(line, why)| line.ends_with(why)), "{tried:#?}");
    output.never_says("s3cret");
}

#[test]
fn each_flavor_says_why_it_was_taken_or_passed_over() {
    let like_h100 = |name| flavor(name).with("/spec/nodeLabels/gpu", "h100");
    let tainted = like_h100("tainted").with("/spec/nodeTaints", json!([{"key": "x", "effect": "NoSchedule"}]));
    let names = ["a100", "any", "tainted", "empty", "h100", "twin"];
    let group =
        resource_group(&names, json!({"cpu": "8", "memory": "8Gi"})).with("/flavors/3/resources/0/nominalQuota", 0);
    let more = [object("ResourceFlavor", "", "any"), tainted, like_h100("empty"), like_h100("twin"), pod("a", "p")];
    let objects = overlay(kueue_with(more), [cluster_queue("main").with("/spec/resourceGroups", json!([group]))]);
    let output = offline("explain p --queuelabel queue -o json", &objects).run().exits(0);
    let results = [
        "passed over: it is for nodes with gpu=a100, and node h100 has gpu=h100",
        "passed over: h100 fits the node too, and has more nodeLabels",
        "passed over: the pod does not tolerate its nodeTaints",
        "passed over: it has no quota for some of what the pod asks for",
        "taken: node h100 has gpu=h100",
        "passed over: h100 fits as well, and comes first",
    ];
    let expected = names.iter().zip(results).map(|(name, result)| format!("{name} | cpu, memory | {result}"));
    assert_eq!(section(&output, "Flavors"), Vec::from_iter(expected));
}

#[test]
fn the_arithmetic_ends_in_what_the_import_then_charges() {
    let sidecar = container("proxy", json!({"cpu": "500m"})).with("/restartPolicy", "Always");
    let complex = pod("a", "p")
        .requesting(json!({"cpu": "1", "example.com/mig": "2", "rdma/ib": "1"}))
        .with("/spec/initContainers", json!([sidecar, container("fetch", json!({"cpu": "2"}))]))
        .with("/spec/containers/0/env", json!([{"name": "TOKEN", "value": "s3cret"}]));
    let resources = json!({"excludeResourcePrefixes": ["rdma/"],
        "transformations": [{"input": "example.com/mig", "strategy": "Replace", "outputs": {GPU: "0.5"}}]});
    let queue = cluster_queue_with("main", json!({"cpu": "8", GPU: "8", "pods": "8"}));
    let config = config_map(&configuration(json!({"resources": resources})));
    let cluster = Cluster::holding(Api::Kueue, kueue_with([queue, config, complex]));
    let before = cluster.read("explain p -n a --queuelabel queue -o json").exits(0).never_says("s3cret");
    // The columns are cpu, example.com/mig, nvidia.com/gpu, pods and rdma/ib.
    let terms = [
        "+ container main | 1 | 2 |  |  | 1",
        "+ sidecar proxy | 500m |  |  |  | ",
        "or, where more, init container fetch and the sidecars before it | 2 |  |  |  | ",
        "= requests | 2500m | 2 |  |  | 1",
        "- excluded from quota |  |  |  |  | 1",
        "- Kueue's transformation of example.com/mig |  | 2 |  |  | ",
        "+ Kueue's transformation of example.com/mig |  |  | 1 |  | ",
        "+ the pod itself |  |  |  | 1 | ",
        "= charge | 2500m |  | 1 | 1 | ",
    ];
    assert_eq!(section(&before, "Charge"), terms);

    cluster.run(IMPORT).exits(0);
    let workload = cluster.workloads().remove(0);
    assert_eq!(
        amounts(&assignments(&workload)[0]["resourceUsage"]),
        amounts(&json!({"cpu": "2.5", GPU: 1, "pods": 1}))
    );
    let after = cluster.read("explain pod/p -n a -o json").exits(0).says(workload.name());
    assert_eq!(after.json()["pod"]["outcome"], "alreadyImported");
    assert_eq!(section(&after, "Charge").last().unwrap(), "its Workload holds for it | 2500m |  | 1 | 1 | ");
}

#[test]
fn all_that_could_stop_a_jobs_pod_is_listed_before_and_after_its_import() {
    let policy = json!({"cohortName": "all", "preemption": {"withinClusterQueue": "LowerPriority"}});
    let lender = json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}});
    let queues =
        [("main", policy), ("lender", lender)].map(|(name, spec)| cluster_queue(name).merged(json!({"spec": spec})));
    let cluster = Cluster::holding(Api::Kueue, kueue_with(queues));
    let train = cluster.create(job("a", "train", 2).labelled("kueue.x-k8s.io/max-exec-time-seconds", "600"));
    cluster.create_all(pods_of(&train, 2));
    let dangers = |flags: &str| {
        section(&cluster.read(&format!("explain a/train-0 {flags} -o json")), "What could stop it").join("\n")
    };

    let outside = dangers("");
    assert!(outside.contains(&format!("Job a/train gets the label {QUEUE_NAME}")) && !outside.contains("HoldAndDrain"));
    let alone = dangers("--queuelabel queue");
    assert!(
        alone.starts_with("Kueue deletes the pod if:\n- the pod is resized") && !alone.contains("parallelism"),
        "{alone}"
    );
    let before = dangers("--queuelabel queue --jobs");
    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    for listed in [before, dangers("")] {
        for cause in ["parallelism", "HoldAndDrain", "above 0", "when lender wants", "still runs", "waitForPodsReady"] {
            assert!(listed.contains(cause), "{cause} in {listed}");
        }
        assert!(listed.starts_with("Kueue suspends Job a/train, and so deletes all its pods, if:"), "{listed}");
    }
}

#[test]
fn a_pod_with_an_error_gets_its_hint_and_one_that_is_not_found_the_nearest_name() {
    let ended = pod("a", "done").with("/status/phase", "Succeeded");
    let objects = kueue_with([pod("a", "trainer").labelled("queue", "absent"), pod("a", "p"), pod("b", "p"), ended]);
    let explain = |args: &str| offline(&format!("explain {args} --queuelabel queue"), &objects).run();
    explain("trainer").exits(1).says("LocalQueueNotFound").says("LocalQueue a/absent does not exist");
    explain("trainr").exits(2).says("did you mean trainer?");
    explain("p").exits(2).says("choose one with -n");
    explain("done").exits(2).says("has ended");
    explain("a/p -o markdown").exits(0).says("| FLAVOR | FOR | RESULT |");
}

#[test]
fn volcano_is_explained_too() {
    let reclaimable = volcano_queue("q").with("/spec/reclaimable", true);
    let output = offline("explain p --queuelabel queue -o json", &volcano_with([pod("a", "p"), reclaimable])).run();
    assert_eq!(section(&output, "Queue"), ["The pod counts against queue q, under root."]);
    assert_eq!(section(&output, "Charge").last().unwrap(), "its PodGroup reserves | 1 | 1Gi");
    assert!(section(&output, "What could stop it")[1].contains("past its share"));
}
