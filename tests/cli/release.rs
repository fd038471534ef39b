//! Releasing work that Kueue admitted itself, with no controller or with a stand-in. `real_release` has the real one.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::common::*;
use crate::support::operators::{Kubernetes, pod_uids, settled_pods};
use crate::support::safety::survivors;
use crate::support::samples::{self, replicas};
use crate::whole::{OWNER_RUN, assert_undisturbed};

const RELEASE: &str = "release -n a --yes --wait 100ms -o json";
const PLAN: &str = "release -n a --dry-run -o json";
pub const PARENT: &str = "kueue.x-k8s.io/pod-suspending-parent";
pub const TOPOLOGY_GATE: &str = "kueue.x-k8s.io/topology";

fn in_use(workload: Value) -> Value {
    workload.with("/metadata/finalizers", json!([IN_USE]))
}

/// A pod as Kueue's webhook leaves it.
fn managed(pod: Value, queue: &str) -> Value {
    let pod = pod.labelled(QUEUE_NAME, queue).labelled(MANAGED, "true").annotated(ROLE_HASH, "main");
    pod.with("/metadata/finalizers", json!([MANAGED]))
}

fn gated(pod: Value) -> Value {
    let gates = json!([{"name": "kueue.x-k8s.io/admission"}]);
    managed(pod, "q").merged(json!({"spec": {"nodeName": null, "schedulingGates": gates}, "status": null}))
}

/// Kueue's own Workload for `count` pods of a pod or an owner.
fn holding(owner: &Value, count: usize) -> Value {
    let status = admitted(json!({"cpu": count.to_string()})).with("/admission/podSetAssignments/0/count", count);
    in_use(workload(&format!("of-{}", owner.name()), owner))
        .with("/spec/queueName", owner.label(QUEUE_NAME).unwrap_or("q"))
        .with("/spec/podSets/0/count", count)
        .with("/status", status)
}

fn add_pod(cluster: &Cluster, pod: Value, queue: &str) -> Value {
    let pod = cluster.create(managed(pod, queue));
    cluster.create(holding(&pod, 1));
    pod
}

/// The Job, and then its pods.
fn add_job(cluster: &Cluster, job: Value) -> Vec<Value> {
    let job = cluster.create(job.labelled(QUEUE_NAME, "q"));
    cluster.create(holding(&job, 2));
    [vec![job.clone()], cluster.create_all(pods_of(&job, 2))].concat()
}

fn hold_group(cluster: &Cluster, name: &str, members: &[Value]) {
    let reference = |pod: &Value| json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid()});
    let workload = holding(&members[0], members.len())
        .with("/metadata/name", name)
        .annotated("kueue.x-k8s.io/is-group-workload", "true")
        .with("/metadata/ownerReferences", Value::from_iter(members.iter().map(reference)));
    cluster.create(workload);
}

fn add_group(cluster: &Cluster, namespace: &str, change: impl Fn(Value) -> Value) -> Vec<Value> {
    let members = cluster.create_all(["m0", "m1"].map(|name| change(managed(member(namespace, name, "g", 2), "q"))));
    hold_group(cluster, "g", &members);
    members
}

/// A lone pod, a group and a Job, in this order.
fn add_each(cluster: &Cluster, namespace: &str) -> Vec<Value> {
    let lone = add_pod(cluster, pod(namespace, "lone"), "q");
    [vec![lone], add_group(cluster, namespace, |pod| pod), add_job(cluster, job(namespace, "train", 2))].concat()
}

#[track_caller]
fn assert_bare(object: &Value) {
    let marks = ["labels", "annotations", "finalizers"].map(|field| &object["metadata"][field]);
    let marks = json!(marks).to_string();
    assert!(!marks.contains("kueue.x-k8s.io/") && !marks.contains("pod-importer/"), "{}: {marks}", object.name());
}

/// Asserts that these pods and Jobs are alive, and that nothing ties them to Kueue.
#[track_caller]
fn assert_released(cluster: &Cluster, originals: &[Value]) {
    let workloads = cluster.workloads();
    for now in survivors(cluster, originals) {
        assert_bare(&now);
        assert!(!workloads.iter().any(|workload| workload.is_owned_by(&now)), "{} has a Workload", now.name());
    }
}

