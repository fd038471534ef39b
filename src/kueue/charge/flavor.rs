//! Chooses a flavor from where a pod really runs. Kueue never checks an imported flavor, so this never guesses.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::k8s::object::{Labels, Meta};
use crate::k8s::pod::{NodeTerm, PodSpec};
use crate::k8s::quantity::Quantity;
use crate::k8s::shape::tolerates;
use crate::kueue::Kueue;
use crate::kueue::api::{Flavor, FlavorQuotas};
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::topology::request::is_asked_for;
use crate::text::some_of;
use crate::verdict::problem::{Code, Problem};

pub struct Candidate<'a> {
    pub flavor: &'a Flavor,
    pub quotas: &'a FlavorQuotas,
    /// Kueue gives a flavor with a topology to the pods that ask for one, and to others only if the queue has no other.
    suits: bool,
}

/// What counts among flavors that fit the node, the weightiest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Merit {
    pub suits: bool,
    pub is_tolerated: bool,
    pub labels: usize,
    pub has_quota: bool,
}

impl<'a> Candidate<'a> {
    /// `None` if the flavor does not exist.
    pub fn of(kueue: &'a Kueue, quotas: &'a FlavorQuotas, pod: &Meta) -> Option<Self> {
        let flavor = kueue.queues.flavors.get(&quotas.name)?;
        let is_ignored = !kueue.settings.has(Behaviour::Topologies).maybe();
        Some(Self { flavor, quotas, suits: is_ignored || flavor.spec.topology_name.is_some() == is_asked_for(pod) })
    }

    pub fn merit(&self, pod: &PodSpec, requested: &[&str], in_cohort: bool) -> Merit {
        Merit {
            suits: self.suits,
            is_tolerated: tolerated(self.flavor, pod),
            labels: self.flavor.spec.node_labels.len(),
            has_quota: has_quota(self.quotas, requested, in_cohort),
        }
    }
}

pub enum NoFlavor<'a> {
    /// The node has these labels, which are those of no flavor.
    ForNode(&'a Labels),
    /// The node is unknown, and these are not ruled out.
    AmongThese(Vec<&'a str>),
}

impl NoFlavor<'_> {
    /// `candidates` are those that ClusterQueue `queue` has for the `requested` resources.
    pub fn problem<'a>(
        self,
        queue: &str,
        requested: &[&str],
        candidates: impl Iterator<Item = Candidate<'a>>,
    ) -> Problem {
        let message = match self {
            Self::ForNode(node) => {
                let keys: BTreeSet<&String> = candidates.flat_map(|c| c.flavor.spec.node_labels.keys()).collect();
                let label = |key: &String| node.get(key).map_or(format!("no {key}"), |value| format!("{key}={value}"));
                let (resources, labels) = (requested.join(", "), some_of(keys.into_iter().map(label), 6));
                return Code::NoMatchingFlavor.problem(
                    format!("ClusterQueue {queue} has no flavor of {resources} for nodes with {labels}"),
                    "add a flavor whose nodeLabels those nodes carry; -o wide shows each pod's node",
                );
            }
            Self::AmongThese(left) if left.is_empty() => {
                format!("the pod's node is unknown, and its selectors rule out every flavor of ClusterQueue {queue}")
            }
            Self::AmongThese(left) => {
                format!(
                    "the pod's node is unknown, and in ClusterQueue {queue} it could be any of {}",
                    some_of(left, 6)
                )
            }
        };
        Code::NoMatchingFlavor.problem(message, "grant the right to list nodes; with -f, add the nodes to the files")
    }
}

pub fn fits_node(flavor: &Flavor, node: &Labels) -> bool {
    flavor.spec.node_labels.iter().all(|(key, value)| node.get(key) == Some(value))
}

pub fn tolerated(flavor: &Flavor, pod: &PodSpec) -> bool {
    let tolerations = pod.tolerations.iter().chain(&flavor.spec.tolerations);
    let mut binding = flavor.spec.node_taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
    binding.all(|taint| tolerations.clone().any(|toleration| tolerates(toleration, taint)))
}

/// Like Kueue, this looks only at the keys that the flavor sets.
pub fn selectable(flavor: &Flavor, pod: &PodSpec) -> bool {
    let labels = &flavor.spec.node_labels;
    let allows =
        |term: &NodeTerm| term.match_expressions.iter().all(|r| !labels.contains_key(&r.key) || r.matches(labels));
    let terms = pod.affinity.required_terms();
    pod.node_selector.iter().all(|(key, value)| labels.get(key).is_none_or(|label| label == value))
        && (terms.is_empty() || terms.iter().any(allows))
}

fn has_quota(quotas: &FlavorQuotas, requested: &[&str], in_cohort: bool) -> bool {
    requested.iter().all(|resource| {
        quotas.resources.iter().any(|quota| {
            let may_borrow = in_cohort && quota.borrowing_limit != Some(Quantity::ZERO);
            quota.name == *resource && (quota.nominal_quota > Quantity::ZERO || may_borrow)
        })
    })
}

/// The flavor for the `requested` resources of one resource group. Candidates come in the queue's order.
pub fn choose<'a>(
    candidates: impl Iterator<Item = Candidate<'a>>,
    pod: &PodSpec,
    node: Option<&'a Labels>,
    requested: &[&str],
    in_cohort: bool,
) -> Result<&'a Flavor, NoFlavor<'a>> {
    let Some(node) = node else {
        let left: Vec<_> =
            candidates.map(|c| c.flavor).filter(|flavor| selectable(flavor, pod) && tolerated(flavor, pod)).collect();
        return match left[..] {
            [only] => Ok(only),
            _ => Err(NoFlavor::AmongThese(left.iter().map(|flavor| flavor.metadata.name.as_str()).collect())),
        };
    };
    let best =
        candidates.filter(|c| fits_node(c.flavor, node)).min_by_key(|c| Reverse(c.merit(pod, requested, in_cohort)));
    best.map(|candidate| candidate.flavor).ok_or(NoFlavor::ForNode(node))
}
