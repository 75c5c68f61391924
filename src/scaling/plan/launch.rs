//! How many runners to launch, and why not more.

use super::{Input, retire::Retirements, rollout};
use crate::{
    model::{HeldBack, HoldReason, LaunchLimits, Monotonic, RunnerName, ScaleSetId, earlier, elapsed},
    scaling::{
        action::{Launch, LaunchReason, PvcAssignment},
        settings::Mode,
        share::{Share, Trial, Wants},
        state::Runner,
        timeouts::{CONNECT_TIMEOUT, SLOW_CANARY, STUCK_IDLE_TIMEOUT},
    },
};

/// The launches that the pool's own limits allow, in the order in which they are made.
struct Wanted {
    supply: Supply,
    for_replaced: Vec<ScaleSetId>,
    /// How many after those are for jobs, how many for jobs and `minRunners` together, and how many with the forecast too.
    for_jobs: usize,
    with_warm: usize,
    with_forecast: usize,
    for_uncounted_jobs: usize,
    /// Before any limit. It leaves out the forecast, which nobody waits for.
    all: usize,
    allowed: Allowed,
    has_trial: bool,
}

/// Wants one runner for each waiting job plus the warm ones, minus the runners that are already starting or idle.
/// Then each limit in turn may lower that number.
fn wanted(input: &Input, starved_jobs: usize, retirements: &Retirements) -> Wanted {
    let &Input { state, settings, demand, counts, now } = input;
    let supply = Supply::count(input, retirements);
    let for_jobs = |supply_size: usize| {
        demand.waiting.len().saturating_sub(supply_size.saturating_sub(supply.unconnected)).max(starved_jobs)
    };
    let (warm, or_forecast) = (settings.warm_runners(demand.waiting.len(), 0), input.warm_runners());
    let with = |warm: usize, supply_size: usize| {
        let staying = supply_size.saturating_sub(supply.outgoing.min(warm));
        (demand.waiting.len() + warm).saturating_sub(staying).max(for_jobs(supply_size))
    };
    let for_replaced = for_replaced_scale_sets(input, retirements);
    let for_uncounted_jobs = match settings.mode {
        Mode::Serving => {
            state.uncounted_jobs.missing_runners(&state.runners, now).max(state.needs_runner_to_see_jobs().into())
        }
        _ => 0,
    };
    let needed = |warm: usize, supply_size: usize| for_replaced.len() + with(warm, supply_size).max(for_uncounted_jobs);

    // The first limit: a runner that exited unseen may have run one of the jobs that seem to be waiting.
    let mut allowed = Allowed { count: needed(or_forecast, supply.total()), reason: HoldReason::UnconfirmedExit };
    if let Some(backoff) = &state.launches.backoff {
        // A blocked pool among several clusters is assigned no jobs, so it must try unasked to notice a recovery.
        let is_worth_trying = allowed.count > 0 || (settings.multi_cluster && settings.mode == Mode::Serving);
        let is_trying = |canary: &Runner| canary.is_supply(now) && elapsed(canary.created_at, now) < SLOW_CANARY;
        let launch_canary = is_worth_trying && now >= backoff.retry_at && !state.canary().is_some_and(is_trying);
        allowed = Allowed { count: launch_canary.into(), reason: HoldReason::Backoff };
    }
    if !matches!(settings.mode, Mode::Serving | Mode::Drained) {
        allowed = Allowed { count: 0, reason: HoldReason::PoolNotReady };
    } else if state.scale_set.is_none() {
        allowed = Allowed { count: allowed.count.min(for_replaced.len()), reason: HoldReason::PoolNotReady };
    }
    Wanted {
        for_jobs: for_jobs(supply.total()),
        with_warm: with(warm, supply.total()),
        with_forecast: with(or_forecast, supply.total()),
        for_uncounted_jobs,
        all: needed(warm, supply.available),
        allowed,
        has_trial: counts.live < settings.max_runners && rollout::wants_trial(input),
        for_replaced,
        supply,
    }
}

fn slow_start_limit(&Input { state, settings, counts, now, .. }: &Input) -> usize {
    state.launches.max_in_flight(settings, now).saturating_sub(counts.launching)
}

