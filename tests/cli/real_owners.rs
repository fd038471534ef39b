//! Whole owners and hand-overs under the real controllers of Kueue and Kubernetes, and of JobSet and LeaderWorkerSet.
//!
//! Besides what `real_kueue` needs, these need `KUEUE_VERSION`. Some also need `JOBSET_CONTROLLER` or `LWS_CONTROLLER`, and
//! the upstream CRDs of the owners. `RECORD_TWINS` rewrites the record in `tests/owner-twins` instead of comparing with it.

use std::collections::BTreeSet;
use std::fs;

use crate::common::*;
use crate::real_kueue::{preview, usage};
use crate::support::controllers::{Kueue, is_gated, submitted};
use crate::support::operators::{Kubernetes, operator, pod_uids, settled_pods};
use crate::support::samples::{self, Sample, leader_worker_set, replicas};
use crate::whole::{TWINS, assert_same_offline, assert_undisturbed, assert_unmarked, essence, frameworks, gates};

const FULL_UNDO: &str = "undo -n a --yes -o json";

/// Kueue's webhook adds its own patch to each TrainJob.
fn as_submitted(object: Value) -> Value {
    object.merged(json!({"spec": {"runtimePatches": null}}))
}

/// A cluster with Kubernetes' controllers, and Kueue with every integration. The administrator is exempted.
struct Lab {
    kueue: Kueue,
    _kubernetes: Kubernetes,
    cluster: Cluster,
}

impl Lab {
    fn start() -> Self {
        Self::with(&[]).0
    }

    /// The Job controller starts after these samples are made, or it would make their pods itself.
    fn with(samples: &[Sample]) -> (Self, Vec<Value>) {
        let (cluster, release) = (Cluster::for_owners(Kueue::api()), Kueue::version());
        let frameworks = frameworks(&samples::all("a", &release));
        let kueue = Kueue::start(&cluster, &Vec::from_iter(frameworks.iter().map(String::as_str)), gates(&release));
        kueue.exempt();
        let objects = cluster.create_all(samples.iter().flat_map(Sample::objects).map(as_submitted));
        (Self { kueue, _kubernetes: Kubernetes::start(&cluster), cluster }, objects)
    }

    fn import(flags: &str) -> String {
        format!("{IMPORT} --kueue-version {} {flags}", Kueue::version())
    }

    /// Lets the controllers act, and asserts that the namespace has these very pods, and no others.
    #[track_caller]
    fn assert_kept(&self, uids: &BTreeSet<String>) {
        self.kueue.catch_up();
        // Kueue looks at the owners that serve a second after their last change.
        std::thread::sleep(std::time::Duration::from_secs(3));
        settled_pods(&self.cluster, "a", uids.len());
        assert_eq!(pod_uids(&self.cluster, "a"), *uids);
    }

    /// Deletes a pod, and sees its successors come through the queue. Gives the UIDs then.
    fn replace(&self, prefix: &str) -> BTreeSet<String> {
        let (cluster, pods) = (&self.cluster, self.cluster.list("Pod", "a"));
        let victim = pods.iter().find(|pod| pod.name().starts_with(prefix)).unwrap();
        cluster.delete(victim);
        let is_new = |pod: &Value| pod.name().starts_with(prefix) && pods.iter().all(|old| old.uid() != pod.uid());
        eventually("a successor", || cluster.list("Pod", "a").iter().any(is_new));
        for pod in settled_pods(cluster, "a", pods.len()).iter().filter(|pod| is_new(pod)) {
            assert_eq!((pod.label(MANAGED), pod.label(QUEUE_NAME)), (Some("true"), Some("q")));
            eventually("its Workload", || {
                cluster.list("Workload", "a").iter().any(|it| it.is_owned_by(pod) && it.is("Admitted"))
            });
        }
        pod_uids(cluster, "a")
    }

