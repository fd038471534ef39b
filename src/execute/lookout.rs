//! Keeps track of the controller during a run: whether it is there, and whether it has seen every write so far.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, Failure};
use crate::k8s::resource::{Key, Resource};
use crate::scheduler::presence::{Outlook, Presence};
use crate::scheduler::protocol::Controller;
use crate::survey::Source;
use crate::verdict::problem::{Code, Problem};

/// A controller that shows no other sign, and leaves a fence unanswered for this long, is taken not to run.
const QUIET: Duration = Duration::from_secs(30);
/// The same, for one whose own Lease or Deployment says that it has stopped.
const QUIET_IF_STOPPED: Duration = Duration::from_secs(10);
/// How long a controller that has just come up gets to answer that same fence, before each later batch.
const SETTLE: Duration = Duration::from_secs(1);
/// How often the other signs are read while a fence waits, and a write is tried while the webhooks are down.
const AGAIN: Duration = Duration::from_secs(1);

/// A fence that has not been answered yet.
#[derive(Clone)]
struct Fence {
    key: Key,
    since: Instant,
}

/// What a fence is for, which decides what happens without one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Nothing is armed unless it is passed.
    Arming,
    /// It only makes the wait that follows it count for more, so one that cannot be set is done without.
    Waiting,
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
    standing: RefCell<Option<Fence>>,
    down_since: Cell<Option<Instant>>,
    /// Why it could not be waited for. Nobody waits a second time.
    failure: RefCell<Option<Problem>>,
    /// The last refusal of a fence for want of the controller's webhooks.
    outage: RefCell<Option<String>>,
    not_checked: RefCell<BTreeSet<String>>,
}

impl<'a> Lookout<'a> {
    pub fn new(cluster: &'a Cluster, controller: Box<dyn Controller + 'a>, timeout: Duration) -> Self {
        let (serial, has_acted, standing, down_since, failure, outage, not_checked) = Default::default();
        let outlook = RefCell::new(controller.outlook());
        Self {
            cluster,
            controller,
            timeout,
            serial,
            outlook,
            has_acted,
            standing,
            down_since,
            failure,
            outage,
            not_checked,
        }
    }

    pub fn presence(&self) -> Presence {
        if self.has_acted.get() { Presence::Running } else { self.outlook.borrow().presence }
    }

    /// Reads the controller's signs again.
    async fn look(&self) -> Result<()> {
        let (now, mut objects) = (Timestamp::now(), Vec::new());
        let mut keep = |resource: &Resource, raw: &str| {
            objects.push((resource.kind.clone(), raw.to_owned()));
            Ok(())
        };
        let gaps = Source::Cluster(self.cluster.clone()).load(&self.controller.signs(), &[], &mut keep).await?;
        let before = self.outlook.borrow().clone();
        let outlook = before.followed_by(self.controller.weigh(&objects, now)?, gaps.is_empty());
        if outlook.presence.is_live() && !before.presence.is_live() {
            tracing::warn!("the controller is starting, so the run goes on as under a running one");
        }
        // This needs no clock, so it holds even if ours is wrong.
        if !before.renewed.is_empty() && !outlook.leader.is_empty() && before.renewed != outlook.renewed {
            self.has_acted.set(true);
        }
        self.outlook.replace(outlook);
        Ok(())
    }

    fn quiet(&self) -> Duration {
        if self.outlook.borrow().has_stopped { QUIET_IF_STOPPED } else { QUIET }
    }

    async fn discard(&self, key: &Key) {
        if let Err(failure) = self.cluster.discard(key).await {
            tracing::warn!("could not remove {key}, which is harmless and goes with the next run: {failure}");
        }
    }

    async fn take_down(&self) {
        if let Some(Fence { key, .. }) = self.standing.take() {
            self.discard(&key).await;
        }
    }

    /// Each fence has a new name, so one that "already exists" was still made after the writes that it vouches for.
    async fn put_up_in(&self, namespace: &str) -> Result<Fence, Failure> {
        let write = self.controller.fence(namespace, self.serial.replace(self.serial.get() + 1));
        // It is on record before it is sent, as it may arrive even if no answer does.
        self.standing.replace(Some(Fence { key: write.key.clone(), since: Instant::now() }));
        if let Some(failure) = self.cluster.write(&write).await.err().filter(|failure| !failure.is(409)) {
            if let Some(Fence { key, .. }) = self.standing.take().filter(|_| failure.unclear()) {
                self.discard(&key).await;
            }
            return Err(failure);
        }
        let fence = Fence { key: write.key, since: Instant::now() };
        self.standing.replace(Some(fence.clone()));
        Ok(fence)
    }

