//! Single pods under Kueue's real controller.
//!
//! ```text
//! KUEUE_CONTROLLER=/path/to/kueue IMPORTER_TEST_CRDS=/path/to/crds \
//!     cargo test --test cli -- --ignored --test-threads 1 real_kueue
//! ```
//!
//! Add `KUEUE_API=v1beta1` for a Kueue up to v0.14. The test of twins also needs `KUEUE_VERSION`.

use std::collections::BTreeMap;

use crate::common::*;
use crate::support::controllers::{Kueue, is_gated, submitted};
use crate::twins::{self, Case};

type Usage = BTreeMap<(String, String), i128>;

/// What the controller itself counts against the ClusterQueue `main`, less the zeroes.
pub fn usage(cluster: &Cluster) -> Usage {
    usage_of(cluster, "main")
}

pub fn usage_of(cluster: &Cluster, queue: &str) -> Usage {
    let queue = cluster.get("ClusterQueue", "", queue);
    let mut usage = Usage::new();
    for flavor in queue["status"]["flavorsUsage"].items() {
        for resource in flavor["resources"].items() {
            usage.insert((flavor["name"].text().into(), resource["name"].text().into()), milli(&resource["total"]));
        }
    }
    usage.retain(|_, total| *total != 0);
    usage
}

pub fn preview(check: &Output) -> Usage {
    let entry = |row: &Value| ((row["flavor"].text().into(), row["resource"].text().into()), milli(&row["adding"]));
    let usage: Usage = check.json()["quota"].items().iter().map(entry).filter(|(_, total)| *total != 0).collect();
    assert!(!usage.is_empty(), "{check}");
    usage
}

pub fn thousand_pods(cluster: &Cluster) -> Vec<Value> {
    let make = |i: usize| {
        pod("a", &format!("p{i}"))
            .on_node(["a100", "h100"][i % 2])
            .requesting(json!({"cpu": "1500m", "memory": "3Gi", GPU: "1"}))
    };
    cluster.create_many((0..1000).map(make));
    cluster.list("Pod", "a")
}

pub fn assert_queued(cluster: &Cluster, kueue: &Kueue, pods: &[Value], preview: &Usage) {
    kueue.catch_up();
    eventually("Kueue's usage to equal the preview", || usage(cluster) == *preview);
    cluster.assert_imported(pods);
    cluster.run(VERIFY).exits(0).counts("alreadyImported", pods.len());
}

