//! The verdict on one pod, from the pod and the cache alone.

use std::sync::Arc;

use super::api::Version;
use super::workload::Workload;
use super::{Kueue, keys, role, template};
use crate::model::object::Meta;
use crate::model::pod::{Phase, Pod, PodSpec};
use crate::model::problem::{Code, Problem};
use crate::model::row::{Gang, Placement, Row, flavorless};
use crate::model::sighting::{Member, Sighting};

pub fn already_managed() -> Problem {
    Code::AlreadyManaged.problem("Kueue queued the pod itself", "nothing to do")
}

pub fn not_ready(what: &str) -> Problem {
    Code::NotReady.waivable(
        format!("{what} is not Ready, and Kueue's waitForPodsReady would evict it if it stayed so"),
        "import it once it is Ready",
    )
}

/// A Workload that stands where ours would go.
pub fn in_the_way(workload: &Workload) -> Problem {
    let Workload { namespace, name, .. } = workload;
    match workload.run {
        Some(_) => Code::WorkloadConflict.problem(
            format!("Workload {namespace}/{name}, from an earlier import, is for another pod, queue or charge, or Kueue has ended it"),
            "run `importer undo` for these pods, then import again",
        ),
        None => Code::WorkloadConflict.problem(
            format!("Workload {namespace}/{name} already has this name or owner, and Kueue would delete one of the two"),
            format!("if it is left over, remove it: kubectl -n {namespace} delete workloads.kueue.x-k8s.io {name}"),
        ),
    }
}

/// Marks on a pod or Job that rule an import out.
pub fn refusals(meta: &Meta, queue: &str) -> Vec<Problem> {
    let unsupported =
        |key: &str, why: &str| Code::Unsupported.problem(format!("{key} is set, {why}"), "skip this work with a rule");
    let mut problems = Vec::new();
    if let Some(have) = keys::queue(meta).filter(|have| *have != queue) {
        problems.push(Code::QueueConflict.problem(
            format!("already labelled for queue {have}, but mapped to {queue}"),
            format!("start the mapping with \"- toQueueFromLabel: {}\", or remove that label", keys::QUEUE),
        ));
    }
    problems
        .extend(keys::prebuilt(meta).map(|_| unsupported(keys::PREBUILT, "so Kueue would look for another Workload")));
    problems.extend(
        meta.annotation(keys::GATED_BY).map(|_| unsupported(keys::GATED_BY, "so Kueue would wipe the admission")),
    );
    let elastic = meta.annotation(keys::ELASTIC).filter(|value| *value == "true");
    problems.extend(elastic.map(|_| unsupported(keys::ELASTIC, "so Kueue would expect Workload slices")));
    problems
}

impl Kueue {
    /// Why no Workload can ever equal this spec in Kueue's eyes.
    pub(super) fn unmatchable(&self, spec: &PodSpec, row: &mut Row) -> Option<Problem> {
        if spec.all_containers().any(|container| container.repeats_port) {
            return Some(Code::TemplateMismatch.problem(
                "a container lists the same port twice, which a Workload cannot hold",
                "remove the duplicate from the pod's template; its next pods can be imported",
            ));
        }
        let in_init = spec.init_containers.iter().any(|container| container.repeats_env);
        if !in_init && !spec.containers.iter().any(|container| container.repeats_env) {
            return None;
        }
        // The releases from which Kueue drops the duplicate before comparing, on each of two series.
        let [older, newer] = if in_init { [(15, 5), (16, 2)] } else { [(13, 8), (14, 3)] };
        let tolerant = match self.install.release {
            Some(release) => release >= newer || (release.0 == older.0 && release >= older),
            None => {
                row.caveats.push("Kueue's release is unknown; a pod that repeats an env name needs 0.14.3, or 0.16.2 in an init container");
                !in_init || self.version != Version::V1beta1
            }
        };
        (!tolerant || self.gate("SanitizePodSets") == Some(false)).then(|| {
            Code::TemplateMismatch.problem(
                "a container sets the same env name twice, which this release of Kueue cannot match with any Workload",
                "upgrade Kueue to 0.16.2 or later, or skip these pods with a rule",
            )
        })
    }

    fn note_marks(pod: &Pod, raw: &str, row: &mut Row) -> serde_json::Result<()> {
        row.gang = keys::group_name(&pod.metadata).map(|name| Arc::new(Gang::Group(name.into())));
        row.managed = keys::is_managed(&pod.metadata);
        if row.managed && row.gang.is_none() {
            row.template = template::pod_digest(raw)?;
        }
        Ok(())
    }

    /// What other pods or objects have to say about this one is left to `fold`.
    pub fn judge(&self, pod: &Pod, raw: &str, queue: Option<&str>, row: &mut Row) -> serde_json::Result<()> {
        let meta = &pod.metadata;
        Self::note_marks(pod, raw, row)?;
        // Only Kueue's webhook gives these to a pod that has no record of ours.
        let from_webhook =
            meta.annotation(keys::ROLE_HASH).is_some() || meta.finalizers.iter().any(|f| f == keys::MANAGED);
        if keys::is_gated(pod) || (row.managed && !row.marked && from_webhook) {
            row.insist(already_managed());
            return Ok(());
        }
        if row.managed && row.gang.is_none() {
            return Ok(());
        }
        if !row.ready && self.waits_for_pods() {
            row.flag(not_ready("the pod"));
        }
        let Some(queue) = queue else { return Ok(()) };
        row.needs_queue_label = keys::queue(meta).is_none();
        row.placement = Some(Arc::new(self.place(pod, queue, row)));
        let unmatchable = self.unmatchable(&pod.spec, row);
        refusals(meta, queue).into_iter().chain(unmatchable).for_each(|problem| row.flag(problem));
        if !self.watches(&meta.namespace) {
            row.flag(Code::NamespaceNotSelected.waivable(
                format!(
                    "Kueue does not watch namespace {}, so it would never free the quota of a finished pod",
                    meta.namespace
                ),
                "add it to managedJobsNamespaceSelector in Kueue's configuration",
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

    pub fn sight(&self, pod: Pod, raw: &str) -> serde_json::Result<Sighting> {
        let meta = &pod.metadata;
        let mut seen = Sighting::of(&pod);
        Self::note_marks(&pod, raw, &mut seen.row)?;
        let queue = keys::queue(meta).unwrap_or_default().into();
        seen.row.placement =
            Some(Arc::new(Placement { queue, lines: flavorless(self.charge(&pod)), ..Placement::default() }));
        seen.gated = keys::is_gated(&pod);
        seen.names = keys::prebuilt(meta).or(keys::group_name(meta)).map(String::from);
        seen.claims = !pod.spec.resource_claims.is_empty();
        seen.max_seconds = keys::max_seconds(meta);
        if seen.row.gang.is_some() {
            seen.member = Some(Box::new(Member {
                role: role::of(meta, raw)?,
                total: meta.annotation(keys::GROUP_TOTAL).and_then(|total| total.parse().ok()),
                serving: meta.annotation(keys::GROUP_SERVING) == Some("true"),
                by_label: meta.label(keys::GROUP_NAME) == keys::group_name(meta),
                pod: (pod.status.phase == Phase::Succeeded).then_some(pod),
            }));
        }
        Ok(seen)
    }
}
