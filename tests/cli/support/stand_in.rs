//! The parts of a running Kueue that an import meets: its webhooks, and its answer to an inactive
//! Workload. It stops no pod; the proxy's check says when the real one would have.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, json};

use super::client::Client;
use super::cluster::Cluster;
use super::http::{Request, Server};
use super::objects::*;
use super::plane::ADMIN;
use super::{eventually, lock, webhook};

pub const CONFIGURATION: &str = "kueue-validating-webhook-configuration";

/// Calls a function again and again until dropped, as a controller would.
pub struct Reconciler(Option<(Sender<()>, JoinHandle<()>)>);

impl Reconciler {
    pub fn start(client: &Client, step: impl Fn(&Client) + Send + 'static) -> Self {
        let client = client.clone();
        let (stop, stopped) = mpsc::channel();
        let worker = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
                step(&client);
            }
        });
        Self(Some((stop, worker)))
    }
}

impl Drop for Reconciler {
    fn drop(&mut self) {
        let (stop, worker) = self.0.take().unwrap();
        drop(stop);
        assert!(worker.join().is_ok() || thread::panicking(), "a reconciler panicked");
    }
}

#[derive(Default)]
struct Switches {
    /// Held over each round, so that none is under way once a stall has begun.
    stalled: Mutex<bool>,
    down: AtomicBool,
    guards_queue_label: AtomicBool,
}

pub struct StandIn {
    client: Client,
    switches: Arc<Switches>,
    _reconciler: Reconciler,
    _webhook: Server,
}

impl StandIn {
    /// A running controller whose pod and Job integrations are off.
    pub fn start(cluster: &Cluster) -> Self {
        let switches = Arc::new(Switches::default());
        let authority = &cluster.plane().authority;
        let seen = switches.clone();
        let webhook = webhook::serve(cluster, move |request| (!seen.down.load(SeqCst)).then(|| judge(request, &seen)));
        let hooks = [("workload", "kueue.x-k8s.io"), ("pod", ""), ("job", "batch")].map(|(kind, group)| {
            json!({"name": format!("v{kind}.kb.io"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": format!("https://127.0.0.1:{}/", webhook.port), "caBundle": authority.bundle()},
                "rules": [{"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"],
                    "resources": [format!("{kind}s")]}]})
        });
        cluster.create(object("ValidatingWebhookConfiguration", "", CONFIGURATION).with("/webhooks", json!(hooks)));
        let seen = switches.clone();
        let reconciler = Reconciler::start(cluster, move |client| {
            let stalled = lock(&seen.stalled);
            if !*stalled {
                evict_inactive(client);
            }
        });
        let stand_in = Self { client: Client::clone(cluster), switches, _reconciler: reconciler, _webhook: webhook };
        eventually("the webhook to be called", || stand_in.is_called());
        stand_in
    }

    /// Turns the pod and Job integrations on, so that the queue label cannot be changed.
    pub fn guard_queue_label(&self) {
        self.switches.guards_queue_label.store(true, SeqCst);
    }

    /// Stops reacting to Workloads, or starts again. The webhooks still answer.
    pub fn stall(&self, stalled: bool) {
        *lock(&self.switches.stalled) = stalled;
    }

    /// Leaves the webhooks registered with nothing behind them.
    pub fn scale_to_zero(&self) {
        self.stall(true);
        self.switches.down.store(true, SeqCst);
    }

    pub fn scale_up(&self) {
        self.switches.down.store(false, SeqCst);
        self.stall(false);
    }

    /// Exempts the administrator from the pod and Job webhooks, or takes that back.
    pub fn exempt(&self, exempt: bool) {
        set_exemption(&self.client, CONFIGURATION, exempt);
        eventually("the exemption to change", || self.is_called() != exempt);
    }

    /// The API server learns of webhooks through a watch, so the only way to know is to try.
    pub fn is_called(&self) -> bool {
        let path = "/api/v1/namespaces/default/pods?dryRun=All";
        self.client.call("POST", path, &pod("default", "canary")).text().contains("vpod.kb.io")
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.client.delete(&object("ValidatingWebhookConfiguration", "", CONFIGURATION));
            eventually("the webhook to be forgotten", || !self.is_called());
        }
    }
}

/// What a cluster's administrator does to allow an import while the integrations are on.
pub fn set_exemption(client: &Client, configuration: &str, exempt: bool) {
    let conditions = exempt
        .then(|| json!([{"name": "pod-importer", "expression": format!("request.userInfo.username != '{ADMIN}'")}]));
    let configuration = client.get("ValidatingWebhookConfiguration", "", configuration);
    let others = ["vworkload.kb.io", "vclusterqueue.kb.io", "vresourceflavor.kb.io", "vdeployment.kb.io"];
    let names =
        configuration["webhooks"].items().iter().map(|hook| hook["name"].text()).filter(|name| !others.contains(name));
    let hooks: Value = names.map(|name| json!({"name": name, "matchConditions": conditions})).collect();
    let path = client.path(&configuration);
    let request = Request::new("PATCH", &path, &json!({"webhooks": hooks}));
    let response = client.send(request.with_header("content-type", "application/strategic-merge-patch+json"));
    assert!(response.is_success(), "{}", response.text());
}

fn judge(request: &Value, switches: &Switches) -> Value {
    let (new, old) = (&request["object"], &request["oldObject"]);
    let requeued = old.is_object() && new.label(QUEUE_NAME) != old.label(QUEUE_NAME);
    let refused = new.name() == "canary" || (requeued && switches.guards_queue_label.load(SeqCst));
    let message = format!(
        "metadata.labels[{QUEUE_NAME}]: Invalid value: {:?}: field is immutable",
        new.label(QUEUE_NAME).unwrap_or_default()
    );
    let status = refused.then(|| json!({"code": 403, "reason": "Forbidden", "message": message}));
    json!({"allowed": !refused, "status": status})
}

/// Answers an inactive Workload, and so a fence, as the controller does.
pub fn evict_inactive(client: &Client) {
    for workload in client.workloads() {
        if workload["spec"]["active"] == false && !workload.is("Evicted") {
            let mut conditions = workload["status"]["conditions"].items().to_vec();
            conditions.retain(|condition| condition["type"] != "Evicted");
            conditions.push(condition("Evicted", "True", "Deactivated"));
            let patch = json!({"metadata": {"resourceVersion": workload["metadata"]["resourceVersion"]},
                "status": {"conditions": conditions}});
            // After a conflict, the next round decides again.
            client.call("PATCH", &format!("{}/status", client.path(&workload)), &patch);
        }
    }
}
