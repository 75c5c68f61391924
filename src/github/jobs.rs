//! Asking the REST API about one job.

use http::Method;

use super::{Error, ScopeClient, budget::Priority, json::Object};
use crate::model::{Job, JobEvent, JobId, JobState, Repository, RunId, ScopeKind};

const JOB_CHECK: Priority = Priority::Repair { burst: 60 };

impl ScopeClient {
    /// Fails with `RateLimited` rather than spend quota that launches need.
    /// "Not found" may only mean that the credential cannot see the repository.
    pub async fn job(&self, repository: &Repository, id: JobId) -> Result<JobEvent, Error> {
        let path = format!("repos/{repository}/actions/jobs/{id}");
        let call = self.state.rest_call("check a job", Method::GET, &path)?.priority(JOB_CHECK);
        let enterprise = match self.scope().kind() {
            ScopeKind::Enterprise(slug) => Some(slug.as_str().into()),
            _ => None,
        };
        self.state.send_rest(&call).await?.read(|body| {
            let state = state(body)?;
            let taken = !matches!(state, JobState::Queued | JobState::Gated);
            let job = Job {
                id: body.id("id").map(JobId).filter(|answered| *answered == id)?,
                run: RunId(body.id("run_id").unwrap_or_default()),
                repository: repository.clone(),
                enterprise,
                name: body.text("name").unwrap_or_default(),
                workflow: body.text("workflow_name"),
                labels: body.labels("labels"),
                created: body.time("created_at"),
            };
            Some(JobEvent { job, state, runner: body.runner("runner_name", "runner_id").filter(|_| taken) })
        })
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
