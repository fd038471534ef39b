//! `snapshot` and kubectl's dumps give the verdicts that the cluster gives.

use crate::common::*;
use crate::groups::two_roles;

const FLAGS: &str = "--queuelabel queue --jobs -o json -A";

/// Something of everything that `check` reads.
fn busy(api: Api) -> Cluster {
    let set = app("StatefulSet", "a", "db");
    let train = job("a", "batch", 2);
    let pipeline = object("JobSet", "a", "pipeline").labelled(QUEUE_NAME, "q");
    let mut objects = kueue_with([
        config_map(&configuration(json!({"resources": {"excludeResourcePrefixes": ["example.com/"]}}))),
        manager(if api == Api::Kueue { "0.19.2" } else { "0.14.8" }),
        priority_class("PriorityClass", "batch", 100),
        priority_class("WorkloadPriorityClass", "urgent", 900),
        pod("a", "early")
            .with("/spec/containers/0/env", json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}])),
    ]);
    let cluster = Cluster::holding(api, objects.drain(..));
    cluster.run(IMPORT).exits(0);
    objects.extend([
        pod("a", "classed")
            .with("/spec/priorityClassName", "batch")
            .requesting(json!({"cpu": "1", "example.com/nic": "1"})),
        pod("a", "urgent").labelled(PRIORITY_CLASS, "urgent").on_node("a100"),
        pod("a", "lost").labelled("queue", "absent"),
        pod("a", "going").terminating(),
    ]);
    for owner in [set, train, pipeline] {
        objects.push(owner.clone());
        objects.extend(pods_of(&owner, 2));
    }
    cluster.create_all(objects.into_iter().chain(two_roles("a")));
    cluster
}

#[test]
fn a_snapshot_gives_the_live_verdicts() {
    for api in [Api::Kueue, Api::KueueV1beta1] {
        let cluster = busy(api);
        let live = cluster.read(&format!("check {FLAGS}")).exits(1).counts("alreadyImported", 1).reports("OwnerQueued");
        let snapshot = cluster.read("snapshot -A --chunk-size 3").exits(0);
        assert_eq!(snapshot.json().kind(), "List");
        assert!(cluster.run("snapshot -A --chunk-size 3").stdout == snapshot.stdout, "two snapshots differ");
        let from_file = |args: &str| Importer::new(&format!("{args} -f -")).stdin(&snapshot.stdout).run();
        assert_same_verdicts(&from_file(&format!("check {FLAGS}")), &live);
        for key in ["queues", "flavors", "unqueued", "runs"] {
            assert_eq!(
                from_file("status -A -o json").json()[key],
                cluster.run("status -A -o json").json()[key],
                "{key}"
            );
        }
    }
}

#[test]
fn kubectls_dumps_give_the_live_verdicts() {
    let cluster = busy(Api::Kueue);
    let live = cluster.read(&format!("check {FLAGS}"));
    let kinds = "pods,nodes,namespaces,configmaps,priorityclasses,jobs,statefulsets,jobsets,\
                 workloads,localqueues,clusterqueues,resourceflavors,workloadpriorityclasses";
    for format in ["json", "yaml"] {
        let dump = cluster.kubectl(&format!("get {kinds} -A -o {format}")).run().exits(0).stdout;
        assert_same_verdicts(&Importer::new(&format!("check {FLAGS} -f dump")).file("dump", dump).run(), &live);
    }
}

