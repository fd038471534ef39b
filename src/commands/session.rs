//! What every command starts from: a source, the target that is installed there, and the namespaces in scope.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::focus::Finder;
use super::installed::{Installed, Wishes, choose};
use super::spelling::Proofreader;
use super::{beside, scope};
use crate::cli::flags::{ConnectionFlags, REQUEST_TIMEOUT, Scope, spelt};
use crate::cluster::connect::Identity;
use crate::cluster::{Cluster, Limits};
use crate::dump::Dump;
use crate::execute::Lookout;
use crate::handover::record::has_record;
use crate::k8s::cluster_name::{ClusterName, SNAPSHOT_FOR};
use crate::k8s::object::{Bare, Labels, Meta};
use crate::k8s::owner::{Owner, Owners};
use crate::k8s::pod::Pod;
use crate::k8s::query::Query;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::webhook::Mutators;
use crate::policy::focus::Focus;
use crate::policy::named::Named;
use crate::report::address::Address;
use crate::scheduler::Scheduler;
use crate::scheduler::need::{Need, Reach, Stage};
use crate::scheduler::presence::Installation;
use crate::stop::Stop;
use crate::survey::pipeline::Listing;
use crate::survey::podless::{Podless, Search};
use crate::survey::{Sink, Source};
use crate::terminal;
use crate::text::{count, some_of};
use crate::verdict::listed::Listed;
use crate::verdict::pool::Pool;
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;

pub const FENCE_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn open(connection: &ConnectionFlags, files: &[PathBuf]) -> Result<Source> {
    if !files.is_empty() {
        return Ok(Source::Dump(Arc::new(Dump::load(files)?)));
    }
    let ConnectionFlags { kubeconfig, context, user, groups, qps, .. } = connection;
    let identity = Identity {
        kubeconfig: kubeconfig.clone(),
        context: context.clone(),
        user: user.clone(),
        groups: groups.clone(),
    };
    let timeout = Some(connection.request_timeout).filter(|timeout| !timeout.is_zero()).unwrap_or(REQUEST_TIMEOUT);
    let burst = connection.burst.or(qps.map(|qps| qps as u32)).unwrap_or(1).max(1);
    Ok(Source::Cluster(
        Cluster::connect(&identity, Limits { timeout, chunk_size: connection.chunk_size, qps: *qps, burst }).await?,
    ))
}

pub struct Session {
    pub source: Source,
    pub scheduler: Box<dyn Scheduler>,
    /// Sorted.
    pub namespaces: Vec<String>,
    /// The namespaces that `-A` would add. `None` without the right to list them.
    pub other_namespaces: Option<Vec<String>>,
    /// What `--for` names.
    pub focus: Option<Arc<Focus>>,
    /// The namespaces that have opted out.
    pub opted_out: BTreeSet<String>,
    pub cluster_name: ClusterName,
    pub proofreader: Proofreader,
    pub workers: usize,
    pub stop: Stop,
    pub address: Address,
    /// The labels of the namespaces in scope, as far as they could be read.
    labels: HashMap<String, Labels>,
    installed: bool,
    /// Whether Volcano is installed beside the target, and has yet to be read.
    lacks_ties: bool,
    notes: BTreeSet<String>,
}

pub fn unrecorded(_: &Resource, _: &str) -> Result<()> {
    Ok(())
}

impl Session {
    /// Finds the target, but no scope.
    pub async fn locate(
        source: Source,
        connection: &ConnectionFlags,
        wishes: &Wishes,
        stop: &Stop,
        record: &mut Sink<'_>,
    ) -> Result<Self> {
        let found = Installed::find(&source).await?;
        let (scheduler, installed) = choose(&found, wishes)?;
        let lacks_ties = found.volcano && scheduler.target() == Target::Kueue;
        if !installed && source.cluster().is_some() && !wishes.before_install {
            match wishes.target.kind {
                Some(kind) => bail!("this cluster does not have {kind}'s CRDs; install them, or check --context"),
                None => bail!("this cluster has neither Kueue's CRDs nor Volcano's; install them, or check --context"),
            }
        }
        let mut session = Self {
            source,
            scheduler,
            namespaces: Vec::new(),
            other_namespaces: None,
            focus: None,
            opted_out: BTreeSet::new(),
            cluster_name: ClusterName::default(),
            proofreader: Proofreader::default(),
            workers: connection.concurrent_workers.into(),
            stop: stop.clone(),
            address: connection.address(&wishes.target),
            labels: HashMap::new(),
            installed,
            lacks_ties,
            notes: BTreeSet::new(),
        };
        if let Source::Dump(dump) = &session.source {
            session.proofreader.read_manifests(dump)?;
        }
        session.proofreader.read_config_file(&wishes.target);
        session.load(Stage::Locate, record).await?;
        Ok(session)
    }

