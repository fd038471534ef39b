//! Pods that ask for a topology: what is written for them, what is refused, and what `verify` sees.
//!
//! `tests/topology-twins` has a line for each shape of `support::racks`, with what Kueue's real controller made of it.

use std::fs;

use crate::common::*;
use crate::support::racks::{self, *};
use crate::support::samples;

pub const TWINS: &str = "tests/topology-twins";

/// The hosts `n0` and `n1` in rack `r0`, and `n2` and `n3` in `r1`, each with two GPUs.
pub fn two_racks() -> Vec<Value> {
    let hosts = (0..4).map(|at| host("h100", "b0", &format!("r{}", at / 2), &format!("n{at}"), json!({GPU: "2"})));
    kueue_with(topologies().into_iter().chain(hosts))
}

/// Admission taints a new node as not ready, and no node controller runs to lift that.
pub fn install(cluster: &Cluster, objects: Vec<Value>) {
    for object in cluster.create_all(objects).iter().filter(|object| object.kind() == "Node") {
        cluster.patch(object, json!({"spec": {"taints": null}}));
    }
}

/// A pod with one GPU that asks for a topology.
pub fn asking(pod: Value, annotations: &Value, node: &str) -> Value {
    pod.requesting(json!({"cpu": "1", GPU: "1"}))
        .merged(json!({"metadata": {"annotations": annotations}}))
        .on_node(node)
}

