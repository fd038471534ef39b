//! What `suggest` asks of a target, and what it gets back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::Toleration;
use serde_json::Value;

use super::grant::{Equivalent, Grant};
use super::queue_tree::QueueTree;
use crate::k8s::floor::Floor;
use crate::k8s::node::Nodes;
use crate::k8s::object::Labels;
use crate::k8s::quantity::{Amounts, add_to};
use crate::k8s::resource_quota::{ResourceQuota, Subject};
use crate::k8s::shape::Shape;
use crate::verdict::placement::{Line, Placement};
use crate::verdict::problem::{Finding, Problem};
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::{Account, Quota};

/// The annotation by which a user says that there will be more nodes when they are needed.
pub const AUTOSCALES: &str = "pod-importer/autoscales";

/// A pod, or the template of pods that are yet to come.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub seen: &'a Sighting,
    pub shape: &'a Shape,
}

impl<'a> Work<'a> {
    /// What a queue would charge for it.
    pub fn asks(&self) -> impl Iterator<Item = &'a Line> + use<'a> {
        self.seen.asks.lines.iter().filter(|line| line.amount > 0)
    }
}

/// How an owner brings in its next pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    /// A pod has gone before the next comes.
    InPlace,
    /// A rollout starts up to `surge` extra pods. Unless it `may_stop_first`, it goes no further until one of them runs.
    Rolling { surge: u32, may_stop_first: bool },
    /// So many pods start together, from time to time.
    Scheduled { pods: u32 },
}

/// The next pods of one owner.
pub struct Next<'a> {
    pub namespace: &'a str,
    pub queue: &'a str,
    pub like: Work<'a>,
    pub renewal: Renewal,
    /// The node of each pod that it has now.
    pub nodes: Vec<&'a str>,
}

impl Next<'_> {
    /// How many pods have to be let in together.
    pub fn at_once(&self) -> i64 {
        if let Renewal::Scheduled { pods } = self.renewal { pods.into() } else { 1 }
    }

    /// Whether they can count on the room that its present pods take.
    pub fn inherits_room(&self) -> bool {
        !matches!(self.renewal, Renewal::Rolling { may_stop_first: false, .. })
    }

    /// How many of those need room that the owner does not have yet.
    pub fn extra(&self) -> i64 {
        (self.at_once() - if self.inherits_room() { self.nodes.len() as i64 } else { 0 }).max(0)
    }

    /// What to do if they find too little of `what`.
    pub fn remedy(&self, what: &str) -> String {
        let other_way =
            if self.inherits_room() { "" } else { ", or let its rollouts stop a pod first (maxUnavailable: 1)" };
        format!("Add or free {what}{other_way}")
    }
}

/// The work that a mapping sends to one queue that it lacks.
#[derive(Default)]
pub struct Demand<'a> {
    pub queue: &'a str,
    pub pods: Vec<Work<'a>>,
    pub next: Vec<&'a Next<'a>>,
    /// What it inherits, in a draft that has `--from`.
    pub grant: Option<&'a Grant>,
}

impl Demand<'_> {
    pub fn work(&self) -> impl Iterator<Item = Work<'_>> {
        self.pods.iter().copied().chain(self.next.iter().map(|next| next.like))
    }

    pub fn namespaces(&self) -> BTreeSet<&str> {
        let granted = self.grant.iter().flat_map(|grant| &grant.namespaces).map(String::as_str);
        self.work().map(|work| &*work.seen.pod.namespace).chain(granted).collect()
    }
}

/// What quota is worked out from, apart from the demands.
pub struct Sizing<'a> {
    /// In percent.
    pub headroom: u32,
    /// The flavors that autoscale, or `all`.
    pub autoscales: &'a [String],
    pub floor: &'a Floor,
    /// The queues that a draft with `--from volcano` takes over.
    pub tree: Option<&'a QueueTree>,
}

pub struct Manifest {
    /// Its lines.
    pub comment: Vec<String>,
    pub object: Value,
}

#[derive(Default)]
pub struct Drafted {
    pub manifests: Vec<Manifest>,
    pub notes: Vec<String>,
}

/// Where a queue may send a pod that it lets in.
#[derive(Clone, Default)]
pub struct Landing {
    /// The flavors that narrow down its nodes.
    pub flavors: Vec<String>,
    pub node_labels: Labels,
    pub tolerations: Vec<Toleration>,
    pub autoscales: bool,
    /// Whether there is quota for it now, and not only once other work has ended.
    pub has_quota: bool,
}

/// How much more each queue could take once the mapping's pods are in, with what it may borrow.
pub type Available = BTreeMap<Account, i64>;

/// Other owners' pods could move to a flavor, and keep the quota that an owner's next pods need.
pub struct Crowding {
    pub flavor: String,
    pub rivals: Vec<usize>,
}

/// The harm that pods could do by changing their flavor. An owner is known by its position among those asked about.
#[derive(Default)]
pub struct Roaming {
    pub crowded: BTreeMap<usize, Crowding>,
    /// The flavor on which an owner's next pods could take the quota of pods that are yet to be imported.
    pub early: BTreeMap<usize, String>,
}

pub trait Drafter {
    fn nodes(&self) -> &Nodes;

    fn has_queue(&self, namespace: &str, name: &str) -> bool;

    /// The label by which a pod may already name its queue, which a mapping then has to respect.
    fn queue_label(&self) -> Option<&'static str>;

    /// Takes the devices that are claimed in these namespaces to be counted from here on, and says how to have them be.
    fn count_devices(&mut self, _namespaces: &[String]) -> Vec<String> {
        Vec::new()
    }

    /// Those of one namespace. `None` if they could not be read.
    fn resource_quotas(&self, _namespace: &str) -> Option<Vec<&ResourceQuota>> {
        None
    }

    /// What a queue would charge for something that a ResourceQuota limits, if anything.
    fn equivalent(&self, _subject: Subject) -> Option<Equivalent> {
        None
    }

    /// The objects that `demands` need.
    fn manifests(&self, demands: &[Demand], sizing: &Sizing) -> Result<Drafted>;

    /// What a pod template has to say for its pods to be queued.
    fn template_patch(&self, queue: &str) -> Value;

    /// `quota` is that of a check of the mapping.
    fn available(&self, quota: &[Quota]) -> Available;

    /// Where the queue may send these pods, the likeliest first; or why it would not let them in, and what to do.
    fn landings(&self, next: &Next, available: &Available) -> Result<Vec<Landing>, String>;

    /// `quota` is that of a check of the mapping.
    fn roaming(&self, _owners: &[&Next], _quota: &[Quota]) -> Roaming {
        Roaming::default()
    }

    /// What would delete pods of lower priority to place a queued pod, if anything would.
    fn preemptor(&self) -> Option<&'static str>;

    /// The quota that no node stands behind.
    fn beyond_nodes(&self) -> Vec<Finding>;
}

/// What these pods ask for together.
pub fn requests<'a>(pods: impl IntoIterator<Item = &'a Placement>) -> Amounts {
    let mut total = Amounts::new();
    for line in pods.into_iter().flat_map(|placement| &placement.lines).filter(|line| line.amount > 0) {
        add_to(&mut total, line.resource.clone(), line.amount);
    }
    total
}

/// A problem as a draft tells of it. `suggest` has no `--allow` to offer.
pub fn advice(Problem { message, hint, .. }: &Problem) -> String {
    format!("{message}. Hint: {}", hint.split(", or pass --allow").next().unwrap_or_default())
}
