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
