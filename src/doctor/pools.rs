//! Each pool as the cluster sees it: its spec, a dry run of its pod, and what the controller says of it.

use kube::{ResourceExt, api::DynamicObject};

use super::{
    check::{Check, DRY_RUN, POOL, POOL_SECRETS, READY},
    cluster::Workplace,
    references,
};
use crate::{
    cluster::{
        CheckpointKey, Cluster, Error, Reference, Who,
        pod::{self, CachePvcs, Owner},
    },
    crd::Pool,
    model::{PoolId, PoolKey, Reason, RunnerName, Snapshot},
};

/// A valid pool.
pub(super) struct Declared {
    pub pool: Pool,
    pub scale_set_name: String,
}

/// The valid pools, and a failure for each of the others.
pub(super) fn read<'a>(objects: impl Iterator<Item = &'a DynamicObject>, home: &str) -> (Vec<Pool>, Vec<Check>) {
    let (mut valid, mut checks) = (Vec::new(), Vec::new());
    for object in objects {
        match Pool::read(object).and_then(|pool| pool.check_outside_namespace(home).map(|()| pool)) {
            Ok(pool) => valid.push(pool),
            Err(diagnostic) => {
                let key = PoolKey::new(&object.namespace().unwrap_or_default(), &object.name_any());
                checks.push(POOL.troubled(&diagnostic).of(key));
            }
        }
    }
    (valid, checks)
}

/// Unless `may_try`, the controller lacks a right, which would only be reported again.
pub(super) async fn try_out(
    cluster: &Cluster,
    place: &Workplace<'_>,
    pool: Pool,
    may_try: bool,
) -> (Vec<Check>, Option<Declared>) {
    let key = CheckpointKey::of(&pool.key, &pool.github);
    let stored = cluster.read_checkpoint(&key).await.ok().flatten().and_then(Result::ok);
    let (owner, scale_set_name) = match stored {
        Some(stored) => {
            (Owner { name: key.name, uid: stored.uid, id: stored.record.id }, Ok(stored.record.scale_set_name))
        }
        // Nothing looks for a dry run's owner.
        None => (
            Owner { name: key.name, uid: pool.uid.clone(), id: PoolId::for_pool_uid(&pool.uid) },
            pool.github.scale_set_name(&pool.key.name, place.cluster_name),
        ),
    };
    let mut checks = vec![match &scale_set_name {
        Ok(_) => POOL.pass(format!("a valid pool for {}", pool.github.scope)),
        Err(diagnostic) => POOL.troubled(diagnostic),
    }];
    if may_try {
        checks.extend(dry_run_pod(cluster, &place.who, &pool, &owner).await);
    }
    let checks = checks.into_iter().map(|check| check.of(&pool.key)).collect();
    (checks, scale_set_name.ok().map(|scale_set_name| Declared { pool, scale_set_name }))
}

async fn dry_run_pod(cluster: &Cluster, who: &Who, pool: &Pool, owner: &Owner) -> Vec<Check> {
    let namespace = &*pool.key.namespace;
    let name = RunnerName::fresh(&pool.key.name, &owner.id, &mut fastrand::Rng::new());
    let mut manifest = pod::build(pool, &name, owner, &CachePvcs::new());
    let mut verdict = cluster.dry_run_pod(namespace, &manifest).await;
    // The controller makes the hooks' account when it takes the pool up.
    if verdict.as_ref().is_err_and(lacks_account) && pool.hooks().is_some() && !pool.template.names_service_account() {
        manifest["spec"]["serviceAccountName"].take();
        verdict = cluster.dry_run_pod(namespace, &manifest).await;
    }
    let mut needed = references::of_pod(&manifest["spec"]);
    needed.remove(&Reference::Secret(name.to_string()));
    let fix = |_: &Reference| format!("create it in {namespace}, or correct its name in the pool");
    let found = references::check(cluster, POOL_SECRETS, namespace, &needed, fix).await;
    [judge_dry_run(who, pool, verdict)].into_iter().chain(found).collect()
}

fn lacks_account(error: &Error) -> bool {
    error.to_string().contains("error looking up service account")
}

fn judge_dry_run(who: &Who, pool: &Pool, verdict: Result<(), Error>) -> Check {
    let Err(error) = verdict else { return DRY_RUN.pass("the API server would accept its pod") };
    let words = error.to_string();
    if *who != Who::Myself && words.contains("cannot create resource") {
        return DRY_RUN.unanswered("create pods, which a dry run needs", &error);
    }
    let diagnostic = error.for_pod(pool);
    // A quota that runners have filled is doing its job. One that no runner fits into is not.
    if is_merely_full(&words) {
        return DRY_RUN.warn(format!("the namespace's quota has no room for another pod now: {words}"), diagnostic.fix);
    }
    DRY_RUN.fail(format!("the API server refuses its pod: {words}"), diagnostic.fix)
}

/// Reads `exceeded quota: NAME, requested: pods=1, used: pods=0, limited: pods=0`.
fn is_merely_full(refusal: &str) -> bool {
    let used =
        refusal.split_once("exceeded quota").and_then(|(_, rest)| rest.split_once("used: ")?.1.split_once(", limited"));
    used.is_some_and(|(used, _)| used.split(',').all(|amount| !amount.ends_with("=0")))
}

pub(super) fn judge_ready(snapshot: Option<&Snapshot>) -> Vec<Check> {
    let Some(snapshot) = snapshot else {
        return vec![READY.warn("the controller has not taken the pool up yet", "wait a few seconds, or read its log")];
    };
    let state = snapshot.diagnostic.iter().map(|diagnostic| {
        let message = format!("{}: {}", diagnostic.reason, diagnostic.message);
        match diagnostic.reason {
            Reason::PoolDrained | Reason::Standby | Reason::RateLimited | Reason::Unknown => {
                READY.warn(message, &diagnostic.fix)
            }
            // Both are usual at a peak.
            Reason::Unschedulable => READY.warn(message, &diagnostic.fix),
            Reason::PodRefused if is_merely_full(&diagnostic.message) => READY.warn(message, &diagnostic.fix),
            _ => READY.fail(message, &diagnostic.fix),
        }
    });
    let warnings = snapshot.warnings.iter().map(|warning| READY.warn(&warning.message, &warning.fix));
    let checks: Vec<_> = state.chain(warnings).collect();
    if checks.is_empty() { vec![READY.pass("the pool is taking jobs")] } else { checks }
}
