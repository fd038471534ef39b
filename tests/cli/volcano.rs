//! Volcano as the target, with its CRDs alone.

use crate::common::*;

fn p() -> Value {
    pod("a", "p")
}

fn child(name: &str, parent: &str) -> Value {
    volcano_queue(name).with("/spec/parent", parent)
}

#[track_caller]
fn error(code: &str, culprit: &str, changes: impl IntoIterator<Item = Value>) -> Cluster {
    let objects = overlay(volcano_with([p()]), changes);
    let (cluster, check) = held_back(Api::Volcano, &objects, code, "error");
    assert_blames(&check, code, culprit);
    cluster
}

#[test]
fn end_to_end() {
    let capped = volcano_queue("q").with("/spec/capability/cpu", "10");
    let sidecar = container("sidecar", json!({"cpu": "200m"})).with("/restartPolicy", "Always");
    let objects = volcano_with([
        capped,
        priority_class("PriorityClass", "batch", 100),
        p().merged(json!({"spec": {"priorityClassName": "batch", "priority": 100, "initContainers": [sidecar]}})),
        pod("a", "second").annotated("scheduling.volcano.sh/queue-name", "q").annotated("note", "kept"),
    ]);
    let (cluster, check) = check_both_ways(Api::Volcano, &objects, "");
    let check = check.exits(0).counts("importable", 2);
    assert_eq!(check.pod("p")["clusterQueue"], "q");
    let row = quota_row(&check.json()["quota"], "", "cpu");
    assert_eq!(["nominal", "used", "adding"].map(|key| milli(&row[key])), [10_000, 0, 2200]);
    assert_eq!(quota_row(&check.json()["quota"], "", "memory")["nominal"], Value::Null);

    let pods = cluster.list("Pod", "a");
    let proxy = Proxy::new(&cluster);
    let run = proxy.run(IMPORT).exits(0).counts("imported", 2).run_id();
    assert_eq!(proxy.writes().len(), 4);
    cluster.assert_imported(&pods);
    let now = cluster.pod("a", "p");
    assert_eq!(now.annotation("scheduling.volcano.sh/queue-name"), Some("q"));
    assert_eq!(now["metadata"]["labels"], json!({"queue": "q"}));
    let group = cluster.get("PodGroup", "a", now.annotation(POD_GROUP).unwrap());
    assert_eq!(group.label(RUN), Some(&*run));
    let spec = &group["spec"];
    assert_eq!(json!([spec["queue"], spec["minMember"], spec["priorityClassName"]]), json!(["q", 1, "batch"]));
    assert_eq!(["cpu", "memory"].map(|key| milli(&spec["minResources"][key])), [1200, 1000 << 30]);

    let again = cluster.read(IMPORT).exits(0).counts("alreadyImported", 2);
    let snapshot = cluster.read("snapshot -A").exits(0).stdout;
    assert_same_verdicts(&Importer::new(&format!("{CHECK} -f -")).stdin(snapshot).run(), &again);
    cluster.read(&format!("{VERIFY} --strict")).exits(0).counts("alreadyImported", 2);
    proxy.run(VOLCANO_UNDO).exits(0).counts("undone", 2);
    cluster.assert_restored(&pods);
}

#[test]
fn a_missing_queue_or_ancestor_is_refused() {
    error("QueueNotFound", "absent", [p().labelled("queue", "absent")]);
    error("QueueNotFound", "absent", [child("middle", "absent"), child("q", "middle")]);
}

#[test]
fn the_root_and_a_queue_with_children_are_refused() {
    error("QueueNotLeaf", "root", [p().labelled("queue", "root")]);
    error("QueueNotLeaf", "q", [child("below", "q")]);
    let only_root = [namespace("a"), volcano_queue("root"), p().labelled("queue", "root")];
    offline(CHECK, &only_root).run().exits(1).gives("p", "QueueNotLeaf");
}

#[test]
fn queues_that_are_each_others_parent_are_refused() {
    let objects = volcano_with([child("one", "two"), child("two", "one"), child("q", "one"), p()]);
    offline(CHECK, &objects).run().exits(1).counts("failed", 1);
}

#[test]
fn a_queue_that_is_not_open_is_refused_and_that_cannot_be_allowed() {
    for state in ["Closed", "Closing", "Unknown"] {
        let cluster = error("QueueClosed", "q", [volcano_queue("q").with("/status/state", state)]);
        cluster.read(&format!("{IMPORT} --allow QueueClosed")).exits(1);
    }
}

#[test]
fn a_queue_with_no_state_yet_is_open_only_on_paper() {
    let proposed = volcano_queue("q").merged(json!({"metadata": {"uid": null}, "status": null}));
    let objects = [namespace("a"), volcano_queue("root"), proposed, p()];
    offline(CHECK, &objects).run().exits(0);
    Cluster::holding(Api::Volcano, objects).read(IMPORT).exits(1).gives("p", "QueueClosed");
}

#[test]
fn a_pod_of_another_pod_group_is_never_moved() {
    let objects = volcano_with([
        volcano_queue("other"),
        pod_group("a", "theirs", "other", "Running"),
        p().annotated(POD_GROUP, "theirs"),
    ]);
    let (cluster, _) = held_back(Api::Volcano, &objects, "AlreadyManaged", "skip");
    cluster.read(VOLCANO_UNDO).exits(0).counts("undone", 0);
}

#[test]
fn a_pod_that_volcano_is_about_to_group_or_cannot_count_is_left() {
    let unbound =
        pod("a", "unbound").merged(json!({"spec": {"nodeName": null}})).with("/status", json!({"phase": "Pending"}));
    let objects = volcano_with([p().with("/spec/schedulerName", "volcano"), unbound]);
    offline(CHECK, &objects).run().exits(0).counts("skipped", 2).gives("unbound", "NotScheduled");
}

