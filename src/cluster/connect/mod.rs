//! Builds a client from a kubeconfig, as kubectl would.
//!
//! kube's own stack refuses kubeconfigs that work with kubectl, never renews a plugin's certificate, and puts a
//! plugin's output in its errors. So it is assembled here, from the same libraries.

mod credentials;
mod diagnose;
mod kubeconfig;
mod plugin;
mod proxy;
mod tls;
mod transport;
mod url;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kube::client::ConfigExt;
use kube::config::AuthInfo;
use kube::{Client, Config};
use tower::ServiceBuilder;
use tower_http::decompression::DecompressionLayer;

use self::credentials::Source;
use self::kubeconfig::{Profile, User};
use self::transport::{Route, Transport};
use self::url::Url;

pub use self::diagnose::{Unanswered, diagnose};

/// The flags that choose a cluster and an identity.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub user: Option<String>,
    pub groups: Vec<String>,
}

pub struct Connection {
    pub client: Client,
    /// The server's address, safe to print.
    pub server: String,
    /// Absent in a pod, where no kubeconfig is read.
    pub context: Option<String>,
    /// The context's namespace.
    pub namespace: String,
}

/// An unset variable and an empty one mean the same to kubectl.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Each flag replaces its own field of the kubeconfig, and leaves the others.
fn impersonation(identity: &Identity, user: &User) -> Result<AuthInfo> {
    let name = identity.user.clone().filter(|name| !name.is_empty()).or_else(|| user.r#as.clone());
    let groups = if identity.groups.is_empty() { &user.as_groups } else { &identity.groups };
    let alone = groups.is_empty() && user.as_uid.is_none() && user.as_user_extra.is_empty();
    ensure!(name.is_some() || alone, "a group, UID or extra field cannot be impersonated without a user; add --as");
    Ok(AuthInfo {
        impersonate: name,
        impersonate_uid: user.as_uid.clone(),
        impersonate_groups: Some(groups.clone()),
        impersonate_user_extra: Some(user.as_user_extra.clone()),
        ..AuthInfo::default()
    })
}

pub async fn connect(identity: &Identity) -> Result<Connection> {
    let Profile { context, cluster, user, namespace } = kubeconfig::load(identity)?;
    let address = cluster.server.as_deref().context("the kubeconfig's cluster has no `server`; add its address")?;
    let secured = cluster.insecure_skip_tls_verify || cluster.authority().is_given() || user.certificate().is_given();
    let server = Url::parse(address, if secured { "https" } else { "http" })
        .filter(|server| ["http", "https"].contains(&server.scheme()))
        .context("the kubeconfig's `server` is not an address; write it as https://HOST:PORT")?;

    let mut config = Config::new(server.uri.clone());
    config.auth_info = impersonation(identity, &user)?;
    let headers = config.extra_headers_layer().ok().context("--as and --as-group cannot hold control characters")?;
    let route = Route::new(&server, &cluster)?;
    let transport = Transport::open(route, Source::new(&server, &cluster, user)?).await?;
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(headers)
        .layer(DecompressionLayer::new().gzip(!cluster.disable_compression))
        .service_fn(move |request| transport.clone().send(request));
    let server = server.uri.to_string().trim_end_matches('/').into();
    Ok(Connection { client: Client::new(service, &namespace), server, context, namespace })
}
