//! Shares what the nodes have to spare between drafted queues.
//!
//! Each queue gets what runs in it. Then comes the least that lets each of its owners bring in its next pods, then
//! room for pods that may move in from other pools, and last the headroom, in proportion. A grant takes the place of the headroom.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::{Demand, Renewal, Work};
use crate::k8s::quantity::{is_bytes, spell};
use crate::text::{count, some_of};
use crate::verdict::placement::Line;

/// A pool of nodes, by its position, and a resource.
pub type Supply = (usize, String);

/// What a grant means for one share.
#[derive(Clone, Copy, Debug, Default)]
pub enum Allowance {
    #[default]
    Headroom,
    /// This much, unless its pods need more.
    Limit(i64),
    /// This much, unless the headroom comes to more.
    AtLeast(i64),
}

/// One queue's part of one supply.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub running: i64,
    pub allowance: Allowance,
    /// With this much more, its owners can bring in their next pods one after the other.
    least: i64,
    /// What all of its scheduled work adds, and what its largest rollout does.
    scheduled: i64,
    surge: i64,
    /// Whether some owner's next pods count on it.
    is_awaited: bool,
    /// What its pods in other pools would take, if their replacements all came to this one.
    pub arriving: i64,
    /// How much of that it is to have, or to borrow.
    allowed: i64,
    /// What it would get, if there were enough.
    wished: i64,
    pub quota: i64,
}

impl Share {
    /// Pods that move in do no harm unless next pods count on the same quota.
    fn contested(&self) -> i64 {
        if self.is_awaited { self.arriving } else { 0 }
    }

    /// How much it needs from other queues, at times.
    pub fn shortfall(&self) -> i64 {
        let granted = match self.allowance {
            Allowance::Headroom => 0,
            Allowance::Limit(amount) | Allowance::AtLeast(amount) => amount,
        };
        (self.running.saturating_add(self.least).saturating_add(self.allowed).max(granted) - self.quota).max(0)
    }
}

pub type Shares = BTreeMap<Supply, Share>;

/// `pool_of` says which pool the work takes a resource from, if it needs room for so many extra pods.
pub fn shares(demand: &Demand, pool_of: impl Fn(Work, &str, i64) -> usize) -> Shares {
    let mut shares = Shares::new();
    // A queue that has quota for pods charges each for its place.
    let counts_pods = demand.grant.is_some_and(|grant| grant.amounts.contains_key("pods"));
    let place = counts_pods.then(|| Line { resource: "pods".into(), flavor: String::new(), amount: 1 });
    for &pod in &demand.pods {
        for line in pod.asks().chain(&place) {
            let share = shares.entry((pool_of(pod, &line.resource, 0), line.resource.clone())).or_default();
            share.running = share.running.saturating_add(line.amount);
        }
    }
    for next in &demand.next {
        for line in next.like.asks().chain(&place) {
            let share =
                shares.entry((pool_of(next.like, &line.resource, next.extra()), line.resource.clone())).or_default();
            let extra = line.amount.saturating_mul(next.extra());
            share.least = share.least.max(extra);
            share.is_awaited = true;
            match next.renewal {
                Renewal::InPlace => {}
                Renewal::Rolling { surge, .. } => {
                    share.surge = share.surge.max(line.amount.saturating_mul(surge.into()))
                }
                Renewal::Scheduled { .. } => share.scheduled = share.scheduled.saturating_add(extra),
            }
        }
    }
    shares
}

/// What a person would round this amount to.
fn step(resource: &str, amount: u128) -> u128 {
    match resource {
        "cpu" if amount > 1000 => 100,
        _ if is_bytes(resource) && amount > 16 << 30 => 1 << 30,
        _ if is_bytes(resource) => 1 << 20,
        _ => 1,
    }
}

pub fn rounded_down(resource: &str, amount: i64) -> i64 {
    amount - amount % i64::try_from(step(resource, amount.unsigned_abs().into())).unwrap_or(1)
}

