//! What a change does to running work: the problems that an audit finds after it, and did not find before.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::verdict::placement::Placement;
use crate::verdict::problem::{Code, Codes, Finding, Problem, Severity};
use crate::verdict::row::Row;
use crate::verdict::totals::{Account, Quota};

/// Who has a problem.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Victim {
    Pod(String),
    Object(String),
}

/// One problem of one victim. The wording is left out, since a change may alter that and nothing else.
pub type Complaint = (Victim, Code);

#[derive(Debug)]
struct Found {
    problem: Arc<Problem>,
    placement: Option<Arc<Placement>>,
}

/// All that one audit holds against pods and objects.
#[derive(Debug, Default)]
pub struct Complaints {
    pub pods: usize,
    found: BTreeMap<Complaint, Found>,
    /// By how much each queue is over its quota, where it is.
    borrowed: BTreeMap<Account, i64>,
}

impl Complaints {
    pub fn of(rows: &[Row], findings: Vec<Finding>, quota: impl Iterator<Item = Quota>) -> Self {
        let mut all = Self { pods: rows.len(), ..Self::default() };
        for Row { pod, verdict, placement, .. } in rows {
            for problem in verdict.reported().filter(|problem| problem.severity() != Severity::Skip) {
                let found = Found { problem: problem.clone(), placement: placement.clone() };
                all.found.insert((Victim::Pod(pod.title()), problem.code), found);
            }
        }
        for Finding { problem, object } in findings {
            let Some(object) = object else { continue };
            all.found
                .insert((Victim::Object(object), problem.code), Found { problem: problem.into(), placement: None });
        }
        for Quota { queue, flavor, resource, nominal, used, .. } in quota {
            let over = nominal.map(|nominal| used.saturating_sub(nominal)).filter(|&over| over > 0);
            all.borrowed.extend(over.map(|over| ((queue, flavor, resource), over)));
        }
        all
    }

    fn borrows_more(&self, before: &Self, Placement { cluster_queue, lines, .. }: &Placement) -> bool {
        lines.iter().filter(|line| line.amount > 0).any(|line| {
            let account = (cluster_queue.clone().unwrap_or_default(), line.flavor.clone(), line.resource.clone());
            self.borrowed.get(&account) > before.borrowed.get(&account)
        })
    }

    /// Whether the complaint stands here, and did not `before`. A reclaim takes only what is borrowed, so more of that
    /// is a new danger too. A pod that was already doomed cannot be made worse off.
    pub fn is_new(&self, complaint @ (victim, code): &Complaint, before: &Self) -> bool {
        let Some(Found { placement, .. }) = self.found.get(complaint) else { return false };
        let is_deeper = *code == Code::PreemptibleByCohort
            && placement.as_ref().is_some_and(|placement| self.borrows_more(before, placement));
        let was_doomed = before.found.contains_key(&(victim.clone(), Code::WouldBeDeleted));
        !was_doomed && (is_deeper || !before.found.contains_key(complaint))
    }

    pub fn since(&self, before: &Self) -> Vec<Complaint> {
        self.found.keys().filter(|complaint| self.is_new(complaint, before)).cloned().collect()
    }
}

/// The verdict on a change.
#[derive(Debug, Default)]
pub struct Impact {
    /// How many objects it has, and how many running pods it was judged against.
    pub objects: usize,
    pub pods: usize,
    pub harms: BTreeMap<Problem, BTreeSet<Victim>>,
    pub not_checked: Option<String>,
}

/// A warning that pods may be stopped is an error where a change brings it about, since somebody is about to choose that.
fn harm(cause: &str, found: &Problem) -> Problem {
    let message = format!("with {cause}, {}", found.message);
    if found.severity() == Severity::Error || found.code.is_preemption() {
        Code::HarmfulChange.waivable(message, "take that out of the change, or wait until this work has ended")
    } else {
        Problem { remedies: found.remedies.clone(), ..found.code.problem(message, &found.hint) }
    }
}

impl Impact {
    /// Lays these complaints of the audit `after` the change at the door of one changed object.
    pub fn blame(&mut self, cause: &str, complaints: Vec<Complaint>, after: &Complaints, allowed: Codes) {
        for complaint in complaints {
            let problem = harm(cause, &after.found[&complaint].problem);
            if !allowed.has(problem.code) {
                self.harms.entry(problem).or_default().insert(complaint.0);
            }
        }
    }

    pub fn is_harmful(&self) -> bool {
        self.harms.keys().any(|problem| problem.code == Code::HarmfulChange)
    }

    pub fn pods_at_risk(&self) -> BTreeSet<&str> {
        let victims = self.harms.iter().filter(|(problem, _)| problem.code == Code::HarmfulChange);
        victims.flat_map(|(_, victims)| victims).filter_map(Victim::pod).collect()
    }
}

impl Victim {
    pub fn pod(&self) -> Option<&str> {
        if let Self::Pod(name) = self { Some(name) } else { None }
    }
}
