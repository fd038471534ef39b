//! Kueue's own configuration, as far as it changes a charge or a pod's fate.

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::behaviour::Gates;
use crate::k8s::device;
use crate::k8s::object::{OwnerRef, nullable};
use crate::k8s::quantity::Quantities;
use crate::k8s::resource::group_of;
use crate::k8s::selector::Selector;
use crate::text::yaml;

pub const CONFIG_KEY: &str = "controller_manager_config.yaml";
pub const CONFIG_GROUP: &str = "config.kueue.x-k8s.io";

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    api_version: String,
    kind: String,
    pub namespace: Option<String>,
    pub manage_jobs_without_queue_name: bool,
    pub managed_jobs_namespace_selector: Option<Selector>,
    wait_for_pods_ready: Option<WaitForPodsReady>,
    fair_sharing: Option<FairSharing>,
    #[serde(deserialize_with = "nullable")]
    integrations: Integrations,
    #[serde(deserialize_with = "nullable")]
    pub resources: Resources,
    #[serde(deserialize_with = "nullable")]
    pub feature_gates: Gates,
    #[serde(deserialize_with = "nullable")]
    pub leader_election: LeaderElection,
    #[serde(deserialize_with = "nullable")]
    metrics: Metrics,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct WaitForPodsReady {
    enable: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FairSharing {
    enable: bool,
    #[serde(deserialize_with = "nullable")]
    preemption_strategies: Vec<FairStrategy>,
}

/// When fair sharing lets one queue preempt in another: if its share stays within the other's afterwards, or before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum FairStrategy {
    LessThanOrEqualToFinalShare,
    #[serde(other)]
    LessThanInitialShare,
}

impl FairStrategy {
    pub const USUAL: &[Self] = &[Self::LessThanOrEqualToFinalShare, Self::LessThanInitialShare];
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Integrations {
    frameworks: Vec<String>,
    external_frameworks: Vec<String>,
    label_keys_to_copy: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resources {
    pub exclude_resource_prefixes: Vec<String>,
    pub transformations: Vec<Transformation>,
    pub device_class_mappings: Vec<DeviceMapping>,
    pub quota_check_strategy: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transformation {
    pub input: String,
    pub strategy: Option<Strategy>,
    pub multiply_by: Option<String>,
    #[serde(default)]
    pub outputs: Quantities,
}

#[derive(Debug, PartialEq, Deserialize)]
pub enum Strategy {
    Retain,
    Replace,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceMapping {
    /// The resource that queues have quota for.
    pub name: String,
    pub device_class_names: Vec<String>,
    /// Counters or capacities to charge by, instead of by the number of devices.
    pub sources: Vec<Source>,
}

/// Has one of the two.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Source {
    pub counter: Option<Gauge>,
    pub capacity: Option<Gauge>,
}

/// A counter or a capacity, of some devices of one driver.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gauge {
    pub name: String,
    pub driver: String,
    pub device_selector: device::Selector,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaderElection {
    pub resource_name: String,
    pub resource_namespace: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metrics {
    custom_labels: Vec<MetricLabel>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MetricLabel {
    name: String,
    source_kind: String,
    source_label_key: String,
    source_annotation_key: String,
}

/// The keys of the labels and annotations that Kueue copies from work to its Workload.
#[derive(Debug, Default)]
pub struct Copied<'a> {
    pub labels: Vec<&'a str>,
    pub annotations: Vec<&'a str>,
}

/// The API groups whose jobs Kueue can suspend without being told about them.
const KNOWN_GROUPS: [&str; 6] = [
    "jobset.x-k8s.io",
    "ray.io",
    "kubeflow.org",
    "trainer.kubeflow.org",
    "workload.codeflare.dev",
    "sparkoperator.k8s.io",
];

pub fn is_known_job(owner: &OwnerRef) -> bool {
    KNOWN_GROUPS.contains(&group_of(&owner.api_version))
}

impl Config {
    /// Reads the text that Kueue's controller is started with.
    pub fn parse(text: &str) -> Result<Self> {
        let config: Self = yaml::from_str(text)?;
        ensure!(config.kind == "Configuration", "it does not have \"kind: Configuration\"");
        Ok(config)
    }

    /// Whether Kueue may evict work that is not ready. `on_by_default` is whether this release might do so unasked.
    pub fn waits_for_pods(&self, on_by_default: bool) -> bool {
        match &self.wait_for_pods_ready {
            wait if self.api_version.ends_with("/v1beta1") => wait.as_ref().is_some_and(|wait| wait.enable),
            wait => wait.is_some() || on_by_default,
        }
    }

    /// `None` if fair sharing is off. Since v1beta2 it is on as soon as it is mentioned.
    pub fn fair_strategies(&self) -> Option<&[FairStrategy]> {
        let fair = self.fair_sharing.as_ref().filter(|fair| fair.enable || !self.api_version.ends_with("/v1beta1"))?;
        Some(if fair.preemption_strategies.is_empty() { FairStrategy::USUAL } else { &fair.preemption_strategies })
    }

    pub fn runs(&self, framework: &str) -> bool {
        match &self.integrations.frameworks[..] {
            [] => framework == "batch/job",
            frameworks => frameworks.iter().any(|name| name == framework),
        }
    }

    /// Whether the integration for this kind of owner is on.
    pub fn integrates(&self, owner: &OwnerRef) -> bool {
        let (group, version) = owner.api_version.split_once('/').unwrap_or_default();
        self.runs(&format!("{group}/{}", owner.kind.to_lowercase()))
            || self.integrations.external_frameworks.contains(&format!("{}.{version}.{group}", owner.kind))
    }

    /// `for_metrics` is whether this release also copies what its metrics are labelled by.
    pub fn copied(&self, for_metrics: bool) -> Copied<'_> {
        let mut copied = Copied::default();
        copied.labels.extend(self.integrations.label_keys_to_copy.iter().map(String::as_str));
        for label in self.metrics.custom_labels.iter().filter(|label| for_metrics && label.source_kind == "Workload") {
            match (&*label.source_annotation_key, &*label.source_label_key) {
                ("", "") => copied.labels.push(&label.name),
                ("", key) => copied.labels.push(key),
                (key, _) => copied.annotations.push(key),
            }
        }
        copied
    }

    pub fn device_mappings(&self, class: &str) -> impl Iterator<Item = &DeviceMapping> {
        let all = self.resources.device_class_mappings.iter();
        all.filter(move |mapping| mapping.device_class_names.iter().any(|name| name == class))
    }

    /// The first, which is the only one unless they have counters.
    pub fn device_mapping(&self, class: &str) -> Option<&DeviceMapping> {
        self.device_mappings(class).next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(version: &str, rest: &str) -> Config {
        Config::parse(&format!("apiVersion: config.kueue.x-k8s.io/{version}\nkind: Configuration\n{rest}")).unwrap()
    }

    #[test]
    fn waiting_for_pods_is_off_only_when_known_to_be() {
        assert!(config("v1beta2", "").waits_for_pods(true));
        assert!(!config("v1beta2", "").waits_for_pods(false));
        assert!(config("v1beta2", "waitForPodsReady: {timeout: 5m}").waits_for_pods(false));
        assert!(!config("v1beta1", "waitForPodsReady: {timeout: 5m}").waits_for_pods(true));
        assert!(config("v1beta1", "waitForPodsReady: {enable: true}").waits_for_pods(false));
    }
}
