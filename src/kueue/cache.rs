//! Everything about Kueue that is loaded once, before the first pod is judged. Each part answers its own questions.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::from_str;

use super::charge::measure::Measured;
use super::charge::priority::Priorities;
use super::charge::usage::Tariff;
use super::install::presence::Signs;
use super::install::settings::Settings;
use super::keys;
use super::ledger::Ledger;
use super::owners::kinds;
use super::owners::kinds::Context;
use super::queues::Queues;
use super::topology::Topology;
use super::workload::{Workload, Workloads};
use crate::handover::kinds::{self as makers, Maker};
use crate::k8s::blueprint::Blueprint;
use crate::k8s::device::{self, Inventory};
use crate::k8s::node::{Node, Nodes};
use crate::k8s::object::{Bare, Meta};
use crate::k8s::owner::Owners;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::k8s::resource_quota::{self, ResourceQuota, ResourceQuotas};
use crate::k8s::webhook::VALIDATING;
use crate::scheduler::Cache;
use crate::scheduler::need::{Gaps, Need, Reach, Stage, is_forbidden};
use crate::scheduler::options::Options;
use crate::scheduler::presence::Installation;
use crate::scheduler::ties::{GroupQueue, Ties};
use crate::verdict::listed::Listed;
use crate::verdict::route::Lifted;
use crate::verdict::target::Target;

/// What a report has to admit for each kind that may not be read.
const LOST: [(&str, &str); 6] = [
    ("Cohort", "Cohorts could not be read, so their own quota and reclaim across nested cohorts were not checked"),
    ("Node", "Nodes could not be read, so flavors were told from each pod's own selectors"),
    ("PriorityClass", "PriorityClasses could not be read, so each pod's own priority was used"),
    (resource_quota::KIND, "ResourceQuotas could not be read, so whether one is in Kueue's way is unknown"),
    ("WorkloadPriorityClass", "WorkloadPriorityClasses could not be read"),
    (VALIDATING, "webhook configurations could not be read, so whether Kueue runs was told from its other signs"),
];

#[derive(Debug, Default)]
pub struct Kueue {
    pub settings: Settings,
    pub queues: Queues,
    pub priorities: Priorities,
    pub workloads: Workloads,
    pub nodes: Nodes,
    pub gaps: Gaps,
    pub context: Context,
    pub devices: Inventory,
    pub resource_quotas: ResourceQuotas,
    pub ties: Ties,
    pub lifted: Lifted,
    measured: Measured,
    /// When the reading began, by which a Lease is judged.
    read_at: Timestamp,
}

impl Kueue {
    pub fn new(settings: Settings, read_at: Timestamp) -> Self {
        let mut kueue = Self { settings, read_at, ..Self::default() };
        kueue.context.behaviours = kueue.settings.behaviours;
        kueue
    }

    pub fn signs(&self) -> Signs<'_> {
        Signs { install: &self.settings.install, queues: &self.queues, gaps: &self.gaps, now: self.read_at }
    }

    pub fn tariff(&self) -> Tariff<'_> {
        Tariff { settings: &self.settings, devices: &self.devices, measured: &self.measured, gaps: &self.gaps }
    }

    /// Nothing where no class exists and none is mapped, since then no claim can be charged.
    fn device_needs(&self) -> Vec<Need> {
        if self.devices.classes.is_empty() && self.settings.config.resources.device_class_mappings.is_empty() {
            return Vec::new();
        }
        vec![
            Reach::Everywhere(Query::all(device::claims())).optional(),
            Reach::Everywhere(Query::all(device::templates())).optional(),
            Reach::Cluster(Query::all(device::slices())).optional(),
        ]
    }

    pub fn ledger(&self) -> Ledger<'_> {
        Ledger { settings: &self.settings, workloads: &self.workloads }
    }
}

impl Cache for Kueue {
    fn target(&self) -> Target {
        Target::Kueue
    }

    fn options(&self) -> &Options {
        &self.settings.options
    }

    fn needs(&self, stage: Stage) -> Vec<Need> {
        let mut needs = self.settings.needs(stage);
        if stage == Stage::Devices {
            needs.extend(self.device_needs());
        }
        needs
    }

