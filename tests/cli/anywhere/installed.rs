//! As a kubectl plugin, and in a shell.

use std::env;
use std::os::unix::fs::symlink;

use super::*;
use crate::support::process::search_path;

#[test]
fn as_a_kubectl_plugin() {
    let cluster = Cluster::kueue();
    let pods = cluster.add_pods("a", 2);
    let folder = tempfile::tempdir().unwrap();
    symlink(env!("CARGO_BIN_EXE_importer"), folder.path().join("kubectl-importer")).unwrap();
    let path = env::join_paths([folder.path().into()].into_iter().chain(env::split_paths(&search_path()))).unwrap();
    let run = |args: &str| cluster.kubectl(&format!("importer {args}")).env("PATH", &path).run();
    run("check --help").exits(0).says("kubectl importer check");
    run("check -n a --queuelabel misspelt").exits(1);
    run(IMPORT).exits(0).counts("imported", 2);
    cluster.assert_imported(&pods);
}

#[test]
fn completions_for_each_shell() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        Importer::new(&format!("completions {shell}")).run().exits(0).says("queuelabel").says("undo");
    }
    let script = Importer::new("completions bash").run().stdout;
    Importer::program("bash", "-n").stdin(script).run().exits(0);
}
