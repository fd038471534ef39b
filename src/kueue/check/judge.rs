//! The verdict on one pod, from the pod and the cache alone. What other pods and its owners mean for it is left to `fold`.

use std::sync::Arc;

use super::refusals::{already_managed, not_ready, refusals, time_limit, unmatchable};
use crate::k8s::object::Meta;
use crate::k8s::pod::Pod;
use crate::kueue::charge::place;
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::install::settings::Settings;
use crate::kueue::owners::{group, kinds};
use crate::kueue::workload::template;
use crate::kueue::{Kueue, keys, ties, topology};
use crate::verdict::judged::Judged;
use crate::verdict::listed::Listed;
use crate::verdict::placement::Placement;
use crate::verdict::problem::{Code, Problem};

/// Reads Kueue's marks on a pod.
pub fn list(Kueue { settings, ties, .. }: &Kueue, pod: &Pod, raw: &str) -> serde_json::Result<Listed> {
    let meta = &pod.metadata;
    let (group, armed) = (group::named_by(meta, settings).map(Arc::new), keys::is_managed(meta));
    Ok(Listed {
        containers: if armed && group.is_none() { template::pod_digest(raw)? } else { 0 },
        role: kinds::ALL.iter().find_map(|kind| kind.role_of(meta)).map(|role| Arc::new(role.to_lowercase())),
        lacks_queue_label: keys::queue(meta).is_none(),
        tie: ties.reference(meta),
        group,
        armed,
        ..Listed::of(pod)
    })
}

/// Only Kueue's webhook gates a pod, or gives a role or its finalizer to one that has no record of ours.
fn is_kueues_own(pod: &Pod, listed: &Listed) -> bool {
    let meta = &pod.metadata;
    let has_its_marks =
        meta.annotation(keys::ROLE_HASH).is_some() || meta.finalizers.iter().any(|name| name == keys::MANAGED);
    keys::is_gated(pod) || (listed.armed && !listed.has_record && has_its_marks)
}

pub fn judge(kueue: &Kueue, pod: &Pod, queue: Option<&str>, judged: &mut Judged) {
    let (settings, Judged { pod: listed, verdict, placement, .. }) = (&kueue.settings, judged);
    if is_kueues_own(pod, listed) {
        return verdict.insist(already_managed());
    }
    // All depends on its Workload, which may yet be read again.
    if listed.armed && listed.group.is_none() {
        return;
    }
    if !listed.ready && settings.waits_for_pods() {
        verdict.flag(not_ready("the pod"));
    }
    let Some(queue) = queue else { return };
    let placed = place(kueue, pod, queue, verdict);
    let spot = topology::locate(kueue, pod, &placed.lines, verdict);
    *placement = Some(Arc::new(Placement { spot, ..placed }));
    verdict.flag_each(refusals(settings, &pod.metadata, queue));
    verdict.flag_each(unmatchable(settings, &pod.spec));
    verdict.flag_each(kueue.tariff().unchargeable(&pod.spec));
    verdict.flag_each(keys::max_seconds(&pod.metadata).map(|seconds| time_limit("the pod", seconds)));
    verdict.flag_each(shortcomings(settings, pod));
    verdict.caveats.extend(ties::unseen(pod, listed));
    let has_pod_resources = !pod.spec.resources.requests.is_empty();
    if listed.group.is_some() && has_pod_resources && settings.has(Behaviour::HashesPodResources) == Answer::Unknown {
        verdict.caveats.push(
            "a group has pod-level resources, so on a Kueue before 0.17.7 or 0.18.3 a replacement would not join it",
        );
    }
}

/// Ways in which Kueue would keep the pod alive, but not count it rightly.
fn shortcomings(settings: &Settings, pod: &Pod) -> Vec<Problem> {
    let Meta { namespace, .. } = &pod.metadata;
    let mut problems = Vec::new();
    if !settings.watches(namespace) && settings.has(Behaviour::SelectorShieldsQueued).maybe() {
        problems.push(Code::NamespaceNotSelected.waivable(
            format!("Kueue does not watch namespace {namespace}, so it would never free the quota of a finished pod"),
            "add it to managedJobsNamespaceSelector once `importer verify -A --kueue-config NEW` passes",
        ));
    }
    problems
}
