//! The parts of Volcano's objects that are read, and its annotations.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::k8s::object::Object;
use crate::k8s::quantity::{Amounts, Quantities, amounts};
use crate::k8s::resource::Resource;
use crate::k8s::spelling::Schema;
pub use crate::scheduler::ties::group_name;
use crate::verdict::marks::RUN;

pub const API_VERSION: &str = "scheduling.volcano.sh/v1beta1";
pub const CONFIG_KEY: &str = "volcano-scheduler.conf";
/// The annotation by which the drf plugin arranges queues in a tree of its own.
pub const HIERARCHY: &str = "volcano.sh/hierarchy";
pub const ROOT: &str = "root";

/// The fields of a Queue, up to Volcano 1.15.
pub const QUEUE_SCHEMA: Schema = Schema {
    group: "scheduling.volcano.sh",
    kind: "Queue",
    shapes: &[
        (
            "spec",
            "parent weight priority reclaimable capability deserved guarantee affinity dequeueStrategy extendClusters type",
        ),
        ("guarantee", "resource"),
        ("affinity", "nodeGroupAffinity nodeGroupAntiAffinity"),
    ],
    lacking: &[],
};

pub fn queues() -> Resource {
    Resource::new(API_VERSION, "Queue", "queues")
}

pub fn pod_groups() -> Resource {
    Resource::new(API_VERSION, "PodGroup", "podgroups")
}

/// Volcano's controller may overwrite or delete PodGroups that are named as its own are, so ours are not.
pub fn our_name(uid: &str) -> String {
    format!("imported-{uid}")
}

pub type Queue = Object<QueueSpec, QueueStatus>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct QueueSpec {
    pub parent: String,
    pub weight: Option<i64>,
    pub reclaimable: Option<bool>,
    pub capability: Quantities,
    pub deserved: Quantities,
    pub guarantee: Guarantee,
    pub priority: i64,
    pub affinity: Option<IgnoredAny>,
    #[serde(rename = "dequeueStrategy")]
    pub dequeue_strategy: String,
    #[serde(rename = "extendClusters")]
    pub extend_clusters: Vec<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Guarantee {
    pub resource: Quantities,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct QueueStatus {
    pub state: Option<QueueState>,
    pub allocated: Quantities,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum QueueState {
    Open,
    Closing,
    Closed,
    #[serde(other)]
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupSpec {
    queue: Option<String>,
    min_resources: Quantities,
    min_member: Option<u32>,
    min_task_member: BTreeMap<String, u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupStatus {
    phase: String,
}

#[derive(Debug)]
pub struct PodGroup {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// How many of its pods have to run together.
    pub min_members: Option<u32>,
    /// The import that made it.
    pub run: Option<String>,
    /// The name and UID of the pod that owns it.
    pub pod: Option<(String, String)>,
    pub queue: String,
    pub phase: String,
    pub reserved: Amounts,
}

impl PodGroup {
    pub fn parse(raw: &str) -> serde_json::Result<Self> {
        let Object::<GroupSpec, GroupStatus> { metadata, spec, status } = serde_json::from_str(raw)?;
        let pod = metadata.owner_references.iter().find(|owner| owner.is("", "Pod"));
        let of_tasks = spec.min_task_member.into_values().reduce(u32::saturating_add);
        Ok(Self {
            min_members: spec.min_member.max(of_tasks),
            run: metadata.label(RUN).map(String::from),
            pod: pod.map(|owner| (owner.name.clone(), owner.uid.clone())),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            queue: spec.queue.unwrap_or("default".into()),
            phase: if status.phase.is_empty() { "Pending".into() } else { status.phase },
            reserved: amounts(&spec.min_resources),
        })
    }

    /// Whether another tool made it, and it may have pods that its `minResources` does not tell of.
    pub fn is_foreign_work(&self) -> bool {
        self.run.is_none() && self.phase != "Completed"
    }

    pub fn imported_for(&self, uid: &str) -> bool {
        self.run.is_some() && self.pod.as_ref().is_some_and(|(_, owner)| owner == uid)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct SchedulerConfig {
    actions: String,
    tiers: Vec<Tier>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Tier {
    plugins: Vec<Plugin>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plugin {
    name: String,
    enable_reclaimable: Option<bool>,
}

impl SchedulerConfig {
    pub fn runs_any(&self, actions: &[&str]) -> bool {
        self.actions.split(',').any(|action| actions.contains(&action.trim()))
    }

    /// Reclaim takes its victims from the first tier that yields any (`Session.Reclaimable`). In a tier, the gang plugin
    /// spares a PodGroup of one pod and a share plugin a queue within its share, but the others let any pod through.
    pub fn reclaims_within_share(&self) -> bool {
        self.tiers.iter().any(|tier| {
            let voting = tier.plugins.iter().filter(|plugin| plugin.enable_reclaimable != Some(false));
            let has = |names: &[&str]| voting.clone().any(|plugin| names.contains(&plugin.name.as_str()));
            has(&["conformance", "pdb", "cdp"]) && !has(&["gang", "proportion", "capacity"])
        })
    }

    pub fn has_plugin(&self, name: &str) -> bool {
        self.tiers.iter().flat_map(|tier| &tier.plugins).any(|plugin| plugin.name == name)
    }
}
