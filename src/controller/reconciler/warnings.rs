//! Problems of a pool that still runs jobs: its risks, its caches, its runners' version, and what protects its pods.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PodStatus;

use super::{Finished, PoolReconciler};
use crate::{
    cluster::{
        self,
        pod::{Owner, STOCK_IMAGE},
    },
    controller::Manager,
    crd::Pool,
    model::{CapacityWait, Diagnostic, Monotonic, Reason, elapsed, later},
    scaling::{PeriodicCheck, PoolState, Reply, Settings},
};

/// A namespace's PDB is read at most this often, however many pools it has.
const PDB_INTERVAL: Duration = Duration::from_secs(3);
/// The owners are set at once when they change. This only catches an object whose create was in flight then.
const OWNERS_INTERVAL: Duration = Duration::from_hours(1);
const REFUSAL_RETRY_INTERVAL: Duration = Duration::from_secs(30);
const CONTROLLER_NODES_MAX_AGE: Duration = Duration::from_secs(20);
/// Comparing them with the pool's nodes visits every runner, so it is not done in each reconcile.
const SHARED_NODE_INTERVAL: Duration = Duration::from_secs(2);
/// The GitHub client caches the answer for longer than this.
const VERSION_INTERVAL: Duration = Duration::from_hours(1);
const VERSION_RETRY_INTERVAL: Duration = Duration::from_mins(10);
/// GitHub allows about this long between a release and the upgrade to it.
const VERSION_WARNING_PERIOD: Duration = Duration::from_hours(30 * 24);

#[derive(Default)]
pub(super) struct Warnings {
    pdb: PeriodicCheck<Owner, Result<(), Diagnostic>>,
    owners: PeriodicCheck<Owner, Result<(), Diagnostic>>,
    pub resync_failure: Option<Diagnostic>,
    /// The last day on which GitHub accepts a runner version, keyed by version.
    version_end: PeriodicCheck<Arc<str>, Option<Timestamp>>,
    /// A node that has both a controller replica and one of the pool's pods.
    shared_node: PeriodicCheck<(), Option<String>>,
    /// The last revision whose runner version was past its last day.
    pub retired: Option<Arc<str>>,
    pub current: Vec<Diagnostic>,
}

pub(super) enum Done {
    Pdb(Reply<Owner, Result<(), Diagnostic>>),
    Owners(Reply<Owner, Result<(), Diagnostic>>),
    VersionEnd(Arc<str>, Option<Option<Timestamp>>),
    ControllerNodes(Option<BTreeSet<String>>),
}

