//! Tests that span modules.

mod conformance;
mod generated;
mod imports;
mod names;
mod simulation;
