//! Gathers pods under their top owners, and says what each owner will bring in next.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::sample::{Sample, Schedule};
use crate::k8s::loose::Loose;
use crate::k8s::owner::{Owner, Owners};
use crate::scheduler::Scheduler;
use crate::scheduler::draft::{Demand, Next, Renewal};
use crate::scheduler::grant::Grant;
use crate::text::count;
use crate::verdict::marks::{QUEUE, VOLCANO_QUEUE};
use crate::verdict::opt_out;

/// What is to become of an owner's next pods.
pub enum Future<'a> {
    /// Its template names a queue already.
    Queued,
    /// The mapping sends none of its pods to a queue.
    LeftOut,
    /// It, its template or one of its pods has opted out.
    OptedOut,
    /// Why no patch can be written, worded to follow its name.
    Undecided(String),
    /// `restarts` is whether a changed template replaces the pods that run.
    Patchable { next: Next<'a>, restarts: bool },
}

pub struct Family<'a> {
    pub namespace: &'a str,
    pub api_version: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
    pods: Vec<&'a Sample>,
    pub future: Future<'a>,
}

/// A number, or a percentage of `pods` in hundredths of a pod. Kubernetes' default is a quarter.
fn hundredths(setting: &Value, pods: u32) -> u32 {
    let percent = setting.text().strip_suffix('%').and_then(|percent| percent.parse().ok()).unwrap_or(25);
    setting.count().map_or(pods.saturating_mul(percent), |number| number.saturating_mul(100))
}

/// A Deployment rounds its surge up, and what may be unavailable down (`ResolveFenceposts`).
fn rollout(strategy: &Value, pods: u32) -> Renewal {
    if strategy["type"] == "Recreate" {
        return Renewal::InPlace;
    }
    let surge = hundredths(&strategy["rollingUpdate"]["maxSurge"], pods).div_ceil(100).min(pods);
    let unavailable = hundredths(&strategy["rollingUpdate"]["maxUnavailable"], pods) / 100;
    Renewal::Rolling { surge, may_stop_first: unavailable > 0 || surge == 0 }
}

impl<'a> Family<'a> {
    pub fn title(&self) -> String {
        format!("{} {}/{} ({})", self.kind, self.namespace, self.name, count(self.pods.len(), "pod"))
    }

    pub fn next(&self) -> Option<&Next<'a>> {
        if let Future::Patchable { next, .. } = &self.future { Some(next) } else { None }
    }

    /// The one queue that the mapping has for all of its pods, present and scheduled.
    fn queue(&self, schedule: Option<&'a Schedule>) -> Result<&'a str, Future<'a>> {
        let samples = self.pods.iter().copied().chain(schedule.map(|schedule| &schedule.sample));
        let queues: BTreeSet<Option<&str>> = samples.map(|sample| sample.queue.as_deref()).collect();
        let queue = match Vec::from_iter(queues)[..] {
            [Some(queue)] => queue,
            [] | [None] => return Err(Future::LeftOut),
            [None, ..] => return Err(Future::Undecided("has pods that the mapping leaves out, and others".into())),
            _ => return Err(Future::Undecided("has pods that go to several queues".into())),
        };
        match self.pods.iter().map(|pod| &pod.seen.asks.queue).find(|own| !own.is_empty() && *own != queue) {
            Some(own) => Err(Future::Undecided(format!("has pods in queue {own}, but is mapped to {queue}"))),
            None => Ok(queue),
        }
    }

    fn foresee(&self, owner: Option<&Owner>, schedule: Option<&'a Schedule>) -> Future<'a> {
        let template = owner.map(|owner| &owner.spec.template.metadata);
        let is_marked = template.is_some_and(|meta| meta.label(QUEUE).or(meta.annotation(VOLCANO_QUEUE)).is_some());
        if is_marked || schedule.is_some_and(|schedule| schedule.names_queue) {
            return Future::Queued;
        }
        let mut samples = self.pods.iter().copied().chain(schedule.map(|schedule| &schedule.sample));
        if samples.any(|sample| sample.is_opted_out) || template.is_some_and(opt_out::is_on) {
            return Future::OptedOut;
        }
        let queue = match self.queue(schedule) {
            Ok(queue) => queue,
            Err(future) => return future,
        };
        let placed: Vec<&Sample> = self.pods.iter().copied().filter(|pod| !pod.seen.pod.node.is_empty()).collect();
        let (renewal, restarts) = match (self.api_version, self.kind, owner, schedule) {
            (.., Some(schedule)) => (Renewal::Scheduled { pods: schedule.pods_at_once }, false),
            (.., None, _) | ("batch/v1", "CronJob", ..) => return Future::Undecided("could not be read whole".into()),
            ("apps/v1", "ReplicaSet", ..) => (Renewal::InPlace, false),
            ("apps/v1", "StatefulSet", Some(set), _) => (Renewal::InPlace, set.spec.update_strategy.kind != "OnDelete"),
            ("apps/v1", "Deployment", Some(owner), _) => (rollout(&owner.spec.strategy, self.pods.len() as u32), true),
            _ => {
                return Future::Undecided(format!(
                    "cannot be patched while it runs; name queue {queue} when it is next submitted"
                ));
            }
        };
        let Some(like) = schedule.map(|schedule| &schedule.sample).or(placed.first().copied()) else {
            return Future::Undecided("has no pod on a node yet; draft again once it has".into());
        };
        let nodes = placed.iter().map(|pod| &*pod.seen.pod.node).collect();
        Future::Patchable {
            next: Next { namespace: self.namespace, queue, like: like.work(), renewal, nodes },
            restarts,
        }
    }
}

