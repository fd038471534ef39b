//! Kueue's own configuration, as far as it changes a charge or a pod's fate.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Deserialize;

use crate::model::object::{Labels, OwnerRef, group_of};
use crate::model::quantity::{Amounts, Quantities, Quantity, amounts};
use crate::model::selector::Selector;
use crate::model::yaml;

pub const CONFIG_KEY: &str = "controller_manager_config.yaml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    api_version: String,
    kind: String,
    /// Present when the text is the ConfigMap around a configuration.
    data: Labels,
    pub namespace: Option<String>,
    pub manage_jobs_without_queue_name: bool,
    pub managed_jobs_namespace_selector: Option<Selector>,
    wait_for_pods_ready: Option<WaitForPodsReady>,
    integrations: Option<Integrations>,
    resources: Option<Resources>,
    pub feature_gates: Option<BTreeMap<String, bool>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct WaitForPodsReady {
    enable: bool,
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
struct Resources {
    exclude_resource_prefixes: Vec<String>,
    transformations: Vec<Transformation>,
    quota_check_strategy: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Transformation {
    input: String,
    strategy: Option<Strategy>,
    multiply_by: Option<String>,
    #[serde(default)]
    outputs: Quantities,
}

#[derive(Debug, PartialEq, Deserialize)]
enum Strategy {
    Retain,
    Replace,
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
    owner.is("batch", "Job") || KNOWN_GROUPS.contains(&group_of(&owner.api_version))
}

impl Config {
    /// Reads a Configuration, or the ConfigMap that holds one.
    pub fn parse(text: &str) -> Result<Self> {
        let config: Self = yaml::from_str(text)?;
        match (config.kind.as_str(), config.data.get(CONFIG_KEY)) {
            ("Configuration", _) => Ok(config),
            ("ConfigMap", Some(inner)) => Self::parse(inner),
            _ => bail!("this is neither Kueue's Configuration nor a ConfigMap with the key {CONFIG_KEY}"),
        }
    }

    pub fn gate(&self, name: &str) -> Option<bool> {
        self.feature_gates.as_ref()?.get(name).copied()
    }

    /// Whether Kueue may evict work that is not ready. `on_by_default` is whether this release might do so unasked.
    pub fn waits_for_pods(&self, on_by_default: bool) -> bool {
        match &self.wait_for_pods_ready {
            _ if self.gate("DisableWaitForPodsReady") == Some(true) => false,
            wait if self.api_version.ends_with("/v1beta1") => wait.as_ref().is_some_and(|wait| wait.enable),
            wait => wait.is_some() || on_by_default,
        }
    }

    pub fn runs(&self, framework: &str) -> bool {
        match self.integrations.as_ref().map(|integrations| &integrations.frameworks).filter(|list| !list.is_empty()) {
            Some(frameworks) => frameworks.iter().any(|name| name == framework),
            None => framework == "batch/job",
        }
    }

    /// Whether the integration for this kind of owner is on.
    pub fn integrates(&self, owner: &OwnerRef) -> bool {
        let (group, version) = owner.api_version.split_once('/').unwrap_or_default();
        let external = format!("{}.{version}.{group}", owner.kind);
        self.runs(&format!("{group}/{}", owner.kind.to_lowercase()))
            || self.integrations.iter().any(|integrations| integrations.external_frameworks.contains(&external))
    }

    pub fn label_keys_to_copy(&self) -> &[String] {
        self.integrations.as_ref().map_or(&[], |integrations| &integrations.label_keys_to_copy)
    }

    pub fn ignores_undeclared(&self) -> bool {
        let asked =
            self.resources.as_ref().is_some_and(|resources| resources.quota_check_strategy == "IgnoreUndeclared");
        asked && self.gate("QuotaCheckStrategy") != Some(false)
    }

    /// What Kueue charges for these requests (`totalRequestsFromPodSets`): exclusions, then transformations.
    pub fn charge(&self, mut requests: Quantities, also_excluded: &[String]) -> Amounts {
        let excluded =
            self.resources.iter().flat_map(|resources| &resources.exclude_resource_prefixes).chain(also_excluded);
        requests.retain(|name, _| !excluded.clone().any(|prefix| name.starts_with(prefix)));
        let transformations = self.resources.iter().flat_map(|resources| &resources.transformations);
        let mut generated = Quantities::new();
        for rule in transformations.clone() {
            let Some(&input) = requests.get(&rule.input) else { continue };
            let input = rule.multiply_by.as_ref().and_then(|name| requests.get(name)).map_or(input, |&by| input * by);
            for (name, &factor) in &rule.outputs {
                let total = generated.entry(name.clone()).or_default();
                *total = *total + input * factor;
            }
        }
        for rule in transformations.filter(|rule| rule.strategy == Some(Strategy::Replace)) {
            requests.remove(&rule.input);
        }
        for (name, quantity) in generated {
            let total = requests.entry(name).or_default();
            *total = *total + quantity.max(Quantity::ZERO);
        }
        amounts(&requests)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(version: &str, rest: &str) -> Config {
        Config::parse(&format!("apiVersion: config.kueue.x-k8s.io/{version}\nkind: Configuration\n{rest}")).unwrap()
    }

    #[test]
    fn transformations_apply_once_to_what_is_not_excluded() {
        let config = config(
            "v1beta2",
            "resources:
  excludeResourcePrefixes: [rdma/]
  transformations:
  - {input: mig, strategy: Replace, outputs: {gpu: 0.25, cpu: -9}}
  - {input: gpu, outputs: {credits: 10}}
  - {input: mem, multiplyBy: gpu, outputs: {total: 1}}
  - {input: rdma/x, outputs: {credits: 1}}",
        );
        let requests =
            serde_json::from_str(r#"{"mig": 2, "gpu": 3, "cpu": 1, "mem": 5, "rdma/x": 1, "other": 1}"#).unwrap();
        let expected = [("gpu", 4), ("cpu", 1000), ("credits", 30), ("mem", 5), ("total", 15)];
        assert_eq!(config.charge(requests, &["oth".into()]), expected.map(|(name, n)| (name.to_owned(), n)).into());
    }

    #[test]
    fn waiting_for_pods_is_off_only_when_known_to_be() {
        assert!(config("v1beta2", "").waits_for_pods(true));
        assert!(!config("v1beta2", "").waits_for_pods(false));
        assert!(config("v1beta2", "waitForPodsReady: {timeout: 5m}").waits_for_pods(false));
        assert!(!config("v1beta2", "featureGates: {DisableWaitForPodsReady: true}").waits_for_pods(true));
        assert!(!config("v1beta1", "waitForPodsReady: {timeout: 5m}").waits_for_pods(true));
        assert!(config("v1beta1", "waitForPodsReady: {enable: true}").waits_for_pods(false));
    }
}
