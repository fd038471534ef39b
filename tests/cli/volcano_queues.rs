//! `status`, `queue open` and `queue close` for Volcano.

use crate::common::*;
use crate::support::stand_in::Reconciler;

/// Does what Volcano's queue controller does with a Command.
fn obey_commands(client: &Client) {
    for command in client.list("Command", "") {
        client.delete(&command);
        let queue = client.get("Queue", "", command["target"]["name"].text());
        let busy = client.list("PodGroup", "").iter().any(|group| group["spec"]["queue"] == queue.name());
        let state = match command["action"].text() {
            "OpenQueue" => "Open",
            "CloseQueue" if busy => "Closing",
            "CloseQueue" => "Closed",
            other => panic!("unknown action {other}"),
        };
        client.set_status(&queue, json!({"state": state}));
    }
}

fn state(cluster: &Cluster) -> Value {
    cluster.get("Queue", "", "q")["status"]["state"].take()
}

#[test]
fn status_counts_pod_groups_themselves_and_shows_the_hierarchy() {
    // The counters in a Queue's status have not been kept since Volcano 1.11.
    let leaf = json!({"spec": {"parent": "research", "capability": {"cpu": "8"}, "deserved": {"cpu": "4"}}, 
        "status": {"running": 99, "allocated": {"cpu": "1"}}});
    let phases = ["Pending", "Inqueue", "Running", "Running", "Unknown", "Completed"];
    let groups = phases.iter().enumerate().map(|(index, phase)| pod_group("a", &format!("g{index}"), "q", phase));
    let more = [
        volcano_queue("research"),
        volcano_queue("q").merged(leaf),
        pod("a", "member").annotated(POD_GROUP, "g2"),
        pod("a", "outside"),
    ];
    let objects = volcano_with(groups.chain(more));
    let cluster = Cluster::holding(Api::Volcano, objects.clone());
    for output in [cluster.read("status -A -o json"), offline("status -o json", &objects).run()] {
        let status = output.exits(0).json();
        assert_eq!(status["target"], "volcano");
        let queue = named(&status["queues"], "q");
        assert_eq!(json!([queue["state"], queue["parent"]]), json!(["Open", "research"]));
        assert_eq!(queue["counts"], json!({"Pending": 1, "Inqueue": 1, "Running": 2, "Unknown": 1, "Completed": 1}));
        let row = quota_row(&queue["quota"], "", "cpu");
        assert_eq!(["nominal", "deserved", "used"].map(|key| milli(&row[key])), [8000, 4000, 1000]);
        assert_eq!(status["unqueued"][0]["pods"], 1);
    }
    let text = cluster.read("status").exits(0);
    let column = |name| {
        text.stdout.lines().find_map(|line| {
            let start = line.find(char::is_alphanumeric)?;
            (line[start..].split_whitespace().next() == Some(name)).then(|| line[..start].chars().count())
        })
    };
    assert!(
        column("root").is_some() && column("root") < column("research") && column("research") < column("q"),
        "{text}"
    );
}

#[test]
fn open_and_close_go_through_a_command_and_wait_for_the_state() {
    let cluster = Cluster::volcano();
    let _controller = Reconciler::start(&cluster, obey_commands);
    let proxy = Proxy::new(&cluster);
    for (verb, wanted, commands) in
        [("open", "Open", 0), ("close", "Closed", 1), ("close", "Closed", 1), ("open", "Open", 2)]
    {
        proxy.run(&format!("queue {verb} q")).exits(0);
        assert_eq!(
            (state(&cluster), proxy.count(|request| request.method == "POST" && request.is_write())),
            (json!(wanted), commands)
        );
    }
    let command = proxy.writes()[0].json();
    let queue = cluster.get("Queue", "", "q");
    assert_eq!(json!([command["target"]["kind"], command["target"]["uid"]]), json!(["Queue", queue.uid()]));
    assert!(command.is_owned_by(&queue));
}

#[test]
fn closing_a_busy_queue_says_how_many_pod_groups_remain() {
    let groups = (0..7).map(|index| pod_group("a", &format!("g{index}"), "q", "Running"));
    let cluster =
        Cluster::holding(Api::Volcano, volcano_with(groups.chain([pod_group("a", "elsewhere", "other", "Running")])));
    let _controller = Reconciler::start(&cluster, obey_commands);
    cluster.run("queue close q").exits(0).says("7");
    assert_eq!(state(&cluster), "Closing");
    cluster.read("queue close q").exits(0).says("7");
}

#[test]
fn with_no_controller_no_command_is_left_to_fire_later() {
    let cluster = Cluster::volcano();
    cluster.read("queue close q --timeout 500ms").exits(1).says("controller");
}

#[test]
fn a_command_whose_answer_was_lost_is_not_left_behind_either() {
    let cluster = Cluster::volcano();
    let proxy = Proxy::new(&cluster);
    proxy.once(|request| request.writes("commands"), |_| Action::DropAfter);
    cluster.unchanged_by(|| proxy.run("queue close q --timeout 500ms")).exits(1);
}

#[test]
fn what_the_controller_would_drop_is_refused_at_once() {
    let closed = |queue: Value| queue.with("/status/state", "Closed");
    let objects =
        volcano_with([closed(volcano_queue("research")), closed(volcano_queue("q").with("/spec/parent", "research"))]);
    let cluster = Cluster::holding(Api::Volcano, objects);
    let proxy = Proxy::new(&cluster);
    for (args, exit, culprit) in [("close root", 1, "root"), ("open q", 1, "research"), ("close absent", 2, "absent")] {
        proxy.run(&format!("queue {args} --timeout 500ms")).exits(exit).says(culprit);
    }
    assert_eq!(proxy.writes().len(), 0);
}
