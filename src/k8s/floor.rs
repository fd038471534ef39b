//! What takes up room on each node: every pod, whether it is in scope or not.

use std::collections::BTreeMap;

use super::node::Node;
use super::pod::Pod;
use super::quantity::{Amounts, add_to};
use super::shape::Shape;

#[derive(Debug)]
pub struct Tenant {
    /// Its namespace and name.
    pub title: String,
    pub priority: i32,
    pub requests: Amounts,
}

#[derive(Debug, Default)]
pub struct Floor {
    /// By node.
    tenants: BTreeMap<String, Vec<Tenant>>,
    used: BTreeMap<String, Amounts>,
    /// The pods that take the next room that comes free.
    pub waiting: Vec<Shape>,
}

impl Floor {
    pub fn add(&mut self, pod: &Pod) {
        let node = &pod.spec.node_name;
        if pod.finished() || !pod.spec.scheduling_gates.is_empty() {
            return;
        }
        let shape = Shape::of(&pod.spec);
        if node.is_empty() {
            return self.waiting.push(shape);
        }
        let Shape { priority, requests, .. } = shape;
        add_pods(self.used.entry(node.clone()).or_default(), &requests, 1);
        let title = format!("{}/{}", pod.metadata.namespace, pod.metadata.name);
        self.tenants.entry(node.clone()).or_default().push(Tenant { title, priority, requests });
    }

    pub fn tenants(&self, node: &str) -> &[Tenant] {
        self.tenants.get(node).map_or(&[], Vec::as_slice)
    }

    /// How much of a resource is left on the node with this name. `None` if that is unknown.
    pub fn free(&self, name: &str, node: &Node, resource: &str) -> Option<i64> {
        let used = self.used.get(name).and_then(|used| used.get(resource));
        Some(node.holds(resource)?.saturating_sub(used.copied().unwrap_or(0)))
    }

    /// The same, on all of these nodes that take new pods.
    pub fn free_on<'a>(&self, nodes: impl IntoIterator<Item = (&'a String, &'a Node)>, resource: &str) -> i64 {
        let open = nodes.into_iter().filter(|(_, node)| node.is_open());
        open.filter_map(|(name, node)| self.free(name, node, resource))
            .fold(0, |sum, free| sum.saturating_add(free.max(0)))
    }
}

/// Adds what `pods` pods ask for to a total, or takes it off if they are fewer than none.
pub fn add_pods(total: &mut Amounts, requests: &Amounts, pods: i64) {
    for (resource, amount) in requests {
        add_to(total, resource.clone(), amount.saturating_mul(pods));
    }
}
