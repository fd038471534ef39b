//! What the nodes hold and who uses it, by the pods' own requests. A queue's charge may differ from those.

use std::collections::BTreeMap;

use crate::k8s::node::{Node, Nodes, is_accelerator};
use crate::k8s::quantity::{Amounts, add_to};
use crate::verdict::placement::flavors;
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;

/// Pods or nodes, and their resources.
#[derive(Clone, Debug, Default)]
pub struct Sum {
    pub count: usize,
    pub amounts: Amounts,
}

impl Sum {
    fn add<'a>(&mut self, amounts: impl IntoIterator<Item = (&'a String, i64)>) {
        self.count += 1;
        for (resource, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0) {
            add_to(&mut self.amounts, resource.clone(), amount);
        }
    }

    pub fn of(&self, resource: &str) -> i64 {
        self.amounts.get(resource).copied().unwrap_or(0)
    }
}

/// Some nodes, and the pods in scope that run on them.
#[derive(Debug, Default)]
pub struct Capacity {
    pub nodes: Sum,
    pub queued: Sum,
    pub outside: Sum,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct User {
    pub namespace: String,
    /// `None` outside all queues.
    pub queue: Option<String>,
    pub flavor: Option<String>,
    pub gpu_type: Option<String>,
}

#[derive(Debug, Default)]
pub struct Usage {
    pub total: Capacity,
    /// `None` has the nodes without GPUs.
    pub by_gpu_type: BTreeMap<Option<String>, Capacity>,
    pub by_user: BTreeMap<User, Sum>,
}

/// For GPUs whose node could not be read, or has no label that names their model.
const UNKNOWN: &str = "unknown";

fn gpu_type(node: &Node) -> Option<String> {
    node.model().or(node.has_accelerators().then_some(UNKNOWN)).map(String::from)
}

/// Whether a table has room for the resource. JSON and CSV have all.
pub fn is_shown(resource: &str) -> bool {
    matches!(resource, "cpu" | "memory") || is_accelerator(resource)
}

impl Usage {
    /// `rows` are those of `verify` for these `pods`. What no queue would count is left out: DaemonSets and static pods.
    pub fn of(pods: &[Sighting], rows: &[Row], nodes: &Nodes) -> Self {
        let mut usage = Self::default();
        let types: BTreeMap<&str, _> = nodes.iter().map(|(name, node)| (name.as_str(), gpu_type(node))).collect();
        for (node, gpu_type) in nodes.values().zip(types.values()) {
            for capacity in [&mut usage.total, usage.by_gpu_type.entry(gpu_type.clone()).or_default()] {
                capacity.nodes.add(node.allocatable.iter().map(|(resource, amount)| (resource, *amount)));
            }
        }
        for (seen, row) in pods.iter().filter(|seen| seen.counts()).zip(rows) {
            let charge = row.placement.as_deref().filter(|placement| placement.cluster_queue.is_some());
            if seen.pod.node.is_empty() || seen.skip().is_some() || (seen.pod.is_daemon() && charge.is_none()) {
                continue;
            }
            let requests = || seen.requests.lines.iter().map(|line| (&line.resource, line.amount));
            let has_gpus = requests().any(|(resource, amount)| amount > 0 && is_accelerator(resource));
            let gpu_type = types.get(&*seen.pod.node).cloned().flatten().or(has_gpus.then(|| UNKNOWN.into()));
            for capacity in [&mut usage.total, usage.by_gpu_type.entry(gpu_type.clone()).or_default()] {
                if charge.is_some() { &mut capacity.queued } else { &mut capacity.outside }.add(requests());
            }
            let mut names = Vec::from_iter(charge.into_iter().flat_map(|charge| flavors(&charge.lines).into_values()));
            names.sort_unstable();
            names.dedup();
            let user = User {
                namespace: seen.pod.namespace.to_string(),
                queue: charge.and_then(|charge| charge.cluster_queue.clone()),
                flavor: Some(names.join("+")).filter(|names| !names.is_empty()),
                gpu_type,
            };
            usage.by_user.entry(user).or_default().add(requests());
        }
        usage
    }
}

impl Capacity {
    /// All that the nodes have or the pods ask for.
    pub fn resources(&self) -> Vec<&str> {
        let sums = [&self.nodes, &self.queued, &self.outside];
        let mut names = Vec::from_iter(sums.into_iter().flat_map(|sum| sum.amounts.keys().map(String::as_str)));
        names.sort_unstable();
        names.dedup();
        names
    }
}
