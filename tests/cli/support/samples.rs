//! A running owner of each kind that Kueue can suspend, with all that its operator would have made.

use serde_json::{Value, json};

use super::objects::*;

/// The value of an env variable in every template.
pub const SECRET: &str = "hunter2";

pub struct Sample {
    /// What gets the Workload.
    pub owner: Value,
    /// What has to exist before it.
    pub before: Vec<Value>,
    /// Its children, each before its own, and its pods.
    pub parts: Vec<Value>,
    /// The JSON pointer of the field that suspends it.
    pub suspend: &'static str,
    /// Its status once it has succeeded. Null for a kind that runs until it is deleted.
    pub success: Value,
}

impl Sample {
    fn new(owner: Value, suspend: &'static str, success: Value) -> Self {
        Self { owner: owner.with(suspend, false), before: Vec::new(), parts: Vec::new(), suspend, success }
    }

    pub fn objects(&self) -> Vec<Value> {
        self.before.iter().chain([&self.owner]).chain(&self.parts).cloned().collect()
    }

    pub fn pods(&self) -> usize {
        self.parts.iter().filter(|part| part.kind() == "Pod").count()
    }

    /// Adds `count` pods of `parent` with these labels and this template.
    fn run(&mut self, parent: &Value, count: usize, labels: Value, template: &Value) {
        for _ in 0..count {
            let pod = pod(parent.namespace(), &format!("{}-p{}", self.owner.name(), self.parts.len()));
            self.parts
                .push(pod.merged(template.clone()).merged(json!({"metadata": {"labels": labels}})).owned_by(parent));
        }
    }

    /// Adds a Job of `parent` with its pods, which Kubernetes' controller takes for its own.
    fn run_job(&mut self, parent: &Value, name: &str, count: usize, labels: Value, template: &Value) {
        let job = selecting(job(parent.namespace(), name, count), template).owned_by(parent);
        self.parts.push(job.clone());
        self.run(&job, count, labels.with("/job", name), template);
    }
}

fn selecting(job: Value, template: &Value) -> Value {
    let own = json!({"job": job.name()});
    let template = template.clone().merged(json!({"metadata": {"labels": own}}));
    job.with("/spec/template", template)
        .merged(json!({"spec": {"manualSelector": true, "selector": {"matchLabels": own}}}))
}

/// A pod template that can run only on `h100`, so that Kueue gives its twin that flavor too.
pub fn template(name: &str, requests: Value) -> Value {
    let main = container(name, requests).with("/env", json!([{"name": "TOKEN", "value": SECRET}]));
    json!({"metadata": {"labels": {"queue": "q"}},
        "spec": {"nodeSelector": {"gpu": "h100"}, "restartPolicy": "Never", "containers": [main]}})
}

fn small(name: &str) -> Value {
    template(name, json!({"cpu": "500m", "memory": "1Gi"}))
}

fn large(name: &str) -> Value {
    template(name, json!({"cpu": "2", "memory": "4Gi", GPU: "1"}))
}

fn holding(kind: &str) -> Value {
    json!({"conditions": [condition(kind, "True", kind)]})
}

fn replicated(name: &str, replicas: usize, pods: usize, template: &Value) -> Value {
    json!({"name": name, "replicas": replicas, "template": {"spec": {"parallelism": pods, "completions": pods, "template": template}}})
}

fn ready_jobs(jobs: &[(&str, usize)]) -> Value {
    let status = |&(name, n): &(&str, usize)| json!({"name": name, "ready": n, "active": n, "succeeded": 0, "failed": 0, "suspended": 0});
    jobs.iter().map(status).collect()
}

const PART: &str = "jobset.sigs.k8s.io/replicatedjob-name";

/// Its sets are not in the order of their names.
pub fn job_set(namespace: &str) -> Sample {
    let jobs = json!([replicated("solo", 1, 1, &small("main")), replicated("choir", 2, 2, &large("main"))]);
    let owner = object("JobSet", namespace, "jobset")
        .with("/spec/replicatedJobs", jobs)
        .with("/status/replicatedJobsStatus", ready_jobs(&[("solo", 1), ("choir", 2)]));
    let mut sample = Sample::new(owner.clone(), "/spec/suspend", holding("Completed"));
    sample.run_job(&owner, "jobset-solo-0", 1, json!({PART: "solo"}), &small("main"));
    for name in ["jobset-choir-0", "jobset-choir-1"] {
        sample.run_job(&owner, name, 2, json!({PART: "choir"}), &large("main"));
    }
    sample
}

/// Each type of replica but the last has one small pod.
fn training(namespace: &str, kind: &str, field: &str, types: &[&str]) -> Sample {
    let label = if kind == "MPIJob" { "training.kubeflow.org/job-role" } else { "training.kubeflow.org/replica-type" };
    let status = holding("Running").with("/replicaStatuses", json!({}));
    let owner = object(kind, namespace, &kind.to_lowercase()).with("/status", status);
    let mut sample = Sample::new(owner.clone(), "/spec/runPolicy/suspend", holding("Succeeded"));
    for (at, name) in types.iter().enumerate() {
        let (count, template) = if at + 1 == types.len() { (2, large("main")) } else { (1, small("main")) };
        sample.owner["spec"][field][name] = json!({"replicas": count, "template": template});
        sample.run(&owner, count, json!({label: name.to_lowercase()}), &template);
    }
    sample
}

