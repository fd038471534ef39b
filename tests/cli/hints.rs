//! Every hint that changes a cluster is followed to the letter: it has to help, and no pod may be left for Kueue to stop.

use std::collections::BTreeMap;

use crate::common::*;
use crate::support::stand_in::CONFIGURATION;

/// Pastes each line, and asserts after each that nothing is in danger that was not before.
#[track_caller]
fn follow(cluster: &Cluster, lines: &[String]) {
    assert!(!lines.is_empty());
    let before = safety::endangered(cluster, "");
    for line in lines {
        let asks =
            (line.starts_with("importer undo") || line.starts_with("importer repair")) && !line.contains("--yes");
        paste(cluster, &format!("{line}{}", if asks { " --yes" } else { "" })).exits(0);
        assert!(safety::endangered(cluster, "").keys().all(|uid| before.contains_key(uid)), "after {line}");
    }
}

#[track_caller]
fn assert_imports(cluster: &Cluster, flags: &str, subjects: &[Value]) {
    Proxy::new(cluster).run(&format!("{IMPORT} {flags}")).exits(0);
    cluster.assert_imported(subjects);
    cluster.run(VERIFY).exits(0);
    assert_eq!(safety::endangered(cluster, ""), BTreeMap::new());
}

/// The rest of the line that starts with `lead`.
#[track_caller]
fn after(output: &Output, lead: &str) -> String {
    let text = format!("{}{}", output.stdout, output.stderr);
    text.split(lead)
        .nth(1)
        .and_then(|rest| rest.lines().next())
        .unwrap_or_else(|| panic!("no {lead} in {output}"))
        .into()
}

#[test]
fn each_next_command_keeps_every_flag_that_bears_on_the_result() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 2);
    let flags = "--target kueue --kueue-version 0.18.3 --allow OverQuota --strict --context test --request-timeout 1500ms --qps 900";
    let next =
        after(&cluster.read(&format!("check -n a --queuelabel queue --add-labels team=x {flags}")).exits(0), "Next: ");
    assert!(next.ends_with(flags), "{next}");
    let again = after(&paste(&cluster, &format!("{next} --fence-timeout 5m")).exits(0), "pass --yes: ");
    assert!(again.contains(flags) && again.contains("--fence-timeout 300s"), "{again}");
    let imported = paste(&cluster, &again).exits(0);
    cluster.assert_imported(&pods);
    paste(&cluster, &after(&imported, "Next: ")).exits(0).says("2 imported and sound");

    let undo = format!("{} --wait 60s --strict --allow LabelLeftBehind", after(&imported, "To take it back: "));
    let again = after(&paste(&cluster, &undo).exits(0), "pass --yes: ");
    assert!(
        ["--wait 60s", "--strict", "--allow LabelLeftBehind", "--context test"].iter().all(|flag| again.contains(flag)),
        "{again}"
    );
    let undone = paste(&cluster, &again).exits(0);
    cluster.assert_restored(&pods);
    paste(&cluster, &after(&undone, "Next: ")).exits(0);
}

#[test]
fn a_hint_goes_to_the_cluster_that_the_run_was_about() {
    let closed = cluster_queue("main").with("/spec/stopPolicy", "Hold");
    let cluster = Cluster::holding(Api::Kueue, kueue_with([closed]));
    let pods = cluster.add_pods("a", 1);
    cluster.create(workload("stale", &pod("a", "p0").with("/metadata/uid", "earlier")));
    let check = Importer::new(CHECK).arg("--kubeconfig").arg(cluster.plane().kubeconfig()).run().exits(1);
    for line in [remedies(&check, "WorkloadConflict"), vec![hinted(&check, "QueueClosed")]].concat() {
        paste(&cluster, &format!("KUBECONFIG=/dev/null {line}")).exits(0);
    }
    assert_imports(&cluster, "", &pods);
}

#[test]
fn a_workload_that_is_left_over_is_removed_finalizer_and_all() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let held = |name, owner: &Value| {
        workload(name, owner)
            .with("/metadata/finalizers", json!([IN_USE]))
            .with("/status", admitted(json!({"cpu": "1"})))
    };
    let ended = cluster.create(pod("a", "ended").with("/status/phase", "Succeeded"));
    cluster.create_all([
        held("beside", &pods[0]),
        held("ended", &ended),
        held("collected", &pod("a", "gone")).terminating(),
    ]);
    for group in cluster.read(VERIFY).exits(1).groups("OrphanWorkload") {
        follow(&cluster, &group["remedies"].items().iter().map(|line| line.text().into()).collect::<Vec<_>>());
    }
    assert_imports(&cluster, "", &pods);

    let train = job("a", "train", 1);
    let made = cluster.create_all([vec![train.clone()], pods_of(&train, 1)].concat());
    cluster.create(held("earlier", &train.with("/metadata/uid", "earlier")));
    follow(&cluster, &remedies(&cluster.read(&format!("{CHECK} --jobs")).exits(1), "WorkloadConflict"));
    assert_imports(&cluster, "--jobs", &made[..1]);
}

