//! A pod group: pods that name one group and share its Workload. Kueue deletes them together, so they are imported together.

mod check;
pub mod members;
pub mod role;

use serde_json::{Value, from_str};

use self::members::Group;
use self::role::role_hash;
use super::adapter::{Adapter, Around, Frame, Intent, Work};
use super::arming::{Arming, armed};
use super::serving::kinds as serving;
use crate::k8s::blueprint::Ranks;
use crate::k8s::object::Meta;
use crate::k8s::owner::Link;
use crate::k8s::pod::{Phase, Pod};
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::k8s::selector::{Operator, Selector};
use crate::kueue::install::behaviour::{Behaviour, Behaviours};
use crate::kueue::install::settings::Settings;
use crate::kueue::workload::Workload;
use crate::kueue::{Kueue, keys};
use crate::scheduler::protocol::{Locator, Subject};
use crate::verdict::judged::Judged;
use crate::verdict::listed::Gang;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::record::{Edit, Record, has_record};
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::Unit;

pub struct GroupOfPods;

/// The group that a pod names.
pub fn named_by(pod: &Meta, settings: &Settings) -> Option<Gang> {
    settings.name_in(pod, keys::GROUP_NAME).map(|name| Gang { kind: Gang::GROUP.into(), name: name.into() })
}

impl GroupOfPods {
    /// Why a member can no longer be imported as it was checked. Our own labels are no such reason.
    fn change(&self, intent: &Intent, pod: &Pod, raw: &str, is_counted: bool) -> serde_json::Result<Option<Problem>> {
        let meta = &pod.metadata;
        if is_counted != intent.counts(meta) {
            return Ok(Some(self.loss(intent)));
        }
        let is_prepared = has_record(meta) && keys::queue(meta) == Some(&intent.unit.admission.queue);
        match intent.unit.parts.iter().find(|part| *intent.rows[part.row].pod.uid == meta.uid) {
            Some(part) if is_counted && !is_prepared && !pod.finished() => {
                (intent.run.recheck)(pod, raw, part.fingerprint)
            }
            _ => Ok(None),
        }
    }
}

impl Adapter for GroupOfPods {
    fn arming(&self) -> Arming {
        Arming::Pods
    }

    fn workload_name(&self, work: &Work) -> String {
        work.name.clone()
    }

    /// A name that is given as an annotation cannot be selected on.
    fn locate(&self, namespace: &str, work: &Work, by_label: bool) -> Locator {
        let labels = if by_label {
            Selector::default().and(keys::GROUP_NAME, Operator::In, &[&work.name])
        } else {
            Selector::default()
        };
        Locator::Among(Query { labels, ..Query::all(Resource::pods()) }, namespace.into())
    }

    fn gather(&self, kueue: &Kueue, pods: &mut [Judged], around: &Around) -> Vec<Unit> {
        let groups = Group::all(pods, around);
        groups.iter().filter_map(|group| check::gather(kueue, group, pods)).collect()
    }

    fn subject(&self, intent: &Intent, raw: &str) -> serde_json::Result<Option<Subject>> {
        let (pod, settings): (Pod, _) = (from_str(raw)?, &intent.kueue.settings);
        let meta = &pod.metadata;
        if settings.name_in(meta, keys::GROUP_NAME) != Some(&intent.work.name) {
            return Ok(None);
        }
        let role = role_hash(settings, meta, raw)?;
        let is_counted = pod.status.phase != Phase::Failed && !meta.terminating();
        let changed = self.change(intent, &pod, raw, is_counted)?;
        let is_newcomer = is_counted && !intent.counts(meta);
        let is_ours = !is_newcomer && (!keys::is_managed(meta) || has_record(meta));

        // Failed members are labelled too: Kueue judges a group by whichever member it lists first.
        let mut edit = intent.pod_edit(&pod);
        edit.annotations.insert(keys::ROLE_HASH.into(), role.clone());
        let prepare = edit.patch(meta, intent.run.id).filter(|_| is_ours);
        let edit = armed(Edit { finalizer: is_counted.then_some(keys::MANAGED), ..edit });
        let arm = edit.patch(meta, intent.run.id).filter(|_| is_ours && !keys::is_managed(meta));
        // Finished members go first, so that a run cut short always leaves a running pod to resume from.
        let (first, role) = (pod.finished(), is_counted.then_some(role));
        Ok(Some(Subject { changed, role, prepare, arm, first, ..Subject::new(pod.metadata, raw) }))
    }

    fn loss(&self, intent: &Intent) -> Problem {
        let message =
            format!("the members of pod group {}/{} changed during the import", intent.namespace, intent.work.name);
        Code::GroupIncomplete.problem(message, "run the same command again once the group is whole")
    }

    /// Any member of a role stands for all of it.
    fn frame(&self, intent: &Intent, subjects: &[&Subject]) -> serde_json::Result<Frame> {
        let mut pod_sets = Vec::new();
        for set in &intent.unit.admission.sets {
            let member = subjects.iter().find(|subject| subject.role.as_ref().is_none_or(|role| *role == set.name));
            let spec = from_str::<Value>(member.map_or("{}", |subject| &subject.raw))?["spec"].take();
            let annotations = member.map(|subject| subject.meta.annotations.clone()).unwrap_or_default();
            pod_sets.push(intent.pod_set(set, spec, &annotations, &Ranks::by(keys::GROUP_INDEX)));
        }
        Ok(Frame { pod_sets, is_shared: true })
    }

    /// Of a group Kueue compares only the roles and their sizes, and not the containers.
    fn equals(&self, intent: &Intent, workload: &Workload, subject: &Subject) -> serde_json::Result<bool> {
        let planned = intent.unit.admission.sets.iter().map(|set| (&set.name, set.count));
        let has_same_sets = workload.sets.iter().map(|set| (&set.name, set.count)).eq(planned);
        Ok(workload.is_group && has_same_sets && workload.max_seconds == keys::max_seconds(&subject.meta))
    }

    fn recognise(&self, workload: &Workload) -> Option<Work> {
        let is_of_pods = workload.owners.iter().all(|owner| owner.is("", "Pod") || serving::of(owner).is_some());
        (workload.is_group && is_of_pods).then(|| Work::new(&workload.name, ""))
    }

    /// Whether Kueue reads the annotation may have changed since the import.
    fn candidates(&self, seen: &Sighting, _: &[Link]) -> Vec<Work> {
        seen.group_names().map(|name| Work::new(name, "")).collect()
    }

    /// The first release took an annotation for a group's name on any Kueue.
    fn includes(&self, work: &Work, pod: &Meta, behaviours: Behaviours) -> bool {
        let was_member = Record::of(pod).ok().flatten().is_some_and(|record| record.lists_any(&[keys::ROLE_HASH]));
        let by_annotation = was_member || behaviours.has(Behaviour::NamesByAnnotation).maybe();
        keys::name_in(pod, keys::GROUP_NAME, by_annotation) == Some(&work.name)
    }
}
