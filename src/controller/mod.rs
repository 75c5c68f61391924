//! The controller, assembled as `serve`, the demo and the simulation all run it.
//!
//! ```text
//! watches ─▶ supervisor ──┐                                   ┌─▶ executor ─▶ Kubernetes, GitHub
//! session, runner resync ─┼─▶ reconciler ─▶ `scaling` ─▶ plan ┤
//! receiver ─▶ job index ──┘   (one per pool, debounced)       └─▶ snapshot ─▶ status, Events, console
//! ```

mod checkpoint;
mod connection;
mod debounce;
mod desired;
mod events;
mod executor;
mod identity;
mod job_pods;
mod jobs;
pub mod leader_election;
mod losses;
mod manager;
mod reconciler;
mod room;
mod serve;
mod shared_read;
mod status;
mod supervisor;
mod usage;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use axum::Router;
use tokio_util::sync::CancellationToken;

use self::{
    leader_election::Replica,
    manager::{Manager, joined},
};
pub use self::{
    manager::Options,
    serve::{Advertise, Server, ServerOptions},
};
use crate::{
    clock::{Clock, Fence},
    cluster::Cluster,
    console::{Console, Inputs},
    doctor::LeaderChecker,
    github::{Credentials, GitHub, Transport},
    webhook::{Receiver, Secrets},
};

/// The Lease is already released by then, so the next leader does not wait for it.
const LAST_HISTORY_WRITE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Controller {
    manager: Arc<Manager>,
    replica: Replica,
    receiver: Receiver,
    /// For the deliveries that other replicas pass on. It checks their signatures again.
    peer_receiver: Receiver,
    console: Console,
}

impl Controller {
    /// It acts once it has won the Lease. Where it has no peers, give it `leader_election::Options::alone()`.
    pub fn new(
        options: Options,
        replica: leader_election::Options,
        cluster: Cluster,
        transport: Transport,
        credentials: Credentials,
        clock: Clock,
    ) -> Self {
        let several_namespaces = options.has_several_namespaces();
        let fence = Fence::new(clock);
        let github = GitHub::new(transport.behind(fence.clone()), credentials.clone(), clock);
        let manager = Manager::new(options, cluster.behind(fence.clone()), github.clone(), credentials.clone(), clock);
        let manager = Arc::new(manager);
        let leader_checker = LeaderChecker {
            cluster: cluster.clone(),
            namespaces: manager.options.namespaces.clone(),
            cluster_name: manager.options.cluster.clone(),
            github: github.clone(),
            credentials: credentials.clone(),
            history: manager.history.clone(),
            clock,
            started: clock.now(),
        };
        let replica = Replica::new(replica, cluster, fence, clock);
        let secrets: Secrets = Arc::new(move || credentials.webhook_secrets());
        let receiver = Receiver::new(secrets.clone(), replica.webhook_sink(manager.jobs.clone()));
        let peer_receiver = Receiver::new(secrets, replica.peer_sink(manager.jobs.clone()));
        let (jobs, leader, shared) = (manager.jobs.clone(), replica.clone(), manager.clone());
        let (follower, deliveries) = (replica.clone(), manager.jobs.clone());
        let console = Console::new(Inputs {
            snapshots: manager.snapshots.clone(),
            jobs: Box::new(move |filter| jobs.known(filter)),
            last_delivery: Box::new(move || deliveries.last_delivery()),
            is_leader: Box::new(move || leader.is_leader()),
            is_synced: Box::new(move || shared.synced.load(Ordering::Relaxed)),
            receiver: receiver.clone(),
            history: manager.history.clone(),
            leader_checker,
            github,
            clock,
            several_namespaces,
            shared_host: manager.options.shared_host.clone(),
            ask_leader: Box::new(move |path, signature| Box::pin(follower.clone().ask_leader(path, signature))),
        });
        Self { manager, replica, receiver, peer_receiver, console }
    }

    pub fn webhook_router(&self) -> Router {
        self.receiver.public_router()
    }

    pub fn ops_router(&self) -> Router {
        let replica = self.replica.clone();
        self.console
            .ops_router(move || replica.readiness())
            .merge(self.peer_receiver.router())
            .merge(self.console.peer_router())
    }

    pub fn console(&self) -> &Console {
        &self.console
    }

    /// Whether this replica holds the Lease. One that does not has no snapshots.
    #[cfg(test)]
    pub fn is_leader(&self) -> bool {
        self.replica.is_leader()
    }

    #[cfg(test)]
    pub fn snapshots(&self) -> crate::console::Snapshots {
        self.manager.snapshots.clone()
    }

    /// Dropping this future is as abrupt as `kill -9`.
    pub async fn run(&self, stop: CancellationToken) {
        // It outlives a term as leader, so that a replica that steps down still writes what it has buffered.
        let mut history_writer = tokio::task::JoinSet::new();
        history_writer.spawn(self.manager.history.clone().run());
        tokio::select! {
            biased;
            () = self.replica.run(stop, |stop| self.manager.run(stop), || self.manager.synced.load(Ordering::Relaxed)) => {}
            () = self.console.run() => {}
            Some(ended) = history_writer.join_next() => drop(joined(ended)),
        }
        history_writer.shutdown().await;
        tokio::time::timeout(LAST_HISTORY_WRITE_TIMEOUT, self.manager.history.flush()).await.ok();
        if let rows @ 1.. = self.manager.history.health().buffered_rows {
            tracing::warn!(
                rows,
                "stopping with rows that the history's database has not taken; reports will show a gap"
            );
        }
    }
}
