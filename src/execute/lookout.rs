//! Keeps track of the controller during a run: whether it is there, and whether it has seen every write so far.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use tokio::time::sleep;

use crate::cluster::{Cluster, Failure, answered};
use crate::model::object::{Key, Resource};
use crate::model::presence::{Outlook, Presence};
use crate::model::problem::{Code, Problem};
use crate::model::step::Controller;
use crate::source::Source;

/// A controller that shows no other sign, and leaves a fence unanswered for this long, is taken not to run.
const QUIET: Duration = Duration::from_secs(10);
/// How long a controller that has just come up gets to answer that same fence, before each later batch.
const SETTLE: Duration = Duration::from_secs(1);
/// How often the other signs are read while a fence waits, and a write is tried while the webhooks are down.
const AGAIN: Duration = Duration::from_secs(1);

/// A fence that has not been answered yet.
#[derive(Clone)]
struct Standing {
    key: Key,
    since: Instant,
}

enum Heard {
    Answer,
    Silence,
    /// Another run took the fence for a leftover.
    Gone,
}

pub struct Lookout<'a> {
    cluster: &'a Cluster,
    controller: Box<dyn Controller + 'a>,
    timeout: Duration,
    serial: Cell<u32>,
    outlook: RefCell<Outlook>,
    /// Whether it has been seen to act. From then on its silence is an outage, and never its absence.
    has_acted: Cell<bool>,
    standing: RefCell<Option<Standing>>,
    down_since: Cell<Option<Instant>>,
    /// Why it could not be waited for. Nobody waits a second time.
    failure: RefCell<Option<Problem>>,
}

impl<'a> Lookout<'a> {
    pub fn new(cluster: &'a Cluster, controller: Box<dyn Controller + 'a>, timeout: Duration) -> Self {
        let (serial, has_acted, standing, down_since, failure) = Default::default();
        let outlook = RefCell::new(controller.outlook());
        Self { cluster, controller, timeout, serial, outlook, has_acted, standing, down_since, failure }
    }

    pub fn presence(&self) -> Presence {
        if self.has_acted.get() { Presence::Running } else { self.outlook.borrow().presence }
    }

    /// Reads the controller's signs again. One that has shown itself is never again taken to be absent.
    async fn look(&self) -> Result<()> {
        let (now, mut objects) = (Timestamp::now(), Vec::new());
        let mut keep = |resource: &Resource, raw: &str| {
            objects.push((resource.kind.clone(), raw.to_owned()));
            Ok(())
        };
        Source::Cluster(self.cluster.clone()).load(&self.controller.signs(), &[], &mut keep).await?;
        let mut outlook = self.controller.weigh(&objects, now)?;
        let before = self.outlook.borrow().clone();
        match (before.presence.is_live(), outlook.presence.is_live()) {
            (true, false) => outlook.presence = Presence::Unknown,
            (false, true) => tracing::warn!("the controller is starting, so the run goes on as under a running one"),
            _ => {}
        }
        // This needs no clock, so it holds even if ours is wrong.
        if !before.renewed.is_empty() && !outlook.leader.is_empty() && before.renewed != outlook.renewed {
            self.has_acted.set(true);
        }
        self.outlook.replace(outlook);
        Ok(())
    }

    async fn discard(&self, key: &Key) {
        if let Err(failure) = self.cluster.discard(key).await {
            tracing::warn!("could not remove {key}, which is harmless and goes with the next run: {failure}");
        }
    }

    async fn take_down(&self) {
        if let Some(Standing { key, .. }) = self.standing.take() {
            self.discard(&key).await;
        }
    }

    /// Each fence has a new name, so one that "already exists" was still made after the writes that it vouches for.
    async fn put_up(&self, namespace: &str) -> Result<Standing, Failure> {
        let write = self.controller.fence(namespace, self.serial.replace(self.serial.get() + 1));
        loop {
            // It is on record before it is sent, as it may arrive even if no answer does.
            self.standing.replace(Some(Standing { key: write.key.clone(), since: Instant::now() }));
            match self.cluster.write(&write).await {
                Err(failure) if self.controller.is_down(&failure.to_string()) => sleep(AGAIN).await,
                Err(failure) if !failure.is(409) => {
                    self.standing.borrow_mut().take_if(|_| !failure.unclear());
                    return Err(failure);
                }
                _ => break,
            }
        }
        let fence = Standing { key: write.key, since: Instant::now() };
        self.standing.replace(Some(fence.clone()));
        Ok(fence)
    }

