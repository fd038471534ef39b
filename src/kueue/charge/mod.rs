//! Works out where a pod goes and what it costs there: its ClusterQueue, usage, flavors and priority.

pub mod claims;
pub mod flavor;
pub mod measure;
pub mod priority;
pub mod usage;

use self::claims::Claimed;
use self::flavor::Candidate;
use self::usage::Tariff;
use super::Kueue;
use super::api::ClusterQueue;
use super::queues::route;
use crate::k8s::pod::{Pod, PodSpec};
use crate::k8s::quantity::Amounts;
use crate::verdict::Verdict;
use crate::verdict::placement::{Line, Placement};
use crate::verdict::problem::{Code, Problem};

/// Works out as much as it can, and flags whatever stands in the way.
pub fn place(kueue: &Kueue, pod: &Pod, queue: &str, verdict: &mut Verdict) -> Placement {
    let namespace = &pod.metadata.namespace;
    let priority = kueue.priorities.of(&pod.metadata, &pod.spec, &kueue.settings, &kueue.gaps, verdict);
    let mut placement = Placement { queue: queue.into(), priority, ..Placement::default() };
    let claimed = kueue.tariff().claimed(pod);
    verdict.flag_each(claimed.refusals.iter().map(|refusal| refusal.problem.clone()));
    let Some(cluster_queue) = kueue.queues.follow(namespace, queue, verdict) else { return placement };
    placement.cluster_queue = Some(cluster_queue.metadata.name.clone());
    route::check_namespace(cluster_queue, namespace, &kueue.settings, verdict);
    match kueue.queues.defect(cluster_queue) {
        Some(problem) => verdict.flag(problem),
        None => {
            let amounts = amounts_in(cluster_queue, &pod.spec, &claimed, kueue.tariff(), verdict);
            placement.lines = with_flavors(kueue, cluster_queue, pod, amounts, verdict);
        }
    }
    kueue.queues.checks.flag(cluster_queue, &placement.lines, verdict);
    placement
}

/// What `queue` charges the pod for, and the resources that it has no quota for.
pub fn covered(mut amounts: Amounts, queue: &ClusterQueue) -> (Amounts, Amounts) {
    amounts.extend(queue.covers("pods").then(|| ("pods".into(), 1)));
    amounts.into_iter().partition(|(resource, _)| queue.covers(resource))
}

pub fn not_covered(queue: &str, resource: &str, tariff: Tariff) -> Option<Problem> {
    let may_be_mapped = tariff.blind_to_devices() && tariff.maps_devices() && resource.contains('/');
    let hint = if may_be_mapped {
        "grant the right to list deviceclasses, since Kueue may charge it under a mapped name"
    } else if tariff.ignores_undeclared() {
        return None;
    } else {
        "add it to the queue's coveredResources; or, only if no queue should count it, to Kueue's excludeResourcePrefixes"
    };
    Some(Code::ResourceNotCovered.problem(format!("ClusterQueue {queue} has no quota for {resource}"), hint))
}

/// How much of each resource the queue charges for the pod.
fn amounts_in(
    queue: &ClusterQueue,
    pod: &PodSpec,
    claimed: &Claimed,
    tariff: Tariff,
    verdict: &mut Verdict,
) -> Amounts {
    let charge = tariff.charge(pod, claimed);
    if !charge.readings.is_empty() {
        verdict.caveats.push(
            "Kueue's releases differ on what some pods' transformations come to, so the largest charge was taken",
        );
    }
    let (amounts, uncovered) = covered(charge.amounts, queue);
    for (resource, amount) in uncovered {
        if amount > 0
            && let Some(problem) = not_covered(&queue.metadata.name, &resource, tariff)
        {
            let is_of_claims = claimed.devices.contains_key(&resource)
                && !tariff.charge(pod, &Claimed::default()).amounts.contains_key(&resource);
            verdict.flag(if is_of_claims { claims::not_covered(&queue.metadata.name, &resource) } else { problem });
        }
    }
    amounts
}

/// Kueue gives all resources of one resource group the same flavor.
fn with_flavors(
    kueue: &Kueue,
    queue: &ClusterQueue,
    Pod { metadata, spec: pod, .. }: &Pod,
    mut amounts: Amounts,
    verdict: &mut Verdict,
) -> Vec<Line> {
    let (name, node) = (&queue.metadata.name, kueue.nodes.get(&pod.node_name).map(|node| &node.labels));
    let mut lines = Vec::with_capacity(amounts.len());
    for group in &queue.spec.resource_groups {
        let used: Vec<_> =
            group.covered_resources.iter().filter_map(|resource| amounts.remove_entry(resource)).collect();
        if used.is_empty() {
            continue;
        }
        let requested: Vec<&str> =
            used.iter().filter(|(_, amount)| *amount > 0).map(|(resource, _)| resource.as_str()).collect();
        let candidates = group.flavors.iter().filter_map(|quotas| Candidate::of(kueue, quotas, metadata));
        let flavor = match flavor::choose(candidates.clone(), pod, node, &requested, !queue.spec.cohort_name.is_empty())
        {
            Ok(flavor) => &flavor.metadata,
            // Nothing is charged in this group, so no flavor is needed from it.
            Err(_) if requested.is_empty() => continue,
            Err(none) => {
                verdict.flag(none.problem(name, &requested, candidates));
                continue;
            }
        };
        if flavor.terminating() {
            let message = format!("ResourceFlavor {} is being deleted", flavor.name);
            verdict.flag(
                Code::FlavorTerminating.waivable(message, format!("give ClusterQueue {name} a flavor that stays")),
            );
        }
        if node.is_none() {
            verdict.caveats.push("some pods' nodes are unknown, so their flavors were told from their selectors alone");
        }
        for (resource, amount) in used {
            lines.push(Line { resource, flavor: flavor.name.clone(), amount });
        }
    }
    lines.sort_by(|a, b| a.resource.cmp(&b.resource));
    lines
}
