//! Follows a queue's name to its ClusterQueue, and works out a pod's charge and priority there.

pub mod flavor;
pub mod usage;

use std::collections::{BTreeMap, BTreeSet};

use self::flavor::{Candidate, NoFlavor};
use super::Kueue;
use super::api::{Class, ClusterQueue, StopPolicy};
use super::install::behaviour::{Answer, Behaviour};
use super::keys::PRIORITY_CLASS;
use crate::k8s::object::Meta;
use crate::k8s::pod::{Pod, PodSpec};
use crate::k8s::quantity::Amounts;
use crate::text::{shell, some_of};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::{Line, Placement, Priority, PriorityClass, Row};

fn stopped(queue: &str, policy: StopPolicy, reopen: &str) -> Option<Problem> {
    match policy {
        StopPolicy::None => None,
        StopPolicy::Hold => Some(Code::QueueClosed.waivable(format!("{queue} is closed to new work"), reopen)),
        StopPolicy::HoldAndDrain => Some(Code::QueueDraining.problem(
            format!("{queue} is on HoldAndDrain, so Kueue would delete every pod put into it"),
            "set its stopPolicy to None or Hold",
        )),
    }
}

fn terminating(queue: &str) -> Problem {
    Code::QueueTerminating.waivable(format!("{queue} is being deleted"), "map these pods to a queue that stays")
}

impl Kueue {
    /// Works out as much as it can, and flags on `row` whatever stands in the way.
    pub fn place(&self, pod: &Pod, queue: &str, row: &mut Row) -> Placement {
        let mut placement = Placement { queue: queue.into(), ..Placement::default() };
        placement.priority = self.priority(&pod.metadata, &pod.spec, row);
        match self.cluster_queue_behind(queue, row) {
            Err(problem) => row.flag(problem),
            Ok(cluster_queue) => {
                placement.cluster_queue = Some(cluster_queue.metadata.name.clone());
                self.check_state(cluster_queue, row);
                match self.defect(cluster_queue) {
                    Some(problem) => row.flag(problem),
                    None => placement.lines = self.lines(pod, cluster_queue, row),
                }
                check_admission(cluster_queue, &placement.lines, row);
            }
        }
        placement
    }

    fn cluster_queue_behind(&self, name: &str, row: &mut Row) -> Result<&ClusterQueue, Problem> {
        let namespace = row.namespace.clone();
        let Some(queue) = self.local_queue(&namespace, name) else {
            let known = self.local_queues.get(&*namespace).map(BTreeMap::keys).unwrap_or_default();
            let advice = self.spellings.advice(name, &namespace, known);
            return Err(Code::LocalQueueNotFound.problem(
                format!("there is no LocalQueue {name} in namespace {namespace}{advice}"),
                "create it, or map these pods to another queue; `importer suggest --queues` drafts missing queues",
            ));
        };
        let title = || format!("LocalQueue {namespace}/{name}");
        if queue.spec.stop_policy != StopPolicy::None {
            stopped(&title(), queue.spec.stop_policy, "set its stopPolicy to None")
                .into_iter()
                .for_each(|problem| row.flag(problem));
        }
        if queue.metadata.terminating() {
            row.flag(terminating(&title()));
        }
        let behind = &queue.spec.cluster_queue;
        self.cluster_queues.get(behind).ok_or_else(|| {
            let advice = self.spellings.advice(behind, "", self.cluster_queues.keys());
            Code::ClusterQueueNotFound.problem(
                format!("{} points at ClusterQueue {behind}, which does not exist{advice}", title()),
                "create that ClusterQueue, or make the LocalQueue again with the right one",
            )
        })
    }