/// Splits an amount in proportion to the weights, or evenly if all are zero. The parts add up to it.
pub fn apportion(resource: &str, mut amount: i64, weights: &[i64]) -> Vec<i64> {
    let is_even = weights.iter().all(|&weight| weight == 0);
    let weights = Vec::from_iter(weights.iter().map(|&weight| if is_even { 1 } else { i128::from(weight) }));
    let (mut rest, mut parts) = (weights.iter().sum::<i128>(), Vec::new());
    for weight in weights {
        let exact = i64::try_from(i128::from(amount) * weight / rest.max(1)).unwrap_or(amount);
        let part = if weight == rest { exact } else { rounded_down(resource, exact) };
        parts.push(part);
        (amount, rest) = (amount - part, rest - weight);
    }
    parts
}

pub fn with_headroom(resource: &str, amount: i64, percent: u32) -> i64 {
    let wanted = (u128::from(amount.unsigned_abs()) * (100 + u128::from(percent))).div_ceil(100);
    i64::try_from(wanted.next_multiple_of(step(resource, wanted))).unwrap_or(i64::MAX)
}

fn divide(resource: &str, shares: &mut [&mut Share], mut spare: i64) {
    let arriving = shares.iter().fold(0_i64, |sum, share| sum.saturating_add(share.arriving));
    let holds_all = shares.iter().all(|share| share.least.saturating_add(arriving) <= spare);
    for share in shares.iter_mut() {
        let given = share.least.min(spare);
        share.quota = share.running.saturating_add(given);
        spare -= given;
    }
    // The smallest first, so that most queues have all that they need.
    let mut contested = Vec::from_iter(shares.iter_mut());
    contested.sort_by_key(|share| share.contested());
    for share in contested {
        let given = share.contested().min(spare);
        share.quota = share.quota.saturating_add(given);
        spare -= given;
        // A pod that moves in keeps what it borrows, so it may borrow only if that leaves enough for everyone.
        share.allowed = if holds_all { share.contested() } else { given };
    }
    let lack = |share: &Share| u128::from((share.wished - share.quota).unsigned_abs());
    let mut lacking: u128 = shares.iter().map(|share| lack(share)).sum();
    for share in shares {
        let (lack, left) = (lack(share), u128::from(spare.unsigned_abs()));
        let part = if left >= lacking { lack } else { left * lack / lacking };
        // What is rounded off goes to the queues that follow.
        let given = if part == lack { part } else { part - part % step(resource, part) };
        let given = i64::try_from(given).unwrap_or(0);
        share.quota += given;
        spare -= given;
        lacking -= lack;
    }
}

/// Sets each quota. `spare` says how much a supply has left once so much runs in the drafted queues; `None` is no limit.
pub fn allot(queues: &mut [Shares], headroom: u32, spare: impl Fn(&Supply, i64) -> Option<i64>) {
    let supplies: BTreeSet<Supply> = queues.iter().flat_map(Shares::keys).cloned().collect();
    for supply @ (_, resource) in &supplies {
        let mut shares: Vec<&mut Share> = queues.iter_mut().filter_map(|shares| shares.get_mut(supply)).collect();
        for share in &mut shares {
            let next = share.scheduled.saturating_add(share.surge).max(share.least).saturating_add(share.contested());
            let usual = with_headroom(resource, share.running, headroom).max(share.running.saturating_add(next));
            let needed = share.running.saturating_add(share.least).saturating_add(share.contested());
            share.wished = match share.allowance {
                Allowance::Headroom => usual,
                Allowance::Limit(amount) => amount.max(needed),
                Allowance::AtLeast(amount) => amount.max(usual),
            };
            share.quota = share.wished;
        }
        let running = shares.iter().fold(0_i64, |sum, share| sum.saturating_add(share.running));
        if let Some(spare) = spare(supply, running) {
            divide(resource, &mut shares, spare.max(0));
        }
    }
}

