//! The parts of Kueue's objects that are read. One set of types reads both API versions.

use k8s_openapi::api::core::v1::{Taint, Toleration};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::keys::GROUP;
use crate::k8s::object::{Condition, Labels, Meta, Object, nullable};
use crate::k8s::quantity::Quantity;
use crate::k8s::resource::Resource;
use crate::k8s::selector::Selector;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    V1beta1,
    #[default]
    V1beta2,
}

impl Version {
    pub const NEWEST_FIRST: [Self; 2] = [Self::V1beta2, Self::V1beta1];

    /// The version in which this kind is addressed.
    pub fn of(resource: &Resource) -> Self {
        if resource.api_version == Self::V1beta1.api_version() { Self::V1beta1 } else { Self::V1beta2 }
    }

    pub fn api_version(self) -> String {
        format!("{GROUP}/{}", if self == Self::V1beta1 { "v1beta1" } else { "v1beta2" })
    }

    pub fn resource(self, kind: &str) -> Resource {
        let plural = match kind.to_lowercase() {
            lower if lower.ends_with('s') => lower + "es",
            lower => lower.strip_suffix('y').map_or(format!("{lower}s"), |stem| format!("{stem}ies")),
        };
        Resource::new(&self.api_version(), kind, &plural)
    }

    pub fn workloads(self) -> Resource {
        self.resource("Workload")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum StopPolicy {
    #[default]
    None,
    Hold,
    HoldAndDrain,
}

pub type LocalQueue = Object<LocalQueueSpec>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalQueueSpec {
    pub cluster_queue: String,
    pub stop_policy: StopPolicy,
}

pub type ClusterQueue = Object<ClusterQueueSpec, ClusterQueueStatus>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQueueSpec {
    pub resource_groups: Vec<ResourceGroup>,
    #[serde(alias = "cohort")]
    pub cohort_name: String,
    /// Absent selects no namespace.
    pub namespace_selector: Option<Selector>,
    pub stop_policy: StopPolicy,
    pub preemption: Preemption,
    pub fair_sharing: FairSharing,
    pub flavor_fungibility: Fungibility,
    queueing_strategy: String,
    admission_scope: AdmissionScope,
    admission_checks: Vec<String>,
    admission_checks_strategy: CheckStrategy,
    pub concurrent_admission_policy: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceGroup {
    pub covered_resources: Vec<String>,
    pub flavors: Vec<FlavorQuotas>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct FlavorQuotas {
    pub name: String,
    pub resources: Vec<ResourceQuota>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceQuota {
    pub name: String,
    pub nominal_quota: Quantity,
    pub borrowing_limit: Option<Quantity>,
    pub lending_limit: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preemption {
    pub reclaim_within_cohort: PreemptionPolicy,
    pub within_cluster_queue: PreemptionPolicy,
    #[serde(deserialize_with = "nullable")]
    pub borrow_within_cohort: BorrowWithinCohort,
}

impl Preemption {
    pub fn reclaims(self) -> bool {
        self.reclaim_within_cohort != PreemptionPolicy::Never
    }

    pub fn preempts_within(self) -> bool {
        self.within_cluster_queue != PreemptionPolicy::Never
    }

    pub fn preempts(self) -> bool {
        self.reclaims() || self.preempts_within()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum PreemptionPolicy {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
    /// Also any policy of a newer release.
    #[serde(other)]
    Any,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BorrowWithinCohort {
    pub policy: PreemptionPolicy,
    max_priority_threshold: Option<i32>,
}

impl BorrowWithinCohort {
    /// Whether work of this priority in another queue may be preempted by higher, that then borrows.
    pub fn reaches(self, priority: i64) -> bool {
        self.policy != PreemptionPolicy::Never && self.max_priority_threshold.is_none_or(|most| priority <= most.into())
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct FairSharing {
    pub weight: Option<Quantity>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fungibility {
    when_can_borrow: String,
    when_can_preempt: String,
    preference: String,
}

impl Fungibility {
    /// Whether work takes the first flavor that has room, and preempts only if there is none. That is the default.
    pub fn preempts_last(&self) -> bool {
        matches!(&*self.when_can_preempt, "" | "TryNextFlavor")
            && self.when_can_borrow != "TryNextFlavor"
            && self.preference != "PreemptionOverBorrowing"
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AdmissionScope {
    admission_mode: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CheckStrategy {
    admission_checks: Vec<CheckRule>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CheckRule {
    name: String,
    on_flavors: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQueueStatus {
    pub conditions: Vec<Condition>,
    pub flavors_reservation: Vec<FlavorUsage>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct FlavorUsage {
    pub name: String,
    pub resources: Vec<ResourceUsage>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceUsage {
    pub name: String,
    pub total: Quantity,
}

impl ClusterQueue {
    pub fn flavors(&self) -> impl Iterator<Item = &FlavorQuotas> {
        self.spec.resource_groups.iter().flat_map(|group| &group.flavors)
    }

    pub fn covers(&self, resource: &str) -> bool {
        self.spec.resource_groups.iter().flat_map(|group| &group.covered_resources).any(|covered| covered == resource)
    }

    /// Whether the past usage of its LocalQueues comes before priority.
    pub fn admits_by_usage(&self) -> bool {
        self.spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing"
    }

    /// Whether the first by priority and age holds up all behind it.
    pub fn is_strictly_in_order(&self) -> bool {
        self.spec.queueing_strategy == "StrictFIFO" && !self.admits_by_usage()
    }

    /// The controller's verdict, unless it is about an earlier spec.
    pub fn active(&self) -> Option<&Condition> {
        let current = |c: &&Condition| c.observed_generation.is_none_or(|seen| seen >= self.metadata.generation);
        self.status.conditions.iter().find(|condition| condition.kind == "Active").filter(current)
    }

    /// Why the controller holds the queue inactive, if it does.
    pub fn inactive(&self) -> Option<&str> {
        self.active().filter(|condition| condition.status == "False").map(|condition| condition.reason.as_str())
    }

    /// The admission checks that work on these flavors has to pass.
    pub fn checks(&self, uses: impl Fn(&str) -> bool) -> Vec<&str> {
        let rules = self.spec.admission_checks_strategy.admission_checks.iter();
        let applying = rules.filter(|rule| rule.on_flavors.is_empty() || rule.on_flavors.iter().any(|f| uses(f)));
        self.spec.admission_checks.iter().chain(applying.map(|rule| &rule.name)).map(String::as_str).collect()
    }
}

pub type Flavor = Object<FlavorSpec>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FlavorSpec {
    pub node_labels: Labels,
    pub node_taints: Vec<Taint>,
    pub tolerations: Vec<Toleration>,
    pub topology_name: Option<String>,
}

pub type Cohort = Object<CohortSpec>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CohortSpec {
    #[serde(alias = "parent")]
    pub parent_name: String,
    pub resource_groups: Vec<ResourceGroup>,
    pub fair_sharing: FairSharing,
}

/// Either kind of priority class.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Class {
    pub metadata: Meta,
    #[serde(default)]
    pub value: i32,
    #[serde(default)]
    pub global_default: bool,
}
