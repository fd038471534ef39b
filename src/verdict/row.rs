//! A pod as a report tells of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Verdict;
use super::judged::Judged;
use super::layout::Spot;
use super::listed::{Gang, Listed};
use super::placement::Placement;
use super::problem::{Codes, Severity};
use super::sighting::Sighting;
use crate::k8s::object::OwnerRef;
use crate::k8s::owner::Owners;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    #[default]
    Importable,
    Imported,
    AlreadyImported,
    Undoable,
    Undone,
    Skipped,
    Failed,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub pod: Listed,
    pub verdict: Verdict,
    /// The highest owner that is known, which is the one that a user knows the pod by.
    pub owner: Option<Arc<OwnerRef>>,
    pub gang: Option<Arc<Gang>>,
    pub rule: Option<u32>,
    pub placement: Option<Arc<Placement>>,
    /// The outcome, unless a problem says otherwise.
    pub progress: Outcome,
}

fn top_owner(pod: &Listed, owners: &Owners) -> Option<Arc<OwnerRef>> {
    match &pod.chain(owners)[..] {
        [_, .., top] => Some(Arc::new(top.reference.clone())),
        _ => pod.controller.clone(),
    }
}

impl Row {
    pub fn of_judged(judged: Judged, owners: &Owners) -> Self {
        let Judged { pod, verdict, rule, placement, taken_with, is_imported, .. } = judged;
        let progress = if is_imported { Outcome::AlreadyImported } else { Outcome::Importable };
        Self {
            owner: top_owner(&pod, owners),
            gang: taken_with.or(pod.group.clone()),
            pod,
            verdict,
            rule,
            placement,
            progress,
        }
    }

    /// Until an audit finds out more, the pod is not imported and is shown with what it asks for.
    pub fn of_sighting(seen: &Sighting, owners: &Owners, allowed: Codes) -> Self {
        Self {
            pod: seen.pod.clone(),
            verdict: Verdict { problems: Vec::from_iter(seen.skip().map(Arc::new)), ..Verdict::allowing(allowed) },
            owner: top_owner(&seen.pod, owners),
            gang: seen.pod.group.clone(),
            rule: None,
            placement: Some(seen.asks.clone()),
            progress: Outcome::Skipped,
        }
    }

    pub fn outcome(&self) -> Outcome {
        match self.verdict.blocker().map(|problem| problem.severity()) {
            Some(Severity::Skip) => Outcome::Skipped,
            Some(_) => Outcome::Failed,
            None => self.progress,
        }
    }

    /// Whether the scheduler queued the pod itself, and no error stands against it.
    pub fn is_queued(&self) -> bool {
        self.verdict.is_queued && self.outcome() == Outcome::Skipped
    }

    pub fn locate(&mut self, spot: &Spot) {
        if let Some(placement) = &mut self.placement {
            Arc::make_mut(placement).spot = Some(Box::new(spot.clone()));
        }
    }

    /// Whether an import makes it a member of a group that it does not name.
    pub fn forms_gang(&self) -> bool {
        self.pod.group.is_none() && self.gang.as_ref().is_some_and(|gang| gang.kind == Gang::GROUP)
    }

    pub fn importable(&self) -> bool {
        self.outcome() == Outcome::Importable
    }
}
