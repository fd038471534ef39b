//! What is kept of each pod once it has been judged, and the units that pods are imported in.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::problem::{Code, Codes, Problem, Severity};
use super::record::has_record;
use crate::k8s::object::OwnerRef;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::{Amounts, spell};
use crate::text::shell;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    #[default]
    Importable,
    Imported,
    AlreadyImported,
    Undoable,
    Undone,
    Skipped,
    Failed,
}

/// One resource that one pod is charged. The flavor is empty where the target has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub resource: String,
    pub flavor: String,
    pub amount: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum PriorityClass {
    #[default]
    None,
    Pod(String),
    Workload(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Priority {
    pub value: i32,
    pub class: PriorityClass,
}

/// Where a pod goes and what it costs there, as far as that could be worked out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// The queue that the mapping named.
    pub queue: String,
    /// The queue that holds the quota.
    pub cluster_queue: Option<String>,
    pub priority: Option<Priority>,
    /// Sorted by resource.
    pub lines: Vec<Line>,
}

pub fn flavors(lines: &[Line]) -> BTreeMap<&str, &str> {
    lines
        .iter()
        .filter(|line| !line.flavor.is_empty())
        .map(|line| (line.resource.as_str(), line.flavor.as_str()))
        .collect()
}

/// The usage of `pods` such pods, spelt as quantities.
pub fn usage(lines: &[Line], pods: u32) -> BTreeMap<&str, String> {
    lines
        .iter()
        .map(|line| (line.resource.as_str(), spell(&line.resource, line.amount.saturating_mul(pods.into()))))
        .collect()
}

pub fn flavorless(amounts: Amounts) -> Vec<Line> {
    amounts.into_iter().map(|(resource, amount)| Line { resource, flavor: String::new(), amount }).collect()
}

/// Pods that are imported together or not at all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Gang {
    Group(String),
    Job(String),
}

impl fmt::Display for Gang {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Group(name) => write!(f, "PodGroup/{name}"),
            Self::Job(name) => write!(f, "Job/{name}"),
        }
    }
}

/// A pod and its verdict. The spec is not kept, and what pods have in common is shared, so a whole cluster fits.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub namespace: Box<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    pub node: Box<str>,
    /// The pod's controller.
    pub owner: Option<Arc<OwnerRef>>,
    pub gang: Option<Arc<Gang>>,
    pub placement: Option<Arc<Placement>>,
    /// Which rule matched, from 1.
    pub rule: Option<u32>,
    pub ready: bool,
    /// Whether the pod carries the mark that hands it to the target.
    pub armed: bool,
    /// Whether it carries the importer's own record.
    pub has_record: bool,
    /// For a managed pod, a digest of what its holder has to equal.
    pub template: u64,
    /// Whether the import has to add the queue's name, which a webhook may forbid.
    pub needs_queue_label: bool,
    /// The outcome, unless a problem says otherwise.
    pub state: Outcome,
    pub problems: Vec<Arc<Problem>>,
    pub allowed: Codes,
    /// The allowed codes that did come up.
    pub waived: Codes,
    /// What could not be checked for this pod.
    pub caveats: Vec<&'static str>,
    /// The verdict on the pod alone, to tell later whether it still holds.
    pub fingerprint: u64,
}

impl Row {
    pub fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.metadata.namespace.as_str().into(),
            name: pod.metadata.name.as_str().into(),
            uid: pod.metadata.uid.as_str().into(),
            node: pod.spec.node_name.as_str().into(),
            owner: pod.metadata.controller().cloned().map(Arc::new),
            ready: pod.status.ready,
            has_record: has_record(&pod.metadata),
            ..Self::default()
        }
    }

    pub fn id(&self) -> (&str, &str) {
        (&self.namespace, &self.name)
    }

    /// Records a problem, unless the user has allowed its code.
    pub fn flag(&mut self, problem: impl Into<Arc<Problem>>) {
        let problem = problem.into();
        if self.allowed.has(problem.code) {
            self.waived = self.waived.with(problem.code);
        } else {
            self.insist(problem);
        }
    }

    /// Records a problem whatever the user has allowed.
    pub fn insist(&mut self, problem: impl Into<Arc<Problem>>) {
        let problem = problem.into();
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    pub fn has(&self, code: Code) -> bool {
        self.problems.iter().any(|problem| problem.code == code)
    }

    /// The skip, or else the first error, that keeps this pod out.
    pub fn blocker(&self) -> Option<&Arc<Problem>> {
        self.problems
            .iter()
            .filter(|problem| problem.severity() != Severity::Warning)
            .min_by_key(|problem| problem.code)
    }

    pub fn outcome(&self) -> Outcome {
        match self.blocker().map(|problem| problem.severity()) {
            Some(Severity::Skip) => Outcome::Skipped,
            Some(_) => Outcome::Failed,
            None => self.state,
        }
    }

    pub fn importable(&self) -> bool {
        self.outcome() == Outcome::Importable
    }

    /// The problems worth reporting: for a skipped pod, nothing but why it was skipped.
    pub fn reported(&self) -> impl Iterator<Item = &Arc<Problem>> {
        let skip = self.blocker().filter(|problem| problem.severity() == Severity::Skip);
        self.problems.iter().filter(move |problem| skip.is_none_or(|skip| skip == *problem))
    }

    pub fn warnings(&self) -> Codes {
        self.reported().filter(|problem| problem.severity() == Severity::Warning).map(|problem| problem.code).collect()
    }

    /// Marks the pod as found in a queue already, where only what was asked of it can still be a problem.
    pub fn already_imported(&mut self, placement: Placement) {
        let asked = self.placement.as_ref().map(|asked| asked.queue.as_str()).filter(|asked| *asked != placement.queue);
        let conflict = asked.map(|asked| {
            Code::QueueConflict.problem(
                format!("already imported into queue {}, but now mapped to {asked}", placement.queue),
                format!("mend the mapping, or run `importer undo -n {}` and import again", shell(&self.namespace)),
            )
        });
        self.problems.retain(|problem| matches!(problem.code, Code::SkippedByRule | Code::Terminating));
        self.problems.extend(conflict.map(Arc::new));
        self.caveats.clear();
        self.state = Outcome::AlreadyImported;
        self.placement = Some(Arc::new(placement));
    }

    pub fn seal(&mut self) {
        let mut hasher = DefaultHasher::new();
        (&self.placement, &self.gang, &self.owner, self.blocker().map(|problem| problem.code)).hash(&mut hasher);
        self.fingerprint = hasher.finish();
    }
}

