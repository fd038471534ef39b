//! `import`: a check, consent, and then the writes for exactly the pods that were checked.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::check::{Checked, examine, import_command, the_rest};
use super::plan::read_plan;
use super::{Exit, ending, new_run_id, next_pods, probes};
use crate::cli::flags::{Files, Scope, TargetFlags, duration, spelt, switch};
use crate::cli::{
    ImportArgs, Survey, {self},
};
use crate::execute::{Executed, Executor, Task};
use crate::k8s::object::Bare;
use crate::k8s::query::Query;
use crate::report::{Command, Report};
use crate::scheduler::options::Options;
use crate::scheduler::protocol::GRACE;
use crate::scheduler::writer::Run;
use crate::stop::Stop;
use crate::terminal;
use crate::text::count;
use crate::verdict::problem::Code;
use crate::verdict::row::Row;
use crate::verdict::target::Target;
use crate::verdict::unit::Unit;

/// Lists the pods again rather than keeping their specs, and takes only those that were checked.
pub async fn execute(
    checked: &Checked,
    chosen: &[usize],
    id: &str,
    fence_timeout: Option<Duration>,
    pause: Duration,
) -> Result<Executed> {
    let Checked { session, policy, units, report, mutators } = checked;
    let (scheduler, rows) = (&*session.scheduler, &report.rows);
    let recheck = |pod: &_, raw: &_, fingerprint| policy.recheck(scheduler, pod, raw, fingerprint);
    let protocol = |unit: usize| scheduler.import(Run { id, recheck: &recheck }, &units[unit], rows);
    let pod = |unit: usize| &rows[units[unit].first_row()].pod;

    let (gangs, singles): (Vec<usize>, Vec<usize>) = chosen.iter().partition(|&&unit| units[unit].whole.is_some());
    let namespaces =
        Vec::from_iter(singles.iter().map(|&unit| pod(unit).namespace.to_string()).collect::<BTreeSet<_>>());
    let awaited = RefCell::new(singles.iter().map(|&unit| (&*pod(unit).uid, unit)).collect::<HashMap<_, _>>());
    let listing = session.source.start(&Query::unfinished_pods(policy.selector.clone()), &namespaces, &session.stop);
    let pages = stream::unfold(listing, |mut listing| async { Some((listing.next().await?, listing)) });
    let objects = pages.map_ok(|page| {
        stream::iter(0..page.ranges.len()).map(move |item| anyhow::Ok(page.text[page.ranges[item].clone()].to_owned()))
    });
    let task_for = |raw: String| {
        let Bare { metadata } = serde_json::from_str(&raw)?;
        let Some(unit) = awaited.borrow_mut().remove(&*metadata.uid) else { return Ok(None) };
        let (protocol, begun) = protocol(unit);
        Ok(Some(Task::listed(unit, protocol, &raw, begun)?))
    };
    let listed = objects.try_flatten().try_filter_map(|raw| future::ready(task_for(raw)));
    let gangs = stream::iter(gangs).map(|unit| Ok(Task::new(unit, protocol(unit).0)));
    // A pod that the second list lacks has gone, or left the scope. Only a read can tell, and clear up after it.
    let missed = stream::once(async { stream::iter(awaited.take().into_values()) })
        .flatten()
        .map(|unit| Ok(Task::new(unit, protocol(unit).0)));

    let pods_of = |unit: usize| units[unit].parts.len();
    let bar = terminal::progress(
        if policy.routes.is_some() { "Moving" } else { "Importing" },
        Some(chosen.iter().copied().map(pods_of).sum()),
    );
    let executor = Executor {
        cluster: session.cluster()?,
        workers: session.workers,
        lookout: session.lookout(id, fence_timeout),
        mutators,
        pause,
        stop: &session.stop,
        bar: &bar,
    };
    if let Some(&unit) = chosen.first() {
        executor.settle_doubt(&pod(unit).namespace).await;
    }
    Ok(executor.run(gangs.chain(listed).chain(missed), pods_of).await)
}

/// The units that the dry runs and `--strict` have left standing.
pub fn choose(units: &[Unit], report: &Report) -> Vec<usize> {
    let passes = |row: &Row| row.importable() && !report.row_fails(row);
    (0..units.len()).filter(|&unit| units[unit].parts.iter().all(|part| passes(&report.rows[part.row]))).collect()
}

