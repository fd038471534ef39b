//! Hand-overs under Kubernetes' own controllers, which replace a pod at the least mistake. Kueue's does not run.

use std::collections::BTreeSet;

use crate::common::*;
use crate::scope::OPT_OUT;
use crate::support::controllers::is_gated;
use crate::support::operators::{Kubernetes, pod_uids, settled_pods};
use crate::support::samples::{self, SECRET, replicas};
use crate::whole::{OWNER_RUN, assert_same_offline};

const HAND_OVER: &str = "hand-over -n a --yes -o json";
const RECORD: &str = "pod-importer/hand-over";

struct Scene {
    _kubernetes: Kubernetes,
    cluster: Cluster,
}

/// The owners of one namespace, as they were before any run.
struct Running {
    namespace: String,
    owners: Vec<Value>,
    uids: BTreeSet<String>,
}

impl Scene {
    fn start() -> Self {
        let cluster = Cluster::private(Api::Kueue, &[]);
        let frameworks = json!({"integrations": {"frameworks": ["pod", "batch/job", "statefulset"]}});
        cluster.create_all(kueue_with([config_map(&configuration(frameworks)), manager("0.19.2")]));
        Self { _kubernetes: Kubernetes::start(&cluster), cluster }
    }

    fn run(&self, owners: impl IntoIterator<Item = Value>) -> Running {
        let owners = self.cluster.create_all(owners);
        let (namespace, pods) =
            (owners[0].namespace(), owners.iter().filter_map(|owner| owner["spec"]["replicas"].as_u64()));
        settled_pods(&self.cluster, namespace, pods.sum::<u64>() as usize);
        Running { namespace: namespace.into(), uids: pod_uids(&self.cluster, namespace), owners }
    }

    /// Asserts that the controllers find nothing to replace, and have replaced nothing.
    #[track_caller]
    fn assert_kept(&self, running: &Running) {
        settled_pods(&self.cluster, &running.namespace, running.uids.len());
        assert_eq!(pod_uids(&self.cluster, &running.namespace), running.uids);
        let made = self.cluster.list("ReplicaSet", &running.namespace).len();
        assert_eq!(made, running.owners.iter().filter(|owner| owner.kind() != "StatefulSet").count());
    }

    #[track_caller]
    fn assert_handed_over(&self, running: &Running) {
        self.assert_kept(running);
        for before in &running.owners {
            let expected =
                before["spec"].clone().merged(json!({"template": {"metadata": {"labels": {QUEUE_NAME: "q"}}}}));
            assert_eq!(self.cluster.reload(before)["spec"], expected);
        }
    }

    #[track_caller]
    fn assert_taken_back(&self, running: &Running) {
        self.assert_kept(running);
        for before in &running.owners {
            assert_eq!(self.cluster.reload(before)["spec"], before["spec"]);
        }
        for kind in ["Pod", "Deployment", "ReplicaSet", "StatefulSet", "Workload"] {
            for object in self.cluster.list(kind, &running.namespace) {
                let marks = json!([object["metadata"]["labels"], object["metadata"]["annotations"]]).to_string();
                assert!(
                    !marks.contains("pod-importer/") && !marks.contains("kueue.x-k8s.io/"),
                    "{kind} {}: {marks}",
                    object.name()
                );
            }
        }
    }
}

fn web(namespace: &str) -> Value {
    replicas("Deployment", namespace, "web", 2)
}

fn db(namespace: &str) -> Value {
    replicas("StatefulSet", namespace, "db", 2)
}

