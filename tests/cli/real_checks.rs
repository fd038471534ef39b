//! Admission checks under Kueue's real controller. They run as `real_kueue` does. No autoscaler runs, so a request stays unanswered.

use std::collections::BTreeSet;
use std::fs;

use base64::prelude::*;

use crate::checks::*;
use crate::common::*;
use crate::groups::two_roles;
use crate::support::controllers::{Kueue, submitted};

fn cluster() -> Cluster {
    let cluster = Kueue::cluster();
    cluster.plane().install(vec![cluster.api.open_crd("ProvisioningRequest")]);
    cluster.add_team("native");
    cluster
}

fn set_checks(cluster: &Cluster, name: &str) {
    cluster.patch(&cluster_queue("main"), json!({"spec": main_running(name)["spec"]}));
}

fn cluster_that_provisions() -> Cluster {
    let cluster = cluster();
    cluster.create_all(provisioning("nodes"));
    set_checks(&cluster, "nodes");
    cluster
}

/// The namespaces in which Kueue has ever asked for nodes. A request's PodTemplates outlast it, as nothing collects them.
fn provisioned(cluster: &Cluster) -> BTreeSet<String> {
    let made = ["ProvisioningRequest", "PodTemplate"].into_iter().flat_map(|kind| cluster.list(kind, ""));
    made.map(|object| object.namespace().into()).collect()
}

