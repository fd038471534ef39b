//! The writes of a move: all bridges first, then each unit's new Workload, and last the removal of the bridges.

use anyhow::Result;
use futures::stream;

use super::survey::{Order, Planned, mover};
use crate::commands::check::Checked;
use crate::commands::{ending, import};
use crate::execute::{Executed, Executor, Task};
use crate::scheduler::protocol::{GRACE, Protocol};
use crate::terminal;
use crate::verdict::problem::Finding;
use crate::verdict::row::Outcome;

/// A round in which no subject is written to. The ending of each protocol has its position.
async fn round(
    checked: &Checked,
    order: &Order<'_>,
    id: &str,
    title: &'static str,
    protocols: Vec<Box<dyn Protocol + '_>>,
) -> Result<Executed> {
    let Checked { session, mutators, .. } = checked;
    let bar = terminal::progress(title, Some(protocols.len()));
    let executor = Executor {
        cluster: session.cluster()?,
        workers: session.workers,
        lookout: session.lookout(id, order.fence_timeout),
        mutators,
        pause: GRACE,
        stop: &session.stop,
        bar: &bar,
    };
    let tasks = protocols.into_iter().enumerate().map(|(at, protocol)| Ok(Task::new(at, protocol)));
    let executed = executor.run(stream::iter(tasks), |_| 1).await;
    bar.finish_and_clear();
    Ok(executed)
}

pub async fn perform(planned: &mut Planned, order: &Order<'_>, id: &str) -> Result<Executed> {
    let Planned { checked, chosen, leftovers } = planned;
    let (mover, units, rows) = (mover(&checked.session)?, &checked.units, &checked.report.rows);
    let bridges = chosen.iter().map(|&unit| mover.bridge(id, &units[unit], rows)).collect();
    let mut executed = round(checked, order, id, "Holding quota", bridges).await?;
    executed.endings.iter_mut().for_each(|(at, _)| *at = chosen[*at]);
    let (held, failed): (Vec<_>, Vec<_>) =
        executed.endings.drain(..).partition(|(_, it)| it.outcome != Outcome::Failed);
    let mut endings = failed;

    if executed.cut_short.is_none() && !held.is_empty() {
        let held = Vec::from_iter(held.into_iter().map(|(unit, _)| unit));
        let pause = order.wait.unwrap_or(GRACE);
        let mut moved = import::execute(checked, &held, id, order.fence_timeout, pause).await?;
        endings.append(&mut moved.endings);
        executed.add(moved);
    }

    let unbridging = chosen.iter().map(|&unit| mover.unbridge(&units[unit], rows));
    let sweeps = Vec::from_iter(unbridging.chain(leftovers.drain(..).map(|leftover| leftover.protocol)));
    let titles = Vec::from_iter(sweeps.iter().map(|sweep| sweep.holder().to_string()));
    let mut swept = round(checked, order, id, "Clearing up", sweeps).await?;
    for (at, ending) in swept.endings.drain(..) {
        let finding = ending.problem.map(|problem| Finding { problem, object: Some(titles[at].clone()) });
        checked.report.findings.extend(finding);
        if ending.outcome == Outcome::Skipped && at >= chosen.len() {
            executed.not_checked.insert(format!("{} was kept, since its work has not ended after all", titles[at]));
        }
    }
    executed.add(swept);
    for (unit, ending) in &endings {
        ending::conclude(&mut checked.report.rows, &checked.units[*unit].rows(), ending);
    }
    Ok(executed)
}
