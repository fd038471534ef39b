//! Drives the real binary against a real API server, and judges the state that it leaves.

#![allow(clippy::unwrap_used, clippy::print_stderr, clippy::print_stdout)]

mod harness;
mod support;
