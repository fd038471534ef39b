//! Server-side dry runs, which find a missing right or a refusing webhook before anything is written.

use std::collections::BTreeSet;

use serde_json::json;

use super::refusal::problem_of;
use super::rewrite::{rewritten, would_rewrite};
use super::task::{odd_reply, read_subjects};
use crate::cluster::{Cluster, Failure};
use crate::k8s::write::Write;
use crate::scheduler::protocol::Protocol;
use crate::verdict::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only the patch that arms the subject.
    Subject,
    /// The holder's creation as well.
    Creation,
    /// The right to each later write of the holder as well.
    Everything,
}

#[derive(Default)]
pub struct Probed {
    pub subject: Option<Problem>,
    pub holder: Option<Problem>,
}

/// `None` if the unit has changed, so that another has to stand for its kind.
pub async fn probe(cluster: &Cluster, protocol: &dyn Protocol, depth: Depth) -> Option<Probed> {
    let subjects = match read_subjects(cluster, protocol).await {
        Ok(subjects) => subjects,
        Err(problem) => return Some(Probed { subject: Some(problem), holder: None }),
    };
    let (arm, create) = protocol.rehearsal(&subjects).ok()??;
    let refusal = async |write: &Write, counts: fn(&Failure) -> bool| {
        let failure = cluster.rehearse(write).await.err().filter(counts)?;
        Some(problem_of(write.verb.name(), &write.key, &failure, &subjects))
    };
    // An object that has changed, gone or come to exist says nothing about what is allowed.
    let about_rights = |failure: &Failure| !failure.is(409) && !failure.is(404);
    let holder = async {
        let mut found = if depth == Depth::Subject { None } else { refusal(&create, about_rights).await };
        // Rights are judged before the body is, so an empty one will do.
        for &verb in protocol.later_verbs().iter().filter(|_| depth == Depth::Everything) {
            if found.is_none() {
                found = refusal(&Write::new(&create.key, verb, json!({})), |failure| {
                    failure.is(403) && !failure.by_webhook()
                })
                .await;
            }
        }
        found
    };
    let (subject, holder) = tokio::join!(refusal(&arm, about_rights), holder);
    Some(Probed { subject, holder })
}

/// How often a dry run is repeated for a subject that changes between its read and its patch.
const TRIES: usize = 3;

/// Tries every patch of the unit, since a webhook may rewrite some pods and not others. That outweighs any refusal.
/// A subject that keeps changing is let through here, as its patch is tried once more before it is made.
pub async fn rehearse_all(cluster: &Cluster, protocol: &dyn Protocol) -> Result<(), Problem> {
    let (mut refusal, mut changed) = (None, None::<BTreeSet<String>>);
    for _ in 0..TRIES {
        let subjects = read_subjects(cluster, protocol).await?;
        let due = changed.replace(BTreeSet::new());
        let mut writes = protocol.patches(&subjects).map_err(odd_reply)?;
        writes.retain(|write| due.as_ref().is_none_or(|names| names.contains(&write.key.name)));
        for write in writes {
            let before = subjects.iter().find(|subject| subject.meta.name == write.key.name).map_or("{}", |s| &s.raw);
            match cluster.rehearse(&write).await {
                Ok(reply) => {
                    if let Some(field) = rewritten(before, &write.body, &reply).map_err(odd_reply)? {
                        return Err(would_rewrite(&write.key, &field));
                    }
                }
                Err(failure) if failure.is(409) || failure.is(404) => {
                    changed.get_or_insert_default().extend([write.key.name])
                }
                Err(failure) => {
                    refusal = refusal.or(Some(problem_of(write.verb.name(), &write.key, &failure, &subjects)))
                }
            }
        }
        if changed.as_ref().is_some_and(BTreeSet::is_empty) {
            break;
        }
    }
    refusal.map_or(Ok(()), Err)
}
