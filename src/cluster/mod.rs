//! The API server. Every request goes through `once`, so each has a deadline and waits its turn.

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
use http::{Method, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use self::connect::{Connection, Identity};
use self::throttle::Throttle;
use crate::k8s::object::Bare;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};
use crate::text::clean;

pub use self::error::{Backoff, Failure, answered};

const JSON: &str = "application/json";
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

struct Call {
    method: Method,
    path: String,
    accept: &'static str,
    content_type: &'static str,
    body: Vec<u8>,
    expects: Expects,
}

/// What a reply has to be. Anything else comes from something in between, and says nothing about what the server did.
enum Expects {
    Anything,
    /// The object of this name.
    Object(String),
    Json,
}

impl Expects {
    fn is_met_by(&self, body: &str) -> bool {
        match self {
            Self::Anything => true,
            Self::Object(name) => serde_json::from_str(body)
                .is_ok_and(|Bare { metadata }| metadata.name == *name && !metadata.uid.is_empty()),
            Self::Json => serde_json::from_str::<serde::de::IgnoredAny>(body).is_ok(),
        }
    }
}

/// Text as one segment of a path, or one value of a query.
fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn group_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

fn collection_path(resource: &Resource, namespace: &str) -> String {
    let within = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escape(namespace)) };
    format!("{}{within}/{}", group_path(&resource.api_version), resource.plural)
}

fn object_path(key: &Key) -> String {
    format!("{}/{}", collection_path(&key.resource, &key.namespace), escape(&key.name))
}

impl Call {
    fn get(path: String) -> Self {
        Self {
            method: Method::GET,
            path,
            accept: JSON,
            content_type: JSON,
            body: Vec::new(),
            expects: Expects::Anything,
        }
    }

    fn write(write: &Write, dry_run: bool) -> Self {
        let (key, merge) = (&write.key, "application/merge-patch+json");
        let (method, content_type, mut path) = match write.verb {
            Verb::Create => (Method::POST, JSON, collection_path(&key.resource, &key.namespace)),
            Verb::Patch => (Method::PATCH, merge, object_path(key)),
            Verb::PatchStatus => (Method::PATCH, merge, object_path(key) + "/status"),
            Verb::ApplyStatus(manager) => (
                Method::PATCH,
                "application/apply-patch+yaml",
                format!("{}/status?fieldManager={manager}&force=true", object_path(key)),
            ),
            Verb::Delete => (Method::DELETE, JSON, object_path(key)),
        };
        if dry_run {
            path += if path.contains('?') { "&dryRun=All" } else { "?dryRun=All" };
        }
        // A delete that has a body takes all its options from there, and ignores the query.
        let body = if dry_run && write.verb == Verb::Delete { &json!({"dryRun": ["All"]}) } else { &write.body };
        let is_answered = write.verb != Verb::Delete && !key.name.is_empty();
        let expects = if is_answered { Expects::Object(key.name.clone()) } else { Expects::Json };
        Self { method, path, accept: JSON, content_type, body: body.to_string().into_bytes(), expects }
    }
}

impl Cluster {
    pub async fn connect(identity: &Identity, limits: Limits) -> Result<Self> {
        let (connection, throttle) = (connect::connect(identity).await?, Throttle::new(limits.qps, limits.burst));
        Ok(Self(Arc::new(Shared {
            connection,
            limits,
            throttle,
            served: AtomicU64::new(0),
            warnings: Mutex::default(),
        })))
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

    async fn exchange(&self, call: &Call) -> Result<String, Failure> {
        let request = http::Request::builder()
            .method(&call.method)
            .uri(&call.path)
            .header(header::USER_AGENT, USER_AGENT)
            .header(header::ACCEPT, call.accept)
            .header(header::CONTENT_TYPE, call.content_type)
            .body(call.body.clone().into())
            .map_err(|_| Failure::Transport { message: "the request could not be built".into(), lasting: true })?;
        let unanswered = |error: kube::Error| Failure::from(connect::diagnose(&error));
        let (head, body) = self.0.connection.client.send(request).await.map_err(unanswered)?.into_parts();
        let body = body.collect_bytes().await.map_err(unanswered)?;
        for warning in head.headers.get_all(header::WARNING).iter().filter_map(|value| value.to_str().ok()) {
            let warning = warning.trim_start_matches("299 - ");
            // A policy's warning about a write may quote the pod, env values and all.
            let is_safe = call.method == Method::GET || warning.starts_with("\"unknown field");
            let warning = if is_safe {
                warning
            } else {
                "a webhook or policy warned about a write; `kubectl label --dry-run=server` on one of the pods shows what it says"
            };
            if self.0.warnings.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.into()) {
                tracing::warn!("the API server says: {}", clean(warning));
            }
        }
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
                tracing::debug!("{} {}: {} bytes", call.method, call.path, body.len());
            }
            Err(failure) => {
                if failure.is(429) {
                    self.0.throttle.busy();
                }
                tracing::debug!("{} {}: {}", call.method, call.path, failure.brief());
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
        self.find(Call { expects: Expects::Object(key.name.clone()), ..Call::get(object_path(key)) }).await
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
        self.find(Call::get(group_path(api_version)))
            .await
            .map_err(|failure| self.cannot(&format!("read the API {api_version}"), failure))
    }

    /// The name by which the server knows us.
    pub async fn user(&self) -> Option<String> {
        let key = Resource::new("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews").key("", "");
        let review =
            Write::new(&key, Verb::Create, json!({"apiVersion": key.resource.api_version, "kind": key.resource.kind}));
        let reply: Value = serde_json::from_str(&self.rehearse(&review).await.ok()?).ok()?;
        reply["status"]["userInfo"]["username"].as_str().map(String::from)
    }

    /// An error that says what could not be done and what to do, and that `answered` can still look into.
    pub fn cannot(&self, doing: &str, failure: Failure) -> anyhow::Error {
        let message = format!("cannot {doing} on {}: {failure}{}", self.0.connection.server, failure.advice());
        anyhow!(failure).context(message)
    }
}
