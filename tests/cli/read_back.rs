//! Plans, records and replies come back from outside, so none of them is taken on trust.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::{Arc, Mutex};

use crate::common::*;

#[test]
fn an_edited_plan_passes_the_checks_that_a_flag_would() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 2);
    let plan = cluster.run(CHECK).exits(0).json();
    for (path, value, named) in [
        ("/options/addLabels", json!({GROUP_NAME: "g"}), GROUP_NAME),
        ("/options/addLabels", json!({"team": "not valid"}), "label value"),
        ("/options/excludeResourcePrefixes", json!([""]), "empty prefix"),
        ("/options/kueueVersion", json!("0.9.0"), "supported"),
        ("/pods/1/localQueue", json!("Not A Queue"), "a/p1"),
        ("/pods/1/namespace", json!("../x"), "namespace"),
        ("/pods/1/allowed", json!(["WorkloadConflict"]), "cannot be allowed"),
    ] {
        let import = cluster
            .importer("import --yes --plan plan.json")
            .file("plan.json", plan.clone().with(path, value).to_string());
        cluster.unchanged_by(|| import.run()).exits(2).says(named);
    }
    let nowhere = plan.with("/pods/1/localQueue", Value::Null).with("/pods/1/clusterQueue", Value::Null);
    let import = cluster.importer("import --yes --plan plan.json").file("plan.json", nowhere.to_string());
    cluster.unchanged_by(|| import.run()).exits(2).says("a/p1").says("localQueue");
}

#[test]
fn a_damaged_record_is_found_before_any_write_and_the_way_out_works() {
    let rearming = json!({"version": 1, "run": "r", "labels": {MANAGED: "true", QUEUE_NAME: "q"}}).to_string();
    for (api, record) in [(Api::Kueue, &*rearming), (Api::Kueue, "{"), (Api::Volcano, "{")] {
        let (basics, undo) = if api == Api::Kueue { (kueue_basics(), UNDO) } else { (volcano_basics(), VOLCANO_UNDO) };
        let cluster = Cluster::holding(api, basics);
        let pods = cluster.add_pods("a", 3);
        cluster.run(IMPORT).exits(0);
        cluster.patch(&pods[1], json!({"metadata": {"annotations": {PREVIOUS: record}}}));
        cluster.read(&format!("{undo} --dry-run")).exits(1).gives("p1", "Unsupported");
        let refused = cluster.read(undo).exits(1).counts("undone", 0);

        paste(&cluster, &remedies(&refused, "Unsupported")[0]).exits(0);
        Proxy::new(&cluster).run(undo).exits(0).counts("undone", 3);
        let now = safety::survivors(&cluster, &pods).remove(1);
        assert_eq!([now.label(MANAGED), now.annotation(POD_GROUP)], [None, None]);
        assert_eq!(cluster.list(if api == Api::Kueue { "Workload" } else { "PodGroup" }, "").len(), 0);
    }
}

#[test]
fn an_import_does_not_overwrite_a_record_that_it_cannot_read() {
    let later = json!({"version": 3, "labels": ["another shape"]}).to_string();
    let (_cluster, check) =
        held_back(Api::Kueue, &kueue_with([pod("a", "p").annotated(PREVIOUS, &later)]), "Unsupported", "error");
    check.says("newer release");
}

#[test]
fn undo_leaves_alone_what_a_newer_release_imported() {
    let cluster = Cluster::kueue();
    let pipeline = object("Pipeline", "a", "pipeline").with("/apiVersion", "example.com/v1");
    let set = cluster.create(app("ReplicaSet", "a", "db"));
    let foreign_job = object("Job", "a", "vc").with("/apiVersion", "batch.volcano.sh/v1alpha1");
    let theirs = |name, owner| workload(name, &pipeline).owned_by(owner).labelled(RUN, "later");
    let made = cluster.create_all([
        theirs("whole", &pipeline),
        theirs("vc", &foreign_job),
        theirs("db", &set).annotated("kueue.x-k8s.io/is-group-workload", "true"),
        member("a", "db-0", "db", 1).labelled(MANAGED, "true").owned_by(&set),
    ]);
    let refused = cluster.read(UNDO).exits(1).gives("db-0", "Unsupported").says("newer release");
    assert_eq!(refused.group("Unsupported")["count"], 3);

    let pods = cluster.add_pods("a", 1);
    cluster.run(&format!("{IMPORT} -l !{GROUP_NAME}")).exits(0);
    cluster.run(&format!("{UNDO} --keep-going")).exits(3).counts("undone", 1);
    cluster.assert_restored(&pods);
    for object in made {
        assert_eq!(cluster.reload(&object), object);
    }
}

/// A cluster with both schedulers' CRDs, and a queue `q` in each.
fn both_schedulers() -> Cluster {
    let cluster = Cluster::private(Api::Kueue, &[]);
    cluster.create_all(Api::Volcano.crds().into_iter().filter(|crd| crd.name().contains("scheduling.volcano")));
    for kind in ["Queue", "PodGroup"] {
        eventually("Volcano's CRDs", || cluster.call("GET", &cluster.collection(kind, ""), &Value::Null).is_success());
    }
    cluster.create_all([kueue_basics(), vec![volcano_queue("root"), volcano_queue("q")]].concat());
    eventually("discovery", || cluster.run("status --target volcano -n a").status == Some(0));
    cluster
}

