use std::{collections::BTreeSet, fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CredentialName, Interner, JobId, RunId, RunnerId, RunnerName};

#[derive(Clone, Debug, PartialEq, Hash, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Repository {
    pub owner: Arc<str>,
    pub name: Arc<str>,
}

impl Repository {
    /// Reads `OWNER/NAME`. Both end up in URL paths, so only the characters that GitHub allows are accepted.
    pub fn parse(full_name: &str) -> Option<Self> {
        let (owner, name) = full_name.split_once('/')?;
        (is_path_segment(owner) && is_path_segment(name))
            .then(|| Self { owner: super::intern(owner), name: super::intern(name) })
    }

    pub fn is(&self, other: &Self) -> bool {
        self.owner.eq_ignore_ascii_case(&other.owner) && self.name.eq_ignore_ascii_case(&other.name)
    }
}

pub(super) fn is_path_segment(text: &str) -> bool {
    (1..=100).contains(&text.len())
        && !matches!(text, "." | "..")
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.owner, self.name)
    }
}

/// A set of runner labels, in lower case because GitHub ignores case.
#[derive(Clone, Debug, Default, PartialEq, Hash, Eq, Serialize, Deserialize)]
pub struct Labels(Arc<[Box<str>]>);

impl Labels {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(AsRef::as_ref)
    }

    pub fn contains(&self, label: &str) -> bool {
        self.0.binary_search_by(|own| own.as_ref().cmp(label)).is_ok()
    }

    /// Whether a runner with these labels can take a job. A job with no labels matches nothing.
    pub fn satisfy(&self, wanted: &Self) -> bool {
        !wanted.0.is_empty() && wanted.iter().all(|label| self.contains(label))
    }
}

impl<S: AsRef<str>> FromIterator<S> for Labels {
    fn from_iter<I: IntoIterator<Item = S>>(labels: I) -> Self {
        static SETS: Interner<[Box<str>]> = Interner::new();
        let sorted: BTreeSet<String> = labels.into_iter().map(|label| label.as_ref().trim().to_lowercase()).collect();
        Self(SETS.get(Vec::from_iter(sorted.into_iter().map(String::into_boxed_str))))
    }
}

/// A job's identity, as a webhook or the REST API gives it. Its text has been through [`super::text::plain`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub id: JobId,
    /// [`Job::UNKNOWN_RUN`] until GitHub has described a job that was restored from a checkpoint.
    pub run: RunId,
    pub repository: Repository,
    /// The enterprise's slug, where the source gave one.
    pub enterprise: Option<Arc<str>>,
    pub name: Arc<str>,
    pub workflow: Option<Arc<str>>,
    pub labels: Labels,
    pub attempt: Option<u32>,
    pub times: JobTimes,
}

/// By GitHub's clock. It gives a start time even for a job that has not started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct JobTimes {
    pub created: Option<Timestamp>,
    pub started: Option<Timestamp>,
    pub completed: Option<Timestamp>,
}

impl JobTimes {
    /// A re-run reports a copy of each job that it does not repeat, with the start time of the original.
    pub fn are_of_a_copy(self) -> bool {
        self.started.zip(self.created).is_some_and(|(started, created)| started < created)
    }
}

impl Job {
    pub const UNKNOWN_RUN: RunId = RunId(0);

    pub fn known_run(&self) -> Option<RunId> {
        Some(self.run).filter(|run| *run != Self::UNKNOWN_RUN)
    }

    /// Takes a later report's description, unless that says less.
    pub fn update(&mut self, reported: Self) {
        // A `queued` delivery can come after the one that reported the end.
        let times = if self.times.completed.is_some() { self.times } else { reported.times };
        // Some deliveries carry no labels, and the REST API never names the enterprise.
        if reported.labels.iter().len() > 0 || self.known_run().is_none() {
            *self = Self { enterprise: reported.enterprise.or(self.enterprise.take()), ..reported };
        }
        self.times = times;
    }
}

/// As much of a job's identity as is known. The scale set gives no job id, and a runner list gives nothing at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobRef {
    pub repository: Option<Repository>,
    /// The workflow's name from a webhook, or its file as `OWNER/REPO/PATH@REF` from the scale set.
    pub workflow: Option<Arc<str>>,
    pub name: Option<Arc<str>>,
    pub run: Option<RunId>,
    pub id: Option<JobId>,
}

impl JobRef {
    /// `OWNER/REPO/FILE`, if the scale set named the workflow.
    pub fn workflow_file(&self) -> Option<String> {
        let (repository, file) = self.workflow.as_ref()?.split_once("/.github/workflows/")?;
        Some(format!("{repository}/{}", file.split('@').next()?))
    }
}

impl From<&Job> for JobRef {
    fn from(job: &Job) -> Self {
        Self {
            repository: Some(job.repository.clone()),
            workflow: job.workflow.clone(),
            name: Some(job.name.clone()).filter(|name| !name.is_empty()),
            run: job.known_run(),
            id: Some(job.id),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobState {
    Queued,
    /// Held for an approval or by a concurrency group, so it needs no runner yet.
    Gated,
    Running,
    Completed {
        conclusion: Option<Arc<str>>,
    },
}

impl JobState {
    /// Whether the job has not started yet.
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Queued | Self::Gated)
    }

    /// Reports arrive out of order, and one that would move a job backwards is stale.
    pub fn may_become(&self, next: &Self) -> bool {
        self.is_pending() || (*self == Self::Running && !next.is_pending())
    }
}

/// A runner's name, and its id if the report gave one.
pub type RunnerRef = (RunnerName, Option<RunnerId>);

/// What a webhook or the REST API said about a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobEvent {
    pub job: Job,
    pub state: JobState,
    /// The runner that took it. Never set for a job that is queued or gated.
    pub runner: Option<RunnerRef>,
}

/// The credentials whose webhook secret signed a delivery, sorted.
pub type Signers = Arc<[CredentialName]>;

/// A job event whose signature has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub event: JobEvent,
    pub signers: Signers,
}
