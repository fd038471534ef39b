//! A batch Job, read as Kueue's `jobs/job` integration reads it.

use k8s_openapi::api::batch;
use serde_json::Value;

use super::{Context, Suspendable, managed_elsewhere, on_top};
use crate::k8s::blueprint::{Blueprint, Life, PodTemplate, Ranks, Replicas};
use crate::k8s::fields::Keep::{Part, Whole};
use crate::k8s::fields::{CONDITIONS, Fields, POD_TEMPLATE};
use crate::k8s::loose::Loose;
use crate::k8s::owner::Link;
use crate::k8s::resource::Resource;
use crate::kueue::keys;
use crate::scheduler::options::Options;
use crate::verdict::unit::MAIN;

/// The Job controller's own labels, which Kueue leaves out of a Workload's template.
const OWN_LABELS: [&str; 4] =
    ["job-name", "controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid"];

pub const INDEX: &str = "batch.kubernetes.io/job-completion-index";

pub struct Job;

fn sizes(spec: &Value) -> (u32, u32) {
    let parallelism = spec["parallelism"].count().unwrap_or(1);
    (parallelism, spec["completions"].count().unwrap_or(parallelism))
}

/// How many pods a Job with this spec runs at once. That is never more than its completions (`podsCount`).
pub fn pods_at_once(spec: &Value) -> u32 {
    let (parallelism, completions) = sizes(spec);
    parallelism.min(completions)
}

fn replicas(job: &Value) -> Replicas {
    let (parallelism, completions) = sizes(&job["spec"]);
    let succeeded = job["status"]["succeeded"].count().unwrap_or(0);
    // Kueue frees the pods that the remaining completions no longer need (`ReclaimablePods`).
    let unneeded = parallelism.saturating_sub(completions.saturating_sub(succeeded));
    let mut template = PodTemplate::of(&job["spec"]["template"]);
    template.metadata.labels.retain(|key, _| !OWN_LABELS.contains(&key.as_str()));
    Replicas {
        min_count: job["metadata"]["annotations"][keys::MIN_PARALLELISM].text().parse().ok(),
        succeeded,
        ranks: Ranks::by(INDEX),
        reclaimable: if parallelism > 1 && succeeded > 0 { unneeded } else { 0 },
        ..Replicas::new(MAIN, pods_at_once(&job["spec"]), template)
    }
}

impl Suspendable for Job {
    fn resource(&self) -> Resource {
        Resource::of::<batch::v1::Job>()
    }

    fn read(&self, job: &Value, _: &Context) -> Blueprint {
        let has_ended = job.is_terminating() || job.holds("Complete") || job.holds("Failed");
        Blueprint::new(Life::of(has_ended, job["spec"]["suspend"] == true), Ok(vec![replicas(job)]))
            .unless(managed_elsewhere(&job["spec"]["managedBy"], "kubernetes.io/job-controller"))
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

    /// Kueue has no integration for a CronJob, and queues each of its Jobs. A pod that another pod made is not the Job's.
    fn pick<'a>(&self, chain: &[Link<'a>]) -> Option<Link<'a>> {
        on_top(chain, &self.resource(), "CronJob").filter(|job| job.reference == chain[0].reference)
    }

    fn words(&self) -> Vec<String> {
        vec!["job".into(), "cronjob".into()]
    }

    fn is_wanted(&self, options: &Options, chain: &[Link]) -> bool {
        options.jobs || options.whole.contains("job") || (chain.len() > 1 && options.whole.contains("cronjob"))
    }

    fn flag(&self) -> String {
        "--jobs".into()
    }

    fn size_words(&self) -> &'static str {
        "parallelism"
    }

    fn is_of_first_release(&self) -> bool {
        true
    }
}
