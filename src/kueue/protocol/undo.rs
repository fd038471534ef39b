//! Connects the undo protocol to real objects: reads them as facts, and writes its actions as requests.

use k8s_openapi::api::batch;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_str};

use super::import::members_of;
use super::order::{self, Action, Facts, Finish, Member, State};
use super::writes;
use crate::k8s::object::{Bare, Meta};
use crate::k8s::owner::Owner;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};
use crate::kueue::keys;
use crate::kueue::owners::job::has_ended;
use crate::kueue::workload::{Workload, seal};
use crate::scheduler::protocol::{Ending, Locator, Observed, Protocol, Step, Subject};
use crate::text::shell;
use crate::verdict::marks::LEAVING;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::{self, Record, has_record};
use crate::verdict::row::Outcome;
use crate::verdict::target::Target;
use crate::verdict::trust;

/// Labels that Kueue's webhook does not let running work lose.
const GUARDED: [&str; 2] = [keys::QUEUE, keys::PRIORITY_CLASS];

/// What one Workload was made for, by name and, but for a group, by UID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum What {
    Pod(String, String),
    Job(String, String),
    Group(String),
    /// Work that a newer release imported, by its Workload's name. It is refused, so its protocol never runs.
    Unknown(String),
}

pub struct Undo {
    pub what: What,
    pub key: Key,
    /// Whether a label selector finds all members of the group.
    pub by_label: bool,
    /// Whether Kueue may take a group's name, or a queue's, from an annotation.
    pub names_by_annotation: bool,
    pub queue_by_annotation: bool,
}

/// Why a queued Job cannot be taken out of its queue.
pub fn cannot_leave(job: &Owner, queue_by_annotation: bool) -> Option<Problem> {
    let Meta { namespace, name, .. } = &job.metadata;
    let is_annotated = queue_by_annotation && job.metadata.annotation(keys::QUEUE).is_some_and(|name| !name.is_empty());
    let names_own_queue = |verb: &str| {
        let message = format!(
            "Job {namespace}/{name} names a queue of its own accord, so Kueue would suspend it if it lost its Workload"
        );
        let command = format!("kubectl -n {} {verb} job {} {}-", shell(namespace), shell(name), keys::QUEUE);
        Code::OwnerQueued.problem(message, format!("run `{command}`, then undo again"))
    };
    match keys::queue(&job.metadata) {
        Some(_) if job.spec.suspend => Some(Code::Unsupported.problem(
            format!("Job {namespace}/{name} is suspended, and outside its queue nothing would resume it"),
            "undo it once Kueue has admitted it again",
        )),
        _ if is_annotated => Some(names_own_queue("annotate")),
        Some(_) if disarm_job(&job.metadata).is_none() => Some(names_own_queue("label")),
        _ => None,
    }
}

/// Only a name that an import gave the Job is ours to take away.
fn disarm_job(job: &Meta) -> Option<Value> {
    let added = Record::of(job).ok()??.labels.contains_key(keys::QUEUE);
    added.then(|| record::patch(job, [(keys::QUEUE.into(), None)].into(), [].into(), None))
}

/// A replacement that Kueue was holding back is let go as well, or it would wait for ever.
fn disarm_pod(pod: &Subject, mark: Option<&str>) -> serde_json::Result<Value> {
    let finalizers = record::without(&pod.meta.finalizers, &[keys::MANAGED]);
    let seal = mark.map(|mark| (LEAVING.into(), Some(mark.into()))).into_iter().collect();
    let mut patch = record::patch(&pod.meta, [(keys::MANAGED.into(), None)].into(), seal, finalizers);
    if let Value::Array(mut gates) = from_str::<Value>(&pod.raw)?["spec"]["schedulingGates"].take() {
        gates.retain(|gate| !keys::GATES.iter().any(|name| gate["name"] == *name));
        patch["spec"]["schedulingGates"] = gates.into();
    }
    Ok(patch)
}

