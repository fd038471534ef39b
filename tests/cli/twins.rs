//! Holds today's build to what Kueue's real controller did, with no cluster and no controller.
//!
//! `tests/twins` has a file for each version of Kueue. Its first line names the version. Each other line has one `object`
//! of a `case`: the configuration, a queue, a node or a pod. A pod's line also has what `kueue` made of its twin, or of
//! its Job. The tests that run the controller compare with that file. To write it instead, name the tag or the commit:
//!
//! ```text
//! RECORD_TWINS=v0.14.8 KUEUE_VERSION=0.14.8 KUEUE_API=v1beta1 KUEUE_CONTROLLER=... IMPORTER_TEST_CRDS=... \
//!     cargo test --test cli -- --ignored --test-threads 1 native_twins verify_foretells
//! ```

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use crate::common::*;
use crate::support::controllers::Kueue;

const FOLDER: &str = "tests/twins";

/// The kinds that a case is made of.
const KINDS: &str =
    "Namespace Node ResourceFlavor ClusterQueue LocalQueue PriorityClass WorkloadPriorityClass DeviceClass Job Pod";

/// Fields that are alike in every pod, and bear on no charge.
const FILLER: &str = "image imagePullPolicy terminationMessagePath terminationMessagePolicy dnsPolicy enableServiceLinks \
    preemptionPolicy securityContext terminationGracePeriodSeconds tolerations";

fn read(file: &Path) -> Vec<Value> {
    fs::read_to_string(file).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Runs a command on the objects of a case, for each version. Calls `judge` with our row and Kueue's deed for each pod.
fn replay(case: &str, args: &str, exit: i32, pods: usize, judge: impl Fn(&Value, &Value, &str)) {
    let files: Vec<_> = fs::read_dir(repo(FOLDER)).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let mut lines = read(&file);
        let version = lines.remove(0)["version"].take();
        lines.retain(|line| line["case"] == case);
        let objects: Vec<_> = lines.iter().map(|line| line["object"].clone()).collect();
        let (configuration, objects) = objects.split_first().unwrap();
        let flags = format!("--kueue-config kueue.json --kueue-version {}", version.text());
        let command = offline(&format!("{args} {flags}"), objects).file("kueue.json", configuration.to_string());
        let rows = verdicts(&command.run().exits(exit));
        lines.retain(|line| line["object"].kind() == "Pod");
        assert_eq!(lines.len(), pods, "{}", file.display());
        for line in lines {
            let name = format!("{}/{}", line["object"].namespace(), line["object"].name());
            judge(&rows[&name], &line["kueue"], &format!("{name} of the case {case} in {}", file.display()));
        }
    }
}

fn assert_charged_alike(ours: &Value, twin: &Value, place: &str) {
    assert_eq!(ours["outcome"], "importable", "{place}");
    assert_eq!(amounts(&ours["usage"]), amounts(&twin["usage"]), "the usage of {place}");
    assert_eq!(ours["flavors"], twin["flavors"], "the flavors of {place}");
    assert_eq!(ours["priority"], twin["priority"], "the priority of {place}");
}

#[test]
fn two_hundred_random_pods_are_charged_as_recorded() {
    replay("random", CHECK, 0, 200, assert_charged_alike);
}

#[test]
fn fractions_and_devices_are_charged_as_recorded() {
    replay("devices", CHECK, 0, 1, assert_charged_alike);
}

#[test]
fn the_jobs_that_were_suspended_are_the_ones_that_verify_names() {
    replay("jobs", &format!("{VERIFY} -n outside"), 1, 4, |ours, job, place| {
        assert_eq!(job["suspended"], ours["code"] == "WouldBeDeleted", "{place}");
    });
}

/// What a Workload of one pod is charged, in the terms of a report.
pub fn charge(workload: &Value) -> Value {
    let assignment = &assignments(workload)[0];
    json!({"usage": assignment["resourceUsage"], "flavors": assignment["flavors"], "priority": workload["spec"]["priority"]})
}