#[test]
fn no_hint_advises_deleting_a_workload_that_other_work_runs_under() {
    let cluster = Cluster::kueue();
    let native = cluster.create(pod("a", "native").labelled(MANAGED, "true").labelled(QUEUE_NAME, "q"));
    cluster.create(workload("taken", &native).with("/status", admitted(json!({"cpu": "3"}))));
    cluster.create(member("a", "m", "taken", 1));
    let check = cluster.read(CHECK).exits(1).gives("m", "WorkloadConflict").says("leave it");
    assert_eq!(remedies(&check, "WorkloadConflict"), [] as [String; 0]);
    cluster.read(VERIFY).exits(1).gives("native", "WrongCharge").says("let the work end").never_says("kubectl");
}

#[test]
fn a_pod_that_starts_between_two_lists_is_not_taken_for_gone() {
    for (command, name) in [(VERIFY, "late"), (CHECK, "p0")] {
        let cluster = Cluster::kueue();
        let pods = cluster.add_pods("a", 1);
        let (proxy, listed) = (Proxy::new(&cluster), proxy::Fired::default());
        let flag = listed.clone();
        proxy.after(|request| request.lists("pods"), move |_, _, _| flag.set());
        proxy.meddle(
            |request| request.lists("workloads"),
            move |client| {
                eventually("the pods to be listed", || listed.get());
                client.delete(&pods[0]);
                let native = client.create(pod("a", name).labelled(MANAGED, "true").labelled(QUEUE_NAME, "q"));
                client.create(workload("native", &native).with("/status", admitted(json!({"cpu": "1"}))));
            },
        );
        proxy.run(command).exits(1).says("again").never_says("kubectl");
    }
}

#[test]
fn a_repair_or_an_undo_and_an_import_mends_each_fault_that_advises_it() {
    type Spoil = fn(&Cluster, &Value);
    let resized: Spoil = |cluster, _| {
        drop(cluster.create(config_map(&configuration(json!({"resources": {"excludeResourcePrefixes": ["memory"]}})))))
    };
    let evicted: Spoil =
        |cluster, pod| drop(cluster.patch(&cluster.workload_of(pod), json!({"spec": {"active": false}})));
    let disarmed: Spoil = |cluster, pod| drop(cluster.patch(pod, json!({"metadata": {"labels": {MANAGED: null}}})));
    for (spoil, command, code) in [
        (resized, VERIFY, "WrongCharge"),
        (evicted, VERIFY, "WouldBeDeleted"),
        (evicted, CHECK, "WorkloadConflict"),
        (disarmed, VERIFY, "OrphanWorkload"),
    ] {
        let cluster = Cluster::kueue();
        let pods = cluster.add_pods("a", 1);
        cluster.run(IMPORT).exits(0);
        spoil(&cluster, &pods[0]);
        follow(&cluster, &[hinted(&cluster.read(command).exits(1), code)]);
        assert_imports(&cluster, "", &pods);
    }
}

#[test]
fn a_pod_is_moved_to_another_queue_by_its_hint() {
    for (api, basics, other) in [
        (Api::Kueue, kueue_basics(), local_queue("a", "other", "main")),
        (Api::Volcano, volcano_basics(), volcano_queue("other")),
    ] {
        let cluster = Cluster::holding(api, overlay(basics, [other]));
        let pods = cluster.add_pods("a", 1);
        cluster.run(IMPORT).exits(0);
        follow(
            &cluster,
            &[hinted(&cluster.read(&format!("{CHECK} --queuemapping q=other")).exits(1), "QueueConflict")],
        );
        assert_imports(&cluster, "--queuemapping q=other", &pods);
    }
}

#[test]
fn a_pod_that_someone_else_armed_is_rescued() {
    let cluster = Cluster::kueue();
    let armed = pod("a", "p")
        .labelled(MANAGED, "true")
        .labelled(QUEUE_NAME, "q")
        .with("/metadata/finalizers", json!([MANAGED]));
    let pods = [cluster.create(armed)];
    cluster.create(workload("pending", &pods[0]));
    cluster
        .read(VERIFY)
        .exits(1)
        .gives("p", "WouldBeDeleted")
        .says(&format!("remove the label and the finalizer {MANAGED}"));
    cluster.patch(&pods[0], json!({"metadata": {"labels": {MANAGED: null}, "finalizers": null}}));
    follow(&cluster, &remedies(&cluster.read(IMPORT).exits(1), "WorkloadConflict"));
    assert_imports(&cluster, "", &pods);
}

#[test]
fn a_job_is_imported_whole_and_let_go_by_its_hints() {
    let cluster = Cluster::kueue();
    let train = job("a", "train", 2);
    let made = cluster.create_all([vec![train.clone()], pods_of(&train, 2)].concat());
    cluster.patch(&made[1], json!({"metadata": {"labels": {"first": "x"}}}));
    cluster.run(&format!("{IMPORT} -l first")).exits(0);
    cluster.patch(&made[1], json!({"metadata": {"labels": {"first": null}}}));
    follow(&cluster, &[hinted(&cluster.read(&format!("{CHECK} --jobs")).exits(1), "WorkloadConflict")]);
    cluster.patch(&train, json!({"metadata": {"labels": {QUEUE_NAME: "q"}}}));
    assert_imports(&cluster, "--jobs", &made[..1]);
    follow(&cluster, &[hinted(&cluster.read(UNDO).exits(1), "OwnerQueued"), UNDO.replace("undo", "importer undo")]);
    cluster.assert_restored(&made);
}

