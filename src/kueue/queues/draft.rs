//! Drafts flavors and queues that fit the pods that run, and the nodes that they run on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::devices::Stock;
use super::pools::{GENERAL, Pool, Pools, unused};
use super::succession::Succession;
use super::{devices, grants, hardware, landing, roaming};
use crate::k8s::node::{Nodes, held_by};
use crate::k8s::quantity::spell;
use crate::k8s::resource_quota::{self, ResourceQuota, Subject};
use crate::kueue::{Kueue, Version, keys, resource_quotas};
use crate::scheduler::allot::{self, Shares, Supply};
use crate::scheduler::draft::{
    AUTOSCALES, Available, Demand, Drafted, Drafter, Landing, Manifest, Next, Roaming, Sizing, Work,
};
use crate::scheduler::grant::Equivalent;
use crate::scheduler::need::is_forbidden;
use crate::scheduler::queue_tree::QueueTree;
use crate::text::{shell, some_of};
use crate::verdict::problem::Finding;
use crate::verdict::totals::Quota;

/// A draft as it grows.
struct Sketch<'a> {
    kueue: &'a Kueue,
    sizing: &'a Sizing<'a>,
    pools: Pools<'a>,
    drafted: Drafted,
}

impl Sketch<'_> {
    fn add(&mut self, comment: Vec<String>, kind: &str, metadata: Value, spec: Value) {
        let api_version = self.kueue.settings.version.api_version();
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        self.drafted.manifests.push(Manifest { comment, object });
    }

    fn check_flag(&self) -> Result<()> {
        let drafted = self.pools.0.iter().map(|pool| &pool.name);
        let known: BTreeSet<&String> = drafted.chain(self.kueue.queues.flavors.keys()).collect();
        for name in self.sizing.autoscales {
            ensure!(
                name == "all" || known.contains(name),
                "--autoscales names {name}, which is no flavor; name some of {}, or all",
                some_of(&known, 10)
            );
        }
        Ok(())
    }

    fn is_flagged(&self, flavor: &str) -> bool {
        self.sizing.autoscales.iter().any(|name| name == "all" || name == flavor)
    }

    fn autoscales(&self, pool: &Pool) -> bool {
        let flagged = self.pools.0.iter().filter(|other| self.is_flagged(&other.name));
        let flagged = flagged.map(|other| (&other.name, &other.spec.node_labels));
        hardware::grows(&pool.name, &pool.spec.node_labels, flagged.chain(hardware::annotated(self.kueue)))
    }

    /// What is neither in use nor promised to a queue, once the drafted ones have what is `running` in them.
    fn spare(&self, (at, resource): &Supply, running: i64) -> Option<i64> {
        let pool = &self.pools.0[*at];
        if self.autoscales(pool) || !hardware::is_counted_as_held(self.kueue, resource) {
            return None;
        }
        let stock = devices::stock(self.kueue, resource, |node| pool.nodes.contains_key(&node.to_owned()));
        let allocatable = held_by(pool.nodes.values().copied(), &self.kueue.nodes, resource);
        let Stock { held, free, .. } = stock.or(allocatable.map(|_| Stock::default()))?;
        let mut unpromised = held.saturating_add(allocatable.unwrap_or(0));
        for (name, quotas) in hardware::promised(self.kueue) {
            let labels = self.kueue.queues.flavors.get(name).map(|flavor| &flavor.spec.node_labels);
            if labels.is_some_and(|labels| pool.nodes.values().any(|node| node.carries(labels))) {
                unpromised = unpromised.saturating_sub(quotas.get(resource).copied().unwrap_or(0));
            }
        }
        let free = free.saturating_add(self.sizing.floor.free_on(pool.nodes.clone(), resource));
        Some(unpromised.saturating_sub(running).min(free))
    }

    /// A queue lists only the flavors of which it has a share, so its pods can move to no other.
    fn count_arrivals(&self, demand: &Demand, shares: &mut Shares) {
        for ((at, resource), share) in shares {
            let arriving = |next: &&Next| roaming::arriving(self.kueue, next, &self.pools.0[*at].spec, resource);
            share.arriving = demand.next.iter().map(arriving).fold(0, i64::saturating_add);
        }
    }

    fn add_flavor(&mut self, at: usize) {
        let Pool { name, spec, comment, .. } = &self.pools.0[at];
        if self.kueue.queues.flavors.contains_key(name) {
            return;
        }
        let (mut metadata, mut fields) = (json!({"name": name}), json!({"nodeLabels": spec.node_labels}));
        if self.is_flagged(name) {
            metadata["annotations"] = json!({AUTOSCALES: "true"});
        }
        for (field, list) in [("nodeTaints", json!(spec.node_taints)), ("tolerations", json!(spec.tolerations))] {
            if list != json!([]) {
                fields[field] = list;
            }
        }
        self.add(vec![comment.clone()], "ResourceFlavor", metadata, fields);
    }

    /// A draft replaces no object, so a flavor that exists has to be marked by hand.
    fn note_unmarked_flavors(&mut self) {
        for (name, flavor) in &self.kueue.queues.flavors {
            if self.is_flagged(name) && flavor.metadata.annotation(AUTOSCALES) != Some("true") {
                let command = format!("kubectl annotate resourceflavor {} {AUTOSCALES}=true", shell(name));
                self.drafted.notes.push(format!("So that `check` knows that flavor {name} autoscales, run: {command}"));
            }
        }
    }

    fn resource_group(&self, shares: &Shares, is_general: bool, in_cohort: bool) -> Option<Value> {
        let supplies = shares.keys().filter(|(at, _)| (*at == GENERAL) == is_general);
        let (mut pools, mut covered): (BTreeSet<usize>, BTreeSet<&str>) =
            supplies.map(|(at, resource)| (*at, resource.as_str())).unzip();
        if is_general {
            pools.insert(GENERAL);
            covered.extend(["cpu", "memory"]);
        }
        let mut flavors = Vec::new();
        for at in pools {
            let mut resources = Vec::new();
            for &resource in &covered {
                let share = shares.get(&(at, resource.into())).copied().unwrap_or_default();
                let mut quota = json!({"name": resource, "nominalQuota": spell(resource, share.quota)});
                if in_cohort {
                    quota["borrowingLimit"] = spell(resource, share.shortfall()).into();
                }
                resources.push(quota);
            }
            flavors.push(json!({"name": self.pools.0[at].name, "resources": resources}));
        }
        (!flavors.is_empty()).then(|| json!({"coveredResources": covered, "flavors": flavors}))
    }

    fn add_cluster_queue(&mut self, demand: &Demand, shares: &Shares, in_cohort: bool, remarks: Vec<String>) {
        let admitted = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": demand.namespaces()});
        let groups = [true, false].into_iter().filter_map(|general| self.resource_group(shares, general, in_cohort));
        let mut spec = json!({
            "namespaceSelector": {"matchExpressions": [admitted]},
            "preemption": {"reclaimWithinCohort": "Never", "withinClusterQueue": "Never"},
            "resourceGroups": Value::from_iter(groups),
        });
        let name = |(at, resource): &Supply| format!("{resource} on {}", self.pools.0[*at].name);
        let mut comment = allot::account(demand, shares, self.sizing.headroom, name);
        comment.extend(remarks);
        if in_cohort {
            let queues = &self.kueue.queues;
            let is_taken = |name: &String| {
                queues.cohorts.contains_key(name)
                    || queues.cluster.values().any(|queue| queue.spec.cohort_name == *name)
            };
            let field = if self.kueue.settings.version == Version::V1beta1 { "cohort" } else { "cohortName" };
            spec[field] = unused("spare", is_taken).into();
            comment.push(match demand.grant {
                Some(_) => "Each queue of its cohort may borrow what was cut, while the others leave that idle.".into(),
                None => "Too little is spare for each queue to have its own, so its cohort shares that for rollouts and Jobs.".into(),
            });
        }
        comment.push("No preemption, so nothing is evicted.".into());
        self.add(comment, "ClusterQueue", json!({"name": demand.queue}), spec);
    }

    fn add_local_queue(&mut self, name: &str, namespace: &str) {
        let mut comment = vec![match self.kueue.queues.cluster.contains_key(name) {
            true => format!("ClusterQueue {name} exists already, and its quota is left as it is."),
            false => format!("The way into ClusterQueue {name} from namespace {namespace}."),
        }];
        if name == "default" {
            comment.push(
                "Not decided: under this name it takes all new work of its namespace, mapped or not. Map to another."
                    .into(),
            );
        }
        self.add(comment, "LocalQueue", json!({"name": name, "namespace": namespace}), json!({"clusterQueue": name}));
    }

    /// The draft that follows Volcano's queues. `new` are those of the `demands` that have no ClusterQueue.
    fn take_over(mut self, tree: &QueueTree, demands: &[Demand], new: &[&Demand]) -> Drafted {
        let mut succession = Succession::new(self.kueue, &self.pools, self.sizing, tree, new);
        let used = succession.allot(|supply, running| self.spare(supply, running));
        let (manifests, notes) = (succession.manifests(), succession.notes());
        for at in 0..self.pools.0.len() {
            if used.contains(&at) || (!used.is_empty() && self.is_flagged(&self.pools.0[at].name)) {
                self.add_flavor(at);
            }
        }
        self.drafted.manifests.extend(manifests);
        self.drafted.notes.extend(notes);
        let mut ways_in = BTreeSet::new();
        for demand in demands {
            ways_in.extend(demand.namespaces().into_iter().map(|namespace| (demand.queue, namespace)));
        }
        for branch in &tree.branches {
            ways_in
                .extend(branch.namespaces.iter().filter_map(|namespace| Some((branch.heir.as_deref()?, &**namespace))));
        }
        for (name, namespace) in ways_in {
            if self.kueue.queues.local(namespace, name).is_none() {
                self.add_local_queue(name, namespace);
            }
        }
        self.drafted
    }
}

