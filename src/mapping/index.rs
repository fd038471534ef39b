//! Narrows a long list of rules down to the few that a pod can match, so that time grows with rules plus pods.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::veil::veiled;
use super::{Match, Rule};
use crate::k8s::pod::Pod;
use crate::k8s::selector::Operator;

/// Up to this many rules are quicker to try in turn.
const FEW: usize = 16;

/// One thing that a rule can demand of a pod.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Trait<Text> {
    Any,
    Label(Text, Text),
    Annotation(Text, Text),
    PriorityClass(Text),
    OwnerKind(Text),
}

/// Each demand of the rule, as the traits of which a pod must have one.
fn demands(when: &Match) -> Vec<Vec<Trait<String>>> {
    let mut demands = Vec::new();
    // An empty value also matches a pod that lacks the key.
    for (key, value) in when.labels.iter().filter(|(_, value)| !value.is_empty()) {
        demands.push(vec![Trait::Label(key.clone(), value.clone())]);
    }
    for (key, value) in when.annotations.iter().filter(|(_, value)| !value.is_empty()) {
        let spellings = [value.clone()].into_iter().chain(veiled(value));
        demands.push(spellings.map(|value| Trait::Annotation(key.clone(), value)).collect());
    }
    for requirement in when.selector.0.iter().filter(|requirement| requirement.operator == Operator::In) {
        demands.push(
            requirement.values.iter().map(|value| Trait::Label(requirement.key.clone(), value.clone())).collect(),
        );
    }
    demands.extend(when.priority_class_name.clone().map(|name| vec![Trait::PriorityClass(name)]));
    demands.extend(when.owner_kind.clone().map(|kind| vec![Trait::OwnerKind(kind)]));
    demands
}

fn traits(pod: &Pod) -> impl Iterator<Item = Trait<&String>> {
    let meta = &pod.metadata;
    let labels = meta.labels.iter().map(|(key, value)| Trait::Label(key, value));
    let annotations = meta.annotations.iter().map(|(key, value)| Trait::Annotation(key, value));
    let owner = meta.controller().map(|owner| Trait::OwnerKind(&owner.kind));
    labels.chain(annotations).chain(owner).chain([Trait::PriorityClass(&pod.spec.priority_class_name), Trait::Any])
}

/// Files each rule under its namespaces and its rarest demand. Keys are hashes: a collision only costs one more try.
#[derive(Debug, Default)]
pub struct Index {
    hasher: RandomState,
    rules: HashMap<u64, Vec<usize>>,
}

impl Index {
    /// `None` for a short list.
    pub fn of(rules: &[Rule]) -> Option<Self> {
        if rules.len() <= FEW {
            return None;
        }
        let all: Vec<_> = rules.iter().map(|rule| demands(&rule.when)).collect();
        let mut shared_by = HashMap::<_, usize>::new();
        for demand in all.iter().flatten() {
            *shared_by.entry(demand).or_default() += 1;
        }

        let (mut index, any) = (Self::default(), vec![Trait::Any]);
        for (position, (rule, demands)) in rules.iter().zip(&all).enumerate() {
            let rarest = demands.iter().min_by_key(|demand| shared_by.get(demand)).unwrap_or(&any);
            let named = rule.when.namespaces.iter().map(Some);
            for namespace in named.chain(rule.when.namespaces.is_empty().then_some(None)) {
                for demanded in rarest {
                    index.rules.entry(index.hasher.hash_one((namespace, demanded))).or_default().push(position);
                }
            }
        }
        Some(index)
    }

    /// Lists of positions, each in order, that between them hold every rule that the pod can match.
    pub fn candidates(&self, pod: &Pod) -> impl Iterator<Item = &Vec<usize>> {
        let keys = traits(pod).flat_map(|has| {
            [Some(&pod.metadata.namespace), None].map(|namespace| self.hasher.hash_one((namespace, &has)))
        });
        keys.filter_map(|key| self.rules.get(&key))
    }
}