#[test]
fn templates_get_the_queue_and_every_pod_stays() {
    let scene = Scene::start();
    let cluster = &scene.cluster;
    let careful = db("a").with("/spec/updateStrategy/rollingUpdate/partition", 1);
    let running = scene.run([web("a"), careful, replicas("ReplicaSet", "a", "solo", 1)]);
    let check = cluster.read(CHECK).exits(0);
    assert!(check.group("ReplacementsEscape")["hint"].text().starts_with("pass --hand-over"));

    let snapshot = cluster.read("snapshot -n a").never_says(SECRET).stdout;
    let plan =
        Importer::new(&format!("{CHECK} --hand-over --strict -f s.json")).file("s.json", snapshot).run().exits(0);
    assert_eq!(plan.json()["handOvers"], cluster.read(&format!("{CHECK} --hand-over")).json()["handOvers"]);
    let import = cluster.importer("import --plan plan.json").file("plan.json", &plan.stdout);
    import
        .run_on_terminal("y\n")
        .exits(0)
        .says("Import 5 pods into Kueue, and hand over 3 owners?")
        .says("3 hand-overs: 3 done");
    scene.assert_handed_over(&running);
    cluster.read(VERIFY).exits(0).counts("alreadyImported", 5);
    cluster.read("hand-over -n a --yes").exits(0).says("3 hand-overs: 3 already done");

    cluster.run(UNDO).exits(0).counts("undone", 5);
    scene.assert_taken_back(&running);
}

#[test]
fn a_later_hand_over_is_planned_consented_to_and_undone_by_itself() {
    let scene = Scene::start();
    let (cluster, running) = (&scene.cluster, scene.run([web("a"), db("a")]));
    cluster.run(IMPORT).exits(0);
    cluster.read("hand-over -n a").exits(0).says("Deployment a/web").says("pass --yes");
    let plan = cluster.read("hand-over -n a -l app=web -o json").exits(0).stdout;
    let first = cluster
        .importer("hand-over --plan p.json --yes -o json")
        .file("p.json", plan)
        .run()
        .exits(0)
        .reports("NotInPlan");
    assert_eq!(cluster.reload(&running.owners[1]).annotation(RECORD), None);
    let second = cluster.run(HAND_OVER).exits(0);
    scene.assert_handed_over(&running);

    cluster.run(&format!("{UNDO} --run {}", first.run_id())).exits(0).counts("total", 0);
    assert_eq!(
        running.owners.iter().map(|owner| cluster.reload(owner).annotation(RECORD).is_some()).collect::<Vec<_>>(),
        [false, true]
    );
    cluster.run(&format!("{UNDO} --run {}", second.run_id())).exits(0);
    cluster.read(VERIFY).exits(0).counts("alreadyImported", 4);
    cluster.run(UNDO).exits(0);
    scene.assert_taken_back(&running);
}

#[test]
fn a_cron_job_labels_its_next_jobs() {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([config_map(&configuration(json!({})))]));
    let objects = cluster.create_all(samples::cron_job("a").objects());
    cluster.create(priority_class("WorkloadPriorityClass", "low", 1));
    cluster.run(&format!("{IMPORT} --whole cronjob --add-labels {PRIORITY_CLASS}=low")).exits(0);
    cluster.run(HAND_OVER).exits(0);
    assert_eq!(
        cluster.reload(&objects[0])["spec"]["jobTemplate"]["metadata"]["labels"],
        json!({QUEUE_NAME: "q", PRIORITY_CLASS: "low"})
    );
    cluster.run(UNDO).exits(0);
    cluster.assert_restored(&objects[1..]);
    assert_eq!(cluster.reload(&objects[0])["spec"], objects[0]["spec"]);
}

#[test]
fn a_killed_hand_over_shows_in_verify_and_is_finished_by_its_hint() {
    let scene = Scene::start();
    let cluster = &scene.cluster;
    let imported = |namespace: &str| {
        let running = scene.run([web(namespace), db(namespace)]);
        cluster.run(&format!("{IMPORT} -n {namespace}").replace("-n a ", "")).exits(0);
        running
    };
    let held = std::cell::Cell::new(0);
    kill_after_each_write(cluster, "hand-over --yes -c 1", imported, |namespace, running| {
        let verify = cluster.run(&format!("verify -n {namespace} -o json"));
        let is_held =
            |owner: &Value| owner["spec"]["paused"] == true || owner["spec"]["updateStrategy"]["type"] == "OnDelete";
        let on_hold = running.owners.iter().any(|owner| is_held(&cluster.reload(owner)));
        held.set(held.get() + usize::from(on_hold));
        let verify = verify.exits(on_hold.into());
        let finish =
            if on_hold { hinted(&verify, "HandOverUnfinished") } else { format!("importer hand-over -n {namespace}") };
        paste(cluster, &format!("{finish} --yes")).exits(0);
        scene.assert_handed_over(&running);
    });
    assert!(held.get() >= 6);
}

