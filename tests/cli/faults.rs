//! A server that fails, and a cluster that changes under the importer.

use std::collections::HashSet;
use std::sync::Mutex;

use crate::common::*;
use crate::support::proxy::Fired;

#[test]
fn a_forbidden_pod_list_is_never_a_success() {
    let cluster = Cluster::kueue();
    cluster.add_team("secret");
    cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| request.lists("pods") && request.namespace() != Some("a"));
    for command in [CHECK, &format!("{IMPORT} --keep-going"), VERIFY, UNDO, "snapshot -n a", "suggest -n a"] {
        proxy.run(&format!("{command} -n secret")).exits(2).says("secret");
    }
    assert_eq!(proxy.writes().len(), 0);
}

#[test]
fn a_second_page_that_keeps_failing_is_never_a_success() {
    let cluster = Cluster::kueue();
    cluster.add_team("paged");
    cluster.add_pods("paged", 3);
    let proxy = Proxy::new(&cluster);
    proxy.fail(500, is_later_page_of_pods);
    proxy.run("import -n paged --queuelabel queue --yes --chunk-size 2").exits(2).says("paged");
    assert_eq!(proxy.writes().len(), 0);
    assert!((2..=8).contains(&proxy.count(is_later_page_of_pods)));
}

#[test]
fn queues_that_cannot_be_listed_are_not_taken_as_absent() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    for resource in ["localqueues", "clusterqueues", "resourceflavors", "workloads"] {
        proxy.fail(403, move |request| request.lists(resource));
        proxy.run(IMPORT).exits(2).never_says("NotFound");
    }
    assert_eq!(proxy.writes().len(), 0);
}

#[test]
fn an_expired_continue_token_loses_and_repeats_no_pod() {
    for with_replacement in [true, false] {
        let cluster = Cluster::kueue();
        let pods = cluster.add_pods("a", 7);
        let proxy = Proxy::new(&cluster);
        // Once for the check, and once more for the pass that writes.
        let (before_probes, after_probes, probed) = (Fired::default(), Fired::default(), Fired::default());
        let expired = [before_probes.clone(), after_probes.clone()];
        proxy.before(move |_, request| {
            if request.is_dry_run() {
                probed.set();
            }
            let pass = if probed.get() { &after_probes } else { &before_probes };
            if !(is_later_page_of_pods(request) && pass.first()) {
                return Action::Pass;
            }
            let mut gone = Response::failure(410);
            if with_replacement {
                gone.edit(|status| status["metadata"]["continue"] = request.query("continue").into());
            }
            Action::Reply(gone)
        });
        let output = proxy.run(&format!("{IMPORT} --chunk-size 2")).exits(0).counts("total", 7).counts("imported", 7);
        assert_eq!(expired.map(|fired| fired.get()), [true, true]);
        assert_eq!(output.json()["pods"].items().len(), 7);
        cluster.assert_imported(&pods);
    }
}

#[test]
fn a_tenth_of_requests_failing_changes_nothing() {
    for live in [false, true] {
        let cluster = Cluster::kueue();
        let pods = cluster.add_pods("a", 15);
        let _kueue = live.then(|| StandIn::start(&cluster));
        let proxy = Proxy::new(&cluster);
        let injected = fail_a_tenth(&proxy, 1);
        assert_round_trip(&cluster, &proxy, &pods, &format!("{IMPORT} --chunk-size 5"));
        assert!(*lock(&injected) >= 5);
    }
}

/// Cuts the connection after each distinct write is applied for the first time.
#[track_caller]
pub fn cut_after_each_write(proxy: &Proxy) {
    let seen = Mutex::new(HashSet::new());
    proxy.before(move |_, request| {
        let body = request.json();
        let key = format!(
            "{} {} {} {}",
            request.method,
            request.path(),
            body["metadata"]["ownerReferences"],
            body["metadata"]["resourceVersion"]
        );
        // Fences differ in name each time, so they are told apart by their lack of an owner alone.
        let repeatable = request.method == "DELETE" && request.name().is_some_and(|name| name.contains("fence"));
        match request.is_write() && !repeatable && lock(&seen).insert(key) {
            true => Action::DropAfter,
            false => Action::Pass,
        }
    });
}

