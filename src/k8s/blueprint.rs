//! What an owner says about the pods that it wants, in terms that are the same for every kind.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::object::{Meta, OwnerRef};
use super::resource::Key;

#[derive(Debug)]
pub struct Blueprint {
    pub life: Life,
    /// In the order in which Kueue would list them, since it compares by position. Empty if they cannot be told.
    pub sets: Vec<Replicas>,
    pub obstacle: Option<Obstacle>,
    /// Whether its status says that it is ready, for a kind that Kueue does not judge by its pods.
    pub is_ready: Option<bool>,
    /// The PriorityClass that it names for itself, which outranks those in its templates.
    pub priority_class: Option<String>,
    /// Another object that its pod sets are built from, and that has not been read.
    pub lacks: Option<Key>,
}

/// Why an owner cannot be imported whole.
#[derive(Clone, Debug)]
pub struct Obstacle {
    /// Worded to follow the owner's name.
    pub why: String,
    pub way_out: String,
}

impl Obstacle {
    pub fn new(why: impl Into<String>, way_out: impl Into<String>) -> Self {
        Self { why: why.into(), way_out: way_out.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    Suspended,
    /// Complete, failed, or being deleted.
    Ended,
}

impl Life {
    pub fn of(has_ended: bool, is_suspended: bool) -> Self {
        match (has_ended, is_suspended) {
            (true, _) => Self::Ended,
            (false, true) => Self::Suspended,
            (false, false) => Self::Running,
        }
    }
}

/// The pods that come from one template.
#[derive(Debug)]
pub struct Replicas {
    pub name: String,
    /// How many Kueue reserves quota for.
    pub count: u32,
    /// How few would do, if the owner can run on fewer.
    pub min_count: Option<u32>,
    pub succeeded: u32,
    /// Those of `count` that the rest of the work no longer needs.
    pub reclaimable: u32,
    pub template: PodTemplate,
    /// What its pods' labels call it, if they name it at all.
    pub role: Option<String>,
    /// The kind and name of the object that makes its pods, where the owner wraps several.
    pub part: Option<(String, String)>,
    pub ranks: Ranks,
}

/// The labels that number the pods of a set, so that neighbours can be placed side by side.
#[derive(Clone, Debug, Default)]
pub struct Ranks {
    pub label: Option<String>,
    /// Where the set is made of several Jobs: the label that numbers those, and how many there are.
    pub sub_groups: Option<(String, u32)>,
}

impl Ranks {
    pub fn by(label: &str) -> Self {
        Self { label: Some(label.into()), sub_groups: None }
    }
}

impl Replicas {
    /// Kueue names pod sets in lower case (`NewPodSetReference`).
    pub fn new(name: &str, count: u32, template: PodTemplate) -> Self {
        let name = name.to_lowercase();
        let role = Some(name.clone());
        Self {
            name,
            count,
            min_count: None,
            succeeded: 0,
            reclaimable: 0,
            template,
            role,
            part: None,
            ranks: Ranks::default(),
        }
    }
}

impl Blueprint {
    pub fn new(life: Life, sets: Result<Vec<Replicas>, Obstacle>) -> Self {
        let obstacle = sets.as_ref().err().cloned();
        Self { life, sets: sets.unwrap_or_default(), obstacle, is_ready: None, priority_class: None, lacks: None }
    }

    /// Keeps the first of its obstacles.
    pub fn unless(self, obstacle: Option<Obstacle>) -> Self {
        Self { obstacle: self.obstacle.or(obstacle), ..self }
    }

    /// The set of a pod with this name and role. `above` are its owners.
    pub fn set_of(&self, pod: &str, role: Option<&str>, above: &[&OwnerRef]) -> Option<&Replicas> {
        let makes = |(kind, name): &(String, String)| {
            (kind == "Pod" && name == pod) || above.iter().any(|owner| owner.kind == *kind && owner.name == *name)
        };
        let candidates = Vec::from_iter(self.sets.iter().filter(|set| set.part.as_ref().is_none_or(makes)));
        match candidates[..] {
            [only] => Some(only),
            _ => candidates.into_iter().find(|set| set.role.as_deref() == role),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodTemplate {
    pub metadata: Meta,
    /// Raw, so that no field is lost on the way into a Workload and no error can quote an env value.
    spec: Option<Box<RawValue>>,
}

impl PodTemplate {
    pub fn of(template: &Value) -> Self {
        let metadata = Meta::deserialize(&template["metadata"]).unwrap_or_default();
        Self { metadata, spec: to_raw_value(&template["spec"]).ok() }
    }

    /// As much of the spec as `T` reads.
    pub fn spec<T: DeserializeOwned + Default>(&self) -> T {
        self.spec.as_ref().and_then(|spec| serde_json::from_str(spec.get()).ok()).unwrap_or_default()
    }
}
