//! What to list, and how much of each object.

use super::resource::Resource;
use super::selector::Selector;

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
