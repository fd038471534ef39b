//! HTTP as the API server speaks it, as far as the importer uses it.

use http::{Method, Response, header};
use kube::client::Body;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::store::{Refusal, Reply, label};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Discover,
    Get,
    List,
    Create,
    Patch,
    PatchStatus,
    ApplyStatus,
    Delete,
}

pub struct Request {
    pub verb: Verb,
    pub kind: String,
    pub name: String,
    pub body: Value,
    namespace: Option<String>,
    /// The label that listed objects have to have, and its value.
    selector: Option<(String, String)>,
}

fn selector(query: &str) -> Option<(String, String)> {
    let encoded = query.split('&').find_map(|parameter| parameter.strip_prefix("labelSelector="))?;
    let text = percent_decode_str(encoded).decode_utf8_lossy();
    let (key, value) = text.split_once('=').expect("only one label's value is ever selected on");
    Some((key.into(), value.into()))
}

impl Request {
    pub async fn read(request: http::Request<Body>) -> Self {
        let (head, body) = request.into_parts();
        let body: Value = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let path: Vec<&str> = head.uri.path().split('/').collect();
        let (namespace, path) = match &path[if path[1] == "api" { 3 } else { 4 }..] {
            ["namespaces", namespace, rest @ ..] => (Some(namespace.to_string()), rest),
            rest => (None, rest),
        };
        let is_apply = || head.headers[header::CONTENT_TYPE] == "application/apply-patch+yaml";
        let (verb, kind, name) = match (&head.method, path) {
            (&Method::GET, []) => (Verb::Discover, "", ""),
            (&Method::GET, &[kind]) => (Verb::List, kind, ""),
            (&Method::GET, &[kind, name]) => (Verb::Get, kind, name),
            (&Method::POST, &[kind]) => (Verb::Create, kind, super::store::name(&body)),
            (&Method::PATCH, &[kind, name]) => (Verb::Patch, kind, name),
            (&Method::PATCH, &[kind, name, "status"]) if is_apply() => (Verb::ApplyStatus, kind, name),
            (&Method::PATCH, &[kind, name, "status"]) => (Verb::PatchStatus, kind, name),
            (&Method::DELETE, &[kind, name]) => (Verb::Delete, kind, name),
            _ => panic!("the simulation does not serve {} {}", head.method, head.uri),
        };
        let selector = head.uri.query().and_then(selector);
        Self { verb, kind: kind.into(), name: name.into(), body, namespace, selector }
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Discover | Verb::Get | Verb::List)
    }

    pub fn selects(&self, object: &Value) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| object["metadata"]["namespace"] == **namespace)
            && self.selector.as_ref().is_none_or(|(key, value)| label(object, key) == Some(value))
    }
}

fn status(refusal: Refusal) -> (u16, &'static str) {
    match refusal {
        Refusal::NotFound => (404, "not found"),
        Refusal::AlreadyExists => (409, "already exists"),
        Refusal::Conflict => (409, "the object has been modified"),
        Refusal::Forbidden => (403, "forbidden"),
        Refusal::Busy => (429, "too many requests"),
        Refusal::Unavailable => (503, "unavailable"),
        Refusal::WebhookDown => (500, r#"failed calling webhook "vworkload.kb.io": no endpoints available"#),
    }
}

pub fn response(reply: Reply) -> Response<Body> {
    let (code, body) = match reply.map_err(status) {
        Ok(object) => (200, serde_json::to_vec(&object)),
        Err((code, message)) => (code, serde_json::to_vec(&json!({"kind": "Status", "message": message}))),
    };
    Response::builder().status(code).body(body.unwrap().into()).unwrap()
}
