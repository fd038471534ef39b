//! What `verify` and `status` say of work that has not started.

use crate::common::*;
use crate::support::controllers::submitted;

const CODES: [&str; 4] = ["Stuck", "Paused", "Unschedulable", "Waiting"];

fn gated(pod: Value) -> Value {
    submitted(pod)
        .labelled(MANAGED, "true")
        .with("/spec/schedulingGates", json!([{"name": "kueue.x-k8s.io/admission"}]))
}

/// A pod that Kueue holds back, and its Workload.
fn held(pod: Value) -> Vec<Value> {
    let pod = gated(pod);
    vec![workload("w", &pod), pod]
}

fn suspended(name: &str) -> Value {
    job("a", name, 1).labelled(QUEUE_NAME, "q").merged(json!({"spec": {"suspend": true}, "status": null}))
}

fn asking(cpu: &str) -> Value {
    pod("a", "p").requesting(json!({"cpu": cpu}))
}

/// The queue `main`, with so much cpu on `h100` alone.
fn small(name: &str, cpu: &str) -> Value {
    cluster_queue(name)
        .with("/spec/resourceGroups", json!([resource_group(&["h100"], json!({"cpu": cpu, "memory": "1Ti"}))]))
}

/// A pod that Kueue has admitted, and its Workload.
fn admitted_pod(pod: Value) -> Vec<Value> {
    let pod = pod.labelled(MANAGED, "true").labelled(QUEUE_NAME, "q");
    let usage = pod["spec"]["containers"][0]["resources"]["requests"].clone();
    vec![workload(&format!("of-{}", pod.name()), &pod).with("/status", admitted(usage)), pod]
}

fn unplaced(pod: Value) -> Value {
    let refusal = condition("PodScheduled", "False", "Unschedulable").with("/message", "0/2 nodes are available");
    let status = json!({"phase": "Pending", "conditions": [refusal]});
    pod.merged(json!({"spec": {"nodeName": null, "nodeSelector": {"gpu": "h100"}}})).with("/status", status)
}

fn tainted(key: &str) -> Value {
    node("h100").with("/spec/taints", json!([{"key": key, "effect": "NoSchedule"}]))
}

fn world(changes: &[Value]) -> Vec<Value> {
    overlay(kueue_with([config_map(&configuration(json!({})))]), changes.to_vec())
}

/// There is one piece of work that has not started, and both commands say this of it.
#[track_caller]
fn assert_tells(objects: &[Value], object: &str, code: &str, words: &str) {
    let verify = offline(VERIFY, objects).run().exits(i32::from(code == "Stuck"));
    assert_eq!(Vec::from_iter(CODES.into_iter().filter(|code| verify.codes().contains(*code))), [code], "{verify}");
    let group = verify.group(code);
    assert_eq!(group["objects"], json!([object]));
    assert!(group["message"].text().contains(words), "{verify}");
    let status = offline("status -n a -o json", objects).run().exits(0).json();
    assert_eq!(
        status["notStarted"],
        json!([{"object": object, "code": code, "message": group["message"], "hint": group["hint"]}])
    );
}

#[test]
#[rustfmt::skip]
fn a_gated_pod_is_stuck_only_if_it_can_never_be_admitted() {
    let main = |spec: Value| cluster_queue("main").merged(json!({"spec": spec}));
    let in_cohort = |queue: Value| queue.with("/spec/cohortName", "all");
    let inactive = cluster_queue("main").with("/status/conditions", json!([condition("Active", "False", "AdmissionCheckNotFound")]));
    let limited = in_cohort(small("main", "4")).with("/spec/resourceGroups/0/flavors/0/resources/0/borrowingLimit", "0");
    let repelling = flavor("h100").with("/spec/nodeTaints", json!([{"key": "gpu", "effect": "NoSchedule"}]));
    for (changes, code, words) in [
        (vec![], "Waiting", "waits for quota in ClusterQueue main"),
        (vec![small("main", "5")], "Waiting", "waits for quota"),
        (vec![small("main", "4")], "Stuck", "needs 5 cpu, and flavor h100 gives at most 4"),
        (vec![in_cohort(small("main", "4")), in_cohort(small("peer", "1"))], "Waiting", "waits for quota"),
        (vec![in_cohort(small("main", "3")), in_cohort(small("peer", "1"))], "Stuck", "at most 4"),
        (vec![limited, in_cohort(small("peer", "9"))], "Stuck", "at most 4"),
        (vec![small("main", "9"), repelling], "Stuck", "rule out every flavor"),
        (vec![cluster_queue_with("main", json!({"memory": "1Gi"}))], "Stuck", "no quota for cpu"),
        (vec![local_queue("a", "q", "absent")], "Stuck", "ClusterQueue absent, which does not exist"),
        (vec![inactive], "Stuck", "inactive: AdmissionCheckNotFound"),
        (vec![main(json!({"namespaceSelector": null}))], "Stuck", "does not admit work from namespace a"),
        (vec![main(json!({"stopPolicy": "Hold"}))], "Paused", "closed"),
        (vec![main(json!({"stopPolicy": "HoldAndDrain"}))], "Paused", "HoldAndDrain"),
        (vec![manager("0.19.2")], "Paused", "scaled to 0"),
    ] {
        assert_tells(&world(&[held(asking("5")), changes].concat()), "Pod a/p", code, words);
    }
}

