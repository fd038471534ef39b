//! A TrainJob, read as Kueue's `jobs/trainjob` integration reads it.
//!
//! Kueue does not look at the JobSet that runs. It builds one anew from the TrainJob and its runtime, with a part of
//! Trainer's own code (`getChildJobSet`). This file builds the same, and refuses the shapes for which it cannot be sure to.

use serde_json::{Value, json};

use super::job_set::{JOB_STATUSES, REPLICATED_JOBS};
use super::{Context, Suspendable, depends_on_release, job_set, managed_elsewhere};
use crate::k8s::blueprint::{Blueprint, Life, Obstacle};
use crate::k8s::fields::Keep::{Blank, Part, Whole};
use crate::k8s::fields::{CONDITIONS, ENV, Fields, Keep, pick};
use crate::k8s::loose::{Loose, items_at};
use crate::k8s::resource::{Key, Resource};
use crate::kueue::install::behaviour::{Answer, Behaviour};

const VERSION: &str = "trainer.kubeflow.org/v1alpha1";
/// The label that says which step of the training a replicated Job is.
const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the container that trains, and of the Job that it is in under MPI.
const NODE: &str = "node";
const CONTAINERS: &str = "/template/spec/template/spec/containers";
const ONE_BY_ONE: &str = "import its pods one by one";

const RUNTIME: Fields = &[(
    "spec",
    Part(&[("mlPolicy", Whole), ("template", Part(&[("spec", Part(&[("replicatedJobs", REPLICATED_JOBS)]))]))]),
)];
const OVERRIDE: Keep = Part(&[("nodeSelector affinity tolerations", Whole), ("containers initContainers", Part(&[]))]);
const PATCHED_JOBS: Keep =
    Part(&[("name", Whole), ("template", Part(&[("spec", Part(&[("template", Part(&[("spec", OVERRIDE)]))]))]))]);

pub struct TrainJob;

fn runtime_key(job: &Value) -> Key {
    let reference = &job["spec"]["runtimeRef"];
    let (kind, namespace) = match reference["kind"].text() {
        "TrainingRuntime" => ("TrainingRuntime", job["metadata"]["namespace"].text()),
        _ => ("ClusterTrainingRuntime", ""),
    };
    Resource::new(VERSION, kind, &format!("{}s", kind.to_lowercase())).key(namespace, reference["name"].text())
}

/// The changes that the TrainJob makes to the pod specs of its runtime, each with the name of the Job that it is for.
fn overrides(spec: &Value) -> Vec<(&Value, &Value)> {
    let mut found = Vec::new();
    for older in spec["podTemplateOverrides"].items() {
        found.extend(older["targetJobs"].items().iter().map(|target| (&target["name"], &older["spec"])));
    }
    for patch in spec["runtimePatches"].items() {
        let jobs = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"].items();
        found.extend(jobs.iter().map(|job| (&job["name"], &job["template"]["spec"]["template"]["spec"])));
    }
    found
}

/// Trainer's plugins set these. Kueue leaves out what they add, but not always what they overwrite.
fn is_set_by_plugins(container: &Value) -> bool {
    let is_theirs = |name: &str| ["PET_", "JAX_", "OMPI_"].iter().any(|prefix| name.starts_with(prefix));
    container["env"].items().iter().any(|variable| is_theirs(variable["name"].text()))
        || container["ports"].items().iter().any(|port| port["containerPort"] == 29500)
}

/// What makes Kueue's JobSet differ from the one that is built here, worded to follow the TrainJob's name.
fn unfamiliar(spec: &Value, runtime: &Value) -> Option<&'static str> {
    let mut policies = runtime["mlPolicy"].as_object().into_iter().flat_map(|policy| policy.keys());
    let jobs = runtime["template"]["spec"]["replicatedJobs"].items();
    let mut containers = jobs.iter().filter_map(|job| job.pointer(CONTAINERS)).flat_map(Value::items);
    let changes_containers = |pod: &Value| ["containers", "initContainers"].iter().any(|list| !pod[list].is_null());
    if policies.any(|policy| !["numNodes", "torch", "jax", "mpi"].contains(&policy.as_str())) {
        Some("has a runtime whose policy is not torch, jax or mpi")
    } else if spec["trainer"]["command"] == json!(["tune", "run"]) {
        Some("uses TorchTune, whose command Trainer writes itself")
    } else if overrides(spec).iter().any(|(_, pod)| changes_containers(pod)) {
        Some("patches the containers of its runtime")
    } else {
        containers.any(is_set_by_plugins).then_some("has a runtime that sets variables or ports which Trainer sets too")
    }
}

