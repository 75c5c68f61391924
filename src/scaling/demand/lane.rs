//! One pool's part of the webhook view.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::tracked::{Doubt, JobCheck, JobKey, Tracked};
use crate::model::{
    CredentialName, Job, JobId, JobRef, JobState, Labels, PoolKey, Repair, Repository, RunnerId, RunnerName, Scope,
    Signers,
};

/// News is collected on every pass, so only a flood reaches this. The other view names the same runners.
const NEWS_LIMIT: usize = 10_000;
const CHECKS_AT_ONCE: usize = 8;

/// Which jobs a pool takes, and whether it can take one more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub pool: PoolKey,
    pub credential: CredentialName,
    pub scope: Scope,
    pub labels: Labels,
    /// Slots without a job. Zero while the pool is drained or blocked.
    pub room: usize,
}

impl Offer {
    pub(super) fn matches(&self, job: &Job, signers: &Signers) -> bool {
        self.labels.satisfy(&job.labels) && self.scope.includes(job) && signers.contains(&self.credential)
    }
}

/// The webhook view named one of the pool's runners.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub runner: RunnerName,
    pub id: Option<RunnerId>,
    pub job: JobRef,
}

/// What has happened in a lane since its pool last looked.
#[derive(Debug, Default)]
pub struct News {
    pub sightings: Vec<Sighting>,
    pub repairs: Vec<Repair>,
    /// Jobs that stopped waiting without using one of the pool's runners, less jobs that arrived.
    pub withdrawn: isize,
}

#[derive(Debug)]
pub struct Lane {
    pub(super) offer: Offer,
    /// Queued and gated jobs. Ids rise with time, so the oldest come first.
    pub(super) jobs: BTreeMap<JobKey, Box<Tracked>>,
    /// How many of them are demand. Recounted on every pass, and kept up between passes.
    pub(super) load: usize,
    pub(super) news: News,
}

impl Lane {
    pub(super) fn new(offer: Offer) -> Self {
        Self { offer, jobs: BTreeMap::new(), load: 0, news: News::default() }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Tracked> {
        self.jobs.values().map(AsRef::as_ref)
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    /// What a successor needs in order to ask GitHub about the jobs that may still wait.
    pub fn to_remember(&self) -> impl Iterator<Item = (&Repository, JobId)> {
        self.jobs().filter(|job| job.may_wait()).map(|job| (&job.job.repository, job.job.id))
    }

    /// A runner took this job and no webhook said so. The name only picks what to ask GitHub about.
    pub fn suspect(&mut self, taken: &JobRef) {
        let in_run = |job: &Tracked| !job.suspect && taken.run == Some(job.job.run);
        let named = |job: &Tracked| in_run(job) && taken.name.as_ref() == Some(&job.job.name);
        let any_named = self.jobs().any(named);
        let candidates = self.jobs.values_mut().filter(|job| match taken.run {
            Some(_) if any_named => named(job),
            Some(_) => in_run(job),
            None => !job.suspect && job.state == JobState::Queued,
        });
        // With nothing to go by, the oldest job is the likeliest.
        for job in candidates.take(if taken.run.is_some() { usize::MAX } else { 1 }) {
            (job.suspect, job.checked, job.confirmed) = (true, None, None);
        }
    }

    /// Picks the jobs to ask GitHub about, and notes that they are being asked about.
    ///
    /// A full pool asks only about conflicts and suspects: its backlog is expected to exceed the count.
    pub fn start_checks(
        &mut self,
        exceeds_count: bool,
        has_room: bool,
        every: Duration,
        now: Timestamp,
    ) -> Vec<JobCheck> {
        let urgent = |job: &Tracked| match job.doubt {
            Some(Doubt::Conflict) => true,
            Some(Doubt::Restored) => has_room,
            None => job.suspect && job.checked.is_none(),
        };
        let routine = |job: &Tracked| {
            let unexplained = job.state == JobState::Gated || job.set_aside || (exceeds_count && has_room);
            unexplained && job.check_is_due(every, now)
        };
        let free = CHECKS_AT_ONCE.saturating_sub(self.jobs().filter(|job| job.asking).count());
        let mut due: Vec<_> =
            self.jobs.iter_mut().filter(|(_, job)| !job.asking && (urgent(job) || routine(job))).collect();
        due.sort_by_key(|(_, job)| (!urgent(job), job.checked));
        due.into_iter()
            .take(free)
            .map(|((id, signers), job)| {
                (job.asking, job.checked, job.checks) = (true, Some(now), job.checks.saturating_add(1));
                JobCheck {
                    repository: job.job.repository.clone(),
                    id: *id,
                    signers: signers.clone(),
                    version: job.version,
                }
            })
            .collect()
    }

    pub(super) fn has_room(&self) -> bool {
        self.load < self.offer.room
    }

    pub(super) fn report(&mut self, repair: Repair) {
        if self.news.repairs.len() < NEWS_LIMIT {
            self.news.repairs.push(repair);
        }
    }

    pub(super) fn sight(&mut self, sighting: Sighting) {
        if self.news.sightings.len() < NEWS_LIMIT {
            self.news.sightings.push(sighting);
        }
    }

    /// A job that was set aside has started here, so the others deserve another try.
    pub(super) fn restore_set_aside(&mut self, now: Timestamp) {
        for job in self.jobs.values_mut().filter(|job| job.set_aside) {
            (job.set_aside, job.since) = (false, now);
            job.refuted_by.clear();
        }
    }
}
