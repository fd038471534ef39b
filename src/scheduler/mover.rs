//! What `move` and `repair` ask of a scheduler. Both give running work a new holder, and differ only in which work and where.
//!
//! The scheduler picks the work from an audit. An ordinary check then judges it as if it had left its queue, and the writes
//! come in three rounds: a bridge holds the new quota, the holder is replaced, and the bridge goes.

use std::collections::{BTreeSet, HashMap};

use super::protocol::Protocol;
use crate::k8s::owner::Owners;
use crate::k8s::resource::Key;
use crate::verdict::route::{Destination, Lifted, Routes};
use crate::verdict::row::Row;
use crate::verdict::sighting::Sighting;
use crate::verdict::unit::Unit;

pub enum Errand<'a> {
    Move {
        /// By the pod's UID.
        to: &'a HashMap<Box<str>, Destination>,
        /// The only queues to take work from, if any are named.
        from: &'a [String],
        /// A mapping may go by the queue's label, which work loses on its way. That work then goes where it was bound.
        is_mapped: bool,
    },
    /// Takes back what the run with this ID has moved.
    Back(&'a str),
    Repair,
}

/// What an audit has read and found. `rows` has one for each pod that counts.
pub struct Audited<'a> {
    pub namespaces: &'a [String],
    pub pods: &'a [Sighting],
    pub owners: &'a Owners,
    pub rows: &'a [Row],
    /// If the scope leaves out some of the pods, the names of the holders that it is known to have.
    pub only_holders: Option<&'a BTreeSet<String>>,
}

/// A holder that is only to be removed.
pub struct Leftover {
    pub why: &'static str,
    /// Whether a move made it, and so no plan has to show it.
    pub is_bridge: bool,
    pub protocol: Box<dyn Protocol>,
}

#[derive(Default)]
pub struct Itinerary {
    pub routes: Routes,
    pub lifted: Lifted,
    /// The pods in scope that need no check: they have arrived, are to stay, or cannot go.
    pub settled: Vec<Row>,
    pub leftovers: Vec<Leftover>,
    /// Whether it passes over work whose move was cut short.
    pub leaves_unfinished: bool,
}

pub trait Mover {
    fn itinerary(&self, audited: &Audited, errand: &Errand) -> Itinerary;

    /// Whether any work is where it is because that run moved it, or began to.
    fn has_moves_of(&self, run: &str) -> bool;

    /// For the work of that holder, which is to leave the queues: the removal of a bridge that it has, lest a repair follow it.
    fn abandon(&self, holder: &Key) -> Option<Box<dyn Protocol>>;

    /// The first round. The second is the unit's import.
    fn bridge<'a>(&'a self, run: &'a str, unit: &'a Unit, rows: &'a [Row]) -> Box<dyn Protocol + 'a>;

    /// The third round. It leaves the bridge of work that is still on its way.
    fn unbridge(&self, unit: &Unit, rows: &[Row]) -> Box<dyn Protocol>;
}
