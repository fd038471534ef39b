//! The order of writes, as two pure functions of what was last seen.
//!
//! Kueue acts on a pod or an owner only once it is *armed*: the pod has the managed label, or the owner its queue's name.
//! So an import arms last, when the controller is known to have seen a sound Workload, and an undo disarms first.

use crate::scheduler::protocol::{Barrier, Observed};

/// A pod or an owner that still exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// A group's members all need their queue and role before the first is armed.
    pub prepared: bool,
    pub armed: bool,
    /// Nothing is left to write to it.
    pub done: bool,
    pub seal: Seal,
}

/// Whether a member has been written to since its Workload was marked as leaving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Seal {
    #[default]
    None,
    /// It was, for an earlier mark.
    Stale,
    Current,
}

/// Which runs have a hand in a Workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Custody {
    /// This run made it, and no other has shown itself.
    Sole,
    /// The same, for another run.
    Foreign,
    /// A run that did not make it has said that it may arm the unit.
    Shared,
    /// Some run is taking it out. `claimed` is whether this run had made or joined it before that.
    Leaving { claimed: bool },
}

/// The quota that a Workload holds, against the `Admission` that was planned for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reservation {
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

/// The admission checks on a Workload, against those that its queue had when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checks {
    Ready,
    /// Some of those are missing or Pending.
    Due,
    /// A controller has said no, or the queue has gained a check.
    Contested,
}

/// A Workload, reduced to what decides the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    /// An import made it, for this unit, queue and charge. No other is ever written to.
    pub ours: bool,
    pub equivalent: bool,
    pub custody: Custody,
    pub active: bool,
    /// It was active from the start, so a scheduler may have seen it waiting.
    pub born_active: bool,
    /// Until its admission, this is a sign that the controller has been through it.
    pub has_conditions: bool,
    pub reservation: Reservation,
    pub admitted: bool,
    pub pods_ready: bool,
    pub checks: Checks,
    pub eviction: Eviction,
    pub finish: Finish,
    pub deleting: bool,
}

impl State {
    fn ended_by_kueue(&self) -> bool {
        self.finish != Finish::ByUs
            && (self.eviction == Eviction::ByKueue || self.finish == Finish::ByKueue || self.deleting)
    }

    /// Whether some run may have seen it sound, and so be about to arm the unit.
    fn may_have_been_sound(&self) -> bool {
        self.reservation != Reservation::None || self.finish != Finish::No || self.eviction == Eviction::ByKueue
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
    /// Whether Kueue's controller may be running.
    pub live: bool,
    /// Whether admission checks apply to the unit.
    pub has_checks: bool,
    /// Whether the controller may have devices to look up for it.
    pub has_devices: bool,
    pub members: &'a [Member],
    pub workload: Option<State>,
    pub passed: Option<Barrier>,
    /// The unit is no longer what was checked.
    pub changed: bool,
    /// The unit has been given up, and only cleaning up is left.
    pub failed: bool,
    /// This run has written to a member.
    pub touched: bool,
    /// A mark or a seal could not be written, so only waiting keeps other runs out.
    pub unsealable: bool,
    /// That was for an outage, which may end at any moment and let another run's label in. Waiting is then not enough.
    pub cut_off: bool,
}

impl<'a> Facts<'a> {
    /// For a unit that is as it was checked.
    pub fn of(observed: &Observed, members: &'a [Member], workload: Option<State>) -> Self {
        let Observed { live, passed, touched, did_without, .. } = *observed;
        let (failed, cut_off) = (observed.failure.is_some(), observed.outage.is_some());
        Self {
            live,
            has_checks: false,
            has_devices: false,
            members,
            workload,
            passed,
            changed: false,
            failed,
            touched,
            unsealable: did_without,
            cut_off,
        }
    }

    /// A unit is given up only once.
    fn give_up(&self, why: Why) -> Action {
        if self.failed { Action::Stop } else { Action::GiveUp(why) }
    }

