//! The API server's storage: JSON objects, and the rules by which a write to one is taken or refused.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

pub const PODS: &str = "pods";
pub const JOBS: &str = "jobs";
pub const WORKLOADS: &str = "workloads";

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn uid(object: &Value) -> &Value {
    &object["metadata"]["uid"]
}

pub fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The items of a list that may be absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// What a watch reports: an object as it now is, or that it has gone.
#[derive(Clone)]
pub struct Change {
    pub kind: String,
    pub name: String,
    pub object: Option<Arc<Value>>,
}

/// The cluster at one moment, or a cache of it. A kind goes by its plural, and no two objects of one share a name.
#[derive(Clone, Default)]
pub struct Objects(BTreeMap<String, BTreeMap<String, Arc<Value>>>);

impl Objects {
    pub fn get(&self, kind: &str, name: &str) -> Option<&Value> {
        self.0.get(kind)?.get(name).map(Arc::as_ref)
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.0.get(kind).into_iter().flat_map(BTreeMap::values).map(Arc::as_ref)
    }

    pub fn apply(&mut self, Change { kind, name, object }: Change) {
        let of_kind = self.0.entry(kind).or_default();
        match object {
            Some(object) => of_kind.insert(name, object),
            None => of_kind.remove(&name),
        };
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    NotFound,
    AlreadyExists,
    Conflict,
    Forbidden,
    Busy,
    Unavailable,
    WebhookDown,
}

pub type Reply = Result<Arc<Value>, Refusal>;

#[derive(Default)]
pub struct Store {
    pub objects: Objects,
    /// Those that have not been passed on to the watches yet.
    pub changes: Vec<Change>,
    version: u64,
}

impl Store {
    /// Stores the object as it is, under a new resourceVersion.
    pub fn put(&mut self, kind: &str, mut object: Value) -> Arc<Value> {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        if uid(&object).is_null() {
            object["metadata"]["uid"] = format!("uid-{}", self.version).into();
        }
        let is_gone = is_terminating(&object) && items(&object["metadata"]["finalizers"]).is_empty();
        let object = Arc::new(object);
        let change =
            Change { kind: kind.into(), name: name(&object).into(), object: (!is_gone).then(|| object.clone()) };
        self.objects.apply(change.clone());
        self.changes.push(change);
        object
    }

    pub fn create(&mut self, kind: &str, mut object: Value) -> Reply {
        if self.objects.get(kind, name(&object)).is_some() {
            return Err(Refusal::AlreadyExists);
        }
        object.as_object_mut().unwrap().remove("status");
        object["metadata"]["generation"] = 1.into();
        Ok(self.put(kind, object))
    }

    /// Edits the object, if it has whichever of a UID and a resourceVersion the `preconditions` name.
    fn update(&mut self, kind: &str, name: &str, preconditions: &Value, edit: impl FnOnce(&mut Value)) -> Reply {
        let old = self.objects.get(kind, name).ok_or(Refusal::NotFound)?;
        for field in ["uid", "resourceVersion"] {
            if !preconditions[field].is_null() && preconditions[field] != old["metadata"][field] {
                return Err(Refusal::Conflict);
            }
        }
        let mut new = old.clone();
        edit(&mut new);
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] = (old["metadata"]["generation"].as_i64().unwrap_or(1) + 1).into();
        }
        // A write that changes nothing makes no new version, and so shuts nobody out.
        Ok(if new == *old { Arc::new(new) } else { self.put(kind, new) })
    }

    pub fn patch(&mut self, kind: &str, name: &str, patch: &Value) -> Reply {
        self.update(kind, name, &patch["metadata"], |object| json_patch::merge(object, patch))
    }

    pub fn patch_status(&mut self, kind: &str, name: &str, patch: &Value) -> Reply {
        self.update(kind, name, &patch["metadata"], |object| json_patch::merge(&mut object["status"], &patch["status"]))
    }

    /// Kueue and the importer apply as one field manager, so each takes away whatever it leaves out.
    pub fn apply_status(&mut self, kind: &str, name: &str, applied: &Value) -> Reply {
        self.update(kind, name, &applied["metadata"], |object| object["status"] = applied["status"].clone())
    }

    /// An object stays for as long as it has a finalizer.
    pub fn delete(&mut self, kind: &str, name: &str, preconditions: &Value) -> Reply {
        let mark = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        self.update(kind, name, preconditions, |object| json_patch::merge(object, &mark))
    }
}