/// Makes each pod and pod template in it ask for a rack.
pub fn in_one_rack(mut object: Value) -> Value {
    if object["spec"]["containers"].is_array() {
        return object.annotated(REQUIRED, RACK);
    }
    let parts: Vec<_> = match &mut object {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    for part in parts {
        *part = in_one_rack(part.take());
    }
    object
}

/// A Job and its pods, one on each of these nodes.
pub fn job_on(namespace: &str, annotations: Value, nodes: &[&str]) -> Vec<Value> {
    let owner = job(namespace, "train", nodes.len())
        .with("/spec/template/metadata/annotations", annotations.clone())
        .with("/spec/template/spec/containers/0", container("main", json!({"cpu": "1", GPU: "1"})));
    let pods = pods_of(&owner, nodes.len()).into_iter().zip(nodes).map(|(pod, node)| asking(pod, &annotations, node));
    [owner.clone()].into_iter().chain(pods).collect()
}

/// A pod group with a member on each of these nodes, in the order of their ranks.
pub fn group_on(annotations: Value, nodes: &[&str]) -> Vec<Value> {
    let ranked = |rank: usize| member("a", &format!("m{rank}"), "g", nodes.len()).labelled(RANK, &rank.to_string());
    nodes.iter().enumerate().map(|(rank, node)| asking(ranked(rank), &annotations, node)).collect()
}

/// Runs each shape where its twin was placed, imports them all, and asserts that each gets what its twin got.
pub fn assert_like_twins(cluster: &Cluster, shapes: &[Shape], twins: &[Value], release: &str) {
    let places_of = |twin: &Value| {
        Vec::from_iter(twin.items().iter().map(|set| serde_json::from_value(set["places"].clone()).unwrap()))
    };
    let objects = shapes.iter().zip(twins).flat_map(|(shape, twin)| shape.running("a", &places_of(twin)));
    let (pods, owners): (Vec<_>, Vec<_>) = objects.partition(|object| object.kind() == "Pod");
    cluster.create_all(owners);
    cluster.create_many(pods.into_iter());
    // No operator runs to say that the owners are ready.
    let flags = format!("--kueue-version {release} --allow NotReady");
    let import = cluster.importer(&format!("{IMPORT} --whole all {flags}")).spawn().wait_up_to(5 * PATIENCE).exits(0);
    assert!(!import.codes().contains("TopologyBroken"), "Kueue's own placement keeps its rules: {import}");
    let workloads = cluster.list("Workload", "a");
    for (shape, twin) in shapes.iter().zip(twins) {
        assert_eq!(essence(shape.workload(&workloads).unwrap()), *twin, "{} {}", shape.kind, shape.name);
    }
    let verify = cluster.run(&format!("{VERIFY} --kueue-version {release}"));
    assert!(
        ["WrongCharge", "TopologyRequest", "TopologyBroken"].iter().all(|code| verify.groups(code).is_empty()),
        "{verify}"
    );
}

fn replay(release: &str, api: Api, how_many: usize) {
    let record = fs::read_to_string(repo(TWINS).join(format!("kueue-{release}.jsonl"))).unwrap();
    let twins = Vec::from_iter(record.lines().map(|line| serde_json::from_str(line).unwrap()));
    assert_eq!(twins.len(), how_many);
    let cluster = Cluster::private(api, &[]);
    cluster.plane().install(api.owner_crds());
    install(&cluster, kueue_with(grid()));
    assert_like_twins(&cluster, &racks::shapes(how_many, api == Api::Kueue), &twins, release);
}

#[test]
fn random_shapes_get_what_their_recorded_twins_got() {
    replay("0.20.0", Api::Kueue, 260);
}

#[test]
fn they_do_in_the_older_api_too() {
    replay("0.14.8", Api::KueueV1beta1, 80);
}

fn check(changes: impl IntoIterator<Item = Value>, flags: &str) -> Output {
    offline(&format!("{CHECK} --jobs {flags}"), &overlay(two_racks(), changes)).run()
}

#[test]
fn a_pod_that_cannot_be_placed_is_refused_with_the_reason() {
    let in_rack = json!({REQUIRED: RACK});
    let n0 = || host("h100", "b0", "r0", "n0", json!({}));
    let cordoned = n0().with("/spec/unschedulable", true);
    let impatient = config_map(&configuration(json!({"featureGates": {"TASReplaceNodeOnPodTermination": false}})));
    let groups = [resource_group(&["h100"], json!({GPU: 8})), resource_group(&["also"], json!({"cpu": 8}))];
    let also = flavor("also").merged(json!({"spec": {"topologyName": "h100", "nodeLabels": {"gpu": "h100"}}}));
    for (annotations, changes, why) in [
        (&in_rack, vec![flavor("h100")], "none of its flavors has one"),
        (&in_rack, vec![flavor("h100").with("/spec/topologyName", "absent")], "Topology absent does not exist"),
        (&in_rack, vec![also, cluster_queue("main").with("/spec/resourceGroups", json!(groups))], "more than one"),
        (&in_rack, vec![n0().merged(json!({"metadata": {"labels": {BLOCK: null}}}))], "lacks the label"),
        (&in_rack, vec![n0().with("/status/conditions/0/status", "Unknown")], "is not Ready"),
        (&in_rack, vec![cordoned.clone(), impatient], "is tainted"),
        (&json!({PREFERRED: "example.com/row"}), vec![], "has no level example.com/row"),
        (&json!({REQUIRED: RACK, SLICE_LEVEL: HOST}), vec![], "slice-size is not valid"),
        (&json!({SLICE_LEVEL: HOST, SLICE_SIZE: "1"}), vec![], "--kueue-version"),
    ] {
        let objects = changes.into_iter().chain([asking(pod("a", "p"), annotations, "n0")]);
        check(objects.clone(), "").exits(1).gives("p", "TopologyRequest").says(why);
        assert_eq!(check(objects, "--allow TopologyRequest").exits(0).pod("p")["topology"], Value::Null);
    }
    let placed = check([cordoned, asking(pod("a", "p"), &in_rack, "n0")], "--strict").exits(0);
    assert_eq!(placed.pod("p")["topology"], json!({BLOCK: "b0", RACK: "r0", HOST: "n0"}));
}

#[test]
fn a_gang_is_never_assigned_to_a_node_that_kueue_spares_only_while_it_is_busy() {
    let n0 = || host("h100", "b0", "r0", "n0", json!({GPU: "2"}));
    let tainted = n0().with("/spec/taints", json!([{"key": GPU, "effect": "NoSchedule"}]));
    let (in_rack, tolerant) = (json!({REQUIRED: RACK}), json!([{"key": GPU, "operator": "Exists"}]));
    let injected = |work: Vec<Value>| {
        let inject = |it: Value| if it.kind() == "Pod" { it.with("/spec/tolerations", tolerant.clone()) } else { it };
        Vec::from_iter(work.into_iter().map(inject))
    };
    let (job, group) = (job_on("a", in_rack.clone(), &["n0", "n1"]), group_on(in_rack.clone(), &["n0", "n1"]));
    let set = in_one_rack(samples::replicas("StatefulSet", "a", "db", 1));
    let set = vec![asking(pod("a", "db-0").owned_by(&set), &in_rack, "n0"), set];
    let lenient = topologies().remove(1).with("/spec/tolerations", tolerant.clone());
    let cordoned = n0().with("/spec/unschedulable", true);
    for (work, changes, why) in [
        (injected(job.clone()), vec![tainted.clone()], Some("tolerates the taint nvidia.com/gpu of node n0")),
        (injected(set), vec![tainted.clone()], Some("tolerates the taint")),
        (group.clone(), vec![tainted.clone()], Some("tolerates the taint")),
        (job.clone(), vec![cordoned.clone()], Some("n0 is cordoned")),
        (group.clone(), vec![cordoned], Some("n0 is cordoned")),
        (injected(job), vec![tainted.clone(), lenient], None),
        (injected(group), vec![tainted], None),
    ] {
        let run = |flags: &str| check(changes.iter().chain(&work).cloned(), &format!("--whole statefulset {flags}"));
        let hosts = |output: Output| {
            Vec::from_iter(output.json()["pods"].items().iter().map(|it| it["topology"][HOST].clone()))
        };
        match why {
            None => assert_eq!(hosts(run("").exits(0)), ["n0", "n1"]),
            Some(why) => {
                run("").exits(1).reports("TopologyRequest").says(why);
                assert!(!hosts(run("--allow TopologyRequest")).contains(&json!("n0")));
            }
        }
    }
}

#[test]
fn a_member_joins_its_group_only_where_the_assignment_has_room_for_it() {
    for (node, status) in [("n1", 0), ("n0", 1)] {
        let cluster = Cluster::empty(Api::Kueue);
        install(&cluster, two_racks());
        let members = cluster.create_all(group_on(json!({PREFERRED: RACK}), &["n0", "n1"]));
        cluster.run(IMPORT).exits(0);
        cluster.set_status(&members[1], json!({"phase": "Failed"}));
        cluster.create(asking(member("a", "again", "g", 2), &json!({PREFERRED: RACK}), node));
        cluster.run(IMPORT).exits(status);
        let again = cluster.reload(&pod("a", "again"));
        assert_eq!(again.annotation(TAG).is_some(), status == 0);
    }
}

#[test]
fn an_undo_that_cannot_take_a_tag_off_says_so() {
    let cluster = Cluster::empty(Api::Kueue);
    install(&cluster, two_racks());
    let work = cluster.create_all(job_on("a", json!({REQUIRED: RACK}), &["n0", "n1"]));
    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request: &Request| request.writes("pods"));
    assert_ne!(proxy.run(UNDO).status, Some(0));
    cluster.run(UNDO).exits(0);
    cluster.assert_restored(&work);
}

