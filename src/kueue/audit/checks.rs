//! What the admission checks of a queue would do to work that already runs in it.
//!
//! Kueue adds each check of the queue to every Workload that lacks it, as Pending, and the check's controller then acts
//! as it would for new work. That is so whether or not the Workload was imported.

use crate::kueue::Kueue;
use crate::kueue::queues::checks::{CONFIG_KIND, Checker};
use crate::kueue::workload::Workload;
use crate::kueue::workload::checks::CheckState;
use crate::scheduler::need::is_forbidden;
use crate::verdict::Verdict;
use crate::verdict::problem::Code;
use crate::verdict::totals::undo_and_import;

const UNSEEN: &str =
    "some AdmissionChecks or their configs could not be read, so what they do to running work is unknown";

pub fn flag(kueue: &Kueue, workload: &Workload, verdict: &mut Verdict) {
    let queue = workload.cluster_queue.as_ref().and_then(|name| kueue.queues.cluster.get(name));
    // Under concurrent admission, the checks are on other Workloads than the one that work runs under.
    let Some(queue) = queue.filter(|queue| workload.sound() && queue.spec.concurrent_admission_policy.is_none()) else {
        return;
    };
    let lines = workload.sets.iter().flat_map(|set| set.lines.iter());
    for name in queue.checks(|flavor| lines.clone().any(|line| line.flavor == flavor)) {
        let (checker, state) = (kueue.queues.checks.checker(name), workload.checks.of(name));
        let title = format!("admission check {name} of ClusterQueue {}", queue.metadata.name);
        let take_out = "take the check out of the queue until this work has ended";
        let is_ready = state == Some(CheckState::Ready);
        let danger = match checker {
            Checker::MultiKueue if is_ready && workload.run.is_none() => continue,
            Checker::MultiKueue => {
                let message = format!("by {title}, MultiKueue would evict the pod or start a copy in another cluster");
                verdict.insist(Code::AdmissionChecks.problem(message, take_out));
                continue;
            }
            // A snapshot from an earlier release has neither the AdmissionChecks nor their states.
            Checker::Unseen if is_ready || state.is_none() => {
                verdict.caveats.push(UNSEEN);
                continue;
            }
            _ if state.is_none() && lines.clone().next().is_none() => {
                verdict.caveats.push("releases differ on whether admission checks apply to work with no flavor");
                continue;
            }
            Checker::Unconfigured if !is_forbidden(&kueue.gaps, CONFIG_KIND) => {
                let message = format!(
                    "{title} has no {CONFIG_KIND}; once it has one again, Kueue asks for nodes for the running pod"
                );
                verdict.flag(Code::AdmissionChecks.waivable(
                    message,
                    format!("keep its config; with -f, add that to the files; if it is gone, {take_out}"),
                ));
                continue;
            }
            Checker::Unconfigured if is_ready => {
                verdict.caveats.push(UNSEEN);
                continue;
            }
            _ if is_ready => continue,
            Checker::Provisioning(config) if !config.may_provision(queue, lines.clone()) => continue,
            Checker::Provisioning(_) | Checker::Unconfigured => {
                "Kueue asks for nodes that it does not need, and evicts it if that fails"
            }
            Checker::Other(_) | Checker::Unseen => "the check's controller may yet have it evicted",
        };
        let hint = match workload.run {
            Some(_) => format!("{take_out}; or {}", undo_and_import(&workload.namespace)),
            None => take_out.into(),
        };
        verdict
            .flag(Code::AdmissionChecks.waivable(format!("the pod runs, but has not passed {title}: {danger}"), hint));
    }
}