    fn check_state(&self, queue: &ClusterQueue, row: &mut Row) {
        let name = &queue.metadata.name;
        let title = || format!("ClusterQueue {name}");
        let policy = match (queue.spec.stop_policy, queue.inactive()) {
            (StopPolicy::None, Some("Stopped")) => StopPolicy::Hold,
            (policy, _) => policy,
        };
        if policy != StopPolicy::None {
            stopped(&title(), policy, &format!("run `importer queue open {}`", shell(name)))
                .into_iter()
                .for_each(|problem| row.flag(problem));
        }
        if queue.metadata.terminating() || queue.inactive() == Some("Terminating") {
            row.flag(terminating(&title()));
        }
        if let Some(reason) = queue.inactive().filter(|reason| !matches!(*reason, "Stopped" | "Terminating"))
            && self.defect(queue).is_none()
        {
            row.flag(Code::ClusterQueueInactive.problem(
                format!("{} is inactive: {reason}", title()),
                format!("`kubectl describe clusterqueue {}` says what it lacks", shell(name)),
            ));
        }
        if queue.spec.concurrent_admission_policy.is_some() {
            row.flag(Code::Unsupported.problem(
                format!(
                    "{} has a concurrentAdmissionPolicy, under which Kueue would not count an imported Workload",
                    title()
                ),
                "map these pods to a queue without one",
            ));
        }
        let selector = queue.spec.namespace_selector.as_ref();
        match selector.map_or(Some(false), |selector| self.selects(selector, &row.namespace)) {
            Some(true) => {}
            Some(false) => row.flag(Code::NamespaceNotSelected.waivable(
                format!("{} does not admit work from namespace {}", title(), row.namespace),
                "widen its namespaceSelector ({} selects all namespaces, and none at all selects none)",
            )),
            None => row
                .caveats
                .push("namespaces' labels could not be read, so a ClusterQueue's namespaceSelector was not checked"),
        }
    }

    /// What makes a queue unable to charge anything.
    fn defect(&self, queue: &ClusterQueue) -> Option<Problem> {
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

    /// What `queue` charges the pod for, and the resources that it has no quota for.
    pub fn covered(&self, mut amounts: Amounts, queue: &ClusterQueue) -> (Amounts, Amounts) {
        amounts.extend(queue.covers("pods").then(|| ("pods".into(), 1)));
        amounts.into_iter().partition(|(resource, _)| queue.covers(resource))
    }

    fn not_covered(&self, queue: &str, resource: &str) -> Option<Problem> {
        let may_be_mapped = self.blind_to_devices() && self.maps_devices() && resource.contains('/');
        let ignored = self.config.resources.quota_check_strategy == "IgnoreUndeclared"
            && self.has(Behaviour::QuotaCheckStrategy).maybe();
        let hint = match () {
            () if may_be_mapped => {
                "grant the right to list deviceclasses, since Kueue may charge it under a mapped name"
            }
            () if ignored => return None,
            () => {
                "add it to the queue's coveredResources; or, only if no queue should count it, to Kueue's excludeResourcePrefixes"
            }
        };
        Some(Code::ResourceNotCovered.problem(format!("ClusterQueue {queue} has no quota for {resource}"), hint))
    }

    fn lines(&self, pod: &Pod, queue: &ClusterQueue, row: &mut Row) -> Vec<Line> {
        let name = &queue.metadata.name;
        let charge = self.charge(&pod.spec);
        if !charge.readings.is_empty() {
            row.caveats.push(
                "Kueue's releases differ on what some pods' transformations come to, so the largest charge was taken",
            );
        }
        let (mut amounts, uncovered) = self.covered(charge.amounts, queue);
        for (resource, _) in uncovered.iter().filter(|&(_, &amount)| amount > 0) {
            self.not_covered(name, resource).into_iter().for_each(|problem| row.flag(problem));
        }
        let node = self.nodes.get(&pod.spec.node_name);
        let mut lines = Vec::with_capacity(amounts.len());
        for group in &queue.spec.resource_groups {
            let used: Vec<_> =
                group.covered_resources.iter().filter_map(|resource| amounts.remove_entry(resource)).collect();
            let requested: Vec<&str> =
                used.iter().filter(|(_, amount)| *amount > 0).map(|(resource, _)| resource.as_str()).collect();
            let candidates = group
                .flavors
                .iter()
                .filter_map(|quotas| Some(Candidate { flavor: self.flavors.get(&quotas.name)?, quotas }));
            match flavor::choose(candidates, &pod.spec, node, &requested, !queue.spec.cohort_name.is_empty()) {
                Ok(_) if used.is_empty() => {}
                Ok(flavor) => {
                    if flavor.metadata.terminating() {
                        let message = format!("ResourceFlavor {} is being deleted", flavor.metadata.name);
                        row.flag(
                            Code::FlavorTerminating
                                .waivable(message, format!("give ClusterQueue {name} a flavor that stays")),
                        );
                    }
                    if node.is_none() {
                        row.caveats.push(
                            "some pods' nodes are unknown, so their flavors were told from their selectors alone",
                        );
                    }
                    lines.extend(used.into_iter().map(|(resource, amount)| Line {
                        resource,
                        flavor: flavor.metadata.name.clone(),
                        amount,
                    }));
                }
                // Nothing is charged in this group, so no flavor is needed from it.
                Err(_) if requested.is_empty() => {}
                Err(NoFlavor::ForNode) => {
                    let keys: BTreeSet<&String> = group
                        .flavors
                        .iter()
                        .filter_map(|f| self.flavors.get(&f.name))
                        .flat_map(|f| f.spec.node_labels.keys())
                        .collect();
                    let labels = keys.iter().map(|&key| {
                        node.and_then(|node| node.get(key)).map_or(format!("no {key}"), |v| format!("{key}={v}"))
                    });
                    row.flag(Code::NoMatchingFlavor.problem(
                        format!(
                            "ClusterQueue {name} has no flavor of {} for nodes with {}",
                            requested.join(", "),
                            some_of(labels, 6)
                        ),
                        "add a flavor whose nodeLabels those nodes carry; -o wide shows each pod's node",
                    ));
                }
                Err(NoFlavor::AmongThese(left)) => row.flag(Code::NoMatchingFlavor.problem(
                    match left.is_empty() {
                        true => format!(
                            "the pod's node is unknown, and its selectors rule out every flavor of ClusterQueue {name}"
                        ),
                        false => format!(
                            "the pod's node is unknown, and in ClusterQueue {name} it could be any of {}",
                            some_of(left, 6)
                        ),
                    },
                    "grant the right to list nodes; with -f, add the nodes to the files",
                )),
            }
        }
        lines.sort_by(|a, b| a.resource.cmp(&b.resource));
        lines
    }

    /// The WorkloadPriorityClass that Kueue's webhook gives to work that names none.
    fn default_class(&self, row: &mut Row) -> Option<&'static str> {
        let defaults = self.has(Behaviour::DefaultPriorityClass);
        let applies = self.workload_classes.contains_key("default") && defaults.maybe();
        if applies && defaults == Answer::Unknown {
            row.caveats.push(
                "Kueue's release is unknown, so the WorkloadPriorityClass named default was applied as from 0.20 on",
            );
        }
        applies.then_some("default")
    }

