//! Who could be preempted, and who would be, in `check` and in `verify`.

use serde_json::{Value, json};

use super::scene::{Scene, container, merged, pod};
use crate::kueue::keys;
use crate::verdict::row::Row;

/// A queue in the cohort `c` with this quota of GPUs, and a LocalQueue of its name. `main` is behind `q`.
fn queue(name: &str, gpus: u32, spec: Value) -> Value {
    limited(name, json!({"nominalQuota": gpus}), spec)
}

fn groups(quota: Value) -> Value {
    json!([{"coveredResources": ["gpu"], "flavors": [{"name": "any", "resources": [merged(json!({"name": "gpu"}), quota)]}]}])
}

fn limited(name: &str, quota: Value, spec: Value) -> Value {
    let spec = merged(json!({"namespaceSelector": {}, "cohortName": "c", "resourceGroups": groups(quota)}), spec);
    json!({format!("ClusterQueue/{name}"): {"spec": spec}, format!("LocalQueue/{name}"): {"spec": {"clusterQueue": name}}})
}

fn reclaims(policy: &str) -> Value {
    json!({"preemption": {"reclaimWithinCohort": policy}})
}

fn within(policy: &str) -> Value {
    json!({"preemption": {"withinClusterQueue": policy}})
}

fn borrows(threshold: i32) -> Value {
    let borrowing = json!({"policy": "LowerPriority", "maxPriorityThreshold": threshold});
    json!({"preemption": {"reclaimWithinCohort": "Any", "borrowWithinCohort": borrowing}})
}

fn under(cohort: &str) -> Value {
    json!({"cohortName": cohort})
}

fn cohort(name: &str, parent: &str, gpus: u32) -> Value {
    json!({format!("Cohort/{name}"): {"spec": {"parentName": parent, "resourceGroups": groups(json!({"nominalQuota": gpus}))}}})
}

fn fair() -> Value {
    json!({"Configuration/kueue": {"fairSharing": {}}})
}

fn weight(weight: u32) -> Value {
    json!({"fairSharing": {"weight": weight}})
}

/// A running pod, for the queue `main`.
fn runs(name: &str, gpus: u32, priority: i32) -> Value {
    let (class, spec) = (format!("p{priority}"), json!({"containers": [container(json!({"gpu": gpus}))]}));
    let pod = pod(json!({"metadata": {"labels": {keys::PRIORITY_CLASS: class}}, "spec": spec}));
    json!({format!("Pod/{name}"): pod, format!("WorkloadPriorityClass/{class}"): {"value": priority}})
}

