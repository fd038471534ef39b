//! Choosing what a run takes: `--for`, namespaces by exclusion or label, opting out, a canary, and exit code 4.

use rustix::process::Signal;

use crate::common::*;
use crate::support::samples;

pub const OPT_OUT: &str = "pod-importer/opt-out";

/// The names of the pods in a JSON report that have this outcome, or with `*` any.
fn pods(output: &Output, outcome: &str) -> String {
    let report = output.json();
    let rows = report["pods"].items().iter().filter(|row| outcome == "*" || row["outcome"] == outcome);
    Vec::from_iter(rows.map(|row| row["name"].text())).join(" ")
}

/// The command at the end of the line that starts so.
#[track_caller]
fn command_after(output: &Output, start: &str) -> String {
    let line = output.stdout.lines().find(|line| line.starts_with(start));
    line.and_then(|line| line.split_once(": ")).unwrap_or_else(|| panic!("no {start:?} in {output}")).1.into()
}

/// The Deployment `web`, the Job `train` and the pod group `duo` with two pods each, and the pod `lone`.
fn mixed() -> Vec<Value> {
    let (web, train) = (app("Deployment", "a", "web"), job("a", "train", 2));
    let set = app("ReplicaSet", "a", "web-1").owned_by(&web);
    let lone_and_group = vec![pod("a", "lone"), member("a", "duo-0", "duo", 2), member("a", "duo-1", "duo", 2)];
    kueue_with([vec![web, set.clone(), train.clone()], pods_of(&set, 2), pods_of(&train, 2), lone_and_group].concat())
}

fn opted_out(objects: Vec<Value>, names: &[&str]) -> Vec<Value> {
    let mark = |it: Value| if names.contains(&it.name()) { it.annotated(OPT_OUT, "a private reason") } else { it };
    objects.into_iter().map(mark).collect()
}

#[test]
fn for_takes_one_owner_at_any_height_and_splits_nothing() {
    let sample = samples::job_set("a");
    let objects = [mixed(), sample.objects()].concat();
    let cluster = Cluster::for_owners(Api::Kueue);
    cluster.create_all(objects[kueue_basics().len()..].to_vec());
    let both_ways = |flags: &str| {
        let (live, from_file) =
            (cluster.read(&format!("{CHECK} {flags}")), offline(&format!("{CHECK} {flags}"), &objects).run());
        assert_eq!(live.status, from_file.status, "{live}\n{from_file}");
        if live.status != Some(2) {
            assert_same_verdicts(&live, &from_file);
        }
        live
    };
    for (flags, expected) in [
        ("deploy/web", "web-1-0 web-1-1"),
        ("replicasets.apps/web-1", "web-1-0 web-1-1"),
        ("jobs.v1.batch/train --jobs", "train-0 train-1"),
        ("po/lone", "lone"),
        ("job/jobset-solo-0", "jobset-p1"),
        ("JobSet/jobset --whole all", "jobset-p1 jobset-p3 jobset-p4 jobset-p6 jobset-p7"),
    ] {
        let check = both_ways(&format!("--kueue-version 0.19.2 --allow IntegrationOff --for {flags}")).exits(0);
        assert_eq!([pods(&check, "*"), pods(&check, "importable")], [expected; 2]);
    }
    for (flags, pod) in
        [("pod/duo-0", "duo-0"), ("pod/train-0 --jobs", "train-0"), ("job/jobset-solo-0 --whole jobset", "jobset-p1")]
    {
        both_ways(&format!("--for {flags}")).exits(1).counts("total", 1).gives(pod, "GroupIncomplete");
    }
    both_ways("--for deploy/webb").exits(2).says("did you mean web?");
    both_ways("--for sts/web").exits(2).says("did you mean deployment.apps/web?");
    both_ways("--for web").exits(2).says("KIND/NAME");
    for command in ["verify", "status", "undo -y", "release -y", "repair -y", "hand-over -y", "suggest", "snapshot"] {
        cluster.read(&format!("{command} -n a --for pod/absent")).exits(2).says("there is no pod/absent");
    }
    let snapshot = cluster.read("snapshot -n a --for deploy/web").exits(0).says("web-1-0").never_says("train-0");
    let from_snapshot = Importer::new("check --queuelabel queue -f s.json").file("s.json", snapshot.stdout).run();
    assert!(command_after(&from_snapshot, "Next").ends_with("-n a --for deploy/web"), "{from_snapshot}");
    cluster.read("suggest --owners -n a --for job/train").exits(0).says("a/train").never_says("web");

    cluster.add_team("b");
    cluster.create(job("b", "train", 1));
    cluster.read("verify -A --for job/train").exits(2).says("in each of a, b; choose one with -n");
    cluster.read("check -n b --for job/train --queuelabel queue -o json").exits(1).reports("NothingInScope");
}

