//! A job, as a test describes it and as GitHub reports on it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use strum::IntoStaticStr;

#[derive(Clone, Debug)]
pub struct Job {
    pub(super) repository: String,
    pub(super) labels: Vec<String>,
    pub(super) group: Option<String>,
    pub(super) name: String,
    pub(super) run_id: Option<u64>,
    pub(super) attempt: u32,
    pub(super) duration: Option<Duration>,
    pub(super) conclusion: Conclusion,
    pub(super) gated: bool,
    pub(super) hosted: bool,
    pub(super) event: &'static str,
    pub(super) git_ref: String,
    pub(super) is_from_fork: bool,
    pub(super) workflow: String,
    /// Names of jobs, or of matrices.
    pub(super) needs: Vec<String>,
    pub(super) always: bool,
    pub(super) fail_fast: bool,
    /// The run's concurrency group, and its `cancel-in-progress`.
    pub(super) concurrency: Option<(String, bool)>,
}

impl Job {
    /// A job of `owner/name` that runs on `labels` and succeeds after a second, in a run of its own.
    pub fn new(repository: &str, labels: &[&str]) -> Self {
        Self {
            repository: repository.into(),
            labels: labels.iter().map(|label| (*label).into()).collect(),
            group: None,
            name: "build".into(),
            run_id: None,
            attempt: 1,
            duration: Some(Duration::from_secs(1)),
            conclusion: Conclusion::Success,
            gated: false,
            hosted: false,
            event: "push",
            git_ref: "refs/heads/main".into(),
            is_from_fork: false,
            workflow: "ci.yml".into(),
            needs: Vec::new(),
            always: false,
            fail_fast: false,
            concurrency: None,
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn in_group(self, group: &str) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    pub fn in_run(self, run_id: u64) -> Self {
        Self { run_id: Some(run_id), ..self }
    }

    pub fn lasting(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }

    /// Runs until [`GitHub::finish`](super::GitHub::finish).
    pub fn held(self) -> Self {
        Self { duration: None, ..self }
    }

    /// Waits for [`GitHub::approve`](super::GitHub::approve).
    pub fn gated(self) -> Self {
        Self { gated: true, ..self }
    }

    pub fn failing(self) -> Self {
        Self { conclusion: Conclusion::Failure, ..self }
    }

    /// Completes without ever being queued.
    pub fn skipped(self) -> Self {
        Self { conclusion: Conclusion::Skipped, ..self }
    }

    /// Runs at once, on one of GitHub's own runners.
    pub fn hosted(self) -> Self {
        Self { hosted: true, ..self }
    }

    /// Started by this event on this ref, instead of a push to `main`.
    pub fn on(self, event: &'static str, git_ref: &str) -> Self {
        Self { event, git_ref: git_ref.into(), ..self }
    }

    /// In this file of `.github/workflows`, instead of `ci.yml`.
    pub fn of_workflow(self, file: &str) -> Self {
        Self { workflow: file.into(), ..self }
    }

    /// Is created once these jobs or matrices of its run have ended, and is skipped unless they succeeded.
    pub fn needing(self, needs: &[&str]) -> Self {
        Self { needs: needs.iter().map(|name| (*name).into()).collect(), ..self }
    }

    /// Has `if: always()`, and fails if a job that it needs did not succeed.
    pub fn always(self) -> Self {
        Self { always: true, ..self }
    }

    /// Its failure cancels the other jobs of its matrix, which are those with the same name up to ` (`.
    pub fn fail_fast(self) -> Self {
        Self { fail_fast: true, ..self }
    }

    pub fn in_concurrency_group(self, group: &str, cancel_in_progress: bool) -> Self {
        Self { concurrency: Some((group.into(), cancel_in_progress)), ..self }
    }

    pub(super) fn matrix(&self) -> &str {
        self.name.split(" (").next().unwrap_or_default()
    }

    pub(super) fn needs(&self, other: &Self) -> bool {
        self.needs.iter().any(|name| name == other.matrix())
    }

    pub(super) fn branch(&self) -> &str {
        self.git_ref.strip_prefix("refs/heads/").or(self.git_ref.strip_prefix("refs/tags/")).unwrap_or("topic")
    }

    pub(super) fn workflow_ref(&self) -> String {
        format!("{}/.github/workflows/{}@{}", self.repository, self.workflow, self.git_ref)
    }

    /// Started by a pull request from a fork.
    pub fn of_fork(self) -> Self {
        Self { is_from_fork: true, ..self.on("pull_request", "refs/pull/7/merge") }
    }

    /// What its runner is told: the default variables, and the event's payload.
    pub(super) fn context(&self) -> Value {
        let Self { repository, event, git_ref, .. } = self;
        let own = json!({ "id": 1, "full_name": repository });
        let mut payload = json!({ "repository": own });
        if event.starts_with("pull_request") {
            let head = if self.is_from_fork { json!({ "id": 2, "full_name": "stranger/fork" }) } else { own.clone() };
            payload["pull_request"] = json!({ "head": { "repo": head }, "base": { "repo": own } });
        }
        let variables = json!({
            "GITHUB_REPOSITORY": repository,
            "GITHUB_EVENT_NAME": event,
            "GITHUB_REF": git_ref,
            "GITHUB_WORKFLOW_REF": self.workflow_ref(),
        });
        json!({ "variables": variables, "event": payload })
    }

    pub(super) fn owner_and_name(&self) -> (&str, &str) {
        self.repository.split_once('/').unwrap_or((&self.repository, ""))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    AwaitingApproval,
    Queued,
    /// Given to a scale set, and waiting for one of its runners.
    Assigned,
    Running,
    Finished(Conclusion),
}

/// Converts into the string that the REST API and webhooks use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Conclusion {
    Success,
    Failure,
    Cancelled,
    Skipped,
}

impl Conclusion {
    /// The `result` in a scale set's `JobCompleted` message.
    pub(super) fn message_result(self) -> &'static str {
        match self {
            Self::Success => "succeeded",
            Self::Failure => "failed",
            Self::Cancelled | Self::Skipped => "canceled",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobStatus {
    pub id: u64,
    pub run_id: u64,
    pub attempt: u32,
    pub name: String,
    /// It stands for a job that its attempt did not repeat.
    pub is_copy: bool,
    pub interruption: Option<Interruption>,
    pub repository: String,
    pub labels: Vec<String>,
    pub state: JobState,
    pub created_at: Timestamp,
    /// When it became runnable: for a gated job, at its approval.
    pub queued_at: Option<Timestamp>,
    /// The latest assignment, of `assignments` in all.
    pub assigned_at: Option<Timestamp>,
    pub assignments: u32,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// The name that its scale set had when it got the job.
    pub scale_set: Option<String>,
    pub runner: Option<String>,
    /// When a webhook first accepted a delivery that reported the job as runnable.
    pub reported_by_webhook: Option<Timestamp>,
    /// When an uncorrupted scale-set response first offered, assigned or counted the job.
    pub reported_by_scale_set: Option<Timestamp>,
}

impl JobStatus {
    /// When either source, a webhook or the scale set, first reported the job.
    pub fn reported_at(&self) -> Option<Timestamp> {
        self.reported_by_webhook.into_iter().chain(self.reported_by_scale_set).min()
    }
}

/// How a job's runner went away in the middle of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Vanished,
    /// It got SIGTERM, and had time to tell GitHub.
    Signalled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunStatus {
    pub attempt: u32,
    /// Of the latest attempt, once that has ended.
    pub conclusion: Option<Conclusion>,
    /// Of all attempts, oldest first.
    pub jobs: Vec<JobStatus>,
    pub reruns: Vec<RerunRecord>,
}

/// A re-run that was started through the API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RerunRecord {
    pub at: Timestamp,
    /// When the attempt before it had ended, and how.
    pub after: (Timestamp, Conclusion),
    /// The jobs that were asked for, without those that are repeated because they need one.
    pub jobs: Vec<JobStatus>,
}
