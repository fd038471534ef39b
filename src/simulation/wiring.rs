//! Does what `import` and `undo` do before they write: reads the cluster, judges its pods, and makes the protocols.

use std::time::Duration;

use anyhow::Result;

use super::objects::{NAMESPACE, TEAM};
use crate::cluster::Cluster;
use crate::k8s::owner::Owner;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::kueue::{Kueue, Version};
use crate::mapping::Mapping;
use crate::policy::{Policy, Settled};
use crate::scheduler::need::{Reach, Stage};
use crate::scheduler::options::Options;
use crate::scheduler::protocol::{Controller, GRACE, Protocol};
use crate::scheduler::{Run, Scheduler};
use crate::survey::Source;
use crate::verdict::marks::LEAVING;
use crate::verdict::record::has_record;
use crate::verdict::row::Outcome;
use crate::verdict::sighting::Sighting;

/// The defaults of `--fence-timeout` and of `undo --wait`.
pub const FENCE_TIMEOUT: Duration = Duration::from_secs(120);
const WAIT: Duration = Duration::from_secs(10);
/// The outcomes by which a run says that work is in its queue.
pub const IMPORTED: [Outcome; 2] = [Outcome::Imported, Outcome::AlreadyImported];

/// What a command hands to the executor.
pub struct Plan<'a> {
    pub units: Vec<Planned<'a>>,
    pub controller: Box<dyn Controller + 'a>,
    pub pause: Duration,
}

pub struct Planned<'a> {
    pub protocol: Box<dyn Protocol + 'a>,
    /// For the import of a lone pod, whether an earlier run has begun it.
    pub begun: Option<bool>,
}

async fn load(source: &Source, scope: &[String]) -> Result<Scheduler> {
    let options = Options { jobs: true, ..Options::default() };
    let mut target = Scheduler::Kueue(Box::new(Kueue::new(Version::V1beta2, None, options)));
    for stage in [Stage::Locate, Stage::Main, Stage::Search] {
        let needs = target.needs(stage);
        source.load(&needs, scope, &mut |resource, raw| target.absorb(&resource.kind, raw).map(drop)).await?;
        target.index()?;
    }
    Ok(target)
}

async fn list(source: &Source, resource: Resource, scope: &[String]) -> Result<Vec<String>> {
    let mut objects = Vec::new();
    let mut keep = |_: &Resource, raw: &str| {
        objects.push(raw.to_owned());
        Ok(())
    };
    source.load(&[Reach::Scope(Query::all(resource)).required()], scope, &mut keep).await?;
    Ok(objects)
}

fn sight(target: &Scheduler, pods: &[String]) -> serde_json::Result<Vec<Sighting>> {
    let mut sightings = Vec::new();
    for raw in pods {
        let mut seen = target.sight(serde_json::from_str(raw)?, raw)?;
        seen.selected = true;
        sightings.push(seen);
    }
    Ok(sightings)
}

pub async fn import<T>(cluster: &Cluster, id: &str, execute: impl AsyncFnOnce(Plan<'_>) -> T) -> Result<T> {
    let (source, scope) = (Source::Cluster(cluster.clone()), [NAMESPACE.to_owned()]);
    let target = load(&source, &scope).await?;
    let policy = Policy { mapping: Some(Mapping::for_label(TEAM, &[])), ..Policy::default() };
    let pods = list(&source, Resource::pods(), &scope).await?;
    let mut rows = Vec::new();
    for raw in &pods {
        rows.extend(policy.resolve(&target, &serde_json::from_str(raw)?, raw)?);
    }
    let owned = rows.iter().filter_map(|row| Some((&*row.namespace, row.owner.as_deref()?)));
    let owners = source.owners(owned, &mut |_, _| Ok(())).await?;
    let Settled { rows, units, .. } = policy.settle(&target, rows, &sight(&target, &pods)?, &owners, &scope);

    let recheck = |pod: &_, raw: &_, row: &_| policy.recheck(&target, pod, raw, row);
    let mut planned = Vec::new();
    for unit in units.iter().filter(|unit| unit.importable(&rows)) {
        let (protocol, begun) = target.import(Run { id, recheck: &recheck }, unit, &rows);
        planned.push(Planned { protocol, begun: unit.whole.is_none().then_some(begun) });
    }
    Ok(execute(Plan { units: planned, controller: target.controller(id, &scope).unwrap(), pause: GRACE }).await)
}

pub async fn undo<T>(cluster: &Cluster, id: &str, execute: impl AsyncFnOnce(Plan<'_>) -> T) -> Result<T> {
    let (source, scope) = (Source::Cluster(cluster.clone()), [NAMESPACE.to_owned()]);
    let target = load(&source, &scope).await?;
    let pods = sight(&target, &list(&source, Resource::pods(), &scope).await?)?;
    let mut jobs = Vec::new();
    for raw in list(&source, Resource::of::<k8s_openapi::api::batch::v1::Job>(), &scope).await? {
        let job: Owner = serde_json::from_str(&raw)?;
        if has_record(&job.metadata) || job.metadata.annotation(LEAVING).is_some() {
            jobs.push(job);
        }
    }
    let found = target.imported(&pods, &jobs, &scope).into_iter().filter(|found| found.refusal.is_none());
    let units = found.map(|found| Planned { protocol: found.protocol, begun: None }).collect();
    Ok(execute(Plan { units, controller: target.controller(id, &scope).unwrap(), pause: WAIT }).await)
}