#[test]
fn for_holds_through_the_hints_and_for_each_command_that_writes() {
    let cluster = Cluster::holding(Api::Kueue, [mixed(), vec![local_queue("a", "other", "main")]].concat());
    let (web, lone) = (["web-1-0", "web-1-1"].map(|name| cluster.pod("a", name)), [cluster.pod("a", "lone")]);
    let check = cluster.read("check -A --queuelabel queue --for deploy/web").exits(0);
    let import = paste(&cluster, &(command_after(&check, "Next") + " --yes")).exits(0);
    cluster.assert_imported(&web);
    assert_eq!(cluster.workloads().len(), 2);
    // What is wrong with other work is not this run's to fail on, but it is not hushed up either.
    let orphan = cluster.create(workload("stray", &lone[0]).labelled(FENCE, "true"));
    cluster.read(VERIFY).exits(1);
    paste(&cluster, &command_after(&import, "Next")).exits(0).says("2 pods: 2 imported").says("cannot be traced to");
    cluster.delete(&orphan);

    cluster.run(&format!("{IMPORT} --jobs")).exits(0).counts("imported", 5);
    let moving = "move -n a --to-queue other --yes --wait 100ms -o json";
    cluster.read(&format!("{moving} --for pod/duo-0")).exits(1).reports("GroupIncomplete");
    assert_eq!(pods(&cluster.run(&format!("{moving} --for job/train")).exits(0), "*"), "train-0 train-1");
    assert_eq!(pods(&cluster.run(&format!("{UNDO} --for pod/duo-1")).exits(0), "undone"), "duo-0 duo-1");
    cluster.run("release -n a --for deploy/web --yes --wait 100ms -o json").exits(0).counts("undone", 2);
    // An owner is found by its name even when it has no pod left.
    cluster.list("Pod", "a").iter().filter(|pod| pod.name().starts_with("train")).for_each(|pod| cluster.delete(pod));
    cluster.run(&format!("{UNDO} --for job/train")).exits(0);
    cluster.assert_restored(&web);
    cluster.assert_imported(&lone);
    assert_eq!(cluster.workloads().len(), 1);
}

#[test]
fn for_keeps_its_own_orphan_and_its_hint_takes_no_other() {
    let cluster = Cluster::holding(Api::Kueue, mixed());
    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    for name in ["lone", "web-1-0"] {
        cluster.set_status(&cluster.pod("a", name), json!({"phase": "Succeeded"}));
    }
    let before = cluster.workloads().len();
    let verify = cluster.read(&format!("{VERIFY} --for deploy/web")).exits(1);
    paste(&cluster, &(hinted(&verify, "OrphanWorkload") + " --yes --wait 100ms")).exits(0);
    assert_eq!(cluster.workloads().len(), before - 1);
    cluster.read(&format!("{VERIFY} --for deploy/web")).exits(0);
    cluster.read(&format!("{VERIFY} --for pod/lone")).exits(1).reports("OrphanWorkload");
}

#[test]
fn for_leaves_a_namesake_of_another_group_alone() {
    let cluster = Cluster::holding(Api::Kueue, mixed());
    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    let namesake = job("a", "train", 1).merged(json!({"apiVersion": "example.com/v1", "metadata": {"uid": "other"}}));
    cluster.create(pod("a", "foreign").owned_by(&namesake));
    let before = cluster.workloads().len();
    cluster.run(&format!("{UNDO} --for job.example.com/train")).exits(0).counts("undone", 0);
    assert_eq!(cluster.workloads().len(), before);
}

#[test]
fn work_that_is_half_way_is_hidden_by_no_opt_out_and_no_limit() {
    for (name, owner, size) in [("lone", "pod/lone", 1), ("train", "job/train", 2), ("duo-1", "pod/duo-1", 2)] {
        let cluster = Cluster::holding(Api::Kueue, mixed());
        let before = cluster.list("Pod", "a");
        let proxy = Proxy::new(&cluster);
        let arms = move |request: &Request| {
            request.method == "PATCH" && !request.is_dry_run() && request.path().ends_with(&format!("/{name}"))
        };
        let hung = proxy.once(arms, |_| Action::Hang);
        let only = if name == "duo-1" { format!("-l {GROUP_NAME}") } else { format!("--for {owner}") };
        let running = proxy.importer(&format!("{IMPORT} --jobs {only}")).spawn();
        eventually("the patch to hang", || hung.get());
        running.signal(Signal::KILL);
        running.wait();

        let limited = cluster.read(&format!("{CHECK} --jobs --limit {size}")).exits(0);
        assert!(pods(&limited, "importable").contains(name), "{limited}");
        let object = if name == "train" { job("a", name, 2) } else { pod("a", name) };
        cluster.patch(&object, json!({"metadata": {"annotations": {OPT_OUT: "true"}}}));
        let hint = hinted(&cluster.read(&format!("{CHECK} --jobs")).exits(1), "WorkloadConflict");
        paste(&cluster, &(hint.replace("NAME", name) + " --yes --wait 100ms")).exits(0);
        assert_eq!(cluster.workloads().len(), 0);
        assert_eq!(cluster.list("Pod", "a").len(), before.len());
        cluster.read(&format!("{CHECK} --jobs")).exits(0).says("OptedOut");
    }
}

