//! Plays a schedule in virtual time: the real executor makes each run, and the mishaps come on their cues.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use fastrand::Rng;
use futures::{future, stream};
use indicatif::ProgressBar;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::network::{LONGEST_STALL, Link};
use super::objects::NAMESPACE;
use super::referee::{Actor, Finding, Referee};
use super::safeguard::{Safeguard, Weakened};
use super::schedule::{Act, Command, LONGEST_LAG, Mishap, Run, Schedule, Weather, up_to};
use super::wiring::{self, Plan, Planned};
use super::world::Shared;
use crate::cluster::Cluster;
use crate::execute::{Executor, Lookout, Task};
use crate::k8s::webhook::Mutators;
use crate::scheduler::protocol::{Ending, Locator, Protocol};
use crate::stop::Stop;

/// A run that takes longer than this is going round in circles.
const PATIENCE: Duration = Duration::from_secs(3600);

/// How a schedule went.
pub struct Played {
    pub findings: Vec<Finding>,
    pub story: String,
}

impl Played {
    pub fn did_harm(&self) -> bool {
        self.findings.iter().any(Finding::is_harm)
    }
}

struct Stage {
    world: Shared,
    rng: RefCell<Rng>,
    runs: Cell<u32>,
    without: Option<Safeguard>,
}

/// Plays the schedule to its end, or to the end of the act that does harm.
pub fn play(schedule: &Schedule, without: Option<Safeguard>) -> Played {
    // The executor's backoff draws its jitter from the thread's generator.
    fastrand::seed(schedule.seed);
    let mut rng = Rng::with_seed(!schedule.seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = Shared::new(schedule.setting, rng.fork());
        let stage = Stage { world, rng: rng.into(), runs: Cell::new(0), without };
        let first_move = schedule.acts.iter().position(|act| act.run.command == Command::Move);
        for (at, act) in schedule.acts.iter().enumerate() {
            if Some(at) == first_move {
                stage.world.enter().judge(Referee::watch_quota);
            }
            stage.world.enter().referee.is_moving &= act.run.command == Command::Move && !act.has_rival();
            stage.act(act).await;
            if stage.world.enter().referee.findings.iter().any(Finding::is_harm) {
                break;
            }
        }
        let Referee { findings, story, .. } = &mut stage.world.enter().referee;
        Played { findings: std::mem::take(findings), story: std::mem::take(story) }
    })
}

/// As in `import`, a lone pod that is still there starts from what a list has shown of it.
async fn task<'a>(cluster: &Cluster, id: usize, protocol: Box<dyn Protocol + 'a>, begun: Option<bool>) -> Task<'a> {
    if let (Some(begun), Locator::One(key)) = (begun, protocol.subjects())
        && let Ok(Some(raw)) = cluster.get(&key).await
        && protocol.subject(&raw).unwrap().is_some()
    {
        return Task::listed(id, protocol, &raw, begun).unwrap();
    }
    Task::new(id, protocol)
}

impl Stage {
    async fn wait_up_to(&self, most: Duration) {
        let time = up_to(most, &mut self.rng.borrow_mut());
        sleep(time).await;
    }

    async fn act(&self, act: &Act) {
        self.world.enter().judge(Referee::begin_act);
        let (writes, killed) = (watch::Sender::new(0), Notify::new());
        let first = async {
            tokio::select! { biased; () = killed.notified() => {}, () = self.run(act.run, writes.clone()) => {} }
            // The cues that the run has not reached come now.
            writes.send_replace(u32::MAX);
        };
        let mishaps = act.mishaps.iter().map(async |&(cue, mishap)| {
            writes.subscribe().wait_for(|writes| *writes >= cue).await.unwrap();
            self.wait_up_to(2 * act.run.weather.latency).await;
            self.befall(mishap, &killed).await;
        });
        future::join(first, future::join_all(mishaps)).await;

        // By then the last request has landed, and Kueue has seen it and all that came of it.
        sleep(LONGEST_STALL + 4 * LONGEST_LAG).await;
        let mut world = self.world.enter();
        world.judge(Referee::expects_counted);
        match act.run.command {
            Command::Import if act.is_calm() => world.judge(Referee::expects_imported),
            Command::Move if act.is_calm() => world.judge(Referee::expects_moved),
            Command::Undo if act.is_calm() => world.judge(Referee::expects_clean),
            _ => {}
        }
    }

