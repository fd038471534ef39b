//! What must hold in the cluster, judged from its objects and never from the importer's report.

use std::collections::BTreeMap;

use serde_json::Value;

use super::client::Client;
use super::crds::Api;
use super::objects::*;

/// What the target would stop or lose track of right now, by UID, with the reason.
pub fn endangered(client: &Client, namespace: &str) -> BTreeMap<String, String> {
    let pods = client.list("Pod", namespace);
    let entry = |object: &Value, why: &str| {
        (object.uid().to_string(), format!("{} {}/{} {why}", object.kind(), object.namespace(), object.name()))
    };
    if client.api == Api::Volcano {
        let groups = client.list("PodGroup", namespace);
        let exists = |name| groups.iter().any(|group| group.name() == name);
        let lost = pods.iter().filter(|pod| pod.annotation(POD_GROUP).is_some_and(|name| !exists(name)));
        return lost.map(|pod| entry(pod, "names a PodGroup that does not exist")).collect();
    }
    let jobs = client.list("Job", namespace);
    let armed: Vec<_> = pods.iter().chain(&jobs).filter(|object| is_armed(object)).collect();
    if armed.is_empty() {
        return BTreeMap::new();
    }
    let workloads = client.list("Workload", namespace);
    armed.into_iter().filter_map(|object| Some(entry(object, protection(object, &pods, &workloads).err()?))).collect()
}

/// Whether Kueue would stop it for want of a Workload.
fn is_armed(object: &Value) -> bool {
    let armed = match object.kind() {
        "Job" => object.label(QUEUE_NAME).is_some() && object["spec"]["suspend"] != true && !object.is("Complete"),
        _ => {
            object.label(MANAGED) == Some("true")
                && object["spec"]["schedulingGates"].items().is_empty()
                && !["Succeeded", "Failed"].contains(&object["status"]["phase"].text())
        }
    };
    armed && !object.is_deleted()
}

fn protection(object: &Value, pods: &[Value], workloads: &[Value]) -> Result<(), &'static str> {
    let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
    let group = object.label(GROUP_NAME).or(object.annotation(GROUP_NAME));
    let names_it = |owner: &Value| owner["kind"] == object.kind() && owner["name"] == object.name();
    let candidates: Vec<_> = workloads
        .iter()
        .filter(|workload| workload.namespace() == object.namespace())
        .filter(|workload| match group {
            Some(group) => workload.name() == group,
            None => workload["metadata"]["ownerReferences"].items().iter().any(names_it),
        })
        .collect();
    let [workload] = candidates[..] else {
        return Err("is managed without exactly one Workload");
    };
    require(workload.is("Admitted") && workload.is("QuotaReserved"), "has a Workload that is not admitted")?;
    require(workload["status"]["admission"].is_object(), "has a Workload with no admission")?;
    require(workload["spec"]["active"] != false, "has an inactive Workload")?;
    require(!workload.is("Evicted"), "has an evicted Workload")?;
    require(!workload.is("Finished") && !workload.is_deleted(), "has a Workload that has ended")?;

    let pod_sets = workload["spec"]["podSets"].items();
    if let Some(group) = group {
        let members: Vec<_> = pods
            .iter()
            .filter(|pod| pod.namespace() == object.namespace() && pod.label(GROUP_NAME) == Some(group))
            .filter(|pod| pod["status"]["phase"] != "Failed")
            .collect();
        let fits = |member: &&Value| {
            let role = member.annotation(ROLE_HASH);
            let peers = members.iter().filter(|peer| peer.annotation(ROLE_HASH) == role).count() as u64;
            pod_sets.iter().any(|set| set["name"].as_str() == role && set["count"].as_u64() >= Some(peers))
        };
        require(members.iter().all(fits), "is in a group whose roles are not the Workload's")?;
        // An undo takes the queue's name off the pods of a whole owner as it disarms them.
        let staying = |member: &&&Value| member.annotation("pod-importer/leaving").is_none();
        let agreed = members.iter().filter(staying).all(|member| member.label(QUEUE_NAME) == object.label(QUEUE_NAME));
        return require(agreed, "is in a group whose members differ in queue");
    }

    let (spec, count) = match object.kind() {
        "Job" => {
            let sizes = ["parallelism", "completions"].map(|key| object["spec"][key].as_u64());
            (&object["spec"]["template"]["spec"], sizes.into_iter().flatten().min())
        }
        _ => (&object["spec"], Some(1)),
    };
    require(workload.is_owned_by(object), "has the Workload of an earlier namesake")?;
    require(pod_sets.len() == 1 && pod_sets[0]["count"].as_u64() == count, "has a Workload of another size")?;
    let limit = object.label("kueue.x-k8s.io/max-exec-time-seconds").and_then(|text| text.parse().ok());
    require(
        workload["spec"]["maximumExecutionTimeSeconds"].as_i64() == limit,
        "has a Workload with another time limit",
    )?;
    let same = |key: &&str| sanitized(&spec[key]) == pod_sets[0]["template"]["spec"][key].items();
    require(["containers", "initContainers"].iter().all(same), "has a Workload with other containers")
}

