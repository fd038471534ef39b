//! The objects that later files lay over a cluster's, and the dump as it is with only some of them.

use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::pages::{Body, Entry, Pages};
use super::{Dump, filed};
use crate::k8s::resource::{Key, group_of};

/// An object that replaces an earlier one, or is a manifest, in a later `-f` than the first that has pods.
pub struct Change {
    pub key: Key,
    pub(super) before: Option<Entry>,
    pub(super) after: Entry,
}

fn parse(entry: &Entry) -> Result<Value> {
    let page = Pages::of(vec![entry.clone()]).next().transpose()?.unwrap_or_default();
    Ok(serde_json::from_str(&page.text)?)
}

fn drop_lists(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_array() && !field.is_null());
        fields.values_mut().for_each(drop_lists);
    }
}

impl Change {
    /// "ClusterQueue main as in queues/main.yaml:1".
    pub fn title(&self) -> String {
        format!("{} as in {}", self.key.to_string().trim(), self.after.origin)
    }

    pub fn replaces(&self) -> bool {
        self.before.is_some()
    }

    /// The object with the manifest applied to it. It keeps its status, its marks, and its lists: the API server fills
    /// in defaults there, so a manifest's containers never equal those that run.
    fn applied(&self) -> Result<Entry> {
        let Some(before) = &self.before else { return Ok(self.after.clone()) };
        let (mut object, mut manifest) = (parse(before)?, parse(&self.after)?);
        drop_lists(&mut manifest);
        json_patch::merge(&mut object, &manifest);
        Ok(Entry { body: Body::Held(object.to_string().as_bytes().into()), ..self.after.clone() })
    }
}

impl Dump {
    fn set(&mut self, change: &Change, entry: Option<Entry>) {
        let Key { resource, namespace, name } = &change.key;
        let id = (group_of(&resource.api_version).into(), resource.kind.clone());
        let kind = Arc::make_mut(self.kinds.entry(id).or_default());
        if name.is_empty() {
            kind.nameless.retain(|other| other.serial != change.after.serial);
            return kind.nameless.extend(entry);
        }
        let objects = kind.objects.entry(filed(namespace).into()).or_default();
        match entry {
            Some(entry) => objects.insert(name.as_str().into(), entry),
            None => objects.remove(name.as_str()),
        };
    }

    /// The dump with only the first so many of its changes. Those to running work are applied to it, and do not replace it.
    pub fn with_changes(&self, how_many: usize, is_to_work: impl Fn(&Change) -> bool) -> Result<Self> {
        let mut view = Self { kinds: self.kinds.clone(), ..Self::default() };
        for change in self.changes.iter().rev() {
            view.set(change, change.before.clone());
        }
        for change in self.changes.iter().take(how_many) {
            view.set(change, Some(if is_to_work(change) { change.applied()? } else { change.after.clone() }));
        }
        Ok(view)
    }
}
