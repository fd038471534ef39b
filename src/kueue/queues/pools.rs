//! Sorts the nodes into pools, each of which a drafted flavor stands for.
//!
//! Kueue gives a pod a flavor in each resource group that it asks anything of, and then confines it to that flavor's
//! nodes. So accelerators get a group of their own, with a flavor for each model, and all else comes from one flavor
//! that confines nothing. Work that asks for no accelerator can then never be sent to their nodes.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Taint, Toleration};

use crate::k8s::floor::Floor;
use crate::k8s::names::slug;
use crate::k8s::node::{MODEL_LABELS, Node, Nodes, is_accelerator, looks_like_a_model};
use crate::k8s::object::Labels;
use crate::kueue::Kueue;
use crate::kueue::api::{Flavor, FlavorSpec};
use crate::scheduler::draft::Work;

/// The most flavors that every Kueue release takes in one resource group.
const MOST_FLAVORS: usize = 16;
/// The most nodeLabels and nodeTaints that a flavor may have.
const MOST_MARKS: usize = 8;
/// The position of the pool that has every node.
pub const GENERAL: usize = 0;

/// The label that tells the accelerators of these nodes apart, and how many values it has.
pub fn model_label<'a>(nodes: &[&'a Node]) -> Option<(&'a str, usize)> {
    let all_keys: BTreeSet<&str> = nodes.iter().flat_map(|node| node.labels.keys().map(String::as_str)).collect();
    let models = |key: &str| nodes.iter().filter_map(|node| node.labels.get(key)).collect::<BTreeSet<_>>().len();
    let keys = MODEL_LABELS.into_iter().chain(all_keys.into_iter().filter(looks_like_a_model));
    keys.map(|key| (key, models(key))).find(|(_, models)| (1..MOST_FLAVORS).contains(models))
}

pub struct Pool<'a> {
    /// That of its flavor, which may exist already.
    pub name: String,
    pub spec: FlavorSpec,
    pub nodes: BTreeMap<&'a String, &'a Node>,
    pub comment: String,
}

impl<'a> Pool<'a> {
    fn new(stem: &str, comment: String, nodes: BTreeMap<&'a String, &'a Node>) -> Self {
        Self { name: stem.into(), spec: FlavorSpec::default(), nodes, comment }
    }

    /// The value that all its nodes have for a label, or that all lack it. `None` if they differ.
    fn common(&self, key: &str) -> Option<Option<&'a String>> {
        let mut values = self.nodes.values().map(|node| node.labels.get(key));
        let first = values.next()?;
        values.all(|value| value == first).then_some(first)
    }

    /// Kueue knows of no taint but those of the flavor, and passes the flavor over for a pod that does not tolerate them.
    fn take_taints(&mut self, all: &Nodes) {
        let is_on = |node: &Node, taint: &Taint| {
            node.lasting_taints()
                .any(|own| (&own.key, &own.value, &own.effect) == (&taint.key, &taint.value, &taint.effect))
        };
        let of_first = self.nodes.values().take(1).flat_map(|node| node.lasting_taints());
        for taint in of_first.filter(|taint| self.nodes.values().all(|node| is_on(node, taint))).take(MOST_MARKS) {
            self.spec.node_taints.push(Taint { time_added: None, ..taint.clone() });
            // The API server may add this toleration to each pod (ExtendedResourceToleration), but Kueue judges a Job by its
            // template. Where every such device is behind the taint, a pod that asks for one is meant to pass.
            let mut holders = all.values().filter(|node| node.holds(&taint.key) != Some(0));
            if is_accelerator(&taint.key) && holders.all(|node| node.lasting_taints().any(|own| own.key == taint.key)) {
                let (key, effect) = (Some(taint.key.clone()), Some(taint.effect.clone()));
                self.spec.tolerations.push(Toleration {
                    key,
                    effect,
                    operator: Some("Exists".into()),
                    ..Toleration::default()
                });
            }
        }
    }

    fn is_served_by(&self, flavor: &Flavor) -> bool {
        let FlavorSpec { node_labels, node_taints, tolerations, .. } = &flavor.spec;
        *node_labels == self.spec.node_labels
            && node_taints.iter().all(|taint| self.spec.node_taints.contains(taint))
            && (tolerations.is_empty() || !node_labels.is_empty())
            && !flavor.metadata.terminating()
    }
}

/// The general pool, and then one for each model.
pub struct Pools<'a>(pub Vec<Pool<'a>>);

