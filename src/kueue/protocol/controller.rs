//! What a run needs in order to keep track of Kueue's controller while it writes.
//!
//! A fence is a Workload that exists only to be answered. All Workloads reach the controller through one ordered watch,
//! so its reaction to this one proves that it has seen every earlier write.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::k8s::query::Query;
use crate::k8s::resource::Key;
use crate::k8s::webhook::{
    MUTATING, VALIDATING, {self},
};
use crate::k8s::write::{Verb, Write};
use crate::kueue::Kueue;
use crate::kueue::install::parts::Manager;
use crate::kueue::install::remedies;
use crate::kueue::install::settings::Settings;
use crate::kueue::keys::FENCE;
use crate::scheduler::Cache;
use crate::scheduler::need::{Need, Reach};
use crate::scheduler::options::Options;
use crate::scheduler::presence::Outlook;
use crate::scheduler::protocol::Controller;
use crate::verdict::marks::RUN;

pub struct KueueController<'a> {
    pub kueue: &'a Kueue,
    pub run: &'a str,
    pub namespaces: &'a [String],
}

impl Controller for KueueController<'_> {
    fn outlook(&self) -> Outlook {
        self.kueue.signs().outlook()
    }

    /// One queue stands for all, since a controller that starts writes to each.
    fn signs(&self) -> Vec<Need> {
        let queue = self.kueue.queues.cluster.keys().next().map_or("", String::as_str);
        vec![
            Reach::Cluster(Query::all(webhook::configurations(VALIDATING))).optional(),
            Reach::Cluster(Query::all(webhook::configurations(MUTATING))).optional(),
            Reach::One(self.kueue.settings.lease_key()).optional(),
            Reach::One(self.kueue.settings.manager_key()).optional(),
            Reach::Cluster(Query::named(self.kueue.settings.version.resource("ClusterQueue"), queue)).required(),
        ]
    }

    fn weigh(&self, objects: &[(String, String)], now: Timestamp) -> Result<Outlook> {
        let mut fresh = Kueue::new(Settings::new(self.kueue.settings.version, None, Options::default()), now);
        for (kind, raw) in objects {
            match kind.as_str() {
                // It was asked for by name, so it is Kueue's whatever it is called.
                "Lease" => fresh.settings.install.add_lease(serde_json::from_str(raw)?),
                "Deployment" => fresh.settings.install.manager = Manager::of(serde_json::from_str(raw)?),
                _ => drop(fresh.absorb(kind, raw)?),
            }
        }
        Ok(fresh.signs().outlook())
    }

    fn is_down(&self, refusal: &str) -> bool {
        remedies::outage(refusal).is_some()
    }

    fn fence(&self, namespace: &str, serial: u32) -> Write {
        let key = self
            .kueue
            .settings
            .version
            .workloads()
            .key(namespace, &format!("pod-importer-fence-{}-{serial}", self.run));
        let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "fence", "image": "none"}]}});
        let body = json!({
            "apiVersion": key.resource.api_version, "kind": "Workload",
            "metadata": {"name": key.name, "namespace": namespace, "labels": {RUN: self.run, FENCE: "true"}},
            "spec": {"active": false, "podSets": [{"name": "main", "count": 1, "template": template}]},
        });
        Write::new(&key, Verb::Create, body)
    }

    fn answered(&self, fence: &str) -> bool {
        serde_json::from_str::<Value>(fence).is_ok_and(|fence| fence["status"]["conditions"][0].is_object())
    }

    fn leftovers(&self) -> Vec<Key> {
        let workloads = self.kueue.workloads.within(self.namespaces);
        let fences = workloads.filter(|workload| workload.is_fence && workload.owners.is_empty());
        fences.map(|fence| self.kueue.settings.version.workloads().key(&fence.namespace, &fence.name)).collect()
    }
}
