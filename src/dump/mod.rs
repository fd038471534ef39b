//! A cluster in files. One pass indexes the objects, so that a later one can replace an earlier one;
//! a list then reads only its own objects again, a page at a time.

pub mod change;
mod input;
mod pages;
mod scan;
mod stride;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow, bail, ensure};

use self::change::Change;
use self::input::Input;
use self::pages::{Body, Entry, Pages};
use self::scan::{Found, Head, Scanner, Snapshots};
use crate::k8s::cluster_name::ClusterName;
use crate::k8s::page::{Origin, Page};
use crate::k8s::resource::{Key, Resource, group_of};
use crate::text::some_of;

/// The first objects of each kind are kept in memory, so that only pods and the like cost a second pass.
const HELD: usize = 1000;
const HELD_BYTES: usize = 32 << 20;

#[derive(Clone, Default)]
struct Kind {
    api_versions: BTreeSet<String>,
    count: usize,
    /// By namespace, then name.
    objects: BTreeMap<String, HashMap<Box<str>, Entry>>,
    /// Other tools' files have no names, so these are a fault only in a kind that is listed.
    nameless: Vec<Entry>,
    /// Manifests that get their name when they are created.
    generated: Vec<Origin>,
    /// Those that a person has written or edited, as opposed to an API server.
    manifests: Vec<Entry>,
}

#[derive(Default)]
pub struct Dump {
    /// By group and kind, whatever the version.
    kinds: BTreeMap<(String, String), Arc<Kind>>,
    /// As a snapshot among the files names it.
    pub cluster: ClusterName,
    /// What each snapshot that was taken with `--for` is limited to.
    pub only: BTreeSet<String>,
    pub changes: Vec<Change>,
    count: usize,
    held: usize,
    /// The files of a folder that hold something other than Kubernetes objects.
    strays: BTreeSet<Arc<str>>,
    notes: Mutex<BTreeSet<String>>,
}

/// Cluster-wide objects, and manifests that name no namespace, are filed under the default one.
fn filed(namespace: &str) -> &str {
    if namespace.is_empty() { "default" } else { namespace }
}

/// Calls `each` for every object of a file, or of the files under a folder. Returns what they say of themselves.
fn scan(path: &Path, mut each: impl FnMut(Found, &Arc<Input>) -> Result<()>) -> Result<Snapshots> {
    let (mut documents, mut snapshots) = (0, Snapshots::default());
    for file in input::expand(path)? {
        let input = Arc::new(Input::open(&file)?);
        let mut scanner = Scanner::new(input.text());
        let scanned = scanner.scan(|found| each(found, &input));
        documents += scanned.map_err(|error| anyhow!("{}:{}: {error:#}", input.name, scanner.line))?;
        snapshots.clusters.append(&mut scanner.snapshots.clusters);
        snapshots.only.append(&mut scanner.snapshots.only);
    }
    ensure!(documents > 0, "{}:1: this is empty; did the command that wrote it fail?", path.display());
    Ok(snapshots)
}

/// Hands over each document as JSON, be it a Kubernetes object or not.
pub fn each_document(path: &Path, mut take: impl FnMut(&str) -> Result<()>) -> Result<()> {
    scan(path, |found, _| take(str::from_utf8(found.raw)?)).map(drop)
}

fn check_whole(head: &Head) -> Result<()> {
    let Head { kind, metadata, .. } = head;
    let what = if metadata.name.is_empty() { "this".into() } else { format!("the object {}", metadata.name) };
    for (field, value) in [("kind", kind), ("apiVersion", &head.api_version)] {
        ensure!(!value.is_empty(), "{what} has no {field}: it is not a Kubernetes object, or it was cut short");
    }
    if kind == "Pod" && metadata.generate_name.is_none() {
        ensure!(!metadata.name.is_empty(), "this Pod has no metadata.name; give it one");
    }
    if kind == "Pod" && !metadata.name.is_empty() {
        ensure!(head.spec.is_some(), "pod {} has no spec; was the file cut short?", metadata.name);
        let was_dumped = metadata.resource_version.is_some();
        ensure!(head.status.is_some() || !was_dumped, "pod {} has no status; was the file cut short?", metadata.name);
    }
    Ok(())
}

