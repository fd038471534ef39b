//! All the ways in which Kueue could come to stop one pod, as it is configured now. Each is a cause, and what follows.

use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, PreemptionPolicy};
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::owners::kinds;
use crate::kueue::queues::checks::{CONFIG_KIND, Checker};
use crate::kueue::workload::Workload;
use crate::kueue::{keys, preemption};
use crate::scheduler::explanation::{Case, Stance};
use crate::text::some_of;
use crate::verdict::layout::HOSTNAME;

/// What Kueue stops in one piece.
struct Piece {
    /// What a change to it must not touch.
    shape: Vec<String>,
    /// What Kueue does to stop it.
    fate: String,
    max_seconds: Option<i32>,
}

fn piece(kueue: &Kueue, Case { pod, row, owners, stance, .. }: &Case) -> Piece {
    let chain = row.pod.chain(owners);
    let whole = match stance {
        Stance::Queued if row.pod.armed => None,
        Stance::Queued => kueue.ledger().queued_owner(&row.pod.namespace, &chain).map(|(owner, _)| owner),
        _ => kinds::wanted(&chain, &kueue.settings.options),
    };
    let max_seconds = keys::max_seconds(whole.and_then(|owner| owner.object).map_or(&pod.metadata, |o| &o.metadata));
    // Kueue compares work with its Workload whenever either changes, and stops what differs (`ensureOneWorkload`).
    match (whole, &row.gang) {
        (Some(owner), _) => {
            let (title, kind) = (owner.reference.title(&row.pod.namespace), kinds::of(owner.reference));
            let size = kind.map_or("number of pods", |kind| kind.size_words());
            let shape = vec![
                format!("the {size} of {title} changes, up or down"),
                format!("a container in a template of {title} changes"),
            ];
            Piece { shape, fate: format!("Kueue suspends {title}, and so deletes all its pods,"), max_seconds }
        }
        (None, Some(gang)) => {
            // Members are told by their role's hash, which neither a resize nor another image changes.
            Piece { shape: Vec::new(), fate: format!("Kueue deletes the pods of {gang}"), max_seconds }
        }
        (None, None) => {
            let shape = vec!["the pod is resized, or given another image".into()];
            Piece { shape, fate: "Kueue deletes the pod".into(), max_seconds }
        }
    }
}

/// The ways to be preempted that the queues' policies allow, whether or not they are in reach today.
fn preemptions(kueue: &Kueue, queue: &ClusterQueue, priority: i32) -> Vec<String> {
    let name = &queue.metadata.name;
    let rival = match queue.spec.preemption.within_cluster_queue {
        PreemptionPolicy::Never => None,
        PreemptionPolicy::LowerPriority => Some(format!("work of a priority above {priority}")),
        PreemptionPolicy::LowerOrNewerEqualPriority => {
            Some(format!("work above priority {priority}, or older work of the same,"))
        }
        PreemptionPolicy::Any => Some("other work".into()),
    };
    let mut causes = Vec::from_iter(rival.map(|rival| format!("{rival} finds no room in ClusterQueue {name}")));
    let reclaimers = preemption::reclaimers(&kueue.queues, name);
    if !reclaimers.is_empty() {
        let others = some_of(reclaimers, 3);
        causes.push(format!("ClusterQueue {name} is over its nominal quota when {others} wants quota back"));
    }
    causes
}

/// Imported work has no ProvisioningRequest, so none can fail, expire or be revoked until Kueue resets the check.
fn by_check(kueue: &Kueue, check: &str, workload: Option<&Workload>) -> String {
    let has_no_request =
        |workload: &Workload| workload.run.is_some() && workload.checks.unready().all(|name| name != check);
    match kueue.queues.checks.checker(check) {
        Checker::Provisioning(_) if workload.is_none_or(has_no_request) => {
            format!(
                "the {CONFIG_KIND} of admission check {check} is deleted and made again, and the request for nodes that follows fails"
            )
        }
        Checker::Provisioning(_) => {
            format!("the request for nodes of admission check {check} fails, or its capacity is revoked")
        }
        _ => format!("admission check {check} turns to Retry or Rejected"),
    }
}

/// Kueue leaves a pod outside the queues alone, until something hands it over with no Workload.
fn while_outside(kueue: &Kueue, Case { row, owners, .. }: &Case) -> Vec<[String; 2]> {
    let chain = row.pod.chain(owners);
    let label = format!("someone labels it {}=true and gives it a queue label", keys::MANAGED);
    let mut dangers = vec![[label, "Kueue deletes the pod, for want of a Workload,".into()]];
    if let Some((_, owner)) = kinds::adoptable(&chain) {
        let title = owner.reference.title(&row.pod.namespace);
        let fate = format!("Kueue suspends {title}, and so deletes all its pods,");
        dangers.push([format!("{title} gets the label {}", keys::QUEUE), fate.clone()]);
        let is_off = !kueue.settings.config.manage_jobs_without_queue_name;
        dangers.extend(is_off.then(|| ["manageJobsWithoutQueueName is turned on".into(), fate]));
    }
    dangers
}

pub fn all(kueue: &Kueue, case: &Case, queue: Option<&ClusterQueue>, workload: Option<&Workload>) -> Vec<[String; 2]> {
    if case.stance == Stance::Outside {
        return while_outside(kueue, case);
    }
    let Piece { shape: mut causes, fate, max_seconds } = piece(kueue, case);
    causes.push(format!("the label {} is set or changed", keys::MAX_SECONDS));
    causes.push("its Workload is deleted, or deactivated".into());
    causes.push("its LocalQueue or ClusterQueue is set to HoldAndDrain".into());
    causes.push("its ClusterQueue gains an admission check, and that fails".into());
    let placement = case.row.placement.as_deref().cloned().unwrap_or_default();
    if let Some(queue) = queue {
        causes.extend(preemptions(kueue, queue, placement.priority.as_ref().map_or(0, |priority| priority.value)));
        for check in queue.checks(|flavor| placement.lines.iter().any(|line| line.flavor == flavor)) {
            causes.push(by_check(kueue, check, workload));
        }
    }
    let is_by_host = placement.spot.as_ref().is_some_and(|spot| spot.written().0 == [HOSTNAME]);
    if is_by_host && case.row.gang.is_some() && kueue.settings.has(Behaviour::ReplacesNodes).maybe() {
        causes.push("the node of any of those pods fails and no other can take its place, or two of them fail".into());
    }
    if kueue.settings.waits_for_pods() {
        causes.push("a pod under its Workload stays unready for longer than waitForPodsReady allows".into());
    }
    causes.extend(match (workload.and_then(Workload::deadline), max_seconds) {
        (Some(deadline), _) => Some(format!("it still runs at {deadline}, when its maximum execution time is over")),
        (None, seconds) => seconds.map(|seconds| format!("it still runs {seconds} seconds after its admission")),
    });
    let mut dangers = Vec::from_iter(causes.into_iter().map(|cause| [cause, fate.clone()]));
    let excess = ["more join it than its Workload counts", "Kueue deletes the newest pods of a group"];
    dangers.extend(case.row.pod.group.as_ref().map(|_| excess.map(String::from)));
    let by_volcano =
        ["its shuffle action runs, or preempt or reclaim while the pod has no shield", "Volcano deletes the pod"];
    dangers.extend(case.row.pod.tie.map(|_| by_volcano.map(String::from)));
    dangers
}
