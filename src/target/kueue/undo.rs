//! Finds what imports left in Kueue, and connects the undo protocol to those objects.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_str};

use super::import::members_of;
use super::job::has_ended;
use super::protocol::{self, Action, Facts, Finish, Member, State};
use super::workload::Workload;
use super::{Kueue, keys, manifest};
use crate::model::marker::{self, Previous, is_marked};
use crate::model::object::{Bare, Key, Meta, Resource};
use crate::model::owner::Owner;
use crate::model::problem::{Code, Problem};
use crate::model::row::{Gang, Outcome};
use crate::model::sighting::Sighting;
use crate::model::step::{Ending, Locator, Observed, Protocol, Step, Subject, Verb, Write};
use crate::target::{Imported, unreadable_record};

/// Labels that Kueue's webhook does not let running work lose.
const GUARDED: [&str; 2] = [keys::QUEUE, keys::PRIORITY_CLASS];

/// Every import into Kueue changes at least one of these.
const OUR_KEYS: [&str; 4] = [keys::MANAGED, keys::QUEUE, keys::PRIORITY_CLASS, keys::ROLE_HASH];

/// What one Workload was made for, by name and, but for a group, by UID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum What {
    Pod(String, String),
    Job(String, String),
    Group(String),
}

struct Undo {
    what: What,
    namespace: String,
    key: Key,
    live: bool,
    by_label: bool,
}

#[derive(Default)]
struct Found<'a> {
    workload: Option<&'a Workload>,
    job: Option<&'a Owner>,
    pods: Vec<usize>,
}

fn what_for(workload: &Workload) -> Option<What> {
    match workload.owners.first() {
        _ if workload.is_group => Some(What::Group(workload.name.clone())),
        Some(owner) if owner.kind == "Job" => Some(What::Job(owner.name.clone(), owner.uid.clone())),
        Some(owner) => Some(What::Pod(owner.name.clone(), owner.uid.clone())),
        None => None,
    }
}

impl Kueue {
    /// `jobs` are those that carry our record.
    pub fn imported(&self, pods: &[Sighting], jobs: &[Owner], namespaces: &[String]) -> Vec<Imported> {
        let mut found = BTreeMap::<(&str, What), Found>::new();
        for workload in self.workloads.within(namespaces).filter(|workload| workload.run.is_some()) {
            what_for(workload)
                .into_iter()
                .for_each(|what| found.entry((&workload.namespace, what)).or_default().workload = Some(workload));
        }
        for job in jobs {
            let Meta { namespace, name, uid, .. } = &job.metadata;
            found.entry((namespace, What::Job(name.clone(), uid.clone()))).or_default().job = Some(job);
        }
        let own = |seen: &Sighting| match seen.row.gang.as_deref() {
            Some(Gang::Group(name)) => What::Group(name.clone()),
            _ => What::Pod(seen.row.name.to_string(), seen.row.uid.to_string()),
        };
        for seen in pods.iter().filter(|seen| seen.imported_with(&OUR_KEYS)) {
            found.entry((&seen.row.namespace, own(seen))).or_default();
        }
        for (index, seen) in pods.iter().enumerate() {
            let job = seen.row.owner.as_ref().map(|owner| What::Job(owner.name.clone(), owner.uid.clone()));
            let what = [Some(own(seen)), job]
                .into_iter()
                .flatten()
                .find(|what| found.contains_key(&(&*seen.row.namespace, what.clone())));
            what.into_iter().for_each(|what| found.entry((&seen.row.namespace, what)).or_default().pods.push(index));
        }
        found.into_iter().map(|((namespace, what), found)| self.describe(namespace, what, found, pods)).collect()
    }

