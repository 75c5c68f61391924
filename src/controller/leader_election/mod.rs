//! One of several controllers. Every replica receives deliveries, and the one that holds the Lease acts.
//!
//! ```text
//!            ┌──────────── the Lease ran out, or another has it ────────────┐
//!            ▼                                                              │
//! start ─▶ follow ─▶ take the Lease ─▶ list pools and pods ─▶ lead ─────────┴─▶ stop: shut the intake,
//!          (pass deliveries on)        (deliveries wait)      (accept them)     end the term, release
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

/// A namespace that cannot be listed must not cost the others their deliveries.
const SYNC_PATIENCE: Duration = Duration::from_secs(3);
const SYNC_CHECK: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Options {
    pub pod: String,
    /// `HOST:PORT`, where other replicas reach this one's ops port.
    pub address: String,
    /// How long after the last renewal another replica may take over.
    pub lease_duration: Duration,
    pub courier: LeaderForwarder,
}

impl Options {
    /// For a controller that shares its process with its cluster, and so has no peers.
    #[cfg(any(test, feature = "fakes"))]
    pub fn alone() -> Self {
        Self {
            pod: "startline".into(),
            address: String::new(),
            lease_duration: Duration::from_secs(15),
            courier: LeaderForwarder::in_process(|_| None),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Role {
    Leaderless,
    /// `alive` once it has been seen to renew. Until then the Lease may be all that a crash left of it.
    Following {
        leader: Leader,
        alive: bool,
    },
    Starting,
    Leading,
    Stopping,
}

/// Clones are the same replica.
#[derive(Clone)]
pub struct Replica(Arc<Shared>);

struct Shared {
    me: Leader,
    lease_duration: Duration,
    courier: LeaderForwarder,
    cluster: Cluster,
    fence: Fence,
    clock: Clock,
    role: watch::Sender<Role>,
    /// Shared by the deliveries being accepted, so that the end of a term can wait for them.
    accepting: RwLock<()>,
}

impl Replica {
    /// `fence` is open while this replica may act. `cluster` must not be behind it.
    pub fn new(options: Options, cluster: Cluster, fence: Fence, clock: Clock) -> Self {
        let Options { pod, address, lease_duration, courier } = options;
        // A restarted container has its predecessor's name.
        let me = Leader { identity: format!("{pod}_{:016x}", fastrand::u64(..)), pod, address };
        let (role, accepting) = (watch::Sender::new(Role::Leaderless), RwLock::default());
        Self(Arc::new(Shared { me, lease_duration, courier, cluster, fence, clock, role, accepting }))
    }

    /// For deliveries from GitHub: into `local` on the leader, and to the leader on any other.
    pub fn intake(&self, local: Arc<dyn Sink>) -> Arc<dyn Sink> {
        Arc::new(DeliveryRouter { replica: self.0.clone(), local, passes_on: true })
    }

    /// For deliveries from other replicas. It passes none on, so none can go round in circles.
    pub fn peer_intake(&self, local: Arc<dyn Sink>) -> Arc<dyn Sink> {
        Arc::new(DeliveryRouter { replica: self.0.clone(), local, passes_on: false })
    }

    pub fn leads(&self) -> bool {
        matches!(*self.0.role.borrow(), Role::Starting | Role::Leading | Role::Stopping) && self.0.fence.is_open()
    }

    /// Why a delivery sent now would not be accepted, as far as this replica knows.
    pub fn readiness(&self) -> Result<(), &'static str> {
        match *self.0.role.borrow() {
            Role::Leading if self.0.fence.is_open() => Ok(()),
            Role::Following { alive: true, .. } => Ok(()),
            Role::Following { alive: false, .. } => Err("waiting for the Lease to be renewed or to run out"),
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
        let _abdicate = StepDownGuard(replica);
        let mut election = Election::new(replica);
        while !stop.is_cancelled() && stop.run_until_cancelled(election.win()).await.is_some() {
            tracing::info!(identity = replica.me.identity, "leading");
            replica.role.send_replace(Role::Starting);
            let wind_down = CancellationToken::new();
            let mut term = pin!(term(wind_down.clone()));
            let steer = async {
                stop.run_until_cancelled(replica.open_intake(&is_synced)).await;
                stop.cancelled().await;
                replica.shut_intake(Role::Stopping).await;
                wind_down.cancel();
                pending().await
            };
            tokio::select! {
                biased;
                why = election.keep() => tracing::warn!("no longer leading: {why}"),
                () = steer => {}
                () = &mut term => {}
            }
            replica.fence.shut();
            replica.shut_intake(Role::Leaderless).await;
        }
        election.resign().await;
    }
}

impl Shared {
    /// Not before each pool has its loop, which is what stores its jobs for a successor.
    async fn open_intake(&self, is_synced: impl Fn() -> bool) {
        let synced = async {
            while !is_synced() {
                sleep(SYNC_CHECK).await;
            }
        };
        timeout(SYNC_PATIENCE, synced).await.ok();
        self.role.send_replace(Role::Leading);
    }

    /// When it returns, the last delivery of this term has been accepted.
    async fn shut_intake(&self, next: Role) {
        self.role.send_replace(next);
        drop(self.accepting.write().await);
    }
}

/// A replica whose run was dropped accepts nothing, though its routers may live on.
struct StepDownGuard<'a>(&'a Shared);

impl Drop for StepDownGuard<'_> {
    fn drop(&mut self) {
        self.0.fence.shut();
        self.0.role.send_replace(Role::Stopping);
    }
}
