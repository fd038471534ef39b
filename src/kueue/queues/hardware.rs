//! Compares the quota on each flavor with what its nodes hold. Kueue itself never does.

use std::collections::BTreeMap;

use super::devices;
use crate::k8s::node::held_by;
use crate::k8s::object::Labels;
use crate::k8s::quantity::{Amounts, add_to, spell};
use crate::kueue::Kueue;
use crate::kueue::api::FlavorQuotas;
use crate::kueue::install::config::Transformation;
use crate::scheduler::draft::AUTOSCALES;
use crate::text::shell;
use crate::verdict::problem::{Code, Finding};

fn of_cohorts(kueue: &Kueue) -> impl Iterator<Item = &FlavorQuotas> {
    kueue.queues.cohorts.values().flat_map(|cohort| &cohort.resource_groups).flat_map(|group| &group.flavors)
}

/// The nominal quota of all ClusterQueues and Cohorts together, by flavor. A Cohort's comes on top of its members'.
pub fn promised(kueue: &Kueue) -> BTreeMap<&String, Amounts> {
    let mut promised = BTreeMap::<_, Amounts>::new();
    for flavor in kueue.queues.cluster.values().flat_map(|queue| queue.flavors()).chain(of_cohorts(kueue)) {
        let total = promised.entry(&flavor.name).or_default();
        for quota in &flavor.resources {
            add_to(total, quota.name.clone(), quota.nominal_quota.amount(&quota.name));
        }
    }
    promised
}

/// The name and the node labels of each flavor that is marked as autoscaling.
pub fn annotated(kueue: &Kueue) -> impl Iterator<Item = (&String, &Labels)> {
    let marked =
        kueue.queues.flavors.iter().filter(|(_, flavor)| flavor.metadata.annotation(AUTOSCALES) == Some("true"));
    marked.map(|(name, flavor)| (name, &flavor.spec.node_labels))
}

/// Whether a flavor is among the `autoscaling` ones, or takes in the nodes of one.
pub fn grows<'a>(name: &str, labels: &Labels, mut autoscaling: impl Iterator<Item = (&'a String, &'a Labels)>) -> bool {
    autoscaling.any(|(other, narrower)| {
        other == name
            || (narrower.len() > labels.len() && labels.iter().all(|(key, value)| narrower.get(key) == Some(value)))
    })
}

/// Whether quota for the resource is in the units that nodes hold. It is not where a transformation adds to it.
pub fn is_counted_as_held(kueue: &Kueue, resource: &str) -> bool {
    let changes = |rule: &Transformation| {
        rule.outputs.contains_key(resource) || (rule.input == resource && rule.multiply_by.is_some())
    };
    !kueue.settings.config.resources.transformations.iter().any(changes)
}

pub fn beyond_nodes(kueue: &Kueue) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, quotas) in promised(kueue) {
        let Some(labels) = kueue.queues.flavors.get(name).map(|flavor| &flavor.spec.node_labels) else { continue };
        if grows(name, labels, annotated(kueue)) {
            continue;
        }
        let nodes = Vec::from_iter(kueue.nodes.values().filter(|node| node.carries(labels)));
        let mut excesses = Vec::new();
        for (resource, &quota) in quotas.iter().filter(|(resource, _)| is_counted_as_held(kueue, resource)) {
            let allocatable = held_by(nodes.iter().copied(), &kueue.nodes, resource);
            let is_on = |name: &str| kueue.nodes.get(name).is_none_or(|node| node.carries(labels));
            let held = match devices::stock(kueue, resource, is_on) {
                Some(stock) => (!stock.is_partial).then(|| stock.held.saturating_add(allocatable.unwrap_or(0))),
                None => allocatable,
            };
            if let Some(held) = held.filter(|&held| held < quota) {
                excesses.push(format!(
                    "{} {resource} where they hold {}",
                    spell(resource, quota),
                    spell(resource, held)
                ));
            }
        }
        if excesses.is_empty() {
            continue;
        }
        let cohorts = if of_cohorts(kueue).any(|flavor| flavor.name == *name) { " and Cohorts" } else { "" };
        let problem = Code::QuotaBeyondNodes.problem(
            format!("the ClusterQueues{cohorts} together have more quota on flavor {name} than its nodes hold: {}", excesses.join(", ")),
            format!(
                "lower it, or Kueue admits work that finds no node; if they autoscale, run `kubectl annotate resourceflavor {} {AUTOSCALES}=true`",
                shell(name)
            ),
        );
        findings.push(Finding { object: Some(format!("ResourceFlavor {name}")), ..problem.into() });
    }
    findings
}
