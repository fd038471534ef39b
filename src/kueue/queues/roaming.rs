//! Pods that may be given another flavor when they are replaced, and whose quota they could then take.
//!
//! Kueue gives each new pod the first flavor that has quota at that moment, wherever the one before it ran, and never
//! moves it back. No order of flavors prevents that: a rollout spills over while its old pods still hold their quota.

use std::collections::{BTreeMap, BTreeSet};

use super::landing::{may_take, open_queue, pods_on, totals};
use crate::kueue::Kueue;
use crate::kueue::api::{ClusterQueue, FlavorSpec};
use crate::kueue::preemption::tree::{At, Slot, Tree, Usage};
use crate::scheduler::draft::{Crowding, Next, Renewal, Roaming};
use crate::verdict::totals::Quota;

/// How much of a resource the owner's pods could bring to a flavor and keep there. A CronJob's pods give it back.
pub fn arriving(kueue: &Kueue, next: &Next, flavor: &FlavorSpec, resource: &str) -> i64 {
    if matches!(next.renewal, Renewal::Scheduled { .. }) || !may_take(next, flavor) {
        return 0;
    }
    let each = next.like.asks().find(|line| line.resource == resource).map_or(0, |line| line.amount);
    each.saturating_mul(next.nodes.len() as i64 - pods_on(kueue, next, flavor))
}

/// One flavor from which an owner's next pods could take a resource.
struct Choice {
    slot: Slot,
    /// What one pod asks for.
    each: i128,
    /// What its pods hold there now, and what they could bring.
    held: i128,
    arriving: i128,
}

/// What an owner's next pods could take of one resource.
struct Need {
    owner: usize,
    queue: At,
    /// What has to be let in together.
    amount: i128,
    inherits_room: bool,
    choices: Vec<Choice>,
}

impl Need {
    /// Whether each pod that moves leaves behind what `other` needs, on a flavor that `other` can take.
    fn makes_way_for(&self, other: &Need) -> bool {
        let serves = |left: &Choice| left.each >= other.amount && other.choices.iter().any(|its| its.slot == left.slot);
        self.queue == other.queue && self.choices.iter().filter(|choice| choice.held > 0).all(serves)
    }
}

fn needs_of(kueue: &Kueue, tree: &Tree, owner: usize, next: &Next, queue: &ClusterQueue) -> Vec<Need> {
    let Some(at) = tree.queue(&queue.metadata.name) else { return Vec::new() };
    let mut needs = Vec::new();
    for line in next.like.asks() {
        let (each, mut choices) = (i128::from(line.amount), Vec::new());
        for quotas in queue.flavors().filter(|quotas| quotas.resources.iter().any(|quota| quota.name == line.resource))
        {
            let flavor = kueue.queues.flavors.get(&quotas.name).filter(|flavor| may_take(next, &flavor.spec));
            let Some((flavor, slot)) = flavor.zip(tree.slot(&quotas.name, &line.resource)) else { continue };
            let held = each * i128::from(pods_on(kueue, next, &flavor.spec));
            let arriving = arriving(kueue, next, &flavor.spec, &line.resource).into();
            choices.push(Choice { slot, each, held, arriving });
        }
        let amount = each * i128::from(next.at_once());
        needs.push(Need { owner, queue: at, amount, inherits_room: next.inherits_room(), choices });
    }
    needs
}

/// The pods that could move in, by the flavor's resource and then by queue.
type Arrivals<'a> = BTreeMap<Slot, BTreeMap<At, Vec<(&'a Need, &'a Choice)>>>;

/// The owners whose pods could leave too little on this flavor: none if it has too little as it is.
/// `None` if it has enough, whoever moves.
fn rivals(need: &Need, choice: &Choice, arrivals: &Arrivals, usage: &Usage) -> Option<BTreeSet<usize>> {
    let (mut usage, slot, mut rivals) = (usage.clone(), choice.slot, BTreeSet::new());
    if need.inherits_room {
        usage.change(need.queue, slot, -choice.held);
    }
    let before = usage.available(need.queue, slot);
    if before < need.amount {
        return Some(rivals);
    }
    let (nodes, untouched) = (&usage.tree.nodes, usage.clone());
    for (&queue, movers) in arrivals.get(&slot).into_iter().flatten() {
        let could_move = |(other, its): &&(&Need, &Choice)| {
            other.owner != need.owner && its.each <= untouched.available(queue, slot) && !other.makes_way_for(need)
        };
        if nodes[queue].root != nodes[need.queue].root {
            continue;
        }
        let movers = Vec::from_iter(movers.iter().filter(could_move));
        let wanted: i128 = movers.iter().map(|(_, its)| its.arriving).sum();
        usage.change(queue, slot, wanted.min(usage.available(queue, slot)).max(0));
        rivals.extend(movers.iter().map(|(other, _)| other.owner));
    }
    (usage.available(need.queue, slot) < need.amount).then_some(rivals)
}

fn crowding(need: &Need, arrivals: &Arrivals, usage: &Usage) -> Option<Crowding> {
    let mut first = None;
    for choice in &need.choices {
        let rivals = rivals(need, choice, arrivals, usage)?;
        if first.is_none() && !rivals.is_empty() {
            first = Some(Crowding { flavor: usage.tree.slots[choice.slot].0.into(), rivals: Vec::from_iter(rivals) });
        }
    }
    first
}

pub fn foresee(kueue: &Kueue, owners: &[&Next], checked: &[Quota]) -> Roaming {
    let (tree, mut needs) = (Tree::of(&kueue.queues), Vec::new());
    for (owner, next) in owners.iter().enumerate() {
        if let Ok(queue) = open_queue(kueue, next) {
            needs.extend(needs_of(kueue, &tree, owner, next, queue));
        }
    }
    let mut arrivals = Arrivals::new();
    for need in &needs {
        for choice in need.choices.iter().filter(|choice| choice.arriving > 0) {
            arrivals.entry(choice.slot).or_default().entry(need.queue).or_default().push((need, choice));
        }
    }
    let [now, imported] = [&[], checked].map(|checked| Usage::of(&tree, &totals(kueue, checked)));
    let mut roaming = Roaming::default();
    for need in needs.iter().filter(|need| need.choices.iter().any(|choice| arrivals.contains_key(&choice.slot))) {
        roaming.crowded.extend(crowding(need, &arrivals, &imported).map(|crowding| (need.owner, crowding)));
    }
    // Until the pods that run are counted, their quota seems free.
    for (&slot, by_queue) in &arrivals {
        for (&queue, movers) in by_queue {
            let wanted: i128 = movers.iter().map(|(_, its)| its.arriving).sum();
            if wanted.min(now.available(queue, slot)) > imported.available(queue, slot).max(0) {
                roaming.early.extend(movers.iter().map(|(need, _)| (need.owner, tree.slots[slot].0.to_owned())));
            }
        }
    }
    roaming
}
