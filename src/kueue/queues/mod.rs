//! Kueue's queues, flavors and cohorts.

pub mod draft;
pub mod quota;
pub mod route;
pub mod status;
mod switch;

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, ensure};

use super::api::{ClusterQueue, Cohort, Flavor, LocalQueue, PreemptionPolicy};
use crate::text::Spellings;

/// Kueue's own limit, which is 16 resource groups of 64.
const MOST_FLAVORS: usize = 1024;

#[derive(Debug, Default)]
pub struct Queues {
    /// By namespace, then name.
    local: BTreeMap<String, BTreeMap<String, LocalQueue>>,
    pub cluster: BTreeMap<String, ClusterQueue>,
    pub flavors: BTreeMap<String, Flavor>,
    /// Each cohort's parent.
    cohorts: BTreeMap<String, String>,
    spellings: Spellings,
}

impl Queues {
    pub fn add_local(&mut self, queue: LocalQueue) {
        self.local.entry(queue.metadata.namespace.clone()).or_default().insert(queue.metadata.name.clone(), queue);
    }

    pub fn add_cluster(&mut self, queue: ClusterQueue) {
        self.cluster.insert(queue.metadata.name.clone(), queue);
    }

    pub fn add_flavor(&mut self, flavor: Flavor) {
        self.flavors.insert(flavor.metadata.name.clone(), flavor);
    }

    pub fn add_cohort(&mut self, cohort: Cohort) {
        self.cohorts.insert(cohort.metadata.name, cohort.spec.parent_name);
    }

    pub fn local(&self, namespace: &str, name: &str) -> Option<&LocalQueue> {
        self.local.get(namespace)?.get(name)
    }

    pub fn check_limits(&self) -> Result<()> {
        for (name, queue) in &self.cluster {
            let flavors = queue.flavors().count();
            ensure!(
                flavors <= MOST_FLAVORS,
                "ClusterQueue {name} has {flavors} flavors, and the limit is {MOST_FLAVORS}; split it"
            );
        }
        Ok(())
    }

    /// The cohort at the top of each cohort's tree. Those of a cycle, which Kueue refuses, share any one of them.
    fn roots(&self) -> HashMap<&str, &str> {
        let mut roots = HashMap::<&str, &str>::new();
        for first in self.cluster.values().map(|queue| queue.spec.cohort_name.as_str()) {
            let (mut path, mut top) = (HashSet::new(), first);
            while !roots.contains_key(top) && path.insert(top) {
                top = self.cohorts.get(top).filter(|parent| !parent.is_empty()).map_or(top, String::as_str);
            }
            let root = roots.get(top).copied().unwrap_or(top);
            roots.extend(path.into_iter().map(|cohort| (cohort, root)));
        }
        roots
    }

    /// For each queue, another that may take borrowed quota back from it.
    fn reclaimers(&self) -> HashMap<&String, &String> {
        let (roots, mut by_root) = (self.roots(), HashMap::<_, Vec<&String>>::new());
        let in_cohorts = self.cluster.iter().filter(|(_, queue)| !queue.spec.cohort_name.is_empty());
        for (name, queue) in in_cohorts.clone() {
            if queue.spec.preemption.reclaim_within_cohort != PreemptionPolicy::Never {
                by_root.entry(roots.get(&*queue.spec.cohort_name)).or_default().push(name);
            }
        }
        let peer = |name, queue: &ClusterQueue| {
            by_root.get(&roots.get(&*queue.spec.cohort_name))?.iter().copied().find(|peer| *peer != name)
        };
        in_cohorts.filter_map(|(name, queue)| Some((name, peer(name, queue)?))).collect()
    }
}
