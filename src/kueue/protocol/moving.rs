//! The second round of a move: the first half of an undo, and then an import. Work is disarmed whenever it has no sound Workload.

use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::bridge::Bridge;
use super::import::Import;
use super::order::{self, Action, Facts, Member, State};
use super::writes::{self, APPLY};
use crate::k8s::blueprint::Life;
use crate::k8s::resource::Key;
use crate::k8s::write::{Verb, Write};
use crate::kueue::keys;
use crate::kueue::owners::adapter::{Adapter, Intent};
use crate::kueue::owners::adapter_of;
use crate::kueue::owners::arming::Arming;
use crate::kueue::workload::{Workload, seal};
use crate::scheduler::protocol::{Holder, Locator, Observed, Protocol, Step, Subject};
use crate::verdict::marks::{LEAVING, MOVED_FROM};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record;
use crate::verdict::route::Trip;

/// What Kueue adds to an owner's template when it starts it. It fails an owner that has other values at the next start
/// (`podset.Merge`), so they are kept out of the template that it puts back.
const ADDED_AT_START: [&str; 4] =
    ["kueue.x-k8s.io/podset", "kueue.x-k8s.io/local-queue-name", "kueue.x-k8s.io/cluster-queue-name", keys::WORKLOAD];

pub struct Move<'a> {
    import: Import<'a>,
    bridge: Bridge<'a>,
    adapter: &'static dyn Adapter,
    arming: Arming,
    run: &'a str,
    queue: &'a str,
    trip: &'a Trip,
}

fn as_before_start(template: &mut Value) {
    for field in ["/metadata/labels", "/metadata/annotations"] {
        if let Some(Value::Object(marks)) = template.pointer_mut(field) {
            marks.retain(|key, _| !ADDED_AT_START.contains(&key.as_str()));
        }
    }
    if let Some(Value::Array(gates)) = template.pointer_mut("/spec/schedulingGates") {
        gates.retain(|gate| !keys::GATES.iter().any(|name| gate["name"] == *name));
    }
}

impl<'a> Move<'a> {
    pub fn new(intent: Intent<'a>, trip: &'a Trip) -> Self {
        let Intent { kueue, run, unit, .. } = intent;
        let import = Import::new(intent);
        let bridge = Bridge::new(kueue, run.id, import.holder(), &unit.admission);
        let adapter = adapter_of(unit);
        Self { import, bridge, adapter, arming: adapter.arming(), run: run.id, queue: &unit.admission.queue, trip }
    }

    fn patch(&self, subject: &Subject, body: Value) -> Write {
        Write::new(&self.arming.resource().key(&subject.meta.namespace, &subject.meta.name), Verb::Patch, body)
    }

    /// The write that takes a subject out of its old queue, while one is due.
    fn lift(&self, subject: &Subject, mark: Option<&str>) -> serde_json::Result<Option<Write>> {
        Ok(self.arming.lift(subject, self.queue, mark)?.map(|body| self.patch(subject, body)))
    }

    /// Why the old Workload has to stay after all. That of work which has ended need not.
    fn second_thought(&self, observed: &Observed, old: &Workload) -> Option<Problem> {
        let is_stopped = self.trip.was_sound && old.is_stopped() && !observed.touched;
        let stopped = || Code::WorkloadConflict.problem("Kueue has evicted the work meanwhile", "nothing to do");
        let change = self.import.change(&observed.subjects);
        change.filter(|problem| problem.code != Code::PodGone || !observed.touched).or(is_stopped.then(stopped))
    }

    /// An owner that was suspended on its way goes into its new queue as it is, since outside nothing would resume it.
    fn requeue(&self, observed: &Observed) -> serde_json::Result<Option<Write>> {
        let is_ours = self.arming.is_of_owner() && observed.touched && !observed.did_without;
        let Some(owner) = observed.subjects.first().filter(|it| is_ours && keys::queue(&it.meta).is_none()) else {
            return Ok(None);
        };
        let (labels, seal) = ([(keys::QUEUE.into(), Some(self.queue.into()))], [(LEAVING.into(), None)]);
        let body = record::patch(&owner.meta, labels.into(), seal.into(), None);
        Ok((self.arming.life(owner)? == Life::Suspended).then(|| self.patch(owner, body)))
    }

