//! Kueue's queues and flavors at a glance.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Queues;
use super::quota::{quota_of, used};
use crate::k8s::object::OwnerRef;
use crate::k8s::owner::Owners;
use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, StopPolicy};
use crate::kueue::keys::IN_USE;
use crate::kueue::workload::{Workload, Workloads};
use crate::scheduler::overview::{FlavorState, FlavorStatus, Overview, QueueStatus, tally};
use crate::verdict::sighting::Sighting;

const PHASES: [&str; 6] = ["Pending", "QuotaReserved", "Admitted", "Evicted", "Inactive", "Finished"];

fn phase(workload: &Workload) -> &'static str {
    match workload {
        _ if workload.finished() => "Finished",
        Workload { active: false, .. } => "Inactive",
        Workload { cluster_queue: None, .. } => "Pending",
        Workload { evicted: Some(_), .. } => "Evicted",
        Workload { admitted: true, .. } => "Admitted",
        _ => "QuotaReserved",
    }
}

impl Queues {
    fn state(&self, queue: &ClusterQueue) -> String {
        match (queue.spec.stop_policy, queue.inactive()) {
            _ if queue.metadata.terminating() => "Terminating".into(),
            (StopPolicy::HoldAndDrain, _) => "Draining".into(),
            (StopPolicy::Hold, _) => "Closed".into(),
            (StopPolicy::None, Some(reason)) => format!("Inactive ({reason})"),
            (StopPolicy::None, None) if queue.flavors().any(|f| !self.flavors.contains_key(&f.name)) => {
                "Inactive (FlavorNotFound)".into()
            }
            (StopPolicy::None, None) => "Open".into(),
        }
    }

    fn flavor_status(&self, name: &str, users: BTreeSet<&String>) -> FlavorStatus {
        let cluster_queues: Vec<String> = users.into_iter().cloned().collect();
        let (state, held_by) = match self.flavors.get(name).map(|flavor| &flavor.metadata) {
            None => (FlavorState::Missing, Vec::new()),
            Some(meta) if meta.terminating() => {
                // Kueue keeps its finalizer for as long as any queue's spec names the flavor.
                let holders = |finalizer: &String| match finalizer == IN_USE && !cluster_queues.is_empty() {
                    true => cluster_queues.iter().map(|queue| format!("ClusterQueue/{queue}")).collect(),
                    false => vec![format!("finalizer {finalizer}")],
                };
                (FlavorState::Terminating, meta.finalizers.iter().flat_map(holders).collect())
            }
            Some(_) => (FlavorState::Active, Vec::new()),
        };
        FlavorStatus { name: name.into(), state, cluster_queues, held_by }
    }
}

fn queues(kueue: &Kueue) -> Vec<QueueStatus> {
    let mut phases = HashMap::<&str, Vec<&str>>::new();
    for workload in kueue.workloads.iter() {
        let asked = || Some(&kueue.queues.local(&workload.namespace, &workload.queue)?.spec.cluster_queue);
        if let Some(queue) = workload.cluster_queue.as_ref().or_else(asked) {
            phases.entry(queue).or_default().push(phase(workload));
        }
    }
    let used = used(kueue);
    let status = |(name, queue): (&String, &ClusterQueue)| QueueStatus {
        name: name.clone(),
        state: kueue.queues.state(queue),
        parent: Some(queue.spec.cohort_name.clone()).filter(|cohort| !cohort.is_empty()),
        counts: tally(&PHASES, phases.get(name.as_str()).into_iter().flatten().copied()),
        quota: quota_of(queue, &used, &BTreeMap::new()),
    };
    kueue.queues.cluster.iter().map(status).collect()
}

/// Every flavor that exists, or that a queue names.
fn flavors(queues: &Queues) -> Vec<FlavorStatus> {
    let mut users: BTreeMap<&String, BTreeSet<&String>> =
        queues.flavors.keys().map(|name| (name, BTreeSet::new())).collect();
    for (name, queue) in &queues.cluster {
        for quotas in queue.flavors() {
            users.entry(&quotas.name).or_default().insert(name);
        }
    }
    users.into_iter().map(|(name, users)| queues.flavor_status(name, users)).collect()
}

/// The run that imported a pod, or its group, or its owner.
fn run_of(seen: &Sighting, owners: &Owners, workloads: &Workloads) -> Option<String> {
    let namespace = &seen.pod.namespace;
    if seen.pod.armed {
        return seen.run.clone().or_else(|| workloads.named(namespace, seen.names.as_ref()?)?.run.clone());
    }
    seen.pod.chain(owners).iter().filter(|link| !link.reference.is("", "Pod")).find_map(|link| {
        let OwnerRef { kind, name, uid, .. } = link.reference;
        workloads.naming(namespace, kind, name).into_iter().find(|workload| workload.owned_by(uid))?.run.clone()
    })
}

pub fn overview(kueue: &Kueue, pods: &[Sighting], owners: &Owners, namespaces: &[String]) -> Overview {
    let imported = kueue.workloads.within(namespaces).filter(|workload| !workload.is_fence);
    let mut runs: BTreeMap<String, usize> = imported.filter_map(|workload| Some((workload.run.clone()?, 0))).collect();
    for seen in pods.iter().filter(|seen| seen.counts() && !seen.terminating) {
        if let Some(run) = run_of(seen, owners, &kueue.workloads) {
            *runs.entry(run).or_default() += 1;
        }
    }
    Overview { queues: queues(kueue), flavors: flavors(&kueue.queues), runs }
}
