//! Whether Kueue would stop a running pod, worked out as its reconcilers would.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::k8s::blueprint::{Blueprint, Replicas};
use crate::k8s::object::Meta;
use crate::k8s::owner::{Link, Owner};
use crate::k8s::pod::Phase;
use crate::kueue::api::StopPolicy;
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::owners::group::members::{is_counted, role_of};
use crate::kueue::owners::kinds;
use crate::kueue::owners::serving::kinds as serving;
use crate::kueue::owners::whole::is_equivalent;
use crate::kueue::workload::Workload;
use crate::kueue::workload::conflict::rescue;
use crate::kueue::{Kueue, keys};
use crate::verdict::listed::Gang;
use crate::verdict::record::has_record;
use crate::verdict::sighting::Sighting;

const NO_WORKLOAD: &str = "has no Workload";
const DIFFERS: &str = "differs from its Workload";
const DRAINING: &str = "its queue is on HoldAndDrain";
const STOP_DRAINING: &str =
    "set the queue's stopPolicy to Hold, which admits nothing new and leaves running work alone";

/// What a pod group has to be judged by as a whole.
#[derive(Default)]
pub struct Tally<'a> {
    armed: bool,
    has_record: bool,
    /// Whether some member is not Ready, be it one that has succeeded.
    unready: bool,
    total: u32,
    limits: HashSet<Option<i32>>,
    roles: BTreeMap<&'a str, u32>,
}

impl<'a> Tally<'a> {
    /// By namespace and group.
    pub fn of_groups(pods: &'a [Sighting]) -> HashMap<(&'a str, &'a Gang), Self> {
        let mut groups = HashMap::<_, Self>::new();
        for seen in pods {
            let Some(gang) = seen.pod.group.as_deref() else { continue };
            let group = groups.entry((&*seen.pod.namespace, gang)).or_default();
            group.armed |= seen.pod.armed;
            group.has_record |= seen.pod.has_record;
            group.unready |= !seen.pod.ready && seen.phase != Phase::Failed;
            group.total = group.total.max(seen.membership.as_ref().and_then(|place| place.total).unwrap_or(0));
            group.limits.insert(seen.max_seconds);
            // Of too many members Kueue drops those that it still holds back first, which harms nothing.
            *group.roles.entry(role_of(seen)).or_default() +=
                u32::from(is_counted(seen) && !seen.gated && !seen.terminating);
        }
        groups
    }

    fn is_ready(&self) -> bool {
        !self.unready && self.roles.values().sum::<u32>() >= self.total
    }

    /// The group's Workload, or why Kueue would delete its members.
    fn workload<'w>(&self, found: Option<&'w Workload>) -> Result<&'w Workload, String> {
        let workload = found.ok_or("its pod group has no Workload")?;
        if self.roles.iter().any(|(&role, &count)| workload.set(Some(role)).is_some_and(|set| count > set.count)) {
            return Err("its pod group has more members than its Workload".into());
        }
        if self.roles.keys().all(|&role| workload.set(Some(role)).is_none()) {
            return Err("its pod group's roles differ from its Workload's".into());
        }
        workload.doom().map_or(Ok(workload), |why| Err(format!("its Workload {why}")))
    }
}

/// An owner may have a Workload for each of its groups, and those count no pod of another.
fn is_counted_twice(own: &Workload, owners: &Workload) -> bool {
    own.name != owners.name && own.holds_quota() && owners.holds_quota() && !(own.is_group && owners.is_group)
}

/// Kueue edits the templates of an owner that it starts itself, so only the sizes of such a one are compared.
/// An elastic owner may change those.
fn is_resized(owner: &Meta, blueprint: &Blueprint, workload: &Workload) -> bool {
    let differs = |wanted: &Replicas| workload.set(Some(&wanted.name)).is_some_and(|set| set.count != wanted.count);
    blueprint.obstacle.is_none()
        && owner.annotation(keys::ELASTIC) != Some("true")
        && blueprint.sets.iter().any(differs)
}

/// A pod's standing with Kueue.
pub enum Standing<'a> {
    Outside,
    /// Kueue holds it back, so it does not run yet.
    Waiting,
    Under(&'a Workload),
    /// It has a Workload, and so has its owner.
    Twice {
        own: &'a Workload,
        other: &'a Workload,
    },
    /// Kueue will stop it if it `is_reconciled`; otherwise that waits only on an integration being turned on.
    Doomed {
        why: String,
        /// `None` where a new Workload is all that it takes.
        hint: Option<String>,
        is_reconciled: bool,
    },
}