#[track_caller]
fn assert_untouched(cluster: &Cluster, originals: &[Value]) {
    for before in originals {
        assert_eq!(cluster.reload(before), *before);
    }
}

fn with_plan(cluster: &Cluster, command: &str, plan: &str) -> Output {
    cluster.importer(&format!("{command} --plan plan.json --yes -o json")).file("plan.json", plan).run()
}

fn leaves_whoever_admitted_it(api: Api) {
    let cluster = Cluster::holding(api, kueue_with([config_map(&configuration(json!({})))]));
    let imported = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    let native = add_each(&cluster, "a");
    // Kueue's own importer takes each member of a group for a lone pod, and may not get as far as the Workload.
    let theirs = |pod: Value| pod.labelled(QUEUE_NAME, "q").labelled(MANAGED, "true");
    let left = cluster.create_all([theirs(member("a", "split", "other", 1)), theirs(pod("a", "half"))]);
    cluster.create(holding(&left[0], 1));
    let _kueue = StandIn::start(&cluster);

    let plan = cluster.read(PLAN).exits(0).counts("undoable", 8);
    assert_eq!(milli(&quota_row(&plan.json()["quota"], "h100", "cpu")["freeing"]), 7000);
    cluster
        .read("release -n a")
        .exits(0)
        .says("8 pods: 8 to release")
        .says("FREEING")
        .says("importer release -n a --yes");
    cluster.unchanged_by(|| cluster.importer("release -n a").run_on_terminal("n\n").says("Release 8 pods from Kueue?"));
    Proxy::new(&cluster).run(RELEASE).exits(0).counts("undone", 8);
    cluster.assert_restored(&imported);
    assert_released(&cluster, &[native, left].concat());
    assert_eq!(cluster.workloads(), [] as [Value; 0]);
    cluster.read(RELEASE).exits(0).counts("total", 0);
}

#[test]
fn work_leaves_whoever_admitted_it_on_v1beta2() {
    leaves_whoever_admitted_it(Api::Kueue);
}

#[test]
fn work_leaves_whoever_admitted_it_on_v1beta1() {
    leaves_whoever_admitted_it(Api::KueueV1beta1);
}

#[test]
fn a_release_that_is_killed_at_any_write_is_finished() {
    let cluster = Cluster::kueue();
    let command = "release --from-queue q --yes --wait 1ms -c 1 -o json";
    let kills = kill_after_each_write(
        &cluster,
        command,
        |namespace| add_each(&cluster, namespace),
        |namespace, work| {
            Proxy::new(&cluster).run(&format!("{command} -n {namespace}")).exits(0);
            assert_released(&cluster, &work);
        },
    );
    assert!(kills > 20, "{kills}");
}

#[test]
fn undo_finishes_what_a_release_has_begun_and_the_first_release_sees_only_what_it_knows() {
    let cluster = Cluster::for_owners(Api::Kueue);
    let set = samples::job_set("a");
    let objects = cluster.create_all(overlay(set.objects(), [set.owner.labelled(QUEUE_NAME, "q")]));
    cluster.create(holding(&objects[0], 5));
    let work = add_each(&cluster, "a");
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| request.is_write() && request.method == "DELETE");
    proxy.run(RELEASE).exits(3);

    let owners_under = |label: &str| {
        let labelled = cluster.workloads().into_iter().filter(|workload| workload.label(label).is_some());
        Vec::from_iter(labelled.map(|workload| workload.name().to_owned()))
    };
    assert_eq!(owners_under(RUN), ["of-lone", "of-train"]);
    assert_eq!(owners_under(OWNER_RUN), ["g", "of-jobset"]);
    Proxy::new(&cluster).run(UNDO).exits(0);
    assert_released(&cluster, &work);
    assert_bare(&cluster.reload(&objects[0]));
    assert_eq!(cluster.workloads(), [] as [Value; 0]);
}

