//! `snapshot`: reads just as a check does, and prints what it reads.

use std::collections::BTreeMap;
use std::io::{
    BufWriter, Write, {self},
};

use anyhow::Result;

use super::installed::{Installed, Wishes};
use super::session::{
    Session, {self},
};
use super::{Exit, history};
use crate::cli::SnapshotArgs;
use crate::cli::flags::TargetFlags;
use crate::k8s::cluster_name::{SNAPSHOT_FOR, SNAPSHOT_KEY};
use crate::k8s::object::Bare;
use crate::k8s::pod::Pod;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::scheduler::need::Reach;
use crate::snapshot::kept;
use crate::stop::Stop;
use crate::survey::podless::Podless;
use crate::text::json_line;
use crate::verdict::history::NO_EVENTS;
use crate::verdict::listed::Listed;
use crate::verdict::target::Target;

/// Pods are written as they come, one namespace after another, and the rest is sorted, so that an unchanged
/// cluster gives the same file. A run that fails leaves the List unclosed, so it can never pass for a whole one.
pub async fn run(args: &SnapshotArgs, stop: &Stop) -> Result<Exit> {
    let source = session::open(&args.connection, &[]).await?;
    let installed = Installed::find(&source).await?;
    let mut others = BTreeMap::new();
    let record = &mut |resource: &Resource, raw: &str| {
        let Bare { metadata } = serde_json::from_str(raw)?;
        let key = (resource.kind.clone(), resource.api_version.clone(), metadata.namespace, metadata.name);
        if *resource != Resource::pods() {
            others.entry(key).or_insert(json_line(&kept(resource, raw)?));
        }
        Ok(())
    };
    let mut load = async |kind| {
        let wishes = Wishes {
            target: TargetFlags { kind, ..TargetFlags::default() },
            before_install: true,
            ..Wishes::default()
        };
        let mut session = Session::start(source.clone(), &args.connection, &args.scope, &wishes, stop, record).await?;
        session.load_cache(record).await.map(|()| session)
    };
    // Volcano comes first, because it reads more of each node.
    if args.target.is_none() && installed.volcano && installed.kueue.is_some() {
        load(Some(Target::Volcano)).await?;
    }
    let mut session = load(args.target).await?;

    let (mut out, mut separator, mut pods) = (BufWriter::new(io::stdout().lock()), "", Vec::new());
    let cluster = json_line(&serde_json::to_value(&session.cluster_name)?);
    write!(out, r#"{{"apiVersion":"v1","kind":"List","{SNAPSHOT_KEY}":{cluster},"#)?;
    if let Some(named) = &args.scope.only {
        write!(out, r#""{SNAPSHOT_FOR}":{},"#, json_line(&named.to_string().into()))?;
    }
    write!(out, r#""items":["#)?;
    let mut write = |object: &str| write!(out, "{}\n{object}", std::mem::replace(&mut separator, ","));
    let query = Query { labels: args.scope.selector.clone().unwrap_or_default(), ..Query::all(Resource::pods()) };
    for namespace in session.namespaces.chunks(1) {
        let mut listing = source.start(&query, namespace, stop);
        while let Some(page) = listing.next().await.transpose()? {
            for raw in page.items() {
                let pod: Pod = serde_json::from_str(raw)?;
                if session.focus.as_ref().is_none_or(|focus| focus.has_pod(&pod.metadata)) {
                    pods.push(Listed::of(&pod));
                    write(&json_line(&kept(&query.resource, raw)?))?;
                }
            }
        }
    }
    let podless = if args.scope.is_partial() { Podless::Neither } else { Podless::Both };
    session.follow_with(&Vec::from_iter(&pods), podless, record).await?;
    if !history::events(&session, record).await?.1 {
        session.note(NO_EVENTS.into());
    }
    // One that is idle has no pod to be found by, and `suggest` allows for its next Job.
    let cron_jobs = [Reach::Scope(Query::all(Resource::cron_jobs())).optional()];
    let mut in_scope = |resource: &Resource, raw: &str| {
        let Bare { metadata } = serde_json::from_str(raw)?;
        let is_wanted = session.focus.as_ref().is_none_or(|focus| focus.has_object(resource, &metadata));
        if is_wanted && session.namespaces.contains(&metadata.namespace) { record(resource, raw) } else { Ok(()) }
    };
    if !source.load(&cron_jobs, &session.namespaces, &mut in_scope).await?.is_empty() {
        session.note("CronJobs could not be listed, so a draft cannot allow for those that are idle".into());
    }
    others.values().try_for_each(|object| write(object))?;
    writeln!(out, "\n]}}")?;
    out.flush()?;
    for note in session.not_checked() {
        tracing::warn!("the snapshot is incomplete: {note}");
    }
    Ok(Exit::Clean)
}
