//! The webhook view: every job that a delivery has mentioned, and the one pool that counts it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use jiff::Timestamp;

use super::{
    archive::{self, Archive},
    lane::{Lane, Offer, Sighting},
    tracked::{Doubt, JobCheck, JobKey, NoAnswer, Tracked},
};
use crate::model::{
    Assignment, Delivery, Job, JobEvent, JobFilter, JobId, JobState, KnownJob, PoolId, RepairKind, Repository, Signers,
    elapsed,
};

/// Waiting jobs in all pools together. Beyond it deliveries are refused, so that none is lost unseen.
const OPEN_LIMIT: usize = 50_000;
const CLAIM_LIMIT: usize = 1_000;
/// How long an assignment waits for its job's webhook.
const CLAIM_LIFE: Duration = Duration::from_mins(2);

#[derive(Debug, PartialEq, Eq)]
pub struct BoardFull;

#[derive(Debug, Default)]
pub struct Board {
    lanes: BTreeMap<PoolId, Lane>,
    /// The lane of each job that is in one.
    places: BTreeMap<JobKey, PoolId>,
    archive: Archive,
    /// Assignments that came before their job's webhook, where pools overlap.
    claims: VecDeque<(Timestamp, PoolId, Assignment)>,
    stirred: BTreeSet<PoolId>,
}

/// A job on its way from one place on the board to the next.
struct Lifted {
    key: JobKey,
    job: Box<Tracked>,
    from: Option<PoolId>,
    was_demand: bool,
}

impl Board {
    pub fn lane(&self, record: &PoolId) -> Option<&Lane> {
        self.lanes.get(record)
    }

    pub fn lane_mut(&mut self, record: &PoolId) -> Option<&mut Lane> {
        self.lanes.get_mut(record)
    }

    /// Reads jobs for people. It changes nothing.
    pub fn known(&self, filter: JobFilter) -> Vec<KnownJob> {
        super::known::select(&self.lanes, &self.archive, filter)
    }

    /// The pools that have something new to look at.
    pub fn take_stirred(&mut self) -> BTreeSet<PoolId> {
        std::mem::take(&mut self.stirred)
    }

    pub fn deliver(&mut self, Delivery { event, signers }: Delivery, now: Timestamp) -> Result<(), BoardFull> {
        let known = self.find(event.job.id, &signers);
        let opens = matches!(event.state, JobState::Queued | JobState::Gated);
        if known.is_none() && opens && self.places.len() >= OPEN_LIMIT {
            return Err(BoardFull);
        }
        let runners_lane = self.runners_lane(&event, &signers);
        if let (None, Some(lane)) = (&known, runners_lane.as_ref().and_then(|record| self.lanes.get_mut(record))) {
            let detail = "the job started before any `queued` delivery came; the scale set reported it";
            lane.report(RepairKind::MissedWebhook.because(detail).of_job(event.job.id));
        }
        let mut lifted = known.and_then(|key| self.lift(key, now)).unwrap_or_else(|| Lifted {
            key: (event.job.id, signers),
            job: Box::new(Tracked::new(
                event.job.clone(),
                if opens { event.state.clone() } else { JobState::Queued },
                now,
            )),
            from: None,
            was_demand: false,
        });
        let job = &mut lifted.job;
        job.version = job.version.wrapping_add(1);
        if opens && job.is_open() && job.state != event.state {
            job.doubt = Some(Doubt::Conflict);
        }
        self.apply(lifted, event, runners_lane, now);
        Ok(())
    }

