//! What `jobs`, `report` and `history import` do.

mod client;
pub mod import_csv;
pub mod import_github;
pub mod jobs_csv;
pub mod pages;
pub mod teams;
#[cfg(test)]
#[cfg(feature = "fakes")]
mod tests;
pub mod times;

pub use client::HistoryClient;

/// Called now and then during an import, with how much of it is done and what it is doing.
pub type Progress<'a> = &'a (dyn Fn(u64, u64, &str) + Sync);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Imported {
    /// Jobs that the store did not have.
    pub added: u64,
    pub read: u64,
    /// Skipped and unfinished jobs, and the copies that a re-run makes.
    pub left_out: u64,
    /// Runs that an earlier import had read.
    pub known_runs: u64,
    /// What could not be read, and why.
    pub failures: Vec<String>,
}
