//! Releasing what Kueue's real controller admitted. These need what `real_owners` needs.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::common::*;
use crate::real_kueue::usage;
use crate::release::{PARENT, TOPOLOGY_GATE};
use crate::support::controllers::{Kueue, framework, is_gated, submitted};
use crate::support::operators::{Kubernetes, operator, pod_uids, settled_pods};
use crate::support::racks::{host, topologies};
use crate::support::samples::{self, Sample, leader_worker_set, replicas};
use crate::topology::install;
use crate::whole::{assert_undisturbed, frameworks, gates};

const RELEASE: &str = "release -n a --yes --wait 2s -o json";

fn queued(owner: Value) -> Value {
    owner.labelled(QUEUE_NAME, "q").merged(json!({"status": null, "spec": {"runtimePatches": null}}))
}

/// Has Kueue start the owner, and then plays its operator. KubeRay copies an owner's labels to its cluster, and a TrainJob's
/// JobSet gets those in its spec, where older releases of Kueue put the queue's name.
fn submit(cluster: &Cluster, sample: &Sample) -> Vec<Value> {
    cluster.create_all(sample.before.clone());
    let owner = cluster.create(queued(sample.owner.clone()));
    eventually(&format!("the {} to start", owner.kind()), || {
        cluster.list("Workload", "a").iter().any(|it| it.is_owned_by(&owner) && it.is("Admitted"))
            && cluster.reload(&owner).pointer(sample.suspend) != Some(&json!(true))
    });
    let owner = cluster.set_status(&owner, sample.owner["status"].clone());
    let passes_on = owner["spec"]["labels"][QUEUE_NAME].is_string();
    let copied = |part: &Value| match part.kind() {
        "RayCluster" => part.clone().labelled(QUEUE_NAME, "q"),
        "JobSet" if passes_on => part.clone().labelled(QUEUE_NAME, "q"),
        _ => part.clone(),
    };
    [vec![owner], cluster.create_all(sample.parts.iter().map(copied))].concat()
}

fn group(size: usize) -> impl Iterator<Item = Value> {
    let on_h100 = |pod: Value| submitted(pod).with("/spec/nodeSelector/gpu", "h100");
    (0..size).map(move |index| on_h100(member("a", &format!("m{index}"), "g", size)))
}

/// Sees the release refused with nothing written, and has the administrator paste the exemption that it prints.
fn clear_the_way(cluster: &Cluster) {
    let proxy = Proxy::unguarded(cluster);
    let refused = proxy.run(RELEASE).exits(1);
    assert_eq!(proxy.writes().len(), 0);
    for problem in refused.groups("WebhookRefuses") {
        let exemption = problem["remedies"].items().iter().find(|line| line.text().starts_with("kubectl patch"));
        paste(cluster, exemption.unwrap_or_else(|| panic!("{refused}")).text()).exits(0);
    }
    within(Duration::from_secs(30), "the exemption", || cluster.run(&format!("{RELEASE} --dry-run")).status == Some(0));
}

/// Kills the release after this many writes, then after twice as many, and so on until it gets to its end. Counts the kills.
fn with_kills(proxy: &Proxy, step: usize) -> usize {
    for kills in 0..30 {
        // A failed request may end a run too, and then the next carries on.
        match proxy.run_until_write(RELEASE, step * (kills + 1)) {
            Some(output) if output.status == Some(0) => return kills,
            Some(output) => {
                eprintln!("ended with {}{}", output.stdout.split("\"quota\"").next().unwrap(), output.stderr)
            }
            None => eprintln!("killed after {} writes in all", proxy.writes().len()),
        }
    }
    panic!("the release never gets to its end");
}

/// Asserts that the namespace has these very pods, and that nothing in it is of any concern to Kueue.
#[track_caller]
fn assert_free(cluster: &Cluster, kueue: &Kueue, uids: &BTreeSet<String>, kinds: &[&str]) {
    kueue.catch_up();
    // Kueue looks at the owners that serve a second after their last change.
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(pod_uids(cluster, "a"), *uids);
    assert_eq!(cluster.list("Workload", "a"), [] as [Value; 0]);
    settled_pods(cluster, "a", uids.len());
    eventually("the quota to be free", || usage(cluster).is_empty());
    for object in kinds.iter().chain(&["Pod"]).flat_map(|kind| cluster.list(kind, "a")) {
        let unread = json!({"metadata": {"managedFields": null}, "spec": {"labels": null}, "status": null});
        let text = object.merged(unread).to_string();
        for mark in ["pod-importer/", MANAGED, QUEUE_NAME, GROUP_NAME, PARENT] {
            assert!(!text.contains(&format!("\"{mark}")), "{mark} is left in {text}");
        }
    }
}

