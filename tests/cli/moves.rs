//! `move`, and its undo, with no controller. Every write goes through the proxy, which sees to it that no pod is ever in danger.

use crate::common::*;
use crate::groups::two_roles;

pub const MOVE: &str = "move -n a --to-queue r --yes --wait 100ms -o json";
/// Four writes for the bridge, the mark, and the one that disarms.
const UNTIL_DISARMED: usize = 6;
pub const BRIDGE: &str = "pod-importer/move";

/// The ClusterQueue `other`, and the LocalQueue `r` that leads to it.
pub fn second_queue() -> [Value; 2] {
    [cluster_queue("other"), local_queue("a", "r", "other")]
}

/// Asserts that the work is in that LocalQueue and ClusterQueue, and that no bridge is left.
#[track_caller]
pub fn assert_in(cluster: &Cluster, work: &[Value], queue: &str, cluster_queue: &str) {
    cluster.assert_imported(work);
    let workloads = cluster.list("Workload", work[0].namespace());
    assert!(workloads.iter().all(|workload| workload.label(BRIDGE).is_none()), "a bridge was left");
    for workload in workloads.iter().filter(|workload| work.iter().any(|object| workload.is_owned_by(object))) {
        assert_eq!(workload["spec"]["queueName"], queue);
        assert_eq!(workload["status"]["admission"]["clusterQueue"], cluster_queue);
    }
}

/// A pod as Kueue leaves it once it has admitted it, and its Workload.
pub fn native(cluster: &Cluster, pod: Value) -> Value {
    let pod = cluster.create(pod);
    cluster.run(&format!("{IMPORT} -n {} -l name={}", pod.namespace(), pod.name()).replace("-n a ", "")).exits(0);
    let status = admitted(json!({"cpu": "1", "memory": "1Gi"}));
    let own = cluster.workload_of(&pod);
    cluster.patch(&own, json!({"metadata": {"labels": {RUN: null}, "finalizers": [IN_USE]}}));
    cluster.set_status(&own, json!({"conditions": status["conditions"]}));
    cluster.patch(&pod, json!({"metadata": {"annotations": {PREVIOUS: null, ROLE_HASH: "r"}, "finalizers": [MANAGED]}}))
}

fn named_pod(namespace: &str, name: &str) -> Value {
    pod(namespace, name).labelled("name", name)
}

/// What is armed of a lone pod, a group and a Job, all imported into `q`.
fn imported_work(cluster: &Cluster) -> Vec<Value> {
    let batch = job("a", "batch", 2);
    let work = cluster.create_all([batch.clone(), pod("a", "p")].into_iter().chain(two_roles("a")));
    cluster.create_all(pods_of(&batch, 2));
    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    work
}

fn cluster(api: Api) -> Cluster {
    Cluster::holding(api, kueue_with(second_queue()).into_iter().map(|object| api.convert(object)))
}

#[test]
fn pods_groups_and_jobs_are_moved_and_moved_back_and_undone() {
    for api in [Api::Kueue, Api::KueueV1beta1] {
        let cluster = cluster(api);
        let work = imported_work(&cluster);
        let plan = cluster.read("move -n a --to-queue r -o json").exits(0).counts("importable", 6);
        let cpu = Vec::from_iter(
            plan.json()["quota"]
                .items()
                .iter()
                .filter(|row| row["flavor"] == "h100" && row["resource"] == "cpu")
                .cloned(),
        );
        assert_eq!(
            (&cpu[0]["queue"], &cpu[0]["freeing"], &cpu[0]["adding"]),
            (&json!("main"), &cpu[0]["used"], &json!("0"))
        );
        assert_eq!((&cpu[1]["queue"], &cpu[1]["adding"]), (&json!("other"), &cpu[0]["used"]));

        let moved = Proxy::new(&cluster).run(MOVE).exits(0).counts("imported", 6);
        assert_in(&cluster, &work, "r", "other");
        cluster.read(VERIFY).exits(0).counts("alreadyImported", 6);
        cluster.read(MOVE).exits(0).counts("alreadyImported", 6);

        Proxy::new(&cluster).run(&format!("undo --run {} --yes --wait 100ms", moved.run_id())).exits(0);
        assert_in(&cluster, &work, "q", "main");
        cluster.run(UNDO).exits(0);
        cluster.assert_restored(&work);
    }
}

/// Asserts that some Workload of the namespace holds quota for its one unit.
fn assert_held(client: &Client, namespace: &str) {
    let holds = |it: &Value| it.is("QuotaReserved") && !it.is("Finished") && it["spec"]["active"] != false;
    assert!(client.list("Workload", namespace).iter().any(holds), "nothing holds the quota in {namespace}");
}

