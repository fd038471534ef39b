//! Finds the kubeconfig, and in it the cluster and the user to be used.
//!
//! These types hold credentials, so none is `Debug`, and no error quotes a file.

use std::collections::HashMap;
use std::io::{
    Read, {self},
};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context as _, Result, anyhow, bail};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use serde_saphyr::DuplicateKeyPolicy;

use super::plugin::Plugin;
use super::{Identity, variable};
use crate::files::decoded;
use crate::text::{clean, did_you_mean};

const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: Option<String>,
    pub tls_server_name: Option<String>,
    pub insecure_skip_tls_verify: bool,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
    pub proxy_url: Option<String>,
    pub disable_compression: bool,
    extensions: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    client_certificate: Option<PathBuf>,
    client_certificate_data: Option<String>,
    client_key: Option<PathBuf>,
    client_key_data: Option<String>,
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub exec: Option<Plugin>,
    pub auth_provider: Option<Value>,
    pub r#as: Option<String>,
    pub as_uid: Option<String>,
    pub as_groups: Vec<String>,
    pub as_user_extra: HashMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: String,
    user: Option<String>,
    namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named<T> {
    name: String,
    #[serde(rename = "cluster", alias = "user", alias = "context")]
    entry: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    kind: Option<String>,
    current_context: Option<String>,
    clusters: Vec<Named<Cluster>>,
    users: Vec<Named<User>>,
    contexts: Vec<Named<Context>>,
}

pub struct Profile {
    pub context: Option<String>,
    pub cluster: Cluster,
    pub user: User,
    pub namespace: String,
}

/// PEM that a kubeconfig gives in the field `FIELD-data`, or in the file that `FIELD` names.
pub struct Pem<'a> {
    field: &'static str,
    data: Option<&'a str>,
    path: Option<&'a Path>,
}

impl<'a> Pem<'a> {
    fn new(field: &'static str, data: &'a Option<String>, path: &'a Option<PathBuf>) -> Self {
        Self { field, data: data.as_deref(), path: path.as_deref() }
    }

    pub fn is_given(&self) -> bool {
        self.data.is_some() || self.path.is_some()
    }

    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        let field = self.field;
        if let Some(data) = self.data {
            let bytes = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>()).ok();
            return bytes.map(Some).with_context(|| format!("the kubeconfig's `{field}-data` is not base64"));
        }
        // The path is left out: a key pasted into the wrong field would be printed.
        let unreadable = |error| anyhow!("cannot read the file that the kubeconfig's `{field}` names: {error}");
        self.path.map(fs::read).transpose().map_err(unreadable)
    }
}

impl Cluster {
    /// What a credential plugin is told of it.
    pub fn for_plugin(&self) -> Result<Value> {
        let config = self.extensions.iter().find(|extension| extension["name"] == EXEC_EXTENSION);
        Ok(json!({
            "server": self.server,
            "tls-server-name": self.tls_server_name,
            "insecure-skip-tls-verify": self.insecure_skip_tls_verify,
            "certificate-authority-data": self.authority().read()?.map(|pem| BASE64_STANDARD.encode(pem)),
            "proxy-url": self.proxy_url,
            "disable-compression": self.disable_compression,
            "config": config.map(|extension| &extension["extension"]),
        }))
    }

    pub fn authority(&self) -> Pem<'_> {
        Pem::new("certificate-authority", &self.certificate_authority_data, &self.certificate_authority)
    }
}

impl User {
    pub fn certificate(&self) -> Pem<'_> {
        Pem::new("client-certificate", &self.client_certificate_data, &self.client_certificate)
    }

    pub fn key(&self) -> Pem<'_> {
        Pem::new("client-key", &self.client_key_data, &self.client_key)
    }
}

/// To kubectl a field that is null or empty is not there. Extensions belong to others, and stay as they are.
fn drop_unset(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && field != "");
            for (_, field) in fields.iter_mut().filter(|(name, _)| *name != "extension") {
                drop_unset(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                drop_unset(item);
            }
        }
        _ => {}
    }
}

