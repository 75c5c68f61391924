//! What `status` and `why` print with `-o json`. Fields may be added, and none is renamed.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::history::{self, FinishedJob};
use crate::model::{
    Calendar, ContainerOutput, Counts, Decline, Diagnostic, FailedStart, ForecastStatus, HeldBack, JobId, Labels,
    LossCause, Reason, RevisionStatus, RiskFinding, RolloutStatus, RunId, RunnerName, SourceCounts,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub time: Timestamp,
    pub pools: Vec<PoolStatus>,
    #[serde(default)]
    pub limits: Vec<LimitReport>,
    #[serde(default)]
    pub history: history::Health,
    #[serde(default)]
    pub health: Health,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    /// That of the worst problem.
    pub level: Level,
    pub headline: String,
    /// The worst comes first. One at the level `good` has just ended.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Good,
    Warning,
    /// A pool cannot start runners.
    Critical,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub level: Level,
    /// The pools that have it. The message is about the first.
    pub pools: Vec<String>,
    #[serde(flatten)]
    pub verdict: Diagnostic,
}

/// One resource of a quota that some pool counts towards. Amounts are in the resource's unit: cores, bytes or a count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LimitReport {
    pub kind: LimitKind,
    /// `NAMESPACE/NAME` of the ResourceQuota, or of the pool that an admission rule limits, or `--quota`.
    pub name: String,
    pub resource: Arc<str>,
    pub hard: f64,
    pub used: f64,
    pub used_by_others: f64,
    /// The largest user comes first.
    pub pools: Vec<LimitUser>,
    /// The pools that wait for it, in the order in which they will get room.
    pub line: Vec<String>,
    /// The controller cannot read it, and has these figures from the API server's last refusal.
    pub is_from_refusal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum LimitKind {
    ResourceQuota,
    Installation,
    #[serde(other)]
    Admission,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitUser {
    pub pool: String,
    pub used: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    /// As metrics call it: its name, or `NAMESPACE/NAME` where several namespaces are watched.
    pub pool: String,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub ready: bool,
    #[serde(default)]
    pub level: Level,
    /// The RunnerPool is gone, but its runners or its scale set remain.
    #[serde(default)]
    pub deleted: bool,
    /// Every slot has a job, running or assigned.
    #[serde(default)]
    pub saturated: bool,
    /// It is saturated and no webhook reports the jobs behind it, so more may be queued than `waiting` says.
    #[serde(default)]
    pub queue_unknown: bool,
    /// Why it is not ready, or else why its oldest job waits or its queue is unknown, or else `Ready`.
    #[serde(flatten)]
    pub verdict: Diagnostic,
    /// Problems that do not stop jobs.
    #[serde(default)]
    pub warnings: Vec<Diagnostic>,
    /// The risks that apply to the pool, accepted or not.
    #[serde(default)]
    pub risks: Vec<PoolRisk>,
    /// The last runner whose container failed before it came online, if that was within an hour.
    #[serde(default)]
    pub failed_start: Option<FailedStartReport>,
    /// The reason and the message of the condition `UpToDate`.
    #[serde(default)]
    pub rollout: Option<RolloutStatus>,
    /// The revisions that get new runners or still have some, in the order of their roles.
    #[serde(default)]
    pub revisions: Vec<RevisionReport>,
    /// What `prewarm` expects, and how well it does.
    #[serde(default)]
    pub prewarm: Option<ForecastStatus>,
    #[serde(default)]
    pub losses: LossSummary,
    #[serde(flatten)]
    pub counts: Counts,
    /// Launches that the pool wants and cannot make now.
    #[serde(default)]
    pub held_back: Option<HeldBack>,
    pub oldest_wait_seconds: Option<u64>,
    pub min_runners: Option<usize>,
    pub max_runners: Option<usize>,
    #[serde(default)]
    pub priority: Option<i32>,
    pub labels: Labels,
    pub views: SourceCounts,
    pub expects_webhooks: bool,
    pub last_poll: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolRisk {
    /// The word for `acceptRisks`. It is a string, because a newer controller may know more risks.
    pub name: String,
    pub accepted: bool,
    pub message: String,
    pub fix: String,
}

impl From<RiskFinding> for PoolRisk {
    fn from(RiskFinding { risk, accepted, message, fix }: RiskFinding) -> Self {
        Self { name: risk.to_string(), accepted, message, fix }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevisionReport {
    pub role: RevisionRole,
    #[serde(flatten)]
    pub status: RevisionStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RevisionRole {
    /// It is being tried, or is held at a share.
    New,
    /// It gets all other launches.
    Current,
    /// It gets no launches, and still has runners.
    #[serde(other)]
    Old,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedStartReport {
    pub runner: RunnerName,
    /// The value of its pod's annotation `startline.dev/revision`.
    pub revision: Arc<str>,
    pub container: Arc<str>,
    pub time: Timestamp,
    /// What happened to it.
    pub message: String,
    /// The last lines that the container printed, oldest first.
    pub lines: Vec<String>,
    /// Why the output was not read, or may not be shown.
    pub unavailable: Option<String>,
}

impl FailedStartReport {
    pub(super) fn new(failed: &FailedStart, calendar: Calendar) -> Self {
        let FailedStart { runner, revision, container, at, message, output } = failed.clone();
        let (lines, unavailable) = match output {
            ContainerOutput::Lines { lines, .. } => (lines, None),
            ContainerOutput::Empty => (Vec::new(), None),
            ContainerOutput::Unavailable(why) => (Vec::new(), Some(why)),
        };
        Self { runner, revision, container, time: calendar.timestamp(at), message, lines, unavailable }
    }
}

/// For a job whose labels more than one pool has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeveralPools {
    pub message: String,
    pub fix: String,
    pub pools: Vec<MatchingPool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MatchingPool {
    pub pool: String,
    /// With this label added to its `runs-on`, the job would match only this pool. `None` if there is no such label.
    pub label: Option<String>,
}

/// A job, as far as the sources have described it. The scale set does not know its id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobCard {
    pub id: Option<JobId>,
    pub run: Option<RunId>,
    pub repository: Option<String>,
    pub workflow: Option<Arc<str>>,
    pub name: Option<Arc<str>>,
    pub labels: Labels,
    pub url: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    #[serde(flatten)]
    pub verdict: Diagnostic,
    pub job: Option<JobCard>,
    pub pool: Option<String>,
    pub runner: Option<RunnerName>,
    /// Jobs that will get one of the pool's runners first, if that is known.
    pub ahead: Option<usize>,
    pub first_reported_by: Option<Source>,
    #[serde(default)]
    pub several_pools: Option<SeveralPools>,
    /// While the job waits: the last failed start in its pool, if that was within an hour.
    #[serde(default)]
    pub failed_start: Option<FailedStartReport>,
    /// As GitHub gives it, once the job has ended.
    #[serde(default)]
    pub conclusion: Option<Arc<str>>,
    /// How its runner died, if it did.
    #[serde(default)]
    pub lost: Option<LossCause>,
    /// For a lost job that its pool still remembers.
    #[serde(default)]
    pub rerun: Option<RerunReport>,
    /// What history has about it, once it has ended.
    #[serde(default)]
    pub finished: Option<FinishedJob>,
    pub timeline: Vec<TimelineEntry>,
    /// When a run was asked about: its other jobs.
    pub others: Vec<Sibling>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RerunReport {
    pub state: RerunStage,
    /// The attempt that repeated the job.
    pub attempt: Option<u32>,
    /// Why it is not re-run.
    pub reason: Option<Decline>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RerunStage {
    Waiting,
    Paused,
    Started,
    #[serde(other)]
    NotRerun,
}

/// A pool's lost jobs, of those that it still remembers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LossSummary {
    pub last_day: BTreeMap<LossCause, usize>,
    /// How many of those have been re-run.
    pub rerun: usize,
    pub waiting_for_rerun: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Webhook,
    ScaleSet,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimelineEntry {
    pub time: Timestamp,
    pub event: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sibling {
    pub job: JobCard,
    pub reason: Reason,
    #[serde(default)]
    pub conclusion: Option<Arc<str>>,
}

impl From<Diagnostic> for Explanation {
    fn from(verdict: Diagnostic) -> Self {
        let (job, pool, runner, ahead, first_reported_by) = Default::default();
        let (several_pools, failed_start, lost, finished, timeline, others) = Default::default();
        Self {
            verdict,
            job,
            pool,
            runner,
            ahead,
            first_reported_by,
            several_pools,
            failed_start,
            lost,
            conclusion: None,
            rerun: None,
            finished,
            timeline,
            others,
        }
    }
}
