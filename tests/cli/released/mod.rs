//! Holds today's build to what each release offered and stored.
//!
//! `tests/releases` has a folder for each release, which its own build recorded. To add one, check the release out and run:
//!
//! ```text
//! PIN_RELEASE=NAME IMPORTER_TEST_CRDS=/path/to/crds cargo test --test cli -- --ignored released::record
//! ```

mod record;
mod stored;
mod surface;

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::*;

const FOLDER: &str = "tests/releases";

/// The folder of each release.
fn releases() -> Vec<PathBuf> {
    let folders: Vec<_> = fs::read_dir(repo(FOLDER)).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    folders
}

fn read(release: &Path, name: &str) -> Value {
    serde_json::from_slice(&fs::read(release.join(name)).unwrap()).unwrap()
}

/// A kind of work, and the cluster that it is imported into.
struct Story {
    name: &'static str,
    api: Api,
    under_controller: bool,
    flags: &'static str,
    /// The running work, in a namespace.
    work: fn(&str) -> Vec<Value>,
}

fn lone_pod(namespace: &str) -> Vec<Value> {
    vec![pod(namespace, "p").labelled("team", "old")]
}

fn group(namespace: &str) -> Vec<Value> {
    vec![member(namespace, "leader", "g", 2).requesting(json!({"cpu": "2"})), member(namespace, "worker", "g", 2)]
}

fn whole_job(namespace: &str) -> Vec<Value> {
    let job = job(namespace, "train", 2);
    [vec![job.clone()], pods_of(&job, 2)].concat()
}

const ADDING: &str = "--add-labels team=new";
const STORIES: [Story; 7] = [
    Story { name: "pod", api: Api::Kueue, under_controller: false, flags: ADDING, work: lone_pod },
    Story { name: "pod-live", api: Api::Kueue, under_controller: true, flags: ADDING, work: lone_pod },
    Story { name: "pod-v1beta1", api: Api::KueueV1beta1, under_controller: true, flags: ADDING, work: lone_pod },
    Story { name: "group", api: Api::Kueue, under_controller: true, flags: "", work: group },
    Story { name: "job", api: Api::Kueue, under_controller: true, flags: "--jobs", work: whole_job },
    Story { name: "job-idle", api: Api::Kueue, under_controller: false, flags: "--jobs", work: whole_job },
    Story { name: "volcano", api: Api::Volcano, under_controller: false, flags: ADDING, work: lone_pod },
];

impl Story {
    fn cluster(&self) -> Cluster {
        let basics =
            if self.api.is_kueue() { kueue_with([config_map(&configuration(json!({})))]) } else { volcano_basics() };
        Cluster::holding(self.api, basics)
    }

    fn import(&self) -> String {
        format!("import --queuelabel queue --yes -o json {}", self.flags)
    }

    fn undo(&self) -> &'static str {
        if self.api.is_kueue() { "undo --yes --wait 100ms -o json" } else { "undo --yes -o json" }
    }
}

/// Every pod, Job, Workload and PodGroup of a namespace, as it is stored.
fn objects_in(cluster: &Cluster, namespace: &str) -> Vec<Value> {
    let holders = if cluster.api.is_kueue() { "Workload" } else { "PodGroup" };
    let all = ["Job", "Pod", holders].into_iter().flat_map(|kind| cluster.list(kind, namespace));
    all.map(|object| object.merged(json!({"metadata": {"resourceVersion": null}}))).collect()
}

const PLANNED: &str = "-n a --queuelabel queue --jobs --add-labels team=new --allow NotReady -o json";

/// What the plan and the snapshot were made in, before any work ran there.
fn planned_cluster() -> Cluster {
    let config = configuration(json!({"resources": {"excludeResourcePrefixes": ["example.com/"]}}));
    Cluster::holding(
        Api::Kueue,
        kueue_with([config_map(&config), priority_class("WorkloadPriorityClass", "urgent", 9)]),
    )
}
