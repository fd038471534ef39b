//! Whether Volcano counts each running pod, and whether an import has left a PodGroup empty.

use std::collections::HashSet;
use std::sync::Arc;

use super::api::PodGroup;
use super::judge::{already_managed, list, placement_in};
use super::{Volcano, api};
use crate::k8s::object::OwnerRef;
use crate::k8s::owner::Owners;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::amounts;
use crate::k8s::trouble::Trouble;
use crate::scheduler::draft::requests;
use crate::scheduler::overview::Overview;
use crate::scheduler::{Auditor, Holder};
use crate::verdict::marks::VOLCANO_GROUP;
use crate::verdict::placement::{Placement, flavorless};
use crate::verdict::problem::{Code, Codes, Finding};
use crate::verdict::row::{Outcome, Row};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::{misstated, undo_and_import, undo_in, unmanaged};

impl Volcano {
    fn audit(&self, seen: &Sighting, mut row: Row) -> Row {
        if row.verdict.blocker().is_some() {
            return row;
        }
        let Some(name) = &seen.names else {
            row.verdict.flag(unmanaged(&seen.pod));
            return row;
        };
        let Some(group) = self.group(&seen.pod.namespace, name) else {
            let hint = if seen.pod.has_record {
                "run the import again".into()
            } else {
                format!("remove its annotation {VOLCANO_GROUP}, and import it")
            };
            row.verdict.insist(
                Code::WrongCharge.problem("the pod names a PodGroup that does not exist, so no queue counts it", hint),
            );
            return row;
        };
        let mut asked = requests([&*seen.asks]);
        asked.extend(group.reserved.get_key_value("pods").map(|(name, _)| (name.clone(), 1)));
        row.placement = Some(Arc::new(placement_in(group)));
        match (self.leaf(&group.queue), &group.run, misstated(&asked, &group.reserved)) {
            (Err(problem), ..) => row.verdict.insist(problem),
            (Ok(_), None, _) => row.verdict.queued(already_managed(group)),
            (Ok(_), Some(_), None) => row.progress = Outcome::AlreadyImported,
            (Ok(_), Some(_), Some(wrong)) => {
                row.verdict.insist(
                    Code::WrongCharge.problem(format!("the pod {wrong}"), undo_and_import(&seen.pod.namespace)),
                );
            }
        }
        row
    }
}

impl Auditor for Volcano {
    fn holders(&self, namespace: &str) -> Vec<Holder> {
        let pod = |(name, uid)| OwnerRef { api_version: "v1".into(), kind: "Pod".into(), name, uid, controller: false };
        let holder = |group: &PodGroup| Holder {
            kind: "PodGroup",
            name: group.name.clone(),
            stands_for: Vec::from_iter(group.pod.clone().map(pod)),
        };
        self.our_groups(&[namespace.into()]).map(holder).collect()
    }

    fn sight(&self, pod: Pod, raw: &str) -> serde_json::Result<Sighting> {
        let name = api::group_name(&pod.metadata);
        let queue = name.and_then(|name| self.group(&pod.metadata.namespace, name)).map(|group| group.queue.clone());
        let lines = flavorless(amounts(&pod.spec.requests()));
        let mut seen = Sighting::of(
            &pod,
            list(&pod),
            Placement { queue: queue.unwrap_or_default(), lines, ..Placement::default() },
        );
        seen.trouble = Trouble::of(&pod, raw)?.map(Box::new);
        seen.names = name.map(String::from);
        Ok(seen)
    }

    fn verify(
        &self,
        pods: &[Sighting],
        owners: &Owners,
        namespaces: &[String],
        allowed: Codes,
    ) -> (Vec<Row>, Vec<Finding>) {
        let joined: HashSet<(&str, &str)> =
            pods.iter().filter_map(|seen| Some((&*seen.pod.namespace, seen.names.as_deref()?))).collect();
        let empty = self.our_groups(namespaces).filter(|group| !joined.contains(&(&*group.namespace, &*group.name)));
        let finding = |group: &PodGroup| Finding {
            problem: Code::OrphanWorkload.problem(
                format!("an import left a PodGroup with no pod, which holds quota in queue {}", group.queue),
                format!("run the import again to finish it, or {} to take it out", undo_in(&group.namespace)),
            ),
            object: Some(format!("{}/{}", group.namespace, group.name)),
        };
        (
            pods.iter()
                .filter(|seen| seen.counts())
                .map(|seen| self.audit(seen, Row::of_sighting(seen, owners, allowed)))
                .collect(),
            empty.map(finding).chain(self.stalls(pods, namespaces)).collect(),
        )
    }

    fn overview(&self, pods: &[Sighting], _: &Owners, namespaces: &[String]) -> Overview {
        self.glance(pods, namespaces)
    }
}