impl<'a> Pools<'a> {
    pub fn of(kueue: &'a Kueue, work: &[Work]) -> Self {
        let accelerated = work.iter().filter(|work| work.asks().any(|line| is_accelerator(&line.resource)));
        let accelerated: Vec<&Work> = accelerated.collect();
        let in_use: BTreeSet<&str> =
            accelerated.iter().map(|work| &*work.seen.pod.node).filter(|node| !node.is_empty()).collect();
        let special =
            kueue.nodes.iter().filter(|(name, node)| node.has_accelerators() || in_use.contains(name.as_str()));
        let special: BTreeMap<&String, &Node> = special.collect();
        // With any node unknown, its flavor would be a guess.
        let is_known = in_use.iter().all(|&name| kueue.nodes.contains_key(name));
        let label = model_label(&Vec::from_iter(special.values().copied())).filter(|_| is_known);
        let comment = match label {
            None if !accelerated.is_empty() => {
                "Not decided: no node label tells the hardware apart, or some nodes are unknown, so one flavor serves all."
            }
            _ => "All but accelerators. It has no nodeLabels, so it confines no pod.",
        };
        let mut pools = Self(vec![Pool::new("general", comment.into(), kueue.nodes.iter().collect())]);
        if let Some((key, _)) = label {
            pools.add_models(key, &special, &kueue.nodes);
            pools.add_selected_labels(accelerated.iter().flat_map(|work| work.shape.selected_keys()).collect());
        }
        pools.name_flavors(&kueue.queues.flavors);
        pools
    }

    fn add_models(&mut self, key: &str, special: &BTreeMap<&'a String, &'a Node>, all: &'a Nodes) {
        for model in special.values().filter_map(|node| node.labels.get(key)).collect::<BTreeSet<_>>() {
            let labels = Labels::from([(key.into(), model.clone())]);
            let nodes: BTreeMap<_, _> = all.iter().filter(|(_, node)| node.carries(&labels)).collect();
            let stem = Some(slug(model)).filter(|stem| !stem.is_empty()).unwrap_or("accelerator".into());
            let mut pool =
                Pool::new(&stem, "One model of accelerator, with the taints that all its nodes have.".into(), nodes);
            pool.spec.node_labels = labels;
            pool.take_taints(all);
            self.0.push(pool);
        }
        let mut rest = special.clone();
        rest.retain(|_, node| !node.labels.contains_key(key));
        if !rest.is_empty() {
            let comment =
                format!("Not decided: accelerators on nodes without the label {key}. Label them, and draft again.");
            self.0.push(Pool::new("unlabelled", comment, rest));
        }
    }

    /// Kueue heeds only those of a pod's selectors that are about a flavor's own labels. Without these, it would send a
    /// pod that asks for one pool by another name to the next, where no node matches.
    fn add_selected_labels(&mut self, keys: BTreeSet<&String>) {
        for key in keys.into_iter().filter(|key| *key != "kubernetes.io/hostname") {
            let models = self.0.iter_mut().filter(|pool| !pool.spec.node_labels.is_empty());
            let values: Option<Vec<_>> = models.map(|pool| Some((pool.common(key)?, pool))).collect();
            let Some(values) = values.filter(|values| values.iter().any(|(value, _)| *value != values[0].0)) else {
                continue;
            };
            for (value, pool) in values.into_iter().filter(|(_, pool)| pool.spec.node_labels.len() < MOST_MARKS) {
                pool.spec.node_labels.extend(value.map(|value| (key.clone(), value.clone())));
            }
        }
    }

    /// Each takes an existing flavor that serves, or else a name that no other flavor has.
    fn name_flavors(&mut self, existing: &BTreeMap<String, Flavor>) {
        let mut taken = BTreeSet::new();
        for pool in &mut self.0 {
            let serving = existing.iter().find(|(name, flavor)| !taken.contains(*name) && pool.is_served_by(flavor));
            pool.name = match serving {
                Some((name, _)) => name.clone(),
                None => unused(&pool.name, |name| existing.contains_key(name) || taken.contains(name)),
            };
            taken.insert(pool.name.clone());
        }
    }

    /// The pool that the work takes a resource from. That is where it runs, unless so many `extra` pods would find no
    /// room there, and would in another.
    pub fn serving(&self, work: Work, resource: &str, extra: i64, floor: &Floor) -> usize {
        if !is_accelerator(resource) {
            return GENERAL;
        }
        let room = |at: &usize| {
            let Pool { nodes, spec, .. } = &self.0[*at];
            let suited = nodes.iter().filter(|(_, node)| node.is_open() && work.shape.suits(node, &spec.tolerations));
            let room = suited.map(|(name, node)| work.shape.times_in(|r| floor.free(name, node, r)).unwrap_or(0));
            room.reduce(i64::saturating_add)
        };
        let (node, models) = (work.seen.pod.node.to_string(), GENERAL + 1..self.0.len());
        let own = models.clone().find(|&at| self.0[at].nodes.contains_key(&node));
        let has_room = |at: &usize| extra == 0 || room(at) >= Some(extra);
        let roomiest = || models.clone().rev().max_by_key(room);
        own.filter(has_room).or_else(|| roomiest().filter(has_room)).or(own).or_else(roomiest).unwrap_or(GENERAL)
    }
}

/// The stem, or the stem with a number.
pub fn unused(stem: &str, is_taken: impl Fn(&String) -> bool) -> String {
    let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|n| format!("{stem}-{n}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}
