//! The API server. Every request goes through `once`, so each has a deadline and waits its turn.

mod call;
pub mod connect;
mod error;
mod list;
mod outline;
mod throttle;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use http::{HeaderMap, HeaderValue, Method, header};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use serde_json::{Value, json};

use self::call::{Call, Expects};
use self::connect::{Connection, Identity};
pub use self::error::{Backoff, Failure, answered};
use self::throttle::Throttle;
use crate::k8s::cluster_name::ClusterName;
use crate::k8s::resource::{Key, Resource, group_of};
use crate::k8s::write::{Verb, Write};
use crate::text::clean;

const USER_AGENT: &str = concat!("pod-importer/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Duration,
    pub chunk_size: u32,
    pub qps: Option<f64>,
    pub burst: u32,
}

struct Shared {
    connection: Connection,
    limits: Limits,
    throttle: Throttle,
    served: AtomicU64,
    warnings: Mutex<HashSet<String>>,
}

#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

impl Cluster {
    pub async fn connect(identity: &Identity, limits: Limits) -> Result<Self> {
        Ok(Self::over(connect::connect(identity).await?, limits))
    }

    pub fn over(connection: Connection, limits: Limits) -> Self {
        let throttle = Throttle::new(limits.qps, limits.burst);
        Self(Arc::new(Shared { connection, limits, throttle, served: AtomicU64::new(0), warnings: Mutex::default() }))
    }

    /// As far as the kubeconfig tells it.
    pub fn name(&self) -> ClusterName {
        let Connection { context, server, .. } = &self.0.connection;
        ClusterName { context: context.clone(), server: Some(server.clone()), uid: None }
    }

    pub fn default_namespace(&self) -> &str {
        &self.0.connection.namespace
    }

    /// Waits out the next try of `backoff`, and says whether there is one.
    pub async fn back_off(&self, backoff: &mut Backoff, failure: &Failure) -> bool {
        let Some(wait) = backoff.after(failure, self.0.served.load(Ordering::Relaxed)) else { return false };
        tokio::time::sleep(wait).await;
        true
    }

