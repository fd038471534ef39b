//! Drafts the ClusterQueues and Cohorts that take over from Volcano's queues.
//!
//! | Volcano | Kueue |
//! |---|---|
//! | a queue that holds work | a ClusterQueue |
//! | a queue that has children, and the root | a Cohort |
//! | `deserved`, or else the part that `weight` gives | `nominalQuota` |
//! | `capability` | `nominalQuota` and `borrowingLimit` together |
//! | `guarantee` | what `lendingLimit` keeps back |

mod divide;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use self::divide::{Award, Claim, divide};
use super::pools::{GENERAL, Pools, unused};
use crate::k8s::node::is_accelerator;
use crate::k8s::quantity::{Amounts, add_to, spell};
use crate::kueue::{Kueue, Version};
use crate::scheduler::allot::Supply;
use crate::scheduler::draft::{Demand, Manifest, Sizing};
use crate::scheduler::queue_tree::{Bounds, Branch, QueueTree};
use crate::text::count;

/// A ClusterQueue or a Cohort.
#[derive(Default)]
struct Member<'a> {
    name: String,
    /// The position of its Cohort, which comes before it.
    parent: Option<usize>,
    is_cohort: bool,
    /// The queue whose bounds it takes over.
    branch: Option<&'a Branch>,
    demand: Option<&'a Demand<'a>>,
    /// By resource.
    awards: BTreeMap<&'a str, Award>,
}

pub struct Succession<'a> {
    kueue: &'a Kueue,
    pools: &'a Pools<'a>,
    sizing: &'a Sizing<'a>,
    tree: &'a QueueTree,
    members: Vec<Member<'a>>,
}

fn listed(amounts: &Amounts) -> String {
    Vec::from_iter(amounts.iter().map(|(resource, &amount)| format!("{} {resource}", spell(resource, amount))))
        .join(", ")
}

/// What the queue is in Volcano, in lines of a comment.
fn origin(Branch { name, bounds, .. }: &Branch) -> Vec<String> {
    let Bounds { guarantee, deserved, capability, weight } = bounds;
    let set = [("guarantee", guarantee), ("deserved", deserved), ("capability", capability)];
    let set = set.into_iter().filter(|(_, amounts)| !amounts.is_empty());
    let lines = set.map(|(field, amounts)| format!("  {field}: {}", listed(amounts)));
    [format!("From Volcano's queue {name}, of weight {weight}.")].into_iter().chain(lines).collect()
}

impl<'a> Succession<'a> {
    /// `demands` are those that have no ClusterQueue yet.
    pub fn new(
        kueue: &'a Kueue,
        pools: &'a Pools,
        sizing: &'a Sizing,
        tree: &'a QueueTree,
        demands: &[&'a Demand],
    ) -> Self {
        let mut succession = Self { kueue, pools, sizing, tree, members: Vec::new() };
        let mut demands: BTreeMap<&str, &Demand> = demands.iter().map(|&demand| (demand.queue, demand)).collect();
        let mut cohorts = BTreeMap::new();
        for (at, branch) in tree.branches.iter().enumerate() {
            let Some(heir) = branch.heir.as_ref().filter(|heir| !kueue.queues.cluster.contains_key(*heir)) else {
                continue;
            };
            // The work of a queue that has children goes beside them, under the bounds that they share.
            let (above, own) = if tree.has_children(at) { (Some(at), None) } else { (branch.parent, Some(branch)) };
            let parent = Some(succession.cohort_for(above, &mut cohorts));
            let demand = demands.remove(heir.as_str());
            succession.members.push(Member { name: heir.clone(), parent, branch: own, demand, ..Member::default() });
        }
        for (name, demand) in demands {
            let parent = Some(succession.cohort_for(None, &mut cohorts));
            succession.members.push(Member { name: name.into(), parent, demand: Some(demand), ..Member::default() });
        }
        succession
    }

    /// The position of the Cohort for a branch, or for the root. It never joins one that exists, where others may reclaim.
    fn cohort_for(&mut self, at: Option<usize>, known: &mut BTreeMap<Option<usize>, usize>) -> usize {
        if let Some(&position) = known.get(&at) {
            return position;
        }
        let branch = at.map(|at| &self.tree.branches[at]);
        let parent = branch.map(|branch| self.cohort_for(branch.parent, known));
        let queues = &self.kueue.queues;
        let is_taken = |name: &String| {
            queues.cohorts.iter().any(|(own, cohort)| own == name || cohort.parent_name == *name)
                || queues.cluster.values().any(|queue| queue.spec.cohort_name == *name)
                || self.members.iter().any(|member| member.is_cohort && member.name == *name)
        };
        let name = unused(branch.map_or("volcano", |branch| &branch.name), is_taken);
        self.members.push(Member { name, parent, is_cohort: true, branch, ..Member::default() });
        known.insert(at, self.members.len() - 1);
        self.members.len() - 1
    }

    /// A queue of Volcano's may use any resource that it sets no bound for, so each ClusterQueue covers all.
    fn resources(&self) -> BTreeSet<&'a str> {
        let mut resources = BTreeSet::from(["cpu", "memory"]);
        for member in &self.members {
            let bounds = member.branch.into_iter().map(|branch| &branch.bounds);
            let bounded = bounds.flat_map(|bounds| [&bounds.guarantee, &bounds.deserved, &bounds.capability]).flatten();
            resources.extend(bounded.map(|(resource, _)| resource.as_str()));
            let asked = member.demand.into_iter().flat_map(Demand::work).flat_map(|work| work.asks());
            resources.extend(asked.map(|line| line.resource.as_str()));
        }
        let held = self.kueue.nodes.values().flat_map(|node| &node.allocatable);
        resources
            .extend(held.filter(|&(name, &amount)| is_accelerator(name) && amount > 0).map(|(name, _)| name.as_str()));
        resources
    }

