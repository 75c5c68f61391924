//! One pool's recent losses, the re-runs that it still owes, and its circuit breaker.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Decline, JobEnd, JobRef, JobResult, LossCause, LossReport, LostJob, PodLoss, PoolId, Repository, RerunPolicy,
        RerunState, RunnerName, elapsed, later, text::plain,
    },
    scaling::timeouts::{BREAKER_PAUSE, JOB_END_WAIT, RERUN_REFUSAL_LIMIT, RERUN_TTL},
};

/// Raise this only for a change that an older build would misread. A new field with a default does not need it.
const VERSION: u32 = 1;
const MAX_OPEN: usize = 1_000;
const MAX_CLOSED: usize = 300;
/// A ConfigMap holds 1 MiB.
const MAX_BYTES: usize = 900 << 10;
const BREAKER_WINDOW: usize = 20;
/// Counted from the job's end, which may have been at the start of a long outage.
const VERIFY_TIMEOUT: Duration = Duration::from_hours(24);

/// What a pool has found out about one runner's job.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Lost {
        runner: RunnerName,
        job: JobRef,
        loss: PodLoss,
        has_ended: bool,
    },
    /// The job of a runner that was lost, or that the pool has no record of.
    Ended {
        runner: RunnerName,
        job: JobRef,
        end: JobEnd,
    },
    /// Every job whose pod has been hit, and that may yet survive. It replaces the last such list.
    AtRisk(Vec<(RunnerName, JobRef, PodLoss)>),
    /// The job of a runner that an earlier leader launched was not lost.
    Survived(RunnerName),
}

/// What GitHub's record of a run says about one entry.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    NotLost,
    Verified(PodLoss),
    Repeated { attempt: u32 },
    Done,
    Declined(Decline),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LossLog {
    version: u32,
    /// Oldest first.
    jobs: Vec<LostJob>,
    /// The last jobs that were re-run, by their lost runner, with whether they were lost again.
    reruns: VecDeque<(RunnerName, bool)>,
    paused_until: Option<Timestamp>,
    /// Stored among `jobs`, for a later leader to verify. This one still watches them, and needs no call to GitHub.
    #[serde(skip)]
    at_risk: Vec<LostJob>,
    #[serde(skip)]
    loss_counts: BTreeMap<LossCause, u64>,
    #[serde(skip)]
    rerun_counts: BTreeMap<&'static str, u64>,
    /// Goes up with each change.
    #[serde(skip)]
    generation: u64,
}

impl LossLog {
    /// The error completes "… because".
    pub fn load(text: &str, pool: &PoolId) -> Result<Self, String> {
        let mut log: Self = serde_json::from_str(text).map_err(|error| plain(&error.to_string(), 200))?;
        if log.version != VERSION {
            return Err(format!("it has version {}, and this build knows {VERSION}", log.version));
        }
        // Anyone who can edit the ConfigMap wrote these, and they end up in URLs and choose a credential.
        let is_valid =
            |repository: &Repository| Repository::parse(&repository.to_string()).as_ref() == Some(repository);
        log.jobs.retain(|lost| {
            lost.runner.is_generated()
                && lost.runner.pool_id().as_ref() == Some(pool)
                && lost.job.repository.as_ref().is_none_or(is_valid)
        });
        Ok(log)
    }

    pub fn save(&self) -> String {
        let at_risk = self.at_risk.iter().filter(|lost| self.position(&lost.runner).is_none());
        let mut jobs = Vec::from_iter(self.jobs.iter().chain(at_risk).cloned());
        loop {
            let log = Self {
                version: VERSION,
                jobs,
                reruns: self.reruns.clone(),
                paused_until: self.paused_until,
                ..Self::default()
            };
            let text = serde_json::to_string(&log).unwrap_or_default();
            if text.len() <= MAX_BYTES || log.jobs.is_empty() {
                return text;
            }
            jobs = log.jobs;
            jobs.sort_by_key(|lost| (lost.is_open(), lost.state == RerunState::Pending));
            jobs.drain(..jobs.len().div_ceil(8));
        }
    }

    pub fn jobs(&self) -> &[LostJob] {
        &self.jobs
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn paused_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.paused_until.filter(|until| now < *until && elapsed(now, *until) <= BREAKER_PAUSE)
    }

