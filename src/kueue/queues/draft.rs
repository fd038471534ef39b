//! Drafts flavors and queues that fit the pods that run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::k8s::names::slug;
use crate::k8s::node::Nodes;
use crate::k8s::object::Labels;
use crate::k8s::quantity::spell;
use crate::kueue::api::Flavor;
use crate::kueue::{Kueue, keys};
use crate::scheduler::draft::{Demand, Drafter, Manifest, requests, with_headroom};
use crate::text::count;
use crate::verdict::placement::Placement;
use crate::verdict::sighting::Sighting;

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

/// The node label that tells hardware apart. With any node unknown there is none, as its flavor would be a guess.
fn model_label<'a>(pods: &[&Sighting], nodes: &'a Nodes) -> Option<&'a str> {
    let names: BTreeSet<&str> = pods.iter().map(|seen| &*seen.pod.node).collect();
    let nodes: Vec<&Labels> = names.into_iter().map(|name| Some(&nodes.get(name)?.labels)).collect::<Option<_>>()?;
    let all_keys: BTreeSet<&str> = nodes.iter().flat_map(|labels| labels.keys().map(String::as_str)).collect();
    let models = |key: &str| nodes.iter().filter_map(|labels| labels.get(key)).collect::<BTreeSet<_>>().len();
    MODEL_LABELS
        .into_iter()
        .chain(all_keys.into_iter().filter(looks_like_a_model))
        .find(|key| (1..MOST_FLAVORS).contains(&models(key)))
}

/// A draft as it grows.
struct Sketch<'a> {
    kueue: &'a Kueue,
    /// The node label that flavors are told apart by.
    model: Option<&'a str>,
    /// The flavor for each value of that label.
    flavors: BTreeMap<Labels, String>,
    manifests: Vec<Manifest>,
}

impl Sketch<'_> {
    fn add(&mut self, comment: String, kind: &str, metadata: Value, spec: Value) {
        let api_version = self.kueue.settings.version.api_version();
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        self.manifests.push(Manifest { comment, object });
    }

    /// The node labels of the flavor that the pod belongs in.
    fn labels_of(&self, seen: &Sighting) -> Labels {
        let model = self.model.and_then(|key| self.kueue.nodes.get(&*seen.pod.node)?.labels.get_key_value(key));
        model.into_iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// An existing flavor with just these labels, or else a name that no other flavor has.
    fn flavor_name(&self, labels: &Labels) -> String {
        let plain = |flavor: &&Flavor| {
            flavor.spec.node_labels == *labels && flavor.spec.node_taints.is_empty() && !flavor.metadata.terminating()
        };
        if let Some(existing) = self.kueue.queues.flavors.values().find(plain) {
            return existing.metadata.name.clone();
        }
        let stem =
            labels.values().next().map(|model| slug(model)).filter(|stem| !stem.is_empty()).unwrap_or("general".into());
        let mut names = std::iter::once(stem.clone()).chain((2..).map(|n| format!("{stem}-{n}")));
        names
            .find(|name| {
                !self.kueue.queues.flavors.contains_key(name) && self.flavors.values().all(|taken| taken != name)
            })
            .unwrap_or_default()
    }

    fn add_flavor(&mut self, labels: Labels) {
        let name = self.flavor_name(&labels);
        let comment = match (self.model, labels.is_empty()) {
            (_, false) => "One kind of accelerator. Add nodeTaints if its nodes are tainted.".into(),
            (Some(key), true) => format!("Nodes without the label {key}."),
            (None, true) => "Not decided: no node label tells the hardware apart, or some nodes are unknown, so one flavor serves all.".into(),
        };
        if !self.kueue.queues.flavors.contains_key(&name) {
            self.add(comment, "ResourceFlavor", json!({"name": name}), json!({"nodeLabels": labels}));
        }
        self.flavors.insert(labels, name);
    }

    fn add_cluster_queue(&mut self, demand: &Demand, headroom: u32) {
        let mut covered: BTreeSet<String> = requests(demand.pods.iter().map(|seen| &*seen.asks)).into_keys().collect();
        covered.extend(["cpu".into(), "memory".into()]);
        let mut by_flavor = BTreeMap::<Labels, Vec<&Placement>>::new();
        for seen in &demand.pods {
            by_flavor.entry(self.labels_of(seen)).or_default().push(&seen.asks);
        }
        let mut quotas = Vec::new();
        for (labels, pods) in by_flavor {
            let used = requests(pods);
            let nominal = |name: &str| spell(name, with_headroom(name, used.get(name).copied().unwrap_or(0), headroom));
            let resources: Vec<Value> =
                covered.iter().map(|name| json!({"name": name, "nominalQuota": nominal(name)})).collect();
            quotas.push(json!({"name": self.flavors.get(&labels), "resources": resources}));
        }
        let admitted = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": demand.namespaces()});
        let spec = json!({
            "namespaceSelector": {"matchExpressions": [admitted]},
            "preemption": {"reclaimWithinCohort": "Never", "withinClusterQueue": "Never"},
            "resourceGroups": [{"coveredResources": covered, "flavors": quotas}],
        });
        let pods = count(demand.pods.len(), "pod");
        let comment =
            format!("The requests of {pods}, plus {headroom}%. No cohort and no preemption, so nothing is evicted.");
        self.add(comment, "ClusterQueue", json!({"name": demand.queue}), spec);
    }

    fn add_local_queue(&mut self, name: &str, namespace: &str) {
        let comment = match self.kueue.queues.cluster.contains_key(name) {
            true => format!("ClusterQueue {name} exists already, and its quota is left as it is."),
            false => format!("The way into ClusterQueue {name} from namespace {namespace}."),
        };
        self.add(comment, "LocalQueue", json!({"name": name, "namespace": namespace}), json!({"clusterQueue": name}));
    }
}

impl Drafter for Kueue {
    fn has_queue(&self, namespace: &str, name: &str) -> bool {
        self.queues.local(namespace, name).is_some()
    }

    fn queue_label(&self) -> Option<&'static str> {
        Some(keys::QUEUE)
    }

    fn manifests(&self, demands: &[Demand], headroom: u32) -> Vec<Manifest> {
        let new: Vec<&Demand> =
            demands.iter().filter(|demand| !self.queues.cluster.contains_key(&demand.queue)).collect();
        let pods: Vec<&Sighting> = new.iter().flat_map(|demand| &demand.pods).copied().collect();
        let model = model_label(&pods, &self.nodes);
        let mut sketch = Sketch { kueue: self, model, flavors: BTreeMap::new(), manifests: Vec::new() };
        for labels in pods.iter().map(|seen| sketch.labels_of(seen)).collect::<BTreeSet<_>>() {
            sketch.add_flavor(labels);
        }
        for demand in new {
            sketch.add_cluster_queue(demand, headroom);
        }
        for demand in demands {
            for namespace in demand.namespaces() {
                sketch.add_local_queue(&demand.queue, namespace);
            }
        }
        sketch.manifests
    }

    fn template_patch(&self, queue: &str) -> Value {
        json!({"metadata": {"labels": {keys::QUEUE: queue}}})
    }
}
