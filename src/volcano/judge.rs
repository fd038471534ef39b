//! The verdict on each pod, and the queues that must never be given one.

use std::sync::Arc;

use super::Volcano;
use super::api::{
    PodGroup, Queue, QueueState, ROOT, {self},
};
use crate::k8s::owner::Owners;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::amounts;
use crate::k8s::query::Detail;
use crate::scheduler::Judge;
use crate::text::{shell, some_of};
use crate::verdict::marks::VOLCANO_GROUP;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::has_record;
use crate::verdict::row::{Outcome, Placement, Priority, PriorityClass, Quota, Row, Unit, flavorless};
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;
use crate::verdict::totals::undo_and_import;
use crate::verdict::trust;

pub fn already_managed(group: &PodGroup) -> Problem {
    Code::AlreadyManaged
        .problem(format!("the pod already belongs to a PodGroup in queue {}", group.queue), "nothing to do")
}

pub fn in_the_way(group: &PodGroup) -> Problem {
    Code::WorkloadConflict.problem(
        format!("the pod's PodGroup exists already, or was changed on creation, and is in queue {}", group.queue),
        format!("{}; if it recurs, a webhook is changing the queue", undo_and_import(&group.namespace)),
    )
}

pub fn placement_in(group: &PodGroup) -> Placement {
    let lines = flavorless(group.reserved.clone());
    Placement { queue: group.queue.clone(), cluster_queue: Some(group.queue.clone()), priority: None, lines }
}

fn check_state(queue: &Queue, row: &mut Row) {
    let name = &queue.metadata.name;
    let closed = |state: &str, hint: &str| {
        Code::QueueClosed.problem(format!("queue {name} {state}, so Volcano takes no PodGroup into it"), hint)
    };
    match queue.status.state {
        Some(QueueState::Open) => {}
        // With no UID it is only a proposal, which the controller will open.
        None if queue.metadata.uid.is_empty() => {}
        None => row.insist(closed("has no state yet", "wait until Volcano's controller has opened it")),
        Some(state) => {
            row.insist(closed(&format!("is {state:?}"), &format!("run `importer queue open {}`", shell(name))))
        }
    }
    if queue.metadata.terminating() {
        row.flag(
            Code::QueueTerminating
                .waivable(format!("queue {name} is being deleted"), "map these pods to a queue that stays"),
        );
    }
}

impl Volcano {
    /// The queue, unless no PodGroup may be in it whatever its state.
    pub(super) fn leaf(&self, name: &str) -> Result<&Queue, Problem> {
        let not_leaf = |why: String| {
            let message = format!("queue {name} {why}, and work in it can stop Volcano from scheduling anything");
            Code::QueueNotLeaf.problem(message, "map these pods to a queue that has no children")
        };
        if name == ROOT {
            return Err(not_leaf("is the top of the hierarchy".into()));
        }
        let queue = self.queues.get(name).ok_or_else(|| {
            Code::QueueNotFound.problem(
                format!("there is no queue {name}{}", self.spellings.advice(name, "", self.queues.keys())),
                "create it, or map these pods to another queue; `importer suggest --queues` drafts missing queues",
            )
        })?;
        let top = self.lineage(queue).last().unwrap_or(queue);
        if !top.spec.parent.is_empty() && top.metadata.name != ROOT {
            let message =
                format!("queue {name} is under queue {}, which does not exist or is under it in turn", top.spec.parent);
            return Err(Code::QueueNotFound.problem(message, "create that queue, or mend spec.parent"));
        }
        match self.children.get(name) {
            Some(children) => Err(not_leaf(format!("has children ({})", some_of(children, 3)))),
            None => Ok(queue),
        }
    }

    pub(super) fn own_group(&self, row: &Row) -> Option<&PodGroup> {
        self.group(&row.namespace, &api::our_name(&row.uid))
    }
}

impl Judge for Volcano {
    fn detail(&self) -> Detail {
        Detail::Outline { unless: &[] }
    }

