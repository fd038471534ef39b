//! The safety steps, and how each is taken away from outside: by misleading the real protocol, or overruling it.

use std::sync::Mutex;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::objects::is_bridge;
use super::rules::Hashing;
use super::schedule::{Command, Install, LONGEST_LAG, Mishap, Obstacle, Schedule, Weather, Work};
use crate::k8s::resource::Key;
use crate::k8s::write::{Verb, Write};
use crate::scheduler::need::Need;
use crate::scheduler::presence::Outlook;
use crate::scheduler::protocol::{Barrier, Controller, Holder, Locator, Observed, Protocol, Step, Subject};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Safeguard {
    /// The Workload comes before the label.
    LabelLast,
    /// Under a running controller, the Workload is created inactive.
    CreateInactive,
    /// The label waits until a fence has been answered.
    Fence,
    /// The Workload is read again after the fence.
    ReadAgain,
    /// The signs of a controller are read again before the label.
    SecondLook,
    /// A Workload that was born active is replaced once a controller has turned up.
    Restart,
    /// The stored Workload is compared with the work.
    Equivalence,
    /// Only a Workload that an import made for this work is used.
    Ownership,
    /// A patch names the version that it was decided on.
    Preconditions,
    /// Every member of a group gets its role before the first is armed.
    Prepare,
    /// An import says so before it uses another run's Workload.
    Join,
    /// A Workload and its work are marked before it is taken out.
    Seal,
    /// An undo takes the label away before the Workload.
    DisarmFirst,
    /// An undo gives Kueue time to see that the label has gone.
    Pause,
    /// A move holds its new quota before it gives up the old.
    Bridge,
}

impl Safeguard {
    /// Whether the schedule has what this step guards against. This only saves the time of playing the others.
    pub fn is_tested_by(self, Schedule { setting, acts, .. }: &Schedule) -> bool {
        // Under a running controller, an import's fifth write is its fence and its seventh is the label.
        let import = &acts[0];
        let comes = |wanted, cues: std::ops::Range<u32>| {
            import.mishaps.iter().any(|(cue, mishap)| *mishap == wanted && cues.contains(cue))
        };
        let rival = |command| {
            import.mishaps.iter().find_map(|&(cue, mishap)| match mishap {
                Mishap::Rival(run) if run.command == command => Some((cue, run.weather)),
                _ => None,
            })
        };
        let (runs, weather) = (setting.install == Install::Running, import.run.weather);
        let starts_late = setting.install == Install::NeverRan && comes(Mishap::Start, 0..2);
        let is_slow = |lag, other| lag == LONGEST_LAG && other < lag;
        match self {
            Self::LabelLast | Self::DisarmFirst => runs,
            Self::CreateInactive => runs && is_slow(setting.scheduler_lag, setting.workload_lag),
            Self::Fence => runs && is_slow(setting.workload_lag, setting.work_lag),
            Self::ReadAgain => runs && comes(Mishap::Preemption, 5..6),
            Self::SecondLook => starts_late && is_slow(setting.workload_lag, setting.work_lag),
            Self::Restart => starts_late && is_slow(setting.scheduler_lag, setting.workload_lag),
            Self::Equivalence => setting.obstacle == Some(Obstacle::OldCrd),
            Self::Ownership => setting.obstacle == Some(Obstacle::Namesake),
            Self::Preconditions => runs && weather.labels_stall && comes(Mishap::Replacement, 6..8),
            Self::Prepare => runs && setting.work == Work::Group && setting.hashing == Hashing::Otherwise,
            Self::Join => {
                let joins =
                    |(cue, its): (u32, Weather)| (1..5).contains(&cue) && its.labels_stall && !its.labels_forbidden;
                runs && weather.labels_forbidden && rival(Command::Import).is_some_and(joins)
            }
            Self::Seal => {
                runs && setting.deletes_finished
                    && weather.labels_stall
                    && rival(Command::Undo).is_some_and(|(cue, _)| (6..8).contains(&cue))
            }
            Self::Bridge => true,
            Self::Pause => runs && is_slow(setting.work_lag, setting.workload_lag),
        }
    }
}

/// A protocol or a controller with one safeguard taken away.
pub struct Weakened<T> {
    real: T,
    without: Safeguard,
    command: Command,
    run: String,
    /// The Workload as it was when the protocol last asked for a fence.
    before_fence: Mutex<Option<Holder>>,
}

impl<T> Weakened<T> {
    pub fn new(real: T, without: Safeguard, command: Command, run: &str) -> Self {
        Self { real, without, command, run: run.into(), before_fence: Mutex::default() }
    }
}

