//! No empty PodGroup is left holding quota, whatever fails.

use crate::common::*;
use crate::faults::cut_after_each_write;

fn pod_groups(cluster: &Cluster) -> usize {
    cluster.list("PodGroup", "").len()
}

#[test]
fn failing_requests_and_lost_answers_change_nothing() {
    for cut in [false, true] {
        let cluster = Cluster::volcano();
        let pods = cluster.add_pods("a", 12);
        let proxy = Proxy::new(&cluster);
        match cut {
            true => cut_after_each_write(&proxy),
            false => drop(fail_a_tenth(&proxy, 2)),
        }
        assert_round_trip(&cluster, &proxy, &pods, IMPORT);
    }
}

#[test]
fn a_pod_that_cannot_be_annotated_leaves_no_pod_group() {
    let cluster = Cluster::volcano();
    let pods = cluster.add_pods("a", 2);
    let proxy = Proxy::new(&cluster);
    proxy.fail(422, |request| request.writes("pods") && request.name() == Some("p1"));
    proxy.run(IMPORT).exits(3).gives("p1", "WriteFailed");
    cluster.assert_imported(&pods[..1]);
    cluster.assert_restored(&pods[1..]);
}

#[test]
fn a_pod_replaced_or_grouped_by_another_meanwhile_leaves_no_pod_group() {
    let replace: fn(&Client) = |client| {
        client.delete(&pod("a", "p0"));
        client.create(pod("a", "p0"));
    };
    let group: fn(&Client) = |client| {
        client.create(pod_group("a", "theirs", "q", "Running"));
        client.patch(&pod("a", "p0"), json!({"metadata": {"annotations": {POD_GROUP: "theirs"}}}));
    };
    for (meddle, annotations, groups) in [(replace, Value::Null, 0), (group, json!({POD_GROUP: "theirs"}), 1)] {
        let cluster = Cluster::volcano();
        cluster.add_pods("a", 1);
        let proxy = Proxy::new(&cluster);
        proxy.meddle(|request| request.writes("pods"), meddle);
        proxy.run(IMPORT).counts("imported", 0);
        assert_eq!(cluster.pod("a", "p0")["metadata"]["annotations"], annotations);
        assert_eq!(pod_groups(&cluster), groups);
    }
}

#[test]
fn a_pod_group_that_admission_moved_to_another_queue_is_taken_back() {
    let cluster = Cluster::volcano();
    let pods = cluster.add_pods("a", 1);
    let proxy = Proxy::new(&cluster);
    proxy.after(
        |request| request.writes("podgroups") && request.method == "POST",
        |client, _, response| {
            response.body = client.patch(&response.json(), json!({"spec": {"queue": "root"}})).to_string().into();
        },
    );
    proxy.run(IMPORT).exits(3).counts("failed", 1);
    cluster.assert_restored(&pods);
}

#[test]
fn missing_rights_are_found_before_any_write() {
    let cluster = Cluster::volcano();
    cluster.add_pods("a", 1);
    cluster.grant("creator", &["get", "list"], &["*"]);
    cluster.grant("creator", &["create", "delete"], &["podgroups"]);
    cluster.read(&format!("{IMPORT} --as creator")).exits(1).gives("p0", "CannotWrite");
}

#[test]
fn the_same_command_finishes_a_killed_import() {
    assert_eq!(finish_killed_imports(&Cluster::volcano(), 2), 4);
}

#[test]
fn the_same_command_finishes_a_killed_undo() {
    let cluster = Cluster::volcano();
    let kills = finish_killed_undos(&cluster, IMPORT, |namespace| cluster.add_pods(namespace, 2));
    assert!(kills >= 4);
}

#[test]
fn verify_finds_a_pod_group_left_by_a_kill_and_undo_removes_it() {
    let cluster = Cluster::volcano();
    let pods = cluster.add_pods("a", 1);
    assert!(Proxy::new(&cluster).run_until_write(IMPORT, 1).is_none());
    assert_eq!(pod_groups(&cluster), 1);
    cluster.read(VERIFY).exits(1).reports("OrphanWorkload");
    cluster.run(VOLCANO_UNDO).exits(0);
    cluster.assert_restored(&pods);
    cluster.read(VERIFY).exits(0);
}

#[test]
fn undo_keeps_a_pod_group_that_another_pod_has_joined() {
    let cluster = Cluster::volcano();
    let pods = cluster.add_pods("a", 1);
    cluster.run(IMPORT).exits(0);
    let name = cluster.reload(&pods[0]).annotation(POD_GROUP).unwrap().to_string();
    cluster.create(pod("a", "joined").annotated(POD_GROUP, &name));
    Proxy::new(&cluster).run(VOLCANO_UNDO).exits(1);
    assert_eq!(pod_groups(&cluster), 1);
}

#[test]
fn two_importers_at_once_make_one_pod_group_a_pod() {
    let cluster = Cluster::volcano();
    let pods = cluster.add_pods("a", 12);
    let proxy = Proxy::new(&cluster);
    for running in [proxy.importer(IMPORT).spawn(), proxy.importer(IMPORT).spawn()] {
        running.wait().exits(0);
    }
    cluster.assert_imported(&pods);
    assert_eq!(pod_groups(&cluster), 12);
}
