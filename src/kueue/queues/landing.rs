//! Whether a queue would let an owner's next pods in, and which flavors Kueue could give them (`findFlavorForPodSets`).

use std::collections::BTreeMap;

use super::quota::used;
use super::{hardware, route};
use crate::handover::kinds as makers;
use crate::k8s::quantity::spell;
use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, Flavor, FlavorSpec, ResourceGroup};
use crate::kueue::next_pods::obstacles::to_templates;
use crate::kueue::preemption::tree::{Tree, Usage};
use crate::scheduler::draft::{Available, Landing, Next, Renewal, advice};
use crate::verdict::Verdict;
use crate::verdict::placement::Line;
use crate::verdict::problem::Code;
use crate::verdict::totals::{Account, Quota};

/// A flavor, and whether it has quota for the pods now.
type Offer<'a> = (&'a Flavor, bool);

/// Whether Kueue would consider the flavor for these pods.
pub fn may_take(next: &Next, flavor: &FlavorSpec) -> bool {
    let shape = next.like.shape;
    shape.agrees_with(&flavor.node_labels) && shape.tolerates(&flavor.node_taints, &flavor.tolerations)
}

/// How many of the owner's pods run on the flavor's nodes, or may.
pub fn pods_on(kueue: &Kueue, next: &Next, flavor: &FlavorSpec) -> i64 {
    let is_on_it = |name: &&&str| kueue.nodes.get(**name).is_none_or(|node| node.carries(&flavor.node_labels));
    next.nodes.iter().filter(is_on_it).count() as i64
}

struct Door<'a> {
    kueue: &'a Kueue,
    queue: &'a ClusterQueue,
    next: &'a Next<'a>,
    available: &'a Available,
}

impl<'a> Door<'a> {
    /// What the queue can take, and what the owner's pods give back.
    fn available(&self, flavor: &Flavor, line: &Line) -> i64 {
        let account = (self.queue.metadata.name.clone(), flavor.metadata.name.clone(), line.resource.clone());
        let available = self.available.get(&account).copied().unwrap_or(0);
        let inherited = if self.next.inherits_room() { pods_on(self.kueue, self.next, &flavor.spec) } else { 0 };
        available.saturating_add(line.amount.saturating_mul(inherited))
    }

    /// A queue that preempts does so for each pod that finds no quota, so there has to be enough for a whole surge.
    fn pods(&self) -> i64 {
        match self.next.renewal {
            Renewal::Rolling { .. } if self.queue.spec.preemption.preempts() => {
                (self.next.nodes.len() as i64).saturating_mul(1 + i64::from(self.next.inherits_room()))
            }
            _ => self.next.at_once(),
        }
    }