/// The TrainJob overrides its runtime's size, command, env and resources.
fn train_job(namespace: &str) -> Sample {
    let node = replicated("node", 1, 1, &small("node"))
        .with("/template/metadata/labels", json!({"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}));
    let runtime = object("TrainingRuntime", namespace, "torch").with(
        "/spec",
        json!({"mlPolicy": {"numNodes": 1, "torch": {}}, "template": {"spec": {"replicatedJobs": [node]}}}),
    );
    let trainer = json!({"numNodes": 2, "command": ["train"], "env": [{"name": "EPOCHS", "value": SECRET}],
        "resourcesPerNode": large("node")["spec"]["containers"][0]["resources"]});
    let spec = json!({"runtimeRef": {"apiGroup": "trainer.kubeflow.org", "kind": "TrainingRuntime", "name": "torch"}, "trainer": trainer,
        "runtimePatches": [{"manager": "kueue.x-k8s.io/manager", "trainingRuntimeSpec": {"template": {"spec": {}}}}]});
    let owner = object("TrainJob", namespace, "trainjob")
        .with("/spec", spec)
        .with("/status/jobsStatus", ready_jobs(&[("node", 1)]));
    let set = object("JobSet", namespace, "trainjob")
        .with("/spec/replicatedJobs", json!([replicated("node", 1, 2, &large("node"))]))
        .owned_by(&owner);
    let mut sample = Sample {
        before: vec![runtime],
        parts: vec![set.clone()],
        ..Sample::new(owner, "/spec/suspend", holding("Complete"))
    };
    sample.run_job(&set, "trainjob-node-0", 2, json!({PART: "node"}), &large("node"));
    sample
}

fn ray_spec(head: &Value) -> Value {
    let workers = json!({"groupName": "gpus", "replicas": 1, "minReplicas": 1, "maxReplicas": 1, "numOfHosts": 2, "rayStartParams": {}, "template": large("ray")});
    json!({"headGroupSpec": {"template": head, "rayStartParams": {}}, "workerGroupSpecs": [workers]})
}

/// Adds the pods of a cluster, which is the owner or else becomes its child.
fn run_ray(sample: &mut Sample, head: &Value) {
    let mut cluster = sample.owner.clone();
    if cluster.kind() != "RayCluster" {
        cluster = object("RayCluster", cluster.namespace(), &format!("{}-1", cluster.name()))
            .with("/spec", ray_spec(&small("ray")))
            .owned_by(&cluster);
        sample.parts.push(cluster.clone());
    }
    sample.run(&cluster, 1, json!({"ray.io/node-type": "head", "ray.io/group": "headgroup"}), head);
    sample.run(&cluster, 2, json!({"ray.io/node-type": "worker", "ray.io/group": "gpus"}), &large("ray"));
}

pub fn ray_cluster(namespace: &str) -> Sample {
    let owner = object("RayCluster", namespace, "raycluster")
        .with("/spec", ray_spec(&small("ray")))
        .with("/status/state", "ready");
    let mut sample = Sample::new(owner, "/spec/suspend", Value::Null);
    run_ray(&mut sample, &small("ray"));
    sample
}

/// Its submitter has no template, and so is the one that KubeRay makes up.
fn ray_job(namespace: &str) -> Sample {
    let spec = json!({"entrypoint": "train", "submissionMode": "K8sJobMode", "shutdownAfterJobFinishes": true, "rayClusterSpec": ray_spec(&small("ray"))});
    let status =
        json!({"jobDeploymentStatus": "Running", "jobStatus": "RUNNING", "rayClusterStatus": {"state": "ready"}});
    let owner = object("RayJob", namespace, "rayjob").with("/spec", spec).with("/status", status);
    let mut sample = Sample::new(
        owner.clone(),
        "/spec/suspend",
        json!({"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}),
    );
    run_ray(&mut sample, &small("ray"));
    let submitter = template("ray-job-submitter", json!({"cpu": "500m", "memory": "200Mi"}))
        .merged(json!({"spec": {"nodeName": "a100", "nodeSelector": null}}));
    sample.run_job(&owner, "rayjob", 1, json!({}), &submitter);
    sample
}

fn ray_service(namespace: &str) -> Sample {
    let owner = object("RayService", namespace, "rayservice")
        .with("/spec/rayClusterConfig", ray_spec(&small("ray")))
        .with("/status", holding("Ready"));
    let mut sample = Sample::new(owner, "/spec/rayClusterConfig/suspend", Value::Null);
    run_ray(&mut sample, &small("ray"));
    sample
}

/// It wraps a Job and a bare pod.
fn app_wrapper(namespace: &str) -> Sample {
    let sets = |path: &str, replicas: usize| json!([{"path": path, "replicas": replicas}]);
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "wrapped"},
        "spec": {"parallelism": 2, "completions": 2, "template": large("main")}});
    let bare = small("main").merged(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "appwrapper-p3"}}));
    let components = [(job, sets("template.spec.template", 2)), (bare, sets("template", 1))];
    let listed = components.each_ref().map(|(part, sets)| json!({"apiVersion": part["apiVersion"], "kind": part.kind(), "name": part.name(), "podSets": sets}));
    let status = holding("PodsReady").merged(json!({"phase": "Running", "componentStatus": listed}));
    let components = components.map(|(part, sets)| json!({"template": part, "podSets": sets}));
    let owner = object("AppWrapper", namespace, "appwrapper")
        .with("/spec/components", json!(components))
        .with("/status", status);
    let mut sample = Sample::new(owner.clone(), "/spec/suspend", json!({"phase": "Succeeded"}));
    sample.run_job(&owner, "wrapped", 2, json!({}), &large("main"));
    sample.run(&owner, 1, json!({}), &small("main"));
    sample
}

