//! `verify`: what would Kueue stop, what is charged wrongly, and what runs outside the queues?

use crate::common::*;

/// A cluster in which `p0` and `p1` were imported.
fn imported() -> (Cluster, Vec<Value>) {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([config_map(&configuration(json!({})))]));
    let pods = cluster.add_pods("a", 2);
    cluster.run(IMPORT).exits(0);
    (cluster, pods)
}

#[track_caller]
fn finds(code: &str, damage: impl Fn(&Cluster, &Value)) {
    let (cluster, pods) = imported();
    damage(&cluster, &cluster.workload_of(&pods[0]));
    let output = cluster.read(VERIFY).exits(1).gives("p0", code);
    assert_eq!(output.pod("p0")["outcome"], "failed");
    assert_eq!(output.pod("p1")["outcome"], "alreadyImported");
}

fn set_condition(cluster: &Cluster, workload: &Value, new: Value) {
    let mut conditions = workload["status"]["conditions"].items().to_vec();
    conditions.retain(|old| old["type"] != new["type"]);
    conditions.push(new);
    cluster.set_status(workload, json!({"conditions": conditions}));
}

#[test]
fn a_clean_import_passes_and_work_outside_the_queues_is_a_warning() {
    let (cluster, _) = imported();
    let clean = cluster.read(&format!("{VERIFY} --strict")).exits(0).counts("alreadyImported", 2);
    assert!(clean.codes().is_empty());
    cluster.create(pod("a", "outside").merged(json!({"metadata": {"labels": null}})));
    let output = cluster.read(VERIFY).exits(0).counts("total", 3);
    assert_warns(&output, "outside", "Unmanaged");
    assert_eq!(output.pod("outside")["outcome"], "skipped");
    cluster.read(&format!("{VERIFY} --strict")).exits(1);
}

#[test]
fn a_managed_pod_with_no_workload_would_be_deleted() {
    finds("WouldBeDeleted", |cluster, workload| {
        cluster.patch(workload, json!({"metadata": {"finalizers": null}}));
        cluster.delete(workload);
    });
}

#[test]
fn a_pod_whose_workload_is_evicted_unadmitted_inactive_or_going_would_be_deleted() {
    finds("WouldBeDeleted", |cluster, workload| {
        set_condition(cluster, workload, condition("Evicted", "True", "Preempted"))
    });
    finds("WouldBeDeleted", |cluster, workload| {
        set_condition(cluster, workload, condition("Admitted", "False", "NoReservation"))
    });
    finds("WouldBeDeleted", |cluster, workload| drop(cluster.patch(workload, json!({"spec": {"active": false}}))));
    finds("WouldBeDeleted", |cluster, workload| {
        cluster.patch(workload, json!({"metadata": {"finalizers": [IN_USE]}}));
        cluster.delete(workload);
    });
}

#[test]
fn a_pod_given_another_image_would_be_deleted() {
    finds("WouldBeDeleted", |cluster, _| {
        let changed = cluster.pod("a", "p0").with("/spec/containers/0/image", "registry.example/trainer:2");
        cluster.must("PUT", &cluster.path(&changed), &changed);
    });
}

#[test]
fn a_workload_without_pods_ready_would_time_out() {
    finds("WouldBeDeleted", |cluster, workload| {
        let conditions = ["QuotaReserved", "Admitted"].map(|kind| condition(kind, "True", "Imported"));
        cluster.set_status(workload, json!({"conditions": conditions}));
    });
}