#[test]
fn ordinary_waiting_fails_nothing_and_being_stuck_can_be_allowed() {
    offline(&format!("{VERIFY} --strict"), &world(&held(asking("5")))).run().exits(0).counts("queued", 1);
    let stuck = world(&[held(asking("5")), vec![small("main", "4")]].concat());
    offline(&format!("{VERIFY} --strict --allow Stuck"), &stuck).run().exits(0);
    offline(&format!("{VERIFY} -l queue=other"), &stuck).run().exits(0);
}

#[test]
fn a_deployments_new_pod_in_a_queue_that_does_not_exist_is_stuck() {
    let set = app("ReplicaSet", "a", "web");
    let pod = gated(asking("1").owned_by(&set)).labelled(QUEUE_NAME, "absent");
    let its_workload = workload("w", &pod).with("/spec/queueName", "absent");
    for objects in [vec![set.clone(), pod.clone(), its_workload], vec![set, pod]] {
        assert_tells(&world(&objects), "Pod a/p", "Stuck", "no LocalQueue absent");
    }
}

#[test]
fn a_pod_admitted_on_a_flavor_whose_taint_it_does_not_tolerate_is_stuck() {
    let admitted = |pod: Value, node: Value| world(&[admitted_pod(unplaced(pod)), vec![node]].concat());
    let words = "admitted on flavor h100 of ClusterQueue main, but does not tolerate the taint gpu";
    assert_tells(&admitted(asking("1"), tainted("gpu")), "Pod a/p", "Stuck", words);

    let hint = |pod: Value| offline(VERIFY, &admitted(pod, tainted("gpu"))).run().group("Stuck")["hint"].to_string();
    assert!(hint(asking("1")).contains("delete this pod"));
    assert!(
        !hint(asking("1").owned_by(&job("a", "j", 2))).contains("delete"),
        "that would count as a failure of the Job"
    );

    let tolerant = asking("1").with("/spec/tolerations", json!([{"operator": "Exists"}]));
    let tiny = node("h100").with("/status/allocatable", json!({"cpu": "500m"}));
    for (objects, words) in [
        (admitted(tolerant, tainted("gpu")), "the scheduler says: 0/2 nodes are available"),
        (admitted(asking("1"), tainted("node.kubernetes.io/not-ready")), "for now"),
        (admitted(asking("1"), node("h100").labelled("gpu", "other")), "no node has the labels"),
        (admitted(asking("1"), tiny), "large enough"),
        (world(&[unplaced(asking("1")), tainted("gpu")]), "does not tolerate the taint gpu"),
    ] {
        assert_tells(&objects, "Pod a/p", "Unschedulable", words);
    }
}

#[test]
fn a_cron_jobs_job_is_stuck_behind_pods_that_never_end() {
    let cron = object("CronJob", "a", "nightly");
    let next = suspended("nightly-1").owned_by(&cron);
    let behind = |owner: Value, queue: Value| {
        let running = admitted_pod(asking("4").owned_by(&owner));
        world(&[running, vec![owner, queue, cron.clone(), workload("w", &next), next.clone()]].concat())
    };
    let (web, full) = (app("ReplicaSet", "a", "web"), small("main", "4"));
    assert_tells(&behind(web.clone(), full.clone()), "Job a/nightly-1", "Stuck", "hold 4 for good");
    assert_tells(&behind(web.clone(), small("main", "5")), "Job a/nightly-1", "Waiting", "waits for quota");
    assert_tells(&behind(job("a", "ends", 1), full.clone()), "Job a/nightly-1", "Waiting", "waits for quota");

    let preempting = behind(web, full.with("/spec/preemption/withinClusterQueue", "LowerPriority"));
    let urgent = overlay(preempting, [workload("w", &next).with("/spec/priority", 10)]);
    assert!(offline(VERIFY, &urgent).run().codes().contains("Waiting"));
}