#[test]
fn a_write_whose_answer_was_lost_is_recognised_as_done() {
    for live in [false, true] {
        let cluster = Cluster::kueue();
        let pods = cluster.add_pods("a", 2);
        let _kueue = live.then(|| StandIn::start(&cluster));
        let proxy = Proxy::new(&cluster);
        cut_after_each_write(&proxy);
        assert_round_trip(&cluster, &proxy, &pods, IMPORT);
    }
}

#[test]
fn a_silent_server_is_given_up_on() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    proxy.each(|request| request.lists("pods"), |_| Action::Hang);
    proxy.run(&format!("{IMPORT} --request-timeout 1s")).exits(2).says("--request-timeout");
    assert!(proxy.count(|request| request.lists("pods")) <= 3);
    assert_eq!(proxy.writes().len(), 0);
}

#[test]
fn a_write_that_hangs_once_is_tried_again() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    proxy.once(|request| request.writes("pods"), |_| Action::Hang);
    proxy.run(&format!("{IMPORT} --request-timeout 2s")).exits(0);
    cluster.assert_imported(&pods);
}

#[test]
fn a_bare_pod_whose_first_patch_conflicts_is_imported() {
    let cluster = Cluster::kueue();
    let bare = cluster.create(pod("a", "p").merged(json!({"metadata": {"labels": null}})));
    let proxy = Proxy::new(&cluster);
    proxy.once(|request| request.writes("pods"), |_| Action::fail(409));
    proxy.importer("import -n a --mapping all.yaml --yes").file("all.yaml", "- toQueue: q").run().exits(0);
    let pods = [bare];
    cluster.assert_imported(&pods);
    proxy.run(UNDO).exits(0);
    cluster.assert_restored(&pods);
}

#[test]
fn another_writers_change_is_kept() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    proxy.meddle(
        |request| request.writes("pods"),
        |client| {
            client.patch(&pod("a", "p0"), json!({"metadata": {"labels": {"theirs": "kept"}}}));
        },
    );
    proxy.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    assert_eq!(cluster.reload(&pods[0]).label("theirs"), Some("kept"));
}

#[test]
fn a_pod_that_cannot_be_labelled_fails_alone_and_holds_no_quota() {
    for (status, most_tries) in [(409, 16), (403, 1), (422, 1)] {
        let cluster = Cluster::kueue();
        let pods = cluster.add_pods("a", 3);
        let proxy = Proxy::new(&cluster);
        let stubborn = |request: &Request| request.writes("pods") && request.name() == Some("p2");
        proxy.fail(status, stubborn);
        let output = proxy.run(IMPORT).exits(3).counts("imported", 2).counts("failed", 1);
        assert!(["WriteFailed", "CannotWrite"].contains(&output.pod("p2")["code"].text()), "{output}");
        assert!(proxy.count(stubborn) <= most_tries, "{status} was tried {} times", proxy.count(stubborn));
        cluster.assert_imported(&pods[..2]);
        cluster.assert_restored(&pods[2..]);
    }
}

#[test]
fn a_workload_that_cannot_be_admitted_is_removed() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    proxy.fail(422, |request| request.is_write() && request.is_status());
    proxy.run(IMPORT).exits(3).gives("p0", "WriteFailed");
    cluster.assert_restored(&pods);
}

