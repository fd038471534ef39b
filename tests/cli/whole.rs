//! Every kind of owner that Kueue can suspend, imported whole. `real_owners` does the same under the real controller.
//!
//! `tests/owner-twins` has a file for each version of Kueue, with the Workload that it made for a twin of each sample.

use std::fs;

use crate::common::*;
use crate::support::controllers::framework;
use crate::support::samples::{self, SECRET, Sample};

pub const TWINS: &str = "tests/owner-twins";
pub const OWNER_RUN: &str = "pod-importer/owner-run";

/// The integrations of these samples, and of all that serves.
pub fn frameworks(samples: &[Sample]) -> Vec<String> {
    let others = ["pod".into(), "deployment".into(), "statefulset".into(), framework("LeaderWorkerSet")];
    samples.iter().map(|sample| framework(sample.owner.kind())).chain(others).collect()
}

pub fn gates(release: &str) -> Value {
    json!({"featureGates": {"SparkApplicationIntegration": (release >= "0.17").then_some(true)}})
}

/// What Kueue compares of a Workload, and what it charges, in a form that does not depend on who wrote it.
pub fn essence(workload: &Value) -> Value {
    fn plain(value: &Value, is_amount: bool) -> Value {
        match value {
            Value::Object(fields) => {
                let field = |(key, field): (&String, &Value)| {
                    (
                        key.clone(),
                        plain(field, is_amount || ["requests", "limits", "resourceUsage"].contains(&key.as_str())),
                    )
                };
                fields
                    .iter()
                    .map(field)
                    .filter(|(_, field)| ![json!({}), json!([]), Value::Null].contains(field))
                    .collect()
            }
            Value::Array(items) => items.iter().map(|item| plain(item, is_amount)).collect(),
            _ if is_amount => format!("{}m", milli(value)).into(),
            _ => value.clone(),
        }
    }
    let set = |(set, given): (&Value, &Value)| {
        let spec = &set["template"]["spec"];
        json!({"name": set["name"], "count": set["count"], "minCount": set["minCount"], "containers": spec["containers"],
            "initContainers": spec["initContainers"], "flavors": given["flavors"], "resourceUsage": given["resourceUsage"]})
    };
    let sets: Value = workload["spec"]["podSets"].items().iter().zip(assignments(workload)).map(set).collect();
    plain(&json!({"priority": workload["spec"]["priority"], "podSets": sets}), false)
}

/// Asserts that each object is alive, and that its spec has never been written to.
#[track_caller]
pub fn assert_undisturbed(cluster: &Cluster, objects: &[Value]) {
    for before in objects {
        let now = cluster.reload(before);
        let identity =
            |object: &Value| (object.uid().to_owned(), object["metadata"]["generation"].clone(), object.is_deleted());
        assert_eq!(identity(&now), identity(before), "{} {}", now.kind(), now.name());
    }
}

/// Asserts that each object also has the labels and annotations that it had.
#[track_caller]
pub fn assert_unmarked(cluster: &Cluster, objects: &[Value]) {
    for (before, field) in objects.iter().flat_map(|object| [(object, "labels"), (object, "annotations")]) {
        assert_eq!(
            cluster.reload(before)["metadata"][field],
            before["metadata"][field],
            "{} {}",
            before.kind(),
            before.name()
        );
    }
}

pub fn from_snapshot(args: &str, snapshot: &str) -> Output {
    Importer::new(&format!("{args} -f s.json")).file("s.json", snapshot).run()
}

/// Asserts that a command gives the same verdicts from a snapshot as from the cluster.
#[track_caller]
pub fn assert_same_offline(cluster: &Cluster, args: &str) {
    let (offline, live) =
        (from_snapshot(args, &cluster.run("snapshot -n a").never_says(SECRET).stdout), cluster.run(args));
    assert_same_verdicts(&offline, &live);
    assert_eq!(offline.json()["handOvers"], live.json()["handOvers"]);
}

fn configured(samples: &[Sample], release: &str) -> [Value; 2] {
    let settings = gates(release).with("/integrations/frameworks", frameworks(samples));
    [config_map(&configuration(settings)), manager(release)]
}

