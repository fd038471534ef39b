//! Connects the import protocol to real objects: reads them as facts, and writes its actions as requests.

use std::collections::HashSet;

use k8s_openapi::api::batch;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, from_str, json};

use super::order::{
    Action, Facts, Member, State, Why, {self},
};
use super::writes::{
    APPLY, workload_name, {self},
};
use crate::k8s::object::{Labels, Meta};
use crate::k8s::owner::Owner;
use crate::k8s::pod::{Phase, Pod};
use crate::k8s::query::Query;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::selector::{Operator, Selector};
use crate::k8s::write::{Verb, Write};
use crate::kueue::check::refusals::refusals;
use crate::kueue::check::settle::single_set;
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::owners::job;
use crate::kueue::owners::role::role_hash;
use crate::kueue::workload::conflict::in_the_way;
use crate::kueue::workload::{Workload, seal, template};
use crate::kueue::{Kueue, keys};
use crate::scheduler::protocol::{Locator, Observed, Protocol, Step, Subject, changed_since_check};
use crate::scheduler::writer::Run;
use crate::verdict::marks::RUN;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::{Edit, has_record};
use crate::verdict::row::{Gang, PodSet, PriorityClass, Row, Unit};

/// The Job controller's own labels, which Kueue leaves out of a Workload's template.
const JOB_LABELS: [&str; 4] =
    ["job-name", "controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid"];

pub struct Import<'a> {
    kueue: &'a Kueue,
    run: Run<'a>,
    unit: &'a Unit,
    rows: &'a [Row],
    key: Key,
    sets: Vec<PodSet>,
    /// The pod, the Job, or the members that the group counts.
    uids: HashSet<&'a str>,
}

/// Lists a group's members. A name given as an annotation cannot be selected on.
pub fn members_of(namespace: &str, group: &str, by_label: bool) -> Locator {
    let labels =
        if by_label { Selector::default().and(keys::GROUP_NAME, Operator::In, &[group]) } else { Selector::default() };
    Locator::Among(Query { labels, ..Query::all(Resource::pods()) }, namespace.into())
}

fn name_for(unit: &Unit, rows: &[Row]) -> String {
    let first = &rows[unit.rows[0]];
    match unit.whole.as_ref().map(|whole| (&*whole.gang, &whole.uids)) {
        None => workload_name("Pod", "", &first.name, &first.uid),
        Some((Gang::Job(name), uids)) => workload_name("Job", "batch", name, &uids.concat()),
        Some((Gang::Group(name), _)) => name.clone(),
    }
}

impl Kueue {
    /// The Workload that an earlier run left for the unit.
    pub fn workload_of(&self, unit: &Unit, rows: &[Row]) -> Option<&Workload> {
        self.workloads.named(&rows[unit.rows[0]].namespace, &name_for(unit, rows))
    }

    pub fn protocol_of<'a>(&'a self, run: Run<'a>, unit: &'a Unit, rows: &'a [Row]) -> (Import<'a>, bool) {
        let first = &rows[unit.rows[0]];
        let (sets, uids) = match &unit.whole {
            None => (single_set(first), [&*first.uid].into()),
            Some(whole) => (whole.sets.clone(), whole.uids.iter().map(String::as_str).collect()),
        };
        let key = self.settings.version.workloads().key(&first.namespace, &name_for(unit, rows));
        let begun = self.workloads.named(&key.namespace, &key.name).is_some();
        (Import { kueue: self, run, unit, rows, key, sets, uids }, begun)
    }
}