    fn describe(&self, namespace: &str, what: What, found: Found, pods: &[Sighting]) -> Imported {
        let members = found.pods.iter().map(|&pod| &pods[pod]);
        let mut runs: Vec<String> = members
            .clone()
            .filter_map(|seen| seen.run.clone())
            .chain(found.job.and_then(|job| Previous::run_of(&job.metadata)))
            .collect();
        if runs.is_empty() {
            runs.extend(found.workload.and_then(|workload| workload.run.clone()));
        }
        // The name is known even where no Workload was listed, so one made since is not overlooked.
        let name = found.workload.map(|workload| workload.name.clone()).unwrap_or_else(|| match &what {
            What::Pod(name, uid) => manifest::workload_name("Pod", "", name, uid),
            What::Job(name, uid) => manifest::workload_name("Job", "batch", name, uid),
            What::Group(name) => name.clone(),
        });
        let (title, refusal) = match &what {
            What::Job(job, _) => (
                format!("Job {namespace}/{job}"),
                self.job_must_stay(namespace, job, found.job, members.clone().any(|seen| !seen.finished())),
            ),
            _ => (format!("Workload {namespace}/{name}"), None),
        };
        let placements =
            members.clone().map(|seen| Some(found.workload?.placement(seen.member.as_ref().map(|m| m.role.as_str()))));
        let by_label = members.clone().all(|seen| seen.member.as_ref().is_none_or(|member| member.by_label));
        let key = self.version.workloads().key(namespace, &name);
        let protocol = Box::new(Undo { what, namespace: namespace.into(), key, live: self.live(), by_label });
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
            _ if self.config.manage_jobs_without_queue_name && self.watches(namespace) => {
                at_risk("under manageJobsWithoutQueueName, Kueue would", "turn that setting off, or let the Job finish")
            }
            _ if self.live() && !self.config_known => at_risk(
                "its configuration is unknown, and with manageJobsWithoutQueueName Kueue would",
                "pass --kueue-config",
            ),
            job => job.and_then(cannot_leave),
        }
    }
}

/// Why a queued Job cannot be taken out of its queue.
fn cannot_leave(job: &Owner) -> Option<Problem> {
    let Meta { namespace, name, .. } = &job.metadata;
    match keys::queue(&job.metadata) {
        Some(_) if job.spec.suspend => Some(Code::Unsupported.problem(
            format!("Job {namespace}/{name} is suspended, and outside its queue nothing would resume it"),
            "undo it once Kueue has admitted it again",
        )),
        Some(_) if disarm_job(&job.metadata).is_none() => Some(still_labelled(&job.metadata)),
        _ => None,
    }
}

fn still_labelled(job: &Meta) -> Problem {
    let Meta { namespace, name, .. } = job;
    Code::OwnerQueued.problem(
        format!(
            "Job {namespace}/{name} names a queue of its own accord, so Kueue would suspend it if it lost its Workload"
        ),
        format!("run `kubectl -n {namespace} label job {name} {}-`, then undo again", keys::QUEUE),
    )
}

/// Only a name that an import gave the Job is ours to take away.
fn disarm_job(job: &Meta) -> Option<Value> {
    let added = Previous::of(job)
        .ok()??
        .labels
        .get(keys::QUEUE)
        .is_some_and(|former| former.as_deref().unwrap_or_default().is_empty());
    added.then(|| marker::patch(job, [(keys::QUEUE.into(), None)].into(), [].into(), None))
}

/// A replacement that Kueue was holding back is let go as well, or it would wait for ever.
fn disarm_pod(pod: &Subject) -> serde_json::Result<Value> {
    let finalizers = marker::without(&pod.meta.finalizers, &[keys::MANAGED]);
    let mut patch = marker::patch(&pod.meta, [(keys::MANAGED.into(), None)].into(), [].into(), finalizers);
    if let Value::Array(mut gates) = from_str::<Value>(&pod.raw)?["spec"]["schedulingGates"].take() {
        gates.retain(|gate| !keys::GATES.iter().any(|name| gate["name"] == *name));
        patch["spec"]["schedulingGates"] = gates.into();
    }
    Ok(patch)
}

impl Undo {
    fn is_job(&self) -> bool {
        matches!(self.what, What::Job(..))
    }

    fn subject_key(&self, name: &str) -> Key {
        if self.is_job() { Resource::jobs() } else { Resource::pods() }.key(&self.namespace, name)
    }
}

impl Protocol for Undo {
    fn subjects(&self) -> Locator {
        match &self.what {
            What::Pod(name, _) | What::Job(name, _) => Locator::One(self.subject_key(name)),
            What::Group(name) => members_of(&self.namespace, name, self.by_label),
        }
    }

