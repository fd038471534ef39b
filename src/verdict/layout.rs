//! Where pods are in a topology, which is a hierarchy of node labels such as block, rack and host.

use std::collections::BTreeMap;

use crate::k8s::object::Labels;

pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// One value for each level of a topology, from the widest down.
pub type Domain = Vec<String>;

/// Where one pod is, if the scheduler counts it against its node only once it is told.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spot {
    pub flavor: String,
    pub levels: Vec<String>,
    pub domain: Domain,
    pub wish: Wish,
}

/// What a pod's own metadata says about its place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Wish {
    /// Those that ask for a topology.
    pub annotations: Labels,
    /// Its index in its pod group.
    pub rank: Option<u32>,
    /// Its index among its owner's pods.
    pub ordinal: Option<u32>,
}

/// How many pods are in which domains, as a Workload has it. The order is that of the pods' ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub levels: Vec<String>,
    pub domains: Vec<(Domain, u32)>,
}

/// Where the running pods of one set are.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Never empty, and all on one flavor.
    pub spots: Vec<Spot>,
    /// Whether they are in the order of their ranks, with none missing.
    pub is_ranked: bool,
}

impl Spot {
    /// Its levels and domain as an assignment has them. A host's name says all, so it stands alone.
    pub fn written(&self) -> (&[String], &[String]) {
        let is_by_host = self.levels.last().is_some_and(|level| level == HOSTNAME);
        let from = if is_by_host { self.levels.len() - 1 } else { 0 };
        (&self.levels[from..], &self.domain[from..])
    }

    /// The part of its domain down to that level. `None` if the topology has no such level.
    pub fn within(&self, level: &str) -> Option<&[String]> {
        Some(&self.domain[..=self.levels.iter().position(|own| own == level)?])
    }

    pub fn labels(&self) -> BTreeMap<&str, &str> {
        self.levels.iter().map(String::as_str).zip(self.domain.iter().map(String::as_str)).collect()
    }
}

impl Layout {
    /// For a set of `count` pods, of which those with these spots run. `rank` tells each one's index, if that decides
    /// where its replacement goes.
    pub fn of<'a>(
        spots: impl Iterator<Item = &'a Spot>,
        count: u32,
        rank: impl Fn(&Wish) -> Option<u32>,
    ) -> Option<Self> {
        let mut spots = Vec::from_iter(spots.cloned());
        let mut ranks = Vec::from_iter(spots.iter().filter_map(|spot| rank(&spot.wish)));
        ranks.sort_unstable();
        let is_ranked = ranks.into_iter().eq(0..count);
        spots.sort_by_key(|spot| (rank(&spot.wish).filter(|_| is_ranked), spot.domain.clone()));
        (!spots.is_empty()).then_some(Self { spots, is_ranked })
    }

    pub fn assignment(&self) -> Assignment {
        let together = self.spots.chunk_by(|one, other| one.domain == other.domain);
        let domains = together.map(|spots| (spots[0].written().1.to_vec(), spots.len() as u32)).collect();
        Assignment { levels: self.spots[0].written().0.to_vec(), domains }
    }
}

impl Assignment {
    pub fn pods(&self) -> u32 {
        self.domains.iter().map(|(_, count)| count).sum()
    }

    /// How many pods it counts in this domain.
    pub fn count_in(&self, domain: &[String]) -> u32 {
        self.domains.iter().filter(|(own, _)| own == domain).map(|(_, count)| count).sum()
    }
}
