//! The schedulers that pods can be imported into. A target is pure: it names what it needs, and decides from that.

pub mod draft;
pub mod need;
pub mod options;
pub mod overview;
pub mod presence;
pub mod protocol;
pub mod release;

use std::collections::BTreeSet;

use anyhow::Result;

use self::draft::{Demand, Manifest};
use self::need::{Gaps, Need, Reach, Stage};
use self::options::Options;
use self::overview::{Overview, Position, Switch};
use self::presence::Installation;
use self::protocol::{Controller, Protocol};
use crate::k8s::owner::{Owner, Owners};
use crate::k8s::pod::Pod;
use crate::k8s::query::{Detail, Query};
use crate::k8s::resource::{Key, Resource};
use crate::kueue::{self, Kueue};
use crate::verdict::problem::{Finding, Problem};
use crate::verdict::row::{Placement, Quota, Row, Unit};
use crate::verdict::sighting::Sighting;
use crate::verdict::target::Target;
use crate::verdict::trust;
use crate::volcano::Volcano;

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
pub enum Scheduler {
    Kueue(Box<Kueue>),
    Volcano(Box<Volcano>),
}

macro_rules! either {
    ($target:expr, $inner:ident => $call:expr) => {
        match $target {
            Scheduler::Kueue($inner) => $call,
            Scheduler::Volcano($inner) => $call,
        }
    };
}

impl Scheduler {
    pub fn kind(&self) -> Target {
        match self {
            Self::Kueue(_) => Target::Kueue,
            Self::Volcano(_) => Target::Volcano,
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
        if let Some(problem) = queue.and_then(|_| trust::refusal(&pod.metadata, self.kind())) {
            row.flag(problem);
        }
        either!(self, target => target.judge(pod, raw, queue, row))
    }

    pub fn sight(&self, pod: Pod, raw: &str) -> serde_json::Result<Sighting> {
        let damage = trust::read("pod", &pod.metadata).err().map(Box::new);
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
