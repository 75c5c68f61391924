//! Why a job waits. No I/O and no clock.
//!
//! `startline why`, the dashboard's jobs, a pool's reason in `startline status` and the label on
//! `startline_oldest_waiting_job_seconds` all come from [`cause::of`], so they cannot disagree.

mod cause;
mod job;
mod limits;
mod loss;
mod matching;
mod queue;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use self::job::Subject;
use super::health;
use super::report::{FailedStartReport, JobCard, Level, PoolStatus, RevisionReport, RevisionRole};
use crate::model::{
    Calendar, Diagnostic, JobRef, KnownJob, Labels, Monotonic, PoolConfig, PoolKey, Position, QueuedJob, Reason,
    Repository, Snapshot, elapsed,
};

/// For each pool, the repositories that GitHub says its runner group excludes.
pub type Denials = BTreeMap<PoolKey, BTreeSet<Repository>>;

/// Every pool with its waiting jobs, at one moment.
pub struct Overview {
    pub pools: BTreeMap<PoolKey, Pool>,
    pub calendar: Calendar,
    pub now: Monotonic,
}

pub struct Pool {
    pub key: PoolKey,
    /// What people and metrics call it.
    pub name: String,
    pub snapshot: Arc<Snapshot>,
    /// In the order in which they will get runners.
    pub queue: Vec<QueuedJob>,
    denied: BTreeSet<Repository>,
    /// While it waits for room: the repositories whose jobs have that room.
    room_holders: Option<String>,
}

impl Overview {
    pub fn new(
        snapshots: BTreeMap<PoolKey, Arc<Snapshot>>,
        counted: Vec<KnownJob>,
        mut denials: Denials,
        several_namespaces: bool,
        calendar: Calendar,
        now: Monotonic,
    ) -> Self {
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for job in counted {
            queues.entry(job.pool.clone()).or_default().push(job);
        }
        let pools = snapshots.into_iter().map(|(key, snapshot)| {
            let queue = queue::merge(&snapshot, queues.remove(&Some(key.clone())).unwrap_or_default(), calendar, now);
            let (name, denied) = (key.label(several_namespaces), denials.remove(&key).unwrap_or_default());
            (key.clone(), Pool { key, name, snapshot, queue, denied, room_holders: None })
        });
        let mut overview = Self { pools: pools.collect(), calendar, now };
        overview.find_room_holders();
        overview
    }

    /// The card links to the host of the pool, or of any pool if the job has none.
    pub fn card(&self, pool: Option<&Pool>, job: &JobRef, labels: &Labels) -> JobCard {
        let url = || {
            let config = pool.into_iter().chain(self.pools.values()).find_map(Pool::config)?;
            let run = format!("{}/actions/runs/{}", job.repository.as_ref()?, job.run?);
            Some(config.scope.url().page(&job.id.map_or(run.clone(), |id| format!("{run}/job/{id}"))))
        };
        JobCard {
            id: job.id,
            run: job.run,
            repository: job.repository.as_ref().map(ToString::to_string),
            workflow: job.workflow.clone(),
            name: job.name.clone(),
            labels: labels.clone(),
            url: url(),
        }
    }
}

impl Pool {
    pub fn config(&self) -> Option<&PoolConfig> {
        self.snapshot.config.as_ref()
    }

    /// `None` for a deleted pool, which has no limits or labels any more.
    pub fn live_config(&self) -> Option<&PoolConfig> {
        self.config().filter(|_| !self.snapshot.deleted)
    }

    /// How many jobs will get a runner first. GitHub does not say where a job stands in a queue that only it knows.
    pub fn ahead_of(&self, queued: &QueuedJob) -> Option<usize> {
        queued.ahead().filter(|_| queued.assigned_at.is_some() || !self.snapshot.is_queue_unknown())
    }

    pub fn reason(&self, queued: &QueuedJob) -> Reason {
        cause::of(self, queued).reason()
    }

    pub fn explain(&self, queued: &QueuedJob) -> Diagnostic {
        cause::of(self, queued).explain(self, queued)
    }

    /// Leaves out jobs that await approval: no runner could help them.
    pub fn queued(&self) -> impl Iterator<Item = &QueuedJob> {
        self.queue.iter().filter(|queued| queued.position != Position::Gated)
    }

    pub fn unrunnable(&self) -> impl Iterator<Item = &QueuedJob> {
        self.queue.iter().filter(|queued| queued.position == Position::Unrunnable)
    }

    fn failed_start(&self, calendar: Calendar) -> Option<FailedStartReport> {
        self.snapshot.failed_start.as_ref().map(|failed| FailedStartReport::new(failed, calendar))
    }

    pub fn revisions(&self) -> Vec<RevisionReport> {
        let detail = &self.snapshot.detail;
        let mut revisions = Vec::from_iter(detail.revisions.iter().map(|status| {
            let role = match Some(&status.revision) {
                own if own == detail.new_revision.as_ref() => RevisionRole::New,
                own if own == detail.current_revision.as_ref() => RevisionRole::Current,
                _ => RevisionRole::Old,
            };
            RevisionReport { role, status: status.clone() }
        }));
        revisions.sort_by_key(|revision| revision.role);
        revisions
    }

    pub fn status(&self, calendar: Calendar, now: Monotonic) -> PoolStatus {
        let (snapshot, config) = (&self.snapshot, self.live_config());
        let oldest = self.queued().min_by_key(|queued| queued.since);
        let wait = oldest.map(|queued| self.explain(queued));
        // A saturated pool nearly always has a runner starting, and that is not why its queue is long.
        let is_routine = wait.as_ref().is_none_or(|wait| wait.reason == Reason::RunnerStarting);
        let verdict = snapshot.diagnostic.clone().or_else(|| snapshot.unknown_queue().filter(|_| is_routine)).or(wait);
        let verdict =
            verdict.unwrap_or_else(|| Diagnostic::new(Reason::Ready, "the pool is taking jobs", NOTHING_TO_DO));
        let floor = if snapshot.warnings.is_empty() { Level::Good } else { Level::Warning };
        PoolStatus {
            level: health::level(verdict.reason, snapshot.diagnostic.is_none()).max(floor),
            pool: self.name.clone(),
            namespace: self.key.namespace.clone(),
            name: self.key.name.clone(),
            ready: snapshot.diagnostic.is_none(),
            deleted: snapshot.deleted,
            saturated: snapshot.is_saturated(),
            queue_unknown: snapshot.is_queue_unknown(),
            verdict,
            warnings: snapshot.warnings.clone(),
            risks: snapshot.risks.iter().cloned().map(Into::into).collect(),
            failed_start: self.failed_start(calendar),
            rollout: snapshot.rollout.clone(),
            revisions: self.revisions(),
            prewarm: snapshot.detail.forecast.clone(),
            losses: loss::summary(&snapshot.losses, calendar.timestamp(now)),
            counts: snapshot.counts,
            held_back: snapshot.limits.held_back,
            oldest_wait_seconds: oldest.map(|queued| elapsed(queued.since, now).as_secs()),
            min_runners: config.map(|config| config.min_runners),
            max_runners: config.map(|config| config.max_runners),
            priority: config.map(|config| config.priority),
            labels: config.map(|config| config.labels.clone()).unwrap_or_default(),
            views: snapshot.sources,
            expects_webhooks: config.is_some_and(|config| config.expects_webhooks),
            last_poll: snapshot.last_poll.map(|time| calendar.timestamp(time)),
        }
    }
}

const NOTHING_TO_DO: &str = "nothing to do";
