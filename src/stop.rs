//! The first SIGINT or SIGTERM asks the run to wind down; the second ends it at once.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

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
pub struct Stop(watch::Receiver<bool>, Abandon);

/// What to do before the process ends, for as long as it may simply end.
type Abandon = Arc<Mutex<Option<Box<dyn FnOnce() + Send>>>>;

impl Stop {
    pub fn on_signals() -> Result<Self> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (sender, receiver) = watch::channel(false);
        let abandon = Abandon::default();
        let stop = Self(receiver, abandon.clone());
        tokio::spawn(async move {
            loop {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
                // The lock is held to the end, so that work which finishes just now cannot print a report as well.
                if let Some(last_words) = abandon.lock().unwrap_or_else(PoisonError::into_inner).take() {
                    last_words();
                    std::process::exit(EXIT_CODE.into());
                }
                if sender.send_replace(true) {
                    // Safe at any point: no order of writes depends on the next one being made.
                    std::process::exit(EXIT_CODE.into());
                }
                tracing::warn!("interrupted: finishing what is in flight; interrupt again to stop at once");
            }
        });
        Ok(stop)
    }

    /// One that no signal reaches. It is requested through the sender, which has to outlive it.
    #[cfg(test)]
    pub fn by_hand() -> (watch::Sender<bool>, Self) {
        let (sender, receiver) = watch::channel(false);
        (sender, Self(receiver, Abandon::default()))
    }

    pub fn requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(&self) {
        let _ = self.0.clone().wait_for(|&stopped| stopped).await;
    }

    /// For work that writes nothing. A signal ends the process at once, even while the work computes or waits for its input.
    pub async fn abandoning<T>(&self, work: impl Future<Output = T>, last_words: impl FnOnce() + Send + 'static) -> T {
        *self.1.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::new(last_words));
        let result = work.await;
        self.1.lock().unwrap_or_else(PoisonError::into_inner).take();
        result
    }

    /// For work that can be dropped half way, after which there is more to do.
    pub async fn or<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! { biased; () = self.wait() => Err(Interrupted.into()), result = work => result }
    }
}
