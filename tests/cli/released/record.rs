//! Records what this build offers and stores, as the folder of a new release.

use std::fs;
use std::path::Path;

use super::{FOLDER, PLANNED, STORIES, Story, group, objects_in, planned_cluster, surface, whole_job};
use crate::common::*;

/// A JSON array with an item on each line.
fn write_lines(path: &Path, items: &[Value]) {
    let lines: Vec<String> = items.iter().map(Value::to_string).collect();
    fs::write(path, format!("[\n{}\n]\n", lines.join(",\n"))).unwrap();
}

/// One scene for each write of `command`, with the run killed right after it, and one of the finished run.
fn scenes(story: &Story, cluster: &Cluster, command: &str) -> Vec<Value> {
    let mut scenes = Vec::new();
    for writes in 1.. {
        let namespace = format!("{command}-{writes}");
        cluster.add_team(&namespace);
        cluster.create_all((story.work)(&namespace));
        let before = objects_in(cluster, &namespace);
        let mut line = format!("{} -n {namespace}", story.import());
        if command == "undo" {
            cluster.run(&line).exits(0);
            line = format!("{} -n {namespace}", story.undo());
        }
        let finished = Proxy::new(cluster).run_until_write(&line, writes).map(|output| output.exits(0)).is_some();
        let before: Vec<_> =
            before.into_iter().map(|o| o.merged(json!({"metadata": {"managedFields": null}}))).collect();
        let left = objects_in(cluster, &namespace);
        scenes.push(json!({"namespace": namespace, "finished": finished, "before": before, "left": left}));
        if finished {
            break;
        }
    }
    scenes
}

fn record_files(folder: &Path) {
    let cluster = planned_cluster();
    let singles = [
        pod("a", "plain").requesting(json!({"cpu": "1500m", "example.com/nic": "1", GPU: "1"})),
        pod("a", "urgent").labelled(PRIORITY_CLASS, "urgent").on_node("a100"),
        pod("a", "unready").with("/status/conditions", json!([condition("Ready", "False", "Starting")])),
        pod("a", "earlier").labelled("first", "true"),
    ];
    cluster.create_all([singles.to_vec(), group("a"), whole_job("a")].concat());
    cluster.run(&format!("{IMPORT} -l first")).exits(0);
    fs::write(folder.join("plan.json"), cluster.run(&format!("check {PLANNED}")).exits(0).stdout).unwrap();
    fs::write(folder.join("snapshot.json"), cluster.run("snapshot -A").exits(0).stdout).unwrap();
    write_lines(&folder.join("planned.json"), &objects_in(&cluster, "a"));
}

#[test]
#[ignore = "needs PIN_RELEASE, and writes into the repository"]
fn this_build_is_recorded_as_a_release() {
    let folder = repo(FOLDER).join(std::env::var("PIN_RELEASE").expect("PIN_RELEASE names the release"));
    assert!(!folder.exists(), "a release is recorded once");
    fs::create_dir_all(&folder).unwrap();
    for story in &STORIES {
        let cluster = story.cluster();
        let _kueue = story.under_controller.then(|| StandIn::start(&cluster));
        let all = [scenes(story, &cluster, "import"), scenes(story, &cluster, "undo")].concat();
        write_lines(&folder.join(format!("{}.json", story.name)), &all);
    }
    record_files(&folder);
    let facts: Vec<Value> = surface::observe().into_iter().map(Value::from).collect();
    write_lines(&folder.join("surface.json"), &facts);
}
