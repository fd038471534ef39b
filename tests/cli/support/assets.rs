//! Finds or installs etcd, kube-apiserver and kubectl.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use sha2::{Digest, Sha512};

const KUBERNETES: &str = "1.34";
const ENVTEST_INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";

/// The path of one of the control plane's programs.
pub fn binary(name: &str) -> PathBuf {
    static FOLDER: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| match env::var_os("KUBEBUILDER_ASSETS") {
        Some(given) => std::path::absolute(given).map_err(|error| error.to_string()),
        None => install(),
    });
    let advice = "set KUBEBUILDER_ASSETS to a folder that holds";
    match folder {
        Ok(folder) if folder.join(name).exists() => folder.join(name),
        Ok(folder) => panic!("{} has no {name}; {advice} it", folder.display()),
        Err(error) => panic!("{error}; {advice} etcd, kube-apiserver and kubectl"),
    }
}

fn install() -> Result<PathBuf, String> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| env::home_dir().map(|home| home.join(".cache")))
        .unwrap_or_else(env::temp_dir)
        .join("pod-importer-tests");
    fs::create_dir_all(&cache).map_err(|error| format!("{}: {error}", cache.display()))?;
    // Several test processes may start at once.
    let guard = File::create(cache.join("lock")).unwrap();
    guard.lock().unwrap();

    let prefix = cache.join(format!("kubernetes-{KUBERNETES}"));
    let complete = prefix.join("complete");
    if !complete.exists() {
        eprintln!("installing a control plane into {}", prefix.display());
        let _ = fs::remove_dir_all(&prefix);
        let present = |tool: &&str| run(Command::new(tool).arg("--version")).is_ok();
        match ["micromamba", "mamba", "conda"].into_iter().find(present) {
            Some(tool) => from_conda_forge(tool, &prefix)?,
            None => from_envtest(ENVTEST_INDEX, &prefix.join("bin"))?,
        }
        fs::write(complete, "").unwrap();
    }
    Ok(prefix.join("bin"))
}

fn from_conda_forge(tool: &str, prefix: &Path) -> Result<(), String> {
    let mut create = Command::new(tool);
    create
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg(format!("kubernetes-server={KUBERNETES}"))
        .arg(format!("kubernetes-client={KUBERNETES}"))
        .arg("etcd");
    run(&mut create).map(drop)
}

/// This machine, as the envtest archives name it.
pub fn platform() -> String {
    let os = env::consts::OS.replace("macos", "darwin");
    let arch = env::consts::ARCH.replace("x86_64", "amd64");
    format!("{os}-{}", arch.replace("aarch64", "arm64"))
}

/// Unpacks the newest patch release that `index` lists, if its checksum is the listed one.
pub fn from_envtest(index: &str, into: &Path) -> Result<(), String> {
    let fetch = |url: &str| run(Command::new("curl").args(["-fsSL", "--retry", "3", url]));
    let listed: serde_json::Value =
        serde_yaml::from_slice(&fetch(index)?).map_err(|error| format!("{index}: {error}"))?;
    let release = (0..100)
        .rev()
        .map(|patch| format!("v{KUBERNETES}.{patch}"))
        .map(|tag| &listed["releases"][&tag][format!("envtest-{tag}-{}.tar.gz", platform())])
        .find(|release| release.is_object())
        .ok_or_else(|| format!("{index} has no {KUBERNETES} release for {}", platform()))?;
    let url = release["selfLink"].as_str().unwrap_or_default();
    let archive = fetch(url)?;
    if release["hash"] != format!("{:x}", Sha512::digest(&archive)) {
        return Err(format!("{url} does not have the listed checksum"));
    }
    fs::create_dir_all(into).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, archive).unwrap();
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(file.path());
    run(tar.args(["--strip-components=2", "-C"]).arg(into)).map(drop)
}

fn run(command: &mut Command) -> Result<Vec<u8>, String> {
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr))),
        Err(error) => Err(format!("{command:?}: {error}")),
    }
}
