//! Divides one resource between a tree of drafted queues.
//!
//! Each ClusterQueue gets what runs in it, so that none has to borrow. What the nodes have to spare then goes to the
//! guarantees, to what queues deserve, and to the weights. The top Cohort lends out the rest.

use crate::scheduler::allot::{apportion, rounded_down, with_headroom};

/// What one ClusterQueue or Cohort asks of the resource.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// The position of its Cohort, which comes before it. Only the first has none.
    pub parent: Option<usize>,
    pub is_cohort: bool,
    pub guarantee: Option<i64>,
    pub deserved: Option<i64>,
    pub capability: Option<i64>,
    /// Zero where no weight counts.
    pub weight: i64,
    /// In each pool.
    pub running: Vec<i64>,
}

/// What it gets, in each pool.
#[derive(Clone, Debug, Default)]
pub struct Award {
    pub nominal: Vec<i64>,
    pub borrowing_limits: Option<Vec<i64>>,
    pub lending_limits: Option<Vec<i64>>,
    /// Its quota and that of all below it.
    pub total: i64,
    /// What that would be in Volcano.
    pub share: Option<i64>,
}

fn sum(amounts: impl IntoIterator<Item = i64>) -> i64 {
    amounts.into_iter().fold(0, i64::saturating_add)
}

struct Division<'a> {
    resource: &'a str,
    claims: &'a [Claim],
    /// What is left in each pool. `None` is no limit.
    spare: Vec<Option<i64>>,
    nominal: Vec<Vec<i64>>,
    /// The same, with that of all below.
    subtrees: Vec<Vec<i64>>,
}

impl Division<'_> {
    fn lineage(&self, at: usize) -> Vec<usize> {
        std::iter::successors(Some(at), |&child| self.claims[child].parent).collect()
    }

    fn total(&self, at: usize) -> i64 {
        sum(self.subtrees[at].iter().copied())
    }

    fn left(&self) -> Option<i64> {
        self.spare.iter().copied().collect::<Option<Vec<_>>>().map(sum)
    }

    fn add(&mut self, at: usize, pool: usize, amount: i64) {
        self.nominal[at][pool] = self.nominal[at][pool].saturating_add(amount);
        for above in self.lineage(at) {
            self.subtrees[above][pool] = self.subtrees[above][pool].saturating_add(amount);
        }
    }

    /// Takes it from the pools in proportion to what they have left, and then from those that have no limit.
    fn give(&mut self, at: usize, amount: i64) {
        let room = |above: usize| Some(self.claims[above].capability?.saturating_sub(self.total(above)));
        let amount = self.lineage(at).into_iter().filter_map(room).chain(self.left()).fold(amount, i64::min).max(0);
        let limited = Vec::from_iter(self.spare.iter().map(|spare| spare.unwrap_or(0)));
        let unlimited = Vec::from_iter(self.spare.iter().map(|spare| i64::from(spare.is_none())));
        let first = amount.min(sum(limited.iter().copied()));
        let [from_limited, from_unlimited] = [(first, limited), (amount - first, unlimited)]
            .map(|(amount, weights)| apportion(self.resource, amount, &weights));
        for pool in 0..self.spare.len() {
            self.add(at, pool, from_limited[pool] + from_unlimited[pool]);
            self.spare[pool] = self.spare[pool].map(|spare| spare - from_limited[pool]);
        }
    }

    /// Raises each total to its target. If there is too little, each gets the same part of what it lacks.
    fn top_up(&mut self, target: impl Fn(usize, &Claim) -> Option<i64>) {
        let lack =
            |(at, claim)| target(at, claim).map_or(0, |target: i64| target.saturating_sub(self.total(at)).max(0));
        let lacks = Vec::from_iter(self.claims.iter().enumerate().map(lack));
        let parts = match self.left() {
            Some(left) if left < sum(lacks.iter().copied()) => apportion(self.resource, left, &lacks),
            _ => lacks.clone(),
        };
        for (at, (part, lack)) in parts.into_iter().zip(lacks).enumerate().filter(|(_, (_, lack))| *lack > 0) {
            self.give(at, part.min(lack));
        }
    }

    /// The part that each weight gives of what no queue deserves. `None` where the nodes set no limit.
    fn by_weight(&self) -> Vec<Option<i64>> {
        let counts = |claim: &Claim| !claim.is_cohort && claim.weight > 0 && claim.deserved.is_none();
        let weighed = || self.claims.iter().enumerate().filter(|(_, claim)| counts(claim));
        let weights = i128::from(sum(weighed().map(|(_, claim)| claim.weight)));
        let pot = self.left().map(|left| sum(weighed().map(|(at, _)| self.total(at)).chain([left])));
        let part = |claim: &Claim| {
            let exact = i128::from(pot.filter(|_| counts(claim))?) * i128::from(claim.weight) / weights;
            Some(rounded_down(self.resource, i64::try_from(exact).ok()?))
        };
        self.claims.iter().map(part).collect()
    }

    /// Kueue sets limits for each flavor, so one that holds for all has to be split between them.
    fn award(&self, at: usize, by_weight: Option<i64>, sizes: &[i64]) -> Award {
        let (claim, total, held) = (&self.claims[at], self.total(at), &self.subtrees[at]);
        let others = Vec::from_iter(sizes.iter().zip(held).map(|(size, held)| size.saturating_sub(*held).max(0)));
        let beyond = |bound: i64, floor: i64| bound.saturating_sub(floor).max(0);
        let guarantee = claim.guarantee.filter(|&guarantee| guarantee > 0);
        let share = claim.deserved.or(by_weight).max(guarantee);
        Award {
            nominal: self.nominal[at].clone(),
            borrowing_limits: claim.capability.map(|most| apportion(self.resource, beyond(most, total), &others)),
            lending_limits: guarantee.map(|kept| apportion(self.resource, beyond(total, kept), held)),
            total,
            share: share.map(|share| share.min(claim.capability.unwrap_or(share))),
        }
    }
}