pub fn assert_released(cluster: &Cluster, kueue: &Kueue, pods: &[Value]) {
    kueue.catch_up();
    eventually("the quota to be free", || usage(cluster).is_empty());
    cluster.assert_restored(pods);
    assert_eq!(cluster.list("Workload", "a").len(), 0);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn a_thousand_pods_are_imported_verified_and_undone() {
    let cluster = Kueue::cluster();
    let pods = thousand_pods(&cluster);
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    let preview = preview(&cluster.run(CHECK).exits(0));
    cluster.importer(IMPORT).spawn().wait_up_to(LONG_PATIENCE).exits(0).counts("imported", 1000);
    assert_queued(&cluster, &kueue, &pods, &preview);
    cluster.importer("undo -n a --yes -o json").spawn().wait_up_to(LONG_PATIENCE).exits(0).counts("undone", 1000);
    assert_released(&cluster, &kueue, &pods);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn a_thousand_pods_survive_failing_requests_and_kills() {
    let cluster = Kueue::cluster();
    let pods = thousand_pods(&cluster);
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    let preview = preview(&cluster.run(CHECK).exits(0));
    let proxy = Proxy::unguarded(&cluster);
    let injected = fail_a_tenth(&proxy, 7);
    for writes in [150, 700, 333, 901, 512] {
        assert!(proxy.run_until_write(IMPORT, writes).is_none());
        assert_eq!(safety::endangered(&cluster, "a"), BTreeMap::new());
    }
    proxy.run_until_write(IMPORT, usize::MAX).unwrap().exits(0);
    assert_queued(&cluster, &kueue, &pods, &preview);

    let undo = "undo -n a --yes -o json";
    for writes in [400, 1500] {
        assert!(proxy.run_until_write(undo, writes).is_none());
    }
    proxy.run_until_write(undo, usize::MAX).unwrap().exits(0);
    assert_released(&cluster, &kueue, &pods);
    println!("{} of {} requests were made to fail", lock(&injected), proxy.requests().len());
}

fn random_requests(random: &mut fastrand::Rng) -> Value {
    let mut requests = json!({});
    for (name, choices) in [
        ("cpu", &["1", "250m", "0.1", "1.5", "7m", "2"][..]),
        ("memory", &["1Gi", "1G", "1.5Gi", "129M", "1e6", "123456789", "0"]),
        (GPU, &["1", "2"]),
        ("example.com/slice", &["1", "3"]),
        ("ignored.example/nic", &["1"]),
        ("ephemeral-storage", &["10Gi", "500M"]),
    ] {
        if name == "cpu" || random.u8(..5) < 2 {
            requests[name] = (*random.choice(choices).unwrap()).into();
        }
    }
    requests
}

fn random_spec(random: &mut fastrand::Rng) -> Value {
    let mut spec = json!({"containers": [], "initContainers": []});
    for index in 0..random.usize(1..4) {
        let mut main = container(&format!("main-{index}"), random_requests(random));
        if random.u8(..5) == 0 {
            main["resources"] = json!({"limits": main["resources"]["requests"]});
        }
        spec["containers"].push(main);
    }
    for index in 0..random.usize(..4) {
        let policy = random.bool().then_some("Always");
        spec["initContainers"].push(
            container(&format!("init-{index}"), random_requests(random)).merged(json!({"restartPolicy": policy})),
        );
    }
    if random.u8(..4) == 0 {
        spec["runtimeClassName"] = "sandbox".into();
    }
    if random.u8(..4) == 0 {
        spec["priorityClassName"] = "batch".into();
    }
    if random.u8(..5) == 0 {
        spec["resources"] = json!({"requests": {"cpu": "16", "memory": "20Gi"}});
    }
    spec
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn two_hundred_random_pods_are_charged_as_their_native_twins() {
    let cluster = Kueue::cluster();
    let quota = json!({"cpu": "1M", "memory": "1Pi", GPU: "1M", "ephemeral-storage": "1Pi", "example.com/credits": "1M", "pods": "1M"});
    set_quota(&cluster, quota);
    cluster.add_team("native");
    cluster.create_all([
        runtime_class("sandbox", json!({"cpu": "250m", "memory": "120Mi"})),
        priority_class("PriorityClass", "batch", 100),
        priority_class("WorkloadPriorityClass", "urgent", 900),
    ]);
    let mut random = fastrand::Rng::with_seed(200);
    let mut shape = |index| {
        let node = ["a100", "h100"][random.usize(..2)];
        let class = (random.u8(..4) == 0).then_some("urgent");
        let spec = random_spec(&mut random).with("/nodeSelector/gpu", node);
        pod("a", &format!("p{index}"))
            .on_node(node)
            .merged(json!({"metadata": {"labels": {PRIORITY_CLASS: class}}, "spec": spec}))
    };
    let shapes: Vec<_> = (0..200).map(&mut shape).collect();
    let pods = cluster.create_all(shapes.clone());
    let case = Case::of("random", &cluster);

    let transformations = json!([{"input": "example.com/slice", "strategy": "Replace", "outputs": {"example.com/credits": "1500m"}},
        {"input": GPU, "strategy": "Retain", "outputs": {"example.com/credits": "10"}}]);
    let resources = json!({"excludeResourcePrefixes": ["ignored.example"], "transformations": transformations});
    let kueue = Kueue::start_exempted(&cluster, json!({"resources": resources}));
    cluster.run(IMPORT).exits(0).counts("imported", 200);
    let twins =
        cluster.create_all(shapes.into_iter().map(|shape| submitted(shape.with("/metadata/namespace", "native"))));
    eventually("the twins to be admitted", || !cluster.list("Pod", "native").iter().any(is_gated));
    kueue.catch_up();
    cluster.assert_imported(&pods);

    let workloads = cluster.workloads();
    let workload_of = |pod: &Value| workloads.iter().find(|workload| workload.is_owned_by(pod)).unwrap();
    let charge = |pod: &Value| {
        let workload = workload_of(pod);
        let assignment = &assignments(workload)[0];
        let priority = ["priority", "priorityClassRef", "priorityClassName", "priorityClassSource"]
            .map(|key| workload["spec"][key].clone());
        // v1beta1 stores an absent source as an empty one.
        (
            amounts(&assignment["resourceUsage"]),
            assignment["flavors"].clone(),
            priority.map(|field| if field == "" { Value::Null } else { field }),
        )
    };
    for (pod, twin) in pods.iter().zip(&twins) {
        assert_eq!(charge(pod), charge(twin), "{:#}", pod["spec"]);
    }
    case.hold_to_record(&cluster, |pod| twins::charge(workload_of(&cluster.pod("native", pod.name()))));
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn a_refusing_webhook_and_an_absent_controller_are_told_apart_before_any_write() {
    let cluster = Kueue::cluster();
    let pods = cluster.add_pods("a", 3);
    let proxy = Proxy::new(&cluster);
    for frameworks in [Kueue::POD_INTEGRATION, &["deployment"]] {
        let mut kueue = Kueue::start(&cluster, frameworks, json!({}));
        proxy.run(IMPORT).exits(1).gives("p0", "WebhookRefuses").says("vpod.kb.io").says("matchConditions");
        kueue.scale_to_zero();
        proxy.run(IMPORT).exits(1).gives("p0", "WebhookRefuses").says("controller").never_says("matchConditions");
        kueue.uninstall();
        // Before v0.15, one integration did not imply another.
        if cluster.api == Api::KueueV1beta1 {
            break;
        }
    }
    assert_eq!(proxy.writes().len(), 0);
    cluster.assert_restored(&pods);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn pods_survive_the_pod_integration_starting_after_the_readiness_timeout() {
    for running_already in [false, true] {
        let cluster = Kueue::cluster();
        let pods = cluster.add_pods("a", 30);
        let enable = (cluster.api == Api::KueueV1beta1).then_some(true);
        let impatient = json!({"waitForPodsReady": {"timeout": "1s", "blockAdmission": false}})
            .merged(json!({"waitForPodsReady": {"enable": enable}}));
        let without_pods = running_already.then(|| Kueue::start(&cluster, &["batch/job"], impatient.clone()));
        let preview = preview(&cluster.run(IMPORT).exits(0));
        // Lets that timeout pass.
        std::thread::sleep(std::time::Duration::from_secs(3));
        if let Some(kueue) = without_pods {
            kueue.uninstall();
        }
        let kueue = Kueue::start(&cluster, Kueue::POD_INTEGRATION, impatient);
        kueue.catch_up();
        eventually("Kueue's usage to equal the preview", || usage(&cluster) == preview);
        cluster.assert_imported(&pods);
    }
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn kueue_treats_an_imported_pod_as_its_own() {
    let cluster = Kueue::cluster();
    let pods = cluster.add_pods("a", 3);
    let kueue = Kueue::start_exempted(&cluster, json!({}));
    cluster.run("queue close main").exits(0);
    assert!(!cluster.get("ClusterQueue", "", "main").is("Active"));
    cluster.run(&format!("{IMPORT} --allow QueueClosed")).exits(0);
    cluster.run("queue open main").exits(0);
    assert!(cluster.get("ClusterQueue", "", "main").is("Active"));
    kueue.catch_up();
    cluster.assert_imported(&pods);

    let cpu = || usage(&cluster).get(&("h100".into(), "cpu".into())).copied();
    cluster.set_status(&pods[0], json!({"phase": "Succeeded"}));
    eventually("a finished pod's quota to be free", || cpu() == Some(2000));
    // This is also the proof that these tests would see a deletion.
    cluster.patch(&cluster.workload_of(&pods[1]), json!({"spec": {"active": false}}));
    eventually("a deactivated pod to be stopped", || cluster.reload(&pods[1]).is_deleted());
    cluster.delete(&pods[1]);
    cluster.run(VERIFY).counts("alreadyImported", 1);
}
