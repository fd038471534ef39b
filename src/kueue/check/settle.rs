//! Folds judged pods into units, with what their owners and existing Workloads add to the verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::refusals::already_managed;
use crate::k8s::owner::{Link, Owners, is_built_in};
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::protocol::writes::{MAIN, workload_name};
use crate::kueue::workload::Workload;
use crate::kueue::workload::conflict::{doomed, in_the_way, is_only_for};
use crate::kueue::{Kueue, keys};
use crate::text::shell;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::has_record;
use crate::verdict::row::{Gang, Outcome, PodSet, Row, Unit};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::undo_in;

pub fn flag_all(members: &[usize], rows: &mut [Row], problem: Problem) {
    let problem = Arc::new(problem);
    members.iter().for_each(|&row| rows[row].flag(problem.clone()));
}

/// The one set of a single pod's Workload.
pub fn single_set(row: &Row) -> Vec<PodSet> {
    row.placement
        .iter()
        .map(|placement| PodSet { name: MAIN.into(), count: 1, charged: 1, placement: placement.clone() })
        .collect()
}

/// The Job that `--jobs` can take whole: one with no owner but a CronJob.
pub fn adoptable<'a>(chain: &[Link<'a>]) -> Option<Link<'a>> {
    let (job, above) = chain.split_first()?;
    (job.reference.is("batch", "Job") && above.first().is_none_or(|link| link.reference.is("batch", "CronJob")))
        .then_some(*job)
}

impl Kueue {
    /// The namespaces whose pods are listed once more, in scope or not: to know that a gang is whole, and that
    /// a Workload which names a pod is not that of its successor.
    pub fn namespaces_of_gangs(&self, rows: &[Row], filtered: bool) -> BTreeSet<String> {
        let in_job = |row: &Row| {
            filtered && self.settings.options.jobs && row.owner.as_ref().is_some_and(|owner| owner.is("batch", "Job"))
        };
        let wanted = |row: &Row| row.gang.is_some() || in_job(row) || self.ledger().is_contested(row);
        let ganged = rows.iter().filter(|row| !row.has(Code::AlreadyManaged) && wanted(row));
        ganged.map(|row| row.namespace.to_string()).collect()
    }

    /// `others` holds every group member, Job pod and contested pod of the `gang_namespaces`.
    pub fn fold_pods(&self, rows: &mut [Row], others: &[Sighting], owners: &Owners) -> Vec<Unit> {
        let mut by_owner = BTreeMap::<_, Vec<usize>>::new();
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (index, row) in rows.iter_mut().enumerate() {
            if let Some(gang) = &row.gang {
                groups.entry((row.namespace.clone(), gang.clone())).or_default().push(index);
            } else if row.armed && !row.has(Code::AlreadyManaged) {
                self.settle_managed(row);
            }
            if let Some(owner) = &row.owner {
                by_owner.entry((row.namespace.clone(), owner.clone())).or_default().push(index);
            }
        }
        let (mut members, mut owned) = (BTreeMap::<_, Vec<&Sighting>>::new(), BTreeMap::<_, Vec<&Sighting>>::new());
        for seen in others {
            match (seen.row.gang.as_deref(), &seen.row.owner) {
                (Some(gang), _) => members.entry((&*seen.row.namespace, gang)).or_default().push(seen),
                (None, Some(owner)) => owned.entry(&owner.uid).or_default().push(seen),
                (None, None) => {}
            }
        }

        let still_unarmed = others.iter().filter(|seen| seen.contested).map(|seen| &*seen.row.uid).collect();
        let mut units = Vec::new();
        let mut fellows = BTreeMap::<_, Vec<usize>>::new();
        for ((namespace, owner), pods) in &by_owner {
            let chain = owners.chain(namespace, owner);
            if self.settle_queued(namespace, &chain, pods, rows) {
                continue;
            }
            match adoptable(&chain)
                .filter(|_| self.settings.options.jobs && pods.iter().all(|&pod| rows[pod].gang.is_none()))
            {
                Some(job) => {
                    units.extend(self.fold_job(job, pods, owned.get(&owner.uid).map_or(&[], Vec::as_slice), rows))
                }
                None => {
                    let waiting: Vec<usize> = pods.iter().copied().filter(|&pod| !rows[pod].armed).collect();
                    self.warn_of_owner(namespace, &chain, &waiting, rows);
                    let gang = chain
                        .iter()
                        .rev()
                        .find(|link| link.reference.is("batch", "Job") || !is_built_in(&link.reference.api_version));
                    let apart = waiting.into_iter().filter(|&pod| rows[pod].gang.is_none());
                    gang.into_iter()
                        .for_each(|link| fellows.entry((namespace, link.reference)).or_default().extend(apart.clone()));
                }
            }
        }
        for ((namespace, owner), pods) in fellows.into_iter().filter(|(_, pods)| pods.len() > 1) {
            let hint = if owner.is("batch", "Job") {
                "pass --jobs to import it whole"
            } else {
                "put them in a queue without preemption"
            };
            let message = format!(
                "the pods of {} {namespace}/{} get a Workload each, so Kueue can preempt them one by one",
                owner.kind, owner.name
            );
            flag_all(&pods, rows, Code::SplitsGang.problem(message, hint));
        }
        for ((namespace, gang), pods) in groups {
            let all = members.get(&(&*namespace, &*gang)).cloned().unwrap_or_default();
            units.extend(self.fold_group(gang.clone(), &pods, &all, rows));
        }
        for (index, row) in rows.iter_mut().enumerate().filter(|(_, row)| row.gang.is_none() && !row.armed) {
            if row.state != Outcome::AlreadyImported {
                self.check_name_is_free(row, &still_unarmed);
                units.push(Unit::single(index));
            }
        }
        units
    }

