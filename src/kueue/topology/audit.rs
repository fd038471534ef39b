//! Whether Kueue counts each imported pod against its node, and only once.

use std::collections::BTreeMap;

use super::request::needs_assignment;
use super::{flavors_with_topology, spot, warnings};
use crate::kueue::Kueue;
use crate::kueue::install::behaviour::{Answer, Behaviour};
use crate::kueue::workload::{Set, Workload};
use crate::verdict::layout::{HOSTNAME, Layout, Spot};
use crate::verdict::problem::{Code, Problem};
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::repair_in;

/// The pods of one imported set that has an assignment, each by the position of its row.
struct Placed<'k> {
    workload: &'k Workload,
    set: &'k Set,
    pods: Vec<(usize, Spot)>,
}

/// Takes in the pods one by one, and then judges each set as a whole.
#[derive(Default)]
pub struct Census<'k>(BTreeMap<(&'k str, &'k str), BTreeMap<&'k str, Placed<'k>>>);

fn miscounted(workload: &Workload, how: &str) -> Problem {
    Code::WrongCharge.problem(format!("the pod {how}"), repair_in(&workload.namespace)).mendable()
}

/// How Kueue's watch over the assignment's hosts threatens the pod.
fn node_failure(kueue: &Kueue, seen: &Sighting, workload: &Workload, spot: &Spot) -> Option<Problem> {
    let is_watched = spot.written().0 == [HOSTNAME] && kueue.settings.has(Behaviour::ReplacesNodes).maybe();
    let (message, hint) = if workload.has_failed_node {
        let message =
            "Kueue takes a node of the pod's Workload for failed, and evicts it unless another can take its place";
        (message, "bring that node back, or free another".into())
    } else if is_watched && !seen.is_tagged {
        let message =
            "the pod lacks the annotation kueue.x-k8s.io/workload, so a cordon of its node can evict its Workload";
        (message, repair_in(&workload.namespace))
    } else {
        return None;
    };
    Some(Problem { is_mendable: !workload.has_failed_node, ..Code::NodeLossEvicts.waivable(message, hint) })
}

impl<'k> Census<'k> {
    /// `at` is the position that the pod's `row` will have. Kueue has placed its own work itself.
    pub fn add(
        &mut self,
        kueue: &Kueue,
        seen: &Sighting,
        (workload, set): (&'k Workload, &'k Set),
        at: usize,
        row: &mut Row,
    ) {
        if !workload.reserved_by_us || seen.pod.node.is_empty() {
            return;
        }
        let wish = seen.wish.as_deref().cloned().unwrap_or_default();
        match (needs_assignment(&kueue.settings, &wish.annotations), &set.assignment) {
            (Answer::Yes, None) if !flavors_with_topology(kueue, &set.lines).is_empty() => {
                let message =
                    "the pod asks for a topology and its Workload has no assignment, so Kueue takes its node for free";
                row.verdict.flag(Code::TopologyRequest.waivable(message, repair_in(&workload.namespace)).mendable());
            }
            (Answer::Yes | Answer::Unknown, Some(_)) => match spot(kueue, &seen.pod.node, &set.lines, wish) {
                Ok(spot) => {
                    row.verdict.flag_each(node_failure(kueue, seen, workload, &spot));
                    let sets = self.0.entry((&workload.namespace, &workload.name)).or_default();
                    sets.entry(&set.name).or_insert(Placed { workload, set, pods: Vec::new() }).pods.push((at, spot));
                }
                Err(_) => row
                    .verdict
                    .caveats
                    .push("some pods' nodes or topologies are unknown, so their assignments were not checked"),
            },
            (Answer::No, Some(assignment)) if assignment.pods() >= set.count => {
                let how = "asks for no topology, so it is counted both on its node and by its Workload's assignment";
                row.verdict.insist(miscounted(workload, how));
            }
            _ => {}
        }
    }

    pub fn judge(self, kueue: &Kueue, rows: &mut [Row]) {
        for sets in self.0.into_values() {
            let mut layouts = Vec::new();
            for placed in sets.values() {
                placed.compare(rows);
                let spots = placed.pods.iter().map(|(_, spot)| spot);
                layouts.extend(Layout::of(spots, placed.set.count, |_| None).map(|layout| (layout, placed.set.count)));
            }
            let members = Vec::from_iter(sets.values().flat_map(|placed| &placed.pods).map(|&(at, _)| at));
            let Row { gang: Some(gang), pod, .. } = &rows[members[0]] else { continue };
            let layouts = Vec::from_iter(layouts.iter().map(|(layout, count)| (layout, *count)));
            for problem in warnings::broken(kueue, &gang.title(&pod.namespace), &layouts) {
                members.iter().for_each(|&at| rows[at].verdict.flag(problem.clone()));
            }
        }
    }
}

impl Placed<'_> {
    /// Room that is held for a pod which has ended is no fault: Kueue holds that for its own work too.
    fn compare(&self, rows: &mut [Row]) {
        let Some(assignment) = &self.set.assignment else { return };
        let mut found = BTreeMap::<&[String], Vec<usize>>::new();
        for (at, spot) in &self.pods {
            found.entry(spot.written().1).or_default().push(*at);
            rows[*at].locate(spot);
        }
        for (domain, pods) in found {
            let counted = assignment.count_in(domain) as usize;
            if pods.len() > counted {
                let (place, running) = (domain.join("/"), pods.len());
                let how = format!("runs in {place}, where its Workload's assignment counts {counted} of its {running}");
                pods.iter().for_each(|&at| rows[at].verdict.insist(miscounted(self.workload, &how)));
            }
        }
    }
}
