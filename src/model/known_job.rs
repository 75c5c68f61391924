//! Jobs as they are shown to people: what webhooks have said of one, its place in a queue, and its run on a runner.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Assignment, Calendar, Job, JobEvent, JobId, JobRef, JobState, Labels, Loss, Monotonic, PoolKey, Refusal, RunId,
    RunnerName, elapsed,
};

/// How long before we heard of a job GitHub can really have queued it. Its times are whole seconds, and it ends a job
/// after a day in the queue, so any other difference means that a clock is wrong.
const PLAUSIBLE_LAG: std::ops::Range<Duration> = Duration::from_secs(2)..Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobFilter {
    Id(JobId),
    Run(RunId),
    /// Queued or gated, and in some pool's queue.
    InQueue,
    /// Queued, and matched by no pool. It leaves out those with labels that other runners have lately been seen to serve.
    Unmatched,
}

/// A job's state and timeline, according to webhooks or the REST API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownJob {
    pub job: Job,
    pub state: JobState,
    /// `None` if only the REST API has reported it.
    pub first_delivery_at: Option<Monotonic>,
    /// An earlier leader got the delivery, so `first_delivery_at` is only when the job was read from the checkpoint.
    pub restored: bool,
    /// When GitHub let it through after it was gated.
    pub approved_at: Option<Monotonic>,
    pub started_at: Option<Monotonic>,
    pub ended_at: Option<Monotonic>,
    pub runner: Option<RunnerName>,
    /// The pool that counts it, or that ran it.
    pub pool: Option<PoolKey>,
    /// A new runner of that pool stayed idle and did not get it, so it no longer counts as demand.
    pub unrunnable: bool,
}

impl KnownJob {
    pub fn new(job: Job, state: JobState) -> Self {
        Self {
            job,
            state,
            first_delivery_at: None,
            restored: false,
            approved_at: None,
            started_at: None,
            ended_at: None,
            runner: None,
            pool: None,
            unrunnable: false,
        }
    }

    /// When it began to wait for a runner. A wait for approval does not count, but a late webhook's delay does.
    pub fn queued_at(&self, calendar: Calendar) -> Option<Monotonic> {
        let delivered = self.first_delivery_at.map(|at| queued_at(at, self.job.times.created, calendar));
        self.approved_at.or(delivered).or(self.job.times.created.map(|created| calendar.monotonic(created)))
    }
}

impl From<JobEvent> for KnownJob {
    fn from(JobEvent { job, state, runner }: JobEvent) -> Self {
        Self { runner: runner.map(|(name, _)| name), ..Self::new(job, state) }
    }
}

/// A job in a pool's list of waiting jobs, from either source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueuedJob {
    /// Empty for a job that only the scale set's count shows.
    pub job: JobRef,
    pub labels: Labels,
    pub since: Monotonic,
    /// When the scale set reported it.
    pub assigned_at: Option<Monotonic>,
    pub position: Position,
}

/// Sorts in the order in which jobs will get runners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Position {
    /// This many jobs will get a runner first.
    Behind(usize),
    Unrunnable,
    Gated,
}

impl Default for Position {
    fn default() -> Self {
        Self::Behind(0)
    }
}

impl QueuedJob {
    pub fn from_assignment(assignment: &Assignment, calendar: Calendar, now: Monotonic) -> Self {
        Self {
            job: assignment.job.clone(),
            labels: assignment.labels.clone(),
            since: queued_at(now, assignment.times.created, calendar),
            assigned_at: Some(now),
            position: Position::default(),
        }
    }

    pub fn from_known(known: &KnownJob, calendar: Calendar, now: Monotonic) -> Self {
        Self {
            job: (&known.job).into(),
            labels: known.job.labels.clone(),
            since: known.queued_at(calendar).unwrap_or(now),
            assigned_at: None,
            position: match known.state {
                JobState::Gated => Position::Gated,
                _ if known.unrunnable => Position::Unrunnable,
                _ => Position::default(),
            },
        }
    }

    /// How many jobs will get a runner first. `None` if it is not waiting for a runner at all.
    pub fn ahead(&self) -> Option<usize> {
        if let Position::Behind(ahead) = self.position { Some(ahead) } else { None }
    }
}

/// One runner's work on its job. The runner's name is the only reliable link between the two sources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobExecution {
    pub pool: PoolKey,
    pub runner: RunnerName,
    pub job: JobRef,
    pub queued_at: Option<Monotonic>,
    /// When the scale set announced the job.
    pub assigned_at: Option<Monotonic>,
    pub launched_at: Option<Monotonic>,
    pub started_at: Monotonic,
    /// The job was already running when this process first saw it, so `started_at` is only that moment.
    pub inherited: bool,
    pub ended_at: Option<Monotonic>,
    /// How the runner died during the job, if it did.
    pub lost: Option<Loss>,
    /// The job guard refused the job. It is then not lost, however its runner ended.
    pub refusal: Option<Refusal>,
}

/// GitHub's time if it is plausible, and otherwise the time at which we heard of the job.
fn queued_at(reported_at: Monotonic, by_github: Option<Timestamp>, calendar: Calendar) -> Monotonic {
    let by_github = by_github.map(|time| calendar.monotonic(time));
    by_github.filter(|time| PLAUSIBLE_LAG.contains(&elapsed(*time, reported_at))).unwrap_or(reported_at)
}
