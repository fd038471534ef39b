//! What a run counts against each node, or other domain of a topology, as a table beside that of the quota.

use std::collections::BTreeMap;

use super::Report;
use super::table::{cell, first_of, readable_all};
use crate::k8s::quantity::{Amounts, add_to};
use crate::verdict::row::Outcome;

pub const HEADER: [&str; 4] = ["FLAVOR", "DOMAIN", "PODS", "ADDING"];

/// The rows under `HEADER`, and a last one for those past the `most`.
pub fn table(report: &Report, most: usize) -> Vec<Vec<String>> {
    let mut sums = BTreeMap::<_, (usize, Amounts)>::new();
    let added = report.rows.iter().filter(|row| matches!(row.outcome(), Outcome::Importable | Outcome::Imported));
    for placement in added.filter_map(|row| row.placement.as_deref()) {
        let Some(spot) = &placement.spot else { continue };
        let (pods, total) = sums.entry((&spot.flavor, &spot.domain)).or_default();
        *pods += 1;
        for line in &placement.lines {
            add_to(total, line.resource.clone(), line.amount);
        }
    }
    let cells = |((flavor, domain), (pods, total)): ((&String, &Vec<String>), (usize, Amounts))| {
        [flavor, &domain.join("/"), &pods.to_string(), &readable_all(&total)].map(|text| cell(text)).to_vec()
    };
    first_of(sums.into_iter().map(cells), most)
}
