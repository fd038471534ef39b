//! Drafts flavors and queues that fit the pods that run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::k8s::names::slug;
use crate::k8s::object::Labels;
use crate::k8s::quantity::spell;
use crate::kueue::api::Flavor;
use crate::kueue::{Kueue, keys};
use crate::scheduler::draft::{Demand, Manifest, requests, with_headroom};
use crate::text::count;
use crate::verdict::row::Row;

/// Node labels that name an accelerator's model, the most specific first.
const MODEL_LABELS: [&str; 9] = [
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "kubernetes.azure.com/accelerator",
    "amd.com/gpu.product-name",
    "accelerator",
    "gpu",
];
/// The most flavors that every Kueue release takes in one resource group.
const MOST_FLAVORS: usize = 16;

fn looks_like_a_model(key: &&str) -> bool {
    ["gpu", "accelerator"].iter().any(|word| key.contains(word))
        && ["type", "model", "product", "name"].iter().any(|word| key.ends_with(word))
}

impl Kueue {
    pub fn has_queue(&self, namespace: &str, name: &str) -> bool {
        self.local_queue(namespace, name).is_some()
    }

    pub fn template_patch(&self, queue: &str) -> Value {
        json!({"metadata": {"labels": {keys::QUEUE: queue}}})
    }

    /// The node label that tells hardware apart. With any node unknown there is none, as its flavor would be a guess.
    fn model_label(&self, pods: &[&Row]) -> Option<&str> {
        let names: BTreeSet<&str> = pods.iter().map(|row| &*row.node).collect();
        let nodes: Vec<&Labels> = names.into_iter().map(|name| self.nodes.get(name)).collect::<Option<_>>()?;
        let all_keys: BTreeSet<&str> = nodes.iter().flat_map(|labels| labels.keys().map(String::as_str)).collect();
        let models = |key: &str| nodes.iter().filter_map(|labels| labels.get(key)).collect::<BTreeSet<_>>().len();
        MODEL_LABELS
            .into_iter()
            .chain(all_keys.into_iter().filter(looks_like_a_model))
            .find(|key| (1..MOST_FLAVORS).contains(&models(key)))
    }

    /// An existing flavor with just these labels, or else a name that no other flavor has.
    fn flavor_name(&self, labels: &Labels, drafted: &BTreeMap<Labels, String>) -> String {
        let plain = |flavor: &&Flavor| {
            flavor.spec.node_labels == *labels && flavor.spec.node_taints.is_empty() && !flavor.metadata.terminating()
        };
        if let Some(existing) = self.flavors.values().find(plain) {
            return existing.metadata.name.clone();
        }
        let stem =
            labels.values().next().map(|model| slug(model)).filter(|stem| !stem.is_empty()).unwrap_or("general".into());
        let mut names = std::iter::once(stem.clone()).chain((2..).map(|n| format!("{stem}-{n}")));
        names
            .find(|name| !self.flavors.contains_key(name) && drafted.values().all(|taken| taken != name))
            .unwrap_or_default()
    }

    pub fn manifests(&self, demands: &[Demand], headroom: u32) -> Vec<Manifest> {
        let api_version = self.version.api_version();
        let object = |kind: &str, metadata: Value, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        let new: Vec<&Demand> =
            demands.iter().filter(|demand| !self.cluster_queues.contains_key(&demand.queue)).collect();
        let pods: Vec<&Row> = new.iter().flat_map(|demand| &demand.pods).copied().collect();
        let key = self.model_label(&pods);
        let labels_of = |row: &Row| -> Labels {
            let model = key.and_then(|key| self.nodes.get(&*row.node)?.get_key_value(key));
            model.into_iter().map(|(key, value)| (key.clone(), value.clone())).collect()
        };

        let mut manifests = Vec::new();
        let mut flavors = BTreeMap::new();
        for labels in pods.iter().map(|row| labels_of(row)).collect::<BTreeSet<_>>() {
            let name = self.flavor_name(&labels, &flavors);
            let comment = match (key, labels.is_empty()) {
                (_, false) => "One kind of accelerator. Add nodeTaints if its nodes are tainted.".into(),
                (Some(key), true) => format!("Nodes without the label {key}."),
                (None, true) => "Not decided: no node label tells the hardware apart, or some nodes are unknown, so one flavor serves all.".into(),
            };
            if !self.flavors.contains_key(&name) {
                manifests.push(Manifest {
                    comment,
                    object: object("ResourceFlavor", json!({"name": name}), json!({"nodeLabels": labels})),
                });
            }
            flavors.insert(labels, name);
        }
        for demand in new {
            let mut covered: BTreeSet<String> = requests(demand.pods.iter().copied()).into_keys().collect();
            covered.extend(["cpu".into(), "memory".into()]);
            let mut by_flavor = BTreeMap::<Labels, Vec<&Row>>::new();
            demand.pods.iter().for_each(|row| by_flavor.entry(labels_of(row)).or_default().push(row));
            let quotas = by_flavor.into_iter().map(|(labels, pods)| {
                let used = requests(pods);
                let nominal =
                    |name: &str| spell(name, with_headroom(name, used.get(name).copied().unwrap_or(0), headroom));
                let resources: Vec<Value> =
                    covered.iter().map(|name| json!({"name": name, "nominalQuota": nominal(name)})).collect();
                json!({"name": flavors.get(&labels), "resources": resources})
            });
            let admitted =
                json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": demand.namespaces()});
            let spec = json!({
                "namespaceSelector": {"matchExpressions": [admitted]},
                "preemption": {"reclaimWithinCohort": "Never", "withinClusterQueue": "Never"},
                "resourceGroups": [{"coveredResources": covered, "flavors": quotas.collect::<Vec<_>>()}],
            });
            let pods = count(demand.pods.len(), "pod");
            let comment = format!(
                "The requests of {pods}, plus {headroom}%. No cohort and no preemption, so nothing is evicted."
            );
            manifests.push(Manifest { comment, object: object("ClusterQueue", json!({"name": demand.queue}), spec) });
        }
        for demand in demands {
            for namespace in demand.namespaces() {
                let comment = match self.cluster_queues.contains_key(&demand.queue) {
                    true => format!("ClusterQueue {} exists already, and its quota is left as it is.", demand.queue),
                    false => format!("The way into ClusterQueue {} from namespace {namespace}.", demand.queue),
                };
                let metadata = json!({"name": demand.queue, "namespace": namespace});
                manifests.push(Manifest {
                    comment,
                    object: object("LocalQueue", metadata, json!({"clusterQueue": demand.queue})),
                });
            }
        }
        manifests
    }
}
