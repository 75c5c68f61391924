//! The controller put together, as `serve`, the demo and the simulation all run it.

use std::sync::Arc;

use axum::Router;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::Cluster,
    console::{self, Metrics},
    github::{Credentials, GitHub, Transport},
    model::{Clock, Snapshots},
    scaler::{Options, Scaler},
    webhook::Receiver,
};

pub struct Controller {
    scaler: Scaler,
    receiver: Receiver,
    several_namespaces: bool,
}

impl Controller {
    pub fn new(
        options: Options,
        cluster: Cluster,
        transport: Transport,
        credentials: Credentials,
        clock: Clock,
    ) -> Self {
        let several_namespaces = options.namespaces.len() > 1;
        let github = GitHub::new(transport, credentials.clone(), clock);
        let scaler = Scaler::new(options, cluster, github, credentials.clone(), clock);
        let receiver = Receiver::new(Arc::new(move || credentials.webhook_secrets()), scaler.jobs());
        Self { scaler, receiver, several_namespaces }
    }

    pub fn webhook_router(&self) -> Router {
        self.receiver.router()
    }

    pub fn ops_router(&self) -> Router {
        let scaler = self.scaler.clone();
        let metrics = Metrics { snapshots: self.snapshots(), several_namespaces: self.several_namespaces };
        console::ops_router(metrics, move || scaler.is_synced().then_some(()).ok_or("listing pools and pods"))
    }

    pub fn snapshots(&self) -> Snapshots {
        self.scaler.snapshots()
    }

    /// Dropping this future is as abrupt as `kill -9`.
    pub async fn run(&self, stop: CancellationToken) {
        self.scaler.run(stop).await;
    }
}
