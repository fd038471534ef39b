//! A pod group becomes one Workload, or nothing.

use crate::common::*;

/// A leader on `a100` and two workers with a GPU each on `h100`.
pub fn two_roles(namespace: &str) -> Vec<Value> {
    let worker = |name| member(namespace, name, "train", 3).requesting(json!({"cpu": "2", GPU: "1"}));
    vec![member(namespace, "leader", "train", 3).on_node("a100"), worker("worker-0"), worker("worker-1")]
}

#[track_caller]
fn refused(members: Vec<Value>, flags: &str, code: &str) {
    let changes = [local_queue("a", "other", "main")].into_iter().chain(members);
    let (cluster, check) = check_both_ways(Api::Kueue, &kueue_with(changes), flags);
    let check = check.exits(1).counts("importable", 0).gives("worker-0", code);
    assert_blames(&check, code, "train");
    cluster.read(&format!("{IMPORT} --keep-going {flags}")).exits(1);
}

fn changed(index: usize, change: impl FnOnce(Value) -> Value) -> Vec<Value> {
    let mut members = two_roles("a");
    members[index] = change(members[index].take());
    members
}

#[test]
fn a_group_becomes_one_workload_with_a_flavor_for_each_role() {
    for (api, live) in [(Api::Kueue, false), (Api::KueueV1beta1, true)] {
        let cluster = Cluster::holding(api, kueue_basics());
        let members = cluster.create_all(two_roles("a"));
        let _kueue = live.then(|| StandIn::start(&cluster));
        let proxy = Proxy::new(&cluster);
        // One member to a page.
        let output = proxy.run(&format!("{IMPORT} --chunk-size 1")).exits(0).counts("imported", 3);
        assert_eq!(milli(&quota_row(&output.json()["quota"], "h100", "cpu")["adding"]), 4000);
        cluster.assert_imported(&members);

        let [workload] = &cluster.workloads()[..] else { panic!("expected one Workload") };
        assert_eq!(workload.name(), "train");
        assert_eq!(workload.annotation("kueue.x-k8s.io/is-group-workload"), Some("true"));
        assert!(workload["metadata"]["ownerReferences"].items().iter().all(|owner| owner["controller"] != true));
        let names = |list: &[Value]| list.iter().map(|entry| entry["name"].text().to_string()).collect::<Vec<_>>();
        let roles = names(workload["spec"]["podSets"].items());
        assert!(roles.is_sorted());
        assert_eq!(names(assignments(workload)), roles);
        for (member, count, flavor, usage) in [
            (&members[0], 1, "a100", json!({"cpu": "1", "memory": "1Gi"})),
            (&members[2], 2, "h100", json!({"cpu": "4", GPU: "2"})),
        ] {
            let now = cluster.reload(member);
            assert_eq!(now["metadata"]["finalizers"], json!([MANAGED]));
            let assignment = named(&assignments(workload).into(), now.annotation(ROLE_HASH).unwrap());
            assert_eq!((&assignment["count"], assignment["flavors"]["cpu"].text()), (&json!(count), flavor));
            assert_eq!(amounts(&assignment["resourceUsage"]), amounts(&usage));
        }

        cluster.read(IMPORT).exits(0).counts("alreadyImported", 3);
        cluster.read(&format!("{VERIFY} --strict")).exits(0).counts("alreadyImported", 3);
        proxy.run(UNDO).exits(0).counts("undone", 3);
        cluster.assert_restored(&members);
    }
}

#[test]
fn a_member_that_succeeded_counts_and_one_that_failed_does_not() {
    let cluster = Cluster::kueue();
    let members = cluster.create_all(changed(2, |worker| worker.with("/status/phase", "Succeeded")));
    cluster.create(two_roles("a")[1].clone().with("/metadata/name", "worker-old").with("/status/phase", "Failed"));
    Proxy::new(&cluster).run(IMPORT).exits(0).counts("total", 2);
    cluster.assert_imported(&members);
    let workload = cluster.get("Workload", "a", "train");
    let role = cluster.reload(&members[1]);
    assert_eq!(named(&workload["spec"]["podSets"], role.annotation(ROLE_HASH).unwrap())["count"], 2);
    Proxy::new(&cluster).run(UNDO).exits(0);
    cluster.assert_restored(&members);
}

