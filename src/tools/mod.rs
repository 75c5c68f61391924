//! What the commands other than `serve` and `doctor` do. Their flags and printing are in `cli`.

pub mod cleanup;
pub mod import;
pub mod replay;
pub mod setup;
