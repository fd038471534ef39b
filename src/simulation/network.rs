//! The way from one run to the API server, on which requests are slowed, refused and lost.

use std::io;
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::watch;
use tokio::time::sleep;

use super::objects::NAMESPACE;
use super::request::{Request, response};
use super::rules::arms;
use super::schedule::{Weather, up_to};
use super::store::{Refusal, Reply};
use super::world::Shared;
use crate::cluster::connect::Connection;
use crate::cluster::{Cluster, Limits};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than the timeout, so a write can land after its run has given up on it.
pub const LONGEST_STALL: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Busy,
    Unavailable,
    ReplyLost,
    RequestStalls,
    ReplyStalls,
}

#[derive(Clone)]
pub struct Link {
    pub world: Shared,
    pub run: String,
    pub weather: Weather,
    /// How many writes the run has sent.
    pub writes: watch::Sender<u32>,
}

impl Link {
    fn fault(&self, request: &Request, rng: &mut Rng) -> Option<Fault> {
        use Fault::*;
        // Nearly every race is with a label that is on its way.
        if self.weather.labels_stall && arms(&request.kind, &request.body) && rng.bool() {
            return Some(RequestStalls);
        }
        let fault = rng.choice([Busy, Unavailable, ReplyLost, RequestStalls, ReplyStalls]);
        fault.filter(|_| rng.u8(..100) < self.weather.faults_in_100)
    }

    async fn travel(&self, stalls: bool, rng: &mut Rng) {
        let time = up_to(if stalls { LONGEST_STALL } else { self.weather.latency }, rng);
        if !time.is_zero() {
            sleep(time).await;
        }
    }

    async fn carry(self, request: Request, mut rng: Rng) -> io::Result<Reply> {
        if request.is_write() {
            self.writes.send_modify(|writes| *writes = writes.saturating_add(1));
        }
        let fault = self.fault(&request, &mut rng);
        self.travel(fault == Some(Fault::RequestStalls), &mut rng).await;
        let reply = match fault {
            Some(Fault::Busy) => Err(Refusal::Busy),
            Some(Fault::Unavailable) => Err(Refusal::Unavailable),
            _ if self.weather.labels_forbidden && arms(&request.kind, &request.body) => Err(Refusal::Forbidden),
            _ => self.world.enter().serve(&self.run, &request),
        };
        self.travel(fault == Some(Fault::ReplyStalls), &mut rng).await;
        if fault == Some(Fault::ReplyLost) { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(reply) }
    }

    pub fn connect(self, mut rng: Rng) -> Cluster {
        let service = tower::service_fn(move |request| {
            let (link, rng) = (self.clone(), rng.fork());
            // A task of its own, since a request that has been sent arrives even if its run has died.
            let trip = tokio::spawn(async move { link.carry(Request::read(request).await, rng).await });
            async { trip.await.unwrap().map(response) }
        });
        let client = kube::Client::new(service, NAMESPACE);
        let connection =
            Connection { client, server: "the simulation".into(), context: None, namespace: NAMESPACE.into() };
        Cluster::over(connection, Limits { timeout: TIMEOUT, chunk_size: 500, qps: None, burst: 1 })
    }
}
