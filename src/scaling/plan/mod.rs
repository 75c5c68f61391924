//! Turns a pool's state and demand into a [`Plan`]. Everything here is a pure function that changes nothing.

mod capacity;
mod hooks;
mod launch;
mod pvc;
mod retire;
mod rollout;
mod runner;

use self::pvc::PvcPlanner;
use super::{
    action::{Plan, SessionAction},
    demand::Demand,
    settings::{Mode, Settings},
    share::{Share, Wants},
    state::{PoolState, ReplacedScaleSet, RunnerCounts},
};
use crate::model::{Monotonic, RunnerName};

/// What each part of the plan is decided from.
struct Input<'a> {
    state: &'a PoolState,
    settings: &'a Settings,
    demand: &'a Demand,
    counts: RunnerCounts,
    now: Monotonic,
}

impl Input<'_> {
    fn warm_runners(&self) -> usize {
        self.settings.warm_runners(self.demand.waiting.len(), self.state.prewarm.runners)
    }

    /// Whether a runner must go before another can start.
    fn is_full(&self) -> bool {
        self.counts.live >= self.settings.max_runners || self.state.room.short_since.is_some()
    }
}

/// The launches that a plan would make if there were room.
pub fn wants(state: &PoolState, settings: &Settings, demand: &Demand, now: Monotonic) -> Wants {
    let input = Input { state, settings, demand, counts: state.runners.counts(now), now };
    let starved_jobs = launch::starved_jobs(&input);
    launch::wants(&input, starved_jobs, &retire::choose(&input, starved_jobs, 0, |_| false))
}

pub fn plan(
    state: &PoolState,
    settings: &Settings,
    demand: &Demand,
    share: Option<&Share>,
    new_name: impl FnMut() -> RunnerName,
    now: Monotonic,
) -> Plan {
    let input = Input { state, settings, demand, counts: state.runners.counts(now), now };
    let job_checks = demand.doubtful_jobs.clone();
    if settings.awaiting_preflight {
        let mut runner_actions = runner::actions(&input, &retire::Retirements::new());
        runner_actions.retain(|(_, action)| action.protects_a_job());
        return Plan { runner_actions, job_checks, ..Plan::default() };
    }

    let pvcs = PvcPlanner::new(&state.pvcs, settings, state.pvcs.users(settings, &state.runners), now);
    let pvc_actions = pvcs.actions();
    let starved_jobs = launch::starved_jobs(&input);
    let retirements =
        retire::choose(&input, starved_jobs, share.map_or(0, |share| share.retire), |name| pvcs.blocks(name));
    let assign_pvcs = |count| pvcs.assign(count, &pvc_actions);
    let (launches, limits) = launch::choose(&input, starved_jobs, &retirements, share, assign_pvcs, new_name);
    let capacity = capacity::advertised(&input, share, launches.len());

    let is_cleaned_up = settings.mode == Mode::Deleted && !state.runners.have_anything_left();
    let must_delete_scale_set = settings.owns_scale_set && !state.scale_set_released;
    // A pool without a valid spec must not open the session, because it would replace the scale set with one that has no labels.
    let needs_session = if settings.mode == Mode::Deleted { must_delete_scale_set } else { settings.has_spec };
    let replaced_session = |(id, replaced): (&_, &ReplacedScaleSet)| match replaced.can_be_deleted(now) {
        true => (*id, SessionAction::DeleteScaleSet),
        false => (*id, SessionAction::Poll { capacity: 0 }),
    };
    Plan {
        launches,
        limits,
        runner_actions: runner::actions(&input, &retirements),
        pvc_actions,
        hook_actions: hooks::actions(&input),
        job_checks,
        session: match needs_session && settings.may_hold_session {
            false => SessionAction::Close,
            true if is_cleaned_up => SessionAction::DeleteScaleSet,
            true => SessionAction::Poll { capacity },
        },
        replaced_sessions: state.replaced.iter().map(replaced_session).collect(),
        // Only the list of runners can show that a runner with no job has come online.
        resync_runners: state.canary().is_some_and(|canary| canary.is_available() && canary.running_since().is_some())
            || rollout::awaits_a_runner(&input),
        delete_checkpoint: is_cleaned_up && !must_delete_scale_set && state.replaced.is_empty(),
    }
}