#[test]
#[rustfmt::skip]
fn an_owner_with_no_pod_is_found_with_a_workload_or_without() {
    let owner = suspended("j");
    let with = |change: Value| vec![owner.clone(), workload("w", &owner).merged(change)];
    let said = |message: &str| json!({"status": {"conditions": [condition("QuotaReserved", "False", "Pending").with("/message", message)]}});
    let given_up = json!({"spec": {"active": false}, "status": {"conditions": [condition("Evicted", "True", "DeactivatedDueToRequeuingLimitExceeded")]}});
    let checking = admitted(json!({"cpu": "1"})).with("/conditions", json!([condition("QuotaReserved", "True", "QuotaReserved")]));
    let without_jobs = config_map(&configuration(json!({"integrations": {"frameworks": ["pod"]}})));
    for (objects, code, words) in [
        (with(said("1 more needed")), "Waiting", "Kueue says: 1 more needed"),
        (with(said("resources didn't satisfy LimitRange constraints")), "Stuck", "LimitRange"),
        (with(json!({"spec": {"queueName": ""}})), "Stuck", "names no queue"),
        (with(json!({"spec": {"active": false}})), "Paused", "deactivated"),
        (with(given_up), "Stuck", "RequeuingLimitExceeded"),
        (with(json!({"status": checking})), "Waiting", "admission checks"),
        (vec![owner.clone()], "Waiting", "no Workload for it yet"),
        (vec![owner.clone().labelled(QUEUE_NAME, "absent")], "Stuck", "no LocalQueue absent"),
        (vec![owner.clone().labelled(PRIORITY_CLASS, "absent")], "Stuck", "WorkloadPriorityClass"),
        (vec![owner.clone(), without_jobs], "Paused", "integration for the kind Job is off"),
    ] {
        assert_tells(&world(&objects), "Job a/j", code, words);
    }
    let unqueued = owner.merged(json!({"metadata": {"labels": null}}));
    assert!(offline(VERIFY, &world(&[unqueued])).run().exits(0).codes().is_empty());
}

#[test]
fn a_snapshot_tells_what_the_cluster_tells_and_each_kind_is_listed_once() {
    let deployment = app("Deployment", "a", "web");
    let set = app("ReplicaSet", "a", "web-1").owned_by(&deployment);
    let (running, waiting) = (job("a", "running", 1), suspended("waiting"));
    let refusal = condition("QuotaReserved", "False", "Pending").with("/message", "1 more needed");
    let mut objects =
        world(&[deployment, set.clone(), running.clone(), suspended("lost").labelled(QUEUE_NAME, "absent")]);
    objects.extend([waiting.clone(), workload("w", &waiting).with("/status/conditions", json!([refusal]))]);
    objects.extend([unplaced(asking("1"))].into_iter().chain(pods_of(&set, 1)).chain(pods_of(&running, 1)));
    let cluster = Cluster::holding(Api::Kueue, objects);

    let snapshot = cluster.read("snapshot -n a").exits(0).stdout;
    let live = cluster.read("status -n a -o json").json()["notStarted"].take();
    assert_eq!(
        Vec::from_iter(live.items().iter().map(|stall| stall["code"].text())),
        ["Stuck", "Unschedulable", "Waiting"]
    );
    assert_eq!(Importer::new("status -n a -o json -f -").stdin(snapshot).run().json()["notStarted"], live);

    for (command, expected) in [(VERIFY, [1, 1, 1]), ("status -n a", [1, 1, 0])] {
        let proxy = Proxy::new(&cluster);
        proxy.run(command);
        let lists = ["jobs", "deployments", "statefulsets"]
            .map(|kind| proxy.count(|request| request.resource() == kind && request.name().is_none()));
        assert_eq!(lists, expected, "{command}");
    }
}

#[test]
fn volcano_has_work_that_waits_and_work_that_is_stuck_too() {
    let group = pod_group("a", "g", "q", "Pending").with("/spec/minResources", json!({"cpu": "5"}));
    for (change, code, words) in [
        (volcano_queue("q"), "Waiting", "waits in queue q"),
        (volcano_queue("q").with("/spec/capability", json!({"cpu": "4"})), "Stuck", "capability of 4"),
        (volcano_queue("q").with("/status/state", "Closed"), "Paused", "closed"),
        (group.clone().with("/spec/queue", "absent"), "Stuck", "no queue absent"),
    ] {
        assert_tells(&overlay(volcano_with([group.clone()]), [change]), "PodGroup a/g", code, words);
    }
    let member = unplaced(asking("5")).annotated(POD_GROUP, "g");
    assert_tells(&volcano_with([group, member]), "Pod a/p", "Waiting", "Volcano says: 0/2 nodes");
}
