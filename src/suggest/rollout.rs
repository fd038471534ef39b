//! Follows an owner's next pods through their queue and on to the nodes, to see whether they would stick or preempt.

use std::collections::BTreeMap;

use crate::k8s::floor::{Floor, add_pods};
use crate::k8s::node::{Node, is_accelerator};
use crate::k8s::quantity::Amounts;
use crate::k8s::shape::Shape;
use crate::scheduler::Scheduler;
use crate::scheduler::draft::{Available, Landing, Next, Renewal};
use crate::text::some_of;

/// What other pods may take of each node meanwhile. Nobody knows where each will go, so it counts on every node that suits it.
#[derive(Clone, Default)]
pub struct Traffic<'a>(BTreeMap<&'a str, Amounts>);

impl<'a> Traffic<'a> {
    /// That of the pods which wait for a node already.
    pub fn waiting(scheduler: &'a dyn Scheduler, floor: &Floor) -> Self {
        let mut traffic = Self::default();
        for shape in &floor.waiting {
            for (name, _) in scheduler.nodes().iter().filter(|(_, node)| shape.suits(node, &[])) {
                add_pods(traffic.0.entry(name).or_default(), &shape.requests, 1);
            }
        }
        traffic
    }

    /// Adds the pods of a rollout, `times` over.
    pub fn add(&mut self, way: &Way<'a>, times: i64) {
        let nodes: BTreeMap<_, _> = way.sites.iter().flat_map(|site| site.nodes.iter().copied()).collect();
        for name in nodes.into_keys() {
            add_pods(self.0.entry(name).or_default(), &way.shape().requests, way.pods() * times);
        }
    }
}

/// A landing, and those of its nodes that suit the pods.
struct Site<'a> {
    landing: Landing,
    nodes: Vec<(&'a str, &'a Node)>,
}

/// Where an owner's next pods may end up.
pub struct Way<'a> {
    next: &'a Next<'a>,
    floor: &'a Floor,
    /// The likeliest first. Empty if the nodes are unknown.
    sites: Vec<Site<'a>>,
}

impl<'a> Way<'a> {
    /// An error says why the queue would not let them in.
    pub fn of(
        scheduler: &'a dyn Scheduler,
        next: &'a Next,
        available: &Available,
        floor: &'a Floor,
    ) -> Result<Self, String> {
        let (all, shape, mut sites) = (scheduler.nodes(), next.like.shape, Vec::new());
        let are_known = !all.is_empty() && next.nodes.iter().all(|&name| all.contains_key(name));
        for landing in scheduler.landings(next, available)?.into_iter().filter(|_| are_known) {
            let suited = all
                .iter()
                .filter(|(_, node)| node.carries(&landing.node_labels) && shape.suits(node, &landing.tolerations));
            let nodes = suited.map(|(name, node)| (name.as_str(), node)).collect();
            sites.push(Site { landing, nodes });
        }
        Ok(Self { next, floor, sites })
    }

    fn shape(&self) -> &Shape {
        self.next.like.shape
    }

    fn pods(&self) -> i64 {
        self.next.nodes.len() as i64
    }

    /// Whether it is known how much room there is for them.
    pub fn is_measured(&self) -> bool {
        let mut nodes = self.sites.iter().flat_map(|site| &site.nodes);
        !self.sites.is_empty() && nodes.all(|(_, node)| !node.allocatable.is_empty())
    }

    /// How many of them fit on a node, if `taken` is used up too; what is given back counts as less than nothing.
    fn slots(&self, site: &Site, (name, node): (&str, &Node), taken: &Amounts) -> Option<i64> {
        let room = |resource: &str| {
            Some(self.floor.free(name, node, resource)?.saturating_sub(taken.get(resource).copied().unwrap_or(0)))
        };
        let slots = self.shape().times_in(room)?;
        Some(if node.is_open() && self.shape().tolerates(&node.taints, &site.landing.tolerations) { slots } else { 0 })
    }

    /// What the owner's own pods on a node give back, if they do.
    fn given_back(&self, node: &str, do_they: bool) -> Amounts {
        let (own, mut taken) =
            (self.next.nodes.iter().filter(|&&name| do_they && name == node).count(), Amounts::new());
        add_pods(&mut taken, &self.shape().requests, -(own as i64));
        taken
    }

    /// Why the pods would be let in, and then find no node.
    pub fn dead_end(&self) -> Option<String> {
        for (at, site) in self.sites.iter().enumerate() {
            let flavors = site.landing.flavors.join(" and ");
            let slots =
                |&node: &(&str, &Node)| self.slots(site, node, &self.given_back(node.0, self.next.inherits_room()));
            let room: Option<i64> =
                site.nodes.iter().map(slots).try_fold(0_i64, |sum, slots| Some(sum.saturating_add(slots?)));
            let is_full = !site.landing.autoscales && room.is_some_and(|room| room < self.next.at_once());
            if site.nodes.is_empty() && !flavors.is_empty() && (at > 0 || !site.landing.autoscales) {
                return Some(format!(
                    "its next pods could be given flavor {flavors}, on whose nodes they cannot run. Give that flavor the nodeTaints of its nodes, or the pods a nodeSelector on a label of their own flavor"
                ));
            }
            // A later flavor is tried when the quota of the first is in use, and a pod that has been given one never moves on.
            if is_full && (at == 0 || site.landing.has_quota) {
                let place = if flavors.is_empty() { String::new() } else { format!(" of flavor {flavors}") };
                return Some(format!("no node{place} has room for its next pods. {}", self.next.remedy("nodes")));
            }
        }
        None
    }

    /// Whether any pod on its nodes is of lower priority.
    pub fn outranks_any(&self) -> bool {
        let mut tenants = self.sites.iter().flat_map(|site| &site.nodes).flat_map(|(name, _)| self.floor.tenants(name));
        self.shape().preempts && tenants.any(|tenant| tenant.priority < self.shape().priority)
    }

    /// The pods that a scheduler could delete to place those of a rollout, in words.
    ///
    /// A Deployment that rolls does not wait for its old pods to end, and they keep their room until they have. So at
    /// worst all of its new pods need room of their own.
    pub fn victims(&self, traffic: &Traffic) -> Option<String> {
        let shape = self.shape();
        for site in self.sites.iter().filter(|_| shape.preempts) {
            let (mut room, mut victims) = (0_i64, Vec::new());
            for &node @ (name, _) in &site.nodes {
                let lower =
                    Vec::from_iter(self.floor.tenants(name).iter().filter(|tenant| tenant.priority < shape.priority));
                let alone = self.given_back(name, self.next.renewal == Renewal::InPlace);
                let mut crowded = alone.clone();
                add_pods(&mut crowded, traffic.0.get(name).unwrap_or(&Amounts::new()), 1);
                let mut cleared = alone;
                for tenant in &lower {
                    add_pods(&mut cleared, &tenant.requests, -1);
                }
                let (as_it_is, at_best) = (self.slots(site, node, &crowded), self.slots(site, node, &cleared));
                room = room.saturating_add(as_it_is.unwrap_or(0));
                if as_it_is.is_none() || at_best > as_it_is {
                    victims.extend(lower);
                }
            }
            if room < self.pods() && !victims.is_empty() {
                let competes = |requests: &Amounts| {
                    requests.keys().any(|name| is_accelerator(name) && shape.requests.contains_key(name))
                };
                victims.sort_by_key(|tenant| (!competes(&tenant.requests), tenant.priority, &tenant.title));
                return Some(some_of(victims.iter().map(|tenant| &tenant.title), 3));
            }
        }
        None
    }
}
