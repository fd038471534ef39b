//! Preemption from a cluster and from its snapshot, the hints that go with it, and what an undo frees.

use crate::common::*;

fn in_cohort(name: &str, gpus: u32) -> Value {
    cluster_queue_with(name, json!({"cpu": "100", "memory": "1Ti", GPU: gpus})).with("/spec/cohortName", "all")
}

fn reclaiming(gpus: u32) -> Value {
    in_cohort("peer", gpus).with("/spec/preemption/reclaimWithinCohort", "Any")
}

fn gpu_pod(name: &str, gpus: u32) -> Value {
    pod("a", name).requesting(json!({"cpu": "1", GPU: gpus.to_string()})).with("/spec/nodeSelector/gpu", "h100")
}

fn waiting(queue: &str, gpus: u32) -> Value {
    let workload = workload("urgent", &gpu_pod("urgent", gpus)).merged(json!({"metadata": {"ownerReferences": null}}));
    workload.merged(json!({"spec": {"queueName": queue, "priority": 9}}))
}

/// `p` runs with 4 GPUs, and the LocalQueue `theirs` leads to the ClusterQueue `peer`.
fn cluster(api: Api, changes: impl IntoIterator<Item = Value>) -> Cluster {
    Cluster::holding(api, overlay(kueue_with([gpu_pod("p", 4), local_queue("a", "theirs", "peer")]), changes))
}

fn set_spec(cluster: &Cluster, queue: Value) {
    cluster.patch(&queue, json!({"spec": cluster.api.convert(queue.clone())["spec"]}));
}

/// Runs the command on the cluster and on its snapshot, which have to agree.
fn both_ways(cluster: &Cluster, command: &str) -> Output {
    let snapshot = cluster.read("snapshot -n a").exits(0).stdout;
    let live = cluster.read(command);
    assert_same_verdicts(&live, &Importer::new(&format!("{command} -f s.json")).file("s.json", snapshot).run());
    live
}

#[test]
fn verify_warns_once_preemption_is_turned_on_and_names_what_waits() {
    for api in [Api::Kueue, Api::KueueV1beta1] {
        let cluster = cluster(api, [in_cohort("main", 4), in_cohort("peer", 0)]);
        cluster.run(IMPORT).exits(0);
        cluster.read("verify -n a --strict").exits(0).says("No pod in scope would be stopped");

        set_spec(&cluster, in_cohort("main", 4).with("/spec/preemption/withinClusterQueue", "LowerPriority"));
        assert_warns(&both_ways(&cluster, VERIFY).exits(0), "p", "PreemptibleByPriority");
        cluster.read("verify -n a").exits(0).never_says("No pod in scope would be stopped");
        cluster.read("verify -n a --strict").exits(1);

        cluster.create(waiting("q", 2));
        let verify = both_ways(&cluster, VERIFY).exits(1).gives("p", "WouldBePreempted").says("Workload a/urgent");
        paste(&cluster, &remedies(&verify, "WouldBePreempted")[0]).exits(0);
        cluster.read(VERIFY).exits(0);
    }
}

#[test]
fn the_line_that_holds_work_back_spares_it_once_it_has_been_admitted() {
    let main = in_cohort("main", 4).with("/spec/preemption/withinClusterQueue", "LowerPriority");
    let cluster = cluster(Api::Kueue, [main, waiting("q", 2)]);
    let check = cluster.read(CHECK).exits(1).gives("p", "WouldBePreempted");
    let admitted = cluster.set_status(&waiting("q", 2), admitted(json!({"cpu": "1", GPU: "2"})));
    paste(&cluster, &remedies(&check, "WouldBePreempted")[0]).exits(1);
    assert_eq!(cluster.reload(&admitted), admitted);
}

#[test]
fn no_line_holds_back_the_next_slice_of_an_elastic_job() {
    let main = in_cohort("main", 4).with("/spec/preemption/withinClusterQueue", "LowerPriority");
    let slice = waiting("q", 2).annotated("kueue.x-k8s.io/workload-slice-replacement-for", "a/first");
    let check = cluster(Api::Kueue, [main, slice]).read(CHECK).exits(1).gives("p", "WouldBePreempted");
    check.never_says("deactivate").never_says("kubectl patch");
}

#[test]
fn a_cut_in_quota_exposes_pods_unless_their_own_cohort_has_enough() {
    for api in [Api::Kueue, Api::KueueV1beta1] {
        let team = |gpus: u32| {
            let spec = json!({"parentName": "all", "resourceGroups": [resource_group(&["h100"], json!({GPU: gpus}))]});
            object("Cohort", "", "team").with("/spec", spec)
        };
        let main = |gpus| in_cohort("main", gpus).with("/spec/cohortName", "team");
        let cluster = cluster(api, [main(10), team(2), reclaiming(8)]);
        cluster.run(IMPORT).exits(0);
        cluster.read("verify -n a --strict").exits(0).says("borrowingLimit");
        set_spec(&cluster, main(2));
        assert_eq!(both_ways(&cluster, VERIFY).exits(0).pod("p")["warnings"], json!([]));
        set_spec(&cluster, team(1));
        let verify = both_ways(&cluster, VERIFY).says("ClusterQueue peer of Cohort all").says("at least 4");
        assert_warns(&verify, "p", "PreemptibleByCohort");
        set_spec(&cluster, main(4));
        cluster.read("verify -n a --strict").exits(0);

        cluster.create(waiting("q", 2));
        assert_warns(&both_ways(&cluster, VERIFY), "p", "PreemptibleOnceBorrowing");
    }
}

