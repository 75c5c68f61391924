//! Compares the two sources with each other and with the pool's runners, and says how many jobs wait.

use std::collections::BTreeMap;

use super::{index::JobIndex, queue::PoolQueue, scale_set::ScaleSetJobs, tracked::JobCheck, windowed_min::WindowedMin};
use crate::{
    model::{
        Assignment, JobRef, Monotonic, PoolId, Repair, RepairKind, RunId, SourceCounts, Statistics, earlier, elapsed,
        later,
    },
    scaling::{
        settings::{Mode, Settings},
        timeouts::{
            AFTER_JOB_GRACE, CANARY_INTERVAL, DRAIN_GRACE, RUNNING_MISMATCH_MIN_AGE, UNASSIGNED_JOB_DELAY,
            UNDERCOUNT_REPORT_DELAY,
        },
    },
};

/// What the pool's runners show, which the sources may not have caught up with.
#[derive(Clone, Debug, Default)]
pub struct RunnerObservations {
    /// Slots without a job. Zero while the pool is drained, is short of room or does not hold its session.
    pub free_slots: usize,
    /// How many jobs the pool should be routed. Zero while it is drained or blocked.
    pub room: usize,
    /// Runners that are starting or idle.
    pub available: usize,
    /// How many the last forecast wanted warm.
    pub forecast: usize,
    /// For each job that a runner took lately and no webhook has reported, its workflow run if that is known.
    pub unreported_by_webhook: Vec<Option<RunId>>,
    /// Jobs that runners took lately and that the scale set has not reported.
    pub unreported_by_scale_set: usize,
    /// Busy runners, apart from those, whose jobs the scale set has not reported ended.
    pub running: usize,
    /// Busy runners whose jobs GitHub has had time to count.
    pub expected_in_count: usize,
    /// Jobs that wait in replaced scale sets. Webhooks report them too, but the current scale set's runners cannot take them.
    pub waiting_in_replaced: usize,
    /// GitHub leaves jobs beyond this capacity out of its count.
    pub advertised: usize,
    /// When the newest runner started that has since been idle for a minute while GitHub was free to give it a job.
    pub idle_runner_started: Option<Monotonic>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// When each job that needs a runner arrived, oldest first.
    pub waiting: Vec<Monotonic>,
    /// The one entry in `waiting` is not a job, but asks for a canary runner to retry the unrunnable jobs.
    pub is_canary: bool,
    pub sources: SourceCounts,
    /// Webhooks know of more jobs that may be waiting than the scale set does.
    pub webhooks_exceed_scale_set: bool,
    /// When the job that has waited longest arrived, even if it is marked unrunnable.
    pub oldest: Option<Monotonic>,
    /// Jobs that GitHub has counted as running for a while, and that none of our live runners has.
    pub running_without_runner: usize,
    /// The reverse: how many of our busy runners GitHub's count of running jobs has long left out.
    pub runners_without_job: usize,
    /// How many starting or idle runners have been unneeded for long enough to be retired.
    pub lasting_surplus: usize,
    /// Jobs to ask GitHub about. Each counts as being checked until [`JobIndex::checked`] is given the answer.
    pub doubtful_jobs: Vec<JobCheck>,
}

impl Demand {
    /// The number of waiting jobs to show to people.
    pub fn jobs(&self) -> usize {
        self.sources.scale_set.max(self.sources.webhook + self.sources.webhook_unrunnable)
    }

    /// Whether neither source knows of any job that may be waiting.
    pub fn is_empty(&self) -> bool {
        self.sources == SourceCounts::default() && !self.webhooks_exceed_scale_set
    }
}

#[derive(Debug, Default)]
pub struct DemandEstimator {
    pub scale_set: ScaleSetJobs,
    /// Assignments that have not been used to route webhook jobs yet.
    pub new_assignments: Vec<Assignment>,
    /// Jobs that a runner took and whose webhook has become overdue since the last estimate.
    pub missed_webhooks: Vec<JobRef>,
    /// When the last runner started whose idling made jobs unrunnable.
    last_idle_runner: Option<Monotonic>,
    /// Since when GitHub's count has left out a job that is known to wait, and whether that has been reported.
    undercount: Option<(Monotonic, bool)>,
    running_without_runner: WindowedMin,
    runners_without_job: WindowedMin,
    surplus: WindowedMin,
}

