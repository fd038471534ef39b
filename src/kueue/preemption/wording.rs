//! What the user is told of each risk.

use super::exposure::Claim;
use super::forecast::{Forecast, Risk};
use super::tree::At;
use crate::k8s::quantity::spell;
use crate::kueue::workload::Workload;
use crate::text::{shell, some_of};
use crate::verdict::problem::{Code, Problem};

pub const PARTIAL: &str = "too much work waits to follow all of it, so it may preempt more pods than are named";
pub const MAY_BORROW: &str = "work that comes later could make some queues borrow, and a reclaim then takes their lowest priority first; a borrowingLimit of 0 rules that out";
/// Whether the pods are in their queue, or about to be put there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tense {
    Running,
    Importing,
}

/// "ClusterQueue b of Cohort c", where that is the lowest cohort that it shares with `queue`.
fn rival(forecast: &Forecast, queue: At, rival: At) -> String {
    let tree = forecast.now.usage.tree;
    let name = tree.nodes[rival].name;
    tree.common_cohort(queue, rival)
        .map_or(format!("ClusterQueue {name}"), |cohort| format!("ClusterQueue {name} of Cohort {cohort}"))
}

fn waiting<'t>(forecast: &Forecast<'t>, queue: At, to: usize) -> (&'t Workload, String) {
    let tree = forecast.now.usage.tree;
    let work = &forecast.waiting[&tree.nodes[queue].root][to];
    let Workload { namespace, name, .. } = work.workload;
    let place = rival(forecast, queue, work.queue) + if work.is_held { " (on hold for now)" } else { "" };
    (work.workload, format!("Workload {namespace}/{name}, which waits in {place} with priority {},", work.priority))
}

/// Work that holds no quota has no running pod, so deactivating it stops nothing. An elastic job is the exception.
fn make_room(code: Code, message: String, workload: &Workload) -> Problem {
    if workload.rank.is_slice {
        return code
            .waivable(message, "raise the quota until that Workload fits; its job is elastic, and runs already");
    }
    let hint = "raise the quota until that Workload fits, or deactivate it while it still waits";
    code.waivable(message, hint).with_remedies(hold_back(workload))
}

/// Files may not tell its version, and then there is no safe line to paste.
fn hold_back(workload: &Workload) -> Option<String> {
    let (namespace, name) = (shell(&workload.namespace), shell(&workload.name));
    // The test keeps it from hitting a Workload that has been admitted since.
    let patch = format!(
        r#"[{{"op":"test","path":"/metadata/resourceVersion","value":{}}},{{"op":"add","path":"/spec/active","value":false}}]"#,
        serde_json::Value::from(&*workload.rank.version)
    );
    let line = format!("kubectl patch workloads.kueue.x-k8s.io -n {namespace} {name} --type json -p {}", shell(&patch));
    (!workload.rank.version.is_empty()).then_some(line)
}

/// "gpu on flavor a100", and the quota at which the queue would not borrow it.
fn borrowed(forecast: &Forecast, queue: At, claim: Claim) -> (String, String) {
    let usage = &forecast.now.usage;
    let (flavor, resource) = usage.tree.slots[claim.slot];
    let used = i64::try_from(usage.used(queue, claim.slot)).unwrap_or(i64::MAX);
    (format!("{resource} on flavor {flavor}"), spell(resource, used))
}

pub fn problem(forecast: &Forecast, queue: At, risk: Risk, tense: Tense) -> Problem {
    let name = forecast.now.usage.tree.nodes[queue].name;
    match risk {
        Risk::Priority => Code::PreemptibleByPriority.waivable(
            format!(
                "ClusterQueue {name} deletes pods to make room for higher priority, whatever their PodDisruptionBudget"
            ),
            "set its preemption.withinClusterQueue to Never",
        ),
        Risk::Reclaim(claim) => {
            let ((what, used), rival) = (borrowed(forecast, queue, claim), rival(forecast, queue, claim.by));
            let (code, is) = match tense {
                Tense::Running => (Code::PreemptibleByCohort, "is"),
                Tense::Importing => (Code::Preemptible, "would be"),
            };
            code.waivable(
                format!("ClusterQueue {name} {is} borrowing {what}, and {rival} can delete its pods to reclaim that"),
                format!("raise that nominalQuota to at least {used}"),
            )
        }
        Risk::LaterReclaim(claim) => {
            let ((what, _), rival) = (borrowed(forecast, queue, claim), rival(forecast, queue, claim.by));
            Code::PreemptibleOnceBorrowing.waivable(
                format!("once the work that waits is admitted, {rival} can delete pods of ClusterQueue {name} to reclaim {what}"),
                format!("give ClusterQueue {name} the nominalQuota for all that runs, and a borrowingLimit of 0"),
            )
        }
        Risk::Waiting { to, is_certain } => {
            let (workload, who) = waiting(forecast, queue, to);
            let verb = if is_certain { "would" } else { "may lead Kueue to" };
            let message = format!("{who} {verb} preempt these pods of ClusterQueue {name}");
            make_room(Code::WouldBePreempted, message, workload)
        }
    }
}

/// Work as its user knows it: by its Job or its pod, or else by its Workload.
fn title(workload: &Workload) -> String {
    match &workload.owners[..] {
        [owner] => owner.title(&workload.namespace),
        _ => format!("Workload {}/{}", workload.namespace, workload.name),
    }
}

/// For the pods whose import would bring this risk on `others`, which are admitted in `queue`.
pub fn brought_on(forecast: &Forecast, queue: At, risk: Risk, others: &[&Workload]) -> Option<Problem> {
    let name = forecast.now.usage.tree.nodes[queue].name;
    let others = some_of(others.iter().map(|workload| title(workload)), 10);
    match risk {
        Risk::Priority => None,
        Risk::Reclaim(claim) | Risk::LaterReclaim(claim) => {
            let ((what, used), rival) = (borrowed(forecast, queue, claim), rival(forecast, queue, claim.by));
            let hint = match risk {
                Risk::Reclaim(_) => format!("raise that nominalQuota of ClusterQueue {name} to at least {used}"),
                _ => format!("give ClusterQueue {name} the nominalQuota for all that runs, and a borrowingLimit of 0"),
            };
            let message = format!(
                "with these pods counted, {rival} could reclaim {what} from work that runs in ClusterQueue {name}: {others}"
            );
            Some(Code::ExposesOthers.waivable(message, hint))
        }
        Risk::Waiting { to, is_certain } => {
            let ((workload, who), verb) =
                (waiting(forecast, queue, to), if is_certain { "would" } else { "may lead Kueue to" });
            let message = format!(
                "with these pods counted, {who} {verb} preempt work that runs in ClusterQueue {name}: {others}"
            );
            Some(make_room(Code::WouldPreemptOthers, message, workload))
        }
    }
}
