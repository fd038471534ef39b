//! What all Kubernetes objects share, reduced to the fields that are read.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use super::resource::{Resource, group_of};

pub type Labels = BTreeMap<String, String>;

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
    pub creation_timestamp: Option<Timestamp>,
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

    /// Whether it is of that kind, in whatever version.
    pub fn is_a(&self, resource: &Resource) -> bool {
        self.is(group_of(&resource.api_version), &resource.kind)
    }

    pub fn is_exactly(&self, resource: &Resource) -> bool {
        self.kind == resource.kind && self.api_version == resource.api_version
    }

    /// As a message names it: "Deployment team-a/web".
    pub fn title(&self, namespace: &str) -> String {
        format!("{} {namespace}/{}", self.kind, self.name)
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
