//! Rules that differ between Kueue's releases and feature gates.

use crate::common::*;

fn on(release: &str, args: &str, objects: &[Value]) -> Output {
    let flag = if release.is_empty() { String::new() } else { format!("--kueue-version {release}") };
    let api = if ["", "0.14.8"].contains(&release) { Api::KueueV1beta1 } else { Api::Kueue };
    let objects: Vec<_> = kueue_with(objects.to_vec()).into_iter().map(|object| api.convert(object)).collect();
    offline(&format!("{args} {flag}"), &objects).run()
}

fn configured(settings: Value) -> Value {
    config_map(&configuration(settings))
}

fn with_gates(release: &str, gates: &str) -> Value {
    manager(release).with("/spec/template/spec/containers/0/args", json!(["--token=hunter2", "--feature-gates", gates]))
}

#[test]
fn an_unknown_or_newer_release_is_listed_as_not_checked() {
    let objects = [configured(json!({})), pod("a", "p")];
    assert_not_checked(&on("", CHECK, &objects), "--kueue-version");
    assert_not_checked(&on("0.21.0", CHECK, &objects), "0.21.0 is newer");
    on("0.18.3", CHECK, &objects).exits(0).never_says("cautious").never_says("is newer");
    on("0.18", CHECK, &objects).exits(2).says("all three numbers");
    on("0.12.0", CHECK, &objects).exits(2).says("0.13.0");
}

#[test]
fn before_0_15_the_namespace_selector_does_not_shield_queued_work_and_an_annotation_queues_it() {
    let elsewhere = json!({"managedJobsNamespaceSelector": {"matchLabels": {"kueue": "on"}}});
    let gate = elsewhere.clone().with("/featureGates/ManagedJobsNamespaceSelectorAlwaysRespected", true);
    let labelled = job("a", "train", 1).labelled(QUEUE_NAME, "q");
    let annotated = job("a", "train", 1).annotated(QUEUE_NAME, "q");
    for (settings, job) in [(elsewhere, &labelled), (json!({}), &annotated)] {
        let objects = [vec![configured(settings), job.clone()], pods_of(job, 1)].concat();
        on("0.14.8", VERIFY, &objects).exits(1).gives("train-0", "WouldBeDeleted");
        on("", VERIFY, &objects).exits(1).gives("train-0", "WouldBeDeleted");
        on("0.16.0", VERIFY, &objects).exits(0);
    }
    on("0.14.8", VERIFY, &[vec![configured(gate), labelled.clone()], pods_of(&labelled, 1)].concat()).exits(0);

    let armed = [configured(json!({})), pod("a", "p").labelled(MANAGED, "true").annotated(QUEUE_NAME, "q")];
    on("0.14.8", VERIFY, &armed).exits(1).gives("p", "WouldBeDeleted");
    on("0.14.8", CHECK, &[pod("a", "p").annotated(QUEUE_NAME, "other")]).exits(1).gives("p", "QueueConflict");
}

#[test]
fn undo_keeps_the_workload_of_a_job_that_an_annotation_queues() {
    let train = job("a", "train", 1).annotated(QUEUE_NAME, "q");
    let cluster = Cluster::holding(Api::KueueV1beta1, kueue_with([manager("0.14.8"), configured(json!({}))]));
    let made = cluster.create_all([vec![train.clone()], pods_of(&train, 1)].concat());
    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    let refused = cluster.read(UNDO).exits(1).gives("train-0", "OwnerQueued");
    paste(&cluster, &hinted(&refused, "OwnerQueued")).exits(0);
    Proxy::new(&cluster).run(UNDO).exits(0);
    safety::survivors(&cluster, &made);
    assert_eq!(cluster.workloads().len(), 0);
}

fn annotated_pair() -> [Value; 2] {
    ["x", "y"].map(|name| pod("a", name).annotated(GROUP_NAME, "g").annotated(GROUP_SIZE, "2"))
}

