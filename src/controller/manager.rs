//! What the leader runs: the supervisor with its reconcilers, the runner resync, the status and Event writers,
//! the sampling of what jobs use, and the re-runs of lost jobs.
//!
//! Every task belongs to [`Manager::run`]. Dropping that future stops them all at once, as a crash would.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::{Mutex, Semaphore},
    task::JoinError,
};
use tokio_util::sync::CancellationToken;

use super::{
    events,
    jobs::SharedJobs,
    losses::{self, SharedLosses},
    room::SharedRoom,
    shared_read::SharedRead,
    status, supervisor,
    usage::{self, UsageSampler},
};
use crate::{
    clock::Clock,
    cluster::{self, Cluster, Pdb},
    console::{SharedHost, Snapshots},
    crd::DefaultRequests,
    github::{Credentials, GitHub},
    history::{Recorder, Store},
    model::{Monotonic, prices::Prices, quota::InstallationQuota},
    poller::RunnerResync,
};

/// With more in flight, a burst would get faster only by slowing the API server's other clients.
const LAUNCH_WRITES_IN_FLIGHT: usize = 80;
/// A separate limit, so that launches and other calls never wait for each other.
const OTHER_CALLS_IN_FLIGHT: usize = 16;
const LAST_LOSSES_WRITE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Options {
    pub namespaces: Vec<String>,
    /// This cluster's name, where several serve the same labels.
    pub cluster: Option<String>,
    pub quota: InstallationQuota,
    pub debounce: Duration,
    pub repair_interval: Duration,
    /// The owner name that this process gives its scale-set sessions.
    pub identity: String,
    pub history: Store,
    pub history_retention: Duration,
    pub prices: Prices,
    pub shared_host: Option<SharedHost>,
}

impl Options {
    /// Pools are then called `NAMESPACE/NAME`.
    pub fn has_several_namespaces(&self) -> bool {
        self.namespaces.len() > 1
    }
}

/// What all of the leader's tasks share.
pub(super) struct Manager {
    pub options: Options,
    pub cluster: Cluster,
    pub github: GitHub,
    pub credentials: Credentials,
    pub clock: Clock,
    pub resync: RunnerResync,
    pub jobs: Arc<SharedJobs>,
    pub room: SharedRoom,
    pub losses: SharedLosses,
    pub snapshots: Snapshots,
    pub history: Recorder,
    pub usage: UsageSampler,
    pub launch_writes: Semaphore,
    pub other_kubernetes_calls: Semaphore,
    /// A forecast that starts from history holds weeks of jobs in memory, so pools take turns.
    pub history_learners: Semaphore,
    /// The pools of a namespace share one PodDisruptionBudget, so they share each read of it, and write in turn.
    pub pdbs: Mutex<BTreeMap<Arc<str>, (Monotonic, Pdb)>>,
    pub default_requests: SharedRead<Result<DefaultRequests, cluster::Error>>,
    pub controller_nodes: SharedRead<Result<BTreeSet<String>, cluster::Error>>,
    /// Every pool, checkpoint and pod has been listed, and every pool that can have a reconciler has one.
    pub synced: AtomicBool,
}

impl Manager {
    pub fn new(options: Options, cluster: Cluster, github: GitHub, credentials: Credentials, clock: Clock) -> Self {
        let installation =
            Vec::from_iter(options.cluster.as_deref().into_iter().chain([cluster.own_namespace()])).join("/");
        let history = Recorder::new(options.history.clone(), options.history_retention, installation, clock);
        Self {
            jobs: Arc::new(SharedJobs::new(clock, history.clone(), options.has_several_namespaces())),
            history,
            usage: UsageSampler::default(),
            resync: RunnerResync::new(github.clone(), clock, options.repair_interval),
            default_requests: SharedRead::new(options.namespaces.iter().map(String::as_str)),
            controller_nodes: SharedRead::new([cluster.own_namespace()]),
            options,
            cluster,
            github,
            credentials,
            clock,
            room: SharedRoom::default(),
            losses: SharedLosses::default(),
            snapshots: Snapshots::default(),
            launch_writes: Semaphore::new(LAUNCH_WRITES_IN_FLIGHT),
            other_kubernetes_calls: Semaphore::new(OTHER_CALLS_IN_FLIGHT),
            history_learners: Semaphore::new(1),
            pdbs: Mutex::default(),
            synced: AtomicBool::new(false),
        }
    }

    /// Runs until `stop`. Then it finishes the launches under way, closes its sessions and leaves the pods.
    pub async fn run(self: &Arc<Self>, stop: CancellationToken) {
        // A task on another thread stops only at its next await, so it may have written after the last term's reset.
        self.reset();
        let _reset = ResetGuard(self);
        self.history.begin_term(&self.options.identity);
        self.history.set_prices("", self.options.prices.clone());
        tokio::select! {
            biased;
            () = supervisor::run(self, stop) => {}
            _ = self.resync.run() => {}
            () = status::run(self) => {}
            () = events::run(self) => {}
            () = usage::run(self) => {}
            () = losses::run(self) => {}
        }
        tokio::time::timeout(LAST_LOSSES_WRITE_TIMEOUT, losses::flush(self)).await.ok();
    }

    fn reset(&self) {
        self.synced.store(false, Ordering::Relaxed);
        self.snapshots.retain(|_| false);
        self.jobs.end_term();
        self.losses.reset();
        self.history.end_term();
        self.usage.reset(self.clock.wall());
        self.room.reset(&self.options.quota);
    }
}

/// Clears what is in memory however a run ends, so that the next starts from GitHub, the pods and the checkpoints.
struct ResetGuard<'a>(&'a Manager);

impl Drop for ResetGuard<'_> {
    fn drop(&mut self) {
        self.0.reset();
    }
}

/// Passes on a task's panic. Its pool would otherwise wait for ever, and a restart rebuilds the state.
pub(super) fn joined<T>(result: Result<T, JoinError>) -> Option<T> {
    match result.map_err(JoinError::try_into_panic) {
        Ok(value) => Some(value),
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_cancelled)) => None,
    }
}
