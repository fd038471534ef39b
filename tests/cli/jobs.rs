//! `--jobs`: a running batch Job becomes one Workload, and is neither suspended nor restarted.

use sha1::{Digest, Sha1};

use crate::common::*;

fn import() -> String {
    format!("{IMPORT} --jobs")
}

/// Creates the Job and `active` pods of it. The Job comes first in the result.
fn start(cluster: &Cluster, job: Value, active: usize) -> Vec<Value> {
    let job = cluster.create(job);
    let pods = cluster.create_all(pods_of(&job, active));
    [vec![job], pods].concat()
}

/// Imports the Job, and returns its Workload, having undone it again.
#[track_caller]
fn round_trip(cluster: &Cluster, job: Value, active: usize) -> Value {
    let made = start(cluster, job, active);
    let proxy = Proxy::new(cluster);
    proxy.run(&import()).exits(0).counts("imported", active);
    cluster.assert_imported(&made[..1]);
    // A labelled pod would be counted twice.
    cluster.assert_restored(&made[1..]);
    let workload = cluster.workload_of(&made[0]);
    cluster.read(&import()).exits(0).counts("alreadyImported", active);
    cluster.read(IMPORT).exits(0).counts("imported", 0);
    cluster.read(&format!("{VERIFY} --strict")).exits(0).counts("alreadyImported", active);
    if made[0].label(QUEUE_NAME).is_none() {
        proxy.run(UNDO).exits(0).counts("undone", active);
        cluster.assert_restored(&made);
    }
    workload
}

#[test]
fn a_job_becomes_one_workload_made_from_its_template() {
    for (api, live) in [(Api::Kueue, false), (Api::KueueV1beta1, true)] {
        let cluster = Cluster::holding(api, kueue_with([config_map(&configuration(json!({})))]));
        let _kueue = live.then(|| StandIn::start(&cluster));
        let workload = round_trip(&cluster, job("a", "train", 3), 3);
        let job = cluster.get("Job", "a", "train");
        let hash = format!("{:x}", Sha1::digest(format!("Job\nbatch\ntrain\n{}", job.uid())));
        assert_eq!(workload.name(), format!("job-train-{}", &hash[..5]));
        let assignment = &assignments(&workload)[0];
        assert_eq!((&assignment["count"], assignment["flavors"]["cpu"].text()), (&json!(3), "h100"));
        assert_eq!(amounts(&assignment["resourceUsage"]), amounts(&json!({"cpu": "3", "memory": "3Gi"})));
    }
}

#[test]
fn the_count_is_the_lesser_of_parallelism_and_completions() {
    let count = |job, active| round_trip(&Cluster::kueue(), job, active)["spec"]["podSets"][0]["count"].take();
    assert_eq!(count(job("a", "wide", 2).with("/spec/parallelism", 5), 2), 2);
    let indexed = json!({"spec": {"completions": 10, "completionMode": "Indexed"}, "status": {"succeeded": 4, "completedIndexes": "0-3"}});
    assert_eq!(count(job("a", "indexed", 2).merged(indexed), 2), 2);
    let nearly_done = json!({"status": {"active": 1, "ready": 1, "succeeded": 2}});
    assert_eq!(count(job("a", "nearly-done", 3).merged(nearly_done), 1), 3);
}

#[test]
fn a_minimum_parallelism_is_carried_over() {
    let elastic = job("a", "train", 3).annotated("kueue.x-k8s.io/job-min-parallelism", "2");
    assert_eq!(round_trip(&Cluster::kueue(), elastic, 3)["spec"]["podSets"][0]["minCount"], 2);
}

#[test]
fn a_template_with_limits_alone_is_charged_those() {
    let limited = job("a", "train", 2)
        .with("/spec/template/spec/containers/0/resources", json!({"limits": {"cpu": "1", "memory": "1Gi"}}));
    let workload = round_trip(&Cluster::kueue(), limited, 2);
    assert_eq!(amounts(&assignments(&workload)[0]["resourceUsage"]), amounts(&json!({"cpu": "2", "memory": "2Gi"})));
}

