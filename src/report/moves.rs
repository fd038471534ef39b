//! What a move or a repair does, summed by the queues that work leaves and enters, and by the reason.

use serde::Serialize;

use super::table::{cell, first_of};
use crate::text::count;

pub const HEADER: [&str; 4] = ["WHAT", "FROM", "TO", "WHY"];

#[derive(Debug, Default, Serialize)]
pub struct Leg {
    /// The LocalQueue that the pods leave. `None` if they stay in theirs.
    pub from: Option<String>,
    /// `None` for Workloads that are only removed.
    pub to: Option<String>,
    pub why: Option<String>,
    /// Each as `namespace/name`.
    pub pods: Vec<String>,
    pub workloads: Vec<String>,
}

/// The rows under `HEADER`, and a last one for those past the `most`.
pub fn table(legs: &[Leg], most: usize) -> Vec<Vec<String>> {
    let cells = |Leg { from, to, why, pods, workloads }: &Leg| {
        let (what, to) = match to {
            Some(to) => (count(pods.len(), "pod"), to.as_str()),
            None => (count(workloads.len(), "Workload"), "(removed)"),
        };
        let from = from.as_deref().or((!pods.is_empty()).then_some(to));
        [&what, from.unwrap_or_default(), to, why.as_deref().unwrap_or_default()].map(cell).to_vec()
    };
    first_of(legs.iter().map(cells), most)
}
