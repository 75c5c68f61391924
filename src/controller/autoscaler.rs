//! The controller at work: one loop per pool, and the tasks that feed them.
//!
//! ```text
//! watches ─▶ supervisor ─┐                       ┌─▶ executor ─▶ Kubernetes, GitHub
//! session, audit ────────┼─▶ pool loop ─▶ plan ──┤
//! receiver ─▶ jobs ──────┘   (debounced)         └─▶ snapshot ─▶ status, metrics
//! ```
//!
//! Every task belongs to [`Scaler::run`]. Dropping that future stops them all at once, as a crash would.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{sync::Semaphore, task::JoinError};
use tokio_util::sync::CancellationToken;

use super::{events, jobs::Jobs, status, supervisor};
use crate::{
    clock::Clock,
    cluster::Cluster,
    github::{Credentials, GitHub},
    model::Snapshots,
    poller::RunnerResync,
};

/// With more in flight, a burst gains only what it takes from the API server's other clients.
const LAUNCH_WRITES_AT_ONCE: usize = 80;
/// Apart from launches, so that neither waits for the other.
const UPKEEP_WRITES_AT_ONCE: usize = 16;

#[derive(Clone, Debug)]
pub struct Options {
    pub namespaces: Vec<String>,
    /// This cluster's name, where several serve the same labels.
    pub cluster: Option<String>,
    pub debounce: Duration,
    pub repair_interval: Duration,
    /// How this process signs its sessions.
    pub identity: String,
}

#[derive(Clone)]
pub struct Scaler(Arc<Context>);

pub(super) struct Context {
    pub options: Options,
    pub cluster: Cluster,
    pub github: GitHub,
    pub credentials: Credentials,
    pub clock: Clock,
    pub audits: RunnerResync,
    pub jobs: Arc<Jobs>,
    pub snapshots: Snapshots,
    pub launch_writes: Semaphore,
    pub upkeep_writes: Semaphore,
    /// Pools share a budget, and would only conflict if they wrote it together.
    pub budget_writes: Semaphore,
    pub synced: AtomicBool,
}

impl Scaler {
    pub fn new(options: Options, cluster: Cluster, github: GitHub, credentials: Credentials, clock: Clock) -> Self {
        Self(Arc::new(Context {
            audits: RunnerResync::new(github.clone(), clock, options.repair_interval),
            options,
            cluster,
            github,
            credentials,
            clock,
            jobs: Arc::new(Jobs::new(clock)),
            snapshots: Snapshots::default(),
            launch_writes: Semaphore::new(LAUNCH_WRITES_AT_ONCE),
            upkeep_writes: Semaphore::new(UPKEEP_WRITES_AT_ONCE),
            budget_writes: Semaphore::new(1),
            synced: AtomicBool::new(false),
        }))
    }

    /// Where the receiver puts deliveries.
    pub fn jobs(&self) -> Arc<Jobs> {
        self.0.jobs.clone()
    }

    pub fn snapshots(&self) -> Snapshots {
        self.0.snapshots.clone()
    }

    /// Whether every pool, record and pod has been listed, and every pool that can have a loop has one.
    pub fn is_synced(&self) -> bool {
        self.0.synced.load(Ordering::Relaxed)
    }

    /// Runs until `stop`. Then it finishes the launches under way, closes its sessions and leaves the pods.
    pub async fn run(&self, stop: CancellationToken) {
        let _forget = Forget(&self.0);
        tokio::select! {
            biased;
            () = supervisor::run(&self.0, stop) => {}
            _ = self.0.audits.run() => {}
            () = status::keep_written(&self.0) => {}
            () = events::keep_told(&self.0) => {}
        }
    }
}

/// However a run ends, the next starts from GitHub, the pods and the records.
struct Forget<'a>(&'a Context);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.synced.store(false, Ordering::Relaxed);
        self.0.snapshots.retain(|_| false);
        self.0.jobs.end_term();
    }
}

/// A task that panicked would leave its pool waiting for ever. Ending the process lets a restart rebuild it.
pub(super) fn joined<T>(result: Result<T, JoinError>) -> Option<T> {
    match result.map_err(JoinError::try_into_panic) {
        Ok(value) => Some(value),
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_cancelled)) => None,
    }
}
