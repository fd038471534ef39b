//! A lone pod: one that is in no group, and whose owner is not imported whole.

use std::collections::BTreeSet;

use serde_json::{Value, from_str};

use super::adapter::{Adapter, Around, Frame, Intent, Work};
use super::arming::{Arming, armed};
use crate::k8s::blueprint::Ranks;
use crate::k8s::owner::Link;
use crate::k8s::pod::Pod;
use crate::k8s::resource::Resource;
use crate::kueue::check::refusals::already_managed;
use crate::kueue::ledger::Ledger;
use crate::kueue::workload::conflict::{doomed, in_the_way, is_only_for};
use crate::kueue::workload::{Workload, Workloads, template};
use crate::kueue::{Kueue, keys};
use crate::scheduler::protocol::Subject;
use crate::verdict::judged::Judged;
use crate::verdict::problem::Problem;
use crate::verdict::record::has_record;
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::{Admission, Unit};

pub struct LonePod;

fn is_lone(judged: &Judged) -> bool {
    judged.pod.group.is_none() && judged.taken_with.is_none() && !judged.pod.armed && !judged.is_imported
}

/// Settles a pod in no group that is armed already: by an earlier import, by Kueue, or by mistake.
pub fn settle_armed(ledger: Ledger, judged: &mut Judged) {
    let pod = &judged.pod;
    let problem = match ledger.standing(pod, None) {
        Ok(workload) if workload.finished() => {
            doomed("the pod", &pod.namespace, "its Workload is finished", pod.has_record)
        }
        Ok(workload) if pod.has_record => return judged.already_imported(workload.placement(None)),
        Ok(_) => already_managed(),
        Err(why) => doomed("the pod", &pod.namespace, &why, pod.has_record),
    };
    judged.verdict.insist(problem);
}

impl LonePod {
    /// Kueue keeps one Workload for each owner's name, so any but one that an interrupted run of this same import left is a conflict.
    /// `still_unarmed` are the UIDs of the pods that were seen to be so after the Workloads had been listed.
    fn conflict(&self, workloads: &Workloads, judged: &Judged, still_unarmed: &BTreeSet<&str>) -> Option<Problem> {
        let pod = &judged.pod;
        let name = self.workload_name(&Work::new(&pod.name, &pod.uid));
        let is_resumable = |workload: &Workload| {
            let planned = judged.placement.as_deref().map(Admission::of_one_pod);
            workload.name == name && workload.is_resumable(planned.as_ref(), workload.owned_by(&pod.uid))
        };
        let mut rivals = workloads
            .naming(&pod.namespace, "Pod", &pod.name)
            .into_iter()
            .chain(workloads.named(&pod.namespace, &name));
        let rival = rivals.find(|workload| !is_resumable(workload))?;
        let is_left_over =
            !rival.is_group && still_unarmed.contains(&*pod.uid) && is_only_for(rival, |name| name == &*pod.name);
        Some(in_the_way(rival, is_left_over))
    }
}

impl Adapter for LonePod {
    fn arming(&self) -> Arming {
        Arming::Pods
    }

    fn gather(&self, kueue: &Kueue, pods: &mut [Judged], around: &Around) -> Vec<Unit> {
        let still_unarmed = around.others.iter().filter(|seen| seen.contested).map(|seen| &*seen.pod.uid).collect();
        for judged in
            pods.iter_mut().filter(|judged| is_lone(judged) && kueue.workloads.has_any_in(&judged.pod.namespace))
        {
            if let Some(problem) = self.conflict(&kueue.workloads, judged, &still_unarmed) {
                judged.verdict.insist(problem);
            }
        }
        Unit::lone_pods(pods, is_lone)
    }

    fn subject(&self, intent: &Intent, raw: &str) -> serde_json::Result<Option<Subject>> {
        let pod: Pod = from_str(raw)?;
        if !intent.counts(&pod.metadata) {
            return Ok(None);
        }
        let changed = (intent.run.recheck)(&pod, raw, intent.unit.parts[0].fingerprint)?;
        // Kueue's own pod keeps its own labels; only one that has our record is ours to complete.
        let is_kueues = keys::is_managed(&pod.metadata) && !has_record(&pod.metadata);
        let arm = armed(intent.pod_edit(&pod)).patch(&pod.metadata, intent.run.id).filter(|_| !is_kueues);
        Ok(Some(Subject { changed, arm, ..Subject::new(pod.metadata, raw) }))
    }

    fn frame(&self, intent: &Intent, subjects: &[&Subject]) -> serde_json::Result<Frame> {
        let mut pod_sets = Vec::new();
        for (set, subject) in intent.unit.admission.sets.iter().zip(subjects) {
            let spec = from_str::<Value>(&subject.raw)?["spec"].take();
            pod_sets.push(intent.pod_set(set, spec, &subject.meta.annotations, &Ranks::by(keys::GROUP_INDEX)));
        }
        Ok(Frame { pod_sets, is_shared: false })
    }

    fn equals(&self, _: &Intent, workload: &Workload, subject: &Subject) -> serde_json::Result<bool> {
        let has_same_limit = workload.max_seconds == keys::max_seconds(&subject.meta);
        Ok(has_same_limit && workload.describes(template::pod_digest(&subject.raw)?, 1))
    }

    fn recognise(&self, workload: &Workload) -> Option<Work> {
        workload.sole_owner(&Resource::pods()).map(|pod| Work::new(&pod.name, &pod.uid))
    }

    fn candidates(&self, seen: &Sighting, _: &[Link]) -> Vec<Work> {
        vec![Work::new(&seen.pod.name, &seen.pod.uid)]
    }
}
