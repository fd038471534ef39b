//! `release`: takes running work out of Kueue's queues alive, whoever admitted it. It finds more than an undo does, and then
//! takes the same steps.

mod find;

use std::io::Read;
use std::mem::replace;
use std::path::Path;

use anyhow::{Context, Result};

use self::find::{Order, Planned};
use super::undo::find::{Removal, Surveyed};
use super::undo::{forget, take_out};
use super::{Exit, ending, new_run_id, next_pods, probes};
use crate::cli::flags::{Scope, duration, spelt, switch};
use crate::cli::{self, ReleaseArgs, UndoArgs};
use crate::execute::Executed;
use crate::files;
use crate::policy::release_plan::ReleasePlan;
use crate::report::{Command, Report};
use crate::stop::Stop;
use crate::text::count;
use crate::verdict::problem::{Code, Problem};

fn read_plan(path: &Path) -> Result<ReleasePlan> {
    let mut text = String::new();
    let read = files::open(path)?.read_to_string(&mut text).map_err(anyhow::Error::from);
    read.and_then(|_| ReleasePlan::read(&text))
        .with_context(|| format!("{} is not a whole plan from `release --dry-run -o json`", path.display()))
}

fn question(report: &Report) -> String {
    let leftovers = match report.leftovers.len() {
        0 => String::new(),
        leftovers => format!(", remove {} with no running pod", count(leftovers, "leftover")),
    };
    let owners = match report.due_hand_overs() {
        0 => String::new(),
        owners => format!(", and take the queue out of {}", count(owners, "owner")),
    };
    let pods = count(report.summary().undoable, "pod");
    format!("Release {pods} from Kueue{leftovers}{owners}? They keep running, and no quota counts them any more.")
}

/// A closing line, if anything in scope was seen to stay with Kueue.
fn staying(report: &Report) -> Option<String> {
    let stays = |problem: &Problem| matches!(problem.code, Code::Waiting | Code::StillQueued | Code::NotInPlan);
    let verdicts = report.rows.iter().map(|row| &row.verdict).chain(report.hand_overs.iter().map(|it| &it.verdict));
    let mut problems = verdicts.flat_map(|verdict| &verdict.problems).map(|problem| &**problem);
    (problems.any(stays) || report.findings.iter().any(|finding| stays(&finding.problem)))
        .then(|| "Some work in scope still needs Kueue, as shown above. Keep its queues.".into())
}

/// Changes the owners, and then the children that name a queue. Owners go on making pods meanwhile, so all is then read again.
async fn prepare(order: &Order<'_>, Planned { mut surveyed, first }: Planned) -> Result<(Surveyed, Executed)> {
    let (args, mut executed) = (&order.args.undo, Executed::default());
    if surveyed.report.due_hand_overs() == 0 && first.is_empty() {
        return Ok((surveyed, executed));
    }
    next_pods::perform(&surveyed.session, &mut surveyed.report, &order.id, args.fence_timeout, &mut executed).await?;
    let known = surveyed.report.findings.len();
    if executed.cut_short.is_none() && !first.is_empty() {
        let (titles, protocols): (Vec<_>, Vec<_>) = first.into_iter().unzip();
        let removals = titles.into_iter().map(|title| Removal { title, rows: Vec::new() }).collect();
        let units = (replace(&mut surveyed.removals, removals), replace(&mut surveyed.protocols, protocols));
        let of_children = take_out(&mut surveyed, args, &order.id).await?;
        executed = Executed { wrote: executed.wrote || of_children.wrote, ..of_children };
        (surveyed.removals, surveyed.protocols) = units;
    }
    if executed.cut_short.is_none() {
        match order.stop.or(order.find(Some(&surveyed.report.hand_overs))).await {
            Ok(again) => {
                let failures = surveyed.report.findings.split_off(known);
                surveyed = again.surveyed;
                surveyed.report.findings.extend(failures);
            }
            Err(error) => executed.cut_short = Some(error),
        }
    }
    Ok((surveyed, executed))
}

pub async fn run(args: &ReleaseArgs, stop: &Stop) -> Result<Exit> {
    let UndoArgs { scope, consent, gate, connection, target, run, wait, fence_timeout, .. } = &args.undo;
    let order = Order { args, plan: args.plan.as_deref().map(read_plan).transpose()?, id: new_run_id(), stop };
    let mut planned = ending::reading(Command::Release, gate, stop, order.find(None)).await?;
    let Surveyed { session, report, removals, .. } = &mut planned.surveyed;
    if removals.len() + report.due_hand_overs() == 0 && !session.has_leftovers() {
        report.closing.extend(staying(report));
        return ending::with_nothing(planned.surveyed.report, consent, gate, "nothing in scope is left to release");
    }
    let (program, flags) = (cli::program(), target.spelt() + &connection.spelt());
    let again = format!("{program} release{}", scope.spelt())
        + &spelt("--from-queue", &args.from_queue)
        + &spelt("--run", run)
        + &spelt("--plan", args.plan.iter().map(|plan| plan.display()))
        + &flags
        + &gate.spelt()
        + &duration("--wait", *wait)
        + &duration("--fence-timeout", *fence_timeout)
        + &switch("--keep-going", consent.keep_going);
    let question = question(report);
    if let Err(exit) = ending::consented(report, consent, gate, stop, &question, &again).await? {
        return Ok(exit);
    }

    let (mut surveyed, mut executed) = prepare(&order, planned).await?;
    if executed.cut_short.is_none() {
        let of_pods = take_out(&mut surveyed, &args.undo, &order.id).await?;
        executed = Executed { wrote: executed.wrote || of_pods.wrote, ..of_pods };
    }
    forget(&mut surveyed, &args.undo, &order.id, &mut executed).await?;
    let Surveyed { session, mut report, .. } = surveyed;
    probes::explain_refusals(session.cluster()?, &*session.scheduler, &mut report).await;
    report.run = run.clone();
    let all_namespaces = scope.all_namespaces || (run.is_some() && scope.namespaces.is_empty());
    let namespaces = if all_namespaces { Vec::new() } else { session.namespaces.clone() };
    let place = Scope { namespaces, all_namespaces, selector: None, ..scope.clone() }.spelt();
    let next = staying(&report).into_iter().chain([format!("Next: {program} status{place}{flags}")]).collect();
    ending::written(report, &executed, gate, stop, next)
}
