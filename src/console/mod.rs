//! What people and monitors read. It changes nothing, and no decision of the controller rests on it.
//!
//! ```text
//! snapshots, the board's jobs ─▶ Survey ─▶ why ─┬─▶ /api ─▶ dashboard, `startline why`, `startline status`
//! GitHub ─▶ inquiry, access ───────┘    (pure)  └─▶ /metrics
//! ```

mod access;
mod activity;
mod api;
mod examination;
mod guard;
mod history;
mod inquiry;
mod metrics;
mod ops;
mod question;
pub mod report;
mod why;

use std::sync::Arc;

use self::{access::Access, examination::Examinations, history::History, why::Survey};
pub use self::{guard::is_loopback, question::Question};
use crate::{
    clock::Clock,
    doctor::Examiner,
    github::GitHub,
    model::{JobFilter, KnownJob, Snapshots},
    webhook::Receiver,
};

pub const USUAL_PORT: u16 = 8081;

/// Everything that the console reads.
pub struct Sources {
    pub snapshots: Snapshots,
    pub jobs: Box<dyn Fn(JobFilter) -> Vec<KnownJob> + Send + Sync>,
    /// Whether this replica holds the Lease.
    pub leads: Box<dyn Fn() -> bool + Send + Sync>,
    /// Whether every pool has been listed.
    pub is_synced: Box<dyn Fn() -> bool + Send + Sync>,
    pub receiver: Receiver,
    pub examiner: Examiner,
    pub github: GitHub,
    pub clock: Clock,
    /// Pools are then called `NAMESPACE/NAME`.
    pub several_namespaces: bool,
}

#[derive(Clone)]
pub struct Console {
    sources: Arc<Sources>,
    access: Arc<Access>,
    examinations: Arc<Examinations>,
    history: Arc<History>,
}

impl Console {
    pub fn new(sources: Sources) -> Self {
        Self {
            sources: Arc::new(sources),
            access: Arc::default(),
            examinations: Arc::default(),
            history: Arc::default(),
        }
    }

    /// Keeps the chart's history, and finds out why jobs were set aside. It never ends.
    pub async fn run(&self) {
        tokio::join!(self.history.keep(&self.sources), self.keep_access_known());
    }

    fn survey(&self) -> Survey {
        let Sources { snapshots, jobs, clock, several_namespaces, .. } = &*self.sources;
        let now = clock.wall();
        Survey::new(snapshots.all(), jobs(JobFilter::Counted), self.access.denials(now), *several_namespaces, now)
    }
}

/// Every lock here guards a cache, which a panic elsewhere leaves usable.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
