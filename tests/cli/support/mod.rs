//! A real control plane on loopback, and the means to run `importer` against it.
//!
//! Nothing here refers to the rest of the test crate, so a benchmark can include it with `#[path]`.

// Each program that includes this module uses a different part of it.
#![allow(dead_code, unused_imports)]

pub mod assets;
pub mod client;
pub mod cluster;
pub mod controllers;
pub mod crds;
pub mod devices;
pub mod farm;
pub mod http;
pub mod importer;
pub mod json_schema;
pub mod objects;
pub mod operators;
pub mod pki;
pub mod plane;
pub mod process;
pub mod proxy;
pub mod racks;
pub mod safety;
pub mod samples;
pub mod stand_in;
pub mod webhook;

use std::time::{Duration, Instant};

pub use client::Client;
pub use cluster::Cluster;
pub use crds::Api;
pub use importer::{Importer, Output, offline, repo};
pub use objects::*;
pub use proxy::{Action, Proxy, kill_after_each_write};
pub use serde_json::{Value, json};
pub use stand_in::StandIn;

/// How long anything may take before it counts as hung. No test asserts on speed.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// The same, for a command that writes for thousands of pods.
pub const LONG_PATIENCE: Duration = Duration::from_secs(1800);

/// Polls until `done` holds.
#[track_caller]
pub fn eventually(what: &str, done: impl FnMut() -> bool) {
    within(PATIENCE, what, done);
}

#[track_caller]
pub fn within(limit: Duration, what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < limit, "gave up waiting for {what}");
        let pause = (start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_secs(1));
        std::thread::sleep(pause);
    }
}

/// Locks a mutex even if a failed test poisoned it, so that one failure stays one failure.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}
