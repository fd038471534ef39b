//! Connects the undo protocol to real objects: reads them as facts, and writes its actions as requests.

use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_str, json};

use super::order::{Action, Facts, Finish, Member, State};
use super::{order, tags, writes};
use crate::k8s::blueprint::Life;
use crate::k8s::object::{Bare, Meta};
use crate::k8s::resource::Key;
use crate::k8s::write::{Verb, Write};
use crate::kueue::install::behaviour::Behaviours;
use crate::kueue::keys;
use crate::kueue::owners::adapter::{Adapter, Work};
use crate::kueue::workload::{Workload, seal};
use crate::scheduler::protocol::{Ending, Locator, Observed, Protocol, Step, Subject};
use crate::verdict::marks::{LEAVING, OWNER_RUN, PREVIOUS};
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

/// For work that no import queued: what came from a template that was handed over, or what a release takes out. It is first
/// made to look imported, so that it leaves by the same steps, and so that a run which is killed can tell that it had begun.
#[derive(Clone)]
pub struct Freeing {
    /// The run that handed the template over, or the release.
    pub run: String,
    /// The labels, annotations and finalizers that the work is to lose.
    pub keys: Vec<&'static str>,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Whatever is armed and has no record. Its imported siblings get back just what they had.
    Offspring,
    /// Every subject, unless all of them only wait.
    Running,
    /// Every subject. Those that wait are let go.
    All,
}

impl Freeing {
    /// A subject's metadata as it is once it has been claimed.
    pub fn claimed(&self, meta: &Meta) -> Meta {
        let mut claimed = meta.clone();
        let record = Record::claiming(meta, &self.run, &self.keys);
        claimed.annotations.extend(record.map(|record| (PREVIOUS.into(), record)));
        claimed
    }
}

pub fn only_waits() -> Problem {
    Code::Waiting.problem(
        "the work only waits in its queue, so it stays there, and may start as quota is freed",
        "release again once it runs, or delete it and submit it with no queue",
    )
}

pub fn label_left_behind() -> Problem {
    Code::LabelLeftBehind.problem(
        format!("a webhook does not let the label {} go; without the managed label it does nothing", keys::QUEUE),
        "exempt your user from Kueue's webhook, as for an import, and run the same command again",
    )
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
    let is_left = records.iter().flatten().any(|record| record.lists_any(&GUARDED));
    Step::End(Ending { outcome: Outcome::Undone, problem: is_left.then(label_left_behind) })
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

    /// The subject as it will be once it has been claimed, if that is due.
    fn to_claim(&self, subject: &Subject) -> serde_json::Result<Option<Subject>> {
        let (Some(frees), arming) = (&self.frees, self.adapter.arming()) else { return Ok(None) };
        let is_held = arming.is_held(subject, self.behaviours, true)?;
        let is_due = match frees.reach {
            Reach::Offspring => is_held && !has_record(&subject.meta),
            // A pod that is not managed may still have the finalizer, or name the group.
            Reach::Running | Reach::All => is_held || !arming.is_of_owner(),
        };
        let meta = frees.claimed(&subject.meta);
        Ok((is_due && meta.annotations != subject.meta.annotations).then(|| Subject { meta, ..subject.clone() }))
    }

    /// Why the work is not to be claimed after all. It may have changed since it was planned.
    fn bar_to_claim(&self, observed: &Observed, has_workload: bool) -> serde_json::Result<Option<Problem>> {
        let (arming, mut lives) = (self.adapter.arming(), Vec::new());
        for subject in &observed.subjects {
            lives.push(arming.life(subject)?);
        }
        let waits = lives.contains(&Life::Suspended) && !lives.contains(&Life::Running);
        if waits && self.frees.as_ref().is_some_and(|frees| frees.reach == Reach::Running) {
            return Ok(Some(only_waits()));
        }
        if waits && !has_workload && observed.live && !observed.subjects.iter().any(|it| has_record(&it.meta)) {
            let message =
                "Kueue has not made its Workload yet, and one made after the undo would hold quota for nothing";
            return Ok(Some(Code::WorkloadConflict.problem(message, "run the same command again")));
        }
        for subject in &observed.subjects {
            let claimed = self.to_claim(subject)?.filter(|_| keys::is_managed(&subject.meta) || arming.is_of_owner());
            if let Some(problem) = claimed.map_or(Ok(None), |claimed| arming.refusal(&claimed, self.behaviours))? {
                return Ok(Some(problem));
            }
        }
        Ok(None)
    }

    /// The next write that makes Kueue's own work look imported, if one is due.
    fn claim(&self, observed: &Observed, workload: Option<&Workload>) -> serde_json::Result<Option<Step>> {
        let Some(Freeing { run, keys: added, .. }) = self.frees.as_ref().filter(|_| observed.failure.is_none()) else {
            return Ok(None);
        };
        let mut write = None;
        if let Some((holder, workload)) =
            observed.holder.as_ref().zip(workload).filter(|(_, workload)| workload.run.is_none())
        {
            let label = if workload.is_group { OWNER_RUN } else { self.adapter.run_label() };
            let patch = record::patch(&holder.meta, [(label.into(), Some(run.clone()))].into(), [].into(), None);
            write = Some(Write::new(&self.key, Verb::Patch, patch));
        }
        for subject in &observed.subjects {
            if write.is_none() && self.to_claim(subject)?.is_some() {
                write = Some(self.patch(subject, Record::claim(&subject.meta, run, added)));
            }
        }
        let Some(write) = write else { return Ok(None) };
        // Once the first subject has its record, the rest follow.
        let is_begun = observed.touched && observed.subjects.iter().any(|subject| has_record(&subject.meta));
        let bar = if is_begun { None } else { self.bar_to_claim(observed, workload.is_some())? };
        Ok(Some(bar.map_or(Step::Write(write), Step::stop)))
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

    /// The write that the first subject cannot leave without, and one to the Workload.
    fn rehearsal(&self, subjects: &[Subject]) -> serde_json::Result<Option<(Write, Write)>> {
        let Some(first) = subjects.iter().find(|subject| !subject.meta.terminating()).or(subjects.first()) else {
            return Ok(None);
        };
        let (subject, arming) = (self.to_claim(first)?.unwrap_or_else(|| first.clone()), self.adapter.arming());
        let mut body = json!({"metadata": subject.meta.preconditions()});
        if arming.is_held(&subject, self.behaviours, true)? {
            body = arming.disarm(&subject, None)?.unwrap_or(body);
        }
        // A lone pod may keep its queue's name, but not a member that of its group.
        let record = Record::of(&subject.meta).ok().flatten().filter(Record::forms_group);
        let body = record.and_then(|record| record.restore(&subject.meta, &[])).unwrap_or(body);
        let mark = json!({"metadata": {"annotations": {LEAVING: "dry-run"}}});
        Ok(Some((self.patch(&subject, body), Write::new(&self.key, Verb::Patch, mark))))
    }

    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>> {
        let (mut writes, mut claimed) = (Vec::new(), Vec::new());
        for subject in subjects {
            claimed.push(self.to_claim(subject)?.unwrap_or_else(|| subject.clone()));
        }
        for (subject, record) in claimed.iter().zip(self.records(&claimed).unwrap_or_default()) {
            let disarm = self.adapter.arming().disarm(subject, None)?;
            let bodies = disarm.into_iter().chain(restore(&subject.meta, record.as_ref(), &[]));
            writes.extend(bodies.map(|body| self.patch(subject, body)));
        }
        Ok(writes)
    }

    fn later_verbs(&self) -> &'static [Verb] {
        &[Verb::PatchStatus, Verb::Delete]
    }
}
