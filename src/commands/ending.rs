//! How a command with a report ends: asking for consent, printing, and choosing the exit code.

use std::sync::Arc;

use anyhow::Result;

use super::session::Session;
use super::{Exit, describe};
use crate::cli::flags::{Consent, Gate, Pending};
use crate::execute::Executed;
use crate::report::{Command, Format, Report};
use crate::scheduler::protocol::Ending;
use crate::stop::{Interrupted, Stop};
use crate::terminal;
use crate::text::clean;
use crate::verdict::row::{Outcome, Row};

pub fn report(command: Command, session: &Session, gate: &Gate) -> Report {
    let (target, options) = (session.scheduler.target(), session.scheduler.options().clone());
    let (kueue, not_checked) = (session.installation(), session.not_checked());
    Report {
        command,
        target,
        options,
        kueue,
        cluster: session.cluster_name.clone(),
        address: session.address.clone(),
        strict: gate.strict,
        not_checked,
        ..Report::default()
    }
}

fn print(report: &Report, gate: &Gate) -> Result<()> {
    print_as(report, gate.output)
}

fn print_as(report: &Report, format: Format) -> Result<()> {
    terminal::print(|colour, out| report.write(format, colour, out))?;
    // Other formats have no place for the closing lines, and whoever typed the command still needs them.
    if !matches!(format, Format::Text | Format::Wide) && !matches!(report.command, Command::Check | Command::Verify) {
        terminal::say(&report.closing.join("\n"));
    }
    Ok(())
}

/// Ends a run that wrote nothing.
pub fn unwritten(report: &Report, gate: &Gate) -> Result<Exit> {
    print(report, gate)?;
    Ok(if report.fails() { Exit::Errors } else { Exit::Clean })
}

/// The exit code of a run that leaves work undone, and would otherwise end with `exit`.
pub fn with_work(exit: Exit, pending: Pending) -> Exit {
    if exit == Exit::Clean && pending.detailed_exitcode { Exit::Pending } else { exit }
}

/// Ends a run that found nothing that it could write. `why` is the reason, unless there are problems.
pub fn with_nothing(mut report: Report, consent: &Consent, gate: &Gate, why: &str) -> Result<Exit> {
    let why = if report.fails() { "mend the problems above" } else { why };
    report.closing.insert(0, format!("Nothing was written, with or without --yes: {why}."));
    report.executed = consent.given() && !report.fails();
    unwritten(&report, gate)
}

/// Runs the part of a command that only reads. Interrupted, it still prints a report, which says that it saw nothing.
pub async fn reading<T>(
    command: Command,
    gate: &Gate,
    stop: &Stop,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let format = gate.output;
    let last_words = move || {
        terminal::clear_progress();
        let not_checked = ["everything: the run was interrupted before it had read all pods".into()].into();
        let closing = vec!["Interrupted. Nothing was written.".into()];
        let _ = print_as(&Report { command, not_checked, closing, interrupted: true, ..Report::default() }, format);
    };
    stop.abandoning(work, last_words).await
}

/// Whether to write. `Err` is the exit code of a run that ends here; `again` is the command as it was typed.
pub async fn consented(
    report: &mut Report,
    consent: &Consent,
    gate: &Gate,
    stop: &Stop,
    question: &str,
    again: &str,
) -> Result<Result<(), Exit>> {
    let verb = report.command.name().replace('-', " ");
    let given = consent.given();
    report.closing = if report.fails() && !consent.keep_going {
        let flags = if given { "--keep-going" } else { "--keep-going --yes" };
        vec![format!("Nothing was written. Mend the problems above, or {verb} the other pods with {flags}.")]
    } else if given {
        return Ok(Ok(()));
    } else if consent.dry_run.is_some() || !terminal::can_ask() {
        vec![format!("Nothing was written. To {verb}, pass --yes: {again}{} --yes", consent.pending.spelt())]
    } else {
        let plan = if gate.output == Format::Wide { Format::Wide } else { Format::Text };
        let question = format!("Cluster: {}\n{question}", clean(&report.cluster.to_string()));
        let answer = stop.or(terminal::ask(|colour, out| report.write(plan, colour, out), &question)).await;
        let interrupted = answer.as_ref().is_err_and(|error| error.is::<Interrupted>());
        if !interrupted && answer? {
            return Ok(Ok(()));
        }
        terminal::say("Nothing was written.");
        if plan != gate.output {
            print(report, gate)?;
        }
        return Ok(Err(if interrupted {
            Exit::Interrupted
        } else if report.fails() {
            Exit::Errors
        } else {
            with_work(Exit::Clean, consent.pending)
        }));
    };
    unwritten(report, gate).map(|exit| Err(with_work(exit, consent.pending)))
}

/// Ends a run that went on to write. `next` is what to say if all went well.
pub fn written(mut report: Report, executed: &Executed, gate: &Gate, stop: &Stop, next: Vec<String>) -> Result<Exit> {
    report.executed = true;
    report.not_checked.extend(executed.not_checked.iter().cloned());
    report.interrupted = executed.cut_short.is_some();
    let exit = match (report.fails(), &executed.cut_short, executed.wrote) {
        _ if stop.requested() => Exit::Interrupted,
        (false, None, _) => Exit::Clean,
        (_, _, true) => Exit::Partial,
        (true, _, false) => Exit::Errors,
        (false, Some(_), false) => Exit::CouldNotRun,
    };
    report.closing.clear();
    if let Some(cause) = executed.cut_short.as_ref().map(describe) {
        report.not_checked.insert(format!("the pods that were not reached, as the run stopped early: {cause}"));
        report.closing.push(format!("Stopped early: {cause}."));
    }
    if exit != Exit::Clean {
        let start = if executed.wrote { "" } else { "Nothing was written. " };
        report.closing.push(format!("{start}The same command carries on from here."));
    }
    report.closing.extend(next);
    match print(&report, gate) {
        // Exit 2 would say that nothing was written.
        Err(error) if executed.wrote => {
            terminal::say(&format!(
                "error: {}\n{}\n{}",
                describe(&error),
                report.headline(),
                report.closing.join("\n")
            ));
            Ok(Exit::Partial)
        }
        printed => printed.map(|()| exit),
    }
}

/// Lays a unit's ending on the rows of its pods.
pub fn conclude(rows: &mut [Row], pods: &[usize], Ending { outcome, problem }: &Ending) {
    let problem = problem.clone().map(Arc::new);
    for &pod in pods {
        match problem.clone() {
            Some(problem) if *outcome == Outcome::Failed => rows[pod].verdict.insist(problem),
            Some(problem) => rows[pod].verdict.flag(problem),
            None => {}
        }
        rows[pod].progress = *outcome;
    }
}
