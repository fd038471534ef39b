//! Connects the import protocol to real objects: reads them as facts, and writes its actions as requests.

use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_str};

use super::create::create;
use super::order::{Action, Facts, Member, State, Why};
use super::writes::APPLY;
use super::{order, tags, writes};
use crate::k8s::resource::Key;
use crate::k8s::write::{Verb, Write};
use crate::kueue::owners::adapter::{Adapter, Intent};
use crate::kueue::owners::adapter_of;
use crate::kueue::queues::checks::Due;
use crate::kueue::workload::conflict::in_the_way;
use crate::kueue::workload::{Workload, seal};
use crate::scheduler::protocol::{Holder, Locator, Observed, Protocol, Step, Subject, changed_since_check};
use crate::text::some_of;
use crate::verdict::problem::{Code, Problem};

pub struct Import<'a> {
    adapter: &'static dyn Adapter,
    intent: Intent<'a>,
    /// The Workload's address.
    key: Key,
    checks: Due<'a>,
}

impl<'a> Import<'a> {
    pub fn new(intent: Intent<'a>) -> Self {
        let adapter = adapter_of(intent.unit);
        let key = intent.kueue.settings.version.workloads().key(intent.namespace, &adapter.workload_name(&intent.work));
        let checks = intent.kueue.queues.due_checks(&intent.unit.admission);
        Self { adapter, intent, key, checks }
    }

    fn subject_key(&self, subject: &Subject) -> Key {
        self.adapter.arming().resource().key(self.intent.namespace, &subject.meta.name)
    }

    fn patch(&self, subject: &Subject, body: &Option<Value>) -> Write {
        Write::new(&self.subject_key(subject), Verb::Patch, body.clone().unwrap_or_default())
    }

    fn state(&self, workload: &Workload, subjects: &[Subject]) -> serde_json::Result<State> {
        let is_owned = workload.owners.iter().any(|owner| self.intent.uids.contains(owner.uid.as_str()));
        let equivalent = match subjects.first() {
            Some(subject) => self.adapter.equals(&self.intent, workload, subject)?,
            None => true,
        };
        let state = workload.state(Some(&self.intent.unit.admission), is_owned);
        let checks = workload.checks.against(&self.checks.names, self.checks.are_kept);
        Ok(State { equivalent, checks, custody: workload.custody(self.intent.run.id), ..state })
    }

    /// Why the unit is no longer what was checked.
    pub fn change(&self, subjects: &[Subject]) -> Option<Problem> {
        if let Some(problem) = subjects.iter().find_map(|subject| subject.changed.clone()) {
            return Some(problem);
        }
        match subjects.iter().filter(|subject| self.intent.counts(&subject.meta)).count() {
            present if present >= self.intent.uids.len() => None,
            _ if subjects.is_empty() => Some(Problem::pod_gone()),
            _ => Some(self.adapter.loss(&self.intent)),
        }
    }

    /// Reduces what was seen to facts, and asks `order` what follows from them.
    fn decide(&self, observed: &Observed, workload: Option<&Workload>) -> serde_json::Result<Action> {
        let state = workload.map(|workload| self.state(workload, &observed.subjects)).transpose()?;
        let is_sound = state.is_some_and(|state| state.ours && state.sound());
        let member = |subject: &Subject| Member {
            prepared: subject.prepare.is_none(),
            armed: self.adapter.arming().is_armed(&subject.meta, &self.intent.kueue.settings, is_sound),
            done: subject.arm.is_none(),
            seal: seal(&subject.meta, workload),
        };
        let members: Vec<Member> = observed.subjects.iter().map(member).collect();
        let has_nothing_to_join = self.intent.unit.joins && workload.is_none();
        let staying = observed.companions.iter().filter(|pod| !pod.meta.terminating());
        let has_lost_pods = staying.count() < self.companions().len();
        let changed = has_nothing_to_join || has_lost_pods || self.change(&observed.subjects).is_some();
        let (has_checks, has_devices) = (self.has_checks(), !self.intent.kueue.devices.classes.is_empty());
        Ok(order::import(&Facts { changed, has_checks, has_devices, ..Facts::of(observed, &members, state) }))
    }

    /// The write of a tag that has to come before the `action`, or after the Workload.
    fn tag(&self, action: Action, observed: &Observed, workload: Option<&Workload>) -> Option<Step> {
        let is_of_owner = self.adapter.arming().is_of_owner();
        let is_assigned = self.intent.unit.admission.sets.iter().any(|set| set.layout.is_some())
            || workload.is_some_and(|workload| workload.sets.iter().any(|set| set.assignment.is_some()));
        match action {
            _ if !is_assigned => None,
            Action::Admit { .. } | Action::Activate | Action::Prepare(_) | Action::Arm(_) => {
                tags::next_to_add(observed, is_of_owner, &self.key).map(Step::Write)
            }
            Action::Stop if !observed.did_without => {
                tags::next_to_remove(observed, is_of_owner, &self.key).map(Step::Try)
            }
            _ => None,
        }
    }

    fn admit(&self, holder: &Holder, subjects: &[Subject], held: bool, now: Timestamp) -> serde_json::Result<Write> {
        let first = subjects.first().map(|subject| from_str::<Value>(&subject.raw)).transpose()?.unwrap_or_default();
        writes::admit(
            &self.key,
            holder,
            &self.intent.unit.admission,
            &self.checks.names,
            held,
            first["status"]["startTime"].as_str(),
            now,
        )
    }

