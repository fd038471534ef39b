//! Finds the ResourceQuotas that would refuse what Kueue has admitted, what is to wait for it, or its Workloads.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::equivalent;
use crate::k8s::quantity::{Amounts, add_to};
use crate::k8s::resource_quota::{Limit, ResourceQuota, Subject};
use crate::kueue::Kueue;
use crate::kueue::owners::adapter::Work;
use crate::kueue::owners::adapter_of;
use crate::kueue::preemption::tree::Tree;
use crate::text::{count, shell, some_of};
use crate::verdict::judged::Judged;
use crate::verdict::placement::Line;
use crate::verdict::problem::{Code, Finding, Problem};
use crate::verdict::unit::Unit;

const WORKLOADS: &str = "count/workloads.kueue.x-k8s.io";

/// What one namespace has in the queues, once an import is made.
#[derive(Default)]
struct Load {
    /// With the number of pods, whether or not a queue has quota for that.
    charged: Amounts,
    workloads: i64,
    /// Those that the import makes.
    new_workloads: i64,
}

impl Load {
    fn add(&mut self, lines: &[Line], pods: u32) {
        for line in lines.iter().filter(|line| line.resource != "pods") {
            add_to(&mut self.charged, line.resource.clone(), line.amount.saturating_mul(pods.into()));
        }
        add_to(&mut self.charged, "pods".into(), pods.into());
    }

    fn of(&self, resource: &str) -> i64 {
        self.charged.get(resource).copied().unwrap_or(0)
    }
}

/// For those of `namespaces` that have a ResourceQuota.
fn loads<'a>(kueue: &Kueue, namespaces: &'a [String], pods: &[Judged], units: &[Unit]) -> BTreeMap<&'a str, Load> {
    let mut loads = BTreeMap::<&str, Load>::new();
    for namespace in namespaces.iter().filter(|name| kueue.resource_quotas.contains_key(*name)) {
        let load = loads.entry(namespace).or_default();
        for workload in kueue.workloads.within(std::slice::from_ref(namespace)) {
            load.workloads += 1;
            for set in workload.sets.iter().filter(|_| workload.holds_quota()) {
                load.add(&set.lines, set.count.saturating_sub(set.reclaimed));
            }
        }
    }
    for unit in units {
        let first = &pods[unit.first_row()].pod;
        let Some(load) = loads.get_mut(&*first.namespace).filter(|_| !unit.joins) else { continue };
        let left = kueue.workloads.named(&first.namespace, &adapter_of(unit).workload_name(&Work::of(unit, first)));
        load.new_workloads += i64::from(left.is_none());
        for set in unit.admission.sets.iter().filter(|_| !left.is_some_and(|workload| workload.holds_quota())) {
            load.add(&set.lines, set.charged);
        }
    }
    loads
}

/// The ClusterQueues that take work from one namespace.
#[derive(Default)]
struct Intake<'a> {
    names: BTreeSet<&'a str>,
    /// The most that they could admit together, with all that they may borrow.
    most: Amounts,
}

impl<'a> Intake<'a> {
    fn of(kueue: &'a Kueue, tree: &Tree, namespace: &str) -> Self {
        let mut intake = Self::default();
        let mut from_root = BTreeMap::<_, i128>::new();
        for local in kueue.queues.locals_in(namespace) {
            let Some((name, queue)) = kueue.queues.cluster.get_key_value(&local.spec.cluster_queue) else { continue };
            let selector = queue.spec.namespace_selector.as_ref();
            let is_selected =
                selector.is_some_and(|selector| kueue.settings.selects(selector, namespace) != Some(false));
            let Some(at) = tree.queue(name).filter(|_| is_selected && intake.names.insert(name)) else { continue };
            for &slot in tree.nodes[at].limits.keys() {
                let (root, most) = (tree.nodes[at].root, tree.potential(at, slot));
                let below = tree.path(at).filter(|&node| node != root);
                let kept = below.map(|node| tree.limits(node, slot).kept()).sum::<i128>().min(most);
                // Queues of one cohort borrow the same quota, so that counts once.
                let taken = from_root.entry((root, slot)).or_default();
                let more = (most - kept).min(tree.limits(root, slot).quota - *taken);
                *taken += more;
                let most = i64::try_from(kept + more).unwrap_or(i64::MAX);
                add_to(&mut intake.most, tree.slots[slot].1.to_owned(), most);
            }
        }
        intake
    }

    /// What `used` would grow to, if the queues were filled with pods like those in them now.
    fn filled(&self, load: &Load, used: i64) -> Option<i64> {
        let grown = self.most.iter().filter(|(resource, _)| load.of(resource) > 0).map(|(resource, &most)| {
            let charged = load.of(resource);
            i64::try_from(i128::from(used) * i128::from(most.max(charged)) / i128::from(charged)).unwrap_or(i64::MAX)
        });
        grown.min()
    }

    /// How much the limit would count with the queues full. `None` if they add nothing to it, as far as can be told.
    fn reach(&self, kueue: &Kueue, load: &Load, limit: &Limit) -> Option<i64> {
        if matches!(limit.subject, Subject::Other | Subject::Nothing(_)) {
            return None;
        }
        let Some(resource) = equivalent(kueue, limit.subject).map(|found| found.resource) else {
            return self.filled(load, limit.used.filter(|&used| used > 0)?);
        };
        let charged = load.of(&resource);
        let used = limit.used.unwrap_or(charged);
        match self.most.get(&resource) {
            Some(0) => None,
            Some(&most) if matches!(limit.subject, Subject::Limits(_)) => self.filled(load, used).max(Some(most)),
            // What it counts beyond the charges are pods that wait, or are in no queue.
            Some(&most) => Some(most.max(charged).saturating_add((used - charged).max(0))),
            None if resource == "pods" => Some(self.filled(load, charged)?.saturating_add((used - charged).max(0))),
            None if kueue.tariff().ignores_undeclared() && used > 0 => self.filled(load, used),
            // Kueue admits nothing that asks for it.
            None => None,
        }
    }
}