/// All that bears on one pod.
pub struct Inquiry<'a> {
    pub kueue: &'a Kueue,
    pub seen: &'a Sighting,
    pub group: Option<&'a Tally<'a>>,
    pub chain: Vec<Link<'a>>,
}

impl<'a> Inquiry<'a> {
    /// Its owner's fate comes first, since suspending that deletes the pod whatever Workload the pod has.
    pub fn standing(&self) -> Standing<'a> {
        let (pod, above) = (&self.seen.pod, self.owner_standing());
        match above {
            Standing::Doomed { .. } => return above,
            _ if self.seen.gated => return Standing::Waiting,
            _ if !self.group.map_or(pod.armed, |group| group.armed) => return above,
            _ => {}
        }
        match (self.own_workload(), above) {
            (Ok(own), Standing::Under(other)) if is_counted_twice(own, other) => Standing::Twice { own, other },
            (Ok(own), _) => Standing::Under(own),
            (Err(why), _) => {
                let hint = match why.ends_with(DRAINING) {
                    true => Some(STOP_DRAINING.into()),
                    false if self.can_get_workload() => None,
                    false => Some(rescue(&pod.namespace, self.group.map_or(pod.has_record, |group| group.has_record))),
                };
                Standing::Doomed { why, hint, is_reconciled: self.reconciles_pod() }
            }
        }
    }

    /// Whether an armed pod could be imported as it is, and nobody has decided to stop it.
    fn can_get_workload(&self) -> bool {
        let (Sighting { pod, names, asks, unmatchable, .. }, workloads) = (self.seen, &self.kueue.workloads);
        let named = names.as_ref().and_then(|name| workloads.named(&pod.namespace, name));
        let mut own = named.into_iter().chain(workloads.naming(&pod.namespace, "Pod", &pod.name));
        let is_whole =
            self.group.map_or(pod.ready, |group| group.is_ready() && group.roles.values().sum::<u32>() == group.total);
        is_whole && !unmatchable && !asks.queue.is_empty() && !own.any(Workload::is_stopped)
    }

    /// The owner that an import has given a Workload.
    pub fn imported_owner(&self) -> Option<Link<'a>> {
        let (owner, workload) = self.kueue.ledger().queued_owner(&self.seen.pod.namespace, &self.chain)?;
        workload.run.is_some().then_some(owner)
    }

    /// Whether Kueue's pod reconciler would look at the pod as things are configured. If that is unknown, it may.
    fn reconciles_pod(&self) -> bool {
        let (settings, pod) = (&self.kueue.settings, &self.seen.pod);
        let is_implied = settings.has(Behaviour::PodsImplied).maybe()
            && pod.controller.is_some()
            && ["deployment", "statefulset"].iter().any(|name| settings.config.runs(name))
            && !pod.has_record;
        let is_implied = is_implied || self.chain.last().is_some_and(serving::is_adopted);
        let is_taken = match self.seen.asks.queue.as_str() {
            "" => settings.config.manage_jobs_without_queue_name && settings.watches(&pod.namespace),
            _ => settings.watches_queued(&pod.namespace),
        };
        !settings.config_known() || ((settings.config.runs("pod") || is_implied) && is_taken)
    }

    /// Why the workload controller would evict a Workload that is sound now.
    fn threat(&self, workload: &Workload, is_ready: bool) -> Option<&'static str> {
        let Kueue { queues, settings, .. } = self.kueue;
        let local = queues.local(&workload.namespace, &workload.queue).map(|queue| queue.spec.stop_policy);
        let cluster = workload
            .cluster_queue
            .as_ref()
            .and_then(|name| queues.cluster.get(name))
            .map(|queue| queue.spec.stop_policy);
        // A running controller adds the condition itself, where it wants it.
        let sets_pods_ready = || self.kueue.signs().is_at_work() && !settings.ignores_pods();
        if workload.finished() {
            None
        } else if [local, cluster].contains(&Some(StopPolicy::HoldAndDrain)) {
            Some(DRAINING)
        } else if workload.checks.has_refusal() {
            Some("an admission check has turned to Retry or Rejected, which evicts its Workload")
        } else if !settings.waits_for_pods() {
            None
        } else if is_ready {
            (!workload.pods_ready && !sets_pods_ready())
                .then_some("its Workload lacks PodsReady, so waitForPodsReady would evict it")
        } else {
            // Work that Kueue started itself is only on its way to being ready.
            workload.run.is_some().then_some("not all of it is Ready, so waitForPodsReady would evict it")
        }
    }

    /// The Workload that an armed pod runs under, or why Kueue would delete the pod.
    fn own_workload(&self) -> Result<&'a Workload, String> {
        let Sighting { pod, names, max_seconds, unmatchable, .. } = self.seen;
        let workload = match self.group {
            None if *unmatchable => {
                return Err("it repeats an env name, so no Workload equals it on some releases".into());
            }
            None => self.kueue.ledger().standing(pod, names.as_deref())?,
            Some(group) => {
                group.workload(names.as_ref().and_then(|name| self.kueue.workloads.named(&pod.namespace, name)))?
            }
        };
        let differs = |limit: &Option<i32>| *limit != workload.max_seconds;
        if self.group.map_or(differs(max_seconds), |group| group.limits.iter().any(differs)) {
            return Err("its maximum execution time differs from its Workload's".into());
        }
        self.threat(workload, self.group.map_or(pod.ready, Tally::is_ready)).map_or(Ok(workload), |why| Err(why.into()))
    }

    /// Why Kueue would suspend an owner in spite of its Workload, worded to follow the owner's name.
    fn flaw(&self, owner: Option<&Owner>, workload: &Workload) -> Option<String> {
        if let Some(Owner { metadata, blueprint: Some(blueprint), .. }) = owner
            && !blueprint.sets.is_empty()
        {
            let differs = match workload.run {
                Some(_) => !is_equivalent(&self.kueue.settings, metadata, blueprint, workload),
                None => is_resized(metadata, blueprint, workload),
            };
            if differs {
                return Some(DIFFERS.into());
            }
        }
        if let Some(why) = workload.doom() {
            return Some(format!("has a Workload that {why}"));
        }
        let says_ready = owner.and_then(|owner| owner.blueprint.as_ref()?.is_ready).filter(|_| workload.run.is_some());
        self.threat(workload, says_ready.unwrap_or(self.seen.pod.ready || workload.pods_ready))
            .map(|why| format!("is at risk: {why}"))
    }

    fn owner_standing(&self) -> Standing<'a> {
        let (settings, ledger, namespace) = (&self.kueue.settings, self.kueue.ledger(), &*self.seen.pod.namespace);
        let (link, why) =
            match (ledger.queued_owner(namespace, &self.chain), ledger.suspendable(namespace, &self.chain)) {
                (None, None) => return Standing::Outside,
                (Some((_, workload)), None) => return Standing::Under(workload),
                (None, Some(link)) => (link, NO_WORKLOAD.into()),
                (Some((link, workload)), Some(_)) => match self.flaw(link.object, workload) {
                    Some(why) => (link, why),
                    None => return Standing::Under(workload),
                },
            };
        let is_watched = settings.watches(namespace) || (ledger.is_queued(&link) && settings.watches_queued(namespace));
        if settings.config_known() && !(settings.config.integrates(link.reference) && is_watched) {
            return Standing::Outside;
        }
        let hint = match kinds::of(link.reference) {
            _ if why.ends_with(DRAINING) => STOP_DRAINING.into(),
            Some(kind) if !ledger.is_queued(&link) && settings.config.manage_jobs_without_queue_name => format!(
                "import it with {}, or keep manageJobsWithoutQueueName off until it ends: that setting makes Kueue take work that names no queue",
                kind.flag()
            ),
            Some(kind) => {
                format!("import it with {}, or remove its label or annotation {}", kind.flag(), keys::QUEUE)
            }
            None => format!(
                "let it finish first, or keep Kueue from it: no label {}, and manageJobsWithoutQueueName off",
                keys::QUEUE
            ),
        };
        let is_imported = link.object.is_some_and(|owner| has_record(&owner.metadata)) && ledger.is_queued(&link);
        let is_mendable = is_imported && self.seen.pod.ready && [NO_WORKLOAD, DIFFERS].contains(&&*why);
        Standing::Doomed {
            why: format!("its owner, {}, {why}", link.reference.title(namespace)),
            hint: (!is_mendable).then_some(hint),
            is_reconciled: true,
        }
    }
}
