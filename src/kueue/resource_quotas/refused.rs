//! The owners that Kueue has admitted, and that lack pods for which a ResourceQuota has no room.

use std::collections::{HashMap, HashSet};

use super::equivalent;
use crate::k8s::owner::Owners;
use crate::k8s::resource_quota::{Limit, Subject};
use crate::kueue::Kueue;
use crate::kueue::workload::{Set, Workload};
use crate::verdict::problem::{Code, Finding, Problem};
use crate::verdict::sighting::Sighting;

/// The least that one pod of the set adds to a limit.
fn asked(kueue: &Kueue, set: &Set, limit: &Limit) -> i64 {
    if matches!(limit.subject, Subject::Pods | Subject::PodObjects) {
        return 1;
    }
    // A charge for several classes does not say which of them a pod claims.
    let charged = equivalent(kueue, limit.subject).filter(|found| found.classes.len() <= 1);
    charged
        .and_then(|found| set.lines.iter().find(|line| line.resource == found.resource))
        .map_or(0, |line| line.amount)
}

/// Why no more pods of a set can be made, where the owner has `pods`. Whether they are in a scope is unknown.
fn refusal(kueue: &Kueue, workload: &Workload, pods: u32) -> Option<Problem> {
    let (queue, quotas) = (workload.cluster_queue.as_ref()?, kueue.resource_quotas.get(&workload.namespace)?);
    // With several sets, the pods that it has may be of any.
    let lacking = workload.sets.iter().filter(|set| set.count.saturating_sub(set.reclaimed) > pods);
    for set in lacking {
        for limit in quotas.values().filter(|quota| !quota.is_scoped()).flat_map(|quota| quota.limits()) {
            let (asked, used) = (asked(kueue, set, &limit), limit.used.unwrap_or(0));
            if asked == 0 || used.saturating_add(asked) <= limit.hard {
                continue;
            }
            let [asks, uses, hard] = [asked, used, limit.hard].map(|amount| limit.spell(amount));
            let message = format!(
                "it holds quota in ClusterQueue {queue}, but {} refuses its next pod: that takes {asks} of {}, with {uses} of {hard} used",
                limit.quota.title(),
                limit.key
            );
            return Some(match asked > limit.hard {
                true => {
                    Code::Stuck.problem(message, "raise that limit, or submit the work again with smaller requests")
                }
                false => {
                    Code::Paused.problem(message, "raise that limit, or wait for other pods of the namespace to end")
                }
            });
        }
    }
    None
}

/// `pods` are all those of `namespaces`.
pub fn find(kueue: &Kueue, pods: &[Sighting], owners: &Owners, namespaces: &[String]) -> Vec<Finding> {
    let (mut owned, mut unfollowed) = (HashMap::<&str, u32>::new(), HashSet::new());
    for seen in pods.iter().filter(|seen| !seen.finished() && kueue.resource_quotas.contains_key(&*seen.pod.namespace))
    {
        // The owners of a pod that is out of scope may not have been read.
        unfollowed.extend((!seen.selected).then_some(&*seen.pod.namespace));
        for link in seen.pod.chain(owners) {
            *owned.entry(&link.reference.uid).or_default() += 1;
        }
    }
    let mut findings = Vec::new();
    for workload in kueue.workloads.within(namespaces).filter(|workload| workload.sound()) {
        let [owner] = &workload.owners[..] else { continue };
        if owner.kind == "Pod" || workload.is_group || unfollowed.contains(workload.namespace.as_str()) {
            continue;
        }
        let problem = refusal(kueue, workload, owned.get(owner.uid.as_str()).copied().unwrap_or(0));
        findings.extend(problem.map(|problem| Finding { problem, object: Some(workload.title()) }));
    }
    findings
}
