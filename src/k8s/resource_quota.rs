//! What a ResourceQuota limits, and for which pods (`pkg/quota/v1/evaluator/core` in Kubernetes).
//!
//! The API server holds each new pod to every quota of its namespace whose scopes the pod is in. It never stops one that exists.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core;
use serde::Deserialize;

use super::node::is_accelerator;
use super::object::{Object, nullable};
use super::quantity::{Quantities, spell};
use super::resource::Resource;
use super::selector::Operator;
use crate::text::some_of;

pub const KIND: &str = "ResourceQuota";
const PRIORITY_CLASS: &str = "PriorityClass";

pub type ResourceQuota = Object<Spec, Status>;
/// By namespace, then name.
pub type ResourceQuotas = BTreeMap<String, BTreeMap<String, ResourceQuota>>;

pub fn resource() -> Resource {
    Resource::of::<core::v1::ResourceQuota>()
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(deserialize_with = "nullable")]
    hard: Quantities,
    #[serde(deserialize_with = "nullable")]
    scopes: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    scope_selector: ScopeSelector,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    #[serde(deserialize_with = "nullable")]
    match_expressions: Vec<Scope>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    scope_name: String,
    operator: Operator,
    #[serde(default, deserialize_with = "nullable")]
    values: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    #[serde(deserialize_with = "nullable")]
    used: Quantities,
}

/// What one entry of `hard` counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject<'a> {
    Requests(&'a str),
    /// No request is above its limit, so this bounds the requests too.
    Limits(&'a str),
    /// The pods that have not ended.
    Pods,
    /// Those that have, too.
    PodObjects,
    /// The devices that are claimed from this class.
    Devices(&'a str),
    /// Storage, or objects of some kind.
    Other,
    /// An extended resource, which Kubernetes counts only under `requests.`.
    Nothing(&'a str),
}

impl<'a> Subject<'a> {
    pub fn of(key: &'a str) -> Self {
        let is_native = |name: &str| matches!(name, "cpu" | "memory" | "ephemeral-storage");
        let class = key.strip_suffix(".deviceclass.resource.k8s.io/devices");
        if let Some(class) = class.or(key.strip_prefix("requests.deviceclass.resource.kubernetes.io/")) {
            return Self::Devices(class);
        }
        match (key.strip_prefix("requests."), key.strip_prefix("limits.")) {
            (Some("storage"), _) => Self::Other,
            (Some(name), _) => Self::Requests(name),
            (_, Some(name)) if is_native(name) => Self::Limits(name),
            (_, Some(name)) => Self::Nothing(name),
            _ if key == "pods" => Self::Pods,
            _ if key == "count/pods" => Self::PodObjects,
            _ if is_native(key) || key.starts_with("hugepages-") => Self::Requests(key),
            _ if is_accelerator(key) && !key.starts_with("count/") => Self::Nothing(key),
            _ => Self::Other,
        }
    }

    /// The resource in whose unit it is counted.
    fn unit(self) -> &'a str {
        if let Self::Requests(name) | Self::Limits(name) = self { name } else { "" }
    }
}

/// All that a scope can ask about a pod.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PodKind<'a> {
    class: &'a str,
    has_deadline: bool,
    is_best_effort: bool,
    crosses_namespaces: bool,
}

impl<'a> PodKind<'a> {
    /// Every kind of pod with this priority class, which may be empty.
    fn of_class(class: &'a str) -> impl Iterator<Item = Self> {
        (0..8).map(move |bits| Self {
            class,
            has_deadline: bits & 1 != 0,
            is_best_effort: bits & 2 != 0,
            crosses_namespaces: bits & 4 != 0,
        })
    }

    fn is_in(self, scope: &str, operator: Operator, values: &[String]) -> bool {
        match (scope, operator) {
            ("Terminating", _) => self.has_deadline,
            ("NotTerminating", _) => !self.has_deadline,
            ("BestEffort", _) => self.is_best_effort,
            ("NotBestEffort", _) => !self.is_best_effort,
            ("CrossNamespacePodAffinity", _) => self.crosses_namespaces,
            (PRIORITY_CLASS, Operator::In) => values.iter().any(|class| class == self.class),
            (PRIORITY_CLASS, Operator::NotIn) => values.iter().all(|class| class != self.class),
            (PRIORITY_CLASS, Operator::Exists) => !self.class.is_empty(),
            (PRIORITY_CLASS, Operator::DoesNotExist) => self.class.is_empty(),
            // The other scopes are about volumes.
            _ => false,
        }
    }
}

impl ResourceQuota {
    /// As a message names it: "ResourceQuota team-a/compute".
    pub fn title(&self) -> String {
        format!("{KIND} {}/{}", self.metadata.namespace, self.metadata.name)
    }

    pub fn limits(&self) -> impl Iterator<Item = Limit<'_>> {
        self.spec.hard.iter().map(|(key, hard)| {
            let subject = Subject::of(key);
            let used = self.status.used.get(key).map(|used| used.amount(subject.unit()));
            Limit { quota: self, key, subject, hard: hard.amount(subject.unit()), used }
        })
    }

    /// A pod has to be in all of them.
    fn scopes(&self) -> impl Iterator<Item = (&str, Operator, &[String])> {
        let plain = self.spec.scopes.iter().map(|name| (name.as_str(), Operator::Exists, &[][..]));
        let selected = self.spec.scope_selector.match_expressions.iter();
        plain.chain(selected.map(|scope| (scope.scope_name.as_str(), scope.operator, &scope.values[..])))
    }

    pub fn is_scoped(&self) -> bool {
        self.scopes().next().is_some()
    }

    pub fn goes_by_priority(&self) -> bool {
        self.scopes().any(|(name, ..)| name == PRIORITY_CLASS)
    }

    /// Such as "NotTerminating and PriorityClass In (high)".
    pub fn scope(&self) -> String {
        let words = self.scopes().map(|(name, operator, values)| match values {
            _ if name != PRIORITY_CLASS => name.to_owned(),
            [] => format!("{name} {operator:?}"),
            _ => format!("{name} {operator:?} ({})", some_of(values, 4)),
        });
        Vec::from_iter(words).join(" and ")
    }

    fn counts(&self, pod: PodKind) -> bool {
        self.scopes().all(|(name, operator, values)| pod.is_in(name, operator, values))
    }

    /// Whether it counts some pods that have this priority class.
    pub fn may_count(&self, class: &str) -> bool {
        PodKind::of_class(class).any(|pod| self.counts(pod))
    }
}

