//! The verdict on one pod, from the pod and the cache alone.

use std::sync::Arc;

use super::refusals::{already_managed, drops_repeated_env, not_ready, refusals, time_limit, unmatchable};
use crate::k8s::pod::{Phase, Pod};
use crate::kueue::charge::place;
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::owners::role::role_hash;
use crate::kueue::workload::template;
use crate::kueue::{Kueue, keys};
use crate::verdict::problem::Code;
use crate::verdict::row::{Gang, Placement, Row, flavorless};
use crate::verdict::sighting::{Member, Sighting};

impl Kueue {
    fn note_marks(&self, pod: &Pod, raw: &str, row: &mut Row) -> serde_json::Result<()> {
        row.gang =
            self.settings.name_in(&pod.metadata, keys::GROUP_NAME).map(|name| Arc::new(Gang::Group(name.into())));
        row.armed = keys::is_managed(&pod.metadata);
        if row.armed && row.gang.is_none() {
            row.template = template::pod_digest(raw)?;
        }
        Ok(())
    }

    /// What other pods or objects have to say about this one is left to `fold`.
    pub fn judge_pod(&self, pod: &Pod, raw: &str, queue: Option<&str>, row: &mut Row) -> serde_json::Result<()> {
        let meta = &pod.metadata;
        self.note_marks(pod, raw, row)?;
        // Only Kueue's webhook gives these to a pod that has no record of ours.
        let from_webhook =
            meta.annotation(keys::ROLE_HASH).is_some() || meta.finalizers.iter().any(|f| f == keys::MANAGED);
        if keys::is_gated(pod) || (row.armed && !row.has_record && from_webhook) {
            row.insist(already_managed());
            return Ok(());
        }
        if row.armed && row.gang.is_none() {
            return Ok(());
        }
        if !row.ready && self.settings.waits_for_pods() {
            row.flag(not_ready("the pod"));
        }
        let Some(queue) = queue else { return Ok(()) };
        row.needs_queue_label = keys::queue(meta).is_none();
        row.placement = Some(Arc::new(place(self, pod, queue, row)));
        let of_spec = [unmatchable(&self.settings, &pod.spec), self.tariff().unchargeable(&pod.spec)];
        refusals(&self.settings, meta, queue)
            .into_iter()
            .chain(of_spec.into_iter().flatten())
            .for_each(|problem| row.flag(problem));
        if let Some(seconds) = keys::max_seconds(meta) {
            row.flag(time_limit("the pod", seconds));
        }
        if row.gang.is_some()
            && self.settings.has(Behaviour::HashesPodResources) == Answer::Unknown
            && !pod.spec.resources.requests.is_empty()
        {
            row.caveats.push("a group has pod-level resources, so on a Kueue before 0.17.7 or 0.18.3 a replacement would not join it");
        }
        if !self.settings.watches(&meta.namespace) && self.settings.has(Behaviour::SelectorShieldsQueued).maybe() {
            row.flag(Code::NamespaceNotSelected.waivable(
                format!(
                    "Kueue does not watch namespace {}, so it would never free the quota of a finished pod",
                    meta.namespace
                ),
                "add it to managedJobsNamespaceSelector once `importer verify -A --kueue-config NEW` passes",
            ));
        }
        if !pod.spec.resource_claims.is_empty() {
            let message = "the pod uses resource claims, and their devices would not be charged";
            row.flag(Code::ResourceClaims.waivable(message, "skip these pods with a rule"));
        }
        if meta.annotations.keys().any(|key| key.starts_with("kueue.x-k8s.io/podset-") && key.ends_with("-topology")) {
            let message = "the pod asks for a topology, and topology-aware scheduling would not see it on its node";
            row.flag(Code::TopologyRequest.waivable(message, "skip these pods with a rule"));
        }
        Ok(())
    }

    pub fn sight_pod(&self, pod: Pod, raw: &str) -> serde_json::Result<Sighting> {
        let meta = &pod.metadata;
        let mut seen = Sighting::of(&pod);
        self.note_marks(&pod, raw, &mut seen.row)?;
        let (queue, charge) =
            (self.settings.queue_of(meta).unwrap_or_default().into(), self.tariff().charge(&pod.spec));
        seen.row.placement =
            Some(Arc::new(Placement { queue, lines: flavorless(charge.amounts), ..Placement::default() }));
        seen.readings = charge.readings;
        seen.unmatchable = drops_repeated_env(&self.settings, &pod.spec).is_some_and(|drops| !drops.surely());
        seen.annotated_group = meta.annotation(keys::GROUP_NAME).map(String::from);
        seen.contested = self.ledger().is_contested(&seen.row);
        seen.gated = keys::is_gated(&pod);
        seen.names = self
            .settings
            .name_in(meta, keys::PREBUILT)
            .or(self.settings.name_in(meta, keys::GROUP_NAME))
            .map(String::from);
        seen.claims = !pod.spec.resource_claims.is_empty();
        seen.max_seconds = keys::max_seconds(meta);
        if seen.row.gang.is_some() {
            seen.member = Some(Box::new(Member {
                role: role_hash(&self.settings, meta, raw)?,
                total: meta.annotation(keys::GROUP_TOTAL).and_then(|total| total.parse().ok()),
                serving: meta.annotation(keys::GROUP_SERVING) == Some("true"),
                by_label: meta.label(keys::GROUP_NAME) == self.settings.name_in(meta, keys::GROUP_NAME),
                pod: (pod.status.phase == Phase::Succeeded).then_some(pod),
            }));
        }
        Ok(seen)
    }
}
