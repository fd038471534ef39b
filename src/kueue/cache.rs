//! Everything about Kueue that is loaded once, before the first pod is judged.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use serde_json::from_str;

use super::api::{Class, ClusterQueue, Cohort, Flavor, LocalQueue, Version};
use super::charge::usage::DeviceClasses;
use super::install::behaviour::{self, Answer, Behaviour, Behaviours};
use super::install::config::{CONFIG_GROUP, CONFIG_KEY, Config};
use super::install::parts::{Install, LEASE, Lease};
use super::keys;
use super::workload::{Workload, Workloads};
use crate::k8s::object::{Bare, ConfigMap, Labels, Meta};
use crate::k8s::resource::Resource;
use crate::k8s::selector::Selector;
use crate::k8s::webhook::VALIDATING;
use crate::scheduler::need::{Gap, Gaps};
use crate::scheduler::options::Options;
use crate::scheduler::release::Release;
use crate::text::Spellings;

/// Kueue's own limit, which is 16 resource groups of 64.
const MOST_FLAVORS: usize = 1024;
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Where the configuration came from.
#[derive(Debug, Default, PartialEq, Eq)]
enum ConfigSource {
    #[default]
    Nowhere,
    Flag,
    /// A Configuration on its own, laid over the other files.
    Files,
    ConfigMap(String),
}

#[derive(Debug, Default)]
pub struct Kueue {
    pub version: Version,
    pub options: Options,
    pub install: Install,
    /// When the reading began, by which a Lease is judged.
    pub read_at: Timestamp,
    behaviours: Behaviours,
    pub config: Config,
    config_source: ConfigSource,
    /// A note for each other configuration that was found.
    unapplied: BTreeSet<String>,
    pub local_queues: BTreeMap<String, BTreeMap<String, LocalQueue>>,
    pub cluster_queues: BTreeMap<String, ClusterQueue>,
    pub flavors: BTreeMap<String, Flavor>,
    /// Each cohort's parent.
    pub cohorts: BTreeMap<String, String>,
    pub priority_classes: BTreeMap<String, Class>,
    pub workload_classes: BTreeMap<String, Class>,
    pub device_classes: DeviceClasses,
    pub workloads: Workloads,
    pub nodes: HashMap<String, Labels>,
    namespaces: HashMap<String, Labels>,
    pub gaps: Gaps,
    pub spellings: Spellings,
}

impl Kueue {
    /// A configuration that is given takes the place of the cluster's.
    pub fn new(version: Version, config: Option<Config>, options: Options) -> Self {
        let config_source = if config.is_some() { ConfigSource::Flag } else { ConfigSource::Nowhere };
        let mut kueue = Self { version, options, config_source, config: config.unwrap_or_default(), ..Self::default() };
        kueue.consult_table();
        kueue
    }

    pub fn config_known(&self) -> bool {
        self.config_source != ConfigSource::Nowhere
    }

    fn configure(&mut self, config: Config, source: ConfigSource) {
        (self.config, self.config_source) = (config, source);
        self.consult_table();
    }

    fn absorb_config_map(&mut self, ConfigMap { metadata, data }: ConfigMap) -> Result<bool> {
        // Other controllers keep theirs under the same key.
        let Some(text) = data.get(CONFIG_KEY).filter(|text| text.contains(CONFIG_GROUP)) else { return Ok(false) };
        let Meta { namespace, name, .. } = metadata;
        let home = self.install.namespace();
        let in_place = namespace == home && name.ends_with("-manager-config");
        match &self.config_source {
            ConfigSource::Nowhere if in_place => {
                let config = Config::parse(text).context("Kueue's configuration is not valid; mend it, or pass --kueue-config")?;
                self.configure(config, ConfigSource::ConfigMap(name));
                return Ok(true);
            }
            ConfigSource::Flag => {}
            ConfigSource::Files if in_place => {}
            ConfigSource::ConfigMap(applied) if in_place && *applied == name => {}
            _ => drop(self.unapplied.insert(format!(
                "ConfigMap {namespace}/{name} was not applied, since Kueue reads {home}/{}; to use it, pass it as --kueue-config",
                self.install.name_of("manager-config")
            ))),
        }
        Ok(false)
    }

