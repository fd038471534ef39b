//! Which pods go in as a gang of Volcano's, and which of a PodGroup's pods go in one by one.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::k8s::names::slug;
use crate::k8s::object::Meta;
use crate::kueue::Kueue;
use crate::kueue::check::refusals::half_formed;
use crate::kueue::protocol::writes::workload_name;
use crate::scheduler::ties::Tie;
use crate::verdict::judged::{Judged, flag_all};
use crate::verdict::listed::{Gang, Listed};
use crate::verdict::problem::Code;
use crate::verdict::sighting::Sighting;

/// The labels by which controllers mark all pods of one job. A PodGroup is named by an annotation, which no list selects on.
const JOB_LABELS: [&str; 5] = [
    "volcano.sh/job-name",
    "training.kubeflow.org/job-name",
    "batch.kubernetes.io/job-name",
    "ray.io/cluster",
    "pod-template-hash",
];

/// A label that the other pods of its PodGroup are likely to have too.
pub fn job_label(pod: &Meta) -> Option<Box<(&'static str, String)>> {
    JOB_LABELS.into_iter().find_map(|key| Some(Box::new((key, pod.label(key)?.into()))))
}

/// The pods of one PodGroup.
pub struct Members<'a> {
    pub tie: &'a Tie,
    /// The pod group that they are formed into.
    pub gang: Arc<Gang>,
    pub title: String,
    /// Those in scope, by their positions. Never empty.
    pub in_scope: Vec<usize>,
    /// All of them, finished or not, in scope or not.
    pub seen: Vec<&'a Sighting>,
}

/// The name has to fit in a label, which that of a PodGroup often does not.
fn gang_of(tie: &Tie) -> Arc<Gang> {
    let stem: String = slug(&tie.name).chars().take(40).collect();
    let name = workload_name("Volcano", "", stem.trim_end_matches('-'), &tie.name);
    Arc::new(Gang { kind: Gang::GROUP.into(), name })
}

fn is_gang(tie: &Tie) -> bool {
    tie.min_members > Some(1)
}

/// Whether the pod's verdict may depend on the other pods of its PodGroup.
pub fn may_be_member(kueue: &Kueue, pod: &Listed) -> bool {
    kueue.ties.get(pod.tie).is_some_and(is_gang)
}

/// The pods that `is_wanted`, by PodGroup.
fn by_tie<'a>(
    kueue: &'a Kueue,
    pods: &[Judged],
    others: &'a [Sighting],
    is_wanted: fn(&Judged) -> bool,
) -> Vec<Members<'a>> {
    let mut found = BTreeMap::new();
    for (at, judged) in pods.iter().enumerate() {
        let Some(tie) = kueue.ties.get(judged.pod.tie).filter(|_| is_wanted(judged)) else { continue };
        let new = || {
            let title = format!("Volcano's PodGroup {}/{}", tie.namespace, tie.name);
            Members { tie, gang: gang_of(tie), title, in_scope: Vec::new(), seen: Vec::new() }
        };
        found.entry((&tie.namespace, &tie.name)).or_insert_with(new).in_scope.push(at);
    }
    for seen in others {
        if let Some(members) = kueue.ties.get(seen.pod.tie).and_then(|tie| found.get_mut(&(&tie.namespace, &tie.name)))
        {
            members.seen.push(seen);
        }
    }
    found.into_values().collect()
}

impl<'a> Members<'a> {
    /// Whether the pod has the group's name, and so is a member for Kueue.
    pub fn is_named(&self, pod: &Listed) -> bool {
        pod.group.as_ref() == Some(&self.gang)
    }

    /// The names of those that run outside the queues, and that a selector hides.
    pub fn hidden(&self) -> Vec<&'a str> {
        let runs = |seen: &Sighting| !seen.finished() && !seen.terminating && !seen.pod.node.is_empty();
        let hidden = self.seen.iter().filter(|seen| !seen.selected && !seen.pod.armed && runs(seen));
        hidden.map(|seen| &*seen.pod.name).collect()
    }

    /// Whether the pod stays out of the gang: by the user's wish, or since it has been given a Workload of its own.
    fn goes_alone(&self, kueue: &Kueue, Judged { pod, verdict, is_planned_alone, .. }: &Judged) -> bool {
        let holders = kueue.workloads.naming(&pod.namespace, "Pod", &pod.name);
        let has_its_own = pod.armed || holders.iter().any(|workload| !workload.is_group && workload.owned_by(&pod.uid));
        !self.is_named(pod) && (has_its_own || *is_planned_alone || verdict.allowed.has(Code::SplitsGang))
    }

    fn claim(&self, kueue: &Kueue, pods: &mut [Judged]) {
        let in_scope = || self.in_scope.iter().map(|&at| &pods[at]);
        // Pods that name a group of their own accord are imported as that.
        if in_scope().any(|judged| judged.pod.group.is_some() && !self.is_named(&judged.pod)) {
            return;
        }
        let is_begun = in_scope().any(|judged| self.is_named(&judged.pod))
            || kueue.workloads.named(&self.tie.namespace, &self.gang.name).is_some();
        let are_several = self.in_scope.len() + self.hidden().len() > 1;
        if !(is_begun || (is_gang(self.tie) && are_several)) {
            let caveat =
                "some Volcano PodGroups have no minMember, as in an old snapshot, so they were not taken for gangs";
            pods[self.in_scope[0]]
                .verdict
                .caveats
                .extend((are_several && self.tie.min_members.is_none()).then_some(caveat));
            return;
        }
        let is_split = !is_begun && in_scope().any(|judged| self.goes_alone(kueue, judged));
        let (mut alone, together): (Vec<usize>, Vec<usize>) =
            self.in_scope.iter().partition(|&&at| is_split || self.goes_alone(kueue, &pods[at]));
        // What is said of pods that go in one by one does not hold for a gang, or is said anew.
        for &at in &self.in_scope {
            pods[at].verdict.problems.retain(|problem| problem.code != Code::SplitsGang);
        }
        for at in together {
            pods[at].verdict.problems.retain(|problem| **problem != half_formed());
            pods[at].taken_with = Some(self.gang.clone());
        }
        alone.retain(|&at| !pods[at].pod.armed);
        let split = Code::SplitsGang.problem(
            format!("the pods of {} get a Workload each, so Kueue can preempt them one by one", self.title),
            "to keep the gang together, undo any of it that is imported, make any plan anew, and import all of it",
        );
        flag_all(&alone, pods, split);
    }
}

/// Takes the pods of each gang away from the other adapters. An owner that is imported whole has taken its own already.
pub fn claim(kueue: &Kueue, pods: &mut [Judged], others: &[Sighting]) {
    let is_free = |judged: &Judged| {
        let never_queued = [Code::AlreadyManaged, Code::Terminating, Code::MirrorPod, Code::DaemonSetPod];
        judged.taken_with.is_none() && !never_queued.into_iter().any(|code| judged.verdict.has(code))
    };
    for members in by_tie(kueue, pods, others, is_free) {
        members.claim(kueue, pods);
    }
}

pub fn claimed<'a>(kueue: &'a Kueue, pods: &[Judged], others: &'a [Sighting]) -> Vec<Members<'a>> {
    by_tie(kueue, pods, others, Judged::is_in_formed_gang)
}
