//! Reads a workflow run with all its attempts, and asks for a re-run.

use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::json;

use super::{Error, ScopeClient, error::Kind, json::Object, probe::Probe, rate_limit::Priority};
use crate::model::{JobId, JobResult, Repository, RerunTarget, Run, RunHead, RunId, RunJob, Steps};

/// A reclaimed node takes many runs with it at once.
const FIRST_CALL: Priority = Priority::Background { burst: 300 };
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 60;
/// A run quotes its commit's message, and a job lists its steps.
const BODY_LIMIT: usize = 16 << 20;

/// A run with its ETag. Asking again about one that has not changed costs no quota.
#[derive(Clone, Debug)]
pub struct CachedRun {
    pub run: Run,
    etag: Option<String>,
}

/// GitHub answers 403 to every re-run that it will not start, and only the message tells why.
#[derive(Clone, Debug)]
pub enum RerunAnswer {
    Started,
    /// The run is running again, or the job is of an earlier attempt.
    Outdated,
    TooOld,
    Impossible(Error),
    NotPermitted(Error),
}

impl ScopeClient {
    pub async fn run(&self, repository: &Repository, id: RunId, last: Option<CachedRun>) -> Result<CachedRun, Error> {
        let mut call =
            self.state.rest_call("read a run", Method::GET, &format!("repos/{repository}/actions/runs/{id}"))?;
        if let Some(etag) = last.as_ref().and_then(|last| last.etag.as_deref()) {
            call = call.header("if-none-match", etag);
        }
        let response = self.state.send_rest(&call.priority(FIRST_CALL)).await?;
        match last.filter(|_| response.raw.status == StatusCode::NOT_MODIFIED) {
            Some(last) => Ok(last),
            None => Ok(CachedRun {
                run: response.read(|body| run(body).filter(|run| run.id == id))?,
                etag: response.raw.header("etag").map(Into::into),
            }),
        }
    }

    /// The jobs of every attempt. It fails rather than leave one out, since that one may have failed by itself.
    pub async fn attempts(&self, repository: &Repository, id: RunId) -> Result<Vec<RunJob>, Error> {
        let mut jobs = Vec::new();
        for page in 1.. {
            let path = format!("repos/{repository}/actions/runs/{id}/jobs?filter=all&per_page={PAGE_SIZE}&page={page}");
            let call = self.state.rest_call("list a run's jobs", Method::GET, &path)?;
            let priority = if page == 1 { FIRST_CALL } else { Priority::BackgroundContinued };
            let response = self.state.send_rest(&call.priority(priority).body_limit(BODY_LIMIT)).await?;
            let (listed, total): (Vec<_>, usize) = response.read(|body| {
                let listed = body.get::<Vec<Object>>("jobs")?.iter().take(PAGE_SIZE).map(job).collect::<Option<_>>()?;
                Some((listed, body.get("total_count")?))
            })?;
            let is_last = listed.is_empty() || jobs.len() + listed.len() >= total;
            jobs.extend(listed);
            if is_last {
                break;
            } else if total > MAX_PAGES * PAGE_SIZE {
                let mut error = response.invalid("lists over 6,000 jobs");
                error.kind = Kind::Refused(StatusCode::UNPROCESSABLE_ENTITY);
                return Err(error);
            }
        }
        Ok(jobs)
    }

    /// Whether the same workflow has a later run of the same ref.
    pub async fn is_superseded(&self, repository: &Repository, own: &Run) -> Result<bool, Error> {
        let encode = |text: &str| String::from_iter(url::form_urlencoded::byte_serialize(text.as_bytes()));
        let workflow = own.workflow_id.map_or_else(|| encode(&own.file), |id| id.to_string());
        let branch = own.head.branch.as_deref().map(|name| format!("&branch={}", encode(name))).unwrap_or_default();
        let path = format!(
            "repos/{repository}/actions/workflows/{workflow}/runs?exclude_pull_requests=true&per_page=30{branch}"
        );
        let call = self.state.rest_call("list a workflow's runs", Method::GET, &path)?;
        let response =
            self.state.send_rest(&call.priority(Priority::BackgroundContinued).body_limit(BODY_LIMIT)).await?;
        response.read(|body| {
            let listed: Vec<Object> = body.get("workflow_runs")?;
            Some(listed.iter().any(|other| other.id("id") > Some(own.id.0) && head(other) == own.head))
        })
    }