#[test]
fn a_killed_hand_over_is_undone_and_a_killed_undo_finished() {
    let scene = Scene::start();
    let cluster = &scene.cluster;
    let after = |flags: &'static str| {
        let scene = &scene;
        move |namespace: &str| {
            let running =
                scene.run([replicas("Deployment", namespace, "web", 1), replicas("StatefulSet", namespace, "db", 1)]);
            cluster.run(&format!("import -n {namespace} --queuelabel queue --yes {flags}")).exits(0);
            running
        }
    };
    let undo = |namespace: &str, running: Running| {
        cluster.run(&format!("undo -n {namespace} --yes --wait 100ms")).exits(0);
        scene.assert_taken_back(&running);
    };
    kill_after_each_write(cluster, "hand-over --yes -c 1", after(""), undo);
    kill_after_each_write(cluster, "undo --yes --wait 100ms -c 1", after("--hand-over"), undo);
}

/// Plays Kueue for a pod that comes from a labelled template.
fn queue_natively(cluster: &Cluster, pod: &Value) {
    let marks = json!({"labels": {MANAGED: "true"}, "annotations": {ROLE_HASH: "abc"}, "finalizers": [MANAGED]});
    let pod = cluster.patch(pod, json!({"metadata": marks}));
    let own = workload("native", &pod).merged(json!({"metadata": {"finalizers": [IN_USE]}}));
    cluster.create(own.with("/status", admitted(json!({"cpu": "500m", "memory": "1Gi"}))));
}

#[test]
fn an_undo_also_frees_what_kueue_has_queued_since() {
    let scene = Scene::start();
    let cluster = &scene.cluster;
    let replaced = |namespace: &str| {
        let mut running = scene.run([replicas("ReplicaSet", namespace, "solo", 1)]);
        cluster.run(&format!("import -n {namespace} --queuelabel queue --yes --hand-over")).exits(0);
        cluster.delete(&cluster.list("Pod", namespace)[0]);
        queue_natively(cluster, &settled_pods(cluster, namespace, 1)[0]);
        eventually("the old Workload to go", || cluster.list("Workload", namespace).len() == 1);
        running.uids = pod_uids(cluster, namespace);
        running
    };
    kill_after_each_write(cluster, "undo --yes --wait 100ms", replaced, |namespace, running| {
        Proxy::new(cluster).run(&format!("undo -n {namespace} --yes --wait 100ms")).exits(0);
        scene.assert_taken_back(&running);
        assert!(
            cluster.list("Pod", namespace).iter().all(|pod| pod["metadata"]["finalizers"].is_null() && !is_gated(pod))
        );
    });
}

