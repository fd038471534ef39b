//! An owner that Kueue queues as groups of pods. The import forms those groups, with the names and the Workloads that Kueue
//! would have given them. A hand-over then puts the owner into the queue, and from there on they are pod groups like any other.

mod check;
pub mod kinds;

use serde_json::from_str;

use super::adapter::{Adapter, Around, Frame, Intent, Work};
use super::arming::{Arming, armed};
use super::group::GroupOfPods;
use crate::k8s::owner::Link;
use crate::k8s::pod::Pod;
use crate::k8s::query::Query;
use crate::k8s::resource::Resource;
use crate::kueue::workload::Workload;
use crate::kueue::{Kueue, keys};
use crate::scheduler::protocol::{Locator, Subject};
use crate::verdict::judged::Judged;
use crate::verdict::marks::OWNER_RUN;
use crate::verdict::problem::Problem;
use crate::verdict::record::has_record;
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::Unit;

pub struct FormedGroup;

impl Adapter for FormedGroup {
    fn arming(&self) -> Arming {
        Arming::Pods
    }

    fn workload_name(&self, work: &Work) -> String {
        work.name.clone()
    }

    fn run_label(&self) -> &'static str {
        OWNER_RUN
    }

    /// The pods do not have their group's name yet.
    fn locate_unit(&self, intent: &Intent) -> Locator {
        let labels = intent.unit.formed().map(|formed| formed.selector.clone()).unwrap_or_default();
        Locator::Among(Query { labels, ..Query::all(Resource::pods()) }, intent.namespace.into())
    }

    fn gather(&self, kueue: &Kueue, pods: &mut [Judged], around: &Around) -> Vec<Unit> {
        let mut units = Vec::new();
        for claim in &around.claims {
            if let Some(kind) = kinds::of(claim.owner.reference) {
                units.extend(check::gather(kueue, kind, claim, around.owners, pods));
            }
        }
        units
    }

    fn subject(&self, intent: &Intent, raw: &str) -> serde_json::Result<Option<Subject>> {
        let (pod, name): (Pod, _) = (from_str(raw)?, &intent.work.name);
        let meta = &pod.metadata;
        let is_named = intent.kueue.settings.name_in(meta, keys::GROUP_NAME) == Some(name);
        let Some((formed, role)) = intent.unit.formed().and_then(|formed| Some((formed, formed.roles.get(&meta.uid)?)))
        else {
            // Kueue would delete whichever member it found to be one too many.
            let is_surplus = is_named && !meta.terminating();
            return Ok(
                is_surplus.then(|| Subject { changed: Some(self.loss(intent)), ..Subject::new(pod.metadata, raw) })
            );
        };
        let changed = match intent.unit.parts.iter().find(|part| *intent.rows[part.row].pod.uid == meta.uid) {
            _ if pod.finished() || meta.terminating() => Some(self.loss(intent)),
            Some(part) if !(is_named && has_record(meta)) => (intent.run.recheck)(&pod, raw, part.fingerprint)?,
            _ => None,
        };
        let mut edit = intent.pod_edit(&pod);
        edit.labels.extend([keys::GROUP_NAME, keys::PREBUILT].map(|key| (key.into(), name.clone())));
        edit.annotations.extend(formed.annotations.clone());
        edit.annotations.insert(keys::ROLE_HASH.into(), role.clone());
        // A pod gets no finalizer, since its successor needs its name.
        let [prepare, arm] =
            [edit.clone(), armed(edit)].map(|edit| edit.patch(meta, intent.run.id).filter(|_| !keys::is_managed(meta)));
        Ok(Some(Subject { changed, role: Some(role.clone()), prepare, arm, ..Subject::new(pod.metadata, raw) }))
    }

    fn loss(&self, intent: &Intent) -> Problem {
        GroupOfPods.loss(intent)
    }

    fn frame(&self, intent: &Intent, subjects: &[&Subject]) -> serde_json::Result<Frame> {
        let templates = intent.unit.formed().into_iter().flat_map(|formed| formed.specs.iter().zip(&formed.ranks));
        let mut pod_sets = Vec::new();
        for (set, (spec, ranks)) in intent.unit.admission.sets.iter().zip(templates) {
            let member = subjects.iter().find(|subject| subject.role.as_ref() == Some(&set.name));
            let annotations = member.map(|subject| subject.meta.annotations.clone()).unwrap_or_default();
            pod_sets.push(intent.pod_set(set, spec.clone(), &annotations, ranks));
        }
        Ok(Frame { pod_sets, is_shared: true })
    }

    fn equals(&self, intent: &Intent, workload: &Workload, subject: &Subject) -> serde_json::Result<bool> {
        GroupOfPods.equals(intent, workload, subject)
    }

    /// An undo finds it as the pod group that it has become.
    fn recognise(&self, _: &Workload) -> Option<Work> {
        None
    }

    fn candidates(&self, _: &Sighting, _: &[Link]) -> Vec<Work> {
        Vec::new()
    }
}