    async fn listen(&self, fence: &Standing) -> Result<Heard> {
        let (mut wait, mut looked) = (Duration::from_millis(10), Instant::now());
        loop {
            sleep(wait).await;
            let is_overdue = fence.since.elapsed() >= QUIET;
            if is_overdue || looked.elapsed() >= AGAIN {
                self.look().await?;
                looked = Instant::now();
            }
            match self.cluster.get(&fence.key).await? {
                None => return Ok(Heard::Gone),
                Some(raw) if self.controller.answered(&raw) => return Ok(Heard::Answer),
                Some(_) if is_overdue && self.presence() == Presence::Unknown => return Ok(Heard::Silence),
                Some(_) => wait = if is_overdue { AGAIN } else { (wait * 2).min(Duration::from_millis(250)) },
            }
        }
    }

    /// Returns once the controller has seen every write so far, or it is plain that there is none to see them.
    async fn confirm(&self, namespace: &str) -> Result<()> {
        if !self.presence().is_live() {
            self.look().await?;
        }
        while self.presence().is_live() {
            let (leader, earlier) = (self.outlook.borrow().leader.clone(), self.standing.borrow().clone());
            let fence = match &earlier {
                Some(fence) => sleep(SETTLE).map(|()| fence.clone()).await,
                None => self.put_up(namespace).await?,
            };
            match self.listen(&fence).await? {
                // The fence stays, so that a controller which comes up later gives itself away.
                Heard::Silence => break,
                Heard::Gone => drop(self.standing.take()),
                Heard::Answer => {
                    self.has_acted.set(true);
                    self.take_down().await;
                    self.look().await?;
                    // An earlier fence vouches for no later write, and a leader's answer not for its successor's cache.
                    if earlier.is_none() && self.outlook.borrow().leader == leader {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Passes a fence. With `may_skip`, a user who has no right to make one passes too.
    pub async fn pass(&self, namespace: &str, may_skip: bool) -> Result<(), Problem> {
        if let Some(problem) = self.failure.borrow().clone() {
            return Err(problem);
        }
        let limit = self.timeout + if self.presence() <= Presence::Unknown { QUIET + SETTLE } else { Duration::ZERO };
        let cause = match tokio::time::timeout(limit, self.confirm(namespace)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) if may_skip && answered(&error, 403) => return Ok(()),
            Ok(Err(error)) => format!("the fence could not be set or read: {error}"),
            Err(_) => format!("the controller did not answer the fence within {:?}", self.timeout),
        };
        let hint = "check that the controller runs and keeps up, or raise --fence-timeout; then run again";
        let problem = Code::WriteFailed.problem(format!("{cause}, so the pod was left as it was"), hint);
        self.failure.replace(Some(problem.clone()));
        Err(problem)
    }

    /// Asks a controller that may or may not run before anything is written, so that no backlog of ours can pass for its absence.
    pub async fn settle_doubt(&self, namespace: &str) {
        // What goes wrong here does so again at the first fence, which reports it.
        let _ = self.pass(namespace, true).await;
        self.failure.take();
    }

    /// Waits a little if the controller's webhooks are down, as during a restart, and says whether to try again.
    pub async fn waits_out(&self, failure: &Failure) -> bool {
        if !self.controller.is_down(&failure.to_string()) {
            return false;
        }
        let since = self.down_since.get().unwrap_or_else(|| {
            tracing::warn!("the controller's webhooks are down; waiting up to {:?} for them", self.timeout);
            Instant::now()
        });
        self.down_since.set(Some(since));
        let is_worth_it = since.elapsed() < self.timeout;
        if is_worth_it {
            sleep(AGAIN.min(self.timeout)).await;
        }
        is_worth_it
    }

    /// A write that only gets through with the webhooks up has done so.
    pub fn is_up(&self) {
        self.down_since.set(None);
    }

    pub async fn sweep(&self) {
        self.take_down().await;
        for key in self.controller.leftovers() {
            self.discard(&key).await;
        }
    }
}