/// `spare` is what each pool has beyond what runs, and `headroom` is for the queues that have no share.
pub fn divide(resource: &str, claims: &[Claim], spare: &[Option<i64>], headroom: u32) -> Vec<Award> {
    let nothing = vec![vec![0; spare.len()]; claims.len()];
    let spare = Vec::from_iter(spare.iter().map(|spare| spare.map(|spare| spare.max(0))));
    let mut division = Division { resource, claims, spare, nominal: nothing.clone(), subtrees: nothing };
    for (at, claim) in claims.iter().enumerate() {
        for (pool, &running) in claim.running.iter().enumerate() {
            division.add(at, pool, running);
        }
    }
    let size = |(running, spare): (&i64, &Option<i64>)| spare.map_or(i64::MAX, |spare| spare.saturating_add(*running));
    let sizes = Vec::from_iter(division.subtrees[0].iter().zip(&division.spare).map(size));

    division.top_up(|_, claim| claim.guarantee.filter(|_| !claim.is_cohort));
    division.top_up(|_, claim| claim.deserved.filter(|_| !claim.is_cohort));
    let has_limit = division.left().is_some();
    division.top_up(|_, claim| {
        let has_share = claim.is_cohort || claim.deserved.is_some() || (claim.weight > 0 && has_limit);
        (!has_share).then(|| with_headroom(resource, sum(claim.running.iter().copied()), headroom))
    });
    // A Cohort's own quota is what it is promised beyond all below it, so the deepest come first.
    let depths = Vec::from_iter((0..claims.len()).map(|at| division.lineage(at).len()));
    for depth in (2..=depths.iter().copied().max().unwrap_or(0)).rev() {
        let promised = |claim: &Claim| claim.deserved.max(claim.guarantee).filter(|_| claim.is_cohort);
        division.top_up(|at, claim| promised(claim).filter(|_| depths[at] == depth));
    }
    let by_weight = division.by_weight();
    division.top_up(|at, _| by_weight[at]);
    // Where the nodes set no limit, there is to be enough for any one queue to reach its capability.
    let reach = |(at, claim): (usize, &Claim)| Some(claim.capability?.saturating_sub(division.total(at)));
    let rest = division.left().or(claims.iter().enumerate().filter_map(reach).max());
    division.give(0, rest.unwrap_or(0));
    (0..claims.len()).map(|at| division.award(at, by_weight[at], &sizes)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::option;
    use proptest::prelude::*;

    use super::*;

    fn bound() -> impl Strategy<Value = Option<i64>> {
        option::of(0..30_i64)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_runs_fits_the_nodes_are_given_out_once_and_bounds_hold(
            asked in prop::collection::vec((0..3_usize, bound(), bound(), bound(), 0..4_i64, [0..6_i64, 0..6_i64]), 3..8),
            spare in [0..40_i64, 0..40_i64],
        ) {
            let mut claims = vec![Claim { is_cohort: true, ..Claim::default() }];
            for (at, (parent, guarantee, deserved, capability, weight, running)) in asked.into_iter().enumerate() {
                let is_cohort = at < 2;
                let running = if is_cohort { Vec::new() } else { running.into() };
                claims.push(Claim { parent: Some(parent.min(at)), is_cohort, guarantee, deserved, capability, weight, running });
            }
            let awards = divide("nvidia.com/gpu", &claims, &spare.map(Some), 25);
            for (pool, spare) in spare.into_iter().enumerate() {
                let running = sum(claims.iter().filter_map(|claim| claim.running.get(pool).copied()));
                prop_assert_eq!(sum(awards.iter().map(|award| award.nominal[pool])), running + spare);
            }
            let mut below = Vec::from_iter(claims.iter().map(|claim| sum(claim.running.clone())));
            for (at, claim) in claims.iter().enumerate().skip(1).rev() {
                below[claim.parent.unwrap()] += below[at];
            }
            for ((claim, award), running) in claims.iter().zip(&awards).zip(below) {
                prop_assert!(claim.running.iter().zip(&award.nominal).all(|(running, nominal)| running <= nominal));
                let most = award.borrowing_limits.clone().map(|limits| award.total + sum(limits));
                prop_assert_eq!(most, claim.capability.map(|capability| capability.max(running)));
                if let Some(limits) = award.lending_limits.clone() {
                    prop_assert!(claim.is_cohort || limits.iter().zip(&award.nominal).all(|(limit, nominal)| limit <= nominal));
                    prop_assert_eq!(Some(award.total - sum(limits)), claim.guarantee.min(Some(award.total)));
                }
            }
        }
    }
}