/// How to take the run back, and how to check it.
fn next_steps(survey: &Survey, Checked { session, policy, .. }: &Checked, id: &str) -> Vec<String> {
    let namespaces = if survey.scope.all_namespaces { Vec::new() } else { session.namespaces.clone() };
    let place = Scope { namespaces, selector: None, ..survey.scope.clone() }.spelt();
    // A plan brings flags of its own, and `verify` would call its charges wrong without them.
    let Options { exclude_resource_prefixes, kueue_version, .. } = session.scheduler.options().clone();
    // Where both are installed, Kueue is taken unasked.
    let kind =
        survey.target.kind.or(policy.plan.as_ref().and_then(|plan| plan.target).filter(|&kind| kind != Target::Kueue));
    let target = TargetFlags { kind, exclude_resource_prefixes, kueue_version, ..survey.target.clone() };
    let (program, flags) = (cli::program(), place + &target.spelt() + &survey.connection.spelt());
    let mut lines = Vec::from_iter(session.scheduler.afterwards().map(String::from));
    lines.push(format!("Run {id}. To take it back: {program} undo --run {id}{flags}"));
    // `verify` tells of devices that are not charged, unless that is allowed there too.
    let allowed = spelt("--allow", policy.allow.has(Code::ResourceClaims).then_some(Code::ResourceClaims));
    lines.push(format!("Next: {program} verify{flags}{allowed}"));
    lines
}

fn end_with_nothing(mut report: Report, args: &ImportArgs) -> Result<Exit> {
    let line = if report.fails() {
        "Nothing was written. Mend the problems above, and run again with --yes."
    } else {
        "Nothing was written, with or without --yes: there is nothing to import."
    };
    report.closing = vec![line.into()];
    report.executed = args.consent.given() && !report.fails();
    ending::unwritten(&report, &args.survey.gate)
}

pub async fn run(args: &ImportArgs, stop: &Stop) -> Result<Exit> {
    let ImportArgs { survey, consent, .. } = args;
    let (plan, files) = (args.plan.as_deref().map(read_plan).transpose()?, Files::default());
    let for_kueue = Vec::from_iter(args.fence_timeout.map(|_| "--fence-timeout"));
    let examining = examine(Command::Import, survey, &files, plan, args.canary, for_kueue, stop);
    let mut checked = ending::reading(Command::Import, &survey.gate, stop, examining).await?;

    let chosen = choose(&checked.units, &checked.report);
    let pods: usize = chosen.iter().map(|&unit| checked.units[unit].parts.len()).sum();
    let owners = checked.report.due_hand_overs();
    if pods + owners == 0 && !checked.session.has_leftovers() {
        return end_with_nothing(checked.report, args);
    }
    let all = import_command(survey)
        + &spelt("--plan", args.plan.iter().map(|plan| plan.display()))
        + &duration("--fence-timeout", args.fence_timeout)
        + &switch("--keep-going", consent.keep_going);
    let again = all.clone() + &args.canary.spelt();
    let question = format!(
        "{}\nImport {} into {}{}?",
        checked.session.scheduler.caution(),
        count(pods, "pod"),
        checked.report.target,
        if owners > 0 { format!(", and hand over {}", count(owners, "owner")) } else { String::new() }
    );
    if let Err(exit) = ending::consented(&mut checked.report, consent, &survey.gate, stop, &question, &again).await? {
        return Ok(exit);
    }

    let id = new_run_id();
    // Said before the first write, so that a run which is killed can still be undone by its ID.
    terminal::say(&format!("Run {id}"));
    let mut executed = execute(&checked, &chosen, &id, args.fence_timeout, GRACE).await?;
    let mut next = next_steps(survey, &checked, &id);
    let Checked { session, units, mut report, .. } = checked;
    for (unit, ending) in &executed.endings {
        ending::conclude(&mut report.rows, &units[*unit].rows(), ending);
    }
    next_pods::follow_pods(&mut report);
    next_pods::perform(&session, &mut report, &id, args.fence_timeout, &mut executed).await?;
    probes::explain_refusals(session.cluster()?, &*session.scheduler, &mut report).await;
    next.retain(|_| executed.wrote);
    next.extend(the_rest(&report, &(all + &consent.pending.spelt())).filter(|_| executed.cut_short.is_none()));
    report.run = executed.wrote.then_some(id);
    ending::written(report, &executed, &survey.gate, stop, next)
}
