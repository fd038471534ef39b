//! The APIs that a test cluster serves.
//!
//! The CRDs here are small ones of our own, which keep only the rules that an importer can trip on.
//! `IMPORTER_TEST_CRDS` names a folder with the upstream ones to use instead, in the subfolders
//! `kueue-v1beta2`, `kueue-v1beta1`, `volcano` and, if it has that too, `owners`.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::objects::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Kueue, serving v1beta2.
    Kueue,
    KueueV1beta1,
    Volcano,
    /// Kubernetes alone.
    Bare,
}

const KUEUE_KINDS: [&str; 9] = [
    "Topology",
    "Workload",
    "LocalQueue",
    "ClusterQueue",
    "ResourceFlavor",
    "WorkloadPriorityClass",
    "AdmissionCheck",
    "ProvisioningRequestConfig",
    "Cohort",
];

/// The custom kinds of owner besides JobSet, and what they are built from. Only the tests about them serve them.
pub const OWNER_KINDS: [&str; 15] = [
    "PyTorchJob",
    "TFJob",
    "XGBoostJob",
    "PaddleJob",
    "JAXJob",
    "MPIJob",
    "TrainJob",
    "TrainingRuntime",
    "ClusterTrainingRuntime",
    "RayCluster",
    "RayJob",
    "RayService",
    "AppWrapper",
    "SparkApplication",
    "LeaderWorkerSet",
];

pub fn upstream() -> Option<PathBuf> {
    std::env::var_os("IMPORTER_TEST_CRDS").map(PathBuf::from)
}

pub fn upstream_owners() -> Option<PathBuf> {
    upstream().map(|root| root.join("owners")).filter(|folder| folder.exists())
}

fn read_all(folder: PathBuf) -> Vec<Value> {
    let files =
        fs::read_dir(&folder).unwrap_or_else(|error| panic!("IMPORTER_TEST_CRDS: {}: {error}", folder.display()));
    files.map(|file| serde_yaml::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap()).collect()
}

pub fn plural(kind: &str) -> String {
    let lower = kind.to_lowercase();
    match lower.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if lower.ends_with('s') => lower + "es",
        None => lower + "s",
    }
}

impl Api {
    pub fn is_kueue(self) -> bool {
        matches!(self, Self::Kueue | Self::KueueV1beta1)
    }

