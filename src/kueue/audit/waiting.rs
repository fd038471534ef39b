//! The work in Kueue's queues that has not started, and whether it ever will by itself.
//!
//! The cause is worked out from the queues as they were read. What Kueue last wrote on a Workload may be older than they are.

use std::collections::{HashMap, HashSet};

use super::fit::{Bounds, never_fits};
use crate::k8s::blueprint::Life;
use crate::k8s::object::OwnerRef;
use crate::k8s::owner::{Link, Owners};
use crate::kueue::Kueue;
use crate::kueue::api::ClusterQueue;
use crate::kueue::queues::route::check_namespace;
use crate::kueue::resource_quotas::refused;
use crate::kueue::workload::Workload;
use crate::text::{count, shell, some_of};
use crate::verdict::Verdict;
use crate::verdict::problem::{Code, Finding, Problem};
use crate::verdict::sighting::Sighting;
use crate::verdict::stall::{of_pod, unplaced, waiting};

/// What Kueue says of a Workload whose requests it refuses, whatever the quota.
const INVALID: [&str; 2] = ["didn't satisfy LimitRange constraints", "resources validation failed"];

/// The Workload that a pod runs or waits under.
fn workload_of<'a>(kueue: &'a Kueue, seen: &Sighting, chain: &[Link]) -> Option<&'a Workload> {
    let pod = &seen.pod;
    let named = seen.names.as_ref().and_then(|name| kueue.workloads.named(&pod.namespace, name));
    let own = || kueue.workloads.naming(&pod.namespace, "Pod", &pod.name).into_iter().find(|w| w.owned_by(&pod.uid));
    named.or_else(own).or_else(|| Some(kueue.ledger().queued_owner(&pod.namespace, chain)?.1))
}

/// The ClusterQueue that admits work from this LocalQueue, or why none does. The hints are for work that waits, not for an import.
fn way_in<'a>(kueue: &'a Kueue, namespace: &str, name: &str) -> Result<&'a ClusterQueue, Problem> {
    if name.is_empty() {
        return Err(Code::Stuck.problem(
            "it names no queue, and Kueue holds such work back under manageJobsWithoutQueueName",
            "give it the label kueue.x-k8s.io/queue-name",
        ));
    }
    let mut verdict = Verdict::default();
    let queue = kueue.queues.follow(namespace, name, &mut verdict);
    if let Some(queue) = queue {
        verdict.flag_each(kueue.queues.defect(queue));
        check_namespace(queue, namespace, &kueue.settings, &mut verdict);
    }
    let reworded = verdict.problems.iter().filter_map(|problem| {
        let Problem { code, message, hint, .. } = &**problem;
        Some(match code {
            Code::Unsupported => return None,
            Code::QueueClosed => Code::Paused.problem(message, hint.split(", or pass").next().unwrap_or_default()),
            Code::QueueDraining => Code::Paused.problem(message.split(", so").next().unwrap_or_default(), hint),
            Code::LocalQueueNotFound => {
                Code::Stuck.problem(message, "create it, and the work is queued there by itself")
            }
            Code::QueueTerminating => Code::Stuck.problem(message, "label the work for a queue that stays"),
            _ => Code::Stuck.problem(message, hint.split(", or pass").next().unwrap_or_default()),
        })
    });
    match (reworded.min_by_key(|problem| problem.code), queue) {
        (None, Some(queue)) => Ok(queue),
        (problem, _) => Err(problem.unwrap_or_else(|| waiting("its queue could not be followed"))),
    }
}

/// Why Kueue does not look at this kind of work for now. An import may call for either, so neither is an error.
fn unattended(kueue: &Kueue, owner: Option<&OwnerRef>) -> Option<Problem> {
    let settings = &kueue.settings;
    let is_off = match owner {
        Some(owner) => settings.config_known() && !settings.config.integrates(owner),
        None => settings.ignores_pods() && !["deployment", "statefulset"].iter().any(|name| settings.config.runs(name)),
    };
    if is_off {
        let kind = owner.map_or("Pod", |owner| &owner.kind);
        let message = format!("Kueue's integration for the kind {kind} is off, so nothing would start it");
        return Some(
            Code::Paused.problem(message, "try a configuration that has it with --kueue-config, then apply that"),
        );
    }
    stopped(kueue)
}