impl DemandEstimator {
    /// Also updates the pool's queue: it moves jobs between pools, drops stale ones, and marks unrunnable ones.
    pub fn estimate(
        &mut self,
        jobs: &mut JobIndex,
        pool: &PoolId,
        settings: &Settings,
        runners: &RunnerObservations,
        repairs: &mut Vec<Repair>,
        now: Monotonic,
    ) -> Demand {
        jobs.update_pool(pool, &settings.selector, runners.room, now);
        self.new_assignments.drain(..).for_each(|assignment| jobs.assigned(pool, assignment, now));
        let Some(queue) = jobs.queues.get_mut(pool) else { return Demand::default() };
        for (key, _) in queue.jobs.extract_if(.., |_, job| job.is_stale(now)) {
            repairs
                .push(RepairKind::StaleJob.because("it cannot be waiting any more; no delivery said so").of_job(key.0));
            jobs.pool_of.remove(&key);
        }
        let takes_new_jobs = settings.mode == Mode::Serving;
        self.missed_webhooks.drain(..).for_each(|job| queue.mark_may_have_started(&job));
        if let Some(started) = runners.idle_runner_started {
            self.last_idle_runner = self.last_idle_runner.max(Some(started));
            self.scale_set.mark_unrunnable(started, now, repairs);
            if takes_new_jobs {
                mark_unrunnable(queue, pool, started, now, repairs);
            }
        }

        queue.load = queue.jobs().filter(|job| job.is_demand(now)).count();
        let by_scale_set = self.scale_set.arrivals(runners.unreported_by_scale_set, runners.running, now);
        let mut by_webhook = webhook_arrivals(queue, &runners.unreported_by_webhook, now);
        let unrunnable = || queue.jobs().filter(|job| job.known.unrunnable).map(|job| job.since);
        let sources = SourceCounts {
            webhook: by_webhook.len(),
            scale_set: by_scale_set.len() + runners.waiting_in_replaced,
            webhook_unrunnable: unrunnable().count(),
            scale_set_overcount: self.scale_set.overcount(),
        };
        let not_counted = queue.jobs().filter(|job| job.may_be_waiting()).count() - queue.load;
        let oldest_assignment = self.scale_set.oldest_assignment().filter(|_| !by_scale_set.is_empty());
        let firsts = [by_webhook.first().copied(), by_scale_set.first().copied(), oldest_assignment];
        let oldest = unrunnable().chain(firsts.into_iter().flatten()).min();
        repairs.extend(self.find_undercount(queue, sources, runners.advertised, settings, now));

        by_webhook.drain(..runners.waiting_in_replaced.min(by_webhook.len()));
        if !takes_new_jobs {
            by_webhook.clear();
        } else if settings.multi_cluster {
            // Every cluster gets the same webhooks, so each tries only one runner, and only if GitHub assigns nothing.
            by_webhook.retain(|since| elapsed(*since, now) >= UNASSIGNED_JOB_DELAY);
            by_webhook.truncate(1);
        }
        let mut waiting = if by_webhook.len() > by_scale_set.len() { by_webhook } else { by_scale_set };

        // A runner that is launched for other jobs retries the unrunnable ones too, so a canary is needed only if none is.
        let needs_canary =
            takes_new_jobs && waiting.is_empty() && sources.webhook_unrunnable + sources.scale_set_overcount > 0;
        let canary =
            self.last_idle_runner.map(|last| later(last, CANARY_INTERVAL)).filter(|due| needs_canary && now >= *due);
        waiting.extend(canary);

        // Compare only with runners whose jobs GitHub has had time to count. Otherwise every job start would briefly
        // cancel the mismatch and reset its timer.
        self.running_without_runner.set(self.scale_set.count().running.saturating_sub(runners.expected_in_count), now);
        self.runners_without_job.set(runners.expected_in_count.saturating_sub(self.scale_set.running_at_most()), now);
        let warm = settings.warm_runners(waiting.len(), runners.forecast);
        self.surplus.set(runners.available.saturating_sub(waiting.len() + warm), now);
        let surplus_timeout = if settings.mode == Mode::Drained { DRAIN_GRACE } else { settings.idle_timeout };
        let webhooks_exceed_scale_set = sources.webhook + not_counted > sources.scale_set;
        let has_room = sources.scale_set < runners.free_slots;
        let (is_below_maximum, interval) =
            (sources.scale_set.max(sources.webhook) < runners.room, settings.repair_interval);
        Demand {
            waiting,
            is_canary: canary.is_some(),
            sources,
            webhooks_exceed_scale_set,
            doubtful_jobs: queue.take_due_checks(webhooks_exceed_scale_set, has_room, is_below_maximum, interval, now),
            oldest,
            running_without_runner: self.running_without_runner.min_since(earlier(now, RUNNING_MISMATCH_MIN_AGE)),
            runners_without_job: self.runners_without_job.min_since(earlier(now, AFTER_JOB_GRACE)),
            lasting_surplus: self.surplus.min_since(earlier(now, surplus_timeout)),
        }
    }

