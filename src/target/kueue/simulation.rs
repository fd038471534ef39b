//! Runs the real protocol against a model of Kueue under seeded schedules: lagging caches, lost and refused
//! requests, crashes, preemption, and a second importer. Broken variants show that the model can kill.

use std::collections::VecDeque;

use fastrand::Rng;

use super::protocol::{self, Action, Admission, Eviction, Facts, Finish, Member, State};
use crate::model::step::Barrier;

const SCHEDULES: u64 = 12_000;

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Real,
    NoFence,
    LabelFirst,
    CreateActive,
    NoPause,
}

#[derive(Clone, Copy, PartialEq)]
struct Workload {
    uid: u32,
    version: u32,
    state: State,
}

/// A pod, or a Job: to the protocol and to Kueue's reconciler they are alike.
#[derive(Clone, Copy, Default)]
struct Pod {
    version: u32,
    gone: bool,
    prepared: bool,
    armed: bool,
    marked: bool,
}

enum Event {
    Workload(Option<Workload>),
    Fence(u32),
}

#[derive(Default)]
struct World {
    live: bool,
    group: bool,
    serial: u32,
    pods: Vec<Pod>,
    workload: Option<Workload>,
    /// The controller's two watches, and what it has seen of each.
    pod_watch: VecDeque<Vec<Pod>>,
    workload_watch: VecDeque<Event>,
    seen_pods: Vec<Pod>,
    seen_workload: Option<Workload>,
    fenced: u32,
    /// The Workload that the scheduler has taken from its queue.
    scheduling: Option<u32>,
    /// A preempted pod's end is Kueue's decision, not a fault of the import.
    preempted: bool,
    retention: bool,
    killed: bool,
}

impl World {
    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn store(&mut self, workload: Option<Workload>) {
        let version = self.next_serial();
        self.workload = workload.map(|workload| Workload { version, ..workload });
        self.workload_watch.push_back(Event::Workload(self.workload));
    }

    /// A write with preconditions: `false` is a conflict.
    fn update(&mut self, read: Option<Workload>, change: impl FnOnce(&mut State)) -> bool {
        let Some(mut workload) = self.workload.filter(|_| self.workload == read) else { return false };
        change(&mut workload.state);
        self.store(Some(workload));
        true
    }

    fn patch(&mut self, index: usize, version: u32, change: impl FnOnce(&mut Pod)) -> bool {
        let current = self.pods[index].version == version && !self.pods[index].gone;
        if current {
            change(&mut self.pods[index]);
            self.pods[index].version += 1;
            self.pod_watch.push_back(self.pods.clone());
        }
        current
    }

    fn start_controller(&mut self) {
        (self.live, self.seen_pods, self.seen_workload) = (true, self.pods.clone(), self.workload);
        (self.pod_watch, self.workload_watch) = Default::default();
    }

    fn reconcile_pods(&mut self) {
        let present = || self.seen_pods.iter().filter(|pod| !pod.gone);
        let spared = self.seen_workload.is_some_and(|Workload { state, .. }| {
            let runs = state.admitted && state.eviction == Eviction::None && state.admission == Admission::AsPlanned;
            state.finish != Finish::No
                || (runs && state.pods_ready && (!self.group || present().all(|pod| pod.prepared)))
        });
        let still_there = self.pods.iter().any(|pod| !pod.gone);
        self.killed |= present().any(|pod| pod.armed) && still_there && !spared && !self.preempted;
    }

    fn controller(&mut self, rng: &mut Rng) {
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
            (4, Some(State { active: true, admission: Admission::None, .. })) => self.scheduling = seen.map(|w| w.uid),
            // A retention policy of zero, at its quickest, for what an undo has finished.
            (6, None) if self.retention && seen.is_some() && seen == self.workload => self.store(None),
            // "Does not fit" is written with no resourceVersion, so it erases whatever came in between.
            (5, _) if self.scheduling.take() == Some(self.workload.map_or(0, |w| w.uid)) => {
                let (admission, read) =
                    if rng.bool() { (Admission::None, self.workload) } else { (Admission::ByScheduler, seen) };
                let unreserved = read.is_some_and(|read| read.state.admission == Admission::None);
                if admission == Admission::None || unreserved {
                    self.update(read, |state| {
                        (state.admission, state.admitted) = (admission, admission != Admission::None)
                    });
                }
            }
            _ => {}
        }
        self.reconcile_pods();
    }

    /// What happens in a cluster whatever an importer does.
    fn weather(&mut self, rng: &mut Rng) {
        let (index, workload) = (rng.usize(..self.pods.len()), self.workload);
        let version = self.pods[index].version;
        match rng.u8(..40) {
            0 => drop(self.patch(index, version, |pod| pod.gone = true)),
            1 if self.live && workload.is_some_and(|w| w.state.sound()) => {
                self.preempted |= self.update(workload, |state| state.eviction = Eviction::ByKueue);
            }
            // A replacement member comes armed by the webhook, with no record of ours.
            2..6 if self.live && self.group && self.pods.iter().all(|pod| pod.armed && !pod.gone) => {
                self.patch(index, version, |pod| pod.marked = false);
            }
            _ => drop(self.patch(index, version, |_| {})),
        }
    }
}

