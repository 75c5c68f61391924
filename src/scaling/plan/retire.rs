//! Which runners to retire, and why. Nothing else in Startline decides that.
//!
//! Choosing a runner here only leads to asking GitHub to deregister it. The pod is deleted afterwards, by the rule in
//! `runner.rs`.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{Input, rollout};
use crate::{
    model::{Monotonic, PendingReason, RunnerName, elapsed},
    scaling::{
        action::RetireReason,
        settings::Mode,
        state::{JobProgress, Phase, Runner, RunnerJob, Secret, Session, Status},
        timeouts::{
            AFTER_JOB_GRACE, CONTAINER_CREATE_GRACE, IMAGE_PULL_GRACE, JOB_PICKUP_TIME, OFFLINE_TIMEOUT,
            RUNNING_JOB_TTL, UNREACHABLE_GRACE, UNREPORTED_END_TIMEOUT,
        },
    },
};

pub(super) type Retirements<'a> = BTreeMap<&'a RunnerName, RetireReason>;

/// `for_room` is how many spare runners must make room for other pools' jobs.
pub(super) fn choose<'a>(
    input: &Input<'a>,
    starved_jobs: usize,
    mut for_room: usize,
    is_blocked_by_pvc: impl Fn(&RunnerName) -> bool,
) -> Retirements<'a> {
    let (mut retirements, mut healthy) = (Retirements::new(), Vec::new());
    let count_agrees = count_agrees_with_list(input);
    for (name, runner) in input.state.runners.unsettled() {
        // A runner whose launch is in progress, or that GitHub cannot be asked about now, is left to a later plan.
        if runner.secret == Secret::Creating || !runner.github_call.is_free(input.now) {
            continue;
        }
        let reason = match runner.phase() {
            Phase::Retiring { reason, .. } => Some(*reason),
            Phase::Broken { fault, .. } => Some(RetireReason::Broken(*fault)),
            _ if runner.has_stopped() => continue,
            Phase::Busy(job) => reason_for_busy(runner, job, count_agrees, input),
            Phase::Starting | Phase::Idle if is_blocked_by_pvc(name) => Some(RetireReason::VolumeUnavailable),
            Phase::Starting if for_room > 0 && runner.is_slow_trial(input.now) => {
                for_room -= 1;
                Some(RetireReason::TrialFailed)
            }
            Phase::Starting if runner.is_trial => match reason_for_available(runner, input) {
                // No job waits for it, so one that is listed offline is not known to have missed any.
                Some(RetireReason::NeverOnline | RetireReason::StartTimeout) => Some(RetireReason::TrialFailed),
                reason => reason.or_else(|| rollout::reason_for_trial(runner, input)),
            },
            Phase::Starting | Phase::Idle => reason_for_available(runner, input),
        };
        match reason {
            Some(reason) => drop(retirements.insert(name, reason)),
            None if runner.is_available() && !runner.is_trial => healthy.push((name, runner)),
            None => {}
        }
    }
    let (former, mut current) = healthy.into_iter().partition(|(_, runner)| runner.in_former_scale_set);
    empty_replaced_scale_sets(input, former, &mut retirements);
    make_room(for_room, &mut current, &mut retirements);
    rollout::make_room_for_trial(input, &mut current, &mut retirements);
    rollout::replace_outgoing(input, &mut current, &mut retirements);
    scale_down(input, starved_jobs, current, &mut retirements);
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

    // Its replacement is known to start, and whatever keeps it pending may be what the edit has fixed.
    let is_outgoing = settings.outgoing.as_ref() == Some(&runner.revision);

    if settings.forbids_idle_runners() {
        Some(RetireReason::Unwanted)
    } else if runner.in_former_scale_set && state.replaced_scale_set_of(runner).is_none() {
        Some(RetireReason::ScaleSetDeleted)
    } else if !settings.keeps_revision(&runner.revision) || (is_outgoing && runner.running_since().is_none()) {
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
    } else {
        let has_timed_out = has_lasted(runner.created_at, settings.start_timeout) && is_known_not_online;
        let is_overdue = has_timed_out || runner.unconnected_for() >= state.launches.connect_timeout();
        // Working runners are sometimes listed offline, so it takes a job that it did not pick up to show a failure.
        let offered_a_job = runner.running_since().zip(demand.waiting.first()).map(|(since, job)| since.max(*job));
        match is_overdue && offered_a_job.is_some_and(|since| has_lasted(since, JOB_PICKUP_TIME)) {
            true => Some(RetireReason::NeverOnline),
            false => has_timed_out.then_some(RetireReason::StartTimeout),
        }
    }
}