    /// Any namespace will do, so one that is being deleted or is over a quota holds nothing up. `namespaces` is not empty.
    async fn put_up(&self, mut namespaces: &[&str], purpose: Purpose) -> Result<Fence, Failure> {
        loop {
            match self.put_up_in(namespaces[0]).await {
                Err(failure) if self.controller.is_down(&failure.to_string()) && purpose == Purpose::Arming => {
                    self.outage.replace(Some(failure.to_string()));
                    sleep(AGAIN).await;
                }
                Err(failure) if (failure.is(403) || failure.is(404)) && namespaces.len() > 1 => {
                    namespaces = &namespaces[1..]
                }
                result => {
                    self.outage.take();
                    return result;
                }
            }
        }
    }

    async fn listen(&self, fence: &Fence) -> Result<Heard> {
        let (mut wait, mut looked) = (Duration::from_millis(10), Instant::now());
        loop {
            sleep(wait).await;
            let is_overdue = fence.since.elapsed() >= self.quiet();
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
    async fn confirm(&self, namespaces: &[&str], purpose: Purpose) -> Result<()> {
        if !self.presence().is_live() {
            self.look().await?;
        }
        while self.presence().is_live() {
            let (leader, earlier) = (self.outlook.borrow().leader.clone(), self.standing.borrow().clone());
            let fence = match &earlier {
                Some(fence) => sleep(SETTLE).map(|()| fence.clone()).await,
                None => {
                    match self.put_up(namespaces, purpose).await {
                        Err(failure) if purpose == Purpose::Waiting => {
                            self.note(format!("whether the controller was awake, as no fence could be set ({}); it was only waited for", failure.brief()));
                            break;
                        }
                        fence => fence?,
                    }
                }
            };
            match self.listen(&fence).await? {
                // The fence stays, so that a controller which comes up later gives itself away.
                Heard::Silence => {
                    self.note(format!(
                        "that no controller runs was told from its silence: a fence got no answer in {:?}",
                        self.quiet()
                    ));
                    break;
                }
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

    fn note(&self, note: String) {
        self.not_checked.borrow_mut().insert(note);
    }

    /// Passes a fence in one of these namespaces.
    pub async fn pass(&self, namespaces: &[&str], purpose: Purpose) -> Result<(), Problem> {
        if let Some(problem) = self.failure.borrow().clone() {
            return Err(problem);
        }
        let limit =
            self.timeout + if self.presence() == Presence::Unknown { self.quiet() + SETTLE } else { Duration::ZERO };
        let cause = match tokio::time::timeout(limit, self.confirm(namespaces, purpose)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => format!("the fence could not be set or read: {error}"),
            Err(_) => format!("the controller did not answer the fence within {:?}", self.timeout),
        };
        let left = match purpose {
            Purpose::Arming => "the pod was not handed to it",
            Purpose::Waiting => "the Workload stays and still holds quota, though its pod is not managed",
        };
        let hint = "check that the controller runs and keeps up, or raise --fence-timeout; then run again";
        let problem = match self.outage.take() {
            Some(refusal) => Code::WebhookRefuses.problem(refusal, hint),
            None => Code::WriteFailed.problem(format!("{cause}, so {left}"), hint),
        };
        self.failure.replace(Some(problem.clone()));
        Err(problem)
    }

    /// Asks a controller that may or may not run before anything is written, so that no backlog of ours can pass for its absence.
    pub async fn settle_doubt(&self, namespace: &str) {
        // What goes wrong here does so again at the first fence, which reports it.
        let _ = self.pass(&[namespace], Purpose::Waiting).await;
        self.failure.take();
        self.not_checked.take();
    }

    /// Whether its webhooks have been down for longer than it is waited for.
    pub fn is_lost(&self) -> bool {
        self.down_since.get().is_some_and(|since| since.elapsed() >= self.timeout)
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

    /// Removes every fence, and returns what the run has to admit.
    pub async fn sweep(&self) -> BTreeSet<String> {
        self.take_down().await;
        for key in self.controller.leftovers() {
            self.discard(&key).await;
        }
        self.not_checked.take()
    }
}
