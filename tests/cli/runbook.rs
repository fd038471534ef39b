//! Runs the commands that the manual shows, and holds it to what they print.
//!
//! In a `console` block, a line that starts with `$ ` is a command, which goes on while its lines end in `\`. What
//! follows is its output. A `yaml` block whose first line is `# NAME.yaml` is a file for the later commands.
//! With `IMPORTER_REWRITE_DOCS=1`, the output in the pages is replaced instead of compared.

use std::path::Path;
use std::{env, fs};

use k8s_openapi::jiff::Timestamp;
use tempfile::TempDir;

use crate::common::*;
use crate::support::safety::{endangered, survivors};
use crate::support::stand_in::{CONFIGURATION, Reconciler};

const REWRITE: &str = "IMPORTER_REWRITE_DOCS";

/// What the runbook shows for the run's ID and its time, which are all that varies.
const SHOWN_RUN: [&str; 2] = ["20260301-101500-3fa9c2", "2026-03-01T10:15:00Z"];
/// The same for the hand-over, whose ID is only shown.
const SHOWN_LATER_RUN: &str = "20260301-103000-b41e07";

/// A reader's terminal, in an empty folder but for the repository's samples.
struct Terminal<'a> {
    folder: TempDir,
    cluster: Option<&'a Cluster>,
    status: i32,
    /// The real counterpart of [`SHOWN_RUN`], once there is one.
    run: Vec<String>,
}

impl<'a> Terminal<'a> {
    fn open(cluster: Option<&'a Cluster>) -> Self {
        let folder = TempDir::new().unwrap();
        for samples in ["examples", "mapping-samples"] {
            std::os::unix::fs::symlink(repo(samples), folder.path().join(samples)).unwrap();
        }
        Self { folder, cluster, status: 0, run: Vec::new() }
    }

    /// Returns both streams, as a terminal would show them.
    fn enter(&mut self, command: &str) -> String {
        assert!(self.status == 0 || command == "echo $?", "the command before `{command}` failed: show its exit code");
        let command = self.run.first().map_or(command.into(), |id| command.replace(SHOWN_RUN[0], id));
        let script = format!("exec 2>&1; cd '{}'; (exit {}); {command}", self.folder.path().display(), self.status);
        let output = match self.cluster {
            Some(cluster) => paste(cluster, &script),
            None => {
                let programs = Path::new(env!("CARGO_BIN_EXE_importer")).parent().unwrap().display();
                Importer::program("sh", "-c").arg(script).env("PATH", format!("{programs}:/usr/bin:/bin")).run()
            }
        };
        self.status = output.status.unwrap();
        if self.run.is_empty() {
            self.run = self.cluster.and_then(stored_run).map(Vec::from).unwrap_or_default();
        }
        let later = output
            .stdout
            .strip_prefix("Run ")
            .and_then(|rest| rest.lines().next())
            .filter(|_| command.contains("hand-over"));
        let printed = later.map_or(output.stdout.clone(), |id| output.stdout.replace(id, SHOWN_LATER_RUN));
        self.run.iter().zip(SHOWN_RUN).fold(printed, |text, (real, shown)| text.replace(real, shown))
    }

    /// Does what the page says, calling `after` with each command once it has run.
    fn follow(mut self, page: &str, mut after: impl FnMut(&str)) {
        let rewriting = env::var_os(REWRITE).is_some();
        let text = fs::read_to_string(repo(page)).unwrap();
        let mut lines = text.split_inclusive('\n').peekable();
        let (mut rewritten, mut commands) = (String::new(), 0);
        while let Some(line) = lines.next() {
            rewritten += line;
            if line.trim() == "```yaml" {
                let block = take_until(&mut lines, |line| line.trim() == "```");
                let name = block.lines().next().and_then(|first| first.strip_prefix("# "));
                if let Some(name) = name.filter(|name| name.ends_with(".yaml")) {
                    fs::write(self.folder.path().join(name), &block).unwrap();
                }
                rewritten += &block;
            }
            while line.trim() == "```console" && lines.peek() != Some(&"```\n") {
                let typed = take_until(&mut lines, |line| !line.ends_with("\\\n")) + lines.next().unwrap();
                let command = typed.trim_end().strip_prefix("$ ");
                let command = command.unwrap_or_else(|| panic!("{page}: expected a command, but found {typed}"));
                let shown = take_until(&mut lines, |line| line.starts_with("$ ") || line == "```\n");
                let printed = self.enter(command);
                assert!(
                    rewriting || printed == shown,
                    "{page} shows\n{typed}{shown}\nbut it prints\n{printed}\nIf that is right, run with {REWRITE}=1, \
                     and read the text around it again."
                );
                after(command);
                rewritten += &(typed + &printed);
                commands += 1;
            }
        }
        assert!(commands > 0, "{page} shows no command");
        assert_eq!(self.status, 0, "the last command of {page} failed: show its exit code");
        if rewritten != text {
            fs::write(repo(page), rewritten).unwrap();
        }
    }
}

