//! `suggest --from volcano`.

use crate::common::*;
use crate::from_volcano::{install_volcano, tied, volcano};

const QUEUES: &str = "suggest -A --queues --from volcano";

pub fn example() -> Vec<Value> {
    documents(&std::fs::read_to_string(repo("examples/volcano.yaml")).unwrap())
}

/// Adds Volcano and the example's objects to a cluster that has Kueue's API. Gives the pods.
pub fn add_example(cluster: &Cluster) -> Vec<Value> {
    install_volcano(cluster);
    cluster.create_all(["vision", "speech", "volcano-system"].map(namespace));
    cluster.create_all(example()).into_iter().filter(|object| object.kind() == "Pod").collect()
}

/// Applies the drafted queues, and imports by the drafted mapping.
pub fn follow_drafts(cluster: &Cluster, settle: impl Fn()) -> Output {
    let scope = "-n vision -n speech";
    let mapping = cluster.run(&format!("suggest {scope} --from volcano")).exits(0).stdout;
    let with_mapping =
        |args: String| cluster.importer(&format!("{args} --mapping m.yaml")).file("m.yaml", &mapping).run();
    let queues = with_mapping(format!("suggest {scope} --queues --from volcano")).exits(0).stdout;
    cluster.kubectl("apply -f -").stdin(queues).run().exits(0);
    settle();
    with_mapping("import --yes --strict --allow MemberLossEvicts -o json".into()).exits(0).counts("imported", 5)
}

fn drafted(output: &Output, kind: &str, name: &str) -> Value {
    let found = documents(&output.stdout).into_iter().find(|object| object.kind() == kind && object.name() == name);
    found.unwrap_or_else(|| panic!("no {kind} {name} in {output}"))
}

/// The nominal quota, the borrowing limit and the lending limit, each summed over the flavors, in whole units.
fn limits(object: &Value, resource: &str) -> [Option<i128>; 3] {
    let flavors = object["spec"]["resourceGroups"].items().iter().flat_map(|group| group["flavors"].items());
    let quotas = flavors.flat_map(|flavor| flavor["resources"].items()).filter(|quota| quota["name"] == resource);
    let total = |field: &str| quotas.clone().map(|quota| Some(milli(quota.get(field)?) / 1000)).sum();
    ["nominalQuota", "borrowingLimit", "lendingLimit"].map(total)
}

/// One node with 60 cpu, under the proportion plugin.
fn flat(queues: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let room = json!({"cpu": "60", "memory": "600Gi", "pods": "110"});
    let pod = tied("a", "p", "g").requesting(json!({"cpu": "12"}));
    let base = vec![node("h100").with("/status/allocatable", room), pod_group("a", "g", "batch", "Running"), pod];
    overlay([base, volcano("allocate")].concat(), queues)
}

fn queue(name: &str, spec: Value) -> Value {
    volcano_queue(name).merged(json!({"spec": spec}))
}

#[test]
fn the_tree_and_its_bounds_carry_over() {
    let draft = offline(QUEUES, &example()).run().exits(0).says("No equivalent: priority: 5");
    let [vision, speech, rest] =
        ["vision", "speech", "default-queue"].map(|name| drafted(&draft, "ClusterQueue", name));
    let [research, top] = ["research", "volcano"].map(|name| drafted(&draft, "Cohort", name));
    assert_eq!(
        [&vision, &speech, &rest].map(|queue| &queue["spec"]["cohortName"]),
        ["research", "research", "volcano"]
    );
    assert_eq!(research["spec"]["parentName"], "volcano");
    assert_eq!(vision["spec"]["fairSharing"]["weight"], "2");
    assert_eq!(limits(&vision, GPU), [Some(8), Some(4), Some(4)]);
    assert_eq!(limits(&vision, "cpu"), [Some(48), Some(48), None]);
    // It deserves 2, and runs 3.
    assert_eq!(limits(&speech, GPU), [Some(3), None, None]);
    assert_eq!(limits(&research, GPU), [Some(1), Some(2), None]);
    assert_eq!(limits(&top, GPU), [Some(4), None, None]);
    draft.says("Raised above its share, so that what runs does not borrow: nvidia.com/gpu from 2 to 3");
}

