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
use crate::verdict::judged::Judged;
use crate::verdict::listed::Listed;
use crate::verdict::marks::VOLCANO_GROUP;
use crate::verdict::placement::{Placement, Priority, PriorityClass, flavorless};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::has_record;
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;
use crate::verdict::totals::{Quota, replacements_escape, undo_and_import};
use crate::verdict::unit::Unit;
use crate::verdict::{Verdict, trust};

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
    Placement { queue: group.queue.clone(), cluster_queue: Some(group.queue.clone()), lines, ..Placement::default() }
}

fn check_state(queue: &Queue, verdict: &mut Verdict) {
    let name = &queue.metadata.name;
    let closed = |state: &str, hint: &str| {
        Code::QueueClosed.problem(format!("queue {name} {state}, so Volcano takes no PodGroup into it"), hint)
    };
    match queue.status.state {
        Some(QueueState::Open) => {}
        // With no UID it is only a proposal, which the controller will open.
        None if queue.metadata.uid.is_empty() => {}
        None => verdict.insist(closed("has no state yet", "wait until Volcano's controller has opened it")),
        Some(state) => {
            verdict.insist(closed(&format!("is {state:?}"), &format!("run `importer queue open {}`", shell(name))))
        }
    }
    if queue.metadata.terminating() {
        verdict.flag(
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

    /// Why the pod is in Volcano's hands already, by no doing of ours.
    fn claim_on(&self, pod: &Pod) -> Option<Problem> {
        let Some(name) = api::group_name(&pod.metadata) else {
            let message = "Volcano scheduled the pod, and its controller gives it a PodGroup";
            return (pod.spec.scheduler_name == "volcano")
                .then(|| Code::AlreadyManaged.problem(message, "nothing to do"));
        };
        if name == api::our_name(&pod.metadata.uid) {
            return None;
        }
        Some(match self.group(&pod.metadata.namespace, name) {
            Some(group) => already_managed(group),
            None => Code::AlreadyManaged.problem(
                "the pod names a PodGroup that is not the importer's, and was not found",
                format!("if that PodGroup is gone for good, remove the pod's annotation {VOLCANO_GROUP}"),
            ),
        })
    }

    fn place(&self, pod: &Pod, name: &str, verdict: &mut Verdict) -> Placement {
        let mut usage = amounts(&pod.spec.requests());
        usage.retain(|_, amount| *amount > 0);
        match self.leaf(name) {
            Err(problem) => verdict.flag(problem),
            Ok(queue) => {
                check_state(queue, verdict);
                let counts_pods = |queue: &Queue| {
                    queue.spec.capability.contains_key("pods") || queue.spec.deserved.contains_key("pods")
                };
                if self.lineage(queue).any(|queue| queue.metadata.name != ROOT && counts_pods(queue)) {
                    usage.insert("pods".into(), 1);
                }
            }
        }
        let class = Some(&pod.spec.priority_class_name).filter(|name| !name.is_empty()).cloned();
        let priority = Priority {
            value: pod.spec.priority.unwrap_or(0),
            class: class.map(PriorityClass::Pod).unwrap_or_default(),
        };
        Placement {
            queue: name.into(),
            cluster_queue: Some(name.into()),
            priority: Some(priority),
            lines: flavorless(usage),
            spot: None,
        }
    }

    /// Adds what an existing PodGroup, and the pod's owners, mean for it.
    fn settle(&self, judged: &mut Judged, owners: &Owners) {
        match self.own_group(&judged.pod) {
            Some(group) if judged.pod.armed => {
                let priority = judged.placement.as_ref().and_then(|placement| placement.priority.clone());
                return judged.already_imported(Placement { priority, ..placement_in(group) });
            }
            Some(group) if !group.imported_for(&judged.pod.uid) || judged.queue() != Some(&group.queue) => {
                judged.verdict.insist(in_the_way(group));
            }
            _ => {}
        }
        let (namespace, chain) = (&judged.pod.namespace, judged.pod.chain(owners));
        if let Some(link) = chain.first().filter(|link| link.object.is_some_and(|owner| has_record(&owner.metadata))) {
            let owner = format!("the pod's {}", link.reference.kind);
            judged.verdict.flag(trust::in_other_target(&owner, Target::Kueue, namespace));
        }
        if let Some(top) = chain.last() {
            judged.verdict.flag(replacements_escape(namespace, top.reference, None));
        }
    }

    pub(super) fn own_group(&self, pod: &Listed) -> Option<&PodGroup> {
        self.group(&pod.namespace, &api::our_name(&pod.uid))
    }
}

pub fn list(pod: &Pod) -> Listed {
    Listed { armed: api::group_name(&pod.metadata).is_some(), ..Listed::of(pod) }
}

impl Judge for Volcano {
    fn has_begun(&self, pod: &Listed, _: &Owners) -> bool {
        pod.has_record || self.group(&pod.namespace, &api::our_name(&pod.uid)).is_some()
    }

    fn detail(&self) -> Detail {
        Detail::Outline { unless: &[] }
    }

    fn list(&self, pod: &Pod, _: &str) -> serde_json::Result<Listed> {
        Ok(list(pod))
    }

    fn judge(&self, pod: &Pod, queue: Option<&str>, judged: &mut Judged) {
        if let Some(problem) = self.claim_on(pod) {
            judged.verdict.insist(problem);
        }
        judged.placement = queue.map(|name| Arc::new(self.place(pod, name, &mut judged.verdict)));
    }

    fn fold(&self, pods: &mut [Judged], _: &[Sighting], owners: &Owners) -> Vec<Unit> {
        for judged in pods.iter_mut().filter(|judged| !judged.verdict.has(Code::AlreadyManaged)) {
            self.settle(judged, owners);
        }
        Unit::lone_pods(pods, |_| true)
    }

    fn weigh(&self, pods: &mut [Judged], units: &[Unit]) -> Vec<Quota> {
        self.total(pods, units)
    }
}
