//! All Workloads, found by name or, as Kueue finds them, by their owner's name whatever its UID.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Workload;
use super::journey::bridge_name;
use crate::verdict::listed::Listed;
use crate::verdict::placement::Line;
use crate::verdict::pool::Shared;

#[derive(Debug, Default)]
pub struct Workloads {
    namespaces: BTreeMap<String, Namespace>,
    charges: Shared<[Line]>,
}

#[derive(Debug, Default)]
struct Namespace {
    /// Boxed, since the nodes of a map that is filled in order stay half empty.
    by_name: BTreeMap<Arc<str>, Box<Workload>>,
    /// The name of an owner, and that of a Workload which names it.
    by_owner: BTreeSet<(Box<str>, Arc<str>)>,
    /// Those that a move is about to replace. They still hold quota, but no longer stand for any work.
    hidden: BTreeSet<String>,
}

impl Workloads {
    pub fn insert(&mut self, mut workload: Workload) {
        workload.owners.shrink_to_fit();
        workload.sets.shrink_to_fit();
        self.charges.share(workload.sets.iter_mut().map(|set| &mut set.lines));
        let namespace = self.namespaces.entry(workload.namespace.clone()).or_default();
        let name = Arc::<str>::from(workload.name.as_str());
        for owner in &workload.owners {
            namespace.by_owner.insert((owner.name.as_str().into(), name.clone()));
        }
        namespace.by_name.insert(name, Box::new(workload));
    }

    pub fn forget(&mut self, namespace: &str) {
        if let Some(found) = self.namespaces.get_mut(namespace) {
            (found.by_name, found.by_owner) = Default::default();
        }
    }

    pub fn hide(&mut self, namespace: &str, name: &str) {
        self.namespaces.entry(namespace.into()).or_default().hidden.insert(name.into());
    }

    /// Naming a Workload takes a hash, which need not be worked out for a namespace that has none.
    pub fn has_any_in(&self, namespace: &str) -> bool {
        self.namespaces.contains_key(namespace)
    }

    /// Whether or not it is hidden.
    pub fn stored(&self, namespace: &str, name: &str) -> Option<&Workload> {
        self.namespaces.get(namespace)?.by_name.get(name).map(Box::as_ref)
    }

    pub fn named(&self, namespace: &str, name: &str) -> Option<&Workload> {
        self.namespaces.get(namespace).filter(|found| !found.hidden.contains(name))?.by_name.get(name).map(Box::as_ref)
    }

    /// The bridge of a move that replaces this Workload, or has made it.
    pub fn bridge_of(&self, workload: &Workload) -> Option<&Workload> {
        self.named(&workload.namespace, &bridge_name(&workload.name))
    }

    /// The Workload of the group that an import has formed of this pod and its siblings.
    pub fn formed_for(&self, pod: &Listed) -> Option<&Workload> {
        self.named(&pod.namespace, &pod.group.as_ref()?.name).filter(|workload| workload.is_of_newer_kind)
    }

    pub fn naming<'a>(&'a self, namespace: &str, kind: &str, name: &str) -> Vec<&'a Workload> {
        let Some(found) = self.namespaces.get(namespace) else { return Vec::new() };
        let names = found.by_owner.range((name.into(), Arc::default())..).take_while(|(owner, _)| **owner == *name);
        let workloads = names.filter_map(|(_, workload)| self.named(namespace, workload));
        workloads
            .filter(|workload| workload.owners.iter().any(|owner| owner.kind == kind && owner.name == name))
            .collect()
    }

    pub fn within<'a>(&'a self, namespaces: &'a [String]) -> impl Iterator<Item = &'a Workload> {
        namespaces
            .iter()
            .filter_map(|namespace| self.namespaces.get(namespace))
            .flat_map(|namespace| namespace.by_name.values().map(Box::as_ref))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Workload> + Clone {
        self.namespaces.values().flat_map(|namespace| namespace.by_name.values().map(Box::as_ref))
    }
}