#[test]
fn a_role_hash_that_a_pod_has_is_kept() {
    let cluster = Cluster::kueue();
    let members = cluster.create_all(changed(0, |leader| leader.annotated(ROLE_HASH, "leader")));
    Proxy::new(&cluster).run(IMPORT).exits(0);
    assert_eq!(named(&cluster.get("Workload", "a", "train")["spec"]["podSets"], "leader")["count"], 1);
    cluster.run(UNDO).exits(0);
    cluster.assert_restored(&members);
}

#[test]
fn groups_of_one_name_in_two_namespaces_are_two_groups() {
    let cluster = Cluster::kueue();
    cluster.add_team("b");
    let members = cluster.create_all([two_roles("a"), two_roles("b")].concat());
    cluster.run(&format!("{IMPORT} -n b")).exits(0);
    cluster.assert_imported(&members);
    assert_eq!(cluster.workloads().len(), 2);
}

#[test]
fn a_group_with_a_member_missing_is_refused() {
    refused(two_roles("a")[..2].to_vec(), "", "GroupIncomplete");
    refused(changed(2, |worker| worker.with("/status/phase", "Failed")), "", "GroupIncomplete");
}

#[test]
fn a_group_with_a_member_too_many_is_refused() {
    let mut members = two_roles("a");
    members.push(member("a", "extra", "train", 3));
    refused(members, "", "GroupIncomplete");
}

#[test]
fn a_group_that_is_partly_out_of_scope_is_refused() {
    refused(changed(0, |leader| leader.labelled("role", "leader")), "-l role!=leader", "GroupIncomplete");
    refused(
        changed(0, |leader| leader.merged(json!({"metadata": {"labels": {"queue": null}}}))),
        "",
        "GroupIncomplete",
    );
}

#[test]
fn a_skipped_member_holds_back_its_group() {
    let members = changed(0, |leader| leader.with("/status/conditions/1/status", "False"));
    Cluster::holding(Api::Kueue, kueue_with(members))
        .read(IMPORT)
        .exits(0)
        .counts("skipped", 3)
        .gives("worker-0", "NotReady");
}

#[test]
fn a_group_with_a_finished_member_is_left_where_kueue_would_evict_it_as_unready() {
    let mut objects = kueue_with(changed(2, |worker| worker.with("/status/phase", "Succeeded")));
    assert_warns(&offline(CHECK, &objects).run().exits(0), "leader", "FinishedMembers");
    objects.push(config_map(&configuration(json!({}))));
    offline(CHECK, &objects).run().exits(0).gives("leader", "NotReady");
}

#[test]
fn a_group_mapped_to_two_queues_is_refused() {
    refused(changed(0, |leader| leader.labelled("queue", "other")), "", "QueueConflict");
}

#[test]
fn a_role_spread_over_two_flavors_is_refused() {
    refused(changed(2, |worker| worker.on_node("a100")), "", "NoMatchingFlavor");
}

#[test]
fn a_group_whose_name_another_workload_has_is_refused() {
    let mut objects = two_roles("a");
    objects.push(workload("train", &job("a", "unrelated", 1)));
    refused(objects, "", "WorkloadConflict");
}

#[test]
fn one_members_error_holds_back_its_group_but_not_other_pods() {
    let cluster = Cluster::kueue();
    let members = cluster.create_all(changed(0, |leader| leader.requesting(json!({"example.com/fpga": "1"}))));
    let single = cluster.add_pods("a", 1);
    cluster.run(&format!("{IMPORT} --keep-going")).exits(3).counts("failed", 3);
    cluster.assert_restored(&members);
    cluster.assert_imported(&single);
}

#[test]
fn a_kill_at_each_write_is_harmless() {
    let cluster = Cluster::kueue();
    let _kueue = StandIn::start(&cluster);
    let prepare = |namespace: &str| cluster.create_all(two_roles(namespace));
    let kills = kill_after_each_write(&cluster, IMPORT, prepare, |namespace, members| {
        let proxy = Proxy::new(&cluster);
        proxy.run(&format!("{IMPORT} -n {namespace}")).exits(0);
        cluster.assert_imported(&members);
        // What the killed run recorded must still lead back to the start.
        proxy.run(&format!("{UNDO} -n {namespace}")).exits(0);
        cluster.assert_restored(&members);
    });
    assert!(kills >= 9);
}

