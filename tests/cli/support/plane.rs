//! One etcd and one kube-apiserver. There is no kubelet: a pod runs because its status says so.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::*;
use serde_json::{Value, json};

use super::assets::binary;
use super::client::Client;
use super::crds::{Api, plural};
use super::eventually;
use super::http::Request;
use super::objects::Object;
use super::pki::Authority;
use super::process::{Daemon, Folder, free_ports};

/// The user that the default kubeconfig names.
pub const ADMIN: &str = "admin";

/// The user that controllers run as, and the name of its kubeconfig. An exemption of the administrator does not cover it.
pub const CONTROLLERS: &str = "controllers";

/// Names in the server's certificate. The last one resolves nowhere, for `tls-server-name`.
pub const SERVER_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "kubernetes.test"];

pub struct Plane {
    pub client: Client,
    /// Signs the server's certificate, and is trusted for client certificates.
    pub authority: Authority,
    etcd_port: u16,
    /// The keys that etcd held before any test ran.
    pristine: BTreeSet<String>,
    _servers: [Daemon; 2],
    folder: Folder,
}

impl Plane {
    pub fn start(api: Api, apiserver_flags: &[&str]) -> Self {
        // Another process can take a port between our choosing it and the server binding it.
        let attempt = || Self::boot(api, apiserver_flags);
        let plane = attempt().or_else(|_| attempt()).or_else(|_| attempt());
        let mut plane = plane.unwrap_or_else(|log| panic!("the control plane did not start: {log}"));
        plane.install(api.crds());
        plane.pristine = plane.keys();
        plane
    }