/// New work goes through the same controller after all that came before, and does get its request.
fn assert_only_new_work_is_provisioned(cluster: &Cluster) {
    let requests = || cluster.list("ProvisioningRequest", "native").len();
    let before = requests();
    cluster.create(submitted(pod("native", &format!("new-{before}"))));
    eventually("a request for new work", || requests() > before);
    assert_eq!(provisioned(cluster), ["native".into()].into());
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn nothing_is_provisioned_for_imported_work_until_its_queue_gains_a_check() {
    let cluster = cluster_that_provisions();
    let train = cluster.create(job("a", "batch", 2));
    cluster.create_all(pods_of(&train, 2));
    let mut idle = pod("a", "idle");
    idle["spec"]["containers"][0]["resources"] = json!({});
    let pods = cluster.create_all(two_roles("a").into_iter().chain([pod("a", "p"), idle]));
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    let import = format!("{IMPORT} --jobs");
    cluster.run(&import).exits(0).counts("imported", 7);
    assert_only_new_work_is_provisioned(&cluster);
    cluster.run(VERIFY).exits(0).counts("alreadyImported", 7);
    cluster.run("undo -n a --yes --wait 3s -o json").exits(0).counts("undone", 7);
    assert_only_new_work_is_provisioned(&cluster);
    cluster.assert_restored(&pods);

    cluster.run(&import).exits(0).counts("imported", 7);
    cluster.create_all(provisioning("later"));
    set_checks(&cluster, "later");
    cluster.run(VERIFY).exits(1).gives("p", "AdmissionChecks");
    eventually("the request that verify foretold", || provisioned(&cluster).contains("a"));
    kueue.catch_up();
    assert!(pods.iter().all(|pod| !cluster.reload(pod).is_deleted()));
    assert_eq!(cluster.reload(&train)["spec"]["suspend"], false);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn nothing_is_provisioned_after_a_kill_at_any_write() {
    let cluster = cluster_that_provisions();
    let left = std::sync::Mutex::new(Vec::new());
    let leave = |namespace: &str, pods| lock(&left).push((namespace.to_string(), pods));
    let kill = || kill_after_each_write(&cluster, IMPORT, |namespace| cluster.add_pods(namespace, 1), leave);
    // The controller first meets what the earlier kills left, and then runs during the later ones.
    let before = kill();
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    let during = kill();
    assert_only_new_work_is_provisioned(&cluster);
    for (namespace, _) in lock(&left).iter() {
        cluster.run(&format!("{IMPORT} -n {namespace}")).exits(0);
    }
    kueue.catch_up();
    assert_only_new_work_is_provisioned(&cluster);
    lock(&left).iter().for_each(|(_, pods)| cluster.assert_imported(pods));
    println!("{before} kills before the controller started, and {during} under it");
}

/// A ClusterQueue with some flavors and some checks, and a pod for it.
fn random_shape(name: &str, random: &mut fastrand::Rng) -> (Value, Value) {
    let mut groups = [vec!["a100", "h100"], vec!["a100-gpus", "h100-gpus"]];
    groups.iter_mut().for_each(|flavors| random.shuffle(flavors));
    if random.u8(..4) == 0 {
        groups[random.usize(..2)] = vec!["any"];
    }
    let mut rules = Vec::new();
    for check in ["one", "two", "three", "gpus"] {
        let flavors = Vec::from_iter(groups.concat().into_iter().filter(|_| random.u8(..3) == 0));
        rules.extend(random.bool().then(|| json!({"name": check, "onFlavors": flavors})));
    }
    let quotas = [json!({"cpu": "100", "memory": "1Ti"}), json!({GPU: "100"})];
    let groups = Value::from_iter(groups.iter().zip(quotas).map(|(flavors, quota)| resource_group(flavors, quota)));
    let strategy = (!rules.is_empty()).then(|| json!({"admissionChecks": rules}));
    let spec = json!({"resourceGroups": groups, "admissionChecksStrategy": strategy});
    let node = ["a100", "h100"][random.usize(..2)];
    let gpus = random.bool().then(|| random.u8(1..9).to_string());
    let requests = json!({"cpu": format!("{}m", random.u32(1..4000)), "memory": "1Gi"}).merged(json!({GPU: gpus}));
    let pod = pod("a", name).labelled("queue", name).on_node(node).requesting(requests);
    (cluster_queue(name).merged(json!({"spec": spec})), pod.with("/spec/nodeSelector/gpu", node))
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn random_shapes_get_the_admission_and_the_checks_of_their_twins() {
    let cluster = cluster();
    cluster.create_all(twins_basics());
    let mut random = fastrand::Rng::with_seed(14);
    let shapes = Vec::from_iter((0..SHAPES).map(|index| random_shape(&format!("s{index}"), &mut random)));
    let mut pods = Vec::new();
    for (queue, pod) in &shapes {
        let name = queue.name();
        cluster.create_all([queue.clone(), local_queue("a", name, name), local_queue("native", name, name)]);
        pods.push(cluster.create(pod.clone()));
    }
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    eventually("the queues to be active", || cluster.list("ClusterQueue", "").iter().all(|queue| queue.is("Active")));
    cluster.run(IMPORT).exits(0).counts("imported", SHAPES);
    let twin =
        |pod: &Value| submitted(pod.clone().with("/metadata/namespace", "native")).labelled(QUEUE_NAME, pod.name());
    let twins = cluster.create_all(shapes.iter().map(|(_, pod)| twin(pod)));
    // A twin has its checks once it is admitted, or once it waits for nodes.
    eventually("the twins to have their checks", || {
        let (workloads, requests) = (cluster.list("Workload", "native"), cluster.list("ProvisioningRequest", "native"));
        let is_settled = |workload: &Value| workload.is("Admitted") || requests.iter().any(|r| r.is_owned_by(workload));
        workloads.len() == SHAPES && workloads.iter().all(is_settled)
    });
    kueue.catch_up();
    assert_eq!(provisioned(&cluster), ["native".into()].into());
    cluster.assert_imported(&pods);
    cluster.run(VERIFY).exits(0).counts("alreadyImported", SHAPES);

    let (workloads, mut record) = (cluster.workloads(), String::new());
    let granted_to = |pod: &Value| granted(workloads.iter().find(|workload| workload.is_owned_by(pod)).unwrap());
    for (((queue, shape), pod), twin) in shapes.iter().zip(&pods).zip(&twins) {
        assert_eq!(granted_to(pod), granted_to(twin), "{queue}");
        record += &format!("{}\n", json!({"queue": queue, "pod": shape, "kueue": granted_to(twin)}));
    }
    let file = repo(TWINS).join(format!("kueue-{}.jsonl", Kueue::version()));
    match std::env::var_os("RECORD_TWINS") {
        Some(_) => fs::write(file, record).unwrap(),
        None => assert!(fs::read_to_string(&file).unwrap() == record, "RECORD_TWINS rewrites {}", file.display()),
    }
}

/// Shows why that check is refused. The worker runs no controller, so the test admits the copy there.
#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn multikueue_copies_a_running_pod_once_its_queue_gains_that_check() {
    let (cluster, worker) = (Kueue::cluster(), Kueue::cluster_with(&["--watch-cache=false"]));
    let pod = cluster.create(pod("a", "p"));
    let kubeconfig = worker.kubectl("config view --raw --flatten").run().exits(0).stdout;
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": "far"});
    let location = json!({"kubeConfig": {"locationType": "Secret", "location": "far"}});
    let source = if cluster.api == Api::Kueue { json!({"clusterSource": location}) } else { location };
    cluster
        .create(object("Secret", "kueue-system", "far").with("/data/kubeconfig", BASE64_STANDARD.encode(kubeconfig)));
    for (kind, spec) in [("MultiKueueCluster", source), ("MultiKueueConfig", json!({"clusters": ["far"]}))] {
        let version = cluster.api.version_of("Workload");
        let body = json!({"apiVersion": version, "kind": kind, "metadata": {"name": "far"}, "spec": spec});
        cluster.must("POST", &format!("/apis/{version}/{}s", kind.to_lowercase()), &body);
    }
    let far = cluster.create(check("far", MULTIKUEUE).with("/spec/parameters", parameters));
    let _kueue = Kueue::start_exempted(&cluster, json!({}));
    cluster.run(IMPORT).exits(0).counts("imported", 1);
    eventually("the worker to be reached", || cluster.reload(&far).is("Active"));

    set_checks(&cluster, "far");
    cluster.run(&format!("{VERIFY} --allow AdmissionChecks")).exits(1).says("MultiKueue");
    eventually("the Workload to be copied", || !worker.workloads().is_empty());
    worker.set_status(&worker.workloads()[0], admitted(json!({"cpu": "1", "memory": "1Gi"})));
    eventually("the pod to be copied", || worker.find("Pod", "a", pod.name()).is_some());
}