/// The supplies of which one queue has less than it needs at times, and another has some.
fn shared(queues: &[Shares]) -> BTreeSet<&Supply> {
    let mut users = BTreeMap::<&Supply, (usize, bool)>::new();
    for (supply, share) in queues.iter().flatten() {
        let (count, is_short) = users.entry(supply).or_default();
        *count += 1;
        *is_short |= share.shortfall() > 0;
    }
    users.into_iter().filter(|&(_, (count, is_short))| count > 1 && is_short).map(|(supply, _)| supply).collect()
}

impl Drafter for Kueue {
    fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    fn has_queue(&self, namespace: &str, name: &str) -> bool {
        self.queues.local(namespace, name).is_some()
    }

    fn queue_label(&self) -> Option<&'static str> {
        Some(keys::QUEUE)
    }

    fn count_devices(&mut self, namespaces: &[String]) -> Vec<String> {
        let mappings = devices::lacking(self, namespaces);
        let instructions = devices::instructions(&mappings);
        self.settings.config.resources.device_class_mappings.extend(mappings);
        instructions
    }

    fn resource_quotas(&self, namespace: &str) -> Option<Vec<&ResourceQuota>> {
        let quotas = self.resource_quotas.get(namespace).into_iter().flat_map(BTreeMap::values);
        (!is_forbidden(&self.gaps, resource_quota::KIND)).then(|| quotas.collect())
    }

    fn equivalent(&self, subject: Subject) -> Option<Equivalent> {
        resource_quotas::equivalent(self, subject)
    }

    fn manifests(&self, demands: &[Demand], sizing: &Sizing) -> Result<Drafted> {
        let new: Vec<&Demand> =
            demands.iter().filter(|demand| !self.queues.cluster.contains_key(demand.queue)).collect();
        let work: Vec<Work> = new.iter().flat_map(|demand| demand.work()).collect();
        let mut sketch = Sketch { kueue: self, sizing, pools: Pools::of(self, &work), drafted: Drafted::default() };
        sketch.check_flag()?;
        sketch.note_unmarked_flavors();
        if let Some(tree) = sizing.tree {
            return Ok(sketch.take_over(tree, demands, &new));
        }

        let pool_of = |work: Work, resource: &str, extra| sketch.pools.serving(work, resource, extra, sizing.floor);
        let mut queues: Vec<Shares> = new.iter().map(|demand| allot::shares(demand, pool_of)).collect();
        let mut remarks = Vec::new();
        for (demand, shares) in new.iter().zip(&mut queues) {
            let spread = demand.grant.map(|grant| grants::spread(&sketch.pools, &self.nodes, grant, shares));
            remarks.push(spread.unwrap_or_default());
            sketch.count_arrivals(demand, shares);
        }
        allot::allot(&mut queues, sizing.headroom, |supply, running| sketch.spare(supply, running));

        for at in 0..sketch.pools.0.len() {
            let is_used = queues.iter().any(|shares| at == GENERAL || shares.keys().any(|(pool, _)| *pool == at));
            // An unused pool that autoscales still adds to the general one, which `check` has to know.
            if is_used || (!queues.is_empty() && sketch.is_flagged(&sketch.pools.0[at].name)) {
                sketch.add_flavor(at);
            }
        }
        let shared = shared(&queues);
        for ((demand, shares), remarks) in new.into_iter().zip(&queues).zip(remarks) {
            sketch.add_cluster_queue(demand, shares, shares.keys().any(|supply| shared.contains(supply)), remarks);
        }
        for demand in demands {
            for namespace in demand.namespaces() {
                sketch.add_local_queue(demand.queue, namespace);
            }
        }
        Ok(sketch.drafted)
    }

    fn template_patch(&self, queue: &str) -> Value {
        json!({"metadata": {"labels": {keys::QUEUE: queue}}})
    }

    fn available(&self, quota: &[Quota]) -> Available {
        landing::available(self, quota)
    }

    fn landings(&self, next: &Next, available: &Available) -> Result<Vec<Landing>, String> {
        landing::all(self, next, available)
    }

    fn roaming(&self, owners: &[&Next], quota: &[Quota]) -> Roaming {
        roaming::foresee(self, owners, quota)
    }

    fn preemptor(&self) -> Option<&'static str> {
        Some("kube-scheduler")
    }

    fn beyond_nodes(&self) -> Vec<Finding> {
        hardware::beyond_nodes(self)
    }
}
