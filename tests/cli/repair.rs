//! `repair`, with no controller: each fault that `verify` finds is mended by the command in its hint.

use crate::common::*;
use crate::groups::two_roles;
use crate::moves::assert_in;

const REPAIR: &str = "repair -n a --yes --wait 10ms -o json";

/// Has `verify` find that code, and follows its hint.
#[track_caller]
fn mend(cluster: &Cluster, code: &str) {
    let hint = hinted(&cluster.read(VERIFY), code);
    assert!(hint.starts_with("importer repair -n a"), "{hint}");
    Proxy::unguarded(cluster).run(&format!("{} --yes --wait 10ms", &hint["importer ".len()..])).exits(0);
    cluster.read(&format!("{VERIFY} --strict")).exits(0);
    cluster.read(REPAIR).exits(0).counts("total", 0);
}

/// A pod as Kueue's own importer leaves it: on the queue's first flavor, and with no `PodsReady`.
pub fn left_by_kueues_importer(cluster: &Cluster, pod: Value) -> Value {
    use sha1::{Digest, Sha1};
    let pod = cluster.create(pod.labelled(QUEUE_NAME, "q").labelled(MANAGED, "true"));
    let hash = Sha1::digest(format!("Pod\n\n{}\n{}", pod.name(), pod.uid()));
    let name = format!("pod-{}-{:02x}{:02x}{:x}", pod.name(), hash[0], hash[1], hash[2] >> 4);
    let usage = &pod["spec"]["containers"][0]["resources"]["requests"];
    let flavors: Value = usage.as_object().unwrap().keys().map(|name| (name.as_str(), "a100")).collect();
    let status = admitted(usage.clone())
        .with("/admission/podSetAssignments/0/flavors", flavors)
        .with("/conditions", json!(["QuotaReserved", "Admitted"].map(|kind| condition(kind, "True", "Imported"))));
    cluster.create(workload(&name, &pod).with("/metadata/finalizers", json!([IN_USE])).with("/status", status));
    pod
}

#[test]
fn what_kueues_importer_left_is_adopted_and_corrected() {
    let cluster = Cluster::kueue();
    let pods = ["h100", "a100"].map(|node| left_by_kueues_importer(&cluster, pod("a", node).on_node(node)));
    cluster.create(config_map(&configuration(json!({}))));
    let plan = cluster.read("repair -n a --kueue-version 0.18.0").exits(0).says("2 to repair");
    plan.says("Kueue's own importer queued the pod").says("which is not that of its node");
    mend(&cluster, "WouldBeDeleted");
    assert_in(&cluster, &pods, "q", "main");
    for pod in &pods {
        assert_eq!(assignments(&cluster.workload_of(pod))[0]["flavors"]["cpu"], pod.name());
    }
}

#[test]
fn a_charge_that_has_drifted_is_made_right() {
    let cluster = Cluster::kueue();
    let batch = job("a", "batch", 2);
    let work = cluster.create_all([batch.clone(), pod("a", "p")].into_iter().chain(two_roles("a")));
    cluster.create_all(pods_of(&batch, 2));
    let right = cluster.create(pod("a", "right").on_node("a100").requesting(json!({"cpu": "1"})));
    cluster.run(&format!("{IMPORT} --jobs --exclude-resource-prefixes memory")).exits(0);
    let untouched = cluster.workload_of(&right);
    mend(&cluster, "WrongCharge");
    assert_in(&cluster, &work, "q", "main");
    assert_eq!(assignments(&cluster.workload_of(&work[0]))[0]["resourceUsage"]["memory"], "2Gi");
    assert_eq!(cluster.workload_of(&right), untouched);
    cluster.run(UNDO).exits(0);
    cluster.assert_restored(&work);
}