    /// Asserts that nothing of Kueue's or ours decides anything in the namespace any more.
    #[track_caller]
    fn assert_free(&self, uids: &BTreeSet<String>) {
        self.assert_kept(uids);
        eventually("the quota to be free", || usage(&self.cluster).is_empty());
        assert_eq!(self.cluster.list("Workload", "a"), [] as [Value; 0]);
        for kind in ["Pod", "Deployment", "ReplicaSet", "StatefulSet", "LeaderWorkerSet", "CronJob", "Job"] {
            for object in self.cluster.list(kind, "a") {
                let text = object.merged(json!({"metadata": {"managedFields": null}, "status": null})).to_string();
                for mark in ["pod-importer/", MANAGED, QUEUE_NAME, GROUP_NAME, "suspending-parent", "prebuilt"] {
                    assert!(
                        !text.contains(&format!("\"{mark}")) && !text.contains(&format!("{mark}\"")),
                        "{mark} is left in {text}"
                    );
                }
            }
        }
    }
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn each_kind_gets_the_workload_of_its_native_twins() {
    let (release, samples) = (Kueue::version(), samples::all("a", &Kueue::version()));
    let lab = Lab::with(&samples).0;
    let cluster = &lab.cluster;
    cluster.run(&Lab::import("--whole all")).exits(0);

    cluster.add_team("native");
    let mut lines = String::new();
    for (sample, Sample { before, owner, .. }) in samples.iter().zip(samples::all("native", &release)) {
        cluster.create_all(before);
        let twin = cluster.create(as_submitted(owner).labelled(QUEUE_NAME, "q").merged(json!({"status": null})));
        let is_admitted = |workload: &Value| workload.is_owned_by(&twin) && workload.is("Admitted");
        eventually(&format!("a twin {}", twin.kind()), || cluster.list("Workload", "native").iter().any(is_admitted));
        let theirs = essence(&cluster.workload_of(&twin));
        assert_eq!(essence(&cluster.workload_of(&cluster.reload(&sample.owner))), theirs, "{}", twin.kind());
        lines += &format!("{}\n", json!({"kind": twin.kind(), "workload": theirs}));
    }
    let file = repo(TWINS).join(format!("kueue-{release}.jsonl"));
    match std::env::var_os("RECORD_TWINS") {
        Some(_) => fs::write(file, lines).unwrap(),
        None => assert_eq!(fs::read_to_string(file).unwrap(), lines),
    }
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn each_kind_is_suspended_whole_resumed_and_finished() {
    let samples = samples::all("a", &Kueue::version());
    let lab = Lab::with(&samples).0;
    let cluster = &lab.cluster;
    cluster.run(&Lab::import("--whole all")).exits(0);
    for Sample { owner, suspend, success, .. } in &samples {
        let (owner, kind) = (cluster.reload(owner), owner.kind());
        let is_suspended = || cluster.reload(&owner).pointer(suspend) == Some(&json!(true));
        let workload = cluster.workload_of(&owner);
        cluster.patch(&workload, json!({"spec": {"active": false}}));
        eventually(&format!("the {kind} to be suspended"), is_suspended);
        // No operator runs to say that its pods have stopped.
        if kind != "Job" {
            let idle = json!({"state": null, "jobDeploymentStatus": "Suspended", "replicatedJobsStatus": null, "jobsStatus": null,
                "phase": "Suspended", "applicationState": {"state": "SUSPENDED"}, "conditions": []});
            cluster.set_status(&owner, idle);
        }
        eventually(&format!("the {kind} to give its quota back"), || !cluster.reload(&workload).is("QuotaReserved"));
        cluster.patch(&workload, json!({"spec": {"active": true}}));
        eventually(&format!("the {kind} to resume"), || !is_suspended());
        assert_eq!(cluster.workload_of(&owner).uid(), workload.uid(), "{kind}");
        match success {
            Value::Null => {
                drop(cluster.must("DELETE", &cluster.path(&owner), &json!({"propagationPolicy": "Background"})))
            }
            status => drop(cluster.set_status(&owner, status.clone())),
        }
    }
    eventually("all quota to be free", || usage(cluster).is_empty());
}

/// Kills the command after this many writes, again and again, until it gets to its end. Counts the kills.
fn with_kills(proxy: &Proxy, args: &str, writes: usize) -> usize {
    for kills in 0..100 {
        // A failed request may end a run too, and then the next carries on.
        if proxy.run_until_write(args, writes + kills).is_some_and(|output| output.status == Some(0)) {
            return kills;
        }
    }
    panic!("{}", proxy.run(args));
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER, KUEUE_VERSION and LWS_CONTROLLER"]
fn a_cluster_with_every_kind_survives_failing_requests_and_kills() {
    let samples = samples::all("a", &Kueue::version());
    let (lab, mut objects) = Lab::with(&samples);
    let cluster = &lab.cluster;
    let _operator = operator(cluster, &leader_worker_set("a"));
    objects.retain(|object| object.kind() != "CronJob");
    cluster.create_all([
        replicas("Deployment", "a", "web", 3),
        replicas("StatefulSet", "a", "db", 3),
        leader_worker_set("a"),
    ]);
    let pods = settled_pods(cluster, "a", samples.iter().map(Sample::pods).sum::<usize>() + 12).len();
    let (uids, import) = (pod_uids(cluster, "a"), Lab::import("--whole all --hand-over"));
    eventually("a check to pass", || cluster.run(&format!("{import} --dry-run")).status == Some(0));
    let preview = preview(&cluster.run(&format!("{import} --dry-run")));

    let proxy = Proxy::unguarded(cluster);
    let injected = fail_a_tenth(&proxy, 12);
    let mut kills = with_kills(&proxy, &import, 9);
    lab.assert_kept(&uids);
    eventually("Kueue's usage to equal the preview", || usage(cluster) == preview);
    let verify = cluster.run(VERIFY).exits(0).counts("alreadyImported", pods);
    assert_eq!(verify.json()["owners"].items().len(), samples.len() + 2);
    assert_undisturbed(cluster, &objects);

    kills += with_kills(&proxy, FULL_UNDO, 17);
    lab.assert_free(&uids);
    assert_undisturbed(cluster, &objects);
    assert_unmarked(cluster, &objects);
    println!("{pods} pods, {kills} kills, and {} of {} requests made to fail", lock(&injected), proxy.requests().len());
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn handed_over_owners_keep_their_pods_and_queue_the_next() {
    let lab = Lab::with(&[samples::cron_job("a")]).0;
    let cluster = &lab.cluster;
    cluster.create_all([
        replicas("Deployment", "a", "web", 3),
        replicas("StatefulSet", "a", "db", 3),
        replicas("ReplicaSet", "a", "solo", 2),
    ]);
    settled_pods(cluster, "a", 10);
    let mut uids = pod_uids(cluster, "a");
    cluster.run(&Lab::import("--jobs")).exits(0);
    cluster.run("hand-over -n a --yes").exits(0).says("4 hand-overs: 4 done");
    lab.assert_kept(&uids);

    for prefix in ["web", "db", "solo"] {
        assert_eq!(lab.replace(prefix).difference(&uids).count(), 1);
        uids = pod_uids(cluster, "a");
    }
    cluster.kubectl("-n a create job nightly-2 --from=cronjob/nightly").run().exits(0);
    settled_pods(cluster, "a", 11);
    assert!(cluster.workload_of(&cluster.get("Job", "a", "nightly-2")).is("Admitted"));
    eventually("the Workloads of the deleted pods to go", || cluster.list("Workload", "a").len() == 10);
    cluster.run(VERIFY).exits(0);

    // One more pod is held back when the undo comes.
    cluster.run("queue close main").exits(0);
    cluster.patch(&replicas("Deployment", "a", "web", 0), json!({"spec": {"replicas": 4}}));
    eventually("a pod to wait", || {
        cluster.list("Workload", "a").len() == 11 && cluster.list("Pod", "a").iter().any(is_gated)
    });
    uids = pod_uids(cluster, "a");
    cluster.run(FULL_UNDO).exits(0).counts("undone", 12);
    lab.assert_free(&uids);
}

/// Imports a running owner that serves, has one of its pods replaced, evicts it, and undoes all that.
fn serve(lab: &Lab, owner: Value, pods: usize) {
    let (cluster, prefix) = (&lab.cluster, format!("{}-0", owner.name()));
    cluster.create(owner.clone());
    settled_pods(cluster, "a", pods);
    let (uids, import) = (pod_uids(cluster, "a"), Lab::import(&format!("--whole {}", owner.kind())));
    eventually("a check to pass", || cluster.run(&format!("{import} --dry-run")).status == Some(0));
    let check = import.replace(IMPORT, CHECK);
    assert_same_offline(cluster, &check);
    let preview = preview(&cluster.run(&import).exits(0).counts("imported", pods));
    lab.assert_kept(&uids);
    assert_same_offline(cluster, &check);
    assert_same_offline(cluster, VERIFY);
    let ours = cluster.list("Workload", "a");

    // An edit that goes through Kueue's webhook finds nothing to add to the templates.
    cluster
        .kubectl(&format!(
            "-n a annotate {} {} seen=yes --as=user --as-group=system:masters",
            owner.kind(),
            owner.name()
        ))
        .run()
        .exits(0);
    lab.assert_kept(&uids);

    lab.replace(&prefix);
    cluster.run(VERIFY).exits(0).counts("alreadyImported", pods);
    let before = pod_uids(cluster, "a");
    cluster.patch(&ours[0], json!({"spec": {"active": false}}));
    eventually("the group to wait", || {
        !cluster.reload(&ours[0]).is("QuotaReserved") && cluster.list("Pod", "a").iter().any(is_gated)
    });
    cluster.patch(&ours[0], json!({"spec": {"active": true}}));
    settled_pods(cluster, "a", pods);
    let uids = pod_uids(cluster, "a");
    assert_eq!(before.difference(&uids).count(), pods / ours.len());
    eventually("Kueue's usage to equal the preview", || usage(cluster) == preview);

    cluster.add_team("native");
    cluster.create(owner.with("/metadata/namespace", "native").labelled(QUEUE_NAME, "q"));
    settled_pods(cluster, "native", pods);
    for (ours, theirs) in ours.iter().zip(cluster.list("Workload", "native")) {
        let charge = |workload: &Value| {
            let sets = essence(workload)["podSets"].take();
            Vec::from_iter(
                sets.items().iter().map(|set| ["count", "flavors", "resourceUsage"].map(|key| set[key].clone())),
            )
        };
        assert_eq!(charge(ours), charge(&theirs));
        cluster.patch(&theirs, json!({"spec": {"active": false}}));
    }

    cluster.run(FULL_UNDO).exits(0).counts("undone", pods);
    lab.assert_free(&uids);
    cluster.run(&import).exits(0).counts("imported", pods);
    lab.assert_kept(&uids);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn a_whole_stateful_set_behaves_as_native_work() {
    serve(&Lab::start(), replicas("StatefulSet", "a", "db", 3), 3);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER, KUEUE_VERSION and LWS_CONTROLLER"]
fn a_whole_leader_worker_set_behaves_as_native_work() {
    let lab = Lab::start();
    let _operator = operator(&lab.cluster, &leader_worker_set("a"));
    serve(&lab, leader_worker_set("a"), 6);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER, KUEUE_VERSION and LWS_CONTROLLER"]
fn a_leader_worker_set_that_is_left_half_way_and_edited_is_undone() {
    let lab = Lab::start();
    let (cluster, owner) = (&lab.cluster, leader_worker_set("a"));
    let _operator = operator(cluster, &owner);
    let owner = cluster.create(owner);
    settled_pods(cluster, "a", 6);
    let (uids, import) = (pod_uids(cluster, "a"), Lab::import("--whole leaderworkerset"));
    eventually("a check to pass", || cluster.run(&format!("{import} --dry-run")).status == Some(0));
    let proxy = Proxy::unguarded(cluster);
    proxy.fail(403, |request| {
        request.is_write() && request.json().pointer("/metadata/ownerReferences").is_some() && request.method == "PATCH"
    });
    proxy.run(&import).exits(3).counts("imported", 6);
    let theirs = json!({"rolloutStrategy": {"rollingUpdateConfiguration": {"maxUnavailable": 2}}});
    cluster.patch(&owner, json!({"spec": theirs}));
    cluster.run(FULL_UNDO).exits(0).counts("undone", 6);
    // Kueue tries a create that has failed again and again, ever more slowly.
    std::thread::sleep(std::time::Duration::from_secs(30));
    lab.assert_free(&uids);
    assert_eq!(
        cluster.reload(&owner)["spec"]["rolloutStrategy"],
        owner["spec"].clone().merged(theirs)["rolloutStrategy"]
    );
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER, KUEUE_VERSION and JOBSET_CONTROLLER"]
fn a_job_set_is_preempted_whole_resumes_and_finishes() {
    let lab = Lab::start();
    let (cluster, owner) = (&lab.cluster, samples::job_set("a").owner.merged(json!({"status": null})));
    let _operator = operator(cluster, &owner);
    let queue = cluster_queue_with("main", json!({"cpu": "9", "memory": "1Ti", GPU: "4"}))
        .with("/spec/preemption/withinClusterQueue", "LowerPriority");
    cluster.patch(&queue, json!({"spec": queue["spec"]}));
    let owner = cluster.create(owner);
    settled_pods(cluster, "a", 5);
    let (uids, import) = (pod_uids(cluster, "a"), Lab::import("--whole jobset"));
    eventually("the JobSet to be ready", || {
        cluster.run(&format!("{import} --dry-run")).json()["summary"]["importable"] == 5
    });
    cluster.run(&import).exits(0);
    lab.assert_kept(&uids);
    cluster.run(FULL_UNDO).exits(0);
    lab.assert_free(&uids);
    cluster.run(&import).exits(0);

    cluster.create(priority_class("WorkloadPriorityClass", "urgent", 900));
    let urgent = pod("a", "urgent").labelled(PRIORITY_CLASS, "urgent").with("/spec/nodeSelector/gpu", "h100");
    let urgent = cluster.create(submitted(urgent));
    settled_pods(cluster, "a", 1);
    assert_eq!(cluster.reload(&owner)["spec"]["suspend"], true);
    cluster.delete(&urgent);
    for pod in settled_pods(cluster, "a", 5) {
        cluster.set_status(&pod, json!({"phase": "Succeeded"}));
    }
    eventually("the JobSet to free its quota", || {
        cluster.workload_of(&owner).is("Finished") && usage(cluster).is_empty()
    });
}
