//! Finds what `--for` names. A name that fits nothing, or several things, is an error, never an empty or a wider run.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use crate::cluster::answered;
use crate::k8s::object::{Bare, Meta, OwnerRef};
use crate::k8s::owner::{Owners, is_built_in};
use crate::k8s::query::{Detail, Query};
use crate::k8s::resource::{Resource, group_of};
use crate::policy::focus::Focus;
use crate::policy::named::Named;
use crate::scheduler::Scheduler;
use crate::scheduler::need::Reach;
use crate::stop::Stop;
use crate::survey::Source;
use crate::survey::podless::{Podless, Search};
use crate::text::{did_you_mean, some_of};
use crate::verdict::listed::Listed;

/// An owner, with its namespace.
type Candidate = (String, OwnerRef);

pub struct Finder<'a> {
    pub source: &'a Source,
    pub scheduler: &'a dyn Scheduler,
    pub namespaces: &'a [String],
    pub stop: &'a Stop,
}

/// The spelling that tells the kind from its namesakes.
fn in_full(owner: &OwnerRef) -> String {
    let kind = format!("{}.{}", owner.kind.to_lowercase(), group_of(&owner.api_version));
    format!("{}/{}", kind.trim_end_matches('.'), owner.name)
}

fn only_namespace<'a>(named: &Named, namespaces: impl Iterator<Item = &'a str>) -> Result<Option<&'a str>> {
    let namespaces = BTreeSet::from_iter(namespaces);
    if namespaces.len() > 1 {
        bail!("there is a {named} in each of {}; choose one with -n", some_of(namespaces, 5));
    }
    Ok(namespaces.first().copied())
}

/// Of several kinds with one name, kubectl takes Kubernetes' own.
fn only_kind<'a>(named: &Named, fitting: &[&'a Candidate]) -> Result<Option<&'a Candidate>> {
    let built_in = fitting.iter().find(|(_, owner)| is_built_in(&owner.api_version));
    let spellings = BTreeSet::from_iter(fitting.iter().map(|(_, owner)| in_full(owner)));
    if built_in.is_none() && spellings.len() > 1 {
        bail!("{named} fits several kinds; pass --for with one of {}", some_of(spellings, 5));
    }
    Ok(built_in.or(fitting.first()).copied())
}

fn gather((namespace, owner): &Candidate, pods: &[Listed], owners: &Owners) -> Focus {
    let mut focus = Focus::on_owner(namespace, owner);
    let is_named = |other: &OwnerRef| other.name == owner.name && other.is(group_of(&owner.api_version), &owner.kind);
    for pod in pods.iter().filter(|pod| *pod.namespace == **namespace) {
        let chain = pod.chain(owners);
        if let Some(height) = chain.iter().rposition(|link| is_named(link.reference)) {
            focus.add(&pod.name, chain[..=height].iter().map(|link| link.reference));
        }
    }
    focus
}