impl Import<'_> {
    fn gang(&self) -> Option<&Gang> {
        self.unit.whole.as_ref().map(|whole| &*whole.gang)
    }

    fn subject_key(&self, subject: &Subject) -> Key {
        let resource =
            if matches!(self.gang(), Some(Gang::Job(_))) { Resource::of::<batch::v1::Job>() } else { Resource::pods() };
        resource.key(&self.key.namespace, &subject.meta.name)
    }

    fn queue(&self) -> &str {
        self.sets.first().map_or("", |set| &set.placement.queue)
    }

    /// Everything but the label that arms a pod.
    fn edit(&self) -> Edit {
        let mut labels = self.kueue.settings.options.add_labels.clone();
        labels.insert(keys::QUEUE.into(), self.queue().into());
        // A Workload with a class that its pod does not name would fail Kueue's every reconcile.
        if let Some(PriorityClass::Workload(class)) =
            self.sets.first().and_then(|set| Some(&set.placement.priority.as_ref()?.class))
        {
            labels.insert(keys::PRIORITY_CLASS.into(), class.clone());
        }
        Edit { labels, ..Edit::default() }
    }

    fn armed(mut edit: Edit) -> Edit {
        edit.labels.insert(keys::MANAGED.into(), "true".into());
        edit
    }

    /// Why the pod can no longer be imported as `row` says. Our own labels are no such reason.
    fn change(&self, pod: &Pod, raw: &str, row: Option<&Row>) -> serde_json::Result<Option<Problem>> {
        if pod.metadata.terminating() {
            return Ok(Some(Problem::pod_gone()));
        }
        let prepared =
            has_record(&pod.metadata) && keys::queue(&pod.metadata) == Some(self.queue()) && self.gang().is_some();
        match row {
            Some(row) if !prepared => (self.run.recheck)(pod, raw, row),
            _ => Ok(None),
        }
    }

    fn single(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        let pod: Pod = from_str(raw)?;
        if !self.uids.contains(pod.metadata.uid.as_str()) {
            return Ok(None);
        }
        let changed = self.change(&pod, raw, Some(&self.rows[self.unit.rows[0]]))?;
        // Kueue's own pod keeps its own labels; only one that has our record is ours to complete.
        let foreign = keys::is_managed(&pod.metadata) && !has_record(&pod.metadata);
        let arm = Self::armed(self.edit()).patch(&pod.metadata, self.run.id).filter(|_| !foreign);
        Ok(Some(Subject { changed, arm, ..Subject::new(pod.metadata, raw) }))
    }

    fn member(&self, group: &str, raw: &str) -> serde_json::Result<Option<Subject>> {
        let pod: Pod = from_str(raw)?;
        let meta = &pod.metadata;
        if self.kueue.settings.name_in(meta, keys::GROUP_NAME) != Some(group) {
            return Ok(None);
        }
        let role = role_hash(&self.kueue.settings, meta, raw)?;
        let counted = pod.status.phase != Phase::Failed && !meta.terminating();
        let row = self
            .unit
            .rows
            .iter()
            .map(|&row| &self.rows[row])
            .find(|row| *row.uid == meta.uid)
            .filter(|_| !pod.finished());
        let changed = match counted == self.uids.contains(meta.uid.as_str()) {
            true if counted => self.change(&pod, raw, row)?,
            true => None,
            false => Some(self.regrouped()),
        };
        // Failed members are labelled too: Kueue judges a group by whichever member it lists first.
        let mut edit = self.edit();
        edit.annotations.insert(keys::ROLE_HASH.into(), role.clone());
        let unchecked = counted && !self.uids.contains(meta.uid.as_str());
        let ours = !unchecked && (!keys::is_managed(meta) || has_record(meta));
        let prepare = edit.patch(meta, self.run.id).filter(|_| ours);
        let arm = Self::armed(Edit { finalizer: counted.then_some(keys::MANAGED), ..edit }).patch(meta, self.run.id);
        let arm = arm.filter(|_| ours && !keys::is_managed(meta));
        // Finished members go first, so that a run cut short always leaves a running pod to resume from.
        let first = pod.finished();
        Ok(Some(Subject {
            changed,
            role: counted.then_some(role),
            prepare,
            arm,
            first,
            ..Subject::new(pod.metadata, raw)
        }))
    }

    fn regrouped(&self) -> Problem {
        let message =
            format!("the members of pod group {}/{} changed during the import", self.key.namespace, self.key.name);
        Code::GroupIncomplete.problem(message, "run the same command again once the group is whole")
    }

    fn job(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        let job: Owner = from_str(raw)?;
        if !self.uids.contains(job.metadata.uid.as_str()) {
            return Ok(None);
        }
        let same = self.sets.iter().all(|set| set.count == job::pod_count(&job))
            && refusals(&self.kueue.settings, &job.metadata, self.queue()).is_empty();
        let changed = if job::is_running(&job) { (!same).then(changed_since_check) } else { Some(Problem::pod_gone()) };
        let arm = self.edit().patch(&job.metadata, self.run.id);
        Ok(Some(Subject { changed, arm, ..Subject::new(job.metadata, raw) }))
    }

    /// `sound` is whether our Workload is.
    fn is_armed(&self, meta: &Meta, sound: bool) -> bool {
        let claimed =
            self.kueue.settings.queue_of(meta).is_some() || self.kueue.settings.config.manage_jobs_without_queue_name;
        match self.gang() {
            // A Job that Kueue claims without our doing has nothing to lose until its Workload is sound.
            Some(Gang::Job(_)) => (claimed && sound) || (keys::queue(meta).is_some() && has_record(meta)),
            _ => keys::is_managed(meta),
        }
    }

    fn equivalent(&self, workload: &Workload, subjects: &[Subject]) -> serde_json::Result<bool> {
        let Some(first) = subjects.first() else { return Ok(true) };
        let same_limit = workload.max_seconds == keys::max_seconds(&first.meta);
        Ok(match self.gang() {
            None => same_limit && workload.describes(template::pod_digest(&first.raw)?, 1),
            Some(Gang::Job(_)) => self.kueue.job_matches(&from_str(&first.raw)?, workload),
            Some(Gang::Group(_)) => {
                let same_sets = workload
                    .sets
                    .iter()
                    .map(|set| (&set.name, set.count))
                    .eq(self.sets.iter().map(|set| (&set.name, set.count)));
                same_limit && same_sets && workload.is_group
            }
        })
    }

    fn pod_set(&self, set: &PodSet, subjects: &[Subject]) -> serde_json::Result<Value> {
        let of_role = |subject: &&Subject| {
            subject.role.as_ref().is_none_or(|role| *role == set.name) && self.uids.contains(&*subject.meta.uid)
        };
        let raw = subjects.iter().find(of_role).map_or("{}", |subject| &subject.raw);
        let mut spec = from_str::<Value>(raw)?["spec"].take();
        let mut pod_set = json!({"name": set.name, "count": set.count});
        if let Some(Gang::Job(_)) = self.gang() {
            let job: Owner = from_str(raw)?;
            // Kueue restores the Job's template from these when it suspends the Job.
            let Meta { mut labels, annotations, .. } = job.spec.template.metadata.clone();
            labels.retain(|key, _| !JOB_LABELS.contains(&key.as_str()));
            pod_set["template"]["metadata"] = json!({"labels": labels, "annotations": annotations});
            if let Some(least) = self.kueue.min_count(&job) {
                pod_set["minCount"] = least.into();
            }
            spec = spec["template"]["spec"].take();
        }
        pod_set["template"]["spec"] = template::for_workload(spec);
        Ok(pod_set)
    }

    /// The Workload has no finalizer: with the pod integration off, nothing would ever remove it.
    fn create(&self, subjects: &[Subject], active: bool) -> serde_json::Result<Write> {
        let owners: Vec<&Subject> = subjects.iter().filter(|subject| self.uids.contains(&*subject.meta.uid)).collect();
        let blank = Meta::default();
        let first = owners.first().map_or(&blank, |subject| &subject.meta);
        let is_group = matches!(self.gang(), Some(Gang::Group(_)));
        let copied = |keep: &dyn Fn(&str) -> bool, from: &Labels| -> Labels {
            from.iter().filter(|(key, _)| keep(key)).map(|(k, v)| (k.clone(), v.clone())).collect()
        };
        let named = self.kueue.settings.config.copied(self.kueue.settings.has(Behaviour::CopiesMetricLabels).maybe());
        let mut labels = copied(&|key| named.labels.contains(&key), &first.labels);
        let mut annotations = copied(
            &|key| key.starts_with("provreq.kueue.x-k8s.io/") || named.annotations.contains(&key),
            &first.annotations,
        );
        labels.extend(self.kueue.settings.options.add_labels.clone());
        labels.insert(RUN.into(), self.run.id.into());
        match is_group {
            true => annotations.insert(keys::IS_GROUP.into(), "true".into()),
            false => labels.insert(keys::JOB_UID.into(), first.uid.clone()),
        };
        let reference = |subject: &&Subject| {
            let Resource { api_version, kind, .. } = self.subject_key(subject).resource;
            let mut reference =
                json!({"apiVersion": api_version, "kind": kind, "name": subject.meta.name, "uid": subject.meta.uid});
            if !is_group {
                reference["controller"] = true.into();
            }
            reference
        };
        let pod_sets = self.sets.iter().map(|set| self.pod_set(set, subjects)).collect::<Result<Vec<_>, _>>()?;
        let mut spec = json!({"queueName": self.queue(), "active": active, "podSets": pod_sets});
        if let Some(priority) = self.sets.first().and_then(|set| set.placement.priority.as_ref()) {
            writes::set_priority(&mut spec, priority, self.kueue.settings.version);
        }
        if let Some(seconds) = keys::max_seconds(first) {
            spec["maximumExecutionTimeSeconds"] = seconds.into();
        }
        let metadata = json!({
            "name": self.key.name, "namespace": self.key.namespace, "labels": labels, "annotations": annotations,
            "ownerReferences": owners.iter().map(reference).collect::<Vec<_>>(),
        });
        let body = json!({"apiVersion": self.key.resource.api_version, "kind": "Workload", "metadata": metadata, "spec": spec});
        Ok(Write::new(&self.key, Verb::Create, body))
    }

    fn change_of(&self, subjects: &[Subject]) -> Option<Problem> {
        let present = subjects.iter().filter(|subject| self.uids.contains(&*subject.meta.uid)).count();
        let lost = || if subjects.is_empty() { Problem::pod_gone() } else { self.regrouped() };
        subjects.iter().find_map(|subject| subject.changed.clone()).or_else(|| (present < self.uids.len()).then(lost))
    }
}

