//! Runs the real binary as a user would, in an environment that leads to no cluster but ours.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::objects::Object;
use super::process::search_path;
use super::{PATIENCE, within};

/// A file of this repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Prepares `importer ARGS -f cluster.json`, the file holding these objects as a List.
pub fn offline(args: &str, objects: &[Value]) -> Importer {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    Importer::new(&format!("{args} -f cluster.json")).file("cluster.json", list.to_string())
}

/// A command line, with an empty folder as its home and working directory.
pub struct Importer {
    pub command: Command,
    home: TempDir,
}

impl Importer {
    /// `args` is split at white space.
    pub fn new(args: &str) -> Self {
        Self::program(env!("CARGO_BIN_EXE_importer"), args)
    }

    pub fn program(program: impl AsRef<OsStr>, args: &str) -> Self {
        let home = TempDir::new().unwrap();
        let mut command = Command::new(program);
        command
            .args(args.split_whitespace())
            .current_dir(&home)
            .env_clear()
            .env("PATH", search_path())
            .env("HOME", home.path())
            .env("KUBECONFIG", home.path().join("no-kubeconfig"))
            .stdin(Stdio::null())
            .stdout(File::create(home.path().join(".stdout")).unwrap())
            .stderr(File::create(home.path().join(".stderr")).unwrap());
        Self { command, home }
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Writes a file that the arguments can name by this relative path.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.home().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn stdin(self, content: impl AsRef<[u8]>) -> Self {
        let mut this = self.file(".stdin", content);
        let file = File::open(this.home().join(".stdin")).unwrap();
        this.command.stdin(file);
        this
    }

    pub fn spawn(mut self) -> Running {
        let words = self.command.get_args().map(OsStr::to_string_lossy);
        let line = words.collect::<Vec<_>>().join(" ");
        Running { child: self.command.spawn().unwrap(), line, home: self.home }
    }

    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    /// Runs on a pseudo-terminal where `typed` is entered. All that it showed is in `stdout`.
    pub fn run_on_terminal(mut self, typed: &str) -> Output {
        let controller = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&controller, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&controller).unwrap();
        pty::unlockpt(&controller).unwrap();
        let name = pty::ptsname(&controller, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let open = || rustix::fs::open(OsStr::from_bytes(name.as_bytes()), flags, Mode::empty()).unwrap();
        self.command.stdin(open()).stdout(open()).stderr(open()).env("TERM", "xterm");
        let mut screen = File::from(controller);
        screen.write_all(typed.as_bytes()).unwrap();
        let running = self.spawn();
        let shown = thread::spawn(move || {
            let mut shown = Vec::new();
            // Linux reports the other end's closing as an error.
            let _ = screen.read_to_end(&mut shown);
            String::from_utf8_lossy(&shown).into_owned()
        });
        let output = running.wait();
        Output { stdout: shown.join().unwrap(), ..output }
    }
}

pub struct Running {
    pub child: Child,
    line: String,
    home: TempDir,
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join(name)).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        self.read(".stderr")
    }

    pub fn wait(self) -> Output {
        self.wait_up_to(PATIENCE)
    }

    pub fn wait_up_to(mut self, limit: Duration) -> Output {
        within(limit, &format!("`{}` to end", self.line), || self.has_exited());
        Output {
            line: self.line.clone(),
            status: self.child.wait().unwrap().code(),
            stdout: self.read(".stdout"),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Output {
    pub line: String,
    /// `None` when a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.status == Some(code), "expected exit {code} from {self}");
        self
    }

    /// Asserts that either stream holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.mentions(text), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.mentions(text), "did not expect {text:?} from {self}");
        self
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// Asserts one total of the JSON report.
    #[track_caller]
    pub fn counts(self, key: &str, count: usize) -> Self {
        assert!(self.json()["summary"][key] == count, "expected {key} = {count} from {self}");
        self
    }

    /// Asserts that the JSON report has a problem with this code.
    #[track_caller]
    pub fn reports(self, code: &str) -> Self {
        self.group(code);
        self
    }

    /// Asserts the code of one pod in the JSON report.
    #[track_caller]
    pub fn gives(self, pod: &str, code: &str) -> Self {
        assert!(self.pod(pod)["code"] == code, "expected {code} for {pod} from {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let parsed = serde_json::from_str(&self.stdout);
        assert!(parsed.is_ok(), "expected one JSON document from {self}");
        parsed.unwrap()
    }

    /// The report's row for `name` or `namespace/name`.
    #[track_caller]
    pub fn pod(&self, name: &str) -> Value {
        let named =
            |row: &&Value| row["name"] == name || format!("{}/{}", row["namespace"].text(), row["name"].text()) == name;
        let row = self.json()["pods"].items().iter().find(named).cloned();
        assert!(row.is_some(), "expected a row for {name} from {self}");
        row.unwrap()
    }

    #[track_caller]
    pub fn group(&self, code: &str) -> Value {
        let group = self.groups(code).into_iter().next();
        assert!(group.is_some(), "expected {code} from {self}");
        group.unwrap()
    }

    #[track_caller]
    pub fn groups(&self, code: &str) -> Vec<Value> {
        self.json()["groups"].items().iter().filter(|group| group["code"] == code).cloned().collect()
    }

    #[track_caller]
    pub fn codes(&self) -> BTreeSet<String> {
        self.json()["groups"].items().iter().map(|group| group["code"].text().into()).collect()
    }

    #[track_caller]
    pub fn run_id(&self) -> String {
        let id = self.json()["run"].text().to_string();
        assert!(!id.is_empty(), "expected a run ID from {self}");
        id
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|text| &text[..text.floor_char_boundary(4000)]);
        write!(f, "`{}`, which ended with {:?}\n--- stdout\n{stdout}\n--- stderr\n{stderr}", self.line, self.status)
    }
}
