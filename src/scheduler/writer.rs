//! What `import` and `undo` ask of a scheduler: a protocol for each unit, which the executor then performs.

use super::protocol::{Controller, Protocol};
use crate::k8s::owner::Owner;
use crate::k8s::pod::Pod;
use crate::k8s::resource::Resource;
use crate::verdict::placement::Placement;
use crate::verdict::problem::Problem;
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::Unit;

/// Says why a pod no longer gets the verdict that has this fingerprint, if it does not.
pub type Recheck<'a> = dyn Fn(&Pod, &str, u64) -> serde_json::Result<Option<Problem>> + Sync + 'a;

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
    /// The way out, or why it has to stay.
    pub protocol: Result<Box<dyn Protocol>, Problem>,
}

pub trait Writer {
    /// The unit's protocol, and whether an earlier run has begun it.
    fn import<'a>(&'a self, run: Run<'a>, unit: &'a Unit, rows: &'a [Row]) -> (Box<dyn Protocol + 'a>, bool);

    /// What imports have left in `namespaces`. `owners` are those of the kinds that it reads whole which carry a record or a mark.
    fn imported(&self, pods: &[Sighting], owners: &[(Resource, Owner)], namespaces: &[String]) -> Vec<Imported>;

    /// `None` for a scheduler whose controller does nothing that a write has to wait for.
    fn controller<'a>(&'a self, _run: &'a str, _namespaces: &'a [String]) -> Option<Box<dyn Controller + 'a>> {
        None
    }

    /// A webhook's refusal in the scheduler's own terms, if it is the scheduler's webhook.
    fn explain(&self, _refusal: &Problem, _user: &str) -> Option<Problem> {
        None
    }

    /// What the user should know before consenting to an import.
    fn caution(&self) -> &'static str;

    /// What is still to be done after an import, for the pods to be looked after.
    fn afterwards(&self) -> Option<&'static str> {
        None
    }
}
