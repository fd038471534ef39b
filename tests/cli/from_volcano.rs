//! Pods that Volcano runs, going into Kueue: mappings by PodGroup, gangs, and eviction by both.

use crate::common::*;
use crate::support::safety::{endangered, survivors};

pub const SHIELD: &str = "volcano.sh/preemptable";
const SHIPPED: &str = "enqueue, allocate, backfill";

/// A pod that Volcano has placed.
pub fn tied(namespace: &str, name: &str, group: &str) -> Value {
    pod(namespace, name).annotated(POD_GROUP, group).with("/spec/schedulerName", "volcano")
}

/// As Volcano's job controller makes it, with a name for its PodGroup that no label can hold.
pub fn task(namespace: &str, name: &str) -> Value {
    let job = json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "train", "uid": "train", "controller": true});
    tied(namespace, name, GANG).labelled("volcano.sh/job-name", "train").with("/metadata/ownerReferences", json!([job]))
}

const GANG: &str = "pretraining-of-a-rather-large-model-0b5c8a52-7d1e-4c53-9d57-3f2f6f1f8e11";

/// A PodGroup, and then its three pods. The two workers are alike, but run on different flavors.
pub fn gang(namespace: &str) -> Vec<Value> {
    vec![
        pod_group(namespace, GANG, "batch", "Running").with("/spec/minMember", 3),
        task(namespace, "master").requesting(json!({"cpu": "2", "memory": "1Gi"})),
        task(namespace, "worker-0"),
        task(namespace, "worker-1").on_node("a100"),
    ]
}

/// Volcano's configuration and its queue `batch`, which can be reclaimed from.
pub fn volcano(actions: &str) -> Vec<Value> {
    let config = object("ConfigMap", "volcano-system", "volcano-scheduler-configmap")
        .with("/data/volcano-scheduler.conf", format!("actions: {actions}"));
    vec![namespace("volcano-system"), config, volcano_queue("batch").with("/spec/reclaimable", true)]
}

pub fn install_volcano(cluster: &Cluster) {
    let mut crds = Api::Volcano.crds();
    crds.retain(|crd| crd.name().ends_with("scheduling.volcano.sh"));
    cluster.plane().install(crds);
}

fn both(actions: &str) -> Cluster {
    let cluster = Cluster::private(Api::Kueue, &[]);
    install_volcano(&cluster);
    cluster.create_all([kueue_basics(), volcano(actions)].concat());
    cluster
}

fn world(actions: &str, changes: impl IntoIterator<Item = Value>) -> Vec<Value> {
    overlay([kueue_basics(), volcano(actions)].concat(), changes)
}

fn lone() -> Vec<Value> {
    vec![pod_group("a", "solo", "batch", "Running"), tied("a", "p", "solo")]
}

fn units(output: &Output) -> Vec<Value> {
    output.json()["pods"].items().iter().map(|pod| pod["unit"].clone()).collect()
}

#[test]
fn a_mapping_goes_by_the_queue_of_the_pod_group() {
    let objects = world(
        SHIPPED,
        [
            local_queue("a", "batch", "main"),
            local_queue("a", "rest", "main"),
            pod_group("a", "urgent", "express", "Running"),
            tied("a", "matched", "urgent"),
            pod("a", "plain"),
            tied("a", "lost", "absent"),
        ]
        .into_iter()
        .chain(lone()),
    );
    let rules = "- {match: {podGroupQueues: [express]}, toQueue: q}\n- toQueueFromPodGroup: true\n- toQueue: rest";
    let run = |args: &str| offline(&format!("{args} -n a --mapping m.yaml"), &objects).file("m.yaml", rules).run();
    let check = run("check -o json").exits(1).gives("lost", "NoMapping");
    assert_eq!(["matched", "p", "plain"].map(|name| check.pod(name)["localQueue"].clone()), ["q", "batch", "rest"]);
    run("explain p").says("passed over: the pod's PodGroup is in queue batch").says("matches: queue batch");
}

#[test]
fn only_a_pod_group_whose_pods_need_each_other_is_a_gang() {
    let check = |changes: Vec<Value>, flags: &str| {
        offline(&format!("{CHECK} {flags}"), &world(SHIPPED, overlay(gang("a"), changes))).run()
    };
    let whole = check(vec![], "").exits(0).counts("importable", 3).reports("MemberLossEvicts");
    assert!(units(&whole).iter().all(|unit| unit.is_string() && *unit == units(&whole)[0]));
    assert!(!whole.codes().contains("SplitsGang"));
    assert_eq!(whole.json()["version"], 2);
    assert_blames(&whole, "ReplacementsEscape", "starts outside Kueue");
    let defaulting = check(vec![local_queue("a", "default", "main")], "");
    assert_blames(&defaulting, "ReplacementsEscape", "gets a Workload of its own");

    let replicas = gang("a").remove(0).with("/spec/minMember", 1);
    for apart in [check(vec![replicas], ""), check(vec![], "--allow SplitsGang")] {
        let apart = apart.exits(0).counts("importable", 3);
        assert_eq!((units(&apart), &apart.json()["version"]), (vec![Value::Null; 3], &json!(1)));
    }
}

