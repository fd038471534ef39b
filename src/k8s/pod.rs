//! The few fields of a pod that decisions need. What is copied is copied from the raw JSON, never from here.
//! A field that is added here has to be added to `cluster::outline` too.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::{PodSchedulingGate, Toleration};
use serde::{Deserialize, Deserializer};

use super::object::{Labels, Object, nullable};
use super::quantity::{Quantities, Quantity};
use super::selector::Requirement;

pub type Pod = Object<PodSpec, PodStatus>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub scheduler_name: String,
    pub priority_class_name: String,
    pub priority: Option<i32>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Resources,
    pub overhead: Quantities,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub scheduling_gates: Vec<PodSchedulingGate>,
    #[serde(deserialize_with = "nullable")]
    pub resource_claims: Vec<PodClaim>,
}

/// In a spec, where the pod's claim is to come from. In a status, the claim that it got.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodClaim {
    pub name: String,
    pub resource_claim_name: Option<String>,
    pub resource_claim_template_name: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub restart_policy: String,
    pub resources: Resources,
    #[serde(rename = "env", deserialize_with = "repeats_env")]
    pub repeats_env: bool,
    #[serde(rename = "ports", deserialize_with = "repeats_port")]
    pub repeats_port: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Quantities,
    pub limits: Quantities,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: NodeTerms,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerms {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    pub match_expressions: Vec<Requirement>,
}

impl Affinity {
    /// A node must satisfy one of these, if there are any.
    pub fn required_terms(&self) -> &[NodeTerm] {
        &self.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: Phase,
    #[serde(rename = "conditions", deserialize_with = "has_ready")]
    pub ready: bool,
    #[serde(deserialize_with = "nullable")]
    pub resource_claim_statuses: Vec<PodClaim>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

fn repeats<T: Ord>(mut keys: Vec<T>) -> bool {
    keys.sort_unstable();
    keys.windows(2).any(|pair| pair[0] == pair[1])
}

// Env values are never read, so no error can quote one.
fn repeats_env<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    #[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
    struct Variable<'a> {
        #[serde(borrow)]
        name: Cow<'a, str>,
    }
    let unquoted = |_| serde::de::Error::custom("env must be a list of entries that each have a name");
    nullable::<_, Vec<Variable>>(deserializer).map(repeats).map_err(unquoted)
}

fn repeats_port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Port {
        container_port: i64,
        protocol: Option<String>,
    }
    let ports: Vec<Port> = nullable(deserializer)?;
    Ok(repeats(ports.iter().map(|port| (port.container_port, port.protocol.as_deref().unwrap_or("TCP"))).collect()))
}

fn has_ready<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct Condition<'a> {
        #[serde(rename = "type", borrow)]
        kind: Cow<'a, str>,
        #[serde(borrow)]
        status: Cow<'a, str>,
    }
    let conditions: Vec<Condition> = nullable(deserializer)?;
    Ok(conditions.iter().any(|condition| condition.kind == "Ready" && condition.status == "True"))
}

impl Pod {
    pub fn finished(&self) -> bool {
        matches!(self.status.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_mirror(&self) -> bool {
        self.metadata.annotation("kubernetes.io/config.mirror").is_some()
    }

    pub fn is_daemon(&self) -> bool {
        self.metadata.controller().is_some_and(|owner| owner.kind == "DaemonSet")
    }
}

impl Container {
    /// For an init container: whether it goes on running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }

    /// A limit stands in for a missing request. The API server has done this for a live pod, but not for a manifest.
    pub fn requests(&self) -> impl Iterator<Item = (&String, Quantity)> {
        let Resources { requests, limits } = &self.resources;
        let implied = limits.iter().filter(|(name, _)| !requests.contains_key(*name));
        requests.iter().chain(implied).map(|(name, quantity)| (name, *quantity))
    }
}

fn combine<'a>(
    into: &mut Quantities,
    more: impl Iterator<Item = (&'a String, Quantity)>,
    how: fn(Quantity, Quantity) -> Quantity,
) {
    for (name, quantity) in more {
        let entry = into.entry(name.clone()).or_default();
        *entry = how(*entry, quantity);
    }
}

fn entries(quantities: &Quantities) -> impl Iterator<Item = (&String, Quantity)> {
    quantities.iter().map(|(name, quantity)| (name, *quantity))
}

impl PodSpec {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(&self.init_containers)
    }

    /// Whether the pod or any container asks for some of `resource`.
    pub fn asks_for(&self, resource: &str) -> bool {
        let mut asked = self.all_containers().flat_map(Container::requests).chain(entries(&self.resources.requests));
        asked.any(|(name, quantity)| name == resource && quantity > Quantity::ZERO)
    }

    /// How many devices Kueue counts for these extended resources together. Unlike `requests`, it takes a sidecar for an
    /// init container.
    pub fn devices(&self, resources: &[&String]) -> Quantity {
        let asked = |container: &Container| {
            let amounts = container.requests().filter(|(name, _)| resources.contains(name));
            amounts.map(|(_, amount)| amount).reduce(|sum, more| sum + more)
        };
        let running = self.containers.iter().filter_map(asked).fold(Quantity::ZERO, |sum, more| sum + more);
        self.init_containers.iter().filter_map(asked).fold(running, Ord::max)
    }

    /// What a scheduler reserves for the pod (`PodRequests` in Kubernetes' component-helpers).
    pub fn requests(&self) -> Quantities {
        let sum = |a, b| a + b;
        let (mut total, mut sidecars, mut peak) = (Quantities::new(), Quantities::new(), Quantities::new());
        for container in &self.containers {
            combine(&mut total, container.requests(), sum);
        }
        for container in &self.init_containers {
            if container.is_sidecar() {
                combine(&mut sidecars, container.requests(), sum);
            } else {
                // An init container runs beside the sidecars that are listed before it.
                let mut during = sidecars.clone();
                combine(&mut during, container.requests(), sum);
                combine(&mut peak, entries(&during), Ord::max);
            }
        }
        combine(&mut total, entries(&sidecars), sum);
        combine(&mut total, entries(&peak), Ord::max);
        let pod_level = entries(&self.resources.requests)
            .filter(|(name, _)| matches!(name.as_str(), "cpu" | "memory") || name.starts_with("hugepages-"));
        combine(&mut total, pod_level, |_, pod_level| pod_level);
        combine(&mut total, entries(&self.overhead), sum);
        total
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::k8s::quantity::amounts;

    fn cpu(spec: Value) -> i64 {
        amounts(&serde_json::from_str::<PodSpec>(&spec.to_string()).unwrap().requests())["cpu"]
    }

    fn asks(cpu: &str) -> Value {
        json!({"resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn init_containers_run_beside_earlier_sidecars_only() {
        let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "200m"}}});
        let with = |init: Value| {
            cpu(json!({"initContainers": init, "containers": [asks("500m")], "overhead": {"cpu": "250m"}}))
        };
        assert_eq!(with(json!([sidecar, asks("1")])), 1450);
        assert_eq!(with(json!([asks("1"), sidecar])), 1250);
        assert_eq!(with(json!([sidecar, asks("100m")])), 950);
    }

    #[test]
    fn pod_level_requests_replace_and_limits_stand_in() {
        assert_eq!(cpu(json!({"resources": {"requests": {"cpu": 2}}, "containers": [asks("500m")]})), 2000);
        assert_eq!(cpu(json!({"containers": [{"resources": {"limits": {"cpu": 0.3}}}, asks("1")]})), 1300);
    }
}
