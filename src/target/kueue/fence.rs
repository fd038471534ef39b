//! A Workload that exists only to be answered. All Workloads reach the controller through one ordered watch,
//! so its reaction to this one proves that it has seen every earlier write.

use serde_json::{Value, json};

use super::Kueue;
use super::keys::FENCE;
use crate::model::marker::RUN;
use crate::model::object::Key;
use crate::model::step::{Fence, Verb, Write};

pub struct Fences<'a> {
    kueue: &'a Kueue,
    run: &'a str,
    namespaces: &'a [String],
}

impl Kueue {
    pub fn fences<'a>(&'a self, run: &'a str, namespaces: &'a [String]) -> Fences<'a> {
        Fences { kueue: self, run, namespaces }
    }
}

impl Fence for Fences<'_> {
    fn create(&self, namespace: &str, serial: u32) -> Write {
        let key = self.kueue.version.workloads().key(namespace, &format!("pod-importer-fence-{}-{serial}", self.run));
        let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "fence", "image": "none"}]}});
        let body = json!({
            "apiVersion": key.resource.api_version, "kind": "Workload",
            "metadata": {"name": key.name, "namespace": namespace, "labels": {RUN: self.run, FENCE: "true"}},
            "spec": {"active": false, "podSets": [{"name": "main", "count": 1, "template": template}]},
        });
        Write::new(&key, Verb::Create, body)
    }

    fn answered(&self, raw: &str) -> bool {
        serde_json::from_str::<Value>(raw).is_ok_and(|fence| fence["status"]["conditions"][0].is_object())
    }

    fn leftovers(&self) -> Vec<Key> {
        let fences = self
            .kueue
            .workloads
            .within(self.namespaces)
            .filter(|workload| workload.is_fence && workload.owners.is_empty());
        fences.map(|fence| self.kueue.version.workloads().key(&fence.namespace, &fence.name)).collect()
    }
}