#[test]
fn a_pod_that_kueue_counts_by_itself_gets_no_assignment() {
    let slices = json!({SLICE_LEVEL: HOST, SLICE_SIZE: "1"});
    for (annotations, release, is_placed) in [
        (&json!({}), "0.19.2", false),
        (&slices, "0.17.0", false),
        (&slices, "0.17.1", true),
        (&slices, "0.16.6", true),
    ] {
        let output = check([asking(pod("a", "p"), annotations, "n0")], &format!("--kueue-version {release}")).exits(0);
        assert_eq!(output.pod("p")["topology"].is_object(), is_placed, "{annotations} on {release}");
    }
}

#[test]
fn only_a_pod_that_asks_for_a_topology_gets_the_flavor_with_one() {
    let plain = flavor("plain").with("/spec/nodeLabels/gpu", "h100");
    for order in [["plain", "h100"], ["h100", "plain"]] {
        let queue = cluster_queue("main")
            .with("/spec/resourceGroups", json!([resource_group(&order, json!({"cpu": 8, GPU: 8}))]));
        let pods =
            [asking(pod("a", "asks"), &json!({PREFERRED: RACK}), "n0"), asking(pod("a", "other"), &json!({}), "n0")];
        let output = check([plain.clone(), queue].into_iter().chain(pods), "").exits(0);
        assert_eq!(["asks", "other"].map(|name| output.pod(name)["flavors"][GPU].clone()), ["h100", "plain"]);
    }
}

