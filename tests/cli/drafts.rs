//! Drafts fit the cluster: they follow the mapping, stay within the nodes, and hold back a patch that would do harm.

use std::collections::BTreeMap;

use crate::common::*;
use crate::support::farm::{self, MODEL, asking, family, idle, lone, machine, urgent};

const MAPPING: &str = "--mapping mapping.yaml";

fn run(args: &str, objects: &[Value]) -> Output {
    offline(args, objects).file("mapping.yaml", farm::mapping("")).run()
}

/// The namespaces of the mapping, and these.
fn cluster(parts: impl IntoIterator<Item = Vec<Value>>) -> Vec<Value> {
    ["a", "b", "c"].map(namespace).into_iter().chain(parts.into_iter().flatten()).collect()
}

fn queues(flags: &str, objects: &[Value]) -> Output {
    run(&format!("suggest --queues {MAPPING} {flags}"), objects).exits(0)
}

/// The cluster with its drafted queues applied.
fn queued(flags: &str, objects: &[Value]) -> Vec<Value> {
    [objects, &documents(&queues(flags, objects).stdout)].concat()
}

fn owners(objects: &[Value]) -> Output {
    run(&format!("suggest --owners {MAPPING}"), objects).exits(0)
}

fn check(objects: &[Value]) -> Output {
    run(&format!("check {MAPPING} -o json --allow UnusedRule"), objects)
}

fn patched(output: &Output) -> Vec<String> {
    documents(&output.stdout).iter().map(|patch| patch.name().to_owned()).collect()
}

/// The quota of all ClusterQueues together, by flavor and resource.
fn quotas(objects: &[Value]) -> BTreeMap<(&str, &str), i128> {
    let mut totals = BTreeMap::new();
    let groups = objects.iter().flat_map(|queue| queue["spec"]["resourceGroups"].items());
    for flavor in groups.flat_map(|group| group["flavors"].items()) {
        for quota in flavor["resources"].items() {
            *totals.entry((flavor["name"].text(), quota["name"].text())).or_default() += milli(&quota["nominalQuota"]);
        }
    }
    totals
}

fn gpus(objects: &[Value], flavor: &str) -> i128 {
    quotas(objects)[&(flavor, GPU)] / 1000
}

/// 21 of 24 H100s are busy, in two queues.
fn nearly_full() -> Vec<Value> {
    let nodes = (0..3).map(|at| machine(&format!("h100-{at}"), 8)).collect();
    let pods = [("a", 0, 8), ("a", 1, 8), ("b", 2, 5)];
    cluster([
        nodes,
        pods.map(|(team, at, gpus)| lone(team, &format!("p{at}"), &format!("h100-{at}"), &asking(gpus))).into(),
    ])
}

#[test]
fn quota_stays_within_the_nodes_unless_they_autoscale() {
    queues("", &nearly_full()).says("Cut to what the nodes have left");
    let within = queued("", &nearly_full());
    assert_eq!(gpus(&within, "h100"), 24);
    assert!(check(&within).exits(0).codes().is_empty());

    let beyond = queued("--autoscales h100", &nearly_full());
    assert_eq!(gpus(&beyond, "h100"), 27);
    assert!(check(&beyond).exits(0).codes().is_empty());
    assert_eq!(gpus(&queued("--autoscales general", &nearly_full()), "h100"), 24);
    run(&format!("suggest --queues {MAPPING} --autoscales h200"), &nearly_full()).exits(2).says("general, h100");
}

#[test]
fn what_others_use_or_are_promised_is_not_drafted_again() {
    let mut objects = nearly_full();
    objects.push(lone("kube-system", "monitor", "h100-2", &asking(2)));
    assert_eq!(gpus(&queued("", &objects), "h100"), 22);

    let flavor = object("ResourceFlavor", "", "h100").merged(json!({"spec": {"nodeLabels": {MODEL: "h100"}}}));
    let other =
        cluster_queue("other").with("/spec/resourceGroups", json!([resource_group(&["h100"], json!({GPU: "2"}))]));
    assert_eq!(gpus(&queued("", &[nearly_full(), vec![flavor, other]].concat()), "h100"), 24);
}

