//! What a mapping leaves out, as a table and as JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::table::cell;
use crate::k8s::quantity::spell;
use crate::policy::left_out::LeftOut;

pub const HEADER: [&str; 4] = ["NAMESPACE", "PODS", "GPUS", "WHY"];

#[derive(Serialize)]
pub struct LeftOutLine<'a> {
    namespace: &'a str,
    why: String,
    pods: usize,
    requests: BTreeMap<&'a str, String>,
}

impl<'a> From<&'a LeftOut> for LeftOutLine<'a> {
    fn from(LeftOut { namespace, why, pods, requests }: &'a LeftOut) -> Self {
        let requests = requests.iter().map(|(resource, &amount)| (resource.as_str(), spell(resource, amount)));
        Self { namespace, why: why.wording(), pods: *pods, requests: requests.collect() }
    }
}

/// The rows under `HEADER`, those with GPUs first, and a last one for those past the `most`.
pub fn table(sums: &[LeftOut], most: usize) -> Vec<Vec<String>> {
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|sum| sum.gpus().is_empty());
    let cells = |sum: &&LeftOut| {
        [&sum.namespace, &sum.pods.to_string(), &sum.gpus(), &sum.why.wording()].map(|text| cell(text))
    };
    super::table::first_of(sums.iter().map(|sum| cells(sum).to_vec()), most)
}
