//! The command lines and checks that most topics share.

use std::collections::BTreeMap;
use std::sync::Mutex;

pub use crate::support::http::{Request, Response};
pub use crate::support::*;

pub const CHECK: &str = "check -n a --queuelabel queue -o json";
pub const IMPORT: &str = "import -n a --queuelabel queue --yes -o json";
pub const VERIFY: &str = "verify -n a -o json";
pub const UNDO: &str = "undo -n a --yes --wait 100ms -o json";
pub const VOLCANO_UNDO: &str = "undo -n a --yes -o json";

/// [`kueue_basics`] with these changes.
pub fn kueue_with(changes: impl IntoIterator<Item = Value>) -> Vec<Value> {
    overlay(kueue_basics(), changes)
}

/// [`volcano_basics`] with these changes.
pub fn volcano_with(changes: impl IntoIterator<Item = Value>) -> Vec<Value> {
    overlay(volcano_basics(), changes)
}

/// A report's row for each pod, less the UID, which a file makes up.
pub fn verdicts(output: &Output) -> BTreeMap<String, Value> {
    let entry = |row: &Value| {
        let name = format!("{}/{}", row["namespace"].text(), row["name"].text());
        (name, row.clone().merged(json!({"uid": null})))
    };
    output.json()["pods"].items().iter().map(entry).collect()
}

#[track_caller]
pub fn assert_same_verdicts(one: &Output, other: &Output) {
    assert_eq!(one.status, other.status, "{one}\n{other}");
    assert_eq!(verdicts(one), verdicts(other));
    assert_eq!(one.codes(), other.codes());
    for key in ["summary", "quota"] {
        assert_eq!(one.json()[key], other.json()[key], "{key}");
    }
}

/// Checks these objects as a file and in a cluster, and asserts that the two agree.
#[track_caller]
pub fn check_both_ways(api: Api, objects: &[Value], flags: &str) -> (Cluster, Output) {
    let args = format!("{CHECK} {flags}");
    let converted: Vec<_> = objects.iter().map(|object| api.convert(object.clone())).collect();
    let from_file = offline(&args, &converted).run();
    let cluster = Cluster::holding(api, converted);
    let live = cluster.read(&args);
    assert_same_verdicts(&from_file, &live);
    (cluster, live)
}

/// Asserts that the pod `p` gets an error or a skip, and that `import` then writes nothing.
#[track_caller]
pub fn held_back(api: Api, objects: &[Value], code: &str, severity: &str) -> (Cluster, Output) {
    let (exit, outcome) = if severity == "skip" { (0, "skipped") } else { (1, "failed") };
    let (cluster, check) = check_both_ways(api, objects, "");
    let check = check.exits(exit).gives("p", code);
    assert_eq!(check.pod("p")["outcome"], outcome);
    let group = check.group(code);
    assert_eq!(group["severity"], severity);
    assert_ne!(group["message"].text(), "");
    assert_ne!(group["hint"].text(), "");
    cluster.read(IMPORT).exits(exit).gives("p", code);
    (cluster, check)
}

/// Asserts that the problem with this code names the object at fault.
#[track_caller]
pub fn assert_blames(output: &Output, code: &str, name: &str) {
    let group = output.group(code);
    assert!(group["message"].text().contains(name), "{name} is not named in {group:#}");
}

#[track_caller]
pub fn assert_warns(output: &Output, pod: &str, code: &str) {
    assert_eq!(output.group(code)["severity"], "warning");
    assert!(output.pod(pod)["warnings"].items().contains(&code.into()), "{pod} lacks {code} in {output}");
}

#[track_caller]
pub fn assert_not_checked(output: &Output, word: &str) {
    let listed = output.json()["notChecked"].to_string().to_lowercase();
    assert!(listed.contains(word), "expected {word:?} in {listed}");
}

pub fn assignments(workload: &Value) -> &[Value] {
    workload["status"]["admission"]["podSetAssignments"].items()
}

/// The one row of a quota table for this flavor and resource.
#[track_caller]
pub fn quota_row(table: &Value, flavor: &str, resource: &str) -> Value {
    let wanted = |row: &&Value| row["flavor"] == flavor && row["resource"] == resource;
    let rows: Vec<_> = table.items().iter().filter(wanted).collect();
    assert_eq!(rows.len(), 1, "{flavor} {resource} in {table:#}");
    rows[0].clone()
}

/// The one entry of a list that has this name.
#[track_caller]
pub fn named(list: &Value, name: &str) -> Value {
    let found: Vec<_> = list.items().iter().filter(|entry| entry["name"] == name).collect();
    assert_eq!(found.len(), 1, "{name} in {list:#}");
    found[0].clone()
}

