//! A cluster in files. One pass indexes the objects, so that a later one can replace an earlier one;
//! a list then reads only its own objects again, a page at a time.

mod input;
pub mod redact;
mod scan;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::input::Input;
use self::scan::{Found, Scanner};
use crate::model::object::{Key, Resource, group_of};
use crate::model::page::{Origin, Page};

/// The first objects of each kind are kept in memory, so that only pods and the like cost a second pass.
const HELD: usize = 1000;
const HELD_BYTES: usize = 32 << 20;
const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone)]
enum Body {
    Held(Arc<[u8]>),
    At { input: Arc<Input>, offset: u64, length: usize },
}

#[derive(Clone)]
struct Entry {
    origin: Origin,
    body: Body,
}

#[derive(Default)]
struct Kind {
    api_versions: BTreeSet<String>,
    count: usize,
    /// By namespace, then name.
    objects: BTreeMap<String, HashMap<Box<str>, Entry>>,
}

#[derive(Default)]
pub struct Dump {
    /// By group and kind, whatever the version.
    kinds: BTreeMap<(String, String), Kind>,
    held: usize,
}

/// Cluster-wide objects, and manifests that name no namespace, are filed under the default one.
fn filed(namespace: &str) -> &str {
    if namespace.is_empty() { "default" } else { namespace }
}

impl Dump {
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        let mut dump = Self::default();
        for path in paths {
            let (files, mut documents) = (input::expand(path)?, 0);
            for file in files {
                let input = Arc::new(Input::open(&file)?);
                let mut scanner = Scanner::new(input.text());
                let scanned = scanner.scan(|found| dump.add(found, &input));
                documents += scanned.map_err(|error| anyhow!("{}:{}: {error:#}", input.name, scanner.line))?;
            }
            ensure!(documents > 0, "{}:1: this is empty; did the command that wrote it fail?", path.display());
        }
        Ok(dump)
    }

    fn add(&mut self, Found { head, raw, offset, line }: Found, input: &Arc<Input>) -> Result<()> {
        let meta = head.metadata;
        ensure!(
            !head.kind.is_empty() && !head.api_version.is_empty(),
            "this has no kind or apiVersion: it is not a Kubernetes object, or it was cut short"
        );
        if meta.name.is_empty() {
            let never_named =
                meta.generate_name.is_some() || matches!(head.kind.as_str(), "Kustomization" | "Configuration");
            return if never_named { Ok(()) } else { bail!("this {} has no name; was the file cut short?", head.kind) };
        }
        let whole = head.spec.is_some() && (head.status.is_some() || meta.resource_version.is_none());
        ensure!(head.kind != "Pod" || whole, "pod {} lacks its spec or status; was the file cut short?", meta.name);
        let kind = self.kinds.entry((group_of(&head.api_version).into(), head.kind)).or_default();
        kind.api_versions.insert(head.api_version);
        kind.count += 1;
        let body = if kind.count <= HELD && self.held + raw.len() <= HELD_BYTES {
            self.held += raw.len();
            Body::Held(raw.into())
        } else {
            Body::At { input: input.clone(), offset, length: raw.len() }
        };
        let entry = Entry { origin: Origin { file: input.name.clone(), line }, body };
        kind.objects.entry(filed(&meta.namespace).into()).or_default().insert(meta.name.into(), entry);
        Ok(())
    }

    fn kind(&self, resource: &Resource) -> Option<&Kind> {
        self.kinds.get(&(group_of(&resource.api_version).into(), resource.kind.clone()))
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
    pub fn list(&self, resource: &Resource, namespaces: Option<&[String]>) -> Pages {
        let filed = self.kind(resource).into_iter().flat_map(|kind| &kind.objects);
        let chosen =
            filed.filter(|(namespace, _)| namespaces.is_none_or(|names| names.binary_search(namespace).is_ok()));
        Pages::of(chosen.flat_map(|(_, objects)| objects.values().cloned()).collect())
    }
}

/// Reads entries in the order of their files, so that each file is passed once.
pub struct Pages {
    entries: std::vec::IntoIter<Entry>,
    reading: Option<(Arc<Input>, Box<dyn Read + Send>, u64)>,
}

impl Pages {
    fn of(mut entries: Vec<Entry>) -> Self {
        entries.sort_unstable_by_key(|entry| match &entry.body {
            Body::Held(_) => (0, entry.origin.line as u64),
            Body::At { input, offset, .. } => (Arc::as_ptr(input).addr(), *offset),
        });
        Self { entries: entries.into_iter(), reading: None }
    }

    fn append(&mut self, body: Body, bytes: &mut Vec<u8>) -> io::Result<()> {
        let (input, offset, length) = match body {
            Body::Held(raw) => return io::Write::write_all(bytes, &raw),
            Body::At { input, offset, length } => (input, offset, length as u64),
        };
        let open = self.reading.take().filter(|(open, ..)| Arc::ptr_eq(open, &input));
        let (input, mut reader, at) =
            open.unwrap_or_else(|| (input.clone(), Box::new(BufReader::with_capacity(PAGE_BYTES, input.text())), 0));
        io::copy(&mut (&mut reader).take(offset - at), &mut io::sink())?;
        let start = bytes.len();
        bytes.resize(start + length as usize, 0);
        reader.read_exact(&mut bytes[start..])?;
        self.reading = Some((input, reader, offset + length));
        Ok(())
    }

    fn page(&mut self) -> Result<Page> {
        let (mut bytes, mut page) = (Vec::new(), Page::default());
        while bytes.len() < PAGE_BYTES
            && let Some(Entry { origin, body }) = self.entries.next()
        {
            let start = bytes.len();
            self.append(body, &mut bytes)
                .with_context(|| format!("{}: the file changed while it was read", origin.file))?;
            page.ranges.push(start..bytes.len());
            page.origins.push(origin);
        }
        page.text = String::from_utf8(bytes).map_err(|error| {
            let origin =
                &page.origins[page.ranges.partition_point(|range| range.end <= error.utf8_error().valid_up_to())];
            anyhow!("{}:{}: this is not UTF-8 or UTF-16 text; save it as UTF-8", origin.file, origin.line)
        })?;
        Ok(page)
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.entries.len() > 0).then(|| self.page())
    }
}
