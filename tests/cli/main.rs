//! Drives the real binary against a real API server, and judges the state that it leaves.
//!
//! The tests in `real_*` also need a controller's binary, and run with `--ignored`.

#![allow(clippy::unwrap_used, clippy::print_stderr, clippy::print_stdout)]

mod accounting;
mod anywhere;
mod codes;
mod common;
mod controller;
mod devices;
mod drafts;
mod evicted;
mod explain;
mod fairness;
mod faults;
mod files;
mod formats;
mod gate;
mod groups;
mod hand_over;
mod harness;
mod hints;
mod import;
mod jobs;
mod journey;
mod mapping;
mod outline;
mod owners;
mod plan;
mod preemption;
mod presence;
mod queue;
mod races;
mod read_back;
mod real_devices;
mod real_drafts;
mod real_groups;
mod real_kueue;
mod real_outages;
mod real_owners;
mod real_preemption;
mod real_versions;
mod real_volcano;
mod real_watching;
mod released;
mod reports;
mod resume;
mod rewrites;
mod role_hashes;
mod runbook;
mod snapshot;
mod spelling;
mod status;
mod stuck;
mod suggest;
mod support;
mod twins;
mod undo;
mod usage;
mod verify;
mod versions;
mod volcano;
mod volcano_faults;
mod volcano_queues;
mod volcano_shares;
mod whole;