    pub fn release(&self) -> Option<Release> {
        self.options.kueue_version.or(self.install.manager.as_ref().and_then(|manager| manager.release))
    }

    /// Called whenever the release or a gate may have become known.
    fn consult_table(&mut self) {
        let mut gates = self.install.manager.as_ref().map(|manager| manager.gates.clone()).unwrap_or_default();
        gates.extend(self.config.feature_gates.clone());
        self.behaviours = Behaviours::of(self.release(), self.version, &gates);
    }

    pub fn has(&self, behaviour: Behaviour) -> Answer {
        self.behaviours.has(behaviour)
    }

    /// Takes in one object that was asked for, and says whether it was of any use.
    pub fn absorb(&mut self, kind: &str, raw: &str) -> Result<bool> {
        fn keep<T>(map: &mut BTreeMap<String, T>, object: T, meta: fn(&T) -> &Meta) {
            map.insert(meta(&object).name.clone(), object);
        }
        match kind {
            "Workload" => self.workloads.insert(Workload::parse(raw)?),
            "ClusterQueue" => keep(&mut self.cluster_queues, from_str(raw)?, |queue| &queue.metadata),
            "ResourceFlavor" => keep(&mut self.flavors, from_str(raw)?, |flavor| &flavor.metadata),
            "PriorityClass" => keep(&mut self.priority_classes, from_str(raw)?, |class| &class.metadata),
            "WorkloadPriorityClass" => keep(&mut self.workload_classes, from_str(raw)?, |class| &class.metadata),
            "LocalQueue" => {
                let queue: LocalQueue = from_str(raw)?;
                keep(self.local_queues.entry(queue.metadata.namespace.clone()).or_default(), queue, |queue| {
                    &queue.metadata
                });
            }
            "Cohort" => {
                let cohort: Cohort = from_str(raw)?;
                self.cohorts.insert(cohort.metadata.name, cohort.spec.parent_name);
            }
            "Node" => {
                let Bare { metadata } = from_str(raw)?;
                self.nodes.insert(metadata.name, metadata.labels);
            }
            "Namespace" => {
                let Bare { mut metadata } = from_str(raw)?;
                metadata.labels.insert(NAME_LABEL.into(), metadata.name.clone());
                self.namespaces.insert(metadata.name, metadata.labels);
            }
            "DeviceClass" => return Ok(self.device_classes.add(from_str(raw)?)),
            "Lease" => {
                let lease: Lease = from_str(raw)?;
                if ![LEASE, &self.config.leader_election.resource_name].contains(&lease.metadata.name.as_str()) {
                    return Ok(false);
                }
                self.install.add_lease(lease);
            }
            "Deployment" => {
                if !self.install.add_manager(from_str(raw)?) {
                    return Ok(false);
                }
                self.consult_table();
            }
            "ConfigMap" => return self.absorb_config_map(from_str(raw)?),
            "Configuration" if self.config_source == ConfigSource::Flag => {
                self.unapplied
                    .insert("the Configuration in the files was not applied, since --kueue-config was given".into());
            }
            "Configuration" => self.configure(from_str(raw)?, ConfigSource::Files),
            _ => return Ok(self.install.add_webhooks(from_str(raw)?)),
        }
        Ok(true)
    }

    pub fn index(&mut self) -> Result<()> {
        for (name, queue) in &self.cluster_queues {
            let flavors = queue.flavors().count();
            ensure!(
                flavors <= MOST_FLAVORS,
                "ClusterQueue {name} has {flavors} flavors, and the limit is {MOST_FLAVORS}; split it"
            );
        }
        Ok(())
    }

    pub fn forget_holders(&mut self, namespace: &str) -> Resource {
        self.workloads.forget(namespace);
        self.version.workloads()
    }

    pub fn own_namespace(&self) -> &str {
        self.config.namespace.as_deref().unwrap_or(self.install.namespace())
    }