fn waits(name: &str, queue: &str, gpus: u32, priority: i32) -> Value {
    let set =
        json!({"name": "main", "count": gpus, "template": {"spec": {"containers": [container(json!({"gpu": 1}))]}}});
    let spec = json!({"queueName": queue, "priority": priority, "podSets": [set]});
    json!({format!("Workload/{name}"): {"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}, "spec": spec}})
}

fn holds(name: &str, queue: &str, gpus: u32, priority: i32) -> Value {
    let conditions = ["QuotaReserved", "Admitted"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}));
    let assigned = json!({"name": "main", "flavors": {"gpu": "any"}, "resourceUsage": {"gpu": gpus}});
    let status =
        json!({"conditions": conditions, "admission": {"clusterQueue": queue, "podSetAssignments": [assigned]}});
    merged(waits(name, queue, gpus, priority), json!({format!("Workload/{name}"): {"status": status}}))
}

fn changed(name: &str, patch: Value) -> Value {
    json!({format!("Workload/{name}"): patch})
}

/// The pods `low` and `high`, with 2 GPUs each and the priorities 1 and 5, in a queue that has room and no preemption.
fn base() -> Scene {
    Scene::with(json!({"Pod/p": null})).then(runs("low", 2, 1)).then(runs("high", 2, 5)).then(queue(
        "main",
        4,
        json!({}),
    ))
}

fn with(scene: Scene, changes: &[Value]) -> Scene {
    changes.iter().cloned().fold(scene, Scene::then)
}

/// Each pod's codes, but for `OverQuota`, as in "high: A B; low: A".
fn codes(rows: &[Row]) -> String {
    let mut pods = Vec::new();
    for row in rows {
        let mut codes = Vec::from_iter(row.verdict.reported().map(|problem| problem.code));
        codes.sort();
        let codes = Vec::from_iter(codes.iter().map(|code| code.name()).filter(|&name| name != "OverQuota"));
        pods.extend((!codes.is_empty()).then(|| format!("{}: {}", row.pod.name, codes.join(" "))));
    }
    pods.join("; ")
}

fn messages(rows: &[Row]) -> String {
    Vec::from_iter(rows.iter().flat_map(|row| row.verdict.reported()).map(|problem| problem.message.as_str()))
        .join("\n")
}

/// The pods are imported first, and then the changes are made.
#[track_caller]
fn assert_verified(cases: &[(&[Value], &str)]) {
    for (changes, expected) in cases {
        assert_eq!(codes(&with(base().imported(), changes).verify()), *expected, "{}", Value::from(*changes));
    }
}

#[track_caller]
fn assert_checked(cases: &[(&[Value], &str)]) {
    for (changes, expected) in cases {
        assert_eq!(codes(&with(base(), changes).check(false).rows), *expected, "{}", Value::from(*changes));
    }
}

const BOTH: &str = "high: PreemptibleByCohort; low: PreemptibleByCohort";

fn main_with(gpus: u32) -> Value {
    queue("main", gpus, json!({}))
}

#[test]
#[rustfmt::skip]
fn who_could_be_reclaimed() {
    let (cut, peer) = (|| main_with(2), || queue("peer", 4, reclaims("Any")));
    let guest = |spec| queue("peer", 0, spec);
    let pool = || cohort("c", "", 4);
    assert_verified(&[
        (&[peer()], ""),
        (&[cut(), peer()], BOTH),
        (&[cut(), queue("peer", 4, reclaims("LowerPriority"))], BOTH),
        (&[cut(), queue("peer", 4, reclaims("Never"))], ""),
        (&[cut(), queue("peer", 4, merged(reclaims("Any"), under("other")))], ""),
        (&[queue("main", 2, reclaims("Any")), queue("peer", 4, json!({}))], ""),
        // A queue reclaims only what it has lent, unless the cohort is overdrawn.
        (&[cut(), pool(), limited("peer", json!({"nominalQuota": 4, "lendingLimit": 0}), reclaims("Any"))], ""),
        (&[cut(), limited("peer", json!({"nominalQuota": 4, "lendingLimit": 0}), reclaims("Any"))], BOTH),
        // One with no quota has nothing to reclaim, but may have leave to preempt and borrow.
        (&[cut(), pool(), guest(reclaims("Any"))], ""),
        (&[cut(), pool(), guest(borrows(1))], "low: PreemptibleByCohort"),
        (&[cut(), pool(), limited("peer", json!({"nominalQuota": 0, "borrowingLimit": 0}), borrows(9))], ""),
        (&[cut(), pool(), guest(reclaims("Any")), fair()], BOTH),
        (&[cut(), pool(), guest(merged(reclaims("Any"), weight(0))), fair()], ""),
        // A cohort that is within its quota shields its queues from outside, and lends its quota to their claims.
        (&[queue("main", 2, under("team")), cohort("team", "c", 2), peer()], ""),
        (&[queue("main", 2, under("team")), cohort("team", "c", 1), peer()], BOTH),
        (&[cut(), cohort("team", "c", 4), guest(merged(reclaims("Any"), under("team")))], BOTH),
        (&[cut(), cohort("c", "d", 0), cohort("d", "c", 0), peer()], BOTH),
        // Newcomers go first, unless they outrank what runs.
        (&[peer(), waits("w", "main", 2, 1)], ""),
        (&[peer(), waits("w", "main", 2, 3)], "low: PreemptibleOnceBorrowing"),
        (&[peer(), waits("w", "main", 2, 3), limited("main", json!({"nominalQuota": 4, "borrowingLimit": 0}), json!({}))], ""),
    ]);
}

#[test]
#[rustfmt::skip]
fn whom_the_waiting_would_preempt_in_their_own_queue() {
    let main = |policy| queue("main", 4, within(policy));
    let (spared, low) = ("high: PreemptibleByPriority; low: PreemptibleByPriority", "high: PreemptibleByPriority; low: WouldBePreempted PreemptibleByPriority");
    let both = "high: WouldBePreempted PreemptibleByPriority; low: WouldBePreempted PreemptibleByPriority";
    let strict = json!({"ClusterQueue/main": {"spec": {"queueingStrategy": "StrictFIFO"}}});
    let boosted = changed("w", json!({"metadata": {"annotations": {keys::PRIORITY_BOOST: "3"}}}));
    let shrinks = changed("w", json!({"spec": {"podSets": [merged(waits("w", "", 4, 0)["Workload/w"]["spec"]["podSets"][0].take(), json!({"minCount": 2}))]}}));
    assert_verified(&[
        (&[waits("w", "main", 2, 9)], ""),
        (&[main("LowerPriority")], spared),
        (&[main("LowerPriority"), waits("w", "main", 2, 9)], low),
        (&[main("LowerPriority"), waits("w", "main", 3, 9)], both),
        (&[main("LowerPriority"), waits("w", "main", 2, 9), waits("x", "main", 2, 9)], both),
        (&[main("LowerPriority"), waits("w", "main", 3, 3)], spared),
        (&[main("LowerPriority"), waits("w", "main", 5, 9)], spared),
        (&[main("LowerPriority"), waits("w", "main", 2, 1)], spared),
        (&[main("LowerOrNewerEqualPriority"), waits("w", "main", 2, 1)], low),
        (&[main("LowerPriority"), waits("w", "main", 2, 9), queue("peer", 2, json!({}))], spared),
        (&[main("LowerPriority"), waits("w", "nowhere", 2, 9)], spared),
        (&[main("LowerPriority"), waits("w", "main", 2, 9), changed("w", json!({"spec": {"active": false}}))], spared),
        (&[main("LowerPriority"), waits("w", "main", 3, 4), waits("x", "main", 2, 3)], low),
        (&[main("LowerPriority"), waits("w", "main", 3, 4), waits("x", "main", 2, 3), strict], spared),
        (&[main("LowerPriority"), waits("w", "main", 4, 3), shrinks], low),
        (&[main("LowerPriority"), waits("w", "main", 2, 0), boosted.clone()], spared),
        (&[main("LowerPriority"), waits("w", "main", 2, 0), boosted, json!({"Configuration/kueue": {"featureGates": {"PriorityBoost": true}}})], low),
        // What turns out not to be needed is spared, although it comes first.
        (&[queue("main", 5, within("LowerPriority")), holds("tiny", "main", 1, 0), waits("w", "main", 1, 9)], spared),
        (&[queue("main", 9, within("LowerPriority")), holds("big", "main", 5, 3), waits("w", "main", 5, 4)], spared),
    ]);
}

#[test]
#[rustfmt::skip]
fn whom_the_waiting_would_preempt_in_their_cohort() {
    let (cut, peer) = (|| main_with(2), |policy| queue("peer", 2, reclaims(policy)));
    let low = "high: PreemptibleByCohort; low: WouldBePreempted PreemptibleByCohort";
    let shared = |spec| [main_with(0), cohort("c", "", 4), queue("peer", 0, spec), fair(), waits("w", "peer", 2, 0)];
    assert_verified(&[
        (&[cut(), peer("Any"), waits("w", "peer", 2, 0)], low),
        (&[cut(), peer("LowerPriority"), waits("w", "peer", 2, 0)], BOTH),
        (&[cut(), peer("LowerPriority"), waits("w", "peer", 2, 2)], low),
        (&[cut(), peer("Any"), waits("w", "peer", 3, 9)], BOTH),
        (&[cut(), queue("peer", 4, reclaims("Any")), waits("w", "peer", 2, 9)], BOTH),
        (&[main_with(1), queue("peer", 3, borrows(5)), waits("w", "peer", 4, 9)], "high: WouldBePreempted PreemptibleByCohort; low: WouldBePreempted PreemptibleByCohort"),
        (&[main_with(1), queue("peer", 3, borrows(4)), waits("w", "peer", 4, 9)], BOTH),
        // If the newcomer gets in first, the queue borrows, and its lowest priority pays.
        (&[peer("Any"), waits("w", "peer", 2, 0), waits("x", "main", 2, 3)], "low: WouldBePreempted PreemptibleOnceBorrowing"),
        (&shared(reclaims("Any")), low),
        (&[&shared(reclaims("Any"))[..], &[queue("main", 0, weight(2))]].concat(), BOTH),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_import_is_held_back_by_what_it_would_set_off() {
    let (main, peer) = (|gpus| queue("main", gpus, within("LowerPriority")), || queue("peer", 4, reclaims("Any")));
    let lender = || queue("main", 4, json!({}));
    assert_checked(&[
        (&[main_with(2), peer()], "high: Preemptible; low: Preemptible"),
        (&[queue("main", 2, under("team")), cohort("team", "c", 2), peer()], ""),
        (&[main(4), waits("w", "main", 2, 9)], "high: PreemptibleByPriority; low: WouldBePreempted PreemptibleByPriority"),
        // Which of two equals goes depends on when they started.
        (&[main(4), runs("high", 2, 1), waits("w", "main", 2, 9)], "high: WouldBePreempted PreemptibleByPriority; low: WouldBePreempted PreemptibleByPriority"),
        (&[main(6), holds("old", "main", 2, 0), waits("w", "main", 2, 9)], "high: WouldPreemptOthers PreemptibleByPriority; low: WouldPreemptOthers PreemptibleByPriority"),
        (&[main_with(4), holds("old", "main", 2, 0), peer()], "high: Preemptible ExposesOthers; low: Preemptible ExposesOthers"),
        // The queue stays within its quota, but its cohort no longer shields the borrower next to it.
        (&[queue("main", 4, under("team")), queue("next", 0, under("team")), holds("old", "next", 2, 0), cohort("team", "c", 0), peer()], "high: ExposesOthers; low: ExposesOthers"),
        // That one was exposed before.
        (&[lender(), queue("next", 0, json!({})), holds("old", "next", 2, 0), peer()], ""),
        (&[lender(), queue("next", 0, json!({})), holds("old", "next", 2, 0), peer(), waits("w", "peer", 4, 0)], "high: WouldPreemptOthers; low: WouldPreemptOthers"),
    ]);
}

#[test]
fn a_victim_waits_again_and_may_preempt_in_turn() {
    // `w` is short of GPUs on a flavor that only `old` is on. Once preempted, `old` may ask for the flavor of `low`.
    let mut main = queue("main", 4, within("LowerPriority"));
    let flavors = &mut main["ClusterQueue/main"]["spec"]["resourceGroups"][0]["flavors"];
    *flavors = json!([flavors[0], {"name": "a100", "resources": [{"name": "gpu", "nominalQuota": 2}]}]);
    let mut pinned = waits("w", "main", 2, 9);
    pinned["Workload/w"]["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"] = json!({"model": "a100"});
    let t4 = json!({"ResourceFlavor/any": {"spec": {"nodeLabels": {"model": "t4"}}}, "Node/plain": {"metadata": {"labels": {"model": "t4"}}}});
    let verified = |priority| {
        let mut old = holds("old", "main", 2, priority);
        old["Workload/old"]["status"]["admission"]["podSetAssignments"][0]["flavors"]["gpu"] = "a100".into();
        with(base().imported(), &[t4.clone(), main.clone(), pinned.clone(), old]).verify()
    };
    assert_eq!(codes(&verified(1)), "high: PreemptibleByPriority; low: PreemptibleByPriority");
    assert_eq!(codes(&verified(3)), "high: PreemptibleByPriority; low: WouldBePreempted PreemptibleByPriority");
    assert!(
        messages(&verified(3)).contains("Workload team/w, which waits in ClusterQueue main with priority 9, may lead")
    );
}

#[test]
fn messages_name_the_queues_the_cohort_and_the_work() {
    let changes = [main_with(2), queue("peer", 2, reclaims("Any")), waits("w", "peer", 2, 0)];
    let told = messages(&with(base().imported(), &changes).verify());
    for words in [
        "Workload team/w, which waits in ClusterQueue peer of Cohort c with priority 0, would preempt",
        "ClusterQueue main is borrowing gpu on flavor any, and ClusterQueue peer of Cohort c can",
    ] {
        assert!(told.contains(words), "{told}");
    }
    let changes = [holds("old", "main", 2, 0), queue("peer", 4, reclaims("Any"))];
    let told = messages(&with(base(), &changes).check(false).rows);
    assert!(told.contains("ClusterQueue main: Workload team/old"), "{told}");
}

#[test]
fn a_queue_that_could_come_to_borrow_is_admitted_to() {
    let has_caveat = |main: Value| {
        let rows = with(base().imported(), &[main, queue("peer", 4, reclaims("Any"))]).verify();
        rows.iter().flat_map(|row| &row.verdict.caveats).any(|caveat| caveat.contains("borrowingLimit"))
    };
    assert!(has_caveat(main_with(4)));
    assert!(!has_caveat(limited("main", json!({"nominalQuota": 4, "borrowingLimit": 0}), json!({}))));
}
