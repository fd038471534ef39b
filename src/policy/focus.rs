//! The one owner or pod that `--for` limits a run to, and all that is under it.

use std::collections::BTreeSet;

use crate::handover::proposal::{Proposal, State};
use crate::k8s::object::{Meta, OwnerRef};
use crate::k8s::owner::Owners;
use crate::k8s::resource::{Key, Resource, group_of};
use crate::scheduler::Holder;
use crate::text::count;
use crate::verdict::problem::Code;

#[derive(Clone, Debug, Default)]
pub struct Focus {
    pub namespace: String,
    /// As in "Deployment team-a/web".
    pub title: String,
    /// Its name, if it is a pod.
    pod: Option<String>,
    /// The owner, and those between it and its pods. By these, a pod that starts during the run is found too.
    owners: BTreeSet<OwnerRef>,
    /// What a report calls each of its pods, owners and holders.
    titles: BTreeSet<String>,
    /// The names of its holders, once they have been traced.
    pub holders: BTreeSet<String>,
}

impl Focus {
    pub fn on_pod(namespace: &str, name: &str) -> Self {
        let title = format!("Pod {namespace}/{name}");
        let titles = [title.clone()].into();
        Self { namespace: namespace.into(), title, pod: Some(name.into()), titles, ..Self::default() }
    }

    pub fn on_owner(namespace: &str, owner: &OwnerRef) -> Self {
        let (title, owners) = (owner.title(namespace), [owner.clone()].into());
        Self { namespace: namespace.into(), titles: [title.clone()].into(), title, owners, ..Self::default() }
    }

    /// Takes in a pod, and its owners up to the one that is named.
    pub fn add<'a>(&mut self, pod: &str, owners: impl Iterator<Item = &'a OwnerRef>) {
        self.titles.insert(format!("Pod {}/{pod}", self.namespace));
        for owner in owners {
            self.titles.insert(owner.title(&self.namespace));
            self.owners.insert(owner.clone());
        }
    }

    pub fn has_pod(&self, pod: &Meta) -> bool {
        let is_under = || pod.controller().is_some_and(|controller| self.owners.contains(controller));
        pod.namespace == self.namespace && (self.pod.as_ref() == Some(&pod.name) || is_under())
    }

    /// A title would not do, since two groups may each have a kind of one name, as with Job.
    pub fn has_named(&self, api_version: &str, kind: &str, name: &str) -> bool {
        match (group_of(api_version), kind) {
            ("", "Pod") => self.titles.contains(&format!("Pod {}/{name}", self.namespace)),
            (group, _) => self.owners.iter().any(|owner| owner.name == name && owner.is(group, kind)),
        }
    }

    /// The reference is one from its namespace.
    pub fn has_owner(&self, owner: &OwnerRef) -> bool {
        self.has_named(&owner.api_version, &owner.kind, &owner.name)
    }

    pub fn has_object(&self, kind: &Resource, object: &Meta) -> bool {
        object.namespace == self.namespace && self.has_named(&kind.api_version, &kind.kind, &object.name)
    }

    pub fn has_maker(&self, proposal: &Proposal) -> bool {
        let Key { resource, name, .. } = &proposal.hand_over.key;
        self.has_named(&resource.api_version, &resource.kind, name)
    }

    /// Takes in the suspended owners under it, such as a CronJob's Job, and then the holders of all that it has.
    pub fn trace(&mut self, owners: &Owners, holders: Vec<Holder>) {
        for (namespace, suspended) in &owners.suspended {
            if owners.chain(namespace, suspended).iter().any(|link| self.has_owner(link.reference)) {
                self.titles.insert(suspended.title(namespace));
                self.owners.insert(suspended.clone());
            }
        }
        for Holder { kind, name, stands_for } in holders {
            if stands_for.iter().any(|owner| self.has_owner(owner)) {
                let place = format!("{}/{name}", self.namespace);
                self.titles.extend([format!("{kind} {place}"), place]);
                self.holders.insert(name);
            }
        }
    }

    /// Drops what is about some other object, and returns a note of that. What is about no `object` stays.
    pub fn sift<T>(&self, found: &mut Vec<T>, object: fn(&T) -> Option<&str>, noun: &str) -> Option<String> {
        let before = found.len();
        found.retain(|item| object(item).is_none_or(|title| self.titles.contains(title)));
        let dropped = count(before - found.len(), noun);
        (found.len() < before)
            .then(|| format!("{dropped} that cannot be traced to {}; leave --for out to see all", self.title))
    }

    /// An owner above it has other pods, which the run has not looked at. One that goes in whole is refused for that already.
    pub fn hold(&self, proposals: &mut [Proposal]) {
        for proposal in proposals.iter_mut().filter(|it| it.progress == State::Planned && !it.hand_over.is_whole()) {
            if !self.has_maker(proposal) {
                let key = &proposal.hand_over.key;
                proposal.verdict.insist(Code::GroupIncomplete.problem(
                    format!("{key} cannot be handed over by a run that is only for {}", self.title),
                    format!("pass --for {}/{}, or do not hand it over", key.resource.kind.to_lowercase(), key.name),
                ));
            }
        }
    }
}
