//! What a hand-over sees, and what it can do next.

use std::time::Duration;

use serde_json::Value;

use super::HandOver;
use super::marks::{Direction, Marks};
use crate::k8s::loose::Loose;
use crate::k8s::resource::Resource;
use crate::k8s::write::{Verb, Write};
use crate::verdict::problem::Problem;

/// An owner and what its controller has made, as they are now. The owner is read first.
pub struct Family {
    pub owner: Value,
    pub dependents: Vec<(Resource, Value)>,
}

impl Family {
    pub fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.dependents.iter().filter(move |(resource, _)| resource.kind == kind).map(|(_, object)| object)
    }

    /// The objects of a kind that `parent` controls.
    pub fn children<'a>(&'a self, kind: &'a str, parent: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.all(kind).filter(|object| is_owned_by(object, parent))
    }
}

pub fn is_owned_by(object: &Value, owner: &Value) -> bool {
    object["metadata"]["ownerReferences"].items().iter().any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

/// Whether the object's controller has yet to act on its latest spec.
pub fn is_unobserved(object: &Value) -> bool {
    object["status"]["observedGeneration"].as_i64() < object["metadata"]["generation"].as_i64()
}

/// A patch, and the object that it was decided on.
#[derive(Debug)]
pub struct Change {
    pub write: Write,
    pub before: Value,
}

impl Change {
    pub fn of(resource: &Resource, object: &Value, mut patch: Value) -> Self {
        let metadata = &object["metadata"];
        for precondition in ["uid", "resourceVersion"] {
            patch["metadata"][precondition] = metadata[precondition].clone();
        }
        let key = resource.key(metadata["namespace"].text(), metadata["name"].text());
        Self { write: Write::new(&key, Verb::Patch, patch), before: object.clone() }
    }
}

#[derive(Debug)]
pub enum Step {
    Write(Vec<Change>),
    /// The same, once nothing has happened for this long.
    WriteAfter(Duration, Vec<Change>),
    /// A controller has yet to do this, worded to follow "waiting for".
    Wait(&'static str),
    Stop(Problem),
    Done,
}

impl Step {
    /// `None` if there is nothing to write.
    pub fn write(changes: impl IntoIterator<Item = Change>) -> Option<Self> {
        Some(Vec::from_iter(changes)).filter(|changes| !changes.is_empty()).map(Self::Write)
    }
}

/// One move of an owner's marks, on or off.
pub struct Move<'a> {
    pub hand_over: &'a HandOver,
    pub family: &'a Family,
    pub marks: &'a Marks,
    pub direction: Direction,
    /// Whether someone else has changed a template since the hold began. The rollout that follows is then theirs.
    pub is_overtaken: bool,
    /// This run's ID.
    pub run: &'a str,
}

impl Move<'_> {
    pub fn owner(&self) -> &Value {
        &self.family.owner
    }

    /// The patch that is due to the owner's own labels and templates.
    pub fn due(&self) -> Option<Value> {
        self.marks.changes(self.direction, self.owner())
    }

    pub fn patch_owner(&self, patch: Value) -> Step {
        Step::Write(vec![Change::of(&self.hand_over.key.resource, self.owner(), patch)])
    }
}
