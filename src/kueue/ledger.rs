//! Which Workload stands for a pod or an owner, found as Kueue's reconcilers find it.

use super::install::config::is_known_job;
use super::install::settings::Settings;
use super::owners::kinds;
use super::owners::serving::kinds as serving;
use super::protocol::order::Finish;
use super::workload::{Workload, Workloads};
use crate::k8s::object::OwnerRef;
use crate::k8s::owner::{Link, Owners, is_built_in};
use crate::verdict::listed::Listed;

#[derive(Clone, Copy)]
pub struct Ledger<'k> {
    pub settings: &'k Settings,
    pub workloads: &'k Workloads,
}

impl<'k> Ledger<'k> {
    /// Whether the owner names a queue.
    pub fn is_queued(&self, link: &Link) -> bool {
        link.object.is_some_and(|owner| self.settings.queue_of(&owner.metadata).is_some())
    }

    /// The nearest owner that has a Workload of its own.
    pub fn queued_owner<'a>(&self, namespace: &str, chain: &[Link<'a>]) -> Option<(Link<'a>, &'k Workload)> {
        // A pod's Workload counts that pod alone, and not the pods that it owns.
        chain.iter().filter(|link| !link.reference.is("", "Pod")).find_map(|link| {
            let OwnerRef { kind, name, uid, .. } = link.reference;
            // Kueue makes a Workload for a StatefulSet that it finds running, but only pods made later belong to it.
            // Until that is admitted it counts nothing, and it never stops the others.
            let counts = |w: &Workload| w.holds_quota() || !link.reference.is("apps", "StatefulSet");
            let named = self.workloads.naming(namespace, kind, name).into_iter();
            let live = named.filter(|w| w.owned_by(uid) && !w.finished() && counts(w));
            Some((*link, live.max_by_key(|workload| workload.sound())?))
        })
    }

    /// The topmost owner that Kueue suspends for want of a Workload, once its integration is on.
    pub fn suspendable<'a>(&self, namespace: &str, chain: &[Link<'a>]) -> Option<Link<'a>> {
        let is_job = |link: &Link| {
            kinds::of(link.reference).is_some()
                || is_known_job(link.reference)
                || self.settings.config.integrates(link.reference)
        };
        let takes_all = self.settings.config.manage_jobs_without_queue_name && self.settings.watches(namespace);
        let labelled =
            |link: &Link| self.is_queued(link) && (is_job(link) || !is_built_in(&link.reference.api_version));
        let is_over = |link: &Link| {
            let OwnerRef { kind, name, uid, .. } = link.reference;
            self.workloads.naming(namespace, kind, name).iter().any(|w| w.owned_by(uid) && w.finish == Finish::ByKueue)
        };
        chain
            .iter()
            .rev()
            .find(|link| labelled(link) || (takes_all && is_job(link)))
            .filter(|link| !is_over(link) && !serving::is_adopted(link))
            .copied()
    }

    /// The Workload that a managed single pod runs under, or why Kueue would delete the pod.
    pub fn standing(&self, pod: &Listed, prebuilt: Option<&str>) -> Result<&'k Workload, String> {
        let candidates = match prebuilt {
            Some(name) => Vec::from_iter(self.workloads.named(&pod.namespace, name)),
            None => self.workloads.naming(&pod.namespace, "Pod", &pod.name),
        };
        let own = |workload: &&Workload| {
            prebuilt.is_some() || workload.owners.iter().any(|o| o.controller && o.uid == *pod.uid)
        };
        let own: Vec<&Workload> = candidates.into_iter().filter(own).collect();
        // Of several that are equivalent Kueue keeps any one, so the worst of them decides.
        match own
            .iter()
            .filter(|workload| workload.describes(pod.containers, 1))
            .min_by_key(|workload| workload.sound())
        {
            None if own.is_empty() => Err("it has no Workload".into()),
            None => Err("its containers differ from its Workload's".into()),
            Some(workload) => workload.doom().map_or(Ok(workload), |why| Err(format!("its Workload {why}"))),
        }
    }

    /// Whether the pod is not managed, and someone else's Workload names it.
    pub fn is_contested(&self, pod: &Listed) -> bool {
        !pod.armed
            && self.workloads.naming(&pod.namespace, "Pod", &pod.name).iter().any(|workload| workload.run.is_none())
    }

    /// Whether the pod is handed to Kueue with no sound Workload. That may only mean that it was admitted after the
    /// Workloads were listed, so they are worth a second read.
    pub fn is_doubtful(&self, pod: &Listed, owners: &Owners) -> bool {
        match &pod.group {
            _ if pod.node.is_empty() => false,
            Some(group) if pod.armed => !self.workloads.named(&pod.namespace, &group.name).is_some_and(Workload::sound),
            None if pod.armed => self.standing(pod, None).is_err(),
            _ => {
                let chain = pod.chain(owners);
                chain.iter().any(|link| self.is_queued(link))
                    && !self.queued_owner(&pod.namespace, &chain).is_some_and(|(_, workload)| workload.sound())
            }
        }
    }
}