/// Containers as Kueue compares them: a repeated env name keeps its first place and its last value.
fn sanitized(containers: &Value) -> Vec<Value> {
    let sanitize = |container: &Value| {
        let mut env: Vec<Value> = Vec::new();
        for entry in container["env"].items() {
            match env.iter_mut().find(|seen| seen["name"] == entry["name"]) {
                Some(seen) => *seen = entry.clone(),
                None => env.push(entry.clone()),
            }
        }
        if env.is_empty() { container.clone() } else { container.clone().with("/env", env) }
    };
    containers.items().iter().map(sanitize).collect()
}

fn holders(client: &Client) -> Vec<Value> {
    client.list(if client.api == Api::Volcano { "PodGroup" } else { "Workload" }, "")
}

/// Each original as it is now, having asserted that it is the same object, alive, with the same spec.
#[track_caller]
pub fn survivors(client: &Client, originals: &[Value]) -> Vec<Value> {
    assert!(!originals.is_empty());
    let mut all = client.list("Pod", "");
    all.extend(client.list("Job", ""));
    let mut found = Vec::new();
    for original in originals {
        let now = all.iter().find(|now| now.uid() == original.uid() && !now.is_deleted());
        assert!(now.is_some(), "{} was deleted", original.name());
        assert_eq!(now.unwrap()["spec"], original["spec"], "the spec of {} changed", original.name());
        found.extend(now.cloned());
    }
    found
}

#[track_caller]
pub fn assert_imported(client: &Client, originals: &[Value]) {
    let holders = holders(client);
    let pods = client.list("Pod", "");
    for now in survivors(client, originals) {
        let name = now.name();
        assert!(now.annotation(PREVIOUS).is_some(), "{name} has no record for undo: {}", now["metadata"]);
        let owned: Vec<_> = holders.iter().filter(|holder| holder.is_owned_by(&now)).collect();
        assert_eq!(owned.len(), 1, "{name} should own one Workload or PodGroup");
        assert!(owned[0].label(RUN).is_some(), "what {name} owns has no run label");
        if client.api == Api::Volcano {
            assert_eq!(now.annotation(POD_GROUP), Some(owned[0].name()), "{name}");
            continue;
        }
        assert_eq!(now.label(QUEUE_NAME), owned[0]["spec"]["queueName"].as_str(), "{name}");
        assert_eq!(now.label(MANAGED), (now.kind() == "Pod").then_some("true"), "{name}");
        assert!(owned[0].is("PodsReady"), "the Workload of {name} lacks PodsReady");
        assert_eq!(protection(&now, &pods, &holders), Ok(()), "{name}: {:#}", owned[0]);
    }
    assert!(holders.iter().all(|holder| holder.label(FENCE).is_none()), "a fence was left");
}

#[track_caller]
pub fn assert_restored(client: &Client, originals: &[Value]) {
    let holders = holders(client);
    for (now, original) in survivors(client, originals).iter().zip(originals) {
        for key in ["labels", "annotations", "finalizers", "ownerReferences"] {
            assert_eq!(now["metadata"][key], original["metadata"][key], "the {key} of {}", now.name());
        }
        let left = holders.iter().find(|holder| holder.is_owned_by(now));
        assert!(left.is_none(), "{} still owns {:#}", now.name(), left.unwrap());
    }
}