#[test]
fn the_scope_is_narrowed_by_queue_and_by_label() {
    let cluster =
        Cluster::holding(Api::Kueue, kueue_with(["r", "s", "idle"].map(|name| local_queue("a", name, "main"))));
    let pods = ["q", "r", "s", "deleted"].map(|queue| add_pod(&cluster, pod("a", queue), queue));
    let members = add_group(&cluster, "a", |pod| pod.clone().labelled("name", pod.name()));
    cluster.read(&format!("{RELEASE} --from-queue idel")).exits(2).says("no LocalQueue idel").says("idle");
    cluster.read(&format!("{RELEASE} --from-queue idle")).exits(0).counts("total", 0);
    cluster.run(&format!("{RELEASE} --from-queue r,s --from-queue deleted")).exits(0).counts("undone", 3);
    assert_released(&cluster, &pods[1..]);
    assert_untouched(&cluster, &members);
    cluster.run(&format!("{RELEASE} -l name=m1")).exits(0).counts("undone", 2);
    assert_released(&cluster, &members);
    assert_untouched(&cluster, &pods[..1]);
}

#[test]
fn work_that_waits_stays_but_a_running_group_takes_its_replacement_along() {
    let cluster = Cluster::kueue();
    let idle = job("a", "idle", 2).labelled(QUEUE_NAME, "q").merged(json!({"spec": {"suspend": true}, "status": null}));
    let mut waiting = cluster.create_all([gated(pod("a", "late")), idle]);
    waiting.extend(cluster.create_all(Vec::from_iter(waiting.iter().map(|it| in_use(workload(it.name(), it))))));
    // The placeholder of a move has no owner.
    let placeholder = holding(&pod("a", "moving"), 1).merged(json!({"metadata": {"ownerReferences": null}}));
    waiting.push(cluster.create(placeholder.labelled("pod-importer/move", "x")));
    let members = cluster.create_all([managed(member("a", "m0", "g", 2), "q"), gated(member("a", "m1", "g", 2))]);
    hold_group(&cluster, "g", &members);

    let output = Proxy::new(&cluster).run(&format!("{RELEASE} --allow NextPodsHeld")).exits(0).counts("undone", 2);
    let output = output.gives("late", "Waiting").says("still needs Kueue");
    assert_eq!(output.group("Waiting")["objects"], json!(["Job a/idle"]));
    cluster.read(&format!("{RELEASE} --allow Waiting")).exits(0);
    assert_untouched(&cluster, &waiting);
    assert_released(&cluster, &members[..1]);
    assert_eq!(cluster.reload(&members[1])["spec"]["schedulingGates"], Value::Null);
}

#[test]
fn no_finalizer_of_kueues_is_left_on_what_has_ended() {
    let cluster = Cluster::kueue();
    let done = add_pod(&cluster, pod("a", "done").with("/status/phase", "Succeeded"), "q");
    let stray = cluster.create(pod("a", "stray").with("/metadata/finalizers", json!([MANAGED, "example.com/own"])));
    let going = add_pod(&cluster, pod("a", "going"), "q");
    cluster.must("DELETE", &cluster.path(&going), &json!({"gracePeriodSeconds": 0}));
    let orphan = cluster.create(holding(&pod("a", "gone"), 1));
    cluster.must("DELETE", &cluster.path(&orphan), &json!({}));

    assert_eq!(cluster.read(PLAN).exits(0).json()["leftovers"], json!(["Workload a/of-done", "Workload a/of-gone"]));
    cluster.run(RELEASE).exits(0);
    assert_released(&cluster, &[done]);
    assert_eq!(cluster.reload(&stray)["metadata"]["finalizers"], json!(["example.com/own"]));
    assert_eq!((cluster.find("Pod", "a", "going"), cluster.workloads()), (None, Vec::new()));
}

