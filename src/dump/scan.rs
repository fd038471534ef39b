//! Finds the objects in a stream of JSON values, holding only a window of it in memory.

use std::io::Read;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::stride::{self, Stride};
use crate::k8s::cluster_name::{ClusterName, SNAPSHOT_FOR, SNAPSHOT_KEY};
use crate::k8s::page::cause;
use crate::text::odd_space;

const WINDOW: usize = 1 << 20;
/// An API server stores no object over 3 MiB.
const LARGEST: usize = 16 << 20;
const CUT_SHORT: &str = "the file ends in the middle of an object; it was cut short, so dump it again";

/// What an object is indexed by.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a Kubernetes object")]
pub struct Head {
    pub api_version: String,
    pub kind: String,
    pub metadata: HeadMeta,
    pub spec: Option<IgnoredAny>,
    pub status: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HeadMeta {
    pub name: String,
    pub namespace: String,
    pub uid: Option<IgnoredAny>,
    pub generate_name: Option<IgnoredAny>,
    pub resource_version: Option<IgnoredAny>,
    #[serde(rename = "continue")]
    token: String,
}

impl Head {
    /// Whether it has none of what even a mangled Kubernetes object would have.
    pub fn is_no_object(&self) -> bool {
        self.kind.is_empty() && self.metadata.name.is_empty() && self.spec.is_none()
    }
}

pub struct Found<'a> {
    pub head: Head,
    pub raw: &'a [u8],
    pub offset: u64,
    pub line: usize,
}

pub struct Scanner<R> {
    input: R,
    window: Vec<u8>,
    /// Where in the window reading goes on, and where the value that has to stay in it starts.
    at: usize,
    kept: Option<usize>,
    /// How much of the stream lies before the window.
    dropped: u64,
    cores: usize,
    pub line: usize,
    pub snapshots: Snapshots,
}

/// What the snapshots in a stream say that they are of.
#[derive(Default)]
pub struct Snapshots {
    pub clusters: Vec<ClusterName>,
    /// The value of `--for`, for each that was taken with it.
    pub only: Vec<String>,
}

/// Names the cause if the text at a fault starts with a character that only looks like a space.
fn refuse_odd_space(text: Option<&[u8]>) -> Result<()> {
    let first = text.and_then(|text| text[..text.len().min(4)].utf8_chunks().next()?.valid().chars().next());
    first.and_then(odd_space).map_or(Ok(()), |cause| Err(anyhow!(cause)))
}

fn within_limit(length: usize) -> Result<()> {
    ensure!(length <= LARGEST, "an object is larger than {} MiB, which is the limit", LARGEST >> 20);
    Ok(())
}

