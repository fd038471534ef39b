//! Devices from resource claims: charged as Kueue's controller charged their twins, or refused with the reason.
//!
//! `tests/device-twins` has a file for each version of Kueue, which `real_devices` writes. Each line is a shape of
//! `random_work` that the controller admitted, and what it charged for it, in thousandths.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::common::*;
use crate::support::devices::*;

const GPUS: &str = "example.com/gpus";

/// By shape, and then by resource.
pub type Charges = BTreeMap<String, BTreeMap<String, i128>>;

pub fn record_of(version: &str) -> PathBuf {
    repo("tests/device-twins").join(format!("kueue-{version}.jsonl"))
}

/// What cannot be counted is refused even where 0.14 admits it for nothing.
pub fn assert_alike(shapes: &[Shape], ours: &Charges, theirs: &Charges) {
    for Shape { name, is_uncountable, .. } in shapes {
        assert_eq!(ours.get(name), theirs.get(name).filter(|_| !is_uncountable), "{name}");
    }
    assert!(ours.len() >= 250, "only {} were admitted", ours.len());
}

fn world(settings: Value, objects: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let settings = settings.with("/integrations/frameworks", json!(["pod", "batch/job"]));
    let basics = kueue_with([cluster_queue_with("main", quota()), config_map(&configuration(settings))]);
    basics.into_iter().chain(objects).collect()
}

#[test]
fn random_claims_are_charged_as_recorded() {
    let (templates, shapes) = random_work();
    for version in ["0.14.8", "0.20.0"] {
        let work = shapes.iter().flat_map(Shape::running).chain(templates.clone());
        let objects = world(settings(version), hardware().into_iter().chain(work));
        let rows = verdicts(&offline(&format!("{CHECK} --jobs --kueue-version {version}"), &objects).run().exits(1));
        let mut ours = Charges::new();
        for shape in &shapes {
            for row in shape.pods().map(|pod| &rows[&format!("a/{pod}")]).filter(|row| row["outcome"] == "importable") {
                let total = ours.entry(shape.name.clone()).or_default();
                for (resource, amount) in amounts(&row["usage"]).into_iter().filter(|(_, amount)| *amount > 0) {
                    *total.entry(resource).or_default() += amount;
                }
            }
        }
        let record = std::fs::read_to_string(record_of(version)).unwrap();
        assert_alike(&shapes, &ours, &record.lines().map(|line| serde_json::from_str(line).unwrap()).collect());
    }
}

/// The pod `p` with one claim, and all the hardware.
fn one(wish: &Value) -> Vec<Value> {
    let template = claim_template("a", "t", wish);
    let work = claiming(pod("a", "p"), &[&template]).into_iter().chain([template]);
    world(settings("0.20.0"), hardware().into_iter().chain(work))
}

#[test]
fn each_release_refuses_what_it_cannot_count() {
    let with = |class, field: &str, value: Value| wish(class, 2).with(&format!("/requests/0/exactly/{field}"), value);
    let admin = with("gpu", "adminAccess", true.into());
    let selecting = with("gpu", "selectors", selectors("true"));
    let configured = wish("gpu", 2).with("/config", json!([{"opaque": {"driver": DRIVER}}]));
    let unreadable = selectors("device.attributes['gpu.example.com'].profile.matches('^1')");
    for (wish, version, expected) in [
        (&admin, "0.14.8", Ok(json!("2"))),
        (&admin, "0.19.2", Err("admin access")),
        (&admin, "0.20.0", Ok(Value::Null)),
        (&selecting, "0.13.10", Err("does not count devices")),
        (&selecting, "0.17.8", Err("has selectors")),
        (&selecting, "0.18.0", Ok(json!("2"))),
        (&configured, "0.18.1", Err("a configuration")),
        (&configured, "0.18.2", Ok(json!("2"))),
        (&with("gpu", "allocationMode", "All".into()), "0.14.8", Err("all devices")),
        (&wish("unmapped", 1), "0.19.2", Err("DeviceClass unmapped is not in")),
        (&with("gpu", "selectors", unreadable.clone()), "0.19.2", Ok(json!("2"))),
        (&with("mig", "selectors", unreadable), "0.19.2", Err("cannot evaluate")),
        (&wish("mig", 28), "0.19.2", Err("too few")),
    ] {
        let gated = settings("0.20.0").with("/featureGates/DynamicResourceAllocation", true);
        let objects = overlay(one(wish), world(gated, []));
        let check = offline(&format!("{CHECK} --kueue-version {version}"), &objects).run();
        match expected {
            Ok(gpus) => assert_eq!(check.exits(0).pod("p")["usage"][GPUS], gpus, "{wish} on {version}"),
            Err(reason) => drop(check.exits(1).gives("p", "ResourceClaims").says(reason)),
        }
    }
}

