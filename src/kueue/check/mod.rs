//! What `check` and `import` make of pods: first of each alone, then of all together.

pub mod judge;
pub mod refusals;
pub mod settle;

use std::collections::BTreeSet;

use super::queues::quota;
use super::{Kueue, keys};
use crate::k8s::owner::Owners;
use crate::k8s::pod::Pod;
use crate::k8s::query::Detail;
use crate::scheduler::Judge;
use crate::verdict::row::{Quota, Row, Unit};
use crate::verdict::sighting::Sighting;

impl Judge for Kueue {
    fn detail(&self) -> Detail {
        Detail::Outline { unless: &keys::NEED_WHOLE_SPEC }
    }

    fn judge(&self, pod: &Pod, raw: &str, queue: Option<&str>, row: &mut Row) -> serde_json::Result<()> {
        self.judge_pod(pod, raw, queue, row)
    }

    fn gang_namespaces(&self, rows: &[Row], filtered: bool) -> BTreeSet<String> {
        self.namespaces_of_gangs(rows, filtered)
    }

    fn fold(&self, rows: &mut [Row], others: &[Sighting], owners: &Owners) -> Vec<Unit> {
        self.fold_pods(rows, others, owners)
    }

    fn weigh(&self, rows: &mut [Row], units: &[Unit]) -> Vec<Quota> {
        let resumed: Vec<_> =
            units.iter().filter(|unit| unit.importable(rows)).filter_map(|unit| self.workload_of(unit, rows)).collect();
        quota::weigh(self, rows, units, &resumed)
    }
}
