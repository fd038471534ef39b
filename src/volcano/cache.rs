//! Everything about Volcano that is loaded once, before the first pod is judged.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::admissionregistration::v1::ServiceReference;
use serde_json::from_str;

use super::api::{
    CONFIG_KEY, PodGroup, Queue, SchedulerConfig, {self},
};
use crate::k8s::node::{Node, Nodes};
use crate::k8s::object::{ConfigMap, Meta};
use crate::k8s::owner::Owners;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::{Amounts, add_to, amounts};
use crate::k8s::query::{Detail, Query};
use crate::k8s::resource::Resource;
use crate::k8s::selector::Selector;
use crate::k8s::webhook::{
    VALIDATING, Webhooks, {self},
};
use crate::scheduler::Cache;
use crate::scheduler::need::{Gaps, Need, Reach, Stage};
use crate::scheduler::options::Options;
use crate::scheduler::ties::GroupQueue;
use crate::text::{Spellings, yaml};
use crate::verdict::listed::Listed;
use crate::verdict::target::Target;

const NAMESPACE: &str = "volcano-system";
/// How many levels of queues are followed. Volcano itself allows a handful.
const DEEPEST: usize = 100;

#[derive(Debug, Default)]
pub struct Volcano {
    pub options: Options,
    pub gaps: Gaps,
    pub(super) queues: BTreeMap<String, Queue>,
    /// By namespace, then name.
    pub(super) groups: BTreeMap<String, BTreeMap<String, PodGroup>>,
    pub(super) config: Option<SchedulerConfig>,
    pub(super) nodes: Nodes,
    /// What all ready nodes can hold together.
    pub(super) capacity: Amounts,
    /// What the pods on a node ask for, by their namespace and PodGroup.
    pub(super) running: BTreeMap<(String, String), Amounts>,
    pub(super) children: BTreeMap<String, Vec<String>>,
    /// The service behind its webhooks, which tells where it is installed and what its objects are called.
    service: Option<ServiceReference>,
    pub(super) spellings: Spellings,
}

impl Volcano {
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    fn count_pod(&mut self, pod: &Pod) {
        let Some(group) = api::group_name(&pod.metadata).filter(|_| !pod.finished() && !pod.spec.node_name.is_empty())
        else {
            return;
        };
        let total = self.running.entry((pod.metadata.namespace.clone(), group.into())).or_default();
        add_to(total, "pods".into(), 1);
        for (name, amount) in amounts(&pod.spec.requests()) {
            add_to(total, name, amount);
        }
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
        let mut seen = BTreeSet::new();
        let upwards = std::iter::successors(Some(queue), |child| self.queues.get(&child.spec.parent));
        upwards.take_while(move |queue| seen.insert(&queue.metadata.name))
    }

    /// What the group's pods ask for, if they were seen.
    pub(super) fn pods_of(&self, group: &PodGroup) -> Option<&Amounts> {
        self.running.get(&(group.namespace.clone(), group.name.clone()))
    }

    fn is_uncounted(&self, group: &PodGroup) -> bool {
        group.phase == "Running" && group.run.is_none() && group.reserved.is_empty() && self.pods_of(group).is_none()
    }
}

impl Cache for Volcano {
    fn target(&self) -> Target {
        Target::Volcano
    }

    fn options(&self) -> &Options {
        &self.options
    }

    fn needs(&self, stage: Stage) -> Vec<Need> {
        let queues = Reach::Cluster(Query::all(api::queues())).required();
        let groups = Reach::Everywhere(Query::all(api::pod_groups())).required();
        let home = self.own_namespace();
        let release = self
            .service
            .as_ref()
            .and_then(|service| service.name.strip_suffix("-admission-service"))
            .unwrap_or("volcano");
        match stage {
            Stage::Switch => vec![queues, groups],
            Stage::Devices => Vec::new(),
            Stage::Main => vec![
                queues,
                groups,
                Reach::Cluster(Query::all(Resource::nodes())).optional(),
                Reach::One(Resource::config_maps().key(home, &format!("{release}-scheduler-configmap"))).optional(),
            ],
            Stage::Locate => vec![Reach::Cluster(Query::all(webhook::configurations(VALIDATING))).optional()],
            Stage::Search => {
                let mut needs = Vec::new();
                if self.config.is_none() {
                    needs.push(Reach::Namespace(Query::all(Resource::config_maps()), home.into()).optional());
                }
                // Volcano counts pods, so other tools' PodGroups are counted from theirs, in scope or not.
                let pods =
                    Query { detail: Detail::Outline { unless: &[] }, ..Query::unfinished_pods(Selector::default()) };
                for (namespace, groups) in &self.groups {
                    if groups.values().any(PodGroup::is_foreign_work) {
                        needs.push(Reach::Namespace(pods.clone(), namespace.clone()).optional());
                    }
                }
                needs
            }
        }
    }

    fn absorb(&mut self, kind: &str, raw: &str) -> Result<bool> {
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
                let (name, node) = Node::parse(raw)?;
                // The scheduler leaves such a node out, so every share is smaller.
                for (resource, &amount) in &node.allocatable {
                    add_to(&mut self.capacity, resource.clone(), if node.is_down { 0 } else { amount });
                }
                self.nodes.insert(name, node);
            }
            "Pod" => self.count_pod(&from_str(raw)?),
            VALIDATING => {
                let Webhooks { webhooks, .. } = from_str(raw)?;
                let mut ours = webhooks.into_iter().filter(|hook| hook.name.ends_with(".volcano.sh"));
                let Some(service) = ours.find_map(|hook| hook.client_config.service) else { return Ok(false) };
                self.service = Some(service);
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

    fn index(&mut self, gaps: Gaps) -> Result<()> {
        self.gaps.extend(gaps);
        let mut children = BTreeMap::<String, Vec<String>>::new();
        for (name, queue) in &self.queues {
            let depth = self.lineage(queue).count();
            ensure!(
                depth <= DEEPEST,
                "queue {name} is more than {DEEPEST} levels deep, which is the limit; mend spec.parent"
            );
            children.entry(queue.spec.parent.clone()).or_default().push(name.clone());
        }
        self.children = children;
        Ok(())
    }

    fn group_queue(&self, pod: &Meta) -> GroupQueue<'_> {
        GroupQueue::of(pod, |name| Some(&*self.group(&pod.namespace, name)?.queue))
    }

    fn doubted(&self, pods: &[&Listed], _: &Owners) -> BTreeSet<String> {
        let doubtful = pods.iter().filter(|pod| pod.armed && pod.has_record && self.own_group(pod).is_none());
        doubtful.map(|pod| pod.namespace.to_string()).collect()
    }

    fn forget_holders(&mut self, namespace: &str) -> Resource {
        self.groups.remove(namespace);
        api::pod_groups()
    }

    fn own_namespace(&self) -> &str {
        self.service.as_ref().map_or(NAMESPACE, |service| &service.namespace)
    }

    fn not_checked(&self) -> BTreeSet<String> {
        let notes = [
            (
                self.config.is_none(),
                "Volcano's scheduler configuration could not be read, so reclaim is taken to be on, and shuffle was not checked",
            ),
            (self.gaps.contains_key("PodGroup"), "PodGroups outside the scope could not be read, and are not counted"),
            (
                self.all_groups().any(|group| self.is_uncounted(group)),
                "some running PodGroups have no minResources and their pods were not seen, so they count only as their queue last reported",
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
    }
}