impl Dump {
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        let mut dump = Self::default();
        for path in paths {
            let (is_folder, is_overlay) = (path.is_dir(), dump.kind(&Resource::pods()).is_some());
            let Snapshots { clusters, only } = scan(path, |found, input| {
                // A folder of manifests may well hold Helm values or a mapping too.
                if is_folder && found.head.is_no_object() {
                    dump.strays.insert(input.name.clone());
                    return Ok(());
                }
                dump.add(found, input, is_overlay)
            })?;
            dump.only.extend(only);
            for cluster in clusters {
                let first = std::mem::replace(&mut dump.cluster, cluster);
                ensure!(
                    first.is_same(&dump.cluster) != Some(false),
                    "{} is a snapshot of another cluster than {first}; give the files of one",
                    path.display()
                );
            }
        }
        Ok(dump)
    }

    /// `is_overlay` is whether an earlier `-f` had pods.
    fn add(&mut self, Found { head, raw, offset, line }: Found, input: &Arc<Input>, is_overlay: bool) -> Result<()> {
        check_whole(&head)?;
        let (is_pod, is_manifest) = (head.kind == "Pod", head.metadata.uid.is_none());
        let key = is_overlay.then(|| {
            Resource::new(&head.api_version, &head.kind, "").key(&head.metadata.namespace, &head.metadata.name)
        });
        let kind = Arc::make_mut(self.kinds.entry((group_of(&head.api_version).into(), head.kind)).or_default());
        kind.api_versions.insert(head.api_version);
        (kind.count, self.count) = (kind.count + 1, self.count + 1);
        let body = if kind.count <= HELD && self.held + raw.len() <= HELD_BYTES {
            self.held += raw.len();
            Body::Held(raw.into())
        } else {
            Body::At { input: input.clone(), offset, length: raw.len() }
        };
        let (meta, origin) = (head.metadata, Origin { file: input.name.clone(), line });
        let entry = Entry { serial: self.count, origin, body };
        let after = entry.clone();
        let before = match (meta.name.is_empty(), meta.generate_name) {
            (true, Some(_)) => {
                kind.generated.push(entry.origin);
                return Ok(());
            }
            (true, None) => {
                kind.nameless.push(entry);
                None
            }
            (false, _) => {
                kind.objects.entry(filed(&meta.namespace).into()).or_default().insert(meta.name.into(), entry)
            }
        };
        // Pods are what a change is judged against, unless one is a manifest for a pod that runs.
        let is_change = if is_pod { is_manifest && before.is_some() } else { is_manifest || before.is_some() };
        let key = key.filter(|_| is_change);
        if !is_pod && (is_manifest || key.is_some()) {
            kind.manifests.push(after.clone());
        }
        self.changes.extend(key.map(|key| Change { key, before, after }));
        Ok(())
    }

    fn kind(&self, resource: &Resource) -> Option<&Kind> {
        self.kinds.get(&(group_of(&resource.api_version).into(), resource.kind.clone())).map(Arc::as_ref)
    }

    /// A kind that is about to be read. None of its objects may be dropped without a word.
    fn named(&self, resource: &Resource) -> Result<impl Iterator<Item = (&String, &HashMap<Box<str>, Entry>)>> {
        let kind = self.kind(resource);
        if let Some(Entry { origin, .. }) = kind.and_then(|kind| kind.nameless.first()) {
            bail!("{origin}: this {} has no metadata.name; give it one", resource.kind);
        }
        if let Some(origin) = kind.and_then(|kind| kind.generated.first()) {
            let note = format!("each {} that has only a generateName was passed over, as at {origin}", resource.kind);
            self.notes.lock().unwrap_or_else(PoisonError::into_inner).insert(note);
        }
        Ok(kind.into_iter().flat_map(|kind| &kind.objects))
    }

    /// What was passed over.
    pub fn not_checked(&self) -> BTreeSet<String> {
        let mut notes = self.notes.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if !self.strays.is_empty() {
            notes.insert(format!("what is not a Kubernetes object was passed over, in {}", some_of(&self.strays, 3)));
        }
        notes
    }

    pub fn has_api(&self, api_version: &str) -> bool {
        self.kinds.values().any(|kind| kind.api_versions.contains(api_version))
    }

    /// The namespaces that objects of this kind are in.
    pub fn namespaces_of(&self, resource: &Resource) -> Vec<String> {
        self.kind(resource).into_iter().flat_map(|kind| kind.objects.keys().cloned()).collect()
    }

    pub fn get(&self, key: &Key) -> Result<Option<Page>> {
        let entry = self.kind(&key.resource).and_then(|kind| kind.objects.get(filed(&key.namespace))?.get(&*key.name));
        Pages::of(Vec::from_iter(entry.cloned())).next().transpose()
    }

    /// In the given namespaces, which are sorted; or in all.
    pub fn list(&self, resource: &Resource, namespaces: Option<&[String]>) -> Result<Pages> {
        let chosen = self
            .named(resource)?
            .filter(|(namespace, _)| namespaces.is_none_or(|names| names.binary_search(namespace).is_ok()));
        Ok(Pages::of(chosen.flat_map(|(_, objects)| objects.values().cloned()).collect()))
    }

    /// A kind that has no namespace. kubectl ignores one that a manifest gives all the same, so only the name tells objects apart.
    pub fn list_cluster_wide(&self, resource: &Resource) -> Result<Pages> {
        let mut latest = HashMap::<&str, &Entry>::new();
        for (name, entry) in self.named(resource)?.flat_map(|(_, objects)| objects) {
            let kept = latest.entry(name).or_insert(entry);
            if kept.serial < entry.serial {
                *kept = entry;
            }
        }
        Ok(Pages::of(latest.into_values().cloned().collect()))
    }

    /// What people have written, of the API groups that are `wanted`.
    pub fn manifests(&self, wanted: impl Fn(&str) -> bool) -> Pages {
        let kinds = self.kinds.iter().filter(|((group, _), _)| wanted(group));
        Pages::of(kinds.flat_map(|(_, kind)| kind.manifests.iter().cloned()).collect())
    }

    /// Every object of a kind, with a name or without.
    pub fn list_any(&self, resource: &Resource) -> Pages {
        let all = |kind: &'_ Kind| {
            Vec::from_iter(kind.objects.values().flat_map(HashMap::values).chain(&kind.nameless).cloned())
        };
        Pages::of(self.kind(resource).map(all).unwrap_or_default())
    }
}
