//! As a kubectl plugin, and in a shell.

use std::os::unix::fs::symlink;
use std::{env, fs};

use sha2::{Digest, Sha256};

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

/// Runs the release's own steps, with a script in the place of each build.
#[test]
fn the_release_writes_a_krew_manifest_for_its_archives() {
    let jobs =
        documents(&fs::read_to_string(repo(".github/workflows/release.yaml")).unwrap()).remove(0)["jobs"].clone();
    let folder = tempfile::tempdir().unwrap();
    for shared in [".ci", "LICENSE", "README.md"] {
        symlink(repo(shared), folder.path().join(shared)).unwrap();
    }
    let bash =
        |script: &str| Importer::program("bash", "-ec").arg(format!("cd '{}'\n{script}", folder.path().display()));
    let step = |job: &str, name: &str| named(&jobs[job]["steps"], name)["run"].text().to_string();
    let targets =
        Vec::from_iter(jobs["build"]["strategy"]["matrix"]["include"].items().iter().map(|it| it["target"].text()));
    let build = r#"rm -rf archive; to=target/$TARGET/release; mkdir -p $to
        printf '#!/bin/sh\n# %s\n' $TARGET > $to/importer; chmod +x $to/importer"#;
    for target in &targets {
        bash(&format!("{build}\n{}", step("build", "Pack"))).env("TARGET", target).run().exits(0);
    }
    let publish = || {
        let step = bash(&(step("publish", "Write the Krew manifest") + "\ncat importer.yaml"));
        step.env("GITHUB_SERVER_URL", "https://git.example")
            .env("GITHUB_REPOSITORY", "o/r")
            .env("GITHUB_REF_NAME", "v1.2.3")
            .run()
    };
    let manifest = documents(&publish().exits(0).stdout).remove(0);
    assert_eq!([manifest.name(), manifest["spec"]["version"].text()], ["importer", "v1.2.3"]);
    let platforms = manifest["spec"]["platforms"].items();
    assert_eq!(platforms.len(), targets.len());
    for (platform, target) in platforms.iter().zip(&targets) {
        let [os, arch] = ["os", "arch"].map(|key| platform["selector"]["matchLabels"][key].text());
        assert!(
            target.contains(os) && target.starts_with(if arch == "arm64" { "aarch64" } else { "x86_64" }),
            "{platform}"
        );
        let archive = platform["uri"].text().strip_prefix("https://git.example/o/r/releases/download/v1.2.3/").unwrap();
        let sum = Sha256::digest(fs::read(folder.path().join(archive)).unwrap());
        assert_eq!(platform["sha256"], format!("{sum:x}"));
        bash(&format!("tar -xzOf {archive} {}", platform["bin"].text())).run().exits(0).says(target);
        let listing = bash(&format!("tar -tvzf {archive}")).run().exits(0).stdout;
        assert!(listing.lines().all(|entry| entry.starts_with('-')), "Krew unpacks no link: {listing}");
    }
    bash("rm krew-aarch64-apple-darwin.tar.gz").run().exits(0);
    publish().exits(1);
}