    pub fn forbidden(&self, kind: &str) -> bool {
        self.gaps.get(kind) == Some(&Gap::Forbidden)
    }

    pub fn waits_for_pods(&self) -> bool {
        let by_default = self.has(Behaviour::WaitsByDefault).maybe();
        !self.has(Behaviour::WaitingDisabled).surely()
            && (!self.config_known() || self.config.waits_for_pods(by_default))
    }

    /// The queue that a pod or an owner names. An annotation counts wherever it may.
    pub fn queue_of<'a>(&self, meta: &'a Meta) -> Option<&'a str> {
        let annotated = meta.annotation(keys::QUEUE).filter(|_| !self.has(Behaviour::QueueIsLabelOnly).surely());
        keys::queue(meta).or(annotated.filter(|name| !name.is_empty()))
    }

    /// The group or prebuilt Workload that a pod names under `key`. The same goes for its annotation.
    pub fn name_in<'a>(&self, meta: &'a Meta, key: &str) -> Option<&'a str> {
        keys::name_in(meta, key, self.has(Behaviour::NamesByAnnotation).maybe())
    }

    pub fn ignores_pods(&self) -> bool {
        self.config_known() && !self.config.runs("pod")
    }

    pub fn local_queue(&self, namespace: &str, name: &str) -> Option<&LocalQueue> {
        self.local_queues.get(namespace)?.get(name)
    }

    /// `None` when the answer depends on labels that could not be read.
    pub fn selects(&self, selector: &Selector, namespace: &str) -> Option<bool> {
        match self.namespaces.get(namespace) {
            Some(labels) => Some(selector.matches(labels)),
            None if selector.0.iter().any(|requirement| requirement.key != NAME_LABEL) => None,
            None => Some(selector.matches(&[(NAME_LABEL.into(), namespace.into())].into())),
        }
    }

    /// Whether Kueue's reconcilers look at the namespace at all. If that cannot be told, they may.
    pub fn watches(&self, namespace: &str) -> bool {
        match &self.config.managed_jobs_namespace_selector {
            Some(selector) => self.selects(selector, namespace).unwrap_or(true),
            None => !self.config_known() || (namespace != "kube-system" && namespace != self.own_namespace()),
        }
    }

    /// Whether they may look at work in the namespace that names a queue, which older releases do everywhere.
    pub fn watches_queued(&self, namespace: &str) -> bool {
        self.watches(namespace) || !self.has(Behaviour::SelectorShieldsQueued).surely()
    }

    pub fn not_checked(&self) -> BTreeSet<String> {
        let lost = [
            ("Cohort", "Cohorts could not be read, so reclaim across nested cohorts was not checked"),
            ("Node", "Nodes could not be read, so flavors were told from each pod's own selectors"),
            ("PriorityClass", "PriorityClasses could not be read, so each pod's own priority was used"),
            ("WorkloadPriorityClass", "WorkloadPriorityClasses could not be read"),
            (
                VALIDATING,
                "webhook configurations could not be read, so whether Kueue runs was told from its other signs",
            ),
        ];
        let mut notes: BTreeSet<String> =
            lost.iter().filter(|(kind, _)| self.forbidden(kind)).map(|(_, note)| (*note).into()).collect();
        if self.gaps.contains_key("Workload") {
            notes.insert("Workloads outside the scope could not be read, so their use of quota is as the queues last reported it".into());
        }
        if !self.config_known() {
            notes.insert(
                "Kueue's configuration could not be read, so its exclusions, transformations and integrations are unknown; pass --kueue-config"
                    .into(),
            );
        }
        notes.extend(self.unapplied.iter().cloned());
        notes.extend(behaviour::caveat(self.release()));
        if self.options.kueue_version.is_some() && self.install.manager.is_none() {
            notes.insert(
                "Kueue's Deployment was not found, so only the feature gates in its configuration are known".into(),
            );
        }
        if self.blind_to_devices() {
            notes.insert(
                "DeviceClasses could not be read, so deviceClassMappings were not applied to extended resources".into(),
            );
        }
        notes
    }
}
