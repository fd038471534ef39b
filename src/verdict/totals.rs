//! Sums and verdicts that are the same for every target.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::problem::{Code, Problem};
use super::row::{Account, Placement, Quota, Row, Unit};
use crate::k8s::quantity::{Amounts, add_to, spell};
use crate::text::shell;

/// What the importable units would add.
pub fn adding(rows: &[Row], units: &[Unit]) -> BTreeMap<Account, i64> {
    let mut totals = BTreeMap::new();
    for (placement, pods) in units.iter().filter(|unit| unit.importable(rows)).flat_map(|unit| unit.charges(rows)) {
        for line in &placement.lines {
            let queue = placement.cluster_queue.as_deref().unwrap_or_default();
            add_to(&mut totals, (queue, &*line.flavor, &*line.resource), line.amount.saturating_mul(pods.into()));
        }
    }
    totals
        .into_iter()
        .map(|((queue, flavor, resource), amount)| ((queue.into(), flavor.into(), resource.into()), amount))
        .collect()
}

pub fn over_quota(quota: &Quota) -> Option<Problem> {
    let nominal = quota.nominal.filter(|&nominal| quota.adding > 0 && quota.after() > nominal)?;
    let flavor = if quota.flavor.is_empty() { String::new() } else { format!(" on flavor {}", quota.flavor) };
    let (after, nominal) = (quota.spell(quota.after()), quota.spell(nominal));
    Some(Code::OverQuota.problem(
        format!("queue {} would use {after} {}{flavor}, over its quota of {nominal}", quota.queue, quota.resource),
        "raise the quota, or new work there waits until enough has ended",
    ))
}

/// What threatens the pods that are charged to a queue or, if it names one, to one flavor of it.
pub struct Danger {
    pub queue: String,
    pub flavor: Option<String>,
    pub problem: Problem,
}

impl Danger {
    pub fn to_all(queue: &str, problem: Problem) -> Self {
        Self { queue: queue.into(), flavor: None, problem }
    }
}

/// Flags each danger on the importable units that it threatens.
pub fn flag_pods(rows: &mut [Row], units: &[Unit], dangers: Vec<Danger>) {
    let mut by_queue = BTreeMap::<String, Vec<_>>::new();
    for Danger { queue, flavor, problem } in dangers {
        by_queue.entry(queue).or_default().push((flavor, Arc::new(problem)));
    }
    for unit in units {
        if by_queue.is_empty() || !unit.importable(rows) {
            continue;
        }
        let met = |(placement, _): (&Placement, u32)| -> Vec<Arc<Problem>> {
            let dangers = placement.cluster_queue.as_ref().and_then(|queue| by_queue.get(queue)).into_iter().flatten();
            let on = |flavor: &String| placement.lines.iter().any(|line| line.flavor == *flavor);
            dangers.filter(|(flavor, _)| flavor.as_ref().is_none_or(on)).map(|(_, problem)| problem.clone()).collect()
        };
        for problem in unit.charges(rows).into_iter().flat_map(met).collect::<Vec<_>>() {
            unit.rows.iter().for_each(|&row| rows[row].flag(problem.clone()));
        }
    }
}

/// The first difference between what a pod asks for and what it is charged, worded to follow "the pod".
pub fn misstated(asked: &Amounts, charged: &Amounts) -> Option<String> {
    asked.keys().chain(charged.keys()).find_map(|resource| {
        let [asked, charged] =
            [asked, charged].map(|amounts| spell(resource, amounts.get(resource).copied().unwrap_or(0)));
        (asked != charged).then(|| format!("is charged {charged} {resource}, but should be charged {asked}"))
    })
}

/// The command that takes a namespace's imports out, as a hint names it.
pub fn undo_in(namespace: &str) -> String {
    format!("`importer undo -n {}`", shell(namespace))
}

pub fn undo_and_import(namespace: &str) -> String {
    format!("run {}, and import again", undo_in(namespace))
}

/// Flags a pod that no queue counts.
pub fn unmanaged(row: &mut Row) {
    row.flag(match row.owner.as_ref().is_some_and(|owner| owner.kind == "DaemonSet") {
        true => Code::DaemonSetPod.problem("a DaemonSet's pods are left out of the queues", "nothing to do"),
        false if row.node.is_empty() => Code::NotScheduled.problem("the pod is not on a node yet", "nothing to do"),
        false => Code::Unmanaged.problem(
            format!("pods in namespace {} are outside all queues", row.namespace),
            format!(
                "import them; `importer suggest --owners -n {}` prints patches that queue their replacements",
                shell(&row.namespace)
            ),
        ),
    });
}
