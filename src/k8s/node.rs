//! What is kept of each node: what pods may run on it, and how much it holds.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;

use super::object::{Condition, Labels, Object, nullable};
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

impl Node {
    /// With its name.
    pub fn parse(raw: &str) -> serde_json::Result<(String, Self)> {
        let Object::<Spec, Status> { metadata, spec, status } = serde_json::from_str(raw)?;
        let node = Self {
            labels: metadata.labels,
            taints: spec.taints,
            allocatable: amounts(&status.allocatable),
            is_cordoned: spec.unschedulable,
            is_down: status.conditions.iter().any(|condition| condition.kind == "Ready" && condition.status != "True"),
        };
        Ok((metadata.name, node))
    }
}
