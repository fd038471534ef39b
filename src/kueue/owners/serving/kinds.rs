//! The owners that Kueue cannot suspend, and queues as groups of pods, read as its `jobs/statefulset` and
//! `jobs/leaderworkerset` integrations read them.

use serde::Deserialize;
use serde_json::Value;

use crate::handover::kinds::{
    self as makers, LEADER_TEMPLATE, LeaderWorkerSet, Maker, SET_NAME, StatefulSet, TEMPLATE, WORKER_TEMPLATE,
};
use crate::handover::marks::Marks;
use crate::handover::record::has_record;
use crate::k8s::loose::Loose;
use crate::k8s::object::{Labels, OwnerRef};
use crate::k8s::owner::Link;
use crate::k8s::selector::{Operator, Selector};
use crate::kueue::install::behaviour::{Behaviour, Behaviours};
use crate::kueue::keys;
use crate::kueue::protocol::writes::workload_name;
use crate::verdict::unit::MAIN;

pub const ALL: &[&dyn Serving] = &[&StatefulSet, &LeaderWorkerSet];

const SERVING: (&str, &str) = (keys::GROUP_SERVING, "true");
const INDEXED: (&str, &str) = (keys::INDEX_LABEL, keys::ORDINALS[1]);
const WORKER_INDEX: &str = keys::ORDINALS[0];

/// One pod set of each of an owner's groups.
pub struct Role {
    pub name: &'static str,
    pub count: u32,
    /// The JSON pointer of its template.
    pub template: &'static str,
    /// The label that numbers its pods, and the number of the first.
    pub index: Option<(&'static str, u32)>,
}

pub trait Serving: Maker {
    /// What `--whole` calls it.
    fn word(&self) -> String {
        self.resource().kind.to_lowercase()
    }

    /// Its name in Kueue's configuration.
    fn integration(&self) -> &'static str;

    /// Kueue's webhook that guards the queue's name on it.
    fn webhook(&self) -> String {
        format!("v{}.kb.io", self.word())
    }

    /// The kind through which it runs its pods, if that gets the queue's name too.
    fn made_of(&self) -> Option<&'static dyn Serving> {
        None
    }

    /// What has to be known of Kueue's release for the answers below to hold.
    fn depends_on(&self) -> &'static [Behaviour];

    /// How many groups it runs.
    fn groups(&self, owner: &Value) -> u32;

    fn roles(&self, owner: &Value) -> Vec<Role>;

    /// The group and the role of the pod that has this name and these owners.
    fn seat(&self, owner: &Value, pod: &str, chain: &[Link]) -> Option<(u32, &'static str)>;

    /// Finds the pods of one group.
    fn selector(&self, owner: &Value, group: u32) -> Selector;

    /// The name of a group, which is also that of its Workload.
    fn group_name(&self, owner: &Value, group: u32, behaviours: Behaviours) -> String;

    /// What each member has, besides its group's name and size and its role.
    fn annotations(&self) -> &'static [(&'static str, &'static str)];

    /// Adds what Kueue's webhook writes into the templates of an owner with these `labels`. It does so at every update, so
    /// anything that were missing would start a rollout then.
    fn mark_templates(&self, marks: &mut Marks, owner: &Value, labels: &Labels, behaviours: Behaviours);

    /// Whether Kueue's webhook lets its number of replicas change while it runs.
    fn scales(&self) -> bool;
}

fn replicas(owner: &Value) -> u32 {
    owner["spec"]["replicas"].count().unwrap_or(1)
}

impl Serving for StatefulSet {
    fn integration(&self) -> &'static str {
        "statefulset"
    }

    fn depends_on(&self) -> &'static [Behaviour] {
        &[Behaviour::GroupsStatefulPods, Behaviour::IndexesStatefulPods, Behaviour::NamesStatefulSetByUid]
    }

    fn groups(&self, _: &Value) -> u32 {
        1
    }

    fn roles(&self, set: &Value) -> Vec<Role> {
        vec![Role { name: MAIN, count: replicas(set), template: TEMPLATE, index: Some((INDEXED.1, 0)) }]
    }

    fn seat(&self, _: &Value, _: &str, chain: &[Link]) -> Option<(u32, &'static str)> {
        (chain.len() == 1).then_some((0, MAIN))
    }

    fn selector(&self, set: &Value, _: u32) -> Selector {
        Selector::deserialize(&set["spec"]["selector"]).unwrap_or_default()
    }

    fn group_name(&self, set: &Value, _: u32, behaviours: Behaviours) -> String {
        let uid =
            if behaviours.has(Behaviour::NamesStatefulSetByUid).surely() { set["metadata"]["uid"].text() } else { "" };
        workload_name("StatefulSet", "apps", set["metadata"]["name"].text(), uid)
    }

    fn annotations(&self) -> &'static [(&'static str, &'static str)] {
        &[SERVING, INDEXED, (keys::FAST_ADMISSION, "true")]
    }

    fn mark_templates(&self, marks: &mut Marks, set: &Value, labels: &Labels, behaviours: Behaviours) {
        marks.annotate(TEMPLATE, keys::PARENT, self.integration());
        if !behaviours.has(Behaviour::IndexesStatefulPods).surely() {
            marks.annotate(TEMPLATE, INDEXED.0, INDEXED.1);
        }
        if behaviours.has(Behaviour::GroupsStatefulPods).surely() {
            return;
        }
        let grouped =
            [(keys::MANAGED.into(), "true".into()), (keys::GROUP_NAME.into(), self.group_name(set, 0, behaviours))];
        marks.label(TEMPLATE, labels);
        marks.label(TEMPLATE, &grouped.into());
        marks.annotate(TEMPLATE, keys::GROUP_TOTAL, &replicas(set).to_string());
        // The role is ours to add: these releases would hash each new pod, and it has to join the set that later ones name.
        for (key, value) in self.annotations().iter().chain(&[(keys::ROLE_HASH, MAIN)]) {
            marks.annotate(TEMPLATE, key, value);
        }
    }

    fn scales(&self) -> bool {
        false
    }
}