pub(super) fn wants(input: &Input, starved_jobs: usize, retirements: &Retirements) -> Wants {
    let &Input { state, settings, demand, counts, .. } = input;
    let wanted = wanted(input, starved_jobs, retirements);
    let all = wanted.allowed.count.min(settings.max_runners.saturating_sub(counts.live));
    let believed = wanted.for_jobs.min(state.most_runners_for_jobs().saturating_sub(wanted.supply.available));
    let for_jobs = all.min(wanted.for_replaced.len() + believed.max(wanted.for_uncounted_jobs));
    let without_forecast = wanted.for_replaced.len() + wanted.with_warm.max(wanted.for_uncounted_jobs);
    let trial = if state.rollout.failure.is_some() { Trial::Retry } else { Trial::First };
    Wants {
        for_jobs,
        warm: all - for_jobs,
        forecast: all.saturating_sub(without_forecast).min(wanted.with_forecast.saturating_sub(wanted.with_warm)),
        trial: (wanted.has_trial && !settings.awaiting_preflight).then_some(trial),
        at_once: if settings.awaiting_preflight { 0 } else { slow_start_limit(input).min(all) },
        since: demand.waiting.get(wanted.supply.total()).copied(),
    }
}

/// `assign_pvcs` gives the PVCs for up to this many launches. It leaves out those that should wait for a PVC.
pub(super) fn choose(
    input: &Input,
    starved_jobs: usize,
    retirements: &Retirements,
    share: Option<&Share>,
    assign_pvcs: impl FnOnce(usize) -> Vec<Vec<PvcAssignment>>,
    mut new_name: impl FnMut() -> RunnerName,
) -> (Vec<Launch>, LaunchLimits) {
    let &Input { state, settings, demand, counts, now } = input;
    let Wanted {
        supply, for_replaced, for_jobs, with_warm, with_forecast, all: wanted, mut allowed, has_trial, ..
    } = wanted(input, starved_jobs, retirements);
    // A trial goes first, or a pool that is always full would never try an edit.
    let has_trial = has_trial && share.is_none_or(|share| share.may_launch_trial);
    let free = settings.max_runners.saturating_sub(counts.live + usize::from(has_trial));
    let without_job = settings.max_runners.saturating_sub(counts.busy);
    let stopping = supply.stopping.min(without_job);
    let would_fit = allowed.count <= free.saturating_add(stopping);
    allowed.limit(free, if would_fit { HoldReason::StoppingRunners } else { HoldReason::MaxRunners });
    allowed.limit(share.map_or(usize::MAX, |share| share.launches), HoldReason::WaitingForCapacity);
    allowed.limit(slow_start_limit(input), HoldReason::SlowStart);
    let pvcs = assign_pvcs(allowed.count);
    allowed.limit(pvcs.len(), HoldReason::WaitingForPvc);

    let reason = |index: usize| match index.checked_sub(for_replaced.len()) {
        _ if state.launches.backoff.is_some() => LaunchReason::Canary,
        Some(index) if index >= with_forecast => LaunchReason::Canary,
        Some(index) if index >= with_warm => LaunchReason::Forecast,
        Some(index) if index >= for_jobs => LaunchReason::Warm,
        Some(_) if demand.is_canary => LaunchReason::Canary,
        _ => LaunchReason::JobWaiting,
    };
    let scale_sets = for_replaced.iter().copied().chain(state.scale_set.into_iter().cycle());
    let launches = pvcs.into_iter().zip(scale_sets).enumerate();
    let shares_caches = settings.rollout.as_ref().is_some_and(|rollout| rollout.shares_caches);
    let checks_secret = state.launches.secret_may_be_refused(settings, now);
    let launches = launches.map(|(index, (mut pvcs, scale_set))| {
        let is_new_revision = rollout::is_in_share(input, index);
        pvcs.retain(|_| shares_caches || !is_new_revision);
        Launch { name: new_name(), reason: reason(index), scale_set, is_new_revision, checks_secret, pvcs }
    });
    let mut launches: Vec<_> = launches.collect();
    launches.extend(state.scale_set.filter(|_| has_trial).map(|scale_set| Launch {
        name: new_name(),
        reason: LaunchReason::Trial,
        scale_set,
        is_new_revision: true,
        checks_secret,
        pvcs: Vec::new(),
    }));
    let limits = LaunchLimits {
        job_slots: without_job - stopping,
        stopping,
        held_back: (wanted > allowed.count)
            .then(|| HeldBack { runners: wanted - allowed.count, reason: allowed.reason }),
    };
    (launches, limits)
}

