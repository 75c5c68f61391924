//! Whether a controller still runs. As in leader election, the only evidence is a Lease that is seen to change.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Cluster, Lease, MAX_LEASE_DURATION},
    model::Diagnostic,
    tools::diagnostic,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Time for a follower to take over an expired Lease.
const TAKEOVER_TIME: Duration = Duration::from_secs(1);

/// The Leases of namespaces in which no controller runs.
pub(super) struct Leases(BTreeMap<String, Lease>);

impl Leases {
    /// Fails if a controller runs in any of the namespaces. After a crash, this waits for the whole Lease duration.
    pub async fn wait_until_expired(
        cluster: &Cluster,
        namespaces: impl Iterator<Item = &str>,
    ) -> Result<Self, Diagnostic> {
        let watch = async |namespace: &str| {
            let (first, started) = (read(cluster, namespace).await?, Instant::now());
            let timeout = first
                .holder()
                .map_or(Duration::ZERO, |_| first.duration().unwrap_or(MAX_LEASE_DURATION) + TAKEOVER_TIME);
            while started.elapsed() < timeout {
                sleep(POLL_INTERVAL).await;
                expect_unchanged(cluster, namespace, &first).await?;
            }
            Ok((namespace.to_owned(), first))
        };
        try_join_all(namespaces.map(watch)).await.map(|leases| Self(leases.into_iter().collect()))
    }

    pub fn get(&self, namespace: &str) -> Option<&Lease> {
        self.0.get(namespace).filter(|lease| lease.exists())
    }

    /// Fails if a controller has run since the Leases were read.
    pub async fn ensure_unchanged(&self, cluster: &Cluster) -> Result<(), Diagnostic> {
        try_join_all(self.0.iter().map(|(namespace, lease)| expect_unchanged(cluster, namespace, lease)))
            .await
            .map(drop)
    }
}

async fn expect_unchanged(cluster: &Cluster, namespace: &str, before: &Lease) -> Result<(), Diagnostic> {
    let now = read(cluster, namespace).await?;
    if now.version() == before.version() || !now.exists() {
        return Ok(());
    }
    let pod = now.holder().map(|leader| format!(" ({})", leader.pod)).unwrap_or_default();
    Err(diagnostic(
        format!("a controller{pod} is running in the namespace {namespace}, so cleanup has stopped"),
        "delete the pools and it will clean up after them, or stop it and run this again",
    ))
}

async fn read(cluster: &Cluster, namespace: &str) -> Result<Lease, Diagnostic> {
    let action = format!("tell whether a controller runs in the namespace {namespace}");
    cluster.read_lease(namespace).await.map_err(|error| error.for_user(&action))
}
