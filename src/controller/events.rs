//! Records Kubernetes Events on each pool: changes of its `Ready` condition, warnings, refused jobs, and repairs.
//!
//! A pool has one Event for each reason, however many jobs it runs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::Manager;
use crate::{
    cluster::PoolEvent,
    model::{Diagnostic, Monotonic, PoolKey, RateLimiter, Reason, RepairKind, Snapshot, elapsed},
};

const INTERVAL: Duration = Duration::from_secs(1);
/// A pool whose condition flaps has a burst of changes recorded at once, and after that one for each interval.
const CHANGE_INTERVAL: Duration = Duration::from_secs(30);
const CHANGE_BURST: u32 = 11;
/// For the Events that count something: repairs of one kind, and refused jobs.
const COUNT_INTERVAL: Duration = Duration::from_mins(2);
/// Kubernetes deletes an Event after an hour, so the Event for a lasting problem is refreshed.
const REFRESH_INTERVAL: Duration = Duration::from_mins(30);
const RETRY_DELAY: Duration = Duration::from_secs(30);
const POOLS_IN_FLIGHT: usize = 4;

pub(super) async fn run(manager: &Manager) {
    let mut states = BTreeMap::<PoolKey, EventState>::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let snapshots = manager.snapshots.existing();
        states.retain(|pool, state| snapshots.get(pool).is_some_and(|snapshot| snapshot.uid == state.uid));
        for (pool, snapshot) in &snapshots {
            states
                .entry(pool.clone())
                .or_insert_with(|| EventState { uid: snapshot.uid.clone(), ..EventState::default() });
        }
        let writes: Vec<_> = (snapshots.iter().zip(states.values_mut()))
            .map(|((pool, snapshot), state)| record(manager, pool, snapshot, state))
            .collect();
        stream::iter(writes).buffer_unordered(POOLS_IN_FLIGHT).count().await;
    }
}

async fn record(manager: &Manager, pool: &PoolKey, snapshot: &Snapshot, state: &mut EventState) {
    let (now, wall) = (manager.clock.now(), manager.clock.wall());
    if state.failed_at.is_some_and(|at| elapsed(at, now) < RETRY_DELAY) {
        return;
    }
    for (topic, message, count) in state.due(snapshot, now) {
        let (reason, is_warning) = match topic {
            Topic::Condition(reason) | Topic::Warning(reason) => {
                (reason.to_string(), !matches!(reason, Reason::Ready | Reason::PoolDrained))
            }
            Topic::Repair(kind) => (kind.event_reason(), true),
            Topic::RefusedJobs => (Reason::JobRefused.to_string(), true),
        };
        let first = state.emitted.get(&topic).map_or(wall, |last| last.first);
        let event = PoolEvent { is_warning, reason, message, count, first, runner: None };
        if let Err(error) = manager.cluster.write_event(pool, &snapshot.uid, &event, wall).await {
            if state.failed_at.replace(now).is_none() {
                tracing::warn!(%pool, %error, "cannot write the pool's Events; trying again");
            }
            return;
        }
        state.failed_at = None;
        state.emitted.insert(topic, LastEmitted { count, first, at: now });
        if let Topic::Condition(reason) = topic {
            state.condition = Some(reason);
            state.changes.charge(CHANGE_INTERVAL, now);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Condition(Reason),
    Warning(Reason),
    Repair(RepairKind),
    RefusedJobs,
}

struct LastEmitted {
    count: u64,
    first: Timestamp,
    at: Monotonic,
}

/// An Event to write, with its message and count.
type Due = (Topic, String, u64);

#[derive(Default)]
struct EventState {
    uid: Arc<str>,
    condition: Option<Reason>,
    emitted: BTreeMap<Topic, LastEmitted>,
    changes: RateLimiter,
    failed_at: Option<Monotonic>,
}

impl EventState {
    fn due(&self, snapshot: &Snapshot, now: Monotonic) -> Vec<Due> {
        let repairs = snapshot.repairs.iter().filter_map(|(kind, count)| self.repairs(snapshot, *kind, *count, now));
        let warnings = snapshot.warnings.iter().filter_map(|warning| self.warning(warning, now));
        self.condition(snapshot, now)
            .into_iter()
            .chain(warnings)
            .chain(repairs)
            .chain(self.refused_jobs(snapshot, now))
            .collect()
    }

    fn condition(&self, snapshot: &Snapshot, now: Monotonic) -> Option<Due> {
        let reason = snapshot.diagnostic.as_ref().map_or(Reason::Ready, |diagnostic| diagnostic.reason);
        let topic = Topic::Condition(reason);
        let is_due = self.condition != Some(reason) || (reason != Reason::Ready && self.needs_refresh(topic, now));
        let is_allowed = self.changes.wait(CHANGE_INTERVAL, CHANGE_INTERVAL * CHANGE_BURST, now).is_zero();
        // `Unknown` only covers the moment before the session opens.
        (is_due && is_allowed && reason != Reason::Unknown).then(|| {
            self.once_more(
                topic,
                snapshot.diagnostic.as_ref().map_or("the pool is taking jobs".into(), ToString::to_string),
            )
        })
    }

    fn warning(&self, warning: &Diagnostic, now: Monotonic) -> Option<Due> {
        let topic = Topic::Warning(warning.reason);
        self.needs_refresh(topic, now).then(|| self.once_more(topic, warning.to_string()))
    }

    fn repairs(&self, snapshot: &Snapshot, kind: RepairKind, count: u64, now: Monotonic) -> Option<Due> {
        let topic = Topic::Repair(kind);
        if !self.is_count_due(topic, count, now) {
            return None;
        }
        let latest = snapshot.detail.repairs.iter().rev().map(|entry| &entry.1).find(|repair| repair.kind == kind)?;
        let subject = match (&latest.runner, latest.job) {
            (Some(runner), _) if !latest.detail.contains(&**runner) => format!("runner {runner}: "),
            (None, Some(job)) => format!("job {job}: "),
            _ => String::new(),
        };
        Some((topic, subject + &latest.detail, count))
    }

    fn refused_jobs(&self, snapshot: &Snapshot, now: Monotonic) -> Option<Due> {
        let (topic, count) = (Topic::RefusedJobs, snapshot.detail.totals.jobs_refused);
        let latest = snapshot.detail.refused.last().filter(|_| self.is_count_due(topic, count, now))?;
        let job = match (&latest.job.repository, latest.job.run) {
            (Some(repository), Some(run)) => format!("a job of the run {run} in {repository}"),
            _ => format!("the job of the runner {}", latest.runner),
        };
        Some((topic, latest.refusal.as_ref()?.explain(&job).to_string(), count))
    }

    fn is_count_due(&self, topic: Topic, count: u64, now: Monotonic) -> bool {
        self.emitted.get(&topic).is_none_or(|last| count > last.count && elapsed(last.at, now) >= COUNT_INTERVAL)
    }

    fn needs_refresh(&self, topic: Topic, now: Monotonic) -> bool {
        self.emitted.get(&topic).is_none_or(|last| elapsed(last.at, now) >= REFRESH_INTERVAL)
    }

    fn once_more(&self, topic: Topic, message: String) -> Due {
        (topic, message, self.emitted.get(&topic).map_or(1, |last| last.count + 1))
    }
}
