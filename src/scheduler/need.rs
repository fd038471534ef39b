//! How a target says what it has to read, without reading anything itself.

use std::collections::BTreeMap;

use crate::k8s::query::Query;
use crate::k8s::resource::{Key, Resource};

#[derive(Clone, Debug)]
pub enum Reach {
    /// A kind that has no namespace.
    Cluster(Query),
    /// The namespaces in scope.
    Scope(Query),
    /// All namespaces; failing the right to that, those in scope.
    Everywhere(Query),
    Namespace(Query, String),
    One(Key),
    /// Every object of a kind that files hold, even one with no name. A cluster is not asked.
    InFiles(Resource),
}

#[derive(Clone, Debug)]
pub struct Need {
    pub reach: Reach,
    /// Whether the run goes on if the objects are forbidden or their kind is not installed.
    pub optional: bool,
}

impl Reach {
    pub fn required(self) -> Need {
        Need { reach: self, optional: false }
    }

    pub fn optional(self) -> Need {
        Need { reach: self, optional: true }
    }

    pub fn resource(&self) -> &Resource {
        match self {
            Self::Cluster(query) | Self::Scope(query) | Self::Everywhere(query) | Self::Namespace(query, _) => {
                &query.resource
            }
            Self::One(key) => &key.resource,
            Self::InFiles(resource) => resource,
        }
    }
}

/// What kept a need from being met in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    Forbidden,
    OnlyInScope,
}

/// The gaps of a load, by kind.
pub type Gaps = BTreeMap<String, Gap>;

pub fn is_forbidden(gaps: &Gaps, kind: &str) -> bool {
    gaps.get(kind) == Some(&Gap::Forbidden)
}

/// The stages of a load. What a stage needs may depend on what the earlier ones found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Where the target is installed. Comes before the scope is known.
    Locate,
    Main,
    /// A second look for what `Main` did not find.
    Search,
    /// What is needed only where there are devices.
    Devices,
    /// Instead of the last three, when a queue is only to be opened or closed.
    Switch,
}