    pub fn report(&self, now: Timestamp) -> LossReport {
        LossReport {
            jobs: self.jobs.iter().filter(|lost| lost.state != RerunState::Unverified).cloned().collect(),
            losses: self.loss_counts.clone(),
            reruns: self.rerun_counts.clone(),
            paused_until: self.paused_until(now),
            ..LossReport::default()
        }
    }

    pub fn apply(&mut self, finding: Finding, now: Timestamp) {
        match finding {
            Finding::Lost { runner, job, loss, has_ended } => match self.position(&runner) {
                Some(index) if self.jobs[index].state == RerunState::Unverified => {
                    // Without a job, it was found from a listing, which says less than the stored entry does.
                    let loss = if job.run.is_some() { loss } else { self.jobs[index].loss.clone() };
                    self.change(&runner, |lost| lost.has_ended |= has_ended);
                    self.settle(&runner, Verdict::Verified(with_short_detail(loss)), now);
                }
                Some(_) => {}
                None => self.add(runner, job, loss, (RerunState::Pending, has_ended), now),
            },
            Finding::Survived(runner) => {
                if self.position(&runner).is_some_and(|index| self.jobs[index].state == RerunState::Unverified) {
                    self.settle(&runner, Verdict::NotLost, now);
                }
            }
            Finding::AtRisk(jobs) => {
                let unverified = |(runner, job, loss)| entry(runner, job, loss, (RerunState::Unverified, false));
                self.at_risk = jobs.into_iter().take(MAX_OPEN).map(unverified).collect();
                self.generation += 1;
            }
            Finding::Ended { runner, job, end } => match self.position(&runner) {
                Some(index) if self.jobs[index].loss.spared(end) => self.settle(&runner, Verdict::NotLost, now),
                Some(index) => {
                    let is_first_name = self.jobs[index].job.run.is_none();
                    if is_first_name || job.id.is_some() {
                        self.change(&runner, |lost| lost.job = shortened(job));
                    }
                    self.change(&runner, |lost| lost.has_ended = true);
                    if is_first_name {
                        self.note_lost_again(index, now);
                    }
                }
                None if end.result == JobResult::Failed && job.run.is_some() && job.repository.is_some() => {
                    let loss = PodLoss::sudden(LossCause::Deleted, "", end.at.unwrap_or(now));
                    self.add(runner, job, loss, (RerunState::Unverified, true), now);
                }
                None => {}
            },
        }
    }

    /// Declines what needs no word from GitHub, and forgets the oldest entries. `policy` is `None` without `rerun`.
    pub fn tick(&mut self, policy: Option<&RerunPolicy>, now: Timestamp) {
        let decline = |lost: &LostJob| match (policy, &lost.job.repository) {
            _ if elapsed(lost.loss.at, now) >= RERUN_TTL => Some(Decline::TooOld),
            _ if lost.state == RerunState::Unverified => {
                (elapsed(lost.loss.at, now) >= VERIFY_TIMEOUT).then_some(Decline::Refused)
            }
            (None, _) => Some(Decline::Off),
            (Some(policy), _) if !policy.causes.contains(&lost.loss.cause) => Some(Decline::CauseNotListed),
            (Some(policy), Some(repository)) if lost.job.run.is_some() => {
                (!policy.names(repository, None)).then_some(Decline::WorkflowNotNamed)
            }
            _ => (elapsed(lost.loss.at, now) >= JOB_END_WAIT).then_some(Decline::Refused),
        };
        let open = self.jobs.iter().filter(|lost| lost.is_open());
        for (runner, why) in Vec::from_iter(open.filter_map(|lost| Some((lost.runner.clone(), decline(lost)?)))) {
            self.settle(&runner, Verdict::Declined(why), now);
        }
        let mut surplus = self.jobs.iter().filter(|lost| !lost.is_open()).count().saturating_sub(MAX_CLOSED);
        let before = self.jobs.len();
        self.jobs.retain(|lost| {
            // A runner that GitHub still lists would be found and counted again.
            let is_past = lost.is_announced && (lost.has_ended || elapsed(lost.loss.at, now) >= JOB_END_WAIT);
            let goes = !lost.is_open() && surplus > 0 && (is_past || surplus > MAX_OPEN);
            surplus -= usize::from(goes);
            !goes
        });
        self.generation += u64::from(self.jobs.len() != before);
    }