    /// Takes GitHub's answer to a check.
    pub fn checked(&mut self, check: &JobCheck, answer: Result<JobEvent, NoAnswer>, now: Timestamp) {
        let Some(mut lifted) = self.lift((check.id, check.signers.clone()), now) else { return };
        let job = &mut lifted.job;
        job.asking = false;
        let is_refused = answer == Err(NoAnswer::Refused);
        let answer = answer.ok().filter(|answer| answer.job.id == check.id);
        let has_moved_on =
            answer.as_ref().is_some_and(|answer| !matches!(answer.state, JobState::Queued | JobState::Gated));
        if !job.is_open() || (job.version != check.version && !has_moved_on) {
            return self.settle(lifted, false, now);
        }
        let doubt = job.doubt.take();
        let Some(event) = answer else {
            // A pod too many is better than a job left waiting.
            if doubt.is_some() {
                job.advance(JobState::Queued, now);
            }
            job.confirmed = job.confirmed.or(is_refused.then_some(false));
            return self.settle(lifted, false, now);
        };
        let repair = match (doubt, has_moved_on) {
            (Some(Doubt::Restored), _) => None,
            (_, true) => Some(RepairKind::StaleJob.because("GitHub says that it no longer waits; no delivery said so")),
            _ if doubt.is_some() || job.state != event.state => {
                let verdict = if event.state == JobState::Gated { "still awaits approval" } else { "is queued" };
                Some(
                    RepairKind::ApprovalChecked
                        .because(format!("deliveries left it unclear; GitHub says it {verdict}")),
                )
            }
            _ => None,
        };
        (job.suspect, job.confirmed) = (false, (doubt.is_none() && event.state == JobState::Queued).then_some(true));
        if let (Some(repair), Some(lane)) = (repair, lifted.from.as_ref().and_then(|from| self.lanes.get_mut(from))) {
            lane.report(repair.of_job(check.id));
        }
        let runners_lane = self.runners_lane(&event, &check.signers);
        self.apply(lifted, event, runners_lane, now);
    }

    /// Opens a pool's lane or brings it up to date, and moves jobs that now belong elsewhere.
    pub fn offer(&mut self, record: &PoolId, offer: Offer, now: Timestamp) {
        let matches_as_before = self
            .lanes
            .get(record)
            .is_some_and(|lane| (&lane.offer.labels, &lane.offer.credential) == (&offer.labels, &offer.credential));
        match self.lanes.get_mut(record) {
            Some(lane) => lane.offer = offer,
            None => drop(self.lanes.insert(record.clone(), Lane::new(offer))),
        }
        if matches_as_before {
            self.pass_on(record, now);
        } else {
            self.route_again(record, now);
        }
    }

    pub fn close(&mut self, record: &PoolId, now: Timestamp) {
        for (key, mut job) in self.lanes.remove(record).map(|lane| lane.jobs).unwrap_or_default() {
            self.places.remove(&key);
            (job.pinned, job.asking) = (false, false);
            self.settle(Lifted { key, job, from: None, was_demand: false }, false, now);
        }
    }

    /// Takes back a job from the pool's record, unless a delivery has told us more since.
    pub fn restore(&mut self, record: &PoolId, repository: Repository, id: JobId, now: Timestamp) {
        let Some(lane) = self.lanes.get(record) else { return };
        let signers: Signers = [lane.offer.credential.clone()].into();
        if self.places.len() < OPEN_LIMIT && self.find(id, &signers).is_none() {
            let job = Box::new(Tracked::restored(repository, id, now));
            self.put(
                Lifted { key: (id, signers), job, from: None, was_demand: false },
                Some(record.clone()),
                false,
                now,
            );
        }
    }

    /// GitHub gave a job to this pool's scale set, which overrides our guess among overlapping pools.
    pub fn assigned(&mut self, record: &PoolId, assignment: Assignment, now: Timestamp) {
        let Some(own) = self.lanes.get(record) else { return };
        let rivals = || self.lanes.iter().filter(|(_, lane)| lane.offer.labels.satisfy(&assignment.labels));
        if rivals().all(|(rival, _)| rival == record) {
            return;
        }
        let guess = rivals()
            .flat_map(|(place, lane)| lane.jobs.iter().map(move |(key, job)| (place, key, job)))
            .filter(|(_, key, job)| {
                !job.pinned && resembles(&assignment, &job.job) && own.offer.matches(&job.job, &key.1)
            })
            .min_by_key(|(place, _, job)| (job.job.name != assignment.name, *place != record))
            .map(|(_, key, _)| key.clone());
        if let Some(mut lifted) = guess.and_then(|key| self.lift(key, now)) {
            lifted.job.pinned = true;
            self.put(lifted, Some(record.clone()), false, now);
        } else {
            while self.claims.len() >= CLAIM_LIMIT {
                self.claims.pop_front();
            }
            self.claims.push_back((now, record.clone(), assignment));
        }
    }

