//! The controller put together, as `serve`, the demo and the simulation all run it.

use std::sync::Arc;

use axum::Router;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::Cluster,
    console::{self, Metrics},
    github::{Credentials, GitHub, Transport},
    model::{Clock, Fence, Snapshots},
    replica::{self, Replica},
    scaler::{Options, Scaler},
    webhook::{Receiver, Secrets},
};

pub struct Controller {
    scaler: Scaler,
    replica: Replica,
    receiver: Receiver,
    /// For the deliveries that other replicas pass on. It checks their signatures again.
    peer_receiver: Receiver,
    several_namespaces: bool,
}

impl Controller {
    /// It acts once it has won the Lease. Where it has no peers, give it `replica::Options::alone()`.
    pub fn new(
        options: Options,
        replica: replica::Options,
        cluster: Cluster,
        transport: Transport,
        credentials: Credentials,
        clock: Clock,
    ) -> Self {
        let several_namespaces = options.namespaces.len() > 1;
        let fence = Fence::new(clock);
        let github = GitHub::new(transport.behind(fence.clone()), credentials.clone(), clock);
        let scaler = Scaler::new(options, cluster.behind(fence.clone()), github, credentials.clone(), clock);
        let replica = Replica::new(replica, cluster, fence, clock);
        let secrets: Secrets = Arc::new(move || credentials.webhook_secrets());
        let receiver = Receiver::new(secrets.clone(), replica.intake(scaler.jobs()));
        let peer_receiver = Receiver::new(secrets, replica.peer_intake(scaler.jobs()));
        Self { scaler, replica, receiver, peer_receiver, several_namespaces }
    }

    pub fn webhook_router(&self) -> Router {
        self.receiver.router()
    }

    pub fn ops_router(&self) -> Router {
        let replica = self.replica.clone();
        let metrics = Metrics { snapshots: self.snapshots(), several_namespaces: self.several_namespaces };
        console::ops_router(metrics, move || replica.readiness()).merge(self.peer_receiver.router())
    }

    /// Whether this replica holds the Lease. One that does not has no snapshots.
    pub fn leads(&self) -> bool {
        self.replica.leads()
    }

    pub fn snapshots(&self) -> Snapshots {
        self.scaler.snapshots()
    }

    /// Dropping this future is as abrupt as `kill -9`.
    pub async fn run(&self, stop: CancellationToken) {
        self.replica.run(stop, |stop| self.scaler.run(stop), || self.scaler.is_synced()).await;
    }
}
