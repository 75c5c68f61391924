//! The one cause of a job's wait in its pool. What limits launches is read from the pool's last plan.

use super::Pool;
use crate::model::{Counts, Diagnostic, HoldReason, LaunchLimits, Position, QueuedJob, Reason, text::count};

/// This is cheap to find for every job of a long queue. The message is built only for the jobs that someone reads.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cause<'a> {
    Approval,
    NoAccess,
    Problem(&'a Diagnostic),
    Full,
    /// The job would fit under `maxRunners`, but for runners that are stopping.
    FullOfStoppingRunners,
    /// A new runner stayed idle and did not get it.
    Unrunnable,
    NotHandedOver,
    /// Several clusters get its webhook, and GitHub has not chosen this one.
    NotChosen,
    HandingOver,
    HeldBack(HoldReason),
    Starting,
}

pub(super) fn of<'a>(pool: &'a Pool, job: &QueuedJob) -> Cause<'a> {
    let snapshot = &pool.snapshot;
    if job.position == Position::Gated {
        return Cause::Approval;
    }
    if is_denied(pool, job) {
        return Cause::NoAccess;
    }
    if let Some(diagnostic) = snapshot.diagnostic.as_ref().filter(|diagnostic| blocks(diagnostic, pool, job)) {
        return Cause::Problem(diagnostic);
    }
    let Some(ahead) = job.ahead() else { return Cause::Unrunnable };
    let (Counts { starting, idle, .. }, LaunchLimits { job_slots, stopping, held_back }) =
        (snapshot.counts, snapshot.limits);
    let (is_assigned, has_runner) = (job.assigned_at.is_some(), ahead < idle + starting);
    match (&snapshot.unschedulable, held_back) {
        _ if ahead >= job_slots + stopping => Cause::Full,
        _ if ahead >= job_slots => Cause::FullOfStoppingRunners,
        _ if ahead < idle && is_assigned => Cause::HandingOver,
        _ if ahead < idle => Cause::NotHandedOver,
        (Some((stuck, diagnostic)), _) if ahead + stuck >= idle + starting => Cause::Problem(diagnostic),
        (_, Some(held)) if !has_runner && held.reason == HoldReason::WaitingForCapacity => Cause::HeldBack(held.reason),
        _ if !has_runner && !is_assigned && pool.config().is_some_and(|config| config.multi_cluster) => {
            Cause::NotChosen
        }
        (_, Some(held)) if !has_runner => {
            snapshot.launch_error.as_ref().map_or(Cause::HeldBack(held.reason), Cause::Problem)
        }
        _ => Cause::Starting,
    }
}

fn is_denied(pool: &Pool, job: &QueuedJob) -> bool {
    let is_listed = |repository| pool.denied.iter().any(|denied| denied.is(repository));
    job.assigned_at.is_none() && job.job.repository.as_ref().is_some_and(is_listed)
}

/// Whether the pool's problem is what this job waits for. A pool that is not ready can still run some jobs.
fn blocks(diagnostic: &Diagnostic, pool: &Pool, job: &QueuedJob) -> bool {
    let LaunchLimits { job_slots, stopping, .. } = pool.snapshot.limits;
    // If every slot has a job, fixing the problem would not help this job either.
    let is_full_of_jobs = pool.config().is_some() && job_slots + stopping == 0;
    match diagnostic.reason {
        // A deleted pool launches no runner even for the jobs that it was assigned.
        _ if pool.snapshot.deleted => true,
        Reason::PoolDrained => job.assigned_at.is_none(),
        Reason::LabelsDropped => {
            pool.config().is_some_and(|config| job.labels.iter().any(|label| config.dropped_labels.contains(label)))
        }
        // A pod that waits for a node does not matter to a job that has an idle runner, or that is unrunnable.
        Reason::Unschedulable | Reason::VolumeUnavailable => {
            !is_full_of_jobs && job.ahead().is_some_and(|ahead| ahead >= pool.snapshot.counts.idle)
        }
        Reason::PodRefused | Reason::ImagePullFailed | Reason::RunnersFailing | Reason::RunnerOutdated => {
            !is_full_of_jobs
        }
        _ => true,
    }
}

