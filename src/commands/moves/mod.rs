//! `move`, `repair`, and the undo of a move: an audit picks the work, a check judges it, and three rounds of writes follow.

mod rounds;
mod survey;

use std::path::Path;

use anyhow::{Result, ensure};

use self::survey::{Order, Purpose, survey};
use super::plan::read_plan_of;
use super::{Exit, check, ending, new_run_id, probes};
use crate::cli::flags::{Scope, duration, spelt, switch};
use crate::cli::{self, MoveArgs, Rebuild, UndoArgs};
use crate::policy::Policy;
use crate::report::Command;
use crate::stop::Stop;
use crate::terminal;
use crate::text::count;

impl<'a> Order<'a> {
    fn of(args: &'a Rebuild, command: Command, purpose: Purpose<'a>) -> Result<Self> {
        let Rebuild { scope, consent, wait, fence_timeout, target, gate, connection, .. } = args;
        let plan = args.plan.as_deref().map(|path: &Path| read_plan_of(path, command)).transpose()?;
        let (scope, wait, fence_timeout) = (scope.clone(), *wait, *fence_timeout);
        Ok(Self { command, purpose, plan, scope, consent, wait, fence_timeout, target, gate, connection })
    }

    /// The flags that say which cluster and which Kueue.
    fn address(&self) -> String {
        self.target.spelt() + &self.connection.spelt()
    }

    /// The command as it was typed. `start` is its name and the flags that are its own.
    fn again(&self, start: &str) -> String {
        format!("{} {start}", cli::program())
            + &self.scope.spelt()
            + &self.address()
            + &self.gate.spelt()
            + &duration("--wait", self.wait)
            + &duration("--fence-timeout", self.fence_timeout)
            + &switch("--keep-going", self.consent.keep_going)
    }
}

fn question(command: Command, pods: usize, leftovers: usize) -> String {
    let also = if leftovers > 0 { format!(", and remove {}", count(leftovers, "Workload")) } else { String::new() };
    match command {
        Command::Repair => format!("Give {} a new Workload{also}? They keep running.", count(pods, "pod")),
        _ => format!("Move {}{also}? They keep running.", count(pods, "pod")),
    }
}

async fn run(mut order: Order<'_>, start: &str, stop: &Stop) -> Result<Exit> {
    let Order { command, consent, gate, .. } = order;
    let mut planned = ending::reading(command, gate, stop, survey(&mut order, stop)).await?;
    let (pods, leftovers) = (planned.pods(), planned.leftovers.len());
    if pods + leftovers == 0 && !planned.checked.session.has_leftovers() {
        let why = format!("there is nothing in scope to {}", command.name());
        return ending::with_nothing(planned.checked.report, consent, gate, &why);
    }
    let (question, again) = (question(command, pods, leftovers), order.again(start));
    if let Err(exit) = ending::consented(&mut planned.checked.report, consent, gate, stop, &question, &again).await? {
        return Ok(exit);
    }

    let id = new_run_id();
    terminal::say(&format!("Run {id}"));
    let executed = rounds::perform(&mut planned, &order, &id).await?;
    let check::Checked { session, mut report, .. } = planned.checked;
    probes::explain_refusals(session.cluster()?, &*session.scheduler, &mut report).await;

    let namespaces = if order.scope.all_namespaces { Vec::new() } else { session.namespaces.clone() };
    let flags = Scope { namespaces, selector: None, ..order.scope.clone() }.spelt() + &order.address();
    let (program, mut next) = (cli::program(), Vec::from_iter(session.scheduler.afterwards().map(String::from)));
    if matches!(order.purpose, Purpose::Move { .. }) {
        next.push(format!("Run {id}. To move it back: {program} undo --run {id}{flags}"));
    }
    next.push(format!("Next: {program} verify{flags}"));
    next.retain(|_| executed.wrote);
    report.run = executed.wrote.then_some(id);
    ending::written(report, &executed, gate, stop, next)
}

fn spelt_plan(args: &Rebuild) -> String {
    spelt("--plan", args.plan.iter().map(|plan| plan.display()))
}

pub async fn to_queue(MoveArgs { to_queue, from_queue, mapping, rebuild }: &MoveArgs, stop: &Stop) -> Result<Exit> {
    ensure!(
        to_queue.is_some() || mapping.is_given() || rebuild.plan.is_some(),
        "say where the work goes, with --to-queue NAME or --mapping FILE"
    );
    let policy = Box::new(Policy { allow: rebuild.gate.allowed(), ..check::mapped(&rebuild.scope, mapping)? });
    let order = Order::of(rebuild, Command::Move, Purpose::Move { to: to_queue.as_deref(), from: from_queue, policy })?;
    let own = spelt("--to-queue", to_queue) + &spelt("--from-queue", from_queue) + &mapping.spelt();
    run(order, &format!("move{own}{}", spelt_plan(rebuild)), stop).await
}

pub async fn repair(args: &Rebuild, stop: &Stop) -> Result<Exit> {
    run(Order::of(args, Command::Repair, Purpose::Repair)?, &format!("repair{}", spelt_plan(args)), stop).await
}

/// Puts what the run with that ID has moved back into the queues that it came from.
pub async fn back(args: &UndoArgs, id: &str, stop: &Stop) -> Result<Exit> {
    let UndoArgs { consent, target, gate, connection, wait, fence_timeout, .. } = args;
    let mut scope = args.scope.clone();
    scope.all_namespaces |= scope.namespaces.is_empty();
    let (command, purpose, wait, fence_timeout) = (Command::Move, Purpose::Back(id), *wait, *fence_timeout);
    let order = Order { command, purpose, plan: None, scope, consent, wait, fence_timeout, target, gate, connection };
    run(order, &format!("undo{}", spelt("--run", [id])), stop).await
}
