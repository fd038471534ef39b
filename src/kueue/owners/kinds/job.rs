//! A batch Job, read as Kueue's `jobs/job` integration reads it.

use k8s_openapi::api::batch;
use serde::Deserialize;
use serde_json::from_str;

use super::{Names, Suspendable};
use crate::k8s::blueprint::{Blueprint, Life, PodTemplate, Reader, Replicas};
use crate::k8s::fields::Keep::{Part, Whole};
use crate::k8s::fields::{CONDITIONS, Fields, POD_TEMPLATE};
use crate::k8s::object::{Condition, Meta, Object, holding};
use crate::k8s::owner::Link;
use crate::k8s::resource::Resource;
use crate::kueue::keys;
use crate::scheduler::options::Options;
use crate::verdict::unit::MAIN;

/// The Job controller's own labels, which Kueue leaves out of a Workload's template.
const OWN_LABELS: [&str; 4] =
    ["job-name", "controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid"];

pub struct Job;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    parallelism: Option<u32>,
    completions: Option<u32>,
    suspend: bool,
    managed_by: Option<String>,
    template: PodTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    succeeded: u32,
    conditions: Vec<Condition>,
}

fn life(metadata: &Meta, spec: &Spec, status: &Status) -> Life {
    if metadata.terminating() || ["Complete", "Failed"].iter().any(|kind| holding(&status.conditions, kind).is_some()) {
        Life::Ended
    } else if spec.suspend {
        Life::Suspended
    } else {
        Life::Running
    }
}

fn replicas(metadata: &Meta, mut spec: Spec, succeeded: u32) -> Replicas {
    let parallelism = spec.parallelism.unwrap_or(1);
    let completions = spec.completions.unwrap_or(parallelism);
    // Kueue frees the pods that the remaining completions no longer need (`ReclaimablePods`).
    let unneeded = parallelism.saturating_sub(completions.saturating_sub(succeeded));
    spec.template.metadata.labels.retain(|key, _| !OWN_LABELS.contains(&key.as_str()));
    Replicas {
        name: MAIN.into(),
        // No more pods ever run than there are completions (`podsCount`).
        count: parallelism.min(completions),
        min_count: metadata.annotation(keys::MIN_PARALLELISM).and_then(|least| least.parse().ok()),
        succeeded,
        reclaimable: if parallelism > 1 && succeeded > 0 { unneeded } else { 0 },
        template: spec.template,
    }
}

impl Reader for Job {
    fn resource(&self) -> Resource {
        Resource::of::<batch::v1::Job>()
    }

    fn read(&self, raw: &str) -> serde_json::Result<Blueprint> {
        let Object::<Spec, Status> { metadata, spec, status } = from_str(raw)?;
        let is_foreign =
            spec.managed_by.as_ref().is_some_and(|controller| controller != "kubernetes.io/job-controller");
        Ok(Blueprint {
            life: life(&metadata, &spec, &status),
            obstacle: is_foreign.then_some("is managed by another controller"),
            sets: vec![replicas(&metadata, spec, status.succeeded)],
        })
    }

    fn fields(&self) -> Fields {
        &[
            (
                "spec",
                Part(&[("selector parallelism completions suspend managedBy", Whole), ("template", POD_TEMPLATE)]),
            ),
            ("status", Part(&[("succeeded", Whole), ("conditions", CONDITIONS)])),
        ]
    }
}

impl Suspendable for Job {
    fn names(&self) -> Names {
        Names { flag: "--jobs", webhook: "vjob.kb.io", integration: "batch/job", in_openshift: "BatchJob" }
    }

    fn is_wanted(&self, options: &Options) -> bool {
        options.jobs
    }

    /// Kueue has no integration for a CronJob, and queues each of its Jobs. Any other owner may get the Workload itself.
    fn pick<'a>(&self, chain: &[Link<'a>]) -> Option<Link<'a>> {
        let (job, above) = chain.split_first()?;
        let is_top = above.first().is_none_or(|link| link.reference.is("batch", "CronJob"));
        (job.reference.is("batch", "Job") && is_top).then_some(*job)
    }
}
