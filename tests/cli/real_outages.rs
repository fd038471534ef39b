//! Kueue's real controller, with its webhooks gone, or killed, started and replaced in the middle of a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::common::*;
use crate::real_kueue::{assert_queued, assert_released, preview, thousand_pods};
use crate::support::controllers::Kueue;

const FULL_UNDO: &str = "undo -n a --yes -o json";

fn electing() -> Value {
    json!({"leaderElection": {"leaderElect": true, "resourceNamespace": "kueue-system",
        "leaseDuration": "4s", "renewDeadline": "3s", "retryPeriod": "1s"}})
}

/// Runs a command, and calls `act` when it has sent each of these numbers of writes.
fn disturbed(cluster: &Cluster, args: &str, at: &[usize], mut act: impl FnMut()) -> Output {
    let (proxy, writes) = (Proxy::unguarded(cluster), Arc::new(AtomicUsize::new(0)));
    let counter = writes.clone();
    proxy.after(Request::is_write, move |_, _, response| {
        counter.fetch_add(usize::from(response.is_success()), SeqCst);
    });
    let mut running = proxy.importer(args).spawn();
    for &count in at {
        let start = std::time::Instant::now();
        while writes.load(SeqCst) < count {
            assert!(!running.has_exited() && start.elapsed() < LONG_PATIENCE, "{}", running.wait());
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        act();
    }
    running.wait_up_to(LONG_PATIENCE)
}

fn there_and_back(with_webhooks: bool, settings: Value, kills: [&[usize]; 2]) {
    let cluster = Kueue::cluster();
    // Far over quota, so that the scheduler would write "does not fit" on any Workload that it got hold of.
    let quota = json!({"cpu": "10", "memory": "100Ti", GPU: "10k"});
    set_quota(&cluster, quota);
    let pods = thousand_pods(&cluster);
    let mut kueue = Kueue::start_exempted(&cluster, settings);
    if !with_webhooks {
        kueue.remove_webhooks();
    }
    let preview = preview(&cluster.run(CHECK).exits(0));
    let restart = |kueue: &mut Kueue| {
        kueue.scale_to_zero();
        kueue.scale_up();
    };
    disturbed(&cluster, IMPORT, kills[0], || restart(&mut kueue)).exits(0).counts("imported", 1000);
    assert_queued(&cluster, &kueue, &pods, &preview);
    disturbed(&cluster, FULL_UNDO, kills[1], || restart(&mut kueue)).exits(0).counts("undone", 1000);
    assert_released(&cluster, &kueue, &pods);
}

const KILLS: [&[usize]; 2] = [&[250, 830, 1900, 2770, 4100], &[900, 2600]];

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn a_thousand_pods_survive_a_controller_with_no_webhooks() {
    there_and_back(false, json!({}), [&[], &[]]);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn a_thousand_pods_survive_a_leader_that_is_killed_seven_times() {
    there_and_back(true, electing(), KILLS);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn a_thousand_pods_survive_both_at_once() {
    there_and_back(false, json!({}), KILLS);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn a_thousand_pods_survive_a_controller_that_first_starts_in_mid_run() {
    let cluster = Kueue::cluster();
    let pods = thousand_pods(&cluster);
    let preview = preview(&cluster.run(CHECK).exits(0));
    // With their queue label in place already, they need no exemption.
    for pod in &pods {
        cluster.patch(pod, json!({"metadata": {"labels": {QUEUE_NAME: "q"}}}));
    }
    let (pods, mut kueue) = (cluster.list("Pod", "a"), None);
    let start = || kueue = Some(Kueue::start(&cluster, Kueue::POD_INTEGRATION, json!({})));
    disturbed(&cluster, IMPORT, &[300], start).exits(0).counts("imported", 1000).says("controller is starting");
    assert_queued(&cluster, kueue.as_ref().unwrap(), &pods, &preview);
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn an_undo_beside_two_imports_costs_no_pod() {
    let cluster = Kueue::cluster();
    let pods = cluster.add_pods("a", 200);
    let retention = json!({"objectRetentionPolicies": {"workloads": {"afterFinished": "0s"}}});
    let kueue = Kueue::start_exempted(&cluster, retention);
    let imports = [(); 2].map(|()| cluster.importer(&format!("{IMPORT} --keep-going")).spawn());
    eventually("some Workloads", || cluster.workloads().len() > 120);
    let undo = cluster.run(&format!("{FULL_UNDO} --keep-going"));
    for output in imports.map(|import| import.wait_up_to(LONG_PATIENCE)).into_iter().chain([undo]) {
        assert!(matches!(output.status, Some(0 | 3)), "{output}");
    }
    kueue.catch_up();
    safety::survivors(&cluster, &pods);
    cluster.run(VERIFY).exits(0);
    cluster.run(FULL_UNDO).exits(0);
    assert_released(&cluster, &kueue, &pods);
}
