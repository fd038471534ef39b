//! Runs the real controllers of Kueue and Volcano against a test cluster.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::client::Client;
use super::cluster::Cluster;
use super::crds::{self, Api};
use super::eventually;
use super::http::Request;
use super::objects::*;
use super::process::{Daemon, free_ports};
use super::stand_in::set_exemption;

pub const WEBHOOKS: [(&str, &str); 2] =
    [("mutate", "MutatingWebhookConfiguration"), ("validate", "ValidatingWebhookConfiguration")];

pub fn named_binary(variable: &str, what: &str) -> PathBuf {
    let Some(path) = std::env::var_os(variable) else {
        panic!("this test needs {variable} to name the binary of {what}");
    };
    assert!(
        crds::upstream().is_some(),
        "this test needs IMPORTER_TEST_CRDS to name a folder of upstream CRDs, in the subfolders \
         kueue-v1beta2, kueue-v1beta1 and volcano"
    );
    fs::canonicalize(&path).unwrap_or_else(|error| panic!("{variable}={}: {error}", path.display()))
}

pub struct Kueue {
    client: Client,
    daemon: Option<Daemon>,
    folder: PathBuf,
    health: u16,
}

impl Kueue {
    /// The integrations that Kueue ships with, as far as these clusters have their kinds.
    pub const POD_INTEGRATION: &[&str] = &["pod", "batch/job", "deployment", "statefulset"];

    fn binary() -> PathBuf {
        named_binary("KUEUE_CONTROLLER", "Kueue's controller (with KUEUE_API=v1beta1 up to v0.14)")
    }

    /// The release that the binary behaves as.
    pub fn version() -> String {
        std::env::var("KUEUE_VERSION").expect("this test needs KUEUE_VERSION")
    }

    /// A cluster of its own that holds [`kueue_basics`] and suits the controller, not yet started.
    pub fn cluster() -> Cluster {
        Self::cluster_with(&[])
    }

    pub fn cluster_with(apiserver_flags: &[&str]) -> Cluster {
        let cluster = Cluster::private(Self::api(), apiserver_flags);
        cluster.create_all(kueue_basics());
        cluster
    }

    pub fn api() -> Api {
        Self::binary();
        match std::env::var("KUEUE_API").as_deref() {
            Ok("v1beta1") => Api::KueueV1beta1,
            Ok("v1beta2") | Err(_) => Api::Kueue,
            Ok(other) => panic!("KUEUE_API is {other}, not v1beta1 or v1beta2"),
        }
    }

    /// Publishes the configuration, starts the controller and registers its webhooks.
    pub fn start(cluster: &Cluster, frameworks: &[&str], settings: Value) -> Self {
        let folder = cluster.plane().folder();
        let [webhook, health] = free_ports();
        let config = json!({
            "apiVersion": format!("config.kueue.x-k8s.io/{}", cluster.api.kueue_version()), "kind": "Configuration",
            "health": {"healthProbeBindAddress": format!("127.0.0.1:{health}")}, "metrics": {"bindAddress": "0"},
            "webhook": {"host": "127.0.0.1", "port": webhook, "certDir": folder},
            "leaderElection": {"leaderElect": false}, "internalCertManagement": {"enable": false},
            "clientConnection": {"qps": 300, "burst": 500}, "featureGates": {"VisibilityOnDemand": false},
            "integrations": {"frameworks": frameworks}})
        .merged(settings);
        let published = config_map(&config);
        cluster.call("DELETE", &cluster.path(&published), &Value::Null);
        cluster.create(published);
        fs::write(folder.join("kueue.yaml"), config.to_string()).unwrap();
        provide_metrics_certificate(folder);

        let mut kueue = Self { client: Client::clone(cluster), daemon: None, folder: folder.into(), health };
        kueue.scale_up();
        for (verb, kind) in WEBHOOKS {
            let hooks = hooked_kinds(frameworks).map(|kind| hook(cluster, verb, kind, webhook));
            cluster.create(object(kind, "", "kueue").with("/webhooks", Value::from_iter(hooks)));
        }
        eventually("Kueue's webhooks to be called", || kueue.is_called());
        eventually("the ClusterQueue to be active", || cluster.get("ClusterQueue", "", "main").is("Active"));
        kueue
    }

