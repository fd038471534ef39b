//! Topology-aware scheduling under Kueue's real controller. `RECORD_TWINS` rewrites the record in `tests/topology-twins`.

use std::fs;

use crate::common::*;
use crate::support::controllers::{Kueue, is_gated, submitted};
use crate::support::operators::{Kubernetes, pod_uids, settled_pods};
use crate::support::racks::{self, *};
use crate::support::safety::survivors;
use crate::support::samples::{self, Sample};
use crate::topology::{TWINS, asking, assert_like_twins, group_on, in_one_rack, install, job_on, two_racks};
use crate::whole::{frameworks, gates};

/// A cluster with these objects, and Kueue with every integration. The administrator is exempted.
fn start(objects: Vec<Value>) -> (Cluster, Kueue) {
    let (cluster, release) = (Cluster::private(Kueue::api(), &[]), Kueue::version());
    cluster.plane().install(Kueue::api().owner_crds());
    install(&cluster, objects);
    cluster.add_team("native");
    let frameworks = frameworks(&samples::all("a", &release));
    let kueue = Kueue::start(&cluster, &Vec::from_iter(frameworks.iter().map(String::as_str)), gates(&release));
    kueue.exempt();
    (cluster, kueue)
}

fn import(cluster: &Cluster, flags: &str) -> Output {
    cluster.run(&format!("{IMPORT} --kueue-version {} {flags}", Kueue::version())).exits(0)
}

fn queued(owner: Value) -> Value {
    owner.labelled(QUEUE_NAME, "q").merged(json!({"status": null}))
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn random_shapes_get_what_their_native_twins_got() {
    let is_new = Kueue::api() == Api::Kueue;
    let (shapes, (cluster, _kueue)) = (racks::shapes(if is_new { 260 } else { 80 }, is_new), start(kueue_with(grid())));
    for shape in &shapes {
        match shape.owner("native") {
            Some(owner) => cluster.create_all([queued(owner)]),
            None => cluster.create_all(shape.running("native", &[]).into_iter().map(submitted)),
        };
    }
    let mut workloads = Vec::new();
    within(5 * PATIENCE, "each twin to be admitted", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        workloads = cluster.list("Workload", "native");
        shapes.iter().all(|shape| shape.workload(&workloads).is_some_and(|workload| workload.is("Admitted")))
    });
    let twins = Vec::from_iter(shapes.iter().map(|shape| essence(shape.workload(&workloads).unwrap())));
    if std::env::var_os("RECORD_TWINS").is_some() {
        fs::create_dir_all(repo(TWINS)).unwrap();
        let lines: String = twins.iter().map(|twin| format!("{twin}\n")).collect();
        fs::write(repo(TWINS).join(format!("kueue-{}.jsonl", Kueue::version())), lines).unwrap();
    }
    assert_like_twins(&cluster, &shapes, &twins, &Kueue::version());
    assert!(cluster.list("Pod", "a").iter().all(|pod| !pod.is_deleted()));
    assert!(cluster.list("Workload", "a").iter().all(|workload| workload.is("Admitted") && !workload.is("Evicted")));
}

