//! Runs many units' protocols side by side, and holds them at their barriers in batches.

pub mod hand_over;
mod lookout;
pub mod probe;
mod refusal;
pub mod rewrite;
mod surroundings;
mod task;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt};
use indicatif::ProgressBar;
use tokio::time::Instant;

pub use self::lookout::Lookout;
use self::lookout::Purpose;
use self::surroundings::Surroundings;
use self::task::Pause;
pub use self::task::Task;
use crate::cluster::Cluster;
use crate::k8s::webhook::Mutators;
use crate::scheduler::presence::Presence;
use crate::scheduler::protocol::{Barrier, Ending};
use crate::stop::Stop;
use crate::verdict::problem::{Code, Problem};

/// How many units share a fence.
const BATCH: usize = 100;
/// With no controller, a batch does not fill for longer than this, so that one which starts is noticed soon.
const FILLING: Duration = Duration::from_secs(3);
/// After this many failures in a row the fault is the cluster's, and trying every other pod would only take hours.
const MOST_IN_A_ROW: usize = 25;

pub struct Executor<'a> {
    pub cluster: &'a Cluster,
    pub workers: usize,
    pub lookout: Option<Lookout<'a>>,
    pub mutators: &'a Mutators,
    /// How long a pause lasts.
    pub pause: Duration,
    pub stop: &'a Stop,
    pub bar: &'a ProgressBar,
}

#[derive(Default)]
pub struct Executed {
    pub endings: Vec<(usize, Ending)>,
    /// Whether anything was, or may have been, written.
    pub wrote: bool,
    pub not_checked: BTreeSet<String>,
    /// Why some units were never started.
    pub cut_short: Option<anyhow::Error>,
}

impl Executed {
    /// Takes in how a later round went, but for its endings.
    pub fn add(&mut self, later: Self) {
        self.wrote |= later.wrote;
        self.not_checked.extend(later.not_checked);
        self.cut_short = self.cut_short.take().or(later.cut_short);
    }
}

type Passed<'a> = (Vec<Task<'a>>, Result<Barrier, Problem>);

/// The tasks that wait at each kind of barrier.
#[derive(Default)]
struct Waiting<'t> {
    fenced: Vec<Task<'t>>,
    first_fenced: Option<Instant>,
    catching_up: Vec<Task<'t>>,
    paused: Vec<Task<'t>>,
}

impl<'t> Waiting<'t> {
    fn add(&mut self, barrier: Barrier, task: Task<'t>) {
        match barrier {
            Barrier::Fence => {
                self.first_fenced.get_or_insert_with(Instant::now);
                self.fenced.push(task);
            }
            Barrier::CatchUp => self.catching_up.push(task),
            Barrier::Pause => self.paused.push(task),
        }
    }

    /// The next batch to hold. Fences are passed as batches fill, and a wait is made once for all, when nothing else is left.
    fn next_batch(&mut self, idle: bool, live: bool) -> Option<(Barrier, Vec<Task<'t>>)> {
        let is_overdue = !live && self.first_fenced.is_some_and(|first| first.elapsed() > FILLING);
        let (barrier, tasks) = if self.fenced.len() >= BATCH || is_overdue || (idle && !self.fenced.is_empty()) {
            self.first_fenced = None;
            (Barrier::Fence, &mut self.fenced)
        } else if idle && !self.catching_up.is_empty() {
            (Barrier::CatchUp, &mut self.catching_up)
        } else if idle && !self.paused.is_empty() {
            (Barrier::Pause, &mut self.paused)
        } else {
            return None;
        };
        Some((barrier, std::mem::take(tasks)))
    }
}

/// Why no further unit should be started after one that ended so. `failures` counts those in a row that failed.
fn reason_to_stop(ending: &Ending, failures: &mut usize, around: &Surroundings) -> Option<anyhow::Error> {
    let has_failed = ending.problem.as_ref().is_some_and(|problem| problem.code == Code::WriteFailed);
    *failures = if has_failed { *failures + 1 } else { 0 };
    if *failures == MOST_IN_A_ROW {
        Some(anyhow!("{MOST_IN_A_ROW} writes in a row failed"))
    } else if ending.problem.is_some() && around.lookout.is_some_and(Lookout::is_lost) {
        Some(anyhow!("the controller's webhooks did not come back"))
    } else {
        around.was_rewritten.get().then(|| anyhow!("a webhook has rewritten a patch"))
    }
}