    pub async fn start(
        source: Source,
        connection: &ConnectionFlags,
        scope: &Scope,
        wishes: &Wishes,
        stop: &Stop,
        record: &mut Sink<'_>,
    ) -> Result<Self> {
        let reader = source.clone();
        let (mut session, all) =
            tokio::try_join!(Self::locate(source, connection, wishes, stop, record), scope::read(&reader, None))?;
        session.cluster_name = scope::cluster_name(&reader, all.as_ref()).await?;
        session.hold_to(&wishes.cluster)?;
        let chosen =
            scope::choose(&reader, scope, wishes.namespaces.clone(), session.scheduler.own_namespace(), all).await?;
        (session.namespaces, session.other_namespaces) = (chosen.names, chosen.others);
        session.opted_out = chosen.opted_out;
        session.narrow(scope).await?;
        for raw in session.namespaces.iter().filter_map(|name| chosen.objects.as_ref()?.get(name)) {
            session.scheduler.absorb("Namespace", raw)?;
            record(&Resource::namespaces(), raw)?;
            let Bare { metadata } = serde_json::from_str(raw)?;
            session.labels.insert(metadata.name, metadata.labels);
        }
        let blind = "namespaces could not be read, so a misspelt one would only look empty, and its opt-out be missed";
        session.notes.extend(chosen.objects.is_none().then(|| blind.into()));
        let unconfirmed = |name| format!("whether there is a namespace {name} to exclude, or that is misspelt");
        session.notes.extend(chosen.unconfirmed.iter().map(unconfirmed));
        tracing::info!("{} in {}", session.scheduler.target(), count(session.namespaces.len(), "namespace"));
        Ok(session)
    }

    /// A snapshot that was taken with `--for` has no other pods, so it is read as if the flag were given again.
    fn only(&self, scope: &Scope) -> Result<Option<Named>> {
        let (None, Source::Dump(dump)) = (&scope.only, &self.source) else { return Ok(scope.only.clone()) };
        ensure!(dump.only.len() < 2, "the snapshots are each for one of {}; pass --for", some_of(&dump.only, 5));
        let parse = |text: &String| text.parse().map_err(|error| anyhow!("the snapshot's {SNAPSHOT_FOR}: {error}"));
        dump.only.first().map(parse).transpose()
    }

    /// Finds what `--for` names, and keeps only its namespace in scope.
    async fn narrow(&mut self, scope: &Scope) -> Result<()> {
        let Some(named) = &self.only(scope)? else { return Ok(()) };
        self.address.only = spelt("--for", [named]);
        let Self { source, scheduler, namespaces, stop, .. } = &*self;
        let (focus, mut unread) = Finder { source, scheduler: &**scheduler, namespaces, stop }.find(named).await?;
        self.notes.append(&mut unread);
        (self.namespaces, self.focus) = (vec![focus.namespace.clone()], Some(Arc::new(focus)));
        Ok(())
    }

    /// Under `--for`, adds what belongs to it without a running pod to show that.
    pub fn trace(&mut self, owners: &Owners) {
        if let Some(focus) = self.focus.as_mut().map(Arc::make_mut) {
            focus.trace(owners, self.scheduler.holders(&focus.namespace));
        }
    }

    /// Under `--for`, drops what was found of other objects, and notes that.
    pub fn sift<T>(&mut self, found: &mut Vec<T>, object: fn(&T) -> Option<&str>, noun: &str) {
        self.notes.extend(self.focus.as_ref().and_then(|focus| focus.sift(found, object, noun)));
    }

