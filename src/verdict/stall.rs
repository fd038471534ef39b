//! Work that has not started, as far as that is the same for every scheduler: what to call it, and why a pod finds no node.

use std::collections::BTreeSet;

use super::problem::{Code, Finding, Problem};
use super::sighting::Sighting;
use crate::k8s::node::{Node, Nodes};
use crate::k8s::shape::Shape;
use crate::k8s::trouble::Trouble;
use crate::text::some_of;

/// The codes of work that has not started, from what never will to what only waits its turn.
pub const CODES: [Code; 4] = [Code::Stuck, Code::Paused, Code::Unschedulable, Code::Waiting];

/// For work that starts by itself when its turn comes.
pub fn waiting(message: impl AsRef<str>) -> Problem {
    Code::Waiting.problem(message, "nothing to do, unless it stays so")
}

pub fn of_pod(seen: &Sighting, problem: Problem) -> Finding {
    Finding { problem, object: Some(format!("Pod {}/{}", seen.pod.namespace, seen.pod.name)) }
}

/// The lasting taints that keep the pod off these nodes, if they keep it off all.
fn barring_taints(nodes: &[&Node], pod: &Shape) -> Option<BTreeSet<String>> {
    let mut keys = BTreeSet::new();
    for node in nodes {
        keys.insert(node.lasting_taints().find(|taint| !pod.tolerates([*taint], &[]))?.key.clone());
    }
    Some(keys).filter(|keys| !keys.is_empty())
}

fn is_too_small(node: &Node, pod: &Shape) -> bool {
    pod.times_in(|resource| node.holds(resource)) == Some(0)
}

/// An admission cannot be edited. Deleting one pod of a Job or a group would not end it, and could fail the pods that run.
fn way_out(Sighting { pod, .. }: &Sighting) -> &'static str {
    match &pod.controller {
        _ if !pod.armed || pod.group.is_some() => "the work keeps this flavor until it is submitted again",
        None => "then delete this pod, which has never run, and submit it again",
        Some(owner) if owner.is("apps", "ReplicaSet") => "then delete this pod, which has never run, and is replaced",
        Some(_) => "the pod keeps this flavor until it is replaced",
    }
}

/// Why a pod that no queue holds back has no node. `admission` says where it holds quota, as in "on flavor a100".
/// Only taints make it stuck: where nodes are lacking, full or small, an autoscaler may yet add one.
pub fn unplaced(seen: &Sighting, nodes: &Nodes, admission: Option<&str>) -> Option<Problem> {
    let (pod, refusal) = match seen.trouble.as_deref()? {
        Trouble::Unplaced { shape, refusal } => (shape, refusal),
        Trouble::Gated(gates) => return Some(waiting(format!("it waits behind the gate {}", some_of(gates, 3)))),
        Trouble::Stopped(_) => return None,
    };
    if refusal.is_none() && admission.is_none() {
        return None;
    }
    let selected = Vec::from_iter(nodes.values().filter(|node| pod.selects(node)));
    let taints = barring_taints(&selected, pod).map(|keys| some_of(keys, 3));
    let says = refusal.as_ref().map(|message| format!("; the scheduler says: {message}")).unwrap_or_default();
    if let (Some(admission), Some(taints)) = (admission, &taints)
        && pod.selected_keys().next().is_some()
    {
        return Some(Code::Stuck.problem(
            format!("it was admitted {admission}, but does not tolerate the taint {taints} of the nodes there{says}"),
            format!(
                "list that taint in the flavor's nodeTaints, and give the queue a flavor that suits such work; {}",
                way_out(seen)
            ),
        ));
    }
    refusal.as_ref()?;
    let (why, hint) = match taints {
        Some(taints) => {
            (format!("it does not tolerate the taint {taints}"), "give it that toleration, or add other nodes")
        }
        None if selected.is_empty() && !nodes.is_empty() => {
            ("no node has the labels that it selects".into(), "add such a node, unless an autoscaler will")
        }
        None if !selected.is_empty() && selected.iter().all(|node| is_too_small(node, pod)) => (
            "no node that it selects is large enough".into(),
            "ask for less or add such a node, unless an autoscaler will",
        ),
        None => ("no node takes it for now".into(), "free or add nodes, unless an autoscaler will"),
    };
    let start = admission.map(|admission| format!("it holds quota {admission}, but ")).unwrap_or_default();
    Some(Code::Unschedulable.problem(format!("{start}{why}{says}"), hint))
}
