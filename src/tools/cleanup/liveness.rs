//! Whether a controller still runs. As among replicas, only a Lease that is seen to change shows that.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Cluster, LONGEST_LEASE, Lease},
    model::{Diagnostic, Reason},
};

const LOOK_PERIOD: Duration = Duration::from_millis(500);
/// For a follower to take over a Lease that has run out.
const TAKEOVER: Duration = Duration::from_secs(1);

/// The Leases of namespaces in which no controller runs.
pub(super) struct Leases(BTreeMap<String, Lease>);

impl Leases {
    /// Fails if a controller runs in any of them. After a crash it takes as long as the Lease lasts.
    pub async fn abandoned(cluster: &Cluster, namespaces: impl Iterator<Item = &str>) -> Result<Self, Diagnostic> {
        let watch = async |namespace: &str| {
            let (first, started) = (read(cluster, namespace).await?, Instant::now());
            let patience =
                first.holder().map_or(Duration::ZERO, |_| first.duration().unwrap_or(LONGEST_LEASE) + TAKEOVER);
            while started.elapsed() < patience {
                sleep(LOOK_PERIOD).await;
                expect_unchanged(cluster, namespace, &first).await?;
            }
            Ok((namespace.to_owned(), first))
        };
        try_join_all(namespaces.map(watch)).await.map(|leases| Self(leases.into_iter().collect()))
    }

    pub fn get(&self, namespace: &str) -> Option<&Lease> {
        self.0.get(namespace).filter(|lease| lease.exists())
    }

    /// Fails if a controller has run since.
    pub async fn confirm(&self, cluster: &Cluster) -> Result<(), Diagnostic> {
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
    Err(Diagnostic::new(
        Reason::Unknown,
        format!("a controller{pod} is running in the namespace {namespace}, so this goes no further"),
        "delete the pools and it will clean up after them, or stop it and run this again",
    ))
}

async fn read(cluster: &Cluster, namespace: &str) -> Result<Lease, Diagnostic> {
    let doing = format!("tell whether a controller runs in the namespace {namespace}");
    cluster.read_lease(namespace).await.map_err(|error| error.for_user(&doing))
}
