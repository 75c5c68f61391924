//! The checks that the leader runs: all that depend on its ServiceAccount, files, clock or network.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{
    check::{self, Check, KUBERNETES, LABELS, LEADER, POOL, RUNNER_GROUP},
    cluster::{self, ControllerConfig},
    github::{self, Usage},
    history,
    pools::{self, ValidPool},
    risks,
    webhook::WebhookSetup,
};
use crate::{
    clock::Clock,
    cluster::{Cluster, Principal},
    github::{Credentials, GitHub},
    history::Recorder,
    model::{Monotonic, PoolKey, Reason, Snapshot, elapsed, text::span},
};

const CLUSTER_TIMEOUT: Duration = Duration::from_secs(30);
pub const LEADER_CHECKS_TIMEOUT: Duration = CLUSTER_TIMEOUT.saturating_add(github::TIMEOUT);

pub struct LeaderChecker {
    pub cluster: Cluster,
    pub namespaces: Vec<String>,
    pub cluster_name: Option<String>,
    pub github: GitHub,
    pub credentials: Credentials,
    pub history: Recorder,
    pub clock: Clock,
    pub started: Monotonic,
}

/// The response of the leader's `/api/doctor`. It holds no secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// The controller's version.
    pub(super) version: Option<String>,
    /// The version does not tell: controllers from before the risks have the same one.
    #[serde(default, rename = "judgesRisks")]
    judges_risks: bool,
    pub checks: Vec<Check>,
    /// One for each usable credential.
    #[serde(rename = "inlets")]
    pub(super) setups: Vec<WebhookSetup>,
}

impl Findings {
    /// Whether the leader ran its checks, and has none for risks.
    pub(super) fn lack_risks(&self) -> bool {
        self.version.is_some() && !self.judges_risks
    }

    pub(super) fn namespaces_with_pools(&self) -> Vec<String> {
        let pools = self.checks.iter().filter(|check| check.is(POOL)).filter_map(|check| check.subject.as_deref());
        let namespaces = pools.filter_map(|pool| Some(pool.split_once('/')?.0.to_owned()));
        BTreeSet::from_iter(namespaces).into_iter().collect()
    }

    /// The response to a caller that is rate limited. `last` is the previous findings, with their age.
    pub fn repeated(last: Option<(Duration, Self)>, interval: Duration) -> Self {
        let (outcome, mut findings) = match last {
            Some((age, findings)) => (format!("its findings are {} old", span(age)), findings),
            None => ("it has checked nothing".to_owned(), Self::default()),
        };
        let message = format!("the leader has been asked too often, so {outcome}");
        findings.checks.push(LEADER.warn(message, format!("ask again in {}", span(interval))));
        findings
    }
}

impl LeaderChecker {
    pub async fn run_checks(&self, snapshots: impl Fn() -> BTreeMap<PoolKey, Arc<Snapshot>>) -> Findings {
        let (mut checks, valid_pools) = timeout(CLUSTER_TIMEOUT, self.check_cluster()).await.unwrap_or_else(|_| {
            let message = format!("the API server did not answer the controller within {}", span(CLUSTER_TIMEOUT));
            (vec![KUBERNETES.fail(message, "check the health of the API server and its admission webhooks")], None)
        });
        checks.push(history::evaluate(self.history.store().location(), &self.history.health()));
        let mut permitted = Vec::new();
        for valid in valid_pools.into_iter().flatten() {
            let (key, github) = (&valid.pool.key, &valid.pool.github);
            match self.credentials.permit(&github.credentials, &github.scope, &key.namespace, self.namespaces.len() > 1)
            {
                Ok(()) => permitted.push(valid),
                // The `credential` check already reports that the credential is unusable.
                Err(diagnostic) if diagnostic.reason != Reason::InvalidPool => {}
                Err(diagnostic) => {
                    let refused = POOL.problem(&diagnostic).about(key);
                    let lines = checks.iter_mut().filter(|check| check.is_about_the_same(&refused));
                    lines.for_each(|check| *check = refused.clone());
                }
            }
        }

        let usage = Usage::Serving { pools: &permitted, uptime: elapsed(self.started, self.clock.now()) };
        let (found, setups) = github::check_credentials(&self.github, &self.credentials, usage, self.clock).await;
        checks.extend(found);

        let snapshots = snapshots();
        for ValidPool { pool, .. } in &permitted {
            let (name, snapshot) = (pool.key.to_string(), snapshots.get(&pool.key).map(AsRef::as_ref));
            let reason = snapshot.and_then(|snapshot| Some(snapshot.diagnostic.as_ref()?.reason));
            if matches!(reason, Some(Reason::PoolConflict | Reason::Standby | Reason::Unsafe)) {
                // Something else holds the scale set, or the pool's labels are kept from it on purpose.
                checks.retain(|check| !(check.is(LABELS) && check.subject.as_ref() == Some(&name)));
            }
            let risks = snapshot.map(|snapshot| risks::evaluate_snapshot(pool, snapshot)).unwrap_or_default();
            checks.extend(risks.into_iter().map(|check| check.about(&name)));
            if !cluster::lacks_permissions(&checks, &pool.key.namespace) && passed_pool_checks(&checks, &name) {
                checks.extend(pools::evaluate_ready(snapshot).into_iter().map(|check| check.about(&name)));
            }
        }
        for (key, snapshot) in snapshots.iter().filter(|(_, snapshot)| snapshot.deleted) {
            checks.extend(pools::evaluate_ready(Some(snapshot)).into_iter().map(|check| check.about(key)));
        }
        Findings { version: Some(env!("CARGO_PKG_VERSION").into()), judges_risks: true, checks, setups }
    }

    async fn check_cluster(&self) -> (Vec<Check>, Option<Vec<ValidPool>>) {
        let config = ControllerConfig {
            who: Principal::Myself,
            own_namespace: self.cluster.own_namespace(),
            namespaces: &self.namespaces,
            cluster_name: self.cluster_name.as_deref(),
        };
        let namespace = self.namespaces.first().map_or(config.own_namespace, String::as_str);
        let (samples, version, (checks, valid)) = tokio::join!(
            self.cluster.sample_busy_pods(namespace),
            cluster::check_version(&self.cluster),
            cluster::check_crd_rbac_and_pools(&self.cluster, &config)
        );
        ([version].into_iter().chain(checks).chain([history::evaluate_usage(samples.map(drop))]).collect(), valid)
    }
}

/// Whether the pool's checks reached `runner-group` and none failed. Otherwise `ready` would only repeat the failure.
fn passed_pool_checks(checks: &[Check], pool: &str) -> bool {
    let own = || {
        checks.iter().filter(|check| check.section == check::Section::Pools && check.subject.as_deref() == Some(pool))
    };
    own().any(|check| check.is(RUNNER_GROUP)) && !own().any(Check::failed)
}
