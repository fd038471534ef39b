//! `status` for programs. Keys may be added, never removed or changed.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::Status;
use crate::k8s::quantity::{Amounts, spell_all};
use crate::report::json::{self, QuotaLine};
use crate::report::usage::{Capacity, Sum, User};
use crate::scheduler::draft::requests;
use crate::scheduler::overview::QueueStatus;
use crate::verdict::history::Eviction;
use crate::verdict::marks::run_time;
use crate::verdict::placement::Placement;
use crate::verdict::problem::{Code, Finding};
use crate::verdict::row::{Outcome, Row};

fn is_outside(row: &&Row) -> bool {
    let uncharged = row.placement.as_ref().is_some_and(|placement| placement.cluster_queue.is_none());
    row.verdict.has(Code::Unmanaged) || (row.outcome() == Outcome::Failed && uncharged)
}

/// By namespace: how many pods, and what they would be charged.
fn unqueued(rows: &[Row]) -> Vec<(&str, usize, Amounts)> {
    let mut by_namespace = BTreeMap::<&str, Vec<&Placement>>::new();
    for row in rows.iter().filter(is_outside) {
        by_namespace.entry(&row.pod.namespace).or_default().extend(row.placement.as_deref());
    }
    by_namespace.into_iter().map(|(namespace, pods)| (namespace, pods.len(), requests(pods))).collect()
}

fn queue(queue: &QueueStatus) -> Value {
    let counts: BTreeMap<_, _> = queue.counts.iter().copied().collect();
    let quota: Vec<QuotaLine> = queue.quota.iter().map(QuotaLine::from).collect();
    json!({"name": queue.name, "state": queue.state, "parent": queue.parent, "counts": counts, "quota": quota})
}

fn capacity(Capacity { nodes, queued, outside }: &Capacity) -> Value {
    let pods = |sum: &Sum| json!({"pods": sum.count, "requests": spell_all(&sum.amounts)});
    json!({"nodes": nodes.count, "allocatable": spell_all(&nodes.amounts), "queued": pods(queued), "outside": pods(outside)})
}

fn of_gpu_type((gpu_type, of_type): (&Option<String>, &Capacity)) -> Value {
    let mut entry = capacity(of_type);
    entry["gpuType"] = json!(gpu_type);
    entry
}

fn user((user, sum): (&User, &Sum)) -> Value {
    json!({"namespace": user.namespace, "queue": user.queue, "flavor": user.flavor, "gpuType": user.gpu_type,
        "pods": sum.count, "requests": spell_all(&sum.amounts)})
}

fn stall(Finding { problem, object }: &Finding) -> Value {
    json!({"object": object, "code": problem.code, "message": problem.message, "hint": problem.hint})
}

fn eviction(eviction: &Eviction) -> Value {
    json!({"object": eviction.object, "by": eviction.by(), "preemptor": eviction.preemptor, "message": eviction.message,
        "time": eviction.time.map(|time| time.to_string()), "times": eviction.times})
}

pub fn write(status: &Status, out: &mut dyn Write) -> io::Result<()> {
    let outside =
        |(namespace, pods, asked)| json!({"namespace": namespace, "pods": pods, "requests": spell_all(&asked)});
    let run =
        |(id, pods): (&String, _)| json!({"id": id, "time": run_time(id).map(|time| time.to_string()), "pods": pods});
    let document = json!({
        "version": 1, "command": "status", "target": status.target, "kueue": status.kueue, "namespaces": status.namespaces,
        "totals": capacity(&status.usage.total),
        "capacity": Value::from_iter(status.usage.by_gpu_type.iter().map(of_gpu_type)),
        "use": Value::from_iter(status.usage.by_user.iter().map(user)),
        "queues": Value::from_iter(status.overview.queues.iter().map(queue)),
        "flavors": status.overview.flavors,
        "unqueued": Value::from_iter(unqueued(&status.rows).into_iter().map(outside)),
        "notStarted": Value::from_iter(status.stalls.iter().map(stall)),
        "evicted": Value::from_iter(status.evictions.iter().map(eviction)),
        "runs": Value::from_iter(status.overview.runs.iter().map(run)),
        "notChecked": status.not_checked,
    });
    json::write(&document, out)
}