#[test]
fn a_whole_stateful_set_is_imported_and_undone_whatever_write_is_the_last() {
    let scene = Scene::start();
    let cluster = &scene.cluster;
    let (import, undo) = ("import --queuelabel queue --whole statefulset --yes", "undo --yes --wait 100ms");
    let finish = |args: &str, namespace: &str| Proxy::new(cluster).run(&format!("{args} -n {namespace}")).exits(0);
    kill_after_each_write(
        cluster,
        import,
        |namespace| scene.run([db(namespace)]),
        |namespace, running| {
            let is_complete = cluster.run(&format!("verify -n {namespace}")).status == Some(0);
            assert_eq!(is_complete, !finish(import, namespace).mentions("To take it back"));
            scene.assert_kept(&running);
            let ([workload], set) = (
                <[Value; 1]>::try_from(cluster.list("Workload", namespace)).unwrap(),
                cluster.reload(&running.owners[0]),
            );
            assert_eq!(
                (set.label(QUEUE_NAME), workload.label(RUN), workload.label(OWNER_RUN).is_some()),
                (Some("q"), None, true)
            );
            for pod in cluster.list("Pod", namespace) {
                assert_eq!((pod.label(MANAGED), pod.label(GROUP_NAME)), (Some("true"), Some(workload.name())));
                // The first release leaves a pod alone if its record has another version.
                assert!(pod.annotation(PREVIOUS).unwrap().starts_with(r#"{"version":2,"#));
            }
        },
    );
    let imported = |namespace: &str| {
        let running = scene.run([db(namespace)]);
        finish(import, namespace).says("ScalesOnlyFromZero").says("1 whole owner: 1 imported");
        running
    };
    kill_after_each_write(cluster, undo, imported, |namespace, running| {
        finish(undo, namespace);
        scene.assert_taken_back(&running);
    });
}

#[test]
fn a_change_of_the_source_that_is_made_as_printed_restarts_nothing() {
    let scene = Scene::start();
    let cluster = &scene.cluster;
    let tracked = |owner: Value| {
        owner.merged(json!({"metadata": {"uid": null}})).annotated("argocd.argoproj.io/tracking-id", "app")
    };
    let sources = [tracked(web("a")), tracked(db("a"))];
    let sync = |source: &Value, how: &str| {
        cluster.kubectl(&format!("apply -f - {how}")).stdin(source.to_string()).run().exits(0)
    };
    let ways = ["", "--server-side --field-manager=argocd-controller"];
    for (source, how) in sources.iter().zip(ways) {
        sync(source, how);
    }
    settled_pods(cluster, "a", 4);
    let running = Running {
        namespace: "a".into(),
        owners: sources.iter().map(|source| cluster.reload(source)).collect(),
        uids: pod_uids(cluster, "a"),
    };

    let import = cluster.run(&format!("{IMPORT} --hand-over")).exits(0);
    for ((source, how), advice) in sources.iter().zip(ways).zip(import.groups("SourceNeedsChange")) {
        sync(source, how);
        scene.assert_handed_over(&running);
        let lines = Vec::from_iter(advice["remedies"].items().iter().map(Object::text)).join("\n");
        sync(&source.clone().merged(documents(&lines).remove(0)), how);
        scene.assert_handed_over(&running);
    }

    assert_eq!(cluster.read(UNDO).exits(1).groups("SyncMayInterfere").len(), 2);
    cluster.run(&format!("{UNDO} --allow SyncMayInterfere")).exits(0).says("remove this from its source");
    for (source, how) in sources.iter().zip(ways) {
        sync(source, how);
    }
    scene.assert_taken_back(&running);
}

#[test]
fn a_rollout_that_someone_starts_during_the_hold_is_theirs() {
    let scene = Scene::start();
    let (cluster, running) = (&scene.cluster, scene.run([web("a"), db("a")]));
    cluster.run(IMPORT).exits(0);
    for (owner, plural) in running.owners.iter().zip(["deployment", "statefulset"]) {
        let args = format!("{HAND_OVER} -l app={}", owner.name());
        assert!(Proxy::new(cluster).run_until_write(&args, 2).is_none());
        cluster
            .kubectl(&format!("-n a set image {plural}/{} main=registry.example/trainer:2", owner.name()))
            .run()
            .exits(0);
        cluster.run(&args).exits(0);
    }
    let is_new = |pod: &Value| {
        pod["spec"]["containers"][0]["image"].text().ends_with(":2") && pod.label(QUEUE_NAME) == Some("q")
    };
    eventually("both rollouts", || settled_pods(cluster, "a", 4).iter().all(is_new));
}

#[test]
fn a_hold_that_someone_lifts_is_put_back_and_their_setting_kept() {
    let scene = Scene::start();
    let (cluster, mut running) = (&scene.cluster, scene.run([db("a")]));
    cluster.run(IMPORT).exits(0);
    assert!(Proxy::new(cluster).run_until_write(HAND_OVER, 2).is_none());
    let theirs = json!({"spec": {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 2}}}});
    cluster.patch(&running.owners[0], theirs.clone());
    cluster.run(HAND_OVER).exits(0);
    running.owners[0] = running.owners[0].clone().merged(theirs);
    scene.assert_handed_over(&running);
    let status = cluster.reload(&running.owners[0])["status"].take();
    assert_eq!(status["currentRevision"], status["updateRevision"]);

    // Below a partition, an unready pod would be replaced from the template that the undo was to restore.
    cluster.set_status(&cluster.pod("a", "db-1"), json!({"conditions": [condition("Ready", "False", "Failing")]}));
    eventually("the pod to be counted", || cluster.reload(&running.owners[0])["status"]["readyReplicas"] == 1);
    cluster.run(UNDO).exits(1).reports("RolloutInProgress").says("all its pods are Ready");
}

