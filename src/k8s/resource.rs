//! Kinds of object, and the address of one object.

use std::fmt;

use k8s_openapi::api::{apps, coordination, core};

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

    /// One of Kubernetes' own kinds.
    pub fn of<K: k8s_openapi::Resource>() -> Self {
        Self::new(K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT)
    }

    pub fn pods() -> Self {
        Self::of::<core::v1::Pod>()
    }

    pub fn nodes() -> Self {
        Self::of::<core::v1::Node>()
    }

    pub fn namespaces() -> Self {
        Self::of::<core::v1::Namespace>()
    }

    pub fn config_maps() -> Self {
        Self::of::<core::v1::ConfigMap>()
    }

    pub fn deployments() -> Self {
        Self::of::<apps::v1::Deployment>()
    }

    pub fn cron_jobs() -> Self {
        Self::of::<k8s_openapi::api::batch::v1::CronJob>()
    }

    pub fn leases() -> Self {
        Self::of::<coordination::v1::Lease>()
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
