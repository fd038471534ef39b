//! A pod while a check is deciding what an import would do with it.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Verdict;
use super::listed::{Gang, Listed};
use super::placement::Placement;
use super::pool::Pool;
use super::problem::{Code, Problem};
use crate::text::shell;

#[derive(Debug, Default)]
pub struct Judged {
    pub pod: Listed,
    pub verdict: Verdict,
    /// Which rule of the mapping matched, from 1.
    pub rule: Option<u32>,
    pub placement: Option<Arc<Placement>>,
    /// The owner that gets the Workload in the pod's stead, or the group that its gang is formed into.
    pub taken_with: Option<Arc<Gang>>,
    pub is_imported: bool,
    /// Whether a plan shows it with a holder of its own.
    pub is_planned_alone: bool,
    /// Of the verdict on the pod alone, to tell just before a write whether that still holds.
    pub fingerprint: u64,
}

impl Judged {
    pub fn importable(&self) -> bool {
        !self.is_imported && self.verdict.blocker().is_none()
    }

    /// Whether the user's own choice leaves the pod out.
    pub fn is_left_out(&self) -> bool {
        self.verdict.has(Code::SkippedByRule) || self.verdict.has(Code::NotInPlan)
    }

    /// Whether its owners can still change its verdict. They cannot if it is skipped for what it is.
    /// One that has opted out keeps its whole owner out, and may turn out to be counted under that.
    pub fn needs_owners(&self) -> bool {
        self.verdict.blocker().is_none_or(|problem| problem.code > Code::DaemonSetPod || problem.code == Code::OptedOut)
    }

    /// Whether it is taken with a group that the import forms of a gang.
    pub fn is_in_formed_gang(&self) -> bool {
        self.taken_with.as_ref().is_some_and(|gang| gang.kind == Gang::GROUP)
    }

    /// The queue that the mapping named, if it named one.
    pub fn queue(&self) -> Option<&str> {
        self.placement.as_ref().map(|placement| placement.queue.as_str())
    }

    /// Marks the pod as found in a queue already, where only what was asked of it can still be a problem.
    pub fn already_imported(&mut self, placement: Placement) {
        let conflict = self.queue().filter(|asked| *asked != placement.queue).map(|asked| {
            Code::QueueConflict.problem(
                format!("already imported into queue {}, but now mapped to {asked}", placement.queue),
                format!("mend the mapping, or run `importer undo -n {}` and import again", shell(&self.pod.namespace)),
            )
        });
        self.verdict.problems.retain(|problem| matches!(problem.code, Code::SkippedByRule | Code::Terminating));
        self.verdict.problems.extend(conflict.map(Arc::new));
        self.verdict.caveats.clear();
        self.is_imported = true;
        self.placement = Some(Arc::new(placement));
    }

    /// Gives the pod the charge of its set. It stays where it is.
    pub fn charge_as(&mut self, of_set: &Arc<Placement>) {
        let spot = self.placement.as_ref().and_then(|own| own.spot.clone());
        self.placement =
            Some(spot.map_or(of_set.clone(), |spot| Placement { spot: Some(spot), ..(**of_set).clone() }.into()));
    }

    pub fn take_fingerprint(&mut self) {
        let (mut hasher, code) = (DefaultHasher::new(), self.verdict.blocker().map(|problem| problem.code));
        (&self.placement, &self.pod.group, &self.pod.role, &self.pod.controller, code).hash(&mut hasher);
        self.fingerprint = hasher.finish();
    }

    pub fn share(&mut self, pool: &mut Pool) {
        self.pod.share(pool);
        pool.placements.share(&mut self.placement);
        pool.problems.share(&mut self.verdict.problems);
    }
}

/// Flags one problem on each of `members`, which are positions in `pods`.
pub fn flag_all(members: &[usize], pods: &mut [Judged], problem: Problem) {
    let problem = Arc::new(problem);
    for &member in members {
        pods[member].verdict.flag(problem.clone());
    }
}

/// What keeps one member out keeps all of them out.
pub fn spread(members: &[usize], pods: &mut [Judged]) {
    let blockers: BTreeSet<Arc<Problem>> =
        members.iter().filter_map(|&member| pods[member].verdict.blocker().cloned()).collect();
    for &member in members {
        for problem in &blockers {
            pods[member].verdict.insist(problem.clone());
        }
    }
}