/// Leaves a Deployment on hold with no pod, and asserts that `finish` hands it over.
fn assert_podless_owner_is_finished(finish: impl Fn(&Cluster)) {
    let scene = Scene::start();
    let (cluster, running) = (&scene.cluster, scene.run([web("a")]));
    cluster.run(IMPORT).exits(0);
    assert!(Proxy::new(cluster).run_until_write(HAND_OVER, 1).is_none());
    cluster.patch(&running.owners[0], json!({"spec": {"replicas": 0}}));
    eventually("the Workloads to go with the pods", || cluster.workloads().is_empty());
    finish(cluster);
    let spec = cluster.reload(&running.owners[0])["spec"].take();
    assert_eq!((&spec["paused"], spec["template"].label(QUEUE_NAME)), (&Value::Null, Some("q")));
}

#[test]
fn an_owner_on_hold_is_found_even_if_it_has_no_pod() {
    assert_podless_owner_is_finished(|cluster| {
        paste(cluster, &format!("{} --yes", hinted(&cluster.run(VERIFY).exits(1), "HandOverUnfinished"))).exits(0);
    });
}

#[test]
fn a_plan_reaches_an_owner_in_a_namespace_where_it_has_no_pod() {
    assert_podless_owner_is_finished(|cluster| {
        let plan = cluster.read("hand-over -n a -o json").exits(0).stdout;
        cluster.importer("hand-over --plan p.json --yes").file("p.json", plan).run().exits(0);
    });
}

#[test]
fn the_pods_of_a_whole_owner_that_has_lost_its_record_stay_in_the_queue() {
    let scene = Scene::start();
    let (cluster, running) = (&scene.cluster, scene.run([db("a")]));
    assert_same_offline(cluster, &format!("{CHECK} --whole statefulset"));
    cluster.run(&format!("{IMPORT} --whole statefulset")).exits(0);
    assert_same_offline(cluster, &format!("{CHECK} --whole statefulset"));
    cluster.patch(&running.owners[0], json!({"metadata": {"annotations": {RECORD: null}}}));
    for pod in cluster.list("Pod", "a") {
        cluster.patch(&pod, json!({"metadata": {"annotations": {PREVIOUS: null}}}));
    }
    cluster.run(UNDO).counts("failed", 2).reports("OwnerQueued");
    cluster.run(VERIFY).exits(0).counts("alreadyImported", 2);
}

#[test]
fn an_owner_is_handed_over_only_with_all_its_pods_and_never_against_its_will() {
    let scene = Scene::start();
    let (cluster, running) = (&scene.cluster, scene.run([web("a")]));
    let (owner, import) = (&running.owners[0], format!("{IMPORT} --hand-over"));
    let assert_skipped = |output: Output, code: &str| {
        assert_eq!(output.exits(0).json()["handOvers"][0]["code"], code);
        assert_eq!(cluster.reload(owner)["spec"], owner["spec"]);
    };
    let pod = cluster.list("Pod", "a").remove(0);
    cluster.read(&format!("{import} --for pod/{}", pod.name())).exits(1).says("pass --for deployment/web");
    assert_skipped(cluster.run(&format!("{import} --limit 1")).counts("imported", 1), "BeyondLimit");

    let opt_out = |value: Value| json!({"metadata": {"annotations": {OPT_OUT: value}}});
    let other = cluster.list("Pod", "a").into_iter().find(|pod| pod.label(MANAGED).is_none()).unwrap();
    cluster.patch(&other, opt_out("true".into()));
    assert_skipped(cluster.run(&import), "OptedOut");
    assert_skipped(cluster.run(HAND_OVER), "OptedOut");
    cluster.patch(&other, opt_out(Value::Null));

    cluster.run(&format!("{import} --limit 1 --for deploy/web")).exits(0).counts("imported", 1);
    scene.assert_handed_over(&running);
    cluster.run(&format!("{UNDO} --for deploy/web")).exits(0).counts("undone", 2);
    scene.assert_taken_back(&running);

    // The owner is read again before it is changed.
    let proxy = Proxy::new(cluster);
    let is_arming = |request: &Request| request.writes("pods") && !request.is_dry_run();
    proxy.meddle(is_arming, move |client| drop(client.patch(&web("a"), opt_out("true".into()))));
    assert_skipped(proxy.run(&import), "OptedOut");
    let in_template = check_with(json!({"spec": {"template": opt_out("true".into())}}), [], "").exits(0);
    assert_eq!(in_template.json()["handOvers"][0]["code"], "OptedOut");
}

