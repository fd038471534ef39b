//! Weighs every sign of Kueue's controller that can be read. The last sign, its answer to a write, is the fence's.

use k8s_openapi::jiff::Timestamp;

use super::parts::Install;
use super::settings::Settings;
use crate::k8s::webhook::VALIDATING;
use crate::kueue::api::ClusterQueue;
use crate::kueue::queues::Queues;
use crate::scheduler::need::{Gaps, is_forbidden};
use crate::scheduler::presence::{Installation, Outlook, Presence};

/// What one thing that was read says of the controller.
struct Sign {
    presence: Presence,
    words: &'static str,
}

/// A running controller gives every ClusterQueue a status as soon as it sees it.
pub fn was_reconciled(queue: &ClusterQueue) -> bool {
    !queue.status.conditions.is_empty()
}

pub struct Signs<'a> {
    pub install: &'a Install,
    pub queues: &'a Queues,
    pub gaps: &'a Gaps,
    pub now: Timestamp,
}

impl Signs<'_> {
    fn has_stopped(&self) -> bool {
        let has_lapsed = self.install.lease.as_ref().is_some_and(|lease| lease.is_held(self.now) == Some(false));
        has_lapsed || self.install.manager.as_ref().is_some_and(|manager| !manager.has_pods)
    }

    /// What could not be read never speaks for absence. The queues can always be read.
    fn all(&self) -> Vec<Sign> {
        let sign = |presence, words| Some(Sign { presence, words });
        let lease = match self.install.lease.as_ref().map(|lease| lease.is_held(self.now)) {
            Some(Some(true)) => sign(Presence::Running, "its leader's Lease is held"),
            Some(Some(false)) => sign(Presence::Absent, "its leader's Lease has lapsed"),
            Some(None) => sign(Presence::Unknown, "its leader's Lease has a holder"),
            None => None,
        };
        let deployment = match &self.install.manager {
            Some(manager) if manager.ready => sign(Presence::Running, "its Deployment has a ready pod"),
            Some(manager) if manager.has_pods => sign(Presence::Unknown, "its Deployment has no ready pod yet"),
            Some(_) => sign(Presence::Absent, "its Deployment is scaled to 0"),
            None => None,
        };
        let has_run = self.queues.cluster.values().any(was_reconciled);
        let webhooks = match self.install.registered() {
            true => sign(Presence::Presumed, "its webhooks are registered"),
            false if is_forbidden(self.gaps, VALIDATING) && has_run && !self.has_stopped() => {
                sign(Presence::Presumed, "its webhooks could not be read")
            }
            false if is_forbidden(self.gaps, VALIDATING) => None,
            false => sign(Presence::Absent, "no webhook of it was found"),
        };
        let queues = match has_run {
            true => sign(Presence::Unknown, "it has written to a ClusterQueue"),
            false if self.queues.cluster.is_empty() => sign(Presence::Unknown, "there is no ClusterQueue to tell by"),
            false => sign(Presence::Absent, "it has never written to a ClusterQueue"),
        };
        [lease, deployment, webhooks, queues].into_iter().flatten().collect()
    }

    /// The strongest sign decides, so the controller is absent only if every sign says so.
    pub fn presence(&self) -> Presence {
        self.all().iter().map(|sign| sign.presence).max().unwrap_or_default()
    }

    /// Whether a controller can be relied on to do its own work, which takes more than that it may be running.
    pub fn is_at_work(&self) -> bool {
        self.presence() >= Presence::Presumed
    }

    /// Whether its Deployment is seen to be stopped, and nothing says that it runs somewhere else.
    pub fn is_scaled_to_zero(&self) -> bool {
        self.install.manager.as_ref().is_some_and(|manager| !manager.has_pods) && self.presence() < Presence::Running
    }

    pub fn outlook(&self) -> Outlook {
        let lease = self.install.lease.as_ref();
        Outlook {
            presence: self.presence(),
            has_stopped: self.has_stopped(),
            leader: lease.map(|lease| lease.holder().into()).unwrap_or_default(),
            renewed: lease.and_then(|lease| lease.renewed()).map(|time| time.to_string()).unwrap_or_default(),
        }
    }

    pub fn installation(&self, settings: &Settings) -> Installation {
        let seen = self.install.manager.as_ref().and_then(|manager| Some((manager.release?, &manager.meta)));
        let version_from = match (settings.options.kueue_version, seen) {
            (Some(given), Some((seen, _))) if given != seen => {
                Some(format!("--kueue-version, though its image is {seen}"))
            }
            (Some(_), _) => Some("--kueue-version".into()),
            (None, Some((_, meta))) => Some(format!("the image of Deployment {}/{}", meta.namespace, meta.name)),
            (None, None) => None,
        };
        Installation {
            version: settings.release().map(|release| release.to_string()),
            version_from,
            api_version: settings.version.api_version(),
            controller: self.presence(),
            evidence: self.all().iter().map(|sign| sign.words.into()).collect(),
        }
    }
}
