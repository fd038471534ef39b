//! Reads pods' owners, and theirs in turn, with one list for each kind and never one request for each pod.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::podless::{self, Search};
use super::{Sink, Source};
use crate::cluster::answered;
use crate::k8s::object::{Bare, OwnerRef};
use crate::k8s::owner::{Owner, Owners, is_built_in};
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::scheduler::Cache;
use crate::scheduler::need::Reach;
use crate::text::some_of;
use crate::verdict::listed::Listed;

/// The owners of one kind that are looked for, by name, each with its namespace.
type Sought<'a> = HashMap<&'a str, Vec<&'a (String, OwnerRef)>>;

impl Source {
    /// Where a kind of owner is listed, if it can be.
    pub async fn reach_of(&self, api_version: &str, kind: &str, is_known: bool) -> Result<Option<Reach>> {
        let served = match self.discover(api_version).await {
            Err(error) if answered(&error, 403) || answered(&error, 503) => None,
            served => served?,
        };
        let found = served.iter().flatten().find(|served| served.kind == kind && !served.name.contains('/'));
        if found.is_none() && self.cluster().is_some() {
            return Ok(None);
        }
        let resource = Resource::new(api_version, kind, found.map_or("", |served| &served.name));
        // A custom resource's spec has no shape that we know, and may hold anything.
        let query = if is_known || is_built_in(api_version) { Query::all(resource) } else { Query::metadata(resource) };
        Ok(Some(if found.is_some_and(|served| !served.namespaced) {
            Reach::Cluster(query)
        } else {
            Reach::Scope(query)
        }))
    }

    /// Lists one kind in the namespaces where it is sought, and keeps those that are. A `search` for that kind is served
    /// by the same list. Says whether all could be listed.
    async fn find_owners(
        &self,
        (api_version, kind): (&str, &str),
        sought: Sought<'_>,
        search: Option<Search<'_>>,
        cache: &dyn Cache,
        owners: &mut Owners,
        record: &mut Sink<'_>,
    ) -> Result<bool> {
        let is_meant = |other: &Resource| other.api_version == api_version && other.kind == kind;
        let is_maker = cache.makers().iter().any(|maker| is_meant(&maker.resource()));
        let is_whole = is_maker || cache.whole_kinds().iter().any(is_meant);
        let is_kept = is_maker && cache.options().may_hand_over();
        let Some(reach) = self.reach_of(api_version, kind, is_whole).await? else { return Ok(true) };
        let mut scope: BTreeSet<String> = sought.values().flatten().map(|(namespace, _)| namespace.clone()).collect();
        scope.extend(search.iter().flat_map(|search| search.namespaces).cloned());
        let mut keep = |resource: &Resource, raw: &str| {
            let Bare { metadata } = serde_json::from_str(raw)?;
            let read = || {
                let mut owner = Owner::parse(api_version, raw, cache.blueprint(resource, raw)?)?;
                owner.raw = (is_kept && metadata.owner_references.is_empty()).then(|| raw.into());
                serde_json::Result::Ok(owner)
            };
            if search.is_some_and(|search| search.may_want(&metadata)) && podless::keep(resource, read()?, owners) {
                record(resource, raw)?;
            }
            for (namespace, reference) in sought.get(&*metadata.name).into_iter().flatten() {
                // A manifest has no UID.
                let is_meant = if metadata.uid.is_empty() {
                    *namespace == metadata.namespace
                } else {
                    metadata.uid == reference.uid
                };
                if is_meant {
                    owners.known.entry(namespace.clone()).or_default().insert(reference.clone(), Some(read()?));
                    record(resource, raw)?;
                }
            }
            Ok(())
        };
        self.load(&[reach.optional()], &Vec::from_iter(scope), &mut keep).await.map(|gaps| gaps.is_empty())
    }

    /// Reads the pods' owners, a level at a time, and then what is left of the `search`. `record` is given every owner that is found.
    pub async fn owners(
        &self,
        pods: &[&Listed],
        search: Search<'_>,
        cache: &dyn Cache,
        record: &mut Sink<'_>,
    ) -> Result<Owners> {
        let first: BTreeSet<_> =
            pods.iter().filter_map(|pod| Some((&*pod.namespace, pod.controller.as_deref()?))).collect();
        let mut level: BTreeSet<(String, OwnerRef)> =
            first.into_iter().map(|(namespace, owner)| (namespace.into(), owner.clone())).collect();
        let (mut owners, mut unread) = (Owners::default(), BTreeMap::<String, Vec<String>>::new());
        let searched = search.kinds(cache);
        let mut unlisted: BTreeMap<(&str, &str), &str> =
            searched.iter().map(|(kind, what)| ((&*kind.api_version, &*kind.kind), *what)).collect();
        let missed =
            |kind: &str, what: &str| format!("{kind}s could not be listed, so one that {what} would be missed");
        while !level.is_empty() {
            let mut by_kind = BTreeMap::<(&str, &str), Sought>::new();
            for entry @ (namespace, owner) in &level {
                owners.known.entry(namespace.clone()).or_default().insert(owner.clone(), None);
                by_kind
                    .entry((&owner.api_version, &owner.kind))
                    .or_default()
                    .entry(&owner.name)
                    .or_default()
                    .push(entry);
            }
            for (kind, sought) in by_kind {
                let due = unlisted.keys().copied().find(|due| *due == kind);
                let what = due.and_then(|due| unlisted.remove(&due));
                if !self.find_owners(kind, sought, what.map(|_| search), cache, &mut owners, record).await? {
                    owners.not_checked.extend(what.map(|what| missed(kind.1, what)));
                }
            }
            for (namespace, reference) in std::mem::take(&mut level) {
                let known = &owners.known[&namespace];
                let Some(owner) = &known[&reference] else {
                    unread.entry(reference.kind).or_default().push(format!("{namespace}/{}", reference.name));
                    continue;
                };
                if let Some(above) = owner.metadata.controller().filter(|above| !known.contains_key(above)) {
                    level.insert((namespace, above.clone()));
                }
            }
        }
        for (kind, what) in unlisted {
            if !self.find_owners(kind, Sought::new(), Some(search), cache, &mut owners, record).await? {
                owners.not_checked.insert(missed(kind.1, what));
            }
        }
        for (kind, names) in unread {
            owners.not_checked.insert(format!(
                "{kind}s could not be read, so whether a queue already counts or would stop their pods is unknown: {}",
                some_of(names, 3)
            ));
        }
        Ok(owners)
    }
}