    /// Reports, once for each occurrence, that GitHub's count leaves out a job that is known to wait.
    fn find_undercount(
        &mut self,
        queue: &PoolQueue,
        sources: SourceCounts,
        advertised: usize,
        settings: &Settings,
        now: Monotonic,
    ) -> Option<Repair> {
        let Statistics { assigned, running } = self.scale_set.count();
        // GitHub rightly leaves out the jobs beyond the capacity that we advertise, and those that went to another cluster.
        let has_unassigned =
            !settings.multi_cluster && assigned < advertised && sources.scale_set < sources.webhook.min(queue.room);
        if !self.scale_set.exceeds_count() && !has_unassigned {
            self.undercount = None;
            return None;
        }
        // Any other mismatch must last, because GitHub needs a moment to fill a capacity that has just risen.
        let is_certain = assigned == 0 && self.scale_set.announced().next().is_some();
        let is_confirmed = self.scale_set.exceeds_count()
            || queue.jobs().any(|job| job.confirmed_queued == Some(true) && job.is_demand(now));
        let (since, reported) = self.undercount.get_or_insert((now, false));
        let is_due = !*reported && is_confirmed && (is_certain || elapsed(*since, now) >= UNDERCOUNT_REPORT_DELAY);
        *reported |= is_due;
        is_due.then(|| {
            RepairKind::CountTooLow.because(format!(
                "GitHub counts {assigned} assigned jobs and {running} running, which leaves out a job that waits"
            ))
        })
    }
}

/// GitHub would have given these jobs to the idle runner if it could, so more runners would not help them.
fn mark_unrunnable(
    queue: &mut PoolQueue,
    pool: &PoolId,
    runner_started: Monotonic,
    now: Monotonic,
    repairs: &mut Vec<Repair>,
) {
    for job in queue.jobs.values_mut().filter(|job| job.is_demand(now) && job.since <= runner_started) {
        job.known.unrunnable = true;
        if !job.unrunnable_in.contains(pool) {
            job.unrunnable_in.push(pool.clone());
        }
        let detail = "a new runner has been idle for a minute and GitHub has not given it this job; marked unrunnable";
        repairs.push(RepairKind::JobRefuted.because(detail).of_job(job.job().id));
    }
}

/// When each waiting job arrived, oldest first. One job is left out for each that a runner has taken unreported.
///
/// If the taken job's run is known, only a job of that run is left out. Its own `queued` delivery may have been lost,
/// and it must not then hide an unrelated job.
fn webhook_arrivals(queue: &PoolQueue, unreported: &[Option<RunId>], now: Monotonic) -> Vec<Monotonic> {
    let mut taken = BTreeMap::<Option<RunId>, usize>::new();
    for run in unreported {
        *taken.entry(*run).or_default() += 1;
    }
    let mut use_up =
        |run: Option<RunId>| taken.get_mut(&run).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
    let waiting = queue.jobs().filter(|job| job.is_demand(now) && !use_up(Some(job.job().run)) && !use_up(None));
    let mut arrivals: Vec<_> = waiting.map(|job| job.since).collect();
    arrivals.sort_unstable();
    arrivals
}
