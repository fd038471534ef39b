//! Kueue as a target.
//!
//! Kueue deletes a managed pod whose Workload is missing, different or not admitted. `protocol` orders the
//! writes so that this never holds; the rest decides what to write, or audits what has been written.

mod api;
mod cache;
mod config;
mod fence;
mod flavor;
mod fold;
mod group;
mod import;
mod install;
mod job;
mod judge;
pub mod keys;
mod manifest;
mod placement;
mod protocol;
mod quota;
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
pub use config::Config;
