//! The order of writes, as two pure functions of what was last seen.
//!
//! Kueue acts on a pod or Job only once it is *armed*: the pod has the managed label, or the Job its queue's name.
//! So an import arms last, when the controller is known to have seen a sound Workload, and an undo disarms first.

use crate::model::step::Barrier;

/// A pod or Job that still exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// A group's members all need their queue and role before the first is armed.
    pub prepared: bool,
    pub armed: bool,
    /// Nothing is left to write to it.
    pub done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    None,
    AsPlanned,
    /// Kueue's scheduler got there first, and chose differently.
    ByScheduler,
    ByAnotherPlan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    None,
    /// The eviction that goes with being inactive, which is how an import keeps the scheduler away.
    Held,
    ByKueue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    No,
    ByUs,
    ByKueue,
}

/// A Workload, reduced to what decides the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    /// An import made it, for this unit, queue and charge. No other is ever written to.
    pub ours: bool,
    pub equivalent: bool,
    pub active: bool,
    pub admission: Admission,
    pub admitted: bool,
    pub pods_ready: bool,
    pub eviction: Eviction,
    pub finish: Finish,
    pub deleting: bool,
}

impl State {
    fn ended_by_kueue(&self) -> bool {
        self.finish != Finish::ByUs
            && (self.eviction == Eviction::ByKueue || self.finish == Finish::ByKueue || self.deleting)
    }

    /// Whether an import can carry on from here.
    pub fn resumable(&self) -> bool {
        self.ours && !self.ended_by_kueue()
    }

    /// Whether armed work runs, and is counted, under it.
    pub fn sound(&self) -> bool {
        let standing = self.eviction == Eviction::None && self.finish == Finish::No && !self.deleting;
        standing && self.equivalent && self.active && self.admitted
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    /// Whether Kueue's controller is running.
    pub live: bool,
    pub members: &'a [Member],
    pub workload: Option<State>,
    pub passed: Option<Barrier>,
    /// The unit is no longer what was checked.
    pub changed: bool,
    /// The unit has been given up, and only cleaning up is left.
    pub failed: bool,
    /// This run has written to a member.
    pub touched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    Changed,
    /// The Workload is not ours, or Kueue has ended it.
    Conflict,
    Mismatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Create {
        active: bool,
    },
    Admit {
        held: bool,
    },
    Activate,
    Prepare(usize),
    Arm(usize),
    Disarm(usize),
    Restore(usize),
    Finish,
    Delete,
    Wait(Barrier),
    GiveUp(Why),
    /// Ends with the failure that is on record.
    Stop,
    Done,
}

pub fn import(facts: &Facts) -> Action {
    let give_up = |why| if facts.failed { Action::Stop } else { Action::GiveUp(why) };
    let armed = facts.members.iter().any(|member| member.armed);
    let Some(workload) = facts.workload else {
        return match () {
            () if armed => give_up(Why::Conflict),
            () if facts.failed || facts.changed => give_up(Why::Changed),
            // An active Workload is queued at once, and the scheduler's write would race ours.
            () => Action::Create { active: !facts.live },
        };
    };
    if armed {
        // From here on the Workload is never touched: any step back would delete the pods.
        return match () {
            () if !workload.ours || !workload.sound() => give_up(Why::Conflict),
            () if facts.members.iter().all(|member| member.done) => Action::Done,
            () if facts.failed => Action::Stop,
            () => arm(facts),
        };
    }
    if !workload.ours {
        return give_up(if facts.changed { Why::Changed } else { Why::Conflict });
    }
    if facts.failed || workload.finish == Finish::ByUs {
        return take_out(facts, &workload);
    }
    match workload {
        _ if facts.changed => Action::GiveUp(Why::Changed),
        _ if workload.ended_by_kueue() => Action::GiveUp(Why::Conflict),
        State { equivalent: false, .. } => Action::GiveUp(Why::Mismatch),
        // Made while no controller ran, and within the scheduler's reach now: start again.
        State { admission: Admission::ByScheduler, .. } => take_out(facts, &workload),
        State { admission: Admission::None, active: true, .. } if facts.live => take_out(facts, &workload),
        State { active: false, admitted: false, .. } => Action::Admit { held: true },
        State { active: false, .. } => Action::Activate,
        State { admitted: false, .. } | State { pods_ready: false, .. } | State { eviction: Eviction::Held, .. } => {
            Action::Admit { held: false }
        }
        _ => arm(facts),
    }
}

fn arm(facts: &Facts) -> Action {
    // The controller reads pods and Workloads from separate caches, and must not see the label first.
    if facts.live && facts.passed != Some(Barrier::Fence) {
        return Action::Wait(Barrier::Fence);
    }
    let first = |due: fn(&Member) -> bool| facts.members.iter().position(due);
    first(|member| !member.prepared)
        .map(Action::Prepare)
        .or(first(|member| !member.done).map(Action::Arm))
        .unwrap_or(Action::Done)
}

/// Removes our Workload from a unit that is not armed, minding that another importer may be about to arm it.
fn take_out(facts: &Facts, workload: &State) -> Action {
    let paused = facts.passed == Some(Barrier::Pause);
    match workload.finish {
        _ if workload.deleting => {
            if facts.failed {
                Action::Stop
            } else {
                Action::GiveUp(Why::Conflict)
            }
        }
        _ if facts.members.is_empty() => Action::Delete,
        Finish::No if workload.admission == Admission::None && workload.eviction != Eviction::ByKueue => Action::Delete,
        // A finished Workload frees its quota, and stops nothing even if the pod is armed after all.
        Finish::No => Action::Finish,
        _ if paused => Action::Delete,
        _ => Action::Wait(Barrier::Pause),
    }
}

/// Here a member is `done` when it carries nothing of ours any more.
pub fn undo(facts: &Facts) -> Action {
    let first = |due: fn(&Member) -> bool| facts.members.iter().position(due);
    match (first(|member| member.armed), facts.workload.filter(|workload| workload.ours)) {
        (Some(_), _) | (_, Some(_)) if facts.failed => Action::Stop,
        (Some(member), _) => Action::Disarm(member),
        (None, Some(workload)) => release(facts, &workload),
        (None, None) => first(|member| !member.done).map_or(Action::Done, Action::Restore),
    }
}

/// Removes our Workload from a unit that has been disarmed, or was never armed.
fn release(facts: &Facts, workload: &State) -> Action {
    let paused = facts.passed == Some(Barrier::Pause);
    // The controller's view of the pods may lag, and it never says when it has caught up.
    let may_seem_armed = facts.live && (facts.touched || facts.members.iter().any(|member| !member.done));
    // What this run did not disarm, a running import may be about to arm.
    let may_be_armed_soon = !facts.touched && (workload.admitted || workload.finish == Finish::ByUs);
    match workload.finish {
        _ if facts.members.is_empty() || !(may_seem_armed || may_be_armed_soon) => Action::Delete,
        // Kueue's retention policy may delete a finished Workload at once, so even finishing has to wait.
        Finish::No if paused || !may_seem_armed => Action::Finish,
        _ if paused => Action::Delete,
        _ => Action::Wait(Barrier::Pause),
    }
}