    fn find(&self, id: JobId, signers: &Signers) -> Option<JobKey> {
        archive::find(&self.places, id, signers).or_else(|| self.archive.find(id, signers))
    }

    /// The lane of the pool whose runner the event names, if these signers may speak to that pool.
    fn runners_lane(&self, event: &JobEvent, signers: &Signers) -> Option<PoolId> {
        let record = event.runner.as_ref()?.0.record()?;
        signers.contains(&self.lanes.get(&record)?.offer.credential).then_some(record)
    }

    fn apply(&mut self, mut lifted: Lifted, event: JobEvent, runners_lane: Option<PoolId>, now: Timestamp) {
        let job = &mut lifted.job;
        job.advance(event.state, now);
        // Some deliveries carry no labels, and the REST API names no enterprise.
        if event.job.labels.iter().len() > 0 {
            job.job = Job { enterprise: event.job.enterprise.or(job.job.enterprise.take()), ..event.job };
        }
        let ran_here = runners_lane.is_some() && runners_lane == lifted.from;
        if let Some((runner, id)) = event.runner {
            job.runner = Some(runner.clone());
            job.pool = None;
            if let Some((record, lane)) =
                runners_lane.and_then(|record| Some(record.clone()).zip(self.lanes.get_mut(&record)))
            {
                job.pool = Some(lane.offer.pool.clone());
                lane.sight(Sighting { runner, id, job: (&job.job).into() });
                if ran_here && job.set_aside {
                    lane.restore_set_aside(now);
                }
                self.stirred.insert(record);
            }
        }
        self.settle(lifted, ran_here, now);
    }

    fn lift(&mut self, key: JobKey, now: Timestamp) -> Option<Lifted> {
        let Some(from) = self.places.remove(&key) else {
            let job = self.archive.remove(&key)?;
            return Some(Lifted { key, job, from: None, was_demand: false });
        };
        let lane = self.lanes.get_mut(&from)?;
        let job = lane.jobs.remove(&key)?;
        let was_demand = job.is_demand(now);
        lane.load = lane.load.saturating_sub(was_demand.into());
        Some(Lifted { key, job, from: Some(from), was_demand })
    }

    /// Puts a job back where it was, or finds it a place.
    fn settle(&mut self, mut lifted: Lifted, ran_here: bool, now: Timestamp) {
        let place = match (lifted.job.is_open(), &lifted.from) {
            (false, _) => None,
            (true, Some(from)) => Some(from.clone()),
            (true, None) => self.route(&mut lifted, now),
        };
        self.put(lifted, place, ran_here, now);
    }

    fn put(
        &mut self,
        Lifted { key, mut job, from, was_demand }: Lifted,
        to: Option<PoolId>,
        ran_here: bool,
        now: Timestamp,
    ) {
        if let Some((record, lane)) = from.as_ref().and_then(|from| Some(from).zip(self.lanes.get_mut(from))) {
            lane.news.withdrawn += isize::from(was_demand && !ran_here);
            self.stirred.insert(record.clone());
        }
        let Some((record, lane)) = to.and_then(|to| Some(to.clone()).zip(self.lanes.get_mut(&to))) else {
            if job.is_open() {
                job.pool = None;
            }
            return self.archive.insert(key, job);
        };
        if from.as_ref() != Some(&record) {
            (job.since, job.set_aside, job.asking) = (now, false, false);
            job.pool = Some(lane.offer.pool.clone());
        }
        let is_demand = job.is_demand(now);
        lane.load += usize::from(is_demand);
        lane.news.withdrawn -= isize::from(is_demand);
        lane.jobs.insert(key.clone(), job);
        self.places.insert(key, record.clone());
        self.stirred.insert(record);
    }

