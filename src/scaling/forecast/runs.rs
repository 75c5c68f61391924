//! Tracks the jobs in flight: which of the pool's jobs followed which other job, and which followers are still to come.

use std::collections::{BTreeMap, VecDeque};

use super::{
    HOUR,
    names::Kind,
    pipelines::{Ending, Pipelines, Predecessor, Turn},
    sizes::Sizes,
    sources::{JobReport, Step},
};
use crate::model::RunId;

/// A job that is queued this soon after another of its run has ended is taken to have needed it.
const FOLLOW_TIME: f64 = 10.0;
/// The report of an end may come this much later than those of its followers.
pub const REORDER_TIME: f64 = 5.0;
/// GitHub ends a job after a day in the queue. Few run for longer than that.
const JOB_TTL: f64 = 25.0 * HOUR;
/// Jobs that have ended count too. They are kept so that a late or repeated report is recognised.
const MAX_JOBS: usize = 8192;
/// These bound the work of a forecast and of a report.
const MAX_WATCHED: usize = 1024;
const MAX_UNSETTLED: usize = 512;
/// Followers that are less likely than this change no decision.
const NEGLIGIBLE: f64 = 1e-4;

#[derive(Clone, Debug, Default)]
pub struct Runs {
    jobs: BTreeMap<u64, Tracked>,
    /// Their ids, and when each was first reported.
    oldest_first: VecDeque<(f64, u64)>,
    /// The jobs in flight that are known to have followers, by run, stage and id.
    watched: BTreeMap<(RunId, Kind, u64), Watched>,
    /// Ends that may still get followers, and arrivals that may still get a predecessor.
    ends: VecDeque<End>,
    arrivals: VecDeque<Arrival>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tracked {
    queued_at: Option<f64>,
    started_at: Option<f64>,
    has_ended: bool,
    watched_as: Option<(RunId, Kind)>,
}

#[derive(Clone, Copy, Debug)]
struct Watched {
    kind: Kind,
    since: f64,
    is_after_failure: bool,
}

#[derive(Clone, Debug)]
struct End {
    ending: Ending,
    succeeded: bool,
    watched: Option<Watched>,
}

/// One of the pool's jobs, as it was queued.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub at: f64,
    /// For how long a preceding job had announced it.
    pub notice: f64,
    /// Its run, for as long as it has no predecessor.
    alone_in: Option<RunId>,
    name: u64,
}

/// Jobs that may follow one that is in flight or has just ended.
pub struct Followers<'a> {
    pub after: &'a Predecessor,
    /// That the end comes in time, and not that anything follows it.
    pub chance: f64,
    pub sizes: &'a Sizes,
    /// Those that have been queued already.
    pub arrived: usize,
    pub due_in: f64,
}

#[derive(Default)]
pub struct Effect {
    pub is_arrival: bool,
    pub changes_forecast: bool,
}

impl Runs {
    pub fn apply(&mut self, report: &JobReport, pipelines: &Pipelines, now: f64) -> Effect {
        let known = self.jobs.get(&report.id).copied();
        let mut job = known.unwrap_or_default();
        match report.step {
            _ if job.has_ended => return Effect::default(),
            Step::Queued if known.is_none() => job.queued_at = Some(now),
            Step::Started if job.started_at.is_none() => job.started_at = Some(now),
            Step::Queued | Step::Started => return Effect::default(),
            Step::Ended { .. } | Step::Skipped => job.has_ended = true,
        }
        let is_arrival = known.is_none() && report.is_ours && !job.has_ended;
        if job.has_ended {
            self.end(report, job, now);
        } else if known.is_none() {
            let kinds = Kind::of(&report.job);
            if is_arrival {
                self.arrive(Arrival { at: now, notice: 0.0, alone_in: report.job.run, name: kinds[0].name });
            }
            let predecessor = pipelines.find(kinds).filter(|_| self.watched.len() < MAX_WATCHED);
            if let Some((run, (kind, predecessor))) = report.job.run.zip(predecessor) {
                job.watched_as = Some((run, predecessor.stage));
                self.watched
                    .insert((run, predecessor.stage, report.id), Watched { kind, since: now, is_after_failure: false });
            }
        }
        if self.jobs.insert(report.id, job).is_none() {
            self.oldest_first.push_back((now, report.id));
        }
        Effect { is_arrival, changes_forecast: job.watched_as.is_some() }
    }

    fn arrive(&mut self, mut arrival: Arrival) {
        let in_run = self.ends.iter_mut().filter(|end| end.ending.job.run == arrival.alone_in);
        // The latest end, but one that is expected to have followers goes before one that may be a coincidence.
        if let Some(end) =
            in_run.max_by_key(|end| end.watched.is_some() && end.succeeded && end.ending.turn == Turn::Last)
        {
            end.adopt(&mut arrival);
        }
        self.arrivals.push_back(arrival);
    }

    fn end(&mut self, report: &JobReport, job: Tracked, now: f64) {
        let succeeded = report.step == Step::Ended { succeeded: true };
        let watched = job.watched_as.and_then(|(run, stage)| self.watched.remove(&(run, stage, report.id)));
        if report.step == Step::Skipped || report.job.run.is_none() {
            return;
        }
        let mut ending = Ending {
            at: now,
            job: report.job.clone(),
            kinds: Kind::of(&report.job),
            waited: job.queued_at.zip(job.started_at).map(|(queued, started)| started - queued),
            ran: job.started_at.filter(|_| succeeded).map(|started| now - started),
            turn: if watched.is_some_and(|job| job.is_after_failure) { Turn::AfterFailure } else { Turn::Last },
            followers: Vec::new(),
        };
        if let Some((run, stage)) = job.watched_as {
            for (_, other) in self.watched.range_mut((run, stage, 0)..=(run, stage, u64::MAX)) {
                other.is_after_failure |= !succeeded;
                ending.turn = Turn::NotLast;
            }
        }
        let mut end = End { ending, succeeded, watched };
        let is_early_follower = |arrival: &&mut Arrival| arrival.may_follow(report.job.run, job.started_at);
        self.arrivals.iter_mut().filter(is_early_follower).for_each(|arrival| end.adopt(arrival));
        self.ends.push_back(end);
    }

