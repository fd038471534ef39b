//! A LeaderWorkerSet runs its leaders as one StatefulSet, and each leader's workers as another. It replaces a group whose
//! labels name an old revision of its own, and each StatefulSet does the same. So while its `partition` keeps every group
//! out of the rollout, its templates change, and then all those labels do.

use std::time::Duration;

use serde_json::{Value, json};

use super::pods::{
    PARTITION, REVISION, keeps_old_revision, name_parent, partitioned_and_unready, relabel, seems_outdated, staying,
    unimported,
};
use super::{Brake, Maker, StatefulSet, TEMPLATE, has_outdated_pods, rolling_out};
use crate::handover::HandOver;
use crate::handover::marks::{Direction, Marks, OWN_LABELS};
use crate::handover::record::{Hold, Record};
use crate::handover::step::{Change, Family, Move, Step, is_owned_by, is_unobserved};
use crate::k8s::fields::Keep::{Part, Whole};
use crate::k8s::fields::{Fields, POD_TEMPLATE};
use crate::k8s::loose::{Loose, nested};
use crate::k8s::query::Query;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::selector::{Operator, Selector};
use crate::verdict::marks::{GROUP_NAME, QUEUE};
use crate::verdict::problem::{Code, Problem};

pub const LEADER_TEMPLATE: &str = "/spec/leaderWorkerTemplate/leaderTemplate";
pub const WORKER_TEMPLATE: &str = "/spec/leaderWorkerTemplate/workerTemplate";
pub const SET_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const OWN_REVISION: &str = "leaderworkerset.sigs.k8s.io/template-revision-hash";
const ROLLING: &str = "/spec/rolloutStrategy/rollingUpdateConfiguration";
/// A partition that no ordinal reaches, even if the owner is scaled up meanwhile.
const BEYOND_ALL: u32 = 1_000_000;
/// Kueue looks at a LeaderWorkerSet a second after any change of its parts.
const SETTLING: Duration = Duration::from_secs(3);
const MOST_NUDGES: u32 = 20;

pub struct LeaderWorkerSet;

/// The objects of one LeaderWorkerSet.
struct Parts<'a> {
    work: &'a Move<'a>,
    leaders: &'a Value,
    workers: Vec<&'a Value>,
    pods: Vec<&'a Value>,
}

fn revision(object: &Value) -> &Value {
    &object["metadata"]["labels"][OWN_REVISION]
}

fn is_held(set: &Value) -> bool {
    set.pointer(PARTITION).is_some_and(|partition| *partition == BEYOND_ALL)
}

impl<'a> Parts<'a> {
    fn of(work: &'a Move) -> Option<Self> {
        let family = work.family;
        let leaders = family.children("StatefulSet", work.owner()).next()?;
        let of_leaders = staying(family, leaders).flat_map(|leader| family.children("StatefulSet", leader));
        let workers: Vec<&Value> = of_leaders.filter(|set| !set.is_terminating()).collect();
        let pods = workers.iter().copied().chain([leaders]).flat_map(|set| staying(family, set)).collect();
        Some(Self { work, leaders, workers, pods })
    }

