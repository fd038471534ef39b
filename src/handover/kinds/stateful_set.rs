//! A StatefulSet replaces each pod whose label names an old revision. So while it is set to leave pods alone, its template
//! changes, and then each pod is labelled with the new revision.

use k8s_openapi::api::apps;
use serde_json::{Value, json};

use super::pods::{
    PARTITION, REVISION, keeps_old_revision, name_parent, partitioned_and_unready, relabel, seems_outdated, staying,
    unimported,
};
use super::{Brake, Maker, has_outdated_pods, rolling_out, selected};
use crate::handover::HandOver;
use crate::handover::record::Record;
use crate::handover::step::{Family, Move, Step, is_unobserved};
use crate::k8s::loose::Loose;
use crate::k8s::query::Query;
use crate::k8s::resource::{Key, Resource};
use crate::verdict::problem::Problem;

pub struct StatefulSet;

fn lacks_import(work: &Move) -> Option<Problem> {
    let replicas = work.owner()["spec"]["replicas"].count().unwrap_or(1);
    unimported(work, &Vec::from_iter(staying(work.family, work.owner())), replicas, replicas)
}

impl Maker for StatefulSet {
    fn resource(&self) -> Resource {
        Resource::of::<apps::v1::StatefulSet>()
    }

    fn is_behind(&self, set: &Value) -> bool {
        is_unobserved(set)
    }

    fn rollout(&self, key: &Key, set: &Value) -> Option<Problem> {
        has_outdated_pods(set)
            .then(|| rolling_out(key))
            .or_else(|| partitioned_and_unready(key, set, set.pointer(PARTITION)))
    }

    fn dependents(&self, _: &HandOver, set: &Value) -> Vec<Query> {
        vec![selected(Resource::pods(), set)]
    }

    fn obstacle(&self, work: &Move) -> Option<Problem> {
        let outdated = relabel(staying(work.family, work.owner()), REVISION, &work.owner()["status"]["updateRevision"]);
        if outdated.is_empty() { lacks_import(work) } else { Some(rolling_out(&work.hand_over.key)) }
    }

    fn uses_old_template(&self, family: &Family) -> bool {
        keeps_old_revision(&family.owner)
    }

    fn brake(&self) -> Option<Brake> {
        Some(Brake { field: "/spec/updateStrategy", value: json!({"type": "OnDelete", "rollingUpdate": null}) })
    }

    fn carry(&self, work: &Move, _: &Record) -> Option<Step> {
        let (family, set) = (work.family, work.owner());
        if let Some(patch) = work.due() {
            return Some(lacks_import(work).map_or_else(|| work.patch_owner(patch), Step::Stop));
        }
        if is_unobserved(set) {
            return Some(Step::Wait("its controller to name the new revision"));
        }
        let named = Step::write(name_parent(work, staying(family, set)));
        if named.is_some() || work.is_overtaken {
            return named;
        }
        Step::write(relabel(staying(family, set), REVISION, &set["status"]["updateRevision"]))
            .or(seems_outdated(family, set).then_some(Step::Wait("its controller to count the pods as up to date")))
    }
}