impl File {
    fn parse(text: &str) -> Result<Self> {
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, strict_booleans: false };
        let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
            let place = error.location().map(|place| format!(" at line {}", place.line()));
            anyhow!("it is not valid YAML{}", place.unwrap_or_default())
        })?;
        let Some(mut document) = documents.into_iter().next() else { return Ok(Self::default()) };
        drop_unset(&mut document);
        let file = document.is_object().then(|| Self::deserialize(document).ok()).flatten();
        file.filter(|file| file.kind.as_ref().is_none_or(|kind| kind == "Config"))
            .context("it is not a kubeconfig, or a field has the wrong type; `kubectl config view` names the field")
    }

    fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        decoded(fs::File::open(path)?).read_to_string(&mut text)?;
        let mut file = Self::parse(&text)?;
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let resolve = |path: &mut PathBuf| *path = folder.join(&path);
        for path in file.clusters.iter_mut().flat_map(|named| &mut named.entry.certificate_authority) {
            resolve(path);
        }
        for Named { entry: user, .. } in &mut file.users {
            let paths = [&mut user.client_certificate, &mut user.client_key, &mut user.token_file];
            for path in paths.into_iter().flatten() {
                resolve(path);
            }
            // A bare name is looked for on PATH.
            let commands = user.exec.iter_mut().map(|plugin| &mut plugin.command);
            for path in commands.filter(|command| command.components().count() > 1) {
                resolve(path);
            }
        }
        Ok(file)
    }

    /// The first file to set something wins, since entries are looked up in order.
    fn merge(mut self, next: Self) -> Self {
        self.current_context = self.current_context.or(next.current_context);
        self.clusters.extend(next.clusters);
        self.users.extend(next.users);
        self.contexts.extend(next.contexts);
        self
    }

    fn select(self, context: Option<&str>) -> Result<Profile> {
        let name = context.or(self.current_context.as_deref()).context(
            "the kubeconfig has no current context; pass --context or --kubeconfig, or -f to work from files",
        )?;
        let context = take(self.contexts, "context", name)?;
        Ok(Profile {
            context: Some(name.into()),
            cluster: take(self.clusters, "cluster", &context.cluster)?,
            user: context.user.map(|name| take(self.users, "user", &name)).transpose()?.unwrap_or_default(),
            namespace: context.namespace.unwrap_or_else(|| "default".into()),
        })
    }
}

fn take<T>(mut entries: Vec<Named<T>>, what: &str, name: &str) -> Result<T> {
    let Some(index) = entries.iter().position(|named| named.name == name) else {
        let guess = did_you_mean(name, entries.iter().map(|named| named.name.as_str()));
        bail!("the kubeconfig has no {what} {name:?} (`kubectl config get-{what}s` lists them){}", clean(&guess));
    };
    Ok(entries.swap_remove(index).entry)
}

fn in_cluster(host: &str, port: &str, account: &Path) -> Result<Profile> {
    let token = account.join("token");
    if !token.exists() {
        bail!(
            "found no kubeconfig, and this pod has no ServiceAccount token; set automountServiceAccountToken, \
             pass --kubeconfig, or -f to work from files"
        );
    }
    let server = if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };
    let namespace = variable("POD_NAMESPACE").or_else(|| fs::read_to_string(account.join("namespace")).ok());
    Ok(Profile {
        context: None,
        cluster: Cluster {
            server: Some(server),
            certificate_authority: Some(account.join("ca.crt")),
            ..Cluster::default()
        },
        user: User { token_file: Some(token), ..User::default() },
        namespace: namespace.as_deref().map_or("default", str::trim).into(),
    })
}

fn candidates(identity: &Identity) -> Vec<PathBuf> {
    match (&identity.kubeconfig, env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
        (Some(path), _) => vec![path.clone()],
        (None, Some(list)) => env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        (None, None) => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

pub fn load(identity: &Identity) -> Result<Profile> {
    let missing = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    let mut files = Vec::new();
    for path in candidates(identity) {
        match File::read(&path) {
            Ok(file) => files.push(file),
            Err(error) if missing(&error) && identity.kubeconfig.is_none() => {}
            Err(error) => bail!("cannot read the kubeconfig {}: {error}", path.display()),
        }
    }
    let context = identity.context.as_deref().filter(|name| !name.is_empty());
    if let Some(file) = files.into_iter().reduce(File::merge) {
        return file.select(context);
    }
    // Someone who names a context or a user expects a kubeconfig, and not whichever cluster this pod is in.
    let flagged = context.is_some() || identity.user.is_some() || !identity.groups.is_empty();
    match variable("KUBERNETES_SERVICE_HOST").zip(variable("KUBERNETES_SERVICE_PORT")) {
        Some((host, port)) if !flagged => in_cluster(&host, &port, Path::new(SERVICE_ACCOUNT)),
        _ => bail!("found no kubeconfig; pass --kubeconfig or set KUBECONFIG, or pass -f to work from files"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_uses_its_service_account() {
        let account = tempfile::tempdir().unwrap();
        let refusal = in_cluster("fd00::1", "443", account.path()).err().unwrap();
        assert!(refusal.to_string().contains("automountServiceAccountToken"));

        for name in ["token", "ca.crt"] {
            fs::write(account.path().join(name), name).unwrap();
        }
        let Profile { cluster, user, .. } = in_cluster("fd00::1", "443", account.path()).unwrap();
        assert_eq!(cluster.server.as_deref(), Some("https://[fd00::1]:443"));
        assert_eq!(cluster.authority().read().unwrap().unwrap(), b"ca.crt");
        assert_eq!(user.token_file, Some(account.path().join("token")));
    }
}
