//! Devices under Kueue's real controller: the charges equal those of twins, and no pod is harmed by a claim.

use std::collections::BTreeMap;

use crate::common::*;
use crate::devices::{Charges, record_of};
use crate::real_kueue::{preview, usage};
use crate::support::controllers::{Kueue, is_gated, submitted};
use crate::support::devices::*;

fn cluster() -> Cluster {
    let cluster = Kueue::cluster_with(&[
        "--feature-gates=DRAExtendedResource=true,DRAPartitionableDevices=true,DRAConsumableCapacity=true",
        // Kueue 0.14 reads this version.
        "--runtime-config=resource.k8s.io/v1beta2=true",
    ]);
    set_quota(&cluster, quota());
    cluster.add_team("native");
    for name in ["a", "native"] {
        cluster
            .patch(&namespace(name), json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}}));
    }
    cluster.create_all(hardware());
    cluster
}

fn run(cluster: &Cluster, command: &str) -> Output {
    cluster.run(&format!("{command} --kueue-version {}", Kueue::version()))
}

/// What the admitted Workloads of a namespace are charged, by the shape that each is for.
fn charges(cluster: &Cluster, namespace: &str) -> Charges {
    let mut charges = Charges::new();
    for workload in cluster.list("Workload", namespace).iter().filter(|workload| workload.is("Admitted")) {
        let shape = workload["metadata"]["ownerReferences"][0]["name"].text().split('-').next().unwrap();
        let total = charges.entry(shape.into()).or_default();
        for (resource, amount) in assignments(workload).iter().flat_map(|set| amounts(&set["resourceUsage"])) {
            *total.entry(resource).or_default() += amount;
        }
        total.retain(|_, amount| *amount > 0);
    }
    charges
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn random_claims_are_charged_as_their_native_twins() {
    let (cluster, (templates, shapes)) = (cluster(), random_work());
    let copies = templates.iter().map(|template| template.clone().with("/metadata/namespace", "native"));
    cluster.create_many(templates.iter().cloned().chain(copies));
    let (jobs, others): (Vec<_>, Vec<_>) =
        shapes.iter().flat_map(Shape::running).partition(|object| object.kind() == "Job");
    cluster.create_many(jobs.into_iter());
    cluster.create_many(others.into_iter());
    let pods = cluster.list("Pod", "a");
    let kueue = Kueue::start_exempted(&cluster, settings(&Kueue::version()));

    let check = run(&cluster, &format!("{CHECK} --jobs")).exits(1);
    run(&cluster, &format!("{IMPORT} --jobs --keep-going")).exits(3);
    eventually("Kueue's usage to equal the preview", || usage(&cluster) == preview(&check));
    run(&cluster, VERIFY).exits(0);

    cluster.create_many(shapes.iter().flat_map(Shape::submitted));
    eventually("Kueue to decide on each twin", || {
        let is_decided = |workload: &&Value| {
            let conditions = workload["status"]["conditions"].items();
            workload.is("Admitted")
                || conditions.iter().any(|said| said["type"] == "Requeued" && said["status"] == "False")
        };
        cluster.list("Workload", "native").iter().filter(is_decided).count() == shapes.len()
    });
    kueue.catch_up();
    safety::survivors(&cluster, &pods);
    let (ours, theirs) = (charges(&cluster, "a"), charges(&cluster, "native"));
    crate::devices::assert_alike(&shapes, &ours, &theirs);

    let file = record_of(&Kueue::version());
    let lines: String = theirs.iter().map(|entry| format!("{}\n", json!(entry))).collect();
    match std::env::var("RECORD_TWINS") {
        Ok(_) => std::fs::write(file, lines).unwrap(),
        Err(_) => assert!(std::fs::read_to_string(&file).unwrap() == lines, "RECORD_TWINS rewrites {}", file.display()),
    }
}

/// Pods with two GPUs each, whose template is gone, and one with a claim that Kueue never admits.
fn running_pods(cluster: &Cluster) -> Vec<Value> {
    let template = claim_template("a", "two", &wish("gpu", 2));
    cluster.create_all((0..3).flat_map(|at| claiming(pod("a", &format!("p{at}")), &[&template])));
    cluster
        .create(pod("a", "sharing").with("/spec/resourceClaims", json!([{"name": "c", "resourceClaimName": "p0-c0"}])));
    cluster.list("Pod", "a")
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn claimed_devices_keep_new_work_out_until_they_are_undone() {
    let cluster = cluster();
    set_quota(&cluster, json!({"cpu": "99", "memory": "1Ti", "example.com/gpus": "7"}));
    cluster.patch(&cluster_queue("main"), json!({"spec": {"queueingStrategy": "BestEffortFIFO"}}));
    let pods = running_pods(&cluster);
    let mut kueue = Kueue::start_exempted(&cluster, settings(&Kueue::version()));
    run(&cluster, &format!("{IMPORT} --allow ResourceClaims")).exits(0).counts("imported", 4);
    let gpus = || usage(&cluster).get(&("h100".into(), "example.com/gpus".into())).map(|milli| milli / 1000);
    eventually("six GPUs to be counted", || gpus() == Some(6));

    // A controller that starts treats Workloads with claims differently from all others.
    kueue.scale_to_zero();
    kueue.scale_up();
    let mut newcomers = BTreeMap::new();
    for count in [2, 1] {
        let template = cluster.create(claim_template("native", &format!("t{count}"), &wish("gpu", count)));
        let pod = pod("native", &format!("n{count}")).with("/spec/nodeSelector/gpu", "h100");
        newcomers.insert(count, cluster.create(submitted(claiming(pod, &[&template]).remove(1))));
    }
    let is_admitted = |count| !is_gated(&cluster.reload(&newcomers[&count]));
    eventually("the last GPU to be given out", || is_admitted(1) && gpus() == Some(7));
    kueue.catch_up();
    assert!(!is_admitted(2));
    cluster.assert_imported(&pods);
    run(&cluster, VERIFY).exits(1).gives("sharing", "ResourceClaims").counts("alreadyImported", 3);
    run(&cluster, &format!("{VERIFY} --allow ResourceClaims")).exits(0);

    run(&cluster, "undo -n a --yes -o json").exits(0).counts("undone", 4);
    eventually("the freed GPUs to be given out", || is_admitted(2) && gpus() == Some(3));
    cluster.assert_restored(&pods);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn a_kueue_that_counts_no_devices_harms_no_pod_that_was_allowed_in() {
    let cluster = cluster();
    let pods = running_pods(&cluster);
    let gates = match Kueue::version().starts_with("0.14.") {
        true => json!({}),
        false => json!({"KueueDRAIntegration": false, "KueueDRAIntegrationExtendedResource": false,
            "KueueDRAIntegrationPartitionableDevices": false}),
    };
    let kueue = Kueue::start_exempted(&cluster, json!({"featureGates": gates}));
    run(&cluster, IMPORT).exits(1).gives("p0", "ResourceClaims").says("does not count devices");
    run(&cluster, &format!("{IMPORT} --allow ResourceClaims")).exits(0).counts("imported", 4);
    kueue.catch_up();
    cluster.assert_imported(&pods);
    run(&cluster, "undo -n a --yes -o json").exits(0).counts("undone", 4);
    kueue.catch_up();
    cluster.assert_restored(&pods);
}