/// Imports `p0` and `p1`, with `meddle` called just before the first write to `resource`.
fn meddled(cluster: &Cluster, resource: &'static str, meddle: fn(&Client)) -> (Vec<Value>, Output) {
    let pods = cluster.add_pods("a", 2);
    let proxy = Proxy::new(cluster);
    let concerns_p0 = |request: &Request| request.name() == Some("p0") || request.json().name().contains("p0");
    proxy.meddle(move |request| request.writes(resource) && concerns_p0(request), meddle);
    let output = proxy.run(IMPORT);
    cluster.assert_imported(&pods[1..]);
    assert_eq!(cluster.workloads().len(), 1, "a Workload was left");
    (pods, output)
}

#[test]
fn a_pod_deleted_during_the_import_leaves_no_workload() {
    for resource in ["workloads", "pods"] {
        let (_, output) = meddled(&Cluster::kueue(), resource, |client| client.delete(&pod("a", "p0")));
        output.exits(0).gives("p0", "PodGone").counts("skipped", 1);
    }
}

#[test]
fn a_pod_recreated_under_its_name_is_untouched() {
    for resource in ["workloads", "pods"] {
        let cluster = Cluster::kueue();
        let (_, output) = meddled(&cluster, resource, |client| {
            client.delete(&pod("a", "p0"));
            client.create(pod("a", "p0"));
        });
        output.exits(0).gives("p0", "PodGone");
        let successor = cluster.pod("a", "p0");
        assert_eq!(successor["metadata"]["labels"], json!({"queue": "q"}));
        assert_eq!(successor["metadata"]["annotations"], Value::Null);
    }
}

#[test]
fn a_pod_given_another_image_meanwhile_is_not_armed() {
    let cluster = Cluster::kueue();
    let (_, output) = meddled(&cluster, "pods", |client| {
        let changed = client.pod("a", "p0").with("/spec/containers/0/image", "registry.example/trainer:2");
        client.must("PUT", &client.path(&changed), &changed);
    });
    output.exits(3).counts("failed", 1);
    assert_eq!(cluster.pod("a", "p0").label(MANAGED), None);
}

#[test]
fn a_pod_queued_elsewhere_meanwhile_keeps_that_queue() {
    let cluster = Cluster::kueue();
    let (_, output) = meddled(&cluster, "pods", |client| {
        client.patch(&pod("a", "p0"), json!({"metadata": {"labels": {QUEUE_NAME: "other"}}}));
    });
    output.exits(3).gives("p0", "QueueConflict");
    assert_eq!(cluster.pod("a", "p0").label(QUEUE_NAME), Some("other"));
}

#[test]
fn an_unknown_container_field_is_copied_and_its_pruning_is_noticed() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    // Plays a Kubernetes that is newer than both the importer and the Workload CRD.
    proxy.after(
        |request| request.resource() == "pods",
        |_, _, response| {
            if response.body.starts_with(b"{") {
                response.body = response
                    .text()
                    .replace(r#""imagePullPolicy":"#, r#""futureField":{"x":1},"imagePullPolicy":"#)
                    .into();
            }
        },
    );
    proxy.run(IMPORT).exits(3).gives("p0", "TemplateMismatch");
    let create =
        proxy.requests().into_iter().find(|request| request.method == "POST" && request.resource() == "workloads");
    assert_eq!(
        create.unwrap().json()["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["futureField"],
        json!({"x": 1})
    );
    assert_eq!(cluster.reload(&pods[0]), pods[0]);
    assert_eq!(cluster.workloads().len(), 0);
}

#[test]
fn a_policy_that_refuses_only_the_probed_pod_fails_that_pod_alone() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 3);
    let proxy = Proxy::new(&cluster);
    proxy.before(|_, request| {
        let mut refusal = Response::failure(400);
        refusal
            .edit(|status| status["message"] = r#"admission webhook "policy.example.com" denied the request"#.into());
        if request.method == "PATCH" && request.name() == Some("p0") { Action::Reply(refusal) } else { Action::Pass }
    });
    proxy.run(&format!("{IMPORT} --keep-going")).exits(3).counts("failed", 1);
    cluster.assert_restored(&pods[..1]);
    cluster.assert_imported(&pods[1..]);
}