impl Warnings {
    pub fn finish(&mut self, done: Done, state: &PoolState, now: Monotonic) {
        match done {
            Done::Pdb(reply) => self.pdb.finish(reply, now),
            Done::Owners(reply) => self.owners.finish(reply, now),
            Done::ControllerNodes(nodes) => {
                let answer = nodes.map(|nodes| (state.first_node_among(&nodes).cloned(), SHARED_NODE_INTERVAL));
                self.shared_node.finish(Reply((), answer), now);
            }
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
        let pool = self.spec.clone().filter(|_| self.desired.object.is_some());
        let version = pool.and_then(|pool| self.check_version(&pool, now));
        let (pdb, owners) = (self.ensure_pdb(now), self.ensure_owners(now));
        let (node, last_good) = (self.check_shared_node(now), self.store_last_good(now));
        let forecast = self.keep_forecast(settings, now);
        let rollout = self.rollout_warning().filter(|_| self.desired.object.is_some());
        let too_large = self.share.as_ref().filter(|share| share.cannot_fit() && self.desired.object.is_some());
        let others = [
            too_large.and_then(|share| share.wait.as_ref()).map(CapacityWait::diagnostic),
            version,
            pdb,
            owners,
            self.checkpoint.refusal().cloned(),
            self.warnings.resync_failure.clone(),
            node,
            last_good,
            forecast,
        ];
        let risks = self.preflight.risks.warnings.iter().filter(|_| self.desired.object.is_some()).cloned();
        let warnings: Vec<_> = rollout
            .into_iter()
            .chain(self.state.warnings(settings, now))
            .chain(others.into_iter().flatten())
            .chain(self.losses.warnings.iter().cloned())
            .chain(risks)
            .collect();
        for warning in warnings.iter().filter(|warning| !self.warnings.current.contains(warning)) {
            tracing::warn!(reason = %warning.reason, "the pool needs attention: {warning}");
        }
        self.warnings.current = warnings;
    }

    fn check_shared_node(&mut self, now: Monotonic) -> Option<Diagnostic> {
        if self.state.is_at_rest() || !self.spec.iter().chain(self.candidate()).any(|pool| pool.is_privileged()) {
            self.warnings.shared_node.clear();
            return None;
        }
        if self.warnings.shared_node.start_if_due(&(), now) {
            let manager = self.manager.clone();
            self.spawn(async move { Finished::Warnings(Done::ControllerNodes(controller_nodes(&manager).await.ok())) });
        }
        let node = self.warnings.shared_node.answer(&())?.as_ref()?;
        Some(Diagnostic::new(
            Reason::NodeShared,
            format!(
                "a privileged runner is on the node {node} with a controller replica, so its job can read the GitHub key"
            ),
            "give the pool nodes of its own, with a taint and a node selector",
        ))
    }

    fn ensure_pdb(&mut self, now: Monotonic) -> Option<Diagnostic> {
        let owner = self.owner()?;
        if self.warnings.pdb.start_if_due(&owner, now) {
            let (manager, namespace, owner) = (self.manager.clone(), self.key.namespace.clone(), owner.clone());
            self.spawn(async move {
                let result = ensure_pdb(&manager, namespace, &owner).await;
                Finished::Warnings(Done::Pdb(Reply(owner, answer(result, PDB_INTERVAL, pdb_refused))))
            });
        }
        self.warnings.pdb.answer(&owner)?.clone().err()
    }

    /// The plan sets the owners of pods. This does the same for PVCs and ServiceAccounts.
    fn ensure_owners(&mut self, now: Monotonic) -> Option<Diagnostic> {
        let pool = self.spec.as_ref().filter(|pool| !pool.caches.is_empty() || pool.hooks().is_some())?;
        let (owner, uses_hooks) = (self.owner()?, pool.hooks().is_some());
        if self.warnings.owners.start_if_due(&owner, now) {
            let (cluster, namespace, owner) = (self.manager.cluster.clone(), self.key.namespace.clone(), owner.clone());
            self.spawn(async move {
                let result = cluster.adopt_dependents(&namespace, &owner, uses_hooks).await;
                Finished::Warnings(Done::Owners(Reply(
                    owner,
                    answer(result, OWNERS_INTERVAL, cluster::Error::for_owners),
                )))
            });
        }
        self.warnings.owners.answer(&owner)?.clone().err()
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
        self.warnings.retired = (date <= self.manager.clock.wall()).then(|| pool.revision.clone());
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

async fn controller_nodes(manager: &Manager) -> Result<BTreeSet<String>, cluster::Error> {
    let namespace = manager.cluster.own_namespace();
    let read = async {
        let pods = manager.cluster.controller_pods(namespace).await?;
        // An evicted pod stays listed, but its node no longer has the key.
        let has_ended = |status: &PodStatus| matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
        Ok(pods
            .into_iter()
            .filter(|pod| !pod.status.as_ref().is_some_and(has_ended))
            .filter_map(|pod| pod.spec?.node_name)
            .collect())
    };
    manager.controller_nodes.get(namespace, CONTROLLER_NODES_MAX_AGE, manager.clock, read).await
}

async fn ensure_pdb(manager: &Manager, namespace: Arc<str>, owner: &Owner) -> Result<(), cluster::Error> {
    let (mut pdbs, now) = (manager.pdbs.lock().await, manager.clock.now());
    // It is left out after a failure, so that the next attempt reads it again.
    let (read_at, pdb) = match pdbs.remove(&namespace).filter(|(read_at, _)| elapsed(*read_at, now) < PDB_INTERVAL) {
        Some(recent) => recent,
        None => (now, manager.cluster.read_pdb(&namespace).await?),
    };
    let pdb = manager.cluster.ensure_pdb(&namespace, pdb, owner).await?;
    pdbs.insert(namespace, (read_at, pdb));
    Ok(())
}

fn answer(
    result: Result<(), cluster::Error>,
    interval: Duration,
    explain: fn(&cluster::Error) -> Diagnostic,
) -> Option<(Result<(), Diagnostic>, Duration)> {
    match result {
        Ok(()) => Some((Ok(()), interval)),
        Err(error) if error.is_transient() || error.code() == Some(404) => None,
        Err(error) => Some((Err(explain(&error)), REFUSAL_RETRY_INTERVAL)),
    }
}

fn pdb_refused(error: &cluster::Error) -> Diagnostic {
    Diagnostic::new(
        Reason::Unprotected,
        format!("a node's drain can evict busy runners, since their PodDisruptionBudget cannot be written: {error}"),
        "grant the controller RBAC permissions for poddisruptionbudgets in this namespace",
    )
}