#[test]
fn volcanos_capability_stays_within_the_nodes_too() {
    let total = |objects: &[Value]| {
        let queues = objects.iter().filter(|object| object.kind() == "Queue");
        queues.map(|queue| milli(&queue["spec"]["capability"][GPU]) / 1000).sum::<i128>()
    };
    assert_eq!(total(&queued("--target volcano", &nearly_full())), 24);
    assert_eq!(total(&queued("--target volcano --autoscales all", &nearly_full())), 27);
    for (flags, warns) in [("", true), ("--autoscales all", false)] {
        let mut objects = queued(&format!("--target volcano {flags}"), &nearly_full());
        objects.last_mut().unwrap()["spec"]["capability"][GPU] = "1300".into();
        assert_eq!(check(&objects).codes().contains("QuotaBeyondNodes"), warns);
    }
}

#[test]
fn check_warns_of_quota_beyond_the_nodes_and_its_hint_holds_in_a_snapshot() {
    let queue = cluster_queue_with("main", json!({"cpu": "8", "memory": "8Gi", GPU: "1300"}));
    let objects = kueue_with([queue, pod("a", "p")]);
    offline(&format!("{CHECK} --strict"), &objects).run().exits(0);

    let measured = |name| node(name).with("/status/allocatable", json!({"cpu": "8", "memory": "8Gi", GPU: "1300"}));
    let objects =
        overlay(objects, [measured("h100"), measured("a100").merged(json!({"status": {"allocatable": {GPU: "32"}}}))]);
    let cluster = Cluster::holding(Api::Kueue, objects);
    let strict = format!("{CHECK} --strict");
    let output = cluster.read(&strict).exits(1).says("1300 nvidia.com/gpu where they hold 32");
    cluster.read(&format!("{strict} --allow QuotaBeyondNodes")).exits(0);
    paste(&cluster, &hinted(&output, "QuotaBeyondNodes")).exits(0);
    let snapshot = cluster.read("snapshot -n a").exits(0).stdout;
    Importer::new(&format!("{strict} -f snapshot.json")).file("snapshot.json", snapshot).run().exits(0);
}

#[test]
fn queues_and_patches_follow_the_mapping_and_its_skips() {
    let objects = cluster([
        vec![machine("plain-0", 0), idle("a", "legacy", 1, &asking(0))],
        family("Deployment", "a", "web", &["plain-0"], &asking(0)),
        family("Deployment", "b", "legacy", &["plain-0"], &asking(0)),
    ]);
    for target in ["kueue", "volcano"] {
        let flag = format!("--target {target}");
        let early = run(&format!("suggest --owners {MAPPING} {flag}"), &objects).exits(0).says("there is no");
        assert!(patched(&early).is_empty(), "{early}");

        let drafts = documents(&queues(&flag, &objects).stdout);
        assert!(drafts.iter().all(|draft| ["red", "general"].contains(&draft.name())), "{drafts:?}");
        let output = owners(&queued(&flag, &objects)).says("Left out, as the mapping says").says("queue-name: red");
        assert_eq!(patched(&output), ["web"]);
    }
    run(&format!("suggest {MAPPING}"), &objects).exits(2).says("--queues or --owners");

    let by_label = "--queuelabel app --queuemapping web=front";
    let drafts = documents(&run(&format!("suggest --queues {by_label}"), &objects).exits(0).stdout);
    let output = run(&format!("suggest --owners {by_label}"), &[objects, drafts].concat()).says("queue-name: front");
    assert_eq!(patched(&output), ["web"]);
}

