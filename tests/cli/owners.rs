//! Owners are followed to the top, and reported once each.

use crate::common::*;

/// The pod `p`, under the Job `step`, under `top`.
fn under(top: Value) -> Vec<Value> {
    let job = job("a", "step", 1).owned_by(&top);
    vec![top, job.clone(), pod("a", "p").owned_by(&job)]
}

fn job_set() -> Value {
    object("JobSet", "a", "pipeline").with("/spec/suspend", false)
}

fn deployment(name: &str, replicas: usize) -> Vec<Value> {
    let deployment = app("Deployment", "a", name);
    let set = app("ReplicaSet", "a", &format!("{name}-5d4f")).owned_by(&deployment);
    [vec![deployment, set.clone()], pods_of(&set, replicas)].concat()
}

#[test]
fn a_queue_label_on_the_top_owner_is_an_error_that_names_it() {
    let objects = kueue_with(under(job_set().labelled(QUEUE_NAME, "q")));
    let (cluster, check) = held_back(Api::Kueue, &objects, "OwnerQueued", "error");
    assert_blames(&check, "OwnerQueued", "pipeline");
    assert_eq!(check.pod("p")["owner"], "JobSet/pipeline");
    cluster.read(&format!("{IMPORT} --jobs")).exits(1).gives("p", "OwnerQueued");
    assert_blames(&cluster.read(VERIFY).exits(1).gives("p", "WouldBeDeleted"), "WouldBeDeleted", "pipeline");
}

#[test]
fn any_job_is_an_error_where_kueue_manages_jobs_without_a_queue_name() {
    let job = job("a", "train", 1);
    let managing = config_map(&configuration(json!({"manageJobsWithoutQueueName": true})));
    let objects = kueue_with([managing, job.clone(), pod("a", "p").owned_by(&job)]);
    let (cluster, check) = held_back(Api::Kueue, &objects, "OwnerQueued", "error");
    assert_blames(&check, "OwnerQueued", "train");
    cluster.read(VERIFY).exits(1).gives("p", "WouldBeDeleted");
}

#[test]
fn pods_of_an_owner_that_has_a_workload_are_not_counted_twice() {
    let top = job_set().labelled(QUEUE_NAME, "q");
    let mut objects = kueue_with(under(top.clone()));
    objects.push(workload("jobset-pipeline", &top).with("/status", admitted(json!({"cpu": "1", "memory": "1Gi"}))));
    let (cluster, _) = held_back(Api::Kueue, &objects, "AlreadyManaged", "skip");
    cluster.read(&format!("{IMPORT} --jobs")).exits(0).gives("p", "AlreadyManaged");
    cluster.read(&format!("{VERIFY} --strict")).exits(0);
}

#[test]
fn pods_of_one_job_or_custom_owner_split_a_gang() {
    let job = job("a", "train", 3);
    let objects = kueue_with(
        [vec![job.clone(), job_set()], pods_of(&job, 3), pods_of(&job_set(), 2), vec![pod("a", "single")]].concat(),
    );
    let (cluster, check) = check_both_ways(Api::Kueue, &objects, "");
    assert_warns(&check, "train-0", "SplitsGang");
    assert_warns(&check, "pipeline-0", "SplitsGang");
    assert_eq!(check.pod("single")["warnings"], json!([]));
    let counts: Vec<_> = check.groups("SplitsGang").iter().map(|group| group["count"].clone()).collect();
    assert_eq!(counts, [3, 2]);
    let whole = cluster.read(&format!("{CHECK} --jobs")).exits(0);
    assert!(!whole.pod("train-0")["warnings"].items().contains(&"SplitsGang".into()));
}

#[test]
fn replacements_escape_unless_the_template_names_a_queue() {
    let objects = kueue_with(deployment("web", 3));
    let (cluster, check) = check_both_ways(Api::Kueue, &objects, "");
    assert_warns(&check, "web-5d4f-0", "ReplacementsEscape");
    assert_blames(&check, "ReplacementsEscape", "web");
    assert_eq!(check.groups("ReplacementsEscape").len(), 1);
    assert_eq!(check.pod("web-5d4f-0")["owner"], "Deployment/web");

    let owner = cluster.get("Deployment", "a", "web");
    let pods = cluster.list("Pod", "a");
    cluster.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    assert_eq!(cluster.reload(&owner), owner);

    let labelled = app("Deployment", "a", "web")
        .merged(json!({"spec": {"template": {"metadata": {"labels": {QUEUE_NAME: "q"}}}}}));
    assert!(offline(CHECK, &overlay(objects, [labelled])).run().exits(0).codes().is_empty());
}

