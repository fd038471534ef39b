//! `hand-over`: queues the next pods of the owners whose running pods have been imported earlier.

use anyhow::Result;

use super::installed::Wishes;
use super::plan::read_plan;
use super::session::Session;
use super::verify::{Audit, audit};
use super::{Exit, ending, new_run_id, next_pods, probes};
use crate::cli::flags::{Files, Scope, duration, spelt, switch};
use crate::cli::{self, HandOverArgs};
use crate::execute::Executed;
use crate::policy::opt_outs::OptOuts;
use crate::policy::plan::Plan;
use crate::report::{Command, Report};
use crate::stop::Stop;
use crate::survey::podless::Podless;
use crate::terminal;
use crate::text::count;

/// The report has only the pods of the owners that it is about.
async fn examine(args: &HandOverArgs, plan: Option<Plan>, stop: &Stop) -> Result<(Session, Report)> {
    let mut wishes = Wishes { namespaces: plan.as_ref().map(Plan::namespaces), ..Wishes::of(&args.target) };
    wishes.options = plan.as_ref().and_then(|plan| plan.options.clone()).unwrap_or_default();
    wishes.options.hand_over = true;
    wishes.cluster = plan.as_ref().map(|plan| plan.cluster.clone()).unwrap_or_default();
    wishes.podless = Podless::Held;
    let Audit { session, owners, rows, .. } =
        audit(&args.scope, &wishes, &args.connection, &Files::default(), args.gate.allowed(), stop).await?;
    let mut report = ending::report(Command::HandOver, &session, &args.gate);
    for mut proposal in session.scheduler.hand_overs(&rows, &[], &owners) {
        for pod in &mut proposal.pods {
            report.rows.push(rows[*pod].clone());
            *pod = report.rows.len() - 1;
        }
        proposal.allow(args.gate.allowed());
        report.hand_overs.push(proposal);
    }
    OptOuts::new(&session.opted_out, &owners).hold(&mut report.hand_overs, &report.rows);
    session.focus.iter().for_each(|focus| focus.hold(&mut report.hand_overs));
    if let Some(plan) = plan {
        plan.hold(&mut report.hand_overs);
    }
    next_pods::rehearse(&session, &mut report).await?;
    probes::explain_refusals(session.cluster()?, &*session.scheduler, &mut report).await;
    next_pods::bind_to_pods(&mut report);
    Ok((session, report))
}

pub async fn run(args: &HandOverArgs, stop: &Stop) -> Result<Exit> {
    let HandOverArgs { scope, consent, gate, .. } = args;
    let plan = args.plan.as_deref().map(read_plan).transpose()?;
    let (session, mut report) = ending::reading(Command::HandOver, gate, stop, examine(args, plan, stop)).await?;
    let owners = report.due_hand_overs();
    if owners == 0 {
        return ending::with_nothing(
            report,
            consent,
            gate,
            "no owner of an imported pod in scope is left to hand over",
        );
    }
    let (program, flags) = (cli::program(), args.target.spelt() + &args.connection.spelt());
    let again = format!("{program} hand-over{}{flags}", scope.spelt())
        + &gate.spelt()
        + &spelt("--plan", args.plan.iter().map(|plan| plan.display()))
        + &duration("--fence-timeout", args.fence_timeout)
        + &switch("--keep-going", consent.keep_going);
    let question =
        format!("Hand over {}? Their pods keep running, and their next pods wait for quota.", count(owners, "owner"));
    if let Err(exit) = ending::consented(&mut report, consent, gate, stop, &question, &again).await? {
        return Ok(exit);
    }

    let (id, mut executed) = (new_run_id(), Executed::default());
    terminal::say(&format!("Run {id}"));
    next_pods::perform(&session, &mut report, &id, args.fence_timeout, &mut executed).await?;
    probes::explain_refusals(session.cluster()?, &*session.scheduler, &mut report).await;
    let namespaces = if scope.all_namespaces { Vec::new() } else { session.namespaces.clone() };
    let flags = Scope { namespaces, selector: None, ..scope.clone() }.spelt() + &flags;
    let mut next = vec![
        format!("Run {id}. To take it back: {program} undo --run {id}{flags}"),
        format!("Next: {program} verify{flags}"),
    ];
    next.retain(|_| executed.wrote);
    report.run = executed.wrote.then_some(id);
    ending::written(report, &executed, gate, stop, next)
}