    /// With the pod integration on, and the administrator exempted from its validation.
    pub fn start_exempted(cluster: &Cluster, settings: Value) -> Self {
        let kueue = Self::start(cluster, Self::POD_INTEGRATION, settings);
        kueue.exempt();
        kueue
    }

    pub fn exempt(&self) {
        set_exemption(&self.client, "kueue", true);
        // The webhook refuses this value, until the exemption holds.
        let canary = pod("default", "canary").labelled(MANAGED, "invalid");
        let path = "/api/v1/namespaces/default/pods?dryRun=All";
        eventually("the exemption", || self.client.call("POST", path, &canary).is_success());
    }

    /// Stops the controller and leaves its webhooks registered.
    pub fn scale_to_zero(&mut self) {
        self.daemon = None;
    }

    /// Starts the controller, if it is not running.
    pub fn scale_up(&mut self) {
        let start = || {
            Daemon::start(
                &self.folder,
                &Self::binary(),
                &["--config=kueue.yaml", "--kubeconfig=controllers", "--zap-log-level=2"],
            )
        };
        let daemon = self.daemon.get_or_insert_with(start);
        eventually("Kueue to be ready", || {
            assert!(!daemon.has_exited(), "{}", daemon.log_tail());
            Request::new("GET", "/readyz", &Value::Null).send_plain(self.health).is_ok_and(|reply| reply.is_success())
        });
    }

    pub fn uninstall(self) {
        self.remove_webhooks();
    }

    /// Leaves the controller running.
    pub fn remove_webhooks(&self) {
        for (_, kind) in WEBHOOKS {
            self.client.delete(&object(kind, "", "kueue"));
        }
        eventually("Kueue's webhooks to be forgotten", || !self.is_called());
    }

    fn is_called(&self) -> bool {
        let invalid = object("ResourceFlavor", "", "canary").with("/spec/nodeLabels/not a key", "x");
        let path = self.client.collection("ResourceFlavor", "") + "?dryRun=All";
        self.client.call("POST", &path, &self.client.api.convert(invalid)).text().contains("vresourceflavor")
    }

    /// Waits until the controller has worked through all that happened before: a pod submitted
    /// now goes through the same queues, and is admitted. Needs the pod integration.
    pub fn catch_up(&self) {
        let client = &self.client;
        if client.find("Namespace", "", "canary").is_none() {
            client.create_all([namespace("canary"), cluster_queue("canary"), local_queue("canary", "q", "canary")]);
        }
        let name = format!("canary-{}", client.list("Pod", "canary").len());
        let mut canary = submitted(pod("canary", &name));
        if client.find(WEBHOOKS[0].1, "", "kueue").is_none() {
            canary = canary
                .labelled(MANAGED, "true")
                .with("/spec/schedulingGates", json!([{"name": "kueue.x-k8s.io/admission"}]));
        }
        let canary = client.create(canary);
        assert!(is_gated(&canary), "the pod integration is off");
        eventually("a new pod to be admitted", || !is_gated(&client.reload(&canary)));
    }
}

/// A pod as a user submits it to the queue `q`: on no node, and not yet running.
pub fn submitted(pod: Value) -> Value {
    pod.labelled(QUEUE_NAME, "q").merged(json!({"spec": {"nodeName": null}, "status": null}))
}

pub fn is_gated(pod: &Value) -> bool {
    !pod["spec"]["schedulingGates"].items().is_empty()
}

/// Plays the scheduler and the kubelet for a pod that is not gated.
pub fn start_pod(client: &Client, pod: &Value) -> Value {
    let binding = json!({"metadata": {"name": pod.name()}, "target": {"kind": "Node", "name": "h100"}});
    client.must("POST", &format!("{}/binding", client.path(pod)), &binding);
    client.set_status(pod, running())
}

/// Kueue reads this fixed folder, even with metrics off, and has no setting to move it.
fn provide_metrics_certificate(from: &Path) {
    let folder = Path::new("/etc/kueue/metrics/certs");
    if !folder.join("tls.crt").exists() {
        for name in ["tls.key", "tls.crt"] {
            let copied = fs::create_dir_all(folder).and_then(|()| fs::copy(from.join(name), folder.join(name)));
            assert!(copied.is_ok(), "Kueue needs some tls.crt and tls.key in {}: {copied:?}", folder.display());
        }
    }
}

