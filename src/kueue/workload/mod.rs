//! What is kept of each Workload in the cluster, and what its state means for the pods behind it.

pub mod checks;
pub mod conflict;
mod index;
pub mod journey;
pub mod rank;
pub mod story;
pub mod template;

use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;

use self::checks::CheckStates;
pub use self::index::Workloads;
use self::journey::Journey;
use self::rank::Rank;
use self::story::{Stats, Story};
use self::template::Containers;
use super::keys::{FENCE, GROUP, IMPORTED, IN_USE, IS_GROUP, ORIGIN, WITHDRAWN};
use super::protocol::order::{Checks, Custody, Eviction, Finish, Reservation, Seal, State};
use super::topology::assignment::Written;
use crate::k8s::object::{Condition, Labels, Meta, Object, OwnerRef, holding, nullable};
use crate::k8s::quantity::Quantities;
use crate::k8s::resource::Resource;
use crate::k8s::trouble::Remark;
use crate::verdict::layout::{self, Layout};
use crate::verdict::marks::{JOINED, LEAVING, OWNER_RUN, RUN};
use crate::verdict::placement::{Line, Placement, Priority, PriorityClass};
use crate::verdict::totals::Account;
use crate::verdict::unit::{Admission, PodSet};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    queue_name: String,
    active: Option<bool>,
    priority: Option<i32>,
    priority_class_ref: Option<OwnerRef>,
    /// These two are v1beta1's.
    priority_class_name: String,
    priority_class_source: String,
    maximum_execution_time_seconds: Option<i32>,
    pod_sets: Vec<WrittenSet>,
}

