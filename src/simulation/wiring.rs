//! Does what `import`, `undo` and `move` do before they write: reads the cluster, judges its pods, and makes the protocols.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use tokio::time::error::Elapsed;

use super::objects::{NAMESPACE, SECOND, TEAM};
use crate::cluster::Cluster;
use crate::k8s::owner::{Owner, Owners, is_built_in};
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::kueue::install::settings::Settings;
use crate::kueue::{Kueue, Version};
use crate::mapping::Mapping;
use crate::policy::{Policy, Settled};
use crate::scheduler::mover::{Audited, Errand, Itinerary, Mover};
use crate::scheduler::need::{Reach, Stage};
use crate::scheduler::options::Options;
use crate::scheduler::protocol::{Controller, Ending, GRACE, Protocol};
use crate::scheduler::writer::{Found, Run, Writer};
use crate::scheduler::{Auditor, Cache};
use crate::survey::Source;
use crate::survey::podless::{Podless, Search};
use crate::verdict::listed::Listed;
use crate::verdict::marks::LEAVING;
use crate::verdict::problem::Codes;
use crate::verdict::record::has_record;
use crate::verdict::route::Destination;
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

async fn load(source: &Source, scope: &[String]) -> Result<Kueue> {
    let options = Options { jobs: true, ..Options::default() };
    let mut kueue = Kueue::new(Settings::new(Version::V1beta2, None, options), Timestamp::now());
    for stage in [Stage::Locate, Stage::Main, Stage::Search] {
        let needs = kueue.needs(stage);
        let gaps = source.load(&needs, scope, &mut |resource, raw| kueue.absorb(&resource.kind, raw).map(drop)).await?;
        kueue.index(gaps)?;
    }
    Ok(kueue)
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

fn sight(kueue: &Kueue, pods: &[String]) -> serde_json::Result<Vec<Sighting>> {
    let mut sightings = Vec::new();
    for raw in pods {
        let mut seen = kueue.sight(serde_json::from_str(raw)?, raw)?;
        seen.selected = true;
        sightings.push(seen);
    }
    Ok(sightings)
}

async fn owners_of(source: &Source, kueue: &Kueue, pods: &[&Listed]) -> Result<Owners> {
    source.owners(pods, Search { podless: Podless::Neither, namespaces: &[] }, kueue, &mut |_, _| Ok(())).await
}

async fn check(source: &Source, kueue: &Kueue, policy: &Policy, scope: &[String]) -> Result<Settled> {
    let pods = list(source, Resource::pods(), scope).await?;
    let mut judged = Vec::new();
    for raw in &pods {
        judged.extend(policy.resolve(kueue, &serde_json::from_str(raw)?, raw)?);
    }
    let mut owners = owners_of(source, kueue, &Vec::from_iter(judged.iter().map(|judged| &judged.pod))).await?;
    owners.iter_mut().for_each(|owner| kueue.unqueue(&mut owner.metadata));
    policy.settle(kueue, judged, &sight(kueue, &pods)?, &owners, scope)
}

/// Gives the endings of the second round. The first is left out unless the move `has_bridges`.
pub async fn moves(
    cluster: &Cluster,
    id: &str,
    has_bridges: bool,
    execute: impl AsyncFn(Plan<'_>) -> Result<Vec<Ending>, Elapsed>,
) -> Result<Result<Vec<Ending>, Elapsed>> {
    let (source, scope) = (Source::Cluster(cluster.clone()), [NAMESPACE.to_owned()]);
    let mut kueue = load(&source, &scope).await?;
    let pods = sight(&kueue, &list(&source, Resource::pods(), &scope).await?)?;
    let owners = owners_of(&source, &kueue, &Vec::from_iter(pods.iter().map(|seen| &seen.pod))).await?;
    let (rows, _) = kueue.verify(&pods, &owners, &scope, Codes::default());
    let second = Destination { queue: Ok(SECOND.into()), rule: None, allowed: Codes::default() };
    let to = &pods.iter().map(|seen| (seen.pod.uid.clone(), second.clone())).collect();
    let audited = Audited { namespaces: &scope, pods: &pods, owners: &owners, rows: &rows, only_holders: None };
    let Itinerary { routes, lifted, leftovers, .. } =
        kueue.itinerary(&audited, &Errand::Move { to, from: &[], is_mapped: false });
    kueue.lift(lifted);
    let policy = Policy { routes: Some(routes), ..Policy::default() };
    let Settled { rows, units, .. } = check(&source, &kueue, &policy, &scope).await?;

    let recheck = |pod: &_, raw: &_, fingerprint| policy.recheck(&kueue, pod, raw, fingerprint);
    let round = async |protocols: Vec<Box<dyn Protocol + '_>>| {
        let units = protocols.into_iter().map(|protocol| Planned { protocol, begun: None }).collect();
        execute(Plan { units, controller: kueue.controller(id, &scope).unwrap(), pause: WAIT }).await
    };
    let held = round(units.iter().filter(|_| has_bridges).map(|unit| kueue.bridge(id, unit, &rows)).collect()).await?;
    let going = units.iter().filter(|_| held.iter().all(|ending| ending.outcome != Outcome::Failed));
    let endings = round(going.map(|unit| kueue.import(Run { id, recheck: &recheck }, unit, &rows).0).collect()).await?;
    let sweeps = units.iter().map(|unit| kueue.unbridge(unit, &rows));
    Ok(round(sweeps.chain(leftovers.into_iter().map(|leftover| leftover.protocol)).collect()).await.map(|_| endings))
}

pub async fn import<T>(cluster: &Cluster, id: &str, execute: impl AsyncFnOnce(Plan<'_>) -> T) -> Result<T> {
    let (source, scope) = (Source::Cluster(cluster.clone()), [NAMESPACE.to_owned()]);
    let kueue = load(&source, &scope).await?;
    let policy = Policy { mapping: Some(Mapping::for_label(TEAM, &[])), ..Policy::default() };
    let Settled { rows, units, .. } = check(&source, &kueue, &policy, &scope).await?;

    let recheck = |pod: &_, raw: &_, fingerprint| policy.recheck(&kueue, pod, raw, fingerprint);
    let mut planned = Vec::new();
    for unit in &units {
        let (protocol, begun) = kueue.import(Run { id, recheck: &recheck }, unit, &rows);
        planned.push(Planned { protocol, begun: unit.whole.is_none().then_some(begun) });
    }
    Ok(execute(Plan { units: planned, controller: kueue.controller(id, &scope).unwrap(), pause: GRACE }).await)
}

pub async fn undo<T>(cluster: &Cluster, id: &str, execute: impl AsyncFnOnce(Plan<'_>) -> T) -> Result<T> {
    let (source, scope) = (Source::Cluster(cluster.clone()), [NAMESPACE.to_owned()]);
    let kueue = load(&source, &scope).await?;
    let pods = sight(&kueue, &list(&source, Resource::pods(), &scope).await?)?;
    let mut owners = Vec::new();
    for resource in kueue.whole_kinds().into_iter().filter(|kind| is_built_in(&kind.api_version)) {
        for raw in list(&source, resource.clone(), &scope).await? {
            let owner = Owner::parse(&resource.api_version, &raw, kueue.blueprint(&resource, &raw)?)?;
            if has_record(&owner.metadata) || owner.metadata.annotation(LEAVING).is_some() {
                owners.push((resource.clone(), owner));
            }
        }
    }
    let found = Found { namespaces: &scope, pods: &pods, owners: &Owners::default(), marked: &owners };
    let protocols = kueue.imported(&found).into_iter().filter_map(|found| found.protocol.ok());
    let units = protocols.map(|protocol| Planned { protocol, begun: None }).collect();
    Ok(execute(Plan { units, controller: kueue.controller(id, &scope).unwrap(), pause: WAIT }).await)
}
