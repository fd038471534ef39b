//! Sends requests with credentials that are fresh, renewing them once for all the requests that wait.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Request, Response, StatusCode, header};
use hyper::body::{Bytes, Incoming};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use k8s_openapi::jiff::Timestamp;
use kube::client::Body;
use rustls::pki_types::ServerName;
use tokio::sync::{Mutex, oneshot};
use tower::BoxError;

use super::credentials::{Credentials, KeyPair, Source};
use super::diagnose::NoCredentials;
use super::kubeconfig::Cluster;
use super::proxy::{self, Dialer};
use super::tls::Trust;
use super::url::Url;

/// Shorter than the minute after which common load balancers drop an idle connection.
const IDLE: Duration = Duration::from_secs(50);

type Pool = Client<HttpsConnector<Dialer>, Body>;

/// The way to the server, whoever is asking.
pub struct Route {
    dialer: Dialer,
    trust: Arc<Trust>,
    name: ServerName<'static>,
}

impl Route {
    pub fn new(server: &Url, cluster: &Cluster) -> Result<Self> {
        let name = cluster.tls_server_name.as_deref().unwrap_or(server.host()).to_string();
        Ok(Self {
            dialer: proxy::dialer(server, proxy::choose(server, cluster, super::variable)?.as_ref(), cluster)?,
            trust: Trust::new(cluster, false)?,
            name: name.try_into().context("the kubeconfig's `tls-server-name` or `server` has no valid host name")?,
        })
    }

    fn pool(&self, pair: Option<&KeyPair>) -> Result<Pool> {
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(self.trust.config(pair)?)
            .https_or_http()
            .with_server_name_resolver(FixedServerNameResolver::new(self.name.clone()))
            .enable_http1()
            .wrap_connector(self.dialer.clone());
        Ok(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE).build(connector))
    }
}

struct Session {
    credentials: Credentials,
    pool: Pool,
}

impl Session {
    fn is_fresh(&self) -> bool {
        self.credentials.renew_at.is_none_or(|time| Timestamp::now() < time)
    }

    fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.credentials, &other.credentials);
        ours.authorization == theirs.authorization && ours.pair == theirs.pair
    }

    async fn send(&self, request: &Request<Bytes>) -> Result<Response<Incoming>, BoxError> {
        let mut request = request.clone().map(Body::from);
        request
            .headers_mut()
            .extend(self.credentials.authorization.clone().map(|value| (header::AUTHORIZATION, value)));
        Ok(self.pool.request(request).await?)
    }
}

struct State {
    route: Route,
    source: Source,
    session: Option<Arc<Session>>,
}

impl State {
    fn renew(&mut self) -> Result<Arc<Session>> {
        let credentials = self.source.fetch()?;
        // A connection keeps the certificate that it was opened with.
        let pool = match &self.session {
            Some(old) if old.credentials.pair == credentials.pair => old.pool.clone(),
            _ => self.route.pool(credentials.pair.as_ref())?,
        };
        Ok(self.session.insert(Arc::new(Session { credentials, pool })).clone())
    }
}

#[derive(Clone)]
pub struct Transport(Arc<Mutex<State>>);

impl Transport {
    /// Gets the first credentials now, so that no request's deadline runs while the user logs in.
    pub async fn open(route: Route, source: Source) -> Result<Self> {
        let transport = Self(Arc::new(Mutex::new(State { route, source, session: None })));
        transport.session(None).await?;
        Ok(transport)
    }

    async fn session(&self, refused: Option<&Arc<Session>>) -> Result<Arc<Session>> {
        let mut state = self.0.clone().lock_owned().await;
        let usable =
            |session: &Arc<Session>| session.is_fresh() && !refused.is_some_and(|old| Arc::ptr_eq(old, session));
        if let Some(session) = state.session.clone().filter(usable) {
            return Ok(session);
        }
        // The thread keeps the lock if this request times out, and unlike a blocking task does not hold up our exit.
        let (done, renewed) = oneshot::channel();
        std::thread::spawn(move || done.send(state.renew()).is_ok());
        renewed.await?
    }

    pub async fn send(self, request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let lacking = |error: anyhow::Error| NoCredentials(error.to_string());
        let session = self.session(None).await.map_err(lacking)?;
        let response = session.send(&request).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        // The server has not acted on it, so even a write can be sent again.
        let renewed = self.session(Some(&session)).await.map_err(lacking)?;
        if renewed.is_like(&session) { Ok(response) } else { renewed.send(&request).await }
    }
}
