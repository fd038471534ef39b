//! The schedulers that pods can be imported into. A target is pure: it names what it needs, and decides from that.

pub mod kept;
pub mod kueue;
pub mod record;
pub mod totals;
pub mod volcano;

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::kueue::Kueue;
use self::volcano::Volcano;
use crate::model::draft::{Demand, Manifest};
use crate::model::need::{Gaps, Need, Reach, Stage};
use crate::model::object::{Detail, Key, Labels, Query, Resource};
use crate::model::overview::{Overview, Position, Switch};
use crate::model::owner::{Owner, Owners};
use crate::model::pod::Pod;
use crate::model::presence::Installation;
use crate::model::problem::{Finding, Problem};
use crate::model::row::{Placement, Quota, Row, Unit};
use crate::model::sighting::Sighting;
use crate::model::step::{Controller, Protocol};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Kueue,
    Volcano,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// The flags that change what is written. A plan records them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options {
    pub add_labels: Labels,
    pub exclude_resource_prefixes: Vec<String>,
    pub jobs: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kueue_version: Option<kueue::Release>,
}

/// Says why a pod no longer gets the verdict in its row, if it does not.
pub type Recheck<'a> = dyn Fn(&Pod, &str, &Row) -> serde_json::Result<Option<Problem>> + Sync + 'a;

/// What every unit of one import shares.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub id: &'a str,
    pub recheck: &'a Recheck<'a>,
}

/// Something that an import left in the cluster, and how to take it out.
pub struct Imported {
    pub title: String,
    pub runs: Vec<String>,
    /// Indexes into the sightings, and where each of those pods is now.
    pub pods: Vec<usize>,
    pub placements: Vec<Option<Placement>>,
    /// Why it has to stay.
    pub refusal: Option<Problem>,
    pub protocol: Box<dyn Protocol>,
}

#[derive(Debug)]
pub enum Target {
    Kueue(Box<Kueue>),
    Volcano(Box<Volcano>),
}

macro_rules! either {
    ($target:expr, $inner:ident => $call:expr) => {
        match $target {
            Target::Kueue($inner) => $call,
            Target::Volcano($inner) => $call,
        }
    };
}

