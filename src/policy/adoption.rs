//! Guards against an added label that changes who owns a pod. Its owner would replace it, and a new one would scale it away.

use std::collections::HashMap;

use k8s_openapi::api::{apps, batch, core};

use crate::k8s::object::{Labels, Meta};
use crate::k8s::owner::{Owner, Owners, is_built_in};
use crate::k8s::resource::Resource;
use crate::k8s::selector::Selector;
use crate::verdict::listed::Listed;
use crate::verdict::problem::{Code, Problem};

fn another_key(message: String) -> Problem {
    Code::Unsupported.problem(message, "add a label with another key")
}

/// The controllers that take in any pod with no owner that their selector matches.
#[derive(Debug, Default)]
pub struct Adopters(HashMap<String, Vec<(String, Selector)>>);

impl Adopters {
    pub fn kinds() -> [Resource; 4] {
        [
            Resource::of::<core::v1::ReplicationController>(),
            Resource::of::<apps::v1::ReplicaSet>(),
            Resource::of::<apps::v1::DaemonSet>(),
            Resource::of::<batch::v1::Job>(),
        ]
    }

    /// Keeps the controller if it selects by one of the `added` labels.
    pub fn add(&mut self, kind: &str, owner: Owner, added: &Labels) {
        let Owner { metadata: Meta { namespace, name, .. }, spec, .. } = owner;
        if spec.selector.0.iter().any(|requirement| added.contains_key(&requirement.key)) {
            self.0.entry(namespace).or_default().push((format!("{kind} {name}"), spec.selector));
        }
    }

    /// What the `added` labels would do that shows from the pod alone.
    pub fn refusal(&self, pod: &Meta, added: &Labels) -> Option<Problem> {
        let overwritten = added.iter().find(|&(key, value)| pod.labels.get(key).is_some_and(|had| had != value));
        match pod.controller() {
            // A custom resource's selector is wherever its controller says.
            Some(owner) if !is_built_in(&owner.api_version) => overwritten.map(|(key, _)| {
                another_key(format!("--add-labels would change {key}, by which a {} may select its pods", owner.kind))
            }),
            Some(_) => None,
            None => {
                let nearby = self.0.get(&pod.namespace)?;
                let after: Labels = pod.labels.clone().into_iter().chain(added.clone()).collect();
                let (title, _) =
                    nearby.iter().find(|(_, selector)| selector.matches(&after) && !selector.matches(&pod.labels))?;
                Some(another_key(format!(
                    "with --add-labels the pod would match the selector of {title}, which would adopt it"
                )))
            }
        }
    }
}

/// An added label that takes a pod out of its owner's selector would have the owner disown and replace it.
pub fn disowning(pod: &Listed, owners: &Owners, added: &Labels) -> Option<Problem> {
    let reference = pod.controller.as_ref().filter(|_| !added.is_empty())?;
    let selector = &owners.chain(&pod.namespace, reference)[0].object?.spec.selector;
    let broken =
        selector.0.iter().find(|requirement| added.contains_key(&requirement.key) && !requirement.matches(added))?;
    Some(another_key(format!("--add-labels would change {}, by which {} selects its pods", broken.key, reference.name)))
}
