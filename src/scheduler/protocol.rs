//! The contract between a target's pure protocol and the executor that performs it.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::need::Need;
use super::presence::Outlook;
use crate::k8s::object::{Bare, Meta};
use crate::k8s::query::Query;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};
use crate::text::shell;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::Outcome;

/// A holder that was read longer ago than this is read again before anything is decided on it.
pub const FRESH: Duration = Duration::from_secs(5);
/// How long an import waits between finishing a holder and deleting it. Being longer than `FRESH`,
/// it lets another importer that saw the holder intact complete its write first.
pub const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    /// Proof that the controller has seen every earlier write.
    Fence,
    /// Time for others to catch up, where there can be no proof.
    Pause,
    /// A fence and then a pause, so that the time counts only once the controller is known to be awake.
    CatchUp,
}

impl Barrier {
    /// Whether having passed it still counts after a write. A fence vouches for the holder as it was. A pause vouches
    /// for the subjects as they were and, unless this run has written to them, for the holder's status too.
    pub fn outlasts(self, on_holder: bool, on_status: bool, touched: bool) -> bool {
        match self {
            Self::Fence => !on_holder,
            Self::Pause | Self::CatchUp => on_holder && (touched || !on_status),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Write(Write),
    /// A write that the unit can do without. If it fails for good, the protocol is asked again with `did_without` set.
    Try(Write),
    Barrier(Barrier),
    /// The unit cannot be completed. The protocol is asked again, with the failure set, so that it can clean up.
    GiveUp(Problem),
    End(Ending),
}

#[derive(Clone, Debug)]
pub struct Ending {
    pub outcome: Outcome,
    pub problem: Option<Problem>,
}

impl Step {
    pub fn done(outcome: Outcome) -> Self {
        Self::End(Ending { outcome, problem: None })
    }

    pub fn stop(problem: Problem) -> Self {
        Self::End(Ending { outcome: Outcome::Failed, problem: Some(problem) })
    }
}

/// Where a unit's subjects are.
#[derive(Clone, Debug)]
pub enum Locator {
    One(Key),
    /// Those in this list and namespace that the protocol recognises.
    Among(Query, String),
    /// There are none, beside this holder.
    Nowhere(Key),
}

impl Locator {
    /// An address that has the subjects' kind and namespace.
    pub fn place(&self) -> Key {
        match self {
            Self::One(key) | Self::Nowhere(key) => key.clone(),
            Self::Among(query, namespace) => query.resource.key(namespace, ""),
        }
    }
}

/// A running object that a unit changes: a pod or an owner.
#[derive(Clone, Debug)]
pub struct Subject {
    pub meta: Meta,
    pub raw: String,
    /// Why it can no longer be imported as it was checked.
    pub changed: Option<Problem>,
    /// Its part in the unit, if the unit counts it.
    pub role: Option<String>,
    /// The patch that readies it, while one is due.
    pub prepare: Option<Value>,
    /// The patch that hands it to the target, while one is due.
    pub arm: Option<Value>,
    /// Whether it is written before the others.
    pub first: bool,
}

impl Subject {
    pub fn new(meta: Meta, raw: &str) -> Self {
        Self { meta, raw: raw.into(), changed: None, role: None, prepare: None, arm: None, first: false }
    }
}

/// The object that holds a unit's quota.
#[derive(Clone, Debug)]
pub struct Holder {
    pub meta: Meta,
    pub raw: String,
}

impl Holder {
    pub fn parse(raw: String) -> serde_json::Result<Self> {
        let Bare { metadata } = serde_json::from_str(&raw)?;
        Ok(Self { meta: metadata, raw })
    }
}

/// The latest that is known of a unit. A first try, a conflict and a resumed run all decide from this alone.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// Those that still exist.
    pub subjects: Vec<Subject>,
    /// The same of its companions.
    pub companions: Vec<Subject>,
    pub holder: Option<Holder>,
    /// The barrier that was passed since the holder was last changed.
    pub passed: Option<Barrier>,
    pub failure: Option<Problem>,
    /// Whether this run has, or may have, changed a subject.
    pub touched: bool,
    pub did_without: bool,
    /// Why it did, unless that was a refusal.
    pub outage: Option<Problem>,
    /// Whether a controller may be running.
    pub live: bool,
}

impl Observed {
    /// The subject, companion or holder that `key` names, as it was last seen.
    pub fn raw(&self, key: &Key, holder: &Key) -> Option<&str> {
        if key == holder {
            return self.holder.as_ref().map(|holder| holder.raw.as_str());
        }
        let among = if self.is_companion(key) { &self.companions } else { &self.subjects };
        among.iter().find(|subject| subject.meta.name == key.name).map(|subject| subject.raw.as_str())
    }

