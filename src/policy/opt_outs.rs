//! Who has opted out of the queues, and what that means for a check, a hand-over and an audit. An undo never asks.

use std::collections::BTreeSet;
use std::fmt;

use crate::handover::proposal::{Proposal, State};
use crate::handover::record::is_on_hold;
use crate::k8s::object::OwnerRef;
use crate::k8s::owner::Owners;
use crate::text::shell;
use crate::verdict::judged::Judged;
use crate::verdict::listed::Listed;
use crate::verdict::opt_out::{self, OPT_OUT};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::{Outcome, Row};

/// What has the annotation.
pub enum Bearer<'a> {
    Namespace(&'a str),
    Owner(&'a str, &'a OwnerRef),
    Pod,
}

impl fmt::Display for Bearer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Namespace(name) => write!(f, "namespace {name}"),
            Self::Owner(namespace, owner) => f.write_str(&owner.title(namespace)),
            Self::Pod => f.write_str("the pod"),
        }
    }
}

impl Bearer<'_> {
    fn skip(&self) -> Problem {
        if matches!(self, Self::Pod) { opt_out::skip_pod() } else { opt_out::skip(&self.to_string()) }
    }

    fn way_out(&self, namespace: &str) -> String {
        let undo = format!("importer undo -n {}", shell(namespace));
        let command = match self {
            Self::Namespace(_) => undo,
            Self::Owner(_, OwnerRef { kind, name, .. }) => {
                format!("{undo} --for {}", shell(&format!("{}/{name}", kind.to_lowercase())))
            }
            Self::Pod => format!("{undo} --for pod/NAME"),
        };
        format!("`{command}` takes it out alive, with any pods that cannot stay without it")
    }

    /// For a pod that was imported before the annotation came.
    fn too_late(&self, namespace: &str) -> Problem {
        let message = format!("{self} has the annotation {OPT_OUT}, but the pod is in a queue");
        Code::QueuedDespiteOptOut.problem(message, self.way_out(namespace))
    }

    fn half_way(&self, namespace: &str) -> Problem {
        let message = format!("an import has left this work half-way, and it has opted out with {OPT_OUT}");
        Code::WorkloadConflict.problem(message, self.way_out(namespace))
    }
}

pub struct OptOuts<'a> {
    namespaces: &'a BTreeSet<String>,
    /// `None` if no owner has the annotation, which spares following each pod's chain.
    marked: Option<&'a Owners>,
    owners: &'a Owners,
}

impl<'a> OptOuts<'a> {
    /// `namespaces` are those that have the annotation.
    pub fn new(namespaces: &'a BTreeSet<String>, owners: &'a Owners) -> Self {
        let marked = owners.iter().any(|(_, owner)| opt_out::is_on(&owner.metadata)).then_some(owners);
        Self { namespaces, marked, owners }
    }

    /// The highest that has it, since a Deployment copies its annotations to its ReplicaSets.
    pub fn bearer<'p>(&self, pod: &'p Listed) -> Option<Bearer<'p>>
    where
        'a: 'p,
    {
        if self.namespaces.contains(&*pod.namespace) {
            return Some(Bearer::Namespace(&pod.namespace));
        }
        let chain = self.marked.map(|owners| pod.chain(owners)).unwrap_or_default();
        let link = chain.into_iter().rfind(|link| link.object.is_some_and(|owner| opt_out::is_on(&owner.metadata)));
        link.map(|link| Bearer::Owner(&pod.namespace, link.reference)).or(pod.is_opted_out.then_some(Bearer::Pod))
    }

    /// Skips each pod that is not in a queue yet. A skip would hide what threatens one that is.
    pub fn skip(&self, pods: &mut [Judged]) {
        for Judged { pod, verdict, .. } in pods.iter_mut().filter(|judged| !judged.pod.armed) {
            if let Some(bearer) = self.bearer(pod) {
                verdict.problems.retain(|problem| problem.code != Code::OptedOut);
                verdict.insist(bearer.skip());
            }
        }
    }

    /// Work that a run `has_begun` on holds quota, and may be in danger, so its skip gives way to an error.
    pub fn expose(&self, pods: &mut [Judged], has_begun: impl Fn(&Listed) -> bool) {
        for Judged { pod, verdict, .. } in pods {
            if verdict.has(Code::OptedOut) && has_begun(pod) {
                verdict.problems.retain(|problem| problem.code != Code::OptedOut);
                if verdict.blocker().is_none() {
                    verdict.insist(self.bearer(pod).unwrap_or(Bearer::Pod).half_way(&pod.namespace));
                }
            }
        }
    }

    /// In an audit, such a pod is not to be imported, and is worth a warning if it has been.
    pub fn audit(&self, rows: &mut [Row]) {
        for Row { pod, verdict, progress, .. } in rows {
            let Some(bearer) = self.bearer(pod) else { continue };
            if *progress == Outcome::AlreadyImported {
                verdict.flag(bearer.too_late(&pod.namespace));
            } else if verdict.blocker().is_none() && !pod.armed {
                verdict.problems.retain(|problem| problem.code != Code::Unmanaged);
                verdict.insist(bearer.skip());
            }
        }
    }

    /// Keeps an owner from being handed over if it, its template or any of its pods has opted out.
    pub fn hold(&self, proposals: &mut [Proposal], rows: &[Row]) {
        for proposal in proposals.iter_mut().filter(|proposal| proposal.progress == State::Planned) {
            let pods = || proposal.pods.iter().map(|&at| &rows[at]);
            let owner = pods().next().and_then(|row| row.pod.chain(self.owners).last()?.object);
            // What a run has begun is finished, or the owner would stay on hold, or its next pods miss their group.
            let is_begun = owner.is_some_and(|owner| is_on_hold(&owner.metadata))
                || (proposal.hand_over.is_whole() && pods().any(|row| row.pod.armed));
            let of_template = || owner?.whole().filter(opt_out::is_within).map(|_| opt_out::skip(&proposal.title));
            let problem = pods().find_map(|row| self.bearer(&row.pod)).map(|bearer| bearer.skip()).or_else(of_template);
            if let Some(problem) = problem.filter(|_| !is_begun) {
                proposal.verdict.insist(problem);
            }
        }
    }
}