/// The patch that takes away what is left of an import, but for the labels in `kept`.
fn restore(subject: &Meta, record: Option<&Record>, kept: &[&str]) -> Option<Value> {
    let kept = [kept, trust::keys_of(Target::Volcano)].concat();
    let patch = record.and_then(|record| record.restore(subject, &kept));
    if subject.annotation(LEAVING).is_none() {
        return patch;
    }
    let mut patch = patch.unwrap_or_default();
    patch["metadata"]["annotations"][LEAVING] = Value::Null;
    json_patch::merge(&mut patch["metadata"], &subject.preconditions());
    Some(patch)
}

impl Undo {
    fn is_job(&self) -> bool {
        matches!(self.what, What::Job(..))
    }

    fn subject_key(&self, name: &str) -> Key {
        if self.is_job() { Resource::of::<batch::v1::Job>() } else { Resource::pods() }.key(&self.key.namespace, name)
    }

    fn patch(&self, subject: &Subject, body: Value) -> Write {
        Write::new(&self.subject_key(&subject.meta.name), Verb::Patch, body)
    }

    fn records(&self, subjects: &[Subject]) -> Result<Vec<Option<Record>>, Problem> {
        subjects.iter().map(|subject| trust::read(if self.is_job() { "job" } else { "pod" }, &subject.meta)).collect()
    }

    /// The Job, while it has not ended.
    fn running_job(&self, subjects: &[Subject]) -> serde_json::Result<Option<Owner>> {
        let job = subjects.first().filter(|_| self.is_job()).map(|job| from_str::<Owner>(&job.raw)).transpose()?;
        Ok(job.filter(|job| !has_ended(job)))
    }

    /// `ours` is whether an import made its Workload.
    fn is_armed(&self, subject: &Meta, job: Option<&Owner>, ours: bool) -> bool {
        let is_annotated =
            self.queue_by_annotation && subject.annotation(keys::QUEUE).is_some_and(|name| !name.is_empty());
        match self.is_job() {
            true if job.is_none() => false,
            true => {
                (ours && is_annotated) || (keys::queue(subject).is_some() && (ours || disarm_job(subject).is_some()))
            }
            false => keys::is_managed(subject) && (ours || has_record(subject)),
        }
    }

    fn disarm(&self, subject: &Subject, job: Option<&Owner>, workload: Option<&Workload>) -> serde_json::Result<Step> {
        // Nobody would finish a Workload of Kueue's own once its owner had left the queue.
        if workload.is_some_and(|workload| workload.run.is_none() && workload.finish == Finish::No) {
            let message = "Kueue has replaced the imported Workload with one of its own";
            return Ok(Step::stop(Code::AlreadyManaged.problem(message, "let the work finish in its queue")));
        }
        let body = match job.map(|job| cannot_leave(job, self.queue_by_annotation)) {
            Some(Some(problem)) => return Ok(Step::stop(problem)),
            Some(None) => disarm_job(&subject.meta).unwrap_or_default(),
            None => disarm_pod(subject, workload.and_then(|workload| workload.leaving.as_deref()))?,
        };
        Ok(Step::Write(self.patch(subject, body)))
    }
}

fn undone(records: &[Option<Record>]) -> Step {
    let left = Code::LabelLeftBehind.problem(
        format!("a webhook refused to let the label {} go; without the managed label it does nothing", keys::QUEUE),
        "exempt your user from Kueue's webhook, as for the import, and run undo again",
    );
    let is_left = records.iter().flatten().any(|record| record.lists_any(&GUARDED));
    Step::End(Ending { outcome: Outcome::Undone, problem: is_left.then_some(left) })
}

impl Protocol for Undo {
    fn subjects(&self) -> Locator {
        match &self.what {
            What::Pod(name, _) | What::Job(name, _) => Locator::One(self.subject_key(name)),
            What::Group(name) | What::Unknown(name) => members_of(&self.key.namespace, name, self.by_label),
        }
    }

