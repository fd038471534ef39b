//! The first round of a move: a Workload that holds a unit's new quota, so that no waiting work takes it meanwhile.
//!
//! It has no owner, so no pod depends on it. Its template asks for nothing, so it takes nothing if Kueue queues it again.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::order::{self, Action, Custody, Facts, Reservation, State};
use super::writes;
use crate::k8s::object::OwnerRef;
use crate::k8s::resource::Key;
use crate::k8s::write::{Verb, Write};
use crate::kueue::Kueue;
use crate::kueue::queues::checks::Due;
use crate::kueue::workload::Workload;
use crate::kueue::workload::journey::bridge_name;
use crate::scheduler::protocol::{Locator, Observed, Protocol, Step, Subject};
use crate::verdict::marks::{BRIDGE, BRIDGE_FOR, MOVED_FROM, UNDOES};
use crate::verdict::problem::Code;
use crate::verdict::route::Trip;
use crate::verdict::row::Outcome;
use crate::verdict::unit::{Admission, PodSet};

pub struct Bridge<'a> {
    key: Key,
    run: &'a str,
    trip: Trip,
    admission: Admission,
    checks: Due<'a>,
}

impl<'a> Bridge<'a> {
    /// For the unit whose Workload has that `address`, and is to get the `planned` admission.
    pub fn new(kueue: &'a Kueue, run: &'a str, address: &Key, planned: &'a Admission) -> Self {
        let held = |set: &PodSet| PodSet { count: set.charged, layout: None, ..set.clone() };
        let sets = planned.sets.iter().filter(|set| set.charged > 0).map(held).collect();
        Self {
            key: address.resource.key(&address.namespace, &bridge_name(&address.name)),
            run,
            trip: kueue.lifted.trip(&address.namespace, &address.name).cloned().unwrap_or_default(),
            admission: Admission { sets, ..planned.clone() },
            checks: kueue.queues.due_checks(planned),
        }
    }

    /// It has the work's priority and is newer, so Kueue would preempt it before the work. It starts inactive even
    /// with no controller, since one that starts meanwhile could erase its admission.
    pub fn create(&self) -> Write {
        let Self { key, admission, trip, .. } = self;
        let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "bridge", "image": "none"}]}});
        let set = |set: &PodSet| json!({"name": set.name, "count": set.count, "template": template});
        let reference =
            |it: &OwnerRef| json!({"apiVersion": it.api_version, "kind": it.kind, "name": it.name, "uid": it.uid});
        let owner = trip.owner.as_ref().map(|owner| reference(owner).to_string());
        let notes = [(MOVED_FROM, &trip.from), (UNDOES, &trip.undoes), (BRIDGE_FOR, &owner)];
        let annotations = Value::from_iter(notes.into_iter().filter_map(|(key, value)| Some((key, value.clone()?))));
        let body = json!({
            "apiVersion": key.resource.api_version, "kind": "Workload",
            "metadata": {"name": key.name, "namespace": key.namespace, "labels": {BRIDGE: self.run}, "annotations": annotations},
            "spec": {
                "queueName": admission.queue, "active": false, "podSets": Value::from_iter(admission.sets.iter().map(set)),
                "priority": admission.priority.as_ref().map_or(0, |priority| priority.value),
            },
        });
        Write::new(key, Verb::Create, body)
    }

    /// One that an earlier run left is used as it is, if it holds the same.
    fn decide(&self, observed: &Observed, workload: Option<&Workload>) -> Action {
        let state = workload.map(|workload| {
            let state = workload.state(Some(&self.admission), true);
            let checks = workload.checks.against(&self.checks.names, self.checks.are_kept);
            let ours = workload.queue == self.admission.queue && state.reservation != Reservation::ByAnotherPlan;
            State { ours, checks, custody: Custody::Sole, ..state }
        });
        let journey = workload.and_then(|workload| workload.journey.as_deref());
        let is_earlier = journey.and_then(|journey| journey.bridged_by.as_deref()).is_some_and(|run| run != self.run);
        match order::import(&Facts::of(observed, &[], state)) {
            Action::GiveUp(_) if is_earlier => Action::Delete,
            action => action,
        }
    }
}

impl Protocol for Bridge<'_> {
    fn subjects(&self) -> Locator {
        Locator::Nowhere(self.key.clone())
    }

    fn holder(&self) -> &Key {
        &self.key
    }

    fn subject(&self, _: &str) -> serde_json::Result<Option<Subject>> {
        Ok(None)
    }

    fn next(&self, observed: &Observed, now: Timestamp) -> serde_json::Result<Step> {
        // It may be all that tells where the work was bound, so only the last round removes it.
        if observed.failure.is_some() {
            return Ok(observed.stop());
        }
        let (key, holder) = (&self.key, &observed.holder);
        let workload = holder.as_ref().map(|holder| Workload::parse(&holder.raw)).transpose()?;
        Ok(match (self.decide(observed, workload.as_ref()), holder) {
            (Action::Create { .. }, _) => Step::Write(self.create()),
            (Action::Admit { held }, Some(holder)) => {
                Step::Write(writes::admit(key, holder, &self.admission, &self.checks.names, held, None, now)?)
            }
            (Action::Activate, Some(holder)) => Step::Write(writes::activate(key, holder)),
            (Action::Delete, Some(holder)) => Step::Write(writes::delete(key, holder)),
            // It needs no fence: the controller hears of it before it hears that the old Workload has gone.
            (Action::Wait(_) | Action::Done, _) => Step::done(Outcome::Importable),
            _ => Step::stop(Code::WorkloadConflict.problem(
                "the quota in the new queue could not be held: Kueue or another run has taken it away",
                "run the same command again",
            )),
        })
    }

    fn patches(&self, _: &[Subject]) -> serde_json::Result<Vec<Write>> {
        Ok(Vec::new())
    }
}
