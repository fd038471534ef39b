//! One run of an import or an undo, a request at a time, with any one safety step taken away.

use fastrand::Rng;

use super::world::{Event, Pod, Workload, World};
use crate::kueue::protocol::order::{
    Action, Custody, Eviction, Facts, Finish, Member, Reservation, Seal, State, {self},
};
use crate::scheduler::protocol::Barrier;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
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

fn member_of(action: Action) -> Option<usize> {
    use Action::{Arm, Disarm, Prepare, Restore, Seal, Unseal};
    if let Prepare(m) | Arm(m) | Disarm(m) | Restore(m) | Seal(m) | Unseal(m) = action { Some(m) } else { None }
}

/// The executor's part, as `execute::task` plays it.
#[derive(Default)]
pub struct Importer {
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
    pub ended: Option<Action>,
}

impl Importer {
    pub fn new(world: &mut World, undoing: bool) -> Self {
        Self { run: world.next_serial(), undoing, live: world.live, ..Self::default() }
    }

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
            done: if self.undoing { !pod.has_record && pod.seal.is_none() } else { pod.armed },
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
        let action = if self.undoing { order::undo(&facts) } else { order::import(&facts) };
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
            Action::Prepare(member) => {
                patch(member, &|pod| (pod.prepared, pod.has_record, pod.seal) = (true, true, None))
            }
            Action::Arm(member) => {
                patch(member, &|pod| *pod = Pod { prepared: true, has_record: true, armed: true, seal: None, ..*pod })
            }
            Action::Disarm(member) => patch(member, &|pod| (pod.armed, pod.seal) = (false, mark.or(pod.seal))),
            Action::Restore(member) => {
                patch(member, &|pod| (pod.prepared, pod.has_record, pod.seal) = (false, false, None))
            }
            Action::Seal(member) | Action::Unseal(member) => patch(member, &|pod| pod.seal = mark),
            Action::Join => {
                world.annotate(read, |workload| (workload.joined, workload.leaving) = (Some(self.run), None))
            }
            Action::Mark => world.annotate(read, |workload| workload.leaving = Some(workload.version)),
            Action::Create { active } if world.workload.is_none() => {
                let (reservation, eviction, finish) = (Reservation::None, Eviction::None, Finish::No);
                let state = State {
                    ours: true,
                    equivalent: true,
                    custody: Custody::Foreign,
                    active,
                    born_active: active,
                    reservation,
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
                (state.reservation, state.admitted, state.pods_ready) = (Reservation::AsPlanned, true, true);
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
    pub fn step(&mut self, world: &mut World, rng: &mut Rng, faults: u8, variant: Variant) {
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
