//! Kueue as a target.
//!
//! Kueue deletes a managed pod whose Workload is missing, different or not admitted. `protocol` orders the
//! writes so that this never holds; the rest decides what to write, or audits what has been written.

pub mod api;
pub mod audit;
pub mod cache;
pub mod charge;
pub mod check;
mod explain;
pub mod install;
pub mod keys;
pub mod ledger;
mod moves;
pub mod next_pods;
pub mod owners;
pub mod preemption;
pub mod protocol;
pub mod queues;
pub mod resource_quotas;
pub mod schemas;
mod ties;
pub mod topology;
pub mod workload;

pub use api::Version;
pub use cache::Kueue;