    /// The flavors of a group that Kueue could give the pods, with the one that it would give them now in front.
    fn flavors(&self, group: &'a ResourceGroup, asked: &[&Line]) -> Result<Vec<Offer<'a>>, String> {
        let name = &self.queue.metadata.name;
        let (mut now, mut later, mut shortage) = (Vec::new(), Vec::new(), None);
        for quotas in &group.flavors {
            let Some(flavor @ Flavor { spec, .. }) = self.kueue.queues.flavors.get(&quotas.name) else { continue };
            if !may_take(self.next, spec) {
                continue;
            }
            let lack =
                |line: &Line| line.amount.saturating_mul(self.pods()).saturating_sub(self.available(flavor, line));
            let Some(line) = asked.iter().find(|line| lack(line) > 0) else {
                now.push((flavor, true));
                continue;
            };
            shortage.get_or_insert(format!(
                "{} {} short on flavor {}",
                spell(&line.resource, lack(line)),
                line.resource,
                quotas.name
            ));
            let could_hold = |line: &&Line| {
                let quota = quotas.resources.iter().find(|quota| quota.name == line.resource);
                quota.is_some_and(|quota| quota.nominal_quota.amount(&line.resource) >= line.amount)
            };
            later.extend(asked.iter().all(could_hold).then_some((flavor, false)));
        }
        match shortage {
            _ if !now.is_empty() => Ok([now, later].concat()),
            Some(shortage) => {
                Err(format!("ClusterQueue {name} is {shortage} for its next pods. {}", self.next.remedy("quota")))
            }
            None => Err(format!(
                "its selectors or tolerations rule out every flavor of ClusterQueue {name}. Give that a flavor for its nodes"
            )),
        }
    }

    fn landing(&self, offers: &[Offer]) -> Landing {
        let mut landing = Landing { autoscales: true, has_quota: true, ..Landing::default() };
        for (Flavor { metadata, spec, .. }, has_quota) in offers {
            landing.has_quota &= has_quota;
            landing.flavors.extend((!spec.node_labels.is_empty()).then(|| metadata.name.clone()));
            landing.node_labels.extend(spec.node_labels.clone());
            landing.tolerations.extend(spec.tolerations.clone());
            landing.autoscales &= hardware::grows(&metadata.name, &spec.node_labels, hardware::annotated(self.kueue));
        }
        landing
    }
}

/// What is in use once the checked pods are in.
pub fn totals(kueue: &Kueue, checked: &[Quota]) -> BTreeMap<Account, i64> {
    let mut totals = used(kueue);
    for row in checked {
        totals.insert((row.queue.clone(), row.flavor.clone(), row.resource.clone()), row.after());
    }
    totals
}

pub fn available(kueue: &Kueue, checked: &[Quota]) -> Available {
    let tree = Tree::of(&kueue.queues);
    let (usage, mut available) = (Usage::of(&tree, &totals(kueue, checked)), Available::new());
    for (name, queue) in &kueue.queues.cluster {
        for flavor in queue.flavors() {
            for quota in &flavor.resources {
                let Some((at, slot)) = tree.queue(name).zip(tree.slot(&flavor.name, &quota.name)) else { continue };
                let left = i64::try_from(usage.available(at, slot)).unwrap_or(i64::MAX);
                available.insert((name.clone(), flavor.name.clone(), quota.name.clone()), left);
            }
        }
    }
    available
}

/// The ClusterQueue, unless something keeps all of the owner's work out of it.
pub fn open_queue<'a>(kueue: &'a Kueue, next: &Next) -> Result<&'a ClusterQueue, String> {
    let mut verdict = Verdict::default();
    let queue = kueue.queues.follow(next.namespace, next.queue, &mut verdict);
    if let Some(queue) = queue {
        route::check_namespace(queue, next.namespace, &kueue.settings, &mut verdict);
        verdict.flag_each(kueue.queues.defect(queue));
    }
    // Where Kueue would merely leave the next pods alone, they still run.
    let integration = if let Renewal::Scheduled { .. } = next.renewal { "batch/job" } else { "pod" };
    let kind = makers::ALL.iter().find(|kind| kind.queued_by() == Some(integration));
    let obstacle = kind.and_then(|kind| to_templates(&kueue.settings, *kind, next.namespace));
    verdict.flag_each(obstacle.filter(|problem| problem.code != Code::IntegrationOff));
    verdict.pass().map_err(|problem| advice(&problem))?;
    queue.ok_or_else(|| format!("there is no queue {}", next.queue))
}

pub fn all(kueue: &Kueue, next: &Next, available: &Available) -> Result<Vec<Landing>, String> {
    let queue = open_queue(kueue, next)?;
    let is_lenient = kueue.settings.config.resources.quota_check_strategy == "IgnoreUndeclared";
    if let Some(line) = next.like.asks().find(|line| !queue.covers(&line.resource) && !is_lenient) {
        return Err(format!("ClusterQueue {} has no quota for {}. Give it some", queue.metadata.name, line.resource));
    }
    let (door, mut choices) = (Door { kueue, queue, next, available }, Vec::new());
    let place = Line { resource: "pods".into(), flavor: String::new(), amount: 1 };
    for group in &queue.spec.resource_groups {
        let asked: Vec<&Line> =
            next.like.asks().chain([&place]).filter(|line| group.covered_resources.contains(&line.resource)).collect();
        if !asked.is_empty() {
            choices.push(door.flavors(group, &asked)?);
        }
    }
    let likeliest: Vec<Offer> = choices.iter().map(|flavors| flavors[0]).collect();
    let mut landings = vec![door.landing(&likeliest)];
    for (group, flavors) in choices.iter().enumerate() {
        for &flavor in &flavors[1..] {
            let mut other = likeliest.clone();
            other[group] = flavor;
            landings.push(door.landing(&other));
        }
    }
    Ok(landings)
}