#[test]
fn a_plan_bounds_the_release_and_serves_no_other_command_or_cluster() {
    let cluster = Cluster::kueue();
    let (planned, moved) = (add_pod(&cluster, pod("a", "planned"), "q"), add_pod(&cluster, pod("a", "moved"), "q"));
    let mut train = add_job(&cluster, job("a", "train", 2));
    let plan = cluster.read(PLAN).exits(0).stdout;
    cluster.unchanged_by(|| {
        for command in ["import", "hand-over"] {
            with_plan(&cluster, command, &plan).exits(2).says("another command");
        }
        with_plan(&cluster, "release", &cluster.run(CHECK).stdout).exits(2).says("another command");
        let elsewhere = serde_json::from_str::<Value>(&plan).unwrap().with("/cluster/uid", "another");
        with_plan(&cluster, "release", &elsewhere.to_string()).exits(2).says("the plan was made for cluster");
        with_plan(&cluster, "release", &plan[..plan.len() / 2]).exits(2).says("not a whole plan");
    });

    let new = [add_pod(&cluster, pod("a", "new"), "q"), cluster.create(holding(&pod("a", "gone"), 1))];
    cluster.patch(&cluster.workload_of(&moved), json!({"metadata": {"finalizers": null}}));
    cluster.delete(&cluster.workload_of(&moved));
    cluster.create(holding(&moved, 1).with("/spec/queueName", "r"));
    train.push(cluster.create(pod("a", "train-2").owned_by(&train[0])));
    let refused = cluster.unchanged_by(|| with_plan(&cluster, "release", &plan)).exits(1);
    refused.gives("new", "NotInPlan").gives("moved", "PlanChanged").gives("train-0", "PlanChanged");
    with_plan(&cluster, "release --keep-going --wait 1ms", &plan).exits(3).counts("undone", 1);
    assert_released(&cluster, &[planned]);
    assert_untouched(&cluster, &[&new[..], &train, &[moved]].concat());
}

#[test]
fn what_cannot_leave_safely_is_refused_before_any_write() {
    let cluster = Cluster::kueue();
    let elastic = add_job(&cluster, job("a", "elastic", 2).annotated("kueue.x-k8s.io/elastic-job", "true"));
    let remote = add_job(&cluster, job("a", "remote", 2));
    let origin = json!({"metadata": {"labels": {"kueue.x-k8s.io/multikueue-origin": "hub"}}});
    cluster.patch(&cluster.workload_of(&remote[0]), origin);
    let stranger = json!({"apiVersion": "example.com/v1", "kind": "Sweep", "metadata": {"namespace": "a", "name": "sweep", "uid": "u"}});
    cluster.create_all([holding(&stranger, 1), pod("a", "sweep-0").owned_by(&stranger)]);
    let owned = cluster.create(
        app("StatefulSet", "a", "owned").labelled(QUEUE_NAME, "q").owned_by(&stranger.with("/metadata/uid", "v")),
    );
    add_group(&cluster, "a", |pod| pod.owned_by(&owned).annotated(PARENT, "statefulset"));
    let heir = add_job(
        &cluster,
        job("a", "heir", 2).merged(json!({"spec": {"template": {"metadata": {"labels": {QUEUE_NAME: "q"}}}}})),
    );
    let free = add_pod(&cluster, pod("a", "free"), "q");

    let output = cluster.read(RELEASE).exits(1).gives("m0", "OwnerQueued").gives("heir-0", "OwnerQueued");
    let output =
        ["elastic-0", "remote-0", "sweep-0"].iter().fold(output, |output, pod| output.gives(pod, "Unsupported"));
    let output = output.says("is elastic").says("MultiKueue").says("Sweep a/sweep");
    let hint = output.groups("OwnerQueued").iter().find_map(|it| it["hint"].text().split('`').nth(1).map(String::from));
    paste(&cluster, &hint.unwrap()).exits(0);
    Proxy::new(&cluster).run(&format!("{RELEASE} --keep-going")).exits(3).counts("undone", 3).reports("StillQueued");
    assert_released(&cluster, &[heir, vec![free]].concat());
    assert_untouched(&cluster, &[elastic, remote].concat());
}

#[test]
fn next_pods_that_would_never_start_have_to_be_allowed() {
    let cluster = Cluster::kueue();
    let placed = job("a", "placed", 2).with("/spec/template/spec/schedulingGates", json!([{"name": TOPOLOGY_GATE}]));
    let operator = cluster.create(job("a", "operator", 2));
    let work = [add_job(&cluster, placed), add_group(&cluster, "a", |pod| pod.owned_by(&operator))].concat();
    cluster.read(RELEASE).exits(1).gives("placed-0", "NextPodsHeld").gives("m0", "NextPodsHeld");
    let plan = cluster.read(&format!("{PLAN} --allow NextPodsHeld")).exits(0).stdout;
    with_plan(&cluster, "release --wait 1ms", &plan).exits(0).counts("undone", 4);
    assert_released(&cluster, &work);
}