    async fn befall(&self, mishap: Mishap, killed: &Notify) {
        match mishap {
            Mishap::Crash => killed.notify_one(),
            Mishap::Rival(run) => self.run(run, watch::Sender::new(0)).await,
            Mishap::Start => {
                if self.world.enter().stop_kueue() {
                    self.wait_up_to(LONGEST_LAG).await;
                }
                self.world.enter().start_kueue();
            }
            Mishap::Preemption => self.world.enter().preempt(),
            Mishap::StatusUpdate => self.world.enter().update_status(),
            Mishap::Replacement => self.world.enter().replace_work(),
        }
    }

    /// One whole command. Its check reads the cluster in an instant, and is out of date by the time of the first write.
    async fn run(&self, Run { command, weather }: Run, writes: watch::Sender<u32>) {
        self.runs.set(self.runs.get() + 1);
        let id = format!("{command:?}-{}", self.runs.get()).to_lowercase();
        let link = Link { world: self.world.clone(), run: id.clone(), weather, writes };
        let reader = Link { weather: Weather::default(), ..link.clone() }.connect(Rng::with_seed(0));
        let cluster = link.connect(self.rng.borrow_mut().fork());

        self.world.enter().note(Actor::Run(&id), "begins");
        let execute = async |plan: Plan<'_>| {
            self.wait_up_to(4 * weather.latency).await;
            timeout(PATIENCE, self.execute(&cluster, &id, command, plan)).await
        };
        let endings = match command {
            Command::Import => wiring::import(&reader, &id, execute).await,
            Command::Undo => wiring::undo(&reader, &id, execute).await,
            Command::Move => wiring::moves(&reader, &id, self.without != Some(Safeguard::Bridge), execute).await,
        };
        self.report(&id, endings.and_then(|endings| Ok(endings?)));
    }

    fn report(&self, id: &str, endings: anyhow::Result<Vec<Ending>>) {
        let mut world = self.world.enter();
        let endings = match endings {
            Ok(endings) => endings,
            Err(error) => return world.referee.find(Finding::Lapse(format!("{id} came to no end: {error}"))),
        };
        for Ending { outcome, problem } in endings {
            world.note(Actor::Run(id), &format!("ends: {outcome:?} {:?}", problem.map(|problem| problem.code)));
            if wiring::IMPORTED.contains(&outcome) {
                world.judge(Referee::hears_imported);
            }
        }
    }

    async fn execute(&self, cluster: &Cluster, id: &str, command: Command, plan: Plan<'_>) -> Vec<Ending> {
        let mut tasks = Vec::new();
        for Planned { protocol, begun } in plan.units {
            let protocol = match self.without {
                Some(without) => Box::new(Weakened::new(protocol, without, command, id)),
                None => protocol,
            };
            tasks.push(Ok(task(cluster, tasks.len(), protocol, begun).await));
        }
        let controller = match self.without {
            Some(without) => Box::new(Weakened::new(plan.controller, without, command, id)),
            None => plan.controller,
        };
        let (_never_sent, stop) = Stop::by_hand();
        let executor = Executor {
            cluster,
            workers: 4,
            lookout: Some(Lookout::new(cluster, controller, wiring::FENCE_TIMEOUT)),
            mutators: &Mutators::default(),
            pause: if self.without == Some(Safeguard::Pause) { Duration::ZERO } else { plan.pause },
            stop: &stop,
            bar: &ProgressBar::hidden(),
        };
        if !tasks.is_empty() {
            executor.settle_doubt(NAMESPACE).await;
        }
        let executed = executor.run(stream::iter(tasks), |_| 1).await;
        executed.endings.into_iter().map(|(_, ending)| ending).collect()
    }
}
