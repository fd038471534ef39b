//! Watches a schedule, keeps its story, and says what went wrong in it.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use serde_json::Value;

use super::manager::Stopped;
use super::objects::{FLAVOR, SECOND, TEAM, is_bridge, is_fence};
use super::rules::{self, GROUP_NAME, Standing, Unit, arms, holds};
use super::schedule::{Obstacle, Setting, Work};
use super::store::{Change, JOBS, Objects, PODS, WORKLOADS, is_terminating, items, label, name, uid};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor<'a> {
    /// An import or an undo, by its ID.
    Run(&'a str),
    Kueue,
    Kubelet,
    /// Whoever the work belongs to.
    Owner,
    Stranger,
}

#[derive(Debug, PartialEq)]
pub enum Finding {
    /// Work was stopped, or left armed and not counted.
    Harm(String),
    /// No work suffered, but a run did not do what it should have, or what it said.
    Lapse(String),
}

impl Finding {
    pub fn is_harm(&self) -> bool {
        matches!(self, Self::Harm(_))
    }
}

pub struct Referee {
    setting: Setting,
    pub story: String,
    pub findings: Vec<Finding>,
    /// Runs that have set or removed a fence since a Workload was preempted, each with that Workload's UID.
    warned: BTreeSet<(String, String)>,
    /// The pods and Jobs that have been armed under an admitted Workload since the act began.
    were_imported: BTreeSet<String>,
    /// Whether the work or its quota has been taken away, so that no import can be expected to succeed.
    is_disturbed: bool,
    /// Whether the work has been in a queue since the first move began, with no other run beside it.
    pub is_moving: bool,
}

fn keys(map: &Value) -> impl Iterator<Item = &str> {
    map.as_object().into_iter().flat_map(|map| map.keys()).map(String::as_str)
}

/// The labels, annotations and finalizers that the work did not start with.
fn marks(object: &Value) -> Vec<&str> {
    let metadata = &object["metadata"];
    let finalizers = items(&metadata["finalizers"]).iter().map(|_| "finalizer");
    let all = keys(&metadata["labels"]).chain(keys(&metadata["annotations"])).chain(finalizers);
    all.filter(|key| ![TEAM, GROUP_NAME].contains(key) && !key.ends_with("total-count")).collect()
}

fn describe(object: &Value) -> String {
    let mut words: Vec<&str> = marks(object).iter().filter_map(|key| key.rsplit('/').next()).collect();
    words.extend((object["spec"]["active"] == false).then_some("inactive"));
    words.extend((object["spec"]["suspend"] == true).then_some("suspended"));
    words.extend(is_terminating(object).then_some("terminating"));
    words.extend(["Admitted", "Finished"].into_iter().filter(|kind| holds(object, kind).is_some()));
    words.extend(holds(object, "Evicted"));
    format!("[{}]", words.join(" "))
}

fn is_preempted(workload: &Value) -> bool {
    holds(workload, "Evicted") == Some("Preempted")
}

fn holds_quota(workload: &Value) -> bool {
    holds(workload, "Admitted").is_some()
        && holds(workload, "Finished").is_none()
        && workload["spec"]["active"] != false
}

fn is_strangers(workload: &Value) -> bool {
    label(workload, "pod-importer/run").is_none() && !is_bridge(name(workload))
}

/// The provisioning controller may see any version of a Workload, so none of an import's may be like this.
fn asks_for_nodes(workload: &Value) -> bool {
    let has = |kind| holds(workload, kind).is_some();
    let is_ready = workload["status"]["admissionChecks"][0]["state"] == "Ready";
    !is_strangers(workload) && has("QuotaReserved") && !has("Evicted") && !has("Finished") && !is_ready
}

impl Referee {
    pub fn new(setting: Setting) -> Self {
        let (story, findings, warned, were_imported, is_disturbed, is_moving) = Default::default();
        Self { setting, story, findings, warned, were_imported, is_disturbed, is_moving }
    }

    pub fn note(&mut self, now: Duration, who: Actor, what: &str) {
        let who = if let Actor::Run(run) = who { run.into() } else { format!("{who:?}") };
        writeln!(self.story, "{:8.3} {who:9} {what}", now.as_secs_f64()).unwrap();
    }

    pub fn find(&mut self, finding: Finding) {
        if !self.findings.contains(&finding) {
            writeln!(self.story, "         {finding:?}").unwrap();
            self.findings.push(finding);
        }
    }

    fn standing(&self, unit: &Unit, objects: &Objects) -> Standing {
        unit.standing(objects, self.setting.hashing)
    }

    /// A preemption excuses the stop that it calls for itself, and no other.
    pub fn sees_stopped(&mut self, Stopped { name, standing }: &Stopped) {
        if *standing != Standing::Preempted {
            self.find(Finding::Harm(format!("Kueue stopped {name}: {standing:?}")));
        }
    }

    /// `objects` already have the change.
    pub fn sees_change(&mut self, now: Duration, who: Actor, change: &Change, objects: &Objects) {
        let object = change.object.as_deref();
        self.note(now, who, &format!("{} {}", change.name, object.map_or("is gone".into(), describe)));
        self.is_disturbed |= who == Actor::Owner;
        self.is_disturbed |= object.is_some_and(is_preempted);
        if let Actor::Run(run) = who {
            self.guard_namesake(run, change);
            self.guard_preempted(run, change, objects);
        }
        if self.setting.provisions && object.is_some_and(|object| change.kind == WORKLOADS && asks_for_nodes(object)) {
            self.find(Finding::Harm(format!("Kueue would provision nodes for {}", change.name)));
        }
        if self.is_moving && !self.is_disturbed && !objects.all(WORKLOADS).any(holds_quota) {
            self.find(Finding::Harm("the work's quota was free during its move".into()));
        }
        self.note_imported(objects);
    }