#[test]
fn a_group_name_in_an_annotation_is_read_as_that_kueue_reads_it() {
    for (manager, workloads) in [
        (manager("0.18.0"), 1),
        (manager("0.17.4"), 2),
        (with_gates("0.17.4", "WorkloadIdentifierAnnotations=true"), 1),
        (with_gates("0.19.2", "WorkloadIdentifierAnnotations=false"), 2),
    ] {
        let cluster = Cluster::holding(Api::Kueue, kueue_with([manager]));
        let pods = cluster.create_all(annotated_pair());
        let snapshot = cluster.read("snapshot -A").exits(0).never_says("hunter2").stdout;
        assert_same_verdicts(&Importer::new(&format!("{CHECK} -f -")).stdin(snapshot).run(), &cluster.read(CHECK));
        cluster.run(IMPORT).exits(0).counts("imported", 2);
        assert_eq!(cluster.workloads().len(), workloads);
        cluster.read(VERIFY).exits(0).counts("alreadyImported", 2);
        // Whatever Kueue has become since, undo takes out what is there.
        let other = if workloads == 1 { "0.17.0" } else { "0.18.0" };
        cluster.run(&format!("{UNDO} --kueue-version {other}")).exits(0).counts("undone", 2);
        cluster.assert_restored(&pods);
    }
    offline(CHECK, &kueue_with(annotated_pair())).run().exits(1).gives("x", "Unsupported").says("--kueue-version");
}

#[test]
fn a_plan_carries_the_release_that_it_was_made_for() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with(annotated_pair()));
    let plan = cluster.read(&format!("{CHECK} --kueue-version v0.18.1")).exits(0).stdout;
    let import = cluster.importer("import --plan plan.json --yes").file("plan.json", plan).run().exits(0);
    import.says("verify -n a --kueue-version 0.18.1");
    assert_eq!(cluster.workloads().len(), 1);
}

#[test]
fn a_repeated_env_name_needs_a_release_that_is_known_to_drop_it() {
    let repeating = [pod("a", "p").with("/spec/containers/0/env", json!([{"name": "A"}, {"name": "A"}]))];
    on("0.14.8", CHECK, &repeating).exits(0);
    on("0.14.2", CHECK, &repeating).exits(1).gives("p", "TemplateMismatch");
    on("", CHECK, &repeating).exits(1).gives("p", "TemplateMismatch").says("--kueue-version");
}

#[test]
fn a_charge_follows_the_releases_arithmetic_and_verify_accepts_any_that_may_be_right() {
    let rules = json!({"resources": {"transformations": [{"input": "cpu", "outputs": {"example.com/credits": "10"}}]}});
    let queue = cluster_queue_with("main", json!({"cpu": "9", "example.com/credits": "99"}));
    let cluster = Cluster::holding(
        Api::Kueue,
        kueue_with([configured(rules), queue, pod("a", "p").requesting(json!({"cpu": "500m"}))]),
    );
    for (flag, credits) in [("--kueue-version 0.17.6", "10"), ("--kueue-version 0.17.7", "5"), ("", "10")] {
        assert_eq!(cluster.read(&format!("{CHECK} {flag}")).exits(0).pod("p")["usage"]["example.com/credits"], credits);
    }
    assert_not_checked(&cluster.read(CHECK), "largest charge");
    cluster.run(&format!("{IMPORT} --kueue-version 0.19.2")).exits(0);
    cluster.read(VERIFY).exits(0);
    cluster.read(&format!("{VERIFY} --kueue-version 0.16.0")).exits(1).gives("p", "WrongCharge");
}

#[test]
fn roles_follow_the_release() {
    let sized = |index: usize| member("a", &format!("m{index}"), "g", 11).requesting(json!({"cpu": index + 1}));
    let eleven: Vec<_> = (0..11).map(sized).collect();
    on("0.18.6", CHECK, &eleven).exits(1).gives("m0", "Unsupported").says("at most 10");
    on("0.19.0", CHECK, &eleven).exits(0);
    assert_not_checked(&offline(CHECK, &kueue_with(eleven)).run().exits(0), "more roles");

    let cluster = Cluster::kueue();
    let plain = member("a", "plain", "g", 2);
    let pods = cluster.create_all([plain, member("a", "pooled", "g", 2).with("/spec/resources/requests/cpu", "2")]);
    for (release, roles) in [("0.18.2", 1), ("0.18.3", 2)] {
        cluster.run(&format!("{IMPORT} --kueue-version {release}")).exits(0);
        assert_eq!(cluster.workload_of(&pods[0])["spec"]["podSets"].items().len(), roles, "{release}");
        cluster.run(UNDO).exits(0);
    }
}