fn stopped(kueue: &Kueue) -> Option<Problem> {
    let hint = "start it, once this report shows no pod that it would delete";
    kueue.signs().is_scaled_to_zero().then(|| Code::Paused.problem("Kueue's controller is scaled to 0", hint))
}

fn deactivated(workload: &Workload) -> Problem {
    let hint = format!(
        "to queue it again, set spec.active to true; `kubectl -n {} get workloads` lists the Workloads",
        shell(&workload.namespace)
    );
    match workload.evicted.as_deref().and_then(|reason| reason.strip_prefix("DeactivatedDueTo")) {
        Some(cause) => Code::Stuck.problem(format!("Kueue has deactivated its Workload: {cause}"), hint),
        None => Code::Paused.problem("its Workload is deactivated", hint),
    }
}

/// Why a Workload is not admitted.
fn diagnose(kueue: &Kueue, workload: &Workload, bounds: &Bounds) -> Problem {
    if !workload.active {
        return deactivated(workload);
    }
    if let Some(queue) = &workload.cluster_queue {
        return stopped(kueue).unwrap_or_else(|| match workload.admitted {
            true => waiting(format!("it is admitted to ClusterQueue {queue}, and Kueue has yet to let it start")),
            false => waiting(format!("it has quota in ClusterQueue {queue}, and waits for admission checks")),
        });
    }
    let queue = match way_in(kueue, &workload.namespace, &workload.queue) {
        Ok(queue) => queue,
        Err(problem) => return problem,
    };
    let said = workload.refusal().map_or("", |refusal| &refusal.message);
    if INVALID.iter().any(|words| said.contains(words)) {
        return Code::Stuck
            .problem(format!("Kueue refuses its requests: {said}"), "submit it again with other requests");
    }
    never_fits(kueue, workload, queue, bounds).or_else(|| stopped(kueue)).unwrap_or_else(|| {
        let says = if said.is_empty() { String::new() } else { format!("; Kueue says: {said}") };
        waiting(format!("it waits for quota in ClusterQueue {}{says}", queue.metadata.name))
    })
}

/// Whether a Workload that has no pod at all stands for work that is still to start.
fn awaits_pods(workload: &Workload) -> bool {
    // Kueue puts that of a StatefulSet with no replicas on hold, and makes variants of a Workload that it owns.
    let is_idle = workload.refusal().is_some_and(|refusal| refusal.reason == "OnHold")
        || workload.owners.iter().any(|owner| ["Pod", "Workload"].contains(&owner.kind.as_str()));
    let is_leftover = workload.run.is_some()
        && !workload.active
        && workload.evicted.as_deref().is_none_or(|why| why == "Deactivated");
    !(workload.admitted || workload.finished() || workload.deleting || workload.is_fence || is_idle || is_leftover)
}

/// Kueue makes no Workload for a group until it has all its members, unless it is told to.
fn without_workload(kueue: &Kueue, seen: &Sighting, members: &HashMap<(&str, &str), u32>) -> Problem {
    let pod = &seen.pod;
    if let Some(problem) = way_in(kueue, &pod.namespace, &seen.asks.queue).err().or_else(|| unattended(kueue, None)) {
        return problem;
    }
    let have = pod.group.as_ref().and_then(|group| members.get(&(&*pod.namespace, &*group.name)));
    match (have, seen.membership.as_ref().and_then(|place| place.total)) {
        (Some(&have), Some(total)) if have < total => {
            waiting(format!("its pod group has {have} of its {}", count(total as usize, "pod")))
        }
        _ => waiting("Kueue has made no Workload for it yet"),
    }
}

