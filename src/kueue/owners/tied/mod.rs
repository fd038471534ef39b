//! A gang of Volcano's: the pods of a PodGroup that have to run together. The import forms them into a pod group, and from
//! there on `verify` and `undo` treat it like any other.
//!
//! Only the pods are written to. So a pod that replaces a member has none of Kueue's labels: it starts at once, beside the
//! place that the Workload keeps for it, and joins when it is imported in turn.

mod check;
pub mod members;

use serde_json::from_str;

use super::adapter::{Adapter, Around, Frame, Intent, Work};
use super::arming::{Arming, armed};
use super::group::GroupOfPods;
use super::serving::FormedGroup;
use crate::k8s::owner::Link;
use crate::k8s::pod::{Phase, Pod};
use crate::kueue::workload::Workload;
use crate::kueue::{Kueue, keys};
use crate::scheduler::protocol::{Locator, Subject};
use crate::verdict::judged::Judged;
use crate::verdict::problem::Problem;
use crate::verdict::record::has_record;
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::Unit;

pub struct TiedGang;

impl Adapter for TiedGang {
    fn arming(&self) -> Arming {
        Arming::Pods
    }

    fn workload_name(&self, work: &Work) -> String {
        work.name.clone()
    }

    fn locate_unit(&self, intent: &Intent) -> Locator {
        FormedGroup.locate_unit(intent)
    }

    fn gather(&self, kueue: &Kueue, pods: &mut [Judged], around: &Around) -> Vec<Unit> {
        let gangs = members::claimed(kueue, pods, around.others);
        gangs.iter().filter_map(|gang| check::gather(kueue, gang, pods)).collect()
    }

    fn subject(&self, intent: &Intent, raw: &str) -> serde_json::Result<Option<Subject>> {
        let (pod, name): (Pod, _) = (from_str(raw)?, &intent.work.name);
        let meta = &pod.metadata;
        let is_named = intent.kueue.settings.name_in(meta, keys::GROUP_NAME) == Some(name);
        let Some((formed, role)) = intent.unit.formed().and_then(|formed| Some((formed, formed.roles.get(&meta.uid)?)))
        else {
            // Kueue would delete whichever member it found to be one too many.
            let is_surplus = is_named && pod.status.phase != Phase::Failed;
            return Ok(
                is_surplus.then(|| Subject { changed: Some(self.loss(intent)), ..Subject::new(pod.metadata, raw) })
            );
        };
        let changed = match intent.unit.parts.iter().find(|part| *intent.rows[part.row].pod.uid == meta.uid) {
            Some(_) if pod.finished() || meta.terminating() => Some(self.loss(intent)),
            Some(part) if !(is_named && has_record(meta)) => (intent.run.recheck)(&pod, raw, part.fingerprint)?,
            _ => None,
        };
        let mut edit = intent.pod_edit(&pod);
        edit.labels.insert(keys::GROUP_NAME.into(), name.clone());
        edit.annotations.extend(formed.annotations.clone());
        edit.annotations.insert(keys::ROLE_HASH.into(), role.clone());
        // A pod gets no finalizer: Volcano's job controller gives a successor the same name, and waits for that to be free.
        let [prepare, arm] =
            [edit.clone(), armed(edit)].map(|edit| edit.patch(meta, intent.run.id).filter(|_| !keys::is_managed(meta)));
        Ok(Some(Subject { changed, role: Some(role.clone()), prepare, arm, ..Subject::new(pod.metadata, raw) }))
    }

    fn loss(&self, intent: &Intent) -> Problem {
        GroupOfPods.loss(intent)
    }

    fn frame(&self, intent: &Intent, subjects: &[&Subject]) -> serde_json::Result<Frame> {
        GroupOfPods.frame(intent, subjects)
    }

    fn equals(&self, intent: &Intent, workload: &Workload, subject: &Subject) -> serde_json::Result<bool> {
        GroupOfPods.equals(intent, workload, subject)
    }

    /// An undo finds it as the pod group that it has become. That of the first release stops at the members' records.
    fn recognise(&self, _: &Workload) -> Option<Work> {
        None
    }

    fn candidates(&self, _: &Sighting, _: &[Link]) -> Vec<Work> {
        Vec::new()
    }
}
