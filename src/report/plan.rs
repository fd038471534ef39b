//! A saved plan, for the person who has to approve it. All of it comes from the entries that an import would go by.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::table::{Pen, cell, first_of, readable_all};
use super::{Format, markdown};
use crate::k8s::quantity::{Amounts, add_to, amounts};
use crate::policy::plan::{Entry, Plan};
use crate::scheduler::options::Options;
use crate::text::{clean, count};
use crate::verdict::row::Outcome;

const MOST_ROWS: usize = 50;
const HEADER: [&str; 6] = ["NAMESPACE", "PODS", "QUEUE", "CLUSTER QUEUE", "FLAVORS", "USAGE"];
const OWNERS_HEADER: [&str; 2] = ["HANDS OVER", "QUEUE"];

/// "NotReady (2 pods), OverQuota (1 pod)".
fn codes<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let mut counts = BTreeMap::<&String, usize>::new();
    for name in names {
        *counts.entry(name).or_default() += 1;
    }
    Vec::from_iter(counts.into_iter().map(|(name, pods)| format!("{name} ({})", count(pods, "pod")))).join(", ")
}

fn flags(options: &Options) -> String {
    let labels = Vec::from_iter(options.add_labels.iter().map(|(key, value)| format!("{key}={value}")));
    let lists = [
        ("--add-labels", labels),
        ("--whole", options.whole.iter().cloned().collect()),
        ("--exclude-resource-prefixes", options.exclude_resource_prefixes.clone()),
        ("--kueue-version", options.kueue_version.iter().map(ToString::to_string).collect()),
    ];
    let mut flags = Vec::new();
    for (flag, values) in lists.into_iter().filter(|(_, values)| !values.is_empty()) {
        flags.push(format!("{flag} {}", values.join(",")));
    }
    flags.extend(options.jobs.then(|| "--jobs".into()));
    flags.extend(options.hand_over.then(|| "--hand-over".into()));
    flags.join(" ")
}

fn facts(plan: &Plan) -> Vec<String> {
    let imported = plan.entries().filter(|entry| entry.outcome != Outcome::Importable).count();
    let facts = [
        ("cluster", if plan.cluster.is_known() { plan.cluster.to_string() } else { "the plan does not say".into() }),
        ("flags", plan.options.as_ref().map(flags).unwrap_or_default()),
        ("allowed", codes(plan.entries().flat_map(|entry| &entry.allowed))),
        ("warnings", codes(plan.entries().flat_map(|entry| &entry.warnings))),
        ("imported already", if imported > 0 { count(imported, "pod") } else { String::new() }),
        ("not imported", codes(plan.refused.iter())),
    ];
    facts.iter().filter(|(_, fact)| !fact.is_empty()).map(|(name, fact)| format!("{name}: {fact}")).collect()
}

/// A row for the pods that go to the same place, or with `each_pod`, for each of them.
fn rows(plan: &Plan, each_pod: bool) -> Vec<Vec<String>> {
    let mut sums = BTreeMap::<_, (usize, Amounts)>::new();
    for entry in plan.entries().filter(|entry| entry.outcome == Outcome::Importable) {
        let Entry { namespace, name, cluster_queue, flavors, usage, .. } = entry;
        let flavors = Vec::from_iter(BTreeSet::from_iter(flavors.values().cloned())).join(",");
        let place = (namespace, each_pod.then_some(name), entry.queue(), cluster_queue.as_deref(), flavors);
        let (pods, total) = sums.entry(place).or_default();
        *pods += 1;
        for (resource, amount) in amounts(usage) {
            add_to(total, resource, amount);
        }
    }
    let mut rows = Vec::new();
    for ((namespace, name, queue, cluster_queue, flavors), (pods, total)) in sums {
        let (pods, usage) = (name.cloned().unwrap_or(pods.to_string()), readable_all(&total));
        let [queue, cluster_queue] = [queue, cluster_queue].map(Option::unwrap_or_default);
        rows.push([namespace, &pods, queue, cluster_queue, &flavors, &usage].map(cell).to_vec());
    }
    rows
}

/// Formats for programs have the plan itself to read, so they get nothing.
pub fn write(plan: &Plan, format: Format, colour: bool, out: &mut dyn Write) -> io::Result<()> {
    let (pen, wide) = (Pen { colour }, format == Format::Wide);
    let pods = plan.entries().filter(|entry| entry.outcome == Outcome::Importable).count();
    let title = format!("The plan imports {} into {}", count(pods, "pod"), plan.target.unwrap_or_default());
    let most = if wide { usize::MAX } else { MOST_ROWS };
    let owners = plan.hand_overs().into_iter().map(|(title, queue)| vec![cell(&title), cell(queue)]);
    let tables =
        [(&HEADER[..], first_of(rows(plan, wide).into_iter(), most)), (&OWNERS_HEADER, first_of(owners, most))];
    match format {
        Format::Json | Format::Junit | Format::Prometheus => return Ok(()),
        Format::Markdown => {
            writeln!(out, "### {title}\n")?;
            facts(plan).iter().try_for_each(|fact| writeln!(out, "- {}", markdown::plain(fact)))?;
            tables.iter().try_for_each(|(header, rows)| markdown::table(header, rows, out))?;
        }
        Format::Text | Format::Wide => {
            writeln!(out, "{}", pen.bold(&title))?;
            facts(plan).iter().try_for_each(|fact| writeln!(out, "  {}", clean(fact)))?;
            for (header, rows) in tables.iter().filter(|(_, rows)| !rows.is_empty()) {
                writeln!(out)?;
                pen.table(header, rows, out)?;
            }
        }
    }
    writeln!(out)
}