#[test]
fn a_snapshot_knows_of_fair_sharing() {
    let fair = config_map(&configuration(json!({"fairSharing": {"preemptionStrategies": ["LessThanInitialShare"]}})));
    let cluster =
        cluster(Api::Kueue, [in_cohort("main", 0), in_cohort("idle", 4), reclaiming(0), waiting("theirs", 2)]);
    cluster.create(fair);
    both_ways(&cluster, CHECK).exits(1).reports("WouldBePreempted");
    cluster.patch(&reclaiming(0), json!({"spec": {"fairSharing": {"weight": "100m"}}}));
    assert!(!both_ways(&cluster, CHECK).codes().contains("WouldBePreempted"));
}

#[test]
fn an_import_that_would_cost_admitted_work_writes_nothing() {
    let cluster = cluster(Api::Kueue, [in_cohort("main", 4), reclaiming(4)]);
    cluster.run(IMPORT).exits(0);
    cluster.create(priority_class("WorkloadPriorityClass", "high", 5));
    cluster.create_all([gpu_pod("new", 4).labelled(PRIORITY_CLASS, "high"), waiting("theirs", 4)]);
    let import = cluster.read(&format!("{IMPORT} --allow Preemptible")).exits(1).gives("new", "WouldPreemptOthers");
    assert_blames(&import, "WouldPreemptOthers", "Pod a/p");
    assert_blames(&import, "ExposesOthers", "Pod a/p");
}

#[test]
fn a_split_gang_is_not_sent_from_a_queue_without_preemption_to_another() {
    let owner = object("Job", "a", "flow").with("/apiVersion", "example.com/v1").with("/kind", "Flow");
    let hint = |policy: &str| {
        let main = cluster_queue("main").with("/spec/preemption/withinClusterQueue", policy);
        let objects = kueue_with([main, owner.clone()].into_iter().chain(pods_of(&owner, 2)));
        offline(CHECK, &objects).run().group("SplitsGang")["hint"].text().to_owned()
    };
    assert!(hint("LowerPriority").starts_with("put them in a queue without preemption"));
    assert!(hint("Never").starts_with("keep preemption off"));
}

#[test]
fn undo_shows_what_it_frees_and_who_could_borrow_it() {
    let cluster =
        cluster(Api::Kueue, [in_cohort("main", 6), in_cohort("peer", 0), gpu_pod("stays", 1).labelled("x", "y")]);
    cluster.run(IMPORT).exits(0);
    let undo = "undo -n a -l x!=y";
    cluster.read(undo).exits(0).says("FREEING").says("freeing");
    let dry = cluster.read(&format!("{undo} --strict -o json")).exits(1).says("peer of Cohort all");
    let row = quota_row(&dry.json()["quota"], "h100", GPU);
    assert_eq!(["used", "freeing", "adding"].map(|key| row[key].text()), ["5", "4", "0"]);

    cluster.unchanged_by(|| cluster.importer(undo).run_on_terminal("n\n")).says("FREEING").says("FreesBusyQuota");
    assert_eq!(remedies(&dry, "FreesBusyQuota").len(), 1);
    paste(&cluster, &remedies(&dry, "FreesBusyQuota")[0]).exits(0);
    cluster.run(&format!("{undo} --strict --yes -o json")).exits(0).counts("undone", 1);
}

#[test]
fn undo_does_not_warn_of_devices_that_no_other_queue_can_reach() {
    let mut main = in_cohort("main", 6);
    for resource in main["spec"]["resourceGroups"][0]["flavors"][1]["resources"].as_array_mut().unwrap() {
        resource["lendingLimit"] = 0.into();
    }
    let cluster = cluster(Api::Kueue, [main, in_cohort("peer", 0)]);
    cluster.run(IMPORT).exits(0);
    cluster.read("undo -n a --strict").exits(0).says("FREEING");
}

#[test]
fn undo_shows_what_it_frees_in_volcano() {
    let cluster = Cluster::holding(Api::Volcano, volcano_with([pod("a", "p")]));
    cluster.run(IMPORT).exits(0);
    let dry = cluster.read("undo -n a -o json").exits(0);
    let is_freed = |row: &Value| row["queue"] == "q" && row["resource"] == "cpu" && row["freeing"] == "1";
    assert!(dry.json()["quota"].items().iter().any(is_freed), "{dry}");
}