/// The executor's part, as `execute::task` plays it.
#[derive(Default)]
struct Importer {
    undoing: bool,
    pods: Option<Vec<Pod>>,
    workload: Option<Option<Workload>>,
    waiting: Option<(Barrier, u32)>,
    passed: Option<Barrier>,
    passed_for: Option<u32>,
    failed: bool,
    touched: bool,
    ended: Option<Action>,
}

impl Importer {
    fn decide(
        &self,
        world: &World,
        pods: &[Pod],
        workload: Option<Workload>,
        variant: Variant,
    ) -> (Action, Vec<usize>) {
        let present: Vec<usize> = (0..pods.len()).filter(|&index| !pods[index].gone).collect();
        let member = |pod: Pod| Member {
            prepared: pod.prepared || !world.group,
            armed: pod.armed,
            done: if self.undoing { !pod.marked } else { pod.armed },
        };
        let members: Vec<Member> = present.iter().map(|&index| member(pods[index])).collect();
        let facts = Facts {
            live: world.live,
            members: &members,
            workload: workload.map(|workload| workload.state),
            passed: self.passed,
            changed: present.len() < pods.len(),
            failed: self.failed,
            touched: self.touched,
        };
        let action = if self.undoing { protocol::undo(&facts) } else { protocol::import(&facts) };
        let action = match (variant, action) {
            (Variant::LabelFirst, Action::Create { .. }) => Action::Arm(0),
            (Variant::CreateActive, Action::Create { .. }) => Action::Create { active: true },
            (Variant::CreateActive, Action::Delete) if !self.failed && !self.undoing => Action::Admit { held: false },
            _ => action,
        };
        (action, present)
    }

    fn write(action: Action, world: &mut World, pods: &[Pod], present: &[usize], read: Option<Workload>) -> bool {
        let mut patch =
            |member: usize, change: fn(&mut Pod)| world.patch(present[member], pods[present[member]].version, change);
        match action {
            Action::Prepare(member) => patch(member, |pod| (pod.prepared, pod.marked) = (true, true)),
            Action::Arm(member) => patch(member, |pod| (pod.prepared, pod.marked, pod.armed) = (true, true, true)),
            Action::Disarm(member) => patch(member, |pod| pod.armed = false),
            Action::Restore(member) => patch(member, |pod| (pod.prepared, pod.marked) = (false, false)),
            Action::Create { active } if world.workload.is_none() => {
                let (admission, eviction, finish) = (Admission::None, Eviction::None, Finish::No);
                let state = State {
                    ours: true,
                    equivalent: true,
                    active,
                    admission,
                    admitted: false,
                    pods_ready: false,
                    eviction,
                    finish,
                    deleting: false,
                };
                let uid = world.next_serial();
                world.store(Some(Workload { uid, version: 0, state }));
                true
            }
            Action::Admit { held } => world.update(read, |state| {
                (state.admission, state.admitted, state.pods_ready) = (Admission::AsPlanned, true, true);
                state.eviction = if held { Eviction::Held } else { Eviction::None };
            }),
            Action::Activate => world.update(read, |state| state.active = true),
            Action::Finish => world.update(read, |state| state.finish = Finish::ByUs),
            Action::Delete if read.is_some() && world.workload == read => {
                world.store(None);
                true
            }
            _ => false,
        }
    }

    /// One request, or one look at a barrier. `faults` is how many requests in a hundred go wrong.
    fn step(&mut self, world: &mut World, other: &mut Self, rng: &mut Rng, faults: u8, variant: Variant) {
        if self.ended.is_some() {
            return;
        }
        if let Some((barrier, serial)) = self.waiting {
            // A pause outlasts the controller's lag, and any other importer's trust in what it has read.
            if barrier == Barrier::Pause && variant != Variant::NoPause {
                world.pod_watch.drain(..).next_back().into_iter().for_each(|pods| world.seen_pods = pods);
                other.workload = None;
            }
            if barrier == Barrier::Pause || world.fenced >= serial || variant == Variant::NoFence {
                (self.waiting, self.passed, self.workload) = (None, Some(barrier), None);
                self.pods.take_if(|_| barrier == Barrier::Pause || world.group);
            }
            return;
        }
        let Some(pods) = self.pods.clone() else { return self.pods = Some(world.pods.clone()) };
        let Some(read) = self.workload else { return self.workload = Some(world.workload) };
        self.passed.take_if(|_| self.passed_for != read.map(|workload| workload.uid));
        match self.decide(world, &pods, read, variant) {
            (action @ (Action::Done | Action::Stop), _) => self.ended = Some(action),
            (Action::GiveUp(_), _) => (self.failed, self.pods, self.workload) = (true, None, None),
            (Action::Wait(barrier), _) => {
                let serial = world.next_serial();
                world.workload_watch.push_back(Event::Fence(serial));
                (self.waiting, self.passed_for) = (Some((barrier, serial)), read.map(|workload| workload.uid));
            }
            (action, present) => {
                let on_pod =
                    matches!(action, Action::Prepare(_) | Action::Arm(_) | Action::Disarm(_) | Action::Restore(_));
                self.passed.take_if(|passed| !passed.outlasts(!on_pod, action == Action::Finish, self.touched));
                let faulty = rng.u8(..100) < faults;
                let applied = (!faulty || rng.bool()) && Self::write(action, world, &pods, &present, read);
                self.touched |= on_pod && (applied || faulty);
                if faulty && rng.u8(..4) == 0 && std::mem::replace(&mut self.failed, true) {
                    self.ended = Some(Action::Stop);
                }
                match (applied && !faulty, action) {
                    (false, _) => (self.pods, self.workload) = (None, None),
                    (true, Action::Prepare(m) | Action::Arm(m) | Action::Disarm(m) | Action::Restore(m)) => {
                        self.pods.iter_mut().for_each(|pods| pods[present[m]] = world.pods[present[m]]);
                    }
                    (true, _) => self.workload = Some(world.workload),
                }
            }
        }
    }
}

