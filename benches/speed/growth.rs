//! Ten times as much of each thing that a cluster or a mapping can have many of. Each comes with as many pods.

use crate::measure::{self, Table};
use crate::support::*;
use crate::{binary, setting};

type Input = (Vec<Value>, Option<String>);

fn pods(count: usize, queue: impl Fn(usize) -> String) -> Vec<Value> {
    (0..count).map(|index| pod("a", &format!("p{index}")).labelled("queue", &queue(index))).collect()
}

fn own_queue(index: usize) -> String {
    format!("queue-{index}")
}

/// A ClusterQueue with a flavor of its own, and the LocalQueue in front of it.
fn queues(count: usize, edit: impl Fn(usize, Value) -> Value) -> Vec<Value> {
    let make = |index| {
        let name = own_queue(index);
        let group = resource_group(&[&name], json!({"cpu": "0", "memory": "1Ti"}));
        let queue = edit(index, cluster_queue(&name).with("/spec/resourceGroups/0", group));
        [object("ResourceFlavor", "", &name), queue, local_queue("a", &name, &name)]
    };
    (0..count).flat_map(make).collect()
}

fn many_queues(count: usize) -> Input {
    ([kueue_basics(), queues(count, |_, queue| queue), pods(count, own_queue)].concat(), None)
}

fn missing_queues(count: usize) -> Input {
    ([kueue_basics(), pods(count, own_queue)].concat(), None)
}

fn misspelt_queue(count: usize) -> Input {
    let misspelt = vec![local_queue("a", "q", "queue-x")];
    ([kueue_basics(), queues(500, |_, queue| queue), misspelt, pods(count, |_| "q".into())].concat(), None)
}

fn many_rules(count: usize) -> Input {
    let rule = |index| format!("- {{match: {{labels: {{queue: {}}}}}, toQueue: q}}\n", own_queue(index));
    (missing_queues(count).0, Some((0..count).map(rule).collect()))
}

fn many_flavors(count: usize) -> Input {
    let names: Vec<String> = (0..count).map(own_queue).collect();
    let group =
        resource_group(&names.iter().map(String::as_str).collect::<Vec<_>>(), json!({"cpu": "1M", "memory": "1Pi"}));
    let flavors = names.iter().map(|name| object("ResourceFlavor", "", name)).collect();
    let queue = vec![cluster_queue("main").with("/spec/resourceGroups/0", group)];
    ([kueue_basics(), flavors, queue, pods(count, |_| "q".into())].concat(), None)
}

fn deep_cohorts(count: usize) -> Input {
    let cohort = |index| object("Cohort", "", &own_queue(index)).with("/spec/parentName", own_queue(index + 1));
    let joined = queues(count, |index, queue| queue.with("/spec/cohortName", own_queue(index)));
    ([kueue_basics(), (0..count).map(cohort).collect(), joined, pods(count, own_queue)].concat(), None)
}

fn volcano(count: usize, parent: fn(usize) -> String) -> Input {
    let queue = |index| {
        volcano_queue(&own_queue(index)).merged(json!({"spec": {"parent": parent(index), "reclaimable": true}}))
    };
    ([volcano_basics(), (0..count).map(queue).collect(), pods(count, own_queue)].concat(), None)
}

type Axis = (&'static str, &'static str, fn(usize) -> Input);

const CHECK: &str = "check --queuelabel queue";
const AXES: [Axis; 10] = [
    ("queues, check", CHECK, many_queues),
    ("queues, status", "status", many_queues),
    ("queues, suggest", "suggest --queues --queuelabel queue", missing_queues),
    ("pods behind one misspelt name, among 500 queues", CHECK, misspelt_queue),
    ("mapping rules", "check --mapping mapping.yaml", many_rules),
    ("flavors in a queue", CHECK, many_flavors),
    ("depth of cohorts", CHECK, deep_cohorts),
    ("Volcano's queues, check", CHECK, |count| volcano(count, |_| "root".into())),
    ("Volcano's queues, status", "status", |count| volcano(count, |_| "root".into())),
    ("depth of Volcano's queues", "status", |count| volcano(count, |index| own_queue(index + 1))),
];

pub fn run() {
    let most = setting("BENCH_PODS", 10_000);
    for (axis, args, make) in AXES {
        let mut table = Table::new(format!("growth: {axis}, {} and {most}", most / 10));
        for (name, count) in [("a tenth", most / 10), ("all", most)] {
            let (objects, mapping) = make(count);
            for _ in 0..setting("BENCH_RUNS", 3) {
                let command = measure::wrapped(&binary(), &format!("{args} -f cluster.json"));
                let command = command.file("cluster.json", json!(objects).to_string());
                table.add(
                    name,
                    measure::run_to_any_end(command.file("mapping.yaml", mapping.clone().unwrap_or_default())),
                );
            }
        }
        table.print();
    }
}
