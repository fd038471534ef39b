//! `import --plan`: what was reviewed is what is imported.

use crate::common::*;

fn import(cluster: &Cluster, plan: &str, flags: &str) -> Output {
    cluster.importer(&format!("{IMPORT} --plan plan.json {flags}")).file("plan.json", plan).run()
}

#[test]
fn only_the_pods_of_the_plan_are_imported() {
    let cluster = Cluster::kueue();
    let reviewed = cluster.add_pods("a", 3);
    let plan = cluster.read(CHECK).exits(0).stdout;
    cluster.delete(&reviewed[1]);
    cluster.delete(&reviewed[2]);
    let unreviewed =
        cluster.create_all([pod("a", "p1"), pod("a", "new"), pod("a", "new-and-lost").labelled("queue", "absent")]);
    import(&cluster, &plan, "")
        .exits(0)
        .counts("imported", 1)
        .gives("new", "NotInPlan")
        .gives("new-and-lost", "NotInPlan");
    cluster.assert_imported(&reviewed[..1]);
    cluster.assert_restored(&unreviewed);
    cluster.unchanged_by(|| import(&cluster, &plan, "")).exits(0).counts("alreadyImported", 1);
}

#[test]
fn another_queue_flavor_or_usage_stops_the_import() {
    let more = [
        cluster_queue("second"),
        local_queue("a", "other", "main"),
        config_map(&configuration(json!({}))),
        pod("a", "p"),
    ];
    let excluding = config_map(&configuration(json!({"resources": {"excludeResourcePrefixes": ["memory"]}})));
    for (flags, (object, change)) in [
        ("--queuemapping q=other", (namespace("a"), json!({}))),
        ("", (excluding, Value::Null)),
        ("", (node("h100"), json!({"metadata": {"labels": {"gpu": "a100"}}}))),
        ("", (local_queue("a", "q", "second"), Value::Null)),
    ] {
        let cluster = Cluster::holding(Api::Kueue, kueue_with(more.clone()));
        let plan = cluster.read(CHECK).exits(0).stdout;
        if change.is_null() {
            // Replaced, because a LocalQueue's ClusterQueue cannot be edited.
            cluster.delete(&object);
            cluster.create(object);
        } else {
            cluster.patch(&object, change);
        }
        cluster.unchanged_by(|| import(&cluster, &plan, flags)).exits(1).gives("p", "PlanChanged");
    }
}

#[test]
fn a_pod_that_the_plan_did_not_pass_is_not_imported_once_it_would() {
    let cluster = Cluster::kueue();
    let pods = cluster.create_all([pod("a", "good"), pod("a", "lost").labelled("queue", "late")]);
    let plan = cluster.read(CHECK).exits(1).stdout;
    cluster.create(local_queue("a", "late", "main"));
    import(&cluster, &plan, "--keep-going").exits(0);
    cluster.assert_imported(&pods[..1]);
    cluster.assert_restored(&pods[1..]);
}

#[test]
fn flags_that_the_reviewer_did_not_see_are_refused() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([pod("a", "p")]));
    let plan = cluster.read(CHECK).exits(0).stdout;
    cluster.unchanged_by(|| import(&cluster, &plan, "--add-labels team=x")).exits(2).says("--add-labels");
}

#[test]
fn a_plan_saved_by_powershell_is_read() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let plan = format!("\u{feff}{}", cluster.read(CHECK).stdout.replace('\n', "\r\n"));
    let bytes: Vec<_> = plan.encode_utf16().flat_map(u16::to_le_bytes).collect();
    cluster.importer(&format!("{IMPORT} --plan plan.json")).file("plan.json", bytes).run().exits(0);
    cluster.assert_imported(&pods);
}

#[test]
fn a_file_that_is_no_plan_is_refused() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    let plan = cluster.read(CHECK).exits(0);
    let text = cluster.read("check -n a --queuelabel queue").stdout;
    for bad in ["", "{}", &text, &plan.stdout[..plan.stdout.len() / 2], &plan.json().with("/version", 3).to_string()] {
        cluster.unchanged_by(|| import(&cluster, bad, "")).exits(2).says("plan.json");
    }
}

fn review(cluster: &Cluster, plan: &str) -> Output {
    cluster.unchanged_by(|| cluster.importer("check --plan plan.json").file("plan.json", plan).run())
}

#[test]
fn a_check_shows_the_plan_and_says_whether_it_still_holds() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 3);
    cluster.create(pod("a", "lost").labelled("queue", "absent"));
    let plan = cluster.read(&format!("{CHECK} --add-labels team=x")).exits(1).stdout;
    let shown = review(&cluster, &plan).exits(0).says("The plan imports 3 pods into Kueue").says("cpu=3,memory=3Gi");
    let shown = shown.says("--add-labels team=x").says("LocalQueueNotFound (1 pod)").says("The plan still holds.");
    let next = shown.stdout.lines().last().unwrap().strip_prefix("Next: importer ").unwrap().to_owned();

    // With no cluster to ask, it can still be read.
    let alone = Importer::new("check --plan plan.json").file("plan.json", &plan).run();
    alone.exits(2).says("The plan imports 3 pods").never_says("still holds");

    cluster.delete(&pods[2]);
    review(&cluster, &plan).exits(0).says("The plan still holds for 2 of its 3 pods");
    cluster.patch(&node("h100"), json!({"metadata": {"labels": {"gpu": "a100"}}}));
    review(&cluster, &plan).exits(1).says("PlanChanged").says("The plan no longer holds");
    cluster.patch(&node("h100"), json!({"metadata": {"labels": {"gpu": "h100"}}}));
    cluster.importer(&format!("{next} --yes")).file("plan.json", &plan).run().exits(0).never_says("--target");
    assert_eq!(cluster.workloads().len(), 2);
}

#[test]
fn a_plan_for_another_cluster_is_refused() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let id = cluster.get("Namespace", "", "kube-system").uid().to_owned();
    let snapshot = cluster.read("snapshot -n a").exits(0).stdout;
    let of_snapshot = Importer::new(&format!("{CHECK} -f s.json")).file("s.json", &snapshot).run().exits(0).json();
    assert_eq!(of_snapshot["cluster"]["uid"], id);
    assert_eq!(of_snapshot["cluster"], cluster.read(CHECK).json()["cluster"]);

    let foreign =
        of_snapshot.clone().merged(json!({"cluster": {"uid": "0123456789", "context": "staging"}})).to_string();
    for command in ["check", "import --yes", "hand-over --yes"] {
        let run = || cluster.importer(&format!("{command} --plan plan.json")).file("plan.json", &foreign).run();
        cluster.unchanged_by(run).exits(2).says("made for cluster staging").says(&id[..8]);
    }
    let mixed = Importer::new(&format!("{CHECK} -f s.json -f t.json")).file("s.json", &snapshot);
    mixed.file("t.json", snapshot.replace(&id, "other")).run().exits(2).says("another cluster");

    // The same cluster may be reached under another name and address.
    let asking = Proxy::new(&cluster);
    let importer = asking.importer("import --plan plan.json").file("plan.json", of_snapshot.to_string());
    importer.run_on_terminal("y\n").exits(0).says(&format!("{}, ID {}", asking.url(), &id[..8]));
    cluster.assert_imported(&pods);
}
