//! Follows a queue's name to its ClusterQueue, and flags whatever keeps work out of either.

use std::collections::BTreeMap;
use std::fmt;

use super::Queues;
use crate::kueue::api::{ClusterQueue, StopPolicy};
use crate::kueue::install::settings::Settings;
use crate::text::shell;
use crate::verdict::Verdict;
use crate::verdict::problem::{Code, Problem};

fn stopped(queue: fmt::Arguments, policy: StopPolicy, reopen: impl Fn() -> String) -> Option<Problem> {
    match policy {
        StopPolicy::None => None,
        StopPolicy::Hold => Some(Code::QueueClosed.waivable(format!("{queue} is closed to new work"), reopen())),
        StopPolicy::HoldAndDrain => Some(Code::QueueDraining.problem(
            format!("{queue} is on HoldAndDrain, so Kueue would delete every pod put into it"),
            "set its stopPolicy to None or Hold",
        )),
    }
}

fn terminating(queue: fmt::Arguments) -> Problem {
    Code::QueueTerminating.waivable(format!("{queue} is being deleted"), "map these pods to a queue that stays")
}

impl Queues {
    /// The ClusterQueue behind a LocalQueue. `None` if either is missing, which is then flagged.
    pub fn follow(&self, namespace: &str, name: &str, verdict: &mut Verdict) -> Option<&ClusterQueue> {
        let Some(local) = self.local(namespace, name) else {
            let known = self.local.get(namespace).map(BTreeMap::keys).unwrap_or_default();
            let advice = self.spellings.advice(name, namespace, known);
            verdict.flag(Code::LocalQueueNotFound.problem(
                format!("there is no LocalQueue {name} in namespace {namespace}{advice}"),
                "create it, or map these pods to another queue; `importer suggest --queues` drafts missing queues",
            ));
            return None;
        };
        let title = format_args!("LocalQueue {namespace}/{name}");
        if let Some(problem) = stopped(title, local.spec.stop_policy, || "set its stopPolicy to None".into()) {
            verdict.flag(problem);
        }
        if local.metadata.terminating() {
            verdict.flag(terminating(title));
        }
        let behind = &local.spec.cluster_queue;
        let found = self.cluster.get(behind);
        match found {
            Some(queue) => self.check_state(queue, verdict),
            None => verdict.flag(Code::ClusterQueueNotFound.problem(
                format!(
                    "{title} points at ClusterQueue {behind}, which does not exist{}",
                    self.spellings.advice(behind, "", self.cluster.keys())
                ),
                "create that ClusterQueue, or make the LocalQueue again with the right one",
            )),
        }
        found
    }

    fn check_state(&self, queue: &ClusterQueue, verdict: &mut Verdict) {
        let name = &queue.metadata.name;
        let title = format_args!("ClusterQueue {name}");
        let policy = match (queue.spec.stop_policy, queue.inactive()) {
            (StopPolicy::None, Some("Stopped")) => StopPolicy::Hold,
            (policy, _) => policy,
        };
        if let Some(problem) = stopped(title, policy, || format!("run `importer queue open {}`", shell(name))) {
            verdict.flag(problem);
        }
        if queue.metadata.terminating() || queue.inactive() == Some("Terminating") {
            verdict.flag(terminating(title));
        }
        if let Some(reason) = queue.inactive().filter(|reason| !matches!(*reason, "Stopped" | "Terminating"))
            && self.defect(queue).is_none()
        {
            verdict.flag(Code::ClusterQueueInactive.problem(
                format!("{title} is inactive: {reason}"),
                format!("`kubectl describe clusterqueue {}` says what it lacks", shell(name)),
            ));
        }
        if queue.spec.concurrent_admission_policy.is_some() {
            verdict.flag(Code::Unsupported.problem(
                format!(
                    "{title} has a concurrentAdmissionPolicy, under which Kueue would not count an imported Workload"
                ),
                "map these pods to a queue without one",
            ));
        }
    }

    /// What makes a queue unable to charge anything.
    pub fn defect(&self, queue: &ClusterQueue) -> Option<Problem> {
        let (name, groups) = (&queue.metadata.name, &queue.spec.resource_groups);
        if groups.is_empty() || groups.iter().any(|group| group.flavors.is_empty()) {
            return Some(Code::ClusterQueueInvalid.problem(
                format!("ClusterQueue {name} has no resource groups, or one without flavors"),
                "give it spec.resourceGroups, each with at least one flavor",
            ));
        }
        let missing = queue.flavors().find(|quotas| !self.flavors.contains_key(&quotas.name))?;
        Some(Code::FlavorNotFound.problem(
            format!("ClusterQueue {name} names ResourceFlavor {}, which does not exist", missing.name),
            "create that flavor, or take it out of the queue",
        ))
    }
}

/// Kueue tests the selector only when it admits work itself, so an import has to.
pub fn check_namespace(queue: &ClusterQueue, namespace: &str, settings: &Settings, verdict: &mut Verdict) {
    let selector = queue.spec.namespace_selector.as_ref();
    match selector.map_or(Some(false), |selector| settings.selects(selector, namespace)) {
        Some(true) => {}
        Some(false) => verdict.flag(Code::NamespaceNotSelected.waivable(
            format!("ClusterQueue {} does not admit work from namespace {namespace}", queue.metadata.name),
            "widen its namespaceSelector ({} selects all namespaces, and none at all selects none)",
        )),
        None => verdict
            .caveats
            .push("namespaces' labels could not be read, so a ClusterQueue's namespaceSelector was not checked"),
    }
}