    fn judge(&self, pod: &Pod, _raw: &str, queue: Option<&str>, row: &mut Row) -> serde_json::Result<()> {
        let named = api::group_name(&pod.metadata);
        row.armed = named.is_some();
        let foreign = named.filter(|name| *name != api::our_name(&pod.metadata.uid));
        match foreign.map(|name| self.group(&pod.metadata.namespace, name)) {
            Some(Some(group)) => row.insist(already_managed(group)),
            Some(None) => row.insist(Code::AlreadyManaged.problem(
                "the pod names a PodGroup that is not the importer's, and was not found",
                format!("if that PodGroup is gone for good, remove the pod's annotation {}", VOLCANO_GROUP),
            )),
            None if named.is_none() && pod.spec.scheduler_name == "volcano" => {
                row.insist(
                    Code::AlreadyManaged
                        .problem("Volcano scheduled the pod, and its controller gives it a PodGroup", "nothing to do"),
                );
            }
            None => {}
        }
        let Some(name) = queue else { return Ok(()) };
        let mut usage = amounts(&pod.spec.requests());
        usage.retain(|_, amount| *amount > 0);
        match self.leaf(name) {
            Err(problem) => row.flag(problem),
            Ok(queue) => {
                check_state(queue, row);
                let counts_pods = |queue: &Queue| {
                    queue.spec.capability.contains_key("pods") || queue.spec.deserved.contains_key("pods")
                };
                usage.extend(
                    self.lineage(queue)
                        .any(|queue| queue.metadata.name != ROOT && counts_pods(queue))
                        .then(|| ("pods".into(), 1)),
                );
            }
        }
        let class = Some(&pod.spec.priority_class_name).filter(|name| !name.is_empty()).cloned();
        let priority = Priority {
            value: pod.spec.priority.unwrap_or(0),
            class: class.map(PriorityClass::Pod).unwrap_or_default(),
        };
        let lines = flavorless(usage);
        row.placement = Some(Arc::new(Placement {
            queue: name.into(),
            cluster_queue: Some(name.into()),
            priority: Some(priority),
            lines,
        }));
        Ok(())
    }

    fn fold(&self, rows: &mut [Row], _: &[Sighting], owners: &Owners) -> Vec<Unit> {
        for row in rows.iter_mut().filter(|row| !row.has(Code::AlreadyManaged)) {
            let queue = row.placement.as_ref().map(|placement| &placement.queue);
            match self.own_group(row) {
                Some(group) if row.armed => {
                    let priority = row.placement.as_ref().and_then(|placement| placement.priority.clone());
                    row.already_imported(Placement { priority, ..placement_in(group) });
                    continue;
                }
                Some(group) if !group.imported_for(&row.uid) || queue != Some(&group.queue) => {
                    row.insist(in_the_way(group))
                }
                _ => {}
            }
            let controller = row.owner.clone();
            let job = controller.as_ref().and_then(|owner| owners.chain(&row.namespace, owner)[0].object);
            if job.is_some_and(|job| has_record(&job.metadata)) {
                row.flag(trust::in_other_target("the pod's Job", Target::Kueue, &row.namespace));
            }
            if let Some(top) = row.owner.as_ref().and_then(|owner| owners.chain(&row.namespace, owner).pop()) {
                let problem = Code::ReplacementsEscape.problem(
                    format!(
                        "the next pods of {} {}/{} will not be queued",
                        top.reference.kind, row.namespace, top.reference.name
                    ),
                    format!(
                        "`importer suggest --owners -n {}` prints a patch for that, and says whether it restarts pods",
                        shell(&row.namespace)
                    ),
                );
                row.flag(problem);
            }
        }
        (0..rows.len()).filter(|&row| rows[row].state == Outcome::Importable).map(Unit::single).collect()
    }

    fn weigh(&self, rows: &mut [Row], units: &[Unit]) -> Vec<Quota> {
        self.total(rows, units)
    }
}