    /// As Kueue's `ExtractPriority`. `meta` is that of the pod or Job, which is where the label counts.
    pub fn priority(&self, meta: &Meta, spec: &PodSpec, row: &mut Row) -> Option<Priority> {
        let added = self.options.add_labels.get(PRIORITY_CLASS).map(String::as_str);
        let label =
            added.or(meta.label(PRIORITY_CLASS)).filter(|name| !name.is_empty()).or_else(|| self.default_class(row));
        let mut missing = |kind: &str, name: &str| {
            let hint = match self.forbidden(kind) {
                true => format!("grant the right to list {kind}es"),
                false => "create it again; with -f, add it to the files".into(),
            };
            row.flag(Code::PriorityClassNotFound.problem(format!("{kind} {name} was not found"), hint));
            None
        };
        if let Some(name) = label {
            match self.workload_classes.get(name) {
                Some(class) => Some(Priority { value: class.value, class: PriorityClass::Workload(name.into()) }),
                None => missing("WorkloadPriorityClass", name),
            }
        } else if spec.priority_class_name.is_empty() {
            let default =
                self.priority_classes.values().filter(|class| class.global_default).min_by_key(|class| class.value);
            let of =
                |class: &Class| Priority { value: class.value, class: PriorityClass::Pod(class.metadata.name.clone()) };
            Some(default.map(of).unwrap_or_default())
        } else {
            let name = &spec.priority_class_name;
            let value = self.priority_classes.get(name).map(|class| class.value);
            match value.or(spec.priority.filter(|_| self.forbidden("PriorityClass"))) {
                Some(value) => Some(Priority { value, class: PriorityClass::Pod(name.clone()) }),
                None => missing("PriorityClass", name),
            }
        }
    }
}

fn check_admission(queue: &ClusterQueue, lines: &[Line], row: &mut Row) {
    let checks = queue.checks(|flavor| lines.iter().any(|line| line.flavor == flavor));
    if !checks.is_empty() {
        row.flag(Code::AdmissionChecks.waivable(
            format!(
                "ClusterQueue {} runs admission check {}, which could evict a running pod or start a copy",
                queue.metadata.name,
                checks.join(", ")
            ),
            "map these pods to a queue without checks",
        ));
    }
}
