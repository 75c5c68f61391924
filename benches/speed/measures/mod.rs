//! The measures. Speed is measured on a real control plane, and size on the fake cluster.

mod dashboard;
mod history;
mod reports;
mod size;
mod speed;
mod what_if;

use std::time::Duration;

pub use dashboard::dashboard;
pub use history::{history_accuracy, history_burst};
pub use reports::reports;
pub use size::{more_jobs, more_pools, more_runners, stamina};
pub use speed::{burst, extras, fairness, idle, quiet, throughput, turnover};
pub use what_if::{prewarm, replay};

/// A short container start delay, for measures in which that delay would only lengthen the run.
const QUICK_START: Duration = Duration::from_millis(300);

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