    fn settle_managed(&self, row: &mut Row) {
        match self.ledger().standing(row, None) {
            Ok(workload) if workload.finished() => {
                row.insist(doomed("the pod", &row.namespace, "its Workload is finished", row.has_record))
            }
            Ok(workload) if row.has_record => row.already_imported(workload.placement(None)),
            Ok(_) => row.insist(already_managed()),
            Err(why) => row.insist(doomed("the pod", &row.namespace, &why, row.has_record)),
        }
    }

    /// Any Workload but one that an interrupted run of this same import left is a conflict.
    fn check_name_is_free(&self, row: &mut Row, still_unarmed: &BTreeSet<&str>) {
        let name = workload_name("Pod", "", &row.name, &row.uid);
        let mut rivals = self.workloads.naming(&row.namespace, "Pod", &row.name);
        rivals.extend(self.workloads.named(&row.namespace, &name));
        let resumable =
            |w: &Workload| w.name == name && w.state(&single_set(row), w.owned_by(&row.uid), true).resumable();
        if let Some(rival) = rivals.into_iter().find(|workload| !resumable(workload)) {
            let problem = in_the_way(
                rival,
                !rival.is_group && still_unarmed.contains(&*row.uid) && is_only_for(rival, |name| name == &*row.name),
            );
            row.insist(problem);
        }
    }

    /// Settles the pods of an owner that has a Workload, so that nothing is counted twice. Says whether it did.
    fn settle_queued(&self, namespace: &str, chain: &[Link], pods: &[usize], rows: &mut [Row]) -> bool {
        let Some((link, workload)) = self.ledger().queued_owner(namespace, chain) else { return false };
        let title = format!("{} {namespace}/{}", link.reference.kind, link.reference.name);
        let imported = link.object.filter(|_| workload.run.is_some());
        let problem = match imported.map(|job| self.ledger().is_queued(&link) && has_record(&job.metadata)) {
            None => Code::AlreadyManaged.problem(format!("Kueue already has a Workload for {title}"), "nothing to do"),
            Some(false) if self.settings.options.jobs => return false,
            Some(false) => Code::WorkloadConflict.problem(
                format!("an import of {title} was interrupted, and left its Workload"),
                format!("finish it by passing --jobs, or run {}", undo_in(namespace)),
            ),
            Some(true) => match workload.doom() {
                Some(why) => doomed(&title, namespace, &format!("its Workload {why}"), true),
                None => {
                    let gang = Arc::new(Gang::Job(link.reference.name.clone()));
                    for &pod in pods {
                        rows[pod].already_imported(workload.placement(None));
                        rows[pod].gang.get_or_insert(gang.clone());
                    }
                    return true;
                }
            },
        };
        flag_all(pods, rows, problem);
        true
    }

    fn warn_of_owner(&self, namespace: &str, chain: &[Link], pods: &[usize], rows: &mut [Row]) {
        let Some(top) = chain.last() else { return };
        let title = |link: &Link| format!("{} {namespace}/{}", link.reference.kind, link.reference.name);
        if let Some(link) = self.ledger().suspendable(namespace, chain) {
            let hint = match (adoptable(chain), self.ledger().is_queued(&link)) {
                (Some(_), _) => "pass --jobs to adopt it whole".into(),
                (None, true) => {
                    format!(
                        "remove its label or annotation {} before Kueue sees it, or let it finish first",
                        keys::QUEUE
                    )
                }
                (None, false) => "let it finish before turning manageJobsWithoutQueueName on".into(),
            };
            let message =
                format!("{} has no Workload, so Kueue would suspend it, which deletes its pods", title(&link));
            return flag_all(pods, rows, Code::OwnerQueued.problem(message, hint));
        }
        if top.reference.is("apps", "StatefulSet") && self.ledger().is_queued(top) {
            let message =
                format!("{} names a queue, so Kueue would make a Workload for it and count its pods twice", title(top));
            return flag_all(
                pods,
                rows,
                Code::OwnerQueued.problem(
                    message,
                    format!(
                        "remove its label {}, and leave its pod template alone, since a change there restarts its pods",
                        keys::QUEUE
                    ),
                ),
            );
        }
        let has_default = self.queues.local(namespace, "default").is_some()
            && self.settings.has(Behaviour::DefaultLocalQueue).maybe();
        let template_has_queue =
            |link: &Link| link.object.is_some_and(|owner| keys::queue(&owner.spec.template.metadata).is_some());
        if !has_default && !self.settings.config.manage_jobs_without_queue_name && !chain.iter().any(template_has_queue)
        {
            let hint = match adoptable(chain) {
                Some(_) => "pass --jobs, which keeps its later pods under the same quota".into(),
                None => format!(
                    "`importer suggest --owners -n {}` prints a patch for that, and says whether it restarts pods",
                    shell(namespace)
                ),
            };
            flag_all(
                pods,
                rows,
                Code::ReplacementsEscape.problem(format!("the next pods of {} will not be queued", title(top)), hint),
            );
        }
        if has_default
            && !self.ledger().is_queued(top)
            && (top.reference.is("apps", "Deployment") || top.reference.is("apps", "StatefulSet"))
        {
            let problem = Code::DefaultQueueBlocksEdits.problem(
                format!(
                    "while there is a LocalQueue named default, Kueue's webhook refuses every edit of the running {}",
                    title(top)
                ),
                "give that LocalQueue another name",
            );
            flag_all(pods, rows, problem);
        }
    }
}
