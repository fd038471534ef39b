//! A running batch Job as one unit, whose Workload Kueue has to take for its own.

use std::sync::Arc;

use super::group::{common, left_out, partly_out};
use crate::k8s::object::{OwnerRef, holding};
use crate::k8s::owner::{Link, Owner};
use crate::k8s::pod::PodSpec;
use crate::kueue::check::refusals::{not_ready, refusals, time_limit, unmatchable};
use crate::kueue::check::settle::flag_all;
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::protocol::writes::{MAIN, workload_name};
use crate::kueue::workload::Workload;
use crate::kueue::workload::conflict::in_the_way;
use crate::kueue::workload::template::Containers;
use crate::kueue::{Kueue, keys};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::{Gang, Placement, PodSet, Row, Unit, Whole, spread};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::undo_in;
use crate::verdict::trust;

/// How many pods Kueue reserves for the Job.
pub fn pod_count(job: &Owner) -> u32 {
    let parallelism = job.spec.parallelism.unwrap_or(1);
    parallelism.min(job.spec.completions.unwrap_or(parallelism))
}

/// The pods that stay charged: Kueue frees those that the remaining completions no longer need.
fn charged(job: &Owner) -> u32 {
    let parallelism = job.spec.parallelism.unwrap_or(1);
    let remaining = job.spec.completions.unwrap_or(parallelism).saturating_sub(job.status.succeeded);
    let reclaimable =
        if parallelism > 1 && job.status.succeeded > 0 { parallelism.saturating_sub(remaining) } else { 0 };
    pod_count(job).saturating_sub(reclaimable)
}

pub fn has_ended(job: &Owner) -> bool {
    job.metadata.terminating()
        || ["Complete", "Failed"].iter().any(|kind| holding(&job.status.conditions, kind).is_some())
}

pub fn is_running(job: &Owner) -> bool {
    !has_ended(job) && !job.spec.suspend
}

fn template<T: serde::de::DeserializeOwned + Default>(job: &Owner) -> T {
    job.spec.template.spec.as_ref().and_then(|spec| serde_json::from_str(spec.get()).ok()).unwrap_or_default()
}

impl Kueue {
    pub fn min_count(&self, job: &Owner) -> Option<u32> {
        job.metadata
            .annotation(keys::MIN_PARALLELISM)?
            .parse()
            .ok()
            .filter(|_| self.settings.has(Behaviour::PartialAdmission).maybe())
    }

    /// Kueue's `EquivalentToWorkload`. When this fails for a queued Job, the Job is suspended.
    pub fn job_matches(&self, job: &Owner, workload: &Workload) -> bool {
        workload.describes(template::<Containers>(job).running_digest(), pod_count(job))
            && unmatchable(&self.settings, &template(job)).is_none()
            && workload.sets[0].min_count == self.min_count(job)
            && workload.max_seconds == keys::max_seconds(&job.metadata)
    }

    /// `pods` are the Job's rows. `others` are all its pods, if a selector may have hidden some.
    pub fn fold_job(&self, link: Link, pods: &[usize], others: &[&Sighting], rows: &mut [Row]) -> Option<Unit> {
        let gang = Arc::new(Gang::Job(link.reference.name.clone()));
        let title = format!("Job {}/{}", rows[*pods.first()?].namespace, link.reference.name);
        pods.iter().for_each(|&pod| rows[pod].gang = Some(gang.clone()));
        let staying: Vec<usize> = pods.iter().copied().filter(|&pod| !rows[pod].has(Code::Terminating)).collect();
        if staying.iter().all(|&pod| left_out(&rows[pod]) || rows[pod].armed) {
            return None;
        }
        let set = self
            .plan_job(&title, link, &staying, others, rows)
            .map_err(|problem| flag_all(&staying, rows, problem))
            .ok()?;
        staying.iter().for_each(|&pod| rows[pod].placement = Some(set.placement.clone()));
        Some(Unit {
            rows: staying,
            whole: Some(Box::new(Whole {
                gang,
                by_label: false,
                uids: vec![link.reference.uid.clone()],
                sets: vec![set],
            })),
        })
    }