/// A command that takes these limits out, and leaves the quota's others.
fn removal<'a>(quota: &ResourceQuota, keys: impl IntoIterator<Item = &'a str>) -> String {
    let hard: Map<String, Value> = keys.into_iter().map(|key| (key.into(), Value::Null)).collect();
    let patch = json!({"spec": {"hard": hard}}).to_string();
    let [namespace, name, patch] = [&quota.metadata.namespace, &quota.metadata.name, &patch].map(|word| shell(word));
    format!("`kubectl -n {namespace} patch resourcequota {name} --type merge -p {patch}`")
}

fn over_pods(kueue: &Kueue, quota: &ResourceQuota, intake: &Intake, load: &Load) -> Option<Problem> {
    // A pod exists while it waits behind Kueue's gate, and so is counted. A suspended owner has no pods.
    let gates_pods = !kueue.settings.ignores_pods();
    let (mut binding, mut is_exceeded) = (Vec::new(), false);
    for limit in quota.limits() {
        // Which pods will come is unknown, so a scope that has none now is taken to stay empty.
        if quota.is_scoped() && (limit.hard == 0 || limit.used == Some(0)) {
            continue;
        }
        let Some(reach) = intake.reach(kueue, load, &limit) else { continue };
        if reach > limit.hard || (reach == limit.hard && gates_pods) {
            is_exceeded |= reach > limit.hard;
            binding.push((limit, reach));
        }
    }
    if binding.is_empty() {
        return None;
    }
    let figures = binding
        .iter()
        .map(|(limit, reach)| format!("{} {} (limit {})", limit.spell(*reach), limit.key, limit.spell(limit.hard)));
    let scope = if quota.is_scoped() { format!(" for pods in the scope {}", quota.scope()) } else { String::new() };
    let mut harms = Vec::new();
    if is_exceeded {
        harms.push(match kueue.settings.waits_for_pods() && kueue.settings.config_known() {
            true => "work that Kueue admits may have its pods refused, and then holds quota until waitForPodsReady evicts it",
            false => "work that Kueue admits may have its pods refused, and then holds quota for nothing",
        });
    }
    if gates_pods {
        harms.push("a pod that should wait its turn cannot be created");
    }
    let message = format!(
        "with ClusterQueue {} full, namespace {} would ask for {}{scope}: {}",
        some_of(&intake.names, 3),
        quota.metadata.namespace,
        some_of(figures, 6),
        harms.join("; ")
    );
    let code = Code::ResourceQuotaConflict;
    Some(if quota.goes_by_priority() {
        let hint = "keep it, since it may be all that stops pods of that priority from preempting others; keep such work within it";
        code.problem(message, format!("{hint}, and pass --allow {code}"))
    } else {
        let command = removal(quota, binding.iter().map(|(limit, _)| limit.key));
        let hint = format!(
            "keep it while work outside the queues needs a limit; once all of the namespace's work is queued, run {command}, which stops no pod"
        );
        code.problem(message, hint)
    })
}

/// A quota with a scope counts nothing but pods and volumes.
fn over_workloads(quota: &ResourceQuota, load: &Load) -> Option<Problem> {
    let limit = quota.limits().find(|limit| limit.key == WORKLOADS && !quota.is_scoped())?;
    let used = limit.used.unwrap_or(0).max(load.workloads);
    // An import needs one more, for its fence, and so does the next work that is submitted.
    if used.saturating_add(load.new_workloads) < limit.hard {
        return None;
    }
    let harm = match load.new_workloads {
        0 => "so Kueue can make none for new work, which then never starts".into(),
        new => format!("and the import makes {new} and a fence, so it may stop part of the way, with no harm to a pod"),
    };
    let message = format!(
        "namespace {} may have {} and has {used}, {harm}",
        quota.metadata.namespace,
        count(usize::try_from(limit.hard).unwrap_or(usize::MAX), "Workload")
    );
    let hint = format!("raise that limit, or take it out with {}", removal(quota, [WORKLOADS]));
    Some(Code::WorkloadCountLimited.problem(message, hint))
}

/// `units` are what an import is about to add, and are made of `pods`.
pub fn find(kueue: &Kueue, namespaces: &[String], pods: &[Judged], units: &[Unit]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if kueue.resource_quotas.is_empty() {
        return findings;
    }
    let tree = Tree::of(&kueue.queues);
    for (namespace, load) in loads(kueue, namespaces, pods, units) {
        let intake = Intake::of(kueue, &tree, namespace);
        if intake.names.is_empty() && load.new_workloads == 0 {
            continue;
        }
        for quota in kueue.resource_quotas[namespace].values() {
            let over_pods =
                over_pods(kueue, quota, &intake, &load).filter(|_| kueue.settings.watches_queued(namespace));
            let problems = over_pods.into_iter().chain(over_workloads(quota, &load));
            findings.extend(problems.map(|problem| Finding { problem, object: Some(quota.title()) }));
        }
    }
    findings
}
