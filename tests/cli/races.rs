//! Two runs on one pod. Whatever the order of their writes, it ends counted or free, and each report is true.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Barrier, Mutex};

use crate::common::*;
use crate::groups::two_roles;
use crate::support::importer::Running;

/// A run that is held just before one of its requests.
struct Held {
    running: Running,
    /// Dropped before the proxy, which waits for the request that it holds.
    gate: Sender<()>,
    proxy: Proxy,
}

impl Held {
    fn at(cluster: &Cluster, args: &str, wanted: fn(&Request) -> bool) -> Self {
        Self::with(Proxy::new(cluster), args, wanted, || Action::Pass)
    }

    /// Every request that `wanted` picks meets this `fate`, the first once it is released.
    fn with(proxy: Proxy, args: &str, wanted: fn(&Request) -> bool, fate: fn() -> Action) -> Self {
        let ((gate, held), reached) = (mpsc::channel(), proxy::Fired::default());
        let (held, flag) = (Mutex::new(held), reached.clone());
        proxy.each(wanted, move |_| {
            let is_abandoned = flag.first() && lock(&held).recv().is_err();
            if is_abandoned { Action::DropBefore } else { fate() }
        });
        let running = proxy.importer(&format!("{args} --request-timeout 3m")).spawn();
        eventually("the run to get there", || reached.get());
        Self { running, gate, proxy }
    }

    fn release(self) -> Output {
        self.gate.send(()).unwrap();
        self.running.wait()
    }
}

fn arms(request: &Request) -> bool {
    request.writes("pods") && request.json().label(MANAGED) == Some("true")
}

fn seals(request: &Request) -> bool {
    request.writes("pods") && request.json().annotation("pod-importer/leaving").is_some()
}

#[test]
fn a_label_that_arrives_after_an_undo_has_ended_finds_its_pod_changed() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let _kueue = StandIn::start(&cluster);
    let import = Held::at(&cluster, IMPORT, arms);
    Proxy::new(&cluster).run(UNDO).exits(0).counts("undone", 1);
    cluster.assert_restored(&pods);
    // It reads again, finds no Workload, and starts over.
    import.release().exits(0).counts("imported", 1);
    cluster.assert_imported(&pods);
}

#[test]
fn an_import_gives_way_to_an_undo_that_is_under_way() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let _kueue = StandIn::start(&cluster);
    let import = Held::at(&cluster, IMPORT, arms);
    let undo = Held::at(&cluster, UNDO, is_fence);
    import.release().exits(3).gives("p0", "WorkloadConflict").says("an undo");
    undo.release().exits(0).counts("undone", 1);
    cluster.assert_restored(&pods);
}

#[test]
fn an_undo_that_a_label_overtakes_disarms_the_pod_after_all() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let _kueue = StandIn::start(&cluster);
    let import = Held::at(&cluster, IMPORT, arms);
    let undo = Held::at(&cluster, UNDO, seals);
    import.release().exits(0).counts("imported", 1);
    cluster.assert_imported(&pods);
    undo.release().exits(0).counts("undone", 1);
    cluster.assert_restored(&pods);
}

#[test]
fn an_import_that_gives_up_leaves_the_workload_to_one_that_labels_just_then() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    // The first makes the Workload, the second joins it, and the first is refused its label.
    let failing = Held::with(Proxy::new(&cluster), IMPORT, arms, || Action::fail(403));
    let labelling = Held::at(&cluster, IMPORT, arms);
    let gate = Arc::new(Barrier::new(2));
    let held = gate.clone();
    let reached = failing.proxy.once(seals, move |_| {
        held.wait();
        Action::Pass
    });
    failing.gate.send(()).unwrap();
    eventually("the first to take the Workload out", || reached.get());
    labelling.release().exits(0).counts("imported", 1);
    gate.wait();
    failing.running.wait().exits(0).counts("alreadyImported", 1);
    cluster.assert_imported(&pods);
    cluster.read(VERIFY).exits(0).counts("alreadyImported", 1);
}

#[test]
fn an_import_that_gives_up_first_shuts_out_the_label_of_another() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let failing = Held::with(Proxy::new(&cluster), IMPORT, arms, || Action::fail(403));
    let labelling = Held::at(&cluster, IMPORT, arms);
    failing.release().exits(3).gives("p0", "CannotWrite");
    cluster.assert_restored(&pods);
    labelling.release().exits(0).counts("imported", 1);
    cluster.assert_imported(&pods);
}

#[test]
fn an_import_whose_seal_meets_an_outage_leaves_the_workload_to_the_other() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let failing = Held::with(Proxy::new(&cluster), IMPORT, arms, || Action::fail(403));
    let labelling = Held::at(&cluster, IMPORT, arms);
    failing.proxy.fail(503, seals);
    failing.release().exits(3).gives("p0", "WriteFailed").says("cleaning up failed too");
    assert!(!cluster.workload_of(&pods[0]).is("Finished"));
    labelling.release().exits(0).counts("imported", 1);
    cluster.read(VERIFY).exits(0).counts("alreadyImported", 1);
    cluster.run(UNDO).exits(0);
    cluster.assert_restored(&pods);
}

#[test]
fn an_undo_whose_mark_meets_an_outage_disarms_the_pod_and_keeps_the_workload() {
    for status in [503, 401] {
        let cluster = Cluster::kueue();
        let pods = cluster.add_pods("a", 1);
        cluster.run(IMPORT).exits(0);
        let (proxy, workload) = (Proxy::new(&cluster), cluster.workload_of(&pods[0]));
        proxy.fail(status, |request| request.writes("workloads"));
        proxy.run(UNDO).exits(3).gives("p0", "WriteFailed");
        assert_eq!(cluster.reload(&pods[0]).label(MANAGED), None);
        assert_eq!(cluster.reload(&workload), workload);
        cluster.run(UNDO).exits(0);
        cluster.assert_restored(&pods);
    }
}

#[test]
fn a_seal_that_cannot_be_taken_off_does_not_hide_why_the_import_failed() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    let failing = Held::with(Proxy::new(&cluster), IMPORT, arms, || Action::fail(403));
    let _joining = Held::at(&cluster, IMPORT, arms);
    failing.proxy.fail(503, |request| request.writes("pods") && !arms(request) && !seals(request));
    failing.release().exits(3).gives("p0", "CannotWrite");
    assert_eq!(cluster.workloads(), [] as [Value; 0]);
}

#[test]
fn the_rest_of_a_group_gets_no_new_workload_once_an_undo_has_taken_the_old() {
    let cluster = Cluster::kueue();
    let members = cluster.create_all(two_roles("a"));
    let cut_off = Proxy::new(&cluster);
    let labelled = proxy::Fired::default();
    cut_off.fail(403, move |request| arms(request) && !labelled.first());
    cut_off.run(IMPORT).exits(3);
    let resumed = Held::at(&cluster, IMPORT, arms);
    Proxy::new(&cluster).run(UNDO).exits(0);
    resumed.release().exits(3).says("PlanChanged");
    cluster.assert_restored(&members);
}
