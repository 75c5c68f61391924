//! What one pool's jobs waited and its runners cost, in one replay.

use std::time::Duration;

use serde::Serialize;

use super::{Options, pools::PoolSpec};
use crate::model::{Monotonic, Shortfall, elapsed, prices::Resources};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub min_runners: usize,
    pub max_runners: usize,
    pub prewarm: Option<PrewarmFigures>,
    pub jobs: usize,
    pub mean_wait_seconds: Option<f64>,
    pub p95_wait_seconds: Option<f64>,
    pub runner_seconds: f64,
    /// All runner time, less the jobs' time and one start-up for each job.
    pub idle_seconds: f64,
    /// Runners that were retired without a job.
    pub unused_runners: usize,
    /// The most that existed at once.
    pub peak_runners: usize,
    /// `None` without prices or requests.
    pub cost: Option<f64>,
    pub idle_cost: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PrewarmFigures {
    pub target_wait_seconds: f64,
    pub max_warm: usize,
    /// The most runners that the forecast wanted at once.
    pub peak_warm: usize,
    /// Why the target could not be met at the end, if it could not.
    pub shortfall: Option<Shortfall>,
}

/// Adds up the time from `since` on.
#[derive(Default)]
pub(super) struct Tally {
    pub since: Monotonic,
    pub waits: Vec<Duration>,
    pub runner_time: Duration,
    pub idle_time: Duration,
    pub unused_runners: usize,
    pub peak_runners: usize,
    pub peak_warm: usize,
}

impl Tally {
    pub fn scored(&self, from: Monotonic, to: Monotonic) -> Duration {
        elapsed(from.max(self.since), to)
    }

    pub fn figures(mut self, pool: &PoolSpec, options: &Options, shortfall: Option<Shortfall>) -> Figures {
        self.waits.sort_unstable();
        let (jobs, prices) = (self.waits.len(), options.prices.overridden_by(&pool.prices));
        let requests = options.requests.as_ref().unwrap_or(&pool.requests);
        let cost = |time: Duration| {
            let is_known = !prices.is_empty() && *requests != Resources::default();
            is_known.then(|| prices.of(requests) * time.as_secs_f64() / 3600.0)
        };
        Figures {
            min_runners: pool.min_runners,
            max_runners: pool.max_runners,
            prewarm: pool.prewarm.map(|own| PrewarmFigures {
                target_wait_seconds: own.target_wait.as_secs_f64(),
                max_warm: own.max_warm,
                peak_warm: self.peak_warm,
                shortfall,
            }),
            jobs,
            mean_wait_seconds: (jobs > 0).then(|| self.waits.iter().sum::<Duration>().as_secs_f64() / jobs as f64),
            p95_wait_seconds: self.waits.get((jobs * 95).div_ceil(100).saturating_sub(1)).map(Duration::as_secs_f64),
            runner_seconds: self.runner_time.as_secs_f64(),
            idle_seconds: self.idle_time.as_secs_f64(),
            unused_runners: self.unused_runners,
            peak_runners: self.peak_runners,
            cost: cost(self.runner_time),
            idle_cost: cost(self.idle_time),
        }
    }
}
