//! Which namespaces a command looks at. One that does not exist is an error, never an empty result.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};

use crate::cli::flags::Scope;
use crate::k8s::cluster_name::{ClusterName, LASTING_NAMESPACE};
use crate::k8s::object::{Bare, Meta};
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::k8s::selector::Selector;
use crate::scheduler::need::{Need, Reach};
use crate::survey::Source;
use crate::text::{did_you_mean, some_of};
use crate::verdict::opt_out;

/// Each namespace's object. In files, a namespace may be known only by its pods.
type Known = BTreeMap<String, Option<String>>;

pub struct Chosen {
    /// Sorted.
    pub names: Vec<String>,
    /// The namespaces that `-A` would add. `None` without the right to list them.
    pub others: Option<Vec<String>>,
    /// By name. `None` without the right to read them.
    pub objects: Option<BTreeMap<String, String>>,
    /// Those that have opted out, in scope or not.
    pub opted_out: BTreeSet<String>,
    /// The excluded names that could not be shown to be a namespace's.
    pub unconfirmed: Vec<String>,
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

fn metadata(raw: &str) -> Result<Meta> {
    Ok(serde_json::from_str::<Bare>(raw)?.metadata)
}

/// `None` if the namespace's labels are unknown.
fn is_selected(selector: &Selector, name: &str, known: Option<&Known>) -> Result<Option<bool>> {
    let Some(Some(raw)) = known.and_then(|known| known.get(name)) else { return Ok(None) };
    let mut labels = metadata(raw)?.labels;
    // The API server adds this one, so a manifest lacks it.
    labels.insert("kubernetes.io/metadata.name".into(), name.into());
    Ok(Some(selector.matches(&labels)))
}

fn select(source: &Source, selector: &Selector, names: Vec<String>, known: Option<&Known>) -> Result<Vec<String>> {
    let (mut selected, mut unknown) = (Vec::new(), Vec::new());
    for name in names {
        match is_selected(selector, &name, known)? {
            Some(is_selected) => selected.extend(is_selected.then_some(name)),
            None => unknown.push(name),
        }
    }
    let remedy = if source.cluster().is_some() { "ask for the right to read them" } else { "add them to the files" };
    ensure!(
        unknown.is_empty(),
        "--namespace-selector needs the Namespace objects of {}; {remedy}, or name the namespaces with -n instead",
        some_of(unknown, 5)
    );
    ensure!(!selected.is_empty(), "no namespace in scope matches --namespace-selector {selector}; check its spelling");
    Ok(selected)
}

fn missing(source: &Source, name: &str, known: &Known) -> String {
    let place = if source.cluster().is_some() { "this cluster" } else { "the files" };
    let advice = did_you_mean(name, known.keys().map(String::as_str));
    format!("there is no namespace {name} in {place}{advice}; check its spelling")
}

/// The namespaces that the flags, a plan, a mapping or the context name. `None` means all.
fn named(source: &Source, scope: &Scope, implied: Option<Vec<String>>) -> Result<Option<Vec<String>>> {
    let flagged = Some(scope.namespaces.clone()).filter(|named| !named.is_empty());
    Ok(match (flagged.or(implied), source.cluster()) {
        _ if scope.all_namespaces => None,
        (None, Some(cluster)) if scope.namespace_selector.is_none() => {
            ensure!(
                scope.exclude_namespaces.is_empty(),
                "--exclude-namespaces needs others to leave them out of; add -A"
            );
            Some(vec![cluster.default_namespace().into()])
        }
        (named, _) => named,
    })
}

/// A misspelt exclusion would let in the very namespace that was to stay out. Files may well lack that one.
fn unconfirmed(source: &Source, scope: &Scope, named: &[String], all: Option<&Known>) -> Result<Vec<String>> {
    let is_known = |name: &String| all.map_or(named.contains(name), |all| all.contains_key(name));
    let unknown = Vec::from_iter(scope.exclude_namespaces.iter().filter(|name| !is_known(name)).cloned());
    if let (Some(name), Some(all), Some(_)) = (unknown.first(), all, source.cluster()) {
        bail!("--exclude-namespaces: {}", missing(source, name, all));
    }
    Ok(unknown)
}

fn opted_out(known: Option<&Known>) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for raw in known.into_iter().flat_map(Known::values).flatten() {
        let namespace = metadata(raw)?;
        names.extend(opt_out::is_on(&namespace).then_some(namespace.name));
    }
    Ok(names)
}

/// `implied` is what a plan or a mapping names, `own` the target's namespace, and `all` the result of listing.
pub async fn choose(
    source: &Source,
    scope: &Scope,
    implied: Option<Vec<String>>,
    own: &str,
    all: Option<Known>,
) -> Result<Chosen> {
    let named = named(source, scope, implied)?;
    let unconfirmed = unconfirmed(source, scope, named.as_deref().unwrap_or_default(), all.as_ref())?;
    let is_system = |name: &String| name == "kube-system" || name == own;
    let is_excluded = |name: &String| scope.exclude_namespaces.contains(name);
    let is_other = |name: &&String| {
        let selector = scope.namespace_selector.as_ref();
        let is_unselected =
            || selector.is_some_and(|it| matches!(is_selected(it, name, all.as_ref()), Ok(Some(false))));
        named.as_ref().is_some_and(|named| !named.contains(name))
            && !(is_system(name) || is_excluded(name) || is_unselected())
    };
    let others = all.as_ref().map(|all| all.keys().filter(is_other).cloned().collect());
    let spares_system = scope.all_namespaces || scope.namespace_selector.is_some();
    let wanted: BTreeSet<String> = match (named, &all) {
        (Some(named), _) => named.into_iter().collect(),
        (None, Some(all)) => all.keys().filter(|name| !(spares_system && is_system(name))).cloned().collect(),
        (None, None) => {
            bail!("looking in all namespaces needs the right to list them; ask for it, or name some with -n")
        }
    };
    let mut names = Vec::from_iter(wanted.iter().filter(|name| !is_excluded(name)).cloned());
    ensure!(wanted.is_empty() || !names.is_empty(), "--exclude-namespaces leaves no namespace in scope; exclude fewer");
    let known = if all.is_none() { read(source, Some(&names)).await? } else { all };
    let objects_of = |names: &[String], known: &Known| {
        let object = |name: &String| known.get(name).with_context(|| missing(source, name, known));
        let entry = |name: &String| object(name).map(|raw| Some((name.clone(), raw.clone()?))).transpose();
        names.iter().filter_map(entry).collect::<Result<BTreeMap<_, _>>>()
    };
    let objects = known.as_ref().map(|known| objects_of(&names, known)).transpose()?;
    if let Some(selector) = &scope.namespace_selector {
        names = select(source, selector, names, known.as_ref())?;
    }
    Ok(Chosen { names, others, objects, opted_out: opted_out(known.as_ref())?, unconfirmed })
}
