//! KubeRay's three kinds, read as Kueue's `jobs/raycluster`, `jobs/rayjob` and `jobs/rayservice` integrations read them.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Context, Suspendable, managed_elsewhere, on_top};
use crate::k8s::blueprint::{Blueprint, Life, Obstacle, PodTemplate, Replicas};
use crate::k8s::fields::Keep::{Part, Whole};
use crate::k8s::fields::{CONDITIONS, Fields, Keep, POD_TEMPLATE};
use crate::k8s::loose::Loose;
use crate::k8s::object::Meta;
use crate::k8s::owner::Link;
use crate::k8s::quantity::Quantity;
use crate::k8s::resource::Resource;
use crate::kueue::install::behaviour::Behaviour;

const HEAD: &str = "head";
const SUBMITTER: &str = "ray-job-submitter";
const OPERATOR: &str = "ray.io/kuberay-operator";
const FAULT_TOLERANT: &str = "ray.io/ft-enabled";

const CLUSTER: Keep = Part(&[
    ("suspend managedBy enableInTreeAutoscaling", Whole),
    ("gcsFaultToleranceOptions", Part(&[])),
    ("headGroupSpec", Part(&[("template", POD_TEMPLATE)])),
    ("workerGroupSpecs", Part(&[("groupName replicas numOfHosts", Whole), ("template", POD_TEMPLATE)])),
]);

pub struct RayCluster;
pub struct RayJob;
pub struct RayService;

/// A fault-tolerant cluster ends with a Job that cleans up Redis, for which the head keeps room (`accountForRedisCleanup`).
fn keep_room_for_cleanup(head: &mut Value) {
    let Some(ray) = head.pointer_mut("/spec/containers/0") else { return };
    for (resource, least) in [("cpu", json!("200m")), ("memory", json!("256Mi"))] {
        let amount = |value: &Value| Quantity::deserialize(value).ok();
        if amount(&ray["resources"]["requests"][resource]) < amount(&least) {
            json_patch::merge(ray, &json!({"resources": {"requests": {resource: least}}}));
        }
    }
}

fn head_template(owner: &Value, cluster: &Value, context: &Context) -> Result<Value, Obstacle> {
    let is_fault_tolerant = owner["metadata"]["annotations"][FAULT_TOLERANT].text().eq_ignore_ascii_case("true")
        || !cluster["gcsFaultToleranceOptions"].is_null();
    context.settled(Behaviour::CountsRedisCleanup, |counts| {
        let mut head = cluster["headGroupSpec"]["template"].clone();
        if counts && is_fault_tolerant {
            keep_room_for_cleanup(&mut head);
        }
        head
    })
}

/// The head, and then each group of workers with a pod for each of its hosts (`BuildPodSets`).
fn cluster_sets(head: &Value, cluster: &Value) -> Vec<Replicas> {
    let mut sets = vec![Replicas::new(HEAD, 1, PodTemplate::of(head))];
    for group in cluster["workerGroupSpecs"].items() {
        let hosts = group["numOfHosts"].count().unwrap_or(1).max(1);
        let count = group["replicas"].count().unwrap_or(1).saturating_mul(hosts);
        sets.push(Replicas::new(group["groupName"].text(), count, PodTemplate::of(&group["template"])));
    }
    sets
}

fn plain_sets(owner: &Value, cluster: &Value, context: &Context) -> Result<Vec<Replicas>, Obstacle> {
    Ok(cluster_sets(&head_template(owner, cluster, context)?, cluster))
}

/// Kueue takes an autoscaling cluster only as an elastic job. Its create webhook makes one, by putting a scheduling gate
/// into each template, and its validation does not let a job become elastic later (`validatedUpdateForEnabledWorkloadSlice`).
fn autoscaling(cluster: &Value) -> Option<Obstacle> {
    let why = "autoscales, which Kueue allows only for work that was created as an elastic job";
    let way_out = "import its pods one by one, or submit it again with a queue and kueue.x-k8s.io/elastic-job";
    (cluster["enableInTreeAutoscaling"] == true).then(|| Obstacle::new(why, way_out))
}

impl Suspendable for RayCluster {
    fn resource(&self) -> Resource {
        Resource::new("ray.io/v1", "RayCluster", "rayclusters")
    }

    fn read(&self, cluster: &Value, context: &Context) -> Blueprint {
        let spec = &cluster["spec"];
        let life = Life::of(cluster.is_terminating(), spec["suspend"] == true);
        let is_ready = Some(cluster["status"]["state"] == "ready");
        Blueprint { is_ready, ..Blueprint::new(life, plain_sets(cluster, spec, context)) }
            .unless(managed_elsewhere(&spec["managedBy"], OPERATOR))
            .unless(autoscaling(spec))
    }

    fn fields(&self) -> Fields {
        &[("spec", CLUSTER), ("status", Part(&[("state", Whole)]))]
    }

    fn annotations(&self) -> &'static [&'static str] {
        &[FAULT_TOLERANT]
    }

    fn role_of<'a>(&self, pod: &'a Meta) -> Option<&'a str> {
        pod.label("ray.io/node-type").filter(|node| *node == HEAD).or(pod.label("ray.io/group"))
    }
}

