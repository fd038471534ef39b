//! Runs the real controllers of owners, and plays the scheduler and the kubelet for the pods that they make.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::assets::binary;
use super::client::Client;
use super::cluster::Cluster;
use super::controllers::{WEBHOOKS, hook, is_gated, named_binary};
use super::objects::*;
use super::process::{Daemon, free_ports};
use super::stand_in::Reconciler;
use super::{crds, eventually};

/// These of Kubernetes' own controllers.
pub fn kube_controllers(cluster: &Cluster, names: &str) -> Daemon {
    let flags = format!(
        "--kubeconfig=controllers --secure-port=0 --leader-elect=false --kube-api-qps=500 --controllers={names}"
    );
    Daemon::start(cluster.plane().folder(), &binary("kube-controller-manager"), &Vec::from_iter(flags.split(' ')))
}

/// Starts each pod that is not gated on the node `h100`, and ends each that is being deleted. A race is left to the next round.
fn tend_pods(client: &Client) {
    for pod in client.list("Pod", "").iter().filter(|pod| pod.namespace() != "canary") {
        let path = client.path(pod);
        if pod.is_deleted() {
            client.call("DELETE", &path, &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}}));
        } else if !is_gated(pod) && pod["status"]["phase"] == "Pending" {
            let binding =
                json!({"metadata": {"name": pod.name(), "uid": pod.uid()}, "target": {"kind": "Node", "name": "h100"}});
            client.call("POST", &format!("{path}/binding"), &binding);
            client.call(
                "PATCH",
                &format!("{path}/status"),
                &json!({"metadata": {"uid": pod.uid()}, "status": running()}),
            );
        }
    }
}

/// All that Kubernetes itself does for an owner.
pub struct Kubernetes {
    _kubelet: Reconciler,
    _controllers: Daemon,
}

impl Kubernetes {
    pub fn start(cluster: &Cluster) -> Self {
        let names = "garbagecollector,job,deployment,replicaset,statefulset";
        Self { _controllers: kube_controllers(cluster, names), _kubelet: Reconciler::start(cluster, tend_pods) }
    }
}

/// The UIDs of a namespace's pods that are not being deleted.
pub fn pod_uids(client: &Client, namespace: &str) -> BTreeSet<String> {
    client.list("Pod", namespace).iter().filter(|pod| !pod.is_deleted()).map(|pod| pod.uid().into()).collect()
}

/// Waits until the namespace has this many pods, all running, and its owners' controllers have counted them.
#[track_caller]
pub fn settled_pods(client: &Client, namespace: &str, count: usize) -> Vec<Value> {
    let is_counted = |owner: &Value| {
        let (status, wanted) = (&owner["status"], &owner["spec"]["replicas"]);
        status["observedGeneration"] == owner["metadata"]["generation"]
            && (*wanted == 0 || (status["updatedReplicas"] == *wanted && status["readyReplicas"] == *wanted))
    };
    let mut pods = Vec::new();
    eventually(&format!("{count} running pods in {namespace}"), || {
        pods = client.list("Pod", namespace);
        pods.len() == count
            && pods.iter().all(|pod| pod.is("Ready") && !pod.is_deleted())
            && ["Deployment", "StatefulSet"]
                .iter()
                .flat_map(|kind| client.list(kind, namespace))
                .all(|owner| is_counted(&owner))
    });
    pods
}

/// The controller and the webhooks of JobSet or LeaderWorkerSet. `probe` is an owner that the webhooks accept.
pub fn operator(cluster: &Cluster, probe: &Value) -> Daemon {
    let (kind, folder) = (probe.kind(), cluster.plane().folder());
    let (name, variable) = if kind == "JobSet" { ("jobset", "JOBSET_CONTROLLER") } else { ("lws", "LWS_CONTROLLER") };
    let program = named_binary(variable, &format!("the controller of {kind}"));
    assert!(
        crds::upstream_owners().is_some(),
        "this test needs the upstream CRDs of owners in IMPORTER_TEST_CRDS/owners"
    );
    let [port] = free_ports();
    let config = json!({"apiVersion": format!("config.{name}.x-k8s.io/v1alpha1"), "kind": "Configuration",
        "health": {"healthProbeBindAddress": "0"}, "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": port, "certDir": folder},
        "leaderElection": {"leaderElect": false}, "internalCertManagement": {"enable": false}});
    fs::write(folder.join(format!("{name}.yaml")), config.to_string()).unwrap();
    let mut daemon = Daemon::start(folder, &program, &[&format!("--config={name}.yaml"), "--kubeconfig=controllers"]);
    for (verb, configuration) in WEBHOOKS {
        let own = |kind: &str| {
            hook(cluster, verb, kind, port).with("/name", format!("{}.{name}.example", kind.to_lowercase()))
        };
        cluster.create(object(configuration, "", name).with("/webhooks", json!([own(kind), own("Pod")])));
    }
    let (path, probe) =
        (cluster.collection(kind, "default") + "?dryRun=All", probe.clone().with("/metadata/namespace", "default"));
    // The mutating webhook fills in a default that the CRD does not.
    eventually(&format!("the webhooks of {kind}"), || {
        assert!(!daemon.has_exited(), "{}", daemon.log_tail());
        let reply = cluster.call("POST", &path, &probe);
        reply.is_success() && ["enableDNSHostnames", "subdomainPolicy"].iter().any(|field| reply.text().contains(field))
    });
    daemon
}
