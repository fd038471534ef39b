//! The two ways in which work is handed to Kueue, and taken back.

use serde_json::{Value, from_str};

use super::kinds::Suspendable;
use crate::k8s::blueprint::Life;
use crate::k8s::object::Meta;
use crate::k8s::pod::Pod;
use crate::k8s::resource::Resource;
use crate::kueue::install::behaviour::{Behaviour, Behaviours};
use crate::kueue::install::settings::Settings;
use crate::kueue::keys;
use crate::scheduler::protocol::Subject;
use crate::text::shell;
use crate::verdict::marks::{HAND_OVER, LEAVING};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record;
use crate::verdict::record::{Edit, Record, has_record, is_formed};

#[derive(Clone, Copy)]
pub enum Arming {
    /// A pod is armed by the managed label. Kueue stops it by deleting it.
    Pods,
    /// An owner is armed by naming a queue. Kueue stops it by suspending it, which deletes its pods.
    Owner(&'static dyn Suspendable),
}

/// Whether an annotation may name the owner's queue, as it does on older releases.
fn is_annotated(owner: &Meta, behaviours: Behaviours) -> bool {
    !behaviours.has(Behaviour::QueueIsLabelOnly).surely()
        && owner.annotation(keys::QUEUE).is_some_and(|name| !name.is_empty())
}

/// Only a name that an import gave the owner is ours to take away.
fn disarm_owner(owner: &Meta) -> Option<Value> {
    let added = Record::of(owner).ok()??.labels.contains_key(keys::QUEUE);
    added.then(|| record::patch(owner, [(keys::QUEUE.into(), None)].into(), [].into(), None))
}

/// Kueue's reconciler for the owner arms each such pod that names its parent, so the owner has to leave first.
fn still_with_parent(pod: &Meta) -> Option<Problem> {
    let record = Record::of(pod).ok().flatten();
    let is_its = record.is_none_or(|record| record.forms_group() && !record.lists_any(&[keys::PARENT]));
    (is_its && pod.annotation(keys::PARENT).is_some() && !pod.terminating()).then(|| {
        Code::OwnerQueued.problem(
            "the pod's owner is still in the queue, so Kueue would take the pod up again",
            format!(
"run the same command again; if the owner has gone or names no queue, first remove the pod's annotation {}. One that has lost its annotation {HAND_OVER} can leave only by being created anew", keys::PARENT),
        )
    })
}

/// A replacement that Kueue was holding back is let go as well, or it would wait for ever.
fn disarm_pod(pod: &Subject, mark: Option<&str>) -> serde_json::Result<Value> {
    let finalizers = record::without(&pod.meta.finalizers, &[keys::MANAGED]);
    let seal = mark.map(|mark| (LEAVING.into(), Some(mark.into()))).into_iter().collect();
    // Kueue's reconciler for the owner may yet arm the pod again, and a pod that names no queue is safe even then.
    let removed = [keys::MANAGED].into_iter().chain(is_formed(&pod.meta).then_some(keys::QUEUE));
    let mut patch = record::patch(&pod.meta, removed.map(|key| (key.into(), None)).collect(), seal, finalizers);
    if let Value::Array(mut gates) = from_str::<Value>(&pod.raw)?["spec"]["schedulingGates"].take() {
        gates.retain(|gate| !keys::GATES.iter().any(|name| gate["name"] == *name));
        patch["spec"]["schedulingGates"] = gates.into();
    }
    Ok(patch)
}

/// `verb` is kubectl's for taking the queue's name away.
pub fn names_own_queue(kind: &str, namespace: &str, name: &str, verb: &str) -> Problem {
    let message = format!(
        "{kind} {namespace}/{name} names a queue of its own accord, so Kueue would suspend it if it lost its Workload"
    );
    let command =
        format!("kubectl -n {} {verb} {} {} {}-", shell(namespace), kind.to_lowercase(), shell(name), keys::QUEUE);
    Code::OwnerQueued.problem(message, format!("run `{command}`, then the same command again"))
}

/// Why an owner that has not ended cannot be taken out of its queue.
pub fn cannot_leave(kind: &str, owner: &Meta, life: Life, behaviours: Behaviours) -> Option<Problem> {
    let Meta { namespace, name, .. } = owner;
    let names_own_queue = |verb| names_own_queue(kind, namespace, name, verb);
    match keys::queue(owner) {
        Some(_) if life == Life::Suspended => Some(Code::Unsupported.problem(
            format!("{kind} {namespace}/{name} is suspended, and outside its queue nothing would resume it"),
            "undo it once Kueue has admitted it again",
        )),
        _ if is_annotated(owner, behaviours) => Some(names_own_queue("annotate")),
        Some(_) if disarm_owner(owner).is_none() => Some(names_own_queue("label")),
        _ => None,
    }
}

/// The same edit of a pod, with the label that arms it.
pub fn armed(mut edit: Edit) -> Edit {
    edit.labels.insert(keys::MANAGED.into(), "true".into());
    edit
}

impl Arming {
    pub fn resource(self) -> Resource {
        match self {
            Self::Pods => Resource::pods(),
            Self::Owner(kind) => kind.resource(),
        }
    }