    /// For a pool whose credential may not re-run anything.
    pub fn decline_unpermitted(&mut self, now: Timestamp) {
        let overdue = self
            .jobs
            .iter()
            .filter(|lost| lost.state == RerunState::Pending && elapsed(lost.loss.at, now) >= RERUN_REFUSAL_LIMIT);
        for runner in Vec::from_iter(overdue.map(|lost| lost.runner.clone())) {
            self.settle(&runner, Verdict::Declined(Decline::NotPermitted), now);
        }
    }

    pub fn settle(&mut self, runner: &RunnerName, verdict: Verdict, now: Timestamp) {
        let Some(index) = self.position(runner) else { return };
        let lost = &mut self.jobs[index];
        match (verdict, lost.state) {
            (Verdict::NotLost, _) | (Verdict::Declined(_), RerunState::Unverified) => drop(self.jobs.remove(index)),
            (Verdict::Verified(loss), RerunState::Unverified) => {
                (lost.loss, lost.state) = (loss, RerunState::Pending);
                self.count(index, now);
            }
            (Verdict::Repeated { attempt }, RerunState::Pending) if lost.rerun_as.is_none() => {
                lost.rerun_as = Some((attempt, now));
                *self.rerun_counts.entry("started").or_default() += 1;
                self.reruns.push_back((runner.clone(), false));
                self.reruns.drain(..self.reruns.len().saturating_sub(BREAKER_WINDOW));
            }
            (Verdict::Done, RerunState::Pending) => lost.state = RerunState::Done,
            (Verdict::Declined(why), RerunState::Pending) => {
                lost.state = RerunState::Declined(why);
                if why != Decline::Off && lost.rerun_as.is_none() {
                    *self.rerun_counts.entry(why.into()).or_default() += 1;
                }
            }
            _ => return,
        }
        self.generation += 1;
    }

    pub fn change(&mut self, runner: &RunnerName, change: impl FnOnce(&mut LostJob)) {
        let Some(lost) = self.jobs.iter_mut().find(|lost| lost.runner == *runner) else { return };
        let before = lost.clone();
        change(lost);
        self.generation += u64::from(*lost != before);
    }

    fn add(
        &mut self,
        runner: RunnerName,
        job: JobRef,
        loss: PodLoss,
        (state, has_ended): (RerunState, bool),
        now: Timestamp,
    ) {
        let is_full = self.jobs.iter().filter(|lost| lost.is_open()).count() >= MAX_OPEN;
        self.jobs.push(entry(runner.clone(), job, loss, (state, has_ended)));
        self.generation += 1;
        if state == RerunState::Pending {
            self.count(self.jobs.len() - 1, now);
        }
        if is_full {
            self.settle(&runner, Verdict::Declined(Decline::TooManyPending), now);
        }
    }

    fn count(&mut self, index: usize, now: Timestamp) {
        *self.loss_counts.entry(self.jobs[index].loss.cause).or_default() += 1;
        self.note_lost_again(index, now);
    }

    /// If this entry is the re-run of an earlier one, that counts towards the circuit breaker.
    fn note_lost_again(&mut self, index: usize, now: Timestamp) {
        let (earlier, [lost, ..]) = self.jobs.split_at(index) else { return };
        let is_same = |other: &&LostJob| (other.job.run, &other.job.name) == (lost.job.run, &lost.job.name);
        let Some(last) = earlier.iter().rfind(is_same).filter(|_| lost.job.run.is_some()) else { return };
        let Some((_, lost_again)) = self.reruns.iter_mut().find(|(runner, _)| *runner == last.runner) else { return };
        *lost_again = true;
        let count = self.reruns.iter().filter(|(_, lost_again)| *lost_again).count();
        if count * 2 > BREAKER_WINDOW && self.paused_until(now).is_none() {
            self.paused_until = Some(later(now, BREAKER_PAUSE));
        }
        self.generation += 1;
    }

    fn position(&self, runner: &RunnerName) -> Option<usize> {
        self.jobs.iter().rposition(|lost| lost.runner == *runner)
    }
}

fn entry(runner: RunnerName, job: JobRef, loss: PodLoss, (state, has_ended): (RerunState, bool)) -> LostJob {
    let (job, loss) = (shortened(job), with_short_detail(loss));
    LostJob { runner, job, loss, state, has_ended, is_announced: false, asked_for: None, rerun_as: None }
}

fn with_short_detail(loss: PodLoss) -> PodLoss {
    PodLoss { detail: plain(&loss.detail, 200).into(), ..loss }
}

fn shortened(job: JobRef) -> JobRef {
    JobRef { name: job.name.map(|name| plain(&name, 120).into()), workflow: None, ..job }
}