#[test]
fn gangs_are_warned_of_what_their_places_mean() {
    let (in_rack, in_pairs) = (json!({REQUIRED: RACK}), json!({PREFERRED: BLOCK, SLICE_LEVEL: HOST, SLICE_SIZE: "2"}));
    let unranked = |pods: Vec<Value>| pods.into_iter().map(|pod| pod.labelled(RANK, "0")).collect();
    let (broken, loss, misplaced) = ("TopologyBroken", "NodeLossEvicts", "ReplacementMisplaced");
    for (work, codes, said) in [
        (group_on(in_rack.clone(), &["n0", "n0"]), vec![], "n0"),
        (group_on(in_rack.clone(), &["n0", "n1"]), vec![loss], "unless a free node"),
        (group_on(in_rack.clone(), &["n1", "n0"]), vec![loss], "send replacements to full ones"),
        (group_on(in_rack.clone(), &["n0", "n0", "n1"]), vec![loss], "no node is left"),
        (group_on(in_rack.clone(), &["n0", "n2"]), vec![loss, broken], "they are in b0/r0, b0/r1"),
        (group_on(in_pairs.clone(), &["n0", "n0", "n2", "n2"]), vec![loss], "2 nodes"),
        (group_on(in_pairs, &["n0", "n0", "n2", "n3"]), vec![loss, broken], "each 2 of its pods"),
        (unranked(group_on(in_rack.clone(), &["n0", "n1"])), vec![loss, misplaced], "have no ranks"),
        (job_on("a", in_rack, &["n0", "n0"]), vec![misplaced], "kube-scheduler alone"),
    ] {
        let output = check(work, "").exits(0).says(said);
        assert_eq!(
            Vec::from_iter(output.codes().into_iter().filter(|code| code != "QuotaBeyondNodes")),
            codes,
            "{output}"
        );
    }
    let table =
        offline("check --queuelabel queue", &overlay(two_racks(), group_on(json!({PREFERRED: RACK}), &["n0", "n0"])));
    table.run().says("h100    b0/r0/n0  2     cpu=2,nvidia.com/gpu=2");
}

#[test]
fn a_groups_domains_are_in_the_order_of_its_ranks() {
    let cluster = Cluster::empty(Api::Kueue);
    install(&cluster, two_racks());
    let pods = cluster.create_all(group_on(json!({PREFERRED: RACK}), &["n3", "n0", "n0", "n3"]));
    let snapshot = cluster.read("snapshot -A").exits(0).stdout;
    assert_same_verdicts(
        &Importer::new(&format!("{CHECK} -f s.json")).file("s.json", snapshot).run(),
        &cluster.read(CHECK),
    );
    cluster.run(IMPORT).exits(0);
    assert_eq!(places(&assignments(&cluster.workloads()[0])[0]), ["n3", "n0", "n0", "n3"]);
    cluster.run(UNDO).exits(0);
    cluster.assert_restored(&pods);
}

