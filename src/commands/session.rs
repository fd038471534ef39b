//! What every command starts from: a source, the target that is installed there, and the namespaces in scope.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use crate::cli::flags::{Connection, Scope, TargetFlags};
use crate::cluster::connect::Identity;
use crate::cluster::{Cluster, Limits};
use crate::dump::Dump;
use crate::model::need::{Gaps, Need, Reach, Stage};
use crate::model::object::{Bare, Query, Resource};
use crate::model::owner::Owners;
use crate::model::pod::Pod;
use crate::model::row::{Pool, Row};
use crate::model::selector::Selector;
use crate::model::sighting::Sighting;
use crate::model::text::{count, did_you_mean};
use crate::resolve::needs_owners;
use crate::source::pipeline::Listing;
use crate::source::{Sink, Source};
use crate::stop::Stop;
use crate::target::kueue::{Config, Kueue, Version};
use crate::target::volcano::{self, Volcano};
use crate::target::{Kind, Options, Target};
use crate::{files, terminal};

pub async fn open(connection: &Connection, files: &[PathBuf]) -> Result<Source> {
    if !files.is_empty() {
        return Ok(Source::Dump(Arc::new(Dump::load(files)?)));
    }
    let Connection { kubeconfig, context, user, groups, qps, .. } = connection;
    let identity = Identity {
        kubeconfig: kubeconfig.clone(),
        context: context.clone(),
        user: user.clone(),
        groups: groups.clone(),
    };
    let timeout =
        Some(connection.request_timeout).filter(|timeout| !timeout.is_zero()).unwrap_or(Duration::from_secs(30));
    let burst = connection.burst.or(qps.map(|qps| qps as u32)).unwrap_or(1).max(1);
    Ok(Source::Cluster(
        Cluster::connect(&identity, Limits { timeout, chunk_size: connection.chunk_size, qps: *qps, burst }).await?,
    ))
}

/// The schedulers whose APIs a source has.
pub struct Installed {
    pub kueue: Option<Version>,
    pub volcano: bool,
}

impl Installed {
    pub async fn find(source: &Source) -> Result<Self> {
        let [newer, older] = Version::NEWEST_FIRST.map(Version::api_version);
        let (newer, older, volcano) =
            tokio::try_join!(source.discover(&newer), source.discover(&older), source.discover(volcano::API_VERSION))?;
        let served = || {
            Version::NEWEST_FIRST
                .into_iter()
                .zip([&newer, &older])
                .filter_map(|(version, kinds)| Some((version, kinds.as_ref()?)))
        };
        // Any version but the stored one goes through Kueue's conversion webhook, which is down when Kueue is.
        let stored = served().find(|(version, kinds)| {
            let hash = Sha256::digest(format!("{}/Workload", version.api_version()));
            kinds.iter().any(|kind| kind.storage_version_hash.as_ref().is_some_and(|stored| stored.0 == hash[..8]))
        });
        Ok(Self { kueue: stored.or(served().next()).map(|(version, _)| version), volcano: volcano.is_some() })
    }
}

/// What a command asks of its session.
#[derive(Default)]
pub struct Wishes {
    pub target: TargetFlags,
    pub options: Options,
    /// Flags of the command's own that only Kueue has a use for.
    pub for_kueue: Vec<&'static str>,
    /// The namespaces to use when no flag names any.
    pub namespaces: Option<Vec<String>>,
    /// Whether the command can do without the target's CRDs.
    pub before_install: bool,
}

pub struct Session {
    pub source: Source,
    pub target: Target,
    /// Sorted.
    pub namespaces: Vec<String>,
    pub workers: usize,
    pub stop: Stop,
    installed: bool,
    notes: BTreeSet<String>,
}

pub fn unrecorded(_: &Resource, _: &str) -> Result<()> {
    Ok(())
}

fn choose(installed: &Installed, wishes: &Wishes) -> Result<(Target, bool)> {
    let flags = &wishes.target;
    let mut options = wishes.options.clone();
    options.exclude_resource_prefixes.extend(flags.exclude_resource_prefixes.iter().cloned());
    let found = if installed.volcano && installed.kueue.is_none() { Kind::Volcano } else { Kind::Kueue };
    if flags.kind.unwrap_or(found) == Kind::Volcano {
        let given = [
            (options.jobs, "--jobs"),
            (flags.kueue_config.is_some(), "--kueue-config"),
            (!options.exclude_resource_prefixes.is_empty(), "--exclude-resource-prefixes"),
        ];
        if let Some(flag) =
            given.iter().filter(|(given, _)| *given).map(|(_, flag)| flag).chain(&wishes.for_kueue).next()
        {
            bail!("{flag} is for Kueue, but the target is Volcano; leave the flag out");
        }
        return Ok((Target::Volcano(Box::new(Volcano::new(options))), installed.volcano));
    }
    let read = |path: &PathBuf| Config::parse(&files::read_small(path)?).with_context(|| path.display().to_string());
    let kueue =
        Kueue::new(installed.kueue.unwrap_or_default(), flags.kueue_config.as_ref().map(read).transpose()?, options);
    Ok((Target::Kueue(Box::new(kueue)), installed.kueue.is_some()))
}