/// Replaces the variables of the same names, and appends the others (`UpsertEnvVars`).
fn set_env(container: &mut Value, variables: &[Value]) {
    let mut env = container["env"].items().to_vec();
    for variable in variables {
        match env.iter_mut().find(|have| have["name"] == variable["name"]) {
            Some(have) => *have = variable.clone(),
            None => env.push(variable.clone()),
        }
    }
    json_patch::merge(container, &json!({"env": env}));
}

fn containers_named<'a>(job: &'a mut Value, name: &str) -> impl Iterator<Item = &'a mut Value> {
    items_at(job, CONTAINERS).filter(move |container| container["name"] == name)
}

/// Tells an initializer where its `source` is (`Builder.Initializer`).
fn initialize(container: &mut Value, source: &Value) {
    let location = source["storageUri"].as_str().map(|uri| json!({"name": "STORAGE_URI", "value": uri}));
    set_env(container, location.as_slice());
    set_env(container, source["env"].items());
    if !source["secretRef"].is_null() {
        let secret = json!({"secretRef": {"name": source["secretRef"]["name"]}});
        let all = [container["envFrom"].items(), &[secret]].concat();
        json_patch::merge(container, &json!({"envFrom": all}));
    }
}

/// Gives a container that trains the TrainJob's resources and env (`Builder.Trainer`).
fn equip(container: &mut Value, trainer: &Value, merges: bool) {
    let given = pick(&trainer["resourcesPerNode"], &[("limits requests", Whole)]);
    if given != json!({}) {
        json_patch::merge(
            container,
            &if merges { json!({"resources": {"claims": null}}) } else { json!({"resources": null}) },
        );
        json_patch::merge(container, &json!({"resources": given}));
    }
    set_env(container, trainer["env"].items());
}

/// How many pods each of the replicated Job's replicas runs (`newRuntimeInfo`, and each plugin's `EnforceMLPolicy`).
fn size(job: &Value, is_trainer: bool, policy: &Value, nodes: Option<u32>) -> u32 {
    let usual =
        if is_trainer && !policy.is_null() { &policy["numNodes"] } else { &job["template"]["spec"]["parallelism"] };
    match nodes {
        Some(nodes) if policy["mpi"].is_null() && is_trainer => nodes,
        Some(nodes) if job["name"] == NODE && policy["mpi"]["runLauncherAsNode"] == true => nodes.max(2) - 1,
        Some(nodes) if job["name"] == NODE && !policy["mpi"].is_null() => nodes,
        _ => usual.count().unwrap_or(1).max(1),
    }
}

/// One replicated Job of the runtime, as this TrainJob makes it.
fn build(mut job: Value, spec: &Value, policy: &Value, merges: bool) -> Value {
    let (trainer, step) = (&spec["trainer"], job["template"]["metadata"]["labels"][STEP].text().to_owned());
    for (name, pod) in overrides(spec) {
        if *name == job["name"] && pod.is_object() {
            json_patch::merge(&mut job, &json!({"template": {"spec": {"template": {"spec": pod}}}}));
        }
    }
    let size = size(&job, step == "trainer", policy, trainer["numNodes"].count());
    json_patch::merge(&mut job, &json!({"template": {"spec": {"parallelism": size, "completions": size}}}));
    if ["trainer", "dataset-initializer", "model-initializer"].contains(&step.as_str()) {
        json_patch::merge(&mut job, &json!({"replicas": 1}));
    }
    if let Some(source) = step.strip_suffix("-initializer") {
        containers_named(&mut job, &step).for_each(|container| initialize(container, &spec["initializer"][source]));
    }
    let trains = step == "trainer" || (job["name"] == NODE && policy["mpi"]["runLauncherAsNode"] == true);
    for container in containers_named(&mut job, NODE).filter(|_| trains) {
        for field in
            ["image", "command", "args"].into_iter().filter(|field| step == "trainer" && !trainer[field].is_null())
        {
            json_patch::merge(container, &json!({field: trainer[field]}));
        }
        // Trainer merges resources only where the runtime has a policy.
        let given = json!({"env": trainer["env"]});
        equip(container, if merges && policy.is_null() { &given } else { trainer }, merges);
    }
    job
}

