//! Wherever kubectl runs: each kubeconfig is given to both programs, and they must agree.

mod certificates;
mod examples;
mod front;
mod installed;
mod kubeconfigs;
mod plugins;
mod proxies;

use crate::common::*;
use crate::support::assets::binary;
use crate::support::plane::kubeconfig;

/// A word that stands for a credential, which no output may hold.
const SECRET: &str = "hunter2";

/// The `cluster` entry that leads straight to the API server.
fn direct(cluster: &Cluster) -> Value {
    json!({"server": cluster.plane().url(), "certificate-authority-data": cluster.plane().authority.bundle()})
}

fn admin(cluster: &Cluster) -> Value {
    json!({"token": cluster.token})
}

/// Gives a command the kubeconfig `kube/config`, made of these entries.
fn using(command: Importer, cluster: &Value, user: &Value) -> Importer {
    let config = kubeconfig(cluster.clone(), user.clone());
    command.file("kube/config", config.to_string()).env("KUBECONFIG", "kube/config")
}

/// At its most talkative, so that a leak into the log is seen.
fn importer() -> Importer {
    Importer::new("status -n a -v=9")
}

fn kubectl() -> Importer {
    Importer::program(binary("kubectl"), "get namespace a")
}

#[track_caller]
fn both_connect(prepare: impl Fn(Importer) -> Importer) {
    prepare(kubectl()).run().exits(0);
    prepare(importer()).run().exits(0).says("main").never_says(SECRET);
}

/// Returns what the importer said.
#[track_caller]
fn both_refuse(prepare: impl Fn(Importer) -> Importer) -> Output {
    prepare(kubectl()).run().exits(1);
    prepare(importer()).run().exits(2).never_says(SECRET)
}
