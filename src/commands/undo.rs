//! `undo`: finds what imports left, from the cluster alone, and takes it out with the pods alive.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::stream;

use super::import::conclude;
use super::installed::Wishes;
use super::session::{
    Session, unrecorded, {self},
};
use super::{Exit, ending, new_run_id, probes};
use crate::cli::flags::{duration, spelt, switch};
use crate::cli::{
    UndoArgs, {self},
};
use crate::execute::{Executor, Task};
use crate::k8s::owner::Owner;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::k8s::webhook::Mutators;
use crate::report::{Command, Report};
use crate::scheduler::need::Reach;
use crate::scheduler::protocol::Protocol;
use crate::scheduler::writer::Imported;
use crate::stop::Stop;
use crate::terminal;
use crate::text::count;
use crate::verdict::marks::LEAVING;
use crate::verdict::problem::{Code, Finding};
use crate::verdict::record::has_record;
use crate::verdict::row::{Outcome, Row};

const WAIT: Duration = Duration::from_secs(10);

/// One thing to take out, and the rows of its running pods. What has none is reported by its title.
struct Unit {
    title: String,
    rows: Vec<usize>,
}

struct Found {
    session: Session,
    report: Report,
    units: Vec<Unit>,
    protocols: Vec<Box<dyn Protocol>>,
    mutators: Mutators,
}

async fn marked_jobs(session: &Session) -> Result<(Vec<Owner>, bool)> {
    let kinds = session.scheduler.recorded_kinds();
    let needs: Vec<_> = kinds.into_iter().map(|kind| Reach::Scope(Query::all(kind)).optional()).collect();
    let mut jobs = Vec::new();
    let mut keep = |_: &Resource, raw: &str| {
        let job: Owner = serde_json::from_str(raw)?;
        let is_ours = has_record(&job.metadata) || job.metadata.annotation(LEAVING).is_some();
        if is_ours && session.namespaces.contains(&job.metadata.namespace) {
            jobs.push(job);
        }
        Ok(())
    };
    let all_read = session.source.load(&needs, &session.namespaces, &mut keep).await?.is_empty();
    Ok((jobs, all_read))
}

async fn find(args: &UndoArgs, stop: &Stop) -> Result<Found> {
    let mut scope = args.scope.clone();
    // A run's ID is scope enough: whoever has it need not remember its namespaces.
    scope.all_namespaces |= args.run.is_some() && scope.namespaces.is_empty();
    let wishes = Wishes {
        target: args.target.clone(),
        for_kueue: args
            .wait
            .map(|_| "--wait")
            .into_iter()
            .chain(args.fence_timeout.map(|_| "--fence-timeout"))
            .collect(),
        ..Wishes::default()
    };
    let source = session::open(&args.connection, &[]).await?;
    let mut session = Session::start(source, &args.connection, &scope, &wishes, stop, &mut unrecorded).await?;
    let pods = session.census(&scope).await?;
    let (jobs, all_read) = marked_jobs(&session).await?;
    let mut report = ending::report(Command::Undo, &session, &args.gate);
    report.not_checked.extend(
        (!all_read).then(|| "Jobs could not be listed, so one that has lost its Workload would be missed".into()),
    );

    let in_scope = |imported: &Imported| {
        let selected = scope.selector.is_none() || imported.pods.iter().any(|&pod| pods[pod].selected);
        selected && args.run.as_ref().is_none_or(|run| imported.runs.contains(run))
    };
    let mut all: Vec<Imported> =
        session.scheduler.imported(&pods, &jobs, &session.namespaces).into_iter().filter(in_scope).collect();
    let mutators = session.mutators().await?;
    let open = all.iter().enumerate().filter(|(_, imported)| imported.refusal.is_none());
    for (at, problem) in
        probes::try_exposed(&session, &mutators, open.map(|(at, imported)| (at, &imported.protocol))).await?
    {
        // A refusal is met when the write is made, and may only leave a label behind.
        all[at].refusal = Some(problem).filter(|problem| problem.code == Code::WebhookRewrites);
    }
    let (mut units, mut protocols) = (Vec::new(), Vec::new());
    for imported in all {
        let first = report.rows.len();
        for (seen, placement) in
            imported.pods.iter().map(|&pod| &pods[pod]).zip(imported.placements).filter(|(seen, _)| !seen.finished())
        {
            let (problems, allowed) = (Vec::from_iter(imported.refusal.clone().map(Arc::new)), args.gate.allowed());
            report.rows.push(Row {
                state: Outcome::Undoable,
                placement: placement.map(Arc::new),
                problems,
                allowed,
                ..seen.row.clone()
            });
        }
        let rows: Vec<usize> = (first..report.rows.len()).collect();
        match imported.refusal {
            Some(problem) => {
                report.findings.extend(rows.is_empty().then_some(Finding { problem, object: Some(imported.title) }))
            }
            None => {
                units.push(Unit { title: imported.title, rows });
                protocols.push(imported.protocol);
            }
        }
    }
    Ok(Found { session, report, units, protocols, mutators })
}