#[test]
fn a_snapshot_holds_no_env_value_argument_or_command() {
    let cluster = Cluster::kueue();
    let exec = json!({"exec": {"command": ["check", "hunter2-exec"]}});
    let secrets = json!({"env": [{"name": "PASSWORD", "value": "hunter2-env"}], "args": ["hunter2-arg"], "command": ["hunter2-command"]});
    let secretive = |name| container(name, json!({"cpu": "1"})).merged(secrets.clone());
    let main = secretive("main").merged(json!({"livenessProbe": exec, "lifecycle": {"preStop": exec}}));
    let spec = json!({"containers": [main], "initContainers": [secretive("init")]});
    let applied =
        |object: Value| object.annotated("kubectl.kubernetes.io/last-applied-configuration", "hunter2-applied");
    let template = json!({"spec": {"template": {"spec": spec}}});

    let pipeline = object("JobSet", "a", "pipeline").with("/spec/replicatedJobs", json!([{"template": template}]));
    for owner in
        [job("a", "train", 1).merged(template.clone()), app("StatefulSet", "a", "db").merged(template), pipeline]
    {
        let owner = cluster.create(applied(owner));
        cluster.create(applied(pods_of(&owner, 1).remove(0).merged(json!({"spec": spec}))));
    }
    cluster.create(object("ConfigMap", "kueue-system", "unrelated").with("/data/password", "hunter2-map"));
    let debugged =
        json!({"spec": {"ephemeralContainers": [secrets.merged(json!({"name": "debug", "image": "busybox"}))]}});
    cluster.must("PATCH", "/api/v1/namespaces/a/pods/db-0/ephemeralcontainers", &debugged);
    cluster.run(IMPORT).exits(0).counts("imported", 3);

    let snapshot = cluster.read("snapshot -A").exits(0).never_says("hunter2");
    let kinds: Vec<_> = snapshot.json()["items"].items().iter().map(|item| item.kind().to_string()).collect();
    for kind in ["Pod", "Workload", "Job", "StatefulSet", "JobSet"] {
        assert!(kinds.contains(&kind.into()), "no {kind} in {kinds:?}");
    }
}

#[test]
fn a_snapshot_that_failed_part_way_cannot_be_checked() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 3);
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, is_later_page_of_pods);
    let partial = proxy.run("snapshot -n a --chunk-size 2").exits(2).stdout;
    Importer::new(&format!("{CHECK} -f -")).stdin(partial).run().exits(2);
}

#[test]
fn a_cluster_with_no_queue_system_yet_can_be_snapshotted_and_planned_for() {
    let cluster = Cluster::holding(Api::Bare, [namespace("a"), node("h100"), pod("a", "p")]);
    let snapshot = cluster.read("snapshot -A").exits(0).stdout;
    let queues = [flavor("a100"), flavor("h100"), cluster_queue("main"), local_queue("a", "q", "main")];
    offline(&format!("{CHECK} -f -"), &queues).stdin(snapshot).run().exits(0).counts("importable", 1);
}

#[test]
fn a_snapshot_keeps_only_known_fields_and_still_matches_annotations() {
    let cluster = Cluster::kueue();
    let annotations = json!({"escaped": r#"{"spec": "{\"env\": \"hunter2\"}"}"#, "yaml": "token: hunter2\n", "word": "hunter2",
        "patch": r#"[{"op": "add", "value": "hunter2"}]"#, "kubernetes.io/change-cause": "set env hunter2", "owner": "ml@example.com"});
    let probe = json!({"httpGet": {"path": "/health?token=hunter2", "port": 80}});
    let volume = json!({"name": "data", "flexVolume": {"driver": "example/share", "options": {"password": "hunter2"}}});
    let secretive = |object: Value| object.merged(json!({"metadata": {"annotations": annotations}}));
    let set = cluster.create(
        secretive(app("StatefulSet", "a", "db")).with("/spec/template/metadata/annotations", annotations.clone()),
    );
    let pod =
        secretive(pod("a", "p")).with("/spec/containers/0/livenessProbe", probe).with("/spec/volumes", json!([volume]));
    let pod = cluster.create(pod.owned_by(&set));
    let config = configuration(json!({"webhook": {"certDir": "/hunter2"}, "waitForPodsReady": {"timeout": "5m"}}));
    cluster.create(config_map(&config).with("/data/other", "hunter2"));
    cluster.patch(&node("h100"), json!({"metadata": {"annotations": annotations}}));
    cluster.run(IMPORT).exits(0);
    let workload = cluster.workload_of(&pod);
    let mut conditions = workload["status"]["conditions"].clone();
    conditions.push(condition("Requeued", "True", "Again").with("/message", "hunter2"));
    cluster.set_status(&workload, json!({"conditions": conditions}));

    let snapshot = cluster.read("snapshot -A").exits(0).never_says("hunter2").never_says("ml@example.com").stdout;
    Importer::new(&format!("{VERIFY} -f -")).stdin(&snapshot).run().exits(0).counts("alreadyImported", 1);
    let rules = "- {match: {annotations: {owner: other}}, skip: true}\n- {match: {annotations: {owner: ml@example.com}}, toQueue: q}";
    let check = Importer::new("check -n a --mapping m.yaml -o json -f -").file("m.yaml", rules).stdin(&snapshot).run();
    assert_eq!(check.exits(0).pod("p")["rule"], 2);
}
