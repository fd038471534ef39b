//! The interface between one kind of work and the rest: a check, an import and an undo each ask it a few questions.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::arming::Arming;
use crate::k8s::blueprint::Ranks;
use crate::k8s::object::{Labels, Meta};
use crate::k8s::owner::{Link, Owners};
use crate::k8s::pod::Pod;
use crate::k8s::resource::{Resource, group_of};
use crate::kueue::install::behaviour::Behaviours;
use crate::kueue::protocol::writes;
use crate::kueue::topology::flavors_with_topology;
use crate::kueue::topology::request::Request;
use crate::kueue::workload::{Workload, template};
use crate::kueue::{Kueue, keys, ties};
use crate::scheduler::protocol::{Locator, Subject};
use crate::scheduler::writer::Run;
use crate::verdict::judged::Judged;
use crate::verdict::listed::Listed;
use crate::verdict::marks::RUN;
use crate::verdict::placement::{Priority, PriorityClass};
use crate::verdict::problem::Problem;
use crate::verdict::record::Edit;
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::{PodSet, Unit};

/// What one Workload is for, within a namespace and a kind. A group has no UID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Work {
    pub name: String,
    pub uid: String,
}

impl Work {
    pub fn new(name: &str, uid: &str) -> Self {
        Self { name: name.into(), uid: uid.into() }
    }

    /// `first` is the unit's first pod.
    pub fn of(unit: &Unit, first: &Listed) -> Self {
        match &unit.whole {
            None => Self::new(&first.name, &first.uid),
            Some(whole) if whole.arms_owner => Self::new(&whole.gang.name, &whole.uids[0]),
            Some(whole) => Self::new(&whole.gang.name, ""),
        }
    }
}

/// An owner that is to be imported whole.
pub struct Claim<'a> {
    pub namespace: &'a str,
    pub owner: Link<'a>,
    /// Its pods in scope, by their positions, each with the name of its pod set if it is in one.
    pub members: Vec<(usize, Option<&'a str>)>,
    /// The names of its running pods that a selector has hidden.
    pub hidden: Vec<&'a str>,
}

/// What a check has found besides the pods in scope.
pub struct Around<'a> {
    /// Every pod that `bears_on_gangs`.
    pub others: &'a [Sighting],
    pub owners: &'a Owners,
    pub claims: Vec<Claim<'a>>,
}

/// What an import is to do with one unit.
pub struct Intent<'a> {
    pub kueue: &'a Kueue,
    pub run: Run<'a>,
    pub unit: &'a Unit,
    pub rows: &'a [Row],
    pub namespace: &'a str,
    pub work: Work,
    /// Those of the pod, the owner, or the members that the group counts.
    pub uids: HashSet<&'a str>,
}

impl<'a> Intent<'a> {
    pub fn new(kueue: &'a Kueue, run: Run<'a>, unit: &'a Unit, rows: &'a [Row]) -> Self {
        let first = &rows[unit.first_row()].pod;
        let uids = match &unit.whole {
            None => [&*first.uid].into(),
            Some(whole) => whole.uids.iter().map(String::as_str).collect(),
        };
        Self { kueue, run, unit, rows, namespace: &first.namespace, work: Work::of(unit, first), uids }
    }

    /// Whether the check counted this very object.
    pub fn counts(&self, meta: &Meta) -> bool {
        self.uids.contains(meta.uid.as_str())
    }

    /// The labels that put a pod or an owner into its queue. They arm an owner, but not yet a pod.
    pub fn edit(&self) -> Edit {
        let admission = &self.unit.admission;
        let mut labels = self.kueue.settings.options.add_labels.clone();
        labels.insert(keys::QUEUE.into(), admission.queue.clone());
        // A Workload with a class that its pod does not name would fail Kueue's every reconcile.
        if let Some(Priority { class: PriorityClass::Workload(class), .. }) = &admission.priority {
            labels.insert(keys::PRIORITY_CLASS.into(), class.clone());
        }
        Edit { labels, ..Edit::default() }
    }

