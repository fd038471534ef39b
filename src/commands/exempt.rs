//! `exempt`: prints the patches that let an import past the scheduler's webhooks. It applies none.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::check::{self, Checked};
use super::installed::Wishes;
use super::session::{
    Session, unrecorded, {self},
};
use super::{Exit, plan};
use crate::cli::flags::{Canary, Files, spelt};
use crate::cli::{self, ExemptArgs};
use crate::report::exemption::Script;
use crate::report::{Command, Format, Report};
use crate::scheduler::exemption::Work;
use crate::stop::Stop;
use crate::terminal;
use crate::text::some_of;
use crate::verdict::problem::Code;

async fn user(args: &ExemptArgs, session: &Session) -> Result<String> {
    let own = match (&args.for_user, session.source.cluster()) {
        (Some(user), _) => Some(user.clone()),
        (None, Some(cluster)) => cluster.user().await,
        (None, None) => None,
    };
    own.context("cannot tell which user will import; name them with --for-user, as `kubectl auth whoami` shows them")
}

async fn script(args: &ExemptArgs, session: &Session, work: Work<'_>) -> Result<Script> {
    let user = user(args, session).await?;
    let later = format!("{} exempt --remove{}", cli::program(), spelt("--for-user", [&user]));
    Ok(Script {
        exemption: session.scheduler.exemption(&user, work)?,
        user,
        cluster: session.cluster_name.clone(),
        address: session.address.clone(),
        is_from_files: session.source.cluster().is_none(),
        removes: args.remove,
        // It is the administrator's to run, so it impersonates nobody.
        later: later + &session.address.target + &session.address.for_kubectl,
        notes: Vec::new(),
    })
}

/// The codes that would still fail the check once the user is exempt.
fn other_errors(session: &Session, report: &Report) -> BTreeSet<Code> {
    let of_owners = report.hand_overs.iter().map(|proposal| &proposal.verdict);
    let verdicts = report.rows.iter().map(|row| &row.verdict).chain(of_owners);
    let findings = report.findings.iter().map(|finding| &finding.problem);
    let problems = verdicts.flat_map(|verdict| verdict.reported().map(|problem| &**problem)).chain(findings);
    let left = problems.filter(|problem| report.counts_against(problem) && !session.scheduler.would_exempt(problem));
    left.map(|problem| problem.code).collect()
}

async fn to_add(args: &ExemptArgs, stop: &Stop) -> Result<(Script, Exit)> {
    let plan = args.plan.as_deref().map(plan::read_plan_as_if_exempt).transpose()?;
    let was_refused = plan.as_ref().is_some_and(|plan| plan.was_refused);
    let Checked { session, units, report, .. } =
        check::examine(Command::Check, &args.survey, &args.files, plan, Canary::default(), Vec::new(), stop).await?;
    let work = Work { rows: &report.rows, units: &units, hand_overs: &report.hand_overs };
    let mut script = script(args, &session, work).await?;
    if was_refused {
        script
            .notes
            .push("The plan leaves out what a webhook refused, so make it again once the user is exempt.".into());
    }
    let errors = other_errors(&session, &report);
    if errors.is_empty() {
        return Ok((script, Exit::Clean));
    }
    script.notes.push(format!(
        "This may not be enough: `check` also finds {}. Mend that, and run this again.",
        some_of(errors.iter().map(|code| code.name()), 5)
    ));
    Ok((script, Exit::Errors))
}

/// This takes only the webhooks, so it works long after the plan and its pods are gone.
async fn to_remove(args: &ExemptArgs, stop: &Stop) -> Result<(Script, Exit)> {
    let (connection, Files { paths }) = (&args.survey.connection, &args.files);
    let (source, wishes) = (session::open(connection, paths).await?, Wishes::of(&args.survey.target));
    let session = Session::locate(source, connection, &wishes, stop, &mut unrecorded).await?;
    Ok((script(args, &session, Work::default()).await?, Exit::Clean))
}

pub async fn run(args: &ExemptArgs, stop: &Stop) -> Result<Exit> {
    let format = args.survey.gate.output;
    ensure!(
        matches!(format, Format::Text | Format::Wide | Format::Json),
        "patches are no report; choose text or json with -o"
    );
    let (script, exit) = if args.remove { to_remove(args, stop).await? } else { to_add(args, stop).await? };
    terminal::print(|_, out| if format == Format::Json { script.write_json(out) } else { script.write_text(out) })?;
    Ok(exit)
}
