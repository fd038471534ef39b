//! `undo`: takes hand-overs back, then takes the pods out of their queues, alive, and last removes the owners' records.

pub mod find;
mod left;

use std::time::Duration;

use anyhow::Result;
use futures::stream;

use self::find::{Removal, Surveyed, find};
use super::{Exit, ending, moves, new_run_id, next_pods, probes};
use crate::cli::flags::{duration, spelt, switch};
use crate::cli::{self, UndoArgs};
use crate::execute::{Executed, Executor, Task};
use crate::handover::Goal;
use crate::handover::proposal::State;
use crate::report::Command;
use crate::stop::Stop;
use crate::terminal;
use crate::text::count;
use crate::verdict::problem::Finding;
use crate::verdict::row::Outcome;

const WAIT: Duration = Duration::from_secs(10);

fn question(Surveyed { report, removals, .. }: &Surveyed) -> String {
    let leftovers = match removals.iter().filter(|removal| removal.rows.is_empty()).count() {
        0 => String::new(),
        leftovers => format!(", and remove {} of pods that have ended", count(leftovers, "leftover")),
    };
    let owners = match report.due_hand_overs() {
        0 => String::new(),
        owners => format!(", and take back {}", count(owners, "hand-over")),
    };
    format!(
        "Take {} out of their queues{leftovers}{owners}? They keep running.",
        count(report.summary().undoable, "pod")
    )
}

/// Until an owner is taken back it may make more pods, and Kueue changes those that it has. So all is then read again.
async fn take_back(surveyed: &mut Surveyed, args: &UndoArgs, id: &str) -> Result<Executed> {
    let mut executed = Executed::default();
    if surveyed.report.due_hand_overs() == 0 {
        return Ok(executed);
    }
    let Surveyed { session, report, .. } = surveyed;
    next_pods::perform(session, report, id, args.fence_timeout, &mut executed).await?;
    if executed.cut_short.is_none() {
        match session.stop.or(find(args, Some(&report.hand_overs), &session.stop)).await {
            Ok(again) => *surveyed = again,
            Err(error) => executed.cut_short = Some(error),
        }
    }
    Ok(executed)
}

pub async fn take_out(surveyed: &mut Surveyed, args: &UndoArgs, id: &str) -> Result<Executed> {
    let Surveyed { session, report, removals, protocols, mutators, .. } = surveyed;
    let bar = terminal::progress(
        if report.command == Command::Undo { "Undoing" } else { "Releasing" },
        Some(report.summary().undoable),
    );
    let executor = Executor {
        cluster: session.cluster()?,
        workers: session.workers,
        lookout: session.lookout(id, args.fence_timeout),
        mutators,
        pause: args.wait.unwrap_or(WAIT),
        stop: &session.stop,
        bar: &bar,
    };
    if let Some(protocol) = protocols.first() {
        executor.settle_doubt(&protocol.holder().namespace).await;
    }
    // A move that was cut short is given up first, or a repair would finish it after all.
    let mover = session.scheduler.mover();
    let bridges = protocols.iter().enumerate().filter_map(|(unit, way)| Some((unit, mover?.abandon(way.holder())?)));
    let bridges = Vec::from_iter(bridges.map(|(unit, protocol)| Ok(Task::new(unit, protocol))));
    let mut executed =
        if bridges.is_empty() { Executed::default() } else { executor.run(stream::iter(bridges), |_| 0).await };
    executed.endings.retain(|(_, ending)| ending.outcome == Outcome::Failed);
    let is_free = |(unit, _): &(usize, _)| executed.endings.iter().all(|(failed, _)| failed != unit);
    let tasks = protocols.drain(..).enumerate().filter(is_free).map(|(unit, protocol)| Ok(Task::new(unit, protocol)));
    let mut of_pods = executor.run(stream::iter(tasks), |unit| removals[unit].rows.len()).await;
    executed.endings.append(&mut of_pods.endings);
    executed.add(of_pods);
    bar.finish_and_clear();
    for (unit, ending) in &executed.endings {
        let Removal { title, rows } = &removals[*unit];
        ending::conclude(&mut report.rows, rows, ending);
        let problem =
            ending.problem.clone().filter(|problem| rows.is_empty() && !args.gate.allowed().has(problem.code));
        report.findings.extend(problem.map(|problem| Finding { problem, object: Some(title.clone()) }));
    }
    Ok(executed)
}

/// An owner's record is how another undo finds the pods that Kueue queued for it, so it stays while any of those does.
pub async fn forget(
    Surveyed { session, report, .. }: &mut Surveyed,
    args: &UndoArgs,
    id: &str,
    executed: &mut Executed,
) -> Result<()> {
    for proposal in report.hand_overs.iter_mut().filter(|proposal| proposal.state() == State::Done) {
        let left = proposal.pods.iter().map(|&row| &report.rows[row]).find(|row| row.outcome() == Outcome::Failed);
        proposal.verdict.problems.extend(left.and_then(|row| row.verdict.blocker().cloned()));
        (proposal.hand_over.goal, proposal.progress) = (Goal::Forget, State::Planned);
    }
    next_pods::perform(session, report, id, args.fence_timeout, executed).await
}

pub async fn run(args: &UndoArgs, stop: &Stop) -> Result<Exit> {
    let UndoArgs { scope, consent, gate, connection, .. } = args;
    let mut surveyed = ending::reading(Command::Undo, gate, stop, find(args, None, stop)).await?;
    let has_moved = |run: &&String| surveyed.session.scheduler.mover().is_some_and(|mover| mover.has_moves_of(run));
    if let Some(run) = args.run.as_ref().filter(has_moved) {
        return moves::back(args, run, stop).await;
    }
    if surveyed.removals.len() + surveyed.report.due_hand_overs() == 0 && !surveyed.session.has_leftovers() {
        let which = args.run.as_ref().map_or("an import".into(), |run| format!("run {run}"));
        surveyed.report.closing.extend(surveyed.left);
        return ending::with_nothing(surveyed.report, consent, gate, &format!("nothing in scope is from {which}"));
    }
    let flags = scope.spelt() + &args.target.spelt() + &connection.spelt();
    let again = format!("{} undo", cli::program())
        + &spelt("--run", &args.run)
        + &flags
        + &gate.spelt()
        + &duration("--wait", args.wait)
        + &duration("--fence-timeout", args.fence_timeout)
        + &switch("--keep-going", consent.keep_going);
    let question = question(&surveyed);
    if let Err(exit) = ending::consented(&mut surveyed.report, consent, gate, stop, &question, &again).await? {
        return Ok(exit);
    }

    let id = new_run_id();
    let mut executed = take_back(&mut surveyed, args, &id).await?;
    if executed.cut_short.is_none() {
        let of_pods = take_out(&mut surveyed, args, &id).await?;
        executed = Executed { wrote: executed.wrote || of_pods.wrote, ..of_pods };
    }
    forget(&mut surveyed, args, &id, &mut executed).await?;
    let Surveyed { session, mut report, left, .. } = surveyed;
    probes::explain_refusals(session.cluster()?, &*session.scheduler, &mut report).await;
    report.run = args.run.clone();
    let place = if args.run.is_some() && scope.namespaces.is_empty() && !scope.all_namespaces { " -A" } else { "" };
    let next = left.into_iter().chain([format!("Next: {} status{place}{flags}", cli::program())]);
    ending::written(report, &executed, gate, stop, next.collect())
}
