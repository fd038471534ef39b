//! What binds running pods to Volcano while they go into Kueue. Volcano fills this in, and Kueue knows no more of it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::k8s::object::Meta;
use crate::verdict::listed::TieRef;
use crate::verdict::marks::{VOLCANO_GROUP, VOLCANO_SHIELD};
use crate::verdict::problem::Problem;

/// The queue of a pod's PodGroup, as a mapping asks for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupQueue<'a> {
    /// The pod names no PodGroup.
    None,
    /// It names one that was not seen.
    Unknown,
    Named(&'a str),
}

/// The PodGroup that a pod names.
pub fn group_name(pod: &Meta) -> Option<&str> {
    pod.annotation(VOLCANO_GROUP).filter(|name| !name.is_empty())
}

impl<'a> GroupQueue<'a> {
    /// `queue_of` looks up a PodGroup of the pod's namespace by its name.
    pub fn of(pod: &Meta, queue_of: impl FnOnce(&str) -> Option<&'a str>) -> Self {
        group_name(pod).map_or(Self::None, |name| queue_of(name).map_or(Self::Unknown, Self::Named))
    }

    pub fn name(self) -> Option<&'a str> {
        if let Self::Named(name) = self { Some(name) } else { None }
    }
}

/// Whether preempt and reclaim pass the pod over. The annotation outranks the label (`GetPodPreemptable`).
pub fn is_shielded(pod: &Meta) -> bool {
    let value = pod.annotation(VOLCANO_SHIELD).or(pod.label(VOLCANO_SHIELD));
    value.is_some_and(|value| ["false", "False", "FALSE", "f", "F", "0"].contains(&value))
}

/// What holds for all pods of one Volcano queue.
#[derive(Debug)]
pub struct Terms {
    pub queue: String,
    /// What still ties them to Volcano once they are in Kueue.
    pub remark: Arc<Problem>,
    /// How Volcano could evict one that has no shield.
    pub unless_shielded: Option<Arc<Problem>>,
    /// How it could evict any.
    pub even_if_shielded: Option<Arc<Problem>>,
}

/// One PodGroup.
#[derive(Debug)]
pub struct Tie {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// How many of its pods have to run together. An old snapshot does not say.
    pub min_members: Option<u32>,
    pub terms: Arc<Terms>,
}

#[derive(Debug, Default)]
pub struct Ties {
    /// Whether Volcano's API is there at all.
    pub is_installed: bool,
    /// Whether the scheduler's configuration was read. Without that, no way to evict is known.
    pub knows_actions: bool,
    groups: Vec<Tie>,
    /// The position of each, by its namespace and then its name.
    positions: HashMap<String, HashMap<String, usize>>,
}

impl Ties {
    pub fn new(groups: Vec<Tie>, knows_actions: bool) -> Self {
        let mut positions = HashMap::<_, HashMap<_, _>>::new();
        for (at, tie) in groups.iter().enumerate() {
            positions.entry(tie.namespace.clone()).or_default().insert(tie.name.clone(), at);
        }
        Self { is_installed: true, knows_actions, groups, positions }
    }

    fn position(&self, namespace: &str, name: &str) -> Option<usize> {
        self.positions.get(namespace)?.get(name).copied()
    }

    /// What to keep with the pod, if its PodGroup was seen.
    pub fn reference(&self, pod: &Meta) -> Option<TieRef> {
        TieRef::new(self.position(&pod.namespace, group_name(pod)?)?, is_shielded(pod))
    }

    pub fn get(&self, reference: Option<TieRef>) -> Option<&Tie> {
        self.groups.get(reference?.position())
    }

    pub fn group_queue(&self, pod: &Meta) -> GroupQueue<'_> {
        GroupQueue::of(pod, |name| Some(&*self.groups[self.position(&pod.namespace, name)?].terms.queue))
    }
}