impl Protocol for Import<'_> {
    fn subjects(&self) -> Locator {
        let first = &self.rows[self.unit.rows[0]];
        match self.gang() {
            None => Locator::One(Resource::pods().key(&first.namespace, &first.name)),
            Some(Gang::Job(name)) => Locator::One(Resource::of::<batch::v1::Job>().key(&first.namespace, name)),
            Some(Gang::Group(name)) => {
                members_of(&first.namespace, name, self.unit.whole.as_ref().is_some_and(|whole| whole.by_label))
            }
        }
    }

    fn holder(&self) -> &Key {
        &self.key
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        match self.gang() {
            None => self.single(raw),
            Some(Gang::Job(_)) => self.job(raw),
            Some(Gang::Group(name)) => self.member(name, raw),
        }
    }

    fn next(&self, observed: &Observed, now: Timestamp) -> serde_json::Result<Step> {
        let Observed { subjects, holder, .. } = observed;
        let workload = holder.as_ref().map(|holder| Workload::parse(&holder.raw)).transpose()?;
        let state = |workload: &Workload| {
            let owned = workload.owners.iter().any(|owner| self.uids.contains(owner.uid.as_str()));
            let state = workload.state(&self.sets, owned, self.equivalent(workload, subjects)?);
            Ok(State { custody: workload.custody(self.run.id), ..state })
        };
        let state: Option<State> = workload.as_ref().map(state).transpose()?;
        let sound = state.is_some_and(|state| state.ours && state.sound());
        let member = |s: &Subject| Member {
            prepared: s.prepare.is_none(),
            armed: self.is_armed(&s.meta, sound),
            done: s.arm.is_none(),
            seal: seal(&s.meta, workload.as_ref()),
        };
        let members: Vec<Member> = subjects.iter().map(member).collect();
        let change = self.change_of(subjects);
        let action = order::import(&Facts {
            live: observed.live,
            members: &members,
            workload: state,
            passed: observed.passed,
            changed: change.is_some(),
            failed: observed.failure.is_some(),
            touched: observed.touched,
            unsealable: observed.did_without,
        });
        let patch = |index: usize, body: &Option<Value>| {
            Step::Write(Write::new(&self.subject_key(&subjects[index]), Verb::Patch, body.clone().unwrap_or_default()))
        };
        Ok(match (action, holder) {
            (Action::Create { active }, _) => Step::Write(self.create(subjects, active)?),
            (Action::Admit { held }, Some(holder)) => {
                let first = subjects.first().map(|subject| from_str::<Value>(&subject.raw)).transpose()?.unwrap_or_default();
                Step::Write(writes::admit(&self.key, holder, &self.sets, held, first["status"]["startTime"].as_str(), now)?)
            }
            (Action::Activate, Some(holder)) => Step::Write(writes::activate(&self.key, holder)),
            (Action::Join, Some(holder)) => Step::Write(writes::join(&self.key, holder, self.run.id)),
            (Action::Mark, Some(holder)) => Step::Try(writes::mark(&self.key, holder)),
            (Action::Seal(index) | Action::Unseal(index), _) => {
                Step::Try(writes::seal(&self.subject_key(&subjects[index]), &subjects[index].meta, holder.as_ref()))
            }
            (Action::Finish, Some(holder)) => Step::Write(writes::finish(&self.key, holder, now)?),
            (Action::Delete, Some(holder)) => Step::Write(writes::delete(&self.key, holder)),
            (Action::Prepare(index), _) => patch(index, &subjects[index].prepare),
            (Action::Arm(index), _) => patch(index, &subjects[index].arm),
            (Action::Wait(barrier), _) => Step::Barrier(barrier),
            (Action::GiveUp(Why::Mismatch), _) => Step::GiveUp(Code::TemplateMismatch.problem(
                "the stored Workload differs from the running containers: its CRD dropped a field, or the pod has just changed",
                "run again; if it stays so, upgrade Kueue to a release that knows this version of Kubernetes",
            )),
            (Action::GiveUp(Why::Leaving), _) => Step::GiveUp(Code::WorkloadConflict.problem(
                "an undo, or another import that gave up, took the Workload out meanwhile",
                "run the same command again once the other has ended",
            )),
            (Action::GiveUp(why), _) => Step::GiveUp(match (why, &workload) {
                (Why::Conflict, Some(workload)) => in_the_way(workload, false),
                _ => change.unwrap_or_else(changed_since_check),
            }),
            (Action::Done, _) => observed.imported(),
            _ => observed.stop(),
        })
    }

    fn rehearsal(&self, subjects: &[Subject]) -> serde_json::Result<Option<(Write, Write)>> {
        let Some(subject) =
            subjects.iter().find(|subject| subject.arm.is_some()).filter(|_| self.change_of(subjects).is_none())
        else {
            return Ok(None);
        };
        let arm = Write::new(&self.subject_key(subject), Verb::Patch, subject.arm.clone().unwrap_or_default());
        Ok(Some((arm, self.create(subjects, !self.kueue.signs().presence().is_live())?)))
    }

    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>> {
        let mut writes = Vec::new();
        for subject in subjects.iter().filter(|subject| subject.changed.is_none()) {
            let bodies = subject.prepare.iter().chain(&subject.arm);
            writes.extend(bodies.map(|body| Write::new(&self.subject_key(subject), Verb::Patch, body.clone())));
        }
        Ok(writes)
    }

    fn later_verbs(&self) -> &'static [Verb] {
        if self.kueue.signs().presence().is_live() {
            &[APPLY, Verb::Patch, Verb::Delete]
        } else {
            &[APPLY, Verb::Delete]
        }
    }
}