    fn explain(&self, why: Why, workload: Option<&Workload>, subjects: &[Subject]) -> Problem {
        match (why, workload) {
            (Why::Mismatch, _) => Code::TemplateMismatch.problem(
                "the stored Workload differs from the running containers: its CRD dropped a field, or the pod has just changed",
                "run again; if it stays so, upgrade Kueue to a release that knows this version of Kubernetes",
            ),
            (Why::Checks, _) => {
                let unready = Vec::from_iter(workload.into_iter().flat_map(|workload| workload.checks.unready()));
                let names = some_of(if unready.is_empty() { &self.checks.names } else { &unready }, 3);
                Code::AdmissionChecks.problem(
                    format!("admission check {names} is not Ready on the Workload: its controller objects, or the queue's checks have changed"),
                    "run the same command again; if it stays so, map these pods to a queue without that check",
                )
            }
            (Why::Leaving, _) => Code::WorkloadConflict.problem(
                "an undo, or another import that gave up, took the Workload out meanwhile",
                "run the same command again once the other has ended",
            ),
            (Why::Conflict, Some(workload)) => in_the_way(workload, false),
            (Why::Conflict | Why::Changed, _) => self.change(subjects).unwrap_or_else(changed_since_check),
        }
    }

    fn has_checks(&self) -> bool {
        !self.checks.names.is_empty()
    }

    fn is_made_active(&self) -> bool {
        order::is_made_active(self.intent.kueue.signs().presence().is_live(), self.has_checks())
    }
}

impl Protocol for Import<'_> {
    fn subjects(&self) -> Locator {
        self.adapter.locate_unit(&self.intent)
    }

    fn holder(&self) -> &Key {
        &self.key
    }

    fn companions(&self) -> HashSet<&str> {
        let Intent { unit, rows, .. } = &self.intent;
        let pods = unit.parts.iter().filter(|_| self.adapter.arming().is_of_owner()).map(|part| &rows[part.row]);
        let placed = pods.filter(|row| row.placement.as_ref().is_some_and(|placement| placement.spot.is_some()));
        placed.map(|row| &*row.pod.uid).collect()
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        self.adapter.subject(&self.intent, raw)
    }

    fn next(&self, observed: &Observed, now: Timestamp) -> serde_json::Result<Step> {
        let (key, Observed { subjects, holder, .. }) = (&self.key, observed);
        let workload = holder.as_ref().map(|holder| Workload::parse(&holder.raw)).transpose()?;
        let action = self.decide(observed, workload.as_ref())?;
        if let Some(step) = self.tag(action, observed, workload.as_ref()) {
            return Ok(step);
        }
        Ok(match (action, holder) {
            (Action::Create { active }, _) => Step::Write(create(key, self.adapter, &self.intent, subjects, active)?),
            (Action::Admit { held }, Some(holder)) => Step::Write(self.admit(holder, subjects, held, now)?),
            (Action::Activate, Some(holder)) => Step::Write(writes::activate(key, holder)),
            (Action::Join, Some(holder)) => Step::Write(writes::join(key, holder, self.intent.run.id)),
            (Action::Wait(barrier), _) => Step::Barrier(barrier),
            (Action::Prepare(at), _) => Step::Write(self.patch(&subjects[at], &subjects[at].prepare)),
            (Action::Arm(at), _) => Step::Write(self.patch(&subjects[at], &subjects[at].arm)),
            (Action::Done, _) => observed.imported(),

            (Action::GiveUp(why), _) => Step::GiveUp(self.explain(why, workload.as_ref(), subjects)),
            (Action::Mark, Some(holder)) => Step::Try(writes::mark(key, holder)),
            (Action::Seal(at) | Action::Unseal(at), _) => {
                Step::Try(writes::seal(&self.subject_key(&subjects[at]), &subjects[at].meta, holder.as_ref()))
            }
            (Action::Finish, Some(holder)) => Step::Write(writes::finish(key, holder, now)?),
            (Action::Delete, Some(holder)) => Step::Write(writes::delete(key, holder)),
            _ => observed.stop(),
        })
    }

    fn rehearsal(&self, subjects: &[Subject]) -> serde_json::Result<Option<(Write, Write)>> {
        let due = subjects.iter().find(|subject| subject.arm.is_some());
        let Some(subject) = due.filter(|_| self.change(subjects).is_none()) else { return Ok(None) };
        let creation = create(&self.key, self.adapter, &self.intent, subjects, self.is_made_active())?;
        Ok(Some((self.patch(subject, &subject.arm), creation)))
    }

    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>> {
        let mut writes = Vec::new();
        for subject in subjects.iter().filter(|subject| subject.changed.is_none()) {
            let due = [&subject.prepare, &subject.arm].into_iter().filter(|body| body.is_some());
            writes.extend(due.map(|body| self.patch(subject, body)));
        }
        Ok(writes)
    }

    fn later_verbs(&self) -> &'static [Verb] {
        if self.is_made_active() { &[APPLY, Verb::Delete] } else { &[APPLY, Verb::Patch, Verb::Delete] }
    }
}