#[test]
fn a_pod_is_charged_by_its_own_claim_and_never_by_a_guess() {
    let replaced = overlay(one(&wish("gpu", 2)), [claim_template("a", "t", &wish("gpu", 5))]);
    let without = |kind: &str| Vec::from_iter(replaced.iter().filter(|object| object.kind() != kind).cloned());
    for objects in [&replaced, &without("ResourceClaimTemplate")] {
        let check = offline(CHECK, objects).run().exits(0);
        assert_eq!(quota_row(&check.json()["quota"], "h100", GPUS)["adding"], "2");
    }
    offline(CHECK, &without("ResourceClaim")).run().exits(1).gives("p", "ResourceClaims").says("was not found");

    let uncovered = overlay(replaced.clone(), [cluster_queue("main")]);
    offline(CHECK, &uncovered).run().exits(1).gives("p", "ResourceClaims").says("has no quota for example.com/gpus");
    offline(&format!("{CHECK} --allow ResourceClaims"), &uncovered).run().exits(0);

    offline("explain a/p --queuelabel queue", &replaced).run().exits(0).says("+ the devices of its resource claims");
    let left_out = offline("check -n a --queuelabel other -o json", &replaced).run();
    assert!(left_out.group("LeftOut")["message"].text().contains("2 example.com/gpus"), "{left_out}");
}

#[test]
fn two_extended_resources_of_one_mapping_are_summed_as_the_release_does() {
    let init = container("init", json!({"example.com/old": "3"}));
    let pod = pod("a", "p").requesting(json!({"example.com/card": "2"})).with("/spec/initContainers", json!([init]));
    let old = class("old-gpu").with("/spec/extendedResourceName", "example.com/old");
    let objects = world(settings("0.20.0"), overlay(hardware(), [old, pod]));
    for (version, gpus) in [("0.19.1", "3"), ("0.19.2", "5")] {
        let check = offline(&format!("{CHECK} --kueue-version {version}"), &objects).run().exits(0);
        assert_eq!(check.pod("p")["usage"][GPUS], gpus, "{version}");
    }
}

/// The class `gpu` with eight devices, and a pod `p` that has two of them.
fn plain() -> Vec<Value> {
    let secret = json!([{"opaque": {"driver": DRIVER, "parameters": {"key": "hunter2"}}}]);
    let template = claim_template("a", "t", &wish("gpu", 2).with("/config", secret));
    let hardware = [class("gpu"), slice("h100", "h100", (0..8).map(|at| device("gpu", at)))];
    claiming(pod("a", "p"), &[&template]).into_iter().chain([template]).chain(hardware).collect()
}

#[test]
fn verify_tells_of_devices_that_an_import_left_uncharged() {
    let cluster = Cluster::holding(Api::Kueue, world(json!({}), plain()));
    let pods = cluster.list("Pod", "a");
    cluster
        .run("import -n a --queuelabel queue --yes --allow ResourceClaims")
        .exits(0)
        .says("verify -n a --allow ResourceClaims");
    cluster.read(VERIFY).exits(1).gives("p", "ResourceClaims").says("no deviceClassMappings");

    let mapped = world(settings("0.20.0"), []).into_iter().find(|object| object.kind() == "ConfigMap").unwrap();
    cluster.patch(&mapped, json!({"data": mapped["data"]}));
    cluster.read(VERIFY).exits(1).gives("p", "ResourceClaims").says("should be charged 2");
    cluster.read(&format!("{VERIFY} --allow ResourceClaims")).exits(0);

    cluster.run(UNDO).exits(0);
    let snapshot = cluster.read("snapshot -n a").exits(0).never_says("hunter2");
    let from_snapshot = |args: &str| Importer::new(&format!("{args} -f -")).stdin(&snapshot.stdout).run();
    assert_same_verdicts(&from_snapshot(CHECK), &cluster.read(CHECK).exits(0));
    from_snapshot(&format!("{CHECK} --kueue-version 0.18.1")).exits(1).says("a configuration");
    cluster.run(IMPORT).exits(0);
    cluster.assert_imported(&pods);
    assert_eq!(assignments(&cluster.workload_of(&pods[0]))[0]["resourceUsage"][GPUS], "2");
    cluster.read(VERIFY).exits(0).counts("alreadyImported", 1);
    cluster.read("status -n a").exits(0).says(GPUS);

    // A role from before these rights.
    let proxy = Proxy::new(&cluster);
    proxy.fail(403, |request| {
        ["resourceclaims", "resourceclaimtemplates", "resourceslices"].contains(&request.resource())
    });
    assert_not_checked(&proxy.run(VERIFY).exits(0), "resource claims");
}