#[test]
fn weights_divide_the_nodes_and_what_runs_comes_first() {
    let cpu = |queues: Vec<Value>, flags: &str, says: &str| {
        let draft = offline(&format!("{QUEUES} {flags}"), &flat(queues)).run().exits(0).says(says);
        ["batch", "idle"].map(|name| limits(&drafted(&draft, "ClusterQueue", name), "cpu")[0].unwrap())
    };
    let idle = |spec| queue("idle", spec);
    assert_eq!(cpu(vec![idle(json!({"weight": 2}))], "", "fairSharing"), [20, 40]);
    assert_eq!(cpu(vec![idle(json!({"weight": 9}))], "", "cpu from 54 to 48"), [12, 48]);
    assert_eq!(cpu(vec![idle(json!({"capability": {"cpu": "10"}}))], "", "capability: 10 cpu"), [30, 10]);
    let greedy = || idle(json!({"deserved": {"cpu": "100"}}));
    assert_eq!(cpu(vec![greedy()], "", "pass --autoscales"), [12, 48]);
    assert_eq!(cpu(vec![greedy()], "--autoscales all", "ignores its deserved"), [15, 100]);
    let small = queue("batch", json!({"capability": {"cpu": "5"}}));
    assert_eq!(cpu(vec![small, idle(json!({}))], "", "above its capability, so that what runs fits"), [12, 30]);
}

#[test]
fn odd_trees_and_edited_mappings_still_give_queues_that_take_the_pods() {
    let under = |name, parent: &str| queue(name, json!({"parent": parent}));
    for (queues, rules, heir) in [
        (vec![under("child", "batch")], "- toQueueFromPodGroup: true", "batch"),
        (vec![under("batch", "other"), under("other", "batch")], "- toQueueFromPodGroup: true", "batch"),
        (vec![under("batch", "absent")], "- toQueueFromPodGroup: true", "batch"),
        (vec![queue("batch", json!({"capability": {"pods": "3"}}))], "- toQueue: renamed", "renamed"),
        (vec![under("other", "root")], "- toQueue: other", "other"),
    ] {
        let objects = flat(queues);
        let draft = offline(&format!("{QUEUES} --mapping m.yaml"), &objects).file("m.yaml", rules).run().exits(0);
        let check =
            offline("check -A --strict --mapping m.yaml -o json", &[objects, documents(&draft.stdout)].concat());
        assert_eq!(check.file("m.yaml", rules).run().exits(0).pod("p")["clusterQueue"], heir);
    }
    offline(QUEUES, &kueue_with([pod("a", "p")])).run().exits(2).says("found no queue of Volcano's");
}

#[test]
fn the_drafts_are_the_same_from_a_snapshot_and_can_be_followed() {
    let cluster = Cluster::private(Api::Kueue, &[]);
    let pods = add_example(&cluster);
    let snapshot = cluster.read("snapshot -A").exits(0).stdout;
    for args in [QUEUES, "suggest -A --from volcano"] {
        let from_file = Importer::new(&format!("{args} -f -")).stdin(&snapshot).run().exits(0);
        assert_eq!(from_file.stdout, cluster.read(args).exits(0).stdout);
    }
    let import = follow_drafts(&cluster, || ());
    assert_eq!(
        ["train-master-0", "etl"].map(|name| import.pod(name)["localQueue"].clone()),
        ["vision", "default-queue"]
    );
    cluster.assert_imported(&pods);
    assert_eq!(cluster.workloads().len(), 3);
    cluster.read("verify -A --strict").exits(0);
    assert_eq!(documents(&cluster.read(QUEUES).exits(0).stdout).len(), 0);
}