    /// The same for a pod, which may also have to be shielded from Volcano.
    pub fn pod_edit(&self, pod: &Pod) -> Edit {
        let mut edit = self.edit();
        ties::shield(self.kueue, pod, &mut edit);
        edit
    }

    /// One entry of a Workload's `podSets`, for pods with this spec and these annotations, which are numbered by `ranks`.
    pub fn pod_set(&self, set: &PodSet, spec: Value, annotations: &Labels, ranks: &Ranks) -> Value {
        let mut written =
            json!({"name": set.name, "count": set.count, "template": {"spec": template::for_workload(spec)}});
        // Older releases look a group member's rank up in the assignment unchecked, and that may have no place for it.
        let is_group = self.unit.whole.as_ref().is_some_and(|whole| !whole.arms_owner);
        let is_short = set.layout.as_ref().is_some_and(|layout| layout.spots.len() < set.count as usize);
        let ranks = if is_group && is_short { &Ranks::default() } else { ranks };
        // Kueue places replacements by it, and all pods once it has evicted them.
        if !flavors_with_topology(self.kueue, &set.lines).is_empty()
            && let Ok(request) = Request::of(annotations, &self.kueue.settings)
            && let Some(request) = request.written(ranks)
        {
            written["topologyRequest"] = request;
        }
        written
    }
}

/// The part of a new Workload that depends on the kind of work.
pub struct Frame {
    pub pod_sets: Vec<Value>,
    /// Whether its subjects own it together. Otherwise there is one, and that is its controller.
    pub is_shared: bool,
}

/// One kind of work. No method does any I/O.
pub trait Adapter: Send + Sync {
    /// Which objects are handed to Kueue, and how.
    fn arming(&self) -> Arming;

    fn workload_name(&self, work: &Work) -> String {
        let Resource { api_version, kind, .. } = self.arming().resource();
        writes::workload_name(&kind, group_of(&api_version), &work.name, &work.uid)
    }

    /// The label by which an undo finds its Workload.
    fn run_label(&self) -> &'static str {
        RUN
    }

    /// Where those objects are. `by_label` is whether a label selector finds them all.
    fn locate(&self, namespace: &str, work: &Work, _by_label: bool) -> Locator {
        Locator::One(self.arming().resource().key(namespace, &work.name))
    }

    /// The same, for a unit that is about to be imported.
    fn locate_unit(&self, intent: &Intent) -> Locator {
        self.locate(intent.namespace, &intent.work, intent.unit.whole.as_ref().is_some_and(|whole| whole.by_label))
    }

    /// For a check: makes units of the pods that are this kind's, or flags why it cannot.
    fn gather(&self, kueue: &Kueue, pods: &mut [Judged], around: &Around) -> Vec<Unit>;

    /// For an import: reads an object afresh, with the patches that are due to it. `None` if it is not the unit's.
    fn subject(&self, intent: &Intent, raw: &str) -> serde_json::Result<Option<Subject>>;

    /// For an import: what to report when some of the subjects have gone.
    fn loss(&self, _intent: &Intent) -> Problem {
        Problem::pod_gone()
    }

    /// For an import: the Workload that Kueue would make for these subjects, all of which the check counted.
    fn frame(&self, intent: &Intent, subjects: &[&Subject]) -> serde_json::Result<Frame>;

    /// For an import: Kueue's test of whether the stored Workload is the right one. It stops the work if it is not.
    fn equals(&self, intent: &Intent, workload: &Workload, subject: &Subject) -> serde_json::Result<bool>;

    /// For an undo: what an imported Workload is for, if that is work of this kind.
    fn recognise(&self, workload: &Workload) -> Option<Work>;

    /// For an undo: the work of this kind that a pod may have been imported with.
    fn candidates(&self, seen: &Sighting, chain: &[Link]) -> Vec<Work>;

    /// For an undo: whether an object is one of the work's subjects.
    fn includes(&self, work: &Work, object: &Meta, _behaviours: Behaviours) -> bool {
        object.uid == work.uid
    }
}