/// `api` is the one that this release stores its Workloads in.
fn every_kind_gets_the_workload_of_its_twin(api: Api, release: &str) {
    let (cluster, samples) = (Cluster::for_owners(api), samples::all("a", release));
    cluster.create_all(configured(&samples, release));
    let objects = cluster.create_all(samples.iter().flat_map(Sample::objects));
    let pods: usize = samples.iter().map(Sample::pods).sum();

    let check = cluster.read(&format!("{CHECK} --whole all")).exits(0).counts("importable", pods);
    assert_eq!(check.json()["owners"].items().len(), samples.len());
    let snapshot = cluster.read("snapshot -n a").exits(0).never_says(SECRET).stdout;
    let plan = from_snapshot(&format!("{CHECK} --whole all"), &snapshot);
    assert_same_verdicts(&plan, &check);

    let import = cluster.importer("import --plan plan.json --yes -o json").file("plan.json", &plan.stdout);
    import.run().exits(0).counts("imported", pods);
    let recorded = fs::read_to_string(repo(TWINS).join(format!("kueue-{release}.jsonl"))).unwrap();
    let recorded: Vec<Value> = recorded.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(cluster.workloads().len(), samples.len());
    for Sample { owner, .. } in &samples {
        let (owner, twin) = (cluster.reload(owner), recorded.iter().find(|line| line["kind"] == owner.kind()).unwrap());
        let workload = cluster.workload_of(&owner);
        assert_eq!(essence(&workload), twin["workload"], "{}", owner.kind());
        assert_eq!(owner.label(QUEUE_NAME), Some("q"));
        // The first release would take the owner of a Workload with its label for a pod.
        assert_eq!(
            [RUN, OWNER_RUN].map(|key| workload.label(key).is_some()),
            [owner.kind() == "Job", owner.kind() != "Job"]
        );
    }

    cluster.read(VERIFY).exits(0).counts("alreadyImported", pods);
    assert_same_offline(&cluster, VERIFY);
    cluster.read(&format!("{IMPORT} --whole all")).exits(0).counts("alreadyImported", pods);
    cluster.read(IMPORT).exits(0).counts("alreadyImported", pods);
    cluster.read("status -n a").exits(0).says(&format!("{pods}"));
    cluster.read("verify -n a").says(&format!("{0} whole owners: {0} imported and sound", samples.len()));

    cluster.run(UNDO).exits(0).counts("undone", pods);
    assert_eq!(cluster.workloads().len(), 0);
    assert_undisturbed(&cluster, &objects);
    assert_unmarked(&cluster, &objects);
}

#[test]
fn every_kind_on_the_newest_kueue() {
    every_kind_gets_the_workload_of_its_twin(Api::Kueue, "0.20.0");
}

#[test]
fn every_kind_on_kueue_0_14() {
    every_kind_gets_the_workload_of_its_twin(Api::KueueV1beta1, "0.14.8");
}

#[test]
fn a_killed_import_or_undo_of_a_job_set_is_finished_by_the_next() {
    let cluster = Cluster::kueue();
    let (import, start) = (format!("{IMPORT} --whole jobset"), |namespace: &str| {
        cluster.create_all(samples::job_set(namespace).objects())
    });
    let assert_undone = |namespace: &str, objects: Vec<Value>| {
        cluster.run(&format!("{UNDO} -n {namespace}")).exits(0);
        assert_eq!(cluster.list("Workload", namespace).len(), 0);
        assert_undisturbed(&cluster, &objects);
        assert_unmarked(&cluster, &objects);
    };
    kill_after_each_write(&cluster, &import, start, |namespace, objects| {
        cluster.run(&format!("{import} -n {namespace}")).exits(0);
        assert!(cluster.workload_of(&objects[0]).is("Admitted"));
        assert_undone(namespace, objects);
    });
    let imported = |namespace: &str| {
        let objects = start(namespace);
        cluster.run(&format!("{import} -n {namespace}")).exits(0);
        objects
    };
    kill_after_each_write(&cluster, UNDO, imported, assert_undone);
}