#[test]
fn an_owner_that_is_partly_skipped_or_in_another_queue_gets_no_patch() {
    let web = family("StatefulSet", "a", "web", &["plain-0", "plain-0"], &asking(0));
    let objects = queued("", &cluster([vec![machine("plain-0", 0)], web.clone()]));
    assert_eq!(patched(&owners(&objects)), ["web"]);
    for (key, value, why) in [("app", "legacy", "leaves out"), (QUEUE_NAME, "other", "in queue other")] {
        let output = owners(&overlay(objects.clone(), [web[1].clone().labelled(key, value)])).says(why);
        assert!(patched(&output).is_empty(), "{output}");
    }
}

/// One queue, which has only a flavor with no nodeLabels.
fn catch_all(gpu_quota: &str, nodes: Vec<Value>) -> Vec<Value> {
    let group = resource_group(&["general"], json!({"cpu": "8", "memory": "32Gi", GPU: gpu_quota}));
    let queues = vec![
        object("ResourceFlavor", "", "general"),
        cluster_queue("red").with("/spec/resourceGroups", json!([group])),
        local_queue("a", "red", "red"),
    ];
    cluster([nodes, queues, vec![lone("a", "p", "a100-0", &asking(1)), namespace("kueue-system")]])
}

#[test]
fn a_gpu_is_not_charged_to_a_catch_all_in_silence() {
    let (one_model, two_models) = (vec![machine("a100-0", 4)], vec![machine("a100-0", 4), machine("h100-0", 8)]);
    assert!(!check(&catch_all("4", one_model.clone())).codes().contains("CatchAllFlavor"));
    check(&catch_all("0", one_model)).reports("CatchAllFlavor").reports("OverQuota").never_says("raise the quota");

    let cluster = Cluster::holding(Api::Kueue, catch_all("4", two_models));
    let with_mapping = |args: &str| {
        cluster.importer(&format!("{args} {MAPPING} -n a -o json")).file("mapping.yaml", farm::mapping("")).run()
    };
    with_mapping("check --strict").exits(1).reports("CatchAllFlavor").says(&format!("{MODEL}: a100"));
    with_mapping("import --yes").exits(0);
    cluster.read(&format!("{VERIFY} --strict")).exits(1).reports("CatchAllFlavor").says("importer undo -n a");

    // As the hint says.
    cluster.create(object("ResourceFlavor", "", "a100").merged(json!({"spec": {"nodeLabels": {MODEL: "a100"}}})));
    let group = resource_group(&["general", "a100"], json!({"cpu": "8", "memory": "32Gi", GPU: "4"}));
    cluster.patch(&cluster_queue("red"), json!({"spec": {"resourceGroups": [group]}}));
    cluster.run(UNDO).exits(0);
    with_mapping("import --yes").exits(0);
    cluster.read(&format!("{VERIFY} --strict")).exits(0);
}

#[test]
fn work_with_no_gpu_is_never_given_a_gpus_flavor() {
    let objects = cluster([
        vec![machine("a100-0", 4), machine("plain-0", 0), lone("a", "train", "a100-0", &asking(2))],
        family("Deployment", "a", "web", &["plain-0"], &asking(0)),
    ]);
    let drafted = queued("", &objects);
    assert!(quotas(&drafted).keys().all(|&(flavor, resource)| (flavor == "a100") == (resource == GPU)));
    let flavor = drafted.iter().find(|object| object.name() == "a100").unwrap();
    assert_eq!(flavor["spec"]["nodeTaints"], machine("a100-0", 4)["spec"]["taints"]);
    assert_eq!(patched(&owners(&drafted)), ["web"]);

    // As an earlier release drafted it: one group, and no taints.
    let group = resource_group(&["general", "a100"], json!({"cpu": "4", "memory": "8Gi", GPU: "2"}));
    let queue = cluster_queue("red").with("/spec/resourceGroups", json!([group]));
    let older = [drafted.clone(), vec![queue.clone(), flavor.clone().with("/spec/nodeTaints", json!([]))]].concat();
    let output = owners(&older).says("could be given flavor a100");
    assert!(patched(&output).is_empty(), "{output}");
    assert_eq!(patched(&owners(&[drafted, vec![queue]].concat())), ["web"]);
}

