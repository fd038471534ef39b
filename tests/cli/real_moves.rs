//! `move` and `repair` under Kueue's real controller. The test of Kueue's own importer also needs `KUEUE_IMPORTER`, its binary.

use std::collections::BTreeMap;

use crate::common::*;
use crate::moves::{assert_in, second_queue};
use crate::real_kueue::usage_of;
use crate::support::controllers::{Kueue, is_gated, named_binary, start_pod, submitted};
use crate::support::operators::kube_controllers;

const MOVE: &str = "move -n a --from-queue q --to-queue r --yes --wait 3s -o json";

fn on_h100(object: Value, at: &str) -> Value {
    object.with(&format!("{at}/nodeSelector"), json!({"gpu": "h100"}))
}

/// Submits the pods to the queue `q`, and starts each once Kueue has admitted it.
fn admitted_by_kueue(cluster: &Cluster, pods: Vec<Value>) -> Vec<Value> {
    let names = Vec::from_iter(pods.iter().map(|pod| pod.name().to_owned()));
    cluster.create_many(pods.into_iter().map(|pod| submitted(on_h100(pod, "/spec"))));
    let mut created = Vec::new();
    within(LONG_PATIENCE, "Kueue to admit them", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        created = cluster.list("Pod", "a");
        created.retain(|pod| names.iter().any(|name| name == pod.name()));
        !created.iter().any(is_gated)
    });
    created.iter().map(|pod| start_pod(cluster, pod)).collect()
}