#[test]
fn a_cron_jobs_job_is_imported_and_the_cron_job_is_not_touched() {
    let cluster = Cluster::kueue();
    let spec = json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": job("a", "nightly", 1)["spec"]}});
    let cron = cluster.create(object("CronJob", "a", "nightly").with("/spec", spec));
    round_trip(&cluster, job("a", "nightly-1", 1).owned_by(&cron), 1);
    assert_eq!(cluster.reload(&cron), cron);
}

#[test]
fn a_job_that_has_a_queue_label_is_refused_or_adopted_whole() {
    let labelled = job("a", "train", 2).labelled(QUEUE_NAME, "q");
    let objects = kueue_with([vec![labelled.clone()], pods_of(&labelled, 2)].concat());
    let (cluster, check) = check_both_ways(Api::Kueue, &objects, "");
    check.exits(1).gives("train-0", "OwnerQueued").says("--jobs");
    cluster.read(VERIFY).exits(1).gives("train-0", "WouldBeDeleted");
    let job = [cluster.reload(&labelled)];
    cluster.run(&import()).exits(0);
    cluster.assert_imported(&job);
    cluster.read(VERIFY).exits(0);

    // Without its Workload, Kueue would suspend a Job that is still labelled.
    Proxy::new(&cluster).run(UNDO).exits(1);
    assert!(safety::endangered(&cluster, "a").is_empty());
}

#[test]
fn a_job_labelled_for_another_queue_is_a_conflict() {
    let labelled = job("a", "train", 1).labelled(QUEUE_NAME, "other");
    let objects = kueue_with([vec![labelled.clone()], pods_of(&labelled, 1)].concat());
    offline(&format!("{CHECK} --jobs"), &objects).run().exits(1).gives("train-0", "QueueConflict");
}

#[test]
fn a_job_spread_over_two_flavors_is_refused() {
    let job = job("a", "train", 2);
    let objects =
        kueue_with([job.clone(), pod("a", "one").owned_by(&job), pod("a", "two").owned_by(&job).on_node("a100")]);
    let (cluster, check) = check_both_ways(Api::Kueue, &objects, "--jobs");
    check.exits(1).gives("one", "NoMatchingFlavor").gives("two", "NoMatchingFlavor");
    cluster.read(&format!("{} --keep-going", import())).exits(1);
}

#[test]
fn a_job_whose_pods_were_imported_singly_is_not_counted_twice() {
    let cluster = Cluster::kueue();
    let made = start(&cluster, job("a", "train", 2), 2);
    cluster.run(IMPORT).exits(0);
    cluster.read(&import()).exits(0);
    cluster.assert_imported(&made[1..]);
    cluster.assert_restored(&made[..1]);
}

#[test]
fn a_refusing_job_webhook_is_found_before_any_write() {
    let cluster = Cluster::kueue();
    start(&cluster, job("a", "train", 1), 1);
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    cluster.read(&import()).exits(1).gives("train-0", "WebhookRefuses").says("vjob.kb.io");
}

#[test]
fn undo_never_takes_the_workload_from_a_job_that_stays_labelled() {
    let cluster = Cluster::kueue();
    let made = start(&cluster, job("a", "train", 2), 2);
    cluster.run(&import()).exits(0);
    cluster.create(config_map(&configuration(json!({}))));
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    Proxy::new(&cluster).run(UNDO).exits(1).counts("undone", 0).counts("failed", 2);
    cluster.assert_imported(&made[..1]);
}

#[test]
fn undo_keeps_the_workload_where_kueue_manages_every_job() {
    let cluster = Cluster::kueue();
    let made = start(&cluster, job("a", "train", 1), 1);
    cluster.create(config_map(&configuration(json!({"manageJobsWithoutQueueName": true}))));
    cluster.run(&import()).exits(0);
    cluster.read(UNDO).exits(1).counts("failed", 1);
    cluster.assert_imported(&made[..1]);
}