#[test]
fn a_selector_by_another_label_still_chooses_the_flavor() {
    let on = |pool: &str| asking(1).with("/nodeSelector/pool", pool);
    let objects = cluster([
        vec![machine("a100-0", 4), machine("h100-0", 8)],
        family("Deployment", "a", "small", &["a100-0"], &on("a100")),
        family("Deployment", "a", "large", &["h100-0"], &on("h100")),
    ]);
    assert_eq!(patched(&owners(&queued("", &objects))), ["large", "small"]);
}

#[test]
fn idle_cron_jobs_and_surges_are_allowed_for_also_from_a_snapshot() {
    let objects = cluster([
        vec![machine("h100-0", 8), idle("b", "nightly", 2, &asking(2)), namespace("kueue-system")],
        family("Deployment", "a", "web", &["h100-0"], &asking(2)),
    ]);
    let drafted = queued("--headroom 0", &objects);
    assert_eq!(gpus(&drafted, "h100"), 2 + 2 + 4);
    assert_eq!(patched(&owners(&drafted)), ["web", "nightly"]);

    let cluster = Cluster::holding(Api::Kueue, objects);
    let live = cluster
        .importer(&format!("suggest --queues --headroom 0 {MAPPING}"))
        .file("mapping.yaml", farm::mapping(""))
        .run()
        .exits(0);
    let snapshot = cluster.read("snapshot -A").exits(0).json();
    assert_eq!(queues("--headroom 0", snapshot["items"].items()).stdout, live.stdout);
    assert_eq!(gpus(&documents(&live.stdout), "h100"), 8);
}

#[test]
fn a_cron_job_whose_next_job_would_wait_gets_no_patch() {
    let objects = queued("", &cluster([vec![machine("h100-0", 8), lone("a", "p", "h100-0", &asking(1))]]));
    let output = owners(
        &[
            objects,
            vec![idle("a", "nightly", 1, &asking(4).with("/containers/0", container("main", json!({GPU: "4"}))))],
        ]
        .concat(),
    )
    .says("3 nvidia.com/gpu short");
    assert!(patched(&output).is_empty(), "{output}");
}

#[test]
fn the_last_spare_gpus_are_shared_so_that_each_team_can_roll() {
    let objects = cluster([
        vec![machine("h100-0", 6)],
        family("Deployment", "a", "one", &["h100-0"], &asking(2)),
        family("Deployment", "b", "two", &["h100-0"], &asking(2)),
    ]);
    let drafted = queued("", &objects);
    assert_eq!(gpus(&drafted, "h100"), 6);
    assert_eq!(patched(&owners(&drafted)), ["one", "two"]);
    assert!(!check(&drafted).exits(0).codes().contains("Preemptible"));
}

#[test]
fn a_patch_for_which_the_scheduler_would_preempt_is_held_back() {
    let base = |spec: Value| {
        cluster([
            vec![machine("a100-0", 4), namespace("d"), lone("d", "notebook", "a100-0", &asking(2))],
            family("Deployment", "a", "serve", &["a100-0"], &spec),
        ])
    };
    // The queue has room. The nodes have none, until they grow.
    let objects = queued("--autoscales all", &base(urgent(asking(2))));
    let output = owners(&objects)
        .says("HELD BACK, for Deployment a/serve")
        .says("kube-scheduler could PREEMPT")
        .says("d/notebook");
    assert!(patched(&output).is_empty(), "{output}");

    let serve = objects.iter().find(|object| object.name() == "serve").unwrap();
    for harmless in [
        overlay(objects.clone(), [machine("a100-1", 4)]),
        overlay(objects.clone(), [serve.clone().with("/spec/strategy/type", "Recreate")]),
        overlay(objects.clone(), base(asking(2))),
        overlay(objects.clone(), base(urgent(asking(2)).with("/preemptionPolicy", "Never"))),
    ] {
        assert_eq!(patched(&owners(&harmless).never_says("PREEMPT")), ["serve"]);
    }
    let cordoned = machine("a100-1", 4).with("/spec/unschedulable", true);
    owners(&overlay(objects, [cordoned])).says("PREEMPT");
}

