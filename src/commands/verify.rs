//! `verify`, whose verdicts `status` also rests on.

use std::time::Instant;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;

use super::installed::Wishes;
use super::session::{
    Session, unrecorded, {self},
};
use super::{Exit, ending, history};
use crate::cli::VerifyArgs;
use crate::cli::flags::{ConnectionFlags, Files, Scope};
use crate::k8s::owner::Owners;
use crate::kueue::preemption::MAY_BORROW;
use crate::policy::opt_outs::OptOuts;
use crate::report::prometheus::Timing;
use crate::report::{Command, Format, Report};
use crate::stop::{Interrupted, Stop};
use crate::survey::Source;
use crate::survey::podless::Podless;
use crate::verdict::history::Eviction;
use crate::verdict::listed::Listed;
use crate::verdict::problem::{Code, Codes, Finding};
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;

pub struct Audit {
    pub session: Session,
    pub pods: Vec<Sighting>,
    pub owners: Owners,
    pub rows: Vec<Row>,
    pub findings: Vec<Finding>,
}

pub async fn audit(
    scope: &Scope,
    wishes: &Wishes,
    connection: &ConnectionFlags,
    files: &Files,
    allow: Codes,
    stop: &Stop,
) -> Result<Audit> {
    audit_source(session::open(connection, &files.paths).await?, scope, wishes, connection, allow, stop).await
}

pub async fn audit_source(
    source: Source,
    scope: &Scope,
    wishes: &Wishes,
    connection: &ConnectionFlags,
    allow: Codes,
    stop: &Stop,
) -> Result<Audit> {
    let mut session = Session::start(source, connection, scope, wishes, stop, &mut unrecorded).await?;
    let pods = session.census(scope).await?;
    let reaches_up = session.scheduler.reaches_up();
    let is_open = |seen: &&Sighting| if reaches_up { !seen.finished() } else { seen.counts() && seen.skip().is_none() };
    let open: Vec<&Listed> = pods.iter().filter(is_open).map(|seen| &seen.pod).collect();
    let podless = if scope.selector.is_none() { wishes.podless } else { Podless::Neither };
    let mut owners = session.follow_with(&open, podless, &mut unrecorded).await?;
    session.trace(&owners);
    if let Some(focus) = &session.focus {
        owners.held.retain(|(_, owner)| focus.has_owner(owner));
    }
    let (mut rows, mut findings) = session.scheduler.verify(&pods, &owners, &session.namespaces, allow);
    findings.retain(|finding| !allow.has(finding.problem.code));
    session.sift(&mut findings, |finding| finding.object.as_deref(), "problem");
    OptOuts::new(&session.opted_out, &owners).audit(&mut rows);
    Ok(Audit { session, pods, owners, rows, findings })
}

/// Allowing a code silences it, and leaves the pod as exposed as it was.
fn is_preemptible(Row { verdict, .. }: &Row) -> bool {
    Code::ALL.iter().any(|&code| code.is_preemption() && (verdict.has(code) || verdict.waived.has(code)))
}

pub async fn run(VerifyArgs { scope, target, gate, connection, files }: &VerifyArgs, stop: &Stop) -> Result<Exit> {
    let (wishes, began, clock) = (Wishes::of(target), Timestamp::now(), Instant::now());
    let auditing = async {
        let mut found = audit(scope, &wishes, connection, files, gate.allowed(), stop).await?;
        if !gate.allowed().has(Code::Evicted) {
            let evictions = history::evictions(&mut found.session, &found.pods).await?;
            found.findings.extend(evictions.iter().map(Eviction::finding));
        }
        Ok(found)
    };
    let audited = ending::reading(Command::Verify, gate, stop, auditing).await;
    // Whoever collects metrics sees no exit code, so they have to say that the run failed. An interrupted one has said so.
    if gate.output == Format::Prometheus && audited.as_ref().is_err_and(|error| !error.is::<Interrupted>()) {
        let _ = ending::unwritten(&Report { command: Command::Verify, ..Report::default() }, gate);
    }
    let Audit { session, rows, findings, .. } = audited?;
    let timing = Some(Timing { began, took: clock.elapsed() });
    let mut report = Report { rows, findings, timing, ..ending::report(Command::Verify, &session, gate) };
    report.findings.extend(session.proofreader.findings(gate.allowed()));
    let line = match (report.rows.iter().any(|row| row.verdict.has(Code::WouldBeDeleted)), report.fails()) {
        (true, _) => {
            "Do not start the controller, or apply this configuration, until the pods that it would delete are seen to."
        }
        (false, true) => "Next: mend the problems above, and verify again.",
        (false, false) if report.rows.is_empty() && scope.only.is_some() => "No pod runs of what --for names.",
        (false, false) if report.rows.is_empty() => "No pod runs in scope; name other namespaces with -n, or pass -A.",
        (false, false) if report.rows.iter().any(is_preemptible) => {
            "No charge was found wrong, but some pods in scope could be preempted."
        }
        (false, false) if report.rows.iter().any(|row| row.verdict.caveats.contains(&MAY_BORROW)) => {
            "While its queue does not borrow, no pod in scope would be stopped. No charge was found wrong."
        }
        (false, false) => "No pod in scope would be stopped, and no charge was found wrong.",
    };
    report.closing = vec![line.into()];
    for (codes, line) in [
        (&[Code::Evicted][..], "Some work has been evicted, as told above."),
        (&[Code::Paused, Code::Unschedulable], "Some work cannot start as things are, as told above."),
    ] {
        let is_told = report.findings.iter().any(|finding| codes.contains(&finding.problem.code));
        report.closing.extend((is_told && !report.fails()).then(|| line.into()));
    }
    ending::unwritten(&report, gate)
}