    pub fn is_of_owner(self) -> bool {
        matches!(self, Self::Owner(_))
    }

    /// A pod that Kueue holds back counts as suspended.
    pub fn life(self, subject: &Subject) -> serde_json::Result<Life> {
        if let Self::Owner(kind) = self {
            return kind.life(&subject.raw);
        }
        let pod: Pod = from_str(&subject.raw)?;
        Ok(Life::of(pod.finished() || pod.metadata.terminating(), keys::is_gated(&pod)))
    }

    /// During an import: whether a step back would now stop the subject. `is_sound` is whether our Workload is.
    pub fn is_armed(self, subject: &Meta, settings: &Settings, is_sound: bool) -> bool {
        if !self.is_of_owner() {
            return keys::is_managed(subject);
        }
        // An owner that Kueue claims without our doing has nothing to lose until its Workload is sound.
        let is_claimed = settings.queue_of(subject).is_some() || settings.config.manage_jobs_without_queue_name;
        (is_claimed && is_sound) || (keys::queue(subject).is_some() && has_record(subject))
    }

    /// During an undo: whether the subject has yet to be disarmed. `is_ours` is whether an import made its Workload.
    pub fn is_held(self, subject: &Subject, behaviours: Behaviours, is_ours: bool) -> serde_json::Result<bool> {
        let meta = &subject.meta;
        Ok(match self {
            Self::Pods => keys::is_managed(meta) && (is_ours || has_record(meta)),
            Self::Owner(kind) if kind.life(&subject.raw)? == Life::Ended => false,
            Self::Owner(_) if is_ours => is_annotated(meta, behaviours) || keys::queue(meta).is_some(),
            Self::Owner(_) => keys::queue(meta).is_some() && disarm_owner(meta).is_some(),
        })
    }

    /// During a move into `queue`: the patch that disarms the subject and seals it with the `mark`, if one is due. The name of
    /// another queue goes too, whoever gave it, since no record may bring that back.
    pub fn lift(self, subject: &Subject, queue: &str, mark: Option<&str>) -> serde_json::Result<Option<Value>> {
        let meta = &subject.meta;
        let must_go = keys::queue(meta).is_some_and(|own| own != queue || self.is_of_owner());
        let mut patch = match self {
            Self::Pods if must_go || keys::is_managed(meta) => disarm_pod(subject, mark)?,
            Self::Owner(_) if must_go && self.life(subject)? == Life::Running => record::annotate(meta, LEAVING, mark),
            _ => return Ok(None),
        };
        if must_go {
            patch["metadata"]["labels"][keys::QUEUE] = Value::Null;
        }
        Ok(Some(patch))
    }

    /// Why a subject that is held cannot be disarmed.
    pub fn refusal(self, subject: &Subject, behaviours: Behaviours) -> serde_json::Result<Option<Problem>> {
        let Self::Owner(kind) = self else { return Ok(still_with_parent(&subject.meta)) };
        Ok(cannot_leave(&kind.resource().kind, &subject.meta, kind.life(&subject.raw)?, behaviours))
    }

    /// The patch that disarms the subject, if one is due. For a pod it also carries its Workload's `mark`, which seals it.
    pub fn disarm(self, subject: &Subject, mark: Option<&str>) -> serde_json::Result<Option<Value>> {
        match self {
            Self::Pods => keys::is_managed(&subject.meta).then(|| disarm_pod(subject, mark)).transpose(),
            Self::Owner(_) => Ok(disarm_owner(&subject.meta)),
        }
    }
}
