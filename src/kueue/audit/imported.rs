//! Finds what imports have left in Kueue, and what of that has to stay.

use std::collections::BTreeMap;

use crate::k8s::object::Meta;
use crate::k8s::owner::Owner;
use crate::kueue::Kueue;
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::owners::job::has_ended;
use crate::kueue::protocol::undo::{Undo, What, cannot_leave};
use crate::kueue::protocol::writes;
use crate::kueue::workload::Workload;
use crate::scheduler::writer::Imported;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::Record;
use crate::verdict::row::Gang;
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;
use crate::verdict::trust;

#[derive(Default)]
struct Found<'a> {
    workload: Option<&'a Workload>,
    job: Option<&'a Owner>,
    pods: Vec<usize>,
}

/// `None` for a fence, which has no owner.
fn what_for(workload: &Workload) -> Option<What> {
    let of_pods = workload.owners.iter().all(|owner| owner.is("", "Pod"));
    Some(match &workload.owners[..] {
        _ if workload.is_group && of_pods => What::Group(workload.name.clone()),
        [] => return None,
        [pod] if of_pods => What::Pod(pod.name.clone(), pod.uid.clone()),
        [job] if job.is("batch", "Job") && !workload.is_group => What::Job(job.name.clone(), job.uid.clone()),
        _ => What::Unknown(workload.name.clone()),
    })
}

/// The units that a pod may have been imported in, the likeliest first. How Kueue reads the pod may have changed since.
fn units_of(seen: &Sighting) -> Vec<What> {
    let labelled = match seen.row.gang.as_deref() {
        Some(Gang::Group(name)) => Some(name),
        _ => None,
    };
    let groups = labelled.into_iter().chain(&seen.annotated_group).cloned();
    let mut units = vec![What::Pod(seen.row.name.to_string(), seen.row.uid.to_string())];
    units.extend(groups.flat_map(|name| [What::Group(name.clone()), What::Unknown(name)]));
    units.extend(seen.row.owner.iter().map(|owner| What::Job(owner.name.clone(), owner.uid.clone())));
    units
}

impl Kueue {
    /// `jobs` are those that carry our record or mark.
    pub fn find_imported(&self, pods: &[Sighting], jobs: &[Owner], namespaces: &[String]) -> Vec<Imported> {
        let mut found = BTreeMap::<(&str, What), Found>::new();
        for workload in self.workloads.within(namespaces).filter(|workload| workload.run.is_some()) {
            if let Some(what) = what_for(workload) {
                found.entry((&workload.namespace, what)).or_default().workload = Some(workload);
            }
        }
        for job in jobs {
            let Meta { namespace, name, uid, .. } = &job.metadata;
            found.entry((namespace, What::Job(name.clone(), uid.clone()))).or_default().job = Some(job);
        }
        // A pod with a record is undone even if its Workload has gone.
        for seen in pods.iter().filter(|seen| seen.imported_with(trust::keys_of(Target::Kueue)) || seen.sealed) {
            let is_found =
                |what: What| !matches!(what, What::Job(..)) && found.contains_key(&(&*seen.row.namespace, what));
            if !units_of(seen).into_iter().any(is_found) {
                let own = match seen.row.gang.as_deref() {
                    Some(Gang::Group(name)) => What::Group(name.clone()),
                    _ => What::Pod(seen.row.name.to_string(), seen.row.uid.to_string()),
                };
                found.entry((&seen.row.namespace, own)).or_default();
            }
        }
        for (index, seen) in pods.iter().enumerate() {
            let mut keys = units_of(seen).into_iter().map(|what| (&*seen.row.namespace, what));
            if let Some(key) = keys.find(|key| found.contains_key(key)) {
                found.entry(key).or_default().pods.push(index);
            }
        }
        found.into_iter().map(|((namespace, what), found)| self.describe(namespace, what, found, pods)).collect()
    }

    fn describe(&self, namespace: &str, what: What, found: Found, pods: &[Sighting]) -> Imported {
        let members = found.pods.iter().map(|&pod| &pods[pod]);
        let of_job = found.job.and_then(|job| Record::run_of(&job.metadata));
        let mut runs: Vec<String> = members.clone().filter_map(|seen| seen.run.clone()).chain(of_job).collect();
        if runs.is_empty() {
            runs.extend(found.workload.and_then(|workload| workload.run.clone()));
        }
        // The name is known even where no Workload was listed, so one made since is not overlooked.
        let name = found.workload.map(|workload| workload.name.clone()).unwrap_or_else(|| match &what {
            What::Pod(name, uid) => writes::workload_name("Pod", "", name, uid),
            What::Job(name, uid) => writes::workload_name("Job", "batch", name, uid),
            What::Group(name) | What::Unknown(name) => name.clone(),
        });
        let title = match &what {
            What::Job(job, _) => format!("Job {namespace}/{job}"),
            _ => format!("Workload {namespace}/{name}"),
        };
        let refusal = match &what {
            What::Job(job, _) => {
                let has_pods = members.clone().any(|seen| !seen.finished());
                let damage = found.job.and_then(|job| trust::read("job", &job.metadata).err());
                damage.or_else(|| self.job_must_stay(namespace, job, found.job, has_pods))
            }
            What::Unknown(_) => {
                Some(trust::from_newer_release("the Workload is for a kind of work that this release does not import"))
            }
            _ => members.clone().find_map(|seen| seen.damage.as_deref().cloned()),
        };
        let placements =
            members.clone().map(|seen| Some(found.workload?.placement(seen.member.as_ref().map(|m| m.role.as_str()))));
        let protocol = Box::new(Undo {
            what,
            key: self.settings.version.workloads().key(namespace, &name),
            by_label: members.clone().all(|seen| seen.member.as_ref().is_some_and(|member| member.by_label)),
            names_by_annotation: self.settings.has(Behaviour::NamesByAnnotation).maybe(),
            queue_by_annotation: !self.settings.has(Behaviour::QueueIsLabelOnly).surely(),
        });
        Imported { title, runs, refusal, placements: placements.collect(), pods: found.pods, protocol }
    }

    /// Kueue suspends a Job that it is asked to queue and that has no Workload. `job` is absent if it has no record of ours.
    fn job_must_stay(&self, namespace: &str, name: &str, job: Option<&Owner>, has_pods: bool) -> Option<Problem> {
        let at_risk = |why: &str, hint: &str| {
            Some(
                Code::OwnerQueued
                    .problem(format!("{why} suspend Job {namespace}/{name} if it lost its Workload"), hint),
            )
        };
        match job {
            _ if job.map_or(!has_pods, has_ended) => None,
            _ if self.settings.config.manage_jobs_without_queue_name && self.settings.watches(namespace) => {
                at_risk("under manageJobsWithoutQueueName, Kueue would", "turn that setting off, or let the Job finish")
            }
            _ if self.signs().presence().is_live() && !self.settings.config_known() => at_risk(
                "its configuration is unknown, and with manageJobsWithoutQueueName Kueue would",
                "pass --kueue-config",
            ),
            job => cannot_leave(job?, !self.settings.has(Behaviour::QueueIsLabelOnly).surely()),
        }
    }
}