/// How a queue's quota came about, in lines of a comment. `name` is what to call a supply.
pub fn account(demand: &Demand, shares: &Shares, headroom: u32, name: impl Fn(&Supply) -> String) -> Vec<String> {
    let allows = shares.values().any(|share| share.scheduled > 0 || share.surge > 0);
    let more = if allows { ", or what a rollout and the next Jobs of CronJobs add if that is more" } else { "" };
    let mut lines = vec![format!("The requests of {}, plus {headroom}%{more}.", count(demand.pods.len(), "pod"))];
    if let Some(grant) = demand.grant {
        let rest = format!("Any other resource has quota only if its pods ask for some now: that, plus {headroom}%.");
        lines = [&grant.comment[..], &[rest]].concat();
    }
    let mut raised = Vec::new();
    for (supply, share) in shares {
        if matches!(share.allowance, Allowance::Limit(amount) if share.quota > amount) {
            raised.push(format!("{} to {}", name(supply), spell(&supply.1, share.quota)));
        }
    }
    if !raised.is_empty() {
        lines.push(format!("Raised for what runs and for its owners' next pods: {}.", some_of(raised, 6)));
    }
    let contested = shares.iter().filter(|(_, share)| share.contested() > 0);
    let contested = Vec::from_iter(
        contested.map(|(supply, share)| format!("{} {}", spell(&supply.1, share.arriving), name(supply))),
    );
    if !contested.is_empty() {
        lines.push(format!("That counts pods which may change their model in a rollout: {}.", some_of(contested, 6)));
    }
    let mut cuts = Vec::new();
    for (supply, share) in shares.iter().filter(|(_, share)| share.quota < share.wished) {
        let [quota, wished] = [share.quota, share.wished].map(|amount| spell(&supply.1, amount));
        cuts.push(format!("{} from {wished} to {quota}", name(supply)));
    }
    if !cuts.is_empty() {
        lines.push(format!(
            "Cut to what the nodes have left: {}. If they autoscale, pass --autoscales.",
            some_of(cuts, 6)
        ));
    }
    lines
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_more_than_the_spare_is_given_and_needs_come_before_headroom(
            asked in prop::collection::vec((0..40_000_i64, 0..8000_i64, 0..9000_i64), 1..6),
            spare in 0..30_000_i64,
            headroom in 0..200_u32,
        ) {
            let supply = (0, "cpu".to_owned());
            let share = |&(running, least, surge)| Share { running, least, surge, ..Share::default() };
            let mut queues: Vec<Shares> = asked.iter().map(|asked| [(supply.clone(), share(asked))].into()).collect();
            allot(&mut queues, headroom, |_, _| Some(spare));
            let total = |of: fn(&Share) -> i64| queues.iter().map(|shares| of(&shares[&supply])).sum::<i64>();
            let given = total(|share| share.quota - share.running);
            prop_assert!(given <= spare);
            prop_assert!(queues.iter().flat_map(Shares::values).all(|s| (s.running..=s.wished).contains(&s.quota)));
            prop_assert_eq!(total(Share::shortfall), (total(|share| share.least) - spare).max(0));
            if total(|share| share.wished - share.running) <= spare {
                prop_assert_eq!(total(|share| share.quota), total(|share| share.wished));
            }
        }

        #[test]
        fn the_parts_of_an_amount_add_up_to_it(amount in 0..1_i64 << 40, weights in prop::collection::vec(0..4_i64, 1..5)) {
            let parts = apportion("memory", amount, &weights);
            prop_assert_eq!(parts.iter().sum::<i64>(), amount);
            let is_even = weights.iter().all(|&weight| weight == 0);
            prop_assert!(parts.iter().zip(&weights).all(|(&part, &weight)| part >= 0 && (is_even || weight > 0 || part == 0)));
        }

        #[test]
        fn pods_that_move_in_are_allowed_for_and_borrow_only_if_all_fit(
            asked in prop::collection::vec((0..9_i64, 0..5_i64, 0..5_i64), 1..5),
            spare in 0..16_i64,
        ) {
            let supply = (1, "nvidia.com/gpu".to_owned());
            let share = |&(running, least, arriving)| Share { running, least, arriving, is_awaited: true, ..Share::default() };
            let mut queues: Vec<Shares> = asked.iter().map(|asked| [(supply.clone(), share(asked))].into()).collect();
            allot(&mut queues, 25, |_, _| Some(spare));
            let shares = Vec::from_iter(queues.iter().flat_map(Shares::values));
            prop_assert!(shares.iter().map(|share| share.quota - share.running).sum::<i64>() <= spare);
            let arriving: i64 = shares.iter().map(|share| share.arriving).sum();
            let all_fit = shares.iter().all(|share| share.least + arriving <= spare);
            for share in shares {
                if all_fit {
                    prop_assert!(share.quota + share.shortfall() >= share.running + share.least + share.arriving);
                } else {
                    prop_assert!(share.shortfall() <= share.least);
                }
            }
        }
    }
}
