//! Kubeflow's training jobs, read as Kueue's `jobs/kubeflow` and `jobs/mpijob` integrations read them.
//! They differ only in their names: each has one pod set for each type of replica that is present.

use serde_json::Value;

use super::{Context, Suspendable, managed_elsewhere};
use crate::k8s::blueprint::{Blueprint, Life, Obstacle, PodTemplate, Ranks, Replicas};
use crate::k8s::fields::Keep::{Part, Whole};
use crate::k8s::fields::{CONDITIONS, Fields, Keep, POD_TEMPLATE};
use crate::k8s::loose::Loose;
use crate::k8s::object::Meta;
use crate::k8s::resource::Resource;

pub struct Training {
    kind: &'static str,
    version: &'static str,
    /// The field of the spec that holds the replicas.
    field: &'static str,
    /// The types of replica, in Kueue's order (`OrderedReplicaTypes`).
    types: &'static [&'static str],
    operator: &'static str,
}

const fn v1(kind: &'static str, field: &'static str, types: &'static [&'static str]) -> Training {
    Training { kind, version: "v1", field, types, operator: "kubeflow.org/training-operator" }
}

pub const PYTORCH: Training = v1("PyTorchJob", "pytorchReplicaSpecs", &["Master", "Worker"]);
pub const TENSORFLOW: Training = v1("TFJob", "tfReplicaSpecs", &["Chief", "Master", "PS", "Worker", "Evaluator"]);
pub const XGBOOST: Training = v1("XGBoostJob", "xgbReplicaSpecs", &["Master", "Worker"]);
pub const PADDLE: Training = v1("PaddleJob", "paddleReplicaSpecs", &["Master", "Worker"]);
pub const JAX: Training = v1("JAXJob", "jaxReplicaSpecs", &["Worker"]);
pub const MPI: Training = Training {
    version: "v2beta1",
    operator: "kubeflow.org/mpi-operator",
    ..v1("MPIJob", "mpiReplicaSpecs", &["Launcher", "Worker"])
};

const REPLICA_SPECS: Keep =
    Part(&[("Chief Master Launcher PS Worker Evaluator", Part(&[("replicas", Whole), ("template", POD_TEMPLATE)]))]);
const RUN_POLICY: Keep = Part(&[("suspend managedBy", Whole), ("schedulingPolicy", Part(&[("priorityClass", Whole)]))]);

/// An autoscaler changes the number of workers, and Kueue suspends an owner whose size differs from its Workload's.
fn autoscaled(spec: &Value) -> Option<Obstacle> {
    let why = "has an autoscaler, and Kueue would suspend it at its first change of size";
    let way_out = "take the metrics out of its elasticPolicy, or import its pods one by one";
    (!spec["elasticPolicy"]["metrics"].items().is_empty()).then(|| Obstacle::new(why, way_out))
}

impl Suspendable for Training {
    fn resource(&self) -> Resource {
        Resource::new(&format!("kubeflow.org/{}", self.version), self.kind, &format!("{}s", self.kind.to_lowercase()))
    }

    fn read(&self, job: &Value, _: &Context) -> Blueprint {
        let (spec, policy) = (&job["spec"], &job["spec"]["runPolicy"]);
        let mut sets = Vec::new();
        for name in self.types {
            let replicas = &spec[self.field][name];
            if !replicas.is_null() {
                let count = replicas["replicas"].count().unwrap_or(1);
                let ranks = Ranks::by("training.kubeflow.org/replica-index");
                sets.push(Replicas { ranks, ..Replicas::new(name, count, PodTemplate::of(&replicas["template"])) });
            }
        }
        let has_ended = job.is_terminating() || job.holds("Succeeded") || job.holds("Failed");
        let class = policy["schedulingPolicy"]["priorityClass"].as_str().filter(|class| !class.is_empty());
        Blueprint {
            is_ready: Some(job.holds("Running")),
            priority_class: class.map(String::from),
            ..Blueprint::new(Life::of(has_ended, policy["suspend"] == true), Ok(sets))
        }
        .unless(managed_elsewhere(&policy["managedBy"], self.operator))
        .unless(autoscaled(spec))
    }

    fn fields(&self) -> Fields {
        &[
            (
                "spec",
                Part(&[
                    ("pytorchReplicaSpecs tfReplicaSpecs xgbReplicaSpecs", REPLICA_SPECS),
                    ("paddleReplicaSpecs jaxReplicaSpecs mpiReplicaSpecs", REPLICA_SPECS),
                    ("runPolicy", RUN_POLICY),
                    ("elasticPolicy", Part(&[("metrics", Part(&[("type", Whole)]))])),
                ]),
            ),
            ("status", Part(&[("conditions", CONDITIONS)])),
        ]
    }

    /// MPI's operator uses the second label.
    fn role_of<'a>(&self, pod: &'a Meta) -> Option<&'a str> {
        pod.label("training.kubeflow.org/replica-type").or(pod.label("training.kubeflow.org/job-role"))
    }
}
