//! Workloads that hold quota for nothing that Kueue manages.

use std::collections::HashSet;

use crate::k8s::owner::Owners;
use crate::kueue::Kueue;
use crate::kueue::owners::adapter::{Adapter, Work};
use crate::kueue::owners::pod::LonePod;
use crate::kueue::protocol::order::Finish;
use crate::kueue::workload::conflict::{is_only_for, removal};
use crate::kueue::workload::{Workload, Workloads};
use crate::verdict::listed::Listed;
use crate::verdict::problem::{Code, Finding, Problem};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::{repair_in, undo_in};

/// The Workload that an unfinished import or undo left beside a pod that Kueue does not manage.
pub fn stranded<'a>(workloads: &'a Workloads, pod: &Listed) -> Option<&'a Workload> {
    let naming = workloads.naming(&pod.namespace, "Pod", &pod.name);
    naming
        .into_iter()
        .find(|workload| workload.owned_by(&pod.uid) && (workload.run.is_some() || workload.holds_quota()))
}

/// For a pod that Kueue does not manage. `was_armed` is whether its owner has a record, which only arming writes.
pub fn orphan(workloads: &Workloads, workload: &Workload, pod: &Listed, was_armed: bool) -> Problem {
    let message = format!("the pod has a Workload in queue {}, but was never handed to Kueue", workload.queue);
    let problem = |hint: &str| Code::OrphanWorkload.problem(&message, hint);
    let namespace = &workload.namespace;
    if workloads.bridge_of(workload).is_some() {
        problem(&repair_in(namespace)).mendable()
    } else if was_armed || workload.leaving.is_some() || workload.finish == Finish::ByUs {
        problem(&format!("it was being taken out; finish that with {}", undo_in(namespace)))
    } else if workload.run.is_some() && workload.is_group && pod.group.is_none() {
        problem(&format!("run the import again to finish it, or {} to take it out", undo_in(namespace)))
    } else if workload.run.is_some() || workload.name == LonePod.workload_name(&Work::new(&pod.name, &pod.uid)) {
        problem(&repair_in(namespace)).mendable()
    } else if !workload.is_group && is_only_for(workload, |name| name == &*pod.name) {
        problem("remove that Workload, and import the pod").with_remedies(removal(workload))
    } else {
        problem("import the pods that it is for; the check says whether that Workload can go")
    }
}

/// Which pods and owners a Workload may still be serving.
#[derive(Default)]
struct Census<'a> {
    /// The UIDs of the running pods, and of their owners.
    alive: HashSet<&'a str>,
    ended: HashSet<&'a str>,
    /// The Workloads that running pods name, which need not list those pods yet.
    named: HashSet<(&'a str, &'a str)>,
}

impl<'a> Census<'a> {
    fn of(pods: &'a [Sighting], owners: &'a Owners) -> Self {
        let mut census = Self::default();
        for seen in pods {
            if seen.finished() {
                census.ended.insert(&seen.pod.uid);
                continue;
            }
            census.alive.insert(&seen.pod.uid);
            census.alive.extend(seen.pod.chain(owners).iter().map(|link| &*link.reference.uid));
            census.named.extend(seen.names.as_deref().map(|name| (&*seen.pod.namespace, name)));
        }
        census
    }

    /// `is_at_work` is whether Kueue's controller is.
    fn is_abandoned(&self, workloads: &Workloads, workload: &Workload, is_at_work: bool) -> bool {
        let is_of_pods = !workload.owners.is_empty() && workload.owners.iter().all(|owner| owner.kind == "Pod");
        // An owner between two pods, or a group between two members, is still Kueue's to look after.
        // It takes no notice of work that a run has disarmed.
        let is_armed = || workload.leaving.is_none() && workloads.bridge_of(workload).is_none();
        let is_tended = is_at_work && (workload.is_group || !is_of_pods) && is_armed();
        let lingers = (is_of_pods || workload.run.is_some()) && workload.holds_quota() && !is_tended;
        lingers && !workload.owners.iter().any(|owner| self.alive.contains(owner.uid.as_str()))
    }

    fn advice(&self, workload: &Workload) -> Problem {
        let problem =
            |hint: &str| Code::OrphanWorkload.problem("a Workload holds quota, but none of its pods runs", hint);
        if workload.run.is_some() {
            problem(&repair_in(&workload.namespace)).mendable()
        } else if self.named.contains(&(&*workload.namespace, &*workload.name)) {
            problem("leave it, since other pods name it")
        } else if workload.deleting || workload.owners.iter().all(|owner| self.ended.contains(&*owner.uid)) {
            problem(&format!("{}, or remove it", repair_in(&workload.namespace)))
                .with_remedies(removal(workload))
                .mendable()
        } else {
            // Pods and Workloads are not listed at the same moment.
            problem("verify again: its pod may have just started, and if it is gone Kubernetes deletes the Workload")
        }
    }
}

/// The Workloads of these namespaces that no running pod is behind. `pods` are all pods there.
pub fn abandoned(kueue: &Kueue, pods: &[Sighting], owners: &Owners, namespaces: &[String]) -> Vec<Finding> {
    let (census, is_at_work) = (Census::of(pods, owners), kueue.signs().is_at_work());
    let mut findings = Vec::new();
    for workload in kueue.workloads.within(namespaces) {
        let problem = if workload.is_fence {
            Code::OrphanWorkload
                .problem("an interrupted import left its fence behind", "the next import or undo removes it")
        } else if workload.is_bridge() {
            let message =
                format!("a move into queue {} is under way or was cut short, and holds quota there", workload.queue);
            Code::OrphanWorkload.problem(
                message,
                format!(
                    "if it has ended, {} to finish it; where that cannot, `release` gives it up",
                    repair_in(&workload.namespace)
                ),
            )
        } else if census.is_abandoned(&kueue.workloads, workload, is_at_work) {
            census.advice(workload)
        } else {
            continue;
        };
        findings.push(Finding { problem, object: Some(format!("{}/{}", workload.namespace, workload.name)) });
    }
    findings
}

/// Those of them that can go, as far as the lists show.
pub fn removable<'k>(
    kueue: &'k Kueue,
    pods: &[Sighting],
    owners: &Owners,
    namespaces: &'k [String],
) -> Vec<&'k Workload> {
    let (census, is_at_work) = (Census::of(pods, owners), kueue.signs().is_at_work());
    let can_go = |workload: &&Workload| {
        census.is_abandoned(&kueue.workloads, workload, is_at_work) && census.advice(workload).is_mendable
    };
    kueue.workloads.within(namespaces).filter(can_go).collect()
}
