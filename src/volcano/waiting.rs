//! The work in Volcano's queues that has not started, and whether it ever will by itself.

use std::collections::HashSet;

use super::Volcano;
use super::api::{PodGroup, QueueState};
use crate::k8s::quantity::{amounts, spell};
use crate::k8s::trouble::Trouble;
use crate::text::shell;
use crate::verdict::problem::{Code, Finding, Problem};
use crate::verdict::sighting::Sighting;
use crate::verdict::stall::{of_pod, unplaced, waiting};

impl Volcano {
    /// Why the queue will not let the group in as things are.
    fn obstacle(&self, group: &PodGroup) -> Option<Problem> {
        let name = &group.queue;
        let queue = match self.leaf(name) {
            Ok(queue) => queue,
            Err(problem) => {
                return Some(Code::Stuck.problem(problem.message, "mend the queue, or submit the work to another"));
            }
        };
        for above in self.lineage(queue) {
            for (resource, most) in amounts(&above.spec.capability) {
                // Volcano reads a capability of zero as no limit.
                if let Some(&needed) = group.reserved.get(&resource).filter(|&&needed| most > 0 && needed > most) {
                    let [needs, has] = [needed, most].map(|amount| spell(&resource, amount));
                    return Some(Code::Stuck.problem(
                        format!(
                            "it needs {needs} {resource}, and queue {} has a capability of {has}",
                            above.metadata.name
                        ),
                        "raise that capability, or submit the work again with smaller requests",
                    ));
                }
            }
        }
        matches!(queue.status.state, Some(QueueState::Closed | QueueState::Closing)).then(|| {
            Code::Paused
                .problem(format!("queue {name} is closed"), format!("run `importer queue open {}`", shell(name)))
        })
    }

    /// Volcano calls a pod unschedulable while it merely waits its turn, so its words are passed on and not judged.
    fn diagnose(&self, group: &PodGroup, said: Option<&String>) -> Problem {
        self.obstacle(group).filter(|_| group.phase == "Pending").unwrap_or_else(|| {
            let says = said.map(|said| format!("; Volcano says: {said}")).unwrap_or_default();
            waiting(format!("it waits in queue {}{says}", group.queue))
        })
    }

    /// `pods` are all those of `namespaces`. Each that has no node has a finding, and so has each PodGroup that waits with no pod.
    pub(super) fn stalls(&self, pods: &[Sighting], namespaces: &[String]) -> Vec<Finding> {
        let (mut findings, mut joined) = (Vec::new(), HashSet::new());
        for seen in pods {
            let group = seen.names.as_ref().and_then(|name| self.group(&seen.pod.namespace, name));
            joined.extend(group.map(|group| (&group.namespace, &group.name)));
            let problem = match (seen.trouble.as_deref(), group) {
                _ if !seen.selected || seen.pod.is_daemon() => None,
                (Some(Trouble::Unplaced { refusal, .. }), Some(group)) => Some(self.diagnose(group, refusal.as_ref())),
                _ => unplaced(seen, &self.nodes, None),
            };
            findings.extend(problem.map(|problem| of_pod(seen, problem)));
        }
        for group in
            namespaces.iter().filter_map(|namespace| self.groups.get(namespace)).flat_map(|groups| groups.values())
        {
            if group.run.is_none() && group.phase == "Pending" && !joined.contains(&(&group.namespace, &group.name)) {
                let object = Some(format!("PodGroup {}/{}", group.namespace, group.name));
                findings.push(Finding { problem: self.diagnose(group, None), object });
            }
        }
        findings
    }
}
