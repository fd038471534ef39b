//! What has to be read about Kueue, in stages: each says where the next has to look.

use k8s_openapi::api::{resource, scheduling};

use super::config::CONFIG_GROUP;
use super::parts::LEASE;
use super::settings::Settings;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::k8s::resource_quota;
use crate::k8s::webhook::{
    MUTATING, VALIDATING, {self},
};
use crate::scheduler::need::{Need, Reach, Stage};

/// What tells where Kueue is installed. Its Lease does so even when its webhooks are gone.
fn whereabouts() -> Vec<Need> {
    let configuration = Resource::new(&format!("{CONFIG_GROUP}/v1beta2"), "Configuration", "");
    vec![
        Reach::Cluster(Query::all(webhook::configurations(VALIDATING))).optional(),
        Reach::Cluster(Query::all(webhook::configurations(MUTATING))).optional(),
        Reach::Cluster(Query::named(Resource::leases(), LEASE)).optional(),
        Reach::InFiles(configuration).optional(),
    ]
}

impl Settings {
    pub fn needs(&self, stage: Stage) -> Vec<Need> {
        match stage {
            Stage::Locate => whereabouts(),
            Stage::Main => self.main_needs(),
            Stage::Search => self.further_needs(),
            Stage::Devices | Stage::Switch => Vec::new(),
        }
    }

    fn main_needs(&self) -> Vec<Need> {
        let kind = |kind| Query::all(self.version.resource(kind));
        let mut needs = vec![
            Reach::Cluster(kind("ClusterQueue")).required(),
            Reach::Cluster(kind("ResourceFlavor")).required(),
            Reach::Everywhere(kind("LocalQueue")).required(),
            Reach::Everywhere(kind("Workload")).required(),
            Reach::Cluster(kind("WorkloadPriorityClass")).optional(),
            Reach::Cluster(kind("Cohort")).optional(),
            Reach::Cluster(kind("Topology")).optional(),
            Reach::Cluster(kind("AdmissionCheck")).optional(),
            Reach::Cluster(kind("ProvisioningRequestConfig")).optional(),
            Reach::Cluster(Query::all(Resource::of::<scheduling::v1::PriorityClass>())).optional(),
            Reach::Cluster(Query::all(Resource::nodes())).optional(),
            Reach::Cluster(Query::all(Resource::of::<resource::v1::DeviceClass>())).optional(),
            Reach::Scope(Query::all(resource_quota::resource())).optional(),
            Reach::One(self.manager_key()).optional(),
        ];
        if !self.config_known() {
            let config = Resource::config_maps().key(self.install.namespace(), &self.install.name_of("manager-config"));
            needs.push(Reach::One(config).optional());
        }
        needs
    }

    fn further_needs(&self) -> Vec<Need> {
        let at_home = |resource| Reach::Namespace(Query::all(resource), self.install.namespace().into()).optional();
        let mut needs = Vec::new();
        if !self.config_known() {
            needs.push(at_home(Resource::config_maps()));
        }
        // With no webhook to tell the name of a Helm release, the Deployment has to be searched for.
        if self.install.manager.is_none() && self.install.lease.is_some() && !self.install.registered() {
            needs.push(at_home(Resource::deployments()));
        }
        needs.extend([Reach::One(self.lease_key()).optional(), Reach::InFiles(Resource::config_maps()).optional()]);
        needs
    }
}
