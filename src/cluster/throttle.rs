//! Spaces out the requests of all workers: by `--qps` if it is given, and whenever the server says it is busy.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

const FIRST_GAP: Duration = Duration::from_millis(50);
const WIDEST_GAP: Duration = Duration::from_secs(1);

struct Pace {
    /// When the token bucket will be full again.
    full: Instant,
    /// The least time between two requests. It doubles with each 429, and shrinks with each success.
    gap: Duration,
    next: Instant,
}

pub struct Throttle {
    interval: Duration,
    burst: u32,
    pace: Mutex<Pace>,
}

impl Throttle {
    pub fn new(qps: Option<f64>, burst: u32) -> Self {
        // As in client-go, a rate of zero or less is no limit.
        let interval = qps.filter(|qps| *qps > 0.0).map(|qps| Duration::from_secs_f64(1.0 / qps.max(0.001)));
        let now = Instant::now();
        Self {
            interval: interval.unwrap_or_default(),
            burst,
            pace: Mutex::new(Pace { full: now, gap: Duration::ZERO, next: now }),
        }
    }

    fn with<T>(&self, change: impl FnOnce(&mut Pace) -> T) -> T {
        change(&mut self.pace.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Books the next request, and says how long it has to wait.
    fn book(&self, now: Instant) -> Duration {
        self.with(|pace| {
            pace.full = pace.full.max(now) + self.interval;
            let wait = (pace.full - now).saturating_sub(self.interval * self.burst).max(pace.next - now);
            pace.next = now + wait + pace.gap;
            wait
        })
    }

    /// Says whether it had to wait.
    pub async fn turn(&self) -> bool {
        let wait = self.book(Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        !wait.is_zero()
    }

    pub fn busy(&self) {
        self.with(|pace| {
            pace.gap = (pace.gap * 2).clamp(FIRST_GAP, WIDEST_GAP);
            pace.next = pace.next.max(Instant::now() + pace.gap);
        });
    }

    pub fn served(&self) {
        self.with(|pace| {
            pace.gap = if pace.gap > Duration::from_millis(1) { pace.gap * 4 / 5 } else { Duration::ZERO }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        let (throttle, now) = (Throttle::new(Some(10.0), 2), Instant::now());
        assert_eq!([(); 4].map(|()| throttle.book(now).as_millis()), [0, 0, 100, 200]);
    }

    #[test]
    fn a_busy_server_slows_everyone_until_it_recovers() {
        let throttle = Throttle::new(None, 1);
        let later = Instant::now() + Duration::from_secs(3600);
        throttle.busy();
        assert_eq!([(); 3].map(|()| throttle.book(later).as_millis()), [0, 50, 100]);
        for _ in 0..30 {
            throttle.served();
        }
        assert_eq!([(); 2].map(|()| throttle.book(later + WIDEST_GAP).as_millis()), [0, 0]);
    }
}