    fn holder(&self) -> &Key {
        &self.key
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        let Bare { metadata } = from_str(raw)?;
        let belongs = match &self.what {
            What::Pod(_, uid) | What::Job(_, uid) => metadata.uid == *uid,
            What::Group(name) => keys::group_name(&metadata) == Some(name),
        };
        Ok(belongs.then(|| Subject::new(metadata, raw)))
    }

    fn next(&self, observed: &Observed, now: Timestamp) -> serde_json::Result<Step> {
        let Observed { subjects, holder, failure, .. } = observed;
        let records = match subjects.iter().map(|subject| Previous::of(&subject.meta)).collect::<Result<Vec<_>, _>>() {
            Ok(records) => records,
            Err(cause) => return Ok(Step::stop(unreadable_record(&cause))),
        };
        let workload = holder.as_ref().map(|holder| Workload::parse(&holder.raw)).transpose()?;
        let state = workload.map(|workload| State { ours: workload.run.is_some(), ..workload.state(&[], true, true) });
        let ours = state.is_some_and(|state| state.ours);
        // Once the Workload is gone, a refusal only means that the guarded labels have to stay.
        let refused = failure.as_ref().is_some_and(|failure| failure.code == Code::WebhookRefuses);
        let restore = |index: usize| {
            records[index].as_ref()?.restore(&subjects[index].meta, if refused { &GUARDED } else { &[] })
        };
        let job = subjects.first().filter(|_| self.is_job()).map(|job| from_str::<Owner>(&job.raw)).transpose()?;
        let job = job.filter(|job| !has_ended(job));
        let armed = |meta: &Meta| match self.is_job() {
            true => job.is_some() && keys::queue(meta).is_some() && (ours || disarm_job(meta).is_some()),
            false => keys::is_managed(meta) && (ours || is_marked(meta)),
        };
        let member = |(index, subject): (usize, &Subject)| Member {
            prepared: true,
            armed: armed(&subject.meta),
            done: restore(index).is_none(),
        };
        let members: Vec<Member> = subjects.iter().enumerate().map(member).collect();
        let facts = Facts {
            live: self.live,
            members: &members,
            workload: state,
            passed: observed.passed,
            changed: false,
            failed: failure.is_some(),
            touched: observed.touched,
        };
        let patch = |index: usize, body| {
            Step::Write(Write::new(&self.subject_key(&subjects[index].meta.name), Verb::Patch, body))
        };
        Ok(match (protocol::undo(&facts), holder) {
            // Nobody would finish a Workload of Kueue's own once its owner had left the queue.
            (Action::Disarm(_), _) if state.is_some_and(|state| !state.ours && state.finish == Finish::No) => {
                Step::stop(Code::AlreadyManaged.problem(
                    "Kueue has replaced the imported Workload with one of its own",
                    "let the work finish in its queue",
                ))
            }
            (Action::Disarm(index), _) if self.is_job() => match job.as_ref().and_then(cannot_leave) {
                Some(problem) => Step::stop(problem),
                None => patch(index, disarm_job(&subjects[index].meta).unwrap_or_default()),
            },
            (Action::Disarm(index), _) => patch(index, disarm_pod(&subjects[index])?),
            (Action::Wait(barrier), _) => Step::Barrier(barrier),
            (Action::Finish, Some(holder)) => Step::Write(manifest::finish(&self.key, holder, now)?),
            (Action::Delete, Some(holder)) => Step::Write(manifest::delete(&self.key, holder)),
            (Action::Restore(index), _) if failure.is_none() || refused => {
                patch(index, restore(index).unwrap_or_default())
            }
            (Action::Done, _) => {
                let left = Code::LabelLeftBehind.problem(
                    format!(
                        "a webhook refused to let the label {} go; without the managed label it does nothing",
                        keys::QUEUE
                    ),
                    "exempt your user from Kueue's webhook, as for the import, and run undo again",
                );
                let is_left = records.iter().any(Option::is_some);
                Step::End(Ending { outcome: Outcome::Undone, problem: is_left.then_some(left) })
            }
            _ => observed.stop(),
        })
    }
}
