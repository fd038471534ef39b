//! Other people's mutating webhooks and policies, which can turn a patch of a label into a new image.

use std::sync::atomic::Ordering::SeqCst;

use crate::common::*;
use crate::support::webhook::Mutator;

/// As a registry mirror does, for the pod `p3` alone.
fn mirror(request: &Value) -> Option<(&str, Value)> {
    (request["object"].name() == "p3").then(|| ("/spec/containers/0/image", "mirror.example/trainer:1".into()))
}

#[test]
fn a_pod_that_would_be_rewritten_is_refused_before_any_write_whichever_it_is() {
    for (api, basics) in [(Api::Kueue, kueue_basics()), (Api::Volcano, volcano_basics())] {
        let cluster = Cluster::holding(api, basics);
        let pods = cluster.add_pods("a", 5);
        let _mirror = Mutator::start(&cluster, mirror);
        for command in [CHECK, IMPORT] {
            let output = cluster.read(command).exits(1).gives("p3", "WebhookRewrites").counts("failed", 1);
            output.says("spec.containers[0].image").never_says("mirror.example/");
        }
        cluster.run(&format!("{IMPORT} --keep-going")).exits(3).counts("imported", 4);
        assert_eq!(cluster.reload(&pods[3]), pods[3]);
    }
}

#[test]
fn undo_does_not_rewrite_a_pod_either() {
    for (api, basics, undo) in [(Api::Kueue, kueue_basics(), UNDO), (Api::Volcano, volcano_basics(), VOLCANO_UNDO)] {
        let cluster = Cluster::holding(api, basics);
        let pods = cluster.add_pods("a", 4);
        cluster.run(IMPORT).exits(0);
        let _mirror = Mutator::start(&cluster, mirror);
        cluster.read(undo).exits(1).gives("p3", "WebhookRewrites");
        cluster.run(&format!("{undo} --keep-going")).exits(3).counts("undone", 3);
        cluster.assert_imported(&pods[3..]);
    }
}

#[test]
fn neither_a_refusal_nor_a_busy_member_hides_the_rest_of_a_group() {
    let cluster = Cluster::kueue();
    let pods = cluster.create_all((0..4).map(|index| member("a", &format!("p{index}"), "g", 4)));
    let proxy = Proxy::new(&cluster);
    let conflicts = std::sync::atomic::AtomicUsize::new(0);
    proxy.before(move |_, request| {
        let is_busy = request.is_dry_run() && request.name() == Some("p1") && conflicts.fetch_add(1, SeqCst) < 6;
        if is_busy { Action::fail(409) } else { Action::Pass }
    });
    let harmless = Mutator::start(&cluster, |_| Some(("/spec/restartPolicy", "Never".into())));
    proxy.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    drop(harmless);

    let (kueue, _mirror) = (StandIn::start(&cluster), Mutator::start(&cluster, mirror));
    kueue.guard_queue_label();
    cluster.read(UNDO).exits(1).gives("p0", "WebhookRewrites");
}

#[test]
fn a_webhook_that_changes_nothing_that_matters_stops_nothing() {
    let cluster = Cluster::kueue();
    let pods = cluster.create_all([pod("a", "p").annotated("seen", "no")]);
    let _stamp = Mutator::start(&cluster, |_| Some(("/metadata/annotations/seen", "yes".into())));
    Proxy::new(&cluster).run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    Proxy::new(&cluster).run(UNDO).exits(0);
    cluster.assert_restored(&[pods[0].clone().annotated("seen", "yes")]);
}

#[test]
fn each_patch_is_tried_again_just_before_it_is_made() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 4);
    let checked = proxy::Fired::default();
    let is_late = checked.clone();
    let _mirror = Mutator::start(&cluster, move |request| mirror(request).filter(|_| is_late.get()));
    let proxy = Proxy::new(&cluster);
    proxy.meddle(Request::is_write, move |_| checked.set());
    proxy.run(IMPORT).exits(3).gives("p3", "WebhookRewrites").counts("imported", 3);
    cluster.assert_restored(&pods[3..]);
}

#[test]
fn with_no_right_to_see_the_webhooks_every_patch_is_tried() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 5);
    let _mirror = Mutator::start(&cluster, mirror);
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| request.lists("mutatingwebhookconfigurations"));
    proxy.run(CHECK).exits(1).gives("p3", "WebhookRewrites");
}

#[test]
fn a_webhook_that_spares_dry_runs_gets_one_pod_and_the_run_says_so() {
    let cluster = Cluster::volcano();
    let pods = cluster.add_pods("a", 4);
    let _sly = Mutator::start(&cluster, |request| {
        (request["dryRun"] != true).then(|| ("/spec/containers/0/image", "mirror.example/trainer:1".into()))
    });
    cluster.run(&format!("{IMPORT} -c 1")).exits(3).gives("p0", "WebhookRewrites").says("has changed");
    cluster.assert_restored(&pods[1..]);
}

#[test]
fn a_job_and_a_queue_are_guarded_too() {
    let cluster = Cluster::kueue();
    let train = job("a", "train", 1);
    cluster.create_all([vec![train.clone()], pods_of(&train, 1)].concat());
    let _meddler = Mutator::start(&cluster, |request| match request["object"].kind() {
        "Job" => Some(("/spec/suspend", true.into())),
        "ClusterQueue" => Some(("/spec/stopPolicy", "HoldAndDrain".into())),
        _ => None,
    });
    cluster.read(&format!("{IMPORT} --jobs")).exits(1).gives("train-0", "WebhookRewrites").says("spec.suspend");
    cluster.read("queue close main").exits(1).says("spec.stopPolicy");
}

#[test]
fn a_mutating_policy_counts_like_a_webhook() {
    let flags =
        ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];
    let cluster = Cluster::private(Api::Kueue, &flags);
    cluster.create_all(kueue_basics());
    let pods = cluster.add_pods("a", 5);
    let mutation = "[JSONPatch{op: 'add', path: '/spec/activeDeadlineSeconds', value: 60}]";
    let spec = json!({"reinvocationPolicy": "Never",
        "matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}]},
        "matchConditions": [{"name": "one", "expression": "object.metadata.name == 'p3'"}],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": mutation}}]});
    cluster.create(object("MutatingAdmissionPolicy", "", "deadline").with("/spec", spec));
    cluster.create(object("MutatingAdmissionPolicyBinding", "", "deadline").with("/spec/policyName", "deadline"));
    let dry_run = format!("{}?dryRun=All", cluster.path(&pods[3]));
    eventually("the policy to apply", || {
        cluster.call("PATCH", &dry_run, &json!({})).text().contains("activeDeadlineSeconds")
    });
    cluster.read(IMPORT).exits(1).gives("p3", "WebhookRewrites").counts("failed", 1);
}
