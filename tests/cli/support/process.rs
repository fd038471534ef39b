//! Servers and folders that go away with the test process, even when it is killed.
//!
//! Each has a small `sh` that waits on a pipe from this process. The kernel closes that pipe
//! however we end, which no destructor or signal handler can promise.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

const SUPERVISE: &str = r#"
exec 3<&0
"$@" </dev/null 3<&- & server=$!
{ read -r _ <&3; kill -9 $server; } & watcher=$!
wait $server
kill $watcher 2>/dev/null
"#;

// The pause lets the servers that write here stop first.
const CLEAN_UP: &str = r#"read -r _; rm -rf "$1"; sleep 1; rm -rf "$1""#;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    // In a group of its own, it outlives a Ctrl-C or a kill of ours and can do its job.
    command.args(["-c", script, "sh"]).process_group(0);
    command.env_clear().env("PATH", search_path()).stdin(Stdio::piped());
    command
}

pub fn search_path() -> std::ffi::OsString {
    std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into())
}

pub struct Daemon {
    supervisor: Child,
    log: PathBuf,
}

impl Daemon {
    /// Starts `program` with `folder` as its home, and `folder/kubeconfig` as its only cluster.
    pub fn start(folder: &Path, program: &Path, args: &[impl AsRef<OsStr>]) -> Self {
        let log = folder.join(program.file_name().unwrap()).with_extension("log");
        let file = File::create(&log).unwrap();
        let supervisor = shell(SUPERVISE)
            .arg(program)
            .args(args)
            .current_dir(folder)
            .env("HOME", folder)
            .env("KUBECONFIG", folder.join("kubeconfig"))
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        Self { supervisor, log }
    }

    pub fn has_exited(&mut self) -> bool {
        self.supervisor.try_wait().unwrap().is_some()
    }

    pub fn log_tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let tail = String::from_utf8_lossy(&log[log.len().saturating_sub(4000)..]);
        format!("{} ends:\n{tail}", self.log.display())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.supervisor.wait();
    }
}

/// A temporary folder for values that live in a static, and so are never dropped.
pub struct Folder {
    pub path: PathBuf,
    janitor: Child,
}

impl Folder {
    pub fn create() -> Self {
        let path = tempfile::TempDir::with_prefix("pod-importer-").unwrap().keep();
        let mut janitor = shell(CLEAN_UP);
        janitor.arg(&path).stdout(Stdio::null()).stderr(Stdio::null());
        Self { path, janitor: janitor.spawn().unwrap() }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.janitor.wait();
    }
}

/// Distinct ports that were free a moment ago.
pub fn free_ports<const N: usize>() -> [u16; N] {
    let held: [_; N] = std::array::from_fn(|_| TcpListener::bind("127.0.0.1:0").unwrap());
    held.each_ref().map(|listener| listener.local_addr().unwrap().port())
}