    fn sets(&self) -> impl Iterator<Item = &'a Value> {
        self.workers.iter().copied().chain([self.leaders])
    }

    fn lacks_import(&self) -> Option<Problem> {
        let spec = &self.work.owner()["spec"];
        let [size, replicas] =
            [&spec["leaderWorkerTemplate"]["size"], &spec["replicas"]].map(|n| n.count().unwrap_or(1));
        unimported(self.work, &self.pods, size, size.saturating_mul(replicas))
    }

    /// The marks of a StatefulSet that is made from this template. Its own labels are copies of the owner's.
    fn marks_of(&self, template: &str) -> Marks {
        let mut marks = self.work.marks.moved(template, TEMPLATE);
        for (place, key, value) in self.work.marks.iter().filter(|(place, ..)| *place == OWN_LABELS) {
            marks.add(place, key, value);
        }
        marks
    }

    fn leader_template(&self) -> &'static str {
        if self.work.owner().pointer(LEADER_TEMPLATE).is_some() { LEADER_TEMPLATE } else { WORKER_TEMPLATE }
    }

    /// Kueue finds the Workloads by their owner. It also acts on any owner that a Workload names, even one in no queue, and
    /// makes new Workloads for it. So they name the owner only while that has its label.
    fn tie_workloads(&self, direction: Direction) -> Vec<Change> {
        let (Some(workloads), owner) = (&self.work.hand_over.workloads, self.work.owner()) else { return Vec::new() };
        let groups =
            self.pods.iter().flat_map(|pod| ["labels", "annotations"].map(|field| &pod["metadata"][field][GROUP_NAME]));
        let is_named = |name: &Value| groups.clone().any(|group| group == name);
        let mut changes = Vec::new();
        for workload in self.work.family.all(&workloads.kind) {
            let mut owners = workload["metadata"]["ownerReferences"].items().to_vec();
            match (direction, is_owned_by(workload, owner)) {
                (Direction::On, false) if is_named(&workload["metadata"]["name"]) => owners.push(json!({
                    "apiVersion": owner["apiVersion"], "kind": owner["kind"],
                    "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
                })),
                (Direction::Off, true) => owners.retain(|reference| reference["uid"] != owner["metadata"]["uid"]),
                _ => continue,
            }
            changes.push(Change::of(workloads, workload, json!({"metadata": {"ownerReferences": owners}})));
        }
        changes
    }

    /// Before the owner's label goes, all that would draw Kueue's attention to it does. `None` once it has.
    fn slip_away(&self, record: &Record, hold: &Hold) -> Option<Step> {
        // While the Workloads are untied, as a killed run may have left them, Kueue keeps trying to create them, and it would
        // go on after the label had gone. So each run first lets it find them once.
        if hold.untied_by != self.work.run {
            let begun = record.holding(Some(Hold { untied_by: self.work.run.into(), ..hold.clone() }));
            let begun = Change::of(&self.work.hand_over.key.resource, self.work.owner(), begun.onto(Value::Null));
            // A label that we gave the leaders would outlast the owner's, and Kueue would take them for work of its own.
            let unlabelled = self.label_leaders(Direction::Off).into_iter().chain([begun]);
            return Step::write(self.tie_workloads(Direction::On)).or(Step::write(unlabelled));
        }
        let untied = Some(self.tie_workloads(Direction::Off)).filter(|changes| !changes.is_empty());
        Step::write(name_parent(self.work, self.pods.iter().copied()))
            .or(untied.map(|changes| Step::WriteAfter(SETTLING, changes)))
    }

    /// Changes the owner's label and templates.
    fn edit_owner(&self, patch: Value, record: &Record, hold: &Hold) -> Step {
        // An edit that an earlier run made has to reach the leaders first, or its revision could pass for that of this one.
        if *revision(self.leaders) == hold.revision && !self.work.is_overtaken {
            return self.await_revision();
        }
        let is_leaving = self.work.direction == Direction::Off;
        if let Some(step) = self.slip_away(record, hold).filter(|_| is_leaving).or(self.lacks_import().map(Step::Stop))
        {
            return step;
        }
        self.work.patch_owner(
            record.holding(Some(Hold { revision: revision(self.leaders).text().into(), ..hold.clone() })).onto(patch),
        )
    }

    /// Kueue's webhook lets only an exempt user take the queue's name off the leaders' StatefulSet, so its controller cannot.
    fn unlabel_leaders(&self) -> Option<Step> {
        let due = self.marks_of(self.leader_template()).changes(Direction::Off, self.leaders);
        let due = due.filter(|patch| self.work.direction == Direction::Off && patch["metadata"].is_object());
        Step::write(due.map(|patch| Change::of(&StatefulSet.resource(), self.leaders, patch)))
    }

    /// The patch that puts the owner's own labels on the leaders' StatefulSet, or takes them off.
    fn label_leaders(&self, direction: Direction) -> Option<Change> {
        let due = self.marks_of(self.leader_template()).changes(direction, self.leaders)?;
        Some(Change::of(&StatefulSet.resource(), self.leaders, json!({"metadata": due.get("metadata")?})))
    }

    /// Waits for the controller to bring an edit to the leaders. Older releases of Kueue refuse it that while their label
    /// differs from the owner's. Where it can, it does so well before this write is made.
    fn await_revision(&self) -> Step {
        let is_labelled = self.work.owner()["metadata"]["labels"][QUEUE].is_string();
        match self.label_leaders(if is_labelled { Direction::On } else { Direction::Off }) {
            Some(change) => Step::WriteAfter(SETTLING, vec![change]),
            None => Step::Wait("its controller to name the new revision"),
        }
    }

    /// The controller never updates the workers' StatefulSets, so each gets the change here, and a hold of its own with it.
    fn edit_workers(&self) -> Vec<Change> {
        let (marks, latest, mut changes) = (self.marks_of(WORKER_TEMPLATE), revision(self.leaders), Vec::new());
        for &set in &self.workers {
            let due = marks.changes(self.work.direction, set);
            if due.is_some() || revision(set) != latest {
                let mut patch = due.unwrap_or_default();
                patch["metadata"]["labels"][OWN_REVISION] = latest.clone();
                patch["spec"]["template"]["metadata"]["labels"][OWN_REVISION] = latest.clone();
                *nested(&mut patch, PARTITION) = BEYOND_ALL.into();
                changes.push(Change::of(&StatefulSet.resource(), set, patch));
            }
        }
        changes
    }

    fn release_workers(&self) -> Option<Step> {
        let mut patch = Value::Null;
        *nested(&mut patch, PARTITION) = 0.into();
        let held = self.workers.iter().filter(|set| is_held(set));
        Step::write(held.map(|set| Change::of(&StatefulSet.resource(), set, patch.clone())))
    }

    /// Makes every group pass for one of the latest revision.
    fn bring_up_to_date(&self) -> Option<Step> {
        let family = self.work.family;
        if let Some(step) = Step::write(self.edit_workers()) {
            return Some(step);
        }
        if self.sets().any(is_unobserved) {
            return Some(Step::Wait("its StatefulSets to name their new revisions"));
        }
        let by_set =
            self.sets().flat_map(|set| relabel(staying(family, set), REVISION, &set["status"]["updateRevision"]));
        let is_counted = !self.sets().any(|set| seems_outdated(family, set));
        Step::write(relabel(self.pods.iter().copied(), OWN_REVISION, revision(self.leaders)))
            .or_else(|| Step::write(by_set))
            .or((!is_counted).then_some(Step::Wait("its StatefulSets to count the pods as up to date")))
    }

    /// The controller does not watch pods, so it may count them anew only when the owner is written to.
    fn have_recounted(&self, record: &Record, hold: &Hold) -> Option<Step> {
        let owner = Some(self.work.owner()).filter(|owner| has_outdated_pods(owner))?;
        if hold.nudges >= MOST_NUDGES {
            return Some(Step::Wait("its controller to count the pods as up to date"));
        }
        let patch = record.holding(Some(Hold { nudges: hold.nudges + 1, ..hold.clone() })).onto(Value::Null);
        Some(Step::WriteAfter(
            Duration::from_secs(1),
            vec![Change::of(&self.work.hand_over.key.resource, owner, patch)],
        ))
    }
}

