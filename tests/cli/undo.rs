//! `undo`: pods alive, quota freed, labels and annotations exactly as they were.

use crate::common::*;

#[test]
fn labels_and_annotations_come_back_exactly() {
    for api in [Api::Kueue, Api::KueueV1beta1] {
        let cluster = Cluster::holding(api, kueue_basics());
        let pods = cluster.create_all([
            pod("a", "plain"),
            pod("a", "overwritten").labelled("team", "old").annotated("note", "kept"),
            pod("a", "empty-value").labelled("team", ""),
            pod("a", "same-value").labelled("team", "new").labelled(QUEUE_NAME, "q"),
            pod("a", "finalized").with("/metadata/finalizers", json!(["example.com/theirs"])),
        ]);
        let proxy = Proxy::new(&cluster);
        proxy.run(&format!("{IMPORT} --add-labels team=new")).exits(0);
        cluster.assert_imported(&pods);
        proxy.run(UNDO).exits(0).counts("undone", 5);
        cluster.assert_restored(&pods);
        cluster.read(UNDO).exits(0).counts("undone", 0);
        proxy.run(IMPORT).exits(0).counts("imported", 5);
    }
}

#[test]
fn without_consent_it_only_shows_what_it_would_do() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 2);
    cluster.run(IMPORT).exits(0);
    cluster.read("undo -n a").exits(0).says("--yes");
    cluster.read("undo -n a --dry-run -o json").exits(0).counts("undoable", 2).counts("undone", 0);
}

#[test]
fn it_can_be_limited_to_a_run_a_namespace_or_a_selector() {
    let cluster = Cluster::kueue();
    cluster.add_team("b");
    let first = cluster.create_all([pod("a", "first"), pod("b", "first")]);
    let run = cluster.run(&format!("{IMPORT} -n b")).exits(0).run_id();
    let second = cluster.create_all([pod("a", "x").labelled("pick", "me"), pod("a", "y"), pod("b", "z")]);
    assert_ne!(cluster.run(&format!("{IMPORT} -n b")).exits(0).run_id(), run);

    cluster.run(&format!("undo -A --yes --run {run}")).exits(0);
    cluster.assert_restored(&first);
    cluster.assert_imported(&second);
    let proxy = Proxy::new(&cluster);
    proxy.run(&format!("{UNDO} -l pick=me")).exits(0).counts("undone", 1);
    cluster.assert_imported(&second[1..]);
    proxy.run(UNDO).exits(0).counts("undone", 1);
    cluster.assert_restored(&second[..2]);
    cluster.assert_imported(&second[2..]);
}

#[test]
fn what_kueue_queued_itself_is_left_alone() {
    let cluster = Cluster::kueue();
    let native = cluster.create(pod("a", "native").labelled(MANAGED, "true").labelled(QUEUE_NAME, "q"));
    cluster.create(workload("native", &native).with("/status", admitted(json!({"cpu": "1"}))));
    cluster.read(UNDO).exits(0).counts("undone", 0);
}

#[test]
fn later_changes_by_others_are_kept_and_kueues_finalizer_is_lifted() {
    let cluster = Cluster::kueue();
    let pod = cluster.create(pod("a", "p"));
    cluster.run(IMPORT).exits(0);
    cluster.patch(&pod, json!({"metadata": {"labels": {"later": "x"}, "annotations": {"later": "y"}}}));
    cluster.patch(&cluster.workload_of(&pod), json!({"metadata": {"finalizers": [IN_USE]}}));
    Proxy::new(&cluster).run(UNDO).exits(0);
    cluster.assert_restored(&[pod.labelled("later", "x").annotated("later", "y")]);
}

#[test]
fn a_queue_label_that_the_webhook_guards_is_left_behind_with_a_warning() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    let output = Proxy::new(&cluster).run(UNDO).exits(0).counts("undone", 1);
    assert_warns(&output, "p0", "LabelLeftBehind");
    let now = cluster.reload(&pods[0]);
    assert_eq!([MANAGED, QUEUE_NAME].map(|key| now.label(key)), [None, Some("q")]);
    assert_eq!(cluster.workloads().len(), 0);
}

#[test]
fn a_pod_that_cannot_be_disarmed_keeps_its_workload() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 2);
    cluster.run(IMPORT).exits(0);
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| request.writes("pods") && request.name() == Some("p1"));
    proxy.run(UNDO).exits(3).counts("undone", 1).counts("failed", 1);
    cluster.assert_restored(&pods[..1]);
    cluster.assert_imported(&pods[1..]);
}

