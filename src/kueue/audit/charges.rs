//! Whether the Workload that a pod runs under counts it rightly. Kueue never works a charge out again.

use std::sync::Arc;

use super::claims;
use super::orphans::orphan;
use super::standing::Inquiry;
use crate::k8s::quantity::Amounts;
use crate::kueue::Kueue;
use crate::kueue::charge::covered;
use crate::kueue::charge::flavor::fits_node;
use crate::kueue::check::refusals::already_managed;
use crate::kueue::workload::{Set, Workload};
use crate::verdict::Verdict;
use crate::verdict::placement::Line;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::has_record;
use crate::verdict::row::{Outcome, Row};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::{misstated, repair_in};

/// The fault of the queue and not of the charge, if it no longer has quota where the Workload holds some.
fn withdrawn(kueue: &Kueue, workload: &Workload) -> Option<Problem> {
    let name = workload.cluster_queue.as_ref().filter(|_| workload.holds_quota())?;
    let queue = kueue.queues.cluster.get(name)?;
    let is_offered = |line: &&Line| {
        let quotas = queue.flavors().filter(|quotas| quotas.name == line.flavor).flat_map(|quotas| &quotas.resources);
        line.amount == 0 || quotas.into_iter().any(|quota| quota.name == line.resource)
    };
    let Line { flavor, resource, .. } =
        workload.sets.iter().flat_map(|set| set.lines.iter()).find(|line| !is_offered(line))?;
    Some(Code::WrongCharge.problem(
        format!("the pod is charged {resource} on flavor {flavor}, for which ClusterQueue {name} has no quota"),
        "put that back into the queue until this work has ended",
    ))
}

/// How the charge for one pod differs from what it should be, worded to follow "the pod".
fn miscounted(kueue: &Kueue, seen: &Sighting, workload: &Workload, set: &Set, verdict: &mut Verdict) -> Option<String> {
    let name = workload.cluster_queue.as_ref()?;
    let Some(queue) = kueue.queues.cluster.get(name) else {
        return Some(format!("is charged to ClusterQueue {name}, which does not exist"));
    };
    let node = kueue.nodes.get(&*seen.pod.node);
    for Line { flavor, .. } in set.lines.iter().filter(|line| line.amount > 0) {
        if !kueue
            .queues
            .flavors
            .get(flavor)
            .is_some_and(|flavor| node.is_none_or(|node| fits_node(flavor, &node.labels)))
        {
            return Some(format!(
                "is charged to flavor {flavor} of ClusterQueue {name}, which is not that of its node"
            ));
        }
    }
    // Kueue charges its own jobs by their templates, which may differ from the pods for good reasons.
    // The same goes for the templates of claims.
    if workload.run.is_none() && (!seen.pod.armed || seen.claims.is_some()) {
        return None;
    }
    let amounts =
        |lines: &[Line]| -> Amounts { lines.iter().map(|line| (line.resource.clone(), line.amount)).collect() };
    let charged = amounts(&set.lines);
    let differs = |asked: Amounts| misstated(&covered(asked, queue).0, &charged);
    let fault = differs(amounts(&seen.asks.lines))
        .filter(|_| seen.readings.iter().all(|reading| differs(reading.clone()).is_some()));
    match &seen.claims {
        Some(claims) => claims::audit((seen, claims), (queue, kueue.tariff()), &charged, fault, verdict),
        None => fault,
    }
}

/// The name of the pod's set in the Workload, if that has several.
pub fn role<'a>(inquiry: &Inquiry<'a>) -> Option<&'a str> {
    let seen = inquiry.seen;
    let owner = inquiry.imported_owner().filter(|_| !seen.pod.armed && seen.membership.is_none());
    seen.role().or(owner.and_then(|owner| seen.pod.set_in(&owner, &inquiry.chain)))
}

pub fn audit(inquiry: &Inquiry, workload: &Workload, row: &mut Row) {
    let Inquiry { kueue, seen, chain, .. } = inquiry;
    let (pod, verdict) = (&seen.pod, &mut row.verdict);
    let is_counted_by_owner = !pod.armed && seen.membership.is_none();
    let is_handed_over = chain.iter().any(|link| link.object.is_none() || kueue.ledger().is_queued(link));
    if is_counted_by_owner && workload.run.is_some() && !is_handed_over {
        let was_armed = chain.iter().filter_map(|link| link.object).any(|owner| has_record(&owner.metadata));
        return verdict.insist(orphan(&kueue.workloads, workload, pod, was_armed));
    }
    let owner = inquiry.imported_owner().filter(|_| is_counted_by_owner);
    let role = role(inquiry);
    let is_compared = owner.and_then(|owner| owner.blueprint()).is_some_and(|blueprint| !blueprint.sets.is_empty());
    if owner.is_some_and(|owner| owner.object.is_some()) && !is_compared {
        verdict
            .caveats
            .push("whether some owners still equal their Workloads; a check with --whole says what stands in the way");
    }
    row.placement = Some(Arc::new(workload.placement(role)));
    let wrong = match workload.set(role) {
        _ if !workload.holds_quota() => Some("runs under a Workload that holds no quota".into()),
        None if role.is_some() => Some("has a role that its group's Workload lacks, so it is not counted".into()),
        None if is_compared => Some("is in none of its owner's pod sets, so it is not counted".into()),
        None if workload.run.is_some() => None,
        None => {
            verdict.caveats.push(
                "the charges of jobs with several pod sets that Kueue queued itself were not compared with their pods",
            );
            None
        }
        Some(set) => miscounted(kueue, seen, workload, set, verdict),
    };
    if !kueue.nodes.contains_key(&*pod.node) && !pod.node.is_empty() {
        verdict.caveats.push("some pods' nodes are unknown, so their flavors were not checked");
    }
    if let Some(deadline) = workload.deadline().filter(|_| workload.run.is_some()) {
        verdict.flag(Code::TimeLimit.problem(
            format!("Kueue will stop the pod at {deadline}, when its maximum execution time is over"),
            "undo its import unless it ends by then",
        ));
    }
    if let Some(problem) = withdrawn(kueue, workload) {
        return verdict.insist(problem);
    }
    match (wrong, &workload.run) {
        (Some(wrong), _) => {
            verdict.insist(Code::WrongCharge.problem(format!("the pod {wrong}"), repair_in(&pod.namespace)).mendable());
        }
        (None, Some(_)) => row.progress = Outcome::AlreadyImported,
        (None, None) => verdict.queued(already_managed()),
    }
}