    /// Where the IDs cannot be compared, the pods' own UIDs still keep a plan from acting on another cluster.
    fn hold_to(&mut self, planned: &ClusterName) -> Result<()> {
        let here = &self.cluster_name;
        match planned.is_same(here) {
            Some(false) => bail!(
                "the plan was made for cluster {planned}, but this is {here}; check --context, or make a plan for this cluster"
            ),
            None if planned.is_known() && planned != here => {
                self.note(format!(
                    "whether this is the plan's cluster, {planned}: that takes the right to read namespace kube-system"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    async fn meet(&mut self, mut needs: Vec<Need>, record: &mut Sink<'_>) -> Result<()> {
        for need in &mut needs {
            need.optional |= !self.installed;
        }
        let mut absorb = |resource: &Resource, raw: &str| {
            if !self.scheduler.absorb(&resource.kind, raw)? {
                return Ok(());
            }
            // The API server checks the fields of every other object, but not the text in this one.
            if *resource == Resource::config_maps() && self.source.cluster().is_some() {
                self.proofreader.read(raw, "its ConfigMap");
            }
            record(resource, raw)
        };
        let gaps = self.source.load(&needs, &self.namespaces, &mut absorb).await?;
        self.scheduler.index(gaps)
    }

    pub async fn load(&mut self, stage: Stage, record: &mut Sink<'_>) -> Result<()> {
        self.meet(self.scheduler.needs(stage), record).await
    }

    pub async fn load_cache(&mut self, record: &mut Sink<'_>) -> Result<()> {
        self.load(Stage::Main, record).await?;
        self.load(Stage::Search, record).await?;
        self.load(Stage::Devices, record).await?;
        if std::mem::take(&mut self.lacks_ties) {
            let volcano = beside::volcano(&self.source, &self.namespaces, record).await?;
            self.scheduler.learn_ties(volcano.ties());
        }
        tracing::info!("the cache is loaded");
        Ok(())
    }

    /// Whether a killed run has left a fence to sweep.
    pub fn has_leftovers(&self) -> bool {
        self.scheduler.controller("", &self.namespaces).is_some_and(|controller| !controller.leftovers().is_empty())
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
        share: fn(&mut T, &mut Pool),
    ) -> Result<Vec<T>> {
        let (bar, mut pool, mut kept) = (terminal::progress("Reading", None), Pool::default(), Vec::new());
        let collect = |mut made| {
            share(&mut made, &mut pool);
            kept.push(made);
            bar.inc(1);
            Ok(())
        };
        listing.process(self.workers, |raw| judge(serde_json::from_str(raw)?, raw), collect)?;
        tracing::info!("read {}", count(kept.len(), "pod"));
        Ok(kept)
    }

    /// The pods of a listing that `wanted` picks, marked by whether the scope `selects` them.
    pub fn sight(
        &self,
        listing: Listing,
        selects: impl Fn(&Meta) -> bool + Sync,
        wanted: fn(&Sighting) -> bool,
    ) -> Result<Vec<Sighting>> {
        let sight = |pod: Pod, raw: &str| {
            let selected = selects(&pod.metadata);
            let mut seen = self.scheduler.sight(pod, raw)?;
            seen.selected = selected;
            Ok(Some(seen).filter(wanted))
        };
        let mut pods = self.survey(listing, sight, Sighting::share)?;
        pods.sort_unstable_by(|a, b| a.pod.id().cmp(&b.pod.id()));
        Ok(pods)
    }

    /// Every pod in the scope's namespaces, finished or not. Holders cannot be judged from a selection of pods.
    pub async fn census(&mut self, scope: &Scope) -> Result<Vec<Sighting>> {
        let listing = self.list_pods(&Query::all(Resource::pods())).await?;
        let (selector, focus) = (scope.selector.clone().unwrap_or_default(), self.focus.as_deref());
        let selects = |pod: &Meta| selector.matches(&pod.labels) && focus.is_none_or(|focus| focus.has_pod(pod));
        self.sight(listing, selects, |_| true)
    }

    /// An owner may turn out to be built from another object. Then that is read, and the owners once more.
    async fn owners(&mut self, pods: &[&Listed], podless: Podless, record: &mut Sink<'_>) -> Result<Owners> {
        let namespaces = self.namespaces.clone();
        let search = Search { podless, namespaces: &namespaces };
        let owners = self.source.owners(pods, search, &*self.scheduler, record).await?;
        let lacking = owners.iter().filter_map(|(_, owner)| owner.blueprint.as_ref()?.lacks.clone());
        let keys: BTreeMap<String, Key> = lacking.map(|key| (key.to_string(), key)).collect();
        if keys.is_empty() {
            return Ok(owners);
        }
        self.meet(keys.into_values().map(|key| Reach::One(key).optional()).collect(), record).await?;
        self.source.owners(pods, search, &*self.scheduler, record).await
    }

    /// Reads the pods' owners, and then once more the holders that seem to be missing.
    pub async fn follow(&mut self, pods: &[&Listed], record: &mut Sink<'_>) -> Result<Owners> {
        self.follow_with(pods, Podless::Neither, record).await
    }

    /// The same, and finds these owners in scope too.
    pub async fn follow_with(&mut self, pods: &[&Listed], podless: Podless, record: &mut Sink<'_>) -> Result<Owners> {
        let mut owners = self.owners(pods, podless, record).await?;
        self.notes.append(&mut owners.not_checked);
        if self.source.cluster().is_some() {
            let mut again = Vec::new();
            for namespace in self.scheduler.doubted(pods, &owners) {
                let holders = self.scheduler.forget_holders(&namespace);
                again.push(Reach::Namespace(Query::all(holders), namespace).required());
            }
            self.meet(again, &mut unrecorded).await?;
        }
        Ok(owners)
    }

    /// Lists these kinds for the owners in scope that are `wanted`, which `what` says in words.
    pub async fn owners_that(
        &mut self,
        kinds: Vec<Resource>,
        mut wanted: impl FnMut(&Resource, &Meta, &str) -> bool,
        what: &str,
    ) -> Result<Vec<(Resource, Owner)>> {
        let (mut needs, mut found) = (Vec::new(), Vec::new());
        for kind in kinds {
            needs.extend(self.source.reach_of(&kind.api_version, &kind.kind, true).await?.map(Reach::optional));
        }
        let mut keep = |resource: &Resource, raw: &str| {
            let Bare { metadata } = serde_json::from_str(raw)?;
            if self.namespaces.contains(&metadata.namespace) && wanted(resource, &metadata, raw) {
                let owner = Owner::parse(&resource.api_version, raw, self.scheduler.blueprint(resource, raw)?)?;
                let is_maker = self.scheduler.makers().iter().any(|maker| maker.resource() == *resource);
                let is_kept = has_record(&metadata) || (is_maker && metadata.owner_references.is_empty());
                found.push((resource.clone(), Owner { raw: is_kept.then(|| raw.into()), ..owner }));
            }
            Ok(())
        };
        for kind in self.source.load(&needs, &self.namespaces, &mut keep).await?.keys() {
            self.note(format!("{kind}s could not be listed, so one that {what} would be missed"));
        }
        Ok(found)
    }

    /// Who may rewrite a patch of ours.
    pub async fn mutators(&self) -> Result<Mutators> {
        Ok(Mutators { namespaces: self.labels.clone(), ..self.source.mutators().await? })
    }

    /// Follows the target's controller through the run with this ID.
    pub fn lookout<'a>(&'a self, run: &'a str, timeout: Option<Duration>) -> Option<Lookout<'a>> {
        let controller = self.scheduler.controller(run, &self.namespaces)?;
        Some(Lookout::new(self.source.cluster()?, controller, timeout.unwrap_or(FENCE_TIMEOUT)))
    }

    /// Which Kueue was found. Files may well leave out every sign of its controller.
    pub fn installation(&self) -> Option<Installation> {
        let mut found = self.scheduler.installation()?;
        found.evidence.extend(self.source.cluster().is_none().then(|| "as far as the files show".into()));
        Some(found)
    }

    /// Adds to what was not checked.
    pub fn note(&mut self, note: String) {
        self.notes.insert(note);
    }

    pub fn not_checked(&self) -> BTreeSet<String> {
        self.scheduler
            .not_checked()
            .into_iter()
            .chain(self.source.not_checked())
            .chain(self.proofreader.not_checked())
            .chain(self.notes.iter().cloned())
            .collect()
    }

    pub fn cluster(&self) -> Result<&Cluster> {
        self.source.cluster().context("this needs a cluster, not files")
    }
}
