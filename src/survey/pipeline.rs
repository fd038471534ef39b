//! Listers feed a bounded channel, workers drain it, and one collector gathers what they make.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{LANES, Source};
use crate::k8s::page::Page;
use crate::k8s::query::Query;
use crate::stop::{Interrupted, Stop};

/// A list under way. It runs a few pages ahead of its reader and no further, which is what bounds memory.
pub struct Listing {
    pages: mpsc::Receiver<Result<Page>>,
    listers: JoinSet<()>,
}

/// Sends the pages on until they end, one fails or the reader has left.
async fn forward(pages: impl Stream<Item = Result<Page>>, sender: mpsc::Sender<Result<Page>>) {
    let mut pages = std::pin::pin!(pages);
    while let Some(page) = pages.next().await {
        let failed = page.is_err();
        if sender.send(page).await.is_err() || failed {
            return;
        }
    }
}

impl Source {
    /// Starts listing at once, so that pages arrive while the caller loads what it needs to judge them.
    pub fn start(&self, query: &Query, namespaces: &[String], stop: &Stop) -> Listing {
        // A file is read once for all namespaces.
        let at_once = if self.cluster().is_some() { 1 } else { namespaces.len().max(1) };
        let lists: Vec<_> = namespaces.chunks(at_once).map(|some| self.list(query, Some(some))).collect();
        let lists = Arc::new(Mutex::new(lists.into_iter()));
        let (sender, pages) = mpsc::channel(2);
        let mut listers = JoinSet::new();
        // A task each, so that a lister which is held up never has a request running towards its deadline.
        for _ in 0..LANES {
            let (lists, sender, stop) = (lists.clone(), sender.clone(), stop.clone());
            let next_list = move || lists.lock().unwrap_or_else(PoisonError::into_inner).next();
            let lane = stream::iter(std::iter::from_fn(next_list)).flatten();
            listers.spawn(async move {
                tokio::select! {
                    biased;
                    () = stop.wait() => drop(sender.send(Err(Interrupted.into())).await),
                    () = forward(lane, sender.clone()) => {}
                }
            });
        }
        Listing { pages, listers }
    }
}

impl Listing {
    /// Lets one list run ahead, so that the server makes a page while the one before is read.
    pub(super) fn of(list: BoxStream<'static, Result<Page>>) -> Self {
        let ((sender, pages), mut listers) = (mpsc::channel(1), JoinSet::new());
        listers.spawn(forward(list, sender));
        Self { pages, listers }
    }

    pub async fn next(&mut self) -> Option<Result<Page>> {
        let page = self.pages.recv().await;
        // A lister that has died must not look like a list that has ended.
        while page.is_none()
            && let Some(ended) = self.listers.join_next().await
        {
            if let Err(error) = ended {
                return Some(Err(error.into()));
            }
        }
        page
    }

    /// Runs `work` on every object and hands the results to `collect`. A failed list is an error, never a shorter list.
    pub fn process<T: Send>(
        self,
        workers: usize,
        work: impl Fn(&str) -> serde_json::Result<Option<T>> + Sync,
        mut collect: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let Self { pages, mut listers } = self;
        let pages = Mutex::new(pages);
        let next = || pages.lock().unwrap_or_else(PoisonError::into_inner).blocking_recv();
        let work_on = |page: Result<Page>| {
            let mut made = Vec::new();
            page?.each(|raw| work(raw).map(|result| made.extend(result))).map(|()| made)
        };
        // The work is all computation, so more workers than cores would only hold more pages.
        let workers = workers.min(std::thread::available_parallelism().map_or(1, usize::from));
        tokio::task::block_in_place(|| {
            std::thread::scope(|threads| {
                let (sender, results) = std::sync::mpsc::sync_channel(workers);
                for sender in vec![sender; workers] {
                    threads.spawn(|| {
                        std::iter::from_fn(next).try_for_each(move |page| sender.send(work_on(page))).is_ok()
                    });
                }
                let collected = results.into_iter().try_for_each(|made| made?.into_iter().try_for_each(&mut collect));
                listers.abort_all();
                collected
            })
        })
    }
}
