//! An AppWrapper, read as Kueue's `jobs/appwrapper` integration reads it: one pod set for each template in each component.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Context, Suspendable, managed_elsewhere};
use crate::k8s::blueprint::{Blueprint, Life, Obstacle, PodTemplate, Ranks, Replicas};
use crate::k8s::fields::Keep::{Part, Templates, Whole};
use crate::k8s::fields::{CONDITIONS, Fields, pick};
use crate::k8s::loose::{Loose, fields_at, items_at};
use crate::k8s::quantity::Quantity;
use crate::k8s::resource::Resource;

/// All that Kueue copies of a template (`GetPodTemplateSpec`). It leaves out env, ports and volumes.
const COPIED: Fields = &[
    ("metadata", Part(&[("labels annotations", Whole)])),
    (
        "spec",
        Part(&[
            (
                "containers initContainers",
                Part(&[
                    ("name image command args securityContext imagePullPolicy", Whole),
                    ("terminationMessagePath terminationMessagePolicy", Whole),
                    ("resources", Part(&[("requests limits", Whole)])),
                ]),
            ),
            ("restartPolicy terminationGracePeriodSeconds dnsPolicy nodeSelector nodeName securityContext", Whole),
            ("affinity schedulerName tolerations priorityClassName preemptionPolicy overhead", Whole),
            ("topologySpreadConstraints", Whole),
        ]),
    ),
];

pub struct AppWrapper;

/// As Kubernetes has it: an image with no tag and no digest is the latest, and the latest is always pulled.
fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    let is_latest = tag.map_or(digest.is_empty() && !name.is_empty(), |tag| tag == "latest");
    if is_latest { "Always" } else { "IfNotPresent" }
}

/// Fills in the defaults that Kueue does (`copyContainers`).
fn complete(container: &mut Value) {
    let defaults = [
        ("terminationMessagePath", "/dev/termination-log"),
        ("terminationMessagePolicy", "File"),
        ("imagePullPolicy", pull_policy(container["image"].text())),
    ];
    for (field, default) in defaults {
        if container[field].text().is_empty() {
            json_patch::merge(container, &json!({field: default}));
        }
    }
    for list in ["/resources/requests", "/resources/limits"] {
        for amount in fields_at(container, list).into_iter().flat_map(|amounts| amounts.values_mut()) {
            let nanos = Quantity::deserialize(&*amount).map_or(0, Quantity::nanos);
            if nanos % 1_000_000 > 0 {
                *amount = format!("{}m", nanos / 1_000_000 + 1).into();
            }
        }
    }
}

/// Follows a path such as `template.spec.workerGroupSpecs[0].template` through a component. Gives the template that it
/// ends at, and what the labels of that one's pods call it: the group, the replicated Job or the type of replica on the way.
fn follow<'a>(component: &'a Value, path: &str) -> (&'a Value, Option<String>) {
    let (mut at, mut role, mut before) = (component, None, "");
    for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
        at = step.parse::<usize>().map_or_else(|_| &at[step], |index| &at[index]);
        role = match (before, step) {
            ("workerGroupSpecs", _) => at["groupName"].as_str(),
            ("replicatedJobs", _) => at["name"].as_str(),
            (_, "headGroupSpec") => Some("head"),
            _ if before.ends_with("ReplicaSpecs") => Some(step),
            _ => role,
        };
        before = step;
    }
    (at, role.map(str::to_lowercase))
}

/// Its controller notes on each pod set how the wrapped kind numbers its pods.
fn ranks(annotations: &Value) -> Ranks {
    let noted =
        |what: &str| annotations[format!("workload.codeflare.dev.appwrapper/tas-{what}")].as_str().map(String::from);
    let count = noted("sub-group-count").and_then(|count| count.parse().ok());
    Ranks { label: noted("pod-index-label"), sub_groups: noted("sub-group-index-label").zip(count) }
}

/// Its controller lists each component's templates in the status, and Kueue takes them from there.
fn sets(wrapper: &Value) -> Result<Vec<Replicas>, Obstacle> {
    let (components, statuses) = (wrapper["spec"]["components"].items(), wrapper["status"]["componentStatus"].items());
    if components.len() != statuses.len() {
        return Err(Obstacle::new("does not list its components in its status yet", "import it once it does"));
    }
    let mut sets = Vec::new();
    for (component, status) in components.iter().zip(statuses) {
        for listed in status["podSets"].items() {
            let (found, role) = follow(component, listed["path"].text());
            if !found["spec"].is_object() {
                return Err(Obstacle::new("lists a pod template that it does not have", "skip its pods with a rule"));
            }
            let mut template = pick(found, COPIED);
            items_at(&mut template, "/spec/containers").for_each(complete);
            items_at(&mut template, "/spec/initContainers").for_each(complete);
            let name = format!("{}-{}", wrapper["metadata"]["name"].text(), sets.len());
            let set = Replicas::new(&name, listed["replicas"].count().unwrap_or(1), PodTemplate::of(&template));
            sets.push(Replicas {
                role,
                ranks: ranks(&listed["annotations"]),
                part: Some((status["kind"].text().into(), status["name"].text().into())),
                ..set
            });
        }
    }
    Ok(sets)
}

impl Suspendable for AppWrapper {
    fn resource(&self) -> Resource {
        Resource::new("workload.codeflare.dev/v1beta2", "AppWrapper", "appwrappers")
    }

    fn read(&self, wrapper: &Value, _: &Context) -> Blueprint {
        let phase = wrapper["status"]["phase"].text();
        // One that has failed holds its quota until its components are gone.
        let has_ended = phase == "Succeeded" || (phase == "Failed" && !wrapper.holds("ResourcesDeployed"));
        let life = Life::of(has_ended || wrapper.is_terminating(), wrapper["spec"]["suspend"] == true);
        Blueprint { is_ready: Some(wrapper.holds("PodsReady")), ..Blueprint::new(life, sets(wrapper)) }
            .unless(managed_elsewhere(&wrapper["spec"]["managedBy"], "workload.codeflare.dev/appwrapper-controller"))
    }

    fn fields(&self) -> Fields {
        &[
            ("spec", Part(&[("suspend managedBy", Whole), ("components", Templates)])),
            (
                "status",
                Part(&[
                    ("phase", Whole),
                    ("conditions", CONDITIONS),
                    ("componentStatus", Part(&[("kind name", Whole), ("podSets", Part(&[("path replicas", Whole)]))])),
                ]),
            ),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_image_is_always_pulled() {
        for image in ["work", "work:latest", "host:5000/work", "work:latest@sha256:0"] {
            assert_eq!(pull_policy(image), "Always", "{image}");
        }
        for image in ["work:1", "host:5000/work:1", "work@sha256:0", ""] {
            assert_eq!(pull_policy(image), "IfNotPresent", "{image}");
        }
    }
}