#[test]
fn a_kueue_that_takes_everything_keeps_its_owners() {
    let takes_all = config_map(&configuration(json!({"manageJobsWithoutQueueName": true})));
    let cluster = Cluster::holding(Api::Kueue, kueue_with([takes_all]));
    let work = add_each(&cluster, "a");
    let output = cluster.read(RELEASE).exits(1).gives("train-0", "OwnerQueued");
    assert_eq!(output.group("StillQueued")["objects"], json!(["Namespace a"]));
    Proxy::new(&cluster).run(&format!("{RELEASE} --keep-going")).exits(3).counts("undone", 3);
    assert_released(&cluster, &work[..3]);
    assert_untouched(&cluster, &work[3..]);
}

#[test]
fn the_webhook_and_missing_rights_are_met_before_any_write() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([config_map(&configuration(json!({})))]));
    let work = add_each(&cluster, "a");
    let kueue = StandIn::start(&cluster);
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| request.method == "DELETE");
    cluster.unchanged_by(|| proxy.run(RELEASE)).exits(1).gives("lone", "CannotWrite").counts("failed", 5);

    kueue.guard_queue_label();
    let output = cluster.read(RELEASE).exits(1).gives("train-0", "WebhookRefuses").gives("m0", "WebhookRefuses");
    assert_warns(&output, "lone", "LabelLeftBehind");
    Proxy::new(&cluster).run(&format!("{RELEASE} --keep-going")).exits(3).counts("undone", 1);
    assert_untouched(&cluster, &work[1..]);
    let lone = cluster.reload(&work[0]);
    assert_eq!((lone.label(MANAGED), &lone["metadata"]["finalizers"]), (None, &Value::Null));

    paste(&cluster, &remedies(&output, "WebhookRefuses")[0]).exits(0);
    eventually("the exemption", || !kueue.is_called());
    Proxy::new(&cluster).run(RELEASE).exits(0);
    assert_released(&cluster, &work);
}

#[test]
fn a_job_that_is_preempted_after_the_plan_stays_in_its_queue() {
    let cluster = Cluster::kueue();
    let job = add_job(&cluster, job("a", "train", 2)).remove(0);
    let (proxy, victim, is_planned) = (Proxy::new(&cluster), job.clone(), Arc::new(AtomicBool::new(false)));
    proxy.meddle(
        move |request| request.method == "GET" && request.name() == Some("train") && is_planned.swap(true, SeqCst),
        move |client| drop(client.patch(&victim, json!({"spec": {"suspend": true}}))),
    );
    proxy.run(RELEASE).exits(0).gives("train-0", "Waiting");
    assert_eq!((cluster.reload(&job).label(QUEUE_NAME), proxy.writes().len()), (Some("q"), 0));
}

#[test]
fn a_child_that_names_the_queue_loses_it_a_fence_before_its_owner() {
    let cluster = Cluster::for_owners(Api::Kueue);
    cluster.create(config_map(&configuration(json!({}))));
    let sample = samples::all("a", "0.20.0").into_iter().find(|it| it.owner.kind() == "RayJob").unwrap();
    let copied = |it: Value| if it.kind().starts_with("Ray") { it.labelled(QUEUE_NAME, "q") } else { it };
    let objects = cluster.create_all(sample.objects().into_iter().map(copied));
    cluster.create(holding(&objects[0], 4));
    let _kueue = StandIn::start(&cluster);

    let proxy = Proxy::new(&cluster);
    assert!(proxy.run_until_write(RELEASE, 1).is_none());
    let resumed = Proxy::new(&cluster);
    resumed.run(RELEASE).exits(0).counts("undone", 4);
    let writes = [proxy.writes(), resumed.writes()].concat();
    let owner = writes.iter().position(|write| write.writes("rayjobs")).unwrap();
    assert!(writes[0].writes("rayclusters") && writes[1..owner].iter().any(is_fence));
    assert_undisturbed(&cluster, &objects);
    objects.iter().for_each(|object| assert_bare(&cluster.reload(object)));
    assert_eq!(cluster.workloads(), [] as [Value; 0]);
}

