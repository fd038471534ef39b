//! Everything about Kueue that is loaded once, before the first pod is judged.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use serde_json::from_str;

use super::api::{Class, ClusterQueue, Cohort, Flavor, LocalQueue, Version};
use super::config::{CONFIG_KEY, Config};
use super::install::Install;
use super::workload::{Workload, Workloads};
use crate::model::need::{Gap, Gaps, Need, Reach, Stage};
use crate::model::object::{Bare, ConfigMap, Labels, Meta, Query, Resource};
use crate::model::pod::Pod;
use crate::model::problem::Problem;
use crate::model::quantity::Amounts;
use crate::model::selector::Selector;
use crate::target::Options;

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const VALIDATING: &str = "ValidatingWebhookConfiguration";

#[derive(Debug, Default)]
pub struct Kueue {
    pub(super) version: Version,
    pub options: Options,
    pub(super) install: Install,
    pub(super) config: Config,
    pub(super) config_known: bool,
    pub(super) local_queues: BTreeMap<String, BTreeMap<String, LocalQueue>>,
    pub(super) cluster_queues: BTreeMap<String, ClusterQueue>,
    pub(super) flavors: BTreeMap<String, Flavor>,
    /// Each cohort's parent.
    pub(super) cohorts: BTreeMap<String, String>,
    pub(super) priority_classes: BTreeMap<String, Class>,
    pub(super) workload_classes: BTreeMap<String, Class>,
    pub(super) workloads: Workloads,
    pub(super) nodes: HashMap<String, Labels>,
    namespaces: HashMap<String, Labels>,
    pub gaps: Gaps,
}

impl Kueue {
    /// A configuration that is given takes the place of the cluster's.
    pub fn new(version: Version, config: Option<Config>, options: Options) -> Self {
        Self { version, options, config_known: config.is_some(), config: config.unwrap_or_default(), ..Self::default() }
    }