    fn first(&self, is_due: fn(&Member) -> bool) -> Option<usize> {
        self.members.iter().position(is_due)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Why {
    Changed,
    /// The Workload is not ours, or Kueue has ended it.
    Conflict,
    Mismatch,
    /// An admission check is not Ready, and not ours to make so.
    Checks,
    /// Another run is taking the Workload out.
    Leaving,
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
    /// Says on the Workload that this run may arm the unit, and takes any mark away.
    Join,
    /// Says on the Workload that it is leaving.
    Mark,
    Seal(usize),
    Unseal(usize),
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
    let is_armed = facts.members.iter().any(|member| member.armed);
    match facts.workload {
        None if is_armed => facts.give_up(Why::Conflict),
        None => begin(facts),
        Some(workload) if is_armed => complete(facts, &workload),
        Some(workload) if !workload.ours => facts.give_up(if facts.changed { Why::Changed } else { Why::Conflict }),
        Some(workload) if facts.failed || workload.finish == Finish::ByUs => take_out(facts, &workload),
        Some(workload) => make_sound(facts, workload),
    }
}

/// There is no Workload, and nothing is armed.
fn begin(facts: &Facts) -> Action {
    if facts.failed {
        let sealed = facts.first(|member| member.seal != Seal::None).filter(|_| !facts.unsealable);
        return sealed.map_or(Action::Stop, Action::Unseal);
    }
    if facts.changed {
        return Action::GiveUp(Why::Changed);
    }
    Action::Create { active: is_made_active(facts.live, facts.has_checks) }
}

/// An active Workload is queued at once, and the scheduler's write would race ours. One that a killed run leaves would
/// be given quota by a controller that starts later, and its checks would then be run.
pub fn is_made_active(live: bool, has_checks: bool) -> bool {
    !live && !has_checks
}

/// Our Workload exists, and nothing is armed. Once it is sound, the arming begins.
fn make_sound(facts: &Facts, workload: State) -> Action {
    match workload {
        _ if facts.changed => Action::GiveUp(Why::Changed),
        _ if workload.ended_by_kueue() => Action::GiveUp(Why::Conflict),
        State { equivalent: false, .. } => Action::GiveUp(Why::Mismatch),
        // Made while no controller ran. A scheduler that has started since may have queued it, and its "does not fit"
        // is written with no precondition, so it could still erase our admission. Start again.
        State { reservation: Reservation::ByScheduler, .. } => take_out(facts, &workload),
        State { born_active: true, .. } | State { reservation: Reservation::None, active: true, .. } if facts.live => {
            take_out(facts, &workload)
        }
        State { checks: Checks::Contested, .. } => Action::GiveUp(Why::Checks),
        State { active: false, admitted: false, .. } => {
            await_devices(facts, &workload).unwrap_or(Action::Admit { held: true })
        }
        State { active: false, .. } => Action::Activate,
        State { admitted: false, .. } | State { pods_ready: false, .. } | State { eviction: Eviction::Held, .. } => {
            Action::Admit { held: false }
        }
        // The check's controller may have acted by now, and would overrule another Ready.
        State { checks: Checks::Due, .. } => Action::GiveUp(Why::Checks),
        _ => arm(facts, &workload),
    }
}

/// The controller looks up the devices of a Workload that waits, which is slow the first time, and then puts the copy that it
/// began with into its books (`handleDRA`). That would erase an admission made meanwhile, so it has to finish first.
fn await_devices(facts: &Facts, workload: &State) -> Option<Action> {
    match facts.passed {
        _ if !facts.live || !facts.has_devices => None,
        None => Some(Action::Wait(Barrier::Fence)),
        Some(Barrier::Fence) if !workload.has_conditions => Some(Action::Wait(Barrier::CatchUp)),
        Some(_) => None,
    }
}

/// Something is armed. From here on the Workload's spec and status are never touched: any step back would delete the pods.
fn complete(facts: &Facts, workload: &State) -> Action {
    if !workload.ours || !workload.sound() {
        facts.give_up(Why::Conflict)
    } else if facts.members.iter().all(|member| member.done) {
        Action::Done
    } else if facts.failed {
        Action::Stop
    } else {
        arm(facts, workload)
    }
}

fn arm(facts: &Facts, workload: &State) -> Action {
    match workload.custody {
        // Its maker may take it out without a word for as long as it knows of nobody else.
        Custody::Foreign | Custody::Leaving { claimed: false } => return Action::Join,
        Custody::Leaving { claimed: true } => return Action::GiveUp(Why::Leaving),
        Custody::Sole | Custody::Shared => {}
    }
    // The controller reads pods and Workloads from separate caches, and must not see the label first.
    // With no controller, the fence only makes sure that there still is none: one that starts later reads both afresh.
    if facts.passed != Some(Barrier::Fence) {
        return Action::Wait(Barrier::Fence);
    }
    let unprepared = facts.first(|member| !member.prepared).map(Action::Prepare);
    unprepared.or(facts.first(|member| !member.done).map(Action::Arm)).unwrap_or(Action::Done)
}

/// Makes sure that no other run arms the unit from now on. `None` once that is so, or if the writes for it are refused.
///
/// A run arms a member only at the version that it read before it last saw the Workload unmarked. So the Workload is
/// marked first, and then each member is written to: a label that is on its way now conflicts, and its run reads again.
fn shut_out(facts: &Facts, workload: &State) -> Option<Action> {
    match workload.custody {
        _ if facts.unsealable || !workload.may_have_been_sound() => None,
        Custody::Leaving { .. } => facts.first(|member| member.seal != Seal::Current).map(Action::Seal),
        _ => Some(Action::Mark),
    }
}

/// Waits until the controller has had its chance to see the members as they are now. `None` once it has.
fn catch_up(facts: &Facts) -> Option<Action> {
    match facts.passed {
        Some(Barrier::CatchUp) => None,
        _ if facts.live => Some(Action::Wait(Barrier::CatchUp)),
        Some(Barrier::Fence) => None,
        _ => Some(Action::Wait(Barrier::Fence)),
    }
}

/// Removes our Workload from a unit that an import will not arm after all.
fn take_out(facts: &Facts, workload: &State) -> Action {
    if workload.deleting {
        return facts.give_up(Why::Conflict);
    }
    if facts.members.is_empty() || !workload.may_have_been_sound() {
        return Action::Delete;
    }
    if facts.cut_off {
        return Action::Stop;
    }
    // Another run, or a write of our own that got no answer, may arm the unit yet. An undo may have just disarmed it.
    if workload.custody != Custody::Sole || facts.touched {
        let unfinished = || catch_up(facts).filter(|_| workload.finish == Finish::No);
        if let Some(action) = shut_out(facts, workload).or_else(unfinished) {
            return action;
        }
    }
    // The first release knows nothing of marks. For its sake the Workload stays a while as a finished one, which
    // frees its quota and stops nothing even if the pod is armed after all.
    match workload.finish {
        Finish::No => Action::Finish,
        _ if facts.passed == Some(Barrier::Pause) => Action::Delete,
        _ => Action::Wait(Barrier::Pause),
    }
}

/// Here a member is `done` when it carries nothing of ours any more.
pub fn undo(facts: &Facts) -> Action {
    match (facts.first(|member| member.armed), facts.workload.filter(|workload| workload.ours)) {
        (Some(_), _) | (_, Some(_)) if facts.failed => Action::Stop,
        // With the mark in place first, the write that disarms a member seals it too.
        (Some(_), Some(workload)) if shut_out(facts, &workload) == Some(Action::Mark) => Action::Mark,
        (Some(member), _) => Action::Disarm(member),
        (None, Some(workload)) => release(facts, &workload),
        (None, None) => facts.first(|member| !member.done).map_or(Action::Done, Action::Restore),
    }
}

/// Removes our Workload from a unit that has been disarmed, or was never armed.
fn release(facts: &Facts, workload: &State) -> Action {
    if facts.members.is_empty() {
        return Action::Delete;
    }
    // The members are disarmed all the same, since that is what saves them from a Workload that is not sound.
    if facts.cut_off {
        return Action::Stop;
    }
    if let Some(action) = shut_out(facts, workload) {
        return action;
    }
    // The controller's view of the pods may lag, and it ignores a pod that is not armed, so it never says that it has caught up.
    let may_seem_armed = facts.touched || facts.members.iter().any(|member| !member.done);
    let lagging = catch_up(facts).filter(|_| may_seem_armed);
    // What this run did not disarm, an import of the first release may be about to arm.
    let may_be_armed_soon = !facts.touched && (workload.admitted || workload.finish == Finish::ByUs);
    match (workload.finish, lagging) {
        // Kueue's retention policy may delete a finished Workload at once, so even finishing has to wait.
        (Finish::No, Some(wait)) => wait,
        (Finish::No, None) if may_be_armed_soon || (facts.live && may_seem_armed) => Action::Finish,
        (_, Some(wait)) if facts.live || !may_be_armed_soon => wait,
        _ if may_be_armed_soon && !matches!(facts.passed, Some(Barrier::Pause | Barrier::CatchUp)) => {
            Action::Wait(Barrier::Pause)
        }
        _ => Action::Delete,
    }
}
