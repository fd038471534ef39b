//! Runs the real protocol against a model of Kueue under seeded schedules: lagging caches, lost and refused
//! requests, crashes, preemption, a controller that starts or restarts, a second importer, and an undo. Broken variants show that the model can kill.

use std::collections::VecDeque;

use fastrand::Rng;

use super::protocol::{self, Action, Admission, Custody, Eviction, Facts, Finish, Member, Seal, State};
use crate::model::step::Barrier;

const SCHEDULES: u64 = 12_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Variant {
    Real,
    NoFence,
    LabelFirst,
    CreateActive,
    NoPause,
    NoLook,
    NoRestart,
    NoJoin,
    NoSeal,
}

#[derive(Clone, Copy, PartialEq)]
struct Workload {
    uid: u32,
    version: u32,
    state: State,
    maker: u32,
    joined: Option<u32>,
    leaving: Option<u32>,
}

impl Workload {
    fn seen_by(self, run: u32) -> State {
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
struct Pod {
    version: u32,
    gone: bool,
    prepared: bool,
    armed: bool,
    marked: bool,
    seal: Option<u32>,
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
    /// An undo that races an import can take a member's role away again, and Kueue then works the same one out itself.
    roles_may_go: bool,
    /// A pod was deleted, or is armed and not counted.
    harmed: bool,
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
        self.annotate(read, |workload| change(&mut workload.state))
    }

    fn annotate(&mut self, read: Option<Workload>, change: impl FnOnce(&mut Workload)) -> bool {
        let Some(mut workload) = self.workload.filter(|_| self.workload == read) else { return false };
        change(&mut workload);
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
        // It finds the fences that are waiting, too.
        self.workload_watch.retain(|event| matches!(event, Event::Fence(_)));
        self.pod_watch.clear();
    }

    fn reconcile_pods(&mut self) {
        let present = || self.seen_pods.iter().filter(|pod| !pod.gone);
        let spared = self.seen_workload.is_some_and(|Workload { state, .. }| {
            let runs = state.admitted && state.eviction == Eviction::None && state.admission == Admission::AsPlanned;
            state.finish != Finish::No
                || (runs && state.pods_ready && (!self.group || self.roles_may_go || present().all(|pod| pod.prepared)))
        });
        let still_there = self.pods.iter().any(|pod| !pod.gone);
        self.harmed |= present().any(|pod| pod.armed) && still_there && !spared && !self.preempted;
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
            6..14 => self.start_controller(),
            _ => drop(self.patch(index, version, |_| {})),
        }
    }
}

fn member_of(action: Action) -> Option<usize> {
    use Action::{Arm, Disarm, Prepare, Restore, Seal, Unseal};
    if let Prepare(m) | Arm(m) | Disarm(m) | Restore(m) | Seal(m) | Unseal(m) = action { Some(m) } else { None }
}

