//! A topology assignment in each API version. v1beta1 lists the domains, and v1beta2 packs them into slices, level by level.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::kueue::api::Version;
use crate::verdict::layout::{Assignment, Domain};

/// The most domains that the Workload's schema takes in one slice.
const SLICE: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Written {
    levels: Vec<String>,
    domains: Vec<Listed>,
    slices: Vec<Slice>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    values: Domain,
    count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Slice {
    domain_count: usize,
    values_per_level: Vec<Column<String, Roots>>,
    pod_counts: Column<u32, Vec<u32>>,
}

/// One value for all domains of a slice, or one for each.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Column<One: Default, Each: Default> {
    universal: Option<One>,
    individual: Each,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Roots {
    prefix: String,
    suffix: String,
    roots: Vec<String>,
}

impl Slice {
    fn domain(&self, at: usize) -> Option<(Domain, u32)> {
        let value = |Column { universal, individual }: &Column<String, Roots>| {
            let Roots { prefix, suffix, roots } = individual;
            universal.clone().or_else(|| Some(format!("{prefix}{}{suffix}", roots.get(at)?)))
        };
        let count = self.pod_counts.universal.or(self.pod_counts.individual.get(at).copied())?;
        Some((self.values_per_level.iter().map(value).collect::<Option<_>>()?, count))
    }
}

impl Written {
    pub fn read(&self) -> Assignment {
        let mut domains = Vec::from_iter(self.domains.iter().map(|listed| (listed.values.clone(), listed.count)));
        for slice in &self.slices {
            domains.extend((0..slice.domain_count.min(SLICE)).map_while(|at| slice.domain(at)));
        }
        Assignment { levels: self.levels.clone(), domains }
    }
}

/// How many leading items all these sequences share.
fn shared<T: PartialEq>(mut sequences: impl Iterator<Item = impl Iterator<Item = T>>) -> usize {
    let first = Vec::from_iter(sequences.next().into_iter().flatten());
    sequences
        .map(|other| other.zip(&first).take_while(|(own, theirs)| own == *theirs).count())
        .min()
        .unwrap_or(first.len())
}

/// Leaves out what all values start and end with, so that thousands of hosts fit into one object. They come from a
/// cluster, where label values are ASCII.
fn column(values: &[&str]) -> Value {
    let first = values[0];
    if values.iter().all(|value| *value == first) {
        return json!({"universal": first});
    }
    let tail = shared(values.iter().map(|value| value.bytes().rev()));
    let head = shared(values.iter().map(|value| value[..value.len() - tail].bytes()));
    let roots = Vec::from_iter(values.iter().map(|value| &value[head..value.len() - tail]));
    let mut individual = json!({"roots": roots});
    for (field, part) in [("prefix", &first[..head]), ("suffix", &first[first.len() - tail..])] {
        if !part.is_empty() {
            individual[field] = part.into();
        }
    }
    json!({"individual": individual})
}

fn slice(levels: usize, domains: &[(Domain, u32)]) -> Value {
    let at_level = |level: usize| column(&Vec::from_iter(domains.iter().map(|(values, _)| values[level].as_str())));
    let counts = Vec::from_iter(domains.iter().map(|&(_, count)| count));
    let pod_counts = match counts.iter().all(|&count| count == counts[0]) {
        true => json!({"universal": counts[0]}),
        false => json!({"individual": counts}),
    };
    json!({"domainCount": domains.len(), "valuesPerLevel": Value::from_iter((0..levels).map(at_level)), "podCounts": pod_counts})
}

pub fn write(Assignment { levels, domains }: &Assignment, version: Version) -> Value {
    let listed = domains.iter().map(|(values, count)| json!({"values": values, "count": count}));
    let slices = domains.chunks(SLICE).map(|some| slice(levels.len(), some));
    match version {
        Version::V1beta1 => json!({"levels": levels, "domains": Value::from_iter(listed)}),
        Version::V1beta2 => json!({"levels": levels, "slices": Value::from_iter(slices)}),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_is_written_reads_back(domains in vec((vec("[ab-]{0,4}", 2), 1..3u32), 1..5)) {
            let assignment = Assignment { levels: vec!["block".into(), "rack".into()], domains };
            for version in Version::NEWEST_FIRST {
                let written: Written = serde_json::from_value(write(&assignment, version)).unwrap();
                prop_assert_eq!(&written.read(), &assignment);
            }
        }
    }
}