/// The driver's pod owns those of the executors.
fn spark(namespace: &str) -> Sample {
    let side = |cpu: &str, memory: &str| json!({"coreRequest": cpu, "memory": memory, "nodeSelector": {"gpu": "h100"}, "env": [{"name": "TOKEN", "value": SECRET}]});
    let executor = side("2", "4g").merged(json!({"instances": 2, "gpu": {"name": GPU, "quantity": 1}}));
    let spec = json!({"type": "Scala", "mode": "cluster", "sparkVersion": "4.0.0", "mainApplicationFile": "local:///a.jar",
        "driver": side("500m", "1024m"), "executor": executor});
    let status = json!({"applicationState": {"state": "RUNNING"}, "driverInfo": {}, "executorState": {"one": "RUNNING", "two": "RUNNING"}});
    let owner = object("SparkApplication", namespace, "spark").with("/spec", spec).with("/status", status);
    let mut sample = Sample::new(
        owner.clone(),
        "/spec/suspend",
        json!({"applicationState": {"state": "COMPLETED"}, "driverInfo": {}}),
    );
    sample.run(&owner, 1, json!({"spark-role": "driver"}), &small("driver"));
    sample.run(&sample.parts[0].clone(), 2, json!({"spark-role": "executor"}), &large("executor"));
    sample
}

pub fn cron_job(namespace: &str) -> Sample {
    let cron = object("CronJob", namespace, "nightly")
        .with("/spec", json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": {"template": large("main")}}}));
    let owner = selecting(job(namespace, "nightly-1", 2), &large("main")).owned_by(&cron);
    let mut sample = Sample { before: vec![cron], ..Sample::new(owner.clone(), "/spec/suspend", Value::Null) };
    sample.run(&owner, 2, json!({"job": "nightly-1"}), &large("main"));
    sample
}

/// One of each kind that this release of Kueue has an integration for.
pub fn all(namespace: &str, release: &str) -> Vec<Sample> {
    let mut samples = vec![
        job_set(namespace),
        training(namespace, "PyTorchJob", "pytorchReplicaSpecs", &["Master", "Worker"]),
        training(namespace, "TFJob", "tfReplicaSpecs", &["Worker", "Chief", "Evaluator", "PS"]),
        training(namespace, "XGBoostJob", "xgbReplicaSpecs", &["Master", "Worker"]),
        training(namespace, "PaddleJob", "paddleReplicaSpecs", &["Master", "Worker"]),
        training(namespace, "JAXJob", "jaxReplicaSpecs", &["Worker"]),
        training(namespace, "MPIJob", "mpiReplicaSpecs", &["Launcher", "Worker"]),
        train_job(namespace),
        ray_cluster(namespace),
        ray_job(namespace),
        app_wrapper(namespace),
        cron_job(namespace),
    ];
    if release >= "0.17" {
        samples.extend([ray_service(namespace), spark(namespace)]);
    }
    samples
}

fn serving(name: &str, template: Value) -> Value {
    template.merged(json!({"metadata": {"labels": {"app": name}}, "spec": {"restartPolicy": "Always"}}))
}

/// A Deployment, ReplicaSet or StatefulSet, for its real controller to run.
pub fn replicas(kind: &str, namespace: &str, name: &str, count: usize) -> Value {
    app(kind, namespace, name).merged(json!({"spec": {"replicas": count, "template": serving(name, small("main"))}}))
}

/// Two groups of a leader and two workers, for its real controller to run.
pub fn leader_worker_set(namespace: &str) -> Value {
    let templates = json!({"size": 3, "leaderTemplate": serving("llm", small("main")), "workerTemplate": serving("llm", large("main"))});
    object("LeaderWorkerSet", namespace, "llm").with("/spec", json!({"replicas": 2, "leaderWorkerTemplate": templates}))
}
