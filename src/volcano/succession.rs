//! Reads Volcano's queues for a draft of Kueue's, and says what of them has no equivalent there.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::Volcano;
use super::api::{HIERARCHY, Queue, QueueState, ROOT};
use super::share::{PREEMPTING, RECLAIMING};
use crate::k8s::quantity::amounts;
use crate::scheduler::need::is_forbidden;
use crate::scheduler::queue_tree::{Bounds, Branch, QueueTree};
use crate::text::some_of;

impl Volcano {
    /// The queue above it. One that is missing, or under it in turn, is none.
    fn parent_of<'a>(&'a self, queue: &'a Queue) -> Option<&'a String> {
        let is_in_a_circle = self.lineage(queue).any(|above| above.spec.parent == queue.metadata.name);
        let (name, _) = self.queues.get_key_value(&queue.spec.parent)?;
        (name != ROOT && !is_in_a_circle).then_some(name)
    }

    fn remarks(&self, queue: &Queue, elsewhere: &BTreeSet<String>) -> Vec<String> {
        let spec = &queue.spec;
        let ignores_deserved = self.config.as_ref().is_some_and(|config| !config.has_plugin("capacity"));
        let remarks = [
            (
                ignores_deserved && !spec.deserved.is_empty(),
                "Volcano ignores its deserved now, since the capacity plugin is off. This draft follows it.".into(),
            ),
            (
                spec.reclaimable == Some(false),
                "No equivalent: reclaimable: false. In Kueue it is the lender that decides whether to take quota back.".into(),
            ),
            (
                spec.priority != 0,
                format!("No equivalent: priority: {}. Kueue ranks Workloads, not queues; see WorkloadPriorityClass.", spec.priority),
            ),
            (
                spec.affinity.is_some(),
                "No equivalent: its affinity for node groups. Its new work may use any node, unless you give it flavors of its own.".into(),
            ),
            (!spec.extend_clusters.is_empty(), "No equivalent: extendClusters. See MultiKueue.".into()),
            (
                queue.metadata.annotation(HIERARCHY).is_some(),
                format!("No equivalent: the drf plugin's {HIERARCHY} and its weights. Only spec.parent makes Cohorts."),
            ),
            (
                queue.status.state.is_some_and(|state| state != QueueState::Open),
                "Not decided: it is not open in Volcano. To keep it so, run `importer queue close` after the import.".into(),
            ),
            (
                !elsewhere.is_empty(),
                format!("Not decided: its work in {} is out of scope, and has no quota here. Draft with -A.", some_of(elsewhere, 3)),
            ),
        ];
        remarks.into_iter().filter(|(applies, _)| *applies).map(|(_, remark)| remark).collect()
    }

    fn notes(&self) -> Vec<String> {
        let may_run = |actions: &[&str]| self.config.as_ref().is_none_or(|config| config.runs_any(actions));
        let notes = [
            (
                may_run(&RECLAIMING),
                "Not decided: nothing here reclaims, so lent quota comes back only as work ends. For that, set reclaimWithinCohort after the import; `importer verify` tells whom it exposes.",
            ),
            (
                may_run(&PREEMPTING),
                "Not decided: nothing here preempts by priority. For that, set withinClusterQueue: LowerPriority after the import.",
            ),
            (
                self.config.is_none(),
                "Not checked: Volcano's scheduler configuration could not be read, so a queue gets what it deserves, or else its weight's part.",
            ),
            (
                self.gaps.contains_key("PodGroup"),
                "Not checked: PodGroups outside the scope could not be read, so the queues may have more work than is allowed for.",
            ),
            (
                true,
                "No equivalent: Volcano's plugins that place pods, such as gang and binpack. Kueue admits a gang whole, and leaves its nodes to the pod's scheduler.",
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
    }

    /// Every queue but the root, whose bounds Volcano writes itself. No branch has an heir yet. `scope` is sorted.
    pub fn queue_tree(&self, scope: &[String]) -> Result<QueueTree> {
        for (kind, plural) in [("Queue", "queues"), ("PodGroup", "podgroups")] {
            ensure!(
                !is_forbidden(&self.gaps, kind),
                "--from volcano needs the right to list {plural}.scheduling.volcano.sh; ask for it, or pass a snapshot with -f"
            );
        }
        let mut queues = Vec::from_iter(self.queues.values().filter(|queue| queue.metadata.name != ROOT));
        ensure!(
            !queues.is_empty(),
            "--from volcano found no queue of Volcano's; check --context, or take the snapshot with no --target"
        );
        queues.sort_by_cached_key(|queue| self.lineage(queue).count());
        let mut namespaces = BTreeMap::<&str, BTreeSet<String>>::new();
        for group in self.all_groups().filter(|group| group.phase != "Completed") {
            namespaces.entry(&group.queue).or_default().insert(group.namespace.clone());
        }
        let (mut positions, mut branches) = (BTreeMap::new(), Vec::new());
        for queue @ Queue { metadata, spec, .. } in queues {
            let all = namespaces.remove(&*metadata.name).into_iter().flatten();
            let (namespaces, elsewhere) = all.partition(|namespace| scope.binary_search(namespace).is_ok());
            let mut capability = amounts(&spec.capability);
            // Volcano takes a capability of no cpu or memory for no limit.
            capability.retain(|resource, amount| *amount > 0 || !["cpu", "memory"].contains(&&**resource));
            let (guarantee, deserved) = (amounts(&spec.guarantee.resource), amounts(&spec.deserved));
            positions.insert(&metadata.name, branches.len());
            branches.push(Branch {
                name: metadata.name.clone(),
                parent: self.parent_of(queue).and_then(|name| positions.get(name).copied()),
                bounds: Bounds { guarantee, deserved, capability, weight: spec.weight.unwrap_or(1).max(1) },
                is_strictly_in_order: spec.dequeue_strategy == "fifo",
                namespaces,
                heir: None,
                remarks: self.remarks(queue, &elsewhere),
            });
        }
        let goes_by_weight = !self.config.as_ref().is_some_and(|config| config.has_plugin("capacity"));
        Ok(QueueTree { branches, goes_by_weight, notes: self.notes() })
    }
}