    pub fn needs(&self, stage: Stage) -> Vec<Need> {
        let kind = |kind| Query::all(self.version.resource(kind));
        let webhooks = |kind: &str| {
            let resource = Resource::new("admissionregistration.k8s.io/v1", kind, &format!("{}s", kind.to_lowercase()));
            Reach::Cluster(Query::all(resource)).optional()
        };
        let home = self.install.namespace();
        let installed =
            |resource: Resource, part| Reach::One(resource.key(home, &self.install.name_of(part))).optional();
        match stage {
            Stage::Locate => vec![webhooks(VALIDATING), webhooks("MutatingWebhookConfiguration")],
            Stage::Main => {
                let priority_classes = Resource::new("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");
                let mut needs = vec![
                    Reach::Cluster(kind("ClusterQueue")).required(),
                    Reach::Cluster(kind("ResourceFlavor")).required(),
                    Reach::Everywhere(kind("LocalQueue")).required(),
                    Reach::Everywhere(kind("Workload")).required(),
                    Reach::Cluster(kind("WorkloadPriorityClass")).optional(),
                    Reach::Cluster(kind("Cohort")).optional(),
                    Reach::Cluster(Query::all(priority_classes)).optional(),
                    Reach::Cluster(Query::metadata(Resource::nodes())).optional(),
                    installed(Resource::new("apps/v1", "Deployment", "deployments"), "controller-manager"),
                ];
                needs.extend((!self.config_known).then(|| installed(Resource::config_maps(), "manager-config")));
                needs
            }
            Stage::Search if !self.config_known => {
                vec![Reach::Namespace(Query::all(Resource::config_maps()), home.into()).optional()]
            }
            Stage::Search | Stage::Switch => Vec::new(),
        }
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
            "Deployment" => self.install.add_manager(&from_str(raw)?),
            "ConfigMap" => {
                let ConfigMap { metadata, data } = from_str(raw)?;
                let Some(text) = data.get(CONFIG_KEY).filter(|_| metadata.name.ends_with("-manager-config")) else {
                    return Ok(false);
                };
                self.config = Config::parse(text)
                    .context("Kueue's configuration is not valid; mend it, or pass --kueue-config")?;
                self.config_known = true;
            }
            _ => return Ok(self.install.add_webhooks(from_str(raw)?)),
        }
        Ok(true)
    }

    pub fn forget_holders(&mut self, namespace: &str) -> Resource {
        self.workloads.forget(namespace);
        self.version.workloads()
    }

    pub fn explain(&self, refusal: &Problem, user: &str) -> Option<Problem> {
        self.install.explain(refusal, user)
    }

    pub fn own_namespace(&self) -> &str {
        self.config.namespace.as_deref().unwrap_or(self.install.namespace())
    }

    pub(super) fn forbidden(&self, kind: &str) -> bool {
        self.gaps.get(kind) == Some(&Gap::Forbidden)
    }

    /// Whether a controller has to be reckoned with.
    pub fn live(&self) -> bool {
        let has_run = || self.cluster_queues.values().any(|queue| !queue.status.conditions.is_empty());
        self.install.registered() || (self.forbidden(VALIDATING) && has_run())
    }

    /// As `live`, when a single queue is all that has been read.
    pub(super) fn live_for(&self, queue: &ClusterQueue) -> bool {
        self.install.registered() || (self.forbidden(VALIDATING) && !queue.status.conditions.is_empty())
    }

    /// Whether the release is known to be older than 0.`minor`. Only releases before 0.16 store v1beta1.
    pub(super) fn older_than(&self, minor: u32) -> bool {
        self.install.release.map_or(self.version == Version::V1beta1 && minor >= 16, |release| release.0 < minor)
    }

    pub(super) fn gate(&self, name: &str) -> Option<bool> {
        self.config.gate(name).or(self.install.gates.get(name).copied())
    }

    pub(super) fn waits_for_pods(&self) -> bool {
        let disabled = self.gate("DisableWaitForPodsReady") == Some(true);
        !disabled && (!self.config_known || self.config.waits_for_pods(!self.older_than(19)))
    }

    pub fn ignores_pods(&self) -> bool {
        self.config_known && !self.config.runs("pod")
    }

    pub(super) fn local_queue(&self, namespace: &str, name: &str) -> Option<&LocalQueue> {
        self.local_queues.get(namespace)?.get(name)
    }

    /// `None` when the answer depends on labels that could not be read.
    pub(super) fn selects(&self, selector: &Selector, namespace: &str) -> Option<bool> {
        match self.namespaces.get(namespace) {
            Some(labels) => Some(selector.matches(labels)),
            None if selector.0.iter().any(|requirement| requirement.key != NAME_LABEL) => None,
            None => Some(selector.matches(&[(NAME_LABEL.into(), namespace.into())].into())),
        }
    }

    /// Whether Kueue's reconcilers look at the namespace at all. If that cannot be told, they may.
    pub(super) fn watches(&self, namespace: &str) -> bool {
        match &self.config.managed_jobs_namespace_selector {
            Some(selector) => self.selects(selector, namespace).unwrap_or(true),
            None => !self.config_known || (namespace != "kube-system" && namespace != self.own_namespace()),
        }
    }

    pub fn charge(&self, pod: &Pod) -> Amounts {
        self.config.charge(pod.spec.requests(), &self.options.exclude_resource_prefixes)
    }

    pub fn not_checked(&self) -> BTreeSet<String> {
        let lost = [
            ("Cohort", "Cohorts could not be read, so reclaim across nested cohorts was not checked"),
            ("Node", "Nodes could not be read, so flavors were told from each pod's own selectors"),
            ("PriorityClass", "PriorityClasses could not be read, so each pod's own priority was used"),
            ("WorkloadPriorityClass", "WorkloadPriorityClasses could not be read"),
            (
                VALIDATING,
                "webhook configurations could not be read, so whether Kueue runs was told from its queues' status",
            ),
        ];
        let mut notes: BTreeSet<String> =
            lost.iter().filter(|(kind, _)| self.forbidden(kind)).map(|(_, note)| (*note).into()).collect();
        if self.gaps.contains_key("Workload") {
            notes.insert("Workloads outside the scope could not be read, so their use of quota is as the queues last reported it".into());
        }
        if !self.config_known {
            notes.insert(
                "Kueue's configuration could not be read, so its exclusions, transformations and integrations are unknown; pass --kueue-config"
                    .into(),
            );
        }
        notes
    }
}
