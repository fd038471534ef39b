//! What is imported in one piece, and what it is granted.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::judged::Judged;
use super::layout::Layout;
use super::listed::Gang;
use super::placement::{Line, Placement, Priority, spots};
use crate::k8s::blueprint::Ranks;
use crate::k8s::object::Labels;
use crate::k8s::selector::Selector;

/// Kueue's name for the only pod set of a Workload.
pub const MAIN: &str = "main";

/// Pods of one shape within a unit.
#[derive(Clone, Debug)]
pub struct PodSet {
    pub name: String,
    pub count: u32,
    /// Those of `count` that still hold quota; the rest have finished.
    pub charged: u32,
    /// What each pod is charged.
    pub lines: Vec<Line>,
    /// Where its pods are, if its holder has to say so.
    pub layout: Option<Layout>,
}

/// The quota that a unit takes. The quota table, the writes and the test of an existing holder all read this one value.
#[derive(Clone, Debug)]
pub struct Admission {
    pub queue: String,
    pub cluster_queue: Option<String>,
    pub priority: Option<Priority>,
    /// In the order in which the holder lists them.
    pub sets: Vec<PodSet>,
}

impl Admission {
    /// All sets share the queues and the priority of `place`.
    pub fn new(place: Placement, sets: Vec<PodSet>) -> Self {
        Self { queue: place.queue, cluster_queue: place.cluster_queue, priority: place.priority, sets }
    }

    pub fn of_one_pod(place: &Placement) -> Self {
        let layout = Layout::of(spots(&[place]), 1, |_| None);
        Self::new(
            place.clone(),
            vec![PodSet { name: MAIN.into(), count: 1, charged: 1, lines: place.lines.clone(), layout }],
        )
    }

    /// Where one pod of that set goes.
    pub fn placement(&self, set: &PodSet) -> Placement {
        let Self { queue, cluster_queue, priority, .. } = self;
        Placement {
            queue: queue.clone(),
            cluster_queue: cluster_queue.clone(),
            priority: priority.clone(),
            lines: set.lines.clone(),
            spot: None,
        }
    }
}

/// What a gang was when it was checked.
#[derive(Clone, Debug)]
pub struct Whole {
    pub gang: Arc<Gang>,
    /// Whether the owner is written to, and not the pods.
    pub arms_owner: bool,
    /// That of the owner, or those of the members that the group counts.
    pub uids: Vec<String>,
    /// Whether a label selector finds all the members.
    pub by_label: bool,
    pub formed: Option<Formed>,
}

/// A group that the import itself makes of an owner's pods.
#[derive(Clone, Debug)]
pub struct Formed {
    pub owner_uid: String,
    /// Finds its pods, and perhaps others.
    pub selector: Selector,
    /// The pod spec of each set, from the owner's templates.
    pub specs: Vec<Value>,
    /// How the pods of each set are numbered.
    pub ranks: Vec<Ranks>,
    /// Each member's set, by its UID.
    pub roles: HashMap<String, String>,
    /// What every member gets.
    pub annotations: Labels,
}

/// One of a unit's running pods.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Its position among the judged pods, which its row keeps.
    pub row: usize,
    pub fingerprint: u64,
}

/// A pod or a gang that gets one holder.
#[derive(Clone, Debug)]
pub struct Unit {
    /// Never empty.
    pub parts: Vec<Part>,
    pub whole: Option<Box<Whole>>,
    pub admission: Arc<Admission>,
    /// Whether its patch adds a label for the queue, which a webhook may forbid.
    pub adds_queue_label: bool,
    /// Whether its admission is that of a holder which exists. A new holder cannot be made from that.
    pub joins: bool,
    /// Which of the scheduler's adapters made it, where it has several.
    pub adapter: u8,
}

impl Unit {
    pub fn new(members: &[usize], pods: &[Judged], whole: Option<Whole>, admission: Arc<Admission>) -> Self {
        Self {
            parts: members.iter().map(|&row| Part { row, fingerprint: pods[row].fingerprint }).collect(),
            whole: whole.map(Box::new),
            admission,
            adds_queue_label: members.iter().any(|&row| pods[row].pod.lacks_queue_label),
            joins: false,
            adapter: 0,
        }
    }

    /// A unit for each importable pod that `is_lone`. Those with equal placements share their admission.
    pub fn lone_pods(pods: &[Judged], is_lone: impl Fn(&Judged) -> bool) -> Vec<Self> {
        let (mut units, mut admissions) = (Vec::new(), HashMap::new());
        for (row, judged) in pods.iter().enumerate().filter(|(_, judged)| judged.importable() && is_lone(judged)) {
            let Some(place) = &judged.placement else { continue };
            let admission = admissions.entry(place).or_insert_with(|| Arc::new(Admission::of_one_pod(place)));
            units.push(Self::new(&[row], pods, None, admission.clone()));
        }
        units
    }

    pub fn formed(&self) -> Option<&Formed> {
        self.whole.as_ref()?.formed.as_ref()
    }

    pub fn rows(&self) -> Vec<usize> {
        self.parts.iter().map(|part| part.row).collect()
    }

    pub fn first_row(&self) -> usize {
        self.parts[0].row
    }

    pub fn importable(&self, pods: &[Judged]) -> bool {
        self.parts.iter().all(|part| pods[part.row].importable())
    }
}
