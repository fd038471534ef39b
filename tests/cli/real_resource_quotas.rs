//! What a ResourceQuota does to work under Kueue's real controller. See `real_kueue` for how to run this.

use crate::common::*;
use crate::resource_quotas::quota;
use crate::support::controllers::{Kueue, is_gated, submitted};
use crate::support::operators::{Kubernetes, kube_controllers};

#[test]
#[ignore = "needs KUEUE_CONTROLLER"]
fn pods_that_wait_keep_admitted_work_from_starting_until_the_hint_is_followed() {
    let cluster = Kueue::cluster();
    let (_kubernetes, _quotas) = (Kubernetes::start(&cluster), kube_controllers(&cluster, "resourcequota"));
    let backoff = json!({"backoffBaseSeconds": 1, "backoffMaxSeconds": 1});
    let mut wait = json!({"timeout": "8s", "blockAdmission": false, "requeuingStrategy": backoff});
    if cluster.api == Api::KueueV1beta1 {
        wait["enable"] = true.into();
    }
    let group = resource_group(&["h100"], json!({"cpu": "2", "memory": "1Ti"}));
    cluster.patch(&cluster_queue("main"), json!({"spec": {"resourceGroups": [group]}}));
    let _kueue = Kueue::start_exempted(&cluster, json!({"waitForPodsReady": wait}));
    let limit = cluster.create(quota("a", "q", json!({"requests.cpu": "3"})));
    let is_used = |cpu: &str| cluster.reload(&limit)["status"]["used"]["requests.cpu"] == cpu;
    eventually("the quota's controller", || is_used("0"));
    cluster.run(VERIFY).exits(0).never_says("ResourceQuota");

    // It waits for more than the queue has, and takes all that the ResourceQuota allows.
    let large = submitted(pod("a", "large")).labelled(QUEUE_NAME, "q").requesting(json!({"cpu": "3"}));
    assert!(is_gated(&cluster.create(large)));
    let small = submitted(pod("a", "small")).labelled(QUEUE_NAME, "q");
    eventually("the pod to be counted", || is_used("3"));
    let create = || cluster.call("POST", "/api/v1/namespaces/a/pods?dryRun=All", &small);
    eventually("a pod that fits the queue to be refused", || create().text().contains("exceeded quota"));

    let train = cluster.create(job("a", "train", 1).labelled(QUEUE_NAME, "q").merged(json!({"status": null})));
    let its_pods = || Vec::from_iter(cluster.list("Pod", "a").into_iter().filter(|pod| pod.is_owned_by(&train)));
    eventually("the Job to be named", || cluster.run(VERIFY).mentions("ResourceQuota a/q refuses its next pod"));
    eventually("the Job to time out", || {
        cluster.workload_of(&train)["status"].to_string().contains("PodsReadyTimeout")
    });
    assert!(its_pods().is_empty());

    let output = cluster.run(VERIFY).says("until waitForPodsReady evicts it");
    paste(&cluster, &hinted(&output, "ResourceQuotaConflict")).exits(0);
    eventually("the Job to run", || its_pods().iter().any(|pod| pod.is("Ready")));
    assert!(create().is_success());
    assert!(!cluster.run(VERIFY).mentions("ResourceQuota"));
}
