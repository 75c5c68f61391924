//! What the commands other than `serve` and `doctor` do. Their flags and printing are in `cli`.

pub mod cleanup;
pub mod console_client;
pub mod dashboard;
#[cfg(feature = "fakes")]
pub mod demo;
pub mod drain;
pub mod import;
pub mod replay;
pub mod setup;
