//! Everything about Volcano that is loaded once, before the first pod is judged.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::from_str;

use super::api::{self, PodGroup, Queue, SchedulerConfig};
use crate::model::need::{Gaps, Need, Reach, Stage};
use crate::model::object::{ConfigMap, Object, Query, Resource};
use crate::model::quantity::{Amounts, Quantities, add_to, amounts};
use crate::model::yaml;
use crate::target::Options;

const NAMESPACE: &str = "volcano-system";
const CONFIG_KEY: &str = "volcano-scheduler.conf";

#[derive(Debug, Default)]
pub struct Volcano {
    pub options: Options,
    pub gaps: Gaps,
    pub(super) queues: BTreeMap<String, Queue>,
    /// By namespace, then name.
    pub(super) groups: BTreeMap<String, BTreeMap<String, PodGroup>>,
    pub(super) config: Option<SchedulerConfig>,
    /// What all nodes can hold together.
    pub(super) capacity: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: Quantities,
}

impl Volcano {
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    pub fn needs(&self, stage: Stage) -> Vec<Need> {
        let queues = Reach::Cluster(Query::all(api::queues())).required();
        let groups = Reach::Everywhere(Query::all(api::pod_groups())).required();
        match stage {
            Stage::Switch => vec![queues, groups],
            Stage::Main => vec![
                queues,
                groups,
                Reach::Cluster(Query::all(Resource::nodes())).optional(),
                Reach::One(Resource::config_maps().key(NAMESPACE, "volcano-scheduler-configmap")).optional(),
            ],
            Stage::Search if self.config.is_none() => {
                vec![Reach::Namespace(Query::all(Resource::config_maps()), NAMESPACE.into()).optional()]
            }
            Stage::Search | Stage::Locate => Vec::new(),
        }
    }

    pub fn absorb(&mut self, kind: &str, raw: &str) -> Result<bool> {
        match kind {
            "Queue" => {
                let queue: Queue = from_str(raw)?;
                self.queues.insert(queue.metadata.name.clone(), queue);
            }
            "PodGroup" => {
                let group = PodGroup::parse(raw)?;
                self.groups.entry(group.namespace.clone()).or_default().insert(group.name.clone(), group);
            }
            "Node" => {
                let node: Object<IgnoredAny, NodeStatus> = from_str(raw)?;
                amounts(&node.status.allocatable)
                    .into_iter()
                    .for_each(|(name, amount)| add_to(&mut self.capacity, name, amount));
            }
            "ConfigMap" => {
                let ConfigMap { data, .. } = from_str(raw)?;
                let Some(text) = data.get(CONFIG_KEY) else { return Ok(false) };
                self.config =
                    Some(yaml::from_str(text).context("Volcano's scheduler configuration is not valid; mend it")?);
            }
            _ => {}
        }
        Ok(true)
    }

    pub fn forget_holders(&mut self, namespace: &str) -> Resource {
        self.groups.remove(namespace);
        api::pod_groups()
    }

    pub fn own_namespace(&self) -> &str {
        NAMESPACE
    }

    pub fn queue_resource(&self) -> Resource {
        api::queues()
    }

    pub(super) fn group(&self, namespace: &str, name: &str) -> Option<&PodGroup> {
        self.groups.get(namespace)?.get(name)
    }

    pub(super) fn all_groups(&self) -> impl Iterator<Item = &PodGroup> + Clone {
        self.groups.values().flat_map(BTreeMap::values)
    }

    /// The PodGroups that imports have made in these namespaces.
    pub(super) fn our_groups<'a>(&'a self, namespaces: &'a [String]) -> impl Iterator<Item = &'a PodGroup> {
        let groups = namespaces.iter().filter_map(|namespace| self.groups.get(namespace)).flat_map(BTreeMap::values);
        groups.filter(|group| group.run.is_some())
    }

    /// The queue, then each queue above it, as far as they exist.
    pub(super) fn lineage<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Queue> {
        std::iter::successors(Some(queue), |child| self.queues.get(&child.spec.parent)).take(self.queues.len())
    }

    pub fn not_checked(&self) -> BTreeSet<String> {
        let notes = [
            (
                self.config.is_none(),
                "Volcano's scheduler configuration could not be read, so reclaim is taken to be on",
            ),
            (self.gaps.contains_key("PodGroup"), "PodGroups outside the scope could not be read, and are not counted"),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
    }
}
