//! What every job waited, cost and used. No decision of the controller depends on it, and none waits for it.
//!
//! ```text
//! reconcilers, the job index ─▶ Recorder (bounded buffer) ─┐            ┌─▶ jobs, `why`
//! `history import` ────────────────────────────────────────┴─▶ Store ───┴─▶ cost, waits, sizes
//! ```
//!
//! The same SQL runs on SQLite and PostgreSQL. `migrations/` has the schema, and splits a pod's life into its parts.

mod buffer;
pub mod cost;
mod coverage;
mod imports;
mod jobs;
mod location;
mod maintenance;
mod prices;
mod query;
mod recorder;
mod row;
mod rows;
pub mod sizes;
mod sql;
mod store;
#[cfg(test)]
pub mod tests;
mod traffic;
pub mod waits;
mod write;

pub use self::{
    coverage::Coverage,
    imports::Import,
    jobs::{FinishedJob, Found, JobsPage, Lookup, MAX_PAGE},
    location::{Backend, Location},
    query::{GroupBy, MAX_ROWS, Query, Runners},
    recorder::{Health, Recorder},
    row::{Row, Source},
    store::Store,
};
use crate::model::{Diagnostic, Reason};

fn diagnostic(message: impl AsRef<str>, fix: impl AsRef<str>) -> Diagnostic {
    Diagnostic::new(Reason::Unknown, message, fix)
}
