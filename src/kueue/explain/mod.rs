//! Tells how Kueue sees one pod: its way into a ClusterQueue, its flavors, its charge, and what could stop it.

mod charge;
mod dangers;
mod flavors;

use super::Kueue;
use super::api::{ClusterQueue, StopPolicy};
use super::workload::Workload;
use crate::scheduler::explanation::{Case, Explainer, Section, Stance};
use crate::verdict::placement::{Placement, Priority, PriorityClass};

/// The Workload that the pod runs under, or waits under.
fn workload<'k>(kueue: &'k Kueue, Case { row, owners, .. }: &Case) -> Option<&'k Workload> {
    let pod = &row.pod;
    let own = match &pod.group {
        _ if !pod.armed => None,
        Some(group) => kueue.workloads.named(&pod.namespace, &group.name),
        None => kueue.workloads.naming(&pod.namespace, "Pod", &pod.name).into_iter().find(|own| own.owned_by(&pod.uid)),
    };
    own.or_else(|| kueue.ledger().queued_owner(&pod.namespace, &pod.chain(owners)).map(|(_, workload)| workload))
}

fn state(policy: StopPolicy) -> &'static str {
    match policy {
        StopPolicy::None => "",
        StopPolicy::Hold => " (closed to new work)",
        StopPolicy::HoldAndDrain => " (draining)",
    }
}

fn route(kueue: &Kueue, namespace: &str, name: &str) -> String {
    let Some(local) = kueue.queues.local(namespace, name) else {
        return format!("LocalQueue {namespace}/{name} does not exist.");
    };
    let behind = &local.spec.cluster_queue;
    let end = match kueue.queues.cluster.get(behind).map(|queue| &queue.spec) {
        None => ", which does not exist".into(),
        Some(spec) if spec.cohort_name.is_empty() => format!("{}, which is in no cohort", state(spec.stop_policy)),
        Some(spec) => format!("{}, which is in cohort {}", state(spec.stop_policy), spec.cohort_name),
    };
    format!("LocalQueue {namespace}/{name}{} leads to ClusterQueue {behind}{end}.", state(local.spec.stop_policy))
}

fn priority(Priority { value, class }: &Priority, stance: Stance) -> String {
    match class {
        PriorityClass::Workload(name) => format!("Its priority is {value}, from WorkloadPriorityClass {name}."),
        PriorityClass::Pod(name) => format!("Its priority is {value}, from PriorityClass {name}."),
        PriorityClass::None if stance == Stance::Queued => format!("Its priority is {value}, as its Workload says."),
        PriorityClass::None => format!("Its priority is {value}, since no priority class applies."),
    }
}

fn queue_section(kueue: &Kueue, case: &Case, placement: &Placement, workload: Option<&Workload>) -> Section {
    let mut lines = vec![match placement.queue.as_str() {
        "" => "The pod is in no queue.".into(),
        name => route(kueue, &case.row.pod.namespace, name),
    }];
    lines.extend(placement.priority.as_ref().map(|found| priority(found, case.stance)));
    if let Some(spot) = &placement.spot {
        let labels = spot.levels.iter().zip(&spot.domain).map(|(level, value)| format!("{level}={value}"));
        lines.push(format!(
            "In the topology of flavor {}, it is counted at {}.",
            spot.flavor,
            Vec::from_iter(labels).join(", ")
        ));
    }
    let together = case.row.gang.as_ref().map(|gang| format!(" with the other pods of {gang}")).unwrap_or_default();
    match workload {
        Some(Workload { name, run, .. }) => {
            let maker = run.as_ref().map_or("Kueue".into(), |run| format!("run {run}"));
            lines.push(format!("It is under Workload {name}{together}, which {maker} made."));
        }
        None if case.stance == Stance::Mapped && together.is_empty() => {
            lines.push("It gets a Workload of its own.".into())
        }
        None if case.stance == Stance::Mapped => lines.push(format!("It shares one Workload{together}.")),
        None => {}
    }
    Section::saying("Queue", lines)
}

impl Explainer for Kueue {
    fn account_for(&self, case: &Case) -> Vec<Section> {
        let workload = workload(self, case).filter(|_| case.stance == Stance::Queued);
        let placement = case.row.placement.as_deref().cloned().unwrap_or_default();
        let queue: Option<&ClusterQueue> =
            placement.cluster_queue.as_ref().and_then(|name| self.queues.cluster.get(name));
        let mut sections = vec![queue_section(self, case, &placement, workload)];
        sections.extend(queue.map(|queue| flavors::section(self, case, queue, &placement.lines)));
        sections.push(charge::section(self, case, queue, &placement.lines));
        sections.push(Section::of_dangers(case.stance, dangers::all(self, case, queue, workload)));
        sections
    }
}
