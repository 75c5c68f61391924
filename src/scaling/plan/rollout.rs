//! The parts of a plan that try a new revision, and that replace the runners of the one before it.

use super::{Input, retire::Retirements};
use crate::{
    model::{PendingReason, RunnerName, elapsed},
    scaling::{
        action::RetireReason,
        settings::Mode,
        state::Runner,
        timeouts::{CONNECT_TIMEOUT, EARLY_RESYNC_TIME, TRIAL_TIME_PER_SLOT},
    },
};

type Healthy<'a, 'b> = Vec<(&'a RunnerName, &'b Runner)>;

/// In a full pool, one in this many warm runners may be missing while they are replaced, as in a Deployment.
const REPLACED_AT_ONCE: usize = 4;

/// Whether the new revision should get a trial runner now. It gets one at a time, also if no job waits.
pub(super) fn wants_trial(input: &Input) -> bool {
    let &Input { state, settings, counts, now, .. } = input;
    let (rollout, Some(new)) = (&state.rollout, &settings.rollout) else { return false };
    // A runner that has stopped counts until it is deregistered, which is when its failure is recorded.
    let is_under_way = |runner: &Runner| runner.is_trial && runner.is_registered();
    // Only an edit's first trial goes ahead of jobs, so a bad one delays them once.
    let is_slot_spare = || {
        let jobs = jobs_without_runner(input);
        jobs == 0 || (!input.is_full() && counts.live + jobs < settings.max_runners)
    };
    rollout.share().is_none()
        && settings.mode == Mode::Serving
        && state.scale_set.is_some()
        && !rollout.came_online.contains(&new.revision)
        && rollout.failure.as_ref().is_none_or(|failure| now >= failure.retry_at && is_slot_spare())
        && !state.runners.unsettled().any(|(_, runner)| is_under_way(runner))
}

/// Whether the rollout's next step waits for a runner that is about to come online.
pub(super) fn awaits_a_runner(&Input { state, settings, demand, now, .. }: &Input) -> bool {
    let is_connecting = |runner: &Runner| {
        !runner.is_idle() && runner.running_since().is_some_and(|since| elapsed(since, now) < EARLY_RESYNC_TIME)
    };
    let has_outgoing = || state.runners.available().any(|runner| settings.outgoing.as_ref() == Some(&runner.revision));
    // A waiting job's start shows the same without a call.
    let awaits_any = || demand.waiting.is_empty() && (!settings.is_proven || has_outgoing());
    state.trials().any(is_connecting)
        || (settings.rollout.is_none() && state.runners.available().any(is_connecting) && awaits_any())
}

/// Whether the launch with this index in the plan gets the new revision.
pub(super) fn is_in_share(&Input { state, .. }: &Input, index: usize) -> bool {
    let (credit, share) = (state.rollout.credit, state.rollout.share().unwrap_or(0));
    (credit + share * (index + 1)) / 100 > (credit + share * index) / 100
}

/// Why to give up on a trial runner that nothing else is wrong with, if at all.
pub(super) fn reason_for_trial(trial: &Runner, input: &Input) -> Option<RetireReason> {
    let &Input { state, settings, counts, now, .. } = input;
    if settings.mode != Mode::Serving || counts.live > settings.max_runners || trial.in_former_scale_set {
        return Some(RetireReason::Unwanted);
    }
    let job_needs_slot = input.is_full() && jobs_without_runner(input) > 0;
    let slot_time = TRIAL_TIME_PER_SLOT.saturating_mul(counts.live.try_into().unwrap_or(u32::MAX));
    let is_slow = elapsed(trial.created_at, now) >= slot_time
        || matches!(trial.pending_reason(), Some((PendingReason::Image(_), _)));
    let never_connects = trial.unconnected_for() >= CONNECT_TIMEOUT.delay(state.rollout.failures());
    (never_connects || (job_needs_slot && is_slow)).then_some(RetireReason::TrialFailed)
}

/// The jobs that one more runner of the serving revision would help. While its pods find no node there are none, and
/// the edit may be the fix.
fn jobs_without_runner(&Input { state, demand, now, .. }: &Input) -> usize {
    match state.long_unschedulable(now) {
        Some(_) => 0,
        None => demand.waiting.len().saturating_sub(state.runners.available().count()),
    }
}

/// In a full pool, retires one runner that no job can use, so that a trial runner fits.
///
/// `healthy` are the runners that are starting or idle. The one that it retires is taken out.
pub(super) fn make_room_for_trial<'a>(input: &Input, healthy: &mut Healthy<'a, '_>, retirements: &mut Retirements<'a>) {
    let &Input { state, settings, demand, counts, now } = input;
    let has_unused_runner = demand.waiting.is_empty() || state.long_unschedulable(now).is_some();
    let is_room_coming = counts.stopping > 0 || !retirements.is_empty();
    if counts.live >= settings.max_runners && has_unused_runner && !is_room_coming && wants_trial(input) {
        let readiness = |runner: &Runner| (runner.is_idle(), runner.pending_reason().is_none(), runner.created_at);
        let least_ready = (0..healthy.len()).min_by_key(|index| readiness(healthy[*index].1));
        retirements.extend(least_ready.map(|index| (healthy.remove(index).0, RetireReason::Outdated)));
    }
}

/// Retires the outgoing revision's runners as new ones come online. It takes all of that revision out of `healthy`.
pub(super) fn replace_outgoing<'a>(input: &Input, healthy: &mut Healthy<'a, '_>, retirements: &mut Retirements<'a>) {
    let &Input { settings, demand, counts, .. } = input;
    let is_outgoing = |(_, runner): &mut (_, &Runner)| settings.outgoing.as_ref() == Some(&runner.revision);
    let mut outgoing: Vec<_> = healthy.extract_if(.., is_outgoing).collect();
    outgoing.sort_by_key(|(_, runner)| (!runner.is_idle(), runner.created_at));

    // An old runner stays for each new one that is wanted and not online yet, as far as `maxRunners` allows.
    let warm = input.warm_runners();
    let online = healthy.iter().filter(|(_, runner)| runner.is_idle()).count();
    let room = settings.max_runners.saturating_sub(counts.busy + healthy.len());
    let mut keep = (demand.waiting.len() + warm).saturating_sub(online).min(room).min(outgoing.len());

    // In a full pool no replacement can start until an old runner has gone, so a few go first.
    if input.is_full() && demand.waiting.is_empty() && healthy.len() < warm {
        let already_missing = healthy.len() - online + counts.stopping;
        keep = keep.saturating_sub((warm / REPLACED_AT_ONCE).max(1).saturating_sub(already_missing));
    }
    retirements.extend(outgoing.into_iter().skip(keep).map(|(name, _)| (name, RetireReason::Outdated)));
}
