//! Queues and flavors as `status` and `queue` speak of them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::k8s::resource::{Key, Resource};
use crate::k8s::write::Write;
use crate::verdict::totals::Quota;

#[derive(Debug, Default)]
pub struct QueueStatus {
    pub name: String,
    pub state: String,
    /// Its cohort, or the queue above it.
    pub parent: Option<String>,
    /// Every phase, in the order in which work passes through them.
    pub counts: Vec<(&'static str, usize)>,
    pub quota: Vec<Quota>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum FlavorState {
    Active,
    Terminating,
    Missing,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlavorStatus {
    pub name: String,
    pub state: FlavorState,
    pub cluster_queues: Vec<String>,
    /// What keeps a terminating flavor from going.
    pub held_by: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Overview {
    pub queues: Vec<QueueStatus>,
    pub flavors: Vec<FlavorStatus>,
    /// The pods that still run, by the run that imported them.
    pub runs: BTreeMap<String, usize>,
}

/// Counts `phases` under each of `names`.
pub fn tally<'a>(names: &[&'static str], phases: impl Iterator<Item = &'a str> + Clone) -> Vec<(&'static str, usize)> {
    names.iter().map(|&name| (name, phases.clone().filter(|&phase| phase == name).count())).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Open,
    Closed,
}

/// What it takes to put a queue in a position.
#[derive(Debug)]
pub enum Switch {
    /// It is there, and this says so.
    Reached(String),
    /// It cannot get there, for this reason.
    Refused(String),
    /// The change is made, and the controller has yet to confirm it.
    Unconfirmed,
    Write(Write),
}

/// Opens and closes queues.
pub trait Switchboard {
    fn queue_resource(&self) -> Resource;

    /// The next step for the queue at `key`, which was read as `raw`.
    fn switch(&self, key: &Key, raw: &str, to: Position, run: &str) -> serde_json::Result<Switch>;
}
