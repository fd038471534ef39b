//! The simulated cluster: it serves requests, lets Kueue act in between, and shows every change to the referee.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::manager::{Manager, evict};
use super::objects::{self, NEW_FIELD, is_fence};
use super::referee::{Actor, Referee};
use super::request::{Request, Verb};
use super::rules::{self, holds};
use super::schedule::{Install, Obstacle, Setting, Work};
use super::store::{Objects, PODS, Refusal, Reply, Store, WORKLOADS, name};

pub struct World {
    setting: Setting,
    rng: Rng,
    began: Instant,
    now: Duration,
    store: Store,
    manager: Option<Manager>,
    has_webhooks: bool,
    pub referee: Referee,
}

/// Kueue needs no task of its own: whoever enters the world first lets it do all that has fallen due.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new(setting: Setting, rng: Rng) -> Self {
        Self(Arc::new(Mutex::new(World::new(setting, rng))))
    }

    pub fn enter(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.lock().unwrap();
        world.catch_up();
        world
    }
}

/// A CRD drops nulls and the fields that it does not know, and says nothing.
fn prune(value: &mut Value, unknown: Option<&str>) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, field| !field.is_null() && Some(key.as_str()) != unknown);
            fields.values_mut().for_each(|field| prune(field, unknown));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| prune(item, unknown)),
        _ => {}
    }
}

impl World {
    fn new(setting: Setting, rng: Rng) -> Self {
        let mut store = Store::default();
        objects::add_queues(&mut store);
        if setting.provisions {
            objects::add_check(&mut store);
        }
        objects::add_work(&mut store, setting.work);
        if setting.install == Install::Stopped {
            objects::activate_queue(&mut store);
            objects::set_lease(&mut store, "departed", false);
        }
        store.changes.clear();
        let (began, now, referee) = (Instant::now(), Duration::ZERO, Referee::new(setting));
        let mut world = Self { setting, rng, began, now, store, manager: None, has_webhooks: false, referee };
        if matches!(setting.install, Install::Running | Install::Hidden) {
            world.start_kueue();
        }
        world
    }

    fn catch_up(&mut self) {
        let now = self.began.elapsed();
        while let Some(manager) = &mut self.manager
            && let Some(due) = manager.next_due().filter(|due| *due <= now)
        {
            self.now = due;
            let stopped = manager.step(&mut self.store);
            self.publish(Actor::Kueue);
            stopped.iter().for_each(|stopped| self.referee.sees_stopped(stopped));
        }
        self.now = now;
    }

    /// Passes on what `who` has just changed.
    fn publish(&mut self, who: Actor) {
        for change in std::mem::take(&mut self.store.changes) {
            self.referee.sees_change(self.now, who, &change, &self.store.objects);
            if let Some(manager) = &mut self.manager {
                manager.watch(change, self.now);
            }
        }
    }

    pub fn note(&mut self, who: Actor, what: &str) {
        self.referee.note(self.now, who, what);
    }

    pub fn serve(&mut self, run: &str, request: &Request) -> Reply {
        let reply = self.answer(request);
        self.publish(Actor::Run(run));
        if let Some(refusal) = reply.as_ref().err().filter(|_| request.is_write()) {
            self.note(Actor::Run(run), &format!("{:?} {}: {refusal:?}", request.verb, request.name));
        }
        reply
    }

    fn answer(&mut self, request: &Request) -> Reply {
        let Request { verb, kind, name, body, .. } = request;
        // The manager serves Kueue's webhooks itself. They fail closed, and see every write but a deletion.
        if self.has_webhooks && self.manager.is_none() && request.is_write() && *verb != Verb::Delete {
            return Err(Refusal::WebhookDown);
        }
        match verb {
            Verb::Discover => Ok(Arc::new(objects::batch_api())),
            Verb::Get => self.store.objects.get(kind, name).cloned().map(Arc::new).ok_or(Refusal::NotFound),
            Verb::List => {
                let items = Vec::from_iter(self.store.objects.all(kind).filter(|object| request.selects(object)));
                Ok(Arc::new(json!({"metadata": {}, "items": items})))
            }
            Verb::Create => self.create_workload(body.clone()),
            Verb::Patch => self.store.patch(kind, name, body),
            Verb::PatchStatus => self.store.patch_status(kind, name, body),
            Verb::ApplyStatus => self.store.apply_status(kind, name, body),
            Verb::Delete => self.store.delete(kind, name, &body["preconditions"]),
        }
    }

    fn create_workload(&mut self, mut workload: Value) -> Reply {
        let obstacle = self.setting.obstacle;
        prune(&mut workload, (obstacle == Some(Obstacle::OldCrd)).then_some(NEW_FIELD));
        // The stranger comes at the last moment, since the check would have found an earlier one.
        let is_free = self.store.objects.get(WORKLOADS, name(&workload)).is_none();
        if obstacle == Some(Obstacle::Namesake) && is_free && !is_fence(name(&workload)) {
            self.store.put(WORKLOADS, objects::namesake(&workload));
            self.publish(Actor::Stranger);
        }
        self.store.create(WORKLOADS, workload)
    }

    /// Has the referee look at the cluster as it is.
    pub fn judge(&mut self, look: fn(&mut Referee, &Objects)) {
        look(&mut self.referee, &self.store.objects);
    }

    /// Says whether it was running. What it had yet to see or to write is lost with it.
    pub fn stop_kueue(&mut self) -> bool {
        self.manager.take().inspect(|_| self.note(Actor::Kueue, "goes down")).is_some()
    }

    pub fn start_kueue(&mut self) {
        self.note(Actor::Kueue, "starts");
        objects::activate_queue(&mut self.store);
        if self.setting.install != Install::Hidden {
            objects::set_lease(&mut self.store, &format!("leader-since-{:?}", self.now), true);
            objects::register_webhooks(&mut self.store);
            self.has_webhooks = true;
        }
        self.store.changes.clear();
        self.manager = Some(Manager::start(self.setting, self.rng.fork(), &self.store, self.now));
    }

    /// The scheduler may take the quota of any Workload that holds some, whether or not its work is armed.
    pub fn preempt(&mut self) {
        let objects = self.store.objects.clone();
        for workload in rules::units(&objects).iter().filter_map(|unit| unit.workload(&objects)) {
            let has_ended = holds(workload, "Evicted").or(holds(workload, "Finished")).is_some();
            if self.manager.is_some() && holds(workload, "Admitted").is_some() && !has_ended {
                evict(&mut self.store, workload, "Preempted");
            }
        }
        self.publish(Actor::Kueue);
    }

    /// The kind and the name of one piece of the work.
    fn pick(&mut self) -> Option<(&'static str, String)> {
        let unit = rules::units(&self.store.objects).pop()?;
        Some((unit.kind, name(self.rng.choice(&unit.members)?).into()))
    }

    /// A new status is a new version, with which a patch that is on its way conflicts.
    pub fn update_status(&mut self) {
        let Some((kind, name)) = self.pick() else { return };
        self.store.patch_status(kind, &name, &json!({"status": {"message": format!("{:?}", self.now)}})).unwrap();
        self.publish(Actor::Kubelet);
    }

    /// A group loses a member. Other work comes back under the same name.
    pub fn replace_work(&mut self) {
        let Some((kind, name)) = self.pick() else { return };
        self.store.delete(kind, &name, &Value::Null).unwrap();
        if self.setting.work == Work::Job {
            self.store.delete(PODS, "job-0", &Value::Null).unwrap();
        }
        if self.setting.work != Work::Group {
            objects::add_work(&mut self.store, self.setting.work);
        }
        self.publish(Actor::Owner);
    }
}