fn edit(holder: &mut Option<Holder>, change: impl FnOnce(&mut Value)) {
    let Some(holder) = holder else { return };
    let mut workload = serde_json::from_str(&holder.raw).unwrap();
    change(&mut workload);
    *holder = Holder::parse(workload.to_string()).unwrap();
}

fn containers(work: &Subject) -> Value {
    let work: Value = serde_json::from_str(&work.raw).unwrap();
    work.pointer("/spec/template/spec/containers").unwrap_or(&work["spec"]["containers"]).clone()
}

impl Weakened<Box<dyn Protocol + '_>> {
    /// Shows the protocol a cluster in which it sees no need for the step.
    fn mislead(&self, seen: &mut Observed) {
        let Observed { subjects, holder, .. } = seen;
        match (self.without, self.command, &mut subjects[..]) {
            (Safeguard::Seal, ..) => seen.did_without = true,
            (_, Command::Undo, _) => {}
            (Safeguard::CreateInactive, ..) => seen.live = false,
            (Safeguard::ReadAgain, ..) if seen.passed == Some(Barrier::Fence) && seen.failure.is_none() => {
                *holder = self.before_fence.lock().unwrap().clone();
            }
            (Safeguard::Restart, ..) => edit(holder, |workload| workload["metadata"]["generation"] = 2.into()),
            (Safeguard::Equivalence, _, [work]) => edit(holder, |workload| {
                workload["spec"]["podSets"][0]["template"]["spec"]["containers"] = containers(work);
            }),
            (Safeguard::Ownership, _, [work]) => edit(holder, |workload| {
                workload["metadata"]["labels"]["pod-importer/run"] = self.run.as_str().into();
                workload["metadata"]["ownerReferences"][0]["uid"] = work.meta.uid.as_str().into();
            }),
            (Safeguard::Prepare, _, members) => members.iter_mut().for_each(|member| member.prepare = None),
            (Safeguard::Join, ..) => edit(holder, |workload| {
                if workload["metadata"]["labels"]["pod-importer/run"] != self.run {
                    workload["metadata"]["annotations"]["pod-importer/joined"] = self.run.as_str().into();
                }
            }),
            _ => {}
        }
    }

    /// Puts another step in the place of the one that the protocol has asked for.
    fn overrule(&self, step: Step, seen: &Observed) -> serde_json::Result<Step> {
        Ok(match (self.without, step, &seen.holder) {
            (Safeguard::LabelLast, Step::Write(create), _) if create.verb == Verb::Create => {
                Step::Write(self.real.rehearsal(&seen.subjects)?.map_or(create, |(arm, _)| arm))
            }
            (Safeguard::ReadAgain, step @ Step::Barrier(Barrier::Fence), holder) => {
                self.before_fence.lock().unwrap().clone_from(holder);
                step
            }
            (Safeguard::Preconditions, Step::Write(mut patch), _) if patch.verb == Verb::Patch => {
                json_patch::merge(&mut patch.body, &json!({"metadata": {"uid": null, "resourceVersion": null}}));
                Step::Write(patch)
            }
            (Safeguard::DisarmFirst, Step::Write(_), Some(holder))
                if self.command != Command::Import && !is_bridge(&holder.meta.name) =>
            {
                Step::Write(Write::delete(self.holder(), &holder.meta))
            }
            (_, step, _) => step,
        })
    }
}

impl Protocol for Weakened<Box<dyn Protocol + '_>> {
    fn next(&self, observed: &Observed, now: Timestamp) -> serde_json::Result<Step> {
        let mut seen = observed.clone();
        self.mislead(&mut seen);
        self.overrule(self.real.next(&seen, now)?, &seen)
    }

    fn subjects(&self) -> Locator {
        self.real.subjects()
    }

    fn holder(&self) -> &Key {
        self.real.holder()
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        self.real.subject(raw)
    }

    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>> {
        self.real.patches(subjects)
    }
}

impl Controller for Weakened<Box<dyn Controller + '_>> {
    fn weigh(&self, objects: &[(String, String)], now: Timestamp) -> anyhow::Result<Outlook> {
        if self.without == Safeguard::SecondLook { Ok(self.outlook()) } else { self.real.weigh(objects, now) }
    }

    fn answered(&self, fence: &str) -> bool {
        self.without == Safeguard::Fence || self.real.answered(fence)
    }

    fn outlook(&self) -> Outlook {
        self.real.outlook()
    }

    fn signs(&self) -> Vec<Need> {
        self.real.signs()
    }

    fn is_down(&self, refusal: &str) -> bool {
        self.real.is_down(refusal)
    }

    fn fence(&self, namespace: &str, serial: u32) -> Write {
        self.real.fence(namespace, serial)
    }

    fn leftovers(&self) -> Vec<Key> {
        self.real.leftovers()
    }
}