#[test]
fn an_extended_resource_that_a_device_class_backs_is_charged_under_its_mapped_name() {
    let class = |name: &str, made: &str| {
        object("DeviceClass", "", name)
            .with("/spec/extendedResourceName", GPU)
            .with("/metadata/creationTimestamp", made)
    };
    let usage = |release: &str, resources: Value| {
        let objects = [
            configured(json!({"resources": resources})),
            cluster_queue_with("main", json!({"cpu": "9", "gpus": "9", GPU: "9"})),
            class("old", LONG_AGO),
            class("new", "2026-02-01T00:00:00Z"),
            pod("a", "p").requesting(json!({GPU: "2"})),
        ];
        on(release, CHECK, &objects).pod("p")["usage"].take()
    };
    let mapping = |class: &str| json!({"deviceClassMappings": [{"name": "gpus", "deviceClassNames": [class]}]});
    assert_eq!(usage("0.19.2", mapping("new")), json!({"gpus": "2"}));
    assert_eq!(
        usage("0.19.2", mapping("new").with("/excludeResourcePrefixes", json!(["nvidia"]))),
        json!({"gpus": "2"})
    );
    assert_eq!(usage("0.19.2", mapping("old")), json!({GPU: "2"}));
    assert_eq!(usage("0.19.0", mapping("old")), json!({"gpus": "2"}));
    assert_eq!(usage("0.18.6", mapping("new")), json!({GPU: "2"}));
}

#[test]
fn a_time_limit_is_a_warning_with_its_deadline() {
    let limited = |object: Value| object.labelled("kueue.x-k8s.io/max-exec-time-seconds", "90");
    let (bounded, open) = (limited(job("a", "bounded", 1)), job("a", "open", 1));
    let objects = [
        vec![limited(pod("a", "p")), bounded.clone(), open.clone()],
        pods_of(&bounded, 1),
        vec![limited(pods_of(&open, 1).remove(0))],
    ];
    let (cluster, check) = check_both_ways(Api::Kueue, &kueue_with(objects.concat()), "--jobs --strict");
    assert_eq!(check.pod("open-0")["warnings"], json!([]));
    assert_warns(&check, "bounded-0", "TimeLimit");
    assert_warns(&check.exits(1).says("1m 30s after the import"), "p", "TimeLimit");

    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    let workload = cluster.workload_of(&cluster.pod("a", "p"));
    let admitted = workload["status"]["conditions"].items().iter().find(|found| found["type"] == "Admitted").unwrap();
    let since: k8s_openapi::jiff::Timestamp = admitted["lastTransitionTime"].text().parse().unwrap();
    cluster.read(VERIFY).exits(0).says(&(since + std::time::Duration::from_secs(90)).to_string());
}

#[test]
fn a_workload_gets_what_its_metrics_are_labelled_by() {
    let labels = json!([{"name": "cost", "sourceKind": "Workload", "sourceLabelKey": "cost-center"},
        {"name": "project", "sourceKind": "Workload", "sourceAnnotationKey": "example.com/project"},
        {"name": "tier", "sourceKind": "Workload"}, {"name": "queue"}]);
    for is_on in [true, false] {
        let settings = json!({"featureGates": {"CustomMetricLabels": is_on}, "metrics": {"customLabels": labels}});
        let cluster = Cluster::holding(Api::Kueue, kueue_with([configured(settings)]));
        let pod =
            pod("a", "p").labelled("cost-center", "c").labelled("tier", "t").annotated("example.com/project", "p");
        let pod = cluster.create(pod);
        cluster.run(IMPORT).exits(0);
        let workload = cluster.workload_of(&pod);
        let copied =
            [workload.label("cost-center"), workload.label("tier"), workload.annotation("example.com/project")];
        assert_eq!(copied, ["c", "t", "p"].map(|value| is_on.then_some(value)));
        assert_eq!(workload.label("queue"), None);
    }
}
