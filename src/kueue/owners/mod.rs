//! The kinds of work that get a Workload.

pub mod group;
pub mod job;
pub mod role;