#[test]
fn before_the_import_a_full_flavor_would_seem_free_so_the_patch_waits() {
    let objects = cluster([
        vec![machine("a100-0", 4), machine("h100-0", 8), lone("a", "train", "a100-0", &asking(4))],
        family("Deployment", "a", "any-model", &["h100-0"], &asking(1)),
    ]);
    queues("", &objects).never_says("Not decided");
    assert!(patched(&owners(&queued("", &objects)).says("Import, and draft again")).is_empty());
}

#[test]
fn a_surge_is_allowed_for_on_another_model_if_its_own_is_full() {
    let nodes = vec![machine("a100-0", 2), machine("h100-0", 8)];
    let objects = cluster([nodes, family("Deployment", "a", "any-model", &["a100-0"], &asking(2))]);
    queues("", &objects).never_says("Not decided");
    // Once it has moved, it can roll there too.
    assert_eq!(["a100", "h100"].map(|flavor| gpus(&queued("", &objects), flavor)), [2, 4]);
}

fn only_on(model: &str, gpus: u32) -> Value {
    asking(gpus).merged(json!({"nodeSelector": {MODEL: model}}))
}

/// Two pods on the H100s that could run on any model, and an idle CronJob that needs two of so many A100s.
fn roaming(a100s: u32, spec: &Value, node: &str) -> Vec<Value> {
    cluster([
        vec![machine("a100-0", a100s), machine("h100-0", 8), idle("a", "nightly", 1, &only_on("a100", 2))],
        family("Deployment", "a", "any-model", &[node, node], spec),
    ])
}

#[test]
fn a_pod_that_changes_its_model_leaves_the_quota_of_an_idle_cron_job() {
    let objects = roaming(4, &asking(1), "h100-0");
    queues("", &objects)
        .says("may change their model in a rollout: 2 nvidia.com/gpu on a100")
        .never_says("Not decided");
    let drafted = queued("", &objects);
    assert_eq!(patched(&owners(&drafted)), ["any-model", "nightly"]);
    // The same queues, after both pods have moved.
    assert!(patched(&owners(&overlay(drafted, roaming(4, &asking(1), "a100-0")))).contains(&"nightly".into()));

    assert_eq!(gpus(&queued("", &roaming(4, &only_on("h100", 1), "h100-0")), "a100"), 2);
}

#[test]
fn where_the_nodes_cannot_hold_both_the_draft_names_both() {
    let (objects, why) = (roaming(3, &asking(1), "h100-0"), "Deployment a/any-model could move to flavor a100");
    queues("", &objects).says(&format!("Not decided, for CronJob a/nightly (0 pods): {why}"));
    let drafted = queued("", &objects);
    assert_eq!(gpus(&drafted, "a100"), 3);
    assert_eq!(patched(&owners(&drafted).says(why)), ["any-model"]);

    // As the hint says.
    queues("", &roaming(3, &only_on("h100", 1), "h100-0")).never_says("Not decided");
    queues("--autoscales a100", &objects).never_says("Not decided");
}

#[test]
fn pods_that_move_borrow_only_what_leaves_room_for_the_other_queue() {
    let with_blue =
        |a100s| [roaming(a100s, &asking(1), "h100-0"), vec![idle("b", "weekly", 1, &only_on("a100", 2))]].concat();
    queues("", &with_blue(4)).says("cohort").never_says("Not decided");

    let larger = [roaming(5, &asking(2), "h100-0"), vec![idle("b", "weekly", 1, &only_on("a100", 2))]].concat();
    queues("", &larger).never_says("cohort").never_says("for CronJob b/weekly");
    // Red borrows for its own Job, and a pod that moves could keep that.
    queues("", &with_blue(3)).says("for CronJob b/weekly (0 pods): Deployment a/any-model could move");
}