/// A replaced scale set's id for each of its jobs that lacks a runner. They go first, having waited longest.
fn for_replaced_scale_sets(&Input { state, now, .. }: &Input, retirements: &Retirements) -> Vec<ScaleSetId> {
    let launches = state.replaced.iter().flat_map(|(id, replaced)| {
        let own = state.runners.unsettled().filter(|(_, runner)| runner.scale_set == Some(*id));
        let supply = own.filter(|(name, runner)| match retirements.get(name) {
            Some(reason) if runner.is_available() && !runner.is_trial => runner.is_failed_start(*reason),
            _ => runner.is_supply(now),
        });
        std::iter::repeat_n(*id, replaced.waiting.saturating_sub(supply.count()))
    });
    launches.collect()
}

/// The number of launches, and the limit that set it.
struct Allowed {
    count: usize,
    reason: HoldReason,
}

impl Allowed {
    fn limit(&mut self, count: usize, reason: HoldReason) {
        if count < self.count {
            *self = Self { count, reason };
        }
    }
}

/// The runners without a job, as they will be once this plan's retirements have begun.
#[derive(Default)]
struct Supply {
    /// Starting or idle.
    available: usize,
    /// Those of them that have the outgoing revision. They can take a job, but each warm one needs a replacement.
    outgoing: usize,
    /// Stopped with no job seen. Each may have run a job that is still counted as waiting.
    unconfirmed: usize,
    /// Running for long without connecting. They stay, since they may yet connect, but no job waits for them.
    unconnected: usize,
    /// On their way out, but still counting towards `maxRunners`.
    stopping: usize,
}

impl Supply {
    fn count(&Input { state, settings, now, .. }: &Input, retirements: &Retirements) -> Self {
        let mut supply = Self::default();
        for (name, runner) in state.runners.unsettled().filter(|(_, runner)| runner.job().is_none()) {
            let retired = retirements.get(name).copied();
            supply.stopping += usize::from(runner.holds_slot(now) && (retired.is_some() || runner.is_stopping()));
            if runner.in_former_scale_set || runner.is_trial {
                continue;
            }
            if runner.is_available() {
                // A failed start is replaced by a later plan, once the back-off that it causes is in force.
                supply.available += usize::from(retired.is_none_or(|reason| runner.is_failed_start(reason)));
                supply.outgoing +=
                    usize::from(retired.is_none() && settings.outgoing.as_ref() == Some(&runner.revision));
                supply.unconnected += usize::from(runner.unconnected_for() >= CONNECT_TIMEOUT.first);
            } else {
                supply.unconfirmed += usize::from(runner.is_supply(now));
            }
        }
        supply
    }

    fn total(&self) -> usize {
        self.available + self.unconfirmed
    }
}

/// The number of jobs that have waited too long although there are idle runners that are older than them.
///
/// Such a runner may be stuck, so it is replaced. Only a runner that is newer than a job can show that the job is
/// unrunnable.
pub(super) fn starved_jobs(&Input { state, demand, now, .. }: &Input) -> usize {
    let has_been_accepting = state.accepting_since.is_some_and(|since| elapsed(since, now) >= STUCK_IDLE_TIMEOUT);
    if !has_been_accepting || !state.runners.available().any(Runner::is_idle) {
        return 0;
    }
    // A runner that is not idle yet counts as newer than every job.
    let supply = state.runners.of_current_scale_set().map(|(_, runner)| runner).filter(|runner| runner.is_supply(now));
    let mut started: Vec<_> =
        supply.map(|runner| runner.earliest_online.filter(|_| runner.is_idle()).unwrap_or(Monotonic::MAX)).collect();
    started.sort_unstable();

    // Starting with the newest job, pair each with the newest remaining runner if that started after the job arrived.
    let cutoff = if demand.is_canary { now } else { earlier(now, STUCK_IDLE_TIMEOUT) };
    let overdue = demand.waiting.iter().rev().filter(|arrived| **arrived <= cutoff);
    let unpaired = overdue.filter(|arrived| started.pop_if(|started| *started >= **arrived).is_none()).count();
    unpaired.min(started.len())
}
