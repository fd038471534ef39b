//! The record that an import leaves on each object that it changes, and the patches that write and remove it.
//! This is a stored format: every later release has to read it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::marks::{GROUP_NAME, LEAVING, MANAGED, OF_FORMED_GROUP, PREBUILT, PREVIOUS, PRIORITY_CLASS, QUEUE};
use crate::k8s::object::{Labels, Meta};

/// Version 2 may also list what forms a group. Only a record that does has it, so that the first release reads all others.
const VERSION: u32 = 2;

/// The former value of each key; `None` where there was none.
type Former = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub run: String,
    #[serde(default)]
    pub labels: Former,
    #[serde(default)]
    pub annotations: Former,
    /// Those that were added.
    #[serde(default)]
    pub finalizers: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    /// It is of this later version.
    Version(u64),
}

pub fn has_record(meta: &Meta) -> bool {
    meta.annotations.contains_key(PREVIOUS)
}

/// Whether the pod is a member of a group that was formed for its owner.
pub fn is_formed(pod: &Meta) -> bool {
    Record::of(pod).ok().flatten().is_some_and(|record| record.forms_group())
}

impl Record {
    /// The object's record. One that cannot be read is an error, as acting without it could restore the wrong thing.
    pub fn of(meta: &Meta) -> Result<Option<Self>, Unreadable> {
        let Some(text) = meta.annotation(PREVIOUS) else { return Ok(None) };
        let record: Value = serde_json::from_str(text).map_err(|_| Unreadable::Damaged)?;
        // A later version may have any other shape.
        match record["version"].as_u64() {
            Some(version) if version > VERSION.into() => Err(Unreadable::Version(version)),
            _ => {
                Self::deserialize(record).ok().filter(|record| record.version > 0).map(Some).ok_or(Unreadable::Damaged)
            }
        }
    }

    /// The labels and annotations that it lists as changed.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.labels.keys().chain(self.annotations.keys())
    }

    pub fn lists_any(&self, keys: &[&str]) -> bool {
        self.keys().any(|key| keys.contains(&key.as_str()))
    }

    pub fn run_of(meta: &Meta) -> Option<String> {
        Self::of(meta).ok().flatten().map(|record| record.run)
    }

    /// The patch that puts everything back but the keys in `kept`, which stay on record for another undo.
    pub fn restore(&self, meta: &Meta, kept: &[&str]) -> Option<Value> {
        let split = |formers: &Former, now: &Labels| -> (Former, Former) {
            let differing = formers.clone().into_iter().filter(|(key, former)| now.get(key) != former.as_ref());
            differing.partition(|(key, _)| kept.contains(&key.as_str()))
        };
        let (kept_labels, labels) = split(&self.labels, &meta.labels);
        let (kept_annotations, mut annotations) = split(&self.annotations, &meta.annotations);
        let (kept_finalizers, finalizers): (Vec<String>, Vec<String>) =
            self.finalizers.iter().cloned().partition(|name| kept.contains(&name.as_str()));
        let rest =
            Self { labels: kept_labels, annotations: kept_annotations, finalizers: kept_finalizers, ..self.clone() };
        let stays = rest.keys().next().is_some();
        if stays && rest == *self {
            return None;
        }
        annotations.insert(PREVIOUS.into(), stays.then(|| rest.to_text()));
        Some(patch(meta, labels, annotations, without(&meta.finalizers, &finalizers)))
    }

    /// Whether it is that of a pod which was made a member of its owner's group.
    pub fn forms_group(&self) -> bool {
        self.version == 2
    }

    /// The object's record, which also lists those of `keys` that the object has as added, so that an undo takes them off.
    /// `None` if it has none that is not listed yet. `run` is for an object that has no record.
    pub fn claiming(meta: &Meta, run: &str, keys: &[&str]) -> Option<String> {
        let before = Self::of(meta).ok()?.unwrap_or(Self { run: run.into(), ..Self::default() });
        let mut record = before.clone();
        for &key in keys {
            // A record is trusted only with each key in the place where an import may write it.
            let is_label = [MANAGED, QUEUE, PRIORITY_CLASS].contains(&key);
            if (is_label || [GROUP_NAME, PREBUILT].contains(&key)) && meta.label(key).is_some() {
                record.labels.entry(key.into()).or_default();
            }
            if !is_label && meta.annotation(key).is_some() {
                record.annotations.entry(key.into()).or_default();
            }
            let is_listed = |names: &[String]| names.iter().any(|name| name == key);
            if is_listed(&meta.finalizers) && !is_listed(&record.finalizers) {
                record.finalizers.push(key.into());
            }
        }
        (record != before).then(|| record.to_text())
    }

    /// The patch that gives the object that record.
    pub fn claim(meta: &Meta, run: &str, keys: &[&str]) -> Value {
        let record = Self::claiming(meta, run, keys);
        annotate(meta, PREVIOUS, record.as_deref().or(meta.annotation(PREVIOUS)))
    }

    fn to_text(&self) -> String {
        let version = if self.lists_any(&OF_FORMED_GROUP) { 2 } else { 1 };
        serde_json::to_string(&Self { version, ..self.clone() }).unwrap_or_default()
    }
}

