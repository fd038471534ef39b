//! Connects the undo protocol to real objects: reads them as facts, and writes its actions as requests.

use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_str};

use super::order::{Action, Facts, Finish, Member, State};
use super::{order, tags, writes};
use crate::k8s::object::{Bare, Meta};
use crate::k8s::resource::Key;
use crate::k8s::write::{Verb, Write};
use crate::kueue::install::behaviour::Behaviours;
use crate::kueue::keys;
use crate::kueue::owners::adapter::{Adapter, Work};
use crate::kueue::workload::{Workload, seal};
use crate::scheduler::protocol::{Ending, Locator, Observed, Protocol, Step, Subject};
use crate::verdict::marks::{LEAVING, OWNER_RUN};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::{self, Record, has_record};
use crate::verdict::row::Outcome;
use crate::verdict::target::Target;
use crate::verdict::trust;

/// Labels that Kueue's webhook does not let running work lose.
const GUARDED: [&str; 2] = [keys::QUEUE, keys::PRIORITY_CLASS];

pub struct Undo {
    pub adapter: &'static dyn Adapter,
    pub work: Work,
    /// The Workload's address.
    pub key: Key,
    /// Whether a label selector finds all the subjects.
    pub by_label: bool,
    pub behaviours: Behaviours,
    pub frees: Option<Freeing>,
    /// The UIDs of an owner's pods that may have been tagged.
    pub tagged: Vec<Box<str>>,
}

/// For work that Kueue has queued itself, from a template that was handed over. It is first made to look imported, so that
/// it leaves by the same steps, and so that a run which is killed can tell that it had begun.
#[derive(Clone)]
pub struct Freeing {
    /// The run that handed the template over.
    pub run: String,
    /// The labels and annotations that the work has only because of that.
    pub keys: Vec<&'static str>,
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

fn undone(records: &[Option<Record>]) -> Step {
    let left = Code::LabelLeftBehind.problem(
        format!("a webhook refused to let the label {} go; without the managed label it does nothing", keys::QUEUE),
        "exempt your user from Kueue's webhook, as for the import, and run undo again",
    );
    let is_left = records.iter().flatten().any(|record| record.lists_any(&GUARDED));
    Step::End(Ending { outcome: Outcome::Undone, problem: is_left.then_some(left) })
}

impl Undo {
    fn subject_key(&self, subject: &Subject) -> Key {
        self.adapter.arming().resource().key(&self.key.namespace, &subject.meta.name)
    }

    fn patch(&self, subject: &Subject, body: Value) -> Write {
        Write::new(&self.subject_key(subject), Verb::Patch, body)
    }

    fn records(&self, subjects: &[Subject]) -> Result<Vec<Option<Record>>, Problem> {
        let kind = self.adapter.arming().resource().kind.to_lowercase();
        subjects.iter().map(|subject| trust::read(&kind, &subject.meta)).collect()
    }

    /// Reduces what was seen to facts, and asks `order` what follows from them. `restores` has a place for each subject.
    fn decide(
        &self,
        observed: &Observed,
        workload: Option<&Workload>,
        restores: &[Option<Value>],
    ) -> serde_json::Result<Action> {
        let is_ours = workload.is_some_and(|workload| workload.run.is_some());
        let state = workload.map(|workload| State {
            ours: is_ours,
            custody: workload.custody(""),
            ..workload.state(None, true)
        });
        let (arming, mut members) = (self.adapter.arming(), Vec::new());
        for (subject, restore) in observed.subjects.iter().zip(restores) {
            let armed = arming.is_held(subject, self.behaviours, is_ours)?;
            members.push(Member {
                prepared: true,
                armed,
                done: restore.is_none(),
                seal: seal(&subject.meta, workload),
            });
        }
        Ok(match order::undo(&Facts::of(observed, &members, state)) {
            // An owner may not be allowed to leave, so that is tried before anything else is written.
            Action::Mark if arming.is_of_owner() && members[0].armed => Action::Disarm(0),
            action => action,
        })
    }

    /// The next write that makes Kueue's own work look imported, if one is due.
    fn claim(&self, observed: &Observed, workload: Option<&Workload>) -> serde_json::Result<Option<Step>> {
        let Some(Freeing { run, keys: added }) = self.frees.as_ref().filter(|_| observed.failure.is_none()) else {
            return Ok(None);
        };
        if let Some((holder, workload)) =
            observed.holder.as_ref().zip(workload).filter(|(_, workload)| workload.run.is_none())
        {
            let label = if workload.is_group { OWNER_RUN } else { self.adapter.run_label() };
            let patch = record::patch(&holder.meta, [(label.into(), Some(run.clone()))].into(), [].into(), None);
            return Ok(Some(Step::Write(Write::new(&self.key, Verb::Patch, patch))));
        }
        for subject in observed.subjects.iter().filter(|subject| !has_record(&subject.meta)) {
            if !self.adapter.arming().is_held(subject, self.behaviours, true)? {
                continue;
            }
            if workload.is_none() && observed.live && !subject.meta.terminating() {
                let message =
                    "Kueue has not made its Workload yet, and one made after the undo would hold quota for nothing";
                return Ok(Some(Step::stop(Code::WorkloadConflict.problem(message, "run the same command again"))));
            }
            return Ok(Some(Step::Write(self.patch(subject, Record::claim(&subject.meta, run, added)))));
        }
        Ok(None)
    }

