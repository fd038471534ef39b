//! What a draft knows of each pod, and of the pods that each CronJob will start.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::k8s::loose::Loose;
use crate::k8s::names;
use crate::k8s::object::{Labels, Object};
use crate::k8s::pod::Pod;
use crate::k8s::shape::Shape;
use crate::policy::Policy;
use crate::policy::focus::Focus;
use crate::scheduler::Scheduler;
use crate::scheduler::draft::Work;
use crate::verdict::marks::{QUEUE, VOLCANO_QUEUE};
use crate::verdict::opt_out;
use crate::verdict::sighting::Sighting;

pub struct Sample {
    pub seen: Sighting,
    pub labels: Labels,
    pub shape: Shape,
    pub priority_class: String,
    /// The queue of its Volcano PodGroup.
    pub group_queue: Option<String>,
    /// Where the mapping sends it.
    pub queue: Option<String>,
    /// Whether it, an owner or its namespace has opted out.
    pub is_opted_out: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manners {
    preemption_policy: String,
}

impl Sample {
    /// `None` if the pod is out of scope. The policy may have no mapping yet.
    pub fn of(scheduler: &dyn Scheduler, policy: &Policy, pod: Pod, raw: &str) -> serde_json::Result<Option<Self>> {
        let is_in_scope = !pod.finished() && policy.selects(&pod.metadata);
        is_in_scope.then(|| Self::new(scheduler, policy, pod, raw)).transpose()
    }

    fn new(scheduler: &dyn Scheduler, policy: &Policy, pod: Pod, raw: &str) -> serde_json::Result<Self> {
        let group = scheduler.group_queue(&pod.metadata);
        let matched = policy.mapping.as_ref().and_then(|mapping| mapping.first_match(&pod, group)?.queue);
        let queue = matched.and_then(|queue| names::queue(queue).ok());
        let (labels, mut shape) = (pod.metadata.labels.clone(), Shape::of(&pod.spec));
        shape.preempts = serde_json::from_str::<Object<Manners>>(raw)?.spec.preemption_policy != "Never";
        let priority_class = pod.spec.priority_class_name.clone();
        Ok(Self {
            is_opted_out: opt_out::is_on(&pod.metadata) || policy.opted_out.contains(&pod.metadata.namespace),
            group_queue: group.name().map(String::from),
            labels,
            shape,
            priority_class,
            queue,
            seen: scheduler.sight(pod, raw)?,
        })
    }

    /// Whether the pod is one that queues are for.
    pub fn could_be_queued(&self) -> bool {
        self.seen.skip().is_none() && !self.seen.pod.is_daemon()
    }

    /// Whether a draft has to allow for it.
    pub fn is_work(&self) -> bool {
        self.could_be_queued() && (!self.is_opted_out || self.seen.pod.armed)
    }

    pub fn work(&self) -> Work<'_> {
        Work { seen: &self.seen, shape: &self.shape }
    }
}

/// A CronJob, which may have no pod at the time of a draft.
pub struct Schedule {
    pub name: String,
    /// A pod as its next Job would make it.
    pub sample: Sample,
    pub pods_at_once: u32,
    pub names_queue: bool,
}

impl Schedule {
    /// `None` if its pods would be out of scope, or if it is not the user's to change.
    pub fn of(scheduler: &dyn Scheduler, policy: &Policy, raw: &str) -> serde_json::Result<Option<Self>> {
        let cron_job: Value = serde_json::from_str(raw)?;
        let (own, job) = (&cron_job["metadata"], &cron_job["spec"]["jobTemplate"]);
        let (name, template) = (own["name"].text(), &job["spec"]["template"]);
        // An older snapshot has no template.
        if !template["spec"].is_object() || cron_job.is_terminating() || !own["ownerReferences"].items().is_empty() {
            return Ok(None);
        }
        let (labels, annotations) = (&template["metadata"]["labels"], &template["metadata"]["annotations"]);
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "controller": true});
        let metadata = json!({"name": name, "namespace": own["namespace"].as_str().unwrap_or("default"),
            "labels": labels, "annotations": annotations, "ownerReferences": [owner]});
        let raw = json!({"metadata": metadata, "spec": template["spec"]}).to_string();
        let pod: Pod = serde_json::from_str(&raw)?;
        let is_named = |focus: &Focus| focus.has_named("batch/v1", "CronJob", name);
        if !policy.selector.matches(&pod.metadata.labels) || !policy.focus.as_deref().is_none_or(is_named) {
            return Ok(None);
        }
        let mut sample = Sample::new(scheduler, policy, pod, &raw)?;
        sample.is_opted_out |= opt_out::is_within(&cron_job);
        let parallelism = job["spec"]["parallelism"].count().unwrap_or(1);
        let marks = [&job["metadata"]["labels"][QUEUE], &labels[QUEUE], &annotations[VOLCANO_QUEUE]];
        Ok(Some(Self {
            name: name.into(),
            sample,
            pods_at_once: parallelism.min(job["spec"]["completions"].count().unwrap_or(parallelism)),
            names_queue: marks.iter().any(|mark| mark.is_string()),
        }))
    }
}