/// The finalizers less `removed`, if that changes them.
pub fn without(finalizers: &[String], removed: &[impl AsRef<str>]) -> Option<Vec<String>> {
    let kept: Vec<String> = finalizers.iter().filter(|f| !removed.iter().any(|r| r.as_ref() == *f)).cloned().collect();
    (kept.len() < finalizers.len()).then_some(kept)
}

/// A merge patch of an object's metadata, valid only for the version that it was decided on.
pub fn patch(meta: &Meta, labels: Former, annotations: Former, finalizers: Option<Vec<String>>) -> Value {
    let mut metadata = meta.preconditions();
    for (field, changes) in [("labels", labels), ("annotations", annotations)] {
        if !changes.is_empty() {
            metadata[field] = json!(changes);
        }
    }
    if let Some(finalizers) = finalizers {
        metadata["finalizers"] = json!(finalizers);
    }
    json!({"metadata": metadata})
}

/// The patch that sets one annotation, or removes it.
pub fn annotate(meta: &Meta, key: &str, value: Option<&str>) -> Value {
    patch(meta, Former::new(), [(key.into(), value.map(String::from))].into(), None)
}

/// What an object should carry once it is imported.
#[derive(Clone, Debug, Default)]
pub struct Edit {
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizer: Option<&'static str>,
}

/// The entries of `wanted` that `have` lacks. The first former value of each goes on record.
fn changes(wanted: &Labels, have: &Labels, record: &mut Former) -> Former {
    let differing = wanted.iter().filter(|&(key, value)| have.get(key) != Some(value));
    differing
        .map(|(key, value)| {
            record.entry(key.clone()).or_insert_with(|| have.get(key).cloned());
            (key.clone(), Some(value.clone()))
        })
        .collect()
}

impl Edit {
    /// The patch that makes the edit and records how to take it back; `None` if it has been made.
    pub fn patch(&self, meta: &Meta, run: &str) -> Option<Value> {
        let recorded = Record::of(meta).ok().flatten();
        let mut record = Record { run: run.into(), ..recorded.clone().unwrap_or_default() };
        let labels = changes(&self.labels, &meta.labels, &mut record.labels);
        let mut annotations = changes(&self.annotations, &meta.annotations, &mut record.annotations);
        let finalizer = self.finalizer.map(String::from).filter(|finalizer| !meta.finalizers.contains(finalizer));
        if recorded.is_some() && labels.is_empty() && annotations.is_empty() && finalizer.is_none() {
            return None;
        }
        record.finalizers.extend(finalizer.clone());
        record.finalizers.dedup();
        annotations.insert(PREVIOUS.into(), Some(record.to_text()));
        annotations.extend(meta.annotation(LEAVING).map(|_| (LEAVING.into(), None)));
        Some(patch(meta, labels, annotations, finalizer.map(|added| [meta.finalizers.clone(), vec![added]].concat())))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::prelude::*;

    use super::*;

    fn apply(meta: &mut Meta, patch: &Value) {
        for (field, map) in [("labels", &mut meta.labels), ("annotations", &mut meta.annotations)] {
            for (key, value) in patch["metadata"][field].as_object().into_iter().flatten() {
                match value.as_str() {
                    Some(value) => map.insert(key.clone(), value.into()),
                    None => map.remove(key),
                };
            }
        }
        if let Ok(finalizers) = serde_json::from_value(patch["metadata"]["finalizers"].clone()) {
            meta.finalizers = finalizers;
        }
    }

    #[test]
    fn version_1_is_read_and_written_as_stored() {
        let stored = r#"{"version":1,"run":"ID","labels":{"was-absent":null,"was-set":"old"},"annotations":{},"finalizers":["f"]}"#;
        let mut meta = Meta { labels: [("was-set".into(), "old".into())].into(), ..Meta::default() };
        let labels = [("was-absent".into(), "new".into()), ("was-set".into(), "new".into())].into();
        let patch = Edit { labels, finalizer: Some("f"), ..Edit::default() }.patch(&meta, "ID").unwrap();
        apply(&mut meta, &patch);
        assert_eq!(meta.annotations[PREVIOUS], stored);
        assert_eq!(Record::run_of(&meta).as_deref(), Some("ID"));
        meta.annotations.insert(PREVIOUS.into(), stored.replace(":1,", ":3,"));
        assert_eq!(Record::of(&meta), Err(Unreadable::Version(3)));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_edits_are_taken_back_exactly(maps in prop::collection::vec(btree_map("[a-d]", "[xy]?", 0..4), 4), keep in any::<bool>()) {
            let before = Meta { labels: maps[0].clone(), annotations: maps[1].clone(), finalizers: vec!["own".into()], ..Meta::default() };
            let mut meta = before.clone();
            for wanted in &maps[2..] {
                let edit = Edit { labels: wanted.clone(), annotations: wanted.clone(), finalizer: Some("added") };
                if let Some(patch) = edit.patch(&meta, "run") {
                    apply(&mut meta, &patch);
                }
                prop_assert!(edit.patch(&meta, "other").is_none());
            }
            for kept in [if keep { &["a"][..] } else { &[] }, &[]] {
                if let Some(patch) = Record::of(&meta).unwrap().and_then(|record| record.restore(&meta, kept)) {
                    apply(&mut meta, &patch);
                }
            }
            prop_assert_eq!((meta.labels, meta.annotations, meta.finalizers), (before.labels, before.annotations, before.finalizers));
        }
    }
}