    pub fn kueue_version(self) -> &'static str {
        if self == Self::KueueV1beta1 { "v1beta1" } else { "v1beta2" }
    }

    pub fn version_of(self, kind: &str) -> &'static str {
        match kind {
            _ if KUEUE_KINDS.contains(&kind) && self == Self::KueueV1beta1 => "kueue.x-k8s.io/v1beta1",
            _ if KUEUE_KINDS.contains(&kind) => "kueue.x-k8s.io/v1beta2",
            "Queue" | "PodGroup" => "scheduling.volcano.sh/v1beta1",
            "ProvisioningRequest" => "autoscaling.x-k8s.io/v1",
            "Command" => "bus.volcano.sh/v1alpha1",
            "Numatopology" => "nodeinfo.volcano.sh/v1alpha1",
            "JobSet" => "jobset.x-k8s.io/v1alpha2",
            "PyTorchJob" | "TFJob" | "XGBoostJob" | "PaddleJob" | "JAXJob" => "kubeflow.org/v1",
            "MPIJob" => "kubeflow.org/v2beta1",
            "TrainJob" | "TrainingRuntime" | "ClusterTrainingRuntime" => "trainer.kubeflow.org/v1alpha1",
            "RayCluster" | "RayJob" | "RayService" => "ray.io/v1",
            "AppWrapper" => "workload.codeflare.dev/v1beta2",
            "SparkApplication" => "sparkoperator.k8s.io/v1beta2",
            "LeaderWorkerSet" => "leaderworkerset.x-k8s.io/v1",
            "Job" | "CronJob" => "batch/v1",
            "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" => "apps/v1",
            "PriorityClass" => "scheduling.k8s.io/v1",
            "Lease" => "coordination.k8s.io/v1",
            "DeviceClass" | "ResourceClaim" | "ResourceClaimTemplate" | "ResourceSlice" => "resource.k8s.io/v1",
            "MutatingAdmissionPolicy" | "MutatingAdmissionPolicyBinding" => "admissionregistration.k8s.io/v1beta1",
            "RuntimeClass" => "node.k8s.io/v1",
            "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
            "FlowSchema" | "PriorityLevelConfiguration" => "flowcontrol.apiserver.k8s.io/v1",
            _ if kind.contains("Role") => "rbac.authorization.k8s.io/v1",
            _ if kind.ends_with("WebhookConfiguration") || kind.starts_with("ValidatingAdmission") => {
                "admissionregistration.k8s.io/v1"
            }
            _ => "v1",
        }
    }

    /// Turns an object built for v1beta2 into the version that this cluster serves.
    pub fn convert(self, mut object: Value) -> Value {
        if self == Self::KueueV1beta1 && KUEUE_KINDS.contains(&object.kind()) {
            object["apiVersion"] = self.version_of(object.kind()).into();
            if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut)
                && let Some(cohort) = spec.remove("cohortName")
            {
                spec.insert("cohort".into(), cohort);
            }
        }
        object
    }

    pub fn crds(self) -> Vec<Value> {
        let folder = match self {
            Self::Bare => return Vec::new(),
            Self::Volcano => "volcano".into(),
            _ => format!("kueue-{}", self.kueue_version()),
        };
        let mut crds = match upstream() {
            Some(root) => self.read(root.join(folder)),
            None if self == Self::Volcano => self.volcano(),
            None => self.kueue(),
        };
        // An owner that is a custom resource.
        crds.push(self.crd("JobSet", "Namespaced", open(json!({}))));
        if self == Self::Volcano {
            // The real scheduler does nothing until it can list these.
            crds.push(self.crd("Numatopology", "Cluster", open(json!({}))));
        }
        crds
    }

    /// For a namespaced kind of another project, with no schema.
    pub fn open_crd(self, kind: &str) -> Value {
        self.crd(kind, "Namespaced", open(json!({})))
    }

    pub fn owner_crds(self) -> Vec<Value> {
        let scope = |kind: &str| if kind.starts_with("Cluster") { "Cluster" } else { "Namespaced" };
        match upstream_owners() {
            Some(folder) => read_all(folder),
            None => OWNER_KINDS.map(|kind| self.crd(kind, scope(kind), open(json!({})))).into(),
        }
    }

    fn read(self, folder: PathBuf) -> Vec<Value> {
        let mut crds = read_all(folder);
        if self == Self::Kueue {
            // With no conversion webhook, the older version would return unconverted objects.
            for crd in &mut crds {
                let versions = crd["spec"]["versions"].as_array_mut().unwrap();
                for old in versions.iter_mut().filter(|version| version["name"] == "v1beta1") {
                    old["served"] = false.into();
                }
            }
        }
        crds
    }

    fn kueue(self) -> Vec<Value> {
        let schema = |kind| match kind {
            "Workload" => self.workload(),
            _ => open(json!({})),
        };
        let scope = |kind| match kind {
            "Workload" | "LocalQueue" => "Namespaced",
            _ => "Cluster",
        };
        KUEUE_KINDS.map(|kind| self.crd(kind, scope(kind), schema(kind))).into()
    }

    fn workload(self) -> Value {
        // Listed by name, so that a field that this Kueue does not know is pruned.
        let mut container = closed(
            "args command envFrom image imagePullPolicy lifecycle livenessProbe name readinessProbe \
             resizePolicy resources restartPolicy restartPolicyRules securityContext startupProbe stdin \
             stdinOnce terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts workingDir",
        );
        container["properties"]["env"] = keyed(json!({"name": {"type": "string"}}));
        container["properties"]["ports"] =
            keyed(json!({"containerPort": {"type": "integer"}, "protocol": {"type": "string"}}));
        let containers = json!({"type": "array", "items": container});
        let pod = open(json!({"containers": containers, "initContainers": containers,
            "imagePullSecrets": keyed(json!({"name": {"type": "string"}})),
            "hostAliases": keyed(json!({"ip": {"type": "string"}}))}));
        let pod_sets = keyed(json!({"name": {"type": "string"}}))
            .with("/items/properties/template", open(json!({"spec": pod})))
            .merged(json!({"minItems": 1, "maxItems": 8}));
        let priority = match self {
            Self::KueueV1beta1 => "priorityClassName priorityClassSource",
            _ => "priorityClassRef",
        };
        let spec = closed(&format!("queueName priority maximumExecutionTimeSeconds {priority}"))
            .with("/properties/active", json!({"type": "boolean", "default": true}))
            .with("/properties/podSets", pod_sets);
        let mut conditions = keyed(json!({"type": {"type": "string"}}));
        for field in ["status", "reason", "message", "lastTransitionTime"] {
            conditions["items"]["properties"][field] = json!({"type": "string"});
            conditions["items"]["required"].push(field.into());
        }
        open(json!({"spec": spec, "status": open(json!({"conditions": conditions}))}))
    }

    fn volcano(self) -> Vec<Value> {
        let spec = open(json!({"queue": {"type": "string", "default": "default"}}));
        let without_status = |crd: Value| crd.with("/spec/versions/0/subresources", json!({}));
        vec![
            self.crd("Queue", "Cluster", open(json!({}))),
            without_status(self.crd("PodGroup", "Namespaced", open(json!({"spec": spec})))),
            without_status(self.crd("Command", "Namespaced", open(json!({})))),
        ]
    }

    fn crd(self, kind: &str, scope: &str, schema: Value) -> Value {
        let (group, version) = self.version_of(kind).split_once('/').unwrap();
        let name = format!("{}.{group}", plural(kind));
        // The API server asks for this in a group that ends in k8s.io.
        super::object("CustomResourceDefinition", "", &name).annotated("api-approved.kubernetes.io", "unapproved").with(
            "/spec",
            json!({
            "group": group, "scope": scope, "names": {"kind": kind, "plural": plural(kind)},
            "versions": [{"name": version, "served": true, "storage": true,
                "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}}]}),
        )
    }
}

/// An object that keeps the fields that it does not list.
fn open(properties: Value) -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties})
}

/// An object that keeps only these fields.
fn closed(fields: &str) -> Value {
    let anything = |field| (field, json!({"x-kubernetes-preserve-unknown-fields": true}));
    json!({"type": "object", "properties": fields.split_whitespace().map(anything).collect::<Value>()})
}

/// A list that refuses duplicates of these keys, and that server-side apply merges by them.
fn keyed(keys: Value) -> Value {
    let names: Vec<_> = keys.as_object().unwrap().keys().cloned().collect();
    json!({"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": names,
        "items": open(keys).with("/required", json!(names))})
}