/// The suspended owners that name a queue, and for which Kueue has made no Workload.
fn overlooked(kueue: &Kueue, owners: &Owners) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (namespace, reference) in &owners.suspended {
        let chain = owners.chain(namespace, reference);
        let Some(owner) = chain.first().and_then(|link| link.object) else { continue };
        let Some(blueprint) = owner.blueprint.as_ref().filter(|blueprint| blueprint.life == Life::Suspended) else {
            continue;
        };
        let named = kueue.workloads.naming(namespace, &reference.kind, &reference.name);
        let Some(queue) = kueue.settings.queue_of(&owner.metadata).filter(|_| named.is_empty()) else { continue };
        let mut verdict = Verdict::default();
        let spec = blueprint.sets.first().map(|set| set.template.spec()).unwrap_or_default();
        kueue.priorities.of(&owner.metadata, &spec, &kueue.settings, &kueue.gaps, &mut verdict);
        let classless = verdict.blocker().filter(|problem| problem.code == Code::PriorityClassNotFound);
        let classless = classless.filter(|_| !kueue.gaps.keys().any(|kind| kind.ends_with("PriorityClass")));
        let problem = way_in(kueue, namespace, queue)
            .err()
            .or_else(|| classless.map(|problem| Code::Stuck.problem(&problem.message, "create that class")))
            .or_else(|| unattended(kueue, Some(reference)))
            .unwrap_or_else(|| waiting("Kueue has made no Workload for it yet"));
        findings.push(Finding { problem, object: Some(reference.title(namespace)) });
    }
    findings
}

/// Where an admitted pod holds quota, as in "on flavor a100 of ClusterQueue main".
fn admission(workload: &Workload, seen: &Sighting) -> Option<String> {
    let queue = workload.cluster_queue.as_ref().filter(|_| workload.holds_quota())?;
    let sets = workload.set(seen.role()).map_or(&workload.sets[..], std::slice::from_ref);
    let mut flavors = Vec::from_iter(sets.iter().flat_map(|set| set.lines.iter()).map(|line| &line.flavor));
    flavors.sort();
    flavors.dedup();
    Some(match flavors[..] {
        [] => format!("in ClusterQueue {queue}"),
        _ => format!("on flavor {} of ClusterQueue {queue}", some_of(flavors, 3)),
    })
}

/// `pods` are all those of `namespaces`. Each that is held back has a finding, and so has each owner that has no pod for that.
pub fn stalls(kueue: &Kueue, pods: &[Sighting], owners: &Owners, namespaces: &[String]) -> Vec<Finding> {
    let (mut with_pods, mut members, mut bounds) = (HashSet::new(), HashMap::new(), Bounds::of(kueue));
    let mut unstarted = Vec::new();
    for seen in pods.iter().filter(|seen| !seen.finished() && !seen.terminating) {
        let (pod, chain) = (&seen.pod, seen.pod.chain(owners));
        let workload = workload_of(kueue, seen, &chain);
        with_pods.extend(chain.iter().map(|link| link.reference.uid.as_str()));
        if let Some(group) = &pod.group {
            *members.entry((&*pod.namespace, &*group.name)).or_default() += 1;
        }
        match workload {
            Some(workload) if !pod.node.is_empty() => bounds.note(pod, workload),
            _ if pod.node.is_empty() && seen.selected && !pod.is_daemon() => unstarted.push((seen, workload)),
            _ => {}
        }
    }

    let (mut findings, mut causes) = (Vec::new(), HashMap::new());
    for (seen, workload) in unstarted {
        let problem = match workload {
            Some(workload) if seen.gated => {
                let cause = causes.entry((&workload.namespace, &workload.name));
                Some(cause.or_insert_with(|| diagnose(kueue, workload, &bounds)).clone())
            }
            None if seen.gated => Some(without_workload(kueue, seen, &members)),
            _ => unplaced(seen, &kueue.nodes, workload.and_then(|workload| admission(workload, seen)).as_deref()),
        };
        findings.extend(problem.map(|problem| of_pod(seen, problem)));
    }
    for workload in kueue.workloads.within(namespaces).filter(|workload| awaits_pods(workload)) {
        let has_pods = causes.contains_key(&(&workload.namespace, &workload.name))
            || workload.owners.iter().any(|owner| with_pods.contains(owner.uid.as_str()));
        if !has_pods {
            findings.push(Finding { problem: diagnose(kueue, workload, &bounds), object: Some(workload.title()) });
        }
    }
    findings.extend(overlooked(kueue, owners));
    findings.extend(refused::find(kueue, pods, owners, namespaces));
    findings
}
