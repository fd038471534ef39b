//! Which of Kueue's webhooks would refuse some work's writes, and so which exemption it needs.
//!
//! This is told from the kinds that get a queue's name, and not from dry runs alone. Those take the right to write, stop at the
//! first refusal, and show nothing of a webhook that an undo will meet.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};

use crate::handover::proposal::State;
use crate::k8s::webhook::VALIDATING;
use crate::kueue::Kueue;
use crate::kueue::install::parts::POD_GUARD;
use crate::kueue::install::remedies::{refusing_guard, through_operator};
use crate::kueue::install::settings::Settings;
use crate::kueue::owners::kinds;
use crate::kueue::owners::serving::kinds as serving;
use crate::scheduler::exemption::{Exemption, Work};
use crate::scheduler::need::is_forbidden;
use crate::verdict::row::Outcome;

/// The webhooks that guard the queue's name on work of this kind, which is empty for a lone pod. A webhook is registered
/// whether or not its integration is on, but refuses nothing while that is off.
fn guards_of(kind: &str, settings: &Settings) -> Vec<String> {
    let may_run = |integration: &str| !settings.config_known() || settings.config.runs(integration);
    if let Some(owner) = kinds::ALL.iter().find(|owner| owner.resource().kind == kind) {
        return Vec::from_iter(may_run(&owner.integration()).then(|| owner.webhook()));
    }
    let mut with_pods = ["pod", "deployment"].into_iter().chain(serving::ALL.iter().map(|owner| owner.integration()));
    let mut guards = Vec::from_iter(with_pods.any(may_run).then(|| POD_GUARD.into()));
    if let Some(owner) = serving::ALL.iter().find(|owner| owner.resource().kind == kind) {
        let labelled = [*owner].into_iter().chain(owner.made_of());
        guards.extend(labelled.filter(|owner| may_run(owner.integration())).map(|owner| owner.webhook()));
    }
    guards
}

/// The kinds of work that get a queue's name. If nothing is left to do, those that an undo would take it from.
fn labelled_kinds(Work { rows, units, hand_overs }: Work) -> BTreeSet<String> {
    let due = Vec::from_iter(hand_overs.iter().filter(|proposal| proposal.progress == State::Planned));
    if units.is_empty() && due.is_empty() {
        let imported = rows.iter().filter(|row| row.progress == Outcome::AlreadyImported);
        return imported.map(|row| row.gang.as_ref().map(|gang| gang.kind.clone()).unwrap_or_default()).collect();
    }
    let units = units.iter().filter(|unit| unit.adds_queue_label);
    let of_units = units.map(|unit| unit.whole.as_ref().map(|whole| whole.gang.kind.clone()).unwrap_or_default());
    // A queue's name in a template is not guarded.
    let whole = due.iter().filter(|proposal| proposal.hand_over.is_whole() && proposal.state() != State::Skipped);
    of_units.chain(whole.map(|proposal| proposal.hand_over.key.resource.kind.clone())).collect()
}

pub fn exemption(kueue: &Kueue, user: &str, work: Work) -> Result<Exemption> {
    let (settings, install) = (&kueue.settings, &kueue.settings.install);
    ensure!(
        !is_forbidden(&kueue.gaps, VALIDATING),
        "Kueue's webhooks could not be read; get the right to list validatingwebhookconfigurations, or have an administrator run this with --for-user"
    );
    let mut needed: BTreeSet<String> = labelled_kinds(work).iter().flat_map(|kind| guards_of(kind, settings)).collect();
    // The controller may still run with an older configuration than the one that was read.
    let verdicts = work.rows.iter().map(|row| &row.verdict).chain(work.hand_overs.iter().map(|owner| &owner.verdict));
    needed.extend(verdicts.flat_map(|verdict| &verdict.problems).filter_map(|problem| refusing_guard(problem)));

    let add = install.exempting(user, &needed);
    if let Some(operator) = install.operator().filter(|_| !add.is_empty()) {
        let problem = through_operator(operator, &needed, String::new());
        bail!("{}:\n{}", problem.hint, problem.remedies.join("\n"));
    }
    Ok(Exemption { add, remove: install.unexempting(user, &needed) })
}
