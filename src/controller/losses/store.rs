//! Reads and writes each pool's log, and tells Events, the log and history about each loss.

use std::time::Duration;

use futures::{StreamExt, stream};

use super::PoolLosses;
use crate::{
    cluster::{self, PoolEvent, pod::Owner},
    controller::Manager,
    history::Row,
    model::{Diagnostic, LostJob, PoolId, PoolKey, Reason, RerunState, later},
    scaling::losses::LossLog,
};

/// Merges the losses of one node into few writes.
const PAUSE: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const REFUSAL_RETRY_DELAY: Duration = Duration::from_secs(30);
const POOLS_IN_FLIGHT: usize = 16;
/// The log is stored between two batches, so that a lost cluster of nodes does not hold it up.
const EVENTS_AT_ONCE: usize = 20;

pub(super) async fn run(manager: &Manager) {
    loop {
        let changed = manager.losses.changed.notified();
        match flush(manager).await {
            true => changed.await,
            false => drop(changed),
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// One round of reads and writes. Returns whether none was due.
pub(in crate::controller) async fn flush(manager: &Manager) -> bool {
    let is_behind = |pool: &PoolLosses| {
        pool.log
            .as_ref()
            .is_none_or(|log| log.generation() != pool.stored_generation || unannounced(log).next().is_some())
    };
    let describe = |(id, pool): (&PoolId, &PoolLosses)| {
        Some((id.clone(), pool.context.key.clone(), pool.context.owner.clone()?, pool.store_retry_at))
    };
    let behind = Vec::from_iter(manager.losses.lock().iter().filter(|(_, pool)| is_behind(pool)).filter_map(describe));
    let (is_idle, now) = (behind.is_empty(), manager.clock.now());
    let due = behind.into_iter().filter(|(.., retry_at)| *retry_at <= now);
    let calls = Vec::from_iter(due.map(|(id, key, owner, _)| synchronise(manager, id, key, owner)));
    stream::iter(calls).buffer_unordered(POOLS_IN_FLIGHT).count().await;
    is_idle
}

fn unannounced(log: &LossLog) -> impl Iterator<Item = &LostJob> {
    log.jobs().iter().filter(|lost| !lost.is_announced && lost.state != RerunState::Unverified)
}

async fn synchronise(manager: &Manager, id: PoolId, key: PoolKey, owner: Owner) {
    let is_loaded = manager.losses.lock().get(&id).is_some_and(|pool| pool.log.is_some());
    let result = match is_loaded {
        true => write(manager, &id, &key, &owner).await,
        false => read(manager, &id, &key, &owner).await,
    };
    let now = manager.clock.now();
    manager.losses.change(&id, |pool| match result {
        Ok(()) => pool.store_problem = None,
        Err(error) if error.is_transient() => pool.store_retry_at = later(now, RETRY_DELAY),
        Err(error) => {
            let message = format!("cannot store the pool's lost jobs, which a restart would forget: {error}");
            let fix = "check the controller's RBAC permissions for ConfigMaps, and the namespace's quota";
            pool.store_problem = Some(Diagnostic::new(Reason::LossesNotStored, message, fix));
            pool.store_retry_at = later(now, REFUSAL_RETRY_DELAY);
        }
    });
}

async fn read(manager: &Manager, id: &PoolId, key: &PoolKey, owner: &Owner) -> Result<(), cluster::Error> {
    let log = manager.cluster.read_losses(&key.namespace, owner).await?.and_then(|text| {
        LossLog::load(&text, id)
            .inspect_err(|why| tracing::warn!(pool = %key, "the stored lost jobs are dropped: {why}"))
            .ok()
    });
    manager.losses.change(id, |pool| {
        pool.log = Some(log.unwrap_or_default());
        pool.tick(manager.clock.wall());
    });
    Ok(())
}

async fn write(manager: &Manager, id: &PoolId, key: &PoolKey, owner: &Owner) -> Result<(), cluster::Error> {
    let Some((unsaved, news, uid)) = manager.losses.lock().get(id).and_then(|pool| {
        let log = pool.log.as_ref()?;
        let unsaved = (log.generation() != pool.stored_generation).then(|| (log.generation(), log.save()));
        Some((unsaved, Vec::from_iter(unannounced(log).take(EVENTS_AT_ONCE).cloned()), pool.context.uid.clone()))
    }) else {
        return Ok(());
    };
    let mut result = Ok(());
    if let Some((generation, text)) = unsaved {
        result = manager.cluster.write_losses(&key.namespace, owner, text).await;
        result.iter().for_each(|()| manager.losses.change(id, |pool| pool.stored_generation = generation));
    }
    for lost in news {
        announce(manager, key, uid.as_deref(), &lost).await?;
        manager.losses.change(id, |pool| {
            pool.log.iter_mut().for_each(|log| log.change(&lost.runner, |lost| lost.is_announced = true));
        });
    }
    result
}

/// An Event that the cluster refuses is not tried again.
async fn announce(manager: &Manager, pool: &PoolKey, uid: Option<&str>, lost: &LostJob) -> Result<(), cluster::Error> {
    let LostJob { runner, job, loss, .. } = lost;
    let label = pool.label(manager.options.has_several_namespaces());
    manager.history.record_job(Row::of_lost_job((pool, &label), lost));
    let subject = match (&job.repository, job.run) {
        (Some(repository), Some(run)) => format!("a job of the run {run} in {repository}"),
        _ => "a job".into(),
    };
    let message = format!("the runner {runner} lost {subject} ({}): {}", loss.cause, loss.detail);
    if let Some(uid) = uid {
        let (reason, message, runner) = (Reason::RunnerLost.to_string(), message.clone(), Some(runner.clone()));
        let event = PoolEvent { is_warning: true, reason, message, count: 1, first: loss.at, runner };
        match manager.cluster.write_event(pool, uid, &event, loss.at).await {
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => tracing::warn!(%pool, %error, "cannot write the Event of a lost job"),
            Ok(()) => {}
        }
    }
    let (run_id, job_id) = (job.run.map(|run| run.0), job.id.map(|id| id.0));
    tracing::warn!(%pool, reason = %Reason::RunnerLost, %runner, cause = %loss.cause, run_id, job_id, "{message}");
    Ok(())
}
