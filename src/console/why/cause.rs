//! The one cause of a job's wait in its pool.

use super::{
    Pool,
    line::{Standing, Waiter},
};
use crate::model::{Counts, Diagnostic, Reason, text::count};

/// Cheap to find for every job of a long line. Words come later, for those that someone reads.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cause<'a> {
    Approval,
    NoAccess,
    Diagnostic(&'a Diagnostic),
    Full,
    /// A fresh runner idled and did not get it.
    Refuted,
    NotHandedOver,
    /// Several clusters hear of it, and GitHub has not chosen this one.
    NotChosen,
    HandingOver,
    Starting,
}

pub(super) fn of<'a>(pool: &'a Pool, waiter: &Waiter) -> Cause<'a> {
    let ahead = match waiter.standing {
        Standing::Gated => return Cause::Approval,
        _ if is_denied(pool, waiter) => return Cause::NoAccess,
        Standing::SetAside => None,
        Standing::InLine { ahead } => Some(ahead),
    };
    if let Some(diagnostic) = pool.snapshot.diagnostic.as_ref().filter(|diagnostic| holds_up(diagnostic, pool, waiter))
    {
        return Cause::Diagnostic(diagnostic);
    }
    let Some(ahead) = ahead else { return Cause::Refuted };
    let Counts { starting, idle, .. } = pool.snapshot.counts;
    let is_assigned = waiter.assigned.is_some();
    match &pool.snapshot.unscheduled {
        _ if ahead >= room(pool) => Cause::Full,
        _ if ahead < idle && is_assigned => Cause::HandingOver,
        _ if ahead < idle => Cause::NotHandedOver,
        Some((stuck, diagnostic)) if ahead + stuck >= idle + starting => Cause::Diagnostic(diagnostic),
        _ if !is_assigned && ahead >= idle + starting && pool.terms().is_some_and(|terms| terms.shared) => {
            Cause::NotChosen
        }
        _ => Cause::Starting,
    }
}

fn is_denied(pool: &Pool, waiter: &Waiter) -> bool {
    let is_listed = |repository| pool.denied.iter().any(|denied| denied.is(repository));
    waiter.assigned.is_none() && waiter.job.repository.as_ref().is_some_and(is_listed)
}

/// Slots without a job.
fn room(pool: &Pool) -> usize {
    pool.terms().map_or(0, |terms| terms.max_runners).saturating_sub(pool.snapshot.counts.busy)
}

/// A pool that is not ready still runs some jobs.
fn holds_up(diagnostic: &Diagnostic, pool: &Pool, waiter: &Waiter) -> bool {
    match diagnostic.reason {
        Reason::PoolDrained => waiter.assigned.is_none(),
        Reason::LabelsDropped => {
            pool.terms().is_some_and(|terms| waiter.labels.iter().any(|label| terms.dropped_labels.contains(label)))
        }
        // A pod that waits for a node is nothing to a job that has an idle runner, or has passed one by.
        Reason::Unschedulable | Reason::VolumeUnavailable => {
            room(pool) > 0 && waiter.ahead().is_some_and(|ahead| ahead >= pool.snapshot.counts.idle)
        }
        Reason::PodRefused | Reason::ImagePullFailed | Reason::RunnersFailing | Reason::RunnerOutdated => {
            room(pool) > 0
        }
        _ => true,
    }
}

impl Cause<'_> {
    pub fn reason(self) -> Reason {
        match self {
            Self::Approval => Reason::AwaitingApproval,
            Self::NoAccess => Reason::NoRepositoryAccess,
            Self::Diagnostic(diagnostic) => diagnostic.reason,
            Self::Full => Reason::PoolFull,
            Self::Refuted | Self::NotHandedOver | Self::NotChosen => Reason::NotAssigned,
            Self::HandingOver | Self::Starting => Reason::RunnerStarting,
        }
    }

    pub fn explain(self, pool: &Pool, waiter: &Waiter) -> Diagnostic {
        let (name, Counts { starting, busy, .. }) = (&pool.name, pool.snapshot.counts);
        let group = pool.terms().map_or("", |terms| &terms.runner_group);
        let ahead = match waiter.ahead().unwrap_or_default() {
            0 => String::new(),
            ahead => format!("; {} {} ahead", count(ahead, "job"), are(ahead)),
        };
        let (message, fix) = match self {
            Self::Approval => return approval(),
            Self::Diagnostic(diagnostic) => return diagnostic.clone(),
            Self::NoAccess => {
                let repository = waiter.job.repository.as_ref().map(ToString::to_string).unwrap_or_default();
                (
                    format!("the pool {name} is in the runner group {group:?}, which {repository} may not use"),
                    "add the repository to the group under Settings, Actions, Runner groups; \
                     if it is public, the group must also allow public repositories",
                )
            }
            Self::Full => {
                let most = pool.terms().map_or(0, |terms| terms.max_runners);
                (
                    format!("the pool {name} is full, with {busy} busy and maxRunners {most}{ahead}"),
                    "wait for jobs to end, or raise the pool's maxRunners",
                )
            }
            Self::Refuted => (
                format!("a fresh runner of the pool {name} idled for a minute, and GitHub did not hand it the job"),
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
                    _ => {
                        format!("{} {} starting in the pool {name}{ahead}", count(starting, "runner"), are(starting))
                    }
                },
                "wait; to have runners ready before jobs come, raise the pool's minRunners",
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

fn are(number: usize) -> &'static str {
    if number == 1 { "is" } else { "are" }
}
