//! Sums and verdicts that are the same for every scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::judged::Judged;
use super::listed::Listed;
use super::problem::{Code, Problem};
use super::unit::Unit;
use crate::k8s::object::OwnerRef;
use crate::k8s::quantity::{Amounts, add_to, spell};
use crate::text::shell;

/// A queue, a flavor and a resource.
pub type Account = (String, String, String);

/// One line of a quota table.
#[derive(Clone, Debug, Default)]
pub struct Quota {
    pub queue: String,
    pub flavor: String,
    pub resource: String,
    /// Absent where the queue sets no limit.
    pub nominal: Option<i64>,
    pub deserved: Option<i64>,
    pub used: i64,
    pub adding: i64,
    /// The part of `used` that an undo or a move gives back.
    pub freeing: i64,
}

impl Quota {
    pub fn after(&self) -> i64 {
        self.used.saturating_add(self.adding)
    }

    pub fn spell(&self, amount: i64) -> String {
        spell(&self.resource, amount)
    }
}

/// What these units would add.
pub fn adding(units: &[Unit]) -> BTreeMap<Account, i64> {
    let mut totals = BTreeMap::new();
    for Unit { admission, .. } in units {
        let queue = admission.cluster_queue.as_deref().unwrap_or_default();
        for set in &admission.sets {
            for line in &set.lines {
                add_to(
                    &mut totals,
                    (queue, &*line.flavor, &*line.resource),
                    line.amount.saturating_mul(set.charged.into()),
                );
            }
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

/// Flags each danger on the pods of the units that it threatens.
pub fn flag_pods(pods: &mut [Judged], units: &[Unit], dangers: Vec<Danger>) {
    let mut by_queue = BTreeMap::<String, Vec<_>>::new();
    for Danger { queue, flavor, problem } in dangers {
        by_queue.entry(queue).or_default().push((flavor, Arc::new(problem)));
    }
    for Unit { parts, admission, .. } in units {
        let uses =
            |flavor: &String| admission.sets.iter().flat_map(|set| &set.lines).any(|line| line.flavor == *flavor);
        let dangers = admission.cluster_queue.as_ref().and_then(|queue| by_queue.get(queue)).into_iter().flatten();
        for (_, problem) in dangers.filter(|(flavor, _)| flavor.as_ref().is_none_or(uses)) {
            for part in parts {
                pods[part.row].verdict.flag(problem.clone());
            }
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

pub fn repair_in(namespace: &str) -> String {
    format!("run `importer repair -n {}`", shell(namespace))
}

/// What to say of a pod that no queue counts.
pub fn unmanaged(pod: &Listed) -> Problem {
    if pod.is_daemon() {
        return Code::DaemonSetPod.problem("a DaemonSet's pods are left out of the queues", "nothing to do");
    }
    if pod.node.is_empty() {
        return Code::NotScheduled.problem("the pod is not on a node yet", "nothing to do");
    }
    Code::Unmanaged.problem(
        format!("pods in namespace {} are outside all queues", pod.namespace),
        format!(
            "import them; `importer suggest --owners -n {}` prints patches that queue their replacements",
            shell(&pod.namespace)
        ),
    )
}

/// For a pod whose `top` owner will make its next pods outside the queues. `hint` is a better way than a patch, if there is one.
pub fn replacements_escape(namespace: &str, top: &OwnerRef, hint: Option<String>) -> Problem {
    let by_patch = || {
        format!(
            "`importer suggest --owners -n {}` prints a patch for that, and says whether it restarts pods",
            shell(namespace)
        )
    };
    Code::ReplacementsEscape
        .problem(format!("the next pods of {} will not be queued", top.title(namespace)), hint.unwrap_or_else(by_patch))
}
