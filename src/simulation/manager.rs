//! One life of Kueue's controller manager: its lagging caches, its scheduler, and the writes that they lead to.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::objects::{CHECK, OTHER_FLAVOR, admitted};
use super::rules::{self, Standing, Unit, condition, holds};
use super::schedule::{Setting, up_to};
use super::store::{Change, JOBS, Objects, PODS, Store, WORKLOADS, items, name, uid};

enum Event {
    /// The first reconcile of everything that it has listed.
    Start,
    Delivery(Change),
    /// The scheduler has made up its mind about this Workload, as it was when it left the queue.
    Decision(Value),
}

/// A pod that was deleted or a Job that was suspended, and why.
pub struct Stopped {
    pub name: String,
    pub standing: Standing,
}

pub struct Manager {
    setting: Setting,
    rng: Rng,
    cache: Objects,
    /// In the order of their times.
    agenda: Vec<(Duration, Event)>,
    /// When each watch makes its latest delivery. The watches are in order within themselves, and not with each other.
    work_watch: Duration,
    workload_watch: Duration,
}

/// The status of a Workload with one condition set, valid only for this version of it.
fn with_condition(workload: &Value, new: Value) -> Value {
    let mut conditions = items(&workload["status"]["conditions"]).to_vec();
    conditions.retain(|old| old["type"] != new["type"]);
    conditions.push(new);
    json!({"metadata": workload["metadata"], "status": {"conditions": conditions}})
}

fn pending_check() -> Value {
    json!([{"name": CHECK, "state": "Pending"}])
}

/// An eviction names the version that it was decided on, so a late one is refused and does nothing. It resets the checks.
pub fn evict(store: &mut Store, workload: &Value, reason: &str) {
    let mut patch = with_condition(workload, condition("Evicted", true, reason));
    if workload["status"]["admissionChecks"].is_array() {
        patch["status"]["admissionChecks"] = pending_check();
    }
    let _ = store.patch_status(WORKLOADS, name(workload), &patch);
}

/// Kueue does not read the work again before it stops it, so a label that has gone meanwhile saves nothing.
fn stop(store: &mut Store, unit: &Unit, standing: Standing) -> Vec<Stopped> {
    let mut stopped = Vec::new();
    for member in unit.running() {
        let (name, same) = (name(member), json!({"uid": uid(member)}));
        let reply = match unit.kind {
            JOBS => store.patch(JOBS, name, &json!({"metadata": same, "spec": {"suspend": true}})),
            _ => store.delete(PODS, name, &same),
        };
        if reply.is_ok() {
            stopped.push(Stopped { name: name.into(), standing });
        }
    }
    stopped
}

impl Manager {
    /// A manager lists everything before it acts, so its caches start out true.
    pub fn start(setting: Setting, rng: Rng, store: &Store, now: Duration) -> Self {
        let (cache, agenda) = (store.objects.clone(), vec![(now, Event::Start)]);
        Self { setting, rng, cache, agenda, work_watch: now, workload_watch: now }
    }

    fn plan(&mut self, at: Duration, event: Event) {
        self.agenda.insert(self.agenda.partition_point(|(other, _)| *other <= at), (at, event));
    }

    /// Puts a change on its way through the watch for its kind.
    pub fn watch(&mut self, change: Change, now: Duration) {
        let (latest, lag) = match change.kind.as_str() {
            PODS | JOBS => (&mut self.work_watch, self.setting.work_lag),
            WORKLOADS => (&mut self.workload_watch, self.setting.workload_lag),
            _ => return,
        };
        let at = (now + up_to(lag, &mut self.rng)).max(*latest);
        *latest = at;
        self.plan(at, Event::Delivery(change));
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.agenda.first().map(|(at, _)| *at)
    }

    /// Handles the event that is due next.
    pub fn step(&mut self, store: &mut Store) -> Vec<Stopped> {
        let (now, event) = self.agenda.remove(0);
        match event {
            Event::Start => {
                for workload in self.cache.clone().all(WORKLOADS) {
                    self.reconcile_workload(store, workload, now);
                }
            }
            Event::Delivery(change) => {
                if let Some(workload) = change.object.as_ref().filter(|_| change.kind == WORKLOADS) {
                    self.reconcile_workload(store, workload, now);
                }
                self.cache.apply(change);
            }
            Event::Decision(workload) => self.decide(store, &workload),
        }
        self.reconcile_work(store)
    }

    fn reconcile_workload(&mut self, store: &mut Store, workload: &Value, now: Duration) {
        let lacks_check = workload["spec"]["queueName"].is_string() && workload["status"]["admissionChecks"].is_null();
        if self.setting.provisions && lacks_check {
            let patch = json!({"metadata": workload["metadata"], "status": {"admissionChecks": pending_check()}});
            let _ = store.patch_status(WORKLOADS, name(workload), &patch);
        }
        if holds(workload, "Finished").is_some() {
            // A retention policy may be as short as zero, and deletes by name.
            if self.setting.deletes_finished {
                let _ = store.delete(WORKLOADS, name(workload), &Value::Null);
            }
        } else if workload["spec"]["active"] == false {
            // Whatever is inactive is evicted, admitted or not. This is also what answers a fence.
            if holds(workload, "Evicted").is_none() {
                evict(store, workload, "Deactivated");
            }
        } else if holds(workload, "QuotaReserved").is_none() {
            // Whatever is active and holds no quota is queued at once.
            let at = now + up_to(self.setting.scheduler_lag, &mut self.rng);
            self.plan(at, Event::Decision(workload.clone()));
        }
    }

    fn decide(&mut self, store: &mut Store, workload: &Value) {
        let applied = if self.rng.u8(..3) == 0 {
            // The scheduler takes the first flavor that fits, wherever the pods run.
            json!({"metadata": workload["metadata"], "status": admitted(workload, OTHER_FLAVOR)})
        } else {
            // "Does not fit" names no resourceVersion, so it erases an admission that has been written since.
            let status = json!({"conditions": [condition("QuotaReserved", false, "Pending")]});
            json!({"metadata": {"uid": uid(workload)}, "status": status})
        };
        let _ = store.apply_status(WORKLOADS, name(workload), &applied);
    }

    /// The work and its Workload both come from the caches, however far apart those are.
    fn reconcile_work(&self, store: &mut Store) -> Vec<Stopped> {
        let mut stopped = Vec::new();
        for unit in rules::units(&self.cache).iter().filter(|unit| unit.is_armed()) {
            let standing = unit.standing(&self.cache, self.setting.hashing);
            if standing.stops_work() {
                stopped.extend(stop(store, unit, standing));
            }
        }
        stopped
    }
}
