//! Drives one unit's protocol. This is the one place where a write is retried: never as it was,
//! but by reading again and asking the protocol what is left to do.

use anyhow::Result;
use futures::TryStreamExt;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;

use super::refusal::problem_of;
use super::rewrite::{has_rewritten, rewritten, would_rewrite};
use super::surroundings::Surroundings;
use crate::cluster::{Backoff, Cluster, Failure};
use crate::k8s::object::Bare;
use crate::k8s::query::Query;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};
use crate::scheduler::protocol::{
    Barrier, Ending, FRESH, Holder, Locator, Observed, Protocol, Step, Subject, failed_twice,
};
use crate::verdict::marks::LEAVING;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::Outcome;

/// A holder's UID, its generation, and the mark of whoever is taking it out.
type HolderVersion = (String, i64, Option<String>);

pub struct Task<'a> {
    pub id: usize,
    protocol: Box<dyn Protocol + 'a>,
    observed: Observed,
    subjects_known: bool,
    holder_read: Option<Instant>,
    /// The holder that the last barrier was passed for.
    passed_for: Option<HolderVersion>,
    /// The patch whose dry run has just come back as it was sent.
    rehearsed: Option<Value>,
    /// Why it cannot go on at all.
    stuck: Option<Problem>,
    backoff: Backoff,
    writes: usize,
}

pub enum Pause {
    At(Barrier),
    Over(Ending),
}

/// Why a write was not made.
enum Setback {
    /// A right or a policy forbids it, so no later try would get past.
    Refusal(Problem),
    /// Anything else, which may be over in a moment.
    Outage(Problem),
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self::Outage(problem)
    }
}

fn failed(problem: Problem) -> Pause {
    Pause::Over(Ending { outcome: Outcome::Failed, problem: Some(problem) })
}

pub fn unreadable(cause: impl std::fmt::Display) -> Problem {
    Code::WriteFailed.problem(
        format!("could not read back what was written: {cause}"),
        "run the same command again; it carries on from here",
    )
}

async fn get(cluster: &Cluster, key: &Key) -> Result<Option<String>, Problem> {
    cluster.get(key).await.map_err(|failure| problem_of("get", key, &failure, &[]))
}

/// Parse errors are not quoted, as they may quote the object.
pub fn odd_reply(_: serde_json::Error) -> Problem {
    unreadable("the reply is not the object that was expected")
}

/// Calls `take` with each object that is there.
async fn read(
    cluster: &Cluster,
    place: Locator,
    mut take: impl FnMut(&str) -> serde_json::Result<()>,
) -> Result<(), Problem> {
    match place {
        Locator::One(key) => get(cluster, &key).await?.iter().try_for_each(|raw| take(raw)).map_err(odd_reply)?,
        Locator::Nowhere(_) => {}
        Locator::Among(query, namespace) => {
            let mut pages = std::pin::pin!(cluster.list(&query, &namespace));
            while let Some(page) = pages.try_next().await.map_err(unreadable)? {
                page.items().try_for_each(&mut take).map_err(odd_reply)?;
            }
        }
    }
    Ok(())
}

async fn read_companions(cluster: &Cluster, protocol: &dyn Protocol) -> Result<Vec<Subject>, Problem> {
    let (uids, mut companions) = (protocol.companions(), Vec::new());
    let take = |raw: &str| {
        let Bare { metadata } = serde_json::from_str(raw)?;
        companions.extend(uids.contains(metadata.uid.as_str()).then(|| Subject::new(metadata, raw)));
        Ok(())
    };
    if !uids.is_empty() {
        read(cluster, Locator::Among(Query::all(Resource::pods()), protocol.holder().namespace.clone()), take).await?;
    }
    Ok(companions)
}

pub async fn read_subjects(cluster: &Cluster, protocol: &dyn Protocol) -> Result<Vec<Subject>, Problem> {
    let mut subjects = Vec::new();
    read(cluster, protocol.subjects(), |raw| protocol.subject(raw).map(|subject| subjects.extend(subject))).await?;
    subjects.sort_by_key(|subject| !subject.first);
    Ok(subjects)
}

impl<'a> Task<'a> {
    /// A task that starts by reading everything.
    pub fn new(id: usize, protocol: Box<dyn Protocol + 'a>) -> Self {
        let (observed, backoff, holder_read, passed_for, rehearsed, stuck) = Default::default();
        Self {
            id,
            protocol,
            observed,
            subjects_known: false,
            holder_read,
            passed_for,
            rehearsed,
            stuck,
            backoff,
            writes: 0,
        }
    }

    /// A task whose subject has just been listed. Unless `begun`, its holder is taken to be absent, which a create will test.
    pub fn listed(id: usize, protocol: Box<dyn Protocol + 'a>, raw: &str, begun: bool) -> serde_json::Result<Self> {
        let subjects = Vec::from_iter(protocol.subject(raw)?);
        let untouched = !begun && subjects.iter().all(|subject| subject.changed.is_none() && subject.arm.is_some());
        let observed = Observed { subjects, ..Observed::default() };
        Ok(Self {
            observed,
            subjects_known: true,
            holder_read: untouched.then(Instant::now),
            ..Self::new(id, protocol)
        })
    }