impl Target {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Kueue(_) => Kind::Kueue,
            Self::Volcano(_) => Kind::Volcano,
        }
    }

    /// For what only Kueue has: gangs, webhooks and a controller that deletes.
    fn kueue(&self) -> Option<&Kueue> {
        if let Self::Kueue(kueue) = self { Some(kueue) } else { None }
    }

    pub fn options(&self) -> &Options {
        either!(self, target => &target.options)
    }

    pub fn needs(&self, stage: Stage) -> Vec<Need> {
        either!(self, target => target.needs(stage))
    }

    /// Takes in one object, and says whether it was of any use.
    pub fn absorb(&mut self, kind: &str, raw: &str) -> Result<bool> {
        either!(self, target => target.absorb(kind, raw))
    }

    /// Works out what depends on all objects of a kind, once they are in. It fails if they are past a limit.
    pub fn index(&mut self) -> Result<()> {
        either!(self, target => target.index())
    }

    pub fn note_gaps(&mut self, gaps: Gaps) {
        either!(self, target => target.gaps.extend(gaps))
    }

    pub fn not_checked(&self) -> BTreeSet<String> {
        either!(self, target => target.not_checked())
    }

    pub fn installation(&self) -> Option<Installation> {
        self.kueue().map(Kueue::installation)
    }

    pub fn own_namespace(&self) -> &str {
        either!(self, target => target.own_namespace())
    }

    /// How much of a pod `judge` needs.
    pub fn detail(&self) -> Detail {
        Detail::Outline { unless: if self.kueue().is_some() { &kueue::keys::NEED_WHOLE_SPEC } else { &[] } }
    }

    pub fn judge(&self, pod: &Pod, raw: &str, queue: Option<&str>, row: &mut Row) -> serde_json::Result<()> {
        if let Some(problem) = queue.and_then(|_| record::refusal(&pod.metadata, self.kind())) {
            row.flag(problem);
        }
        either!(self, target => target.judge(pod, raw, queue, row))
    }

    pub fn sight(&self, pod: Pod, raw: &str) -> serde_json::Result<Sighting> {
        let damage = record::read("pod", &pod.metadata).err().map(Box::new);
        let mut seen = either!(self, target => target.sight(pod, raw))?;
        seen.damage = damage;
        Ok(seen)
    }

    /// The namespaces in which a pod's holder may have been made after the holders were listed.
    pub fn doubted<'a>(&self, rows: impl Iterator<Item = &'a Row>, owners: &Owners) -> BTreeSet<String> {
        match self {
            Self::Kueue(kueue) => kueue.doubted(rows, owners),
            Self::Volcano(volcano) => volcano.doubted(rows),
        }
    }

    /// Forgets a namespace's holders, and says how to read them again.
    pub fn refresh(&mut self, namespace: &str) -> Need {
        let holders = either!(self, target => target.forget_holders(namespace));
        Reach::Namespace(Query::all(holders), namespace.into()).required()
    }

    pub fn gang_namespaces(&self, rows: &[Row], filtered: bool) -> BTreeSet<String> {
        self.kueue().map(|kueue| kueue.gang_namespaces(rows, filtered)).unwrap_or_default()
    }

    pub fn fold(&self, rows: &mut [Row], others: &[Sighting], owners: &Owners) -> Vec<Unit> {
        match self {
            Self::Kueue(kueue) => kueue.fold(rows, others, owners),
            Self::Volcano(volcano) => volcano.fold(rows, owners),
        }
    }

    pub fn weigh(&self, rows: &mut [Row], units: &[Unit]) -> Vec<Quota> {
        either!(self, target => target.weigh(rows, units))
    }

    /// The unit's protocol, and whether an earlier run has begun it.
    pub fn import<'a>(&'a self, run: Run<'a>, unit: &'a Unit, rows: &'a [Row]) -> (Box<dyn Protocol + 'a>, bool) {
        either!(self, target => {
            let (protocol, begun) = target.import(run, unit, rows);
            (Box::new(protocol), begun)
        })
    }

    pub fn controller<'a>(&'a self, run: &'a str, namespaces: &'a [String]) -> Option<Box<dyn Controller + 'a>> {
        Some(Box::new(self.kueue()?.controller(run, namespaces)))
    }

    /// A webhook's refusal in the target's own terms, if it is the target's webhook.
    pub fn explain(&self, refusal: &Problem, user: &str) -> Option<Problem> {
        self.kueue()?.explain(refusal, user)
    }

    /// What the user should know before consenting to an import.
    pub fn caution(&self) -> &'static str {
        match self {
            Self::Kueue(_) => {
                "From then on, Kueue deletes any of these pods that is preempted, resized or given another image."
            }
            Self::Volcano(_) => "From then on, Volcano deletes any of these pods that it preempts or reclaims.",
        }
    }

    /// What is still to be done after an import, for the pods to be looked after.
    pub fn afterwards(&self) -> Option<&'static str> {
        self.kueue().filter(|kueue| kueue.ignores_pods()).map(|_| {
            "Kueue's pod integration is off. Until it is on, a finished pod keeps its quota, and a deleted group member lingers."
        })
    }

    /// Whether an import may have marked Jobs as well as pods.
    pub fn marks_jobs(&self) -> bool {
        self.kueue().is_some()
    }

    pub fn imported(&self, pods: &[Sighting], jobs: &[Owner], namespaces: &[String]) -> Vec<Imported> {
        match self {
            Self::Kueue(kueue) => kueue.imported(pods, jobs, namespaces),
            Self::Volcano(volcano) => volcano.imported(pods, namespaces),
        }
    }

    pub fn verify(&self, pods: &[Sighting], owners: &Owners, namespaces: &[String]) -> (Vec<Row>, Vec<Finding>) {
        match self {
            Self::Kueue(kueue) => kueue.verify(pods, owners, namespaces),
            Self::Volcano(volcano) => volcano.verify(pods, namespaces),
        }
    }

    pub fn overview(&self, pods: &[Sighting], namespaces: &[String]) -> Overview {
        either!(self, target => target.overview(pods, namespaces))
    }

    pub fn queue_resource(&self) -> Resource {
        either!(self, target => target.queue_resource())
    }

    pub fn switch(&self, key: &Key, raw: &str, to: Position, run: &str) -> serde_json::Result<Switch> {
        match self {
            Self::Kueue(kueue) => kueue.switch(key, raw, to),
            Self::Volcano(volcano) => volcano.switch(raw, to, run),
        }
    }

    pub fn has_queue(&self, namespace: &str, name: &str) -> bool {
        either!(self, target => target.has_queue(namespace, name))
    }

    /// The label by which a pod may already name its queue, which a mapping then has to respect.
    pub fn queue_label(&self) -> Option<&'static str> {
        self.kueue().map(|_| kueue::keys::QUEUE)
    }

    /// The objects that `demands` need. `headroom` is in percent.
    pub fn manifests(&self, demands: &[Demand], headroom: u32) -> Vec<Manifest> {
        either!(self, target => target.manifests(demands, headroom))
    }

    /// What a pod template has to say for its pods to be queued.
    pub fn template_patch(&self, queue: &str) -> serde_json::Value {
        either!(self, target => target.template_patch(queue))
    }
}
