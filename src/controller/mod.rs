//! The controller put together, as `serve`, the demo and the simulation all run it.

mod autoscaler;
mod borrow;
mod debounce;
mod events;
mod execute;
mod job_pods;
mod jobs;
mod launch;
pub mod leader_election;
mod link;
mod orders;
mod pool_loop;
mod record;
mod recurring;
mod serve;
mod status;
mod supervisor;

use std::sync::Arc;

use axum::Router;
use tokio_util::sync::CancellationToken;

pub use self::autoscaler::Options;
pub use self::serve::{Advertise, Server, ServerOptions};
use self::{
    autoscaler::{Context, Scaler, joined},
    leader_election::Replica,
};
use crate::{
    clock::{Clock, Fence},
    cluster::Cluster,
    console::{Console, Sources},
    doctor::Examiner,
    github::{Credentials, GitHub, Transport},
    webhook::{Receiver, Secrets},
};

pub struct Controller {
    scaler: Scaler,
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
        let several_namespaces = options.namespaces.len() > 1;
        let fence = Fence::new(clock);
        let github = GitHub::new(transport.behind(fence.clone()), credentials.clone(), clock);
        let examiner = Examiner {
            cluster: cluster.clone(),
            namespaces: options.namespaces.clone(),
            cluster_name: options.cluster.clone(),
            github: github.clone(),
            credentials: credentials.clone(),
            clock,
            started: clock.now(),
        };
        let scaler = Scaler::new(options, cluster.behind(fence.clone()), github.clone(), credentials.clone(), clock);
        let replica = Replica::new(replica, cluster, fence, clock);
        let secrets: Secrets = Arc::new(move || credentials.webhook_secrets());
        let receiver = Receiver::new(secrets.clone(), replica.intake(scaler.jobs()));
        let peer_receiver = Receiver::new(secrets, replica.peer_intake(scaler.jobs()));
        let (jobs, leader, lister) = (scaler.jobs(), replica.clone(), scaler.clone());
        let console = Console::new(Sources {
            snapshots: scaler.snapshots(),
            jobs: Box::new(move |filter| jobs.known(filter)),
            leads: Box::new(move || leader.leads()),
            is_synced: Box::new(move || lister.is_synced()),
            receiver: receiver.clone(),
            examiner,
            github,
            clock,
            several_namespaces,
        });
        Self { scaler, replica, receiver, peer_receiver, console }
    }

    pub fn webhook_router(&self) -> Router {
        self.receiver.router()
    }

    pub fn ops_router(&self) -> Router {
        let replica = self.replica.clone();
        self.console.ops_router(move || replica.readiness()).merge(self.peer_receiver.router())
    }

    pub fn console(&self) -> &Console {
        &self.console
    }

    /// Whether this replica holds the Lease. One that does not has no snapshots.
    #[cfg(test)]
    pub fn leads(&self) -> bool {
        self.replica.leads()
    }

    #[cfg(test)]
    pub fn snapshots(&self) -> crate::model::Snapshots {
        self.scaler.snapshots()
    }

    /// Dropping this future is as abrupt as `kill -9`.
    pub async fn run(&self, stop: CancellationToken) {
        tokio::select! {
            biased;
            () = self.replica.run(stop, |stop| self.scaler.run(stop), || self.scaler.is_synced()) => {}
            () = self.console.run() => {}
        }
    }
}
