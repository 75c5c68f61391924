//! The leader's part: all that depends on its account, its files, its clock and its network.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{
    check::{self, Check, KUBERNETES, LABELS, LEADER, POOL, RUNNER_GROUP},
    cluster::{self, Workplace},
    github::{self, Purpose},
    pools::{self, Declared},
    webhook::Inlet,
};
use crate::{
    clock::Clock,
    cluster::{Cluster, Who},
    github::{Credentials, GitHub},
    model::{Monotonic, Reason, Snapshots, elapsed, text::span},
};

const CLUSTER_DEADLINE: Duration = Duration::from_secs(30);
pub const EXAMINATION_DEADLINE: Duration = CLUSTER_DEADLINE.saturating_add(github::DEADLINE);

pub struct Examiner {
    pub cluster: Cluster,
    pub namespaces: Vec<String>,
    pub cluster_name: Option<String>,
    pub github: GitHub,
    pub credentials: Credentials,
    pub clock: Clock,
    pub started: Monotonic,
}

/// What the leader's console answers. It holds no secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    /// The controller's.
    pub(super) version: Option<String>,
    pub checks: Vec<Check>,
    /// One for each usable credential.
    pub(super) inlets: Vec<Inlet>,
}

impl Findings {
    /// For a caller that asks too often. `last` is the last findings, with their age.
    pub fn repeated(last: Option<(Duration, Self)>, pace: Duration) -> Self {
        let (outcome, mut findings) = match last {
            Some((age, findings)) => (format!("its findings are {} old", span(age)), findings),
            None => ("it has checked nothing".to_owned(), Self::default()),
        };
        let message = format!("the leader has been asked too often, so {outcome}");
        findings.checks.push(LEADER.warn(message, format!("ask again in {}", span(pace))));
        findings
    }
}

impl Examiner {
    pub async fn examine(&self, snapshots: &Snapshots) -> Findings {
        let (mut checks, declared) = timeout(CLUSTER_DEADLINE, self.examine_cluster()).await.unwrap_or_else(|_| {
            let message = format!("the API server did not answer the controller within {}", span(CLUSTER_DEADLINE));
            (vec![KUBERNETES.fail(message, "check the health of the API server and its admission webhooks")], None)
        });
        let mut permitted = Vec::new();
        for declared in declared.into_iter().flatten() {
            let (key, github) = (&declared.pool.key, &declared.pool.github);
            match self.credentials.permit(&github.credentials, &github.scope, &key.namespace, self.namespaces.len() > 1)
            {
                Ok(()) => permitted.push(declared),
                // The credential's own line says that it is unusable.
                Err(diagnostic) if diagnostic.reason != Reason::InvalidPool => {}
                Err(diagnostic) => {
                    let refused = POOL.troubled(&diagnostic).of(key);
                    let lines = checks.iter_mut().filter(|check| check.is(POOL) && check.subject == refused.subject);
                    lines.for_each(|check| *check = refused.clone());
                }
            }
        }

        let purpose = Purpose::Serving { pools: &permitted, uptime: elapsed(self.started, self.clock.now()) };
        let (found, inlets) = github::examine(&self.github, &self.credentials, purpose, self.clock).await;
        checks.extend(found);

        let snapshots = snapshots.all();
        for Declared { pool, .. } in &permitted {
            let (name, snapshot) = (pool.key.to_string(), snapshots.get(&pool.key).map(AsRef::as_ref));
            let reason = snapshot.and_then(|snapshot| Some(snapshot.diagnostic.as_ref()?.reason));
            if matches!(reason, Some(Reason::PoolConflict | Reason::Standby)) {
                // The labels are then those of whoever holds the scale set.
                checks.retain(|check| !(check.is(LABELS) && check.subject.as_ref() == Some(&name)));
            }
            if !cluster::lacks_rights(&checks, &pool.key.namespace) && is_sound(&checks, &name) {
                checks.extend(pools::judge_ready(snapshot).into_iter().map(|check| check.of(&name)));
            }
        }
        Findings { version: Some(env!("CARGO_PKG_VERSION").into()), checks, inlets }
    }

    async fn examine_cluster(&self) -> (Vec<Check>, Option<Vec<Declared>>) {
        let place = Workplace {
            who: Who::Myself,
            home: self.cluster.own_namespace(),
            namespaces: &self.namespaces,
            cluster_name: self.cluster_name.as_deref(),
        };
        let (version, (checks, declared)) =
            tokio::join!(cluster::version(&self.cluster), cluster::workplace(&self.cluster, &place));
        ([version].into_iter().chain(checks).collect(), declared)
    }
}

/// Whether the checks got as far as the pool's group, and none of its own failed. If not, its state would repeat them.
fn is_sound(checks: &[Check], pool: &str) -> bool {
    let own = || {
        checks.iter().filter(|check| check.section == check::Section::Pools && check.subject.as_deref() == Some(pool))
    };
    own().any(|check| check.is(RUNNER_GROUP)) && !own().any(Check::failed)
}
