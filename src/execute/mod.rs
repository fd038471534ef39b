//! Runs many units' protocols side by side, and holds them at their barriers in batches.

mod fence;
pub mod probe;
mod refusal;
mod task;

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use futures::future::{FutureExt, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt};
use indicatif::ProgressBar;

pub use self::fence::Fencer;
use self::task::Pause;
pub use self::task::Task;
use crate::cluster::Cluster;
use crate::model::problem::{Code, Problem};
use crate::model::step::{Barrier, Ending};
use crate::stop::Stop;

/// How many units share a fence.
const BATCH: usize = 100;
/// After this many failures in a row the fault is the cluster's, and trying every other pod would only take hours.
const MOST_IN_A_ROW: usize = 25;

pub struct Executor<'a> {
    pub cluster: &'a Cluster,
    pub workers: usize,
    pub fencer: Option<Fencer<'a>>,
    /// How long a `Barrier::Pause` lasts.
    pub pause: Duration,
    pub stop: &'a Stop,
    pub bar: &'a ProgressBar,
}

#[derive(Default)]
pub struct Executed {
    pub endings: Vec<(usize, Ending)>,
    /// Whether anything was, or may have been, written.
    pub wrote: bool,
    /// Why some units were never started.
    pub cut_short: Option<anyhow::Error>,
}

type Passed<'a> = (Vec<Task<'a>>, Result<Barrier, Problem>);

impl<'a> Executor<'a> {
    fn hold<'t: 'b, 'b>(&'b self, barrier: Barrier, tasks: Vec<Task<'t>>) -> LocalBoxFuture<'b, Passed<'t>> {
        async move {
            let passed = match (barrier, &self.fencer) {
                (Barrier::Fence, Some(fencer)) => fencer.pass(self.cluster, tasks[0].namespace()).await,
                (Barrier::Fence, None) => {
                    Err(Code::Unsupported.problem("this target has no fence", "report this as a bug"))
                }
                (Barrier::Pause, _) => {
                    self.bar.set_message(format!("waiting {:?} for others to catch up", self.pause));
                    tokio::time::sleep(self.pause).await;
                    self.bar.set_message("");
                    Ok(())
                }
            };
            (tasks, passed.map(|()| barrier))
        }
        .boxed_local()
    }

    /// Once stopped it starts no more units, but takes those that it has started to their end.
    pub async fn run<'t>(
        &self,
        feed: impl Stream<Item = Result<Task<'t>>>,
        pods_of: impl Fn(usize) -> usize,
    ) -> Executed {
        let mut feed = std::pin::pin!(feed);
        let (wrote, mut executed) = (&Cell::new(false), Executed::default());
        let drive = |mut task: Task<'t>| async move { (task.run(self.cluster, wrote).await, task) };
        let (mut running, mut barriers) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut released, mut fenced, mut paused) = (VecDeque::new(), Vec::new(), Vec::new());
        let (mut fed, mut failures) = (false, 0);
        loop {
            // Released units go first, so that they are armed soon after their fence.
            while running.len() < self.workers
                && let Some(task) = released.pop_front()
            {
                running.push(drive(task));
            }
            let feeding = !fed && executed.cut_short.is_none() && !self.stop.requested();
            let idle = !feeding && running.is_empty();
            if barriers.is_empty() && (fenced.len() >= BATCH || (idle && !fenced.is_empty())) {
                barriers.push(self.hold(Barrier::Fence, std::mem::take(&mut fenced)));
            } else if barriers.is_empty() && idle && !paused.is_empty() {
                barriers.push(self.hold(Barrier::Pause, std::mem::take(&mut paused)));
            }
            // The next batch is at work while a fence waits, but does not run far ahead of a slow controller.
            let has_room = running.len() < self.workers && fenced.len() < 2 * BATCH;
            tokio::select! {
                biased;
                Some((tasks, passed)) = barriers.next() => {
                    if let Err(problem) = &passed {
                        executed.cut_short.get_or_insert(anyhow::anyhow!("the controller could not be waited for"));
                        released.extend(fenced.drain(..).map(|mut task: Task| { task.release(Err(problem)); task }));
                    }
                    released.extend(tasks.into_iter().map(|mut task| { task.release(passed.as_ref().copied()); task }));
                }
                Some((pause, task)) = running.next() => match pause {
                    Pause::At(Barrier::Fence) => fenced.push(task),
                    Pause::At(Barrier::Pause) => paused.push(task),
                    Pause::Over(ending) => {
                        let failed = ending.problem.as_ref().is_some_and(|problem| problem.code == Code::WriteFailed);
                        failures = if failed { failures + 1 } else { 0 };
                        if failures == MOST_IN_A_ROW {
                            executed.cut_short.get_or_insert(anyhow::anyhow!("{MOST_IN_A_ROW} writes in a row failed"));
                        }
                        self.bar.inc(pods_of(task.id) as u64);
                        executed.endings.push((task.id, ending));
                    }
                },
                next = feed.next(), if feeding && has_room => match next {
                    Some(Ok(task)) => running.push(drive(task)),
                    Some(Err(error)) => executed.cut_short = Some(error),
                    None => fed = true,
                },
                else => break,
            }
        }
        if let Some(fencer) = &self.fencer {
            fencer.sweep(self.cluster).await;
        }
        if !fed {
            executed.cut_short.get_or_insert(crate::stop::Interrupted.into());
        }
        Executed { wrote: wrote.get(), ..executed }
    }
}
