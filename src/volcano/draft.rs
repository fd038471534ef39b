//! Drafts Volcano's queues. It has no flavors, so all nodes are one pool.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Volcano;
use super::api::{API_VERSION, QueueState, ROOT};
use super::quota::Totals;
use crate::k8s::node::{Nodes, held_by};
use crate::k8s::quantity::{Amounts, spell, spell_all};
use crate::scheduler::allot::{self, Shares, Supply};
use crate::scheduler::draft::{
    AUTOSCALES, Available, Demand, Drafted, Drafter, Landing, Manifest, Next, Sizing, advice,
};
use crate::text::shell;
use crate::verdict::marks::VOLCANO_QUEUE;
use crate::verdict::problem::{Code, Finding};
use crate::verdict::totals::Quota;

impl Volcano {
    fn held(&self, resource: &str) -> Option<i64> {
        held_by(self.nodes.values(), &self.nodes, resource)
    }

    fn manifest(&self, demand: &Demand, shares: &Shares, sizing: &Sizing) -> Manifest {
        let mut capability = Amounts::new();
        for ((_, resource), share) in shares {
            // A capability is a ceiling and no promise, so queues that take turns with what is spare may each have it.
            let most = self.held(resource).unwrap_or(i64::MAX).max(share.quota);
            capability.insert(resource.clone(), share.quota.saturating_add(share.shortfall()).min(most));
        }
        let mut comment = allot::account(demand, shares, sizing.headroom, |(_, resource)| resource.clone());
        if shares.values().any(|share| share.shortfall() > 0) {
            comment.push(
                "Its capability still allows for a rollout or a Job, which takes turns with those of other queues."
                    .into(),
            );
        }
        comment.push("Not reclaimable, so no other queue evicts its pods.".into());
        let mut metadata = json!({"name": demand.queue});
        if !sizing.autoscales.is_empty() {
            metadata["annotations"] = json!({AUTOSCALES: "true"});
        }
        let spec = json!({"weight": 1, "reclaimable": false, "capability": spell_all(&capability)});
        Manifest {
            comment,
            object: json!({"apiVersion": API_VERSION, "kind": "Queue", "metadata": metadata, "spec": spec}),
        }
    }
}

impl Drafter for Volcano {
    fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    fn has_queue(&self, _namespace: &str, name: &str) -> bool {
        self.queues.contains_key(name)
    }

    fn queue_label(&self) -> Option<&'static str> {
        None
    }

    fn manifests(&self, demands: &[Demand], sizing: &Sizing) -> Result<Drafted> {
        ensure!(
            sizing.autoscales.iter().all(|name| name == "all"),
            "Volcano has no flavors to name; pass --autoscales all"
        );
        let spare = |(_, resource): &Supply, _| {
            let is_bounded = sizing.autoscales.is_empty() && self.held(resource).is_some();
            is_bounded.then(|| sizing.floor.free_on(&self.nodes, resource))
        };
        let mut queues: Vec<Shares> = demands.iter().map(|demand| allot::shares(demand, |_, _, _| 0)).collect();
        allot::allot(&mut queues, sizing.headroom, spare);
        let manifests = demands.iter().zip(&queues).map(|(demand, shares)| self.manifest(demand, shares, sizing));
        Ok(Drafted { manifests: manifests.collect(), notes: Vec::new() })
    }

    fn template_patch(&self, queue: &str) -> Value {
        json!({"metadata": {"annotations": {VOLCANO_QUEUE: queue}}, "spec": {"schedulerName": "volcano"}})
    }

    fn available(&self, quota: &[Quota]) -> Available {
        let (used, mut available) = (self.used(|_| true), Available::new());
        let now = self.queues.values().flat_map(|queue| Self::quota_of(queue, &used, &Totals::new()));
        for row in now.chain(quota.iter().cloned()) {
            let left = row.nominal.map(|capability| capability.saturating_sub(row.after()));
            available.extend(left.map(|left| ((row.queue, row.flavor, row.resource), left)));
        }
        available
    }

    fn landings(&self, next: &Next, available: &Available) -> Result<Vec<Landing>, String> {
        let (name, queue) = (next.queue, self.leaf(next.queue).map_err(|problem| advice(&problem))?);
        if queue.status.state.is_some_and(|state| state != QueueState::Open) {
            return Err(format!("queue {name} is not open. Run `importer queue open {}`", shell(name)));
        }
        for line in next.like.asks() {
            let Some(left) = available.get(&(name.into(), String::new(), line.resource.clone())) else { continue };
            let lack = line.amount.saturating_mul(next.extra()).saturating_sub(*left);
            if lack > 0 {
                let (lack, remedy) = (spell(&line.resource, lack), next.remedy("capability"));
                return Err(format!("queue {name} is {lack} {} short for its next pods. {remedy}", line.resource));
            }
        }
        Ok(vec![Landing { autoscales: queue.metadata.annotation(AUTOSCALES) == Some("true"), ..Landing::default() }])
    }

    fn preemptor(&self) -> Option<&'static str> {
        self.config.as_ref().is_none_or(|config| config.runs_any(&["preempt"])).then_some("Volcano")
    }

    /// Capabilities are ceilings, which may well add up to more than there is. So each is compared alone.
    fn beyond_nodes(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, queue) in &self.queues {
            let mut excesses = Vec::new();
            for (resource, capability) in &queue.spec.capability {
                let capability = capability.amount(resource);
                if let Some(held) = self.held(resource).filter(|&held| held < capability) {
                    excesses.push(format!(
                        "{} {resource} where they hold {}",
                        spell(resource, capability),
                        spell(resource, held)
                    ));
                }
            }
            // Volcano writes the root's capability itself.
            if excesses.is_empty() || name == ROOT || queue.metadata.annotation(AUTOSCALES) == Some("true") {
                continue;
            }
            let problem = Code::QuotaBeyondNodes.problem(
                format!("queue {name} has more capability than the nodes hold: {}", excesses.join(", ")),
                format!(
                    "lower it, since it limits nothing; if they autoscale, run `kubectl annotate queues.scheduling.volcano.sh {} {AUTOSCALES}=true`",
                    shell(name)
                ),
            );
            findings.push(Finding { object: Some(format!("Queue {name}")), ..problem.into() });
        }
        findings
    }
}
