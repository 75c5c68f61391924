//! Leader election. Every replica receives webhook deliveries, but only the one that holds the Lease acts.
//!
//! ```text
//!            ┌──────────── the Lease expired, or another has it ────────────┐
//!            ▼                                                              │
//! start ─▶ follow ─▶ take the Lease ─▶ list pools and pods ─▶ lead ─────────┴─▶ stop: refuse deliveries,
//!          (forward deliveries)        (deliveries wait)      (accept them)     end the term, release
//! ```

mod election;
mod forwarder;
mod router;

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{RwLock, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

pub use self::forwarder::LeaderForwarder;
use self::{election::Election, router::DeliveryRouter};
use crate::{
    clock::{Clock, Fence},
    cluster::{Cluster, Leader},
    webhook::Sink,
};

/// Bounds the wait for the initial lists, so that one namespace that cannot be listed does not block all deliveries.
const SYNC_TIMEOUT: Duration = Duration::from_secs(3);
const SYNC_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Options {
    pub pod: String,
    /// `HOST:PORT`, where other replicas reach this one's ops port.
    pub address: String,
    /// How long after the last renewal another replica may take over.
    pub lease_duration: Duration,
    pub forwarder: LeaderForwarder,
}

impl Options {
    /// For a controller that runs in one process with a fake cluster, and so has no peers.
    #[cfg(any(test, feature = "fakes"))]
    pub fn alone() -> Self {
        Self {
            pod: "startline".into(),
            address: String::new(),
            lease_duration: Duration::from_secs(15),
            forwarder: LeaderForwarder::in_process(|_| None),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Role {
    Leaderless,
    /// `alive` is set once we have seen the leader renew. Until then, the Lease may be left over from a crash.
    Following {
        leader: Leader,
        alive: bool,
    },
    Starting,
    Leading,
    Stopping,
}

/// This process's part in the election. Clones share their state.
#[derive(Clone)]
pub struct Replica(Arc<Shared>);

struct Shared {
    me: Leader,
    lease_duration: Duration,
    forwarder: LeaderForwarder,
    cluster: Cluster,
    fence: Fence,
    clock: Clock,
    role: watch::Sender<Role>,
    /// Read-locked while a delivery is being accepted, so that the end of a term can wait for those in flight.
    accepting: RwLock<()>,
}

impl Replica {
    /// `fence` is open while this replica may act. `cluster` must not be fenced, because followers need it too.
    pub fn new(options: Options, cluster: Cluster, fence: Fence, clock: Clock) -> Self {
        let Options { pod, address, lease_duration, forwarder } = options;
        // The random suffix is needed because a restarted container keeps its pod's name.
        let me = Leader { identity: format!("{pod}_{:016x}", fastrand::u64(..)), pod, address };
        let (role, accepting) = (watch::Sender::new(Role::Leaderless), RwLock::default());
        Self(Arc::new(Shared { me, lease_duration, forwarder, cluster, fence, clock, role, accepting }))
    }

    /// The sink for deliveries from GitHub. The leader passes them to `local`, and followers forward them to it.
    pub fn webhook_sink(&self, local: Arc<dyn Sink>) -> Arc<dyn Sink> {
        Arc::new(DeliveryRouter { replica: self.0.clone(), local, forwards: true })
    }

    /// The sink for deliveries from other replicas. It never forwards, so a delivery cannot loop.
    pub fn peer_sink(&self, local: Arc<dyn Sink>) -> Arc<dyn Sink> {
        Arc::new(DeliveryRouter { replica: self.0.clone(), local, forwards: false })
    }

    /// `None` if there is no leader, it does not answer, or another has taken its place meanwhile.
    pub async fn ask_leader(self, path: String, signature: String) -> Option<(http::StatusCode, bytes::Bytes)> {
        let mut roles = self.0.role.subscribe();
        let Role::Following { leader, .. } = roles.borrow_and_update().clone() else { return None };
        tokio::select! {
            biased;
            answer = timeout(forwarder::QUESTION_TIMEOUT, self.0.forwarder.ask(&leader.address, &path, &signature)) => answer.ok()?,
            _ = roles.wait_for(|role| !matches!(role, Role::Following { leader: now, .. } if *now == leader)) => None,
        }
    }

    pub fn is_leader(&self) -> bool {
        matches!(*self.0.role.borrow(), Role::Starting | Role::Leading | Role::Stopping) && self.0.fence.is_open()
    }

    /// The error says why a delivery sent now would not be accepted, as far as this replica knows.
    pub fn readiness(&self) -> Result<(), &'static str> {
        match *self.0.role.borrow() {
            Role::Leading if self.0.fence.is_open() => Ok(()),
            Role::Following { alive: true, .. } => Ok(()),
            Role::Following { alive: false, .. } => Err("waiting for the Lease to be renewed or to expire"),
            Role::Leading | Role::Leaderless => Err("no replica holds the Lease"),
            Role::Starting => Err("listing pools and pods"),
            Role::Stopping => Err("stopping"),
        }
    }

    /// Runs `term` whenever this replica leads, until `stop`. A term is dropped if the Lease is lost.
    pub async fn run<F: Future<Output = ()>>(
        &self,
        stop: CancellationToken,
        term: impl Fn(CancellationToken) -> F,
        is_synced: impl Fn() -> bool,
    ) {
        let replica = &*self.0;
        let _step_down = StepDownGuard(replica);
        let mut election = Election::new(replica);
        while !stop.is_cancelled() && stop.run_until_cancelled(election.acquire()).await.is_some() {
            tracing::info!(identity = replica.me.identity, "leading");
            replica.role.send_replace(Role::Starting);
            let wind_down = CancellationToken::new();
            let mut term = pin!(term(wind_down.clone()));
            let lifecycle = async {
                stop.run_until_cancelled(replica.start_accepting(&is_synced)).await;
                stop.cancelled().await;
                replica.stop_accepting(Role::Stopping).await;
                wind_down.cancel();
                pending().await
            };
            tokio::select! {
                biased;
                why = election.hold() => tracing::warn!("no longer leading: {why}"),
                () = lifecycle => {}
                () = &mut term => {}
            }
            replica.fence.close();
            replica.stop_accepting(Role::Leaderless).await;
        }
        election.release().await;
    }
}

impl Shared {
    /// First waits for every pool to have a reconciler, because that is what stores its jobs for the next leader.
    async fn start_accepting(&self, is_synced: impl Fn() -> bool) {
        let synced = async {
            while !is_synced() {
                sleep(SYNC_POLL_INTERVAL).await;
            }
        };
        timeout(SYNC_TIMEOUT, synced).await.ok();
        self.role.send_replace(Role::Leading);
    }

    /// Returns once every in-flight delivery of this term has been accepted.
    async fn stop_accepting(&self, next: Role) {
        self.role.send_replace(next);
        drop(self.accepting.write().await);
    }
}

/// Stops the replica accepting deliveries if [`Replica::run`] is dropped, since its HTTP routers may outlive it.
struct StepDownGuard<'a>(&'a Shared);

impl Drop for StepDownGuard<'_> {
    fn drop(&mut self) {
        self.0.fence.close();
        self.0.role.send_replace(Role::Stopping);
    }
}