/// A case on its way from the real controller to the record.
pub struct Case {
    name: &'static str,
    objects: Vec<Value>,
}

impl Case {
    /// Takes the cluster's objects. Call it before the importer or the controller has changed them.
    pub fn of(name: &'static str, cluster: &Cluster) -> Self {
        let mut objects: Vec<_> = KINDS.split(' ').flat_map(|kind| cluster.list(kind, "")).collect();
        objects.retain(|object| !["kube-", "system-"].iter().any(|prefix| object.name().starts_with(prefix)));
        Self { name, objects }
    }

    /// Compares with the record, or rewrites it. `deed` tells what the controller did about a pod.
    pub fn hold_to_record(self, cluster: &Cluster, deed: impl Fn(&Value) -> Value) {
        let mut lines = vec![json!({"case": self.name, "object": published_configuration(cluster)})];
        for object in &self.objects {
            let line = json!({"case": self.name, "object": self.portable(object)});
            lines.push(if object.kind() == "Pod" { line.with("/kueue", deed(object)) } else { line });
        }
        let file = repo(FOLDER).join(format!("kueue-{}.jsonl", Kueue::version()));
        match std::env::var("RECORD_TWINS") {
            Ok(build) => self.rewrite(&file, &build, lines),
            Err(_) => self.compare(&file, &lines),
        }
    }

    fn compare(&self, file: &Path, lines: &[Value]) {
        assert!(file.exists(), "there is no {}; set RECORD_TWINS to the tag or commit to write it", file.display());
        let mut recorded = read(file);
        recorded.retain(|line| line["case"] == self.name);
        for (now, then) in lines.iter().zip(&recorded) {
            assert!(now == then, "{} differs; RECORD_TWINS rewrites it\n now: {now}\nthen: {then}", file.display());
        }
        assert_eq!(lines.len(), recorded.len(), "lines of the case {} in {}", self.name, file.display());
    }

    fn rewrite(&self, file: &Path, build: &str, mut lines: Vec<Value>) {
        static WRITING: Mutex<()> = Mutex::new(());
        let _turn = lock(&WRITING);
        if file.exists() {
            lines.extend(read(file).into_iter().skip(1).filter(|line| line["case"] != self.name));
        }
        lines.push(json!({"version": Kueue::version(), "build": build}));
        // The version, which has no case, comes first.
        lines.sort_by(|one, other| one["case"].text().cmp(other["case"].text()));
        fs::write(file, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }

    /// An object as the API server stored it, less filler and all that differs from run to run.
    fn portable(&self, stored: &Value) -> Value {
        let volatile =
            json!({"creationTimestamp": null, "generation": null, "managedFields": null, "resourceVersion": null});
        let mut kept = stored.clone().merged(json!({"metadata": volatile, "status": null}));
        if stored.kind() == "Pod" {
            assert!(stored["status"]["phase"] == "Running" && stored.is("Ready"));
            kept["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        }
        if stored.kind() != "Job" {
            kept = kept.merged(json!({"metadata": {"uid": null}}));
        }
        drop_filler(&mut kept);
        // A Job's UID is also in its selector and in its pods.
        let mut text = kept.to_string();
        for job in self.objects.iter().filter(|object| object.kind() == "Job") {
            text = text.replace(job.uid(), object("Job", job.namespace(), job.name()).uid());
        }
        serde_json::from_str(&text).unwrap()
    }
}

fn drop_filler(value: &mut Value) {
    let parts: Vec<_> = match value {
        Value::Object(fields) => {
            fields.retain(|key, _| !FILLER.split(' ').any(|filler| filler == key));
            fields.values_mut().collect()
        }
        Value::Array(items) => items.iter_mut().collect(),
        _ => return,
    };
    for part in parts {
        drop_filler(part);
    }
}

/// What the controller runs with, less its addresses.
fn published_configuration(cluster: &Cluster) -> Value {
    let map = cluster.reload(&config_map(&Value::Null));
    documents(map["data"]["controller_manager_config.yaml"].text())
        .remove(0)
        .merged(json!({"health": null, "webhook": null}))
}
