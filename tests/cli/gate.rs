//! `check -f snapshot -f change`: what a pull request would do to running work, and what a mapping leaves out.

use std::fs;

use crate::common::*;

const MAPPING: &str = "- {match: {namespaces: [a]}, toQueue: q}\n- {match: {namespaces: [b]}, toQueue: q}\n";

/// As a repository has it: with no UID and no status.
fn manifest(object: Value) -> Value {
    object.merged(json!({"metadata": {"uid": null}, "status": null}))
}

/// A queue of the cohort `all` with this many GPUs of each flavor, that takes back what it has lent.
fn sharing(name: &str, gpus: u32) -> Value {
    let spec = json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}});
    cluster_queue_with(name, json!({"cpu": "100", "memory": "1Ti", GPU: gpus})).merged(json!({"spec": spec}))
}

fn with_gpus(pod: Value, gpus: u32) -> Value {
    pod.requesting(json!({"cpu": "1", GPU: gpus.to_string()}))
}

/// A snapshot in which `a/imported` and the Job `a/train` were imported, Kueue admitted `a/admitted`, and the Job
/// `b/outside`, with 8 GPUs, and the Deployment `b/web` are outside the queues.
fn after_an_import() -> String {
    let cluster = Cluster::holding(Api::Kueue, kueue_with([sharing("main", 10), sharing("other", 10)]));
    cluster.create_all([manager("0.19.2"), config_map(&configuration(json!({})))]);
    cluster.create_all([namespace("b"), local_queue("b", "q", "other")]);
    let train = cluster.create(job("a", "train", 2));
    cluster.create_all(pods_of(&train, 2).into_iter().chain([with_gpus(pod("a", "imported"), 4)]));
    cluster.run(&format!("{IMPORT} --jobs")).exits(0).counts("imported", 3);

    let own = with_gpus(pod("a", "admitted"), 4).labelled(MANAGED, "true").labelled(QUEUE_NAME, "q");
    let own = cluster.create(own.annotated(ROLE_HASH, "main"));
    cluster.create(workload("of-admitted", &own).with("/status", admitted(json!({"cpu": "1", GPU: "4"}))));
    let [outside, web] = [job("b", "outside", 1), app("Deployment", "b", "web")].map(|owner| cluster.create(owner));
    let replicas = cluster.create(app("ReplicaSet", "b", "web-1").owned_by(&web));
    cluster.create_all(pods_of(&outside, 1).into_iter().map(|pod| with_gpus(pod, 8)).chain(pods_of(&replicas, 1)));
    cluster.read("verify -A").exits(0);
    cluster.read("snapshot -A").exits(0).stdout
}

/// A repository with the snapshot, the mapping, the queues as they run, and then these changes.
fn repository(args: &str, snapshot: &str, changes: &[Value]) -> Importer {
    let mut importer = Importer::new(args).file("snapshot.json", snapshot).file("mapping.yaml", MAPPING);
    let unchanged = [flavor("a100"), flavor("h100"), sharing("main", 10), sharing("other", 10)];
    for object in unchanged.iter().chain(changes) {
        let name = object["metadata"]["name"].as_str().unwrap_or("config");
        importer = importer.file(&format!("queues/{name}.json"), manifest(object.clone()).to_string());
    }
    importer
}

const GATE: &str = "check -f snapshot.json -f queues --mapping mapping.yaml -o json";

/// Each change, the file that it is in, and the pods that it puts at risk.
fn harmful_changes() -> Vec<(Value, &'static str, Vec<&'static str>)> {
    let queued = vec!["a/admitted", "a/imported", "a/train-0", "a/train-1"];
    let without_h100 = [resource_group(&["a100"], json!({"cpu": "100", "memory": "1Ti", GPU: 10}))];
    vec![
        (sharing("main", 10).with("/spec/stopPolicy", "HoldAndDrain"), "main", queued.clone()),
        (local_queue("a", "q", "main").with("/spec/stopPolicy", "HoldAndDrain"), "q", queued.clone()),
        (sharing("main", 10).with("/spec/resourceGroups", json!(without_h100)), "main", queued.clone()),
        (flavor("h100").with("/spec/nodeLabels/gpu", "h200"), "h100", queued.clone()),
        (sharing("main", 2), "main", queued.clone()),
        (sharing("main", 10).with("/spec/preemption/withinClusterQueue", "LowerPriority"), "main", queued),
        (configuration(json!({"manageJobsWithoutQueueName": true})), "config", vec!["b/outside-0"]),
        (job("a", "train", 2).with("/spec/parallelism", 1), "train", vec!["a/train-0", "a/train-1"]),
    ]
}