impl Maker for LeaderWorkerSet {
    fn resource(&self) -> Resource {
        Resource::new("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
    }

    fn templates(&self) -> &'static [&'static str] {
        &[LEADER_TEMPLATE, WORKER_TEMPLATE]
    }

    /// Queued one by one, a leader could start while its workers wait.
    fn queued_by(&self) -> Option<&'static str> {
        None
    }

    fn fields(&self) -> Option<Fields> {
        const SPEC: Fields = &[
            ("replicas rolloutStrategy", Whole),
            ("leaderWorkerTemplate", Part(&[("size", Whole), ("leaderTemplate workerTemplate", POD_TEMPLATE)])),
        ];
        Some(&[("spec", Part(SPEC)), ("status", Part(&[("replicas readyReplicas updatedReplicas", Whole)]))])
    }

    fn surges(&self, owner: &Value) -> bool {
        owner
            .pointer(ROLLING)
            .is_some_and(|rolling| ![json!(0), json!("0%"), Value::Null].contains(&rolling["maxSurge"]))
    }

    fn rollout(&self, key: &Key, owner: &Value) -> Option<Problem> {
        if owner.pointer(ROLLING).is_none_or(|rolling| rolling["partition"].is_null()) {
            return Some(Code::Unsupported.problem(
                format!(
                    "{key} has no partition, so nothing could keep it from restarting when Kueue changes its templates"
                ),
                "upgrade LeaderWorkerSet to 0.7 or later, or import its pods one by one",
            ));
        }
        let partition = owner.pointer(ROLLING).map(|rolling| &rolling["partition"]);
        has_outdated_pods(owner).then(|| rolling_out(key)).or_else(|| partitioned_and_unready(key, owner, partition))
    }

    fn dependents(&self, hand_over: &HandOver, _: &Value) -> Vec<Query> {
        let labels = Selector::default().and(SET_NAME, Operator::In, &[&hand_over.key.name]);
        let parts =
            [StatefulSet.resource(), Resource::pods()].map(|kind| Query { labels: labels.clone(), ..Query::all(kind) });
        parts.into_iter().chain(hand_over.workloads.clone().map(Query::metadata)).collect()
    }

    fn obstacle(&self, work: &Move) -> Option<Problem> {
        let is_current = |parts: &Parts| {
            parts.pods.iter().all(|pod| revision(pod) == revision(parts.leaders))
                && !parts.sets().any(|set| seems_outdated(work.family, set))
        };
        match Parts::of(work).filter(is_current) {
            Some(parts) => parts.lacks_import(),
            None => Some(rolling_out(&work.hand_over.key)),
        }
    }

    fn uses_old_template(&self, family: &Family) -> bool {
        family.children("StatefulSet", &family.owner).any(keeps_old_revision)
    }

    /// A surge would start whatever the partition, and the two limits may not both be zero.
    fn brake(&self) -> Option<Brake> {
        Some(Brake { field: ROLLING, value: json!({"partition": BEYOND_ALL, "maxSurge": 0, "maxUnavailable": 1}) })
    }

    fn carry(&self, work: &Move, record: &Record) -> Option<Step> {
        let hold = record.hold.as_ref()?;
        let Some(parts) = Parts::of(work).filter(|parts| is_held(parts.leaders)) else {
            return Some(Step::Wait("its controller to hold the leaders"));
        };
        if let Some(patch) = work.due() {
            return Some(parts.edit_owner(patch, record, hold));
        }
        if let Some(step) = parts.unlabel_leaders().or_else(|| Step::write(parts.tie_workloads(work.direction))) {
            return Some(step);
        }
        if *revision(parts.leaders) == hold.revision && !work.is_overtaken {
            return Some(parts.await_revision());
        }
        Step::write(name_parent(work, parts.pods.iter().copied()))
            .or_else(|| {
                if work.is_overtaken {
                    None
                } else {
                    parts.bring_up_to_date().or_else(|| parts.have_recounted(record, hold))
                }
            })
            .or_else(|| parts.release_workers())
    }
}