/// A node that Kueue finds none of a Workload's pods on counts as failed, if it is cordoned.
fn assert_tagged_if_assigned(client: &Client, namespace: &str) {
    for workload in client.list("Workload", namespace).iter().filter(|it| it.is("Admitted") && !it.is("Finished")) {
        assert_eq!(places(&assignments(workload)[0]), ["n0", "n1"]);
        assert!(client.list("Pod", namespace).iter().all(|pod| pod.annotation(TAG) == Some(workload.name())));
    }
}

#[test]
fn pods_are_tagged_whenever_their_workload_has_an_assignment_wherever_a_run_is_killed() {
    let cluster = Cluster::empty(Api::Kueue);
    install(&cluster, two_racks());
    let start = |namespace: &str| cluster.create_all(job_on(namespace, json!({REQUIRED: RACK}), &["n0", "n1"]));
    let import = format!("{IMPORT} --jobs");
    let kills = kill_after_each_write(&cluster, &import, start, |namespace, work| {
        assert_tagged_if_assigned(&cluster, namespace);
        cluster.run(&format!("{import} -n {namespace}")).exits(0);
        cluster.assert_imported(&work[..1]);
        assert_tagged_if_assigned(&cluster, namespace);
    });
    assert!(kills >= 5, "{kills}");
}

#[test]
fn the_tags_go_wherever_an_undo_is_killed() {
    let cluster = Cluster::empty(Api::Kueue);
    install(&cluster, two_racks());
    let start = |namespace: &str| cluster.create_all(job_on(namespace, json!({REQUIRED: RACK}), &["n0", "n1"]));
    assert!(finish_killed_undos(&cluster, &format!("{IMPORT} --jobs"), start) >= 5);
}

#[test]
fn an_import_that_gives_up_takes_its_tags_back() {
    let cluster = Cluster::empty(Api::Kueue);
    install(&cluster, two_racks());
    let work = cluster.create_all(job_on("a", json!({REQUIRED: RACK}), &["n0", "n1"]));
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request: &Request| request.writes("workloads") && request.path().contains("/status"));
    proxy.run(&format!("{IMPORT} --jobs")).exits(3);
    assert!(proxy.count(|request| request.writes("pods")) >= 4);
    cluster.assert_restored(&work);
}

#[test]
fn verify_finds_a_pod_that_is_not_counted_once_where_it_runs() {
    let cluster = Cluster::empty(Api::Kueue);
    install(&cluster, two_racks());
    let in_rack = json!({REQUIRED: RACK});
    let work = cluster.create_all(job_on("a", in_rack.clone(), &["n0", "n1"]));
    let import = format!("{IMPORT} --jobs");
    let verify = || {
        let snapshot = cluster.read("snapshot -A").exits(0).stdout;
        let live = cluster.read(VERIFY);
        assert_same_verdicts(&Importer::new(&format!("{VERIFY} -f s.json")).file("s.json", snapshot).run(), &live);
        live
    };
    let follow_hint = |output: &Output, code| {
        paste(&cluster, &format!("{} --yes --wait 100ms", hinted(output, code))).exits(0);
        cluster.run(&import).exits(0);
        verify().exits(0)
    };

    // As an earlier release imported it.
    cluster.delete(&object("Topology", "", "h100"));
    cluster.run(&format!("{import} --allow TopologyRequest")).exits(0);
    cluster.create(topologies().remove(0));
    cluster.read(&format!("{VERIFY} --allow TopologyRequest")).exits(0);
    follow_hint(&verify().exits(1).gives("train-0", "TopologyRequest"), "TopologyRequest");

    cluster.delete(&work[2]);
    cluster.create(asking(pod("a", "successor").owned_by(&work[0]), &in_rack, "n2"));
    let moved = verify().exits(1).gives("successor", "WrongCharge").says("runs in n2").reports("TopologyBroken");
    assert_eq!(moved.groups("NodeLossEvicts").len(), 1, "{moved}");
    assert!(follow_hint(&moved, "WrongCharge").groups("NodeLossEvicts").is_empty());

    cluster.patch(&work[1], json!({"metadata": {"annotations": {REQUIRED: null}}}));
    verify().exits(1).gives("train-0", "WrongCharge").says("counted both");
}