#[test]
fn owners_lose_what_kueues_webhook_gave_them_and_keep_their_pods() {
    let cluster = Cluster::private(Api::Kueue, &[]);
    let frameworks = json!({"integrations": {"frameworks": ["pod", "batch/job", "deployment", "statefulset"]}});
    let default = local_queue("a", "default", "main");
    cluster.create_all(kueue_with([config_map(&configuration(frameworks)), manager("0.19.2"), default]));
    let _kubernetes = Kubernetes::start(&cluster);
    let marked = |owner: Value, marks: Value| owner.merged(json!({"spec": {"template": {"metadata": marks}}}));
    let queued = json!({QUEUE_NAME: "q", MANAGED: "true"});
    let plain = [replicas("Deployment", "a", "web", 2), replicas("StatefulSet", "a", "db", 2)];
    let grouped = json!({"labels": queued.clone().merged(json!({GROUP_NAME: "db"})),
        "annotations": {PARENT: "statefulset", GROUP_SIZE: "2", ROLE_HASH: "main"}});
    let picky = marked(replicas("ReplicaSet", "a", "picky", 1), json!({"labels": queued}))
        .merged(json!({"spec": {"selector": {"matchLabels": {QUEUE_NAME: "q"}}}}));
    let nightly =
        samples::cron_job("a").before.remove(0).with("/spec/jobTemplate/metadata/labels", json!({QUEUE_NAME: "q"}));
    let owners = cluster.create_all([
        marked(plain[0].clone(), json!({"labels": queued, "annotations": {PARENT: "deployment"}}))
            .labelled(QUEUE_NAME, "q"),
        marked(plain[1].clone(), grouped).labelled(QUEUE_NAME, "q"),
        nightly,
        picky,
    ]);
    let (members, lone): (Vec<_>, Vec<_>) =
        settled_pods(&cluster, "a", 5).into_iter().partition(|pod| pod.label(GROUP_NAME).is_some());
    hold_group(&cluster, "db", &members);
    cluster.create_all(lone.iter().map(|pod| holding(pod, 1)));
    let uids = pod_uids(&cluster, "a");

    let refused = cluster.run(RELEASE).exits(1).gives("db-0", "OwnerQueued");
    assert_untouched(&cluster, &members);
    paste(&cluster, &remedies(&refused, "OwnerQueued")[0]).exits(0);
    let plan = cluster.run(PLAN).exits(0).reports("StillQueued").stdout;
    // Each run gets one write further.
    let proxy = Proxy::new(&cluster);
    let folder = cluster.importer("").file("plan.json", plan);
    let command = format!("{RELEASE} --plan {}", folder.home().join("plan.json").display());
    (1..).find_map(|kills| proxy.run_until_write(&command, 1 + kills / 4)).unwrap().exits(0);

    let pods = settled_pods(&cluster, "a", 5);
    assert_eq!((pod_uids(&cluster, "a"), cluster.workloads()), (uids, Vec::new()));
    assert_eq!(cluster.list("ReplicaSet", "a").len(), 2);
    for (owner, plain) in owners.iter().zip(&plain) {
        let now = cluster.reload(owner);
        assert_bare(&now);
        let expected = owner["spec"].clone().with("/template/metadata", plain["spec"]["template"]["metadata"].clone());
        assert_eq!(now["spec"], expected);
    }
    assert_eq!(cluster.reload(&owners[2])["spec"]["jobTemplate"].label(QUEUE_NAME), None);
    for pod in pods {
        match pod.name().starts_with("picky") {
            true => assert_eq!((pod.label(QUEUE_NAME), pod.label(MANAGED)), (Some("q"), None)),
            false => assert_bare(&pod),
        }
    }
}

#[test]
fn freeing_devices_that_a_cohort_could_borrow_warns() {
    let queues = ["main", "other"].map(|name| cluster_queue(name).with("/spec/cohortName", "all"));
    let cluster = Cluster::holding(Api::Kueue, kueue_with(queues));
    let pod = cluster.create(managed(pod("a", "p").requesting(json!({GPU: "2"})), "q"));
    cluster.create(holding(&pod, 1).with("/status", admitted(json!({GPU: "2"}))));
    cluster.read(&format!("{RELEASE} --strict")).exits(1).reports("FreesBusyQuota");
}

#[test]
fn volcano_is_sent_to_undo() {
    Cluster::volcano().read("release -n a --yes").exits(2).says("importer undo --target volcano");
}
