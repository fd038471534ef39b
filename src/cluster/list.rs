//! Lists, a page at a time, with every object exactly once even when a continue token expires.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use futures::Stream;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::call::Call;
use super::{Backoff, Cluster, Failure};
use crate::k8s::object::Bare;
use crate::k8s::page::Page;
use crate::k8s::query::{Detail, Query};

/// How often a list may expire without getting any further.
const MOST_EXPIRIES: u32 = 5;

#[derive(Deserialize)]
struct List<'a> {
    metadata: ListMeta,
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    items: Option<Vec<&'a RawValue>>,
}

struct Lister {
    cluster: Cluster,
    query: Query,
    namespace: String,
    /// `None` once the list is complete.
    token: Option<String>,
    /// The last object delivered. Pages come in the order of these keys, so a list begun again skips up to here.
    last: String,
    catching_up: bool,
    expiries: u32,
    /// The tokens that have been given since the list was last begun.
    used: HashSet<String>,
}

fn order(raw: &str) -> String {
    serde_json::from_str(raw)
        .map(|Bare { metadata }| format!("{}/{}", metadata.namespace, metadata.name))
        .unwrap_or_default()
}

impl Lister {
    fn call(&self, token: &str) -> Call {
        Call::list(&self.query, &self.namespace, self.cluster.0.limits.chunk_size, token)
    }

    fn lacks_detail(&self, body: &str) -> bool {
        matches!(self.query.detail, Detail::Outline { unless } if unless.iter().any(|key| body.contains(key)))
    }

    fn doing(&self) -> String {
        let within =
            if self.namespace.is_empty() { String::new() } else { format!(" in namespace {}", self.namespace) };
        format!("list {}{within}", self.query.resource.plural)
    }

    async fn next(&mut self) -> Result<Option<Page>> {
        let mut backoff = Backoff::default();
        while let Some(token) = self.token.take() {
            match self.cluster.send(&self.call(&token)).await {
                Ok(body) if self.lacks_detail(&body) => (self.query.detail, self.token) = (Detail::Whole, Some(token)),
                Ok(body) => match self.read(body)? {
                    Some(page) => return Ok(Some(page)),
                    None if self.cluster.back_off(&mut backoff, &Failure::garbled()).await => self.token = Some(token),
                    None => bail!(
                        "cannot {}: the reply is not a whole list; is something in front of the API server?",
                        self.doing()
                    ),
                },
                Err(Failure::Status { code: 410, resume, .. }) if self.expiries < MOST_EXPIRIES => {
                    self.expiries += 1;
                    self.catching_up |= resume.is_none();
                    self.token = Some(resume.unwrap_or_default());
                    self.used.clear();
                }
                Err(failure) => return Err(self.cluster.cannot(&self.doing(), failure)),
            }
        }
        Ok(None)
    }

    /// `None` if the body is not a list.
    fn read(&mut self, body: String) -> Result<Option<Page>> {
        let Ok(list) = serde_json::from_str::<List>(&body) else { return Ok(None) };
        let items = list.items.iter().flatten().map(|item| item.get());
        let items: Vec<&str> = items.skip_while(|raw| self.catching_up && order(raw) <= self.last).collect();
        self.token = list.metadata.continue_.filter(|token| !token.is_empty());
        let repeats = self.token.as_ref().is_some_and(|token| !self.used.insert(token.clone()))
            || items.last().is_some_and(|last| !self.last.is_empty() && order(last) == self.last);
        ensure!(
            !repeats,
            "cannot {}: the server sends the same page again; pass --chunk-size 0 to list without pages",
            self.doing()
        );
        if let Some(last) = items.last().filter(|_| self.token.is_some()) {
            (self.last, self.catching_up, self.expiries) = (order(last), false, 0);
        }
        let start = |raw: &str| raw.as_ptr().addr() - body.as_ptr().addr();
        let ranges = items.into_iter().map(|raw| start(raw)..start(raw) + raw.len()).collect();
        Ok(Some(Page { text: body, ranges, origins: Vec::new() }))
    }
}

impl Cluster {
    /// The empty namespace lists across the cluster.
    pub fn list(&self, query: &Query, namespace: &str) -> impl Stream<Item = Result<Page>> + use<> {
        let lister = Lister {
            cluster: self.clone(),
            query: query.clone(),
            namespace: namespace.into(),
            token: Some(String::new()),
            last: String::new(),
            catching_up: false,
            expiries: 0,
            used: HashSet::new(),
        };
        futures::stream::try_unfold(lister, |mut lister| async { Ok(lister.next().await?.map(|page| (page, lister))) })
    }
}