/// A check, from files, of a Deployment with two running pods.
fn check_with(owner: Value, others: impl IntoIterator<Item = Value>, flags: &str) -> Output {
    let owner = web("a").with("/status", json!({"replicas": 2, "updatedReplicas": 2})).merged(owner);
    let set = app("ReplicaSet", "a", "web-1").owned_by(&owner);
    let objects = [config_map(&configuration(json!({}))), manager("0.19.2"), owner, set.clone()]
        .into_iter()
        .chain(pods_of(&set, 2));
    offline(&format!("{CHECK} --hand-over {flags}"), &overlay(kueue_with(objects), others)).run()
}

#[test]
fn what_would_restart_or_strand_pods_is_refused() {
    let running =
        |frameworks: Value| vec![config_map(&configuration(json!({"integrations": {"frameworks": frameworks}})))];
    let with_gitops = json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "web"},
        "managedFields": [{"operation": "Apply", "fieldsV1": {"f:spec": {"f:paused": {}}}}]});
    let unwatched = json!({"managedJobsNamespaceSelector": {"matchLabels": {"queued": "yes"}}});
    for (change, others, code) in [
        (json!({"status": {"updatedReplicas": 1}}), vec![], "RolloutInProgress"),
        (json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 1}}), vec![], "RolloutInProgress"),
        (json!({"spec": {"template": {"metadata": {"labels": {QUEUE_NAME: "other"}}}}}), vec![], "QueueConflict"),
        (json!({"metadata": with_gitops}), vec![], "SyncMayInterfere"),
        (json!({"metadata": {"annotations": {RECORD: "{"}}}), vec![], "Unsupported"),
        (json!({"metadata": {"annotations": {RECORD: r#"{"version":2}"#}}}), vec![], "Unsupported"),
        (json!({}), running(json!(["batch/job"])), "IntegrationOff"),
        (json!({}), running(json!(["deployment"])), "Unsupported"),
        (json!({}), vec![config_map(&configuration(unwatched))], "Unsupported"),
    ] {
        let check = check_with(change.clone(), others, "--allow NamespaceNotSelected").exits(1).counts("importable", 2);
        assert_eq!(check.json()["handOvers"][0]["code"], code, "{change}");
    }
    let operated = json!({"metadata": web("a").owned_by(&object("JobSet", "a", "operator"))["metadata"]});
    assert_eq!(check_with(operated, [], "").exits(0).reports("ReplacementsEscape").json()["handOvers"], json!([]));
}

#[test]
fn a_pod_that_would_wait_for_quota_is_foretold() {
    let warning = |cpu: &str, strategy: &str| {
        let queue = cluster_queue_with("main", json!({"cpu": cpu, "memory": "1Ti"}));
        let check = check_with(json!({"spec": {"strategy": {"type": strategy}}}), [queue], "").exits(0);
        check.groups("ReplacementWouldWait").first().map(|group| group["message"].text().to_owned()).unwrap_or_default()
    };
    assert_eq!([warning("3", "RollingUpdate"), warning("2", "Recreate")], ["", ""]);
    assert!(
        warning("2500m", "RollingUpdate").starts_with("the extra pods of a rollout of Deployment a/web would wait")
    );
    assert!(warning("1500m", "Recreate").ends_with("ClusterQueue main is 500m cpu short on flavor h100"));
}
