//! How this Kueue behaves: its release, its configuration and the user's flags, and the questions that rest on them.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use serde_json::from_str;

use super::behaviour;
use super::behaviour::{Answer, Behaviour, Behaviours};
use super::config::{CONFIG_GROUP, CONFIG_KEY, Config};
use super::parts::{Deployment, Install, LEASE, Lease};
use crate::k8s::object::{ConfigMap, Labels, Meta};
use crate::k8s::resource::{Key, Resource};
use crate::k8s::selector::Selector;
use crate::kueue::api::Version;
use crate::kueue::keys;
use crate::scheduler::options::Options;
use crate::scheduler::release::Release;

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
pub struct Settings {
    /// The API version in which Workloads are stored.
    pub version: Version,
    pub options: Options,
    pub install: Install,
    pub config: Config,
    pub behaviours: Behaviours,
    config_source: ConfigSource,
    /// A note for each other configuration that was found.
    unapplied: BTreeSet<String>,
    /// The labels of the namespaces in scope, by which the configuration and the queues select them.
    namespaces: HashMap<String, Labels>,
}

impl Settings {
    /// A configuration that is given takes the place of the cluster's.
    pub fn new(version: Version, config: Option<Config>, options: Options) -> Self {
        let config_source = if config.is_some() { ConfigSource::Flag } else { ConfigSource::Nowhere };
        let mut settings =
            Self { version, options, config_source, config: config.unwrap_or_default(), ..Self::default() };
        settings.consult_table();
        settings
    }

    pub fn config_known(&self) -> bool {
        self.config_source != ConfigSource::Nowhere
    }

    fn configure(&mut self, config: Config, source: ConfigSource) {
        (self.config, self.config_source) = (config, source);
        self.consult_table();
    }

    /// Takes in a Configuration that files hold on its own.
    pub fn add_configuration(&mut self, raw: &str) -> Result<()> {
        if self.config_source == ConfigSource::Flag {
            self.unapplied
                .insert("the Configuration in the files was not applied, since --kueue-config was given".into());
        } else {
            self.configure(from_str(raw)?, ConfigSource::Files);
        }
        Ok(())
    }

    /// Applies the ConfigMap if it is the one that Kueue reads, and says whether it was.
    pub fn add_config_map(&mut self, ConfigMap { metadata, data }: ConfigMap) -> Result<bool> {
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

    /// Keeps the Deployment if it is Kueue's, and says whether it was.
    pub fn add_deployment(&mut self, deployment: Deployment) -> bool {
        let is_kueues = self.install.add_manager(deployment);
        self.consult_table();
        is_kueues
    }

    /// The same for a Lease.
    pub fn add_lease(&mut self, lease: Lease) -> bool {
        let is_kueues = [LEASE, &self.config.leader_election.resource_name].contains(&lease.metadata.name.as_str());
        if is_kueues {
            self.install.add_lease(lease);
        }
        is_kueues
    }

    pub fn add_namespace(&mut self, Meta { name, mut labels, .. }: Meta) {
        labels.insert(NAME_LABEL.into(), name.clone());
        self.namespaces.insert(name, labels);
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

    pub fn own_namespace(&self) -> &str {
        self.config.namespace.as_deref().unwrap_or(self.install.namespace())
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

    pub fn lease_key(&self) -> Key {
        let election = &self.config.leader_election;
        let [namespace, name] =
            [(&election.resource_namespace, self.install.namespace()), (&election.resource_name, LEASE)]
                .map(|(given, usual)| if given.is_empty() { usual } else { given });
        Resource::leases().key(namespace, name)
    }

    pub fn manager_key(&self) -> Key {
        Resource::deployments().key(self.install.namespace(), &self.install.name_of("controller-manager"))
    }

    /// What had to be taken on trust.
    pub fn not_checked(&self) -> BTreeSet<String> {
        let mut notes = self.unapplied.clone();
        notes.extend(behaviour::caveat(self.release()));
        if !self.config_known() {
            notes.insert(
                "Kueue's configuration could not be read, so its exclusions, transformations and integrations are unknown; pass --kueue-config"
                    .into(),
            );
        }
        if self.options.kueue_version.is_some() && self.install.manager.is_none() {
            notes.insert(
                "Kueue's Deployment was not found, so only the feature gates in its configuration are known".into(),
            );
        }
        notes
    }
}
