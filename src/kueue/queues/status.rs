//! Kueue's queues and flavors at a glance, and opening or closing a queue.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::json;

use crate::k8s::object::OwnerRef;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::webhook::VALIDATING;
use crate::k8s::write::{Verb, Write};
use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, StopPolicy};
use crate::kueue::install::presence::was_reconciled;
use crate::kueue::keys::IN_USE;
use crate::kueue::workload::Workload;
use crate::scheduler::overview::{FlavorState, FlavorStatus, Overview, Position, QueueStatus, Switch, tally};
use crate::scheduler::presence::Presence;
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

impl Kueue {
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

    pub fn overview(&self, pods: &[Sighting], namespaces: &[String]) -> Overview {
        let mut phases = HashMap::<&str, Vec<&str>>::new();
        for workload in self.workloads.iter() {
            let asked =
                || self.local_queue(&workload.namespace, &workload.queue).map(|queue| &queue.spec.cluster_queue);
            workload
                .cluster_queue
                .as_ref()
                .or_else(asked)
                .into_iter()
                .for_each(|queue| phases.entry(queue).or_default().push(phase(workload)));
        }
        let used = self.used();
        let queues = self.cluster_queues.iter().map(|(name, queue)| QueueStatus {
            name: name.clone(),
            state: self.state(queue),
            parent: Some(queue.spec.cohort_name.clone()).filter(|cohort| !cohort.is_empty()),
            counts: tally(&PHASES, phases.get(name.as_str()).into_iter().flatten().copied()),
            quota: Self::quota_of(queue, &used, &BTreeMap::new()),
        });
        let mut flavors: BTreeMap<&String, BTreeSet<&String>> =
            self.flavors.keys().map(|name| (name, BTreeSet::new())).collect();
        for (name, queue) in &self.cluster_queues {
            for quotas in queue.flavors() {
                flavors.entry(&quotas.name).or_default().insert(name);
            }
        }

        let imported = self.workloads.within(namespaces).filter(|workload| !workload.is_fence);
        let mut runs: BTreeMap<String, usize> =
            imported.filter_map(|workload| Some((workload.run.clone()?, 0))).collect();
        for seen in pods.iter().filter(|seen| seen.counts() && !seen.terminating) {
            let (namespace, owner) = (&seen.row.namespace, seen.row.owner.as_ref());
            let of_group = || self.workloads.named(namespace, seen.names.as_ref()?)?.run.clone();
            let of_job = || {
                let OwnerRef { kind, name, uid, .. } = &**owner?;
                self.workloads.naming(namespace, kind, name).into_iter().find(|w| w.owned_by(uid))?.run.clone()
            };
            let run = if seen.row.armed { seen.run.clone().or_else(of_group) } else { of_job() };
            run.into_iter().for_each(|run| *runs.entry(run).or_default() += 1);
        }
        Overview {
            queues: queues.collect(),
            flavors: flavors.into_iter().map(|(name, users)| self.flavor_status(name, users)).collect(),
            runs,
        }
    }

    pub fn queue_resource(&self) -> Resource {
        self.version.resource("ClusterQueue")
    }

    pub fn switch(&self, key: &Key, raw: &str, to: Position) -> serde_json::Result<Switch> {
        let queue: ClusterQueue = serde_json::from_str(raw)?;
        let set = |policy: &str| {
            let patch = json!({"metadata": queue.metadata.preconditions(), "spec": {"stopPolicy": policy}});
            Switch::Write(Write::new(key, Verb::Patch, patch))
        };
        let stopped = queue.inactive() == Some("Stopped");
        let reflected = if to == Position::Open { !stopped } else { queue.inactive().is_some() };
        let confirms = self.presence() >= Presence::Presumed || (self.forbidden(VALIDATING) && was_reconciled(&queue));
        let unconfirmed = confirms && (queue.active().is_none() || !reflected);
        Ok(match (to, queue.spec.stop_policy) {
            (Position::Open, StopPolicy::Hold | StopPolicy::HoldAndDrain) => set("None"),
            (Position::Closed, StopPolicy::None) => set("Hold"),
            _ if unconfirmed => Switch::Unconfirmed,
            (Position::Closed, StopPolicy::Hold) => {
                Switch::Reached("closed: it admits nothing new, and what runs is left alone".into())
            }
            (Position::Closed, StopPolicy::HoldAndDrain) => {
                Switch::Reached("closed, and stays on HoldAndDrain, which evicts what runs".into())
            }
            (Position::Open, StopPolicy::None) => match queue.inactive().filter(|_| !stopped) {
                Some(reason) => Switch::Refused(format!(
                    "is not stopped, but is inactive for another reason: {reason}; `kubectl describe` says more"
                )),
                None => Switch::Reached("open".into()),
            },
        })
    }
}
