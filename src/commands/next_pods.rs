//! The steps of a hand-over that `check`, `import`, `hand-over` and `undo` share.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, future, stream};

use super::session::{FENCE_TIMEOUT, Session};
use crate::execute::Executed;
use crate::execute::hand_over::{self, Driver};
use crate::handover::proposal::State;
use crate::report::{Command, Report};
use crate::stop::Interrupted;
use crate::terminal;
use crate::verdict::problem::Code;
use crate::verdict::row::Outcome;

fn due(report: &Report) -> Vec<usize> {
    (0..report.hand_overs.len()).filter(|&at| report.is_due(&report.hand_overs[at])).collect()
}

/// Tries the writes of each hand-over that is due. A check has to work with the right to read alone.
pub async fn rehearse(session: &Session, report: &mut Report) -> Result<()> {
    let (cluster, proposals) = (session.cluster()?, &report.hand_overs);
    let try_one = async |at: usize| (at, hand_over::rehearse(cluster, &proposals[at].hand_over).await.err());
    let tried: Vec<_> = stream::iter(due(report)).map(try_one).buffered(session.workers).collect().await;
    for (at, problem) in tried.into_iter().filter_map(|(at, problem)| Some((at, problem?))) {
        if report.command == Command::Check && matches!(problem.code, Code::CannotWrite | Code::WriteFailed) {
            report.not_checked.insert(format!("whether some hand-overs would be accepted ({})", problem.code));
        } else {
            report.hand_overs[at].verdict.insist(problem);
        }
    }
    Ok(())
}

/// An owner is not handed over without its pods. The pods of a whole owner do not go in without it, or without each other.
pub fn bind_to_pods(report: &mut Report) {
    for at in 0..report.hand_overs.len() {
        let proposal = &report.hand_overs[at];
        let of_pods = proposal.pods.iter().flat_map(|&pod| report.rows[pod].verdict.reported());
        let of_pods =
            of_pods.filter(|_| proposal.progress == State::Planned).find(|problem| report.counts_against(problem));
        let own = proposal.verdict.reported().find(|problem| report.counts_against(problem));
        let Some(problem) = own.or(of_pods).or(proposal.verdict.blocker()).cloned() else { continue };
        let proposal = &mut report.hand_overs[at];
        proposal.verdict.insist(problem.clone());
        for &pod in proposal.pods.iter().filter(|_| proposal.hand_over.is_whole()) {
            if report.rows[pod].importable() {
                report.rows[pod].verdict.insist(problem.clone());
            }
        }
    }
}

/// After an import: holds back each owner of which a pod did not go in.
pub fn follow_pods(report: &mut Report) {
    for proposal in report.hand_overs.iter_mut().filter(|proposal| proposal.state() == State::Planned) {
        let failed = proposal.pods.iter().map(|&pod| &report.rows[pod]).find(|row| row.outcome() == Outcome::Failed);
        proposal.verdict.problems.extend(failed.and_then(|row| row.verdict.blocker().cloned()));
    }
}

/// Makes each hand-over that is due, or takes it back. Once stopped it starts no more, but ends those that it has started.
pub async fn perform(
    session: &Session,
    report: &mut Report,
    run: &str,
    timeout: Option<Duration>,
    executed: &mut Executed,
) -> Result<()> {
    let (due, proposals) = (due(report), &report.hand_overs);
    if due.is_empty() || executed.cut_short.is_some() {
        return Ok(());
    }
    let bar = terminal::progress("Changing owners", Some(due.len()));
    let driver =
        Driver { cluster: session.cluster()?, run, timeout: timeout.unwrap_or(FENCE_TIMEOUT), wrote: Cell::new(false) };
    let drive = async |&at: &usize| {
        let result = driver.drive(&proposals[at].hand_over).await;
        bar.inc(1);
        (at, result)
    };
    let started = stream::iter(&due).take_while(|_| future::ready(!session.stop.requested()));
    let results: Vec<_> = started.map(drive).buffer_unordered(session.workers).collect().await;
    bar.finish_and_clear();
    executed.wrote |= driver.wrote.get();
    executed.cut_short = (results.len() < due.len()).then(|| Interrupted.into());
    for (at, result) in results {
        match result {
            Ok(()) => report.hand_overs[at].progress = State::Done,
            Err(problem) => report.hand_overs[at].verdict.insist(problem),
        }
    }
    Ok(())
}
