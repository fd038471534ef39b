//! Topology-aware scheduling, in which Kueue chooses nodes and so has to know what runs on each.
//!
//! It counts a pod in one of two ways, and never checks that it uses just one (`belongsToNonTASCache`). A pod with an
//! annotation that asks for a topology counts only where its Workload's assignment says. Any other counts on its own node.
//! So the first kind gets an assignment, and the second must not.

pub mod assignment;
pub mod audit;
pub mod request;
pub mod taints;
pub mod warnings;

use std::collections::BTreeSet;

use serde::Deserialize;

use self::request::Request;
use super::install::behaviour::{Answer, Behaviour};
use super::{Kueue, keys};
use crate::k8s::node::Node;
use crate::k8s::object::Object;
use crate::k8s::pod::Pod;
use crate::scheduler::need::is_forbidden;
use crate::text::some_of;
use crate::verdict::Verdict;
use crate::verdict::layout::{HOSTNAME, Spot, Wish};
use crate::verdict::placement::Line;
use crate::verdict::problem::{Code, Problem};

pub type Topology = Object<TopologySpec>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct TopologySpec {
    levels: Vec<Level>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Level {
    node_label: String,
}

impl TopologySpec {
    pub fn node_labels(self) -> Vec<String> {
        self.levels.into_iter().map(|level| level.node_label).collect()
    }
}

/// Allowing it imports the pod with no assignment.
fn unplaced(why: impl AsRef<str>, hint: impl AsRef<str>) -> Problem {
    let message = format!("the pod asks for a topology and would be counted on no node, since {}", why.as_ref());
    Code::TopologyRequest.waivable(message, hint)
}

/// The flavors among these lines that have a topology.
pub fn flavors_with_topology<'a>(kueue: &Kueue, lines: &'a [Line]) -> BTreeSet<&'a str> {
    let has_one =
        |name: &&str| kueue.queues.flavors.get(*name).is_some_and(|flavor| flavor.spec.topology_name.is_some());
    let flavors = lines.iter().map(|line| line.flavor.as_str());
    flavors.filter(has_one).filter(|_| kueue.settings.has(Behaviour::Topologies).maybe()).collect()
}

/// The one flavor with a topology that the pod is charged to, and that topology's levels.
fn levels<'a>(kueue: &'a Kueue, lines: &'a [Line]) -> Result<(&'a str, &'a [String]), Problem> {
    let flavor = match Vec::from_iter(flavors_with_topology(kueue, lines))[..] {
        [only] => only,
        [] => {
            let hint = "give the queue a flavor for those nodes with a topologyName; with -f, take a new snapshot";
            return Err(unplaced("none of its flavors has one", hint));
        }
        // Kueue admits no such pod set either (`onlyTASFlavor`).
        ref several => {
            let why = format!("more than one of its flavors has one: {}", some_of(several, 4));
            return Err(unplaced(why, "put those resources into one resource group"));
        }
    };
    let name = kueue.queues.flavors[flavor].spec.topology_name.as_deref().unwrap_or_default();
    match kueue.queues.topologies.get(name).filter(|levels| !levels.is_empty()) {
        Some(levels) => Ok((flavor, levels)),
        None if is_forbidden(&kueue.gaps, "Topology") => {
            Err(unplaced(format!("Topology {name} could not be read"), "grant the right to list topologies"))
        }
        None => Err(unplaced(format!("Topology {name} does not exist"), "create it; with -f, add it to the files")),
    }
}

/// Where a pod on this node is, in the topology of the flavor that it is charged to.
fn spot(kueue: &Kueue, node_name: &str, lines: &[Line], wish: Wish) -> Result<Spot, Problem> {
    let (flavor, levels) = levels(kueue, lines)?;
    let Some(node) = kueue.nodes.get(node_name) else {
        return Err(unplaced(
            "its node is unknown",
            "grant the right to list nodes; with -f, add the nodes to the files",
        ));
    };
    let mut domain = Vec::new();
    for level in levels {
        let lacking = || unplaced(format!("node {node_name} lacks the label {level}"), "give the node that label");
        domain.push(node.labels.get(level).ok_or_else(lacking)?.clone());
    }
    Ok(Spot { flavor: flavor.into(), levels: levels.to_vec(), domain, wish })
}

/// Why Kueue would take the node for failed as soon as an assignment names it, and move or evict the Workload.
/// A tainted or cordoned node is spared while the Workload's pods still run there (`getWorkloadStatus`).
fn failure(kueue: &Kueue, node: &Node) -> Option<&'static str> {
    let is_tainted = node.is_cordoned || node.taints.iter().any(|taint| taint.effect != "PreferNoSchedule");
    if !kueue.settings.has(Behaviour::ReplacesNodes).maybe() {
        None
    } else if !node.is_ready {
        Some("is not Ready")
    } else {
        (is_tainted && !kueue.settings.has(Behaviour::SparesBusyNodes).surely()).then_some("is tainted")
    }
}

fn checked_spot(kueue: &Kueue, pod: &Pod, lines: &[Line], wish: Wish) -> Result<Option<Spot>, Problem> {
    let node_name = &pod.spec.node_name;
    let counted = request::needs_assignment(&kueue.settings, &wish.annotations);
    if counted == Answer::No {
        return Ok(None);
    }
    let spot = spot(kueue, node_name, lines, wish)?;
    let mend = "mend the annotation on the pods, and in their template";
    let request = Request::of(&spot.wish.annotations, &kueue.settings)
        .map_err(|key| unplaced(format!("its annotation {key} is not valid"), mend))?;
    if let Some(level) = request.levels().find(|level| spot.within(level).is_none()) {
        return Err(unplaced(format!("the topology of flavor {} has no level {level}", spot.flavor), mend));
    }
    if counted == Answer::Unknown {
        let why = "releases of Kueue differ on how they count one that asks only for slices";
        return Err(unplaced(why, "say which release runs, with --kueue-version"));
    }
    if kueue.settings.name_in(&pod.metadata, keys::GROUP_NAME).is_some() {
        taints::check(kueue, node_name, &spot, &pod.spec.tolerations)?;
    }
    match kueue.nodes.get(node_name).and_then(|node| failure(kueue, node)) {
        Some(state) if spot.written().0 == [HOSTNAME] => Err(unplaced(
            format!("node {node_name} {state}, and Kueue could evict a Workload that names it"),
            "import it once the node is well",
        )),
        _ => Ok(Some(spot)),
    }
}

/// Where the pod's Workload has to say that it is. `None` if Kueue sees that by itself, or if a problem was flagged.
pub fn locate(kueue: &Kueue, pod: &Pod, lines: &[Line], verdict: &mut Verdict) -> Option<Box<Spot>> {
    let wish = request::wish(&pod.metadata)?;
    checked_spot(kueue, pod, lines, wish).map_err(|problem| verdict.flag(problem)).ok()?.map(Box::new)
}
