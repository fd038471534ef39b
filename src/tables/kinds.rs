//! What has to hold for a whole owner with one pod set, and for one with several. `tests/cli/whole.rs` has every kind.

use serde_json::{Value, json};

use super::charges::admission_in;
use super::scene::{Scene, container, job, merged, owned_by, pod, told};
use crate::kueue::keys;
use crate::kueue::owners::kinds;
use crate::snapshot::kept;

const PART: &str = "jobset.sigs.k8s.io/replicatedjob-name";

/// One running owner with its pods.
struct Sample {
    key: &'static str,
    objects: Value,
    admission: &'static str,
    /// A change of the owner after which Kueue would want another Workload.
    resized: Value,
}

/// Its sets are not in the order of their names.
fn job_set(workers: u32) -> Value {
    let containers = |cpu: u32| json!([container(json!({"cpu": cpu}))]);
    let part = |name: &str, replicas: u32, cpu| json!({"name": name, "replicas": replicas, "template": {"spec": {"template": {"spec": {"containers": containers(cpu)}}}}});
    let member = |part: &str, node: &str, cpu| {
        let metadata = merged(owned_by("jobset.x-k8s.io/v1alpha2", "JobSet", "s"), json!({"labels": {PART: part}}));
        pod(json!({"metadata": metadata, "spec": {"nodeName": node, "containers": containers(cpu)}}))
    };
    json!({
        "JobSet/s": {
            "spec": {"replicatedJobs": [part("solo", 1, 1), part("choir", workers, 2)]},
            "status": {"replicatedJobsStatus": [{"name": "solo", "ready": 1}, {"name": "choir", "ready": workers}]},
        },
        "Pod/p": member("solo", "plain", 1), "Pod/p2": member("choir", "big", 2), "Pod/p3": member("choir", "big", 2),
    })
}

fn samples() -> Vec<Sample> {
    vec![
        Sample {
            key: "Job/j",
            objects: job(),
            admission: "main 2/2 cpu=1@any; priority 0",
            resized: json!({"spec": {"parallelism": 1}}),
        },
        Sample {
            key: "JobSet/s",
            objects: job_set(2),
            admission: "solo 1/1 cpu=1@any, choir 2/2 cpu=2@a100; priority 0",
            resized: job_set(3)["JobSet/s"].take(),
        },
    ]
}

#[test]
fn an_owner_is_imported_verified_and_undone_with_its_pods_untouched() {
    for Sample { key, objects, admission, resized } in samples() {
        let before = Scene::with(objects.clone());
        assert_eq!(admission_in(&before), admission, "{key}");

        let scene = Scene::with(objects.clone()).imported();
        assert_eq!(scene.get(key)["metadata"]["labels"][keys::QUEUE], "q", "{key}");
        assert_eq!(
            scene.only("Workload").1["metadata"]["ownerReferences"][0]["uid"],
            scene.get(key)["metadata"]["uid"]
        );
        assert_eq!(scene.all("Pod"), before.all("Pod"), "{key}");
        assert_eq!(told(&scene.verify()), "AlreadyImported", "{key}");
        assert_eq!(told(&scene.check(true).rows), "AlreadyImported", "{key}");

        let scene = scene.undone();
        assert_eq!(scene.all("Workload"), Vec::<String>::new(), "{key}");
        assert_eq!(["labels", "annotations"].map(|field| &scene.get(key)["metadata"][field]), [&json!({}); 2], "{key}");

        let scene = Scene::with(objects).imported().then(json!({key: resized}));
        assert_eq!(told(&scene.verify()), "Failed WouldBeDeleted", "{key}");
    }
}

#[test]
fn a_snapshot_keeps_what_a_kind_reads_and_no_env_value() {
    for (kind, Sample { key, objects, admission, .. }) in kinds::ALL.iter().zip(samples()) {
        let owner = Scene::with(objects.clone()).get(key).to_string();
        let secretive = owner.replace(r#""image""#, r#""env":[{"name":"TOKEN","value":"hunter2"}],"image""#);
        let snapshot = kept(&kind.resource(), &secretive).unwrap();
        assert!(snapshot.to_string().contains("TOKEN") && !snapshot.to_string().contains("hunter2"), "{snapshot}");
        assert_eq!(
            admission_in(&Scene::with(objects).then(json!({key: null})).then(json!({key: snapshot}))),
            admission
        );
    }
}

#[test]
fn each_of_several_sets_needs_a_pod_and_each_pod_a_set() {
    let stray = json!({"Pod/p3": {"metadata": {"labels": {PART: "other"}}}});
    for change in [json!({"Pod/p": null}), stray] {
        assert_eq!(told(&Scene::with(job_set(2)).then(change).check(true).rows), "Failed GroupIncomplete");
    }
}
