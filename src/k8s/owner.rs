//! The objects that control pods, followed to the top.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer};

use super::blueprint::{Blueprint, Life, Replicas};
use super::object::{Bare, Labels, Meta, OwnerRef, nullable};
use super::pod::PodSpec;
use super::resource::group_of;
use super::selector::{Operator, Selector};

/// Kueue stops following owners at about this depth, and it ends a cycle.
const DEEPEST: usize = 10;

/// A ReplicationController's selector is a flat map of labels.
fn flat_or_structured<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Selector, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a label selector")]
    enum Written {
        Flat(Labels),
        Structured(Option<Selector>),
    }
    Ok(match Written::deserialize(deserializer)? {
        Written::Flat(labels) => {
            labels.iter().fold(Selector::default(), |all, (key, value)| all.and(key, Operator::In, &[value]))
        }
        Written::Structured(selector) => selector.unwrap_or_default(),
    })
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerSpec {
    #[serde(deserialize_with = "flat_or_structured")]
    pub selector: Selector,
    pub template: Template,
    pub update_strategy: UpdateStrategy,
    /// A Deployment's.
    pub strategy: serde_json::Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub metadata: Meta,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct UpdateStrategy {
    #[serde(rename = "type")]
    pub kind: String,
}

/// What is read of any owner. Of a custom resource that is only its metadata, since its spec may hold anything.
#[derive(Debug, Deserialize)]
pub struct Owner {
    pub metadata: Meta,
    #[serde(default, deserialize_with = "nullable")]
    pub spec: OwnerSpec,
    /// Present for a kind that can be imported whole.
    #[serde(skip)]
    pub blueprint: Option<Box<Blueprint>>,
    /// All of it, kept only for one that may be handed over or taken back.
    #[serde(skip)]
    pub raw: Option<Box<str>>,
}

/// Whether the kind is one of Kubernetes' own, whose spec has a known shape.
pub fn is_built_in(api_version: &str) -> bool {
    matches!(group_of(api_version), "" | "apps" | "batch")
}

impl Owner {
    pub fn parse(api_version: &str, raw: &str, blueprint: Option<Blueprint>) -> serde_json::Result<Self> {
        let mut owner: Self = if is_built_in(api_version) {
            serde_json::from_str(raw)?
        } else {
            let Bare { metadata } = serde_json::from_str(raw)?;
            Self { metadata, spec: OwnerSpec::default(), blueprint: None, raw: None }
        };
        owner.blueprint = blueprint.map(Box::new);
        owner.metadata.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        Ok(owner)
    }

    /// Such an owner disowns a pod that loses the label, and makes another.
    pub fn selects_by(&self, key: &str) -> bool {
        self.spec.selector.0.iter().any(|requirement| requirement.key == key)
    }

    /// Whether it runs, and its next pods would be born with that scheduling gate.
    pub fn gates_pods(&self, gate: &str) -> bool {
        let Some(blueprint) = self.blueprint.as_ref().filter(|it| it.life == Life::Running) else { return false };
        blueprint
            .sets
            .iter()
            .flat_map(|set| set.template.spec::<PodSpec>().scheduling_gates)
            .any(|own| own.name == gate)
    }

    pub fn whole(&self) -> Option<serde_json::Value> {
        serde_json::from_str(self.raw.as_ref()?).ok()
    }
}

/// One step up from a pod. The object is absent if it could not be read.
#[derive(Clone, Copy, Debug)]
pub struct Link<'a> {
    pub reference: &'a OwnerRef,
    pub object: Option<&'a Owner>,
}

impl<'a> Link<'a> {
    pub fn blueprint(&self) -> Option<&'a Blueprint> {
        self.object?.blueprint.as_deref()
    }

    /// Which of this owner's sets a pod with this name and role is in. `chain` are all the pod's owners.
    pub fn set_of(&self, pod: &str, role: Option<&str>, chain: &[Link]) -> Option<&'a Replicas> {
        self.blueprint()?.set_of(pod, role, &Vec::from_iter(chain.iter().map(|link| link.reference)))
    }
}

#[derive(Debug, Default)]
pub struct Owners {
    /// By namespace. `None` records that an owner was looked for in vain.
    pub known: BTreeMap<String, BTreeMap<OwnerRef, Option<Owner>>>,
    /// Those that are on hold, by namespace and reference. They need not have a pod.
    pub held: BTreeSet<(String, OwnerRef)>,
    /// The same for those that name a queue, and are suspended.
    pub suspended: BTreeSet<(String, OwnerRef)>,
    pub not_checked: BTreeSet<String>,
}

impl Owners {
    /// All that could be read.
    pub fn iter(&self) -> impl Iterator<Item = (&OwnerRef, &Owner)> {
        self.known.values().flatten().filter_map(|(reference, owner)| Some((reference, owner.as_ref()?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Owner> {
        self.known.values_mut().flat_map(BTreeMap::values_mut).flatten()
    }

    /// From a pod's controller up to its top owner.
    pub fn chain<'a>(&'a self, namespace: &str, first: &'a OwnerRef) -> Vec<Link<'a>> {
        let known = self.known.get(namespace);
        let link = |reference| Link { reference, object: known.and_then(|known| known.get(reference)?.as_ref()) };
        let parent = |child: &Link<'a>| child.object?.metadata.controller().map(link);
        std::iter::successors(Some(link(first)), parent).take(DEEPEST).collect()
    }
}
