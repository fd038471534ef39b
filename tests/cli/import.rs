//! `check` and `import` on a cluster whose controller is not running.

use sha1::{Digest, Sha1};

use crate::common::*;

fn end_to_end(api: Api) {
    let cluster = Cluster::holding(api, kueue_basics());
    let nodes = ["a100", "h100"];
    let pods = cluster.create_all((0..6).map(|i| pod("a", &format!("p{i}")).on_node(nodes[i % 2])));
    let bystander = cluster.create(pod("a", "bystander").with("/metadata/labels", json!({"app": "web"})));

    let check = cluster.read(&format!("{CHECK} --chunk-size 4")).exits(0).counts("total", 6).counts("importable", 6);
    assert_eq!((&check.json()["dryRun"], &check.json()["run"]), (&json!(true), &Value::Null));

    let proxy = Proxy::new(&cluster);
    let import = proxy.run(&format!("{IMPORT} --chunk-size 4")).exits(0).counts("imported", 6);
    assert_eq!(import.json()["dryRun"], false);
    // On the older API, `PodsReady` takes a write of its own.
    assert_eq!(proxy.writes().len(), if api == Api::Kueue { 3 } else { 4 } * pods.len());
    cluster.assert_imported(&pods);
    cluster.assert_restored(&[bystander]);
    for pod in &pods {
        let workload = cluster.workload_of(pod);
        let hash = format!("{:x}", Sha1::digest(format!("Pod\n\n{}\n{}", pod.name(), pod.uid())));
        assert_eq!(workload.name(), format!("pod-{}-{}", pod.name(), &hash[..5]));
        assert_eq!(workload.label(RUN), Some(&*import.run_id()));
        assert_eq!(workload.label("kueue.x-k8s.io/job-uid"), Some(pod.uid()));
        assert_eq!(workload["metadata"]["ownerReferences"][0]["controller"], true);
        assert_eq!(workload["spec"]["podSets"][0]["template"]["spec"], pod["spec"]);
        assert_eq!(workload["status"]["admission"]["clusterQueue"], "main");
        assert_eq!(assignments(&workload)[0]["flavors"]["cpu"], pod["spec"]["nodeName"]);
        // With no pod reconciler, a finalizer would keep a deleted pod for ever.
        assert_eq!(cluster.reload(pod)["metadata"]["finalizers"], Value::Null);
        // Kueue can take back only an admission that its own field manager holds.
        let holders: Vec<_> = workload["metadata"]["managedFields"]
            .items()
            .iter()
            .filter(|entry| entry["fieldsV1"]["f:status"]["f:admission"].is_object())
            .map(|entry| (entry["manager"].text(), entry["operation"].text()))
            .collect();
        assert_eq!(holders, [("kueue-admission", "Apply")]);
    }

    let again = Proxy::new(&cluster);
    let second = again.run(IMPORT).exits(0).counts("alreadyImported", 6).counts("imported", 0);
    assert_eq!(again.writes().len(), 0);
    assert!(second.json()["quota"].items().iter().all(|row| milli(&row["adding"]) == 0));
}

#[test]
fn end_to_end_on_v1beta2() {
    end_to_end(Api::Kueue);
}

#[test]
fn end_to_end_on_v1beta1() {
    end_to_end(Api::KueueV1beta1);
}

#[test]
fn the_pod_is_written_last_and_once_with_preconditions() {
    let cluster = Cluster::kueue();
    let pod = cluster.create(pod("a", "p"));
    let proxy = Proxy::new(&cluster);
    proxy.run(IMPORT).exits(0);
    let writes = proxy.writes();
    let order: Vec<_> = writes.iter().map(|write| (write.resource(), write.is_status())).collect();
    assert_eq!(order, [("workloads", false), ("workloads", true), ("pods", false)]);
    for key in ["uid", "resourceVersion"] {
        assert!(writes[1].json()["metadata"][key].is_string(), "{key}");
        assert_eq!(writes[2].json()["metadata"][key], pod["metadata"][key]);
    }
}

#[test]
fn the_pod_records_what_it_had_before() {
    let cluster = Cluster::kueue();
    let pod = cluster.create(pod("a", "p").labelled("was-set", "old"));
    let run = cluster.run(&format!("{IMPORT} --add-labels was-set=new,was-absent=new")).exits(0).run_id();
    let now = cluster.reload(&pod);
    assert_eq!(["was-set", "was-absent"].map(|key| now.label(key)), [Some("new"); 2]);
    let record: Value = serde_json::from_str(now.annotation(PREVIOUS).unwrap()).unwrap();
    let labels = json!({QUEUE_NAME: null, MANAGED: null, "was-absent": null, "was-set": "old"});
    assert_eq!(record, json!({"version": 1, "run": run, "labels": labels, "annotations": {}, "finalizers": []}));
}