    pub async fn rerun(&self, repository: &Repository, run: RunId, target: RerunTarget) -> Result<RerunAnswer, Error> {
        let path = match target {
            RerunTarget::Job(id) => format!("repos/{repository}/actions/jobs/{id}/rerun"),
            RerunTarget::FailedJobs => format!("repos/{repository}/actions/runs/{run}/rerun-failed-jobs"),
        };
        let call = self.state.rest_call("re-run a job", Method::POST, &path)?.json(&json!({}));
        let error = match self.state.send_rest(&call.priority(Priority::BackgroundContinued)).await {
            Ok(response) if response.raw.status == StatusCode::CREATED => return Ok(RerunAnswer::Started),
            // A proxy may answer with a page of its own.
            Ok(response) => return Err(response.unreadable()),
            Err(error) if error.refused_with(&[403]) => error,
            Err(error) => return Err(error),
        };
        let message = error.diagnostic().message.to_lowercase();
        Ok(if message.contains("already running") || message.contains("current attempt") {
            RerunAnswer::Outdated
        } else if message.contains("over a month ago") {
            RerunAnswer::TooOld
        } else if message.contains("cannot be retried") || message.contains("cannot be rerun") {
            RerunAnswer::Impossible(error)
        } else {
            RerunAnswer::NotPermitted(error)
        })
    }

    /// `None` for a fine-grained token, whose permissions GitHub does not show.
    pub async fn may_rerun(&self) -> Result<Option<bool>, Error> {
        let probe = Probe { dispatcher: self.state.dispatcher.clone(), credential: self.state.credential()? };
        Ok(match probe.as_app() {
            Some(app) => app.installation(self.scope()).await?.map(|found| found.grants.may_write("actions")),
            None => probe.token().await?.scopes.map(|scopes| scopes.iter().any(|scope| scope == "repo")),
        })
    }
}

fn run(body: &Object) -> Option<Run> {
    let path = body.string("path")?;
    Some(Run {
        id: RunId(body.id("id")?),
        attempt: body.get("run_attempt")?,
        has_ended: body.string("status")? == "completed",
        is_cancelled: body.string("conclusion").as_deref() == Some("cancelled"),
        file: path.split('@').next()?.rsplit('/').next()?.into(),
        workflow_id: body.id("workflow_id"),
        head: head(body),
    })
}

fn head(run: &Object) -> RunHead {
    RunHead {
        branch: run.string("head_branch"),
        repository: run.get::<Object>("head_repository").and_then(|repository| repository.id("id")),
        is_pull_request: run.string("event").is_some_and(|event| event.starts_with("pull_request")),
    }
}

fn job(body: &Object) -> Option<RunJob> {
    // A conclusion that we do not know counts as a failure, so that it is never repeated.
    let result = |word: String| JobResult::from_conclusion(&word).unwrap_or(JobResult::Failed);
    Some(RunJob {
        id: JobId(body.id("id")?),
        attempt: body.get("run_attempt")?,
        name: body.text("name").unwrap_or_default(),
        runner: body.runner("runner_name", "runner_id").map(|(name, _)| name),
        result: (body.string("status")? == "completed").then(|| result(body.string("conclusion").unwrap_or_default())),
        started: body.time("started_at"),
        ended: body.time("completed_at"),
        steps: steps(&body.get::<Vec<Object>>("steps").unwrap_or_default()),
    })
}

fn steps(steps: &[Object]) -> Steps {
    let concluded = |word: Option<&str>| steps.iter().find(|step| step.string("conclusion").as_deref() == word);
    match concluded(Some("failure")) {
        Some(failed) => Steps::Failed(failed.time("completed_at").unwrap_or(Timestamp::UNIX_EPOCH)),
        None if concluded(None).is_some() => Steps::Unfinished,
        None if concluded(Some("cancelled")).is_some() => Steps::Cancelled,
        None => Steps::Inconclusive,
    }
}
