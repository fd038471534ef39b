//! What all tasks of a run share.

use std::cell::Cell;

use super::Lookout;
use crate::cluster::{Cluster, Failure};
use crate::k8s::webhook::Mutators;
use crate::stop::Stop;

pub struct Surroundings<'a> {
    pub cluster: &'a Cluster,
    pub lookout: Option<&'a Lookout<'a>>,
    pub mutators: &'a Mutators,
    pub stop: &'a Stop,
    /// Whether anything was, or may have been, written.
    pub wrote: Cell<bool>,
    /// Whether a patch came back rewritten, though no dry run had given warning.
    pub was_rewritten: Cell<bool>,
}

impl<'a> Surroundings<'a> {
    pub fn new(cluster: &'a Cluster, lookout: Option<&'a Lookout<'a>>, mutators: &'a Mutators, stop: &'a Stop) -> Self {
        Self { cluster, lookout, mutators, stop, wrote: Cell::new(false), was_rewritten: Cell::new(false) }
    }

    pub fn is_live(&self) -> bool {
        self.lookout.is_some_and(|lookout| lookout.presence().is_live())
    }

    /// A controller that goes down in the middle of a run is most likely restarting.
    pub async fn waits_out(&self, failure: &Failure) -> bool {
        match self.lookout {
            Some(lookout) if self.wrote.get() && !self.stop.requested() => lookout.waits_out(failure).await,
            _ => false,
        }
    }
}
