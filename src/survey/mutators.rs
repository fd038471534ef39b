//! Reads the mutating webhooks and admission policies of a cluster.

use anyhow::Result;
use serde::Deserialize;

use super::Source;
use crate::k8s::object::Object;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::k8s::webhook::{self, MUTATING, Mutators, Webhook, Webhooks};
use crate::scheduler::need::Reach;

const POLICY: &str = "MutatingAdmissionPolicy";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicySpec {
    match_constraints: Webhook,
}

impl Source {
    /// Where policies are listed, if this cluster has them.
    async fn policies(&self) -> Result<Option<Resource>> {
        for version in ["v1", "v1beta1", "v1alpha1"] {
            let api_version = format!("{}/{version}", webhook::GROUP);
            if self.discover(&api_version).await?.iter().flatten().any(|served| served.kind == POLICY) {
                return Ok(Some(Resource::new(&api_version, POLICY, "mutatingadmissionpolicies")));
            }
        }
        Ok(None)
    }

    /// A policy counts whether or not anything binds it.
    pub async fn mutators(&self) -> Result<Mutators> {
        let kinds = self.policies().await?.into_iter().chain([webhook::configurations(MUTATING)]);
        let needs: Vec<_> = kinds.map(|kind| Reach::Cluster(Query::all(kind)).optional()).collect();
        let mut hooks = Vec::new();
        let mut keep = |resource: &Resource, raw: &str| {
            match resource.kind.as_str() {
                POLICY => hooks.push(serde_json::from_str::<Object<PolicySpec>>(raw)?.spec.match_constraints),
                _ => hooks.extend(serde_json::from_str::<Webhooks>(raw)?.webhooks),
            }
            Ok(())
        };
        let unknown = !self.load(&needs, &[], &mut keep).await?.is_empty();
        Ok(Mutators { hooks, unknown, ..Mutators::default() })
    }
}
