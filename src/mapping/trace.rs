//! Says, rule by rule, how a mapping came to its answer for one pod.

use super::{Action, Mapping, Match, carries};
use crate::k8s::object::Labels;
use crate::k8s::pod::Pod;
use crate::scheduler::ties::GroupQueue;

const NO_GROUP: &str = "the pod has no PodGroup";

/// The first of the `wanted` keys whose value the pod does not have. Its own value is not told, as it may be a secret.
fn lacking(what: &str, have: &Labels, wanted: &Labels) -> Option<String> {
    let is_missing = |(key, value): &(&String, &String)| !carries(have, &[(key.to_string(), value.to_string())].into());
    wanted.iter().find(is_missing).map(|(key, value)| format!("the pod lacks the {what} {key}={value}"))
}

impl Match {
    /// The first part that does not hold.
    fn objection(&self, pod: &Pod, group: GroupQueue) -> Option<String> {
        let meta = &pod.metadata;
        let is_elsewhere = !self.namespaces.is_empty() && !self.namespaces.contains(&meta.namespace);
        let class = self.priority_class_name.as_ref().filter(|name| **name != pod.spec.priority_class_name);
        let kind = self.owner_kind.as_ref().filter(|kind| meta.controller().is_none_or(|owner| owner.kind != **kind));
        let resource = self.resources.iter().find(|resource| !pod.spec.asks_for(resource));
        let objections = [
            is_elsewhere.then(|| format!("it is not for namespace {}", meta.namespace)),
            lacking("label", &meta.labels, &self.labels),
            lacking("annotation", &meta.annotations, &self.annotations),
            (!self.selector.matches(&meta.labels)).then(|| format!("the pod does not match {}", self.selector)),
            class.map(|name| format!("the pod's priority class is not {name}")),
            kind.map(|kind| format!("the pod's controller is no {kind}")),
            resource.map(|resource| format!("the pod asks for no {resource}")),
            (!self.may_be_in(group)).then(|| match group.name() {
                Some(queue) => format!("the pod's PodGroup is in queue {queue}"),
                None => NO_GROUP.into(),
            }),
        ];
        objections.into_iter().flatten().next()
    }
}

impl Mapping {
    /// For each rule up to the first that matches: its number, where it was written, and what came of it.
    pub fn trace(&self, pod: &Pod, group: GroupQueue) -> Vec<[String; 3]> {
        let mut steps = Vec::new();
        for (position, rule) in self.rules.iter().enumerate() {
            let matched = self.try_rule(position, pod, group);
            let result = match (&matched, rule.when.objection(pod, group), &rule.action) {
                (Some(matched), ..) if matched.is_undecided => "undecided: the pod's PodGroup was not seen".into(),
                (Some(matched), ..) => {
                    matched.queue.map_or("matches, and skips it".into(), |queue| format!("matches: queue {queue}"))
                }
                (None, None, Action::QueueFromLabel(key)) => format!("passed over: the pod has no label {key}"),
                (None, None, Action::QueueFromPodGroup) => format!("passed over: {NO_GROUP}"),
                (None, why, _) => format!("passed over: {}", why.unwrap_or_default()),
            };
            steps.push([(position + 1).to_string(), rule.origin.clone(), result]);
            if matched.is_some() {
                break;
            }
        }
        steps
    }
}
