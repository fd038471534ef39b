//! Nodes that Kueue spares only for as long as a gang's pod runs there.
//!
//! It tests a host's taints against the Workload's template and the flavor, and not against the pod
//! (`podSetsWithEffectiveTolerationsOnNode`). Once the pod on a host that fails this has ended, Kueue looks for another
//! host, and evicts the rest of the gang if there is none. So such a host is never named in a gang's assignment.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Taint, Toleration};

use super::unplaced;
use crate::k8s::shape::tolerates;
use crate::kueue::Kueue;
use crate::kueue::install::behaviour::Behaviour;
use crate::verdict::judged::Judged;
use crate::verdict::layout::{HOSTNAME, Spot};
use crate::verdict::problem::Problem;

/// Whether a gang's pod may be assigned to its node. `tolerations` are those of the template that its Workload gets.
pub fn check(kueue: &Kueue, node_name: &str, spot: &Spot, tolerations: &[Toleration]) -> Result<(), Problem> {
    let is_watched = spot.written().0 == [HOSTNAME] && kueue.settings.has(Behaviour::ReplacesNodes).maybe();
    let Some(node) = kueue.nodes.get(node_name).filter(|_| is_watched) else { return Ok(()) };
    let then = "and Kueue could evict the whole Workload once this pod has ended";
    if node.is_cordoned {
        return Err(unplaced(format!("node {node_name} is cordoned, {then}"), "import it once the node is uncordoned"));
    }
    let all = tolerations.iter().chain(&kueue.queues.flavors[&spot.flavor].spec.tolerations);
    let lasting = all.filter(|toleration| toleration.toleration_seconds.is_none());
    let is_borne =
        |taint: &&Taint| taint.effect == "PreferNoSchedule" || lasting.clone().any(|own| tolerates(own, taint));
    let Some(Taint { key, .. }) = node.taints.iter().find(|taint| !is_borne(taint)) else { return Ok(()) };
    Err(unplaced(
        format!(
            "neither its template nor flavor {} tolerates the taint {key} of node {node_name}, {then}",
            spot.flavor
        ),
        "give the queue a flavor that tolerates it, or import once the taint is gone",
    ))
}

/// The same for one of an owner's pods, which loses its spot if it may not.
pub fn screen(kueue: &Kueue, judged: &mut Judged, tolerations: &[Toleration]) {
    let Judged { pod, verdict, placement: Some(placement), .. } = judged else { return };
    if let Some(Err(problem)) = placement.spot.as_deref().map(|spot| check(kueue, &pod.node, spot, tolerations)) {
        verdict.flag(problem);
        Arc::make_mut(placement).spot = None;
    }
}
