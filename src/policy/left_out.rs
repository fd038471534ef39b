//! The running pods that a mapping leaves out. No verdict tells what they hold, and most get no verdict at all.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::k8s::node::is_accelerator;
use crate::k8s::object::OwnerRef;
use crate::k8s::pod::Pod;
use crate::k8s::quantity::{Amounts, add_to, amounts, spell};
use crate::k8s::selector::Selector;
use crate::mapping::{Mapping, Matched};
use crate::scheduler::Judge;
use crate::text::count;
use crate::verdict::listed::Listed;
use crate::verdict::problem::{Code, Problem};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    NamespaceNotNamed,
    LacksLabel(String),
    /// The rule with this number skips all that no other rule takes.
    SkippedWithTheRest(u32),
    /// The rule with this number picks them out to skip them, so they are not forgotten.
    SkippedOnPurpose(u32),
}

impl Why {
    pub fn wording(&self) -> String {
        match self {
            Self::NamespaceNotNamed => "no rule names the namespace".into(),
            Self::LacksLabel(key) => format!("they have no label {key}"),
            Self::SkippedWithTheRest(rule) => format!("only the closing rule {rule} matches them"),
            Self::SkippedOnPurpose(rule) => format!("rule {rule} skips them"),
        }
    }
}

/// The pods of one namespace that are left out for one reason.
#[derive(Debug)]
pub struct LeftOut {
    pub namespace: String,
    pub why: Why,
    pub pods: usize,
    pub requests: Amounts,
}

impl LeftOut {
    fn add(&mut self, pods: usize, requests: Amounts) {
        self.pods += pods;
        for (resource, amount) in requests {
            add_to(&mut self.requests, resource, amount);
        }
    }

    /// "8 nvidia.com/gpu", or nothing.
    pub fn gpus(&self) -> String {
        let held = self.requests.iter().filter(|&(resource, &amount)| is_accelerator(resource) && amount > 0);
        Vec::from_iter(held.map(|(resource, &amount)| format!("{} {resource}", spell(resource, amount)))).join(", ")
    }

    /// GPUs that no queue counts are promised twice, so leaving them out should be a choice.
    pub fn warning(&self) -> Option<Problem> {
        let gpus =
            Some(self.gpus()).filter(|gpus| !gpus.is_empty() && !matches!(self.why, Why::SkippedOnPurpose(_)))?;
        let (pods, namespace, why) = (count(self.pods, "pod"), &self.namespace, self.why.wording());
        let hint = match self.why {
            Why::LacksLabel(_) => "label them, or map them with a file of rules",
            _ => "give them a rule; if they are to stay out, one that matches them and says \"skip: true\"",
        };
        let message = format!("the mapping leaves out {pods} with {gpus} in namespace {namespace}: {why}");
        Some(Code::LeftOut.waivable(message, hint))
    }
}

type Family = (String, Why, Option<OwnerRef>);

/// Sums the pods as the workers come upon them. Those of one controller stay apart until it is known whether a queue
/// counts that controller, and one of them is kept to ask about.
pub struct Tally<'a> {
    mapping: &'a Mapping,
    /// `-l`. What the user has ruled out by hand is not the mapping's doing.
    selector: &'a Selector,
    families: Mutex<BTreeMap<Family, (Listed, LeftOut)>>,
}

impl<'a> Tally<'a> {
    pub fn new(mapping: &'a Mapping, selector: &'a Selector) -> Self {
        Self { mapping, selector, families: Mutex::default() }
    }

    fn why(&self, scheduler: &dyn Judge, pod: &Pod) -> Why {
        let lacked = self.mapping.label.as_ref().filter(|key| pod.metadata.label(key).is_none());
        match (self.mapping.first_match(pod, scheduler.group_queue(&pod.metadata)), lacked) {
            (Some(Matched { rule, queue: None, is_undecided: false, .. }), _) if !self.mapping.is_closing(rule) => {
                Why::SkippedOnPurpose(rule)
            }
            (_, Some(key)) => Why::LacksLabel(key.clone()),
            (Some(Matched { rule, queue: None, is_undecided: false, .. }), None) => Why::SkippedWithTheRest(rule),
            _ => Why::NamespaceNotNamed,
        }
    }

    /// Counts a pod that the mapping has not taken, if it runs and is one that a queue should count.
    pub fn add(&self, scheduler: &dyn Judge, pod: &Pod, raw: &str) -> serde_json::Result<()> {
        if pod.finished() || !self.selector.matches(&pod.metadata.labels) || super::skips(pod).next().is_some() {
            return Ok(());
        }
        let listed = scheduler.list(pod, raw)?;
        if !listed.armed && !listed.is_opted_out {
            let (namespace, why) = (pod.metadata.namespace.clone(), self.why(scheduler, pod));
            let (family, requests) =
                ((namespace.clone(), why.clone(), pod.metadata.controller().cloned()), scheduler.holdings(pod));
            let mut families = self.families.lock().unwrap_or_else(PoisonError::into_inner);
            let empty = || (listed, LeftOut { namespace, why, pods: 0, requests: Amounts::new() });
            families.entry(family).or_insert_with(empty).1.add(1, amounts(&requests));
        }
        Ok(())
    }

    /// One pod of each family, and the family's sums. They come sorted by namespace and reason.
    pub fn families(self) -> Vec<(Listed, LeftOut)> {
        self.families.into_inner().unwrap_or_else(PoisonError::into_inner).into_values().collect()
    }
}

/// One sum for each namespace and reason.
pub fn merged(families: impl Iterator<Item = LeftOut>) -> Vec<LeftOut> {
    let mut sums = Vec::<LeftOut>::new();
    for family in families {
        match sums.last_mut().filter(|last| last.namespace == family.namespace && last.why == family.why) {
            Some(sum) => sum.add(family.pods, family.requests),
            None => sums.push(family),
        }
    }
    sums
}
