//! The model: an API server with one unit's objects, and a Kueue whose caches lag behind it.

use std::collections::VecDeque;

use fastrand::Rng;

use crate::kueue::protocol::order::{Custody, Eviction, Finish, Reservation, State};

#[derive(Clone, Copy, PartialEq)]
pub struct Workload {
    pub uid: u32,
    pub version: u32,
    pub state: State,
    pub maker: u32,
    pub joined: Option<u32>,
    pub leaving: Option<u32>,
}

impl Workload {
    pub fn seen_by(self, run: u32) -> State {
        let custody = match (self.leaving, self.joined) {
            (Some(_), joined) => Custody::Leaving { claimed: self.maker == run || joined == Some(run) },
            (None, Some(_)) => Custody::Shared,
            (None, None) if self.maker == run => Custody::Sole,
            (None, None) => Custody::Foreign,
        };
        State { custody, ..self.state }
    }
}

/// A pod, or a Job: to the protocol and to Kueue's reconciler they are alike.
#[derive(Clone, Copy, Default)]
pub struct Pod {
    pub version: u32,
    pub gone: bool,
    pub prepared: bool,
    pub armed: bool,
    pub has_record: bool,
    pub seal: Option<u32>,
}

pub enum Event {
    Workload(Option<Workload>),
    Fence(u32),
}

#[derive(Default)]
pub struct World {
    pub live: bool,
    pub group: bool,
    pub serial: u32,
    pub pods: Vec<Pod>,
    pub workload: Option<Workload>,
    /// The controller's two watches, and what it has seen of each.
    pub pod_watch: VecDeque<Vec<Pod>>,
    pub workload_watch: VecDeque<Event>,
    pub seen_pods: Vec<Pod>,
    pub seen_workload: Option<Workload>,
    pub fenced: u32,
    /// The Workload that the scheduler has taken from its queue.
    pub scheduling: Option<u32>,
    /// A preempted pod's end is Kueue's decision, not a fault of the import.
    pub preempted: bool,
    pub retention: bool,
    /// An undo that races an import can take a member's role away again, and Kueue then works the same one out itself.
    pub roles_may_go: bool,
    /// A pod was deleted, or is armed and not counted.
    pub harmed: bool,
}

impl World {
    pub fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    pub fn store(&mut self, workload: Option<Workload>) {
        let version = self.next_serial();
        self.workload = workload.map(|workload| Workload { version, ..workload });
        self.workload_watch.push_back(Event::Workload(self.workload));
    }

    /// A write with preconditions: `false` is a conflict.
    pub fn update(&mut self, read: Option<Workload>, change: impl FnOnce(&mut State)) -> bool {
        self.annotate(read, |workload| change(&mut workload.state))
    }

    pub fn annotate(&mut self, read: Option<Workload>, change: impl FnOnce(&mut Workload)) -> bool {
        let Some(mut workload) = self.workload.filter(|_| self.workload == read) else { return false };
        change(&mut workload);
        self.store(Some(workload));
        true
    }

    pub fn patch(&mut self, index: usize, version: u32, change: impl FnOnce(&mut Pod)) -> bool {
        let current = self.pods[index].version == version && !self.pods[index].gone;
        if current {
            change(&mut self.pods[index]);
            self.pods[index].version += 1;
            self.pod_watch.push_back(self.pods.clone());
        }
        current
    }

    pub fn start_controller(&mut self) {
        (self.live, self.seen_pods, self.seen_workload) = (true, self.pods.clone(), self.workload);
        // It finds the fences that are waiting, too.
        self.workload_watch.retain(|event| matches!(event, Event::Fence(_)));
        self.pod_watch.clear();
    }

    fn reconcile_pods(&mut self) {
        let present = || self.seen_pods.iter().filter(|pod| !pod.gone);
        let spared = self.seen_workload.is_some_and(|Workload { state, .. }| {
            let runs =
                state.admitted && state.eviction == Eviction::None && state.reservation == Reservation::AsPlanned;
            state.finish != Finish::No
                || (runs && state.pods_ready && (!self.group || self.roles_may_go || present().all(|pod| pod.prepared)))
        });
        let still_there = self.pods.iter().any(|pod| !pod.gone);
        self.harmed |= present().any(|pod| pod.armed) && still_there && !spared && !self.preempted;
    }

    pub fn controller(&mut self, rng: &mut Rng) {
        let seen = self.seen_workload;
        let state = seen.map(|workload| workload.state).filter(|state| state.finish == Finish::No);
        match (rng.u8(..7), state) {
            (0 | 1, _) => match self.workload_watch.pop_front() {
                Some(Event::Workload(workload)) => self.seen_workload = workload,
                Some(Event::Fence(serial)) => self.fenced = serial,
                None => {}
            },
            (2 | 3, _) => self.pod_watch.pop_front().into_iter().for_each(|pods| self.seen_pods = pods),
            (4, Some(State { active: false, eviction: Eviction::None, .. })) => {
                self.update(seen, |state| state.eviction = Eviction::Held);
            }
            (4, Some(State { active: true, reservation: Reservation::None, .. })) => {
                self.scheduling = seen.map(|w| w.uid)
            }
            // A retention policy of zero, at its quickest, for what an undo has finished.
            (6, None) if self.retention && seen.is_some() && seen == self.workload => self.store(None),
            // "Does not fit" is written with no resourceVersion, so it erases whatever came in between.
            (5, _) if self.scheduling.take() == Some(self.workload.map_or(0, |w| w.uid)) => {
                let (admission, read) =
                    if rng.bool() { (Reservation::None, self.workload) } else { (Reservation::ByScheduler, seen) };
                let unreserved = read.is_some_and(|read| read.state.reservation == Reservation::None);
                if admission == Reservation::None || unreserved {
                    self.update(read, |state| {
                        (state.reservation, state.admitted) = (admission, admission != Reservation::None)
                    });
                }
            }
            _ => {}
        }
        self.reconcile_pods();
    }

    /// What happens in a cluster whatever an importer does.
    pub fn weather(&mut self, rng: &mut Rng) {
        let (index, workload) = (rng.usize(..self.pods.len()), self.workload);
        let version = self.pods[index].version;
        match rng.u8(..40) {
            0 => drop(self.patch(index, version, |pod| pod.gone = true)),
            1 if self.live && workload.is_some_and(|w| w.state.sound()) => {
                self.preempted |= self.update(workload, |state| state.eviction = Eviction::ByKueue);
            }
            // A replacement member comes armed by the webhook, with no record of ours.
            2..6 if self.live && self.group && self.pods.iter().all(|pod| pod.armed && !pod.gone) => {
                self.patch(index, version, |pod| pod.has_record = false);
            }
            6..14 => self.start_controller(),
            _ => drop(self.patch(index, version, |_| {})),
        }
    }
}
