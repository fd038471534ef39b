//! Importing under a running controller, played by a stand-in.

use std::sync::{Arc, Mutex};

use crate::common::*;

fn protocol(api: Api) {
    let cluster = Cluster::holding(api, kueue_basics());
    let pods = cluster.add_pods("a", 4);
    let _kueue = StandIn::start(&cluster);
    let proxy = Proxy::new(&cluster);
    let queued = Arc::new(Mutex::new(Vec::new()));
    let seen = queued.clone();
    proxy.after(
        |request| request.writes("workloads"),
        move |client, _, _| {
            let waits = |workload: &Value| workload["spec"]["active"] != false && !workload.is("QuotaReserved");
            lock(&seen).extend(client.workloads().into_iter().filter(waits));
        },
    );
    proxy.run(IMPORT).exits(0).counts("imported", 4);
    cluster.assert_imported(&pods);
    assert_eq!(*lock(&queued), [] as [Value; 0], "Kueue's scheduler could have raced for these");

    // Each pod is labelled only after a fence that follows the last write to its Workload.
    let writes = proxy.writes();
    for pod in &pods {
        let workload = cluster.workload_of(pod);
        let settled = writes.iter().rposition(|write| write.name() == Some(workload.name())).unwrap();
        let labelled = writes.iter().position(|write| write.name() == Some(pod.name())).unwrap();
        assert!(settled < labelled && writes[settled..labelled].iter().any(is_fence), "{}", pod.name());
    }
    cluster.read(IMPORT).exits(0).counts("alreadyImported", 4);
    Proxy::new(&cluster).run(UNDO).exits(0);
    cluster.assert_restored(&pods);
}

#[test]
fn workloads_are_never_queued_and_pods_wait_for_the_fence_on_v1beta2() {
    protocol(Api::Kueue);
}

#[test]
fn workloads_are_never_queued_and_pods_wait_for_the_fence_on_v1beta1() {
    protocol(Api::KueueV1beta1);
}

#[test]
fn with_no_answer_to_the_fence_nothing_is_labelled() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 2);
    let kueue = StandIn::start(&cluster);
    kueue.stall(true);
    let proxy = Proxy::new(&cluster);
    proxy.run(&format!("{IMPORT} --fence-timeout 500ms")).exits(3).counts("imported", 0).counts("failed", 2);
    assert_eq!(proxy.count(|request| request.writes("pods")), 0);
    assert!(cluster.workloads().iter().all(|workload| workload.label(FENCE).is_none()));
    kueue.stall(false);
    proxy.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
}

#[test]
fn a_workload_preempted_during_the_fence_does_not_cost_its_pod() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    let _kueue = StandIn::start(&cluster);
    let proxy = Proxy::new(&cluster);
    let victim = pods[0].clone();
    proxy.meddle(is_fence, move |client| {
        let workload = client.workload_of(&victim);
        let mut conditions = workload["status"]["conditions"].items().to_vec();
        conditions.retain(|condition| condition["type"] != "Evicted");
        conditions.push(condition("Evicted", "True", "Preempted"));
        client.set_status(&workload, json!({"conditions": conditions}));
    });
    proxy.run(IMPORT).exits(3).gives("p0", "WorkloadConflict");
    assert_eq!(cluster.reload(&pods[0]), pods[0]);
}

#[test]
fn a_refusing_webhook_is_found_before_any_write_and_the_remedy_is_printed() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 2);
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    for command in [CHECK, IMPORT, &format!("{IMPORT} --keep-going")] {
        cluster.read(command).exits(1).gives("p0", "WebhookRefuses").gives("p1", "WebhookRefuses");
    }
    let text = cluster.read("import -n a --queuelabel queue --yes").exits(1);
    let text = text.says("vpod.kb.io").says("matchConditions").says("integrations");

    // The remedy is pasted into a shell as printed.
    let start = text.stdout.find("kubectl patch").unwrap_or_else(|| panic!("no command in {text}"));
    paste(&cluster, text.stdout[start..].lines().next().unwrap()).exits(0);
    eventually("the exemption", || !kueue.is_called());
    Proxy::new(&cluster).run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
}

#[test]
fn a_pod_that_has_its_queue_label_needs_no_exemption() {
    let cluster = Cluster::kueue();
    let pods = [cluster.create(pod("a", "p").labelled(QUEUE_NAME, "q"))];
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    let proxy = Proxy::new(&cluster);
    proxy.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    proxy.run(UNDO).exits(0);
    cluster.assert_restored(&pods);
}

#[test]
fn a_labelled_pod_does_not_hide_the_refusal_of_an_unlabelled_one() {
    let cluster = Cluster::kueue();
    cluster.create_all([pod("a", "first").labelled(QUEUE_NAME, "q"), pod("a", "second")]);
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    cluster.read(IMPORT).exits(1).gives("second", "WebhookRefuses");
}

#[test]
fn webhooks_with_no_controller_behind_them_are_called_that() {
    let cluster = Cluster::kueue();
    cluster.add_pods("a", 1);
    let kueue = StandIn::start(&cluster);
    kueue.scale_to_zero();
    let output = cluster.read(IMPORT).exits(1).gives("p0", "WebhookRefuses");
    assert!(output.group("WebhookRefuses").to_string().contains("controller"), "{output}");
    output.never_says("matchConditions");
}

#[test]
fn without_the_right_to_see_webhooks_a_queues_status_means_that_kueue_runs() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 1);
    cluster.set_status(&cluster_queue("main"), json!({"conditions": [condition("Active", "True", "Ready")]}));
    let _kueue = StandIn::start(&cluster);
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| request.resource().ends_with("webhookconfigurations"));
    proxy.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    assert_eq!(proxy.count(is_fence), 1);
}

#[test]
fn the_configuration_is_read_from_the_namespace_of_the_webhooks_service() {
    // It never matches, so the service need not exist.
    let hook = json!({"name": "vworkload.kb.io", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "matchConditions": [{"name": "never", "expression": "false"}],
        "clientConfig": {"service": {"namespace": "batch-system", "name": "webhook"}},
        "rules": [{"apiGroups": ["kueue.x-k8s.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["workloads"]}]});
    let excluding = configuration(json!({"resources": {"excludeResourcePrefixes": ["memory"]}}));
    let cluster = Cluster::holding(
        Api::Kueue,
        kueue_with([
            namespace("batch-system"),
            config_map(&excluding)
                .merged(json!({"metadata": {"namespace": "batch-system", "name": "helm-kueue-manager-config"}})),
            object("ValidatingWebhookConfiguration", "", "helm-kueue").with("/webhooks", json!([hook])),
            pod("batch-system", "manager"),
            pod("a", "p"),
        ]),
    );
    let output = cluster.read("check -A --queuelabel queue -o json").exits(0).counts("total", 1);
    assert_eq!(output.pod("p")["usage"], json!({"cpu": "1"}));
}