fn on_one_host() -> Vec<Value> {
    let hosts = ["h100", "a100"].map(|name| host(name, "b0", "r0", name, json!({GPU: "1000"})));
    kueue_with(topologies().into_iter().chain(hosts))
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn each_kind_asks_for_its_topology_as_its_native_twin_does() {
    let (cluster, _kueue) = start(on_one_host());
    let as_submitted = |object: Value| in_one_rack(object).merged(json!({"spec": {"runtimePatches": null}}));
    let samples = samples::all("a", &Kueue::version());
    cluster.create_all(samples.iter().flat_map(Sample::objects).map(as_submitted));
    import(&cluster, "--whole all");
    let requests = |owner: &Value| {
        Vec::from_iter(
            cluster.workload_of(owner)["spec"]["podSets"].items().iter().map(|set| set["topologyRequest"].clone()),
        )
    };
    for (sample, Sample { before, owner, .. }) in samples.iter().zip(samples::all("native", &Kueue::version())) {
        cluster.create_all(before.into_iter().map(as_submitted));
        let twin = cluster.create(queued(as_submitted(owner)));
        eventually("a twin's Workload", || cluster.list("Workload", "native").iter().any(|it| it.is_owned_by(&twin)));
        assert_eq!(requests(&cluster.reload(&sample.owner)), requests(&twin), "{}", twin.kind());
    }
}

/// Submits a pod with so many GPUs. Gives the node that Kueue sends it to, or `None` once Kueue has found no room for it.
fn submit(cluster: &Cluster, pod: Value, gpus: u32) -> Option<String> {
    let wanted = asking(pod, &json!({PREFERRED: RACK}), "").requesting(json!({"cpu": "1", GPU: gpus.to_string()}));
    let pod = cluster.create(submitted(wanted));
    let is_refused = |workload: &Value| {
        let conditions = workload["status"]["conditions"].items();
        workload.is_owned_by(&pod)
            && conditions.iter().any(|condition| condition["message"].text().contains("topology"))
    };
    eventually("Kueue to decide", || !is_gated(&cluster.reload(&pod)) || cluster.workloads().iter().any(is_refused));
    cluster.reload(&pod)["spec"]["nodeSelector"][HOST].as_str().map(String::from)
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn new_work_gets_exactly_the_room_that_imported_pods_leave() {
    let (cluster, _kueue) = start(two_racks());
    let mut work = job_on("a", json!({REQUIRED: RACK}), &["n0", "n0", "n1"]);
    work.push(asking(pod("a", "ordinary"), &json!({}), "n2"));
    let work = cluster.create_all(work);
    import(&cluster, "--jobs");

    let new = |name: &str, gpus| submit(&cluster, pod("native", name).with("/spec/nodeSelector/gpu", "h100"), gpus);
    assert_eq!(new("large", 2).as_deref(), Some("n3"));
    assert_eq!(new("too-large", 2), None);
    let mut rest = [new("small", 1), new("last", 1)];
    rest.sort();
    assert_eq!(rest.each_ref().map(Option::as_deref), [Some("n1"), Some("n2")]);
    assert_eq!(new("one-too-many", 1), None);

    cluster.run(VERIFY).exits(0).counts("alreadyImported", 4);
    cluster.run("undo -n a --yes --wait 2s").exits(0);
    cluster.assert_restored(&work);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn a_cordoned_or_unready_node_costs_no_pod_and_a_lost_one_what_was_foretold() {
    let (cluster, kueue) = start(two_racks());
    let work = cluster.create_all(job_on("a", json!({REQUIRED: RACK}), &["n0", "n0", "n1"]));
    let cordon = json!({"spec": {"unschedulable": true, "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]}});
    let lone = cluster.create(asking(pod("a", "lone"), &json!({REQUIRED: RACK}), "n2"));
    cluster.patch(&node("n2"), cordon.clone());
    import(&cluster, "--jobs").says("no node is left to take its place");

    cluster.patch(&node("n0"), cordon.clone());
    cluster.patch(&node("n1"), cordon);
    let now = k8s_openapi::jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    cluster.set_status(
        &node("n0"),
        json!({"conditions": [condition("Ready", "Unknown", "Lost").with("/lastTransitionTime", now)]}),
    );
    kueue.catch_up();
    // Kueue looks for another node a second after it has taken one for failed.
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert!(cluster.workloads().iter().all(|workload| workload["status"]["unhealthyNodes"].is_null()));
    cluster.assert_imported(&[work[0].clone(), lone]);
    survivors(&cluster, &work);

    cluster.delete(&node("n1"));
    eventually("the Job to be stopped", || cluster.reload(&work[0])["spec"]["suspend"] == true);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn a_replacement_goes_where_the_member_of_its_rank_was() {
    let (cluster, _kueue) = start(two_racks());
    let nodes = ["n3", "n0", "n3", "n1"];
    let members = cluster.create_all(group_on(json!({PREFERRED: RACK}), &nodes));
    import(&cluster, "");
    for rank in [3, 2] {
        cluster.set_status(&members[rank], json!({"phase": "Failed"}));
        let successor = member("a", &format!("again{rank}"), "g", 4).labelled(RANK, &rank.to_string());
        assert_eq!(submit(&cluster, successor, 1).as_deref(), Some(nodes[rank]));
    }
    survivors(&cluster, &members[..2]);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn a_whole_stateful_set_keeps_its_pods_and_gets_a_replacement_placed() {
    let (cluster, _kueue) = start(on_one_host());
    let _kubernetes = Kubernetes::start(&cluster);
    cluster.create(in_one_rack(samples::replicas("StatefulSet", "a", "db", 3)));
    let (pods, uids) = (settled_pods(&cluster, "a", 3), pod_uids(&cluster, "a"));
    import(&cluster, "--whole statefulset");
    assert_eq!(places(&assignments(&cluster.list("Workload", "a")[0])[0]), ["h100"; 3]);
    assert_eq!(pod_uids(&cluster, "a"), uids);

    cluster.delete(&pods[1]);
    eventually("a successor", || pod_uids(&cluster, "a").difference(&uids).count() == 1);
    assert_eq!(settled_pods(&cluster, "a", 3)[1]["spec"]["nodeSelector"][HOST], "h100");
    let uids = pod_uids(&cluster, "a");
    cluster.run(VERIFY).exits(0);
    cluster.run("undo -n a --yes --wait 2s").exits(0);
    assert_eq!(pod_uids(&cluster, "a"), uids);
}