#[test]
fn an_exemption_is_added_and_taken_away_by_its_remedies() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    follow(&cluster, &remedies(&cluster.read(CHECK).exits(1), "WebhookRefuses")[..1]);
    eventually("the exemption", || !kueue.is_called());
    assert_imports(&cluster, "", &pods);
    for group in cluster.read(VERIFY).exits(0).groups("ExemptionLeft") {
        follow(&cluster, &[group["remedies"][0].text().into()]);
    }
    eventually("the exemption to end", || kueue.is_called());
    cluster.read(&format!("{VERIFY} --strict")).exits(0);
}

fn configuration_patch(cluster: &Cluster, patch: Value) {
    let path = cluster.path(&object("ValidatingWebhookConfiguration", "", CONFIGURATION));
    let request =
        Request::new("PATCH", &path, &patch).with_header("content-type", "application/strategic-merge-patch+json");
    assert!(cluster.send(request).is_success());
}

#[test]
fn a_certificate_fault_is_told_from_an_absent_controller_and_no_webhook_is_removed() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([manager("0.19.2")]));
    cluster.add_pods("a", 1);
    let _kueue = StandIn::start(&cluster);
    configuration_patch(
        &cluster,
        json!({"webhooks": [{"name": "vworkload.kb.io", "clientConfig": {"caBundle": null}}]}),
    );
    eventually("the certificate to fail", || cluster.run(CHECK).status == Some(1));
    let output = cluster.read(IMPORT).exits(1).says("certificate").says("is running").never_says("kubectl delete");
    follow(&cluster, &remedies(&output, "WebhookRefuses"));
    assert!(
        cluster.reload(&manager(""))["spec"]["template"]["metadata"]["annotations"].is_object(),
        "it was restarted"
    );
}

/// Kueue's webhooks, with nothing listening behind them.
fn dead_webhooks() -> Value {
    let [port] = process::free_ports();
    let hook = json!({"name": "vworkload.kb.io", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{port}/")},
        "rules": [{"apiGroups": ["kueue.x-k8s.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["workloads"]}]});
    object("ValidatingWebhookConfiguration", "", CONFIGURATION).with("/webhooks", json!([hook]))
}

#[test]
fn removing_the_webhooks_is_advised_only_when_the_controller_is_seen_to_be_stopped() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([dead_webhooks()]));
    let pods = cluster.add_pods("a", 1);
    eventually("the webhook to be called", || cluster.run(CHECK).status == Some(1));
    cluster.read(IMPORT).exits(1).says("no endpoint").never_says("kubectl delete");

    cluster.create(manager("0.19.2"));
    let [start, remove] = <[String; 2]>::try_from(remedies(&cluster.read(IMPORT).exits(1), "WebhookRefuses")).unwrap();
    // Starting the controller is made to depend on `verify`.
    let doomed = cluster.create(pod("a", "doomed").labelled(MANAGED, "true").labelled(QUEUE_NAME, "q"));
    paste(&cluster, &start).exits(1);
    assert_eq!(cluster.reload(&manager(""))["spec"]["replicas"], 0);
    cluster.delete(&doomed);
    follow(&cluster, &[start]);
    cluster.read(IMPORT).exits(1).never_says("kubectl delete");

    cluster.patch(&manager(""), json!({"spec": {"replicas": 0}}));
    follow(&cluster, &[remove]);
    eventually("the webhook to be forgotten", || cluster.run(CHECK).status == Some(0));
    assert_imports(&cluster, "", &pods);
}

#[test]
fn under_an_operator_the_remedy_is_the_one_that_lasts() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    let owner = json!({"apiVersion": "kueue.openshift.io/v1", "kind": "Kueue", "name": "cluster", "uid": "operator"});
    configuration_patch(&cluster, json!({"metadata": {"ownerReferences": [owner]}}));
    let check = cluster.read(CHECK).exits(1).says("spec.config.integrations.frameworks").never_says("matchConditions");
    assert_eq!(remedies(&check, "WebhookRefuses"), ["kubectl edit kueue.kueue.openshift.io/cluster"]);
}

#[test]
fn volcanos_hints_mend_what_they_are_about() {
    let cluster = Cluster::volcano();
    let pods = cluster.create_all([pod("a", "p").annotated(POD_GROUP, "gone")]);
    cluster.read(VERIFY).exits(1).says(&format!("remove its annotation {POD_GROUP}"));
    cluster.patch(&pods[0], json!({"metadata": {"annotations": null}}));
    assert!(Proxy::new(&cluster).run_until_write(IMPORT, 1).is_none());
    follow(&cluster, &[hinted(&cluster.read(VERIFY).exits(1), "OrphanWorkload")]);
    assert_imports(&cluster, "", &pods);
}
