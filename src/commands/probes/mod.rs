//! Dry runs, which find what would go wrong with a write before any is made.

mod samples;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, stream};

use self::samples::Sampler;
use super::next_pods;
use super::session::Session;
use crate::cluster::Cluster;
use crate::execute::probe::{Depth, rehearse_all};
use crate::k8s::webhook::Mutators;
use crate::policy::Policy;
use crate::report::{Command, Report};
use crate::scheduler::protocol::Protocol;
use crate::scheduler::writer::{Run, Writer};
use crate::terminal;
use crate::text::{count, some_of};
use crate::verdict::Verdict;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::unit::Unit;

/// A problem that a dry run met, and the rows that it holds for.
type Refused = (Problem, Vec<usize>);

/// Tries every patch of each unit that a mutating webhook or policy may see. Gives what each one met, by its place in `protocols`.
pub async fn try_exposed<'a, P: AsRef<dyn Protocol + 'a>>(
    session: &Session,
    mutators: &Mutators,
    protocols: impl Iterator<Item = (usize, P)>,
) -> Result<Vec<(usize, Problem)>> {
    let (cluster, bar) = (session.cluster()?, terminal::progress("Trying", None));
    let exposed = protocols.filter(|(_, protocol)| mutators.may_see(&protocol.as_ref().subjects().place()));
    let rehearse = async |(unit, protocol): (usize, P)| {
        let met = rehearse_all(cluster, protocol.as_ref()).await.err();
        bar.inc(1);
        Vec::from_iter(met.map(|problem| (unit, problem)))
    };
    Ok(stream::iter(exposed).map(rehearse).buffered(session.workers).concat().await)
}

/// Puts what was refused on the report. A check has to work with the right to read alone, so it only notes what it could not try.
fn lay_on(report: &mut Report, refused: Vec<Refused>) {
    let mut untested = BTreeMap::<Code, (String, BTreeSet<Arc<str>>)>::new();
    for (problem, pods) in refused {
        if report.command == Command::Check && matches!(problem.code, Code::CannotWrite | Code::WriteFailed) {
            let (_, namespaces) = untested.entry(problem.code).or_insert((problem.message, BTreeSet::new()));
            namespaces.insert(report.rows[pods[0]].pod.namespace.clone());
            continue;
        }
        let problem = Arc::new(problem);
        for pod in pods {
            report.rows[pod].verdict.insist(problem.clone());
        }
    }
    for (code, (message, namespaces)) in untested {
        let why = if code == Code::CannotWrite { "this user may not write there" } else { "their dry runs failed" };
        let place = some_of(namespaces, 3);
        report
            .not_checked
            .insert(format!("whether the writes would be accepted in {place}, as {why} ({code}: {message})"));
    }
}

/// Tries an import's writes, and returns who may rewrite its patches.
pub async fn run(
    session: &Session,
    policy: &Policy,
    units: &[Unit],
    report: &mut Report,
    depth: Depth,
) -> Result<Mutators> {
    let Some(cluster) = session.source.cluster() else {
        report.not_checked.insert("rights and webhooks, which only a cluster can be asked about".into());
        return Ok(Mutators::default());
    };
    let (scheduler, rows) = (&*session.scheduler, &report.rows);
    let recheck = |pod: &_, raw: &_, fingerprint| policy.recheck(scheduler, pod, raw, fingerprint);
    let run = Run { id: "dry-run", recheck: &recheck };
    let sampler = Sampler { session, cluster, run, rows, depth };
    let ((mut refused, spared), mutators) = tokio::try_join!(sampler.try_all(units), session.mutators())?;

    let settled: BTreeSet<usize> = refused.iter().flat_map(|(_, pods)| pods).copied().collect();
    let open = units.iter().enumerate().filter(|(_, unit)| !settled.contains(&unit.first_row()));
    let protocols = open.filter(|_| !mutators.are_none()).map(|(at, unit)| (at, scheduler.import(run, unit, rows).0));
    let exposed = try_exposed(session, &mutators, protocols).await?;
    refused.extend(exposed.into_iter().map(|(unit, problem)| (problem, units[unit].rows())));

    lay_on(report, refused);
    if spared > 0 {
        report.not_checked.insert(format!(
            "dry runs in {}, which no right, webhook, policy or quota sets apart from one that passed; `import` tries each",
            count(spared, "namespace")
        ));
    }
    next_pods::rehearse(session, report).await?;
    explain_refusals(cluster, scheduler, report).await;
    Ok(mutators)
}

/// Puts refusals by the scheduler's own webhooks in its terms, with remedies that name the user.
pub async fn explain_refusals(cluster: &Cluster, scheduler: &dyn Writer, report: &mut Report) {
    let of_owners = report.hand_overs.iter_mut().map(|proposal| &mut proposal.verdict);
    let verdicts: Vec<&mut Verdict> = report.rows.iter_mut().map(|row| &mut row.verdict).chain(of_owners).collect();
    let unexplained = |problem: &Arc<Problem>| problem.code == Code::WebhookRefuses && problem.remedies.is_empty();
    if !verdicts.iter().flat_map(|verdict| &verdict.problems).any(unexplained) {
        return;
    }
    let user = cluster.user().await.unwrap_or("YOUR-USER-NAME".into());
    let mut explained = HashMap::new();
    for verdict in verdicts {
        for problem in std::mem::take(&mut verdict.problems) {
            let explain = || {
                unexplained(&problem)
                    .then(|| scheduler.explain(&problem, &user))
                    .flatten()
                    .map_or(problem.clone(), Arc::new)
            };
            verdict.insist(explained.entry(problem.clone()).or_insert_with(explain).clone());
        }
    }
}
