//! What `check` and `verify` foretell of preemption, against what Kueue's real scheduler then does, on random queue trees.
//!
//! `PREEMPTION_SEEDS` chooses the trees, as in `0..200`. They are independent, so all are played in one cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::common::*;
use crate::support::controllers::{Kueue, submitted};

const FLAVORS: [&str; 2] = ["h100", "a100"];
const NAMED: &str = "WouldBePreempted";
const ALLOW: &str = "--allow Preemptible --allow WouldBePreempted --allow WouldPreemptOthers";

fn seeds() -> Range<u64> {
    let text = std::env::var("PREEMPTION_SEEDS").unwrap_or("0..40".into());
    let (from, to) = text.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Limits are only valid under a parent.
fn quotas(random: &mut Rng, most: u32, has_parent: bool) -> Value {
    let mut flavor = |name: &str| {
        let resources =
            [("cpu", random.u32(most..=most * 3)), (GPU, random.u32(..=most))].map(|(resource, nominal)| {
                let lending = (has_parent && random.u8(..5) == 0).then(|| random.u32(..=nominal));
                let borrowing = (has_parent && random.u8(..5) == 0).then(|| random.u32(..4));
                json!({"name": resource, "nominalQuota": nominal})
                    .merged(json!({"lendingLimit": lending, "borrowingLimit": borrowing}))
            });
        json!({"name": name, "resources": resources})
    };
    json!([{"coveredResources": ["cpu", GPU], "flavors": FLAVORS.map(&mut flavor)}])
}

fn policies(random: &mut Rng) -> Value {
    let within = pick(random, &["Never", "Never", "Never", "LowerPriority", "LowerOrNewerEqualPriority"]);
    let reclaim = pick(random, &["Never", "LowerPriority", "Any", "Any"]);
    let borrowing = (reclaim != "Never" && random.u8(..3) == 0)
        .then(|| json!({"policy": "LowerPriority", "maxPriorityThreshold": pick(random, &[None, Some(0), Some(1)])}));
    json!({"withinClusterQueue": within, "reclaimWithinCohort": reclaim, "borrowWithinCohort": borrowing})
}

fn work(random: &mut Rng, name: &str, priorities: Range<u8>) -> Value {
    let requests = json!({"cpu": random.u32(1..=3), GPU: pick(random, &[0, 1, 1, 2, 2, 3, 4])});
    pod("a", name).requesting(requests).labelled(PRIORITY_CLASS, &format!("p{}", random.u8(priorities)))
}

#[derive(Default)]
struct Trees {
    queues: Vec<Value>,
    /// The LocalQueues that hold the waiting pods back until the import is over.
    gates: Vec<Value>,
    running: Vec<Value>,
    waiting: Vec<Value>,
}

impl Trees {
    fn add(&mut self, seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let sharing = |random: &mut Rng| json!({"weight": pick(random, &["1", "1", "2", "500m", "0"])});
        let cohorts = random.usize(1..=3);
        for index in 0..cohorts {
            let parent = (index > 0).then(|| format!("s{seed}-c{}", random.usize(..index)));
            let own = (random.u8(..3) == 0).then(|| quotas(random, 3, parent.is_some()));
            let spec = json!({"parentName": parent, "resourceGroups": own, "fairSharing": sharing(random)});
            self.queues.push(object("Cohort", "", &format!("s{seed}-c{index}")).merged(json!({"spec": spec})));
        }
        for index in 0..random.usize(2..=4) {
            let name = format!("s{seed}-q{index}");
            let spec = json!({
                "cohortName": format!("s{seed}-c{}", random.usize(..cohorts)), "resourceGroups": quotas(random, 5, true),
                "preemption": policies(random), "fairSharing": sharing(random),
                "queueingStrategy": pick(random, &["BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"]),
                "flavorFungibility": {"whenCanPreempt": pick(random, &["TryNextFlavor", "TryNextFlavor", "Preempt"])},
            });
            let mut queue = cluster_queue(&name).merged(json!({"spec": spec}));
            if queue["spec"]["flavorFungibility"]["whenCanPreempt"] == "Preempt" && Kueue::api() == Api::Kueue {
                queue["spec"]["flavorFungibility"]["whenCanPreempt"] = "MayStopSearch".into();
            }
            let gate = format!("{name}-gate");
            self.queues.extend([queue, local_queue("a", &name, &name)]);
            self.gates.push(local_queue("a", &gate, &name).with("/spec/stopPolicy", "Hold"));
            for index in 0..random.usize(..=4) {
                let started = format!("2026-01-01T00:{:02}:00Z", random.u8(..60));
                let pod = work(random, &format!("{name}-runs{index}"), 0..3).with("/status/startTime", started);
                self.running.push(pod.labelled("queue", &name).on_node(pick(random, &["h100", "h100", "a100"])));
            }
            for index in 0..random.usize(..=2) {
                let selector = pick(random, &[None, Some("h100"), Some("h100")]).map(|model| json!({"gpu": model}));
                let pod = submitted(work(random, &format!("{name}-waits{index}"), 0..4)).labelled(QUEUE_NAME, &gate);
                self.waiting.push(
                    pod.merged(json!({"metadata": {"labels": {"queue": null}}, "spec": {"nodeSelector": selector}})),
                );
            }
        }
    }
}

/// The codes of each pod that runs, allowed or not.
fn codes(output: &Output) -> BTreeMap<String, BTreeSet<String>> {
    let of_pod = |pod: &Value| {
        let all = pod["warnings"].items().iter().chain(pod["allowed"].items()).chain([&pod["code"]]);
        (pod["name"].text().to_owned(), all.filter_map(Value::as_str).map(String::from).collect())
    };
    output.json()["pods"].items().iter().filter(|pod| pod["name"].text().contains("-runs")).map(of_pod).collect()
}

/// Plays the kubelet for the pods that Kueue deletes, until no Workload has changed for a while.
fn settle(cluster: &Cluster, kueue: &Kueue) {
    let (mut last, mut since) = (Vec::new(), Instant::now());
    within(LONG_PATIENCE, "Kueue to come to rest", || {
        for pod in cluster.list("Pod", "a").iter().filter(|pod| pod.is_deleted() && pod["status"]["phase"] == "Running")
        {
            cluster.set_status(pod, json!({"phase": "Failed"}));
        }
        let state =
            |workload: &Value| (workload.name().to_owned(), workload.is("QuotaReserved"), workload.is("Evicted"));
        let now = Vec::from_iter(cluster.list("Workload", "a").iter().map(state));
        if now != last {
            kueue.catch_up();
            (last, since) = (now, Instant::now());
        }
        std::thread::sleep(Duration::from_secs(1));
        since.elapsed() > Duration::from_secs(8)
    });
}

fn play(settings: Value) {
    let (cluster, mut trees) = (Kueue::cluster(), Trees::default());
    seeds().for_each(|seed| trees.add(seed));
    cluster.create_all((0..4).map(|value| priority_class("WorkloadPriorityClass", &format!("p{value}"), value)));
    cluster.create_many(trees.queues.iter().chain(&trees.gates).chain(&trees.running).cloned());
    let kueue = Kueue::start_exempted(&cluster, settings);
    cluster.create_many(trees.waiting.iter().cloned());
    within(LONG_PATIENCE, "the work to wait", || cluster.list("Workload", "a").len() == trees.waiting.len());

    // Whatever `--strict` says, every pod is then imported, so that there is something to preempt.
    let run = |command: &str| {
        let command = format!("{command} -n a -o json --kueue-version {}", Kueue::version());
        cluster.importer(&command).spawn().wait_up_to(LONG_PATIENCE)
    };
    let strict = codes(&run("check --queuelabel queue --strict"));
    let checked = codes(&run(&format!("check --queuelabel queue {ALLOW}")));
    run(&format!("import --queuelabel queue --yes {ALLOW}")).exits(0).counts("imported", trees.running.len());
    let verified = codes(&run("verify --strict"));
    for gate in &trees.gates {
        cluster.patch(gate, json!({"spec": {"stopPolicy": "None"}}));
    }
    settle(&cluster, &kueue);

    let pods = cluster.list("Pod", "a");
    let alive: BTreeSet<&str> = pods.iter().filter(|pod| !pod.is_deleted()).map(Object::name).collect();
    let lost: BTreeSet<&str> = trees.running.iter().map(Object::name).filter(|name| !alive.contains(name)).collect();
    let struck: BTreeSet<_> = lost.iter().map(|name| name.split('-').next()).collect();
    println!(
        "{} trees, {} pods, {} waiting; {} preempted, in {} trees",
        seeds().count(),
        trees.running.len(),
        trees.waiting.len(),
        lost.len(),
        struck.len()
    );
    assert!(struck.len() * 10 >= seeds().count(), "too few trees preempt to show anything");
    let mut missed = Vec::new();
    for (command, told, all) in [("check", &strict, &checked), ("verify", &verified, &verified)] {
        // Being over quota harms no pod, so that warning must not be what saves one.
        let passed = told.iter().filter(|(_, codes)| codes.iter().all(|code| code == "OverQuota"));
        let passed: BTreeSet<&str> = passed.map(|(name, _)| name.as_str()).collect();
        let named: BTreeSet<&str> =
            all.iter().filter(|(_, codes)| codes.contains(NAMED)).map(|(name, _)| &**name).collect();
        let hits = named.intersection(&lost).count();
        println!("{command}: {} passed, {} named, of which {hits} were preempted", passed.len(), named.len());
        assert!(passed.len() * 10 >= told.len(), "{command} passes too few pods to show anything");
        assert_eq!(Vec::from_iter(passed.intersection(&lost)), Vec::<&&str>::new(), "{command} passed these");
        missed.extend(lost.difference(&named).map(|name| format!("{command}: {name}")));
    }
    // The order in which Kueue gets to the queues is a race, of which not every outcome is played.
    println!("warned of, but not named: {missed:?}");
    assert!(missed.len() * 5 <= lost.len(), "over a tenth of the preempted pods were not named");
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn no_pod_that_passed_is_preempted_by_what_was_waiting() {
    play(json!({}));
}

#[test]
#[ignore = "needs KUEUE_CONTROLLER and KUEUE_VERSION"]
fn nor_under_fair_sharing() {
    let strategies = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"];
    let enable = (Kueue::api() == Api::KueueV1beta1).then_some(true);
    play(json!({"fairSharing": {"enable": enable, "preemptionStrategies": strategies}}));
}
