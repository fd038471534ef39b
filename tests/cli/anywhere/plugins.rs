//! Exec credential plugins, and credentials that change during a run.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use super::front::gateway;
use super::*;

const VERSION: &str = "client.authentication.k8s.io/v1";

/// A user whose plugin is this shell script.
fn plugin(script: &str) -> Value {
    json!({"exec": {"apiVersion": VERSION, "interactiveMode": "IfAvailable", "command": "sh", "args": ["-c", script]}})
}

fn credential(status: Value) -> String {
    json!({"apiVersion": VERSION, "kind": "ExecCredential", "status": status}).to_string()
}

fn printing(status: Value) -> String {
    format!("printf %s '{}'", credential(status))
}

#[test]
fn found_beside_the_kubeconfig_and_run_once() {
    let cluster = Cluster::kueue();
    for command in [kubectl(), importer()] {
        let notes = TempDir::new().unwrap();
        let script = format!(r#"echo "$KUBERNETES_EXEC_INFO" >> "$NOTES/info"; {}"#, printing(admin(&cluster)));
        let settings = json!({"command": "./login", "provideClusterInfo": true,
            "env": [{"name": "NOTES", "value": notes.path()}, {"name": "EMPTY", "value": ""}]});
        let extensions = json!([{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}]);
        let server = direct(&cluster).with("/extensions", extensions);
        let command = using(command, &server, &plugin(&script).merged(json!({"exec": settings})));
        symlink("/bin/sh", command.home().join("kube/login")).unwrap();
        command.run().exits(0);

        // A second run would have left a second document.
        let info: Value = serde_json::from_slice(&fs::read(notes.path().join("info")).unwrap()).unwrap();
        assert_eq!(info["spec"]["interactive"], false);
        let told = &info["spec"]["cluster"];
        assert_eq!([&told["server"], &told["config"]["audience"]], [&server["server"], &json!("x")]);
        assert_eq!(told["certificate-authority-data"], server["certificate-authority-data"]);
    }
}

#[test]
fn a_failure_is_explained_without_the_plugins_output() {
    let cluster = Cluster::kueue();
    let refused = |user: Value| both_refuse(|command| using(command, &direct(&cluster), &user));
    let changed = |settings: Value| plugin(&printing(admin(&cluster))).merged(json!({"exec": settings}));
    refused(plugin(&format!("echo {SECRET}; echo session over >&2; exit 3"))).says("session over").says("log in again");
    refused(plugin(&format!("echo {SECRET}"))).says("did not print an ExecCredential");
    refused(plugin(&printing(json!({})))).says("neither a token nor a certificate");
    refused(changed(json!({"command": "./gone", "installHint": "Ask your admin"}))).says("Ask your admin");
    refused(changed(json!({"interactiveMode": "Always"}))).says("needs a terminal");
    refused(changed(json!({"apiVersion": "client.authentication.k8s.io/v1alpha1"}))).says(VERSION);
    // A token in the kubeconfig outranks the plugin.
    both_connect(|command| using(command, &direct(&cluster), &plugin("exit 1").merged(admin(&cluster))));
}

/// Imports through a gateway that takes `first` until the first write, and `second` from then on.
/// The file that `user` is given holds whichever is valid, as `wrap` writes it.
fn survives_rotation(wrap: fn(&str) -> String, user: impl Fn(&str) -> Value) {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 3);
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("credential");
    fs::write(&file, wrap("first")).unwrap();
    let user = user(file.to_str().unwrap());
    let (valid, bearer) = (Mutex::new("Bearer first"), format!("Bearer {}", cluster.token));
    let front = gateway(&cluster, &cluster.plane().authority.server(&["127.0.0.1"]), move |request| {
        let mut valid = lock(&valid);
        if request.is_write() && std::mem::replace(&mut *valid, "Bearer second") == "Bearer first" {
            fs::write(&file, wrap("second")).unwrap();
        }
        let known = request.header("authorization") == Some(*valid);
        known.then(|| request.with_header("authorization", &bearer)).ok_or(Response::failure(401))
    });
    let server = direct(&cluster).with("/server", format!("https://127.0.0.1:{}", front.port));
    using(Importer::new(IMPORT), &server, &user).run().exits(0).counts("imported", 3);
    cluster.assert_imported(&pods);
}

#[test]
fn a_token_that_is_revoked_during_an_import_is_renewed() {
    survives_rotation(|token| credential(json!({"token": token})), |file| plugin(&format!("cat {file}")));
    survives_rotation(str::to_string, |file| json!({"tokenFile": file}));
}

#[test]
fn a_token_that_has_expired_is_not_used_again() {
    let cluster = Cluster::kueue();
    let (seen, bearer) = (Arc::new(Mutex::new(Vec::new())), format!("Bearer {}", cluster.token));
    let log = seen.clone();
    let front = gateway(&cluster, &cluster.plane().authority.server(&["127.0.0.1"]), move |request| {
        lock(&log).push(request.header("authorization").unwrap().to_string());
        Ok(request.with_header("authorization", &bearer))
    });
    let server = direct(&cluster).with("/server", format!("https://127.0.0.1:{}", front.port));
    let user = plugin(&printing(json!({"token": "'$$'", "expirationTimestamp": LONG_AGO})));
    using(importer(), &server, &user).run().exits(0);
    let seen = lock(&seen);
    assert!(seen.len() > 1 && BTreeSet::from_iter(&*seen).len() == seen.len(), "{seen:?}");
}

#[test]
fn a_certificate_that_has_expired_is_replaced() {
    let cluster = Cluster::kueue();
    let issuing = |group: &str, expiry: Option<&str>| {
        let pair = cluster.plane().authority.client("carol", group);
        printing(
            json!({"clientCertificateData": pair.certificate, "clientKeyData": pair.key, "expirationTimestamp": expiry}),
        )
    };
    // The first one is good for nothing, but the server would not answer it with 401.
    let (first, second) = (issuing("nobody", Some(LONG_AGO)), issuing("system:masters", None));
    let user = plugin(&format!("if [ -e ran ]; then {second}; else touch ran; {first}; fi"));
    using(importer(), &direct(&cluster), &user).run().exits(0);
    both_connect(|command| using(command, &direct(&cluster), &plugin(&second)));
}