#[test]
fn a_default_queue_blocks_edits_of_running_deployments() {
    let objects = kueue_with([vec![local_queue("a", "default", "main")], deployment("web", 2)].concat());
    let (_cluster, check) = check_both_ways(Api::Kueue, &objects, "");
    let check = check.exits(0);
    assert_eq!(check.groups("DefaultQueueBlocksEdits").len(), 1);
    assert_blames(&check, "DefaultQueueBlocksEdits", "web");
}

#[test]
fn owners_are_never_read_once_for_each_pod() {
    let cluster = Cluster::holding(
        Api::Kueue,
        kueue_with([deployment("web", 10), vec![job_set()], pods_of(&job_set(), 10)].concat()),
    );
    let proxy = Proxy::new(&cluster);
    proxy.run(&format!("{CHECK} --chunk-size 3")).exits(0).counts("importable", 20);
    for resource in ["replicasets", "deployments", "jobsets"] {
        let reads = proxy.count(|request| request.resource() == resource);
        assert!((1..=2).contains(&reads), "{resource} were read {reads} times");
    }
}

#[test]
fn an_owner_that_cannot_be_read_is_not_checked() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with(under(job_set())));
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| request.resource() == "jobsets");
    assert_not_checked(&proxy.run(CHECK).exits(0), "jobset");
}

#[test]
fn owners_that_own_each_other_end_the_walk() {
    let [one, two] = ["one", "two"].map(|name| object("JobSet", "a", name));
    let objects = kueue_with([one.clone().owned_by(&two), two.owned_by(&one), pod("a", "p").owned_by(&one)]);
    offline(CHECK, &objects).run().exits(0).counts("importable", 1);
}

#[test]
fn pods_owned_by_an_imported_pod_are_imported_on_their_own() {
    let cluster = Cluster::kueue();
    let driver = cluster.create(pod("a", "driver"));
    cluster.run(IMPORT).exits(0);
    let executors = cluster.create_all(pods_of(&driver, 2));
    assert_warns(&cluster.read(VERIFY).exits(0), "driver-0", "Unmanaged");
    Proxy::new(&cluster).run(IMPORT).exits(0).counts("imported", 2);
    cluster.assert_imported(&executors);
    cluster.read(VERIFY).exits(0).counts("alreadyImported", 3);
}

#[test]
fn a_stateful_set_counts_as_queued_only_once_its_workload_holds_quota() {
    let set = app("StatefulSet", "a", "db");
    let everything = config_map(&configuration(json!({"manageJobsWithoutQueueName": true})));
    let waiting = workload("statefulset-db", &set).merged(json!({"spec": {"queueName": null}}));
    let with =
        |workload: Value| kueue_with([vec![everything.clone(), set.clone(), workload], pods_of(&set, 2)].concat());
    offline(CHECK, &with(waiting.clone().with("/status", admitted(json!({"cpu": "1"})))))
        .run()
        .gives("db-0", "AlreadyManaged");

    let (cluster, check) = check_both_ways(Api::Kueue, &with(waiting), "");
    check.exits(0).counts("importable", 2);
    cluster.run(IMPORT).exits(0);
    cluster.read(VERIFY).exits(0).counts("alreadyImported", 2);
}

#[test]
fn owners_of_one_name_are_told_apart() {
    let (train, set) = (job("a", "same", 1), app("StatefulSet", "a", "same"));
    let unlabelled = pod("a", "other").merged(json!({"metadata": {"labels": null}})).owned_by(&set);
    let objects = kueue_with([vec![train.clone(), set, unlabelled], pods_of(&train, 1)].concat());
    let (cluster, check) = check_both_ways(Api::Kueue, &objects, "--jobs");
    check.exits(0).counts("importable", 1);
    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    assert_eq!(cluster.read("status -n a -o json").json()["runs"][0]["pods"], 1);
}

#[test]
fn an_added_label_may_not_change_who_owns_a_pod() {
    let flat = app("ReplicaSet", "a", "web").merged(object("ReplicationController", "a", "web"));
    let flat = flat.merged(json!({"spec": {"selector": {"matchLabels": null, "app": "web"}}}));
    for (objects, added) in [
        (vec![flat.clone(), pod("a", "p").labelled("app", "web").owned_by(&flat)], "app=other"),
        (vec![job_set(), pod("a", "p").labelled("app", "web").owned_by(&job_set())], "app=other"),
        (vec![app("ReplicaSet", "a", "web"), pod("a", "p")], "app=web"),
    ] {
        let (cluster, check) = check_both_ways(Api::Kueue, &kueue_with(objects), &format!("--add-labels {added}"));
        check.exits(1).gives("p", "Unsupported");
        cluster.read(&format!("{CHECK} --add-labels team=new")).exits(0);
    }
}
