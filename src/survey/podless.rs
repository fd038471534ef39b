//! The owners that matter although they may have no pod by which to find them.

use crate::handover::record::is_on_hold;
use crate::k8s::blueprint::Life;
use crate::k8s::object::{Meta, OwnerRef};
use crate::k8s::owner::{Owner, Owners, is_built_in};
use crate::k8s::resource::Resource;
use crate::scheduler::Cache;
use crate::verdict::marks::QUEUE;

/// Which of them a command looks for. Each costs a list of its kinds in all namespaces in scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Podless {
    Neither,
    /// Those that a run has left on hold.
    Held,
    /// Those that name a queue, and are suspended.
    Suspended,
    #[default]
    Both,
}

#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub podless: Podless,
    pub namespaces: &'a [String],
}

impl Search<'_> {
    fn wants_held(&self) -> bool {
        matches!(self.podless, Podless::Held | Podless::Both)
    }

    fn wants_suspended(&self) -> bool {
        matches!(self.podless, Podless::Suspended | Podless::Both)
    }

    /// The kinds to list, each with what is sought among them.
    pub fn kinds(&self, cache: &dyn Cache) -> Vec<(Resource, &'static str)> {
        let makers = cache.makers().iter().filter(|kind| self.wants_held() && kind.brake().is_some());
        let whole = cache.whole_kinds().into_iter().filter(|_| self.wants_suspended());
        makers.map(|kind| (kind.resource(), "is on hold")).chain(whole.map(|kind| (kind, "is suspended"))).collect()
    }

    /// Whether the owner is worth reading further. A manifest, which has no UID, is not yet waiting for anything.
    pub fn may_want(&self, meta: &Meta) -> bool {
        // A CronJob's Jobs are queued each by itself, but what a custom resource makes is queued with it.
        let stands_alone = meta.controller().is_none_or(|above| is_built_in(&above.api_version));
        let is_held = self.wants_held() && is_on_hold(meta) && meta.owner_references.is_empty();
        let is_queued = self.wants_suspended() && meta.label(QUEUE).is_some() && stands_alone && !meta.uid.is_empty();
        (is_held || is_queued) && self.namespaces.contains(&meta.namespace)
    }
}

/// Keeps an owner that a search may want, and says whether it did.
pub fn keep(kind: &Resource, owner: Owner, owners: &mut Owners) -> bool {
    let list = match &owner.blueprint {
        _ if is_on_hold(&owner.metadata) => &mut owners.held,
        Some(blueprint) if blueprint.life == Life::Suspended => &mut owners.suspended,
        _ => return false,
    };
    let Meta { namespace, name, uid, .. } = owner.metadata.clone();
    let reference =
        OwnerRef { api_version: kind.api_version.clone(), kind: kind.kind.clone(), name, uid, controller: true };
    list.insert((namespace.clone(), reference.clone()));
    owners.known.entry(namespace).or_default().insert(reference, Some(owner));
    true
}