fn kill_everywhere(
    start: impl Fn(&Cluster, &str) -> Vec<Value>,
    finish: impl Fn(&Cluster, &str) -> [&'static str; 2],
) -> usize {
    let cluster = cluster(Api::Kueue);
    let prepare = |namespace: &str| {
        cluster.create(local_queue(namespace, "r", "other"));
        start(&cluster, namespace)
    };
    kill_after_each_write(&cluster, "move --from-queue q --to-queue r --yes --wait 10ms", prepare, |namespace, work| {
        assert_held(&cluster, namespace);
        let [queue, cluster_queue] = finish(&cluster, namespace);
        assert_in(&cluster, &work, queue, cluster_queue);
    })
}

fn run_in(cluster: &Cluster, namespace: &str, command: &str) -> Output {
    Proxy::new(cluster).run(&format!("{command} -n {namespace} --yes --wait 10ms"))
}

#[test]
fn the_same_command_finishes_the_move_of_a_group_wherever_it_was_killed() {
    let start = |cluster: &Cluster, namespace: &str| {
        let members = cluster.create_all(["m0", "m1"].map(|name| member(namespace, name, "g", 2)));
        cluster.run(&format!("import --queuelabel queue --yes -n {namespace}")).exits(0);
        members
    };
    let again = |cluster: &Cluster, namespace: &str| {
        run_in(cluster, namespace, "move --from-queue q --to-queue r").exits(0);
        ["r", "other"]
    };
    assert!(kill_everywhere(start, again) >= 12);
}

#[test]
fn the_hint_of_verify_finishes_the_move_of_kueues_own_pod_wherever_it_was_killed() {
    let start = |cluster: &Cluster, namespace: &str| vec![native(cluster, named_pod(namespace, "p"))];
    let follow_hint = |cluster: &Cluster, namespace: &str| {
        let verify = cluster.run(&format!("verify -o json -n {namespace}"));
        for group in verify.groups("OrphanWorkload") {
            paste(cluster, &format!("{} --yes --wait 10ms", group["hint"].text().split('`').nth(1).unwrap())).exits(0);
        }
        ["r", "other"]
    };
    assert!(kill_everywhere(start, follow_hint) >= 9);
}

#[test]
fn an_undo_takes_back_the_move_of_a_job_wherever_it_was_killed() {
    let start = |cluster: &Cluster, namespace: &str| {
        let batch = cluster.create(job(namespace, "batch", 1));
        cluster.create_all(pods_of(&batch, 1));
        cluster.run(&format!("import --queuelabel queue --jobs --yes -n {namespace}")).exits(0);
        vec![batch]
    };
    let undo = |cluster: &Cluster, namespace: &str| {
        let workloads = cluster.list("Workload", namespace);
        let run = workloads.iter().find_map(|it| it.label(BRIDGE)).or(workloads[0].label(RUN)).unwrap();
        run_in(cluster, namespace, &format!("undo --run {run}")).exits(0);
        ["q", "main"]
    };
    assert!(kill_everywhere(start, undo) >= 9);
}

#[test]
fn only_what_the_flags_and_the_mapping_choose_is_moved() {
    let cluster = cluster(Api::Kueue);
    cluster.create(local_queue("a", "s", "main"));
    let pods =
        cluster.create_all([named_pod("a", "x"), named_pod("a", "y"), named_pod("a", "z").labelled("queue", "s")]);
    cluster.run(IMPORT).exits(0);
    cluster.create(named_pod("a", "outside"));
    cluster.read("move -n a --to-queue r -o json").exits(0).gives("outside", "NotQueued").counts("importable", 3);

    cluster.run(&format!("{MOVE} --from-queue q -l name!=y")).exits(0).counts("total", 1);
    assert_in(&cluster, &pods[..1], "r", "other");
    assert_in(&cluster, &pods[1..2], "q", "main");

    let mapping = format!("- match: {{labels: {{{QUEUE_NAME}: s}}}}\n  toQueue: r\n- skip: true\n");
    let by_mapping = cluster.importer("move -n a --mapping m.yaml --yes --wait 10ms -o json").file("m.yaml", mapping);
    by_mapping.run().exits(0).counts("imported", 1).gives("y", "SkippedByRule");
    assert_in(&cluster, &pods[2..], "r", "other");
    assert_in(&cluster, &pods[1..2], "q", "main");
    cluster.read("move -n a").exits(2).says("--to-queue");
}

#[test]
fn a_plan_is_held_to_and_is_only_for_its_own_command() {
    let cluster = cluster(Api::Kueue);
    let first = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    let plan = cluster.read("move -n a --to-queue r -o json").exits(0).stdout;
    let later = cluster.create(pod("a", "later"));
    cluster.run(IMPORT).exits(0);
    let with_plan =
        |command: &str| cluster.importer(&format!("{command} --plan p.json --yes -o json")).file("p.json", &plan).run();
    for command in ["import", "repair"] {
        cluster.unchanged_by(|| with_plan(command).exits(2).says("another command"));
    }
    with_plan("move --wait 10ms").exits(0).counts("imported", 1).gives("later", "NotInPlan");
    with_plan("move").exits(0).counts("alreadyImported", 1).never_says("PodGone");
    assert_in(&cluster, &first, "r", "other");
    assert_in(&cluster, &[later], "q", "main");
}

#[test]
fn what_cannot_be_moved_safely_is_refused_before_any_write() {
    let cluster = cluster(Api::Kueue);
    let work = imported_work(&cluster);
    let refused = |flags: &str, pod: &str, code: &str| {
        cluster.read(&format!("move -n a --yes -o json {flags}")).exits(1).gives(pod, code)
    };
    refused("--to-queue typo", "p", "LocalQueueNotFound");
    cluster.patch(&work[2], json!({"metadata": {"labels": {"only": "this"}}}));
    refused("--to-queue r -l only", work[2].name(), "GroupIncomplete");

    let takes_all = cluster.create(config_map(&configuration(json!({"manageJobsWithoutQueueName": true}))));
    refused("--to-queue r", "batch-0", "OwnerQueued").says("manageJobsWithoutQueueName");
    cluster.delete(&takes_all);

    let preempted = json!({"conditions": [condition("Evicted", "True", "Preempted")]});
    cluster.set_status(&cluster.workload_of(&work[1]), preempted);
    refused("--to-queue r", "p", "Unsupported").says("being stopped");
}

#[test]
fn the_pods_of_a_queued_stateful_set_stay_and_a_deployments_are_warned_of() {
    let cluster = cluster(Api::Kueue);
    let web = cluster.create(
        app("ReplicaSet", "a", "web")
            .merged(json!({"spec": {"template": {"metadata": {"labels": {QUEUE_NAME: "q"}}}}})),
    );
    let pods = cluster.create_all(pods_of(&web, 1));
    cluster.run(IMPORT).exits(0);
    let moved = cluster.run(MOVE).exits(0).says("will still go to queue q");
    assert_eq!(moved.groups("ReplacementsEscape").len(), 1);
    assert_in(&cluster, &pods, "r", "other");

    let db = cluster.create(app("StatefulSet", "a", "db"));
    cluster.create(member("a", "db-0", "db", 1).owned_by(&db).labelled("db", "yes"));
    cluster.run(&format!("{IMPORT} -l db")).exits(0);
    cluster.patch(&db, json!({"metadata": {"labels": {QUEUE_NAME: "q"}}}));
    cluster.read(MOVE).exits(1).gives("db-0", "Unsupported").says("importer release");
}

#[test]
fn a_move_that_new_work_could_preempt_for_waits_until_its_queues_are_closed() {
    let cluster = cluster(Api::Kueue);
    let pods = cluster.add_pods("a", 2);
    cluster.run(IMPORT).exits(0);
    let tight = cluster_queue_with("other", json!({"cpu": "3", "memory": "1Ti"}))["spec"].clone();
    cluster.patch(&cluster_queue("other"), json!({"spec": tight}));
    let lease = cluster.create(lease("leader", k8s_openapi::jiff::Timestamp::now()));
    let dry_run = || cluster.read("move -n a --to-queue r -o json --allow QueueClosed");
    dry_run().exits(0);

    cluster.patch(&cluster_queue("other"), json!({"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}}));
    let refused = dry_run().exits(1).gives("p0", "MoveCouldPreempt");
    assert_eq!(remedies(&refused, "MoveCouldPreempt").len(), 1);
    paste(&cluster, &format!("{} --timeout 10ms", remedies(&refused, "MoveCouldPreempt")[0]));
    dry_run().exits(0);
    cluster.delete(&lease);
    cluster.run(&format!("{MOVE} --allow QueueClosed")).exits(0);
    assert_in(&cluster, &pods, "r", "other");
}

#[test]
fn a_pod_that_ends_on_its_way_leaves_nothing_behind() {
    let cluster = cluster(Api::Kueue);
    let pods = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    let proxy = Proxy::new(&cluster);
    let is_deletion = |request: &Request| request.method == "DELETE" && request.path().contains("/pod-p0");
    proxy.meddle(is_deletion, move |client| drop(client.set_status(&pods[0], json!({"phase": "Succeeded"}))));
    proxy.run(MOVE).gives("p0", "PodGone");
    assert_eq!(cluster.workloads(), Vec::<Value>::new());
}

#[test]
fn a_release_gives_up_the_move_of_kueues_own_pod_wherever_it_was_killed() {
    let cluster = cluster(Api::Kueue);
    let start = |namespace: &str| {
        cluster.create(local_queue(namespace, "r", "other"));
        native(&cluster, named_pod(namespace, "p"))
    };
    let kills = kill_after_each_write(&cluster, "move --to-queue r --yes --wait 10ms", start, |namespace, pod| {
        run_in(&cluster, namespace, "release").exits(0);
        cluster.read(&format!("repair -n {namespace} --yes")).exits(0);
        assert_eq!(safety::survivors(&cluster, &[pod])[0].label(MANAGED), None);
        assert_eq!(cluster.list("Workload", namespace), Vec::<Value>::new());
    });
    assert!(kills >= 9, "{kills}");
}

#[test]
fn a_mapping_by_queue_still_takes_work_that_has_lost_that_label() {
    let cluster = cluster(Api::Kueue);
    let pods = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    assert!(Proxy::new(&cluster).run_until_write(MOVE, UNTIL_DISARMED).is_none());
    assert_eq!(cluster.reload(&pods[0]).label(QUEUE_NAME), None);
    assert_not_checked(&cluster.read(&format!("{MOVE} -l {QUEUE_NAME}")), "cut short");
    let mapping = format!("- match: {{labels: {{{QUEUE_NAME}: q}}}}\n  toQueue: r\n- skip: true\n");
    cluster.importer("move -n a --mapping m.yaml --yes --wait 10ms").file("m.yaml", mapping).run().exits(0);
    assert_in(&cluster, &pods, "r", "other");
}

#[test]
fn a_pod_that_its_owner_selects_by_queue_stays() {
    let cluster = cluster(Api::Kueue);
    let by_queue = json!({"selector": {"matchLabels": {QUEUE_NAME: "q"}}, "template": {"metadata": {"labels": {QUEUE_NAME: "q"}}}});
    let web = cluster.create(app("ReplicaSet", "a", "web").merged(json!({"spec": by_queue})));
    cluster.create(pods_of(&web, 1).remove(0).labelled(QUEUE_NAME, "q"));
    cluster.run(IMPORT).exits(0);
    cluster.read(MOVE).exits(1).gives("web-0", "Unsupported").says("its owner would replace it");
}

/// An imported Job, and its one pod.
fn imported_job(cluster: &Cluster, batch: Value) -> (Value, Value) {
    let batch = cluster.create(batch);
    let pod = cluster.create(pods_of(&batch, 1).remove(0));
    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    (batch, pod)
}

#[test]
fn a_job_that_is_suspended_on_its_way_is_left_in_a_queue() {
    for (moment, queue) in [("bridge", "q"), ("deletion", "r")] {
        let cluster = cluster(Api::Kueue);
        let ((batch, _), proxy) = (imported_job(&cluster, job("a", "batch", 1)), Proxy::new(&cluster));
        let is_due = move |request: &Request| match moment {
            "bridge" => request.writes("workloads") && request.path().contains("pod-importer-move"),
            _ => request.method == "DELETE" && request.path().contains("/job-batch"),
        };
        let suspended = batch.clone();
        proxy.meddle(is_due, move |client| drop(client.patch(&suspended, json!({"spec": {"suspend": true}}))));
        proxy.run(MOVE).gives("batch-0", "PodGone");
        assert_eq!(cluster.reload(&batch).label(QUEUE_NAME), Some(queue));
        assert!(cluster.workloads().iter().all(|workload| workload.label(BRIDGE).is_none()));
    }
}

#[test]
fn the_bridge_of_a_job_stays_between_two_pods_and_goes_with_its_workload_once_the_job_has_ended() {
    let cluster = cluster(Api::Kueue);
    let (batch, pod) = imported_job(&cluster, job("a", "batch", 1));
    assert!(Proxy::new(&cluster).run_until_write(MOVE, UNTIL_DISARMED).is_none());
    cluster.delete(&pod);
    cluster.run(MOVE).exits(0).says("was kept");
    assert_eq!(cluster.workloads().len(), 2);
    cluster.delete(&batch);
    cluster.create(lease("leader", k8s_openapi::jiff::Timestamp::now()));
    assert_eq!(cluster.read(VERIFY).exits(1).groups("OrphanWorkload").len(), 2);
    cluster.run(MOVE).exits(0);
    assert_eq!(cluster.workloads(), Vec::<Value>::new());
}

#[test]
fn a_job_whose_next_pods_are_gated_keeps_its_workload() {
    let cluster = cluster(Api::Kueue);
    let gates = json!([{"name": "kueue.x-k8s.io/topology"}]);
    imported_job(&cluster, job("a", "batch", 1).with("/spec/template/spec/schedulingGates", gates));
    cluster.read(MOVE).exits(1).gives("batch-0", "Unsupported").says("topology assignment");
    cluster.read(UNDO).exits(1).gives("batch-0", "OwnerQueued").says("scheduling gate");
}

#[test]
fn volcano_has_no_moves() {
    Cluster::volcano().read("move -n a --to-queue r").exits(2).says("only for Kueue");
}