fn has_leader_template(set: &Value) -> bool {
    set.pointer(LEADER_TEMPLATE).is_some()
}

impl Serving for LeaderWorkerSet {
    fn integration(&self) -> &'static str {
        "leaderworkerset.x-k8s.io/leaderworkerset"
    }

    fn made_of(&self) -> Option<&'static dyn Serving> {
        Some(&StatefulSet)
    }

    fn depends_on(&self) -> &'static [Behaviour] {
        &[Behaviour::OffsetsWorkers, Behaviour::LabelsWorkerTemplates]
    }

    fn groups(&self, set: &Value) -> u32 {
        replicas(set)
    }

    fn roles(&self, set: &Value) -> Vec<Role> {
        let size = set["spec"]["leaderWorkerTemplate"]["size"].count().unwrap_or(1);
        if !has_leader_template(set) {
            return vec![Role { name: MAIN, count: size, template: WORKER_TEMPLATE, index: Some((WORKER_INDEX, 0)) }];
        }
        vec![
            Role { name: "leader", count: 1, template: LEADER_TEMPLATE, index: None },
            Role {
                name: "worker",
                count: size.saturating_sub(1),
                template: WORKER_TEMPLATE,
                index: Some((WORKER_INDEX, 1)),
            },
        ]
    }

    /// A leader's name ends in the number of its group, and it owns the StatefulSet of its workers.
    fn seat(&self, set: &Value, pod: &str, chain: &[Link]) -> Option<(u32, &'static str)> {
        let (leader, role) = match chain {
            [_, _] => (pod, "leader"),
            [_, leader, _, _] => (leader.reference.name.as_str(), "worker"),
            _ => return None,
        };
        Some((leader.rsplit_once('-')?.1.parse().ok()?, if has_leader_template(set) { role } else { MAIN }))
    }

    fn selector(&self, set: &Value, group: u32) -> Selector {
        Selector::default().and(SET_NAME, Operator::In, &[set["metadata"]["name"].text()]).and(
            "leaderworkerset.sigs.k8s.io/group-index",
            Operator::In,
            &[&group.to_string()],
        )
    }

    fn group_name(&self, set: &Value, group: u32, _: Behaviours) -> String {
        let name = format!("{}-{group}", set["metadata"]["name"].text());
        workload_name("LeaderWorkerSet", "leaderworkerset.x-k8s.io", &name, set["metadata"]["uid"].text())
    }

    fn annotations(&self) -> &'static [(&'static str, &'static str)] {
        &[SERVING]
    }

    fn mark_templates(&self, marks: &mut Marks, set: &Value, labels: &Labels, behaviours: Behaviours) {
        let mut labels = labels.clone();
        labels.retain(|key, _| key != keys::QUEUE || behaviours.has(Behaviour::LabelsWorkerTemplates).surely());
        for Role { template, .. } in self.roles(set) {
            marks.label(template, &labels);
            marks.annotate(template, keys::PARENT, self.integration());
            marks.annotate(template, SERVING.0, SERVING.1);
        }
        let of_workers = &set["spec"]["leaderWorkerTemplate"]["workerTemplate"]["metadata"]["annotations"];
        let is_offset = has_leader_template(set) && of_workers[keys::POD_SET_GROUP].is_null();
        if is_offset && behaviours.has(Behaviour::OffsetsWorkers).surely() {
            marks.annotate(WORKER_TEMPLATE, "kueue.x-k8s.io/pod-index-offset", "1");
        }
    }

    fn scales(&self) -> bool {
        true
    }
}

pub fn of(owner: &OwnerRef) -> Option<&'static dyn Serving> {
    ALL.iter().copied().find(|kind| owner.is_exactly(&kind.resource()))
}

/// The top of a pod's owners, if it is of one of these kinds and nothing owns it.
pub fn on_top<'a>(chain: &[Link<'a>]) -> Option<(&'static dyn Serving, Link<'a>)> {
    let (_, top) = makers::on_top(chain)?;
    Some((of(top.reference)?, top))
}

/// Whether an import has put the owner itself into a queue.
pub fn is_adopted(link: &Link) -> bool {
    let is_ours =
        link.object.is_some_and(|owner| has_record(&owner.metadata) && keys::queue(&owner.metadata).is_some());
    is_ours && of(link.reference).is_some()
}