fn scheduler(actions: &str) -> [Value; 2] {
    let config =
        format!("actions: \"{actions}\"\ntiers:\n- plugins:\n  - name: gang\n- plugins:\n  - name: capacity\n");
    let map = object("ConfigMap", "volcano-system", "volcano-scheduler-configmap")
        .with("/data/volcano-scheduler.conf", config);
    [namespace("volcano-system"), map]
}

/// A reclaimable queue that deserves this much, holds 1 cpu already, and gets 1 more.
fn reclaimable(deserved: &str) -> Vec<Value> {
    let queue = volcano_queue("q")
        .merged(json!({"spec": {"reclaimable": true, "deserved": {"cpu": deserved, "memory": "1Ti"}}}));
    let queue = queue.with("/status/allocated/cpu", "1");
    let native = pod("a", "native").annotated(POD_GROUP, "native");
    volcano_with([queue, volcano_queue("peer"), pod_group("a", "native", "q", "Running"), native, p()])
}

#[test]
fn passing_the_share_of_a_reclaimable_queue_is_preemptible() {
    let evicting = overlay(reclaimable("1500m"), scheduler("enqueue, allocate, reclaim, backfill"));
    let (cluster, _) = held_back(Api::Volcano, &evicting, "Preemptible", "error");
    let pod = cluster.pod("a", "p");
    cluster.run(&format!("{IMPORT} --allow Preemptible")).exits(0);
    cluster.assert_imported(&[pod]);

    let check = |objects: Vec<Value>| offline(CHECK, &objects).run();
    // With the scheduler's configuration unknown, reclaim may be on.
    check(reclaimable("1500m")).exits(1).gives("p", "Preemptible");
    check(overlay(reclaimable("1500m"), scheduler("enqueue, allocate, backfill"))).exits(0);
    check(overlay(reclaimable("2"), scheduler("enqueue, allocate, reclaim"))).exits(0);
    // Shielding the new pod only moves the danger to those that the queue has.
    check(overlay(evicting, [p().annotated("volcano.sh/preemptable", "false")])).exits(1).gives("p", "Preemptible");
}

#[test]
fn passing_the_capability_is_a_warning() {
    let objects = volcano_with([volcano_queue("q").with("/spec/capability/cpu", "500m"), p()]);
    offline(CHECK, &objects).run().exits(0).reports("OverQuota").counts("importable", 1);
}

#[test]
fn flags_that_are_kueues_are_usage_errors() {
    let cluster = Cluster::holding(Api::Volcano, volcano_with([p()]));
    for (flag, value) in
        [("--jobs", ""), ("--kueue-config", "kueue.yaml"), ("--exclude-resource-prefixes", "example.com")]
    {
        let command = cluster
            .importer(&format!("{IMPORT} {flag} {value}"))
            .file("kueue.yaml", configuration(json!({})).to_string());
        cluster.unchanged_by(|| command.run()).exits(2).says(flag);
    }
    cluster.read(&format!("{IMPORT} --target kueue")).exits(2).says("Kueue");
}

#[test]
fn with_both_in_the_files_kueue_is_the_default() {
    let objects = overlay(kueue_with([p()]), volcano_basics());
    let queue = |flag| offline(&format!("{CHECK} {flag}"), &objects).run().exits(0).pod("p")["clusterQueue"].take();
    assert_eq!([queue(""), queue("--target volcano")], ["main", "q"]);
}

#[test]
fn verify_finds_pods_that_are_not_counted() {
    let cluster = Cluster::volcano();
    let pods = cluster.add_pods("a", 2);
    cluster.run(IMPORT).exits(0);
    cluster.create(pod("a", "outside"));
    assert_warns(&cluster.read(VERIFY).exits(0), "outside", "Unmanaged");
    let group = cluster.get("PodGroup", "a", cluster.reload(&pods[0]).annotation(POD_GROUP).unwrap());
    cluster.delete(&group);
    let output = cluster.read(&format!("{VERIFY} --strict --allow Unmanaged")).exits(1);
    assert_eq!(["p0", "p1"].map(|name| output.pod(name)["outcome"].take()), ["failed", "alreadyImported"]);
}

#[test]
fn the_kuscia_sample_works_for_both_targets() {
    for api in [Api::Kueue, Api::Volcano] {
        let queues = ["alice", "kuscia"];
        let cluster = Cluster::holding(
            api,
            match api {
                Api::Volcano => volcano_with(queues.map(volcano_queue)),
                _ => kueue_with(queues.map(|name| local_queue("a", name, "main"))),
            },
        );
        let task = |name, initiator| {
            pod("a", name)
                .labelled("kuscia.secretflow/controller", "kusciatask")
                .annotated("kuscia.secretflow/initiator", initiator)
        };
        let pods = cluster.create_all([
            task("psi-0", "alice"),
            task("psi-1", "bob"),
            pod("a", "other").annotated("kuscia.secretflow/initiator", "alice"),
        ]);
        let import = cluster.importer("import -n a --yes -o json --mapping").arg(repo("mapping-samples/kuscia.yaml"));
        import.run().exits(0).gives("other", "SkippedByRule");
        cluster.assert_imported(&pods[..2]);
        cluster.assert_restored(&pods[2..]);
        for (pod, queue) in pods.iter().zip(queues) {
            let now = cluster.reload(pod);
            let holder =
                now.annotation(POD_GROUP).map(|name| cluster.get("PodGroup", "a", name)["spec"]["queue"].take());
            assert_eq!(holder.unwrap_or_else(|| now.label(QUEUE_NAME).into()), queue);
        }
    }
}
