//! Startline gives each GitHub Actions job a fresh runner pod on Kubernetes.
//!
//! This crate is a program and offers no Rust API. `docs/architecture.md` maps its modules.

mod cli;
mod clock;
mod cluster;
mod console;
mod controller;
mod crd;
mod doctor;
#[cfg(feature = "fakes")]
#[doc(hidden)]
pub mod fakes;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod github;
mod history;
mod model;
mod poller;
mod risks;
mod scaling;
mod tools;
#[cfg(test)]
#[cfg(feature = "fakes")]
mod verification;
mod webhook;

pub use cli::run;