impl Executor<'_> {
    async fn pass(&self, barrier: Barrier, namespaces: &[&str]) -> Result<Barrier, Problem> {
        if barrier != Barrier::Pause {
            let unfenced = || Code::Unsupported.problem("this target has no fence", "report this as a bug");
            let purpose = if barrier == Barrier::Fence { Purpose::Arming } else { Purpose::Waiting };
            self.lookout.as_ref().ok_or_else(unfenced)?.pass(namespaces, purpose).await?;
        }
        if barrier != Barrier::Fence {
            self.bar.set_message(format!("waiting {:?} for others to catch up", self.pause));
            tokio::time::sleep(self.pause).await;
            self.bar.set_message("");
        }
        Ok(barrier)
    }

    async fn hold<'t>(&self, barrier: Barrier, tasks: Vec<Task<'t>>) -> Passed<'t> {
        let namespaces = Vec::from_iter(tasks.iter().map(Task::namespace).collect::<BTreeSet<_>>());
        let passed = self.pass(barrier, &namespaces).await;
        (tasks, passed)
    }

    /// Finds out whether a controller runs that may or may not. `namespace` is one that the run will write in.
    pub async fn settle_doubt(&self, namespace: &str) {
        let Some(lookout) = self.lookout.as_ref().filter(|lookout| lookout.presence() == Presence::Unknown) else {
            return;
        };
        self.bar.set_message("asking whether the controller runs");
        tokio::select! { () = self.stop.wait() => {}, () = lookout.settle_doubt(namespace) => {} }
        self.bar.set_message("");
    }

    /// Once stopped it starts no more units, but takes those that it has started to their end.
    pub async fn run<'t>(
        &self,
        feed: impl Stream<Item = Result<Task<'t>>>,
        pods_of: impl Fn(usize) -> usize,
    ) -> Executed {
        let mut feed = std::pin::pin!(feed);
        let around = &Surroundings::new(self.cluster, self.lookout.as_ref(), self.mutators, self.stop);
        let drive = |mut task: Task<'t>| async move { (task.run(around).await, task) };
        let (mut running, mut barriers) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut released, mut waiting, mut executed) = (VecDeque::new(), Waiting::default(), Executed::default());
        let (mut fed, mut failures) = (false, 0);
        loop {
            // Released units go first, so that they are armed soon after their fence.
            while running.len() < self.workers
                && let Some(task) = released.pop_front()
            {
                running.push(drive(task));
            }
            let feeding = !fed && executed.cut_short.is_none() && !self.stop.requested();
            if barriers.is_empty()
                && let Some((barrier, tasks)) = waiting.next_batch(!feeding && running.is_empty(), around.is_live())
            {
                barriers.push(self.hold(barrier, tasks));
            }
            // The next batch is at work while a fence waits, but does not run far ahead of a slow controller.
            let has_room = running.len() < self.workers && waiting.fenced.len() < 2 * BATCH;
            tokio::select! {
                biased;
                Some((tasks, passed)) = barriers.next() => {
                    if passed.is_err() {
                        executed.cut_short.get_or_insert(anyhow!("the controller could not be waited for"));
                    }
                    for mut task in tasks {
                        task.release(passed.as_ref().copied(), around.is_live());
                        released.push_back(task);
                    }
                }
                Some((pause, task)) = running.next() => match pause {
                    Pause::At(barrier) => waiting.add(barrier, task),
                    Pause::Over(ending) => {
                        if let Some(reason) = reason_to_stop(&ending, &mut failures, around) {
                            executed.cut_short.get_or_insert(reason);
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
        if let Some(lookout) = &self.lookout {
            executed.not_checked = lookout.sweep().await;
        }
        if !fed {
            executed.cut_short.get_or_insert(crate::stop::Interrupted.into());
        }
        Executed { wrote: around.wrote.get(), ..executed }
    }
}
