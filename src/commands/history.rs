//! Reads the Events in scope, for `verify`, `status` and `snapshot`.

use anyhow::Result;

use super::session::{Session, unrecorded};
use crate::k8s::event::{self, Event};
use crate::k8s::resource::Resource;
use crate::scheduler::need::Reach;
use crate::survey::Sink;
use crate::verdict::history::{self, Eviction, NO_EVENTS, REACH, REACH_OF_FILES};
use crate::verdict::sighting::Sighting;

/// Those that tell of work which was stopped, and whether all could be read.
pub async fn events(session: &Session, record: &mut Sink<'_>) -> Result<(Vec<Event>, bool)> {
    let mut events = Vec::new();
    let mut keep = |resource: &Resource, raw: &str| {
        let event: Event = serde_json::from_str(raw)?;
        if event.actor().is_some() && session.namespaces.contains(&event.involved_object.namespace) {
            events.push(event);
            record(resource, raw)?;
        }
        Ok(())
    };
    let gaps = session.source.load(&[Reach::Scope(event::query()).optional()], &session.namespaces, &mut keep).await?;
    Ok((events, gaps.is_empty()))
}

/// What was stopped in the scope's namespaces. A pod that is gone has no labels left, so no selector narrows this.
pub async fn evictions(session: &mut Session, pods: &[Sighting]) -> Result<Vec<Eviction>> {
    let (events, are_whole) = events(session, &mut unrecorded).await?;
    let reach = match (session.source.cluster(), are_whole) {
        (None, _) => REACH_OF_FILES,
        (Some(_), true) => REACH,
        (Some(_), false) => NO_EVENTS,
    };
    session.note(reach.into());
    let mut evictions = history::evictions(pods, &events, session.scheduler.recall(&session.namespaces));
    session.sift(&mut evictions, |eviction| Some(&eviction.object), "eviction");
    Ok(evictions)
}