#[test]
fn namespaces_are_excluded_or_selected_and_never_guessed() {
    let team = |name: &str| [namespace(name).labelled("tier", "gpu"), local_queue(name, "q", "main"), pod(name, name)];
    let objects = kueue_with([&[pod("a", "a")][..], &team("b"), &team("c")].concat());
    let cluster = Cluster::holding(Api::Kueue, objects.clone());
    let check = |flags: &str| format!("check --queuelabel queue -o json {flags}");
    for (flags, expected) in [
        ("-A --exclude-namespaces b", "a c"),
        ("--namespace-selector tier=gpu", "b c"),
        ("--namespace-selector tier=gpu --exclude-namespaces c", "b"),
        ("-n a,b --namespace-selector tier", "b"),
    ] {
        for output in [cluster.read(&check(flags)), offline(&check(flags), &objects).run()] {
            assert_eq!(pods(&output.exits(0), "*"), expected, "{flags}");
        }
    }
    for (flags, advice) in [
        ("-A --exclude-namespaces bb", "there is no namespace bb"),
        ("--exclude-namespaces b", "add -A"),
        ("-n b --exclude-namespaces b", "leaves no namespace"),
        ("--namespace-selector=", "pass -A for all"),
        ("--namespace-selector tier=cpu", "no namespace in scope matches"),
    ] {
        cluster.read(&check(flags)).exits(2).says(advice);
    }
    cluster.grant(
        "reader",
        &["list", "get"],
        &["pods", "workloads", "localqueues", "clusterqueues", "resourceflavors"],
    );
    cluster.read(&check("-n a,b --namespace-selector !tier --as reader")).exits(2).says("ask for the right");
    let unlabelled = Vec::from_iter(objects.iter().filter(|it| it.uid() != namespace("c").uid()).cloned());
    offline(&check("--namespace-selector !tier"), &unlabelled).run().exits(2).says("Namespace objects of c;");

    let shown = offline("check --queuelabel queue --namespace-selector tier --exclude-namespaces c", &objects).run();
    let before = [cluster.pod("b", "b")];
    let import = paste(&cluster, &(command_after(&shown, "Next") + " --yes")).exits(0);
    cluster.assert_imported(&before);
    assert_eq!(cluster.workloads().len(), 1);
    paste(&cluster, &command_after(&import, "Next")).exits(0).says("1 pod: 1 imported");
}

#[test]
fn what_has_opted_out_is_skipped_with_its_gang_whatever_is_allowed() {
    let mut objects = opted_out(mixed(), &["web", "duo-1", "train-0"]);
    objects = overlay(objects, [pod("a", "lone").annotated(OPT_OUT, "false")]);
    let (cluster, check) = check_both_ways(Api::Kueue, &objects, "--jobs --strict");
    assert_eq!(pods(&check, "importable"), "lone");
    assert_eq!(Vec::from_iter(check.codes()), ["OptedOut"]);
    let check = check.exits(0).counts("skipped", 6).says("Deployment a/web has the annotation");
    cluster.read(&format!("{CHECK} --allow OptedOut")).exits(2).says("cannot be allowed");

    let snapshot = cluster.read("snapshot -n a").never_says("private reason").stdout;
    let from_snapshot = Importer::new(&format!("{CHECK} --jobs --strict -f s.json")).file("s.json", snapshot).run();
    assert_same_verdicts(&check, &from_snapshot);
    cluster.read(VERIFY).exits(0).gives("web-1-0", "OptedOut").gives("duo-1", "OptedOut");
    cluster.read("explain a/web-1-0 --queuelabel queue").exits(0).says("skip OptedOut").never_says("gets a Workload");
    let patches = cluster.read("suggest --owners -n a --queuelabel queue").exits(0);
    patches.says("have opted out: Deployment a/web").never_says("kind: Deployment");

    let lone = [cluster.pod("a", "lone")];
    cluster.run(&format!("{IMPORT} --jobs")).exits(0).counts("imported", 1);
    cluster.assert_imported(&lone);
    assert_eq!(cluster.workloads().len(), 1);

    // It comes too late for a pod that is in, and stands in the way of nothing that takes that out.
    for way_out in ["undo", "release"] {
        cluster.patch(&namespace("a"), json!({"metadata": {"annotations": {OPT_OUT: "true"}}}));
        cluster.read(CHECK).exits(0).counts("alreadyImported", 1).gives("train-1", "OptedOut");
        let hint = hinted(&cluster.read(VERIFY).exits(0).counts("alreadyImported", 1), "QueuedDespiteOptOut");
        paste(&cluster, &(hint.replace("undo", way_out) + " --yes --wait 100ms")).exits(0);
        cluster.assert_restored(&lone);
        cluster.read(IMPORT).exits(0).gives("lone", "OptedOut");
        cluster.read("suggest -n a").exits(0).never_says("toQueue");
        cluster.patch(&namespace("a"), json!({"metadata": {"annotations": {OPT_OUT: null}}}));
        cluster.run(&format!("{IMPORT} --for pod/lone")).exits(0).counts("imported", 1);
    }
}

