//! Problems of a pool that still runs jobs: its caches, its runners' version, and its PodDisruptionBudget.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Finished, PoolReconciler};
use crate::{
    cluster::pod::STOCK_IMAGE,
    crd::Pool,
    model::{Diagnostic, Monotonic, Reason, later},
    scaling::{PeriodicCheck, Reply, Settings},
};

const PDB_INTERVAL: Duration = Duration::from_mins(5);
const PDB_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// The GitHub client caches the answer for longer than this.
const VERSION_INTERVAL: Duration = Duration::from_hours(1);
const VERSION_RETRY_INTERVAL: Duration = Duration::from_mins(10);
/// GitHub allows about this long between a release and the upgrade to it.
const VERSION_WARNING_PERIOD: Duration = Duration::from_hours(30 * 24);

#[derive(Default)]
pub(super) struct Warnings {
    /// Keyed by the state ConfigMap's uid.
    pdb: PeriodicCheck<String, Result<(), Diagnostic>>,
    /// The last day on which GitHub accepts a runner version, keyed by version.
    version_end: PeriodicCheck<Arc<str>, Option<Timestamp>>,
    pub current: Vec<Diagnostic>,
}

pub(super) enum Done {
    Pdb(Reply<String, Result<(), Diagnostic>>),
    VersionEnd(Arc<str>, Option<Option<Timestamp>>),
}

impl Warnings {
    pub fn finish(&mut self, done: Done, now: Monotonic) {
        match done {
            Done::Pdb(reply) => self.pdb.finish(reply, now),
            Done::VersionEnd(version, date) => {
                let earlier = || (self.version_end.answer(&version).copied().flatten(), VERSION_RETRY_INTERVAL);
                let answer = date.map_or_else(earlier, |date| (date, VERSION_INTERVAL));
                self.version_end.finish(Reply(version, Some(answer)), now);
            }
        }
    }
}

impl PoolReconciler {
    pub(super) fn update_warnings(&mut self, settings: &Settings, now: Monotonic) {
        if self.desired.object.is_none() {
            return;
        }
        let caches = self.state.cache_warning(settings, now);
        let version = self.spec.clone().and_then(|pool| self.check_version(&pool, now));
        let warnings: Vec<_> = [caches, version, self.ensure_pdb(now)].into_iter().flatten().collect();
        for warning in warnings.iter().filter(|warning| !self.warnings.current.contains(warning)) {
            tracing::warn!(reason = %warning.reason, "the pool needs attention: {warning}");
        }
        self.warnings.current = warnings;
    }

    fn ensure_pdb(&mut self, now: Monotonic) -> Option<Diagnostic> {
        let owner = self.checkpoint.owner().ok()?;
        if self.warnings.pdb.start_if_due(&owner.uid, now) {
            let (cluster, namespace, owner) = (self.manager.cluster.clone(), self.key.namespace.clone(), owner.clone());
            let manager = self.manager.clone();
            self.spawn(async move {
                let _permit = manager.pdb_writes.acquire().await;
                let answer = match cluster.ensure_pdb(&namespace, &owner).await {
                    Ok(()) => Some((Ok(()), PDB_INTERVAL)),
                    Err(error) if error.is_transient() || error.code() == Some(404) => None,
                    Err(error) => Some((Err(unprotected(&error.to_string())), PDB_RETRY_INTERVAL)),
                };
                Finished::Warnings(Done::Pdb(Reply(owner.uid, answer)))
            });
        }
        self.warnings.pdb.answer(&owner.uid)?.clone().err()
    }

    fn check_version(&mut self, pool: &Pool, now: Monotonic) -> Option<Diagnostic> {
        let version = self.state.runner_version().cloned().or_else(|| pinned_version(pool))?;
        if let Some(github) = self.github.client().cloned()
            && self.warnings.version_end.start_if_due(&version, now)
        {
            let version = version.clone();
            self.spawn(async move {
                let date = github.deprecation_date(&version).await;
                let date = date.inspect_err(
                    |error| tracing::debug!(%version, "cannot ask when GitHub retires this version: {error}"),
                );
                Finished::Warnings(Done::VersionEnd(version, date.ok()))
            });
        }
        let date = (*self.warnings.version_end.answer(&version)?)?;
        (date <= later(self.manager.clock.wall(), VERSION_WARNING_PERIOD)).then(|| {
            Diagnostic::new(
                Reason::RunnerOutdated,
                format!("GitHub's last day for the runner version {version} is {}", date.strftime("%Y-%m-%d")),
                "use a newer runner image; a new push to the same tag is picked up with imagePullPolicy: Always",
            )
        })
    }
}

/// The stock image's tags are runner versions, so a pool that pins one is warned even while it has no runner.
fn pinned_version(pool: &Pool) -> Option<Arc<str>> {
    let tagged = pool.template.runner()["image"].as_str()?.strip_prefix(STOCK_IMAGE.strip_suffix("latest")?)?;
    tagged.split('@').next().map(Into::into)
}

fn unprotected(refusal: &str) -> Diagnostic {
    Diagnostic::new(
        Reason::Unprotected,
        format!("a node's drain can evict busy runners, since their PodDisruptionBudget cannot be written: {refusal}"),
        "grant the controller RBAC permissions for poddisruptionbudgets in this namespace",
    )
}
