//! Tests that span modules.

mod conformance;
mod generated;
mod names;
mod simulation;
