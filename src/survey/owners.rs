//! Reads pods' owners, and theirs in turn, with one list for each kind and never one request for each pod.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

use super::{Sink, Source};
use crate::cluster::answered;
use crate::k8s::object::{Bare, OwnerRef};
use crate::k8s::owner::{Owner, Owners, is_built_in};
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::scheduler::need::Reach;
use crate::text::some_of;

impl Source {
    /// Where a kind of owner is listed, if it can be.
    async fn reach_of(&self, api_version: &str, kind: &str) -> Result<Option<Reach>> {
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
        let query = if is_built_in(api_version) { Query::all(resource) } else { Query::metadata(resource) };
        Ok(Some(if found.is_some_and(|served| !served.namespaced) {
            Reach::Cluster(query)
        } else {
            Reach::Scope(query)
        }))
    }

    /// `first` are the pods' controllers, each with its namespace. `record` is given every owner that is found.
    pub async fn owners<'a>(
        &self,
        first: impl Iterator<Item = (&'a str, &'a OwnerRef)>,
        record: &mut Sink<'_>,
    ) -> Result<Owners> {
        let mut owners = Owners::default();
        let first: BTreeSet<_> = first.collect();
        let mut wanted: BTreeSet<(String, OwnerRef)> =
            first.into_iter().map(|(namespace, owner)| (namespace.into(), owner.clone())).collect();
        let mut unread = BTreeMap::<String, Vec<String>>::new();
        while !wanted.is_empty() {
            let mut by_kind = BTreeMap::<_, HashMap<&str, Vec<&(String, OwnerRef)>>>::new();
            for entry @ (namespace, owner) in &wanted {
                owners.known.entry(namespace.clone()).or_default().insert(owner.clone(), None);
                by_kind
                    .entry((&owner.api_version, &owner.kind))
                    .or_default()
                    .entry(&owner.name)
                    .or_default()
                    .push(entry);
            }
            for ((api_version, kind), by_name) in by_kind {
                let Some(reach) = self.reach_of(api_version, kind).await? else { continue };
                let scope = Vec::from_iter(
                    by_name.values().flatten().map(|(namespace, _)| namespace.clone()).collect::<BTreeSet<_>>(),
                );
                let mut keep = |resource: &Resource, raw: &str| {
                    let Bare { metadata } = serde_json::from_str(raw)?;
                    let meant = |(namespace, owner): &&&(String, OwnerRef)| match metadata.uid.as_str() {
                        "" => *namespace == metadata.namespace,
                        uid => uid == owner.uid,
                    };
                    for (namespace, reference) in by_name.get(&*metadata.name).into_iter().flatten().filter(meant) {
                        owners
                            .known
                            .entry(namespace.clone())
                            .or_default()
                            .insert(reference.clone(), Some(Owner::parse(reference, raw)?));
                        record(resource, raw)?;
                    }
                    Ok(())
                };
                self.load(&[reach.optional()], &scope, &mut keep).await?;
            }
            let mut above = BTreeSet::new();
            for (namespace, reference) in wanted {
                let known = &owners.known[&namespace];
                match &known[&reference] {
                    None => unread.entry(reference.kind).or_default().push(format!("{namespace}/{}", reference.name)),
                    Some(owner) => above.extend(
                        owner
                            .metadata
                            .controller()
                            .filter(|up| !known.contains_key(up))
                            .map(|up| (namespace, up.clone())),
                    ),
                }
            }
            wanted = above;
        }
        let note = |(kind, names): (String, Vec<String>)| {
            format!(
                "{kind} {} could not be read, so whether a queue already counts or would stop their pods is unknown",
                some_of(names, 3)
            )
        };
        owners.not_checked = unread.into_iter().map(note).collect();
        Ok(owners)
    }
}