#[test]
fn a_stateful_set_is_not_restarted_while_a_pod_that_moves_could_take_its_place() {
    let objects = cluster([
        vec![machine("a100-0", 2), machine("h100-0", 8)],
        family("StatefulSet", "a", "store", &["a100-0"], &only_on("a100", 2)),
        family("Deployment", "a", "any-model", &["h100-0"], &asking(1)),
    ]);
    let output = owners(&queued("", &objects)).says("if they roll at the same time");
    assert!(!patched(&output).contains(&"store".into()), "{output}");
}

#[test]
fn before_the_import_pods_that_move_do_not_take_the_quota_of_those_that_run() {
    let objects = cluster([
        vec![machine("a100-0", 4), machine("h100-0", 8), lone("a", "train", "a100-0", &asking(2))],
        family("Deployment", "a", "any-model", &["h100-0", "h100-0"], &asking(1)),
    ]);
    assert!(patched(&owners(&queued("", &objects)).says("could take their quota on flavor a100")).is_empty());
}

#[test]
fn quota_on_a_cohort_counts_against_the_nodes() {
    let flavor = object("ResourceFlavor", "", "h100").merged(json!({"spec": {"nodeLabels": {MODEL: "h100"}}}));
    let cohort = |gpus: &str| {
        object("Cohort", "", "all").with("/spec/resourceGroups", json!([resource_group(&["h100"], json!({GPU: gpus}))]))
    };
    let drafted = queued("", &[nearly_full(), vec![flavor, cohort("2")]].concat());
    assert_eq!(gpus(&drafted, "h100"), 24);
    assert!(!check(&drafted).codes().contains("QuotaBeyondNodes"));
    check(&overlay(drafted, [cohort("3")]))
        .says("ClusterQueues and Cohorts")
        .says("25 nvidia.com/gpu where they hold 24");
}

#[test]
fn two_rollouts_do_not_count_on_the_same_room() {
    let objects = cluster([
        vec![machine("h100-0", 8), lone("a", "notebook", "h100-0", &asking(2))],
        family("Deployment", "a", "batch", &["h100-0"], &asking(2)),
        family("Deployment", "b", "serve", &["h100-0"], &urgent(asking(2))),
    ]);
    assert_eq!(patched(&owners(&queued("", &objects)).says("while other pods are being placed")), ["batch"]);
}

#[test]
fn on_drawn_clusters_the_drafts_pass_a_strict_check_and_fit_the_nodes() {
    for seed in 0..25 {
        let objects =
            queued("", &[farm::draw(seed, ""), vec![priority_class("PriorityClass", "urgent", farm::URGENT)]].concat());
        let allowed = "ReplacementsEscape,SplitsGang,UnusedRule";
        run(&format!("check {MAPPING} --strict --allow {allowed}"), &objects).exits(0);
        for ((flavor, resource), quota) in quotas(&objects) {
            let nodes = objects
                .iter()
                .filter(|node| node.kind() == "Node" && (flavor == "general" || node.label(MODEL) == Some(flavor)));
            let held: i128 = nodes.map(|node| milli(&node["status"]["allocatable"][resource])).sum();
            assert!(quota <= held, "seed {seed}: {quota} of {held} {resource} on {flavor}");
        }
        for patch in documents(&owners(&objects).never_says("could be given flavor").stdout) {
            let queue = if patch.namespace() == "a" { "red" } else { "blue" };
            assert!(patch.name() != "legacy" && patch.to_string().contains(queue), "seed {seed}: {patch}");
        }
    }
}
