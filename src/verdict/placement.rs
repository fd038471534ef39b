//! Where one pod goes, and what it costs there.

use std::collections::BTreeMap;

use super::layout::Spot;
use crate::k8s::quantity::{Amounts, spell};

/// One resource that one pod is charged. The flavor is empty where the scheduler has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub resource: String,
    pub flavor: String,
    pub amount: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum PriorityClass {
    #[default]
    None,
    Pod(String),
    Workload(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Priority {
    pub value: i32,
    pub class: PriorityClass,
}

/// Where a pod goes and what it costs there, as far as that could be worked out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// The queue that the mapping named.
    pub queue: String,
    /// The queue that holds the quota.
    pub cluster_queue: Option<String>,
    pub priority: Option<Priority>,
    /// Sorted by resource.
    pub lines: Vec<Line>,
    pub spot: Option<Box<Spot>>,
}

/// The spots of those that have one.
pub fn spots<'a>(placements: &[&'a Placement]) -> impl Iterator<Item = &'a Spot> {
    placements.iter().filter_map(|placement| placement.spot.as_deref())
}

pub fn flavors(lines: &[Line]) -> BTreeMap<&str, &str> {
    lines
        .iter()
        .filter(|line| !line.flavor.is_empty())
        .map(|line| (line.resource.as_str(), line.flavor.as_str()))
        .collect()
}

/// The usage of `pods` such pods, spelt as quantities.
pub fn usage(lines: &[Line], pods: u32) -> BTreeMap<&str, String> {
    lines
        .iter()
        .map(|line| (line.resource.as_str(), spell(&line.resource, line.amount.saturating_mul(pods.into()))))
        .collect()
}

pub fn flavorless(amounts: Amounts) -> Vec<Line> {
    amounts.into_iter().map(|(resource, amount)| Line { resource, flavor: String::new(), amount }).collect()
}
