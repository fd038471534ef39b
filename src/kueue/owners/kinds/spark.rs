//! A SparkApplication, read as Kueue's `jobs/sparkapplication` integration reads it. That builds the driver's and the
//! executors' templates from Spark's own fields, and not from the pod templates that the application may have.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Context, Suspendable, on_top};
use crate::k8s::blueprint::{Blueprint, Life, Obstacle, PodTemplate, Replicas};
use crate::k8s::fields::Keep::{Part, Whole};
use crate::k8s::fields::{CONTAINERS, Fields};
use crate::k8s::loose::Loose;
use crate::k8s::object::Meta;
use crate::k8s::owner::Link;
use crate::k8s::quantity::Quantity;
use crate::k8s::resource::Resource;
use crate::kueue::install::behaviour::Behaviour;

pub struct SparkApplication;

/// Spark counts memory as Java does, in powers of two. Only a unit in lower case is converted (`ConvertJavaMemoryString`).
fn in_binary_units(memory: &str) -> String {
    for unit in ['k', 'm', 'g', 't', 'p'] {
        for suffix in [unit.to_string(), format!("{unit}b")] {
            if memory.to_lowercase().ends_with(&suffix) {
                return format!("{}{}i", memory.strip_suffix(&suffix).unwrap_or(memory), unit.to_ascii_uppercase());
            }
        }
    }
    memory.into()
}

fn resources(side: &Value) -> Result<Value, Obstacle> {
    let mut resources = json!({});
    let sources = [
        ("requests", "cpu", "coreRequest"),
        ("limits", "cpu", "coreLimit"),
        ("requests", "memory", "memory"),
        ("limits", "memory", "memoryLimit"),
    ];
    for (list, resource, field) in sources {
        let Some(given) = side[field].as_str() else { continue };
        let amount = Value::from(if resource == "memory" { in_binary_units(given) } else { given.into() });
        if Quantity::deserialize(&amount).is_err() {
            let why = format!("has a {field} that Kueue cannot read; it takes units such as 512m and 4g");
            return Err(Obstacle::new(why, "import its pods one by one"));
        }
        resources[list][resource] = amount;
    }
    let (gpu, count) = (side["gpu"]["name"].text(), side["gpu"]["quantity"].count().unwrap_or(0));
    if !gpu.is_empty() && count > 0 {
        resources["limits"][gpu] = count.to_string().into();
    }
    Ok(resources)
}

/// Adds each of `more` that is not there yet, by its name and image.
fn with_each(mut containers: Vec<Value>, more: &Value) -> Vec<Value> {
    for container in more.items() {
        if !containers.iter().any(|have| have["name"] == container["name"] && have["image"] == container["image"]) {
            containers.push(container.clone());
        }
    }
    containers
}

/// The template of the `driver` or of each `executor` (`mutateSparkPod`).
fn template(spec: &Value, role: &str) -> Result<PodTemplate, Obstacle> {
    let side = &spec[role];
    // Spark mounts its own scratch space.
    let is_mounted = |mount: &&Value| !mount["name"].text().starts_with("spark-local-dir-");
    let is_declared = |mount: &&Value| spec["volumes"].items().iter().any(|volume| volume["name"] == mount["name"]);
    let mounts = Vec::from_iter(side["volumeMounts"].items().iter().filter(is_mounted).filter(is_declared));
    let is_used = |volume: &&Value| mounts.iter().any(|mount| mount["name"] == volume["name"]);
    let main =
        json!({"name": format!("spark-kubernetes-{role}"), "resources": resources(side)?, "volumeMounts": mounts});
    let mut pod = json!({
        "containers": with_each(vec![main], &side["sidecars"]),
        "initContainers": with_each(Vec::new(), &side["initContainers"]),
        "volumes": Vec::from_iter(spec["volumes"].items().iter().filter(is_used)),
    });
    for field in ["priorityClassName", "nodeSelector", "affinity", "tolerations"] {
        json_patch::merge(&mut pod, &json!({field: side[field]}));
    }
    let mut metadata = side["template"]["metadata"].clone();
    for field in ["labels", "annotations"].into_iter().filter(|field| side[field].is_object()) {
        json_patch::merge(&mut metadata, &json!({field: side[field]}));
    }
    Ok(PodTemplate::of(&json!({"metadata": metadata, "spec": pod})))
}

fn sets(spec: &Value, executors: u32) -> Result<Vec<Replicas>, Obstacle> {
    let set = |role, count| Ok(Replicas::new(role, count, template(spec, role)?));
    Ok(vec![set("driver", 1)?, set("executor", executors)?])
}

/// Kueue's webhook refuses both.
fn obstacle(spec: &Value) -> Option<Obstacle> {
    let why = if spec["mode"] != "cluster" {
        "does not run in cluster mode, the only one that Kueue takes"
    } else if spec["dynamicAllocation"]["enabled"] == true {
        "allocates its executors dynamically, and Kueue needs to know their number"
    } else {
        return None;
    };
    Some(Obstacle::new(why, "import its pods one by one"))
}

impl Suspendable for SparkApplication {
    fn resource(&self) -> Resource {
        Resource::new("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications")
    }

    fn read(&self, application: &Value, _: &Context) -> Blueprint {
        let (spec, status) = (&application["spec"], &application["status"]);
        let (state, executors) = (status["applicationState"]["state"].text(), spec["executor"]["instances"].count());
        let has_ended = application.is_terminating() || ["COMPLETED", "FAILED", "SUBMISSION_FAILED"].contains(&state);
        let states = status["executorState"].as_object().into_iter().flat_map(|states| states.values());
        let up = states.filter(|state| ["RUNNING", "COMPLETED"].contains(&state.text())).count();
        let (life, executors) = (Life::of(has_ended, spec["suspend"] == true), executors.unwrap_or(0));
        let is_ready = Some(state == "RUNNING" && up >= executors as usize);
        Blueprint { is_ready, ..Blueprint::new(life, sets(spec, executors)) }.unless(obstacle(spec))
    }

    fn fields(&self) -> Fields {
        const SIDE: Fields = &[
            ("instances coreRequest coreLimit memory memoryLimit gpu labels", Whole),
            ("priorityClassName nodeSelector affinity tolerations", Whole),
            ("sidecars initContainers", CONTAINERS),
        ];
        &[
            (
                "spec",
                Part(&[
                    ("suspend mode", Whole),
                    ("dynamicAllocation", Part(&[("enabled", Whole)])),
                    ("driver executor", Part(SIDE)),
                ]),
            ),
            ("status", Part(&[("executorState", Whole), ("applicationState", Part(&[("state", Whole)]))])),
        ]
    }

    fn role_of<'a>(&self, pod: &'a Meta) -> Option<&'a str> {
        pod.label("spark-role")
    }

    fn pick<'a>(&self, chain: &[Link<'a>]) -> Option<Link<'a>> {
        on_top(chain, &self.resource(), "ScheduledSparkApplication")
    }

    fn needs(&self) -> Option<Behaviour> {
        Some(Behaviour::SparkApplications)
    }
}
