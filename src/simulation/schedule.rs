//! All that a seed decides in advance: what the cluster is like, which runs there are, and what befalls them.

use std::time::Duration;

use fastrand::Rng;

use super::rules::Hashing;

/// Less than the ten seconds that an undo pauses for. A controller that lags by more is a known gap.
pub const LONGEST_LAG: Duration = Duration::from_secs(9);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Pod,
    Group,
    Job,
}

/// Kueue's controller at the outset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Install {
    NeverRan,
    /// It has left a lapsed Lease, and no webhooks.
    Stopped,
    Running,
    /// It runs with no webhooks and no Lease, so only a fence can tell.
    Hidden,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// The Workload CRD drops a field of the containers.
    OldCrd,
    /// A stranger's Workload has the name that ours would have.
    Namesake,
}

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub work: Work,
    pub install: Install,
    pub obstacle: Option<Obstacle>,
    pub hashing: Hashing,
    pub deletes_finished: bool,
    /// Whether the queue has a provisioning check.
    pub provisions: bool,
    /// The most that Kueue's view of pods and Jobs lags, its view of Workloads, and its scheduler's writes.
    pub work_lag: Duration,
    pub workload_lag: Duration,
    pub scheduler_lag: Duration,
}

/// What one run's requests meet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weather {
    /// The most that a request takes each way.
    pub latency: Duration,
    pub faults_in_100: u8,
    pub labels_stall: bool,
    /// A policy refuses the write that arms, so an import has to take its Workload out again.
    pub labels_forbidden: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Import,
    Undo,
    /// Into the second queue.
    Move,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Run {
    pub command: Command,
    pub weather: Weather,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    /// The act's first run is killed.
    Crash,
    Rival(Run),
    /// Kueue starts, or if it runs, restarts.
    Start,
    Preemption,
    StatusUpdate,
    Replacement,
}

/// One run, and what happens beside it. An act with no mishaps is calm, and has to finish its job.
#[derive(Debug)]
pub struct Act {
    pub run: Run,
    /// Each comes soon after the run has sent so many writes, or has ended.
    pub mishaps: Vec<(u32, Mishap)>,
}

#[derive(Debug)]
pub struct Schedule {
    pub seed: u64,
    pub setting: Setting,
    pub acts: Vec<Act>,
}

pub fn up_to(most: Duration, rng: &mut Rng) -> Duration {
    Duration::from_millis(rng.u64(..=most.as_millis() as u64))
}

fn one_of<T: Copy, const N: usize>(choices: [T; N], rng: &mut Rng) -> T {
    choices[rng.usize(..N)]
}

fn one_in(n: u8, rng: &mut Rng) -> bool {
    rng.u8(..n) == 0
}

impl Setting {
    fn draw(provisions: bool, rng: &mut Rng) -> Self {
        use Install::*;
        let lags = [Duration::from_millis(50), Duration::from_secs(2), LONGEST_LAG];
        Self {
            work: one_of([Work::Pod, Work::Group, Work::Job], rng),
            install: one_of([NeverRan, NeverRan, Stopped, Running, Running, Running, Hidden], rng),
            obstacle: one_in(8, rng).then(|| one_of([Obstacle::OldCrd, Obstacle::Namesake], rng)),
            hashing: if one_in(4, rng) { Hashing::Otherwise } else { Hashing::AsWeDo },
            deletes_finished: rng.bool(),
            provisions,
            work_lag: one_of(lags, rng),
            workload_lag: one_of(lags, rng),
            scheduler_lag: one_of(lags, rng),
        }
    }
}

impl Run {
    fn rough(command: Command, rng: &mut Rng) -> Self {
        let weather = Weather {
            latency: Duration::from_millis(one_of([50, 300, 1500], rng)),
            faults_in_100: one_of([0, 3, 15], rng),
            labels_stall: one_in(3, rng),
            labels_forbidden: command == Command::Import && one_in(5, rng),
        };
        Self { command, weather }
    }
}

impl Act {
    fn calm(command: Command) -> Self {
        let weather = Weather { latency: Duration::from_millis(500), ..Weather::default() };
        Self { run: Run { command, weather }, mishaps: Vec::new() }
    }

    fn rough(command: Command, rng: &mut Rng) -> Self {
        let odds = [
            (1, Mishap::StatusUpdate),
            (2, Mishap::Rival(Run::rough(Command::Import, rng))),
            (4, Mishap::Rival(Run::rough(Command::Undo, rng))),
            (3, Mishap::Crash),
            (3, Mishap::Start),
            (8, Mishap::Preemption),
            (10, Mishap::Replacement),
        ];
        let mut mishaps = Vec::new();
        for (n, mishap) in odds {
            if one_in(n, rng) {
                mishaps.push((rng.u32(..10), mishap));
            }
        }
        Self { run: Run::rough(command, rng), mishaps }
    }

    pub fn is_calm(&self) -> bool {
        self.mishaps.is_empty()
    }

    pub fn has_rival(&self) -> bool {
        self.mishaps.iter().any(|(_, mishap)| matches!(mishap, Mishap::Rival(_)))
    }
}

impl Schedule {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let setting = Setting::draw(seed.is_multiple_of(3), rng);
        let mut acts = vec![Act::rough(Command::Import, rng)];
        acts.extend(rng.bool().then(|| Act::calm(Command::Import)));
        acts.push(Act::rough(Command::Undo, rng));
        acts.extend(one_in(4, rng).then(|| Act::calm(Command::Import)));
        acts.push(Act::calm(Command::Undo));
        Self { seed, setting, acts }
    }

    /// A move makes about three times as many writes as an import, so its mishaps come later.
    pub fn draw_move(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let setting = Setting::draw(seed.is_multiple_of(3), rng);
        let mut acts = vec![Act::calm(Command::Import)];
        for _ in 0..rng.usize(1..=2) {
            let mut act = Act::rough(Command::Move, rng);
            act.mishaps.extend(one_in(3, rng).then(|| (0, Mishap::Rival(Run::rough(Command::Move, rng)))));
            act.mishaps.iter_mut().for_each(|(cue, _)| *cue = rng.u32(..24));
            acts.push(act);
        }
        acts.extend([Act::calm(Command::Move), Act::calm(Command::Undo)]);
        Self { seed, setting, acts }
    }
}