#[test]
fn a_gang_goes_in_whole_or_not_at_all() {
    let worker = || task("a", "worker-0");
    let pending = worker().merged(json!({"spec": {"nodeName": null}, "status": {"phase": "Pending"}}));
    for (change, code) in [
        (worker().labelled("queue", "other"), "QueueConflict"),
        (worker().merged(json!({"metadata": {"labels": {"queue": null}}})), "GroupIncomplete"),
        (pending, "GroupIncomplete"),
        (worker().requesting(json!({"example.com/fpga": "1"})), "ResourceNotCovered"),
        (worker().labelled("kueue.x-k8s.io/max-exec-time-seconds", "60"), "Unsupported"),
    ] {
        let objects = world(SHIPPED, overlay(gang("a"), [change, local_queue("a", "other", "main")]));
        offline(CHECK, &objects).run().exits(1).counts("importable", 0).gives("master", code);
    }
}

#[test]
fn a_pod_is_refused_only_where_no_shield_can_keep_volcano_off() {
    let owner = job("a", "j", 1);
    let of_job = |pod: Value| vec![lone().remove(0), owner.clone(), pod.owned_by(&owner)];
    let (bare, shielded) = (tied("a", "p", "solo"), tied("a", "p", "solo").labelled(SHIELD, "false"));
    let unreclaimable = [of_job(bare.clone()), vec![volcano_queue("batch")]].concat();
    for (actions, objects, is_refused) in [
        ("allocate, preempt, reclaim", lone(), false),
        ("allocate, shuffle", lone(), true),
        (SHIPPED, of_job(bare.clone()), false),
        ("reclaim", of_job(bare.clone()), true),
        ("reclaim", unreclaimable.clone(), false),
        ("preempt", unreclaimable, true),
        ("preempt", of_job(shielded.clone()), false),
        ("preempt", of_job(shielded.annotated(SHIELD, "true")), true),
    ] {
        let check = offline(&format!("{CHECK} --jobs --allow EvictableByVolcano"), &world(actions, objects)).run();
        assert_eq!(check.pod("p")["code"] == "EvictableByVolcano", is_refused, "{actions}: {check}");
        check.exits(is_refused.into());
    }
}

#[test]
fn a_pod_is_shielded_until_undone_and_verify_sees_one_that_is_not() {
    let cluster = both("allocate, reclaim");
    let pods = cluster.create_all([lone(), vec![tied("a", "willing", "solo").annotated(SHIELD, "true")]].concat());
    let pods = [&pods[1..], &[cluster.create(pod("a", "plain"))]].concat();
    let import = Proxy::new(&cluster).run(&format!("{IMPORT} --strict")).exits(0).counts("imported", 3);
    assert_blames(&import, "TiedToVolcano", "queue batch");
    cluster.assert_imported(&pods);
    let shield = |name| cluster.pod("a", name).annotation(SHIELD).map(String::from);
    assert_eq!(["p", "willing", "plain"].map(shield), [Some("false".into()), Some("false".into()), None]);
    assert_warns(&cluster.read(&format!("{VERIFY} --strict")).exits(0), "p", "TiedToVolcano");

    cluster.patch(&pods[0], json!({"metadata": {"annotations": {SHIELD: null}}}));
    let verify = cluster.read(VERIFY).exits(1).gives("p", "EvictableByVolcano").counts("failed", 1);
    let snapshot = cluster.read("snapshot -A").exits(0).stdout;
    assert_same_verdicts(&Importer::new(&format!("{VERIFY} -f -")).stdin(snapshot).run(), &verify);
    cluster.read(&format!("{VERIFY} --allow EvictableByVolcano")).exits(0);
    paste(&cluster, &remedies(&verify, "EvictableByVolcano")[0]).exits(0);
    cluster.read(VERIFY).exits(0);

    cluster.run(UNDO).exits(0).counts("undone", 3);
    cluster.assert_restored(&pods);

    // A role that knows nothing of Volcano still imports, and takes the path that is safe either way.
    let kinds = ["pods", "namespaces", "nodes", "clusterqueues", "localqueues", "resourceflavors", "workloads"];
    cluster.grant("old", &["*"], &[&kinds[..], &["workloads/status"]].concat());
    assert_not_checked(&cluster.run(&format!("{IMPORT} --as old")).exits(0), "podgroup that was not seen");
    assert_eq!(shield("p").as_deref(), Some("false"));
}

