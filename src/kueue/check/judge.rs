//! The verdict on one pod, from the pod and the cache alone.

use std::sync::Arc;

use k8s_openapi::jiff::SignedDuration;

use crate::k8s::object::Meta;
use crate::k8s::pod::{Container, Phase, Pod, PodSpec};
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::workload::template;
use crate::kueue::{Kueue, keys};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::{Gang, Placement, Row, flavorless};
use crate::verdict::sighting::{Member, Sighting};

pub fn already_managed() -> Problem {
    Code::AlreadyManaged.problem("Kueue queued the pod itself", "nothing to do")
}

pub fn not_ready(what: &str) -> Problem {
    Code::NotReady.waivable(
        format!("{what} is not Ready, and Kueue's waitForPodsReady would evict it if it stayed so"),
        "import it once it is Ready",
    )
}

/// Kueue counts the time from the admission, which for an import is now.
pub fn time_limit(what: &str, seconds: i32) -> Problem {
    let limit = SignedDuration::from_secs(seconds.into());
    Code::TimeLimit.problem(
        format!("{what} has {}={seconds}, so Kueue would stop it {limit:#} after the import", keys::MAX_SECONDS),
        "skip it with a rule unless it ends by then",
    )
}

impl Kueue {
    /// Marks on a pod or Job that rule an import out.
    pub fn refusals(&self, meta: &Meta, queue: &str) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(have) = self.queue_of(meta).filter(|have| *have != queue) {
            problems.push(Code::QueueConflict.problem(
                format!("already labelled for queue {have}, but mapped to {queue}"),
                format!("start the mapping with \"- toQueueFromLabel: {}\", or map it to {have}", keys::QUEUE),
            ));
        }
        let unsupported = [
            (self.name_in(meta, keys::PREBUILT).is_some(), keys::PREBUILT, "look for another Workload"),
            (meta.annotation(keys::GATED_BY).is_some(), keys::GATED_BY, "wipe the admission"),
            (meta.annotation(keys::ELASTIC) == Some("true"), keys::ELASTIC, "expect Workload slices"),
        ];
        for (_, key, would) in unsupported.iter().filter(|(is_set, ..)| *is_set) {
            let message = format!("{key} is set, so Kueue would {would}");
            problems.push(Code::Unsupported.problem(message, "skip this work with a rule"));
        }
        // Taken for a lone pod, a member is deleted with its group. Taken for a member, a lone pod has no Workload.
        let [with, without] = [true, false].map(|by_annotation| keys::name_in(meta, keys::GROUP_NAME, by_annotation));
        if with != without && self.has(Behaviour::NamesByAnnotation) == Answer::Unknown {
            problems.push(Code::Unsupported.problem(
                format!("{} is an annotation, which only some releases of Kueue read", keys::GROUP_NAME),
                "say which release runs, with --kueue-version",
            ));
        }
        problems
    }

    /// Whether Kueue drops a repeated env name from this spec before it compares it. `None` if no name is repeated.
    fn drops_repeated_env(&self, spec: &PodSpec) -> Option<Answer> {
        let repeats = |containers: &[Container]| containers.iter().any(|container| container.repeats_env);
        match self.has(Behaviour::RepeatedEnv) {
            Answer::Yes if repeats(&spec.init_containers) => Some(self.has(Behaviour::RepeatedInitEnv)),
            answer => (repeats(&spec.containers) || repeats(&spec.init_containers)).then_some(answer),
        }
    }

    /// Why no Workload can ever equal this spec in Kueue's eyes.
    pub fn unmatchable(&self, spec: &PodSpec) -> Option<Problem> {
        if spec.all_containers().any(|container| container.repeats_port) {
            return Some(Code::TemplateMismatch.problem(
                "a container lists the same port twice, which a Workload cannot hold",
                "remove the duplicate from the pod's template; its next pods can be imported",
            ));
        }
        let (which, hint) = match self.drops_repeated_env(spec)? {
            Answer::Yes => return None,
            Answer::No => ("this release of Kueue", "upgrade Kueue to 0.16.2 or later, or skip these pods with a rule"),
            Answer::Unknown => ("some releases of Kueue", "say which release runs, with --kueue-version"),
        };
        let message = format!("a container sets the same env name twice, which {which} cannot match with any Workload");
        Some(Code::TemplateMismatch.problem(message, hint))
    }

    fn note_marks(&self, pod: &Pod, raw: &str, row: &mut Row) -> serde_json::Result<()> {
        row.gang = self.name_in(&pod.metadata, keys::GROUP_NAME).map(|name| Arc::new(Gang::Group(name.into())));
        row.armed = keys::is_managed(&pod.metadata);
        if row.armed && row.gang.is_none() {
            row.template = template::pod_digest(raw)?;
        }
        Ok(())
    }

    /// What other pods or objects have to say about this one is left to `fold`.
    pub fn judge(&self, pod: &Pod, raw: &str, queue: Option<&str>, row: &mut Row) -> serde_json::Result<()> {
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
        if !row.ready && self.waits_for_pods() {
            row.flag(not_ready("the pod"));
        }
        let Some(queue) = queue else { return Ok(()) };
        row.needs_queue_label = keys::queue(meta).is_none();
        row.placement = Some(Arc::new(self.place(pod, queue, row)));
        let of_spec = [self.unmatchable(&pod.spec), self.unchargeable(&pod.spec)];
        self.refusals(meta, queue)
            .into_iter()
            .chain(of_spec.into_iter().flatten())
            .for_each(|problem| row.flag(problem));
        if let Some(seconds) = keys::max_seconds(meta) {
            row.flag(time_limit("the pod", seconds));
        }
        if row.gang.is_some()
            && self.has(Behaviour::HashesPodResources) == Answer::Unknown
            && !pod.spec.resources.requests.is_empty()
        {
            row.caveats.push("a group has pod-level resources, so on a Kueue before 0.17.7 or 0.18.3 a replacement would not join it");
        }
        if !self.watches(&meta.namespace) && self.has(Behaviour::SelectorShieldsQueued).maybe() {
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

    pub fn sight(&self, pod: Pod, raw: &str) -> serde_json::Result<Sighting> {
        let meta = &pod.metadata;
        let mut seen = Sighting::of(&pod);
        self.note_marks(&pod, raw, &mut seen.row)?;
        let (queue, charge) = (self.queue_of(meta).unwrap_or_default().into(), self.charge(&pod.spec));
        seen.row.placement =
            Some(Arc::new(Placement { queue, lines: flavorless(charge.amounts), ..Placement::default() }));
        seen.readings = charge.readings;
        seen.unmatchable = self.drops_repeated_env(&pod.spec).is_some_and(|drops| !drops.surely());
        seen.annotated_group = meta.annotation(keys::GROUP_NAME).map(String::from);
        seen.contested = self.is_contested(&seen.row);
        seen.gated = keys::is_gated(&pod);
        seen.names = self.name_in(meta, keys::PREBUILT).or(self.name_in(meta, keys::GROUP_NAME)).map(String::from);
        seen.claims = !pod.spec.resource_claims.is_empty();
        seen.max_seconds = keys::max_seconds(meta);
        if seen.row.gang.is_some() {
            seen.member = Some(Box::new(Member {
                role: self.role_of(meta, raw)?,
                total: meta.annotation(keys::GROUP_TOTAL).and_then(|total| total.parse().ok()),
                serving: meta.annotation(keys::GROUP_SERVING) == Some("true"),
                by_label: meta.label(keys::GROUP_NAME) == self.name_in(meta, keys::GROUP_NAME),
                pod: (pod.status.phase == Phase::Succeeded).then_some(pod),
            }));
        }
        Ok(seen)
    }
}