    /// The oldest end, once nothing more can follow it. Also forgets the oldest jobs.
    pub fn pop_ending(&mut self, now: f64) -> Option<Ending> {
        while let Some((_, id)) =
            self.oldest_first.pop_front_if(|(at, _)| now - *at > JOB_TTL || self.jobs.len() > MAX_JOBS)
        {
            if let Some((run, stage)) = self.jobs.remove(&id).and_then(|job| job.watched_as) {
                self.watched.remove(&(run, stage, id));
            }
        }
        let is_full = self.ends.len() > MAX_UNSETTLED;
        self.ends.pop_front_if(|end| is_full || now - end.ending.at > FOLLOW_TIME).map(|end| end.ending)
    }

    /// The oldest arrival, once no predecessor can turn up for it.
    pub fn pop_arrival(&mut self, now: f64) -> Option<Arrival> {
        let is_full = self.arrivals.len() > MAX_UNSETTLED;
        self.arrivals.pop_front_if(|arrival| is_full || now - arrival.at > REORDER_TIME)
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.jobs.len() + self.watched.len() + self.ends.len() + self.arrivals.len()
    }

    /// Whether the passing of a few seconds can change the forecast.
    pub fn is_waiting(&self) -> bool {
        !self.watched.is_empty() || !self.arrivals.is_empty() || self.ends.iter().any(|end| end.watched.is_some())
    }

    /// The followers that may be queued in the next `window`.
    pub fn expected<'a>(&self, pipelines: &'a Pipelines, now: f64, window: f64) -> Vec<Followers<'a>> {
        let mut expected = Vec::new();
        let mut expect = |after: &'a Predecessor, turn, chance, arrived, due_in| {
            let sizes = pipelines.sizes(after.stage, turn).filter(|_| chance > NEGLIGIBLE);
            expected.extend(sizes.map(|sizes| Followers { after, chance, sizes, arrived, due_in }));
        };
        for end in self.ends.iter().filter(|end| end.succeeded) {
            if let Some(after) = end.watched.and_then(|job| pipelines.get(job.kind)) {
                expect(after, end.ending.turn, 1.0, end.ending.followers.len(), 0.0);
            }
        }
        let watched: Vec<_> = self.watched.iter().collect();
        for stage in watched.chunk_by(|(one, _), (other, _)| (one.0, one.1) == (other.0, other.1)) {
            let needed = stage.iter().filter_map(|((run, _, id), watched)| {
                let (job, predecessor) = (self.jobs.get(id)?, pipelines.get(watched.kind)?);
                Some((job.outlook(predecessor, now, window), predecessor, *run, job.started_at))
            });
            let mut needed: Vec<_> = needed.collect();
            needed.sort_by(|(one, ..), (other, ..)| one.due_in.total_cmp(&other.due_in));
            let all_end = needed.iter().map(|(outlook, ..)| outlook.chance).product();
            let Some((outlook, last, run, started_at)) = needed.pop() else { continue };
            let turn = if stage.iter().any(|(_, job)| job.is_after_failure) { Turn::AfterFailure } else { Turn::Last };
            let arrived = self.arrivals.iter().filter(|arrival| arrival.may_follow(Some(run), started_at)).count();
            expect(last, turn, all_end, arrived, outlook.due_in);
            for (outlook, predecessor, ..) in needed {
                expect(predecessor, Turn::NotLast, outlook.chance, 0, outlook.due_in);
            }
        }
        expected
    }
}

struct Outlook {
    /// That the job ends within the window.
    chance: f64,
    due_in: f64,
}

impl Tracked {
    fn outlook(&self, Predecessor { waits, run_times, .. }: &Predecessor, now: f64, window: f64) -> Outlook {
        if let Some(started) = self.started_at {
            return Outlook {
                chance: run_times.chance_of_end(now - started, window),
                due_in: run_times.time_left(now - started),
            };
        }
        // A short job gives too little notice once it has started, so its time in the queue is used too.
        let (waited, run_time) = (now - self.queued_at.unwrap_or(now), run_times.quantile(0.5).unwrap_or(window));
        let chance = if run_time < window { waits.chance_of_end(waited, window - run_time) } else { 0.0 };
        Outlook { chance, due_in: waits.time_left(waited) + run_time }
    }
}

impl Arrival {
    /// Jobs that were queued before another started, or just as it did, cannot have needed it.
    fn may_follow(&self, run: Option<RunId>, started_at: Option<f64>) -> bool {
        self.alone_in == run && started_at.is_some_and(|started| self.at > started + 1.0)
    }
}

impl End {
    fn adopt(&mut self, arrival: &mut Arrival) {
        if self.ending.followers.len() < super::MAX_WARM {
            self.ending.followers.push(arrival.name);
        }
        arrival.alone_in = None;
        arrival.notice = self.watched.map_or(0.0, |job| arrival.at - job.since);
    }
}
