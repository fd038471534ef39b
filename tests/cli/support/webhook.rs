//! Admission webhooks on loopback.

use std::io::BufReader;

use base64::prelude::*;
use rustls::{ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::client::Client;
use super::cluster::Cluster;
use super::eventually;
use super::http::{Request, Response, Server};
use super::objects::*;
use super::proxy::Fired;

/// Answers each admission request with what `judge` returns. With `None` it hangs up.
pub fn serve(cluster: &Cluster, judge: impl Fn(&Value) -> Option<Value> + Send + Sync + 'static) -> Server {
    let tls = cluster.plane().authority.server(&["127.0.0.1"]).server_config();
    Server::start(move |socket| {
        let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket));
        loop {
            let review = Request::read(&mut stream)?.json();
            let Some(response) = judge(&review["request"]) else { return Ok(()) };
            let response = response.with("/uid", review["request"]["uid"].clone());
            let reply = json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response});
            Response::new(200, &reply).write(stream.get_mut())?;
        }
    })
}

/// Someone else's mutating webhook, which sees every write of a pod, a Job or a ClusterQueue.
/// Dropping it fails the test if it never changed one.
pub struct Mutator {
    client: Client,
    changed: Fired,
    _server: Server,
}

impl Mutator {
    /// `change` gets the admission request, and returns the path and the value to set, if any.
    pub fn start(cluster: &Cluster, change: impl Fn(&Value) -> Option<(&str, Value)> + Send + Sync + 'static) -> Self {
        let changed = Fired::default();
        let flag = changed.clone();
        let server = serve(cluster, move |request| {
            if request["object"].name() == "canary" {
                return Some(json!({"allowed": false}));
            }
            let Some((path, value)) = change(request) else { return Some(json!({"allowed": true})) };
            flag.set();
            let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
            Some(json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)}))
        });
        let hook = json!({"name": "mirror.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": format!("https://127.0.0.1:{}/", server.port), "caBundle": cluster.plane().authority.bundle()},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"],
                "resources": ["pods", "jobs", "clusterqueues"]}]});
        cluster.create(object("MutatingWebhookConfiguration", "", "mirror").with("/webhooks", json!([hook])));
        let mutator = Self { client: Client::clone(cluster), changed, _server: server };
        eventually("the webhook to be called", || mutator.is_called());
        mutator
    }

    fn is_called(&self) -> bool {
        let path = "/api/v1/namespaces/default/pods?dryRun=All";
        self.client.call("POST", path, &pod("default", "canary")).text().contains("mirror.example.com")
    }
}

impl Drop for Mutator {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.client.delete(&object("MutatingWebhookConfiguration", "", "mirror"));
            eventually("the webhook to be forgotten", || !self.is_called());
            assert!(self.changed.get(), "the webhook never changed anything");
        }
    }
}
