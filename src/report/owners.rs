//! The owners that a run takes whole, each with what became of it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::verdict::listed::Gang;
use crate::verdict::row::{Outcome, Row};

#[derive(Serialize)]
pub struct OwnerLine<'a> {
    namespace: &'a str,
    kind: &'a str,
    name: &'a str,
    pub outcome: Outcome,
    pods: usize,
}

/// An owner has failed if any of its pods has. One that is only being deleted says nothing about the owner.
pub fn of(rows: &[Row]) -> Vec<OwnerLine<'_>> {
    let mut owners = BTreeMap::new();
    for row in rows {
        let Some(Gang { kind, name }) = row.gang.as_deref().filter(|gang| gang.kind != Gang::GROUP) else { continue };
        let namespace = &*row.pod.namespace;
        let unseen = OwnerLine { namespace, kind, name, outcome: Outcome::Skipped, pods: 0 };
        let owner = owners.entry((namespace, kind, name)).or_insert(unseen);
        owner.pods += 1;
        if owner.outcome == Outcome::Skipped || row.outcome() == Outcome::Failed {
            owner.outcome = row.outcome();
        }
    }
    owners.into_values().collect()
}