/// Runs up to two importers to their end. The first crashes, and starts afresh, after `crash` of its steps.
fn race(world: &mut World, undoing: bool, rough: Option<u64>, rng: &mut Rng, variant: Variant) -> Option<Action> {
    let fresh = || Importer { undoing, ..Importer::default() };
    let (mut first, mut second) =
        (fresh(), Importer { ended: (undoing || rough.is_none() || rng.bool()).then_some(Action::Done), ..fresh() });
    let (faults, lag, mut steps) = (if rough.is_some() { 10 } else { 0 }, rng.u8(2..9), 0);
    for _ in 0..20_000 {
        match rng.u8(..20) {
            _ if first.ended.is_some() && second.ended.is_some() => return first.ended,
            0 if rough.is_some() => world.weather(rng),
            turn if turn <= lag && world.live => world.controller(rng),
            _ if rng.bool() => second.step(world, &mut first, rng, faults, variant),
            _ => {
                first.step(world, &mut second, rng, faults, variant);
                steps += 1;
                if rough == Some(steps) {
                    first = fresh();
                    // The controller may come up between two runs, and find whatever the first has left.
                    if !world.live && second.ended.is_some() && rng.bool() {
                        world.start_controller();
                    }
                }
            }
        }
    }
    panic!("the protocol did not end");
}

/// Says whether a pod was killed. With the real protocol it also asserts that calm runs finish the job.
fn kills(seed: u64, variant: Variant) -> bool {
    let mut rng = Rng::with_seed(seed);
    let size = [1, 1, 3][seed as usize % 3];
    let mut world = World { group: size > 1, pods: vec![Pod::default(); size], ..World::default() };
    if rng.u8(..4) > 0 {
        world.start_controller();
    }
    let crash = Some(1 + seed / 3 % 40);
    race(&mut world, false, crash, &mut rng, variant);
    let untroubled =
        |world: &World| variant == Variant::Real && !world.preempted && world.pods.iter().all(|pod| !pod.gone);
    let ended = race(&mut world, false, None, &mut rng, variant);
    // Two importers can cross so that one finishes the Workload as the other arms the pod: alive, uncounted and reported.
    let crossed = world.workload.is_some_and(|w| w.state.finish == Finish::ByUs) && ended == Some(Action::Stop);
    if untroubled(&world) && !crossed {
        assert_eq!(ended, Some(Action::Done), "seed {seed}");
        assert!(
            world.pods.iter().all(|pod| pod.armed) && world.workload.is_some_and(|w| w.state.sound()),
            "seed {seed}"
        );
    }
    if !world.live {
        world.start_controller();
    }
    (0..50).for_each(|_| world.controller(&mut rng));

    world.retention = !crossed && rng.bool();
    race(&mut world, true, crash, &mut rng, variant);
    let ended = race(&mut world, true, None, &mut rng, variant);
    (0..50).for_each(|_| world.controller(&mut rng));
    if variant == Variant::Real {
        assert_eq!(ended, Some(Action::Done), "seed {seed}");
        assert!(
            world.workload.is_none() && world.pods.iter().all(|pod| pod.gone || !(pod.armed || pod.marked)),
            "seed {seed}"
        );
    }
    world.killed
}

#[test]
fn no_schedule_kills_a_pod() {
    assert_eq!((0..SCHEDULES).find(|&seed| kills(seed, Variant::Real)), None);
}

#[test]
fn without_the_fence_pods_die() {
    assert!((0..SCHEDULES).any(|seed| kills(seed, Variant::NoFence)));
}

#[test]
fn with_the_label_first_pods_die() {
    assert!((0..SCHEDULES).any(|seed| kills(seed, Variant::LabelFirst)));
}

#[test]
fn with_an_active_create_pods_die() {
    assert!((0..SCHEDULES).any(|seed| kills(seed, Variant::CreateActive)));
}

#[test]
fn without_the_pause_undo_kills_pods() {
    assert!((0..SCHEDULES).any(|seed| kills(seed, Variant::NoPause)));
}
