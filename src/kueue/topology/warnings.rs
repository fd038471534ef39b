//! What a user should know before Kueue is told where a gang's pods are.

use std::collections::{BTreeMap, BTreeSet};

use super::request::{Layer, Request};
use crate::kueue::Kueue;
use crate::kueue::install::behaviour::Behaviour;
use crate::text::{count, some_of};
use crate::verdict::layout::{HOSTNAME, Layout, Spot};
use crate::verdict::placement::Line;
use crate::verdict::problem::{Code, Problem};
use crate::verdict::unit::{PodSet, Unit};

/// Looking for a spare takes a pass over all nodes, so it is done for only so many of a gang's.
const SAMPLED: usize = 32;

fn request(kueue: &Kueue, layout: &Layout) -> Request {
    Request::of(&layout.spots[0].wish.annotations, &kueue.settings).unwrap_or_default()
}

/// How many of the pods are in each domain of that level.
fn spread<'a>(spots: impl IntoIterator<Item = &'a Spot>, level: &str) -> BTreeMap<&'a [String], u32> {
    let mut domains = BTreeMap::new();
    for domain in spots.into_iter().filter_map(|spot| spot.within(level)) {
        *domains.entry(domain).or_default() += 1;
    }
    domains
}

/// Each way in which the pods break what they require. `sets` are those of one Workload, each with its count.
pub fn broken(kueue: &Kueue, title: &str, sets: &[(&Layout, u32)]) -> Vec<Problem> {
    let (mut breaches, mut together) = (BTreeSet::new(), BTreeMap::<_, Vec<&Spot>>::new());
    for (position, &(layout, size_of_set)) in sets.iter().enumerate() {
        let request = request(kueue, layout);
        for Layer { topology, size } in request.layers() {
            // While pods are missing, any slice may be the one that they are missing from.
            let is_whole = layout.spots.len() == size_of_set as usize;
            if is_whole && spread(&layout.spots, &topology).values().any(|pods| pods % size > 0) {
                breaches.insert(format!("each {size} of its pods in one {topology}, but they do not divide like that"));
            }
        }
        if let Some(level) = request.required {
            together.entry((level, request.pod_set_group_name.ok_or(position))).or_default().extend(&layout.spots);
        }
    }
    for ((level, _), spots) in together {
        let domains = spread(spots, &level);
        if domains.len() > 1 {
            let names = some_of(domains.keys().map(|domain| domain.join("/")), 4);
            breaches.insert(format!("its pods in one {level}, but they are in {names}"));
        }
    }
    let hint = "they are counted where they are; after an eviction, the work waits until it fits as it asks";
    breaches
        .into_iter()
        .map(|breach| Code::TopologyBroken.problem(format!("{title} requires {breach}"), hint))
        .collect()
}

/// Whether the other nodes that the set may use could hold all its pods, were they to lose `host` and were nothing else to run.
fn has_spare_for(kueue: &Kueue, set: &PodSet, layout: &Layout, host: &Spot) -> bool {
    let (flavor, required) = (&kueue.queues.flavors[&host.flavor], request(kueue, layout).required);
    let mut wanted = flavor.spec.node_labels.clone();
    let fixed = required.and_then(|level| host.within(&level)).unwrap_or_default();
    wanted.extend(host.levels.iter().cloned().zip(fixed.iter().cloned()));
    let mut room = 0_i64;
    for node in kueue.nodes.values().filter(|node| node.is_open() && node.carries(&wanted)) {
        let fitting = |line: &Line| node.allocatable.get(&line.resource)?.checked_div(line.amount);
        if node.labels.get(HOSTNAME) != host.domain.last() {
            room = room.saturating_add(set.lines.iter().filter_map(fitting).min().unwrap_or(i64::MAX));
        }
    }
    room >= layout.spots.len() as i64
}

/// Kueue looks for one replacement node, and evicts the Workload if it finds none or loses a second (`evictWorkloadIfNeeded`).
fn node_loss(kueue: &Kueue, title: &str, sets: &[(&PodSet, &Layout)]) -> Option<Problem> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for &(set, layout) in sets {
        let by_host = layout.spots.iter().filter(|spot| spot.written().0 == [HOSTNAME]);
        for spot in BTreeMap::from_iter(by_host.map(|spot| (&spot.domain, spot))).into_values() {
            hosts.entry(spot.written().1).or_default().push((set, layout, spot));
        }
    }
    if hosts.len() < 2 || !kueue.settings.has(Behaviour::ReplacesNodes).maybe() {
        return None;
    }
    let mut sample = hosts.values().take(SAMPLED).flatten();
    // Kueue sorts the assignment when it replaces a node, and so takes ranks for being elsewhere (`mergeTopologyAssignments`).
    let is_shuffled = |(_, layout): &(&PodSet, &Layout)| !layout.spots.is_sorted_by_key(|spot| &spot.domain);
    let (then, way_out) = if sample.any(|&(set, layout, spot)| !has_spare_for(kueue, set, layout, spot)) {
        ("evicts all of it, since no node is left to take its place", "keep a node spare")
    } else if sets.iter().any(is_shuffled) {
        (
            "evicts all of it, or finds a free node and may then send replacements to full ones",
            "plan to restart it then",
        )
    } else {
        ("evicts all of it unless a free node can take its place", "keep a node spare")
    };
    Some(Code::NodeLossEvicts.waivable(
        format!("if one of the {} of {title} fails, Kueue {then}", count(hosts.len(), "node")),
        format!("{way_out}, or turn Kueue's gate TASFailedNodeReplacement off"),
    ))
}

/// An owner's template lacks the gate by which Kueue places a pod, until Kueue starts the owner itself. A group's
/// replacement has it, but with no rank goes to the first domain: Kueue sees the others' places only in their
/// nodeSelectors, which cannot be changed (`assignGatedPodsToDomainsGreedy`).
fn replacements(title: &str, arms_owner: bool, sets: &[(&PodSet, &Layout)]) -> Option<Problem> {
    let is_lost = |(_, layout): &(&PodSet, &Layout)| !layout.is_ranked && layout.assignment().domains.len() > 1;
    let (message, hint) = if arms_owner {
        (
            format!(
                "a pod that {title} starts from now on is placed by kube-scheduler alone, and counted where an old one was"
            ),
            "run `importer verify` after a pod has been replaced; it tells whether a repair is due",
        )
    } else if sets.iter().any(is_lost) {
        (
            format!(
                "the members of {title} have no ranks, so Kueue would send a replacement to a node that may be full"
            ),
            "number the members of each role from 0 with the label kueue.x-k8s.io/pod-group-pod-index, and give a replacement its predecessor's",
        )
    } else {
        return None;
    };
    Some(Code::ReplacementMisplaced.waivable(message, hint))
}

pub fn of_unit(kueue: &Kueue, namespace: &str, unit: &Unit) -> Vec<Problem> {
    let Some(whole) = &unit.whole else { return Vec::new() };
    let sets = Vec::from_iter(unit.admission.sets.iter().filter_map(|set| Some((set, set.layout.as_ref()?))));
    if sets.is_empty() {
        return Vec::new();
    }
    let title = whole.gang.title(namespace);
    let mut problems = broken(kueue, &title, &Vec::from_iter(sets.iter().map(|&(set, layout)| (layout, set.count))));
    problems.extend(node_loss(kueue, &title, &sets));
    problems.extend(replacements(&title, whole.arms_owner, &sets));
    problems
}