#[test]
fn a_kill_at_each_write_of_undo_is_harmless() {
    let cluster = Cluster::kueue();
    let kills = finish_killed_undos(&cluster, IMPORT, |namespace| cluster.create_all(two_roles(namespace)));
    assert!(kills >= 4);
}

#[test]
fn undo_disarms_a_replacement_that_joined_later() {
    let cluster = Cluster::kueue();
    let members = cluster.create_all(two_roles("a"));
    cluster.run(IMPORT).exits(0);
    let role = cluster.reload(&members[2]).annotation(ROLE_HASH).unwrap().to_string();
    cluster.patch(&members[2], json!({"metadata": {"finalizers": null}}));
    cluster.delete(&members[2]);
    // As Kueue's webhook would have left it.
    let replacement =
        two_roles("a").remove(2).with("/metadata/name", "worker-2").with("/metadata/finalizers", json!([MANAGED]));
    let replacement =
        cluster.create(replacement.labelled(QUEUE_NAME, "q").labelled(MANAGED, "true").annotated(ROLE_HASH, &role));

    Proxy::new(&cluster).run(UNDO).exits(0);
    cluster.assert_restored(&members[..2]);
    let now = cluster.reload(&replacement);
    assert_eq!((now.label(MANAGED), &now["metadata"]["finalizers"]), (None, &Value::Null));
}

#[test]
fn undo_of_part_of_a_group_never_strands_the_rest() {
    let cluster = Cluster::kueue();
    let members = cluster.create_all(changed(0, |leader| leader.labelled("role", "leader")));
    cluster.run(IMPORT).exits(0);
    Proxy::new(&cluster).run(&format!("{UNDO} -l role=leader")).exits(0).counts("undone", 3);
    cluster.assert_restored(&members);
}

#[test]
fn a_member_that_cannot_be_labelled_leaves_no_other_in_danger() {
    let cluster = Cluster::kueue();
    let members = cluster.create_all(two_roles("a"));
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| {
        request.writes("pods") && request.name() == Some("worker-1") && request.json().label(MANAGED).is_some()
    });
    proxy.run(IMPORT).exits(3);
    Proxy::new(&cluster).run(IMPORT).exits(0);
    cluster.assert_imported(&members);
}

#[test]
fn verify_finds_members_imported_one_by_one() {
    let cluster = Cluster::kueue();
    for member in two_roles("a") {
        let member = cluster.create(member.labelled(QUEUE_NAME, "q").labelled(MANAGED, "true"));
        cluster.create(workload(member.name(), &member).with("/status", admitted(json!({"cpu": "1"}))));
    }
    cluster.read(VERIFY).exits(1).counts("failed", 3).gives("leader", "WouldBeDeleted");
}

#[test]
fn a_later_member_that_does_not_fit_the_workload_or_the_plan_is_not_labelled() {
    let late = || two_roles("a").remove(2).with("/metadata/name", "late");
    for (replaces, newcomer, flags, code) in [
        (false, late(), "", "WorkloadConflict"),
        (true, late().on_node("a100"), "", "WorkloadConflict"),
        (true, late(), "--plan plan.json", "NotInPlan"),
    ] {
        let cluster = Cluster::kueue();
        let members = cluster.create_all(two_roles("a"));
        cluster.run(IMPORT).exits(0);
        let plan = cluster.run(CHECK).exits(0).stdout;
        if replaces {
            cluster.set_status(&members[2], json!({"phase": "Failed"}));
        }
        cluster.create(newcomer);
        let import = cluster.importer(&format!("{IMPORT} {flags}")).file("plan.json", plan);
        cluster.unchanged_by(|| import.run()).gives("late", code);
    }
}

#[test]
fn verify_finds_a_group_that_will_time_out_for_want_of_a_member() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([config_map(&configuration(json!({})))]));
    let members = cluster.create_all(two_roles("a"));
    cluster.run(IMPORT).exits(0);
    cluster.set_status(&members[2], json!({"phase": "Failed"}));
    cluster.read(VERIFY).exits(1).gives("leader", "WouldBeDeleted");
    cluster.patch(&members[2], json!({"metadata": {"finalizers": null}}));
    cluster.delete(&members[2]);
    cluster.read(VERIFY).exits(1).gives("leader", "WouldBeDeleted");
}
