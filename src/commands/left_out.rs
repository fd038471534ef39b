//! Finishes the count of what a mapping leaves out: the namespaces that it does not name, less all that a queue counts
//! or that has opted out.

use anyhow::Result;

use super::session::{Session, unrecorded};
use crate::cluster::answered;
use crate::k8s::pod::Pod;
use crate::k8s::query::Query;
use crate::policy::left_out::{LeftOut, Tally, merged};
use crate::policy::opt_outs::OptOuts;
use crate::survey::podless::{Podless, Search};
use crate::verdict::listed::Listed;

/// A mapping that names its namespaces sets the scope, so a team that it forgets is never listed.
async fn add_other_namespaces(session: &mut Session, tally: &Tally<'_>, query: &Query) -> Result<()> {
    let Some(others) = session.other_namespaces.clone() else {
        session.note("namespaces could not be listed, so any that the mapping forgets would be missed".into());
        return Ok(());
    };
    if others.is_empty() {
        return Ok(());
    }
    let listing = session.source.start(query, &others, &session.stop);
    let count = |pod: Pod, raw: &str| tally.add(&*session.scheduler, &pod, raw).map(|()| None::<()>);
    match session.survey(listing, count, |_, _| {}) {
        Err(error) if answered(&error, 403) => session.note(
            "pods of namespaces that the mapping does not name could not be listed, so a forgotten team would be missed"
                .into(),
        ),
        counted => drop(counted?),
    }
    Ok(())
}

/// `query` is how the pods in scope were listed, and `is_scope_implied` whether the mapping chose their namespaces.
pub async fn find(
    session: &mut Session,
    tally: Tally<'_>,
    query: &Query,
    is_scope_implied: bool,
) -> Result<Vec<LeftOut>> {
    if is_scope_implied {
        add_other_namespaces(session, &tally, query).await?;
    }
    let families = tally.families();
    let samples = Vec::from_iter(families.iter().map(|(pod, _)| pod));
    let search = Search { podless: Podless::Neither, namespaces: &[] };
    let owners = session.source.owners(&samples, search, &*session.scheduler, &mut unrecorded).await?;
    let opt_outs = OptOuts::new(&session.opted_out, &owners);
    let is_forgotten =
        |pod: &Listed| !session.scheduler.counts_by_owner(pod, &owners) && opt_outs.bearer(pod).is_none();
    let outside = families.into_iter().filter(|(pod, _)| is_forgotten(pod));
    Ok(merged(outside.map(|(_, sum)| sum)))
}
