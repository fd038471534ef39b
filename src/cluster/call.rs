//! One request as a value, and what its reply has to be. `kube::core` spells the paths and parameters.

use std::fmt;

use http::{HeaderValue, header};
use kube::core::params::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{ApiResource, DynamicObject, Request, Resource as _};
use serde::de::IgnoredAny;

use super::outline;
use crate::k8s::names;
use crate::k8s::object::Bare;
use crate::k8s::query::{Detail, Query};
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};

const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub struct Call {
    /// `None` if it cannot be spelt, as for a name with a slash in it.
    pub request: Option<http::Request<Vec<u8>>>,
    pub expects: Expects,
}

/// What a reply has to be. Anything else comes from something in between, and says nothing about what the server did.
pub enum Expects {
    Anything,
    /// The object of this name.
    Object(String),
    Json,
}

impl Expects {
    pub fn is_met_by(&self, body: &str) -> bool {
        match self {
            Self::Anything => true,
            Self::Object(name) => serde_json::from_str(body)
                .is_ok_and(|Bare { metadata }| metadata.name == *name && !metadata.uid.is_empty()),
            Self::Json => serde_json::from_str::<IgnoredAny>(body).is_ok(),
        }
    }
}

/// The empty namespace stands for the whole cluster.
fn collection(resource: &Resource, namespace: &str) -> Request {
    let Resource { api_version, kind, plural } = resource.clone();
    let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
    let kind = ApiResource { group: group.into(), version: version.into(), api_version, kind, plural };
    Request::new(DynamicObject::url_path(&kind, Some(namespace).filter(|name| !name.is_empty())))
}

impl Call {
    fn new<E>(request: Result<http::Request<Vec<u8>>, E>, expects: Expects) -> Self {
        let mut request = request.ok();
        if let Some(request) = &mut request {
            request.headers_mut().entry(header::ACCEPT).or_insert(JSON);
        }
        Self { request, expects }
    }

    pub fn get(key: &Key) -> Self {
        let request = collection(&key.resource, &key.namespace).get(&key.name, &GetParams::default());
        Self::new(request, Expects::Object(key.name.clone()))
    }

    /// `None` for text that is no API version. An owner reference may hold any, and it must not become a path.
    pub fn discover(api_version: &str) -> Option<Self> {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let request = http::Request::get(format!("/{root}/{api_version}")).body(Vec::new());
        api_version.splitn(2, '/').all(names::is_subdomain).then(|| Self::new(request, Expects::Anything))
    }

    /// The page that `token` leads to, or with none the first.
    pub fn list(query: &Query, namespace: &str, limit: u32, token: &str) -> Self {
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let params = ListParams {
            label_selector: given(query.labels.to_string()),
            field_selector: given(query.fields.clone()),
            limit: Some(limit),
            continue_token: given(token.into()),
            ..ListParams::default()
        };
        let accept = match query.detail {
            Detail::Whole => JSON,
            Detail::Metadata => HeaderValue::from_static(
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json",
            ),
            Detail::Outline { .. } => HeaderValue::from_static(outline::ACCEPT),
        };
        let mut request = collection(&query.resource, namespace).list(&params);
        if let Ok(request) = &mut request {
            request.headers_mut().insert(header::ACCEPT, accept);
        }
        Self::new(request, Expects::Anything)
    }

    pub fn write(Write { key, verb, body }: &Write, dry_run: bool) -> Self {
        let (objects, name) = (collection(&key.resource, &key.namespace), &key.name);
        let merging = PatchParams { dry_run, ..PatchParams::default() };
        let request = match verb {
            Verb::Create => objects.create(&PostParams { dry_run, field_manager: None }, body.to_string().into()),
            Verb::Patch => objects.patch(name, &merging, &Patch::Merge(body)),
            Verb::PatchStatus => objects.patch_subresource("status", name, &merging, &Patch::Merge(body)),
            Verb::ApplyStatus(manager) => {
                let applying = PatchParams { dry_run, ..PatchParams::apply(manager).force() };
                objects.patch_subresource("status", name, &applying, &Patch::Apply(body))
            }
            Verb::Delete => {
                let [uid, resource_version] =
                    ["uid", "resourceVersion"].map(|field| body["preconditions"][field].as_str().map(String::from));
                let preconditions = Some(Preconditions { uid, resource_version });
                objects.delete(name, &DeleteParams { dry_run, preconditions, ..DeleteParams::default() })
            }
        };
        let is_answered = *verb != Verb::Delete && !name.is_empty();
        Self::new(request, if is_answered { Expects::Object(name.clone()) } else { Expects::Json })
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.request {
            Some(request) => write!(f, "{} {}", request.method(), request.uri()),
            None => f.write_str("a request that cannot be spelt"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::k8s::object::Meta;

    #[test]
    fn a_deletion_keeps_its_preconditions_and_a_dry_run_says_so_in_its_body() {
        let meta = Meta { uid: "u".into(), resource_version: "7".into(), ..Meta::default() };
        let write = Write::delete(&Resource::leases().key("a", "l"), &meta);
        let body = |dry_run| serde_json::from_slice::<Value>(Call::write(&write, dry_run).request.unwrap().body());
        assert_eq!(body(false).unwrap(), json!({"preconditions": {"uid": "u", "resourceVersion": "7"}}));
        assert_eq!(body(true).unwrap()["dryRun"], json!(["All"]));
    }

    #[test]
    fn only_an_api_version_is_discovered() {
        let asked = |text| Call::discover(text).map(|call| call.to_string());
        assert_eq!(asked("v1").as_deref(), Some("GET /api/v1"));
        assert_eq!(asked("ray.io/v1").as_deref(), Some("GET /apis/ray.io/v1"));
        assert_eq!(["../v1", "a/b/c", "a/v1?x", ""].map(asked), [None, None, None, None]);
    }
}
