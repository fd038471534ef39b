//! Takes the queue's name off the child of an owner that is about to be released.
//!
//! An operator may copy an owner's labels to what it makes, as KubeRay does. Kueue judges such a child by its owner's Workload
//! for as long as that owner names a queue. After that it would take the child for work of its own, and suspend it. It reads
//! the two from separate caches, so the child goes first, and keeps a mark until Kueue has had time to see that.

use k8s_openapi::jiff::Timestamp;
use serde_json::from_str;

use crate::k8s::object::{Bare, Meta};
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};
use crate::kueue::keys;
use crate::scheduler::protocol::{Barrier, Locator, Observed, Protocol, Step, Subject};
use crate::verdict::marks::LEAVING;
use crate::verdict::record;
use crate::verdict::row::Outcome;

pub struct Unlabel {
    child: Key,
    uid: String,
    /// The owner's Workload, which is not written to.
    holder: Key,
}

impl Unlabel {
    pub fn new(kind: &Resource, child: &Meta, holder: &Key) -> Self {
        Self { child: kind.key(&child.namespace, &child.name), uid: child.uid.clone(), holder: holder.clone() }
    }

    fn removal(&self, child: &Meta) -> Option<Write> {
        let mark = [(LEAVING.into(), Some(child.resource_version.clone()))].into();
        let patch = record::patch(child, [(keys::QUEUE.into(), None)].into(), mark, None);
        keys::queue(child).map(|_| Write::new(&self.child, Verb::Patch, patch))
    }
}

impl Protocol for Unlabel {
    fn subjects(&self) -> Locator {
        Locator::One(self.child.clone())
    }

    fn holder(&self) -> &Key {
        &self.holder
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        let Bare { metadata } = from_str(raw)?;
        Ok((metadata.uid == self.uid).then(|| Subject::new(metadata, raw)))
    }

    fn next(&self, observed: &Observed, _: Timestamp) -> serde_json::Result<Step> {
        let Some(Subject { meta, .. }) = observed.subjects.first() else { return Ok(Step::done(Outcome::Undone)) };
        Ok(match self.removal(meta) {
            _ if observed.failure.is_some() => observed.stop(),
            Some(write) => Step::Write(write),
            None if meta.annotation(LEAVING).is_none() => Step::done(Outcome::Undone),
            None if observed.live && observed.passed != Some(Barrier::CatchUp) => Step::Barrier(Barrier::CatchUp),
            None => Step::Write(Write::new(&self.child, Verb::Patch, record::annotate(meta, LEAVING, None))),
        })
    }

    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>> {
        Ok(subjects.iter().filter_map(|child| self.removal(&child.meta)).collect())
    }
}
