//! What is decided about pods, and what is stored of that in a cluster.
//!
//! A pod has a type for each phase of a run, so that no field changes its meaning on the way:
//!
//! ```text
//!                        ┌─▶ Judged ─▶ Unit, with its Admission ─┐      check, import
//! Pod ─▶ Listed ─────────┤                                       ├─▶ Row ─▶ report
//!                        └─▶ Sighting ───────────────────────────┘      verify, status, undo
//! ```

pub mod history;
pub mod judged;
pub mod layout;
pub mod listed;
pub mod marks;
pub mod opt_out;
pub mod placement;
pub mod pool;
pub mod problem;
pub mod record;
pub mod route;
pub mod row;
pub mod sighting;
pub mod stall;
pub mod target;
pub mod totals;
pub mod trust;
pub mod unit;

use std::sync::Arc;

use self::problem::{Code, Codes, Problem, Severity};

/// What stands against one pod.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub problems: Vec<Arc<Problem>>,
    pub allowed: Codes,
    /// The allowed codes that did come up.
    pub waived: Codes,
    /// What could not be checked for this pod.
    pub caveats: Vec<&'static str>,
    /// Whether an audit found that the scheduler queued the pod itself. Its `AlreadyManaged` then hides nothing.
    pub is_queued: bool,
}

impl Verdict {
    pub fn allowing(allowed: Codes) -> Self {
        Self { allowed, ..Self::default() }
    }

    /// Records a problem, unless the user has allowed its code.
    pub fn flag(&mut self, problem: impl Into<Arc<Problem>>) {
        let problem = problem.into();
        if self.allowed.has(problem.code) {
            self.waived = self.waived.with(problem.code);
        } else {
            self.insist(problem);
        }
    }

    /// Records a problem whatever the user has allowed.
    pub fn insist(&mut self, problem: impl Into<Arc<Problem>>) {
        let problem = problem.into();
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Records that the scheduler queued the pod itself, so that it is judged like one that was imported.
    pub fn queued(&mut self, already_managed: Problem) {
        self.is_queued = true;
        self.insist(already_managed);
    }

    /// Whether the problem only says who queued the pod.
    fn is_remark(&self, problem: &Problem) -> bool {
        self.is_queued && problem.code == Code::AlreadyManaged
    }

    pub fn has(&self, code: Code) -> bool {
        self.problems.iter().any(|problem| problem.code == code)
    }

    /// The skip, or else the first error, that keeps this pod out.
    pub fn blocker(&self) -> Option<&Arc<Problem>> {
        self.problems
            .iter()
            .filter(|problem| problem.severity() != Severity::Warning)
            .min_by_key(|problem| (self.is_remark(problem), problem.code))
    }

    /// The problems worth reporting: for a skipped pod, nothing but why it was skipped.
    pub fn reported(&self) -> impl Iterator<Item = &Arc<Problem>> {
        let blocker = self.blocker();
        let skip = blocker.filter(|problem| problem.severity() == Severity::Skip && !self.is_remark(problem));
        self.problems.iter().filter(move |problem| match skip {
            Some(skip) => skip == *problem,
            // Its "nothing to do" would be untrue beside an error.
            None => !self.is_remark(problem) || blocker == Some(problem),
        })
    }

    pub fn warnings(&self) -> Codes {
        self.reported().filter(|problem| problem.severity() == Severity::Warning).map(|problem| problem.code).collect()
    }

    pub fn flag_each(&mut self, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            self.flag(problem);
        }
    }

    /// The blocker as an error, for a step that cannot go on past one.
    pub fn pass(&self) -> Result<(), Problem> {
        self.blocker().map_or(Ok(()), |problem| Err((**problem).clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skip_hides_other_problems_unless_the_pod_is_queued() {
        use Code::{AlreadyManaged, TimeLimit, WouldBeDeleted};
        for (is_queued, other, blocker, reported) in [
            (false, TimeLimit, AlreadyManaged, &[AlreadyManaged][..]),
            (false, WouldBeDeleted, AlreadyManaged, &[AlreadyManaged]),
            (true, TimeLimit, AlreadyManaged, &[AlreadyManaged, TimeLimit]),
            (true, WouldBeDeleted, WouldBeDeleted, &[WouldBeDeleted]),
        ] {
            let mut verdict = Verdict { is_queued, ..Verdict::default() };
            verdict.flag_each([AlreadyManaged, other].map(|code| code.problem("", "")));
            assert_eq!(verdict.blocker().unwrap().code, blocker);
            assert_eq!(verdict.reported().map(|problem| problem.code).collect::<Vec<_>>(), reported);
        }
    }
}
