//! End-to-end tests, in one binary because linking is slow.
//!
//! Tests that need a real control plane run under `scripts/test`. Elsewhere they print that they were skipped.
#![cfg(feature = "fakes")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod availability;
mod bad_input;
mod chart;
mod check_github;
mod console;
mod demo;
mod doctor;
mod harness;
mod history;
mod import;
mod job_lifecycle;
mod memory;
mod migration;
mod network;
mod own_objects;
mod parity;
mod pods;
mod prewarm;
mod real_node;
mod repair;
mod replay;
mod risks;
mod rollouts;
mod setup;
mod sharing;
mod test_env;
