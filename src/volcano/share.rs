//! When Volcano may evict a pod: the share that its plugins give each queue, and the actions that heed no share.

use super::Volcano;
use super::api::{Queue, ROOT, SchedulerConfig};
use crate::k8s::quantity::{Amounts, Quantities, add_to, amounts};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::totals::Quota;

pub const RECLAIMING: [&str; 2] = ["reclaim", "gangreclaim"];
pub const PREEMPTING: [&str; 2] = ["preempt", "gangpreempt"];

pub fn amount(quantities: &Quantities, resource: &str) -> Option<i64> {
    quantities.get(resource).map(|quantity| quantity.amount(resource))
}

/// What all queues together ask of the cluster.
pub struct Claims {
    weights: i128,
    guarantees: Amounts,
}

fn weight(queue: &Queue) -> i128 {
    queue.spec.weight.unwrap_or(1).max(1).into()
}

/// What an import means for one queue.
#[derive(Default)]
pub struct Exposure {
    pub problems: Vec<Problem>,
    /// Whether some share could not be worked out.
    pub unknown: bool,
}

impl Volcano {
    pub(super) fn claims(&self) -> Claims {
        let mut claims = Claims { weights: 0, guarantees: Amounts::new() };
        for queue in self.queues.values().filter(|queue| queue.metadata.name != ROOT) {
            claims.weights += weight(queue);
            // A child's guarantee is a part of its parent's.
            if !self.uses_capacity_plugin() || ["", ROOT].contains(&queue.spec.parent.as_str()) {
                for (name, amount) in amounts(&queue.spec.guarantee.resource) {
                    add_to(&mut claims.guarantees, name, amount);
                }
            }
        }
        claims
    }

    fn uses_capacity_plugin(&self) -> bool {
        self.config.as_ref().is_some_and(|config| config.has_plugin("capacity"))
    }

    /// How much of a resource the queue can be sure to keep. `None` if that cannot be told.
    fn share(&self, queue: &Queue, resource: &str, claims: &Claims) -> Option<i64> {
        let deserved = amount(&queue.spec.deserved, resource);
        let guaranteed = amount(&queue.spec.guarantee.resource, resource).unwrap_or(0);
        let total = self.capacity.get(resource).copied();
        // The proportion plugin gives a queue more while others are idle, but takes it back down to its weight's part.
        let by_weight =
            total.and_then(|total| i64::try_from(i128::from(total) * weight(queue) / claims.weights.max(1)).ok());
        let share = match &self.config {
            Some(_) if self.uses_capacity_plugin() => Some(deserved.unwrap_or(0)),
            Some(_) => by_weight.or(deserved),
            None => deserved.into_iter().chain(by_weight).min(),
        };
        // Both plugins hold back what is guaranteed to other queues, used or not (`realCapability`).
        let held_back = claims.guarantees.get(resource).copied().unwrap_or(0);
        let within_reach = total.map(|total| (total - held_back).max(0).saturating_add(guaranteed));
        let limits = share.into_iter().chain(within_reach).chain(amount(&queue.spec.capability, resource));
        limits.min().map(|share| share.max(guaranteed))
    }

    /// `quotas` are the queue's own, with the import added, and `pods` is how many pods it would have.
    pub(super) fn exposure(&self, queue: &Queue, quotas: &[Quota], pods: i64, claims: &Claims) -> Exposure {
        let (name, mut exposure) = (&queue.metadata.name, Exposure::default());
        let runs = |actions: &[&str]| self.config.as_ref().map(|config| config.runs_any(actions));
        if runs(&["shuffle"]) == Some(true) {
            exposure.problems.push(Code::Preemptible.waivable(
                "Volcano's shuffle action is on, and deletes pods to rebalance nodes whatever their queue's share",
                "take shuffle out of the scheduler's actions",
            ));
        }
        if queue.spec.reclaimable == Some(false) || runs(&[RECLAIMING, PREEMPTING].concat()) == Some(false) {
            return exposure;
        }
        if runs(&RECLAIMING) == Some(true) && self.config.as_ref().is_some_and(SchedulerConfig::reclaims_within_share) {
            exposure.problems.push(Code::Preemptible.waivable(
                format!("a tier of Volcano's plugins has none that heeds shares or gangs, so reclaim can delete any pod of queue {name}"),
                "set the queue's reclaimable to false, or add the gang plugin to that tier",
            ));
        }
        // Once a queue is past its share of any resource, reclaim takes any of its pods. The capacity plugin
        // overlooks a resource that neither `deserved` nor the pod names, such as the number of pods.
        let counted = Quota { resource: "pods".into(), used: pods, ..Quota::default() };
        let unlisted = !self.uses_capacity_plugin()
            && self.capacity.contains_key("pods")
            && quotas.iter().all(|quota| quota.resource != "pods");
        for quota in quotas.iter().chain(unlisted.then_some(&counted)) {
            let after = if quota.resource == "pods" { quota.after().max(pods) } else { quota.after() };
            if after == 0 || (self.uses_capacity_plugin() && quota.adding == 0 && quota.deserved.is_none()) {
                continue;
            }
            match self.share(queue, &quota.resource, claims) {
                None => exposure.unknown = true,
                Some(share) if after <= share => {}
                Some(share) => exposure.problems.push(Code::Preemptible.waivable(
                    format!(
                        "queue {name} would use {} {}, past its share of {}, so reclaim can delete these pods or those already in it",
                        quota.spell(after),
                        quota.resource,
                        quota.spell(share)
                    ),
                    "raise the queue's share, set its reclaimable to false",
                )),
            }
        }
        exposure
    }
}
