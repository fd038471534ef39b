//! What all Kubernetes objects share, reduced to the fields that are read.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::selector::Selector;

pub type Labels = BTreeMap<String, String>;

/// A kind of object, and where the API serves it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
}

/// The API group of an `apiVersion`; empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl Resource {
    pub fn new(api_version: &str, kind: &str, plural: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), plural: plural.into() }
    }

    pub fn pods() -> Self {
        Self::new("v1", "Pod", "pods")
    }

    pub fn jobs() -> Self {
        Self::new("batch/v1", "Job", "jobs")
    }

    pub fn nodes() -> Self {
        Self::new("v1", "Node", "nodes")
    }

    pub fn namespaces() -> Self {
        Self::new("v1", "Namespace", "namespaces")
    }

    pub fn deployments() -> Self {
        Self::new("apps/v1", "Deployment", "deployments")
    }

    pub fn leases() -> Self {
        Self::new("coordination.k8s.io/v1", "Lease", "leases")
    }

    pub fn config_maps() -> Self {
        Self::new("v1", "ConfigMap", "configmaps")
    }

    /// The address of one object. A cluster-wide object has the empty namespace.
    pub fn key(&self, namespace: &str, name: &str) -> Key {
        Key { resource: self.clone(), namespace: namespace.into(), name: name.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.resource.kind, self.namespace, self.name)
    }
}

/// What to list. The selectors only save work: a reader still has to filter, since files ignore them.
#[derive(Clone, Debug)]
pub struct Query {
    pub resource: Resource,
    pub labels: Selector,
    pub fields: String,
    pub detail: Detail,
}

/// How much of each object a reader needs. It may be given more.
#[derive(Clone, Copy, Debug)]
pub enum Detail {
    Whole,
    Metadata,
    /// Only what `Pod` reads, unless the pod has one of these labels or annotations.
    Outline {
        unless: &'static [&'static str],
    },
}

impl Query {
    pub fn all(resource: Resource) -> Self {
        Self { resource, labels: Selector::default(), fields: String::new(), detail: Detail::Whole }
    }

    pub fn metadata(resource: Resource) -> Self {
        Self { detail: Detail::Metadata, ..Self::all(resource) }
    }

    /// The objects of one name, which takes only the right to list.
    pub fn named(resource: Resource, name: &str) -> Self {
        Self { fields: format!("metadata.name={name}"), ..Self::all(resource) }
    }

    pub fn unfinished_pods(labels: Selector) -> Self {
        Self { labels, fields: "status.phase!=Succeeded,status.phase!=Failed".into(), ..Self::all(Resource::pods()) }
    }
}

/// Reads `null` as the default, as the API server does.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn default_namespace() -> String {
    "default".into()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    /// A plain manifest may leave it out.
    #[serde(default = "default_namespace")]
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub labels: Labels,
    #[serde(deserialize_with = "nullable")]
    pub annotations: Labels,
    #[serde(deserialize_with = "nullable")]
    pub owner_references: Vec<OwnerRef>,
    #[serde(deserialize_with = "nullable")]
    pub finalizers: Vec<String>,
}

impl Meta {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn controller(&self) -> Option<&OwnerRef> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// The start of every write to an existing object: it applies to this version of it, or not at all.
    pub fn preconditions(&self) -> serde_json::Value {
        serde_json::json!({"uid": self.uid, "resourceVersion": self.resource_version})
    }
}

/// Any object, read for its metadata alone.
#[derive(Debug, Deserialize)]
pub struct Bare {
    pub metadata: Meta,
}

#[derive(Debug, Deserialize)]
pub struct ConfigMap {
    pub metadata: Meta,
    #[serde(default)]
    pub data: Labels,
}

/// An object of which the metadata and a part of the spec and status are read.
#[derive(Debug, Deserialize)]
#[serde(bound = "Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default")]
pub struct Object<Spec, Status = serde::de::IgnoredAny> {
    pub metadata: Meta,
    #[serde(default, deserialize_with = "nullable")]
    pub spec: Spec,
    #[serde(default, deserialize_with = "nullable")]
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

impl OwnerRef {
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && group_of(&self.api_version) == group
    }
}

impl fmt::Display for OwnerRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub observed_generation: Option<i64>,
    pub last_transition_time: Option<Timestamp>,
}

/// The condition of that type, if it is true.
pub fn holding<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind && condition.status == "True")
}