/// The executor's part, as `execute::task` plays it.
#[derive(Default)]
struct Importer {
    run: u32,
    undoing: bool,
    /// What it believes, which it learns anew only at a barrier.
    live: bool,
    pods: Option<Vec<Pod>>,
    workload: Option<Option<Workload>>,
    waiting: Option<(Barrier, u32)>,
    passed: Option<Barrier>,
    passed_for: Option<(u32, Option<u32>)>,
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
            done: if self.undoing { !pod.marked && pod.seal.is_none() } else { pod.armed },
            seal: match pod.seal {
                None => Seal::None,
                mark if mark == workload.and_then(|workload| workload.leaving) => Seal::Current,
                Some(_) => Seal::Stale,
            },
        };
        let members: Vec<Member> = present.iter().map(|&index| member(pods[index])).collect();
        let facts = Facts {
            live: self.live,
            members: &members,
            workload: workload.map(|workload| match (variant, workload.seen_by(self.run)) {
                (Variant::NoRestart | Variant::CreateActive, state) => State { born_active: false, ..state },
                (Variant::NoJoin, state @ State { custody: Custody::Foreign, .. }) => {
                    State { custody: Custody::Sole, ..state }
                }
                (_, state) => state,
            }),
            unsealable: variant == Variant::NoSeal,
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

    fn write(
        &self,
        action: Action,
        world: &mut World,
        pods: &[Pod],
        present: &[usize],
        read: Option<Workload>,
    ) -> bool {
        let mark = read.and_then(|workload| workload.leaving);
        let mut patch = |member: usize, change: &dyn Fn(&mut Pod)| {
            world.patch(present[member], pods[present[member]].version, change)
        };
        match action {
            Action::Prepare(member) => patch(member, &|pod| (pod.prepared, pod.marked, pod.seal) = (true, true, None)),
            Action::Arm(member) => {
                patch(member, &|pod| *pod = Pod { prepared: true, marked: true, armed: true, seal: None, ..*pod })
            }
            Action::Disarm(member) => patch(member, &|pod| (pod.armed, pod.seal) = (false, mark.or(pod.seal))),
            Action::Restore(member) => {
                patch(member, &|pod| (pod.prepared, pod.marked, pod.seal) = (false, false, None))
            }
            Action::Seal(member) | Action::Unseal(member) => patch(member, &|pod| pod.seal = mark),
            Action::Join => {
                world.annotate(read, |workload| (workload.joined, workload.leaving) = (Some(self.run), None))
            }
            Action::Mark => world.annotate(read, |workload| workload.leaving = Some(workload.version)),
            Action::Create { active } if world.workload.is_none() => {
                let (admission, eviction, finish) = (Admission::None, Eviction::None, Finish::No);
                let state = State {
                    ours: true,
                    equivalent: true,
                    custody: Custody::Foreign,
                    active,
                    born_active: active,
                    admission,
                    admitted: false,
                    pods_ready: false,
                    eviction,
                    finish,
                    deleting: false,
                };
                let uid = world.next_serial();
                world.store(Some(Workload { uid, version: 0, state, maker: self.run, joined: None, leaving: None }));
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
    fn step(&mut self, world: &mut World, rng: &mut Rng, faults: u8, variant: Variant) {
        if self.ended.is_some() {
            return;
        }
        if let Some((barrier, serial)) = self.waiting {
            self.live |= world.live && barrier != Barrier::Pause && variant != Variant::NoLook;
            if barrier == Barrier::Pause || !self.live || world.fenced >= serial || variant == Variant::NoFence {
                // The wait after a fence outlasts the controller's lag. No wait is taken to outlast another run's trust in what it has read.
                if barrier == Barrier::CatchUp && variant != Variant::NoPause {
                    world.pod_watch.drain(..).next_back().into_iter().for_each(|pods| world.seen_pods = pods);
                }
                (self.waiting, self.passed) = (None, Some(barrier));
                self.pods.take_if(|_| barrier != Barrier::Fence || world.group);
                self.workload.take_if(|_| self.live || self.pods.is_none());
            }
            return;
        }
        let Some(pods) = self.pods.clone() else { return self.pods = Some(world.pods.clone()) };
        let Some(read) = self.workload else { return self.workload = Some(world.workload) };
        self.passed.take_if(|_| self.passed_for != read.map(|workload| (workload.uid, workload.leaving)));
        match self.decide(world, &pods, read, variant) {
            (action @ (Action::Done | Action::Stop), _) => self.ended = Some(action),
            (Action::GiveUp(_), _) => (self.failed, self.pods, self.workload) = (true, None, None),
            (Action::Wait(barrier), _) => {
                let serial = world.next_serial();
                world.workload_watch.push_back(Event::Fence(serial));
                (self.waiting, self.passed_for) =
                    (Some((barrier, serial)), read.map(|workload| (workload.uid, workload.leaving)));
            }
            (action, present) => {
                let on_pod = member_of(action).is_some();
                self.passed.take_if(|passed| !passed.outlasts(!on_pod, action == Action::Finish, self.touched));
                let faulty = rng.u8(..100) < faults;
                let applied = (!faulty || rng.bool()) && self.write(action, world, &pods, &present, read);
                self.touched |= on_pod && !matches!(action, Action::Seal(_) | Action::Unseal(_)) && (applied || faulty);
                if faulty && rng.u8(..4) == 0 && std::mem::replace(&mut self.failed, true) {
                    self.ended = Some(Action::Stop);
                }
                let is_withdrawn = world.workload.is_none_or(|workload| workload.state.finish == Finish::ByUs);
                world.harmed |= is_withdrawn && !world.preempted && world.pods.iter().any(|pod| pod.armed && !pod.gone);
                match (applied && !faulty, member_of(action)) {
                    (false, _) => (self.pods, self.workload) = (None, None),
                    (true, Some(m)) => {
                        self.pods.iter_mut().for_each(|pods| pods[present[m]] = world.pods[present[m]]);
                    }
                    (true, _) => self.workload = Some(world.workload),
                }
            }
        }
    }
}

/// Runs a first run, and in a rough race maybe a rival import, to their end.
/// The first crashes, and starts afresh, after `rough` of its steps.
fn race(world: &mut World, undoing: bool, rough: Option<u64>, rng: &mut Rng, variant: Variant) -> Option<Action> {
    let fresh = |world: &mut World, undoing| Importer {
        run: world.next_serial(),
        undoing,
        live: world.live,
        ..Importer::default()
    };
    let mut first = fresh(world, undoing);
    let mut rival = Importer { ended: (rough.is_none() || rng.bool()).then_some(Action::Done), ..fresh(world, false) };
    world.roles_may_go |= undoing && rival.ended.is_none();
    let (faults, lag, mut steps) = (if rough.is_some() { 10 } else { 0 }, rng.u8(2..9), 0);
    // The rival may set out late, and may stall for long between a read and its write.
    let (delay, pace) = (rng.u64(..20), rng.u8(1..8));
    for _ in 0..50_000 {
        match rng.u8(..20) {
            _ if first.ended.is_some() && rival.ended.is_some() => return first.ended,
            0 if rough.is_some() => world.weather(rng),
            turn if turn <= lag && world.live => world.controller(rng),
            _ if (steps >= delay || first.ended.is_some()) && rng.u8(..=pace) == 0 => {
                rival.step(world, rng, faults, variant)
            }
            _ => {
                first.step(world, rng, faults, variant);
                steps += 1;
                if rough == Some(steps) {
                    first = fresh(world, undoing);
                }
            }
        }
    }
    assert!(variant != Variant::Real, "the protocol did not end");
    None
}

/// Says whether a pod was harmed. With the real protocol it also asserts that calm runs finish the job.
fn harms(seed: u64, variant: Variant) -> bool {
    let mut rng = Rng::with_seed(seed);
    let size = [1, 1, 3][seed as usize % 3];
    let mut world =
        World { group: size > 1, pods: vec![Pod::default(); size], retention: rng.bool(), ..World::default() };
    if rng.bool() {
        world.start_controller();
    }
    let crash = Some(1 + seed / 3 % 40);
    race(&mut world, false, crash, &mut rng, variant);
    // An undo may come at any point of an import, or after its end.
    if rng.bool() {
        let ended = race(&mut world, false, None, &mut rng, variant);
        if variant == Variant::Real && !world.preempted && world.pods.iter().all(|pod| !pod.gone) {
            assert_eq!(ended, Some(Action::Done), "seed {seed}");
            assert!(
                world.pods.iter().all(|pod| pod.armed) && world.workload.is_some_and(|w| w.state.sound()),
                "seed {seed}"
            );
        }
    }
    race(&mut world, true, crash, &mut rng, variant);
    let ended = race(&mut world, true, None, &mut rng, variant);
    if !world.live {
        world.start_controller();
    }
    (0..50).for_each(|_| world.controller(&mut rng));
    if variant == Variant::Real {
        let is_clean = |pod: &Pod| pod.gone || !(pod.armed || pod.marked || pod.seal.is_some());
        assert_eq!(ended, Some(Action::Done), "seed {seed}");
        assert!(world.workload.is_none() && world.pods.iter().all(is_clean), "seed {seed}");
    }
    world.harmed
}

#[test]
fn no_schedule_harms_a_pod() {
    assert_eq!((0..SCHEDULES).find(|&seed| harms(seed, Variant::Real)), None);
}

#[test]
fn with_any_one_step_taken_away_some_schedule_does() {
    use Variant::*;
    for variant in [NoFence, LabelFirst, CreateActive, NoPause, NoLook, NoRestart, NoJoin, NoSeal] {
        assert!((0..SCHEDULES).any(|seed| harms(seed, variant)), "{variant:?}");
    }
}
