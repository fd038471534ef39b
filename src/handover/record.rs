//! What a hand-over leaves on its owner: enough to finish it or to take it back. This is a stored format.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::marks::{Direction, Marks, OWN_LABELS, PREFIX};
use crate::k8s::names;
use crate::k8s::object::Meta;
use crate::k8s::resource::Resource;
use crate::text::shell;
use crate::verdict::marks::HAND_OVER;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::trust::from_newer_release;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub run: String,
    pub queue: String,
    /// Those that the owner did not have.
    pub marks: Marks,
    /// Present from the first write of a hand-over, or of its undo, until the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub direction: Direction,
    /// What the field that holds the owner was before.
    pub former: Value,
    /// A digest of its templates, less the marks. If that changes, someone has asked for a real rollout.
    pub templates: String,
    /// The revision that its controller had when the templates were last changed, for a kind that has to know.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// How often the owner has been written to, only to make its controller look again.
    #[serde(default)]
    pub nudges: u32,
    /// The run that has begun to take the owner off its Workloads.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub untied_by: String,
}

pub fn has_record(owner: &Meta) -> bool {
    owner.annotation(HAND_OVER).is_some()
}

pub fn is_on_hold(owner: &Meta) -> bool {
    let record = owner.annotation(HAND_OVER).and_then(|text| serde_json::from_str::<Record>(text).ok());
    record.is_some_and(|record| record.hold.is_some())
}

impl Record {
    pub fn new(run: &str, queue: &str, marks: Marks) -> Self {
        Self { version: VERSION, run: run.into(), queue: queue.into(), marks, hold: None }
    }

    /// Anyone who can edit the owner can edit its record, so it may list only what a hand-over could have written.
    fn is_possible(&self, templates: &[&str]) -> bool {
        let is_in_template = |place: &str| {
            let rest = templates.iter().find_map(|template| place.strip_prefix(template));
            matches!(rest, Some("/metadata/labels" | "/metadata/annotations"))
        };
        let is_mark = |(place, key, _): (&str, &str, &str)| {
            key.starts_with(PREFIX) && (place == OWN_LABELS || is_in_template(place))
        };
        self.version == VERSION && names::label_value(&self.run).is_ok() && self.marks.iter().all(is_mark)
    }

    /// The record of an owner of this kind, which has its templates at these pointers.
    pub fn of(kind: &Resource, templates: &[&str], owner: &Meta) -> Result<Option<Self>, Problem> {
        let Some(text) = owner.annotation(HAND_OVER) else { return Ok(None) };
        let written: Value = serde_json::from_str(text).unwrap_or_default();
        if let Some(version) = written["version"].as_u64().filter(|&version| version > VERSION.into()) {
            return Err(from_newer_release(&format!("the annotation {HAND_OVER} has version {version}")));
        }
        if let Some(record) = Self::deserialize(written).ok().filter(|record| record.is_possible(templates)) {
            return Ok(Some(record));
        }
        let (key, word) = (kind.key(&owner.namespace, &owner.name), kind.kind.to_lowercase());
        let problem = Code::Unsupported.problem(
            format!("the annotation {HAND_OVER} of {key} is damaged"),
            "remove it, which restarts nothing; the owner then keeps its queue and any pause, and undo cannot take those away",
        );
        let removal =
            format!("kubectl -n {} annotate {word} {} {HAND_OVER}-", shell(&owner.namespace), shell(&owner.name));
        Err(problem.with_remedies([removal]))
    }

    /// The same record, with another hold or none.
    pub fn holding(&self, hold: Option<Hold>) -> Self {
        Self { hold, ..self.clone() }
    }

    /// Adds the record to a patch of its owner.
    pub fn onto(&self, mut patch: Value) -> Value {
        patch["metadata"]["annotations"][HAND_OVER] = serde_json::to_string(self).unwrap_or_default().into();
        patch
    }
}