/// A busy runner normally exits by itself. One that lingers is retired when GitHub has long shown it without a job, and
/// something else agrees, because the list of runners can be wrong about that for the whole of a job.
fn reason_for_busy(
    runner: &Runner,
    job: &RunnerJob,
    count_agrees: bool,
    &Input { state, now, .. }: &Input,
) -> Option<RetireReason> {
    let (reason, since, until) = runner.shown_without_job(now)?;
    let count_agrees = match state.replaced_scale_set_of(runner) {
        Some(replaced) => replaced.has_been_polled && replaced.jobs.running_at_most() == 0,
        // GitHub does not delete a scale set in which a job runs.
        None if runner.in_former_scale_set => reason == RetireReason::Unlisted,
        None => count_agrees,
    };
    let is_over = match job.progress {
        JobProgress::Ended(at) => elapsed(since.max(at), until) >= AFTER_JOB_GRACE,
        JobProgress::Presumed => elapsed(since, until) >= AFTER_JOB_GRACE,
        // The report of its end may have been lost, or read by a process that then died.
        JobProgress::Started if count_agrees => elapsed(since, until) >= UNREPORTED_END_TIMEOUT,
        JobProgress::Started | JobProgress::Confirmed => elapsed(job.started_at, now) >= RUNNING_JOB_TTL,
    };
    is_over.then_some(reason)
}

/// Whether the scale set's count of running jobs leaves out every busy runner that the list shows without a job.
/// If it leaves out only some, there is no telling which.
fn count_agrees_with_list(&Input { state, demand, now, .. }: &Input) -> bool {
    let is_in_doubt = |runner: &Runner| {
        let is_expected = runner.holds_slot(now) && runner.job().is_some_and(|job| !job.ended_by_scale_set);
        is_expected && runner.shown_without_job(now).is_some()
    };
    let in_doubt = || state.runners.of_current_scale_set().filter(|(_, runner)| is_in_doubt(runner)).count();
    state.session == Session::Polling && demand.runners_without_job > 0 && demand.runners_without_job >= in_doubt()
}

/// Those that have not started go first, since their room is free at once, and then the oldest.
fn make_room<'a>(count: usize, healthy: &mut Vec<(&'a RunnerName, &Runner)>, retirements: &mut Retirements<'a>) {
    if count > 0 {
        healthy.sort_by_key(|(_, runner)| runner.earliest_online);
        retirements.extend(healthy.drain(..count.min(healthy.len())).map(|(name, _)| (name, RetireReason::MakingRoom)));
    }
}

/// Keeps one runner for each job that waits in a replaced scale set, and retires the others.
fn empty_replaced_scale_sets<'a>(
    &Input { state, now, .. }: &Input,
    mut healthy: Vec<(&'a RunnerName, &Runner)>,
    retirements: &mut Retirements<'a>,
) {
    // Those that are closest to taking a job are kept.
    healthy.sort_by_key(|(_, runner)| (runner.earliest_online.is_none(), runner.created_at));
    for (id, replaced) in state.replaced.iter().filter(|(_, replaced)| replaced.is_counted) {
        let own = healthy.iter().copied().filter(|(_, runner)| runner.scale_set == Some(*id));
        let (stuck, usable): (Vec<_>, Vec<_>) = own.partition(|(_, runner)| runner.has_idled_too_long_for_a_job(now));
        let unneeded = stuck.into_iter().chain(usable.into_iter().skip(replaced.waiting));
        retirements.extend(unneeded.map(|(name, _)| (name, RetireReason::ScaleSetReplaced)));
    }
}

/// Retires healthy runners that exceed `maxRunners`, that seem stuck, or that are not needed.
fn scale_down<'a>(
    input: &Input,
    starved_jobs: usize,
    healthy: Vec<(&'a RunnerName, &Runner)>,
    retirements: &mut Retirements<'a>,
) {
    let &Input { state, settings, demand, counts, now } = input;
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

    // Only a new runner is given an uncounted job, so in a full pool an old one makes room.
    let search = &state.uncounted_jobs;
    if input.is_full() && counts.stopping == 0 && search.missing_runners(&state.runners, now) > 0 {
        retire(&mut idle, 1, RetireReason::Surplus, &|runner| !search.can_find(runner));
    }

    let wanted = (demand.waiting.len() + input.warm_runners()).max(search.spare_runners());
    let spare = (idle.len() + starting.len()).saturating_sub(wanted);
    if settings.mode == Mode::Drained {
        let left = retire(&mut idle, spare, RetireReason::Unwanted, &any);
        retire(&mut starting, left.min(demand.lasting_surplus), RetireReason::Unwanted, &any);
    } else {
        let has_idled = |runner: &Runner| runner.online_at.is_some_and(|at| elapsed(at, now) >= settings.idle_timeout);
        let left = retire(&mut idle, spare.min(demand.lasting_surplus), RetireReason::Surplus, &has_idled);
        let is_pending_forecast = |runner: &Runner| runner.is_forecast && runner.earliest_online.is_none();
        let left = retire(&mut starting, left, RetireReason::Surplus, &is_pending_forecast);
        // Any other starting runner goes only if a webhook withdrew its job. In the scale set's count a cancellation looks
        // like a brief dip, and the pod may already have waited minutes for its node.
        retire(&mut starting, left.min(state.withdrawn_jobs), RetireReason::Surplus, &any);
    }
}