#[test]
fn a_kill_at_each_write_is_harmless() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([config_map(&configuration(json!({})))]));
    let _kueue = StandIn::start(&cluster);
    let prepare = |namespace: &str| start(&cluster, job(namespace, "train", 2), 2);
    let kills = kill_after_each_write(&cluster, &import(), prepare, |namespace, made| {
        Proxy::new(&cluster).run(&format!("{} -n {namespace}", import())).exits(0);
        cluster.assert_imported(&made[..1]);
    });
    assert!(kills >= 7);

    let kills = finish_killed_undos(&cluster, &import(), prepare);
    assert!(kills >= 3);
}

#[test]
fn undo_keeps_the_workload_while_a_running_kueues_configuration_is_unknown() {
    let cluster = Cluster::kueue();
    let made = start(&cluster, job("a", "train", 1), 1);
    cluster.run(&import()).exits(0);
    let _kueue = StandIn::start(&cluster);
    cluster.read(UNDO).exits(1).gives("train-0", "OwnerQueued").says("--kueue-config");
    let undo = cluster.importer(&format!("{UNDO} --kueue-config kueue.yaml"));
    undo.file("kueue.yaml", configuration(json!({})).to_string()).run().exits(0);
    cluster.assert_restored(&made);
}

#[test]
fn a_failed_rerun_keeps_the_workload_of_a_job_with_its_own_label() {
    let cluster = Cluster::kueue();
    let made = start(&cluster, job("a", "train", 1).labelled(QUEUE_NAME, "q"), 1);
    assert!(Proxy::new(&cluster).run_until_write(&import(), 2).is_none());
    let admitted = cluster.workload_of(&made[0]);
    assert!(admitted.is("Admitted"));
    let kueue = StandIn::start(&cluster);
    kueue.stall(true);
    Proxy::new(&cluster).run(&format!("{} --fence-timeout 200ms", import())).exits(3);
    let kept = cluster.workload_of(&made[0]);
    assert_eq!([&kept["spec"], &kept["status"]], [&admitted["spec"], &admitted["status"]]);
}

#[test]
fn undo_leaves_a_job_that_kueue_has_suspended() {
    let cluster = Cluster::kueue();
    let made = start(&cluster, job("a", "train", 1), 1);
    cluster.run(&import()).exits(0);
    // Without its label, nothing would ever resume it.
    cluster.patch(&made[0], json!({"spec": {"suspend": true}}));
    cluster.delete(&made[1]);
    cluster.read(UNDO).exits(1).reports("Unsupported");
}

#[test]
fn undo_leaves_a_job_whose_workload_kueue_has_replaced() {
    let cluster = Cluster::kueue();
    let made = start(&cluster, job("a", "train", 1), 1);
    cluster.run(&import()).exits(0);
    let ours = cluster.workload_of(&made[0]);
    cluster.patch(&ours, json!({"metadata": {"finalizers": null}}));
    cluster.delete(&ours);
    let usage = admitted(json!({"cpu": "1", "memory": "1Gi"}));
    let native = cluster.create(workload(ours.name(), &made[0]).with("/status", usage));
    Proxy::new(&cluster).run(UNDO).exits(0).reports("AlreadyManaged");
    assert_eq!(cluster.reload(&made[0]).label(QUEUE_NAME), Some("q"));
    assert_eq!(cluster.reload(&native), native);
}

#[test]
fn a_complete_job_with_its_own_label_is_undone() {
    let cluster = Cluster::kueue();
    let made = start(&cluster, job("a", "train", 1).labelled(QUEUE_NAME, "q"), 1);
    cluster.run(&import()).exits(0);
    cluster.set_status(&made[1], json!({"phase": "Succeeded"}));
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|kind| condition(kind, "True", "CompletionsReached"));
    cluster.set_status(
        &made[0],
        json!({"active": 0, "ready": 0, "succeeded": 1, "completionTime": LONG_AGO, "conditions": conditions}),
    );
    Proxy::new(&cluster).run(UNDO).exits(0);
    cluster.assert_restored(&made);
}