    fn boot(api: Api, apiserver_flags: &[&str]) -> Result<Self, String> {
        let folder = Folder::create();
        let [port, etcd_port, peer_port] = free_ports();
        let authority = Authority::generate();
        let serving = authority.server(&SERVER_NAMES);
        let signing = rcgen::KeyPair::generate().unwrap();
        let secret = rcgen::KeyPair::generate().unwrap();
        let token = BASE64_URL_SAFE_NO_PAD.encode(&secret.public_key_raw()[1..25]);
        let config = kubeconfig(
            json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": authority.bundle()}),
            json!({"token": token}),
        );
        for (name, content) in [
            ("ca.crt", authority.pem()),
            ("tls.crt", serving.certificate),
            ("tls.key", serving.key),
            ("accounts.key", signing.serialize_pem()),
            ("accounts.pub", signing.public_key_pem()),
            ("tokens.csv", format!("{token},{ADMIN},{ADMIN},system:masters\n")),
            ("kubeconfig", config.to_string()),
            (
                CONTROLLERS,
                config
                    .with("/users/0/user/as", CONTROLLERS)
                    .with("/users/0/user/as-groups", json!(["system:masters"]))
                    .to_string(),
            ),
        ] {
            fs::write(folder.path.join(name), content).unwrap();
        }

        let [clients, peers] = [etcd_port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let etcd = format!(
            "--data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8589934592 \
             --listen-client-urls={clients} --advertise-client-urls={clients} --listen-peer-urls={peers} \
             --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        );
        let apiserver = format!(
            "--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={port} --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 \
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --client-ca-file=ca.crt \
             --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-issuer=https://kubernetes.test --service-account-key-file=accounts.pub \
             --service-account-signing-key-file=accounts.key --disable-admission-plugins=ServiceAccount"
        );
        let start = |name, flags: &str, more: &[&str]| {
            let flags: Vec<_> = flags.split_whitespace().chain(more.iter().copied()).collect();
            Daemon::start(&folder.path, &binary(name), &flags)
        };
        let mut servers = [start("kube-apiserver", &apiserver, apiserver_flags), start("etcd", &etcd, &[])];

        let client = Client::new(port, token, api, authority.client_config());
        let answers =
            |path| client.try_send(Request::new("GET", path, &Value::Null)).is_ok_and(|reply| reply.is_success());
        let mut failure = None;
        eventually("the API server", || {
            failure = servers.iter_mut().find_map(|server| server.has_exited().then(|| server.log_tail()));
            failure.is_some() || (answers("/readyz") && answers("/api/v1/namespaces/default/services/kubernetes"))
        });
        match failure {
            Some(log) => Err(log),
            None => Ok(Self { client, authority, etcd_port, pristine: BTreeSet::new(), _servers: servers, folder }),
        }
    }

    /// Serves these CRDs, each in place of any of its name.
    pub fn install(&self, crds: Vec<Value>) {
        for crd in &crds {
            if self.client.call("DELETE", &self.client.path(crd), &Value::Null).is_success() {
                eventually("a CRD to go", || self.client.find(crd.kind(), "", crd.name()).is_none());
            }
        }
        for crd in self.client.create_all(crds) {
            let spec = &crd["spec"];
            let stored = spec["versions"].items().iter().find(|version| version["storage"] == true);
            let root = format!("/apis/{}/{}", spec["group"].text(), stored.unwrap()["name"].text());
            let get = |path: &str| self.client.call("GET", path, &Value::Null);
            let plural = spec["names"]["plural"].text();
            eventually("a CRD to be served", || {
                get(&root).text().contains(&format!("\"{plural}\"")) && get(&format!("{root}/{plural}")).is_success()
            });
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder.path
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.client.port)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("kubeconfig")
    }

    fn etcd(&self, call: &str, body: Value) -> Value {
        let response = Request::new("POST", &format!("/v3/kv/{call}"), &body).send_plain(self.etcd_port).unwrap();
        assert!(response.is_success(), "etcd: {}", response.text());
        response.json()
    }

    /// Every stored key with its revision, less what the API server keeps writing for itself.
    pub fn revisions(&self) -> BTreeSet<(String, String)> {
        let [from, to] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
        let range = self.etcd("range", json!({"key": from, "range_end": to, "keys_only": true}));
        let own = [
            "leases/kube-system/",
            "configmaps/kube-system/",
            "ranges/",
            "ipaddresses/",
            "servicecidrs/",
            "apiregistration.k8s.io/",
        ];
        let decode = |entry: &Value| {
            let key = String::from_utf8(BASE64_STANDARD.decode(entry["key"].text()).unwrap()).unwrap();
            (key, entry["mod_revision"].text().to_string())
        };
        let theirs =
            |(key, _): &(String, String)| !own.iter().any(|prefix| key["/registry/".len()..].starts_with(prefix));
        range["kvs"].items().iter().map(decode).filter(theirs).collect()
    }

    fn keys(&self) -> BTreeSet<String> {
        self.revisions().into_iter().map(|(key, _)| key).collect()
    }

    /// Stores a namespaced object as it is, UID and all, which only etcd lets one do.
    pub fn store(&self, object: &Value) {
        let group = object["apiVersion"].text().split('/').next().filter(|group| group.contains('.'));
        let place = [group.unwrap_or_default(), &plural(object.kind()), object.namespace(), object.name()].join("/");
        let key = format!("/registry/{}", place.trim_start_matches('/'));
        let [key, value] = [key, object.to_string()].map(|text| BASE64_STANDARD.encode(text));
        self.etcd("put", json!({"key": key, "value": value}));
    }

    /// Removes all that was created since the start. Going to etcd skips finalizers and webhooks.
    pub fn reset(&self) {
        let made: Vec<_> = self.keys().difference(&self.pristine).cloned().collect();
        let delete = |key: &String| json!({"request_delete_range": {"key": BASE64_STANDARD.encode(key)}});
        for keys in made.chunks(100) {
            self.etcd("txn", json!({"success": keys.iter().map(delete).collect::<Value>()}));
        }
    }
}

/// A kubeconfig with one context, made of these `cluster` and `user` entries.
pub fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]})
}