    pub fn namespace(&self) -> &str {
        &self.protocol.holder().namespace
    }

    fn holder_version(&self) -> Option<HolderVersion> {
        let meta = &self.observed.holder.as_ref()?.meta;
        Some((meta.uid.clone(), meta.generation, meta.annotation(LEAVING).map(String::from)))
    }

    fn forget(&mut self) {
        (self.subjects_known, self.holder_read) = (false, None);
    }

    /// What was seen before a barrier says nothing about after it, unless there is no controller to change it.
    fn forget_over(&mut self, barrier: Barrier, live: bool) {
        // After a fence a lone subject need not be read: the patch's precondition notices any change.
        let is_lone = matches!(self.protocol.subjects(), Locator::One(_)) && self.observed.companions.is_empty();
        if barrier != Barrier::Fence || !is_lone {
            (self.observed.subjects, self.subjects_known) = (Vec::new(), false);
        }
        if live || !self.subjects_known {
            (self.observed.holder, self.holder_read) = (None, None);
        }
    }

    pub fn release(&mut self, barrier: Result<Barrier, &Problem>, live: bool) {
        match barrier {
            Ok(barrier) => {
                self.observed.passed = Some(barrier);
                self.forget_over(barrier, live);
            }
            Err(problem) => self.fail(problem.clone()),
        }
    }

    /// Cleaning up starts from a fresh read, since another importer may have armed the subject meanwhile.
    fn give_up(&mut self, problem: Problem) {
        self.observed.failure.get_or_insert(problem);
        self.forget();
    }

    /// Subjects first: then a subject that is seen armed is never paired with a holder from before it was.
    async fn refresh(&mut self, cluster: &Cluster) -> Result<(), Problem> {
        if !self.subjects_known {
            self.observed.subjects = read_subjects(cluster, &*self.protocol).await?;
            self.observed.companions = read_companions(cluster, &*self.protocol).await?;
            self.subjects_known = true;
        }
        // A holder that is absent need not be fresh: all that can follow is its creation.
        if self.holder_read.is_none_or(|read| self.observed.holder.is_some() && read.elapsed() > FRESH) {
            let holder =
                get(cluster, self.protocol.holder()).await?.map(Holder::parse).transpose().map_err(odd_reply)?;
            (self.observed.holder, self.holder_read) = (holder, Some(Instant::now()));
        }
        if self.holder_version() != self.passed_for {
            self.observed.passed = None;
        }
        Ok(())
    }

    fn accept(&mut self, write: &Write, reply: String) -> serde_json::Result<()> {
        if write.key == *self.protocol.holder() {
            self.observed.holder = (write.verb != Verb::Delete).then(|| Holder::parse(reply)).transpose()?;
            self.holder_read = Some(Instant::now());
        } else if self.observed.is_companion(&write.key) {
            let Bare { metadata } = serde_json::from_str(&reply)?;
            if let Some(known) = self.observed.companions.iter_mut().find(|known| known.meta.uid == metadata.uid) {
                *known = Subject::new(metadata, &reply);
            }
            // Another run may have made a holder meanwhile, which needs the other companions as they are.
            self.holder_read.take_if(|_| self.observed.holder.is_none());
        } else if let Some(at) = self.observed.subjects.iter().position(|subject| subject.meta.name == write.key.name) {
            self.observed.subjects.splice(at..=at, self.protocol.subject(&reply)?);
        }
        Ok(())
    }

    /// Decides what follows a request that failed: another look, or an error if it has used up its tries or cannot succeed.
    async fn recover(&mut self, around: &Surroundings<'_>, write: &Write, failure: Failure) -> Result<(), Setback> {
        let problem = problem_of(write.verb.name(), &write.key, &failure, &self.observed.subjects);
        if !failure.is(429) {
            self.forget();
        }
        // Losing a race for the holder means that someone else moved it on, which `writes` bounds.
        if write.key == *self.protocol.holder() && failure.is(409) && self.writes < 12 {
            return Ok(());
        }
        if around.waits_out(&failure).await {
            self.writes -= 1;
            return Ok(());
        }
        let worth_retrying = failure.passing() || failure.is(409) || failure.is(404);
        if worth_retrying && around.cluster.back_off(&mut self.backoff, &failure).await {
            return Ok(());
        }
        let is_refusal = !worth_retrying && (failure.by_webhook() || failure.is(403));
        Err(if is_refusal { Setback::Refusal(problem) } else { Setback::Outage(problem) })
    }

