//! Volcano's queues: at a glance, and opened or closed.

use std::collections::BTreeMap;

use serde_json::json;

use super::api::{API_VERSION, Queue, QueueState, ROOT};
use super::quota::Totals;
use super::{Volcano, api};
use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::{Verb, Write};
use crate::scheduler::overview::{Overview, Position, QueueStatus, Switch, Switchboard, tally};
use crate::text::count;
use crate::verdict::marks::RUN;
use crate::verdict::sighting::Sighting;

const PHASES: [&str; 5] = ["Pending", "Inqueue", "Running", "Unknown", "Completed"];

/// Writing a queue's state directly would skip the cascade to its children.
fn command(queue: &Queue, to: Position, run: &str) -> Write {
    let action = if to == Position::Open { "OpenQueue" } else { "CloseQueue" };
    let key =
        Resource::new("bus.volcano.sh/v1alpha1", "Command", "commands").key("default", &format!("pod-importer-{run}"));
    let (name, uid) = (&queue.metadata.name, &queue.metadata.uid);
    let target = json!({"apiVersion": API_VERSION, "kind": "Queue", "name": name, "uid": uid, "controller": true});
    let body = json!({
        "apiVersion": key.resource.api_version, "kind": "Command", "action": action, "target": target,
        "metadata": {"name": key.name, "namespace": key.namespace, "labels": {RUN: run}, "ownerReferences": [target]},
    });
    Write::new(&key, Verb::Create, body)
}

impl Volcano {
    /// Counted from the PodGroups, since Volcano no longer writes the counters in a queue's status.
    fn phases(&self) -> BTreeMap<&String, Vec<&str>> {
        let mut phases = BTreeMap::<_, Vec<&str>>::new();
        for group in self.all_groups() {
            phases.entry(&group.queue).or_default().push(&group.phase);
        }
        phases
    }

    pub(super) fn glance(&self, pods: &[Sighting], namespaces: &[String]) -> Overview {
        let (used, phases) = (self.used(|_| true), self.phases());
        let queues = self.queues.iter().map(|(name, queue)| QueueStatus {
            name: name.clone(),
            state: format!("{:?}", queue.status.state.unwrap_or(QueueState::Unknown)),
            parent: match queue.spec.parent.as_str() {
                "" => (name != ROOT && self.queues.contains_key(ROOT)).then(|| ROOT.into()),
                parent => Some(parent.into()),
            },
            counts: tally(&PHASES, phases.get(name).into_iter().flatten().copied()),
            quota: Self::quota_of(queue, &used, &Totals::new()),
        });
        let mut runs: BTreeMap<String, usize> =
            self.our_groups(namespaces).filter_map(|group| Some((group.run.clone()?, 0))).collect();
        let joined = pods.iter().filter(|seen| seen.counts() && seen.pod.armed && !seen.terminating);
        for run in joined.filter_map(|seen| seen.run.clone()) {
            *runs.entry(run).or_default() += 1;
        }
        Overview { queues: queues.collect(), flavors: Vec::new(), runs }
    }
}

impl Switchboard for Volcano {
    fn queue_resource(&self) -> Resource {
        api::queues()
    }

    fn switch(&self, _: &Key, raw: &str, to: Position, run: &str) -> serde_json::Result<Switch> {
        let queue: Queue = serde_json::from_str(raw)?;
        let is_closed = |queue: &&Queue| matches!(queue.status.state, Some(QueueState::Closed | QueueState::Closing));
        let remain = count(self.phases().get(&queue.metadata.name).map_or(0, Vec::len), "PodGroup");
        Ok(match (to, queue.status.state, self.lineage(&queue).skip(1).find(is_closed)) {
            (Position::Open, Some(QueueState::Open), _) => Switch::Reached("open".into()),
            (Position::Closed, Some(QueueState::Closed), _) => {
                Switch::Reached(format!("closed, with {remain} remaining"))
            }
            (Position::Closed, Some(QueueState::Closing), _) => Switch::Reached(format!(
                "closing, with {remain} remaining: it takes nothing new, and nothing is evicted"
            )),
            (Position::Closed, ..) if queue.metadata.name == ROOT => {
                Switch::Refused("cannot be closed; close the queues under it".into())
            }
            (Position::Open, _, Some(above)) => Switch::Refused(format!(
                "cannot be opened under the closed queue {}; open that first",
                above.metadata.name
            )),
            _ => Switch::Write(command(&queue, to, run)),
        })
    }
}