fn take_until<'a>(lines: &mut std::iter::Peekable<impl Iterator<Item = &'a str>>, end: fn(&str) -> bool) -> String {
    std::iter::from_fn(|| lines.next_if(|line| !end(line))).collect()
}

/// The ID of the run that made the Workloads, and the time that it spells.
fn stored_run(cluster: &Cluster) -> Option<[String; 2]> {
    let id = cluster.workloads().first()?.label(RUN)?.to_string();
    let time = format!("{}-{}-{}T{}:{}:{}Z", &id[..4], &id[4..6], &id[6..8], &id[9..11], &id[11..13], &id[13..15]);
    Some([id, time])
}

/// Says whether each ClusterQueue is open, as Kueue's controller does.
fn report_activity(client: &Client) {
    for queue in client.list("ClusterQueue", "") {
        let active = match queue["spec"]["stopPolicy"].text() {
            "" | "None" => condition("Active", "True", "Ready"),
            _ => condition("Active", "False", "Stopped"),
        };
        let active = active.with("/observedGeneration", queue["metadata"]["generation"].clone());
        if queue["status"]["conditions"][0] != active {
            client.set_status(&queue, json!({"conditions": [active]}));
        }
    }
}

/// Says that each Deployment and ReplicaSet is up to date, as their controllers do.
fn observe_owners(client: &Client) {
    for owner in ["Deployment", "ReplicaSet"].iter().flat_map(|kind| client.list(kind, "search")) {
        if owner["status"]["observedGeneration"] != owner["metadata"]["generation"] {
            client.set_status(&owner, json!({"observedGeneration": owner["metadata"]["generation"]}));
        }
    }
}

fn is_exempt(cluster: &Cluster) -> bool {
    let configuration = cluster.get("ValidatingWebhookConfiguration", "", CONFIGURATION);
    configuration["webhooks"].items().iter().any(|hook| !hook["matchConditions"].items().is_empty())
}

#[test]
fn the_migration_prints_what_the_runbook_shows_and_loses_no_pod() {
    let example = documents(&fs::read_to_string(repo("examples/runbook.yaml")).unwrap()).remove(0);
    let cluster = Cluster::holding(Api::Kueue, example["items"].items().to_vec());
    cluster.create(lease("leader", Timestamp::now()).with("/spec/leaseDurationSeconds", 3600));
    let kueue = StandIn::start(&cluster);
    kueue.guard_queue_label();
    let _queues = Reconciler::start(&cluster, report_activity);
    let _owners = Reconciler::start(&cluster, observe_owners);
    let originals = [cluster.list("Pod", ""), cluster.list("Job", "")].concat();
    // A Job is imported in place of its pods.
    let mut units = originals.clone();
    units.retain(|object| object["metadata"]["ownerReferences"][0]["kind"] != "Job");

    let mut imports = 0;
    Terminal::open(Some(&cluster)).follow("docs/runbook.md", |command| {
        // A reader types more slowly than the cluster settles.
        eventually("the exemption to take effect", || kueue.is_called() != is_exempt(&cluster));
        eventually("each queue to have a status", || {
            cluster.list("ClusterQueue", "").iter().all(|queue| queue["status"]["conditions"].is_array())
        });
        survivors(&cluster, &originals);
        assert_eq!(endangered(&cluster, ""), [].into(), "after `{command}`");
        if command.starts_with("importer import") {
            cluster.assert_imported(&units);
            imports += 1;
        }
    });
    assert_eq!(imports, 1);
    cluster.assert_restored(&originals);
    assert!(!is_exempt(&cluster), "the runbook leaves the exemption in place");
    let queues = cluster.list("ClusterQueue", "");
    assert!(queues.iter().all(|queue| queue.is("Active")), "the runbook leaves a queue closed");
}

#[test]
fn the_page_on_moves_prints_what_it_shows() {
    let gpus = json!({GPU: "8"});
    let queues =
        ["research", "speech"].map(|name| [cluster_queue_with(name, gpus.clone()), local_queue("speech", name, name)]);
    let pods =
        ["asr", "tts"].map(|name| pod("speech", name).labelled("queue", "research").requesting(json!({GPU: "2"})));
    let cluster =
        Cluster::holding(Api::Kueue, kueue_with([&[namespace("speech")][..], &queues.concat(), &pods].concat()));
    cluster.run("import -n speech --queuelabel queue --yes").exits(0);
    Terminal::open(Some(&cluster)).follow("docs/move.md", |_| ());
}

#[test]
fn the_other_pages_print_what_they_show_with_no_cluster() {
    for page in [
        "README.md",
        "docs/accounting.md",
        "docs/ci.md",
        "docs/explain.md",
        "docs/topology.md",
        "docs/files.md",
        "docs/from-resource-quotas.md",
        "docs/from-volcano.md",
        "docs/mapping.md",
        "docs/scope.md",
        "docs/monitoring.md",
        "docs/watching.md",
    ] {
        Terminal::open(None).follow(page, |_| ());
    }
}
