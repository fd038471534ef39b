//! A JobSet, read as Kueue's `jobs/jobset` integration reads it: one pod set for each replicated Job.

use serde_json::Value;

use super::job::{INDEX, pods_at_once};
use super::{Context, Suspendable, managed_elsewhere};
use crate::k8s::blueprint::{Blueprint, Life, PodTemplate, Ranks, Replicas};
use crate::k8s::fields::Keep::{Part, Whole};
use crate::k8s::fields::{CONDITIONS, Fields, Keep, POD_TEMPLATE};
use crate::k8s::loose::Loose;
use crate::k8s::object::Meta;
use crate::k8s::resource::Resource;

pub const REPLICATED_JOBS: Keep = Part(&[
    ("name replicas", Whole),
    (
        "template",
        Part(&[
            ("metadata", Part(&[("labels", Whole)])),
            ("spec", Part(&[("parallelism completions", Whole), ("template", POD_TEMPLATE)])),
        ]),
    ),
]);
pub const JOB_STATUSES: Keep = Part(&[("name ready succeeded", Whole)]);

pub struct JobSet;

fn number(value: &Value) -> u32 {
    value.count().unwrap_or(0)
}

fn replicas(job: &Value, statuses: &[Value]) -> Replicas {
    let (jobs, spec) = (number(&job["replicas"]), &job["template"]["spec"]);
    let status = statuses.iter().find(|status| status["name"] == job["name"]);
    // Quota comes back a whole Job at a time (`ReclaimablePods`).
    let done = status.map(|status| number(&status["succeeded"])).filter(|&done| done <= jobs).unwrap_or(0);
    let [count, reclaimable] = [jobs, done].map(|jobs| jobs.saturating_mul(pods_at_once(spec)));
    let ranks = Ranks { sub_groups: Some(("jobset.sigs.k8s.io/job-index".into(), jobs)), ..Ranks::by(INDEX) };
    Replicas { reclaimable, ranks, ..Replicas::new(job["name"].text(), count, PodTemplate::of(&spec["template"])) }
}

/// The blueprint of these replicated Jobs, which have these statuses.
pub fn blueprint(life: Life, jobs: &[Value], statuses: &[Value]) -> Blueprint {
    let total =
        |values: &[Value], field: &str| values.iter().map(|value| u64::from(number(&value[field]))).sum::<u64>();
    let is_ready = total(jobs, "replicas") == total(statuses, "ready") + total(statuses, "succeeded");
    let sets = jobs.iter().map(|job| replicas(job, statuses)).collect();
    Blueprint { is_ready: Some(is_ready), ..Blueprint::new(life, Ok(sets)) }
}

impl Suspendable for JobSet {
    fn resource(&self) -> Resource {
        Resource::new("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
    }

    fn read(&self, set: &Value, _: &Context) -> Blueprint {
        let spec = &set["spec"];
        let has_ended = set.is_terminating() || set.holds("Completed") || set.holds("Failed");
        let life = Life::of(has_ended, spec["suspend"] == true);
        blueprint(life, spec["replicatedJobs"].items(), set["status"]["replicatedJobsStatus"].items())
            .unless(managed_elsewhere(&spec["managedBy"], "jobset.sigs.k8s.io/jobset-controller"))
    }

    fn fields(&self) -> Fields {
        &[
            ("spec", Part(&[("suspend managedBy", Whole), ("replicatedJobs", REPLICATED_JOBS)])),
            ("status", Part(&[("conditions", CONDITIONS), ("replicatedJobsStatus", JOB_STATUSES)])),
        ]
    }

    fn role_of<'a>(&self, pod: &'a Meta) -> Option<&'a str> {
        pod.label("jobset.sigs.k8s.io/replicatedjob-name")
    }
}