/// The name of a kind's integration in Kueue's configuration.
pub fn framework(kind: &str) -> String {
    format!("{}/{}", Api::Kueue.version_of(kind).split('/').next().unwrap(), kind.to_lowercase())
}

fn hooked_kinds<'a>(frameworks: &'a [&str]) -> impl Iterator<Item = &'static str> + 'a {
    let custom = crds::OWNER_KINDS.into_iter().chain(["JobSet"]).filter(|kind| frameworks.contains(&&*framework(kind)));
    ["Pod", "Job", "Deployment", "StatefulSet", "Workload", "ClusterQueue", "ResourceFlavor"].into_iter().chain(custom)
}

/// One webhook of a controller that listens on `port`.
pub fn hook(cluster: &Cluster, verb: &str, kind: &str, port: u16) -> Value {
    let api = cluster.api.version_of(kind);
    let (group, version) = api.split_once('/').unwrap_or(("", api));
    let name = kind.to_lowercase();
    let mut rule = json!({"apiGroups": [group], "apiVersions": [version], "operations": ["CREATE"], "resources": [crds::plural(kind)]});
    if verb == "validate" || group == "apps" || kind == "LeaderWorkerSet" {
        rule["operations"].push("UPDATE".into());
    }
    if (verb, kind) == ("validate", "Workload") {
        rule["resources"].push("workloads/status".into());
    }
    let url = format!("https://127.0.0.1:{port}/{verb}-{}-{version}-{name}", group.replace('.', "-"));
    json!({"name": format!("{}{name}.kb.io", &verb[..1]), "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "timeoutSeconds": 30, "rules": [rule],
        "clientConfig": {"url": url, "caBundle": cluster.plane().authority.bundle()}})
}

pub struct Volcano {
    _daemons: [Daemon; 2],
}

impl Volcano {
    fn binaries() -> [PathBuf; 2] {
        [
            named_binary("VOLCANO_SCHEDULER", "Volcano's scheduler"),
            named_binary("VOLCANO_CONTROLLER", "Volcano's controller manager"),
        ]
    }

    /// A cluster of its own that holds [`volcano_basics`], with a node that has room.
    pub fn cluster() -> Cluster {
        Self::binaries();
        let cluster = Cluster::private(Api::Volcano, &[]);
        let room = json!({"cpu": "64", "memory": "512Gi", "pods": "110", GPU: "8"});
        let status =
            json!({"capacity": room, "allocatable": room, "conditions": [condition("Ready", "True", "Ready")]});
        cluster.create_all(overlay(volcano_basics(), [node("h100").with("/status", status)]));
        // Admission taints a new node as not ready, and no node controller runs to lift that.
        cluster.patch(&node("h100"), json!({"spec": {"taints": null}}));
        cluster
    }

    /// With the shipped actions, none of which evicts.
    pub fn start(cluster: &Cluster) -> Self {
        let folder = cluster.plane().folder();
        let tier =
            |plugins: &[&str]| json!({"plugins": plugins.iter().map(|name| json!({"name": name})).collect::<Value>()});
        let config = json!({"actions": "enqueue, allocate, backfill",
            "tiers": [tier(&["priority", "gang", "conformance"]), tier(&["predicates", "proportion", "nodeorder"])]});
        // The scheduler watches the folder that holds its configuration.
        fs::create_dir_all(folder.join("volcano")).unwrap();
        fs::write(folder.join("volcano/scheduler.yaml"), config.to_string()).unwrap();
        let [scheduler, controller] = Self::binaries();
        let flags = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--scheduler-conf=volcano/scheduler.yaml"];
        let mut daemons = [Daemon::start(folder, &scheduler, &flags), Daemon::start(folder, &controller, &flags[..2])];
        // The scheduler creates this queue, and the controller opens it.
        eventually("Volcano to be ready", || {
            for daemon in &mut daemons {
                assert!(!daemon.has_exited(), "{}", daemon.log_tail());
            }
            cluster.find("Queue", "", "default").is_some_and(|queue| queue["status"]["state"] == "Open")
        });
        Self { _daemons: daemons }
    }
}