    /// What the reply to a patch has changed without our asking.
    fn rewritten(&self, write: &Write, reply: &str) -> Result<Option<String>, Problem> {
        let before = self.observed.raw(&write.key, self.protocol.holder()).filter(|_| write.verb == Verb::Patch);
        before.map_or(Ok(None), |before| rewritten(before, &write.body, reply).map_err(odd_reply))
    }

    async fn rehearse(&mut self, around: &Surroundings<'_>, write: Write) -> Result<(), Setback> {
        let reply = match around.cluster.rehearse_once(&write).await {
            Ok(reply) => reply,
            Err(failure) => return self.recover(around, &write, failure).await,
        };
        if let Some(field) = self.rewritten(&write, &reply)? {
            return Err(Setback::Refusal(would_rewrite(&write.key, &field)));
        }
        self.rehearsed = Some(write.body);
        Ok(())
    }

    /// Sends a write once, or first its dry run if a webhook may rewrite it. An error is final.
    async fn attempt(&mut self, around: &Surroundings<'_>, write: Write, is_needed: bool) -> Result<(), Setback> {
        let is_patch = write.verb == Verb::Patch;
        let is_exposed = is_patch && around.mutators.may_see(&write.key);
        // A webhook that has fooled one dry run gets no second pod.
        if is_patch && around.was_rewritten.get() && write.key != *self.protocol.holder() {
            return Err(Setback::Outage(Code::WebhookRewrites.problem(
                "left alone, since a mutating webhook or policy has just rewritten another pod",
                "have whoever runs it exempt your user, and run the same command again",
            )));
        }
        if is_exposed && self.rehearsed.take().as_ref() != Some(&write.body) {
            return self.rehearse(around, write).await;
        }
        let (on_holder, touched) = (write.key == *self.protocol.holder(), self.observed.touched);
        self.observed.passed.take_if(|passed| !passed.outlasts(on_holder, write.verb == Verb::PatchStatus, touched));
        let result = around.cluster.write_once(&write).await;
        if result.as_ref().err().is_none_or(Failure::unclear) {
            around.wrote.set(true);
            self.observed.touched |= is_needed && !on_holder;
        }
        let reply = match result {
            Ok(reply) => reply,
            Err(failure) => return self.recover(around, &write, failure).await,
        };
        self.backoff = Backoff::default();
        if let Some(lookout) = around.lookout.filter(|_| on_holder && write.verb != Verb::Delete) {
            lookout.is_up();
        }
        if !on_holder && let Some(field) = self.rewritten(&write, &reply)? {
            around.was_rewritten.set(true);
            self.stuck = Some(has_rewritten(&write.key, &field));
        }
        Ok(self.accept(&write, reply).map_err(odd_reply)?)
    }

    /// A unit that fails while it cleans up after another failure ends there.
    fn fail(&mut self, problem: Problem) {
        self.stuck = self.observed.failure.as_ref().map(|first| failed_twice(first, &problem, self.namespace()));
        self.backoff = Backoff::default();
        self.give_up(problem);
    }

    fn do_without(&mut self, outage: Option<Problem>) {
        self.observed.outage = outage;
        (self.observed.did_without, self.backoff) = (true, Backoff::default());
        self.forget();
    }

    /// Carries on until the protocol ends, or has to wait at a barrier.
    pub async fn run(&mut self, around: &Surroundings<'_>) -> Pause {
        let mut has_turn = false;
        loop {
            if let Some(problem) = self.stuck.take() {
                return failed(problem);
            }
            if let Err(problem) = self.refresh(around.cluster).await {
                return failed(problem);
            }
            self.observed.live = around.is_live();
            let (write, is_needed) = match self.protocol.next(&self.observed, Timestamp::now()) {
                Err(error) => return failed(odd_reply(error)),
                Ok(Step::End(ending)) => return Pause::Over(ending),
                Ok(Step::Barrier(barrier)) => {
                    self.passed_for = self.holder_version();
                    self.forget_over(barrier, self.observed.live);
                    return Pause::At(barrier);
                }
                Ok(Step::GiveUp(problem)) => {
                    self.give_up(problem);
                    continue;
                }
                Ok(Step::Write(write)) => (write, true),
                Ok(Step::Try(write)) => (write, false),
            };
            // Having had to wait, decide again: what the write rests on may have aged.
            if !std::mem::take(&mut has_turn) && around.cluster.turn().await {
                has_turn = true;
                continue;
            }
            self.writes += 1;
            if self.writes > 1000 + 32 * (self.observed.subjects.len() + self.observed.companions.len()) {
                return failed(unreadable("something else keeps changing it back"));
            }
            match self.attempt(around, write, is_needed).await {
                Ok(()) => {}
                Err(Setback::Refusal(problem) | Setback::Outage(problem)) if is_needed => self.fail(problem),
                Err(Setback::Refusal(_)) => self.do_without(None),
                Err(Setback::Outage(problem)) => self.do_without(Some(problem)),
            }
        }
    }
}
