//! What is kept of each node: what pods may run on it, and how much it holds.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;

use super::object::{Condition, Labels, Object, holding, nullable};
use super::quantity::{Amounts, Quantities, amounts};

/// By name.
pub type Nodes = BTreeMap<String, Node>;

#[derive(Debug, Default)]
pub struct Node {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Empty where files leave it out, and then unknown.
    pub allocatable: Amounts,
    pub is_cordoned: bool,
    /// Whether it is known not to be Ready.
    pub is_down: bool,
    /// Whether it is known to be.
    pub is_ready: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "nullable")]
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Quantities,
    conditions: Vec<Condition>,
}

/// Taints that Kubernetes or an autoscaler puts on a node for a while.
const PASSING: [&str; 5] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
];

/// Node labels that name an accelerator's model, the most specific first.
pub const MODEL_LABELS: [&str; 9] = [
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "kubernetes.azure.com/accelerator",
    "amd.com/gpu.product-name",
    "accelerator",
    "gpu",
];

pub fn looks_like_a_model(key: &&str) -> bool {
    ["gpu", "accelerator"].iter().any(|word| key.contains(word))
        && ["type", "model", "product", "name"].iter().any(|word| key.ends_with(word))
}

/// Whether the resource is a GPU or the like, of which one model is no substitute for another.
pub fn is_accelerator(resource: &str) -> bool {
    let Some((vendor, device)) = resource.split_once('/') else { return false };
    let is_named = ["gpu", "mig-", "tpu", "npu", "neuron", "gaudi"].iter().any(|word| device.starts_with(word));
    is_named || vendor.starts_with("gpu.")
}

impl Node {
    /// Whether new pods are placed on it.
    pub fn is_open(&self) -> bool {
        !self.is_cordoned && !self.is_down
    }

    /// The taints that keep pods off it for good.
    pub fn lasting_taints(&self) -> impl Iterator<Item = &Taint> {
        let passes = |taint: &Taint| PASSING.iter().any(|start| taint.key.starts_with(start));
        self.taints.iter().filter(move |taint| taint.effect != "PreferNoSchedule" && !passes(taint))
    }

    /// How much of a resource it has for pods. `None` if files leave that out.
    pub fn holds(&self, resource: &str) -> Option<i64> {
        let is_unknown = self.allocatable.is_empty() || ["cpu", "memory", "pods"].contains(&resource);
        self.allocatable.get(resource).copied().or((!is_unknown).then_some(0))
    }

    pub fn has_accelerators(&self) -> bool {
        self.allocatable.iter().any(|(resource, &amount)| amount > 0 && is_accelerator(resource))
    }

    /// The model of its accelerators, if a label names it.
    pub fn model(&self) -> Option<&str> {
        let mut keys =
            MODEL_LABELS.into_iter().chain(self.labels.keys().map(String::as_str).filter(looks_like_a_model));
        keys.find_map(|key| self.labels.get(key)).map(String::as_str)
    }

    pub fn carries(&self, labels: &Labels) -> bool {
        labels.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }

    /// With its name.
    pub fn parse(raw: &str) -> serde_json::Result<(String, Self)> {
        let Object::<Spec, Status> { metadata, spec, status } = serde_json::from_str(raw)?;
        let node = Self {
            labels: metadata.labels,
            taints: spec.taints,
            allocatable: amounts(&status.allocatable),
            is_cordoned: spec.unschedulable,
            is_ready: holding(&status.conditions, "Ready").is_some(),
            is_down: status.conditions.iter().any(|condition| condition.kind == "Ready" && condition.status != "True"),
        };
        Ok((metadata.name, node))
    }
}

/// How much of a resource `some` of `all` nodes have together. `None` if that is unknown, or if no node has it at all:
/// it is then something else than hardware, such as a credit or a device that comes from a claim.
pub fn held_by<'a>(some: impl IntoIterator<Item = &'a Node>, all: &Nodes, resource: &str) -> Option<i64> {
    let mut total = all.values().any(|node| node.allocatable.contains_key(resource)).then_some(0_i64)?;
    for node in some {
        total = total.saturating_add(node.holds(resource)?);
    }
    Some(total)
}