fn at_risk(output: &Output) -> Vec<String> {
    let groups = output.groups("HarmfulChange");
    let mut pods =
        Vec::from_iter(groups.iter().flat_map(|group| group["pods"].items()).map(|pod| pod.text().to_owned()));
    pods.sort();
    pods.dedup();
    pods
}

#[test]
fn a_change_is_judged_by_what_it_does_to_all_running_work() {
    let snapshot = after_an_import();
    for (change, file, pods) in harmful_changes() {
        // The scope and the mapping have no say in it.
        let args = "check -f snapshot.json -f queues -n a -l none --queuelabel queue --allow NothingInScope -o json";
        let output = repository(args, &snapshot, std::slice::from_ref(&change)).run().exits(1);
        assert_eq!(at_risk(&output), pods, "{output}");
        assert_eq!(output.json()["change"]["atRisk"], pods.len());
        for group in output.groups("HarmfulChange") {
            let cause = format!("as in queues/{file}.json:1");
            assert!(group["message"].text().contains(&cause), "{cause} is not blamed in {group:#}");
        }
        let alone = |flags| {
            repository(&format!("check -f snapshot.json -f queues {flags}"), &snapshot, std::slice::from_ref(&change))
                .run()
        };
        alone("").exits(1).says(&format!("puts {} of 6 pods at risk", pods.len()));
        alone("--allow HarmfulChange").exits(0);
    }

    let both = [
        flavor("h100").with("/spec/nodeLabels/gpu", "h200"),
        configuration(json!({"manageJobsWithoutQueueName": true})),
    ];
    let output = repository(GATE, &snapshot, &both).run().exits(1);
    for group in output.groups("HarmfulChange") {
        let cause = if group["pods"][0] == "b/outside-0" { "Configuration as in" } else { "ResourceFlavor h100 as in" };
        assert!(group["message"].text().contains(cause), "{group:#}");
    }
    let given =
        repository(&format!("{GATE} --kueue-config new.json"), &snapshot, &[]).file("new.json", both[1].to_string());
    assert_eq!(at_risk(&given.run().exits(1).says("configuration as in new.json")), ["b/outside-0"]);

    for harmless in [
        sharing("main", 8),
        sharing("third", 4),
        job("a", "train", 2),
        configuration(json!({"clientConnection": {"qps": 100}})),
    ] {
        let output = repository(&format!("{GATE} --jobs"), &snapshot, &[harmless]).run();
        assert_eq!((at_risk(&output), &output.json()["change"]["pods"]), (vec![], &json!(6)), "{output}");
    }

    // A risk that is there already is not the change's, unless the change deepens it.
    let list: Value = serde_json::from_str(&snapshot).unwrap();
    let cut = |item: &Value| {
        if item.kind() == "ClusterQueue" && item.name() == "main" { sharing("main", 6) } else { item.clone() }
    };
    let borrowing = list.clone().with("/items", Value::from_iter(list["items"].items().iter().map(cut))).to_string();
    for (gpus, pods) in [(7, 0), (6, 0), (5, 2)] {
        assert_eq!(at_risk(&repository(GATE, &borrowing, &[sharing("main", gpus)]).run()).len(), pods, "{gpus}");
    }
}

#[test]
fn the_example_pipelines_pass_a_healthy_cluster_and_fail_each_mistake() {
    let snapshot = after_an_import();
    for file in ["github-actions", "gitlab-ci"] {
        let job = fs::read_to_string(repo(&format!("examples/ci/{file}.yaml"))).unwrap();
        let flags = job.lines().find_map(|line| line.split_once("importer check -f")?.1.split('>').next()).unwrap();
        let pipeline = |changes: &[Value]| repository(&format!("check -f {flags}"), &snapshot, changes);
        pipeline(&[]).run().exits(0);
        for (change, _, pods) in harmful_changes() {
            pipeline(&[change]).run().exits(1).says("HarmfulChange").says(pods[0]);
        }
        let misspelt = sharing("other", 10).merged(json!({"spec": {"cohortName": null, "cohort": "all"}}));
        pipeline(&[misspelt]).run().exits(1).says("MisspeltField");
        pipeline(&[sharing("other", 10).with("/spec/somethingNew", true)]).run().exits(0).says("spec.somethingNew");
        let forgetful = MAPPING.lines().next().unwrap();
        pipeline(&[]).file("mapping.yaml", forgetful).run().exits(1).says("LeftOut").says("8 nvidia.com/gpu");
        // The hint's way to say that it is meant.
        let meant = format!("{forgetful}\n- {{match: {{namespaces: [b]}}, skip: true}}");
        pipeline(&[]).file("mapping.yaml", meant).run().exits(0);
    }
}

