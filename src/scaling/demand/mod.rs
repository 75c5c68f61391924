//! Counts the jobs that wait for a runner.
//!
//! ```text
//! webhooks, job checks ─▶ JobIndex ─▶ one PoolQueue per pool ─┐
//! the scale set's messages ─▶ ScaleSetJobs ───────────────────┼─▶ DemandEstimator::estimate ─▶ Demand
//! the pool's runners ─▶ RunnerObservations ───────────────────┘
//! ```
//!
//! The two sources describe the same jobs under different ids, so they are never added up. Demand is the larger count.

mod archive;
mod estimator;
mod index;
mod job_checks;
mod observers;
mod queue;
mod routing;
mod scale_set;
mod tracked;
mod windowed_min;

pub use estimator::{Demand, DemandEstimator, RunnerObservations};
pub use index::{IndexFull, JobIndex, RunProgress};
pub use observers::SeenJob;
pub use queue::{PoolSelector, QueueUpdates};
pub use scale_set::ScaleSetJobs;
pub use tracked::{CheckError, JobCheck};
pub use windowed_min::WindowedMin;
