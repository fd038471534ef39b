//! `undo`: finds what imports left, from the cluster alone, and takes it out with the pods alive.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::stream;

use super::installed::Wishes;
use super::session::{
    Session, unrecorded, {self},
};
use super::{Exit, ending, new_run_id, probes};
use crate::cli::flags::{duration, spelt, switch};
use crate::cli::{
    UndoArgs, {self},
};
use crate::execute::{Executed, Executor, Task};
use crate::k8s::object::Bare;
use crate::k8s::owner::{Owner, Owners, is_built_in};
use crate::k8s::resource::Resource;
use crate::k8s::webhook::Mutators;
use crate::report::{Command, Report};
use crate::scheduler::protocol::Protocol;
use crate::scheduler::writer::{Found, Imported};
use crate::stop::Stop;
use crate::terminal;
use crate::text::count;
use crate::verdict::marks::LEAVING;
use crate::verdict::problem::{Code, Codes, Finding};
use crate::verdict::record::has_record;
use crate::verdict::row::{Outcome, Row};
use crate::verdict::sighting::Sighting;

const WAIT: Duration = Duration::from_secs(10);

/// One thing to take out, and the rows of its running pods. What has none is reported by its title.
struct Removal {
    title: String,
    rows: Vec<usize>,
}

struct Surveyed {
    session: Session,
    report: Report,
    removals: Vec<Removal>,
    protocols: Vec<Box<dyn Protocol>>,
    mutators: Mutators,
}

/// The owners that carry a record or a mark of ours. One that has lost its Workload can be found in no other way.
async fn marked_owners(session: &mut Session) -> Result<Vec<(Resource, Owner)>> {
    let mut marked = Vec::new();
    for kind in session.scheduler.whole_kinds() {
        let Some(reach) = session.source.reach_of(&kind.api_version, &kind.kind, true).await? else { continue };
        let mut keep = |resource: &Resource, raw: &str| {
            let Bare { metadata } = serde_json::from_str(raw)?;
            let is_ours = has_record(&metadata) || metadata.annotation(LEAVING).is_some();
            if is_ours && session.namespaces.contains(&metadata.namespace) {
                let blueprint = session.scheduler.blueprint(resource, raw)?;
                marked.push((resource.clone(), Owner::parse(&resource.api_version, raw, blueprint)?));
            }
            Ok(())
        };
        for kind in session.source.load(&[reach.optional()], &session.namespaces, &mut keep).await?.keys() {
            session.note(format!("{kind}s could not be listed, so one that has lost its Workload would be missed"));
        }
    }
    Ok(marked)
}

/// Refuses each undo whose patch a webhook would rewrite. A mere refusal is met later, and may only leave a label behind.
async fn rehearse(session: &Session, mutators: &Mutators, all: &mut [Imported]) -> Result<()> {
    let open = all.iter().enumerate().filter_map(|(at, imported)| Some((at, imported.protocol.as_ref().ok()?)));
    for (at, problem) in probes::try_exposed(session, mutators, open).await? {
        if problem.code == Code::WebhookRewrites {
            all[at].protocol = Err(problem);
        }
    }
    Ok(())
}

impl Surveyed {
    /// Gives each running pod a row, and keeps the way out if there is one.
    fn add(&mut self, imported: Imported, pods: &[Sighting], allowed: Codes) {
        let Imported { title, owner, protocol, .. } = imported;
        let first = self.report.rows.len();
        for (seen, placement) in imported.pods.iter().map(|&pod| &pods[pod]).zip(imported.placements) {
            if seen.finished() {
                continue;
            }
            let mut row = Row::of_sighting(seen, &Owners::default(), allowed);
            row.gang = row.gang.or(owner.clone());
            row.verdict.problems = Vec::from_iter(protocol.as_ref().err().cloned().map(Arc::new));
            self.report.rows.push(Row { progress: Outcome::Undoable, placement: placement.map(Arc::new), ..row });
        }
        let rows: Vec<usize> = (first..self.report.rows.len()).collect();
        match protocol {
            Ok(protocol) => {
                self.removals.push(Removal { title, rows });
                self.protocols.push(protocol);
            }
            Err(problem) if rows.is_empty() => self.report.findings.push(Finding { problem, object: Some(title) }),
            Err(_) => {}
        }
    }
}

