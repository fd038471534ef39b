//! What has to be read about Kueue, in stages: each says where the next has to look.

use k8s_openapi::api::{resource, scheduling};

use super::config::CONFIG_GROUP;
use super::parts::LEASE;
use super::settings::Settings;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::k8s::webhook::{
    MUTATING, VALIDATING, {self},
};
use crate::scheduler::need::{Need, Reach, Stage};

impl Settings {
    pub fn needs(&self, stage: Stage) -> Vec<Need> {
        let kind = |kind| Query::all(self.version.resource(kind));
        let webhooks = |kind| Reach::Cluster(Query::all(webhook::configurations(kind))).optional();
        let home = self.install.namespace();
        let at_home = |resource| Reach::Namespace(Query::all(resource), home.into()).optional();
        let mut needs = Vec::new();
        match stage {
            Stage::Locate => {
                // The Lease tells where Kueue is when its webhooks are gone.
                let leases = Reach::Cluster(Query::named(Resource::leases(), LEASE)).optional();
                let configuration = Resource::new(&format!("{CONFIG_GROUP}/v1beta2"), "Configuration", "");
                needs.extend([
                    webhooks(VALIDATING),
                    webhooks(MUTATING),
                    leases,
                    Reach::InFiles(configuration).optional(),
                ]);
            }
            Stage::Main => {
                let priority_classes = Resource::of::<scheduling::v1::PriorityClass>();
                let config = Resource::config_maps().key(home, &self.install.name_of("manager-config"));
                needs.extend([
                    Reach::Cluster(kind("ClusterQueue")).required(),
                    Reach::Cluster(kind("ResourceFlavor")).required(),
                    Reach::Everywhere(kind("LocalQueue")).required(),
                    Reach::Everywhere(kind("Workload")).required(),
                    Reach::Cluster(kind("WorkloadPriorityClass")).optional(),
                    Reach::Cluster(kind("Cohort")).optional(),
                    Reach::Cluster(Query::all(priority_classes)).optional(),
                    Reach::Cluster(Query::metadata(Resource::nodes())).optional(),
                    Reach::Cluster(Query::all(Resource::of::<resource::v1::DeviceClass>())).optional(),
                    Reach::One(self.manager_key()).optional(),
                ]);
                needs.extend((!self.config_known()).then(|| Reach::One(config).optional()));
            }
            Stage::Search => {
                needs.extend((!self.config_known()).then(|| at_home(Resource::config_maps())));
                // With no webhook to tell the name of a Helm release, the Deployment has to be searched for.
                let is_lost =
                    self.install.manager.is_none() && self.install.lease.is_some() && !self.install.registered();
                needs.extend(is_lost.then(|| at_home(Resource::deployments())));
                needs.extend([
                    Reach::One(self.lease_key()).optional(),
                    Reach::InFiles(Resource::config_maps()).optional(),
                ]);
            }
            Stage::Switch => {}
        }
        needs
    }
}
