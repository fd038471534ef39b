//! Which namespaces a command looks at. One that does not exist is an error, never an empty result.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};

use crate::cli::flags::Scope;
use crate::k8s::cluster_name::{ClusterName, LASTING_NAMESPACE};
use crate::k8s::object::Bare;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::scheduler::need::{Need, Reach};
use crate::survey::Source;
use crate::text::did_you_mean;

/// Each namespace's object. In files, a namespace may be known only by its pods.
type Known = BTreeMap<String, Option<String>>;

pub struct Chosen {
    /// Sorted.
    pub names: Vec<String>,
    /// The namespaces that `-A` would add. `None` without the right to list them.
    pub others: Option<Vec<String>>,
    /// `None` without the right to read them.
    pub objects: Option<Vec<String>>,
}

/// All namespaces, or those of `only` that exist. `None` without the right to read them.
pub async fn read(source: &Source, only: Option<&[String]>) -> Result<Option<Known>> {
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
        known.insert(metadata.name, Some(raw.to_owned()));
        Ok(())
    };
    let gaps = source.load(&needs, &[], &mut keep).await?;
    Ok(gaps.is_empty().then_some(known))
}

/// Which cluster the source is, or was taken from. `all` is the result of listing its namespaces.
pub async fn cluster_name(source: &Source, all: Option<&Known>) -> Result<ClusterName> {
    let mut name = match source {
        Source::Cluster(cluster) => cluster.name(),
        Source::Dump(dump) => dump.cluster.clone(),
    };
    let alone = if all.is_none() { read(source, Some(&[LASTING_NAMESPACE.into()])).await? } else { None };
    if let Some(Some(raw)) = all.or(alone.as_ref()).and_then(|known| known.get(LASTING_NAMESPACE)) {
        let Bare { metadata } = serde_json::from_str(raw)?;
        name.uid = name.uid.or(Some(metadata.uid).filter(|uid| !uid.is_empty()));
    }
    Ok(name)
}

/// `implied` is what a plan or a mapping names, `own` the target's namespace, and `all` the result of listing.
pub async fn choose(
    source: &Source,
    scope: &Scope,
    implied: Option<Vec<String>>,
    own: &str,
    all: Option<Known>,
) -> Result<Chosen> {
    let of_context = || Some(vec![source.cluster()?.default_namespace().into()]);
    let flagged = Some(scope.namespaces.clone()).filter(|named| !named.is_empty());
    let named = flagged.or(implied).or_else(of_context).filter(|_| !scope.all_namespaces);
    let is_system = |name: &String| name == "kube-system" || name == own;
    let is_other = |name: &&String| !is_system(name) && named.as_ref().is_some_and(|named| !named.contains(name));
    let others = all.as_ref().map(|all| all.keys().filter(is_other).cloned().collect());
    let known = match (all, &named) {
        (None, Some(named)) => read(source, Some(named)).await?,
        (all, _) => all,
    };
    let names: BTreeSet<String> = match (named, &known) {
        (Some(named), _) => named.into_iter().collect(),
        (None, Some(known)) => {
            known.keys().filter(|name| !(scope.all_namespaces && is_system(name))).cloned().collect()
        }
        (None, None) => {
            bail!("looking in all namespaces needs the right to list them; ask for it, or name some with -n")
        }
    };
    let place = if source.cluster().is_some() { "this cluster" } else { "the files" };
    let objects = known.map(|known| {
        let advice = |name| did_you_mean(name, known.keys().map(String::as_str));
        let missing = |name| format!("there is no namespace {name} in {place}{}; check its spelling", advice(name));
        names.iter().filter_map(|name| known.get(name).cloned().with_context(|| missing(name)).transpose()).collect()
    });
    Ok(Chosen { objects: objects.transpose()?, names: Vec::from_iter(names), others })
}
