//! `queue open` and `queue close`: no write if the queue is already so, and no success until the controller agrees.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::installed::Wishes;
use super::session::{
    Session, unrecorded, {self},
};
use super::{Exit, describe, new_run_id};
use crate::cli::QueueArgs;
use crate::cli::flags::TargetFlags;
use crate::cluster::{Backoff, Failure};
use crate::execute::rewrite::{rewritten, would_rewrite};
use crate::k8s::resource::Key;
use crate::k8s::write::{Verb, Write};
use crate::scheduler::need::Stage;
use crate::scheduler::overview::{Position, Switch};
use crate::stop::Stop;
use crate::terminal;
use crate::text::clean;
use crate::verdict::problem::Problem;

const POLL: Duration = Duration::from_millis(200);

/// What has been written so far.
#[derive(Default)]
struct Sent {
    changed_queue: bool,
    /// A change of the queue went out, and no answer came.
    unanswered: bool,
    /// A request for the controller to act on, and consume.
    request: Option<Key>,
}

/// A dry run that fails says nothing here: the write itself will tell.
async fn would_be_rewritten(session: &Session, write: &Write, before: &str) -> Result<Option<Problem>> {
    if write.verb != Verb::Patch || !session.mutators().await?.may_see(&write.key) {
        return Ok(None);
    }
    let Ok(reply) = session.cluster()?.rehearse(write).await else { return Ok(None) };
    Ok(rewritten(before, &write.body, &reply)?.map(|field| would_rewrite(&write.key, &field)))
}

/// `Ok(Err(..))` says why the queue is not where it should be.
async fn drive(
    session: &Session,
    key: &Key,
    to: Position,
    timeout: Duration,
    sent: &mut Sent,
) -> Result<Result<String, String>> {
    let (cluster, run, start, mut backoff) = (session.cluster()?, new_run_id(), Instant::now(), Backoff::default());
    loop {
        let raw = cluster.get(key).await.map_err(|failure| cluster.cannot(&format!("read {key}"), failure))?;
        let raw = raw.with_context(|| format!("there is no {key}; `importer status` lists the queues"))?;
        match session.scheduler.switch(key, &raw, to, &run)? {
            Switch::Reached(state) => return Ok(Ok(state)),
            Switch::Refused(why) => return Ok(Err(why)),
            Switch::Write(write) if sent.request.is_none() && !sent.changed_queue => {
                if let Some(problem) = would_be_rewritten(session, &write, &raw).await? {
                    return Ok(Err(format!("was left as it is: {}; {}", problem.message, problem.hint)));
                }
                cluster.turn().await;
                // A request is on record before it is sent, as it may arrive even if no answer does.
                sent.request = (write.verb == Verb::Create).then(|| write.key.clone());
                let result =
                    if sent.request.is_some() { cluster.write(&write).await } else { cluster.write_once(&write).await };
                sent.unanswered |= sent.request.is_none() && result.as_ref().is_err_and(Failure::unclear);
                match result {
                    Ok(_) => sent.changed_queue = sent.request.is_none(),
                    Err(failure) if sent.request.is_some() && failure.is(409) => {}
                    Err(failure)
                        if sent.request.is_none()
                            && (failure.passing() || failure.is(409))
                            && cluster.back_off(&mut backoff, &failure).await => {}
                    Err(failure) => {
                        sent.request.take_if(|_| !failure.unclear());
                        return Ok(Err(format!("could not be changed: {failure}{}", failure.advice())));
                    }
                }
            }
            _ if start.elapsed() > timeout => {
                return Ok(Err(format!(
                    "was not confirmed by its controller within {timeout:?}; check that the controller is running"
                )));
            }
            _ => tokio::time::sleep(POLL).await,
        }
    }
}

pub async fn run(args: &QueueArgs, to: Position, stop: &Stop) -> Result<Exit> {
    let wishes = Wishes { target: TargetFlags { kind: args.target, ..TargetFlags::default() }, ..Wishes::default() };
    let opening = async {
        let mut session = Session::locate(
            session::open(&args.connection, &[]).await?,
            &args.connection,
            &wishes,
            stop,
            &mut unrecorded,
        )
        .await?;
        session.load(Stage::Switch, &mut unrecorded).await.map(|()| session)
    };
    let session = stop.or(opening).await?;
    let (key, mut sent) = (session.scheduler.queue_resource().key("", &args.name), Sent::default());
    let outcome = stop.or(drive(&session, &key, to, args.timeout, &mut sent)).await;

    // A request that nobody has taken would fire whenever a controller next starts.
    let mut withdrawn = false;
    if let Some(request) = &sent.request {
        let cluster = session.cluster()?;
        withdrawn =
            cluster.discard(request).await.map_err(|failure| cluster.cannot(&format!("remove {request}"), failure))?;
    }
    let wrote = sent.changed_queue || sent.unanswered || (sent.request.is_some() && !withdrawn);
    let outcome = match outcome {
        Err(error) if wrote && !stop.requested() => {
            Err(format!("may have changed, but that is not confirmed: {}", describe(&error)))
        }
        outcome => outcome?,
    };
    match outcome {
        Ok(state) => succeed(&format!("{key} is {}{state}.", if wrote || withdrawn { "" } else { "already " }), wrote),
        Err(why) => {
            let left = if withdrawn {
                ". No controller took the Command, so it was removed and nothing has changed"
            } else {
                ""
            };
            terminal::say(&format!("error: {key} {why}{left}"));
            Ok(if wrote { Exit::Partial } else { Exit::Errors })
        }
    }
}

/// Exit 2 would say that nothing was written, so a failure to print is no such error after a write.
fn succeed(line: &str, wrote: bool) -> Result<Exit> {
    match terminal::print(|_, out| writeln!(out, "{}", clean(line))) {
        Err(error) if wrote => {
            terminal::say(&format!("error: {}\n{line}", describe(&error)));
            Ok(Exit::Partial)
        }
        printed => printed.map(|()| Exit::Clean),
    }
}