/// Deletes a pod, and sees its successors start without Kueue.
fn replace(cluster: &Cluster, prefix: &str) {
    let before = cluster.list("Pod", "a");
    let victim = before.iter().find(|pod| pod.name().starts_with(prefix)).unwrap();
    cluster.delete(victim);
    eventually("the pod to go", || cluster.list("Pod", "a").iter().all(|pod| pod.uid() != victim.uid()));
    assert!(settled_pods(cluster, "a", before.len()).iter().all(|pod| pod.label(MANAGED).is_none()));
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn every_kind_that_kueue_admitted_survives_failing_requests_and_kills() {
    let (cluster, release) = (&Cluster::for_owners(Kueue::api()), Kueue::version());
    let samples = samples::all("a", &release);
    let frameworks = frameworks(&samples);
    let kueue = Kueue::start(cluster, &Vec::from_iter(frameworks.iter().map(String::as_str)), gates(&release));
    let objects: Vec<Value> = samples.iter().flat_map(|sample| submit(cluster, sample)).collect();
    let _kubernetes = Kubernetes::start(cluster);
    let by_template = replicas("Deployment", "a", "api", 2)
        .merged(json!({"spec": {"template": {"metadata": {"labels": {QUEUE_NAME: "q"}}}}}));
    let serving = [replicas("Deployment", "a", "web", 3), replicas("StatefulSet", "a", "db", 3)].map(queued);
    cluster.create_all(serving.into_iter().chain([by_template]).chain(group(3)));
    cluster.create_all((0..4).map(|index| submitted(pod("a", &format!("lone-{index}")))));
    let pods = settled_pods(cluster, "a", samples.iter().map(Sample::pods).sum::<usize>() + 15).len();
    let uids = pod_uids(cluster, "a");
    clear_the_way(cluster);
    cluster.run(&format!("{RELEASE} --dry-run")).exits(0).counts("undoable", pods);

    let proxy = Proxy::unguarded(cluster);
    let injected = fail_a_tenth(&proxy, 15);
    let kills = with_kills(&proxy, 29);
    let mut kinds = Vec::from_iter(samples.iter().map(|sample| sample.owner.kind()));
    kinds.extend(["Deployment", "StatefulSet"]);
    assert_free(cluster, &kueue, &uids, &kinds);
    assert_undisturbed(cluster, &objects);
    println!("{pods} pods, {kills} kills, and {} of {} requests made to fail", lock(&injected), proxy.requests().len());

    replace(cluster, "web");
    replace(cluster, "api");
    replace(cluster, "db");
    // A member that comes late is held back, and costs the released ones nothing.
    let uids = pod_uids(cluster, "a");
    let late = cluster.create(group(3).next().unwrap().with("/metadata/name", "late"));
    kueue.catch_up();
    assert!(is_gated(&cluster.reload(&late)) && uids.is_subset(&pod_uids(cluster, "a")));
    kueue.uninstall();
    for name in ["lone-0", "m0"] {
        cluster.delete(&cluster.pod("a", name));
        assert_eq!(cluster.find("Pod", "a", name), None);
    }
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn a_release_that_is_cut_short_is_finished_by_itself_or_by_undo() {
    let cluster = &Kueue::cluster();
    let kueue = Kueue::start(cluster, Kueue::POD_INTEGRATION, json!({}));
    let _kubernetes = Kubernetes::start(cluster);
    let owners = [replicas("Deployment", "a", "web", 1), replicas("StatefulSet", "a", "db", 2), job("a", "train", 1)];
    let work = || owners.clone().map(queued).into_iter().chain(group(2)).chain([submitted(pod("a", "lone"))]);
    cluster.create_all(work());
    settled_pods(cluster, "a", 7);
    let uids = pod_uids(cluster, "a");
    clear_the_way(cluster);
    let kills = with_kills(&Proxy::unguarded(cluster), 2);
    assert_free(cluster, &kueue, &uids, &["Deployment", "StatefulSet", "Job"]);
    println!("{kills} kills");

    for object in work() {
        cluster.must("DELETE", &cluster.path(&object), &json!({"propagationPolicy": "Background"}));
    }
    settled_pods(cluster, "a", 0);
    cluster.create_all(work());
    settled_pods(cluster, "a", 7);
    let (uids, proxy) = (pod_uids(cluster, "a"), Proxy::unguarded(cluster));
    proxy.fail(403, |request| request.writes("workloads") && request.json()["status"].is_object());
    proxy.run(RELEASE).exits(3);
    cluster.run("undo -n a --yes --wait 2s").exits(0);
    assert_free(cluster, &kueue, &uids, &["Deployment", "StatefulSet", "Job"]);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER, KUEUE_VERSION and LWS_CONTROLLER"]
fn a_leader_worker_set_that_kueue_admitted_survives_kills() {
    let cluster = &Cluster::for_owners(Kueue::api());
    let integration = framework("LeaderWorkerSet");
    let kueue = Kueue::start(cluster, &[Kueue::POD_INTEGRATION, &[&integration]].concat(), json!({}));
    let _kubernetes = Kubernetes::start(cluster);
    let _operator = operator(cluster, &leader_worker_set("a"));
    cluster.create(queued(leader_worker_set("a")));
    settled_pods(cluster, "a", 6);
    eventually("its status", || cluster.list("LeaderWorkerSet", "a")[0]["status"]["readyReplicas"] == 2);
    let uids = pod_uids(cluster, "a");
    clear_the_way(cluster);
    println!("{} kills", with_kills(&Proxy::unguarded(cluster), 4));
    assert_free(cluster, &kueue, &uids, &["LeaderWorkerSet", "StatefulSet"]);
    replace(cluster, "llm-0-1");
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn what_release_warns_of_is_what_kueue_does() {
    let cluster = &Cluster::private(Kueue::api(), &[]);
    let hosts = ["h100", "a100"].map(|name| host(name, "b0", "r0", name, json!({GPU: "1000"})));
    install(cluster, kueue_with(topologies().into_iter().chain(hosts).chain([local_queue("a", "default", "main")])));
    let kueue = Kueue::start_exempted(cluster, json!({}));
    let _kubernetes = Kubernetes::start(cluster);
    let on_h100 = job("a", "placed", 2).with("/spec/template/spec/nodeSelector/gpu", "h100");
    cluster.create_all([queued(on_h100), replicas("Deployment", "a", "web", 2)]);
    settled_pods(cluster, "a", 4);
    let uids = pod_uids(cluster, "a");

    // Deleting the default queue stops nothing, and frees the Deployment to leave.
    let refused = cluster.run(RELEASE).exits(1).reports("NextPodsHeld").says(TOPOLOGY_GATE);
    paste(cluster, &remedies(&refused, "OwnerQueued")[0]).exits(0);
    cluster.run("queue close main").exits(0);
    let waiting = cluster.create(submitted(pod("a", "waiting")));
    let command = format!("{RELEASE} --allow NextPodsHeld");
    paste(cluster, &remedies(&cluster.run(&command).exits(1), "WebhookRefuses")[0]).exits(0);
    eventually("the exemption", || cluster.run(&format!("{command} --dry-run")).status == Some(0));
    cluster.run(&command).exits(0).counts("undone", 4).gives("waiting", "Waiting");
    assert!(is_gated(&cluster.reload(&waiting)));

    cluster.run("queue open main").exits(0);
    settled_pods(cluster, "a", 5);
    cluster.run(RELEASE).exits(0).counts("undone", 1);
    let uids = uids.into_iter().chain([waiting.uid().to_owned()]).collect();
    assert_free(cluster, &kueue, &uids, &["Deployment", "Job"]);

    let is_placed = |pod: &&Value| pod.name().starts_with("placed");
    cluster.delete(cluster.list("Pod", "a").iter().find(is_placed).unwrap());
    eventually("a successor", || cluster.list("Pod", "a").iter().filter(is_placed).any(is_gated));
    kueue.catch_up();
    assert!(cluster.list("Pod", "a").iter().filter(is_placed).any(is_gated));
}
