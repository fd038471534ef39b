//! A pod as the commands that use no mapping see it: finished or not, in scope or not.

use std::sync::Arc;

use super::layout::Wish;
use super::listed::Listed;
use super::marks::{LEAVING, MANAGED};
use super::placement::{Placement, flavorless};
use super::pool::Pool;
use super::problem::Problem;
use super::record::Record;
use super::trust;
use crate::k8s::pod::{Phase, Pod};
use crate::k8s::quantity::{Amounts, amounts};
use crate::k8s::trouble::Trouble;

#[derive(Debug, Default)]
pub struct Sighting {
    pub pod: Listed,
    /// What the pod asks for, with no flavors, and the queue that it names, if any.
    pub asks: Arc<Placement>,
    /// What it takes of its node, which a queue may charge otherwise.
    pub requests: Arc<Placement>,
    pub trouble: Option<Box<Trouble>>,
    mirror: bool,
    pub selected: bool,
    pub phase: Phase,
    pub terminating: bool,
    /// Held back by the scheduler, so not running yet.
    pub gated: bool,
    /// Whether it has Kueue's finalizer.
    pub pinned: bool,
    pub run: Option<String>,
    /// The labels and annotations that its record lists as changed.
    changed_keys: Arc<[String]>,
    /// Whether it is outside the queues, and the holder of someone else names it.
    pub contested: bool,
    /// Why its record cannot be acted on.
    pub damage: Option<Box<Problem>>,
    /// Whether it has the mark of a run that was taking its holder out.
    pub sealed: bool,
    /// The holder that the pod names itself.
    pub names: Option<String>,
    pub claims: Option<Box<Claims>>,
    /// Each charge that is right on some release, where the release is unknown and they differ.
    pub readings: Vec<Amounts>,
    /// Whether no Workload can equal it, on some release that this may be.
    pub unmatchable: bool,
    /// The group that its annotation names, whether or not the scheduler reads that.
    pub annotated_group: Option<String>,
    /// What it asks of a topology, if anything.
    pub wish: Option<Box<Wish>>,
    /// Whether it has the annotation by which Kueue finds it on its node.
    pub is_tagged: bool,
    pub max_seconds: Option<i32>,
    /// For a pod of a Volcano PodGroup, a label by which the others may be found.
    pub job_label: Option<Box<(&'static str, String)>>,
    /// What could not be checked for it, should it be queued.
    pub caveat: Option<&'static str>,
    pub membership: Option<Box<Membership>>,
}

/// What a pod's resource claims mean for its charge.
#[derive(Debug)]
pub struct Claims {
    /// Each charge that may be right for the pod apart from them.
    pub without: Vec<Amounts>,
    /// What they are charged as.
    pub resources: Vec<String>,
    /// Why some cannot be charged.
    pub refusals: Vec<Problem>,
    /// Whether it is unknown what some come to.
    pub is_blind: bool,
}

/// A pod's place in its group.
#[derive(Debug)]
pub struct Membership {
    pub role: String,
    pub total: Option<u32>,
    pub serving: bool,
    /// Whether a label, and not only an annotation, names the group.
    pub by_label: bool,
    /// Kept for a member that has succeeded: it has no row of its own to be placed by.
    pub succeeded: Option<Pod>,
}

impl Sighting {
    pub fn of(pod: &Pod, listed: Listed, asks: Placement) -> Self {
        let record = Record::of(&pod.metadata).ok().flatten();
        Self {
            pod: listed,
            asks: Arc::new(asks),
            requests: Arc::new(Placement { lines: flavorless(amounts(&pod.spec.requests())), ..Placement::default() }),
            mirror: pod.is_mirror(),
            phase: pod.status.phase,
            terminating: pod.metadata.terminating(),
            changed_keys: record.iter().flat_map(Record::keys).cloned().collect(),
            damage: trust::read("pod", &pod.metadata).err().map(Box::new),
            pinned: pod.metadata.finalizers.iter().any(|name| name == MANAGED),
            sealed: pod.metadata.annotation(LEAVING).is_some(),
            run: record.map(|record| record.run),
            ..Self::default()
        }
    }

    /// Whether the pod has a record that is about one of `keys`, which tells one scheduler's import from another's.
    /// A record that cannot be read counts, so that it is reported.
    pub fn imported_with(&self, keys: &[&str]) -> bool {
        self.pod.has_record
            && (self.damage.is_some() || self.changed_keys.iter().any(|key| keys.contains(&key.as_str())))
    }

    /// Whether it was imported into Kueue, and has lost its managed label in some other way than by an undo.
    pub fn has_dropped_out(&self) -> bool {
        !self.pod.armed && !self.sealed && !self.asks.queue.is_empty() && self.imported_with(&[MANAGED])
    }

    pub fn finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether the pod belongs in a report.
    pub fn counts(&self) -> bool {
        self.selected && !self.finished()
    }

    /// Whether the verdict on other pods may depend on this one.
    pub fn bears_on_gangs(&self) -> bool {
        self.pod.group.is_some()
            || self.pod.tie.is_some()
            || self.contested
            || (!self.selected && self.pod.controller.is_some())
    }

    /// Why no command has anything to do with the pod.
    pub fn skip(&self) -> Option<Problem> {
        if self.terminating { Some(Problem::terminating()) } else { self.mirror.then(Problem::mirror_pod) }
    }

    /// Its pod set, if it is in a group.
    pub fn role(&self) -> Option<&str> {
        self.membership.as_ref().map(|membership| membership.role.as_str())
    }

    /// The group that it is in, and then the one that it would be in if its annotation were read.
    pub fn group_names(&self) -> impl Iterator<Item = &String> {
        self.pod.group.iter().map(|group| &group.name).chain(&self.annotated_group)
    }

    pub fn share(&mut self, pool: &mut Pool) {
        self.pod.share(pool);
        pool.keys.share([&mut self.changed_keys]);
        pool.placements.share([&mut self.asks, &mut self.requests]);
    }
}
