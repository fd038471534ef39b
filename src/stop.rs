//! The first SIGINT or SIGTERM asks the run to wind down; the second ends it at once.

use std::fmt;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

pub const EXIT_CODE: u8 = 130;

#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

#[derive(Clone)]
pub struct Stop(watch::Receiver<bool>);

impl Stop {
    pub fn on_signals() -> Result<Self> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
                if sender.send_replace(true) {
                    // Safe at any point: no order of writes depends on the next one being made.
                    std::process::exit(EXIT_CODE.into());
                }
                tracing::warn!("interrupted: finishing what is in flight; interrupt again to stop at once");
            }
        });
        Ok(Self(receiver))
    }

    pub fn requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(&self) {
        let _ = self.0.clone().wait_for(|&stopped| stopped).await;
    }

    /// For work that writes nothing, and so can be dropped half way.
    pub async fn or<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! { biased; () = self.wait() => Err(Interrupted.into()), result = work => result }
    }
}
