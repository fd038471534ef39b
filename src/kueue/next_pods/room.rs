//! Whether an owner's next pods would find quota. Until now they needed none.

use std::collections::BTreeMap;

use crate::k8s::quantity::{add_to, spell};
use crate::k8s::resource::Key;
use crate::kueue::Kueue;
use crate::kueue::api::StopPolicy;
use crate::kueue::queues::quota::{quota_of, used};
use crate::verdict::placement::{Line, Placement};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::totals::{Account, adding};
use crate::verdict::unit::Unit;

pub struct Room<'a> {
    kueue: &'a Kueue,
    /// The nominal quota that is left, which is negative where a queue is over it.
    left: BTreeMap<Account, i64>,
}

impl<'a> Room<'a> {
    /// As it will be once these units are imported.
    pub fn after(kueue: &'a Kueue, units: &[Unit]) -> Self {
        let (used, adding, mut left) = (used(kueue), adding(units), BTreeMap::new());
        for quota in kueue.queues.cluster.values().flat_map(|queue| quota_of(queue, &used, &adding)) {
            let room = quota.nominal.unwrap_or(0).saturating_sub(quota.after());
            add_to(&mut left, (quota.queue, quota.flavor, quota.resource), room);
        }
        Self { kueue, left }
    }

    /// What the queue lacks for `pods` more pods like this one, and how much of it.
    fn shortage(&self, place: &Placement, pods: i64) -> Option<String> {
        let queue = place.cluster_queue.as_ref()?;
        place.lines.iter().filter(|line| line.amount > 0).find_map(|Line { resource, flavor, amount }| {
            let left = self.left.get(&(queue.clone(), flavor.clone(), resource.clone()))?;
            let short = amount.saturating_mul(pods).saturating_sub(*left);
            (short > 0).then(|| {
                format!("ClusterQueue {queue} is {} {resource} short on flavor {flavor}", spell(resource, short))
            })
        })
    }

    fn closed(&self, namespace: &str, place: &Placement) -> Option<String> {
        let queues = &self.kueue.queues;
        let local = queues.local(namespace, &place.queue).map(|queue| queue.spec.stop_policy);
        let cluster = queues.cluster.get(place.cluster_queue.as_ref()?).map(|queue| queue.spec.stop_policy);
        [local, cluster].contains(&Some(StopPolicy::Hold)).then(|| format!("queue {} is closed", place.queue))
    }

    /// A replacement takes the quota that its predecessor frees, and in a whole owner that is `kept` for it. A surge needs more.
    pub fn warning<'p>(
        &self,
        key: &Key,
        places: impl Iterator<Item = &'p Placement>,
        surges: bool,
        kept: bool,
    ) -> Option<Problem> {
        for place in places {
            let replacement = self.closed(&key.namespace, place).or_else(|| self.shortage(place, 0)).filter(|_| !kept);
            let (what, why) = match (replacement, self.shortage(place, 1).filter(|_| surges)) {
                (Some(why), _) => ("a replacement pod", why),
                (None, Some(why)) => ("the extra pods of a rollout", why),
                (None, None) => continue,
            };
            let message = format!("{what} of {key} would wait, unless quota can be borrowed or preempted: {why}");
            let hint = if why.ends_with("closed") { "open the queue" } else { "raise that quota" };
            return Some(Code::ReplacementWouldWait.problem(message, format!("{hint} before such a pod is needed")));
        }
        None
    }
}
