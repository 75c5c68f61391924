//! Lost jobs and their re-runs.
//!
//! ```text
//! a pool's findings ─▶ log (one per pool, stored) ─▶ timing: when to look ─▶ plan (one per run, for all pools) ─▶ request
//!                       ▲                                                     │
//!                       └──────────────────────── verdicts ◀──────────────────┘
//! ```
//!
//! GitHub's record of a run shows which jobs have been repeated. Every plan starts from that, so no restart, lost answer
//! or other cluster can make a job run twice.

mod attempts;
mod log;
mod plan;
#[cfg(test)]
mod tests;
mod timing;

pub use self::{
    log::{Finding, LossLog, Verdict},
    plan::{Candidate, Request, check_steps, plan},
    timing::{Look, RunTimer},
};
