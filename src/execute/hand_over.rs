//! Drives one hand-over: reads the owner and its dependents, asks what is next, does that, and reads again.

use std::cell::Cell;
use std::time::Duration;

use futures::TryStreamExt;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::refusal::problem_of;
use super::rewrite::{has_rewritten, rewritten, would_rewrite};
use super::task::{odd_reply, unreadable};
use crate::cluster::{Cluster, Failure};
use crate::handover::step::{Change, Family, Step};
use crate::handover::{HandOver, order};
use crate::k8s::loose::Loose;
use crate::k8s::object::Meta;
use crate::scheduler::protocol::Subject;
use crate::verdict::problem::{Code, Problem};

const POLL: Duration = Duration::from_millis(200);
/// Past this many rounds of writes, something else keeps changing the objects back.
const MOST_ROUNDS: usize = 200;

/// Why a change was not made.
enum Setback {
    /// Another look may get past it.
    Passing(Problem),
    Final(Problem),
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self::Final(problem)
    }
}

fn setback(Change { write, before }: &Change, failure: &Failure) -> Setback {
    let quotable = [Subject::new(Meta::default(), &before.to_string())];
    let problem = problem_of(write.verb.name(), &write.key, failure, &quotable);
    if failure.passing() || failure.is(409) || failure.is(404) {
        Setback::Passing(problem)
    } else {
        Setback::Final(problem)
    }
}

/// What the reply has changed without our asking. An object that was read as metadata alone has nothing to compare.
fn unasked(Change { write, before }: &Change, reply: &str) -> Result<Option<String>, Problem> {
    if before["spec"].is_null() {
        Ok(None)
    } else {
        rewritten(&before.to_string(), &write.body, reply).map_err(odd_reply)
    }
}

/// `None` if the owner has gone, or is going.
async fn read(cluster: &Cluster, hand_over: &HandOver) -> Result<Option<Family>, Problem> {
    let key = &hand_over.key;
    let found = cluster.get(key).await.map_err(|failure| problem_of("get", key, &failure, &[]))?;
    let owner: Value = found.map_or(Ok(Value::Null), |raw| serde_json::from_str(&raw)).map_err(odd_reply)?;
    if owner["metadata"]["uid"] != hand_over.uid || owner.is_terminating() {
        return Ok(None);
    }
    let mut dependents = Vec::new();
    for query in hand_over.kind.dependents(hand_over, &owner) {
        let mut pages = std::pin::pin!(cluster.list(&query, &key.namespace));
        while let Some(page) = pages.try_next().await.map_err(unreadable)? {
            for raw in page.items() {
                dependents.push((query.resource.clone(), serde_json::from_str(raw).map_err(odd_reply)?));
            }
        }
    }
    Ok(Some(Family { owner, dependents }))
}

/// Every change is tried first, since Kueue's own webhooks rewrite the templates of some owners.
async fn try_out(cluster: &Cluster, change: &Change) -> Result<(), Setback> {
    let reply = cluster.rehearse(&change.write).await.map_err(|failure| setback(change, &failure))?;
    unasked(change, &reply)?.map_or(Ok(()), |field| Err(would_rewrite(&change.write.key, &field).into()))
}

/// Finds what would stop the hand-over, and writes nothing.
pub async fn rehearse(cluster: &Cluster, hand_over: &HandOver) -> Result<(), Problem> {
    let Some(family) = read(cluster, hand_over).await? else { return Ok(()) };
    if let Step::Stop(problem) = order::next(hand_over, &family, "dry-run", false) {
        // Before an import, the pods are not yet as the hand-over needs them.
        if problem.code != Code::GroupIncomplete {
            return Err(problem);
        }
    }
    for change in order::rehearsal(hand_over, &family) {
        if let Err(Setback::Final(problem)) = try_out(cluster, &change).await {
            return Err(problem);
        }
    }
    Ok(())
}

pub struct Driver<'a> {
    pub cluster: &'a Cluster,
    pub run: &'a str,
    /// How long one step may take.
    pub timeout: Duration,
    /// Whether anything was, or may have been, written.
    pub wrote: Cell<bool>,
}

impl Driver<'_> {
    /// `made` counts the changes that are made.
    async fn make(&self, changes: &[Change], made: &mut usize) -> Result<(), Setback> {
        for change in changes {
            try_out(self.cluster, change).await?;
            self.cluster.turn().await;
            let result = self.cluster.write_once(&change.write).await;
            self.wrote.set(self.wrote.get() || result.as_ref().err().is_none_or(Failure::unclear));
            let reply = result.map_err(|failure| setback(change, &failure))?;
            *made += 1;
            if let Some(field) = unasked(change, &reply)? {
                return Err(has_rewritten(&change.write.key, &field).into());
            }
        }
        Ok(())
    }

    pub async fn drive(&self, hand_over: &HandOver) -> Result<(), Problem> {
        let (mut made, mut rounds, mut progressed) = (0, 0, Instant::now());
        while let Some(family) = read(self.cluster, hand_over).await? {
            let before = made;
            let result = match order::next(hand_over, &family, self.run, made > 0) {
                Step::Done => break,
                Step::Stop(problem) => return Err(problem),
                Step::Wait(what) => Err(Setback::Passing(Code::HandOverUnfinished.problem(
                    format!("{} was waiting for {what} when {:?} were up", hand_over.key, self.timeout),
                    "see that the controller runs, and run the same command again; until then the owner may be on hold",
                ))),
                Step::Write(changes) => self.make(&changes, &mut made).await,
                Step::WriteAfter(quiet, changes) => {
                    sleep(quiet).await;
                    self.make(&changes, &mut made).await
                }
            };
            if made > before {
                (rounds, progressed) = (rounds + 1, Instant::now());
            }
            match result {
                Err(Setback::Final(problem)) => return Err(problem),
                Err(Setback::Passing(problem)) if progressed.elapsed() > self.timeout => return Err(problem),
                Err(Setback::Passing(_)) => sleep(POLL).await,
                Ok(()) if rounds > MOST_ROUNDS + family.dependents.len() => {
                    return Err(unreadable("something else keeps changing it back"));
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }
}
