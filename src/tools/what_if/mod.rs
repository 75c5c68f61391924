//! `startline what-if`: past jobs through the real `scaling` code, under a virtual clock.
//!
//! ```text
//! CSV or history ─▶ trace ─┬─▶ replay: one `fake_pool` for each pool ─▶ figures ─▶ page
//! pool files ─▶ pools ─────┘      ▲ advise replays it with other settings
//! ```

mod advise;
mod fake_pool;
mod figures;
mod page;
mod pools;
mod replay;
#[cfg(test)]
pub mod tests;
mod trace;

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use self::{advise::Advice, figures::Figures, replay::Replay};
pub use self::{page::page, pools::PoolSpec, trace::Trace};
use super::{diagnostic, history::Progress};
use crate::model::{
    Diagnostic,
    prices::{Prices, Resources},
    text::span,
};

#[derive(Clone)]
pub struct Options {
    pub start_time: Duration,
    /// Earlier jobs are replayed, so that a forecast can learn, but are not counted.
    pub score_from: Option<Timestamp>,
    pub has_webhooks: bool,
    pub prices: Prices,
    /// In place of what the pools' templates request.
    pub requests: Option<Resources>,
    pub advise: bool,
    /// The mean wait that advice aims for, in place of each pool's own.
    pub target_wait: Option<Duration>,
}

/// What `what-if -o json` prints. Fields may be added, and none is renamed.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The time that is scored.
    pub since: Timestamp,
    pub until: Timestamp,
    pub start_seconds: f64,
    pub has_webhooks: bool,
    pub pools: Vec<PoolReport>,
    /// They ran as recorded.
    pub jobs_of_no_pool: usize,
    /// They never started, were skipped, or are a re-run's copies.
    pub jobs_left_out: u64,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolReport {
    pub pool: String,
    #[serde(flatten)]
    pub figures: Figures,
    /// What the same jobs waited on the runners that they really had.
    pub recorded_mean_wait_seconds: Option<f64>,
    pub advice: Option<Advice>,
    /// Advice was asked for, and it has too few jobs for any.
    pub too_few_jobs: bool,
}

/// With no `pools`, each set of labels in the trace gets one with the default settings.
pub fn run(
    trace: &Trace,
    mut pools: Vec<PoolSpec>,
    options: &Options,
    progress: Progress,
) -> Result<Report, Diagnostic> {
    if pools.is_empty() {
        pools = PoolSpec::for_each_label_set(trace);
    }
    if let Some(pool) = pools.iter().find(|pool| pool.start_timeout <= options.start_time) {
        let message =
            format!("no runner of {} would start within its startTimeout of {}", pool.name, span(pool.start_timeout));
        return Err(diagnostic(message, "lower --start-time, or raise the pool's startTimeout"));
    }
    let replay = Replay::new(trace, &pools, options)?;
    let outcome = replay.run(&pools, &|done, total| progress(done, total, "jobs replayed"));
    let mut advice = options.advise.then(|| advise::advise(&replay, &pools, progress)).into_iter().flatten();
    let pools = (0..).zip(&pools).zip(outcome.pools).map(|((index, pool), figures)| PoolReport {
        pool: pool.name.clone(),
        too_few_jobs: options.advise && figures.jobs < advise::FEWEST_JOBS,
        figures,
        recorded_mean_wait_seconds: replay.recorded_mean_wait(index),
        advice: advice.next().flatten(),
    });
    Ok(Report {
        since: replay.score_from,
        until: outcome.until,
        start_seconds: options.start_time.as_secs_f64(),
        has_webhooks: options.has_webhooks,
        pools: pools.collect(),
        jobs_of_no_pool: replay.jobs_of_no_pool(),
        jobs_left_out: trace.left_out,
    })
}