/// One entry of a quota's `hard`.
#[derive(Clone, Copy, Debug)]
pub struct Limit<'a> {
    pub quota: &'a ResourceQuota,
    pub key: &'a str,
    pub subject: Subject<'a>,
    pub hard: i64,
    /// A manifest does not say.
    pub used: Option<i64>,
}

impl Limit<'_> {
    pub fn spell(&self, amount: i64) -> String {
        spell(self.subject.unit(), amount)
    }
}

/// The limits on one thing that together say how much of it a namespace can have: their sum.
pub struct Cover<'a> {
    pub parts: Vec<Limit<'a>>,
    /// Whether every pod is held to one of them.
    pub is_whole: bool,
}

impl<'a> Cover<'a> {
    /// Limits on the same pods all hold, so the least counts. Those on different pods add up.
    pub fn of(mut limits: Vec<Limit<'a>>) -> Self {
        // No class can have the second name, so it stands for those that no scope names.
        let mut classes = BTreeSet::from(["", "*"]);
        for limit in &limits {
            classes.extend(limit.quota.scopes().flat_map(|(.., values)| values).map(String::as_str));
        }
        let spares_best_effort = limits.iter().all(|limit| ["cpu", "memory"].contains(&limit.subject.unit()));
        let mut pods = Vec::from_iter(classes.into_iter().flat_map(PodKind::of_class));
        pods.retain(|pod| !(spares_best_effort && pod.is_best_effort));
        let holds = |limits: &[Limit], pod: &PodKind| limits.iter().any(|limit| limit.quota.counts(*pod));

        // Of two that are equal, the one on the requests themselves is kept.
        limits.sort_by_key(|limit| {
            Reverse((limit.hard, matches!(limit.subject, Subject::Limits(_) | Subject::PodObjects)))
        });
        let (whole, mut pending): (Vec<Limit>, Vec<Limit>) =
            limits.into_iter().partition(|limit| pods.iter().all(|pod| limit.quota.counts(*pod)));
        let mut parts = Vec::new();
        while !pending.is_empty() {
            let largest = pending.remove(0);
            if pods.iter().any(|pod| largest.quota.counts(*pod) && !holds(&pending, pod) && !holds(&parts, pod)) {
                parts.push(largest);
            }
        }
        let scoped = Self { is_whole: pods.iter().all(|pod| holds(&parts, pod)), parts };
        match whole.last() {
            Some(least) if !scoped.is_whole || least.hard <= scoped.sum() => {
                Self { parts: vec![*least], is_whole: true }
            }
            _ => scoped,
        }
    }