async fn find(args: &UndoArgs, stop: &Stop) -> Result<Surveyed> {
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
    let marked = marked_owners(&mut session).await?;
    let is_followed = session.scheduler.reaches_up() || marked.iter().any(|(kind, _)| !is_built_in(&kind.api_version));
    let followed = Vec::from_iter(pods.iter().map(|seen| &seen.pod).filter(|_| is_followed));
    let owners = session.follow(&followed, &mut unrecorded).await?;
    let found = Found { namespaces: &session.namespaces, pods: &pods, owners: &owners, marked: &marked };

    let in_scope = |imported: &Imported| {
        let selected = scope.selector.is_none() || imported.pods.iter().any(|&pod| pods[pod].selected);
        selected && args.run.as_ref().is_none_or(|run| imported.runs.contains(run))
    };
    let mut all: Vec<Imported> = session.scheduler.imported(&found).into_iter().filter(in_scope).collect();
    let mutators = session.mutators().await?;
    rehearse(&session, &mutators, &mut all).await?;

    let report = ending::report(Command::Undo, &session, &args.gate);
    let mut surveyed = Surveyed { session, report, removals: Vec::new(), protocols: Vec::new(), mutators };
    for imported in all {
        surveyed.add(imported, &pods, args.gate.allowed());
    }
    Ok(surveyed)
}

fn end_with_nothing(mut report: Report, args: &UndoArgs) -> Result<Exit> {
    let which = args.run.as_ref().map_or("an import".into(), |run| format!("run {run}"));
    let why =
        if report.fails() { "mend the problems above".into() } else { format!("nothing in scope is from {which}") };
    report.closing = vec![format!("Nothing was written, with or without --yes: {why}.")];
    report.executed = args.consent.given() && !report.fails();
    ending::unwritten(&report, &args.gate)
}

fn question(pods: usize, removals: &[Removal]) -> String {
    let also = match removals.iter().filter(|removal| removal.rows.is_empty()).count() {
        0 => String::new(),
        leftovers => format!(", and remove {} of pods that have ended", count(leftovers, "leftover")),
    };
    format!("Take {} out of their queues{also}? They keep running.", count(pods, "pod"))
}

async fn execute(surveyed: &mut Surveyed, args: &UndoArgs) -> Result<Executed> {
    let Surveyed { session, report, removals, protocols, mutators } = surveyed;
    let (id, bar) = (new_run_id(), terminal::progress("Undoing", Some(report.summary().undoable)));
    let executor = Executor {
        cluster: session.cluster()?,
        workers: session.workers,
        lookout: session.lookout(&id, args.fence_timeout),
        mutators,
        pause: args.wait.unwrap_or(WAIT),
        stop: &session.stop,
        bar: &bar,
    };
    if let Some(protocol) = protocols.first() {
        executor.settle_doubt(&protocol.holder().namespace).await;
    }
    let tasks = protocols.drain(..).enumerate().map(|(unit, protocol)| Ok(Task::new(unit, protocol)));
    let executed = executor.run(stream::iter(tasks), |unit| removals[unit].rows.len()).await;
    bar.finish_and_clear();
    Ok(executed)
}

pub async fn run(args: &UndoArgs, stop: &Stop) -> Result<Exit> {
    let UndoArgs { scope, consent, gate, connection, .. } = args;
    let mut surveyed = ending::reading(Command::Undo, gate, stop, find(args, stop)).await?;
    if surveyed.removals.is_empty() && !surveyed.session.has_leftovers() {
        return end_with_nothing(surveyed.report, args);
    }
    let flags = scope.spelt() + &args.target.spelt() + &connection.spelt();
    let again = format!("{} undo", cli::program())
        + &spelt("--run", &args.run)
        + &flags
        + &gate.spelt()
        + &duration("--wait", args.wait)
        + &duration("--fence-timeout", args.fence_timeout)
        + &switch("--keep-going", consent.keep_going);
    let question = question(surveyed.report.summary().undoable, &surveyed.removals);
    if let Err(exit) = ending::consented(&mut surveyed.report, consent, gate, stop, &question, &again).await? {
        return Ok(exit);
    }

    let executed = execute(&mut surveyed, args).await?;
    let Surveyed { session, mut report, removals, .. } = surveyed;
    for (unit, ending) in &executed.endings {
        let Removal { title, rows } = &removals[*unit];
        ending::conclude(&mut report.rows, rows, ending);
        let problem = ending.problem.clone().filter(|problem| rows.is_empty() && !gate.allowed().has(problem.code));
        report.findings.extend(problem.map(|problem| Finding { problem, object: Some(title.clone()) }));
    }
    probes::explain_refusals(session.cluster()?, &*session.scheduler, &mut report.rows).await;
    report.run = args.run.clone();
    let place = if args.run.is_some() && scope.namespaces.is_empty() && !scope.all_namespaces { " -A" } else { "" };
    ending::written(report, &executed, gate, stop, vec![format!("Next: {} status{place}{flags}", cli::program())])
}
