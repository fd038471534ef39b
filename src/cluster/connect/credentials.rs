//! Where the user's credentials come from, and when to get them again.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use http::HeaderValue;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::kubeconfig::{Cluster, User};
use super::plugin::Plugin;
use super::url::{Login, Url, secret_header};

/// The kubelet replaces a ServiceAccount's token minutes before it expires.
const REREAD: SignedDuration = SignedDuration::from_secs(60);
/// Leaves a request time to arrive before its credential expires.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// A client certificate and its key, as PEM.
#[derive(Clone, PartialEq)]
pub struct KeyPair {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

impl KeyPair {
    fn of(chain: Option<Vec<u8>>, key: Option<Vec<u8>>) -> Result<Option<Self>> {
        let whole =
            |chain| Ok(Self { chain, key: key.context("the client certificate has no key; add `client-key`")? });
        chain.map(whole).transpose()
    }
}

#[derive(Clone, Default)]
pub struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub pair: Option<KeyPair>,
    pub renew_at: Option<Timestamp>,
}

pub enum Source {
    Fixed(Credentials),
    TokenFile { path: PathBuf, last: Credentials },
    Plugin(Plugin),
}

fn bearer(token: &str) -> Result<HeaderValue> {
    secret_header(&format!("Bearer {}", token.trim())).context("the token holds a line break or a control character")
}

fn expiry(jwt: &str) -> Option<Timestamp> {
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?).ok()?;
    Timestamp::from_second(claims["exp"].as_i64()?).ok()
}

/// Renewing an OIDC token can spend the refresh token, which only kubectl may write back to the kubeconfig.
fn provided(provider: &Value) -> Result<HeaderValue> {
    if provider["name"] != "oidc" {
        bail!(
            "the kubeconfig's auth-provider is one that kubectl has dropped too; \
             use an exec plugin, such as gke-gcloud-auth-plugin or kubelogin"
        );
    }
    let token = provider["config"]["id-token"].as_str();
    let token = token.filter(|token| expiry(token).is_none_or(|expiry| expiry > Timestamp::now()));
    bearer(token.context("the kubeconfig's OIDC id-token is missing or has expired; `kubectl version` renews it")?)
}

impl Source {
    pub fn new(server: &Url, cluster: &Cluster, user: User) -> Result<Self> {
        let in_address = server.login.as_ref().and_then(Login::header);
        // The user's credentials never leave this machine in the clear.
        let private = server.is_tls() || (server.is_loopback() && cluster.proxy_url.is_none());
        if !private {
            return Ok(Self::Fixed(Credentials { authorization: in_address, ..Credentials::default() }));
        }
        let pair = KeyPair::of(user.certificate().read()?, user.key().read()?)?;
        let login = user.username.map(|name| Login { name, password: user.password.unwrap_or_default() });
        let authorization = match (&user.token, login, &user.auth_provider) {
            (Some(token), ..) => Some(bearer(token)?),
            (None, Some(login), _) => login.header(),
            (None, None, provider) => provider.as_ref().map(provided).transpose()?,
        };
        let fixed = Credentials { authorization, pair, renew_at: None };
        Ok(match (user.token_file, user.exec) {
            (Some(path), _) => Self::TokenFile { path, last: fixed },
            (None, Some(plugin)) if fixed.authorization.is_none() && fixed.pair.is_none() => {
                Self::Plugin(plugin.for_cluster(|| cluster.for_plugin())?)
            }
            _ => Self::Fixed(Credentials { authorization: fixed.authorization.or(in_address), ..fixed }),
        })
    }

    /// Blocks for as long as a plugin takes, which may be until the user has logged in.
    pub fn fetch(&mut self) -> Result<Credentials> {
        match self {
            Self::Fixed(credentials) => Ok(credentials.clone()),
            Self::TokenFile { path, last } => {
                // Once there is a token, it stands in for a file that is being replaced or was removed.
                match fs::read_to_string(path) {
                    Ok(token) if !token.trim().is_empty() => last.authorization = Some(bearer(&token)?),
                    Ok(_) => ensure!(last.authorization.is_some(), "the file that `tokenFile` names is empty"),
                    Err(error) => {
                        ensure!(last.authorization.is_some(), "cannot read the file that `tokenFile` names: {error}");
                    }
                }
                Ok(Credentials { renew_at: Some(Timestamp::now() + REREAD), ..last.clone() })
            }
            Self::Plugin(plugin) => {
                let issued = plugin.run()?;
                let early = |expiry: Timestamp| {
                    expiry - (expiry.duration_since(Timestamp::now()) / 2).clamp(SignedDuration::ZERO, MARGIN)
                };
                let [chain, key] = [issued.client_certificate_data, issued.client_key_data];
                Ok(Credentials {
                    authorization: issued.token.as_deref().map(bearer).transpose()?,
                    pair: KeyPair::of(chain.map(String::into_bytes), key.map(String::into_bytes))?,
                    // Some plugins write Go's zero time for a credential that does not expire.
                    renew_at: issued.expiration_timestamp.filter(|expiry| expiry.as_second() > 0).map(early),
                })
            }
        }
    }
}