fn replicated_jobs(spec: &Value, runtime: &Value, context: &Context) -> Result<Value, Obstacle> {
    match context.behaviours.has(Behaviour::CountsTrainerNodes) {
        Answer::Yes => {}
        Answer::Unknown => return Err(depends_on_release()),
        Answer::No => {
            return Err(Obstacle::new("would be miscounted by this release of Kueue", "upgrade it to 0.15.1 or later"));
        }
    }
    if let Some(why) = unfamiliar(spec, runtime) {
        return Err(Obstacle::new(format!("{why}, so the Workload that Kueue expects cannot be told"), ONE_BY_ONE));
    }
    context.settled(Behaviour::MergesTrainerResources, |merges| {
        let jobs = runtime["template"]["spec"]["replicatedJobs"].items().iter();
        jobs.map(|job| build(job.clone(), spec, &runtime["mlPolicy"], merges)).collect()
    })
}

/// Kueue's webhook adds a patch of its own to each new TrainJob, and can neither stop nor start one that lacks it
/// (`getKueueRuntimePatch`). Trainer does not let one be added while the job runs (`checkRuntimePatchesImmutability`).
fn unrestorable(spec: &Value, context: &Context) -> Option<Obstacle> {
    let has_patch = spec["runtimePatches"].items().iter().any(|patch| patch["manager"] == "kueue.x-k8s.io/manager");
    let why = "was created without Kueue's webhook, so after a preemption it would keep its quota and never resume";
    (!has_patch && context.behaviours.has(Behaviour::PatchesTrainJobs).maybe()).then(|| Obstacle::new(why, ONE_BY_ONE))
}

impl Suspendable for TrainJob {
    fn resource(&self) -> Resource {
        Resource::new(VERSION, "TrainJob", "trainjobs")
    }

    fn read(&self, job: &Value, context: &Context) -> Blueprint {
        let (spec, key) = (&job["spec"], runtime_key(job));
        let life =
            Life::of(job.is_terminating() || job.holds("Complete") || job.holds("Failed"), spec["suspend"] == true);
        let Some(runtime) = context.companion(&key) else {
            let way_out = format!("grant the right to get {}; with -f, add it to the files", key.resource.plural);
            let unread = Obstacle::new(format!("is built from {key}, which could not be read"), way_out);
            return Blueprint { lacks: Some(key), ..Blueprint::new(life, Err(unread)) };
        };
        let blueprint = match replicated_jobs(spec, &runtime["spec"], context) {
            Ok(jobs) => job_set::blueprint(life, jobs.items(), job["status"]["jobsStatus"].items()),
            Err(obstacle) => Blueprint::new(life, Err(obstacle)),
        };
        blueprint
            .unless(managed_elsewhere(&spec["managedBy"], "trainer.kubeflow.org/trainjob-controller"))
            .unless(unrestorable(spec, context))
    }

    fn fields(&self) -> Fields {
        const SPEC: Fields = &[
            ("suspend managedBy runtimeRef", Whole),
            ("trainer", Part(&[("image numNodes resourcesPerNode", Whole), ("env", ENV)])),
            ("initializer", Part(&[("dataset model", Part(&[("storageUri", Blank), ("env", ENV)]))])),
            ("podTemplateOverrides", Part(&[("targetJobs", Whole), ("spec", OVERRIDE)])),
            (
                "runtimePatches",
                Part(&[
                    ("manager", Whole),
                    (
                        "trainingRuntimeSpec",
                        Part(&[("template", Part(&[("spec", Part(&[("replicatedJobs", PATCHED_JOBS)]))]))]),
                    ),
                ]),
            ),
        ];
        &[("spec", Part(SPEC)), ("status", Part(&[("conditions", CONDITIONS), ("jobsStatus", JOB_STATUSES)]))]
    }

    fn companions(&self) -> &'static [(&'static str, Fields)] {
        &[("TrainingRuntime", RUNTIME), ("ClusterTrainingRuntime", RUNTIME)]
    }
}
