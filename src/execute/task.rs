//! Drives one unit's protocol. This is the one place where a write is retried: never as it was,
//! but by reading again and asking the protocol what is left to do.

use std::cell::Cell;
use std::time::Instant;

use anyhow::Result;
use futures::TryStreamExt;
use k8s_openapi::jiff::Timestamp;

use super::refusal::problem_of;
use crate::cluster::{Backoff, Cluster, Failure};
use crate::model::object::Key;
use crate::model::problem::{Code, Problem};
use crate::model::row::Outcome;
use crate::model::step::{Barrier, Ending, FRESH, Holder, Locator, Observed, Protocol, Step, Subject, Verb, Write};

pub struct Task<'a> {
    pub id: usize,
    protocol: Box<dyn Protocol + 'a>,
    observed: Observed,
    subjects_known: bool,
    holder_read: Option<Instant>,
    /// The UID and generation of the holder that the last barrier was passed for.
    passed_for: Option<(String, i64)>,
    backoff: Backoff,
    writes: usize,
}

pub enum Pause {
    At(Barrier),
    Over(Ending),
}

fn failed(problem: Problem) -> Pause {
    Pause::Over(Ending { outcome: Outcome::Failed, problem: Some(problem) })
}

fn unreadable(cause: impl std::fmt::Display) -> Problem {
    Code::WriteFailed.problem(
        format!("could not read back what was written: {cause}"),
        "run the same command again; it carries on from here",
    )
}

async fn get(cluster: &Cluster, key: &Key) -> Result<Option<String>, Problem> {
    cluster.get(key).await.map_err(|failure| problem_of("get", key, &failure, &[]))
}

/// Parse errors are not quoted, as they may quote the object.
fn odd_reply(_: serde_json::Error) -> Problem {
    unreadable("the reply is not the object that was expected")
}

pub async fn read_subjects(cluster: &Cluster, protocol: &dyn Protocol) -> Result<Vec<Subject>, Problem> {
    let mut subjects = Vec::new();
    let mut take = |raw: &str| protocol.subject(raw).map(|subject| subjects.extend(subject)).map_err(odd_reply);
    match protocol.subjects() {
        Locator::One(key) => get(cluster, &key).await?.iter().try_for_each(|raw| take(raw))?,
        Locator::Among(query, namespace) => {
            let mut pages = std::pin::pin!(cluster.list(&query, &namespace));
            while let Some(page) = pages.try_next().await.map_err(unreadable)? {
                page.items().try_for_each(&mut take)?;
            }
        }
    }
    subjects.sort_by_key(|subject| !subject.first);
    Ok(subjects)
}

impl<'a> Task<'a> {
    /// A task that starts by reading everything.
    pub fn new(id: usize, protocol: Box<dyn Protocol + 'a>) -> Self {
        let (observed, backoff) = Default::default();
        Self { id, protocol, observed, subjects_known: false, holder_read: None, passed_for: None, backoff, writes: 0 }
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

    fn holder_version(&self) -> Option<(String, i64)> {
        self.observed.holder.as_ref().map(|holder| (holder.meta.uid.clone(), holder.meta.generation))
    }

    /// What was seen before a barrier says nothing about after it.
    fn reach(&mut self, barrier: Barrier) -> Pause {
        self.passed_for = self.holder_version();
        (self.observed.holder, self.holder_read) = (None, None);
        // After a fence a lone subject need not be read: the patch's precondition notices any change.
        if barrier == Barrier::Pause || matches!(self.protocol.subjects(), Locator::Among(..)) {
            (self.observed.subjects, self.subjects_known) = (Vec::new(), false);
        }
        Pause::At(barrier)
    }

    pub fn release(&mut self, barrier: Result<Barrier, &Problem>) {
        match barrier {
            Ok(barrier) => self.observed.passed = Some(barrier),
            Err(problem) => self.give_up(problem.clone()),
        }
    }

    /// Cleaning up starts from a fresh read, since another importer may have armed the subject meanwhile.
    fn give_up(&mut self, problem: Problem) {
        self.observed.failure.get_or_insert(problem);
        (self.subjects_known, self.holder_read) = (false, None);
    }

    /// Subjects first: then a subject that is seen armed is never paired with a holder from before it was.
    async fn refresh(&mut self, cluster: &Cluster) -> Result<(), Problem> {
        if !self.subjects_known {
            self.observed.subjects = read_subjects(cluster, &*self.protocol).await?;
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
        } else if let Some(at) = self.observed.subjects.iter().position(|subject| subject.meta.name == write.key.name) {
            self.observed.subjects.splice(at..=at, self.protocol.subject(&reply)?);
        }
        Ok(())
    }

    /// Sends a write once. An error is final: the write has used up its tries, or cannot succeed.
    async fn attempt(&mut self, cluster: &Cluster, write: &Write, wrote: &Cell<bool>) -> Result<(), Problem> {
        let on_holder = write.key == *self.protocol.holder();
        let touched = self.observed.touched;
        self.observed.passed.take_if(|passed| !passed.outlasts(on_holder, write.verb == Verb::PatchStatus, touched));
        let result = cluster.write_once(write).await;
        if result.as_ref().err().is_none_or(Failure::unclear) {
            wrote.set(true);
            self.observed.touched |= !on_holder;
        }
        let failure = match result {
            Ok(reply) => {
                self.backoff = Backoff::default();
                return self.accept(write, reply).map_err(odd_reply);
            }
            Err(failure) => failure,
        };
        let problem = problem_of(write.verb.name(), &write.key, &failure, &self.observed.subjects);
        if !failure.is(429) {
            (self.subjects_known, self.holder_read) = (false, None);
        }
        // Losing a race for the holder means that someone else moved it on, which `writes` bounds.
        if on_holder && failure.is(409) && self.writes < 12 {
            return Ok(());
        }
        let worth_retrying = failure.passing() || failure.is(409) || failure.is(404);
        if worth_retrying && cluster.back_off(&mut self.backoff, &failure).await { Ok(()) } else { Err(problem) }
    }

    /// Carries on until the protocol ends, or has to wait at a barrier.
    pub async fn run(&mut self, cluster: &Cluster, wrote: &Cell<bool>) -> Pause {
        let mut has_turn = false;
        loop {
            if let Err(problem) = self.refresh(cluster).await {
                return failed(problem);
            }
            match self.protocol.next(&self.observed, Timestamp::now()) {
                Err(error) => return failed(odd_reply(error)),
                Ok(Step::End(ending)) => return Pause::Over(ending),
                Ok(Step::Barrier(barrier)) => return self.reach(barrier),
                Ok(Step::GiveUp(problem)) => self.give_up(problem),
                // Having had to wait, decide again: what the write rests on may have aged.
                Ok(Step::Write(_)) if !has_turn && cluster.turn().await => has_turn = true,
                Ok(Step::Write(_)) if self.writes > 1000 + 16 * self.observed.subjects.len() => {
                    return failed(unreadable("something else keeps changing it back"));
                }
                Ok(Step::Write(write)) => {
                    (has_turn, self.writes) = (false, self.writes + 1);
                    let Err(problem) = self.attempt(cluster, &write, wrote).await else { continue };
                    self.backoff = Backoff::default();
                    if let Some(first) = self.observed.failure.replace(problem.clone()) {
                        let message = format!("{}; and cleaning up failed too: {}", first.message, problem.message);
                        return failed(
                            Code::WriteFailed
                                .problem(message, "run the same command again, or `importer undo` to free the quota"),
                        );
                    }
                }
            }
        }
    }
}
