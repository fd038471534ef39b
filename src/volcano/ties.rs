//! What Volcano still means for pods that go into Kueue: it counts them as before, and may be set to evict them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Volcano;
use super::share::{PREEMPTING, RECLAIMING};
use crate::k8s::resource::Resource;
use crate::scheduler::Cache;
use crate::scheduler::need::{Need, Stage};
use crate::scheduler::ties::{Terms, Tie, Ties};
use crate::text::shell;
use crate::verdict::marks::VOLCANO_SHIELD;
use crate::verdict::problem::{Code, Problem};

impl Volcano {
    /// What to read when the target is Kueue. A role that was made for Kueue alone may read none of it.
    pub fn needs_beside_kueue(&self, stage: Stage) -> Vec<Need> {
        let mut needs = self.needs(stage);
        needs.retain(|need| ![Resource::pods(), Resource::nodes()].contains(need.reach.resource()));
        needs.into_iter().map(|need| need.reach.optional()).collect()
    }

    fn is_seen_to_run(&self, actions: &[&str]) -> bool {
        self.config.as_ref().is_some_and(|config| config.runs_any(actions))
    }

    /// A queue that is within its share now need not stay so, so the share is not looked at.
    fn unless_shielded(&self, queue: &str) -> Option<Problem> {
        let shield = format!("annotate these pods, and the template that they come from, with {VOLCANO_SHIELD}=false");
        if self.is_seen_to_run(&PREEMPTING) {
            return Some(Code::EvictableByVolcano.problem(
                format!("Volcano's preempt action can delete pods of its queue {queue}, whatever Kueue has admitted"),
                format!("take preempt and reclaim out of Volcano's actions, or {shield}"),
            ));
        }
        let is_reclaimable = self.queues.get(queue).is_none_or(|queue| queue.spec.reclaimable != Some(false));
        (is_reclaimable && self.is_seen_to_run(&RECLAIMING)).then(|| {
            let patch = r#"--type=merge -p '{"spec":{"reclaimable":false}}'"#;
            let problem = Code::EvictableByVolcano.problem(
                format!("Volcano's reclaim action can delete pods of its queue {queue}, whatever Kueue has admitted"),
                format!("set that queue's reclaimable to false, or {shield}"),
            );
            problem.with_remedies([format!("kubectl patch queues.scheduling.volcano.sh {} {patch}", shell(queue))])
        })
    }

    fn even_if_shielded(&self) -> Option<Problem> {
        self.is_seen_to_run(&["shuffle"]).then(|| {
            Code::EvictableByVolcano.problem(
                "Volcano's shuffle action can delete any pod of a PodGroup, whatever Kueue has admitted, and no annotation stops it",
                "take shuffle out of Volcano's actions",
            )
        })
    }

    fn terms(&self, queue: &str) -> Terms {
        let unless_shielded = self.unless_shielded(queue);
        let others = match unless_shielded {
            Some(_) => "; Volcano evicts that queue's other pods in place of those that are shielded",
            None => "",
        };
        let remark = Code::TiedToVolcano.problem(
            format!("the pods keep their schedulerName and their PodGroup, so Volcano's queue {queue} counts them as well{others}"),
            "keep Volcano and that queue until this work has ended, and submit new work to Kueue",
        );
        Terms {
            queue: queue.into(),
            remark: Arc::new(remark),
            unless_shielded: unless_shielded.map(Arc::new),
            even_if_shielded: self.even_if_shielded().map(Arc::new),
        }
    }

    pub fn ties(&self) -> Ties {
        let (mut by_queue, mut ties) = (BTreeMap::new(), Vec::new());
        for group in self.all_groups() {
            let terms = by_queue.entry(&group.queue).or_insert_with(|| Arc::new(self.terms(&group.queue)));
            ties.push(Tie {
                namespace: group.namespace.clone(),
                name: group.name.clone(),
                uid: group.uid.clone(),
                min_members: group.min_members,
                terms: terms.clone(),
            });
        }
        Ties::new(ties, self.config.is_some())
    }
}