/// What KubeRay gives a submitter that has no template of its own (`defaultSubmitterResources`).
fn submitter_resources() -> Value {
    json!({"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "500m", "memory": "200Mi"}})
}

/// The pod that submits the job, which no label of Ray's names.
fn submitter(spec: &Value, head: &Value) -> Replicas {
    let container =
        json!({"name": SUBMITTER, "image": head["spec"]["containers"][0]["image"], "resources": submitter_resources()});
    let usual = json!({"spec": {"containers": [container], "restartPolicy": "Never"}});
    let template = Some(&spec["submitterPodTemplate"]).filter(|given| !given.is_null()).unwrap_or(&usual);
    Replicas { role: None, ..Replicas::new("submitter", 1, PodTemplate::of(template)) }
}

fn job_sets(job: &Value, context: &Context) -> Result<Vec<Replicas>, Obstacle> {
    let (spec, cluster) = (&job["spec"], &job["spec"]["rayClusterSpec"]);
    let alone = head_template(job, cluster, context)?;
    let head = context.settled(Behaviour::CountsRaySidecar, |counts| {
        let mut head = alone.clone();
        if let Some(Value::Array(containers)) = head.pointer_mut("/spec/containers")
            && counts
            && spec["submissionMode"] == "SidecarMode"
        {
            containers.push(json!({"name": SUBMITTER, "resources": submitter_resources()}));
        }
        head
    })?;
    let mut sets = cluster_sets(&head, cluster);
    sets.extend((spec["submissionMode"] == "K8sJobMode").then(|| submitter(spec, &head)));
    Ok(sets)
}

/// Kueue's webhook refuses both.
fn job_obstacle(spec: &Value) -> Option<Obstacle> {
    if spec["clusterSelector"].as_object().is_some_and(|selector| !selector.is_empty()) {
        let why = "runs on a cluster that is not its own, and Kueue does not queue such a job";
        return Some(Obstacle::new(why, "import that RayCluster, and skip the job's own pod with a rule"));
    }
    let why = "keeps its cluster when it ends, so Kueue would free quota that is still in use";
    let way_out = "set its shutdownAfterJobFinishes, or import its pods one by one";
    (spec["shutdownAfterJobFinishes"] != true).then(|| Obstacle::new(why, way_out))
}

impl Suspendable for RayJob {
    fn resource(&self) -> Resource {
        Resource::new("ray.io/v1", "RayJob", "rayjobs")
    }

    fn read(&self, job: &Value, context: &Context) -> Blueprint {
        let (spec, status) = (&job["spec"], &job["status"]);
        let has_ended = job.is_terminating() || ["Complete", "Failed"].contains(&status["jobDeploymentStatus"].text());
        let is_ready = Some(status["rayClusterStatus"]["state"] == "ready");
        Blueprint { is_ready, ..Blueprint::new(Life::of(has_ended, spec["suspend"] == true), job_sets(job, context)) }
            .unless(managed_elsewhere(&spec["managedBy"], OPERATOR))
            .unless(job_obstacle(spec))
            .unless(autoscaling(&spec["rayClusterSpec"]))
    }

    fn fields(&self) -> Fields {
        &[
            (
                "spec",
                Part(&[
                    ("suspend managedBy submissionMode shutdownAfterJobFinishes clusterSelector", Whole),
                    ("rayClusterSpec", CLUSTER),
                    ("submitterPodTemplate", POD_TEMPLATE),
                ]),
            ),
            ("status", Part(&[("jobDeploymentStatus", Whole), ("rayClusterStatus", Part(&[("state", Whole)]))])),
        ]
    }

    fn annotations(&self) -> &'static [&'static str] {
        &[FAULT_TOLERANT]
    }

    fn pick<'a>(&self, chain: &[Link<'a>]) -> Option<Link<'a>> {
        on_top(chain, &self.resource(), "RayCronJob")
    }
}

/// A second cluster runs beside the first until an upgrade is over, and the Workload has room for one.
fn upgrading(service: &Value) -> Option<Obstacle> {
    let is_upgrading = !service["status"]["pendingServiceStatus"]["rayClusterName"].text().is_empty();
    is_upgrading.then(|| Obstacle::new("is starting a new cluster", "import it once that has taken over"))
}

impl Suspendable for RayService {
    fn resource(&self) -> Resource {
        Resource::new("ray.io/v1", "RayService", "rayservices")
    }

    fn read(&self, service: &Value, context: &Context) -> Blueprint {
        let cluster = &service["spec"]["rayClusterConfig"];
        let life = Life::of(service.is_terminating(), cluster["suspend"] == true);
        Blueprint {
            is_ready: Some(service.holds("Ready")),
            ..Blueprint::new(life, plain_sets(service, cluster, context))
        }
        .unless(managed_elsewhere(&service["spec"]["managedBy"], OPERATOR))
        .unless(autoscaling(cluster))
        .unless(upgrading(service))
    }

    fn fields(&self) -> Fields {
        &[
            ("spec", Part(&[("managedBy", Whole), ("rayClusterConfig", CLUSTER)])),
            (
                "status",
                Part(&[("conditions", CONDITIONS), ("pendingServiceStatus", Part(&[("rayClusterName", Whole)]))]),
            ),
        ]
    }

    fn annotations(&self) -> &'static [&'static str] {
        &[FAULT_TOLERANT]
    }

    fn needs(&self) -> Option<Behaviour> {
        Some(Behaviour::RayServices)
    }
}