impl<R: Read> Scanner<R> {
    pub fn new(input: R) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            cores,
            input,
            window: Vec::new(),
            at: 0,
            kept: None,
            dropped: 0,
            line: 1,
            snapshots: Snapshots::default(),
        }
    }

    /// Reads on, and says whether there was more.
    fn refill(&mut self) -> Result<bool> {
        let done = self.kept.unwrap_or(self.at);
        self.window.drain(..done);
        (self.at, self.kept, self.dropped) = (self.at - done, self.kept.map(|_| 0), self.dropped + done as u64);
        within_limit(self.window.len())?;
        let wanted = WINDOW.max(self.window.len());
        self.window.reserve(wanted);
        Ok((&mut self.input).take(wanted as u64).read_to_end(&mut self.window)? > 0)
    }

    fn advance(&mut self, length: usize) {
        let lines = |chunk: &[u8]| usize::from(chunk.iter().map(|&byte| u8::from(byte == b'\n')).sum::<u8>());
        self.line += self.window[self.at..self.at + length].chunks(255).map(lines).sum::<usize>();
        self.at += length;
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            self.advance(self.window[self.at..].iter().take_while(|byte| byte.is_ascii_whitespace()).count());
            if self.at < self.window.len() || !self.refill()? {
                return Ok(self.window.get(self.at).copied());
            }
        }
    }

    fn eat(&mut self, wanted: u8) -> Result<bool> {
        let found = self.peek()?.ok_or_else(|| anyhow!(CUT_SHORT))? == wanted;
        self.at += usize::from(found);
        Ok(found)
    }

    fn expect(&mut self, wanted: u8) -> Result<()> {
        if !self.eat(wanted)? {
            refuse_odd_space(self.window.get(self.at..))?;
            bail!("not valid JSON: expected `{}`", char::from(wanted));
        }
        Ok(())
    }

    /// The next value, and its length.
    fn value<T: serde::de::DeserializeOwned>(&mut self) -> Result<(T, usize)> {
        self.peek()?;
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.window[self.at..]).into_iter::<T>();
            let (value, length) = (values.next(), values.byte_offset());
            match value {
                // A number that touches the end of the window may go on.
                Some(Ok(value)) if self.at + length < self.window.len() || !self.refill()? => {
                    within_limit(length)?;
                    self.advance(length);
                    return Ok((value, length));
                }
                Some(Ok(_)) => {}
                Some(Err(error)) if !error.is_eof() => {
                    self.line += error.line().saturating_sub(1);
                    let faulty =
                        self.window[self.at..].split(|&byte| byte == b'\n').nth(error.line().saturating_sub(1));
                    refuse_odd_space(faulty.and_then(|line| line.get(error.column().saturating_sub(1)..)))?;
                    let cause = cause(&error);
                    // A wrong type's message quotes the value.
                    match cause.rsplit_once(", expected ") {
                        Some((_, expected)) => bail!("expected {expected}"),
                        None => bail!("not valid JSON: {cause}"),
                    }
                }
                _ => ensure!(self.refill()?, CUT_SHORT),
            }
        }
    }

    fn found(&self, head: Head, length: usize, line: usize) -> Found<'_> {
        let start = self.at - length;
        Found { head, raw: &self.window[start..self.at], offset: self.dropped + start as u64, line }
    }

    /// Hands over the element that has just been read. Those of a typed list, such as PodList, name no kind.
    fn item(
        &mut self,
        list: &Head,
        mut head: Head,
        length: usize,
        line: usize,
        each: &mut impl FnMut(Found) -> Result<()>,
    ) -> Result<()> {
        ensure!(head.kind != "List", "a List holds another List; pass each with its own -f");
        if head.kind.is_empty() {
            (head.api_version, head.kind) = (list.api_version.clone(), list.kind.trim_end_matches("List").into());
        }
        each(self.found(head, length, line)).inspect_err(|_| self.line = line)
    }

    /// Takes the elements that lie whole in the window, after a comma.
    fn stride(&mut self, list: &Head, each: &mut impl FnMut(Found) -> Result<()>) -> Result<()> {
        let from = self.at;
        let Stride { elements, end } = stride::elements(&self.window[from..], self.cores);
        for (head, place) in elements {
            self.advance(from + place.start - self.at);
            let line = self.line;
            within_limit(place.len())?;
            self.advance(place.len());
            self.item(list, head, place.len(), line, each)?;
        }
        self.advance(from + end - self.at);
        Ok(())
    }

    /// The elements of an array whose `[` has been read.
    fn items(&mut self, list: &Head, each: &mut impl FnMut(Found) -> Result<()>) -> Result<()> {
        while !self.eat(b']')? {
            let line = self.line;
            let (head, length) = self.value()?;
            self.item(list, head, length, line, each)?;
            if !self.eat(b',')? {
                return self.expect(b']');
            }
            self.stride(list, each)?;
        }
        Ok(())
    }

    /// One object or one List. kubectl writes `items` before `kind`, so the items cannot wait for it.
    fn document(&mut self, each: &mut impl FnMut(Found) -> Result<()>) -> Result<()> {
        let (line, mut head, mut is_list) = (self.line, Head::default(), false);
        self.kept = Some(self.at);
        ensure!(self.eat(b'{')?, "expected a Kubernetes object, or a List of them");
        let mut more = !self.eat(b'}')?;
        while more {
            let (key, _) = self.value::<String>()?;
            self.expect(b':')?;
            match key.as_str() {
                "apiVersion" => head.api_version = self.value()?.0,
                "kind" => head.kind = self.value()?.0,
                "metadata" => head.metadata = self.value()?.0,
                "spec" => head.spec = self.value()?.0,
                "status" => head.status = self.value()?.0,
                SNAPSHOT_KEY => {
                    let (cluster, _) = self.value()?;
                    self.snapshots.clusters.push(cluster);
                }
                SNAPSHOT_FOR => {
                    let (named, _) = self.value()?;
                    self.snapshots.only.push(named);
                }
                "items" if self.eat(b'[')? => {
                    (self.kept, is_list) = (None, true);
                    self.items(&head, each)?;
                }
                _ => self.value::<IgnoredAny>().map(drop)?,
            }
            more = self.eat(b',')?;
            if !more {
                self.expect(b'}')?;
            }
        }
        if is_list || head.kind.ends_with("List") && head.metadata.name.is_empty() {
            ensure!(
                head.kind.ends_with("List"),
                "the list has no kind, which kubectl writes last; the file was cut short, so dump it again"
            );
            ensure!(head.metadata.token.is_empty(), "this is only one page of a list; dump it whole, with kubectl get");
        } else if let Some(start) = self.kept {
            within_limit(self.at - start).inspect_err(|_| self.line = line)?;
            each(self.found(head, self.at - start, line)).inspect_err(|_| self.line = line)?;
        }
        self.kept = None;
        Ok(())
    }

    /// Calls `each` for every object, and counts the documents. After an error, `line` is where it lies.
    pub fn scan(&mut self, mut each: impl FnMut(Found) -> Result<()>) -> Result<usize> {
        let mut documents = 0;
        while self.peek()?.is_some() {
            if self.eat(b'[')? { self.items(&Head::default(), &mut each) } else { self.document(&mut each) }?;
            documents += 1;
        }
        Ok(documents)
    }
}