/// Makes rows share their equal parts.
#[derive(Default)]
pub struct Pool {
    owners: HashSet<Arc<OwnerRef>>,
    placements: HashSet<Arc<Placement>>,
    problems: HashSet<Arc<Problem>>,
}

pub fn share<T: Eq + Hash>(pool: &mut HashSet<Arc<T>>, item: &mut Arc<T>) {
    match pool.get(item) {
        Some(shared) => *item = shared.clone(),
        None => drop(pool.insert(item.clone())),
    }
}

impl Pool {
    pub fn share(&mut self, row: &mut Row) {
        row.owner.iter_mut().for_each(|owner| share(&mut self.owners, owner));
        row.placement.iter_mut().for_each(|placement| share(&mut self.placements, placement));
        row.problems.iter_mut().for_each(|problem| share(&mut self.problems, problem));
    }
}

/// Pods of one shape within a unit.
#[derive(Clone, Debug)]
pub struct PodSet {
    pub name: String,
    pub count: u32,
    /// Those of `count` that still hold quota; the rest have finished.
    pub charged: u32,
    pub placement: Arc<Placement>,
}

/// What a gang was when it was checked.
#[derive(Clone, Debug)]
pub struct Whole {
    pub gang: Arc<Gang>,
    /// The Job's UID, or those of the members that the group counts.
    pub uids: Vec<String>,
    /// Whether a label selector finds all the members.
    pub by_label: bool,
    /// Sorted by name.
    pub sets: Vec<PodSet>,
}

/// What is imported in one piece: a pod, or a gang.
#[derive(Clone, Debug)]
pub struct Unit {
    /// Indexes into the rows; never empty.
    pub rows: Vec<usize>,
    pub whole: Option<Box<Whole>>,
}

impl Unit {
    pub fn single(row: usize) -> Self {
        Self { rows: vec![row], whole: None }
    }

    pub fn importable(&self, rows: &[Row]) -> bool {
        self.rows.iter().all(|&row| rows[row].importable())
    }

    /// Each placement, and how many pods are charged with it.
    pub fn charges<'a>(&'a self, rows: &'a [Row]) -> Vec<(&'a Placement, u32)> {
        match &self.whole {
            Some(whole) => whole.sets.iter().map(|set| (&*set.placement, set.charged)).collect(),
            None => rows[self.rows[0]].placement.iter().map(|placement| (&**placement, 1)).collect(),
        }
    }
}

/// What keeps one member out keeps all of them out.
pub fn spread(members: &[usize], rows: &mut [Row]) {
    let mut blockers: Vec<Arc<Problem>> = members.iter().filter_map(|&row| rows[row].blocker().cloned()).collect();
    blockers.sort();
    blockers.dedup();
    for &row in members {
        blockers.iter().for_each(|problem| rows[row].insist(problem.clone()));
    }
}

/// A queue, a flavor and a resource.
pub type Account = (String, String, String);

/// One line of a quota table.
#[derive(Clone, Debug, Default)]
pub struct Quota {
    pub queue: String,
    pub flavor: String,
    pub resource: String,
    /// Absent where the queue sets no limit.
    pub nominal: Option<i64>,
    pub deserved: Option<i64>,
    pub used: i64,
    pub adding: i64,
}

impl Quota {
    pub fn after(&self) -> i64 {
        self.used.saturating_add(self.adding)
    }

    pub fn spell(&self, amount: i64) -> String {
        spell(&self.resource, amount)
    }
}
