//! Brings a pool up to date with the board and with the passing of time, before each plan.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    capacity,
    observed::{BOOT_PATIENCE, Observed, Rounds, Session},
    runner::{ALLOWANCE, Runner, Status, Taken},
    settings::{Mode, Settings},
};
use crate::{
    model::{RepairKind, elapsed},
    scaling::demand::{Board, Demand, Evidence, JobCheck, Lane, Offer, Rules},
};

/// How long a fresh runner must idle to refute demand.
const WITNESS_TIME: Duration = Duration::from_mins(1);
/// Audits come at intervals that divide a minute, give or take.
const AUDIT_SLACK: Duration = Duration::from_secs(5);
/// A missing webhook is asked about before its allowance lapses, so that the answer can spare a pod.
const SUSPICION: Duration = Duration::from_secs(35);
/// How far the count may trail a job's start when nothing is amiss.
const COUNT_LAG: Duration = Duration::from_secs(2);
/// A failure that nothing has put to the test for this long is no longer reported.
const FAILURE_LIFE: Duration = Duration::from_mins(5);

impl Observed {
    /// Gives the demand, and the jobs to ask GitHub about. `offer.room` is filled in here.
    pub fn reckon(
        &mut self,
        board: &mut Board,
        mut offer: Offer,
        settings: &Settings,
        now: Timestamp,
    ) -> (Demand, Vec<JobCheck>) {
        self.let_time_pass(settings, now);
        let blocked = capacity::is_blocked(self, settings, now);
        let offering = self.session == Session::Polling && !blocked;
        self.offering_since = offering.then(|| self.offering_since.unwrap_or(now));

        let is_open = settings.mode == Mode::Serving && !blocked && self.session != Session::Standby;
        let busy = self.runners.count(|runner| runner.is_busy(now));
        offer.room = if is_open { settings.max_runners.saturating_sub(busy) } else { 0 };
        board.offer(&self.record, offer, now);
        for assignment in self.assigned.drain(..) {
            board.assigned(&self.record, assignment, now);
        }
        board.expire(&self.record, now);
        let Some(lane) = board.lane_mut(&self.record) else { return Default::default() };

        self.hear(lane, settings, now);
        let evidence = self.evidence(now);
        let rules = Rules { takes_new_jobs: settings.mode == Mode::Serving, shared: settings.shared };
        let demand = self.tally.reckon((&self.record, lane), &evidence, rules, now, &mut self.repairs);

        let runners = &self.runners;
        let (available, busy) = (runners.available().count(), runners.count(|runner| runner.is_busy(now)));
        self.withdrawn = self.withdrawn.min(runners.available().filter(|runner| runner.online.is_none()).count());
        self.surplus.set(available.saturating_sub(demand.waiting.len() + settings.warm_runners()), now);
        // Set against all that are busy, each start and end would hide a ghost for a moment, and reset its age.
        let is_counted =
            |job: &Taken| !job.ended_by_scale_set && (job.heard_by_scale_set || elapsed(job.at, now) >= COUNT_LAG);
        let counted = runners.count(|runner| runner.holds_slot(now) && runner.job.as_ref().is_some_and(is_counted));
        self.ghosts.set(self.tally.count().running.saturating_sub(counted), now);

        // With no room an answer would change nothing, and a backlog is long.
        let has_room = settings.mode == Mode::Serving
            && self.scale_set.is_some()
            && busy + demand.by_scale_set < settings.max_runners;
        let checks = lane.start_checks(demand.exceeds_count, has_room, settings.repair_interval, now);
        (demand, checks)
    }

    fn let_time_pass(&mut self, settings: &Settings, now: Timestamp) {
        self.runners.forget(now);
        if settings.revision.is_some() && settings.revision != self.revision {
            // The edit may be the cure.
            (self.revision, self.version) = (settings.revision.clone(), None);
            (self.backoff, self.boot_patience, self.slow_boots) = (None, BOOT_PATIENCE, Rounds::default());
        }
        if self.probe().is_none_or(|probe| !probe.is_supply(now)) {
            self.backoff
                .take_if(|backoff| now >= backoff.retry_at && elapsed(backoff.last_failure, now) >= FAILURE_LIFE);
        }
    }

    /// Trades news with the lane: the runners that webhooks have named, and those that they should have.
    fn hear(&mut self, lane: &mut Lane, settings: &Settings, now: Timestamp) {
        let mut news = lane.take_news();
        self.repairs.append(&mut news.repairs);
        self.withdrawn = self.withdrawn.saturating_add_signed(news.withdrawn);
        for sighting in news.sightings {
            let Some(runner) = self.took_job(&sighting.runner, now) else { continue };
            runner.id = runner.id.or(sighting.id);
            let job = runner.take_job(now);
            (job.heard_by_webhook, job.note) = (true, sighting.job);
        }
        let overdue = SUSPICION.min(settings.repair_interval.saturating_add(AUDIT_SLACK));
        for (name, job) in self.runners.unsettled_mut().filter_map(|(name, runner)| Some((name, runner.job.as_mut()?)))
        {
            if settings.expects_webhooks && !job.heard_by_webhook && !job.suspected && elapsed(job.at, now) >= overdue {
                job.suspected = true;
                lane.suspect(&job.note);
                self.repairs.push(
                    RepairKind::MissedWebhook.because("no delivery reported the job that it took").of_runner(name),
                );
            }
        }
    }

    fn evidence(&self, now: Timestamp) -> Evidence {
        let is_recent = |job: &Taken| elapsed(job.at, now) < ALLOWANCE;
        let is_unheard = |job: &Taken| is_recent(job) && !job.heard_by_scale_set;
        let running = self.runners.count(|runner| {
            runner.job.as_ref().is_some_and(|job| !job.ended_by_scale_set && !is_unheard(job))
                && runner.holds_slot(now)
                && runner.listed_as(Status::Absent).is_none()
        });
        let mut evidence = Evidence { running, ..Evidence::default() };
        for (_, runner) in self.runners.unsettled() {
            let Some(job) = &runner.job else {
                evidence.idle_witness = evidence.idle_witness.max(self.witness(runner, now));
                continue;
            };
            if is_recent(job) && !job.heard_by_webhook {
                evidence.unheard_by_webhook.push(job.note.run);
            }
            evidence.unheard_by_scale_set += usize::from(is_unheard(job));
        }
        evidence
    }

    /// When this runner came up, if GitHub has since had a minute to hand it a job and lists it as idle still.
    fn witness(&self, runner: &Runner, now: Timestamp) -> Option<Timestamp> {
        let since = runner.online?.max(self.offering_since?);
        let confirmed = elapsed(since, runner.listed_as(Status::Idle)?.last) >= WITNESS_TIME - AUDIT_SLACK;
        let poll_answered = self.last_poll? > since;
        runner
            .came_up
            .filter(|_| runner.is_available() && confirmed && poll_answered && elapsed(since, now) >= WITNESS_TIME)
    }
}
