//! Every scaling decision. This module does no I/O and reads no clock, so tests and replays can drive it alone.
//!
//! ```text
//! events ─▶ state ─▶ demand ─▶ forecast ─▶ share ─▶ plan ─▶ the controller executes it, and the results come back as events
//!                                                     └───▶ report: what `why`, status and metrics show
//! ```
//!
//! Lost jobs leave this loop as findings. [`losses`] keeps them, and plans their re-runs.
//!
//! Give each [`Event`] to [`PoolState::apply`] and each webhook delivery to [`JobIndex::deliver`]. Then call
//! [`PoolState::estimate_demand`], [`PoolState::forecast`] and [`PoolState::next_plan`], and carry out the [`Plan`]. Under a
//! quota, get the pool's [`Share`] before the plan, from the [`Ledger`] with [`PoolState::claim`].

mod action;
mod demand;
mod event;
mod forecast;
pub mod losses;
mod periodic;
mod plan;
mod report;
mod settings;
mod share;
mod state;
#[cfg(test)]
mod tests;
mod timeouts;

pub use self::{
    action::{HookAction, Launch, Plan, PvcAction, PvcAssignment, RetireReason, RunnerAction, SessionAction},
    demand::{CheckError, Demand, IndexFull, JobCheck, JobIndex, PoolSelector, RunProgress},
    event::{Event, HookCall, HookEvent, LaunchFailure, LaunchStage, Outcome, PvcEvent},
    forecast::{Forecaster, HISTORY_USED, PastJob, Prewarm},
    periodic::{PeriodicCheck, Reply},
    report::{EndedPod, Reporter, WaitCauses},
    settings::{CacheSettings, Mode, PrewarmSettings, RolloutSettings, Settings},
    share::{Claim, Ledger, Share},
    state::{PodWrite, PoolState},
    timeouts::{JOB_CHECK_TIMEOUT, OUTPUT_READ_TIMEOUT, RELEASE_GRACE},
};
use crate::model::{Monotonic, RunnerName};

impl PoolState {
    /// Applies what webhooks have reported and the passing of time, then counts the jobs that need a runner.
    ///
    /// This is the only step that needs the index, which all pools share.
    pub fn estimate_demand(&mut self, jobs: &mut JobIndex, settings: &Settings, now: Monotonic) -> Demand {
        self.apply(Event::Webhooks(jobs.take_updates(&self.id)), now);
        self.find_ended_jobs(jobs, now);
        self.tick(settings, now);
        let runners = self.observe_runners(settings, now);
        let demand = self.demand.estimate(jobs, &self.id, settings, &runners, &mut self.repairs, now);
        self.observe_for_forecast(jobs, settings);
        demand
    }

    /// What the pool has, and would launch if there were room. The caller adds its priority and sizes.
    pub fn claim(&mut self, settings: &Settings, demand: &Demand, now: Monotonic) -> Claim {
        self.tick_room(demand, now);
        Claim { usage: self.usage(now), wants: plan::wants(self, settings, demand, now), ..Claim::default() }
    }

    /// Decides what to do, and notes that it is under way so that the next plan does not repeat it.
    ///
    /// `share` is `None` if no limit applies to the pool. `rng` gives new runners their names.
    pub fn next_plan(
        &mut self,
        settings: &Settings,
        demand: &Demand,
        share: Option<&Share>,
        rng: &mut fastrand::Rng,
        now: Monotonic,
    ) -> Plan {
        if !settings.awaiting_preflight {
            self.pvcs.tick(settings, &self.runners, now);
            self.hooks.tick(settings, &self.runners, now);
        }
        let new_name = || RunnerName::fresh(&settings.selector.pool.name, &self.id, rng);
        let plan = plan::plan(self, settings, demand, share, new_name, now);
        self.room.note_share(share, now);
        self.commit(&plan, settings, now);
        plan
    }
}
