//! Kueue's queues, flavors and cohorts.

pub mod catch_all;
pub mod checks;
mod devices;
pub mod draft;
mod grants;
mod hardware;
mod landing;
mod pools;
pub mod quota;
mod roaming;
pub mod route;
pub mod status;
mod succession;
mod switch;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use self::checks::Checks;
use super::api::{ClusterQueue, Cohort, CohortSpec, Flavor, LocalQueue};
use crate::text::Spellings;

/// Kueue's own limit, which is 16 resource groups of 64.
const MOST_FLAVORS: usize = 1024;

#[derive(Debug, Default)]
pub struct Queues {
    /// By namespace, then name.
    local: BTreeMap<String, BTreeMap<String, LocalQueue>>,
    pub cluster: BTreeMap<String, ClusterQueue>,
    pub flavors: BTreeMap<String, Flavor>,
    pub cohorts: BTreeMap<String, CohortSpec>,
    /// The node label of each level.
    pub topologies: BTreeMap<String, Vec<String>>,
    pub checks: Checks,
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
        self.cohorts.insert(cohort.metadata.name, cohort.spec);
    }

    pub fn local(&self, namespace: &str, name: &str) -> Option<&LocalQueue> {
        self.local.get(namespace)?.get(name)
    }

    pub fn locals_in(&self, namespace: &str) -> impl Iterator<Item = &LocalQueue> {
        self.local.get(namespace).into_iter().flat_map(BTreeMap::values)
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
}