#[test]
fn a_workload_is_finished_before_it_is_deleted_under_a_running_controller() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    let workload = cluster.workload_of(&pods[0]);
    let _kueue = StandIn::start(&cluster);
    // A controller whose cache still shows the pod as managed spares it only if the Workload finished.
    let proxy = Proxy::new(&cluster);
    let (held, name) = (workload.clone(), workload.name().to_string());
    proxy.meddle(
        move |request| request.method == "DELETE" && request.is_write() && request.name() == Some(&name),
        move |client| {
            assert!(client.reload(&held).is("Finished"));
        },
    );
    proxy.run(UNDO).exits(0);
    let delete = proxy
        .writes()
        .into_iter()
        .find(|write| write.method == "DELETE" && write.name() == Some(workload.name()))
        .unwrap();
    assert_eq!(delete.json()["preconditions"]["uid"], workload.uid());
}

#[test]
fn the_first_stored_format_is_read_and_a_later_one_is_not_guessed_at() {
    let cluster = Cluster::kueue();
    let labels = json!({MANAGED: null, QUEUE_NAME: null, "was-absent": null, "was-set": "old"});
    let imported = |name, version| {
        let record =
            json!({"version": version, "run": "earlier", "labels": labels, "annotations": {}, "finalizers": []});
        let pod = cluster.create(pod("a", name).labelled("was-set", "old"));
        cluster.create(workload(name, &pod).labelled(RUN, "earlier").with("/status", admitted(json!({"cpu": "1"}))));
        let labels = json!({MANAGED: "true", QUEUE_NAME: "q", "was-absent": "new", "was-set": "new"});
        cluster.patch(&pod, json!({"metadata": {"labels": labels, "annotations": {PREVIOUS: record.to_string()}}}));
        pod
    };
    let known = imported("known", 1);
    Proxy::new(&cluster).run(&format!("{UNDO} --run earlier")).exits(0);
    cluster.assert_restored(&[known]);
    imported("future", 3);
    cluster.read(UNDO).exits(1).counts("failed", 1);
}

#[test]
fn undo_beside_an_import_that_is_about_to_label_leaves_no_pod_without_a_workload() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    assert!(Proxy::new(&cluster).run_until_write(IMPORT, 2).is_none());
    let proxy = Proxy::unguarded(&cluster);
    // The other importer's last write lands just as the Workload is finished.
    let armed = json!({"metadata": {"labels": {MANAGED: "true", QUEUE_NAME: "q"}}});
    proxy.meddle(
        |request| request.is_write() && request.is_status(),
        move |client| {
            client.patch(&pod("a", "p0"), armed.clone());
        },
    );
    proxy.run(UNDO).exits(0);
    assert_eq!(cluster.reload(&pods[0]).label(MANAGED), None);
    assert_eq!(cluster.workloads().len(), 0);
}

#[test]
fn what_kueue_queued_itself_and_templates_that_someone_labelled_are_said_to_stay() {
    let cluster = Cluster::kueue();
    let imported = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    let labelled = json!({"metadata": {"labels": {QUEUE_NAME: "q"}}});
    let web = app("Deployment", "a", "web").merged(json!({"spec": {"template": labelled}}));
    let of_jobs = labelled.merged(json!({"spec": job("a", "nightly", 1)["spec"]}));
    let nightly =
        object("CronJob", "a", "nightly").with("/spec", json!({"schedule": "0 0 * * *", "jobTemplate": of_jobs}));
    cluster.create_all([web, nightly, app("Deployment", "a", "outside"), pod("a", "outside")]);
    let native = cluster.create(pod("a", "native").labelled(MANAGED, "true").labelled(QUEUE_NAME, "q"));
    let batch = cluster.create(job("a", "batch", 1).labelled(QUEUE_NAME, "q"));
    for owner in [&native, &batch] {
        cluster.create(workload(owner.name(), owner).with("/status", admitted(json!({"cpu": "1", "memory": "1Gi"}))));
    }
    cluster.create_all(pods_of(&batch, 1));

    let left = "Still queued in scope: 2 pods that Kueue queued itself, and the templates of 2 owners.";
    let output = cluster.run(&format!("{UNDO} --strict")).exits(0).counts("undone", 1).says(left);
    let hint_for = |object: &str| {
        let group =
            output.groups("StillQueued").into_iter().find(|group| group["objects"].items().contains(&json!(object)));
        group.unwrap_or_else(|| panic!("{output}"))["hint"].text().to_owned()
    };
    assert!(hint_for("Deployment a/web").contains("restarts all its pods"));
    assert!(hint_for("CronJob a/nightly").contains("restarts nothing"));
    assert_eq!(hint_for("Pod a/native"), hint_for("Pod a/batch-0"));
    assert_eq!(cluster.reload(&imported[0]).label(MANAGED), None);

    cluster.read("undo -n a --yes").exits(0).says(left);
    cluster.read("undo -n a -l app=web --yes").says("Still queued in scope: the templates of 1 owner.");
    cluster.read("undo -n a -l app=outside --yes").never_says("Still queued");
}
