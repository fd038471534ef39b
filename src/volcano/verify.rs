//! Whether Volcano counts each running pod, and whether an import has left a PodGroup empty.

use std::collections::HashSet;
use std::sync::Arc;

use super::api::PodGroup;
use super::judge::{already_managed, placement_in};
use super::{Volcano, api};
use crate::k8s::owner::Owners;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::amounts;
use crate::scheduler::Auditor;
use crate::scheduler::draft::requests;
use crate::scheduler::overview::Overview;
use crate::verdict::marks::VOLCANO_GROUP;
use crate::verdict::problem::{Code, Finding};
use crate::verdict::row::{Outcome, Placement, Row, flavorless};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::{misstated, undo_and_import, undo_in, unmanaged};

impl Volcano {
    fn audit(&self, seen: &Sighting) -> Row {
        let mut row = Row { state: Outcome::Skipped, ..seen.row.clone() };
        if row.blocker().is_some() {
            return row;
        }
        let Some(name) = &seen.names else {
            unmanaged(&mut row);
            return row;
        };
        let Some(group) = self.group(&row.namespace, name) else {
            let hint = if row.has_record {
                "run the import again".into()
            } else {
                format!("remove its annotation {VOLCANO_GROUP}, and import it")
            };
            row.insist(
                Code::WrongCharge.problem("the pod names a PodGroup that does not exist, so no queue counts it", hint),
            );
            return row;
        };
        let mut asked = requests([&seen.row]);
        asked.extend(group.reserved.get_key_value("pods").map(|(name, _)| (name.clone(), 1)));
        row.placement = Some(Arc::new(placement_in(group)));
        match (self.leaf(&group.queue), &group.run, misstated(&asked, &group.reserved)) {
            (Err(problem), ..) => row.insist(problem),
            (Ok(_), None, _) => row.insist(already_managed(group)),
            (Ok(_), Some(_), None) => row.state = Outcome::AlreadyImported,
            (Ok(_), Some(_), Some(wrong)) => {
                row.insist(Code::WrongCharge.problem(format!("the pod {wrong}"), undo_and_import(&row.namespace)));
            }
        }
        row
    }
}

impl Auditor for Volcano {
    fn sight(&self, pod: Pod, _raw: &str) -> serde_json::Result<Sighting> {
        let mut seen = Sighting::of(&pod);
        seen.names = api::group_name(&pod.metadata).map(String::from);
        seen.row.armed = seen.names.is_some();
        let queue =
            seen.names.as_ref().and_then(|name| self.group(&seen.row.namespace, name)).map(|group| group.queue.clone());
        let lines = flavorless(amounts(&pod.spec.requests()));
        seen.row.placement =
            Some(Arc::new(Placement { queue: queue.unwrap_or_default(), lines, ..Placement::default() }));
        Ok(seen)
    }

    fn verify(&self, pods: &[Sighting], _: &Owners, namespaces: &[String]) -> (Vec<Row>, Vec<Finding>) {
        let joined: HashSet<(&str, &str)> =
            pods.iter().filter_map(|seen| Some((&*seen.row.namespace, seen.names.as_deref()?))).collect();
        let empty = self.our_groups(namespaces).filter(|group| !joined.contains(&(&*group.namespace, &*group.name)));
        let finding = |group: &PodGroup| Finding {
            problem: Code::OrphanWorkload.problem(
                format!("an import left a PodGroup with no pod, which holds quota in queue {}", group.queue),
                format!("run the import again to finish it, or {} to take it out", undo_in(&group.namespace)),
            ),
            object: Some(format!("{}/{}", group.namespace, group.name)),
        };
        (pods.iter().filter(|seen| seen.counts()).map(|seen| self.audit(seen)).collect(), empty.map(finding).collect())
    }

    fn overview(&self, pods: &[Sighting], namespaces: &[String]) -> Overview {
        self.glance(pods, namespaces)
    }
}
