//! Describes a pool for people and monitors. No decision depends on anything here.

mod detail;
mod nodes;
mod readiness;
mod records;
mod wait_causes;

pub use self::{detail::Reporter, records::Recorded, wait_causes::WaitCauses};
use super::{
    action::Plan,
    demand::Demand,
    settings::Settings,
    state::{Pod, PoolState},
    timeouts::JOB_NAME_WAIT,
};
use crate::model::{Counts, JobRef, Labels, Monotonic, PodFacts, Repair, Snapshot, elapsed};

/// A pod that has gone, and the job that it ran, if any.
pub struct EndedPod<'a> {
    pub pod: &'a PodFacts,
    pub job: Option<&'a JobRef>,
    pub at: Monotonic,
}

impl PoolState {
    /// The part of the pool's snapshot that scaling knows. The controller adds the rest.
    pub fn snapshot(&self, settings: &Settings, demand: &Demand, plan: &Plan, now: Monotonic) -> Snapshot {
        let available = || self.runners.available().filter(|runner| runner.holds_slot(now));
        Snapshot {
            counts: Counts {
                waiting: demand.jobs(),
                starting: available().filter(|runner| !runner.is_idle()).count() + self.trials().count(),
                idle: available().filter(|runner| runner.is_idle()).count(),
                busy: self.runners.counts(now).busy,
            },
            limits: plan.limits,
            diagnostic: self.why_not_ready(settings, now),
            launch_error: self.launches.backoff.as_ref().map(|backoff| backoff.diagnostic.clone()),
            unschedulable: self.unschedulable(),
            failed_start: self.launches.failed_start.clone(),
            last_poll: self.last_poll,
            sources: demand.sources,
            oldest_job: demand.oldest,
            ..Snapshot::default()
        }
    }

    pub fn dropped_labels(&self) -> Labels {
        self.scale_set_report.iter().flat_map(|report| &report.dropped_labels).collect()
    }

    /// The name of the runner group that GitHub has the scale set in, once that is known.
    pub fn runner_group(&self) -> Option<&str> {
        self.scale_set_report.as_ref().map(|report| report.group_name.as_str())
    }

    pub fn take_repairs(&mut self) -> Vec<Repair> {
        std::mem::take(&mut self.repairs)
    }

    /// Returns each pod that has gone, once, when nothing more will be learned about its job. `flush` does not wait.
    pub fn take_ended_pods(&mut self, flush: bool, now: Monotonic) -> impl Iterator<Item = EndedPod<'_>> {
        self.runners.unsettled_mut().filter_map(move |(_, runner)| {
            let had_no_job = runner.job().is_none() && !runner.is_registered();
            let is_settled = flush || had_no_job || runner.job_ref().is_some_and(|job| job.repository.is_some());
            let Pod::Gone { at, last: Some(_), usage_logged: usage_logged @ false } = &mut runner.pod else {
                return None;
            };
            *usage_logged = is_settled || elapsed(*at, now) >= JOB_NAME_WAIT;
            let at = usage_logged.then_some(*at)?;
            let runner = &*runner;
            Some(EndedPod { pod: runner.last_facts()?, job: runner.job_ref(), at })
        })
    }
}