#[track_caller]
fn assert_cpus(cluster: &Cluster, kueue: &Kueue, expected: [i128; 2]) {
    kueue.catch_up();
    let cpus = |queue| usage_of(cluster, queue).get(&("h100".into(), "cpu".into())).map_or(0, |milli| milli / 1000);
    eventually("both queues' usage to be exact", || [cpus("main"), cpus("other")] == expected);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn a_thousand_pods_are_moved_and_moved_back_through_failing_requests_and_kills() {
    let cluster = Kueue::cluster();
    cluster.create_all(second_queue());
    cluster.create_many((0..500).map(|at| pod("a", &format!("p{at}"))));
    let mut pods = cluster.list("Pod", "a");
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    cluster.importer(IMPORT).spawn().wait_up_to(LONG_PATIENCE).exits(0);
    pods.extend(admitted_by_kueue(&cluster, (0..500).map(|at| pod("a", &format!("n{at}"))).collect()));
    assert_cpus(&cluster, &kueue, [1000, 0]);
    let before = usage_of(&cluster, "main");

    let proxy = Proxy::unguarded(&cluster);
    let injected = fail_a_tenth(&proxy, 15);
    let run_killing = |command: &str, kills: &[usize]| {
        for &writes in kills {
            assert!(proxy.run_until_write(command, writes).is_none());
            assert_eq!(safety::endangered(&cluster, "a"), BTreeMap::new());
        }
        proxy.run_until_write(command, usize::MAX).unwrap().exits(0)
    };
    // The kills fall among the bridges, the disarming, and the new Workloads.
    let command = "move -n a --from-queue q --to-queue r --yes -o json";
    run_killing(command, &[1500, 4500, 5000]);
    assert_cpus(&cluster, &kueue, [0, 1000]);
    assert_eq!((usage_of(&cluster, "main"), usage_of(&cluster, "other")), (BTreeMap::new(), before.clone()));
    assert_in(&cluster, &pods, "r", "other");

    // Each piece of a move that was resumed has the ID of the run that finished it.
    let runs = cluster.list("Workload", "a").iter().map(|it| it.label(RUN).unwrap().to_owned()).collect::<Vec<_>>();
    for run in std::collections::BTreeSet::from_iter(&runs) {
        let size = runs.iter().filter(|other| *other == run).count();
        run_killing(&format!("undo --run {run} --yes -o json"), &[7 * size]);
    }
    assert_cpus(&cluster, &kueue, [1000, 0]);
    assert_eq!((usage_of(&cluster, "main"), usage_of(&cluster, "other")), (before, BTreeMap::new()));
    assert_in(&cluster, &pods, "q", "main");
    cluster.run(VERIFY).exits(0).counts("alreadyImported", 1000);
    println!("{} of {} requests were made to fail", lock(&injected), proxy.requests().len());
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn kueues_own_group_and_job_live_on_in_their_new_queue() {
    let cluster = Kueue::cluster();
    cluster.create_all(second_queue());
    let _controllers = kube_controllers(&cluster, "garbagecollector,job");
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    let members = admitted_by_kueue(&cluster, ["m0", "m1"].map(|name| member("a", name, "g", 2)).into());
    let submitted_job = job("a", "batch", 2).labelled(QUEUE_NAME, "q").merged(json!({"status": null}));
    let batch = cluster.create(on_h100(submitted_job, "/spec/template/spec"));
    let start_job = || {
        let is_new = |pod: &Value| pod.is_owned_by(&batch) && pod["status"]["phase"] == "Pending" && !pod.is_deleted();
        let pending = || Vec::from_iter(cluster.list("Pod", "a").into_iter().filter(is_new));
        eventually("the Job's pods", || pending().len() == 2);
        let pods = Vec::from_iter(pending().iter().map(|pod| start_pod(&cluster, pod)));
        eventually("the Job to see its pods", || cluster.reload(&batch)["status"]["ready"] == 2);
        pods
    };
    let of_job = start_job();
    let work = [members.clone(), vec![cluster.reload(&batch)]].concat();
    assert_cpus(&cluster, &kueue, [4, 0]);

    Proxy::new(&cluster).run(MOVE).exits(0).counts("imported", 4);
    assert_cpus(&cluster, &kueue, [0, 4]);
    assert_in(&cluster, &work, "r", "other");
    safety::survivors(&cluster, &of_job);
    cluster.run(VERIFY).exits(0).counts("alreadyImported", 4);

    // A replacement joins the group, even from a template that names the old queue.
    cluster.set_status(&members[1], json!({"phase": "Failed"}));
    admitted_by_kueue(&cluster, vec![member("a", "m2", "g", 2)]);
    safety::survivors(&cluster, &members[..1]);

    let workload = cluster.workload_of(&batch);
    cluster.patch(&workload, json!({"spec": {"active": false}}));
    eventually("the Job's pods to be stopped", || of_job.iter().all(|pod| cluster.reload(pod).is_deleted()));
    for pod in &of_job {
        cluster.set_status(pod, json!({"phase": "Failed"}));
    }
    assert_cpus(&cluster, &kueue, [0, 2]);
    cluster.patch(&workload, json!({"spec": {"active": true}}));
    start_job();
    assert_cpus(&cluster, &kueue, [0, 4]);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn waiting_work_gets_no_quota_that_a_move_needs_wherever_it_is_killed() {
    let cluster = Kueue::cluster();
    let sharing = |name, cpus: &str| {
        let queue = cluster_queue_with(name, json!({"cpu": cpus, "memory": "1Ti"}));
        cluster.api.convert(queue.with("/spec/cohortName", "all"))
    };
    cluster.patch(&cluster_queue("main"), json!({"spec": sharing("main", "0")["spec"]}));
    cluster.create_all([sharing("other", "8"), local_queue("a", "r", "other")]);
    let members =
        cluster.create_all(["m0", "m1", "m2"].map(|name| member("a", name, "g", 3).requesting(json!({"cpu": "2"}))));
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    cluster.run(IMPORT).exits(0);
    let waiting = cluster.create(
        submitted(on_h100(pod("a", "waits").requesting(json!({"cpu": "3"})), "/spec")).labelled("waits", "yes"),
    );
    assert_cpus(&cluster, &kueue, [6, 0]);

    let (proxy, mut kills) = (Proxy::new(&cluster), 0);
    let command = "move -n a -l !waits --to-queue r --yes --wait 1s -o json";
    // Each run gets one write further than it has to go to make progress, so every state is left standing for a while.
    while proxy.run_until_write(command, 2 + kills).is_none() {
        kueue.catch_up();
        assert!(is_gated(&cluster.reload(&waiting)), "admitted after kill {kills}");
        kills += 1;
    }
    assert_cpus(&cluster, &kueue, [0, 6]);
    assert_in(&cluster, &members, "r", "other");
    assert!(is_gated(&cluster.reload(&waiting)) && kills > 5, "{kills}");
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_IMPORTER"]
fn what_kueues_own_importer_left_is_green_after_one_repair() {
    for is_running in [false, true] {
        let cluster = Kueue::cluster();
        cluster.create_all(second_queue());
        cluster.create_many((0..40).map(|at| pod("a", &format!("p{at}")).on_node(["a100", "h100"][at % 2])));
        let pods = cluster.list("Pod", "a");
        let theirs = named_binary("KUEUE_IMPORTER", "the binary of Kueue's importer");
        let args = "import -n a --queuelabel queue --queuemapping q=q --dry-run=false";
        Importer::program(theirs, args).env("KUBECONFIG", cluster.plane().kubeconfig()).run().exits(0);
        // Its webhook needs no exemption, since no pod changes its queue.
        let start = || Kueue::start(&cluster, Kueue::POD_INTEGRATION, json!({}));
        let early = is_running.then(start);
        cluster.run(VERIFY).exits(1).says("importer repair");
        cluster.run("repair -n a --yes --wait 3s -o json").exits(0).counts("imported", 40);
        let kueue = early.unwrap_or_else(start);
        assert_cpus(&cluster, &kueue, [20, 0]);
        assert_in(&cluster, &pods, "q", "main");
        cluster.run(&format!("{VERIFY} --strict")).exits(0).counts("alreadyImported", 40);
    }
}
