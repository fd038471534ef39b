//! What kube-scheduler goes by when it places a pod, as far as that depends on the pod and one node alone.

use k8s_openapi::api::core::v1::{Taint, Toleration};

use super::node::Node;
use super::object::Labels;
use super::pod::PodSpec;
use super::quantity::{Amounts, amounts};
use super::selector::{Operator, Selector};

#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// None is zero, and one is the pod's own place on its node.
    pub requests: Amounts,
    pub priority: i32,
    /// Whether pods of lower priority are deleted to make room for it.
    pub preempts: bool,
    /// A node has to match one of these, each of which includes the node selector.
    terms: Vec<Selector>,
    tolerations: Vec<Toleration>,
}

/// As Kubernetes' `ToleratesTaint`: an empty effect or key matches any.
pub fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let [effect, key, operator, value, taint_value] =
        [&toleration.effect, &toleration.key, &toleration.operator, &toleration.value, &taint.value]
            .map(|field| field.as_deref().unwrap_or_default());
    (effect.is_empty() || effect == taint.effect)
        && (key.is_empty() || key == taint.key)
        && (operator == "Exists" || value == taint_value)
}

impl Shape {
    pub fn of(pod: &PodSpec) -> Self {
        let mut requests = amounts(&pod.requests());
        requests.retain(|_, amount| *amount > 0);
        requests.insert("pods".into(), 1);
        let mut terms: Vec<Selector> =
            pod.affinity.required_terms().iter().map(|term| Selector(term.match_expressions.clone())).collect();
        if terms.is_empty() {
            terms.push(Selector::default());
        }
        for (key, value) in &pod.node_selector {
            terms = terms.into_iter().map(|term| term.and(key, Operator::In, &[value])).collect();
        }
        let (priority, tolerations) = (pod.priority.unwrap_or(0), pod.tolerations.clone());
        Self { requests, priority, preempts: true, terms, tolerations }
    }

    /// The node labels that it has a wish about.
    pub fn selected_keys(&self) -> impl Iterator<Item = &String> {
        self.terms.iter().flat_map(|term| &term.0).map(|requirement| &requirement.key)
    }

    /// Whether nothing that it wishes contradicts these labels, which may be only some of a node's.
    pub fn agrees_with(&self, labels: &Labels) -> bool {
        let agrees = |term: &Selector| term.0.iter().all(|r| !labels.contains_key(&r.key) || r.matches(labels));
        self.terms.iter().any(agrees)
    }

    /// `lent` are tolerations that the pod is given on its way to a node.
    pub fn tolerates<'a>(&self, taints: impl IntoIterator<Item = &'a Taint>, lent: &[Toleration]) -> bool {
        let mut binding = taints.into_iter().filter(|taint| taint.effect != "PreferNoSchedule");
        binding.all(|taint| self.tolerations.iter().chain(lent).any(|toleration| tolerates(toleration, taint)))
    }

    pub fn selects(&self, node: &Node) -> bool {
        self.terms.iter().any(|term| term.matches(&node.labels))
    }

    /// Whether it could run on the node, if that were empty and well.
    pub fn suits(&self, node: &Node, lent: &[Toleration]) -> bool {
        self.selects(node)
            && self.tolerates(node.lasting_taints(), lent)
            && self.times_in(|resource| node.holds(resource)) != Some(0)
    }

    /// How many such pods fit into this much room. `None` if nothing is known of the room.
    pub fn times_in(&self, room: impl Fn(&str) -> Option<i64>) -> Option<i64> {
        self.requests.iter().filter_map(|(resource, amount)| Some(room(resource)?.max(0) / amount)).min()
    }
}