    fn sum(&self) -> i64 {
        self.parts.iter().fold(0, |sum, limit| sum.saturating_add(limit.hard))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_key_counts_what_kubernetes_counts_under_it() {
        for (key, subject) in [
            ("cpu", Subject::Requests("cpu")),
            ("requests.ephemeral-storage", Subject::Requests("ephemeral-storage")),
            ("hugepages-2Mi", Subject::Requests("hugepages-2Mi")),
            ("requests.nvidia.com/gpu", Subject::Requests("nvidia.com/gpu")),
            ("nvidia.com/gpu", Subject::Nothing("nvidia.com/gpu")),
            ("limits.nvidia.com/gpu", Subject::Nothing("nvidia.com/gpu")),
            ("limits.memory", Subject::Limits("memory")),
            ("count/pods", Subject::PodObjects),
            ("count/gpuclaims.example.com", Subject::Other),
            ("gpu.example.com.deviceclass.resource.k8s.io/devices", Subject::Devices("gpu.example.com")),
            ("requests.storage", Subject::Other),
            ("gold.storageclass.storage.k8s.io/requests.storage", Subject::Other),
        ] {
            assert_eq!(Subject::of(key), subject, "{key}");
        }
    }

    #[test]
    fn limits_on_the_same_pods_give_the_least_and_on_different_pods_the_sum() {
        let scope = |name: &str| json!({"scopes": [name]});
        let class = |operator: &str, values: &[&str]| json!({"scopeSelector": {"matchExpressions": [{"scopeName": PRIORITY_CLASS, "operator": operator, "values": values}]}});
        let (all, ends, lasts) = (json!({}), scope("Terminating"), scope("NotTerminating"));
        let (high, low, rest) = (class("In", &["high"]), class("In", &["low"]), class("NotIn", &["high"]));
        let cases = [
            ("memory", &[(&all, 9), (&all, 7)][..], 7, true),
            ("memory", &[(&ends, 8), (&lasts, 4)], 12, true),
            ("memory", &[(&ends, 8), (&lasts, 4), (&all, 10)], 10, true),
            ("memory", &[(&ends, 3), (&lasts, 4), (&all, 10)], 7, true),
            ("memory", &[(&high, 3), (&all, 10)], 10, true),
            ("memory", &[(&high, 3), (&high, 2), (&low, 5)], 7, false),
            ("memory", &[(&high, 3), (&low, 1), (&rest, 5)], 8, true),
            ("memory", &[(&scope("NotBestEffort"), 6)], 6, true),
            ("pods", &[(&scope("NotBestEffort"), 6)], 6, false),
            ("pods", &[(&class("Exists", &[]), 6), (&class("DoesNotExist", &[]), 1)], 7, true),
        ];
        for (key, limits, sum, is_whole) in cases {
            let quota = |&(spec, hard): &(&Value, i64)| {
                let mut object = json!({"metadata": {}, "spec": spec});
                object["spec"]["hard"] = json!({key: hard});
                serde_json::from_value::<ResourceQuota>(object).unwrap()
            };
            let quotas = Vec::from_iter(limits.iter().map(quota));
            let cover = Cover::of(quotas.iter().flat_map(ResourceQuota::limits).collect());
            assert_eq!((cover.sum(), cover.is_whole), (sum, is_whole), "{limits:?}");
        }
    }
}
