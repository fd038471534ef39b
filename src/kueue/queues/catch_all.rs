//! Finds accelerators that are charged to a flavor with no nodeLabels, where that hides which model is in use.

use std::collections::HashMap;
use std::sync::Arc;

use super::pools::model_label;
use crate::k8s::node::{Node, is_accelerator};
use crate::k8s::quantity::Quantity;
use crate::kueue::Kueue;
use crate::verdict::Verdict;
use crate::verdict::listed::Listed;
use crate::verdict::placement::{Line, Placement};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::totals::undo_and_import;

pub struct CatchAlls<'a> {
    kueue: &'a Kueue,
    /// The node label that tells models apart, if there are several.
    label: Option<&'a str>,
    /// By ClusterQueue, flavor, resource and node.
    known: HashMap<[String; 4], Option<Problem>>,
}

impl<'a> CatchAlls<'a> {
    pub fn new(kueue: &'a Kueue) -> Self {
        let may_have_some = |node: &&Node| node.allocatable.is_empty() || node.has_accelerators();
        let label = model_label(&Vec::from_iter(kueue.nodes.values().filter(may_have_some)));
        Self { kueue, label: label.filter(|(_, models)| *models > 1).map(|(key, _)| key), known: HashMap::new() }
    }

    /// With one model, no flavor for it, and quota that was given on purpose, the charge is as right as any.
    fn judge(&self, queue: &str, Line { resource, flavor, .. }: &Line, node: &str) -> Option<Problem> {
        let (queues, node) = (&self.kueue.queues, self.kueue.nodes.get(node));
        let mut quotas =
            queues.cluster.get(queue)?.flavors().filter(|quotas| quotas.name == *flavor).flat_map(|f| &f.resources);
        let has_quota = quotas.any(|quota| quota.name == *resource && quota.nominal_quota > Quantity::ZERO);
        let is_meant = has_quota || !queues.cluster.get(queue)?.spec.cohort_name.is_empty();
        let own = queues.flavors.values().find(|other| {
            let labels = &other.spec.node_labels;
            let counts_it = || {
                let listed = queues.cluster.values().flat_map(|queue| queue.flavors());
                let mut quotas = listed.filter(|quotas| quotas.name == other.metadata.name).flat_map(|f| &f.resources);
                quotas.any(|quota| quota.name == *resource)
            };
            !labels.is_empty() && node.is_some_and(|node| node.carries(labels)) && counts_it()
        });
        let wanted = match (own, self.label.zip(node)) {
            (Some(own), _) => format!("give ClusterQueue {queue} quota for it on flavor {}", own.metadata.name),
            (None, Some((key, node))) => match node.labels.get(key) {
                Some(model) => {
                    format!("give ClusterQueue {queue} quota for it on a flavor with the nodeLabel {key}: {model}")
                }
                None => {
                    format!("label the node with {key}, and give ClusterQueue {queue} a flavor with that nodeLabel")
                }
            },
            (None, None) if is_meant => return None,
            (None, None) => {
                format!("give ClusterQueue {queue} quota for it on a flavor whose nodeLabels name the model")
            }
        };
        let message = format!(
            "{resource} counts against flavor {flavor} of ClusterQueue {queue}, which has no nodeLabels and so stands for no model"
        );
        Some(Code::CatchAllFlavor.problem(message, wanted))
    }

    /// The warnings for a pod on this node.
    fn problems(&mut self, node: &str, placement: &Placement) -> Vec<(Problem, String)> {
        let mut found = Vec::new();
        let Some(queue) = &placement.cluster_queue else { return found };
        for line in placement.lines.iter().filter(|line| line.amount > 0 && is_accelerator(&line.resource)) {
            if !self.kueue.queues.flavors.get(&line.flavor).is_some_and(|flavor| flavor.spec.node_labels.is_empty()) {
                continue;
            }
            let key = [queue, &line.flavor, &line.resource, node].map(String::from);
            let problem = self.known.get(&key).cloned().unwrap_or_else(|| self.judge(queue, line, node));
            found.extend(
                problem.clone().map(|problem| (problem, format!("{} on flavor {},", line.resource, line.flavor))),
            );
            self.known.insert(key, problem);
        }
        found
    }

    /// For a pod that is yet to be imported. More quota on the catch-all would only hide the mistake, so no hint says that.
    pub fn flag_planned(&mut self, pod: &Listed, placement: &Placement, verdict: &mut Verdict) {
        for (problem, account) in self.problems(&pod.node, placement) {
            let is_misleading = |other: &Problem| other.code == Code::OverQuota && other.message.contains(&account);
            for other in verdict.problems.iter_mut().filter(|other| is_misleading(other)) {
                *other = Arc::new(Code::OverQuota.problem(&other.message, &problem.hint));
            }
            verdict.flag(problem);
        }
    }

    /// For a pod that is charged already. Only what an import did can be undone.
    pub fn flag_charged(&mut self, pod: &Listed, placement: &Placement, verdict: &mut Verdict) {
        for (Problem { code, message, hint, .. }, _) in self.problems(&pod.node, placement) {
            let then = if pod.has_record {
                format!("; then {}", undo_and_import(&pod.namespace))
            } else {
                ", for the next pods".into()
            };
            verdict.flag(code.problem(message, hint + &then));
        }
    }
}