    /// A unit has companions only if its subjects are not pods.
    pub fn is_companion(&self, key: &Key) -> bool {
        !self.companions.is_empty() && key.resource == Resource::pods()
    }

    /// How an import ends once everything is in place.
    pub fn imported(&self) -> Step {
        Step::done(if self.touched { Outcome::Imported } else { Outcome::AlreadyImported })
    }

    /// Ends with the failure that is on record.
    pub fn stop(&self) -> Step {
        Step::stop(match (&self.failure, &self.outage, &self.holder) {
            (Some(first), Some(outage), Some(holder)) => failed_twice(first, outage, &holder.meta.namespace),
            (failure, outage, _) => failure.as_ref().or(outage.as_ref()).cloned().unwrap_or_else(changed_since_check),
        })
    }
}

/// The writes for one unit, as pure functions.
pub trait Protocol: Send + Sync {
    fn subjects(&self) -> Locator;

    fn holder(&self) -> &Key;

    /// The UIDs of pods in the holder's namespace that are written to as well, though they are not handed to the target.
    fn companions(&self) -> HashSet<&str> {
        HashSet::new()
    }

    /// Reads an object as a subject; `None` if it is not part of this unit.
    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>>;

    fn next(&self, observed: &Observed, now: Timestamp) -> serde_json::Result<Step>;

    /// The write that arms a subject and the one that creates the holder, for a dry run.
    fn rehearsal(&self, _subjects: &[Subject]) -> serde_json::Result<Option<(Write, Write)>> {
        Ok(None)
    }

    /// Each patch that is due to these subjects, for a dry run of all where a webhook may rewrite some.
    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>>;

    /// The other ways in which the holder may be written, so that the right to each can be tested first.
    fn later_verbs(&self) -> &'static [Verb] {
        &[]
    }
}

/// What a target knows of the controller that acts on an import's writes.
pub trait Controller: Send + Sync {
    /// As it was when the cache was loaded.
    fn outlook(&self) -> Outlook;

    /// What to read for a fresh one.
    fn signs(&self) -> Vec<Need>;

    /// `objects` are what met those needs, each with its kind.
    fn weigh(&self, objects: &[(String, String)], now: Timestamp) -> anyhow::Result<Outlook>;

    /// Whether a write was refused only because the controller's own webhooks could not be called.
    fn is_down(&self, refusal: &str) -> bool;

    /// Makes the throwaway object that a fence waits on.
    fn fence(&self, namespace: &str, serial: u32) -> Write;

    fn answered(&self, fence: &str) -> bool;

    /// Fences that earlier runs left behind.
    fn leftovers(&self) -> Vec<Key>;
}

/// The problem of a pod whose verdict is no longer the one that was checked.
pub fn changed_since_check() -> Problem {
    Code::PlanChanged.problem("changed between the check and the write", "run the same command again")
}

/// The problem of a unit that met a `second` one while it cleaned up after its `first`.
pub fn failed_twice(first: &Problem, second: &Problem, namespace: &str) -> Problem {
    Code::WriteFailed.problem(
        format!("{}; and cleaning up failed too: {}", first.message, second.message),
        format!("run the same command again, or `importer undo -n {}` to free the quota", shell(namespace)),
    )
}
