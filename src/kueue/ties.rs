//! Keeps a pod that Volcano has scheduled from being open to eviction by both, and says what still ties it to Volcano.

use std::sync::Arc;

use super::Kueue;
use crate::k8s::pod::Pod;
use crate::scheduler::ties::{group_name, is_shielded};
use crate::verdict::Verdict;
use crate::verdict::judged::Judged;
use crate::verdict::listed::{Listed, TieRef};
use crate::verdict::marks::VOLCANO_SHIELD;
use crate::verdict::problem::Problem;
use crate::verdict::record::Edit;
use crate::verdict::unit::Unit;

const UNSEEN: &str = "some pods name a Volcano PodGroup that was not seen, so whether they are a gang, or Volcano can evict them, is unknown";
const NO_ACTIONS: &str =
    "Volcano's scheduler configuration could not be read, so whether it can evict pods of its PodGroups is unknown";
const ONLY_SHUFFLE: &str =
    "Volcano's scheduler configuration could not be read, so whether its shuffle action, which heeds no shield, is on";

/// Adds the shield to the edit of a pod. It does so whatever Volcano's actions are, since they can be changed at any time.
/// A pod that names Volcano as its scheduler and has no PodGroup is about to be given one.
pub fn shield(kueue: &Kueue, pod: &Pod, edit: &mut Edit) {
    let is_volcanos = group_name(&pod.metadata).is_some() || pod.spec.scheduler_name == "volcano";
    if kueue.ties.is_installed && is_volcanos && !is_shielded(&pod.metadata) {
        edit.annotations.insert(VOLCANO_SHIELD.into(), "false".into());
    }
}

/// What has to be admitted of a pod whose PodGroup was not seen.
pub fn unseen(pod: &Pod, listed: &Listed) -> Option<&'static str> {
    (listed.tie.is_none() && group_name(&pod.metadata).is_some()).then_some(UNSEEN)
}

/// Tells of the pod's tie, and gives the way in which Volcano could evict it. `gets_shield` is whether it is about to.
fn judge(kueue: &Kueue, pod: &Listed, gets_shield: bool, verdict: &mut Verdict) -> Option<Arc<Problem>> {
    let terms = &kueue.ties.get(pod.tie)?.terms;
    let is_shielded = gets_shield || pod.tie.is_some_and(TieRef::is_shielded);
    verdict.flag(terms.remark.clone());
    if !kueue.ties.knows_actions {
        verdict.caveats.push(if is_shielded { ONLY_SHUFFLE } else { NO_ACTIONS });
    }
    terms.even_if_shielded.clone().or(terms.unless_shielded.clone().filter(|_| !is_shielded))
}

/// For a check. The pods of a whole owner are not written to, and its next pods would lack a shield anyway.
pub fn flag_planned(kueue: &Kueue, pods: &mut [Judged], units: &[Unit]) {
    for unit in units {
        let gets_shield = !unit.whole.as_ref().is_some_and(|whole| whole.arms_owner);
        for part in &unit.parts {
            let Judged { pod, verdict, .. } = &mut pods[part.row];
            if let Some(exposure) = judge(kueue, pod, gets_shield, verdict) {
                verdict.insist(exposure);
            }
        }
    }
}

/// For an audit of a pod that runs under a Workload. There it can be allowed, since some clusters run both on purpose.
pub fn flag_queued(kueue: &Kueue, pod: &Listed, verdict: &mut Verdict) {
    if let Some(exposure) = judge(kueue, pod, false, verdict) {
        verdict.flag(exposure);
    }
}
