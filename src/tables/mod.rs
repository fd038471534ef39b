//! Tests that feed objects to the decisions and assert on what is decided. They need no cluster, and take no time.

mod audits;
mod charges;
mod checks;
mod kinds;
mod preemption;
mod scene;
mod verdicts;
