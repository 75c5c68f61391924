//! Looks up jobs through the REST API.

use super::{Error, ScopeClient, json::Object, rate_limit::Priority};
use crate::model::{Job, JobEvent, JobId, JobState, JobTimes, Repository, RunId, ScopeKind};

const JOB_CHECK: Priority = Priority::Background { burst: 60 };
const PAGE_SIZE: usize = 100;
/// A matrix makes at most 256 jobs.
const RUN_PAGES: usize = 5;

impl ScopeClient {
    /// Fails with `RateLimited` rather than spend quota that launches need.
    /// A 404 may only mean that the credential cannot see the repository.
    pub async fn job(&self, repository: &Repository, id: JobId) -> Result<JobEvent, Error> {
        self.get_job(repository, id, JOB_CHECK).await
    }

    /// Like [`Self::job`], for a person who is waiting for the answer.
    pub async fn job_interactive(&self, repository: &Repository, id: JobId) -> Result<JobEvent, Error> {
        self.get_job(repository, id, Priority::Interactive).await
    }

    async fn get_job(&self, repository: &Repository, id: JobId, priority: Priority) -> Result<JobEvent, Error> {
        let path = format!("repos/{repository}/actions/jobs/{id}");
        let response = self.state.get_rest("check a job", &path, priority).await?;
        response.read(|body| self.job_event(repository, body).filter(|event| event.job.id == id))
    }

    /// The jobs of a run's latest attempt, up to a few hundred. Only people ask for them.
    pub async fn run_jobs(&self, repository: &Repository, run: RunId) -> Result<Vec<JobEvent>, Error> {
        let mut jobs = Vec::new();
        for page in 1..=RUN_PAGES {
            let path = format!("repos/{repository}/actions/runs/{run}/jobs?per_page={PAGE_SIZE}&page={page}");
            let listed =
                self.state.get_rest("list a run's jobs", &path, Priority::Interactive).await?.read(|body| {
                    let listed: Vec<Object> = body.get("jobs")?;
                    jobs.extend(listed.iter().take(PAGE_SIZE).filter_map(|job| self.job_event(repository, job)));
                    Some(listed.len())
                })?;
            if listed < PAGE_SIZE {
                break;
            }
        }
        Ok(jobs)
    }

    pub(super) fn job_event(&self, repository: &Repository, body: &Object) -> Option<JobEvent> {
        let state = state(body)?;
        let has_started = !matches!(state, JobState::Queued | JobState::Gated);
        let job = Job {
            id: JobId(body.id("id")?),
            run: body.id("run_id").map_or(Job::UNKNOWN_RUN, RunId),
            repository: repository.clone(),
            enterprise: match self.scope().kind() {
                ScopeKind::Enterprise(slug) => Some(slug.as_str().into()),
                _ => None,
            },
            name: body.text("name").unwrap_or_default(),
            workflow: body.text("workflow_name"),
            labels: body.labels("labels"),
            attempt: body.get("run_attempt"),
            times: JobTimes {
                created: body.time("created_at"),
                started: body.time("started_at"),
                completed: body.time("completed_at"),
            },
        };
        Some(JobEvent { job, state, runner: body.runner("runner_name", "runner_id").filter(|_| has_started) })
    }
}

fn state(job: &Object) -> Option<JobState> {
    match job.string("status")?.as_str() {
        "queued" => Some(JobState::Queued),
        "waiting" | "pending" | "requested" => Some(JobState::Gated),
        "in_progress" => Some(JobState::Running),
        "completed" => Some(JobState::Completed { conclusion: job.text("conclusion") }),
        _ => None,
    }
}
