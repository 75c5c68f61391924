//! Which runners to retire, and why. Nothing else in Startline decides that.
//!
//! Choosing a runner here only leads to asking GitHub to deregister it, and GitHub refuses if it has a job. The pod is
//! deleted afterwards, by the rule in `runner.rs`.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::Input;
use crate::{
    model::{Monotonic, PendingReason, RunnerName, elapsed},
    scaling::{
        action::RetireReason,
        settings::Mode,
        state::{Phase, Registration, Runner, RunnerJob, Secret, Status},
        timeouts::{AFTER_JOB_GRACE, CONTAINER_CREATE_GRACE, IMAGE_PULL_GRACE, OFFLINE_TIMEOUT, UNREACHABLE_GRACE},
    },
};

pub(super) type Retirements<'a> = BTreeMap<&'a RunnerName, RetireReason>;

pub(super) fn choose<'a>(
    input: &Input<'a>,
    starved_jobs: usize,
    is_blocked_by_pvc: impl Fn(&RunnerName) -> bool,
) -> Retirements<'a> {
    let (mut retirements, mut healthy) = (Retirements::new(), Vec::new());
    for (name, runner) in input.state.runners.unsettled() {
        // A runner whose launch is in progress, or that GitHub cannot be asked about now, is left to a later plan.
        if runner.secret == Secret::Creating || !runner.github_call.is_free(input.now) {
            continue;
        }
        let reason = match runner.phase() {
            Phase::Retiring { reason, .. } => Some(*reason),
            Phase::Broken { fault, .. } => Some(RetireReason::Broken(*fault)),
            _ if runner.has_stopped() => continue,
            Phase::Busy(job) => reason_for_busy(runner, job, input.now),
            Phase::Starting | Phase::Idle if is_blocked_by_pvc(name) => Some(RetireReason::VolumeUnavailable),
            Phase::Starting | Phase::Idle => reason_for_available(runner, input),
        };
        match reason {
            Some(reason) => drop(retirements.insert(name, reason)),
            None if runner.is_available() => healthy.push((name, runner)),
            None => {}
        }
    }
    scale_down(input, starved_jobs, healthy, &mut retirements);
    retirements
}

/// What is wrong with a runner that is starting or idle, if anything.
fn reason_for_available(runner: &Runner, &Input { state, settings, demand, now, .. }: &Input) -> Option<RetireReason> {
    let has_lasted = |since: Monotonic, limit: Duration| elapsed(since, now) >= limit;
    let cannot_start = match (runner.pending_reason(), runner.secret) {
        (Some((PendingReason::Image(_), since)), _) => has_lasted(since, IMAGE_PULL_GRACE),
        (Some((PendingReason::Container(_), since)), Secret::Created(at)) => {
            has_lasted(since.max(at), CONTAINER_CREATE_GRACE)
        }
        _ => false,
    };
    // After a restart, a runner that has been idle for hours looks like one that never connected, until GitHub lists it.
    let is_known_not_online = runner.running_since().is_none() || runner.listed.is_some();

    if settings.mode == Mode::Deleted {
        Some(RetireReason::Unwanted)
    } else if runner.registration == Registration::InDeletedScaleSet {
        Some(RetireReason::ScaleSetDeleted)
    } else if settings.revision.as_ref().is_some_and(|revision| *revision != runner.revision) {
        Some(RetireReason::Outdated)
    } else if runner.unreachable_for(now).is_some_and(|time| time >= UNREACHABLE_GRACE) {
        Some(RetireReason::NodeLost)
    } else if cannot_start {
        Some(RetireReason::FailedToStart)
    } else if runner.listed_as(Status::Absent).is_some() {
        Some(RetireReason::Unlisted)
    } else if runner.is_idle() {
        let offline = runner.listed_as(Status::Offline)?;
        (elapsed(offline.first, offline.last) >= OFFLINE_TIMEOUT).then_some(RetireReason::Offline)
    } else if has_lasted(runner.created_at, settings.start_timeout) && is_known_not_online {
        Some(RetireReason::StartTimeout)
    } else {
        let is_overdue = runner.unconnected_for() >= state.launches.connect_timeout();
        (is_overdue && !demand.waiting.is_empty()).then_some(RetireReason::NeverOnline)
    }
}

/// A busy runner normally exits by itself. It is retired only if GitHub has long shown that its job is over.
fn reason_for_busy(runner: &Runner, job: &RunnerJob, now: Monotonic) -> Option<RetireReason> {
    let listed = runner.listed?;
    let since = listed.first.max(job.started_at);
    match listed.status {
        Status::Absent if elapsed(since, now) >= AFTER_JOB_GRACE => Some(RetireReason::Unlisted),
        Status::Idle | Status::Offline if elapsed(since, listed.last) >= AFTER_JOB_GRACE => Some(RetireReason::NotBusy),
        _ => None,
    }
}

/// Retires healthy runners that exceed `maxRunners`, that seem stuck, or that are not needed.
fn scale_down<'a>(
    &Input { state, settings, demand, counts, now }: &Input,
    starved_jobs: usize,
    healthy: Vec<(&'a RunnerName, &Runner)>,
    retirements: &mut Retirements<'a>,
) {
    // Of the idle runners the oldest go first. Of the starting ones, those furthest from being ready go first.
    let (mut idle, mut starting): (Vec<_>, Vec<_>) = healthy.into_iter().partition(|(_, runner)| runner.is_idle());
    idle.sort_by_key(|(_, runner)| runner.earliest_online);
    starting.sort_by_key(|(_, runner)| (runner.earliest_online.is_some(), Reverse(runner.created_at)));
    let any = |_: &Runner| true;
    // Returns how many of `count` it could not find.
    let mut retire = |from: &mut Vec<(_, &Runner)>, count: usize, reason, is_eligible: &dyn Fn(&Runner) -> bool| {
        let chosen = from.extract_if(.., |(_, runner)| is_eligible(runner)).take(count);
        count - chosen.map(|(name, _)| retirements.insert(name, reason)).count()
    };

    let over_maximum = (counts.busy + idle.len() + starting.len()).saturating_sub(settings.max_runners);
    let left = retire(&mut starting, over_maximum, RetireReason::Unwanted, &any);
    retire(&mut idle, left, RetireReason::Unwanted, &any);

    // Runners that are already stopping also make room for the new runners that starved jobs need.
    retire(&mut idle, starved_jobs.saturating_sub(counts.stopping), RetireReason::StuckIdle, &any);

    let spare = (idle.len() + starting.len()).saturating_sub(demand.waiting.len() + settings.warm_runners());
    if settings.mode == Mode::Drained {
        let left = retire(&mut idle, spare, RetireReason::Unwanted, &any);
        retire(&mut starting, left.min(demand.lasting_surplus), RetireReason::Unwanted, &any);
    } else {
        let has_idled = |runner: &Runner| runner.online_at.is_some_and(|at| elapsed(at, now) >= settings.idle_timeout);
        let left = retire(&mut idle, spare.min(demand.lasting_surplus), RetireReason::Surplus, &has_idled);
        // A starting runner goes only if a webhook withdrew its job. In the scale set's count a cancellation looks
        // like a brief dip, and the pod may already have waited minutes for its node.
        retire(&mut starting, left.min(state.withdrawn_jobs), RetireReason::Surplus, &any);
    }
}