impl Session {
    /// Finds the target, but no scope.
    pub async fn locate(
        source: Source,
        connection: &Connection,
        wishes: &Wishes,
        stop: &Stop,
        record: &mut Sink<'_>,
    ) -> Result<Self> {
        let (target, installed) = choose(&Installed::find(&source).await?, wishes)?;
        if !installed && source.cluster().is_some() && !wishes.before_install {
            match wishes.target.kind {
                Some(kind) => bail!("this cluster does not have {kind}'s CRDs; install them, or check --context"),
                None => bail!("this cluster has neither Kueue's CRDs nor Volcano's; install them, or check --context"),
            }
        }
        let (workers, stop) = (connection.concurrent_workers.into(), stop.clone());
        let mut session =
            Self { source, target, namespaces: Vec::new(), workers, stop, installed, notes: BTreeSet::new() };
        session.load(Stage::Locate, record).await?;
        Ok(session)
    }

    pub async fn start(
        source: Source,
        connection: &Connection,
        scope: &Scope,
        wishes: &Wishes,
        stop: &Stop,
        record: &mut Sink<'_>,
    ) -> Result<Self> {
        let listing = source.clone();
        let (mut session, known) =
            tokio::try_join!(Self::locate(source, connection, wishes, stop, record), read_namespaces(&listing, None))?;
        let named = Some(scope.namespaces.clone())
            .filter(|named| !named.is_empty())
            .or(wishes.namespaces.clone().filter(|_| !scope.all_namespaces));
        let named = named.or_else(|| {
            Some(vec![session.source.cluster()?.default_namespace().into()]).filter(|_| !scope.all_namespaces)
        });
        let known = match (known, &named) {
            (None, Some(named)) => read_namespaces(&listing, Some(named)).await?,
            (known, _) => known,
        };
        let system =
            |name: &String| scope.all_namespaces && (name == "kube-system" || name == session.target.own_namespace());
        let chosen: BTreeSet<String> = match (named, &known) {
            (Some(named), _) => named.into_iter().collect(),
            (None, Some(known)) => known.keys().filter(|name| !system(name)).cloned().collect(),
            (None, None) => bail!("-A needs the right to list namespaces; ask for it, or name them with -n"),
        };
        session.namespaces = chosen.into_iter().collect();
        let Some(known) = known else {
            session.notes.insert("namespaces could not be read, so a misspelt one would only look empty".into());
            return Ok(session);
        };
        for name in &session.namespaces {
            let place = if session.source.cluster().is_some() { "this cluster" } else { "the files" };
            let advice = || did_you_mean(name, known.keys().map(String::as_str));
            let raw = known
                .get(name)
                .with_context(|| format!("there is no namespace {name} in {place}{}; check its spelling", advice()))?;
            if let Some(raw) = raw {
                session.target.absorb("Namespace", raw)?;
                record(&Resource::namespaces(), raw)?;
            }
        }
        tracing::info!("{} in {}", session.target.kind(), count(session.namespaces.len(), "namespace"));
        Ok(session)
    }

    async fn meet(&mut self, mut needs: Vec<Need>, record: &mut Sink<'_>) -> Result<()> {
        needs.iter_mut().for_each(|need| need.optional |= !self.installed);
        let mut absorb = |resource: &Resource, raw: &str| {
            if self.target.absorb(&resource.kind, raw)? { record(resource, raw) } else { Ok(()) }
        };
        let gaps = self.source.load(&needs, &self.namespaces, &mut absorb).await?;
        self.target.note_gaps(gaps);
        Ok(())
    }

    pub async fn load(&mut self, stage: Stage, record: &mut Sink<'_>) -> Result<()> {
        self.meet(self.target.needs(stage), record).await
    }

    pub async fn load_cache(&mut self, record: &mut Sink<'_>) -> Result<()> {
        self.load(Stage::Main, record).await?;
        self.load(Stage::Search, record).await?;
        tracing::info!("the cache is loaded");
        Ok(())
    }

