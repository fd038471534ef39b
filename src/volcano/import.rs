//! The writes that put a pod into a Volcano queue: the PodGroup is made first, and then the pod joins it.

use k8s_openapi::jiff::Timestamp;
use serde_json::{from_str, json};

use super::api::{
    PodGroup, {self},
};
use super::judge::in_the_way;
use super::{Volcano, undo};
use crate::k8s::pod::Pod;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};
use crate::scheduler::protocol::{Locator, Observed, Protocol, Step, Subject};
use crate::scheduler::writer::{Found, Freed, Imported, Leaving, Run, Writer};
use crate::verdict::listed::Listed;
use crate::verdict::marks::{RUN, VOLCANO_GROUP, VOLCANO_QUEUE};
use crate::verdict::placement::{PriorityClass, usage};
use crate::verdict::problem::Problem;
use crate::verdict::record::Edit;
use crate::verdict::row::Row;
use crate::verdict::unit::Unit;

struct Import<'a> {
    volcano: &'a Volcano,
    run: Run<'a>,
    listed: &'a Listed,
    unit: &'a Unit,
    pod: Key,
    group: Key,
}

impl Writer for Volcano {
    fn caution(&self) -> &'static str {
        "From then on, Volcano deletes any of these pods that it preempts or reclaims."
    }

    fn freed(&self, leaving: &[Leaving]) -> Freed {
        Freed { quota: self.freeing(leaving.iter().map(|one| one.holder)), warnings: Vec::new() }
    }

    fn import<'a>(&'a self, run: Run<'a>, unit: &'a Unit, rows: &'a [Row]) -> (Box<dyn Protocol + 'a>, bool) {
        let listed = &rows[unit.first_row()].pod;
        let pod = Resource::pods().key(&listed.namespace, &listed.name);
        let group = api::pod_groups().key(&listed.namespace, &api::our_name(&listed.uid));
        (Box::new(Import { volcano: self, run, listed, unit, pod, group }), self.own_group(listed).is_some())
    }

    fn imported(&self, &Found { pods, namespaces, .. }: &Found) -> Vec<Imported> {
        undo::find(self, pods, namespaces)
    }
}

impl Import<'_> {
    /// Owned by the pod, so that it goes with it: a PodGroup that outlives its pod reserves quota for ever.
    fn create(&self) -> Write {
        let mut labels = self.volcano.options.add_labels.clone();
        labels.insert(RUN.into(), self.run.id.into());
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": self.listed.name, "uid": self.listed.uid, "controller": true});
        let mut spec = json!({"queue": self.unit.admission.queue, "minMember": 1, "minResources": usage(&self.unit.admission.sets[0].lines, 1)});
        if let Some(PriorityClass::Pod(class)) = self.unit.admission.priority.as_ref().map(|priority| &priority.class) {
            spec["priorityClassName"] = class.as_str().into();
        }
        let Key { namespace, name, .. } = &self.group;
        let metadata = json!({"name": name, "namespace": namespace, "labels": labels, "ownerReferences": [owner]});
        let body = json!({"apiVersion": api::API_VERSION, "kind": "PodGroup", "metadata": metadata, "spec": spec});
        Write::new(&self.group, Verb::Create, body)
    }

    fn arm(&self, subject: &Subject) -> Option<Write> {
        subject.arm.clone().map(|patch| Write::new(&self.pod, Verb::Patch, patch))
    }
}

impl Protocol for Import<'_> {
    fn subjects(&self) -> Locator {
        Locator::One(self.pod.clone())
    }

    fn holder(&self) -> &Key {
        &self.group
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        let pod: Pod = from_str(raw)?;
        if pod.metadata.uid != *self.listed.uid {
            return Ok(None);
        }
        let annotations = [
            (VOLCANO_GROUP.into(), self.group.name.clone()),
            (VOLCANO_QUEUE.into(), self.unit.admission.queue.clone()),
        ]
        .into();
        let edit = Edit { labels: self.volcano.options.add_labels.clone(), annotations, finalizer: None };
        let (arm, changed) =
            (edit.patch(&pod.metadata, self.run.id), (self.run.recheck)(&pod, raw, self.unit.parts[0].fingerprint)?);
        Ok(Some(Subject { arm, changed, ..Subject::new(pod.metadata, raw) }))
    }

    fn next(&self, observed: &Observed, _now: Timestamp) -> serde_json::Result<Step> {
        let pod = observed.subjects.first();
        let joined = pod.is_some_and(|pod| api::group_name(&pod.meta) == Some(&self.group.name));
        let holder = observed
            .holder
            .as_ref()
            .map(|holder| PodGroup::parse(&holder.raw).map(|group| (holder, group)))
            .transpose()?;
        let arm = pod.and_then(|pod| self.arm(pod));
        let change = pod.map_or(Some(Problem::pod_gone()), |pod| pod.changed.clone().filter(|_| !joined));
        let as_planned =
            |group: &PodGroup| group.imported_for(&self.listed.uid) && group.queue == self.unit.admission.queue;
        Ok(match (holder, change) {
            (Some((_, group)), _) if joined && arm.is_none() && as_planned(&group) => observed.imported(),
            // An empty PodGroup would hold its quota, so ours goes, unless another run made it for another plan.
            (Some((holder, group)), _) if observed.failure.is_some() => {
                let ours = as_planned(&group) || group.run.as_deref() == Some(self.run.id);
                match ours && !joined && !holder.meta.terminating() {
                    true => Step::Write(Write::delete(&self.group, &holder.meta)),
                    false => observed.stop(),
                }
            }
            (None, _) if observed.failure.is_some() => observed.stop(),
            (_, Some(change)) => Step::GiveUp(change),
            (None, None) => Step::Write(self.create()),
            (Some((_, group)), None) if !as_planned(&group) => Step::GiveUp(in_the_way(&group)),
            (Some(_), None) => arm.map_or(observed.imported(), Step::Write),
        })
    }

    fn rehearsal(&self, subjects: &[Subject]) -> serde_json::Result<Option<(Write, Write)>> {
        Ok(subjects.first().and_then(|pod| self.arm(pod)).map(|arm| (arm, self.create())))
    }

    fn patches(&self, subjects: &[Subject]) -> serde_json::Result<Vec<Write>> {
        Ok(subjects.iter().filter(|pod| pod.changed.is_none()).filter_map(|pod| self.arm(pod)).collect())
    }

    fn later_verbs(&self) -> &'static [Verb] {
        &[Verb::Delete]
    }
}
