//! Tells how Volcano sees one pod: its queue, what it reserves there, and what could stop it.

use super::Volcano;
use super::api::Queue;
use super::share::{PREEMPTING, RECLAIMING};
use crate::k8s::quantity::Amounts;
use crate::scheduler::explanation::{Case, Explainer, Section, Stance, Sum};

impl Volcano {
    /// With the configuration unknown, any action may be on.
    fn dangers(&self, queue: &Queue) -> Vec<[String; 2]> {
        let runs = |actions: &[&str]| self.config.as_ref().is_none_or(|config| config.runs_any(actions));
        let (name, is_reclaimable) = (&queue.metadata.name, queue.spec.reclaimable != Some(false));
        let causes = [
            (
                is_reclaimable && runs(&RECLAIMING),
                format!("queue {name} is past its share when another queue wants room"),
            ),
            (runs(&PREEMPTING), format!("work of higher priority finds no room in queue {name}")),
            (runs(&["shuffle"]), "the shuffle action picks it".into()),
        ];
        causes.into_iter().filter(|(may, _)| *may).map(|(_, cause)| [cause, "Volcano deletes the pod".into()]).collect()
    }
}

impl Explainer for Volcano {
    fn account_for(&self, case: &Case) -> Vec<Section> {
        let placement = case.row.placement.as_deref().cloned().unwrap_or_default();
        let queue = self.queues.get(&placement.queue).filter(|_| case.stance != Stance::Outside);
        let route = match queue {
            Some(queue) => {
                let names = Vec::from_iter(self.lineage(queue).map(|queue| queue.metadata.name.as_str()));
                format!("The pod counts against queue {}.", names.join(", under "))
            }
            None if placement.queue.is_empty() => "The pod is in no queue.".into(),
            None => format!("Queue {} does not exist.", placement.queue),
        };
        let mut sum = Sum::of_requests(case);
        if queue.is_some() {
            let reserved = Amounts::from_iter(placement.lines.into_iter().map(|line| (line.resource, line.amount)));
            sum.add("its PodGroup reserves", reserved);
        }
        let dangers = queue.map(|queue| self.dangers(queue)).unwrap_or_default();
        vec![Section::saying("Queue", vec![route]), sum.section(), Section::of_dangers(case.stance, dangers)]
    }
}