    fn holder(&self) -> &Key {
        &self.key
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        let Bare { metadata } = from_str(raw)?;
        let belongs = match &self.what {
            What::Pod(_, uid) | What::Job(_, uid) => metadata.uid == *uid,
            // The first release took an annotation for a group's name on any Kueue.
            What::Group(name) | What::Unknown(name) => {
                let was_member =
                    Record::of(&metadata).ok().flatten().is_some_and(|record| record.lists_any(&[keys::ROLE_HASH]));
                keys::name_in(&metadata, keys::GROUP_NAME, self.names_by_annotation || was_member) == Some(name)
            }
        };
        Ok(belongs.then(|| Subject::new(metadata, raw)))
    }

    fn next(&self, observed: &Observed, now: Timestamp) -> serde_json::Result<Step> {
        let Observed { subjects, holder, failure, .. } = observed;
        let records = match self.records(subjects) {
            Ok(records) => records,
            Err(problem) => return Ok(Step::stop(problem)),
        };
        let workload = holder.as_ref().map(|holder| Workload::parse(&holder.raw)).transpose()?;
        let state = workload.as_ref().map(|w| State {
            ours: w.run.is_some(),
            custody: w.custody(""),
            ..w.state(&[], true, true)
        });
        let job = self.running_job(subjects)?;
        // Once the Workload is gone, a refusal only means that the guarded labels have to stay.
        let refused = failure.as_ref().is_some_and(|failure| failure.code == Code::WebhookRefuses);
        let restore = |index: usize| {
            restore(&subjects[index].meta, records[index].as_ref(), if refused { &GUARDED } else { &[] })
        };
        let member = |(index, subject): (usize, &Subject)| Member {
            prepared: true,
            armed: self.is_armed(&subject.meta, job.as_ref(), state.is_some_and(|state| state.ours)),
            done: restore(index).is_none(),
            seal: seal(&subject.meta, workload.as_ref()),
        };
        let members: Vec<Member> = subjects.iter().enumerate().map(member).collect();
        let action = order::undo(&Facts {
            live: observed.live,
            members: &members,
            workload: state,
            passed: observed.passed,
            changed: false,
            failed: failure.is_some(),
            touched: observed.touched,
            unsealable: observed.did_without,
        });
        Ok(match (action, holder) {
            // A Job may not be allowed to leave, so that is tried before anything else is written.
            (Action::Mark, _) if self.is_job() && members[0].armed => {
                self.disarm(&subjects[0], job.as_ref(), workload.as_ref())?
            }
            (Action::Mark, Some(holder)) => Step::Try(writes::mark(&self.key, holder)),
            (Action::Disarm(index), _) => self.disarm(&subjects[index], job.as_ref(), workload.as_ref())?,
            (Action::Seal(index), _) => {
                let subject = &subjects[index].meta;
                Step::Try(writes::seal(&self.subject_key(&subject.name), subject, holder.as_ref()))
            }
            (Action::Wait(barrier), _) => Step::Barrier(barrier),
            (Action::Finish, Some(holder)) => Step::Write(writes::finish(&self.key, holder, now)?),
            (Action::Delete, Some(holder)) => Step::Write(writes::delete(&self.key, holder)),
            (Action::Restore(index), _) if failure.is_none() || refused => {
                Step::Write(self.patch(&subjects[index], restore(index).unwrap_or_default()))
            }
            (Action::Done, _) => undone(&records),
            _ => observed.stop(),
        })
    }

    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>> {
        let mut writes = Vec::new();
        for (subject, record) in subjects.iter().zip(self.records(subjects).unwrap_or_default()) {
            let disarm = match self.is_job() {
                true => disarm_job(&subject.meta),
                false => keys::is_managed(&subject.meta).then(|| disarm_pod(subject, None)).transpose()?,
            };
            let bodies = disarm.into_iter().chain(restore(&subject.meta, record.as_ref(), &[]));
            writes.extend(bodies.map(|body| self.patch(subject, body)));
        }
        Ok(writes)
    }
}