#[test]
fn a_gang_is_one_workload_that_a_replacement_can_join() {
    let cluster = both(SHIPPED);
    let mut pods = cluster.create_all(gang("a")).split_off(1);
    let ended = cluster.create(task("a", "setup").with("/status", json!({"phase": "Succeeded"})));
    let check = cluster.read(CHECK).exits(0);
    let snapshot = cluster.read("snapshot -A").exits(0).stdout;
    assert_same_verdicts(&Importer::new(&format!("{CHECK} -f -")).stdin(snapshot).run(), &check);

    let import_plan = |plan: &str| cluster.importer("import --plan p.json --yes -o json").file("p.json", plan).run();
    import_plan(&check.stdout).exits(0).counts("imported", 3);
    cluster.assert_imported(&pods);
    cluster.assert_restored(&[ended]);
    let [workload] = &cluster.workloads()[..] else { panic!("{:#?}", cluster.workloads()) };
    let charge = |set: &Value| (set["flavors"]["cpu"].text().to_owned(), milli(&set["resourceUsage"]["cpu"]));
    let charges = std::collections::BTreeSet::from_iter(assignments(workload).iter().map(charge));
    assert_eq!(charges, [("a100".into(), 1000), ("h100".into(), 1000), ("h100".into(), 2000)].into());
    cluster.read(IMPORT).exits(0).counts("alreadyImported", 3);
    cluster.read(VERIFY).exits(0).counts("alreadyImported", 3);

    // Kueue counts a member until it has gone, and would delete one more.
    cluster.patch(&pods[2], json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    cluster.delete(&pods[2]);
    let successor = cluster.create(task("a", "worker-2").on_node("a100"));
    cluster.read(IMPORT).exits(1).gives("worker-2", "WorkloadConflict");
    cluster.patch(&pods[2], json!({"metadata": {"finalizers": null}}));
    pods[2] = successor;
    let surplus = cluster.create(task("a", "worker-3").on_node("a100"));
    cluster.read(IMPORT).exits(1).counts("imported", 0).gives("worker-3", "WorkloadConflict");
    cluster.delete(&surplus);

    Proxy::new(&cluster).run(IMPORT).exits(0).counts("imported", 1).counts("alreadyImported", 2);
    assert_eq!(cluster.pod("a", "worker-2").label(GROUP_NAME), Some(workload.name()));
    assert_eq!((cluster.workloads().len(), endangered(&cluster, "a")), (1, [].into()));
    cluster.read(VERIFY).exits(0).counts("alreadyImported", 3);
    Proxy::new(&cluster).run(UNDO).exits(0);
    cluster.assert_restored(&pods);

    // A plan of the first release has each pod by itself, and is followed as it was reviewed.
    let mut old = cluster.read(CHECK).json().with("/version", 1);
    for entry in old["pods"].as_array_mut().unwrap() {
        entry["unit"] = Value::Null;
    }
    import_plan(&old.to_string()).exits(0).counts("imported", 3).reports("SplitsGang");
    assert_eq!(cluster.workloads().len(), 3);
    cluster.read(IMPORT).exits(0).counts("alreadyImported", 3);
    survivors(&cluster, &pods);
}

#[test]
fn a_killed_import_of_a_gang_is_finished_or_undone() {
    let cluster = both("allocate, preempt");
    // The Workload takes two writes. Then each of the three pods is given the group's name, and then each is armed.
    for (writes, armed, undoes) in [(3, 0, false), (4, 0, true), (6, 1, false)] {
        let namespace = format!("kill-{writes}");
        let (import, undo) = (format!("{IMPORT} -n {namespace}"), format!("{UNDO} -n {namespace}"));
        cluster.add_team(&namespace);
        let pods = cluster.create_all(gang(&namespace)).split_off(1);
        assert!(Proxy::new(&cluster).run_until_write(&import, writes).is_none());
        let now = survivors(&cluster, &pods);
        let shields = now.iter().filter(|pod| pod.label(MANAGED).is_some()).map(|pod| pod.annotation(SHIELD));
        assert_eq!(Vec::from_iter(shields), vec![Some("false"); armed]);
        if undoes {
            Proxy::new(&cluster).run(&undo).exits(0);
            cluster.assert_restored(&pods);
        } else {
            Proxy::new(&cluster).run(&import).exits(0);
            cluster.assert_imported(&pods);
        }
    }
}
