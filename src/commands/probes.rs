//! Tries, as dry runs, one unit of each kind in each namespace, and lays what is refused on all its like.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};

use super::session::Session;
use crate::cluster::Cluster;
use crate::execute::probe::{Depth, Probed, probe};
use crate::model::problem::{Code, Problem};
use crate::model::row::{Gang, Row, Unit};
use crate::model::text::some_of;
use crate::report::{Command, Report};
use crate::resolve::Policy;
use crate::target::{Run, Target};

/// A refusal that this many units in a row meet is taken to hold for all their like.
const MOST_TRIED: usize = 3;

/// A webhook may refuse a Job and not a pod, or a new queue label and no other.
fn kind(unit: &Unit, rows: &[Row]) -> (bool, bool) {
    (
        unit.whole.as_ref().is_some_and(|whole| matches!(*whole.gang, Gang::Job(_))),
        unit.rows.iter().any(|&row| rows[row].needs_queue_label),
    )
}

pub async fn run(session: &Session, policy: &Policy, units: &[Unit], report: &mut Report, depth: Depth) {
    let Some(cluster) = session.source.cluster() else {
        report.not_checked.insert("rights and webhooks, which only a cluster can be asked about".into());
        return;
    };
    let (target, rows) = (&session.target, &report.rows);
    let mut alike = BTreeMap::<&str, BTreeMap<_, Vec<&Unit>>>::new();
    for unit in units.iter().filter(|unit| unit.importable(rows)) {
        alike.entry(&rows[unit.rows[0]].namespace).or_default().entry(kind(unit, rows)).or_default().push(unit);
    }
    let recheck = |pod: &_, raw: &_, row: &_| policy.recheck(target, pod, raw, row);
    let run = Run { id: "dry-run", recheck: &recheck };
    // A right, or the target's own webhook, is the same for all. Anything else may lie with the one unit that was tried.
    let is_general = |problem: &Problem| problem.code == Code::CannotWrite || target.explain(problem, "").is_some();
    let pods = |units: &[&Unit]| units.iter().flat_map(|unit| unit.rows.clone()).collect::<Vec<_>>();
    let in_namespace = async |kinds: BTreeMap<_, Vec<&'_ Unit>>| {
        let (mut refused, mut depth) = (Vec::new(), depth);
        for units in kinds.values() {
            for (tried, unit) in (1..=MOST_TRIED).zip(units) {
                let Some(Probed { subject, holder }) = probe(cluster, &*target.import(run, unit, rows).0, depth).await
                else {
                    continue;
                };
                if tried < MOST_TRIED && subject.iter().chain(&holder).any(|problem| !is_general(problem)) {
                    refused.extend(subject.into_iter().chain(holder).map(|problem| (problem, unit.rows.clone())));
                    continue;
                }
                refused.extend(subject.map(|problem| (problem, pods(units))));
                refused.extend(holder.map(|problem| (problem, kinds.values().flat_map(|units| pods(units)).collect())));
                depth = Depth::Subject;
                break;
            }
        }
        refused
    };
    let refused: Vec<(Problem, Vec<usize>)> =
        stream::iter(alike.into_values()).map(|kinds| in_namespace(kinds)).buffered(session.workers).concat().await;

    // A check has to work with the right to read alone.
    let (untested, refused): (Vec<_>, Vec<_>) = refused
        .into_iter()
        .partition(|(problem, _)| report.command == Command::Check && problem.code != Code::WebhookRefuses);
    for (code, why) in
        [(Code::CannotWrite, "this user may not write there"), (Code::WriteFailed, "their dry runs failed")]
    {
        let mut namespaces: Vec<&str> = untested
            .iter()
            .filter(|(problem, _)| problem.code == code)
            .map(|(_, pods)| &*rows[pods[0]].namespace)
            .collect();
        namespaces.dedup();
        let first = untested.iter().map(|(problem, _)| problem).find(|problem| problem.code == code);
        let note = |first: &Problem| {
            format!(
                "whether the writes would be accepted in {}, as {why} ({code}: {})",
                some_of(&namespaces, 3),
                first.message
            )
        };
        report.not_checked.extend(first.map(note));
    }
    for (problem, pods) in refused {
        let problem = Arc::new(problem);
        pods.into_iter().for_each(|pod| report.rows[pod].insist(problem.clone()));
    }
    explain_refusals(cluster, target, &mut report.rows).await;
}

/// Puts refusals by the target's own webhooks in its terms, with remedies that name the user.
pub async fn explain_refusals(cluster: &Cluster, target: &Target, rows: &mut [Row]) {
    let unexplained = |problem: &Arc<Problem>| problem.code == Code::WebhookRefuses && problem.remedies.is_empty();
    if !rows.iter().flat_map(|row| &row.problems).any(unexplained) {
        return;
    }
    let user = cluster.user().await.unwrap_or("YOUR-USER-NAME".into());
    let mut explained = HashMap::new();
    for row in rows {
        for problem in std::mem::take(&mut row.problems) {
            let explain = || {
                unexplained(&problem)
                    .then(|| target.explain(&problem, &user))
                    .flatten()
                    .map_or(problem.clone(), Arc::new)
            };
            row.insist(explained.entry(problem.clone()).or_insert_with(explain).clone());
        }
    }
}