#[test]
fn work_that_is_no_longer_counted_is_counted_again() {
    let cluster = Cluster::kueue();
    let batch = job("a", "batch", 1);
    let work = cluster.create_all([pod("a", "p"), batch.clone()]);
    cluster.create_all(pods_of(&batch, 1));
    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    let finished = json!({"conditions": [condition("Finished", "True", "Succeeded")]});
    let disarm = || drop(cluster.patch(&work[0], json!({"metadata": {"labels": {MANAGED: null}}})));
    let lose = |at: usize| cluster.delete(&cluster.workload_of(&work[at]));
    let faults: [(&dyn Fn(), &str); 5] = [
        (&|| lose(0), "WouldBeDeleted"),
        (&|| lose(1), "WouldBeDeleted"),
        (&|| drop(cluster.set_status(&cluster.workload_of(&work[0]), finished.clone())), "WrongCharge"),
        (&disarm, "OrphanWorkload"),
        (&|| [&disarm as &dyn Fn(), &|| lose(0)].into_iter().for_each(|step| step()), "Unmanaged"),
    ];
    for (cause, code) in faults {
        cause();
        mend(&cluster, code);
        assert_in(&cluster, &work, "q", "main");
    }
}

#[test]
fn an_import_that_was_cut_short_is_finished_with_no_mapping() {
    let cluster = Cluster::kueue();
    let start = |namespace: &str| cluster.create_all(["m0", "m1"].map(|name| member(namespace, name, "g", 2)));
    let kills = kill_after_each_write(&cluster, "import --queuelabel queue --yes", start, |namespace, members| {
        Proxy::new(&cluster).run(&format!("repair -n {namespace} --yes --wait 10ms")).exits(0);
        assert_in(&cluster, &members, "q", "main");
    });
    assert!(kills >= 5, "{kills}");
}

#[test]
fn an_undo_that_was_cut_short_is_not_reversed() {
    let batch = job("a", "batch", 1);
    let of_job = [vec![batch.clone()], pods_of(&batch, 1)].concat();
    for (work, writes) in [(vec![pod("a", "p")], 2), (of_job, 1)] {
        let cluster = Cluster::kueue();
        let work = cluster.create_all(work);
        cluster.run(&format!("{IMPORT} --jobs")).exits(0);
        assert!(Proxy::new(&cluster).run_until_write(UNDO, writes).is_none());
        cluster.read(REPAIR).exits(1).reports("OrphanWorkload");
        paste(&cluster, &format!("{} --yes --wait 10ms", hinted(&cluster.read(VERIFY), "OrphanWorkload"))).exits(0);
        cluster.assert_restored(&work);
    }
}

#[test]
fn a_workload_whose_pod_has_ended_goes_but_only_if_the_plan_shows_it() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 3);
    cluster.run(IMPORT).exits(0);
    let end = |at: usize| cluster.set_status(&pods[at], json!({"phase": "Succeeded"}));
    end(0);
    let plan = cluster.read("repair -n a -o json").exits(0).stdout;
    end(1);
    cluster.importer("repair --plan p.json --yes").file("p.json", plan).run().exits(0);
    assert_eq!(cluster.workloads().len(), 2);
    mend(&cluster, "OrphanWorkload");
    assert_eq!(cluster.workloads().len(), 1);
    cluster.assert_imported(&pods[2..]);
}

#[test]
fn the_workload_of_a_job_between_two_pods_stays() {
    let cluster = Cluster::kueue();
    let batch = cluster.create(job("a", "batch", 1));
    let pods = cluster.create_all(pods_of(&batch, 1));
    cluster.run(&format!("{IMPORT} --jobs")).exits(0);
    cluster.delete(&pods[0]);
    Proxy::new(&cluster).run(REPAIR).exits(0).says("was kept");
    cluster.assert_imported(&[batch]);
}

#[test]
fn what_kueue_means_to_stop_is_not_rescued() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    cluster.patch(&cluster.workload_of(&pods[0]), json!({"spec": {"active": false}}));
    cluster.read(VERIFY).exits(1).never_says("importer repair");
    cluster.read(REPAIR).exits(1).gives("p0", "WouldBeDeleted");
}
