//! What a release stored, in a cluster or in a file, opens whole in today's build.

use super::{PLANNED, STORIES, Story, planned_cluster, read, releases};
use crate::common::*;

/// The objects that an import writes to: the Job if there is one, and else the pods.
fn subjects(objects: &[Value]) -> Vec<Value> {
    let kind = if objects.iter().any(|object| object.kind() == "Job") { "Job" } else { "Pod" };
    objects.iter().filter(|object| object.kind() == kind).cloned().collect()
}

/// Puts every scene of the story into one cluster, and calls `act` with the scenes and their scope.
fn replay(story: &Story, act: impl Fn(&Cluster, &[Value], &str)) {
    for release in releases() {
        let scenes = read(&release, &format!("{}.json", story.name));
        let cluster = story.cluster();
        for scene in scenes.items() {
            cluster.add_team(scene["namespace"].text());
            cluster.restore(scene["left"].items());
        }
        let _kueue = story.under_controller.then(|| StandIn::start(&cluster));
        let namespaces: Vec<_> = scenes.items().iter().map(|scene| scene["namespace"].text()).collect();
        act(&cluster, scenes.items(), &format!("-n {}", namespaces.join(",")));
    }
}

fn originals(scenes: &[Value]) -> Vec<Value> {
    scenes.iter().flat_map(|scene| scene["before"].items().to_vec()).collect()
}

fn undo_all(story: &Story, cluster: &Cluster, scenes: &[Value], scope: &str) {
    Proxy::new(cluster).run(&format!("{} {scope}", story.undo())).exits(0);
    cluster.assert_restored(&originals(scenes));
    assert_eq!(cluster.list(if story.api.is_kueue() { "Workload" } else { "PodGroup" }, ""), [] as [Value; 0]);
}

#[test]
fn whatever_a_release_left_is_undone() {
    for story in &STORIES {
        replay(story, |cluster, scenes, scope| undo_all(story, cluster, scenes, scope));
    }
}

#[test]
fn an_import_that_a_release_began_is_resumed_verified_and_undone() {
    for story in &STORIES {
        replay(story, |cluster, scenes, scope| {
            let imports: Vec<_> =
                scenes.iter().filter(|scene| scene["namespace"].text().starts_with("import")).collect();
            let finished = imports.last().unwrap()["namespace"].text();
            cluster.run(&format!("verify -n {finished} --strict")).exits(0);
            cluster.run(&format!("{} -n {finished}", story.import())).exits(0).counts("imported", 0);

            let namespaces: Vec<_> = imports.iter().map(|scene| scene["namespace"].text()).collect();
            Proxy::new(cluster).run(&format!("{} -n {}", story.import(), namespaces.join(","))).exits(0);
            for scene in imports {
                cluster.assert_imported(&subjects(scene["before"].items()));
            }
            cluster.run(&format!("verify -n {} --strict", namespaces.join(","))).exits(0);
            undo_all(story, cluster, scenes, scope);
        });
    }
}

#[test]
fn a_releases_plan_is_imported_as_it_shows() {
    for release in releases() {
        let (cluster, plan, planned) = (planned_cluster(), read(&release, "plan.json"), read(&release, "planned.json"));
        cluster.restore(planned.items());
        let proxy = Proxy::new(&cluster);
        proxy.importer("import --yes -o json --plan").arg(release.join("plan.json")).run().exits(0);

        let is_subject =
            |object: &&Value| object.kind() != "Workload" && object["metadata"]["ownerReferences"].is_null();
        cluster.assert_imported(&planned.items().iter().filter(is_subject).cloned().collect::<Vec<_>>());
        for entry in plan["pods"].items().iter().filter(|entry| entry["unit"].is_null()) {
            let workload = cluster.workload_of(&cluster.pod("a", entry["name"].text()));
            assert_eq!(amounts(&assignments(&workload)[0]["resourceUsage"]), amounts(&entry["usage"]));
            assert_eq!(assignments(&workload)[0]["flavors"], entry["flavors"]);
            assert_eq!(workload["spec"]["priority"], entry["priority"]);
        }
        assert_eq!(cluster.pod("a", "plain").label("team"), Some("new"));
    }
}

#[test]
fn a_releases_snapshot_gives_the_verdicts_that_the_release_gave() {
    for release in releases() {
        let run = |args: &str| Importer::new(&format!("{args} -f")).arg(release.join("snapshot.json")).run().exits(0);
        let (today, then) = (run(&format!("check {PLANNED}")).json(), read(&release, "plan.json"));
        for key in ["summary", "quota", "options"] {
            assert_holds(&today[key], &then[key]);
        }
        assert_holds(&today["pods"], &then["pods"]);
        run(VERIFY).counts("alreadyImported", 1);
        assert_eq!(run("status -A -o json").json()["runs"][0]["pods"], 1);
    }
}

/// Asserts that `today` has all that `then` had. It may have more keys.
#[track_caller]
fn assert_holds(today: &Value, then: &Value) {
    match then {
        Value::Object(fields) => {
            for (key, value) in fields {
                assert_holds(&today[key], value);
            }
        }
        Value::Array(items) if today.items().len() == items.len() => {
            for (today, then) in today.items().iter().zip(items) {
                assert_holds(today, then);
            }
        }
        _ => assert_eq!(today, then),
    }
}
