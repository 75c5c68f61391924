//! What people and monitors read. It changes nothing in the cluster, and no decision of the controller depends on it.
//!
//! ```text
//! snapshots, the job index ─▶ Overview ─▶ why ─┬─▶ /api ─▶ dashboard, `startline why`, `startline status`
//! history, GitHub ─▶ lookup ─────┘     (pure)  └─▶ /metrics
//! ```

mod access;
mod activity;
mod api;
mod doctor_runs;
mod github_lookups;
mod guard;
mod health;
mod history_api;
mod lookup;
mod metrics;
mod ops;
mod pages;
mod peers;
mod question;
mod recent;
mod remembered;
pub mod report;
mod scrape;
mod search;
mod snapshots;
mod why;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use self::{
    access::Access,
    activity::Moment,
    doctor_runs::DoctorRuns,
    github_lookups::{Asker, GitHubLookups},
    history_api::PageQueries,
    recent::Recent,
    why::Overview,
};
pub use self::{
    guard::{SharedHost, is_loopback},
    metrics::DROPPED_LOG_LINES,
    peers::SIGNATURE_HEADER,
    question::Question,
    snapshots::Snapshots,
};
use crate::{
    clock::Clock,
    doctor::LeaderChecker,
    github::GitHub,
    history::Recorder,
    model::{JobFilter, KnownJob, Monotonic, PoolKey, RateLimiter, Snapshot},
    webhook::Receiver,
};

pub const USUAL_PORT: u16 = 8081;

/// Everything that the console reads.
pub struct Inputs {
    pub snapshots: Snapshots,
    pub jobs: Box<dyn Fn(JobFilter) -> Vec<KnownJob> + Send + Sync>,
    pub last_delivery: Box<dyn Fn() -> Option<Monotonic> + Send + Sync>,
    /// Whether this replica holds the Lease.
    pub is_leader: Box<dyn Fn() -> bool + Send + Sync>,
    /// Whether every pool has been listed.
    pub is_synced: Box<dyn Fn() -> bool + Send + Sync>,
    pub receiver: Receiver,
    pub history: Recorder,
    pub leader_checker: LeaderChecker,
    pub github: GitHub,
    pub clock: Clock,
    /// Pools are then called `NAMESPACE/NAME`.
    pub several_namespaces: bool,
    pub shared_host: Option<SharedHost>,
    pub ask_leader: peers::AskLeader,
}

impl Inputs {
    /// None unless this replica leads. A reconciler may publish once more after its term has ended.
    fn pools(&self) -> BTreeMap<PoolKey, Arc<Snapshot>> {
        if (self.is_leader)() { self.snapshots.all() } else { BTreeMap::new() }
    }
}

#[derive(Clone)]
pub struct Console {
    inputs: Arc<Inputs>,
    access: Arc<Access>,
    doctor_runs: Arc<DoctorRuns>,
    recent: Arc<Recent>,
    github_lookups: Arc<GitHubLookups>,
    page_queries: Arc<PageQueries>,
    shared_moment: Arc<Mutex<SharedMoment>>,
    shared_questions: Arc<Mutex<RateLimiter>>,
    /// Set in the copy that answers one question.
    asker: Asker,
}

type SharedMoment = Option<(Monotonic, Arc<Moment>)>;

impl Console {
    pub fn new(inputs: Inputs) -> Self {
        Self {
            inputs: Arc::new(inputs),
            access: Arc::default(),
            doctor_runs: Arc::default(),
            recent: Arc::default(),
            github_lookups: Arc::default(),
            page_queries: Arc::default(),
            shared_moment: Arc::default(),
            shared_questions: Arc::default(),
            asker: Asker::default(),
        }
    }

    /// Samples the dashboard's chart, and finds out why jobs are unrunnable. It never ends.
    pub async fn run(&self) {
        tokio::join!(self.recent.run(&self.inputs), self.run_access_checks());
    }

    fn overview(&self) -> Overview {
        let Inputs { jobs, clock, several_namespaces, .. } = &*self.inputs;
        let now = clock.now();
        Overview::new(
            self.inputs.pools(),
            jobs(JobFilter::InQueue),
            self.access.denials(now),
            *several_namespaces,
            clock.calendar(),
            now,
        )
    }
}

/// Every lock here guards a cache, which is still usable after a panic elsewhere.
fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