pub fn gather<'a>(samples: &'a [Sample], schedules: &'a [Schedule], owners: &'a Owners) -> Vec<Family<'a>> {
    let mut found = BTreeMap::<_, (Vec<&Sample>, Option<&Owner>, Option<&Schedule>)>::new();
    // A managed pod without our record came from a template that names its queue already.
    for sample in samples
        .iter()
        .filter(|sample| sample.could_be_queued() && (sample.seen.pod.has_record || !sample.seen.pod.armed))
    {
        let Some(top) = sample.seen.pod.chain(owners).pop() else { continue };
        let key =
            (&*sample.seen.pod.namespace, &*top.reference.api_version, &*top.reference.kind, &*top.reference.name);
        let (pods, owner, _) = found.entry(key).or_default();
        pods.push(sample);
        *owner = top.object;
    }
    for schedule in schedules {
        found.entry((&*schedule.sample.seen.pod.namespace, "batch/v1", "CronJob", &schedule.name)).or_default().2 =
            Some(schedule);
    }
    let mut families = Vec::new();
    for ((namespace, api_version, kind, name), (pods, owner, schedule)) in found {
        let mut family = Family { namespace, api_version, kind, name, pods, future: Future::LeftOut };
        family.future = family.foresee(owner, schedule);
        families.push(family);
    }
    families
}

/// The work whose queue does not exist yet. Pods that are on no node are not imported, so need no quota.
pub fn demands<'a>(
    scheduler: &dyn Scheduler,
    samples: &'a [Sample],
    families: &'a [Family<'a>],
    grants: &'a BTreeMap<String, Grant>,
) -> Vec<Demand<'a>> {
    let mut by_queue = BTreeMap::<&str, Demand>::new();
    for sample in samples.iter().filter(|sample| sample.is_work() && !sample.seen.pod.node.is_empty()) {
        if let Some(queue) =
            sample.queue.as_deref().filter(|queue| !scheduler.has_queue(&sample.seen.pod.namespace, queue))
        {
            by_queue.entry(queue).or_default().pods.push(sample.work());
        }
    }
    for next in families.iter().filter_map(Family::next).filter(|next| !scheduler.has_queue(next.namespace, next.queue))
    {
        by_queue.entry(next.queue).or_default().next.push(next);
    }
    for (queue, grant) in grants {
        by_queue.entry(queue).or_default().grant = Some(grant);
    }
    by_queue.into_iter().map(|(queue, demand)| Demand { queue, ..demand }).collect()
}