#[test]
fn a_pod_is_in_one_scheduler_at_a_time() {
    let cluster = both_schedulers();
    let pods = cluster.add_pods("a", 1);
    for (first, second) in [("volcano", "kueue"), ("kueue", "volcano")] {
        cluster.run(&format!("{IMPORT} --target {first}")).exits(0);
        let refused = cluster.read(&format!("{IMPORT} --target {second}")).exits(1).gives("p0", "QueueConflict");
        paste(&cluster, &format!("{} --yes", hinted(&refused, "QueueConflict"))).exits(0);
        cluster.assert_restored(&pods);
    }

    // The first release let a pod into both. Each undo takes out its own part, in either order.
    for order in [["kueue", "volcano"], ["volcano", "kueue"]] {
        cluster.run(&format!("{IMPORT} --target volcano")).exits(0);
        let of_volcano: Value = serde_json::from_str(cluster.reload(&pods[0]).annotation(PREVIOUS).unwrap()).unwrap();
        cluster.patch(&pods[0], json!({"metadata": {"annotations": {PREVIOUS: null}}}));
        cluster.run(IMPORT).exits(0);
        let shared = of_volcano.with("/labels", json!({MANAGED: null, QUEUE_NAME: null}));
        // It wrote no shield against Volcano's evictions either.
        let annotations = json!({PREVIOUS: shared.to_string(), "volcano.sh/preemptable": null});
        cluster.patch(&pods[0], json!({"metadata": {"annotations": annotations}}));

        cluster.run(&format!("{VOLCANO_UNDO} --target {}", order[0])).exits(0);
        cluster.run(&format!("{VERIFY} --target {}", order[1])).exits(0).counts("alreadyImported", 1);
        cluster.run(&format!("{VOLCANO_UNDO} --target {}", order[1])).exits(0);
        cluster.assert_restored(&pods);
        assert_eq!(cluster.list("PodGroup", "").len(), 0);
    }
}

fn is_about_one_object(request: &Request) -> bool {
    let in_namespace = request.namespace() == Some("a") && request.resource() != "namespaces";
    in_namespace && (request.is_write() || request.name().is_some())
}

#[test]
fn a_reply_that_cannot_be_understood_is_a_lost_reply() {
    type Garble = fn(&mut Response);
    let garbles: [Garble; 4] = [
        |response| response.body.truncate(response.body.len() / 2),
        |response| response.body = br#"{"metadata": {}}"#.to_vec(),
        |response| response.body = vec![0xff, 0xfe],
        |response| (response.status, response.body) = (404, b"<html>no such route</html>".to_vec()),
    ];
    for (api, basics, undo) in [(Api::Kueue, kueue_basics(), UNDO), (Api::Volcano, volcano_basics(), VOLCANO_UNDO)] {
        let cluster = Cluster::holding(api, basics);
        let pods = cluster.add_pods("a", 1);
        for garble in garbles {
            // The first reply to each kind of request about one object is garbled.
            let (proxy, met) = (Proxy::new(&cluster), Arc::new(Mutex::new(BTreeSet::new())));
            let garbled = met.clone();
            proxy.after(is_about_one_object, move |_, request, response| {
                let kind =
                    (request.method.clone(), request.resource().to_string(), request.is_status(), request.is_write());
                if response.is_success() && lock(&met).insert(kind) {
                    garble(response);
                }
            });
            proxy.run(IMPORT).exits(0).counts("imported", 1);
            cluster.assert_imported(&pods);
            let by_import = lock(&garbled).len();
            proxy.run(undo).exits(0).counts("undone", 1);
            assert!(0 < by_import && by_import < lock(&garbled).len(), "a run met no garbled reply");
            cluster.assert_restored(&pods);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_report_that_cannot_be_written_still_tells_that_the_cluster_was_changed() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let to_full_disk = |args: &str| {
        let mut importer = cluster.importer(args);
        importer.command.stdout(File::create("/dev/full").unwrap());
        importer.run()
    };
    to_full_disk(CHECK).exits(2);
    let import = to_full_disk(IMPORT).exits(3);
    import.says(&format!("undo --run {}", cluster.workload_of(&pods[0]).label(RUN).unwrap()));
    to_full_disk(UNDO).exits(3).says("1 undone");
    cluster.assert_restored(&pods);
    to_full_disk("queue close main").exits(3).says("closed");
}

#[test]
fn a_server_that_repeats_a_page_ends_the_run() {
    let cluster = Cluster::kueue();
    let proxy = Proxy::new(&cluster);
    let page = json!({"metadata": {"continue": "again"}, "items": []});
    proxy.each(|request| request.lists("pods"), move |_| Action::Reply(Response::new(200, &page)));
    proxy.run(CHECK).exits(2).says("same page again");
}

#[test]
fn a_namespace_that_is_deleted_in_mid_import_is_named_as_the_cause() {
    let cluster = Cluster::kueue();
    cluster.add_team("doomed");
    cluster.add_pods("doomed", 1);
    let proxy = Proxy::new(&cluster);
    proxy.meddle(Request::is_write, |client| {
        client.delete(&namespace("doomed"));
        let probe = "/api/v1/namespaces/doomed/pods?dryRun=All";
        eventually("admission to know", || client.call("POST", probe, &pod("doomed", "new")).status == 403);
    });
    let output = proxy.run("import -n doomed --queuelabel queue --yes -o json").exits(0).gives("p0", "Terminating");
    output.says("namespace doomed is being deleted").never_says("grant the right");
}
