//! A running owner as one unit. Its Workload has to be the very one that Kueue would make, or Kueue suspends it.

mod check;
mod obstacles;

use serde_json::{from_str, json};

use super::adapter::{Adapter, Around, Frame, Intent, Work};
use super::arming::Arming;
use super::kinds::Suspendable;
use crate::k8s::blueprint::{Blueprint, Life, Replicas};
use crate::k8s::object::{Bare, Meta};
use crate::k8s::owner::Link;
use crate::kueue::check::refusals::{refusals, unmatchable};
use crate::kueue::install::behaviour::Behaviour;
use crate::kueue::install::settings::Settings;
use crate::kueue::workload::template::Containers;
use crate::kueue::workload::{Set, Workload};
use crate::kueue::{Kueue, keys};
use crate::scheduler::Cache;
use crate::scheduler::protocol::{Subject, changed_since_check};
use crate::verdict::judged::Judged;
use crate::verdict::opt_out;
use crate::verdict::problem::Problem;
use crate::verdict::record::has_record;
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::Unit;

pub struct WholeOwner(pub &'static dyn Suspendable);

/// How few pods of the set would do, on a Kueue that admits a part.
fn min_count(settings: &Settings, set: &Replicas) -> Option<u32> {
    set.min_count.filter(|_| settings.has(Behaviour::PartialAdmission).maybe())
}

/// Kueue's `EquivalentToWorkload`. When this fails for a queued owner, the owner is suspended.
pub fn is_equivalent(settings: &Settings, owner: &Meta, blueprint: &Blueprint, workload: &Workload) -> bool {
    let is_same = |(stored, wanted): (&Set, &Replicas)| {
        stored.containers == wanted.template.spec::<Containers>().running_digest()
            && stored.count == wanted.count
            && stored.min_count == min_count(settings, wanted)
            && unmatchable(settings, &wanted.template.spec()).is_none()
    };
    workload.sets.len() == blueprint.sets.len()
        && workload.sets.iter().zip(&blueprint.sets).all(is_same)
        && workload.max_seconds == keys::max_seconds(owner)
}

impl Adapter for WholeOwner {
    fn arming(&self) -> Arming {
        Arming::Owner(self.0)
    }

    fn run_label(&self) -> &'static str {
        self.0.run_label()
    }

    fn gather(&self, kueue: &Kueue, pods: &mut [Judged], around: &Around) -> Vec<Unit> {
        let kind = self.0.resource();
        let mut units = Vec::new();
        for claim in around.claims.iter().filter(|claim| claim.owner.reference.is_a(&kind)) {
            let workload_name = self.workload_name(&Work::new(&claim.owner.reference.name, &claim.owner.reference.uid));
            units.extend(check::gather(kueue, self.0, claim, &workload_name, pods));
        }
        units
    }

    fn subject(&self, intent: &Intent, raw: &str) -> serde_json::Result<Option<Subject>> {
        let Bare { metadata } = from_str(raw)?;
        if !intent.counts(&metadata) {
            return Ok(None);
        }
        let (blueprint, admission) = (self.0.parse(raw, &intent.kueue.context)?, &intent.unit.admission);
        let planned = admission.sets.iter().map(|set| (&set.name, set.count));
        let mut unqueued = metadata.clone();
        intent.kueue.unqueue(&mut unqueued);
        let is_same = blueprint.sets.iter().map(|set| (&set.name, set.count)).eq(planned)
            && blueprint.obstacle.is_none()
            && refusals(&intent.kueue.settings, &unqueued, &admission.queue).is_empty();
        // Work that is being moved, or has been armed already, is past opting out.
        let is_outside = !has_record(&metadata) && !intent.kueue.lifted.has(&metadata.uid);
        let changed = match blueprint.life {
            Life::Running if is_outside && opt_out::is_on(&metadata) => {
                Some(opt_out::skip(&self.0.resource().key(&metadata.namespace, &metadata.name).to_string()))
            }
            Life::Running => (!is_same).then(changed_since_check),
            Life::Suspended | Life::Ended => Some(Problem::pod_gone()),
        };
        let arm = intent.edit().patch(&metadata, intent.run.id);
        Ok(Some(Subject { changed, arm, ..Subject::new(metadata, raw) }))
    }

    fn frame(&self, intent: &Intent, subjects: &[&Subject]) -> serde_json::Result<Frame> {
        let blueprint = subjects.first().map(|owner| self.0.parse(&owner.raw, &intent.kueue.context)).transpose()?;
        let wanted = blueprint.map(|blueprint| blueprint.sets);
        let mut pod_sets = Vec::new();
        for (set, replicas) in intent.unit.admission.sets.iter().zip(wanted.iter().flatten()) {
            let Meta { labels, annotations, .. } = &replicas.template.metadata;
            let mut written = intent.pod_set(set, replicas.template.spec(), annotations, &replicas.ranks);
            // Kueue restores the owner's template from these when it suspends the owner.
            written["template"]["metadata"] = json!({"labels": labels, "annotations": annotations});
            if let Some(least) = min_count(&intent.kueue.settings, replicas) {
                written["minCount"] = least.into();
            }
            pod_sets.push(written);
        }
        Ok(Frame { pod_sets, is_shared: false })
    }

    fn equals(&self, intent: &Intent, workload: &Workload, subject: &Subject) -> serde_json::Result<bool> {
        let Kueue { settings, context, .. } = intent.kueue;
        Ok(is_equivalent(settings, &subject.meta, &self.0.parse(&subject.raw, context)?, workload))
    }

    fn recognise(&self, workload: &Workload) -> Option<Work> {
        workload.sole_owner(&self.0.resource()).map(|owner| Work::new(&owner.name, &owner.uid))
    }

    fn candidates(&self, _: &Sighting, chain: &[Link]) -> Vec<Work> {
        let owners = chain.iter().map(|link| link.reference).filter(|owner| owner.is_a(&self.0.resource()));
        owners.map(|owner| Work::new(&owner.name, &owner.uid)).collect()
    }
}