pub fn documents(yaml: &str) -> Vec<Value> {
    use serde::Deserialize;
    let all = serde_yaml::Deserializer::from_str(yaml).map(|document| Value::deserialize(document).unwrap());
    all.filter(|document| !document.is_null()).collect()
}

/// Makes one request in ten fail, each in one of the ways that busy clusters do. Counts them.
#[track_caller]
pub fn fail_a_tenth(proxy: &Proxy, seed: u64) -> std::sync::Arc<Mutex<usize>> {
    let random = Mutex::new(fastrand::Rng::with_seed(seed));
    let injected = std::sync::Arc::new(Mutex::new(0));
    let counter = injected.clone();
    proxy.before(move |_, _| {
        let action = match lock(&random).u8(..60) {
            0 => Action::fail(429),
            1 => Action::Reply(Response::failure(429).with_header("retry-after", "1")),
            2 => Action::fail(500),
            3 => Action::fail(503),
            4 => Action::DropBefore,
            5 => Action::DropAfter,
            _ => return Action::Pass,
        };
        *lock(&counter) += 1;
        action
    });
    injected
}

/// Imports these pods through the proxy and undoes that, and asserts the cluster's state after each.
#[track_caller]
pub fn assert_round_trip(cluster: &Cluster, proxy: &Proxy, pods: &[Value], import: &str) {
    proxy.run(import).exits(0).counts("imported", pods.len());
    cluster.assert_imported(pods);
    proxy.run(undo_for(cluster)).exits(0).counts("undone", pods.len());
    cluster.assert_restored(pods);
}

fn undo_for(cluster: &Cluster) -> &'static str {
    if cluster.api.is_kueue() { UNDO } else { VOLCANO_UNDO }
}

/// Kills an import of this many pods after each write, and asserts that the same command finishes it. Counts the kills.
pub fn finish_killed_imports(cluster: &Cluster, pods: usize) -> usize {
    let prepare = |namespace: &str| cluster.add_pods(namespace, pods);
    kill_after_each_write(cluster, IMPORT, prepare, |namespace, pods| {
        Proxy::new(cluster).run(&format!("{IMPORT} -n {namespace}")).exits(0);
        cluster.assert_imported(&pods);
    })
}

/// The same for an undo, of the work that `start` puts in a namespace and `import` queues.
pub fn finish_killed_undos(cluster: &Cluster, import: &str, start: impl Fn(&str) -> Vec<Value>) -> usize {
    let prepare = |namespace: &str| {
        let work = start(namespace);
        cluster.run(&format!("{import} -n {namespace}")).exits(0);
        work
    };
    let undo = undo_for(cluster);
    kill_after_each_write(cluster, undo, prepare, |namespace, work| {
        Proxy::new(cluster).run(&format!("{undo} -n {namespace}")).exits(0);
        cluster.assert_restored(&work);
    })
}

/// Gives each flavor of the ClusterQueue `main` this quota.
pub fn set_quota(cluster: &Cluster, quota: Value) {
    cluster.patch(&cluster_queue("main"), json!({"spec": cluster_queue_with("main", quota)["spec"]}));
}

pub fn is_later_page_of_pods(request: &Request) -> bool {
    request.lists("pods") && request.query("continue").is_some_and(|token| !token.is_empty())
}

pub fn is_fence(request: &Request) -> bool {
    request.writes("workloads") && request.json().label(FENCE) == Some("true")
}

/// Pastes a line into a shell, where `importer` and `kubectl` lead to this cluster.
pub fn paste(cluster: &Cluster, line: &str) -> Output {
    let folders = [assets::binary("kubectl"), env!("CARGO_BIN_EXE_importer").into()];
    let [kubectl, importer] = folders.map(|binary| binary.parent().unwrap().display().to_string());
    Importer::program("sh", "-c")
        .arg(line)
        .env("PATH", format!("{importer}:{kubectl}:/usr/bin:/bin"))
        .env("KUBECONFIG", cluster.plane().kubeconfig())
        .run()
}

/// The commands among a problem's remedies.
#[track_caller]
pub fn remedies(output: &Output, code: &str) -> Vec<String> {
    let group = output.group(code);
    group["remedies"].items().iter().map(|line| line.text().to_string()).filter(|line| !line.starts_with('#')).collect()
}

/// The first command in a problem's hint.
#[track_caller]
pub fn hinted(output: &Output, code: &str) -> String {
    let group = output.group(code);
    group["hint"].text().split('`').nth(1).unwrap_or_else(|| panic!("no command in {group:#}")).into()
}
