//! The labels and annotations that a hand-over puts on an owner and its templates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::k8s::loose::nested;
use crate::k8s::object::Labels;
use crate::verdict::marks::GROUP_TOTAL;

pub const PREFIX: &str = "kueue.x-k8s.io/";
pub const OWN_LABELS: &str = "/metadata/labels";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Direction {
    On,
    Off,
}

/// By the JSON pointer of the map that they go into, such as `/spec/template/metadata/labels`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks(BTreeMap<String, Labels>);

fn value_at<'a>(object: &'a Value, place: &str, key: &str) -> Option<&'a str> {
    object.pointer(place)?[key].as_str()
}

impl Marks {
    pub fn add(&mut self, place: &str, key: &str, value: &str) {
        self.0.entry(place.into()).or_default().insert(key.into(), value.into());
    }

    /// `template` points at an object that has metadata. The owner itself is at "".
    pub fn label(&mut self, template: &str, labels: &Labels) {
        for (key, value) in labels {
            self.add(&format!("{template}/metadata/labels"), key, value);
        }
    }

    pub fn annotate(&mut self, template: &str, key: &str, value: &str) {
        self.add(&format!("{template}/metadata/annotations"), key, value);
    }

    /// Each place, key and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.0.iter().flat_map(|(place, marks)| marks.iter().map(|(key, value)| (&**place, &**key, &**value)))
    }

    pub fn has(&self, key: &str) -> bool {
        self.iter().any(|(_, own, _)| own == key)
    }

    /// Whether they put the owner itself into the queue.
    pub fn are_whole(&self) -> bool {
        self.0.contains_key(OWN_LABELS)
    }

    /// These, and those of `more` that `object` lacks.
    pub fn and_those_missing(mut self, more: &Self, object: &Value) -> Self {
        for (place, key, value) in more.iter().filter(|(place, key, _)| value_at(object, place, key).is_none()) {
            self.add(place, key, value);
        }
        self
    }

    /// A key to which the object gives another value.
    pub fn clash(&self, object: &Value) -> Option<&str> {
        let clashes =
            |(place, key, value): &(&str, &str, &str)| value_at(object, place, key).is_some_and(|have| have != *value);
        self.iter().find(clashes).map(|(_, key, _)| key)
    }

    /// Those of one template, for an object that has its copy of that at `to`.
    pub fn moved(&self, from: &str, to: &str) -> Self {
        let moved = self
            .0
            .iter()
            .filter_map(|(place, marks)| Some((format!("{to}{}", place.strip_prefix(from)?), marks.clone())));
        Self(moved.collect())
    }

    /// The merge patch that puts them on the object or takes them off. `None` if that has been done.
    pub fn changes(&self, direction: Direction, object: &Value) -> Option<Value> {
        let mut patch = None;
        for (place, key, value) in self.iter() {
            let wanted = (direction == Direction::On).then_some(value);
            // One that someone has given another value is theirs. Only the size is rewritten by Kueue itself, at each scaling.
            let is_there = value_at(object, place, key)
                .is_some_and(|have| have == value || (key == GROUP_TOTAL && wanted.is_none()));
            if is_there != wanted.is_some() {
                nested(patch.get_or_insert(Value::Null), place)[key] = json!(wanted);
            }
        }
        patch
    }
}

/// The template without any label or annotation of Kueue's, nor those in `also`.
pub fn unmarked(template: &Value, also: &[&str]) -> Value {
    let mut bare = json!({"spec": template["spec"]});
    for field in ["labels", "annotations"] {
        let entries = template["metadata"][field].as_object().into_iter().flatten();
        for (key, value) in entries.filter(|(key, _)| !key.starts_with(PREFIX) && !also.contains(&key.as_str())) {
            bare[field][key] = value.clone();
        }
    }
    bare
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_with_another_value_stays_unless_it_is_the_size() {
        let mut marks = Marks::default();
        marks.annotate("", GROUP_TOTAL, "2");
        marks.annotate("", "kueue.x-k8s.io/other", "ours");
        let owner = json!({"metadata": {"annotations": {GROUP_TOTAL: "3", "kueue.x-k8s.io/other": "theirs"}}});
        assert_eq!(
            marks.changes(Direction::Off, &owner),
            Some(json!({"metadata": {"annotations": {GROUP_TOTAL: null}}}))
        );
    }
}