    fn absorb(&mut self, kind: &str, raw: &str) -> Result<bool> {
        match kind {
            "Workload" => self.workloads.insert(Workload::parse(raw)?),
            "LocalQueue" => self.queues.add_local(from_str(raw)?),
            "ClusterQueue" => self.queues.add_cluster(from_str(raw)?),
            "ResourceFlavor" => self.queues.add_flavor(from_str(raw)?),
            "AdmissionCheck" => self.queues.checks.add(from_str(raw)?),
            "ProvisioningRequestConfig" => self.queues.checks.add_config(from_str(raw)?),
            "Cohort" => self.queues.add_cohort(from_str(raw)?),
            "Topology" => {
                let Topology { metadata, spec, .. } = from_str(raw)?;
                self.queues.topologies.insert(metadata.name, spec.node_labels());
            }
            "PriorityClass" => self.priorities.add_pod_class(from_str(raw)?),
            "WorkloadPriorityClass" => self.priorities.add_workload_class(from_str(raw)?),
            "Node" => self.nodes.extend([Node::parse(raw)?]),
            "Namespace" => self.settings.add_namespace(from_str::<Bare>(raw)?.metadata),
            resource_quota::KIND => {
                let quota: ResourceQuota = from_str(raw)?;
                let in_namespace = self.resource_quotas.entry(quota.metadata.namespace.clone()).or_default();
                in_namespace.insert(quota.metadata.name.clone(), quota);
            }
            "Configuration" => self.settings.add_configuration(raw)?,
            "Lease" => return Ok(self.settings.add_lease(from_str(raw)?)),
            "Deployment" => return Ok(self.settings.add_deployment(from_str(raw)?)),
            "ConfigMap" => return self.settings.add_config_map(from_str(raw)?),
            _ if self.devices.add(kind, raw)? => {}
            _ if self.context.add(kind, raw)? => {}
            _ => return Ok(self.settings.install.add_webhooks(from_str(raw)?)),
        }
        Ok(true)
    }

    fn index(&mut self, gaps: Gaps) -> Result<()> {
        self.gaps.extend(gaps);
        self.context.behaviours = self.settings.behaviours;
        self.queues.check_limits()
    }

    fn learn_ties(&mut self, ties: Ties) {
        self.ties = ties;
    }

    fn group_queue(&self, pod: &Meta) -> GroupQueue<'_> {
        self.ties.group_queue(pod)
    }

    fn whole_kinds(&self) -> Vec<Resource> {
        kinds::ALL.iter().map(|kind| kind.resource()).collect()
    }

    fn makers(&self) -> &'static [&'static dyn Maker] {
        makers::ALL
    }

    fn blueprint(&self, kind: &Resource, raw: &str) -> serde_json::Result<Option<Blueprint>> {
        kinds::served_as(&kind.api_version, &kind.kind).map(|kind| kind.parse(raw, &self.context)).transpose()
    }

    fn reaches_up(&self) -> bool {
        !self.settings.options.whole.is_empty() || self.workloads.iter().any(|workload| workload.is_of_newer_kind)
    }

    fn doubted(&self, pods: &[&Listed], owners: &Owners) -> BTreeSet<String> {
        let doubtful = pods.iter().filter(|pod| self.ledger().is_doubtful(pod, owners));
        doubtful.map(|pod| pod.namespace.to_string()).collect()
    }

    fn forget_holders(&mut self, namespace: &str) -> Resource {
        self.workloads.forget(namespace);
        self.settings.version.workloads()
    }

    fn lift(&mut self, work: Lifted) {
        work.trips.keys().for_each(|(namespace, name)| self.workloads.hide(namespace, name));
        self.lifted = work;
    }

    fn unqueue(&self, object: &mut Meta) {
        if self.lifted.has(&object.uid) {
            object.labels.retain(|key, _| key != keys::QUEUE && key != keys::MANAGED);
        }
    }

    fn own_namespace(&self) -> &str {
        self.settings.own_namespace()
    }

    fn installation(&self) -> Option<Installation> {
        Some(self.signs().installation(&self.settings))
    }

    fn not_checked(&self) -> BTreeSet<String> {
        let mut notes = self.settings.not_checked();
        for (kind, note) in LOST {
            if is_forbidden(&self.gaps, kind) {
                notes.insert(note.into());
            }
        }
        if self.gaps.contains_key("Workload") {
            notes.insert("Workloads outside the scope could not be read, so their use of quota is as the queues last reported it, and whom they would preempt is unknown".into());
        }
        if self.tariff().blind_to_devices() {
            notes.insert(
                "DeviceClasses could not be read, so deviceClassMappings were not applied to extended resources".into(),
            );
        }
        notes
    }
}