    fn pools_of(&self, resource: &str) -> Vec<usize> {
        let has_models = is_accelerator(resource) && self.pools.0.len() > 1;
        if has_models { (GENERAL + 1..self.pools.0.len()).collect() } else { vec![GENERAL] }
    }

    fn claim(&self, member: &Member, resource: &str, pools: &[usize]) -> Claim {
        let mut running = BTreeMap::new();
        for &pod in member.demand.into_iter().flat_map(|demand| &demand.pods) {
            // A queue that has quota for pods charges each for its place.
            let asked = pod.asks().find(|line| line.resource == resource).map(|line| line.amount);
            if let Some(amount) = asked.or((resource == "pods").then_some(1)) {
                add_to(&mut running, self.pools.serving(pod, resource, 0, self.sizing.floor), amount);
            }
        }
        let bounds = member.branch.map(|branch| &branch.bounds);
        let bound = |of: fn(&Bounds) -> &Amounts| of(bounds?).get(resource).copied();
        Claim {
            parent: member.parent,
            is_cohort: member.is_cohort,
            guarantee: bound(|bounds| &bounds.guarantee),
            deserved: bound(|bounds| &bounds.deserved),
            capability: bound(|bounds| &bounds.capability),
            weight: bounds.filter(|_| self.tree.goes_by_weight).map_or(0, |bounds| bounds.weight),
            running: pools.iter().map(|pool| running.get(pool).copied().unwrap_or(0)).collect(),
        }
    }

    /// Sets the quotas, and gives the pools that have any. `spare` says how much a supply has left once so much runs.
    pub fn allot(&mut self, spare: impl Fn(&Supply, i64) -> Option<i64>) -> BTreeSet<usize> {
        let mut used = BTreeSet::new();
        for resource in self.resources().into_iter().filter(|_| !self.members.is_empty()).collect::<Vec<_>>() {
            let pools = self.pools_of(resource);
            let claims = Vec::from_iter(self.members.iter().map(|member| self.claim(member, resource, &pools)));
            let running = |at: usize| claims.iter().map(|claim| claim.running[at]).fold(0, i64::saturating_add);
            let spares = Vec::from_iter(
                pools.iter().enumerate().map(|(at, &pool)| spare(&(pool, resource.into()), running(at))),
            );
            for (member, award) in self.members.iter_mut().zip(divide(resource, &claims, &spares, self.sizing.headroom))
            {
                member.awards.insert(resource, award);
            }
            used.extend(pools);
        }
        used
    }

    fn resource_groups(&self, member: &Member) -> Value {
        let mut groups = BTreeMap::<Vec<usize>, Vec<(&str, &Award)>>::new();
        for (&resource, award) in &member.awards {
            groups.entry(self.pools_of(resource)).or_default().push((resource, award));
        }
        let quota = |at: usize, &(resource, award): &(&str, &Award)| {
            let mut quota = json!({"name": resource, "nominalQuota": spell(resource, award.nominal[at])});
            for (field, limits) in
                [("borrowingLimit", &award.borrowing_limits), ("lendingLimit", &award.lending_limits)]
            {
                if let Some(limits) = limits {
                    quota[field] = spell(resource, limits[at]).into();
                }
            }
            quota
        };
        let group = |(pools, awards): (&Vec<usize>, &Vec<(&str, &Award)>)| {
            let flavor = |(at, &pool): (usize, &usize)| json!({"name": self.pools.0[pool].name, "resources": Value::from_iter(awards.iter().map(|award| quota(at, award)))});
            let covered = Value::from_iter(awards.iter().map(|(resource, _)| *resource));
            json!({"coveredResources": covered, "flavors": Value::from_iter(pools.iter().enumerate().map(flavor))})
        };
        groups.iter().map(group).collect()
    }