impl Finder<'_> {
    /// Finished or not, with no more than their names and controllers.
    async fn pods(&self) -> Result<Vec<Listed>> {
        let query = Query { detail: Detail::Metadata, ..Query::all(Resource::pods()) };
        let (mut listing, mut pods) = (self.source.start(&query, self.namespaces, self.stop), Vec::new());
        while let Some(page) = listing.next().await.transpose()? {
            page.each(|raw| {
                let Bare { metadata } = serde_json::from_str(raw)?;
                let controller = metadata.controller().cloned().map(Into::into);
                let Meta { namespace, name, .. } = metadata;
                pods.push(Listed { namespace: namespace.into(), name: name.into(), controller, ..Listed::default() });
                anyhow::Ok(())
            })?;
        }
        Ok(pods)
    }

    /// The owners of the named kind, if it is one that can be queued. Such a one matters even with no pod.
    async fn podless(&self, named: &Named, unread: &mut BTreeSet<String>) -> Result<Vec<Candidate>> {
        let makers = self.scheduler.makers().iter().map(|maker| maker.resource());
        let (mut needs, mut found) = (Vec::new(), Vec::new());
        for kind in makers.chain(self.scheduler.whole_kinds()).filter(|it| named.is_of(&it.api_version, &it.kind, &[]))
        {
            needs.extend(self.source.reach_of(&kind.api_version, &kind.kind, false).await?.map(Reach::optional));
        }
        let mut keep = |Resource { api_version, kind, .. }: &Resource, raw: &str| {
            let Bare { metadata: Meta { namespace, name, uid, .. } } = serde_json::from_str(raw)?;
            let owner = OwnerRef { api_version: api_version.clone(), kind: kind.clone(), name, uid, controller: true };
            found.extend(self.namespaces.contains(&namespace).then_some((namespace, owner)));
            Ok(())
        };
        let gaps = self.source.load(&needs, self.namespaces, &mut keep).await?;
        unread.extend(gaps.keys().map(|kind| format!("{kind}s could not be listed")));
        Ok(found)
    }

    /// The plural and the short names that the server gives the owner's kind.
    async fn aliases(&self, owner: &OwnerRef) -> Result<Vec<String>> {
        let served = match self.source.discover(&owner.api_version).await {
            Err(error) if answered(&error, 403) || answered(&error, 503) => None,
            served => served?,
        };
        let kinds = served.into_iter().flatten().filter(|served| served.kind == owner.kind);
        Ok(kinds
            .flat_map(|kind| kind.short_names.into_iter().flatten().chain([kind.name, kind.singular_name]))
            .collect())
    }

    fn place(&self) -> String {
        let noun = if self.namespaces.len() == 1 { "namespace" } else { "namespaces" };
        let within = if self.source.cluster().is_some() { "" } else { " of the files" };
        format!("{noun} {}{within}", some_of(self.namespaces, 5))
    }

    fn pod(&self, named: &Named, pods: &[Listed]) -> Result<Focus> {
        let namesakes = pods.iter().filter(|pod| *pod.name == named.name);
        let Some(namespace) = only_namespace(named, namesakes.map(|pod| &*pod.namespace))? else {
            let advice = did_you_mean(&named.name, pods.iter().map(|pod| &*pod.name));
            bail!("there is no {named} in {}{advice}; check --for, and name its namespace with -n", self.place());
        };
        Ok(Focus::on_pod(namespace, &named.name))
    }

    /// What the user may have meant: an owner of that kind with a like name, or else one of that name.
    fn advice(named: &Named, all: &BTreeSet<Candidate>) -> String {
        let owners = || all.iter().map(|(_, owner)| owner);
        let of_kind = owners().filter(|owner| named.is_of(&owner.api_version, &owner.kind, &[]));
        match owners().find(|owner| owner.name == named.name) {
            Some(namesake) => format!(" (did you mean {}?)", in_full(namesake)),
            None => did_you_mean(&named.name, of_kind.map(|owner| &*owner.name)),
        }
    }

    /// Also gives what could not be read, and so may hide some of its pods.
    pub async fn find(&self, named: &Named) -> Result<(Focus, BTreeSet<String>)> {
        let pods = self.pods().await?;
        if named.is_pod() {
            return Ok((self.pod(named, &pods)?, BTreeSet::new()));
        }
        let search = Search { podless: Podless::Neither, namespaces: &[] };
        let mut owners = self.source.owners(&Vec::from_iter(&pods), search, self.scheduler, &mut |_, _| Ok(())).await?;
        let mut unread = std::mem::take(&mut owners.not_checked);
        let mut all = BTreeSet::from_iter(self.podless(named, &mut unread).await?);
        for (namespace, known) in &owners.known {
            all.extend(known.keys().map(|owner| (namespace.clone(), owner.clone())));
        }
        let (mut fitting, mut aliases) = (Vec::new(), BTreeMap::new());
        for candidate @ (_, owner) in all.iter().filter(|(_, owner)| owner.name == named.name) {
            let kind = (&owner.api_version, &owner.kind);
            if let Entry::Vacant(unknown) = aliases.entry(kind) {
                unknown.insert(self.aliases(owner).await?);
            }
            fitting.extend(named.is_of(kind.0, kind.1, &aliases[&kind]).then_some(candidate));
        }
        only_namespace(named, fitting.iter().map(|(namespace, _)| namespace.as_str()))?;
        let Some(found) = only_kind(named, &fitting)? else {
            let (place, advice) = (self.place(), Self::advice(named, &all));
            let doubt = unread.first().map(|gap| format!(". Not checked: {gap}")).unwrap_or_default();
            bail!("no pod in {place} belongs to a {named}{advice}; check --for, and name its namespace with -n{doubt}");
        };
        Ok((gather(found, &pods, &owners), unread))
    }
}
