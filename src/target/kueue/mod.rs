//! Kueue as a target.
//!
//! Kueue deletes a managed pod whose Workload is missing, different or not admitted. `protocol` orders the
//! writes so that this never holds; the rest decides what to write, or audits what has been written.

mod api;
mod behaviour;
mod cache;
mod charge;
mod config;
mod conflict;
mod controller;
mod flavor;
mod fold;
mod given;
mod group;
mod import;
mod imported;
mod install;
mod job;
mod judge;
pub mod keys;
mod manifest;
mod needs;
mod placement;
mod presence;
mod protocol;
mod quota;
mod release;
mod remedies;
mod role;
#[cfg(test)]
mod simulation;
mod status;
mod suggest;
mod template;
mod undo;
mod verify;
mod workload;

pub use api::Version;
pub use cache::Kueue;
pub use config::{CONFIG_KEY, Config};
pub use given::Given;
pub use install::gates_flag;
pub use release::Release;