    /// Whether a killed run has left a fence to sweep.
    pub fn has_leftovers(&self) -> bool {
        self.target.fences("", &self.namespaces).is_some_and(|fence| !fence.leftovers().is_empty())
    }

    /// Starts listing pods, and loads the cache while the first pages arrive.
    pub async fn list_pods(&mut self, query: &Query) -> Result<Listing> {
        let listing = self.source.start(query, &self.namespaces, &self.stop);
        self.load_cache(&mut unrecorded).await.map(|()| listing)
    }

    /// Judges each pod of a listing, and keeps what `judge` makes of it.
    pub fn survey<T: Send>(
        &self,
        listing: Listing,
        judge: impl Fn(Pod, &str) -> serde_json::Result<Option<T>> + Sync,
        row: fn(&mut T) -> &mut Row,
    ) -> Result<Vec<T>> {
        let (bar, mut pool, mut kept) = (terminal::progress("Reading", None), Pool::default(), Vec::new());
        let collect = |mut made| {
            pool.share(row(&mut made));
            kept.push(made);
            bar.inc(1);
            Ok(())
        };
        listing.process(self.workers, |raw| judge(serde_json::from_str(raw)?, raw), collect)?;
        tracing::info!("read {}", count(kept.len(), "pod"));
        Ok(kept)
    }

    /// The pods of a listing that `wanted` picks, marked by whether `selector` takes them into scope.
    pub fn sight(&self, listing: Listing, selector: &Selector, wanted: fn(&Sighting) -> bool) -> Result<Vec<Sighting>> {
        let sight = |pod: Pod, raw: &str| {
            let selected = selector.matches(&pod.metadata.labels);
            let mut seen = self.target.sight(pod, raw)?;
            seen.selected = selected;
            Ok(Some(seen).filter(wanted))
        };
        let mut pods = self.survey(listing, sight, |seen| &mut seen.row)?;
        pods.sort_unstable_by(|a, b| a.row.id().cmp(&b.row.id()));
        Ok(pods)
    }

    /// Every pod in the scope's namespaces, finished or not. Holders cannot be judged from a selection of pods.
    pub async fn census(&mut self, scope: &Scope) -> Result<Vec<Sighting>> {
        let listing = self.list_pods(&Query::all(Resource::pods())).await?;
        self.sight(listing, &scope.selector.clone().unwrap_or_default(), |_| true)
    }

    /// Reads the pods' owners, and then once more the holders that seem to be missing.
    pub async fn follow<'a>(
        &mut self,
        rows: impl Iterator<Item = &'a Row> + Clone,
        record: &mut Sink<'_>,
    ) -> Result<Owners> {
        let open = rows.filter(|row| needs_owners(row));
        let mut owners = self
            .source
            .owners(open.clone().filter_map(|row| Some((&*row.namespace, row.owner.as_deref()?))), record)
            .await?;
        self.notes.append(&mut owners.not_checked);
        if self.source.cluster().is_some() {
            let again =
                self.target.doubted(open, &owners).iter().map(|namespace| self.target.refresh(namespace)).collect();
            self.meet(again, &mut unrecorded).await?;
        }
        Ok(owners)
    }

    pub fn not_checked(&self) -> BTreeSet<String> {
        self.target.not_checked().into_iter().chain(self.notes.iter().cloned()).collect()
    }

    pub fn cluster(&self) -> Result<&Cluster> {
        self.source.cluster().context("this needs a cluster, not files")
    }
}

/// All namespaces, or those of `only` that exist, each with its object if it has one. `None` without the right to read them.
async fn read_namespaces(source: &Source, only: Option<&[String]>) -> Result<Option<BTreeMap<String, Option<String>>>> {
    let resource = Resource::namespaces();
    let needs: Vec<Need> = match only {
        Some(names) => names.iter().map(|name| Reach::One(resource.key("", name)).optional()).collect(),
        None => vec![Reach::Cluster(Query::metadata(resource)).optional()],
    };
    let mut known = BTreeMap::new();
    if let Source::Dump(dump) = source {
        known.extend(dump.namespaces_of(&Resource::pods()).into_iter().map(|name| (name, None)));
    }
    let mut keep = |_: &Resource, raw: &str| {
        let Bare { metadata } = serde_json::from_str(raw)?;
        ensure!(!metadata.name.is_empty(), "it has no name");
        known.insert(metadata.name, Some(raw.to_owned()));
        Ok(())
    };
    let gaps: Gaps = source.load(&needs, &[], &mut keep).await?;
    Ok(gaps.is_empty().then_some(known))
}