    /// Passes each of the server's warnings on once.
    fn warn(&self, headers: &HeaderMap, is_read: bool) {
        for warning in headers.get_all(header::WARNING).iter().filter_map(|value| value.to_str().ok()) {
            let mut warning = warning.trim_start_matches("299 - ");
            // A policy's warning about a write may quote the pod, env values and all.
            if !is_read && !warning.starts_with("\"unknown field") {
                warning = "a webhook or policy warned about a write; `kubectl label --dry-run=server` on one of the pods shows what it says";
            }
            if self.0.warnings.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.into()) {
                tracing::warn!("the API server says: {}", clean(warning));
            }
        }
    }

    async fn exchange(&self, call: &Call) -> Result<String, Failure> {
        let Some(mut request) = call.request.clone() else {
            return Err(Failure::Transport { message: "the request could not be built".into(), lasting: true });
        };
        request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        let is_read = request.method() == Method::GET;
        let unanswered = |error: kube::Error| Failure::from(connect::diagnose(&error));
        let reply = self.0.connection.client.send(request.map(Into::into)).await.map_err(unanswered)?;
        let (head, body) = reply.into_parts();
        let body = body.collect_bytes().await.map_err(unanswered)?;
        self.warn(&head.headers, is_read);
        let body = outline::to_json(&body, head.status.is_success()).map_or_else(|| body.into(), String::into_bytes);
        // "Not found" decides that a pod is gone, so it counts only from the API server itself.
        let is_foreign = || !serde_json::from_slice::<Value>(&body).is_ok_and(|status| status["kind"] == "Status");
        if head.status == 404 && matches!(call.expects, Expects::Object(_)) && is_foreign() {
            return Err(Failure::garbled());
        }
        if !head.status.is_success() {
            return Err(Failure::of_reply(&head, &body));
        }
        String::from_utf8(body).ok().filter(|body| call.expects.is_met_by(body)).ok_or_else(Failure::garbled)
    }

    async fn once(&self, call: &Call) -> Result<String, Failure> {
        let limit = self.0.limits.timeout;
        let result = tokio::time::timeout(limit, self.exchange(call)).await.unwrap_or(Err(Failure::Timeout(limit)));
        match &result {
            Ok(body) => {
                self.0.served.fetch_add(1, Ordering::Relaxed);
                self.0.throttle.served();
                tracing::debug!("{call}: {} bytes", body.len());
            }
            Err(failure) => {
                if failure.is(429) {
                    self.0.throttle.busy();
                }
                tracing::debug!("{call}: {}", failure.brief());
            }
        }
        result
    }

    /// For requests that are safe to repeat as they are.
    async fn send(&self, call: &Call) -> Result<String, Failure> {
        let mut backoff = Backoff::default();
        loop {
            self.turn().await;
            match self.once(call).await {
                Err(failure) if failure.passing() && self.back_off(&mut backoff, &failure).await => {}
                result => return result,
            }
        }
    }

    /// Waits until the rate limit allows one more request, and says whether it had to.
    pub async fn turn(&self) -> bool {
        self.0.throttle.turn().await
    }

    /// One try, at once: the caller has waited its `turn` before deciding on the write, so no decision goes stale here.
    pub async fn write_once(&self, write: &Write) -> Result<String, Failure> {
        self.once(&Call::write(write, false)).await
    }

    /// For a write that does no harm if it is applied twice.
    pub async fn write(&self, write: &Write) -> Result<String, Failure> {
        self.send(&Call::write(write, false)).await
    }

    /// One try of a dry run, under the same terms as `write_once`.
    pub async fn rehearse_once(&self, write: &Write) -> Result<String, Failure> {
        self.once(&Call::write(write, true)).await
    }

    pub async fn rehearse(&self, write: &Write) -> Result<String, Failure> {
        self.send(&Call::write(write, true)).await
    }

    async fn find(&self, call: Call) -> Result<Option<String>, Failure> {
        match self.send(&call).await {
            Err(failure) if failure.is(404) => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn get(&self, key: &Key) -> Result<Option<String>, Failure> {
        self.find(Call::get(key)).await
    }

    /// Deletes an object that only the importer uses, if it is still there.
    pub async fn discard(&self, key: &Key) -> Result<bool, Failure> {
        match self.write(&Write::new(key, Verb::Delete, json!({}))).await {
            Err(failure) if failure.is(404) => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// The discovery document of an API version, if it is served.
    pub async fn discover(&self, api_version: &str) -> Result<Option<String>> {
        let Some(call) = Call::discover(api_version) else { return Ok(None) };
        self.find(call).await.map_err(|failure| self.cannot(&format!("read the API {api_version}"), failure))
    }

    /// The name by which the server knows us.
    pub async fn user(&self) -> Option<String> {
        let key = Resource::of::<SelfSubjectReview>().key("", "");
        let review =
            Write::new(&key, Verb::Create, json!({"apiVersion": key.resource.api_version, "kind": key.resource.kind}));
        let reply: SelfSubjectReview = serde_json::from_str(&self.rehearse(&review).await.ok()?).ok()?;
        reply.status?.user_info?.username
    }

    /// Whether the server says that we may do this to such objects in every namespace.
    pub async fn may_everywhere(&self, verb: &str, resource: &Resource) -> bool {
        let key = Resource::of::<SelfSubjectAccessReview>().key("", "");
        let asked = json!({"verb": verb, "group": group_of(&resource.api_version), "resource": resource.plural});
        let review = json!({"apiVersion": key.resource.api_version, "kind": key.resource.kind, "spec": {"resourceAttributes": asked}});
        let reply = self.rehearse(&Write::new(&key, Verb::Create, review)).await.unwrap_or_default();
        serde_json::from_str::<Value>(&reply).is_ok_and(|review| review["status"]["allowed"] == true)
    }

    /// An error that says what could not be done and what to do, and that `answered` can still look into.
    pub fn cannot(&self, doing: &str, failure: Failure) -> anyhow::Error {
        let message = format!("cannot {doing} on {}: {failure}{}", self.0.connection.server, failure.advice());
        anyhow!(failure).context(message)
    }
}
