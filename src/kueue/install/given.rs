//! Finds Kueue's configuration in a file that the user gives: on its own, in its ConfigMap among other manifests, or in Helm values.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;

use super::config::{CONFIG_GROUP, CONFIG_KEY, Config};
use crate::k8s::resource::group_of;
use crate::text::some_of;

const HELM_KEY: &str = "controllerManagerConfigYaml";

/// What the documents of one file hold.
#[derive(Default)]
pub struct Given {
    /// By what holds them. A later one replaces an earlier one, as it would in a cluster.
    found: BTreeMap<String, Config>,
    other_kinds: BTreeSet<String>,
}

/// The chart's values, which an umbrella chart or a HelmRelease has further down.
fn helm_values(value: &Value) -> Option<&Value> {
    let is_here = value["managerConfig"][HELM_KEY].is_string();
    if is_here { Some(value) } else { value.as_object()?.values().find_map(helm_values) }
}

/// Other controllers keep theirs under the same key.
fn in_config_map(document: &Value) -> Option<&str> {
    document["data"][CONFIG_KEY].as_str().filter(|text| text.contains(CONFIG_GROUP))
}

/// The text of the configuration, if the document is its ConfigMap or Helm values.
pub fn embedded_config(document: &Value) -> Option<&str> {
    in_config_map(document).or_else(|| helm_values(document)?["managerConfig"][HELM_KEY].as_str())
}

fn from_helm(values: &Value) -> Result<Config> {
    let mut config = Config::parse(values["managerConfig"][HELM_KEY].as_str().unwrap_or_default())?;
    // The chart passes these on the controller's command line.
    for list in [&values["featureGates"], &values["controllerManager"]["featureGates"]] {
        for gate in list.as_array().into_iter().flatten() {
            let entry = gate["name"].as_str().zip(gate["enabled"].as_bool());
            let (name, enabled) =
                entry.context("each entry of featureGates needs a name, and enabled: true or false")?;
            config.feature_gates.insert(name.into(), enabled);
        }
    }
    Ok(config)
}

impl Given {
    pub fn add(&mut self, raw: &str) -> Result<()> {
        let document: Value = serde_json::from_str(raw)?;
        let text = |pointer| document.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let kind = text("/kind");
        let (holder, config) = match (kind, in_config_map(&document), helm_values(&document)) {
            ("Configuration", ..) if [CONFIG_GROUP, ""].contains(&group_of(text("/apiVersion"))) => {
                (format!("Configuration {}", self.found.len() + 1), Config::deserialize(&document)?)
            }
            ("ConfigMap", Some(inner), _) => (format!("ConfigMap {}", text("/metadata/name")), Config::parse(inner)?),
            (_, _, Some(values)) => (format!("managerConfig.{HELM_KEY}"), from_helm(values)?),
            _ => {
                self.other_kinds.insert(if kind.is_empty() { "a document with no kind" } else { kind }.into());
                return Ok(());
            }
        };
        self.found.insert(holder, config);
        Ok(())
    }

    pub fn config(mut self) -> Result<Config> {
        if self.found.len() > 1 {
            bail!("it has several configurations of Kueue ({}); keep one", some_of(self.found.keys(), 4));
        }
        self.found.pop_first().map(|(_, config)| config).with_context(|| {
            format!(
                "it has only {}; give Kueue's Configuration, its ConfigMap with the key {CONFIG_KEY}, or Helm values with managerConfig.{HELM_KEY}",
                some_of(&self.other_kinds, 5)
            )
        })
    }
}