    /// The pool that GitHub chose, or else the narrowest one with room.
    fn route(&mut self, Lifted { key, job, .. }: &mut Lifted, now: Timestamp) -> Option<PoolId> {
        let matching: Vec<_> = self.lanes.iter().filter(|(_, lane)| lane.offer.matches(&job.job, &key.1)).collect();
        job.contested = matching.len() > 1;
        if job.contested {
            self.claims.retain(|(at, ..)| elapsed(*at, now) < CLAIM_LIFE);
            let claim = self.claims.iter().position(|(_, claimant, assignment)| {
                resembles(assignment, &job.job) && matching.iter().any(|(record, _)| *record == claimant)
            });
            if let Some((_, claimant, _)) = claim.and_then(|index| self.claims.remove(index)) {
                job.pinned = true;
                return Some(claimant);
            }
        }
        let best = matching.into_iter().min_by_key(|(record, lane)| {
            (job.refuted_by.contains(record), !lane.has_room(), lane.offer.labels.iter().len(), &lane.offer.pool.name)
        });
        best.map(|(record, _)| record.clone())
    }

    /// Hands the jobs that this pool cannot run now to pools that can, newest first.
    fn pass_on(&mut self, record: &PoolId, now: Timestamp) {
        let Some(lane) = self.lanes.get(record) else { return };
        let mut overflow = lane.load.saturating_sub(lane.offer.room);
        // A pin comes from a record or a likeness, and a fresh runner's evidence outweighs both.
        let movable =
            |job: &Tracked| job.set_aside || (job.contested && !job.pinned && overflow > 0 && job.is_demand(now));
        let movable: Vec<_> =
            lane.jobs.iter().rev().filter(|(_, job)| movable(job)).map(|(key, _)| key.clone()).collect();
        if movable.is_empty() {
            return;
        }
        let others: Vec<_> =
            self.lanes.iter().filter(|(_, lane)| lane.has_room()).map(|(other, _)| other.clone()).collect();
        for key in movable {
            let Some(job) = self.lanes.get(record).and_then(|lane| lane.jobs.get(&key)) else { continue };
            let target = others
                .iter()
                .filter(|other| *other != record && !job.refuted_by.contains(other))
                .filter_map(|other| Some(other).zip(self.lanes.get(other)))
                .filter(|(_, lane)| lane.has_room() && lane.offer.matches(&job.job, &key.1))
                .min_by_key(|(_, lane)| (lane.offer.labels.iter().len(), &lane.offer.pool.name))
                .map(|(other, _)| other.clone());
            if target.is_some()
                && (job.set_aside || overflow > 0)
                && let Some(lifted) = self.lift(key, now)
            {
                overflow = overflow.saturating_sub(lifted.was_demand.into());
                self.put(lifted, target, false, now);
            }
        }
    }

    /// A pool has appeared or changed its labels: it may gain jobs that had no pool, and lose its own.
    fn route_again(&mut self, record: &PoolId, now: Timestamp) {
        let Some(Lane { offer, jobs, .. }) = self.lanes.get(record) else { return };
        let offer = offer.clone();
        let lost = jobs.iter().filter(|(key, job)| !job.pinned && !offer.matches(&job.job, &key.1)).map(|(key, _)| key);
        let gained = self.archive.iter().filter(|(key, job)| job.is_open() && offer.matches(&job.job, &key.1));
        let moving: Vec<JobKey> = lost.chain(gained.map(|(key, _)| key)).cloned().collect();
        for (_, lane) in self.lanes.iter_mut().filter(|(other, _)| *other != record) {
            for (key, job) in &mut lane.jobs {
                job.contested |= offer.matches(&job.job, &key.1);
            }
        }
        for key in moving {
            if let Some(mut lifted) = self.lift(key, now) {
                let place = self.route(&mut lifted, now);
                self.put(lifted, place, false, now);
            }
        }
    }

    /// Drops the jobs that GitHub has ended by now, or that ran unreported and cannot be asked about.
    pub fn expire(&mut self, record: &PoolId, now: Timestamp) {
        let Some(lane) = self.lanes.get_mut(record) else { return };
        let over =
            |job: &Tracked| job.has_expired(now) || (job.set_aside && job.suspect && job.confirmed == Some(false));
        for (key, _) in lane.jobs.extract_if(.., |_, job| over(job)).collect::<Vec<_>>() {
            lane.report(
                RepairKind::StaleJob.because("it cannot be waiting any more; no delivery said so").of_job(key.0),
            );
            self.places.remove(&key);
        }
    }
}

/// Good enough to choose a pool, where a mistake costs a pod. Never used to retire a job.
fn resembles(assignment: &Assignment, job: &Job) -> bool {
    assignment.run == Some(job.run) && assignment.labels == job.labels
}
