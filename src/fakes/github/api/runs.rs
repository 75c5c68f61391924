//! The REST calls that list repositories and runs, read a run, and re-run it. A repository exists once it has a job.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::answer::{Answer, ApiResult};
use super::call::Call;
use super::rest::not_found;
use super::workflows::WORKFLOWS;
use crate::fakes::github::Operation;
use crate::fakes::github::scope::Scope;
use crate::fakes::github::world::{RerunRefusal, Run, World, fingerprint, seconds};

/// A filtered list ends here, although its `total_count` goes on.
const MAX_FILTERED_RUNS: usize = 1000;

impl World {
    pub(super) fn list_repositories(&self, call: &Call, organisation: &Scope) -> Answer {
        let jobs = self.jobs.all.values().filter(|job| organisation.covers(&job.requirements.repository));
        let names = BTreeSet::from_iter(jobs.map(|job| &job.spec.repository));
        self.page(call, None, Vec::from_iter(names), |name| json!({"full_name": name, "archived": false}))
    }

    /// Newest first. `created` is understood only as a range of two times.
    pub(super) fn list_runs(&self, call: &Call, repository: &Scope) -> ApiResult {
        let range = |text: &str| {
            let (from, to) = text.split_once("..")?;
            Some(from.parse::<Timestamp>().ok()?.as_second()..=to.parse::<Timestamp>().ok()?.as_second())
        };
        let created =
            call.parameter("created").map(|text| range(text).ok_or_else(|| Answer::error(422, "Validation Failed")));
        let created = created.transpose()?;

        let is_of_workflow = |run: &Run| {
            call.operation == Operation::ListRuns || call.subject == run.first.workflow || call.id() == workflow_id(run)
        };
        let runs = self.runs.iter().filter(|(_, run)| {
            run.repository == *repository
                && is_of_workflow(run)
                && created.as_ref().is_none_or(|range| range.contains(&run.created_at.as_second()))
                && call.parameter("branch").is_none_or(|branch| branch == run.first.branch())
        });
        let mut runs = Vec::from_iter(runs);
        runs.sort_by_key(|(id, run)| std::cmp::Reverse((run.created_at, **id)));

        let listed = runs.iter().take(if created.is_some() { MAX_FILTERED_RUNS } else { usize::MAX });
        let skipped = (call.positive("page").unwrap_or(1) - 1).saturating_mul(call.page_size());
        let page: Value =
            listed.skip(skipped).take(call.page_size()).map(|(id, run)| self.run_json(**id, run)).collect();
        Ok(Answer::json(200, json!({"total_count": runs.len(), "workflow_runs": page})))
    }

    pub(super) fn on_run(&mut self, call: &Call, repository: &Scope) -> ApiResult {
        let job = (call.operation == Operation::RerunJob).then(|| call.id());
        let id =
            job.map_or(Some(call.id()), |job| Some(self.jobs.all.get(&job)?.status.run_id)).ok_or_else(not_found)?;
        let run = self.runs.get(&id).filter(|run| run.repository == *repository).ok_or_else(not_found)?;
        if call.operation == Operation::GetRun {
            return Ok(Answer::json(200, self.run_json(id, run)));
        }
        let message = match self.rerun(id, job, true) {
            Ok(()) => return Ok(Answer::json(201, json!({}))),
            Err(RerunRefusal::Running) if job.is_some() => "The workflow run containing this job is already running",
            Err(RerunRefusal::Running) => "This workflow is already running",
            Err(RerunRefusal::EarlierAttempt) => "Only jobs from the current attempt can be re-run",
            Err(RerunRefusal::TooOld) => "Unable to retry this workflow run because it was created over a month ago",
            Err(RerunRefusal::Impossible) => "This workflow run cannot be retried",
        };
        Err(Answer::error(403, message))
    }

    fn run_json(&self, id: u64, run: &Run) -> Value {
        let head = if run.first.is_from_fork { 2 } else { fingerprint(&run.first.repository) % 1_000_000_000 };
        json!({
            "id": id,
            "name": "CI",
            "display_title": run.title.as_deref().unwrap_or("CI"),
            "path": format!("{WORKFLOWS}{}", run.first.workflow),
            "workflow_id": workflow_id(run),
            "event": run.first.event,
            "head_branch": run.first.branch(),
            "head_repository": {"id": head},
            "run_attempt": run.attempt,
            "status": self.run_status(id),
            "conclusion": run.end.map(|(_, conclusion)| <&str>::from(conclusion)),
            "created_at": seconds(run.created_at),
        })
    }
}

fn workflow_id(run: &Run) -> u64 {
    1 + fingerprint((&run.first.repository, &run.first.workflow)) % 100_000_000
}