impl Cause<'_> {
    pub fn reason(self) -> Reason {
        match self {
            Self::Approval => Reason::AwaitingApproval,
            Self::NoAccess => Reason::NoRepositoryAccess,
            Self::Problem(diagnostic) => diagnostic.reason,
            Self::Full | Self::FullOfStoppingRunners => Reason::PoolFull,
            Self::HeldBack(HoldReason::MaxRunners | HoldReason::StoppingRunners) => Reason::PoolFull,
            Self::HeldBack(HoldReason::WaitingForCapacity) => Reason::WaitingForCapacity,
            Self::Unrunnable | Self::NotHandedOver | Self::NotChosen => Reason::NotAssigned,
            Self::HandingOver | Self::HeldBack(_) | Self::Starting => Reason::RunnerStarting,
        }
    }

    pub fn explain(self, pool: &Pool, job: &QueuedJob) -> Diagnostic {
        let (name, Counts { starting, busy, .. }) = (&pool.name, pool.snapshot.counts);
        let (group, max) = pool.config().map_or(("", 0), |config| (&config.runner_group, config.max_runners));
        let ahead = match (job.ahead(), pool.ahead_of(job)) {
            (Some(_), None) => "; the number of jobs ahead is unknown, because no webhook reports them".into(),
            (_, None | Some(0)) => String::new(),
            (_, Some(ahead)) => format!("; {} ahead", are(ahead, "job")),
        };
        let held = |why: &str| format!("the pool {name} has not launched a runner for it yet, because {why}{ahead}");
        let (message, fix) = match self {
            Self::Approval => return approval(),
            Self::Problem(diagnostic) => return diagnostic.clone(),
            Self::NoAccess => {
                let repository = job.job.repository.as_ref().map(ToString::to_string).unwrap_or_default();
                (
                    format!("the pool {name} is in the runner group {group:?}, which {repository} may not use"),
                    "add the repository to the group under Settings, Actions, Runner groups; \
                     if it is public, the group must also allow public repositories",
                )
            }
            Self::Full | Self::HeldBack(HoldReason::MaxRunners) => (
                format!("the pool {name} is full, with {busy} busy and maxRunners {max}{ahead}"),
                "wait for jobs to end, or raise the pool's maxRunners",
            ),
            Self::FullOfStoppingRunners | Self::HeldBack(HoldReason::StoppingRunners) => (
                format!(
                    "the pool {name} is full, with {busy} busy and maxRunners {max}: {} stopping, and a runner keeps \
                     its slot until GitHub has deregistered it and its pod is deleted{ahead}",
                    are(pool.snapshot.limits.stopping, "runner")
                ),
                "if it lasts, the controller's log names the call that fails; raising maxRunners gets around it",
            ),
            Self::HeldBack(HoldReason::UnconfirmedExit) => (
                held("a runner has exited, and GitHub has not said whether it ran this job"),
                "wait; a new runner is launched within 45 s",
            ),
            Self::HeldBack(HoldReason::WaitingForCapacity) => match &pool.snapshot.capacity_wait {
                Some(wait) => {
                    let Diagnostic { reason, message, fix } = wait.diagnostic();
                    let holders = pool.room_holders.as_ref().map(|holders| format!("; the room is held by {holders}"));
                    let holders = holders.unwrap_or_default();
                    return Diagnostic::new(reason, format!("in the pool {name}, {message}{holders}{ahead}"), fix);
                }
                None => (held("it is measuring what a runner needs of a quota"), "wait a few seconds"),
            },
            Self::HeldBack(HoldReason::SlowStart) => (
                held("it is waiting for earlier launches to finish"),
                "wait; if it lasts, see whether GitHub or the API server is slow",
            ),
            Self::HeldBack(HoldReason::WaitingForPvc) => {
                (held("it is waiting for a cache PVC to reuse"), "wait a few seconds")
            }
            Self::HeldBack(HoldReason::Backoff | HoldReason::PoolNotReady) => {
                (held("it is not ready"), "see the pool's reason in `startline status`")
            }
            Self::Unrunnable => (
                format!("a new runner of the pool {name} was idle for a minute, and GitHub did not give it the job"),
                "check which repositories and workflows the runner group admits, any `group` in runs-on, \
                 and GitHub's status page; Startline tries another runner every 5 minutes",
            ),
            Self::NotHandedOver => (
                format!("the pool {name} has a free runner, and GitHub has not handed it the job"),
                "if it lasts, check which repositories and workflows the runner group admits, and GitHub's status page",
            ),
            Self::NotChosen => (
                format!("the pool {name} has room, and GitHub has not assigned the job to this cluster"),
                "ask the other clusters that serve these labels; one of them may have it",
            ),
            Self::HandingOver => {
                (format!("GitHub is handing the job to a free runner of the pool {name}"), "wait a few seconds")
            }
            Self::Starting => (
                match starting {
                    0 => format!("the pool {name} is about to launch a runner{ahead}"),
                    _ => format!("{} starting in the pool {name}{ahead}", are(starting, "runner")),
                },
                "wait; to have runners ready before jobs come, set the pool's prewarm or raise its minRunners",
            ),
        };
        Diagnostic::new(self.reason(), message, fix)
    }
}

pub(super) fn approval() -> Diagnostic {
    Diagnostic::new(
        Reason::AwaitingApproval,
        "GitHub holds the job for an environment's protection rules or a concurrency group",
        "approve it on the run's page, or wait for the run ahead of it",
    )
}

/// `1 job is`, `2 jobs are`.
fn are(number: usize, noun: &str) -> String {
    format!("{} {}", count(number, noun), if number == 1 { "is" } else { "are" })
}
