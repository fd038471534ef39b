//! What `check` and `import` make of pods: first of each alone, then of all together.

mod families;
pub mod judge;
pub mod refusals;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::moves::room;
use super::owners::adapter::{Around, Work};
use super::owners::{ADAPTERS, adapter_of, kinds, pod, tied};
use super::preemption::importing;
use super::queues::catch_all::CatchAlls;
use super::queues::quota;
use super::topology::warnings;
use super::workload::Workload;
use super::workload::journey::bridge_name;
use super::{Kueue, keys, ties};
use crate::k8s::object::OwnerRef;
use crate::k8s::owner::Owners;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::Quantities;
use crate::k8s::query::Detail;
use crate::scheduler::Judge;
use crate::verdict::judged::{Judged, flag_all};
use crate::verdict::listed::Listed;
use crate::verdict::pool::Shared;
use crate::verdict::problem::Code;
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::Quota;
use crate::verdict::unit::Unit;

impl Judge for Kueue {
    fn detail(&self) -> Detail {
        Detail::Outline { unless: &keys::NEED_WHOLE_SPEC }
    }

    fn list(&self, pod: &Pod, raw: &str) -> serde_json::Result<Listed> {
        judge::list(self, pod, raw)
    }

    fn judge(&self, pod: &Pod, queue: Option<&str>, judged: &mut Judged) {
        judge::judge(self, pod, queue, judged);
    }

    fn holdings(&self, pod: &Pod) -> Quantities {
        let mut held = pod.spec.requests();
        self.tariff().claimed(pod).add_to(&mut held);
        held
    }

    fn counts_by_owner(&self, pod: &Listed, owners: &Owners) -> bool {
        self.ledger().queued_owner(&pod.namespace, &pod.chain(owners)).is_some()
    }

    fn has_begun(&self, pod: &Listed, owners: &Owners) -> bool {
        if !self.workloads.has_any_in(&pod.namespace) {
            return pod.has_record;
        }
        let own =
            self.workloads.naming(&pod.namespace, "Pod", &pod.name).into_iter().filter(|it| it.owned_by(&pod.uid));
        let of_group = pod.group.as_ref().and_then(|group| self.workloads.named(&pod.namespace, &group.name));
        let of_owner = self.ledger().queued_owner(&pod.namespace, &pod.chain(owners)).map(|(_, workload)| workload);
        pod.has_record || own.chain(of_group).chain(of_owner).any(|workload| workload.run.is_some())
    }

    /// A second look shows that a gang is whole, and that a Workload which names a pod is not that of its successor.
    fn gang_namespaces(&self, pods: &[Judged], filtered: bool) -> BTreeSet<String> {
        let options = &self.settings.options;
        let is_wanted = |owner: &Arc<OwnerRef>| {
            !options.whole.is_empty()
                || (options.jobs && kinds::of(owner).is_some_and(|kind| kind.is_of_first_release()))
        };
        let mut namespaces = BTreeSet::new();
        for Judged { pod, .. } in pods.iter().filter(|judged| !judged.verdict.has(Code::AlreadyManaged)) {
            let may_have_hidden_siblings = filtered && pod.controller.as_ref().is_some_and(is_wanted);
            let may_be_in_gang = pod.group.is_some() || tied::members::may_be_member(self, pod);
            if may_be_in_gang || may_have_hidden_siblings || self.ledger().is_contested(pod) {
                namespaces.insert(pod.namespace.to_string());
            }
        }
        namespaces
    }

    fn fold(&self, pods: &mut [Judged], others: &[Sighting], owners: &Owners) -> Vec<Unit> {
        let mut placements = Shared::default();
        for judged in pods.iter_mut() {
            if judged.pod.armed && judged.pod.group.is_none() && !judged.verdict.has(Code::AlreadyManaged) {
                pod::settle_armed(self.ledger(), judged);
                placements.share(&mut judged.placement);
            }
        }
        let families = families::by_controller(pods);
        let around = Around { others, owners, claims: families::settle(self, &families, pods, others, owners) };
        tied::members::claim(self, pods, others);
        let mut units = Vec::new();
        for (position, adapter) in (0..).zip(ADAPTERS.iter()) {
            let mut gathered = adapter.gather(self, pods, &around);
            for unit in &mut gathered {
                unit.adapter = position;
            }
            // Gangs come first, since their patches are the harder test for a dry run.
            if units.is_empty() || gathered.iter().any(|unit| unit.whole.is_some()) {
                std::mem::swap(&mut units, &mut gathered);
            }
            units.append(&mut gathered);
        }
        ties::flag_planned(self, pods, &units);
        units
    }

    fn weigh(&self, pods: &mut [Judged], units: &[Unit]) -> Vec<Quota> {
        let mut resumed = Vec::<&Workload>::new();
        for unit in units {
            let first = &pods[unit.first_row()].pod;
            if !self.workloads.has_any_in(&first.namespace) && !self.lifted.has(&first.uid) {
                continue;
            }
            let name = adapter_of(unit).workload_name(&Work::of(unit, first));
            resumed.extend(self.workloads.stored(&first.namespace, &name));
            if self.lifted.has(&first.uid) {
                resumed.extend(self.workloads.stored(&first.namespace, &bridge_name(&name)));
                if let Some(problem) = room::misfit(self.lifted.trip(&first.namespace, &name), unit) {
                    flag_all(&unit.rows(), pods, problem);
                }
            }
        }
        let mut table = quota::weigh(self, pods, units, &resumed);
        if !self.lifted.trips.is_empty() {
            table = room::weigh(self, pods, units, &resumed);
        }
        for unit in units {
            for warning in warnings::of_unit(self, &pods[unit.first_row()].pod.namespace, unit) {
                flag_all(&unit.rows(), pods, warning);
            }
        }
        importing::flag(self, pods, units, &resumed);
        let mut catch_alls = CatchAlls::new(self);
        for Judged { pod, placement, verdict, is_imported, .. } in pods {
            match placement {
                Some(placement) if *is_imported => catch_alls.flag_charged(pod, placement, verdict),
                Some(placement) => catch_alls.flag_planned(pod, placement, verdict),
                None => {}
            }
        }
        table
    }
}
