//! Kills, interrupts and a second importer.

use std::sync::{Arc, Condvar, Mutex};

use rustix::process::Signal;

use crate::common::*;
use crate::support::importer::Running;

#[test]
fn the_same_command_finishes_a_killed_import() {
    assert_eq!(finish_killed_imports(&Cluster::kueue(), 2), 6);
}

#[test]
fn the_same_command_finishes_an_import_killed_under_a_running_controller() {
    let cluster = Cluster::kueue();
    let _kueue = StandIn::start(&cluster);
    assert!(finish_killed_imports(&cluster, 1) >= 7);
}

#[test]
fn an_import_killed_under_a_controller_is_finished_without_one() {
    for writes in 1..=4 {
        let cluster = Cluster::kueue();
        let pods = cluster.add_pods("a", 1);
        let kueue = StandIn::start(&cluster);
        assert!(Proxy::new(&cluster).run_until_write(IMPORT, writes).is_none());
        drop(kueue);
        Proxy::new(&cluster).run(IMPORT).exits(0);
        cluster.assert_imported(&pods);
    }
}

#[test]
fn undo_cleans_up_after_a_killed_import() {
    let cluster = Cluster::kueue();
    let _kueue = StandIn::start(&cluster);
    let kills = kill_after_each_write(
        &cluster,
        IMPORT,
        |namespace| cluster.add_pods(namespace, 1),
        |namespace, pods| {
            Proxy::new(&cluster).run(&format!("{UNDO} -n {namespace}")).exits(0);
            cluster.assert_restored(&pods);
            assert_eq!(cluster.list("Workload", namespace), [] as [Value; 0]);
        },
    );
    assert!(kills >= 7);
}

#[test]
fn the_same_command_finishes_a_killed_undo() {
    let cluster = Cluster::kueue();
    let import = format!("{IMPORT} --add-labels added=yes");
    let kills = finish_killed_undos(&cluster, &import, |namespace| cluster.add_pods(namespace, 1));
    assert!(kills >= 3);
}

#[test]
fn two_importers_at_once_make_one_workload_a_pod() {
    for live in [false, true] {
        let cluster = Cluster::kueue();
        let pods = cluster.add_pods("a", 12);
        let _kueue = live.then(|| StandIn::start(&cluster));
        let proxy = Proxy::new(&cluster);
        let both = [proxy.importer(IMPORT).spawn(), proxy.importer(IMPORT).spawn()];
        for running in both {
            running.wait().exits(0).counts("failed", 0);
        }
        cluster.assert_imported(&pods);
        assert_eq!(
            proxy.count(|request| request.is_write()
                && request.method == "DELETE"
                && request.name().is_some_and(|name| name.starts_with("pod-p"))),
            0
        );
    }
}

/// Holds requests back until it is dropped.
struct Gate(Arc<(Mutex<(usize, bool)>, Condvar)>);

impl Gate {
    /// Holds every write from the `nth` on.
    fn at_write(proxy: &Proxy, nth: usize) -> Self {
        let shared = Arc::new((Mutex::new((0, false)), Condvar::new()));
        let gate = Self(shared.clone());
        proxy.each(Request::is_write, move |_| {
            let mut state = lock(&shared.0);
            state.0 += 1;
            if state.0 >= nth {
                drop(shared.1.wait_while(state, |(_, open)| !*open));
            }
            Action::Pass
        });
        gate
    }

    /// Waits until that many writes have arrived.
    fn reached(&self, writes: usize, running: &mut Running) {
        eventually("a write", || {
            assert!(!running.has_exited(), "it ended early: {}", running.stderr());
            lock(&self.0.0).0 >= writes
        });
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        lock(&self.0.0).1 = true;
        self.0.1.notify_all();
    }
}

#[test]
fn a_write_delayed_until_another_importer_has_finished_does_no_harm() {
    let cluster = Cluster::kueue();
    let _kueue = StandIn::start(&cluster);
    for nth in 1..=7 {
        let namespace = format!("overtaken-{nth}");
        cluster.add_team(&namespace);
        let pods = cluster.add_pods(&namespace, 1);
        let args = format!("{IMPORT} -n {namespace}");
        let slow = Proxy::new(&cluster);
        let gate = Gate::at_write(&slow, nth);
        let mut overtaken = slow.importer(&args).spawn();
        gate.reached(nth, &mut overtaken);
        Proxy::new(&cluster).run(&args).exits(0);
        let workload = cluster.workload_of(&pods[0]);
        drop(gate);
        overtaken.wait().exits(0);
        cluster.assert_imported(&pods);
        assert_eq!(cluster.workload_of(&pods[0]), workload);
    }
}

/// Sends a signal, and waits for the importer to say that it has seen it.
fn interrupt(running: &mut Running, signal: Signal) {
    let before = running.stderr();
    running.signal(signal);
    eventually("a word about the interrupt", || running.has_exited() || running.stderr() != before);
}

#[test]
fn the_first_signal_finishes_the_pods_in_flight() {
    for (signal, live) in [(Signal::INT, false), (Signal::TERM, false), (Signal::INT, true)] {
        let cluster = Cluster::kueue();
        let pods = cluster.add_pods("a", 12);
        let _kueue = live.then(|| StandIn::start(&cluster));
        let proxy = Proxy::new(&cluster);
        let gate = Gate::at_write(&proxy, 2);
        let mut running = proxy.importer(&format!("{IMPORT} -c 1")).spawn();
        gate.reached(2, &mut running);
        interrupt(&mut running, signal);
        drop(gate);
        let output = running.wait().exits(130);

        let (done, rest): (Vec<_>, Vec<_>) =
            pods.iter().cloned().partition(|pod| cluster.reload(pod).label(MANAGED).is_some());
        output.counts("imported", done.len());
        cluster.assert_imported(&done);
        cluster.assert_restored(&rest);
        cluster.run(IMPORT).exits(0).counts("imported", rest.len());
    }
}

#[test]
fn a_second_signal_ends_it_while_a_write_still_hangs() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    let gate = Gate::at_write(&proxy, 1);
    let mut running = proxy.importer(&format!("{IMPORT} --request-timeout 1h")).spawn();
    gate.reached(1, &mut running);
    interrupt(&mut running, Signal::INT);
    assert!(!running.has_exited());
    running.signal(Signal::INT);
    running.wait().exits(130);
}

#[test]
fn a_fence_that_times_out_does_not_cost_the_pod_that_another_importer_labelled() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let kueue = StandIn::start(&cluster);
    let slow = Proxy::new(&cluster);
    // The fifth write is the fence.
    let gate = Gate::at_write(&slow, 5);
    kueue.stall(true);
    let mut overtaken = slow.importer(&format!("{IMPORT} --fence-timeout 2s")).spawn();
    gate.reached(5, &mut overtaken);
    assert_eq!(slow.writes()[4].json().label(FENCE), Some("true"));
    kueue.stall(false);
    cluster.run(IMPORT).exits(0);
    let workload = cluster.workload_of(&pods[0]);
    kueue.stall(true);
    drop(gate);
    // It wrote, and then stopped early.
    overtaken.wait().exits(3).counts("alreadyImported", 1).says("could not be waited for");
    assert_eq!(cluster.workload_of(&pods[0]), workload);
    assert_eq!(cluster.reload(&pods[0]).label(MANAGED), Some("true"));
}