pub async fn run(args: &UndoArgs, stop: &Stop) -> Result<Exit> {
    let UndoArgs { scope, consent, gate, connection, .. } = args;
    let Found { session, mut report, units, protocols, mutators } =
        ending::reading(Command::Undo, gate, stop, find(args, stop)).await?;
    let flags = scope.spelt() + &args.target.spelt() + &connection.spelt();
    if units.is_empty() && !session.has_leftovers() {
        let which = args.run.as_ref().map_or("an import".into(), |run| format!("run {run}"));
        let why =
            if report.fails() { "mend the problems above".into() } else { format!("nothing in scope is from {which}") };
        report.closing = vec![format!("Nothing was written, with or without --yes: {why}.")];
        report.executed = consent.given() && !report.fails();
        return ending::unwritten(&report, gate);
    }
    let leftovers = units.iter().filter(|unit| unit.rows.is_empty()).count();
    let also = if leftovers > 0 {
        format!(", and remove {} of pods that have ended", count(leftovers, "leftover"))
    } else {
        String::new()
    };
    let question =
        format!("Take {} out of their queues{also}? They keep running.", count(report.summary().undoable, "pod"));
    let again = format!("{} undo", cli::program())
        + &spelt("--run", &args.run)
        + &flags
        + &gate.spelt()
        + &duration("--wait", args.wait)
        + &duration("--fence-timeout", args.fence_timeout)
        + &switch("--keep-going", consent.keep_going);
    if let Err(exit) = ending::consented(&mut report, consent, gate, stop, &question, &again).await? {
        return Ok(exit);
    }

    let bar = terminal::progress("Undoing", Some(report.summary().undoable));
    let id = new_run_id();
    let executor = Executor {
        cluster: session.cluster()?,
        workers: session.workers,
        lookout: session.lookout(&id, args.fence_timeout),
        mutators: &mutators,
        pause: args.wait.unwrap_or(WAIT),
        stop,
        bar: &bar,
    };
    if let Some(protocol) = protocols.first() {
        executor.settle_doubt(&protocol.holder().namespace).await;
    }
    let tasks = protocols.into_iter().enumerate().map(|(unit, protocol)| Ok(Task::new(unit, protocol)));
    let executed = executor.run(stream::iter(tasks), |unit| units[unit].rows.len()).await;
    bar.finish_and_clear();
    for (Unit { title, rows }, ending) in executed.endings.iter().map(|(unit, ending)| (&units[*unit], ending)) {
        conclude(&mut report.rows, rows, ending);
        let problem = ending.problem.clone().filter(|problem| rows.is_empty() && !gate.allowed().has(problem.code));
        report.findings.extend(problem.map(|problem| Finding { problem, object: Some(title.clone()) }));
    }
    probes::explain_refusals(session.cluster()?, &*session.scheduler, &mut report.rows).await;
    report.run = args.run.clone();
    let place = if args.run.is_some() && scope.namespaces.is_empty() && !scope.all_namespaces { " -A" } else { "" };
    ending::written(report, &executed, gate, stop, vec![format!("Next: {} status{place}{flags}", cli::program())])
}