#[test]
fn what_a_mapping_leaves_out_is_shown_with_its_gpus() {
    let (queued, daemons) = (job("b", "queued", 1).labelled(QUEUE_NAME, "q"), app("DaemonSet", "b", "plugin"));
    let unlabelled = |pod: Value| with_gpus(pod, 4).merged(json!({"metadata": {"labels": {"queue": null}}}));
    let mut objects = kueue_with([namespace("b"), namespace("c"), pod("a", "p"), queued.clone(), daemons.clone()]);
    objects.push(workload("of-queued", &queued).with("/status", admitted(json!({"cpu": "1"}))));
    let others = [pod("b", "x"), pod("b", "y"), pod("b", "pending").on_node("")];
    objects.extend(others.into_iter().chain(pods_of(&queued, 1)).chain(pods_of(&daemons, 1)).map(unlabelled));
    objects.push(pod("c", "cpu-only").merged(json!({"metadata": {"labels": {"queue": null}}})));
    let cluster = Cluster::holding(Api::Kueue, objects.clone());

    let for_a = "- {match: {namespaces: [a]}, toQueue: q}\n";
    for (flags, rest, why, warns) in [
        ("--mapping m.yaml", "", "no rule names the namespace", true),
        ("--mapping m.yaml", "- {match: {namespaces: [b, c]}, skip: true}", "rule 2 skips them", false),
        ("-n a,b,c --queuelabel queue", "", "they have no label queue", true),
        ("-n a,b,c --mapping m.yaml", "- skip: true", "only the closing rule 2 matches them", true),
    ] {
        let args = format!("check {flags} --strict -o json");
        for importer in [cluster.importer(&args), offline(&args, &objects)] {
            let output = importer.file("m.yaml", format!("{for_a}{rest}")).run().exits(warns.into());
            let expected = json!([
                {"namespace": "b", "why": why, "pods": 2, "requests": {"cpu": "2", GPU: "8"}},
                {"namespace": "c", "why": why, "pods": 1, "requests": {"cpu": "1", "memory": "1Gi"}}]);
            assert_eq!(output.json()["leftOut"], expected, "{output}");
            assert_eq!(output.groups("LeftOut").len(), usize::from(warns));
        }
    }
    // A scope that was typed is a choice.
    let typed = cluster.importer("check -n a --mapping m.yaml --strict -o json").file("m.yaml", for_a).run().exits(0);
    assert_eq!(typed.json()["leftOut"], json!([]));
}

#[test]
fn verify_blames_the_queue_and_sees_work_that_kueue_started_itself() {
    let own = job("a", "own", 1).labelled(QUEUE_NAME, "q");
    let holder = workload("of-own", &own).with("/status", admitted(json!({"cpu": "1", "memory": "1Gi"})));
    let running = kueue_with([own.clone(), holder].into_iter().chain(pods_of(&own, 1)));
    offline(VERIFY, &running).run().exits(0);
    let without_h100 = [resource_group(&["a100"], json!({"cpu": "1", "memory": "1Gi"}))];
    for (change, code, said) in [
        (cluster_queue("main").with("/spec/stopPolicy", "HoldAndDrain"), "WouldBeDeleted", "stopPolicy to Hold"),
        (cluster_queue("main").with("/spec/resourceGroups", json!(without_h100)), "WrongCharge", "back into the queue"),
        (cluster_queue_with("main", json!({"cpu": "1"})), "WrongCharge", "memory on flavor h100"),
        (job("a", "own", 2).labelled(QUEUE_NAME, "q"), "WouldBeDeleted", "differs from its Workload"),
    ] {
        offline(VERIFY, &overlay(running.clone(), [change])).run().exits(1).gives("own-0", code).says(said);
    }
}
