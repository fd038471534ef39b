//! Lays what a queue is granted over the flavors. The limits that a grant comes from know of none.

use super::pools::{GENERAL, Pools};
use crate::k8s::node::{Nodes, held_by, is_accelerator};
use crate::k8s::quantity::spell;
use crate::scheduler::allot::{Allowance, Shares, apportion, rounded_down};
use crate::scheduler::grant::Grant;

/// The pools that the queue takes a resource from now. Failing any, it is the one that holds the most.
fn pools_for(pools: &Pools, nodes: &Nodes, shares: &Shares, resource: &str) -> Vec<usize> {
    let used = Vec::from_iter(shares.keys().filter(|(_, name)| name == resource).map(|(at, _)| *at));
    if !used.is_empty() {
        return used;
    }
    let models = (GENERAL + 1..pools.0.len()).rev().filter(|_| is_accelerator(resource));
    vec![models.max_by_key(|&at| held_by(pools.0[at].nodes.values().copied(), nodes, resource)).unwrap_or(GENERAL)]
}

/// The same part of what the nodes hold of `resource` as the largest that the grant has of any other.
fn in_proportion(nodes: &Nodes, grant: &Grant, resource: &str) -> Option<i64> {
    let held = |resource: &str| held_by(nodes.values(), nodes, resource).filter(|&held| held > 0).map(i128::from);
    let all = held(resource)?;
    let parts = grant.amounts.iter().filter_map(|(other, &amount)| Some(all * i128::from(amount) / held(other)?));
    Some(rounded_down(resource, i64::try_from(parts.max()?.min(all)).ok()?)).filter(|&part| part > 0)
}

/// Sets what each of a queue's shares is allowed. Returns what its comment has to say of that.
pub fn spread(pools: &Pools, nodes: &Nodes, grant: &Grant, shares: &mut Shares) -> Vec<String> {
    let mut comment = Vec::new();
    for (resource, &amount) in &grant.amounts {
        let chosen = pools_for(pools, nodes, shares, resource);
        let running = |at: &usize| shares.get(&(*at, resource.clone())).map_or(0, |share| share.running);
        let parts = apportion(resource, amount, &Vec::from_iter(chosen.iter().map(running)));
        let mut placed = Vec::new();
        for (&at, part) in chosen.iter().zip(parts) {
            shares.entry((at, resource.clone())).or_default().allowance = Allowance::Limit(part);
            placed.push(format!("{} on {}", spell(resource, part), pools.0[at].name));
        }
        if is_accelerator(resource) && amount > 0 && pools.0.len() > 2 {
            comment.push(format!(
                "Not decided: the limit on {resource} was for any model, and quota is for one. It is drafted as {}.",
                placed.join(", ")
            ));
        }
    }
    // Kueue admits nothing past a quota, so the little that runs now would become the limit in place of the grant.
    for resource in ["cpu", "memory"].into_iter().filter(|resource| !grant.amounts.contains_key(*resource)) {
        comment.push(match in_proportion(nodes, grant, resource) {
            Some(part) => {
                shares.entry((GENERAL, resource.into())).or_default().allowance = Allowance::AtLeast(part);
                format!(
                    "Nothing limited {resource}, so it gets as large a part of the nodes' as it has of anything else."
                )
            }
            None => {
                format!("Not decided: nothing limited {resource}, so it has only enough for what runs. Raise that.")
            }
        });
    }
    comment
}