#[test]
fn pods_of_a_draining_queue_would_be_deleted() {
    let (cluster, _) = imported();
    cluster.patch(&cluster_queue("main"), json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    cluster.read(VERIFY).exits(1).gives("p0", "WouldBeDeleted").counts("failed", 2);
}

#[test]
fn a_wrong_flavor_or_amount_is_a_wrong_charge() {
    for change in [json!({"flavors": {"cpu": "a100", "memory": "a100"}}), json!({"resourceUsage": {"cpu": "500m"}})] {
        finds("WrongCharge", |cluster, workload| {
            let assignment = assignments(workload)[0].clone().merged(change.clone());
            cluster.set_status(workload, json!({"admission": {"podSetAssignments": [assignment]}}));
        });
    }
}

#[test]
fn a_workload_whose_pod_is_gone_is_an_orphan() {
    let (cluster, pods) = imported();
    let workload = cluster.workload_of(&pods[0]);
    cluster.delete(&pods[0]);
    cluster.read(VERIFY).exits(1).reports("OrphanWorkload").says(workload.name());
    cluster.run(UNDO).exits(0);
    assert_eq!(cluster.workloads().len(), 0);
}

#[test]
fn a_configuration_can_be_judged_before_it_is_applied() {
    let (cluster, _) = imported();
    let job = cluster.create(job("a", "train", 1));
    cluster.create_all(pods_of(&job, 1));
    cluster.read(VERIFY).exits(0);
    let output = cluster
        .importer(&format!("{VERIFY} --kueue-config next.yaml"))
        .file("next.yaml", configuration(json!({"manageJobsWithoutQueueName": true})).to_string())
        .run();
    let output = output.exits(1).gives("train-0", "WouldBeDeleted").counts("failed", 1);
    assert_blames(&output, "WouldBeDeleted", "train");
    assert!(output.group("WouldBeDeleted")["hint"].text().contains("manageJobsWithoutQueueName"));
}

#[test]
fn an_exemption_left_on_the_webhook_is_a_warning() {
    let (cluster, _) = imported();
    let kueue = StandIn::start(&cluster);
    kueue.exempt(true);
    assert_eq!(cluster.read(VERIFY).exits(0).group("ExemptionLeft")["severity"], "warning");
    kueue.exempt(false);
    assert!(cluster.read(VERIFY).exits(0).codes().is_empty());
}

#[test]
fn a_pod_that_kueue_queued_itself_is_judged_too() {
    let (cluster, _) = imported();
    let native = cluster.create(pod("a", "native").labelled(MANAGED, "true").labelled(QUEUE_NAME, "q"));
    cluster.read(VERIFY).exits(1).gives("native", "WouldBeDeleted");
    cluster.create(workload("native", &native).with("/status", admitted(json!({"cpu": "1", "memory": "1Gi"}))));
    let output = cluster.read(&format!("{VERIFY} --strict")).exits(0);
    assert_eq!(output.pod("native")["outcome"], "skipped");
    cluster.create(pod("a", "outside"));
    cluster.read(VERIFY).counts("queued", 1).counts("skipped", 2);
    cluster.read("verify -n a").says("4 pods: 2 imported and sound, 1 queued by Kueue, 1 not imported");
}

#[test]
fn an_owner_whose_workload_kueue_finished_raises_no_alarm() {
    let owner = object("JobSet", "a", "pipeline").labelled(QUEUE_NAME, "q");
    let mut status = admitted(json!({"cpu": "1", "memory": "1Gi"}));
    status["conditions"].push(condition("Finished", "True", "Succeeded"));
    let finished = workload("jobset-pipeline", &owner).with("/status", status);
    let straggler = pod("a", "p").owned_by(&owner);
    let objects = kueue_with([config_map(&configuration(json!({}))), owner, finished, straggler]);
    Cluster::holding(Api::Kueue, objects).read(VERIFY).exits(0).counts("total", 1);
}

#[test]
fn a_running_kueue_that_sets_no_pods_ready_raises_no_alarm() {
    let cluster = Cluster::kueue();
    let _kueue = StandIn::start(&cluster);
    let native = cluster.create(pod("a", "native").labelled(MANAGED, "true").labelled(QUEUE_NAME, "q"));
    let conditions = ["QuotaReserved", "Admitted"].map(|kind| condition(kind, "True", kind));
    let status = admitted(json!({"cpu": "1", "memory": "1Gi"})).with("/conditions", json!(conditions));
    cluster.create(workload("native", &native).with("/status", status));
    cluster.read(VERIFY).exits(0).counts("total", 1);
}

#[test]
fn one_command_removes_the_exemption_from_every_webhook() {
    let hook = |name| {
        json!({"name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "matchConditions": [{"name": "pod-importer", "expression": "false"}],
            "clientConfig": {"service": {"namespace": "kueue-system", "name": "kueue-webhook-service"}}})
    };
    let hooks = object("ValidatingWebhookConfiguration", "", "kueue")
        .with("/webhooks", json!(["vpod.kb.io", "vjob.kb.io"].map(hook)));
    let cluster = Cluster::holding(Api::Kueue, kueue_with([hooks.clone()]));
    let [group] = &cluster.read(VERIFY).groups("ExemptionLeft")[..] else { panic!("not one group") };
    let [command] = group["remedies"].items() else { panic!("{group}") };
    paste(&cluster, command.text()).exits(0);
    assert!(!cluster.reload(&hooks)["webhooks"].to_string().contains("pod-importer"));
}