impl Spec {
    fn class(&self) -> PriorityClass {
        match &self.priority_class_ref {
            Some(class) if class.kind == "WorkloadPriorityClass" => PriorityClass::Workload(class.name.clone()),
            None if self.priority_class_source.starts_with(GROUP) => {
                PriorityClass::Workload(self.priority_class_name.clone())
            }
            _ => PriorityClass::None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenSet {
    name: String,
    count: Option<u32>,
    min_count: Option<u32>,
    template: WrittenTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenTemplate {
    spec: Containers,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    admission: Option<WrittenAdmission>,
    cluster_name: Option<String>,
    #[serde(deserialize_with = "nullable")]
    admission_checks: CheckStates,
    conditions: Vec<Condition>,
    reclaimable_pods: Vec<Assignment>,
    unhealthy_nodes: Vec<IgnoredAny>,
    scheduling_stats: Stats,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenAdmission {
    cluster_queue: String,
    pod_set_assignments: Vec<Assignment>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Assignment {
    name: String,
    count: Option<u32>,
    flavors: Labels,
    resource_usage: Quantities,
    topology_assignment: Option<Written>,
}

#[derive(Debug)]
pub struct Set {
    pub name: String,
    /// As admitted, which partial admission makes less than was asked.
    pub count: u32,
    pub min_count: Option<u32>,
    pub reclaimed: u32,
    pub containers: u64,
    /// What each pod is charged. A resource with no flavor is not counted, so it is not here.
    pub lines: Arc<[Line]>,
    pub assignment: Option<Box<layout::Assignment>>,
}

#[derive(Debug)]
pub struct Workload {
    pub namespace: String,
    pub name: String,
    pub owners: Vec<OwnerRef>,
    /// The import that made it.
    pub run: Option<String>,
    /// Whether that was for a kind of owner that the first release did not import.
    pub is_of_newer_kind: bool,
    /// The run that has joined it, and the mark of one that is taking it out.
    joined: Option<String>,
    pub leaving: Option<String>,
    born_active: bool,
    pub is_fence: bool,
    pub is_group: bool,
    pub queue: String,
    pub priority: Option<i32>,
    pub rank: Rank,
    /// Only a WorkloadPriorityClass is kept, since only that has to be named by a label.
    class: PriorityClass,
    pub max_seconds: Option<i32>,
    admitted_at: Option<Timestamp>,
    pub sets: Vec<Set>,
    /// Where it holds quota.
    pub cluster_queue: Option<String>,
    pub reserved_by_us: bool,
    /// Whether Kueue takes a node of its topology assignment for failed, and so is about to move or evict it.
    pub has_failed_node: bool,
    has_conditions: bool,
    pub active: bool,
    pub admitted: bool,
    pub pods_ready: bool,
    pub checks: CheckStates,
    pub evicted: Option<String>,
    pub story: Option<Box<Story>>,
    pub journey: Option<Box<Journey>>,
    pub finish: Finish,
    pub deleting: bool,
    /// Whether it has Kueue's finalizer.
    pub in_use: bool,
    /// Whether MultiKueue has sent it to another cluster, or from one.
    pub is_dispatched: bool,
}

fn set(position: usize, written: WrittenSet, status: &Status) -> Set {
    let assignment = status.admission.as_ref().and_then(|admission| admission.pod_set_assignments.get(position));
    let count = assignment.and_then(|assignment| assignment.count).or(written.count).unwrap_or(1);
    let lines = assignment.into_iter().flat_map(|assignment| {
        assignment.resource_usage.iter().filter_map(|(resource, total)| {
            let flavor = assignment.flavors.get(resource)?.clone();
            Some(Line { resource: resource.clone(), flavor, amount: total.amount(resource) / i64::from(count.max(1)) })
        })
    });
    let reclaimed = status.reclaimable_pods.iter().find(|pods| pods.name == written.name).and_then(|pods| pods.count);
    Set {
        count,
        min_count: written.min_count,
        reclaimed: reclaimed.unwrap_or(0),
        containers: written.template.spec.digest(),
        lines: lines.collect(),
        assignment: assignment.and_then(|assignment| Some(Box::new(assignment.topology_assignment.as_ref()?.read()))),
        name: written.name,
    }
}

pub fn seal(member: &Meta, workload: Option<&Workload>) -> Seal {
    match member.annotation(LEAVING) {
        None => Seal::None,
        mark if mark == workload.and_then(|workload| workload.leaving.as_deref()) => Seal::Current,
        Some(_) => Seal::Stale,
    }
}

impl Workload {
    pub fn parse(raw: &str) -> serde_json::Result<Self> {
        let Object::<Spec, Status> { metadata, spec, mut status } = serde_json::from_str(raw)?;
        let run = metadata.label(RUN).or(metadata.label(OWNER_RUN)).map(String::from);
        let story = Story::of(raw, &status.conditions, std::mem::take(&mut status.scheduling_stats), run.is_some());
        let checks = std::mem::take(&mut status.admission_checks);
        let reason = |kind| holding(&status.conditions, kind).map(|condition| condition.reason.as_str());
        let admission = status.admission.as_ref().filter(|_| reason("QuotaReserved").is_some());
        Ok(Self {
            class: spec.class(),
            rank: Rank::of(raw, &metadata, &status.conditions, spec.active != Some(false)),
            run,
            story,
            journey: Journey::of(&metadata),
            checks,
            is_of_newer_kind: metadata.label(OWNER_RUN).is_some(),
            joined: metadata.annotation(JOINED).map(String::from),
            leaving: metadata.annotation(LEAVING).map(String::from),
            // Activating one changes its spec.
            born_active: metadata.generation == 1 && spec.active != Some(false),
            is_fence: metadata.label(FENCE).is_some(),
            is_group: metadata.annotation(IS_GROUP) == Some("true"),
            deleting: metadata.terminating(),
            in_use: metadata.finalizers.iter().any(|name| name == IN_USE),
            is_dispatched: status.cluster_name.is_some() || metadata.label(ORIGIN).is_some(),
            namespace: metadata.namespace,
            name: metadata.name,
            owners: metadata.owner_references,
            queue: spec.queue_name,
            priority: spec.priority,
            max_seconds: spec.maximum_execution_time_seconds,
            admitted_at: holding(&status.conditions, "Admitted").and_then(|condition| condition.last_transition_time),
            active: spec.active.unwrap_or(true),
            sets: spec
                .pod_sets
                .into_iter()
                .enumerate()
                .map(|(position, written)| set(position, written, &status))
                .collect(),
            cluster_queue: admission.map(|admission| admission.cluster_queue.clone()),
            reserved_by_us: reason("QuotaReserved") == Some(IMPORTED),
            has_failed_node: !status.unhealthy_nodes.is_empty(),
            has_conditions: !status.conditions.is_empty(),
            admitted: admission.is_some() && reason("Admitted").is_some(),
            pods_ready: reason("PodsReady").is_some(),
            evicted: reason("Evicted").map(String::from),
            finish: match reason("Finished") {
                None => Finish::No,
                Some(WITHDRAWN) => Finish::ByUs,
                Some(_) => Finish::ByKueue,
            },
        })
    }

    pub fn finished(&self) -> bool {
        self.finish != Finish::No
    }

    /// The work that it stands for, as a user knows it: "Job team-a/train".
    pub fn title(&self) -> String {
        match &self.owners[..] {
            [owner] if !self.is_group => owner.title(&self.namespace),
            _ => format!("Workload {}/{}", self.namespace, self.name),
        }
    }

    /// What Kueue last said of why it has no quota.
    pub fn refusal(&self) -> Option<&Remark> {
        self.story.as_ref()?.refusal.as_ref()
    }

    /// When its maximum execution time runs out.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.admitted_at?.checked_add(SignedDuration::from_secs(self.max_seconds?.into())).ok()
    }

    pub fn holds_quota(&self) -> bool {
        self.cluster_queue.is_some() && self.active && !self.finished()
    }

    pub fn owned_by(&self, uid: &str) -> bool {
        self.owners.iter().any(|owner| owner.uid == uid)
    }

    /// Its owner, if it has just one and that is of this kind.
    pub fn sole_owner(&self, kind: &Resource) -> Option<&OwnerRef> {
        match &self.owners[..] {
            [owner] if owner.is_a(kind) && !self.is_group => Some(owner),
            _ => None,
        }
    }

    /// Why Kueue would stop whatever runs under this Workload, worded to follow "its Workload".
    pub fn doom(&self) -> Option<String> {
        match &self.evicted {
            _ if self.finished() => None,
            _ if self.deleting => Some("is being deleted".into()),
            Some(reason) => Some(format!("is evicted ({reason})")),
            None if !self.active => Some("is deactivated".into()),
            None if !self.admitted => Some("is not admitted".into()),
            None => None,
        }
    }

    /// Whether that is by someone's decision, which no run overrules: a preemption, a deactivation, or a check's refusal.
    pub fn is_stopped(&self) -> bool {
        !self.finished() && (!self.active || self.evicted.as_deref() == Some("Preempted") || self.checks.has_refusal())
    }

    pub fn is_bridge(&self) -> bool {
        self.journey.as_ref().is_some_and(|journey| journey.bridged_by.is_some())
    }

    pub fn moved_from(&self) -> Option<&String> {
        self.journey.as_ref()?.from.as_ref()
    }

    /// Whether that run made it for work that it took from another queue, or it serves to take such a move back.
    pub fn is_moved_by(&self, run: &str) -> bool {
        let Some(Journey { from, bridged_by, undoes, .. }) = self.journey.as_deref() else { return false };
        undoes.as_deref() == Some(run)
            || (from.is_some() && self.run.as_ref().or(bridged_by.as_ref()).is_some_and(|own| own == run))
    }

    pub fn sound(&self) -> bool {
        !self.finished() && self.doom().is_none()
    }

    /// Whether it describes `count` pods with these containers and nothing else.
    pub fn describes(&self, containers: u64, count: u32) -> bool {
        matches!(&self.sets[..], [set] if set.containers == containers && set.count == count)
    }

    pub fn usage(&self) -> impl Iterator<Item = (Account, i64)> {
        let queue = self.cluster_queue.iter().filter(|_| self.holds_quota());
        queue.flat_map(|queue| {
            self.sets.iter().flat_map(move |set| {
                let pods = i64::from(set.count.saturating_sub(set.reclaimed));
                let charge = move |line: &Line| line.amount.saturating_mul(pods);
                set.lines
                    .iter()
                    .map(move |line| ((queue.clone(), line.flavor.clone(), line.resource.clone()), charge(line)))
            })
        })
    }

    /// The set of that role, or with no role, the only set.
    pub fn set(&self, role: Option<&str>) -> Option<&Set> {
        self.sets.iter().find(|set| role.map_or(self.sets.len() == 1, |role| set.name == role))
    }

    /// Where one pod of that role has been put.
    pub fn placement(&self, role: Option<&str>) -> Placement {
        Placement {
            queue: self.queue.clone(),
            cluster_queue: self.cluster_queue.clone(),
            priority: self.priority.map(|value| Priority { value, class: self.class.clone() }),
            lines: self.set(role).map(|set| set.lines.to_vec()).unwrap_or_default(),
            spot: None,
        }
    }

    /// As the run with this ID sees it.
    pub fn custody(&self, run: &str) -> Custody {
        let [made, joined] = [&self.run, &self.joined].map(|id| id.as_deref() == Some(run));
        match (&self.leaving, &self.joined) {
            (Some(_), _) => Custody::Leaving { claimed: made || joined },
            (None, Some(_)) => Custody::Shared,
            (None, None) if made => Custody::Sole,
            (None, None) => Custody::Foreign,
        }
    }

    /// What it holds, for a unit that is to join it.
    pub fn admission(&self) -> Admission {
        let set = |set: &Set| PodSet {
            name: set.name.clone(),
            count: set.count,
            charged: set.count.saturating_sub(set.reclaimed),
            lines: set.lines.to_vec(),
            layout: None,
        };
        Admission::new(self.placement(None), self.sets.iter().map(set).collect())
    }

    /// The one place where what a Workload holds is compared with what was planned.
    fn reservation(&self, planned: Option<&Admission>) -> Reservation {
        let is_placed = |(own, planned): (&Set, &PodSet)| {
            planned
                .layout
                .as_ref()
                .map(Layout::assignment)
                .is_none_or(|wanted| own.assignment.as_deref() == Some(&wanted))
        };
        let holds = |planned: &Admission| {
            self.cluster_queue == planned.cluster_queue
                && self.sets.iter().map(|set| &*set.lines).eq(planned.sets.iter().map(|set| &*set.lines))
                && self.sets.iter().zip(&planned.sets).all(is_placed)
        };
        match &self.cluster_queue {
            None => Reservation::None,
            Some(_) if planned.is_some_and(holds) => Reservation::AsPlanned,
            Some(_) if self.reserved_by_us => Reservation::ByAnotherPlan,
            Some(_) => Reservation::ByScheduler,
        }
    }

    /// Whether an import of the `planned` admission can carry on from this Workload, which an earlier run may have left.
    pub fn is_resumable(&self, planned: Option<&Admission>, is_owned: bool) -> bool {
        self.state(planned, is_owned).resumable()
    }

    /// How far this is from the Workload that was `planned`. `is_owned` is whether its owner is the expected one.
    /// It is taken to be equivalent, another run's and past its checks, which only the caller can know better.
    pub fn state(&self, planned: Option<&Admission>, is_owned: bool) -> State {
        let reservation = self.reservation(planned);
        let fits_plan =
            planned.is_none_or(|planned| planned.queue == self.queue) && reservation != Reservation::ByAnotherPlan;
        State {
            // One that was being taken out is ours to clear away, whatever it was for.
            ours: self.run.is_some() && is_owned && (self.finish == Finish::ByUs || fits_plan),
            equivalent: true,
            custody: Custody::Foreign,
            active: self.active,
            born_active: self.born_active,
            has_conditions: self.has_conditions,
            reservation,
            admitted: self.admitted,
            pods_ready: self.pods_ready,
            checks: Checks::Ready,
            eviction: match self.evicted.as_deref() {
                None if self.has_failed_node => Eviction::ByKueue,
                None => Eviction::None,
                Some("Deactivated") => Eviction::Held,
                Some(_) => Eviction::ByKueue,
            },
            finish: self.finish,
            deleting: self.deleting,
        }
    }
}
