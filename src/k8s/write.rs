//! A request that changes one object, as a value: decisions make these, and only the executor sends them.

use serde_json::{Value, json};

use super::object::Meta;
use super::resource::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Patch,
    PatchStatus,
    /// Server-side apply, forced, under this field manager.
    ApplyStatus(&'static str),
    Delete,
}

impl Verb {
    /// As RBAC calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Patch => "patch",
            Self::PatchStatus | Self::ApplyStatus(_) => "patch the status of",
            Self::Delete => "delete",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Write {
    pub key: Key,
    pub verb: Verb,
    pub body: Value,
}

impl Write {
    pub fn new(key: &Key, verb: Verb, body: Value) -> Self {
        Self { key: key.clone(), verb, body }
    }

    /// Deletes this version of the object and no other.
    pub fn delete(key: &Key, meta: &Meta) -> Self {
        Self::new(key, Verb::Delete, json!({"preconditions": meta.preconditions()}))
    }
}
