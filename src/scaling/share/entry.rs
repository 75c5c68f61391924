//! One pool in the ledger: its claim, turned into amounts of the limits that apply to it.

use std::time::Duration;

use super::{
    Claim, Trial,
    allocate::{Grant, Need, Request, Room, times},
    limit::{Held, Limit},
};
use crate::{
    model::{
        LimitSource, Monotonic, PoolId, PoolKey, earlier, elapsed,
        quota::{Amounts, ONE, RunnerSize},
    },
    scaling::timeouts::MEASURE_WAIT,
};

#[derive(Debug)]
pub struct Entry {
    pub key: PoolKey,
    /// `None` until the pool has said what it has.
    pub claim: Option<Claim>,
    /// What refusals have said that a runner requests, in case its size was measured too small.
    pub least_size: Amounts,
    pub last_launch: Monotonic,
    unmeasured_since: Option<Monotonic>,
    pub charges: Vec<LimitCharge>,
    pub request: Request,
    /// A trial runner has a size of its own.
    pub trial: Option<Request>,
    pub grant: Grant,
    pub trial_grant: Grant,
}

#[derive(Debug)]
pub struct LimitCharge {
    pub limit: usize,
    /// What a launch is charged at once, which leaves out the job pod.
    pub at_launch: u64,
    pub trial_at_launch: u64,
    pub held: Held,
}

impl Entry {
    pub fn new(key: PoolKey) -> Self {
        Self {
            key,
            claim: None,
            least_size: Amounts::new(),
            last_launch: Monotonic::MIN,
            unmeasured_since: None,
            charges: Vec::new(),
            request: Request::default(),
            trial: None,
            grant: Grant::default(),
            trial_grant: Grant::default(),
        }
    }

    /// Call it when the claim or the list of limits has changed.
    pub fn update(&mut self, id: &PoolId, limits: &[Limit]) {
        let Some(Claim { priority, size, trial_size, usage, wants }) = &self.claim else { return };
        let (mut needs, mut trial_needs) = (Vec::new(), Vec::new());
        self.charges.clear();
        for (index, limit) in limits.iter().enumerate() {
            let Some(scopes) = limit.scopes_for(id, &self.key) else { continue };
            let resource = &limit.charged_as;
            let parts = |size: Option<&RunnerSize>| {
                size.map_or((0, 0), |size| (size.runner.under(scopes, resource), size.job_pod.under(scopes, resource)))
            };
            let ((runner, job_pod), (trial, trial_job_pod)) = (parts(size.as_deref()), parts(trial_size.as_deref()));
            let runner = runner.max(self.least_size.get(resource).filter(|_| scopes.is_empty()).copied().unwrap_or(0));
            let each = runner.saturating_add(job_pod);

            // Pods count with what they really request, which differs from the size after an edit, and is known before it.
            let (seen, requests) = &usage.seen;
            let requested = resource.strip_prefix("requests.").and_then(|name| requests.get(name));
            let of_runners = match requested.filter(|_| runner > 0 || limit.id.source == LimitSource::Installation) {
                Some(requested) => requested.saturating_add(times(runner, usage.runners.saturating_sub(*seen))),
                None if size.is_none() && resource == "pods" && scopes.is_empty() => times(ONE, usage.runners),
                None => times(runner, usage.runners),
            };
            let held = Held {
                all: of_runners.saturating_add(times(job_pod, usage.runners)),
                reserved: times(job_pod, usage.without_job_pod),
                just_launched: times(runner.max(trial), usage.just_launched),
                stopping: times(each, usage.stopping),
                spare: times(each, usage.spare),
                just_ended: times(each, usage.just_ended),
            };
            let was_short = self.request.needs.iter().any(|need| need.limit == index && need.was_short);
            let need = |each| (each > 0).then_some(Need { limit: index, each, used: held.all, was_short });
            needs.extend(need(each));
            trial_needs.extend(need(trial.saturating_add(trial_job_pod)));
            let may_hold_some = held.all > 0 || (size.is_none() && usage.runners > 0);
            if each > 0 || trial > 0 || trial_job_pod > 0 || may_hold_some {
                self.charges.push(LimitCharge { limit: index, at_launch: runner, trial_at_launch: trial, held });
            }
        }

        // By the age of jobs alone, an old backlog would win every tie, and starve the others where room is very short.
        let since = wants.since.unwrap_or(Monotonic::MIN).max(self.last_launch);
        let (for_jobs, warm) = if size.is_some() { (wants.for_jobs, wants.warm) } else { (0, 0) };
        self.request = Request {
            priority: *priority,
            since,
            needs,
            for_jobs,
            warm,
            forecast: wants.forecast.min(warm),
            spare: usage.spare,
            is_optional: false,
        };
        let is_larger =
            |trial: &Need| !self.request.needs.iter().any(|own| own.limit == trial.limit && own.each >= trial.each);
        self.trial = wants.trial.filter(|_| trial_size.is_some()).map(|trial| Request {
            priority: *priority,
            // This puts the trial just ahead of its own pool's jobs.
            since: earlier(since, Duration::from_nanos(1)),
            for_jobs: (trial == Trial::First).into(),
            warm: (trial == Trial::Retry).into(),
            forecast: 0,
            spare: 0,
            // The edit may be a mistake, and holding room for a huge pod would stop every pool.
            is_optional: trial_needs.iter().any(is_larger),
            needs: trial_needs,
        });
    }