    fn disarm(&self, subject: &Subject, workload: Option<&Workload>) -> serde_json::Result<Step> {
        // Nobody would finish a Workload of Kueue's own once its owner had left the queue.
        if workload.is_some_and(|workload| workload.run.is_none() && workload.finish == Finish::No) {
            let message = "Kueue has replaced the imported Workload with one of its own";
            return Ok(Step::stop(Code::AlreadyManaged.problem(message, "let the work finish in its queue")));
        }
        let arming = self.adapter.arming();
        if let Some(problem) = arming.refusal(subject, self.behaviours)? {
            return Ok(Step::stop(problem));
        }
        let body = arming.disarm(subject, workload.and_then(|workload| workload.leaving.as_deref()))?;
        Ok(Step::Write(self.patch(subject, body.unwrap_or_default())))
    }
}

impl Protocol for Undo {
    fn subjects(&self) -> Locator {
        self.adapter.locate(&self.key.namespace, &self.work, self.by_label)
    }

    fn holder(&self) -> &Key {
        &self.key
    }

    fn companions(&self) -> HashSet<&str> {
        self.tagged.iter().map(|uid| &**uid).collect()
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        let Bare { metadata } = from_str(raw)?;
        Ok(self.adapter.includes(&self.work, &metadata, self.behaviours).then(|| Subject::new(metadata, raw)))
    }

    fn next(&self, observed: &Observed, now: Timestamp) -> serde_json::Result<Step> {
        let (key, Observed { subjects, holder, failure, .. }) = (&self.key, observed);
        let records = match self.records(subjects) {
            Ok(records) => records,
            Err(problem) => return Ok(Step::stop(problem)),
        };
        // Once the Workload is gone, a refusal only means that the guarded labels have to stay.
        let was_refused = failure.as_ref().is_some_and(|failure| failure.code == Code::WebhookRefuses);
        let kept: &[&str] = if was_refused { &GUARDED } else { &[] };
        let mut restores: Vec<Option<Value>> = subjects
            .iter()
            .zip(&records)
            .map(|(subject, record)| restore(&subject.meta, record.as_ref(), kept))
            .collect();
        let workload = holder.as_ref().map(|holder| Workload::parse(&holder.raw)).transpose()?;
        if let Some(step) = self.claim(observed, workload.as_ref())? {
            return Ok(step);
        }
        let action = self.decide(observed, workload.as_ref(), &restores)?;
        // Before the records, by which a run that is killed now is found again.
        if matches!(action, Action::Restore(_) | Action::Done)
            && let Some(write) = tags::next_to_remove(observed, self.adapter.arming().is_of_owner(), key)
        {
            return Ok(if failure.is_none() { Step::Write(write) } else { observed.stop() });
        }
        Ok(match (action, holder) {
            (Action::Mark, Some(holder)) => Step::Try(writes::mark(key, holder)),
            (Action::Disarm(at), _) => self.disarm(&subjects[at], workload.as_ref())?,
            (Action::Seal(at), _) => {
                Step::Try(writes::seal(&self.subject_key(&subjects[at]), &subjects[at].meta, holder.as_ref()))
            }
            (Action::Wait(barrier), _) => Step::Barrier(barrier),
            (Action::Finish, Some(holder)) => Step::Write(writes::finish(key, holder, now)?),
            (Action::Delete, Some(holder)) => Step::Write(writes::delete(key, holder)),
            (Action::Restore(at), _) if failure.is_none() || was_refused => {
                Step::Write(self.patch(&subjects[at], restores[at].take().unwrap_or_default()))
            }
            (Action::Done, _) => undone(&records),
            _ => observed.stop(),
        })
    }

    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>> {
        let mut writes = Vec::new();
        for (subject, record) in subjects.iter().zip(self.records(subjects).unwrap_or_default()) {
            let disarm = self.adapter.arming().disarm(subject, None)?;
            let bodies = disarm.into_iter().chain(restore(&subject.meta, record.as_ref(), &[]));
            writes.extend(bodies.map(|body| self.patch(subject, body)));
        }
        Ok(writes)
    }
}