#[test]
fn the_longest_pod_names_get_valid_workload_names() {
    let cluster = Cluster::kueue();
    // The second is cut just after its dot.
    let names = ["x".repeat(253), format!("{}.{}", "y".repeat(242), "z".repeat(10))];
    let pods = cluster.create_all(names.map(|name| pod("a", &name)));
    cluster.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
}

#[test]
fn the_documented_command_lines_work_as_they_stand() {
    let cluster = Cluster::kueue();
    for name in ["team-a", "team-b", "ns1", "ns2"] {
        cluster.create(namespace(name));
        cluster.create_all(["q", "q1", "q2"].map(|queue| local_queue(name, queue, "main")));
    }
    let queue_of = |pod: &Value| cluster.workload_of(pod)["spec"]["queueName"].take();

    cluster.create_all([pod("team-a", "p"), pod("team-b", "p")]);
    cluster.read("check --namespaces team-a,team-b --queuelabel queue").exits(0).says("main");

    let mapping = "- match: {namespaces: [team-a]}\n  toLocalQueue: q1\n";
    cluster.importer("import --mapping mapping.yaml").file("mapping.yaml", mapping).run_on_terminal("y\n").exits(0);
    assert_eq!(queue_of(&cluster.pod("team-a", "p")), "q1");

    let pods =
        cluster.create_all([pod("ns1", "one").labelled("src.lbl", "a"), pod("ns2", "two").labelled("src.lbl", "b")]);
    cluster.run("import -n ns1,ns2 --queuelabel=src.lbl --queuemapping=a=q1,b=q2 --dry-run=false").exits(0);
    assert_eq!(pods.iter().map(queue_of).collect::<Vec<_>>(), ["q1", "q2"]);

    let third = cluster.create(pod("ns2", "three").labelled("src.lbl", "c"));
    let mapping = "- match:\n    labels:\n      src.lbl: c\n  toLocalQueue: q2\n- skip: true\n";
    let command = cluster.importer("import -n=ns1,ns2 --dry-run=false -v=2").file("mapping.yaml", mapping);
    let flag = format!("--queuemapping-file={}/mapping.yaml", command.home().display());
    command.arg(flag).run().exits(0);
    assert_eq!(queue_of(&third), "q2");
}

#[test]
fn without_consent_nothing_is_written() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    let args = "import -n a --queuelabel queue";
    for flags in ["", "--dry-run", "--dry-run=true"] {
        let output = cluster.read(&format!("{args} {flags}")).exits(0);
        assert!(output.stdout.trim_end().lines().last().unwrap().contains("--yes"), "{output}");
    }
    // Text on a pipe is not a person's answer.
    cluster.unchanged_by(|| cluster.importer(args).stdin("y\n").run().exits(0));
    let report = cluster.read(&format!("{args} -o json")).exits(0).counts("importable", 1).counts("imported", 0);
    assert_eq!(report.json()["dryRun"], true);
    cluster.create(pod("a", "lost").labelled("queue", "absent"));
    cluster.read(args).exits(1);
}

#[test]
fn on_a_terminal_import_and_undo_ask_first() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let answer = |args, typed| cluster.importer(args).run_on_terminal(typed);
    let import = "import -n a --queuelabel queue";
    for refusal in ["n\n", "\n"] {
        cluster.unchanged_by(|| answer(import, refusal)).says("preempted").says("h100");
    }
    answer(import, "y\n").exits(0);
    cluster.assert_imported(&pods);
    cluster.unchanged_by(|| answer("undo -n a", "n\n"));
    answer("undo -n a", "yes\n").exits(0);
    cluster.assert_restored(&pods);
}

#[test]
fn one_error_stops_everything_unless_told_to_keep_going() {
    let cluster = Cluster::kueue();
    let good = cluster.add_pods("a", 2);
    let bad = cluster.create(pod("a", "bad").labelled("queue", "absent"));
    cluster.read(IMPORT).exits(1).counts("failed", 1).counts("imported", 0);
    cluster.run(&format!("{IMPORT} --keep-going")).exits(3).counts("failed", 1).counts("imported", 2);
    cluster.assert_imported(&good);
    cluster.assert_restored(&[bad]);
    cluster.read(&format!("{IMPORT} --keep-going")).exits(1);
}

#[test]
fn strict_stops_an_import_at_a_warning() {
    let small = cluster_queue_with("main", json!({"cpu": "500m", "memory": "1Ti"}));
    let cluster = Cluster::holding(Api::Kueue, kueue_with([small, pod("a", "p")]));
    cluster.read(&format!("{IMPORT} --strict")).exits(1).reports("OverQuota");
    cluster.run(IMPORT).exits(0).counts("imported", 1);
}