    /// Where the draft departs from Volcano's numbers.
    fn departures(member: &Member, bounds: &Bounds) -> Vec<String> {
        let (mut raised, mut cut, mut past, mut split) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (&resource, Award { total, share, nominal, borrowing_limits, lending_limits }) in &member.awards {
            let change =
                |from: i64| format!("{resource} from {} to {}", spell(resource, from), spell(resource, *total));
            match (bounds.capability.get(resource), *share) {
                (Some(&most), _) if *total > most => past.push(change(most)),
                (_, Some(share)) if *total > share && !member.is_cohort => raised.push(change(share)),
                (_, Some(share)) if *total < share => cut.push(change(share)),
                _ => {}
            }
            let has_limits = borrowing_limits.is_some() || lending_limits.is_some();
            split.extend((has_limits && nominal.len() > 1).then(|| resource.to_owned()));
        }
        let lines = [
            (raised, "Raised above its share, so that what runs does not borrow", "Lower it once that has ended."),
            (past, "Not decided: raised above its capability, so that what runs fits", "Lower it once that has ended."),
            (
                cut,
                "Cut to what the nodes and the queues above it have left",
                "If the nodes autoscale, pass --autoscales.",
            ),
            (split, "No equivalent: one limit for all models together", "Each flavor has a part of it."),
        ];
        let lines = lines.into_iter().filter(|(items, ..)| !items.is_empty());
        lines.map(|(items, what, then)| format!("{what}: {}. {then}", items.join(", "))).collect()
    }

    fn comment(&self, member: &Member) -> Vec<String> {
        let Some(branch) = member.branch else {
            let pods = count(member.demand.map_or(0, |demand| demand.pods.len()), "pod");
            return vec![match member.is_cohort {
                true => "Stands for Volcano's root. It lends out what the nodes hold beyond the quota of the queues below it.".into(),
                false => format!("It has no share of its own in Volcano: the requests of {pods}, plus {}% if that is spare.", self.sizing.headroom),
            }];
        };
        let own = member.is_cohort.then(|| "Its nominalQuota is only what it has beyond the queues below it.".into());
        [origin(branch), Vec::from_iter(own), Self::departures(member, &branch.bounds), branch.remarks.clone()].concat()
    }

    fn manifest(&self, member: &Member) -> Manifest {
        let version = self.kueue.settings.version;
        let mut spec = json!({"resourceGroups": self.resource_groups(member)});
        if let Some(parent) = member.parent {
            let of_queue = if version == Version::V1beta1 { "cohort" } else { "cohortName" };
            spec[if member.is_cohort { "parentName" } else { of_queue }] = self.members[parent].name.as_str().into();
        }
        if let Some(weight) = member.branch.map(|branch| branch.bounds.weight).filter(|&weight| weight != 1) {
            spec["fairSharing"] = json!({"weight": weight.to_string()});
        }
        if !member.is_cohort {
            // Any namespace may submit to a queue of Volcano's.
            spec["namespaceSelector"] = json!({});
            spec["preemption"] = json!({"reclaimWithinCohort": "Never", "withinClusterQueue": "Never"});
        }
        if member.branch.is_some_and(|branch| branch.is_strictly_in_order && !member.is_cohort) {
            spec["queueingStrategy"] = "StrictFIFO".into();
        }
        let kind = if member.is_cohort { "Cohort" } else { "ClusterQueue" };
        let object =
            json!({"apiVersion": version.api_version(), "kind": kind, "metadata": {"name": member.name}, "spec": spec});
        Manifest { comment: self.comment(member), object }
    }

    pub fn manifests(&self) -> Vec<Manifest> {
        self.members.iter().map(|member| self.manifest(member)).collect()
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for heir in self.tree.branches.iter().filter_map(|branch| branch.heir.as_ref()) {
            if self.kueue.queues.cluster.contains_key(heir) {
                notes.push(format!("ClusterQueue {heir} exists already, and is left as it is."));
            }
        }
        if self.members.is_empty() {
            return notes;
        }
        notes.push(
            "What runs fits in each ClusterQueue's own quota, and none of them preempts, so nothing is evicted.".into(),
        );
        if self.members.iter().filter_map(|member| member.branch).any(|branch| branch.bounds.weight != 1) {
            notes.push(
                "A weight orders the queues that want to borrow only where Kueue's configuration has fairSharing on."
                    .into(),
            );
        }
        [notes, self.tree.notes.clone()].concat()
    }
}
