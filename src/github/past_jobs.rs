//! Lists repositories, their workflow runs and those runs' jobs, for `history import`.

use http::Method;
use jiff::Timestamp;

use super::{Error, ScopeClient, dispatcher::ApiResponse, json::Object, rate_limit::Priority};
use crate::model::{JobEvent, Repository, RunId};

const PAGE_SIZE: usize = 100;
/// A run quotes its commit's message, and a job lists its steps.
const BODY_LIMIT: usize = 32 << 20;

pub struct PastRun {
    pub id: RunId,
    pub attempt: u32,
    pub created: Timestamp,
    /// `OWNER/REPO/FILE`.
    pub workflow_file: Option<String>,
    pub has_ended: bool,
}

pub struct Page<T> {
    pub items: Vec<T>,
    /// Of all pages, if GitHub says.
    pub total: usize,
    pub is_last: bool,
}

impl ScopeClient {
    /// The client's scope must be an organisation. Pages count from 1.
    pub async fn repositories(&self, page: usize) -> Result<Page<Repository>, Error> {
        let path = format!("{}/repos?sort=full_name", self.state.rest_path());
        let response = self.get_page("list the repositories", &path, page).await?;
        let listed: Vec<Object> = serde_json::from_str(&response.raw.body).map_err(|_| response.unreadable())?;
        Ok(Page::of(&listed, 0, |repository| Repository::parse(&repository.string("full_name")?)))
    }

    /// The runs created in these seconds, both included. GitHub gives at most 1,000, whatever the total.
    pub async fn past_runs(
        &self,
        repository: &Repository,
        (from, to): (Timestamp, Timestamp),
        page: usize,
    ) -> Result<Page<PastRun>, Error> {
        let path = format!("repos/{repository}/actions/runs?exclude_pull_requests=true&created={from:.0}..{to:.0}");
        let read = |run: &Object| {
            let file = run.text("path").and_then(|path| Some(path.split('@').next()?.rsplit('/').next()?.to_owned()));
            Some(PastRun {
                id: RunId(run.id("id")?),
                attempt: run.get("run_attempt").unwrap_or(1),
                created: run.time("created_at")?,
                workflow_file: file.map(|file| format!("{repository}/{file}")),
                has_ended: run.string("status")? == "completed",
            })
        };
        let response = self.get_page("list a repository's runs", &path, page).await?;
        response.read(|body| Some(Page::of(&body.get::<Vec<Object>>("workflow_runs")?, body.get("total_count")?, read)))
    }

    /// Of all the run's attempts.
    pub async fn past_jobs(&self, repository: &Repository, run: RunId, page: usize) -> Result<Page<JobEvent>, Error> {
        let path = format!("repos/{repository}/actions/runs/{run}/jobs?filter=all");
        self.get_page("list a run's jobs", &path, page).await?.read(|body| {
            let read = |job: &Object| self.job_event(repository, job);
            Some(Page::of(&body.get::<Vec<Object>>("jobs")?, body.get("total_count").unwrap_or(0), read))
        })
    }

    /// It leaves the last tenth of the hourly quota to whatever else uses the token.
    async fn get_page(&self, purpose: &'static str, path: &str, page: usize) -> Result<ApiResponse, Error> {
        let call = self.state.rest_call(purpose, Method::GET, &format!("{path}&per_page={PAGE_SIZE}&page={page}"))?;
        self.state.send_rest(&call.priority(Priority::BackgroundContinued).body_limit(BODY_LIMIT)).await
    }
}

impl<T> Page<T> {
    fn of(listed: &[Object], total: usize, read: impl Fn(&Object) -> Option<T>) -> Self {
        let items = listed.iter().take(PAGE_SIZE).filter_map(read).collect();
        Self { items, total, is_last: listed.len() < PAGE_SIZE }
    }
}