#[test]
fn check_probes_each_namespace_once() {
    let cluster = Cluster::kueue();
    cluster.add_team("b");
    cluster.add_pods("a", 3);
    cluster.add_pods("b", 3);
    let proxy = Proxy::new(&cluster);
    cluster.unchanged_by(|| proxy.run(&format!("{CHECK} -n b")).exits(0));
    for namespace in ["a", "b"] {
        for resource in ["pods", "workloads"] {
            let probes = proxy.count(|request| {
                request.is_dry_run() && request.resource() == resource && request.namespace() == Some(namespace)
            });
            assert_eq!(probes, 1, "{resource} in {namespace}");
        }
    }
}

#[test]
fn missing_rights_are_found_before_any_write() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 2);
    for (user, resources) in [("patcher", &["pods"][..]), ("creator", &["workloads", "workloads/status"])] {
        cluster.grant(user, &["get", "list"], &["*"]);
        cluster.grant(user, &["create", "patch", "delete"], resources);
        cluster.read(&format!("{IMPORT} --as {user}")).exits(1).gives("p0", "CannotWrite").gives("p1", "CannotWrite");
    }
}

#[test]
fn read_only_rights_suffice_to_check_and_the_report_says_what_was_not_tried() {
    let cluster = Cluster::holding(
        Api::Kueue,
        kueue_with([config_map(&configuration(json!({}))), manager("0.19.2"), pod("a", "p")]),
    );
    cluster.grant("reader", &["get", "list"], &["*"]);
    let full = cluster.read(CHECK).exits(0);
    assert_eq!(full.json()["notChecked"], json!([]));
    let limited = cluster.read(&format!("{CHECK} --as reader")).exits(0);
    assert_same_verdicts(&full, &limited);
    assert_ne!(limited.json()["notChecked"], json!([]));
    for command in ["verify -n a", "status", "snapshot -n a", "suggest -n a"] {
        cluster.read(&format!("{command} --as reader")).exits(0);
    }
}

#[test]
fn a_configuration_that_cannot_be_found_is_not_checked() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    assert_not_checked(&cluster.read(CHECK).exits(0), "config");
}

#[test]
fn scope_flags_choose_the_pods() {
    let cluster = Cluster::kueue();
    cluster.add_team("b");
    cluster.create_all(["default", "kube-system", "kueue-system"].map(|namespace| local_queue(namespace, "q", "main")));
    cluster.create_all(
        ["a", "b", "default", "kube-system", "kueue-system"]
            .map(|namespace| pod(namespace, "p").labelled("home", namespace)),
    );
    let scope = |flags: &str| {
        let output = cluster.run(&format!("check --queuelabel queue -o json {flags}")).exits(0);
        let names: Vec<_> = verdicts(&output).into_keys().collect();
        output.counts("total", names.len());
        names.join(" ")
    };
    assert_eq!(scope("-n a,b,a --namespace b"), "a/p b/p");
    assert_eq!(scope("-A"), "a/p b/p default/p");
    assert_eq!(scope("-A -l home!=a"), "b/p default/p");
    assert_eq!(scope("-n kube-system"), "kube-system/p");
    assert_eq!(scope(""), "default/p");
}

#[test]
fn a_pod_that_appears_after_the_check_is_left_alone() {
    let cluster = Cluster::kueue();
    let checked = cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    proxy.meddle(Request::is_dry_run, |client| {
        client.create(pod("a", "late"));
    });
    proxy.run(IMPORT).exits(0).counts("imported", 1);
    cluster.assert_imported(&checked);
    assert_eq!(cluster.pod("a", "late").label(MANAGED), None);
    assert_eq!(cluster.workloads().len(), 1);
}

/// Kueue before 0.16 applies the condition without force.
#[test]
fn an_older_kueue_can_say_that_imported_pods_are_no_longer_ready() {
    let api = Api::KueueV1beta1;
    let cluster = Cluster::holding(api, kueue_basics().into_iter().map(|object| api.convert(object)));
    let pods = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    let workload = cluster.workload_of(&pods[0]);
    let unready = json!({"apiVersion": workload["apiVersion"], "kind": "Workload", "metadata": {"name": workload.name()},
        "status": {"conditions": [condition("PodsReady", "False", "WaitForRecovery")]}});
    let apply =
        "apply --server-side --subresource status --field-manager kueue-job-controller-PodsReady -n a -f w.json";
    cluster.kubectl(apply).file("w.json", unready.to_string()).run().exits(0);
    let workload = cluster.reload(&workload);
    assert!(workload.is("Admitted") && !workload.is("PodsReady"));
}