    /// Kueue's own Workload gets a run's label with its mark, so that an undo or a release finds it if this run is killed.
    fn mark(&self, holder: &Holder, old: &Workload) -> Write {
        let mut mark = writes::mark(self.holder(), holder);
        if old.run.is_none() {
            mark.body["metadata"]["labels"][self.adapter.run_label()] = self.run.into();
        }
        mark
    }

    fn take_out(&self, observed: &Observed, holder: &Holder, now: Timestamp) -> serde_json::Result<Step> {
        let (key, subjects, old) = (self.holder(), &observed.subjects, Workload::parse(&holder.raw)?);
        if let Some(problem) = self.second_thought(observed, &old).filter(|_| observed.failure.is_none()) {
            return Ok(Step::stop(problem));
        }
        let (mut lifts, mut members) = (Vec::new(), Vec::new());
        for subject in subjects {
            let lift = self.lift(subject, old.leaving.as_deref())?;
            // None is done, since a run that was killed may have disarmed it only a moment ago.
            members.push(Member {
                prepared: true,
                armed: lift.is_some(),
                done: false,
                seal: seal(&subject.meta, Some(&old)),
            });
            lifts.push(lift);
        }
        let state = State { ours: true, custody: old.custody(""), ..old.state(None, true) };
        Ok(match order::undo(&Facts::of(observed, &members, Some(state))) {
            Action::Mark => Step::Try(self.mark(holder, &old)),
            Action::Disarm(at) => lifts[at].take().map_or_else(|| observed.stop(), Step::Write),
            Action::Seal(at) => {
                let subject = self.patch(&subjects[at], Value::Null).key;
                Step::Try(writes::seal(&subject, &subjects[at].meta, Some(holder)))
            }
            Action::Wait(barrier) => Step::Barrier(barrier),
            Action::Finish => Step::Write(writes::finish(key, holder, now)?),
            Action::Delete => Step::Write(writes::delete(key, holder)),
            _ => observed.stop(),
        })
    }

    /// The new Workload says where the work came from, so that an undo can take it back there.
    fn amend(&self, workload: &mut Value) {
        if let Some(from) = &self.trip.from {
            workload["metadata"]["annotations"][MOVED_FROM] = json!(from);
        }
        for set in workload["spec"]["podSets"].as_array_mut().into_iter().flatten() {
            as_before_start(&mut set["template"]);
        }
    }
}

impl Protocol for Move<'_> {
    fn subjects(&self) -> Locator {
        self.import.subjects()
    }

    fn holder(&self) -> &Key {
        self.import.holder()
    }

    fn companions(&self) -> HashSet<&str> {
        self.import.companions()
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        self.import.subject(raw)
    }

    fn next(&self, observed: &Observed, now: Timestamp) -> serde_json::Result<Step> {
        match &observed.holder {
            Some(holder) if Some(&holder.meta.uid) == self.trip.replaces.as_ref() => {
                return self.take_out(observed, holder, now);
            }
            // Work that is armed with no Workload lives only until the controller looks at it.
            None => {
                if let Some(write) = self.requeue(observed)? {
                    return Ok(Step::Try(write));
                }
                for subject in observed.subjects.iter().filter(|_| observed.failure.is_none()) {
                    if let Some(write) = self.lift(subject, None)? {
                        return Ok(Step::Write(write));
                    }
                }
            }
            _ => {}
        }
        let mut step = self.import.next(observed, now)?;
        if let Step::Write(Write { verb: Verb::Create, body, .. }) = &mut step {
            self.amend(body);
        }
        Ok(step)
    }

    fn rehearsal(&self, subjects: &[Subject]) -> serde_json::Result<Option<(Write, Write)>> {
        Ok(self.patches(subjects)?.into_iter().next().map(|patch| (patch, self.bridge.create())))
    }

    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>> {
        let mut writes = Vec::new();
        for subject in subjects {
            match self.lift(subject, None)? {
                Some(write) => writes.push(write),
                None => writes.extend(self.import.patches(std::slice::from_ref(subject))?),
            }
        }
        Ok(writes)
    }

    fn later_verbs(&self) -> &'static [Verb] {
        &[APPLY, Verb::Patch, Verb::PatchStatus, Verb::Delete]
    }
}
