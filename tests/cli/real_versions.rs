//! Rows of the table of behaviours, held against Kueue's real controller. `KUEUE_VERSION` names its release.

use crate::common::*;
use crate::support::controllers::{Kueue, is_gated, submitted};
use crate::twins::{Case, charge};

fn release_flag() -> String {
    format!("--kueue-version {}", Kueue::version())
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn verify_foretells_which_jobs_the_controller_suspends() {
    let cluster = Kueue::cluster();
    cluster.add_team("outside");
    let jobs = [
        job("a", "labelled", 1).labelled(QUEUE_NAME, "absent"),
        job("a", "annotated", 1).annotated(QUEUE_NAME, "absent"),
        job("outside", "labelled", 1).labelled(QUEUE_NAME, "absent"),
        job("a", "plain", 1),
    ];
    cluster.create_all(jobs.iter().flat_map(|job| [job.clone(), pods_of(job, 1).remove(0)]));
    let case = Case::of("jobs", &cluster);
    let leaving_out = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["outside", "kube-system", "kueue-system"]});
    let settings = json!({"managedJobsNamespaceSelector": {"matchExpressions": [leaving_out]}});
    let verify = cluster.importer(&format!("{VERIFY} -n outside --kueue-config next.json {}", release_flag()));
    let verify = verify.file("next.json", configuration(settings.clone()).to_string()).run().exits(1);

    let kueue = Kueue::start(&cluster, Kueue::POD_INTEGRATION, settings);
    eventually("the labelled Job to be suspended", || cluster.reload(&jobs[0])["spec"]["suspend"] == true);
    kueue.catch_up();
    for job in &jobs {
        let foretold = verify.pod(&format!("{}/{}-0", job.namespace(), job.name()))["code"] == "WouldBeDeleted";
        assert_eq!(cluster.reload(job)["spec"]["suspend"], foretold, "{}/{}", job.namespace(), job.name());
    }
    case.hold_to_record(&cluster, |pod| {
        let job = cluster.get("Job", pod.namespace(), pod["metadata"]["ownerReferences"][0]["name"].text());
        json!({"suspended": job["spec"]["suspend"]})
    });
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn annotated_groups_and_running_stateful_sets_are_imported_as_the_controller_reads_them() {
    let cluster = Kueue::cluster();
    let set = cluster.create(app("StatefulSet", "a", "db").with("/spec/replicas", 2));
    let pair = ["x", "y"].map(|name| pod("a", name).annotated(GROUP_NAME, "g").annotated(GROUP_SIZE, "2"));
    let pods = cluster.create_all([pods_of(&set, 2), pair.to_vec()].concat());
    let kueue = Kueue::start(&cluster, Kueue::POD_INTEGRATION, json!({"manageJobsWithoutQueueName": true}));
    stand_in::set_exemption(&cluster, "kueue", true);
    eventually("the exemption", || cluster.run(&format!("{CHECK} {}", release_flag())).status == Some(0));
    kueue.catch_up();
    cluster.run(&format!("{IMPORT} {}", release_flag())).exits(0).counts("imported", 4);
    kueue.catch_up();
    safety::survivors(&cluster, &pods);
    cluster.run(&format!("{VERIFY} {}", release_flag())).exits(0).counts("alreadyImported", 4);
    eventually("all four to be counted", || {
        crate::real_kueue::usage(&cluster).get(&("h100".into(), "cpu".into())) == Some(&4000)
    });
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn fractions_and_devices_are_charged_as_their_native_twins() {
    let cluster = Kueue::cluster_with(&["--feature-gates=DRAExtendedResource=true"]);
    let quota = json!({"cpu": "99", "memory": "1Ti", GPU: "99", "gpus": "99", "example.com/credits": "1M"});
    set_quota(&cluster, quota);
    cluster.add_team("native");
    cluster.create(object("DeviceClass", "", "gpu.example.com").with("/spec/extendedResourceName", GPU));
    let shape = |namespace| {
        pod(namespace, "p").requesting(json!({"cpu": "250m", GPU: "2"})).with("/spec/nodeSelector/gpu", "h100")
    };
    let pod = cluster.create(shape("a"));
    let case = Case::of("devices", &cluster);
    let resources = json!({"transformations": [{"input": "cpu", "strategy": "Retain", "outputs": {"example.com/credits": "10"}}],
        "deviceClassMappings": [{"name": "gpus", "deviceClassNames": ["gpu.example.com"]}]});
    let _kueue = Kueue::start_exempted(&cluster, json!({"resources": resources}));
    cluster.run(&format!("{IMPORT} {}", release_flag())).exits(0);
    let twin = cluster.create(submitted(shape("native")));
    eventually("the twin to be admitted", || !is_gated(&cluster.reload(&twin)));
    let [ours, theirs] = [&pod, &twin].map(|pod| amounts(&assignments(&cluster.workload_of(pod))[0]["resourceUsage"]));
    assert_eq!(ours, theirs);
    cluster.run(&format!("{VERIFY} -n native {}", release_flag())).exits(0);
    case.hold_to_record(&cluster, |_| charge(&cluster.workload_of(&twin)));
}
