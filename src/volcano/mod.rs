//! Volcano as a target. A running pod is counted against a queue once an annotation joins it to a PodGroup there.
//! The writes harm no pod; the dangers are a queue that must hold no work, reclaim, and a PodGroup left empty.

mod api;
mod cache;
mod draft;
mod explain;
mod import;
mod judge;
mod queues;
mod quota;
mod share;
mod succession;
mod ties;
mod undo;
mod verify;
mod waiting;

pub use api::{API_VERSION, CONFIG_KEY, HIERARCHY, QUEUE_SCHEMA};
pub use cache::Volcano;
