//! What `import`, `undo` and `release` ask of a scheduler: a protocol for each unit, which the executor then performs.

use anyhow::Result;

use super::exemption::{Exemption, Work};
use super::mover::Mover;
use super::protocol::{Controller, Protocol};
use crate::handover::proposal::Proposal;
use crate::k8s::object::OwnerRef;
use crate::k8s::owner::{Owner, Owners};
use crate::k8s::pod::Pod;
use crate::k8s::resource::{Key, Resource};
use crate::k8s::webhook::Webhook;
use crate::verdict::placement::Placement;
use crate::verdict::problem::{Finding, Problem};
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;
use crate::verdict::totals::Quota;
use crate::verdict::unit::Unit;

/// Says why a pod no longer gets the verdict that has this fingerprint, if it does not.
pub type Recheck<'a> = dyn Fn(&Pod, &str, u64) -> serde_json::Result<Option<Problem>> + Sync + 'a;

/// What every unit of one import shares.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub id: &'a str,
    pub recheck: &'a Recheck<'a>,
}

/// What an undo has read of the namespaces in its scope.
pub struct Found<'a> {
    pub namespaces: &'a [String],
    pub pods: &'a [Sighting],
    /// The owners of those pods, where a holder may be for one that is further up.
    pub owners: &'a Owners,
    /// The owners that carry a record or a mark, whether or not they have pods.
    pub marked: &'a [(Resource, Owner)],
}

/// Something that an import left in the cluster, and how to take it out.
pub struct Imported {
    pub title: String,
    /// The owner that it is for, if it is for one.
    pub owner: Option<OwnerRef>,
    pub runs: Vec<String>,
    /// The UID of an owner whose hand-over has to be taken back first.
    pub follows: Option<String>,
    /// Indexes into the sightings, and where each of those pods is now.
    pub pods: Vec<usize>,
    pub placements: Vec<Option<Placement>>,
    /// The way out, or why it has to stay.
    pub protocol: Result<Box<dyn Protocol>, Problem>,
}

/// One unit that a release takes out, whoever queued it.
pub struct Departure {
    pub unit: Imported,
    /// The queue that it is in. One that is half-way out may name none.
    pub queue: Option<String>,
    /// Whether the owner that it follows cannot leave without it.
    pub is_formed: bool,
    /// What has to be done before it can leave.
    pub first: Vec<Box<dyn Protocol>>,
    /// What stands against it unless the user allows that.
    pub risk: Option<Problem>,
    /// What stays with the scheduler once it has left.
    pub note: Option<Finding>,
}

#[derive(Default)]
pub struct Departures {
    pub units: Vec<Departure>,
    /// The owners that are to lose their queue.
    pub take_backs: Vec<Proposal>,
    pub notes: Vec<Finding>,
    /// The names of the queues in scope.
    pub queues: Vec<String>,
}

/// A holder that an undo is about to take out.
pub struct Leaving<'a> {
    pub holder: &'a Key,
    /// Whether any of its pods does.
    pub still_runs: bool,
}

/// What an undo does to the quotas.
pub struct Freed {
    pub quota: Vec<Quota>,
    pub warnings: Vec<Problem>,
}

pub trait Writer {
    /// The unit's protocol, and whether an earlier run has begun it.
    fn import<'a>(&'a self, run: Run<'a>, unit: &'a Unit, rows: &'a [Row]) -> (Box<dyn Protocol + 'a>, bool);

    fn imported(&self, found: &Found) -> Vec<Imported>;

    /// All that is in its queues, for the release that has the ID `run`.
    fn departures(&self, _found: &Found, _run: &str) -> Departures {
        Departures::default()
    }

    fn freed(&self, leaving: &[Leaving]) -> Freed;

    /// The hand-overs that are due to the owners of these rows, once the `units` are imported.
    fn hand_overs(&self, _rows: &[Row], _units: &[Unit], _owners: &Owners) -> Vec<Proposal> {
        Vec::new()
    }

    /// The hand-overs that an undo can take back.
    fn take_backs(&self, _found: &Found) -> Vec<Proposal> {
        Vec::new()
    }

    /// `None` for a scheduler whose work cannot be moved.
    fn mover(&self) -> Option<&dyn Mover> {
        None
    }

    /// `None` for a scheduler whose controller does nothing that a write has to wait for.
    fn controller<'a>(&'a self, _run: &'a str, _namespaces: &'a [String]) -> Option<Box<dyn Controller + 'a>> {
        None
    }

    /// Whether this is a webhook of the scheduler's own that judges pods and holders alike in every namespace.
    fn is_even_handed(&self, _hook: &Webhook) -> bool {
        false
    }

    /// A webhook's refusal in the scheduler's own terms, if it is the scheduler's webhook.
    fn explain(&self, _refusal: &Problem, _user: &str) -> Option<Problem> {
        None
    }

    /// The exemption from the scheduler's own webhooks that this user needs for the work.
    fn exemption(&self, _user: &str, _work: Work) -> Result<Exemption> {
        Ok(Exemption::default())
    }

    /// Whether such an exemption does away with the problem.
    fn would_exempt(&self, _problem: &Problem) -> bool {
        false
    }

    /// What the user should know before consenting to an import.
    fn caution(&self) -> &'static str;

    /// What is still to be done after an import, for the pods to be looked after.
    fn afterwards(&self) -> Option<&'static str> {
        None
    }
}