    pub fn set_grant(&mut self, grant: Grant) {
        self.grant = grant;
        // `was_short` lasts for as long as the pool waits, or has room that it has not used yet.
        let has_share = grant.for_jobs + grant.warm > 0;
        for (index, need) in self.request.needs.iter_mut().enumerate() {
            let is_short = grant.short_of.unbounded_shr(index as u32) & 1 == 1;
            need.was_short = is_short || (need.was_short && (grant.waits_for.is_some() || has_share));
        }
    }

    /// Whether it can neither get room nor make any, and its last grant already says so.
    pub fn keeps_waiting(&self, rooms: &[Room]) -> bool {
        let Self { request, grant, .. } = self;
        let is_short = || request.needs.iter().any(|need| need.each > rooms[need.limit].free);
        let wants_room = request.for_jobs + request.warm > 0;
        self.trial.is_none()
            && request.spare + grant.for_jobs + grant.warm + grant.retire == 0
            && self.trial_grant == Grant::default()
            && wants_room == grant.waits_for.is_some()
            && (!wants_room || is_short())
    }

    /// Whether it has runners whose job pods cannot be counted yet, as just after a restart.
    pub fn is_being_measured(&mut self, now: Monotonic) -> bool {
        let is_unmeasured = self.claim.as_ref().is_some_and(|claim| claim.size.is_none() && claim.usage.runners > 0);
        is_unmeasured && elapsed(*self.unmeasured_since.get_or_insert(now), now) < MEASURE_WAIT
    }

    pub fn is_active(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.usage.runners > 0 || claim.wants.for_jobs > 0)
    }

    /// Counts the launches that the pool is about to make, until its next claim does.
    pub fn launch(&mut self, launches: usize, has_trial: bool, limits: &mut [Limit], now: Monotonic) {
        let Some(Claim { usage, wants, .. }) = &mut self.claim else { return };
        for charge in &self.charges {
            let trial = times(charge.trial_at_launch, has_trial.into());
            limits[charge.limit].launched(times(charge.at_launch, launches).saturating_add(trial));
        }
        for count in [&mut usage.runners, &mut usage.just_launched, &mut usage.without_job_pod] {
            *count += launches + usize::from(has_trial);
        }
        let for_jobs = launches.min(wants.for_jobs);
        (wants.for_jobs, wants.warm) = (wants.for_jobs - for_jobs, wants.warm.saturating_sub(launches - for_jobs));
        wants.trial.take_if(|_| has_trial);
        self.last_launch = now;
        self.request.needs.iter_mut().for_each(|need| need.was_short = false);
    }
}