#[test]
fn an_opt_out_after_the_check_stops_the_write() {
    let cluster = Cluster::holding(Api::Kueue, mixed());
    let proxy = Proxy::new(&cluster);
    let makes_workload = |request: &Request| request.writes("workloads") && !request.is_dry_run();
    proxy.meddle(makes_workload, |client| {
        for object in [pod("a", "lone"), job("a", "train", 2)] {
            client.patch(&object, json!({"metadata": {"annotations": {OPT_OUT: "true"}}}));
        }
    });
    proxy.run(&format!("{IMPORT} --jobs -c 1")).gives("lone", "OptedOut").gives("train-0", "OptedOut");
    for object in [pod("a", "lone"), job("a", "train", 2)].map(|object| cluster.reload(&object)) {
        assert_eq!(object.label(QUEUE_NAME), None);
        assert!(!cluster.workloads().iter().any(|workload| workload.is_owned_by(&object)));
    }
}

#[test]
fn a_canary_goes_first_whole_and_the_exit_code_tells_what_is_left() {
    let (cluster, plan) = check_both_ways(Api::Kueue, &mixed(), "--jobs --limit 4 --detailed-exitcode");
    let plan = plan.exits(4).gives("train-0", "BeyondLimit").gives("web-1-1", "BeyondLimit");
    assert_eq!(pods(&plan, "importable"), "duo-0 duo-1 lone web-1-0");
    assert_eq!(milli(&quota_row(&plan.json()["quota"], "h100", "cpu")["adding"]), 4000);
    cluster.read(&format!("{CHECK} --jobs --for job/train --limit 1")).exits(2).says("pass --limit 2");
    cluster.read(&format!("{CHECK} --strict --detailed-exitcode")).exits(1);
    cluster.read("import -n a --queuelabel queue --dry-run --detailed-exitcode").exits(4);

    let planned = |args: &str| cluster.importer(&format!("{args} --plan p.json")).file("p.json", &plan.stdout).run();
    planned("check --detailed-exitcode").exits(4).says("The plan still holds.");
    assert_eq!(
        pods(&planned("import --yes -o json --detailed-exitcode").exits(0), "imported"),
        pods(&plan, "importable")
    );
    planned("check --detailed-exitcode").exits(0);

    let check = cluster.read("check -n a --queuelabel queue --jobs --limit 2").exits(0);
    let canary = paste(&cluster, &(command_after(&check, "Next") + " --yes")).exits(0).says("2 imported");
    paste(&cluster, &(command_after(&canary, "Then, for the 1 pod") + " --yes")).exits(0).says("1 imported");
    cluster.read(VERIFY).exits(0).counts("alreadyImported", 7);
    cluster.read(&format!("{CHECK} --jobs --detailed-exitcode")).exits(0);
    cluster.read("import -n a --queuelabel queue --jobs --dry-run --detailed-exitcode").exits(0);
    cluster.read("undo -n a --dry-run --detailed-exitcode").exits(4);
}

#[test]
fn all_of_it_holds_for_volcano() {
    let train = job("a", "train", 4);
    let objects =
        opted_out(volcano_with([vec![train.clone(), pod("a", "lone")], pods_of(&train, 4)].concat()), &["train-0"]);
    let (cluster, check) = check_both_ways(Api::Volcano, &objects, "--for job/train --limit 2");
    assert_eq!(milli(&quota_row(&check.json()["quota"], "", "cpu")["adding"]), 2000);
    let canary = ["train-1", "train-2"].map(|name| cluster.pod("a", name));
    let import = cluster.run(&format!("{IMPORT} --for job/train --limit 2")).exits(0);
    import.counts("total", 4).gives("train-0", "OptedOut").gives("train-3", "BeyondLimit");
    cluster.assert_imported(&canary);
    assert_eq!(cluster.list("PodGroup", "a").len(), 2);
}