#[test]
fn a_snapshot_keeps_what_counters_and_capacities_are_charged_by() {
    let gates = "--feature-gates=DRAExtendedResource=true,DRAPartitionableDevices=true,DRAConsumableCapacity=true";
    let (cluster, (templates, shapes)) = (Cluster::private(Api::Kueue, &[gates]), random_work());
    let shapes = shapes.iter().take(20).flat_map(Shape::running);
    let mut objects = world(settings("0.20.0"), hardware().into_iter().chain(templates).chain(shapes));
    objects[0] = namespace("a").labelled("resource.kubernetes.io/admin-access", "true");
    cluster.create_all(objects);
    let (check, snapshot) = (format!("{CHECK} --jobs --kueue-version 0.20.0"), cluster.run("snapshot -n a").exits(0));
    let live = cluster.run(&check).exits(0).says("mig-cores").says("shared-memory");
    assert_same_verdicts(&Importer::new(&format!("{check} -f -")).stdin(&snapshot.stdout).run(), &live);
}

#[test]
fn nothing_more_is_read_where_there_are_no_devices() {
    let cluster = Cluster::holding(Api::Kueue, world(json!({}), [pod("a", "p")]));
    let proxy = Proxy::new(&cluster);
    proxy.run(CHECK).exits(0);
    let lists = ["deviceclasses", "resourceclaims", "resourceclaimtemplates", "resourceslices"];
    assert_eq!(lists.map(|plural| proxy.count(|request| request.lists(plural))), [1, 0, 0, 0]);
}

#[test]
fn a_draft_maps_the_classes_and_stays_within_the_slices() {
    let result = |at| json!({"request": "r0", "driver": DRIVER, "pool": "h100", "device": format!("gpu-{at}")});
    let holding = |claim: Value, devices: std::ops::Range<usize>| {
        claim.with("/status/allocation/devices/results", Value::from_iter(devices.map(result)))
    };
    let mut objects = [vec![namespace("a"), namespace("b"), node("h100")], plain()].concat();
    objects[3] = holding(objects[3].clone(), 0..2);
    objects.push(holding(object("ResourceClaim", "b", "out-of-scope"), 2..5));
    let draft = offline("suggest --queues -n a --queuelabel queue --headroom 900", &objects).run().exits(0);

    let listed = draft.stdout.lines().filter_map(|line| line.strip_prefix("# ").filter(|rest| rest.starts_with("- {")));
    let mappings = documents(&Vec::from_iter(listed).join("\n")).remove(0);
    let settings = json!({"resources": {"deviceClassMappings": mappings}, "integrations": {"frameworks": ["pod"]}});
    objects.extend(documents(&draft.stdout).into_iter().chain([config_map(&configuration(settings))]));
    let check = offline(CHECK, &objects).run().exits(0).counts("importable", 1);
    let row = check.json()["quota"].items().iter().find(|row| row["resource"] == "gpu/devices").unwrap().clone();
    // Of eight, three are another namespace's.
    assert_eq!([&row["adding"], &row["nominal"]], ["2", "5"], "{draft}");

    let beyond = cluster_queue_with("more", json!({"gpu/devices": "9"}));
    objects.extend([flavor("a100"), flavor("h100"), beyond]);
    offline(CHECK, &objects).run().says("9 gpu/devices where they hold 8");
}