    /// Under that obstacle no import ever has a Workload of its own, so all that a run may write are fences.
    fn guard_namesake(&mut self, run: &str, change: &Change) {
        if self.setting.obstacle == Some(Obstacle::Namesake) && !is_fence(&change.name) {
            self.find(Finding::Lapse(format!("{run} wrote to {}, in spite of a stranger's Workload", change.name)));
        }
    }

    /// Only a preemption that comes after a run's fence can slip in between its last read and its label.
    fn guard_preempted(&mut self, run: &str, change: &Change, objects: &Objects) {
        let is_arming = change.object.as_ref().is_some_and(|object| arms(&change.kind, object));
        for unit in rules::units(objects) {
            let Some(workload) = unit.workload(objects).filter(|workload| is_preempted(workload)) else { continue };
            let warning = (run.to_owned(), uid(workload).to_string());
            if is_fence(&change.name) {
                self.warned.insert(warning);
            } else if is_arming && self.warned.contains(&warning) {
                self.find(Finding::Harm(format!("{run} armed {}, which had been preempted", change.name)));
            }
        }
    }

    fn note_imported(&mut self, objects: &Objects) {
        for unit in rules::units(objects).iter().filter(|unit| unit.is_armed()) {
            if matches!(self.standing(unit, objects), Standing::Admitted | Standing::Preempted) {
                let armed = unit.members.iter().filter(|member| arms(unit.kind, member));
                self.were_imported.extend(armed.map(|member| name(member).into()));
            }
        }
    }

    pub fn begin_act(&mut self, objects: &Objects) {
        self.were_imported.clear();
        self.note_imported(objects);
    }

    /// An undo beside the run may have taken the work out again already, so it need not be in the queue any more.
    pub fn hears_imported(&mut self, objects: &Objects) {
        for member in rules::units(objects).iter().flat_map(Unit::running).map(name) {
            if !self.were_imported.contains(member) {
                self.find(Finding::Lapse(format!("{member} is said to be imported, and never was")));
            }
        }
    }

    /// Once all is quiet, whatever is armed has to be charged to the flavor that it runs on.
    pub fn expects_counted(&mut self, objects: &Objects) {
        for unit in rules::units(objects).iter().filter(|unit| unit.is_armed()) {
            let Some(member) = unit.running().next().map(name) else { continue };
            let standing = self.standing(unit, objects);
            let admission = unit.workload(objects).map_or(&Value::Null, |workload| &workload["status"]["admission"]);
            let flavor = &admission["podSetAssignments"][0]["flavors"]["cpu"];
            if !matches!(standing, Standing::Admitted | Standing::Preempted) || flavor != FLAVOR {
                self.find(Finding::Harm(format!("{member} is armed and not counted: {standing:?}, on {flavor}")));
            }
        }
    }

    /// After a calm import.
    pub fn expects_imported(&mut self, objects: &Objects) {
        let is_possible = match self.setting.obstacle {
            None => true,
            Some(Obstacle::OldCrd) => self.setting.work == Work::Group,
            Some(Obstacle::Namesake) => false,
        };
        let is_done = |unit: &Unit| unit.members.iter().all(|member| arms(unit.kind, member));
        if is_possible && !self.is_disturbed && !rules::units(objects).iter().all(is_done) {
            self.find(Finding::Lapse("a calm import left work out".into()));
        }
    }

    /// After a calm move.
    pub fn expects_moved(&mut self, objects: &Objects) {
        let has_arrived = |unit: &Unit| {
            let is_armed = unit.members.iter().all(|member| arms(unit.kind, member));
            is_armed && unit.workload(objects).is_some_and(|it| it["status"]["admission"]["clusterQueue"] == SECOND)
        };
        if self.is_moving && !self.is_disturbed && !rules::units(objects).iter().all(has_arrived) {
            self.find(Finding::Lapse("a calm move left work behind".into()));
        }
        if !self.is_disturbed && objects.all(WORKLOADS).any(|workload| is_bridge(name(workload))) {
            self.find(Finding::Lapse("a calm move left its bridge".into()));
        }
    }

    /// Before the first move.
    pub fn watch_quota(&mut self, objects: &Objects) {
        self.is_moving = rules::units(objects).iter().all(Unit::is_armed);
    }

    /// After a calm undo. A Job that Kueue has suspended has to stay in its queue, or nothing would resume it.
    pub fn expects_clean(&mut self, objects: &Objects) {
        if objects.all(JOBS).any(|job| job["spec"]["suspend"] == true) {
            return;
        }
        let marked = objects.all(PODS).chain(objects.all(JOBS)).filter(|work| !marks(work).is_empty());
        for left in marked.chain(objects.all(WORKLOADS).filter(|it| !is_strangers(it) && !is_bridge(name(it)))) {
            self.find(Finding::Lapse(format!("a calm undo left {} {}", name(left), describe(left))));
        }
    }
}
