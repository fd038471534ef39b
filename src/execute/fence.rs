//! Waits for proof that the controller has seen every write so far.

use std::cell::Cell;
use std::time::Duration;

use crate::cluster::{Cluster, Failure};
use crate::model::object::Key;
use crate::model::problem::{Code, Problem};
use crate::model::step::Fence;

pub struct Fencer<'a> {
    fence: Box<dyn Fence + 'a>,
    timeout: Duration,
    serial: Cell<u32>,
}

async fn discard(cluster: &Cluster, key: &Key) {
    if let Err(failure) = cluster.discard(key).await {
        tracing::warn!("could not remove {key}, which is harmless and goes with the next run: {failure}");
    }
}

impl<'a> Fencer<'a> {
    pub fn new(fence: Box<dyn Fence + 'a>, timeout: Duration) -> Self {
        Self { fence, timeout, serial: Cell::new(0) }
    }

    /// Each fence has a new name, so one that "already exists" was still made after the writes that it vouches for.
    async fn answer(&self, cluster: &Cluster, namespace: &str, standing: &mut Option<Key>) -> Result<(), Failure> {
        loop {
            let write = self.fence.create(namespace, self.serial.replace(self.serial.get() + 1));
            *standing = Some(write.key.clone());
            cluster
                .write(&write)
                .await
                .map(drop)
                .or_else(|failure| if failure.is(409) { Ok(()) } else { Err(failure) })?;
            let mut wait = Duration::from_millis(10);
            loop {
                tokio::time::sleep(wait).await;
                match cluster.get(&write.key).await? {
                    Some(raw) if self.fence.answered(&raw) => return Ok(()),
                    Some(_) => wait = (wait * 2).min(Duration::from_millis(250)),
                    // Another importer took it for a leftover.
                    None => break,
                }
            }
        }
    }

    pub async fn pass(&self, cluster: &Cluster, namespace: &str) -> Result<(), Problem> {
        let mut standing = None;
        let answer = tokio::time::timeout(self.timeout, self.answer(cluster, namespace, &mut standing)).await;
        if let Some(key) = standing {
            discard(cluster, &key).await;
        }
        let cause = match answer {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(failure)) => format!("the fence could not be set or read: {failure}"),
            Err(_) => format!("the controller did not answer the fence within {:?}", self.timeout),
        };
        let hint = "check that the controller runs and keeps up, or raise --fence-timeout; then run again";
        Err(Code::WriteFailed.problem(format!("{cause}, so the pod was left as it was"), hint))
    }

    pub async fn sweep(&self, cluster: &Cluster) {
        for key in self.fence.leftovers() {
            discard(cluster, &key).await;
        }
    }
}
