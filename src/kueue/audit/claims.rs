//! Whether a Workload counts the devices of a pod's resource claims.
//!
//! A fault here is `ResourceClaims` and not `WrongCharge`, so that what was allowed in an import can be allowed again.

use crate::k8s::pod::Pod;
use crate::k8s::quantity::Amounts;
use crate::kueue::api::ClusterQueue;
use crate::kueue::charge::claims::{Claimed, not_covered};
use crate::kueue::charge::covered;
use crate::kueue::charge::usage::Tariff;
use crate::verdict::Verdict;
use crate::verdict::problem::Code;
use crate::verdict::sighting::{Claims, Sighting};
use crate::verdict::totals::{misstated, repair_in};

/// What is kept of a pod that has claims.
pub fn sight(tariff: Tariff, pod: &Pod, claimed: Claimed) -> Option<Box<Claims>> {
    if pod.spec.resource_claims.is_empty() {
        return None;
    }
    let bare = tariff.charge(&pod.spec, &Claimed::default());
    let (blind, refused): (Vec<_>, Vec<_>) = claimed.refusals.into_iter().partition(|refusal| refusal.is_blind);
    Some(Box::new(Claims {
        without: bare.readings.into_iter().chain([bare.amounts]).collect(),
        resources: claimed.devices.into_keys().collect(),
        refusals: refused.into_iter().map(|refusal| refusal.problem).collect(),
        is_blind: !blind.is_empty(),
    }))
}

/// Flags what is wrong with the devices. Gives how the rest of the charge is wrong, where that can be told.
/// `fault` is how the whole charge differs from what is due.
pub fn audit(
    (seen, claims): (&Sighting, &Claims),
    (queue, tariff): (&ClusterQueue, Tariff),
    charged: &Amounts,
    fault: Option<String>,
    verdict: &mut Verdict,
) -> Option<String> {
    for problem in &claims.refusals {
        verdict.flag(problem.clone());
    }
    let name = &queue.metadata.name;
    for resource in claims.resources.iter().filter(|resource| !queue.covers(resource) && !tariff.ignores_undeclared()) {
        verdict.flag(not_covered(name, resource));
    }
    if claims.is_blind {
        verdict.caveats.push("what some pods' resource claims come to is unknown, so their devices were not checked");
    }
    let fault = fault?;
    // Any resource that the pod does not ask for by itself may be that of a claim.
    let differs = |bare: &Amounts| {
        let mut due = covered(bare.clone(), queue).0;
        due.retain(|resource, _| !claims.resources.contains(resource));
        let mut held = charged.clone();
        held.retain(|resource, _| due.contains_key(resource));
        misstated(&due, &held)
    };
    if let Some(wrong) = claims.without.iter().map(differs).collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()) {
        return Some(wrong);
    }
    if !claims.is_blind {
        let message = format!("with the devices of its resource claims, the pod {fault}");
        verdict.flag(Code::ResourceClaims.waivable(message, repair_in(&seen.pod.namespace)).mendable());
    }
    None
}