    fn plan_job(
        &self,
        title: &str,
        link: Link,
        pods: &[usize],
        others: &[&Sighting],
        rows: &mut [Row],
    ) -> Result<PodSet, Problem> {
        let unsupported = |why: &str, hint: &str| Code::Unsupported.problem(format!("{title} {why}"), hint);
        let job = link.object.ok_or_else(|| {
            unsupported("could not be read", "grant the right to list jobs; with -f, add the Jobs to the files")
        })?;
        if !is_running(job) || pod_count(job) == 0 {
            return Err(Code::Terminating
                .problem(format!("{title} is suspended, has ended or is being deleted"), "nothing to do"));
        }
        if job.spec.managed_by.as_ref().is_some_and(|controller| controller != "kubernetes.io/job-controller") {
            return Err(unsupported("is managed by another controller", "skip its pods with a rule"));
        }
        let namespace = job.metadata.namespace.as_str();
        let has_own = |row: &Row| row.armed || !self.workloads.naming(namespace, "Pod", &row.name).is_empty();
        if pods.iter().any(|&pod| has_own(&rows[pod])) {
            let message = format!("some pods of {title} have Workloads of their own, and would be counted twice");
            return Err(Code::WorkloadConflict
                .problem(message, format!("run {} first, or leave --jobs out", undo_in(namespace))));
        }
        let hidden = others
            .iter()
            .filter(|seen| !seen.selected && !seen.finished() && !seen.terminating)
            .map(|seen| &*seen.row.name);
        let missing: Vec<&str> = pods
            .iter()
            .map(|&pod| &rows[pod])
            .filter(|row| left_out(row))
            .map(|row| &*row.name)
            .chain(hidden)
            .collect();
        if !missing.is_empty() {
            return Err(partly_out(title, &missing));
        }

        let spec: PodSpec = template(job);
        let ready = pods.iter().filter(|&&pod| rows[pod].ready).count() as u32;
        let first = &mut rows[pods[0]];
        let queue = first.placement.as_ref().map(|placement| placement.queue.clone());
        let priority = self.priorities.of(&job.metadata, &spec, &self.settings, &self.gaps, first);
        let unmatchable = unmatchable(&self.settings, &spec);
        let unready =
            (self.settings.waits_for_pods() && ready + job.status.succeeded < pod_count(job)).then(|| not_ready(title));
        let refused = queue
            .iter()
            .flat_map(|queue| refusals(&self.settings, &job.metadata, queue))
            .map(|p| p.code.problem(format!("{title}: {}", p.message), p.hint));
        let damage = trust::read("job", &job.metadata).err();
        refused.chain(damage).chain(unmatchable).chain(unready).for_each(|problem| first.flag(problem));
        // Only the Job's own limit counts, and not one in its template.
        pods.iter().for_each(|&pod| rows[pod].problems.retain(|problem| problem.code != Code::TimeLimit));
        if let Some(seconds) = keys::max_seconds(&job.metadata) {
            flag_all(pods, rows, time_limit(title, seconds));
        }
        pods.iter().for_each(|&pod| rows[pod].needs_queue_label = keys::queue(&job.metadata).is_none());
        spread(pods, rows);
        if let Some(blocker) = rows[pods[0]].blocker() {
            return Err((**blocker).clone());
        }

        // The pods say what the template cannot: the defaults that they were given, and where they run.
        let placements: Vec<&Placement> = pods.iter().filter_map(|&pod| rows[pod].placement.as_deref()).collect();
        let placement = Arc::new(Placement { priority, ..common(title, &placements)? });
        let charged = if self.settings.has(Behaviour::ReclaimsPods).surely() { charged(job) } else { pod_count(job) };
        let set = PodSet { name: MAIN.into(), count: pod_count(job), charged, placement };
        let name = workload_name("Job", "batch", &job.metadata.name, &job.metadata.uid);
        let resumable = |w: &&Workload| {
            w.name == name && w.state(std::slice::from_ref(&set), w.owned_by(&job.metadata.uid), true).resumable()
        };
        let mut rivals = self
            .workloads
            .naming(namespace, "Job", &job.metadata.name)
            .into_iter()
            .chain(self.workloads.named(namespace, &name));
        let of_namesake = |owner: &OwnerRef| {
            owner.is("batch", "Job") && owner.name == job.metadata.name && owner.uid != job.metadata.uid
        };
        let conflict = |rival: &Workload| in_the_way(rival, matches!(&rival.owners[..], [owner] if of_namesake(owner)));
        rivals.find(|workload| !resumable(workload)).map(conflict).map_or(Ok(set), Err)
    }
}
