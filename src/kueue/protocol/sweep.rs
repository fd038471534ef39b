//! Removes a Workload that no work needs any more, after a fresh look at the work that it was for.

use k8s_openapi::jiff::Timestamp;
use serde_json::from_str;

use super::writes;
use crate::k8s::blueprint::Life;
use crate::k8s::object::Bare;
use crate::k8s::resource::Key;
use crate::k8s::write::Write;
use crate::kueue::Kueue;
use crate::kueue::install::behaviour::Behaviours;
use crate::kueue::owners::ADAPTERS;
use crate::kueue::owners::adapter::{Adapter, Work};
use crate::kueue::workload::Workload;
use crate::kueue::workload::journey::bridge_name;
use crate::scheduler::protocol::{Locator, Observed, Protocol, Step, Subject};
use crate::verdict::row::Outcome;

#[derive(Clone, PartialEq, Eq)]
enum Kind {
    /// It is needed while some of the work is between its queues.
    Bridge,
    /// The Workload with this UID, which is needed while any of the work is alive.
    Orphan(Box<str>),
}

pub struct Sweep {
    key: Key,
    kind: Kind,
    /// Absent where that is known to have ended.
    work: Option<(&'static dyn Adapter, Work)>,
    behaviours: Behaviours,
    by_label: bool,
}

impl Sweep {
    pub fn bridge(kueue: &Kueue, namespace: &str, adapter: &'static dyn Adapter, work: Work) -> Self {
        let key = kueue.settings.version.workloads().key(namespace, &bridge_name(&adapter.workload_name(&work)));
        let behaviours = kueue.settings.behaviours;
        Self { key, kind: Kind::Bridge, work: Some((adapter, work)), behaviours, by_label: false }
    }

    /// `by_label` is whether a label selector finds all of the work.
    pub fn found_by_label(self, by_label: bool) -> Self {
        Self { by_label, ..self }
    }

    /// `None` for the Workload of an unknown kind of work.
    pub fn orphan(kueue: &Kueue, workload: &Workload) -> Option<Self> {
        if let Some(owner) = workload.journey.as_ref().and_then(|journey| journey.owner.as_ref()) {
            let adapter = ADAPTERS.iter().find(|adapter| owner.is_a(&adapter.arming().resource()))?;
            return Some(Self::bridge(kueue, &workload.namespace, &**adapter, Work::new(&owner.name, &owner.uid)));
        }
        let work = ADAPTERS.iter().find_map(|adapter| Some((&**adapter, adapter.recognise(workload)?)));
        (work.is_some() || workload.is_bridge()).then(|| Self {
            key: kueue.settings.version.workloads().key(&workload.namespace, &workload.name),
            kind: Kind::Orphan(workload.rank.uid.clone()),
            work,
            behaviours: kueue.settings.behaviours,
            by_label: false,
        })
    }

    /// For the bridge of work that is to leave the queues, and so needs no look.
    pub fn abandoned(self) -> Self {
        Self { work: None, ..self }
    }

    fn is_needed(&self, subjects: &[Subject]) -> serde_json::Result<bool> {
        let Some(arming) = self.work.as_ref().map(|(adapter, _)| adapter.arming()) else { return Ok(false) };
        for subject in subjects {
            let has_arrived = self.kind == Kind::Bridge && arming.is_held(subject, self.behaviours, true)?;
            if !has_arrived && arming.life(subject)? != Life::Ended {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Protocol for Sweep {
    fn subjects(&self) -> Locator {
        match &self.work {
            Some((adapter, work)) => adapter.locate(&self.key.namespace, work, self.by_label),
            None => Locator::Nowhere(self.key.clone()),
        }
    }

    fn holder(&self) -> &Key {
        &self.key
    }

    fn subject(&self, raw: &str) -> serde_json::Result<Option<Subject>> {
        let Bare { metadata } = from_str(raw)?;
        let is_of_work =
            self.work.as_ref().is_some_and(|(adapter, work)| adapter.includes(work, &metadata, self.behaviours));
        Ok(is_of_work.then(|| Subject::new(metadata, raw)))
    }

    fn next(&self, observed: &Observed, _: Timestamp) -> serde_json::Result<Step> {
        let is_same = |uid: &str| self.kind == Kind::Bridge || self.kind == Kind::Orphan(uid.into());
        Ok(match observed.holder.as_ref().filter(|holder| is_same(&holder.meta.uid)) {
            None => Step::done(Outcome::Undone),
            Some(_) if observed.failure.is_some() => observed.stop(),
            Some(_) if self.is_needed(&observed.subjects)? => Step::done(Outcome::Skipped),
            Some(holder) => Step::Write(writes::delete(&self.key, holder)),
        })
    }

    fn patches(&self, _: &[Subject]) -> serde_json::Result<Vec<Write>> {
        Ok(Vec::new())
    }
}
