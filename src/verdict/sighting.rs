//! A pod as the commands that use no mapping see it: finished or not, in scope or not.

use super::marks::LEAVING;
use super::problem::Problem;
use super::record::Record;
use super::row::Row;
use super::trust;
use crate::k8s::pod::{Phase, Pod};
use crate::k8s::quantity::Amounts;

#[derive(Debug, Default)]
pub struct Sighting {
    /// Its placement holds what the pod asks for, with no flavors, and the queue that the pod names, if any.
    pub row: Row,
    pub selected: bool,
    pub phase: Phase,
    pub terminating: bool,
    /// Held back by the target, so not running yet.
    pub gated: bool,
    pub run: Option<String>,
    /// The labels and annotations that its record lists as changed.
    changed_keys: Vec<String>,
    /// Whether it is outside the queues, and the holder of someone else names it.
    pub contested: bool,
    /// Why its record cannot be acted on.
    pub damage: Option<Box<Problem>>,
    /// Whether it has the mark of a run that was taking its holder out.
    pub sealed: bool,
    /// The holder that the pod names itself.
    pub names: Option<String>,
    /// Whether its charge depends on devices, which the importer does not work out.
    pub claims: bool,
    /// Each charge that is right on some release, where the release is unknown and they differ.
    pub readings: Vec<Amounts>,
    /// Whether no Workload can equal it, on some release that this may be.
    pub unmatchable: bool,
    /// The group that its annotation names, whether or not the target reads that.
    pub annotated_group: Option<String>,
    pub max_seconds: Option<i32>,
    pub member: Option<Box<Member>>,
}

/// A pod's place in its group.
#[derive(Debug)]
pub struct Member {
    pub role: String,
    pub total: Option<u32>,
    pub serving: bool,
    /// Whether a label, and not only an annotation, names the group.
    pub by_label: bool,
    /// Kept for a member that has succeeded: it has no row of its own to be placed by.
    pub pod: Option<Pod>,
}

impl Sighting {
    pub fn of(pod: &Pod) -> Self {
        let mut row = Row::of(pod);
        if pod.metadata.terminating() {
            row.insist(Problem::terminating());
        } else if pod.is_mirror() {
            row.insist(Problem::mirror_pod());
        }
        let record = Record::of(&pod.metadata).ok().flatten();
        Self {
            row,
            phase: pod.status.phase,
            terminating: pod.metadata.terminating(),
            changed_keys: record.iter().flat_map(Record::keys).cloned().collect(),
            damage: trust::read("pod", &pod.metadata).err().map(Box::new),
            sealed: pod.metadata.annotation(LEAVING).is_some(),
            run: record.map(|record| record.run),
            ..Self::default()
        }
    }

    /// Whether the pod has a record that is about one of `keys`, which tells one target's import from another's.
    /// A record that cannot be read counts, so that it is reported.
    pub fn imported_with(&self, keys: &[&str]) -> bool {
        self.row.has_record
            && (self.damage.is_some() || self.changed_keys.iter().any(|key| keys.contains(&key.as_str())))
    }

    pub fn finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether the pod belongs in a report.
    pub fn counts(&self) -> bool {
        self.selected && !self.finished()
    }

    pub fn queue(&self) -> &str {
        self.row.placement.as_ref().map_or("", |placement| &placement.queue)
    }
}
