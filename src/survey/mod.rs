//! Where objects are read from. Clusters and files look alike from here up, so their verdicts agree.

mod admission;
mod owners;
pub mod pipeline;
pub mod podless;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use futures::stream::{
    BoxStream, {self},
};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};

use self::pipeline::Listing;
use crate::cluster::{Cluster, answered};
use crate::dump::Dump;
use crate::k8s::page::Page;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::scheduler::need::{Gap, Gaps, Need, Reach};

/// How many lists of one kind run side by side.
const LANES: usize = 4;
/// Past this many namespaces, one list across the cluster is cheaper than one in each.
const FEW: usize = 8;

#[derive(Clone)]
pub enum Source {
    Cluster(Cluster),
    Dump(Arc<Dump>),
}

/// Takes in one object of a kind.
pub type Sink<'a> = dyn FnMut(&Resource, &str) -> Result<()> + 'a;

impl Source {
    pub fn cluster(&self) -> Option<&Cluster> {
        if let Self::Cluster(cluster) = self { Some(cluster) } else { None }
    }

    /// What was in the files, and was passed over.
    pub fn not_checked(&self) -> BTreeSet<String> {
        if let Self::Dump(dump) = self { dump.not_checked() } else { BTreeSet::new() }
    }

    /// The kinds of an API version. In files, a version is served if any object has it, and has no kinds to tell of.
    pub async fn discover(&self, api_version: &str) -> Result<Option<Vec<APIResource>>> {
        let cluster = match self {
            Self::Dump(dump) => return Ok(dump.has_api(api_version).then(Vec::new)),
            Self::Cluster(cluster) => cluster,
        };
        let Some(text) = cluster.discover(api_version).await? else { return Ok(None) };
        let Ok(APIResourceList { resources, .. }) = serde_json::from_str(&text) else {
            bail!("the server's answer is not Kubernetes'; check the kubeconfig's server");
        };
        Ok(Some(resources).filter(|kinds| !kinds.is_empty()))
    }

    /// In the given namespaces, which are sorted, one after another; or across the cluster.
    fn list(&self, query: &Query, namespaces: Option<&[String]>) -> BoxStream<'static, Result<Page>> {
        match (self, namespaces) {
            (Self::Dump(dump), _) => match dump.list(&query.resource, namespaces) {
                Ok(pages) => stream::iter(pages).boxed(),
                Err(error) => stream::iter([Err(error)]).boxed(),
            },
            (Self::Cluster(cluster), None) => cluster.list(query, "").boxed(),
            (Self::Cluster(cluster), Some(namespaces)) => {
                stream::iter(namespaces.iter().map(|namespace| cluster.list(query, namespace)).collect::<Vec<_>>())
                    .flatten()
                    .boxed()
            }
        }
    }

    async fn meet(&self, need: &Need, scope: &[String], take: impl Fn(Page) -> Result<()>) -> Result<Option<Gap>> {
        let drain = async |query, namespaces: Option<&[String]>| {
            let mut listing = Listing::of(self.list(query, namespaces));
            while let Some(page) = listing.next().await {
                take(page?)?;
            }
            anyhow::Ok(())
        };
        let excused = |result: Result<()>| match result {
            Ok(()) => Ok(None),
            Err(error) if need.optional && answered(&error, 403) => Ok(Some(Gap::Forbidden)),
            Err(error) if need.optional && answered(&error, 404) => Ok(None),
            Err(error) => Err(error),
        };
        match (&need.reach, self) {
            (Reach::One(key), Self::Dump(dump)) => dump.get(key)?.map_or(Ok(()), take).map(|()| None),
            (Reach::Cluster(query), Self::Dump(dump)) => {
                dump.list_cluster_wide(&query.resource)?.try_for_each(|page| take(page?)).map(|()| None)
            }
            (Reach::InFiles(resource), Self::Dump(dump)) => {
                dump.list_any(resource).try_for_each(|page| take(page?)).map(|()| None)
            }
            (Reach::InFiles(_), Self::Cluster(_)) => Ok(None),
            (Reach::One(key), Self::Cluster(cluster)) => {
                let found = cluster.get(key).await.map_err(|failure| cluster.cannot(&format!("read {key}"), failure));
                excused(found.and_then(|found| found.map(Page::of_one).map_or(Ok(()), take)))
            }
            (Reach::Namespace(query, namespace), _) => {
                excused(drain(query, Some(std::slice::from_ref(namespace))).await)
            }
            (Reach::Cluster(query), _) | (Reach::Scope(query) | Reach::Everywhere(query), Self::Dump(_)) => {
                excused(drain(query, None).await)
            }
            (Reach::Scope(query) | Reach::Everywhere(query), Self::Cluster(_)) => {
                let everywhere = matches!(need.reach, Reach::Everywhere(_));
                if everywhere || scope.len() > FEW {
                    match drain(query, None).await {
                        Err(error) if answered(&error, 403) => {}
                        result => return excused(result),
                    }
                }
                let each =
                    stream::iter(scope.chunks(1)).map(async |namespace| excused(drain(query, Some(namespace)).await));
                each.buffer_unordered(LANES)
                    .try_fold(everywhere.then_some(Gap::OnlyInScope), async |worst, gap| Ok(gap.or(worst)))
                    .await
            }
        }
    }

    /// Reads all that is needed, side by side. Any failure but a missing right to something optional ends the run.
    pub async fn load(&self, needs: &[Need], scope: &[String], sink: &mut Sink<'_>) -> Result<Gaps> {
        let sink = RefCell::new(sink);
        let meet = async |need: &Need| {
            let resource = need.reach.resource();
            let gap = self.meet(need, scope, |page| page.each(|raw| sink.borrow_mut()(resource, raw))).await?;
            anyhow::Ok(gap.map(|gap| (resource.kind.clone(), gap)))
        };
        let gaps: Vec<_> = stream::iter(needs).map(|need| meet(need)).buffer_unordered(3 * LANES).try_collect().await?;
        Ok(gaps.into_iter().flatten().collect())
    }
}