#[test]
fn what_cannot_be_adopted_safely_is_refused_with_the_way_out() {
    let all = samples::all("a", "0.20.0");
    for (kind, change, code, way_out) in [
        ("RayCluster", json!({"spec": {"enableInTreeAutoscaling": true}}), "Unsupported", "elastic-job"),
        ("RayJob", json!({"spec": {"shutdownAfterJobFinishes": false}}), "Unsupported", "shutdownAfterJobFinishes"),
        (
            "RayService",
            json!({"status": {"pendingServiceStatus": {"rayClusterName": "next"}}}),
            "Unsupported",
            "taken over",
        ),
        (
            "PyTorchJob",
            json!({"spec": {"elasticPolicy": {"metrics": [{"type": "Resource"}]}}}),
            "Unsupported",
            "elasticPolicy",
        ),
        ("TFJob", json!({"spec": {"tfReplicaSpecs": {"PS": {"replicas": 1}}}}), "GroupIncomplete", "finished scaling"),
        ("TrainJob", json!({"spec": {"runtimePatches": null}}), "Unsupported", "one by one"),
        ("TrainJob", json!({"spec": {"runtimeRef": {"name": "gone"}}}), "Unsupported", "trainingruntimes"),
        ("SparkApplication", json!({"spec": {"dynamicAllocation": {"enabled": true}}}), "Unsupported", "one by one"),
        ("JobSet", json!({"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}}), "Unsupported", "skip its pods"),
    ] {
        let sample = all.iter().find(|sample| sample.owner.kind() == kind).unwrap();
        let objects = overlay(sample.objects(), [sample.owner.clone().merged(change)]);
        let objects = kueue_with(objects.into_iter().chain(configured(&all, "0.20.0")));
        let check = offline(&format!("{CHECK} --whole all"), &objects).run().exits(1).counts("failed", sample.pods());
        assert!(check.group(code)["hint"].text().contains(way_out), "{check}");
    }
    let without = kueue_with(samples::ray_cluster("a").objects().into_iter().chain(configured(&[], "0.20.0")));
    offline(&format!("{CHECK} --whole raycluster"), &without)
        .run()
        .exits(1)
        .reports("IntegrationOff")
        .says("ray.io/raycluster");
}

#[test]
fn only_the_kinds_that_are_named_go_in_whole() {
    let all = samples::all("a", "0.20.0");
    let objects = kueue_with(all.iter().flat_map(Sample::objects).chain(configured(&all, "0.20.0")));
    let whole = |flags: &str| {
        let owners = offline(&format!("{CHECK} {flags}"), &objects).run().exits(0).json()["owners"].take();
        Vec::from_iter(owners.items().iter().map(|owner| owner["name"].text().to_owned()))
    };
    assert_eq!(whole(""), [""; 0]);
    assert_eq!(whole("--jobs"), ["nightly-1"]);
    // The JobSet of the TrainJob, and the clusters of the RayJob and the RayService, are not at the top.
    assert_eq!(whole("--whole JobSets,raycluster"), ["jobset", "raycluster"]);
    offline(&format!("{CHECK} --whole rayjobb"), &objects).run().exits(2).says("rayjob,");
}

#[test]
fn an_owner_stays_queued_while_a_child_has_a_copy_of_its_label() {
    let (cluster, all) = (Cluster::for_owners(Api::Kueue), samples::all("a", "0.20.0"));
    let objects = cluster.create_all(all.iter().find(|sample| sample.owner.kind() == "RayJob").unwrap().objects());
    cluster.run(&format!("{IMPORT} --whole rayjob")).exits(0);
    // KubeRay copies both to the cluster that it starts after a preemption.
    let metadata = cluster.reload(&objects[0])["metadata"].take();
    cluster.patch(
        &objects[1],
        json!({"metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}}),
    );
    paste(&cluster, &hinted(&cluster.read(UNDO).exits(1), "OwnerQueued")).exits(0);
    cluster.run(UNDO).exits(0).counts("undone", 4);
    assert_unmarked(&cluster, &objects[..1]);
    assert_eq!((cluster.workloads().len(), cluster.reload(&objects[1]).label(QUEUE_NAME)), (0, None));
}
