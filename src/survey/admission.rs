//! Reads what judges the writes to a cluster: its webhooks and admission policies, and what they go by.

use anyhow::Result;
use serde::Deserialize;

use super::Source;
use crate::k8s::object::{Bare, Object};
use crate::k8s::peers::Gatekeepers;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::k8s::resource_quota;
use crate::k8s::webhook::{self, MUTATING, Mutators, VALIDATING, Webhook, Webhooks};
use crate::scheduler::need::Reach;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PolicySpec {
    match_constraints: Webhook,
}

impl Source {
    /// Where policies of this kind are listed, if this cluster has them.
    async fn policies(&self, kind: &str) -> Result<Option<Resource>> {
        for version in ["v1", "v1beta1", "v1alpha1"] {
            let api_version = format!("{}/{version}", webhook::GROUP);
            if let Some(served) = self
                .discover(&api_version)
                .await?
                .iter()
                .flatten()
                .find(|served| served.kind == kind && !served.name.contains('/'))
            {
                return Ok(Some(Resource::new(&api_version, kind, &served.name)));
            }
        }
        Ok(None)
    }

    /// The webhooks and policies of these kinds, and whether all could be read. A policy counts whether or not anything binds it.
    async fn hooks(&self, configuration: &str, policy: &str) -> Result<(Vec<Webhook>, bool)> {
        let kinds = self.policies(policy).await?.into_iter().chain([webhook::configurations(configuration)]);
        let needs: Vec<_> = kinds.map(|kind| Reach::Cluster(Query::all(kind)).optional()).collect();
        let mut hooks = Vec::new();
        let mut keep = |resource: &Resource, raw: &str| {
            if resource.kind == policy {
                hooks.push(serde_json::from_str::<Object<PolicySpec>>(raw)?.spec.match_constraints);
            } else {
                hooks.extend(serde_json::from_str::<Webhooks>(raw)?.webhooks);
            }
            Ok(())
        };
        let are_all = self.load(&needs, &[], &mut keep).await?.is_empty();
        Ok((hooks, are_all))
    }

    pub async fn mutators(&self) -> Result<Mutators> {
        let (hooks, are_all) = self.hooks(MUTATING, "MutatingAdmissionPolicy").await?;
        Ok(Mutators { hooks, unknown: !are_all, ..Mutators::default() })
    }

    /// `None` unless all of them could be read.
    pub async fn gatekeepers(&self) -> Result<Option<Gatekeepers>> {
        let mut found = Gatekeepers::default();
        let mut keep = |resource: &Resource, raw: &str| {
            let Bare { metadata } = serde_json::from_str(raw)?;
            if resource.kind == resource_quota::KIND {
                found.with_quota.insert(metadata.namespace);
            } else {
                found.namespaces.insert(metadata.name.clone(), metadata);
            }
            Ok(())
        };
        let kinds = [Resource::namespaces(), resource_quota::resource()];
        let needs = kinds.map(|kind| Reach::Cluster(Query::metadata(kind)).optional());
        let (gaps, mutators, (validators, are_all)) = tokio::try_join!(
            self.load(&needs, &[], &mut keep),
            self.mutators(),
            self.hooks(VALIDATING, "ValidatingAdmissionPolicy")
        )?;
        found.hooks.extend(mutators.hooks.into_iter().chain(validators));
        Ok((gaps.is_empty() && !mutators.unknown && are_all).then_some(found))
    }
}
