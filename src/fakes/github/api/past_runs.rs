//! The REST calls that list an organisation's repositories and a repository's runs. A repository exists once it has a job.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::answer::{Answer, ApiResult};
use super::call::Call;
use crate::fakes::github::scope::Scope;
use crate::fakes::github::world::{World, seconds};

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

        let mut runs = BTreeMap::new();
        for job in self.jobs.all.values().filter(|job| job.requirements.repository == *repository) {
            runs.entry(job.status.run_id).or_insert((job.status.created_at, 0)).1 = job.spec.attempt;
        }
        let mut runs = Vec::from_iter(runs);
        runs.retain(|(_, (at, _))| created.as_ref().is_none_or(|range| range.contains(&at.as_second())));
        runs.sort_by_key(|(id, (at, _))| std::cmp::Reverse((*at, *id)));

        let listed = runs.iter().take(if created.is_some() { MAX_FILTERED_RUNS } else { usize::MAX });
        let skipped = (call.positive("page").unwrap_or(1) - 1).saturating_mul(call.page_size());
        let describe = |(id, (created, attempt)): &(u64, (Timestamp, u32))| {
            json!({
                "id": id,
                "name": "CI",
                "path": ".github/workflows/ci.yml",
                "run_attempt": attempt,
                "status": self.run_status(*id),
                "created_at": seconds(*created),
            })
        };
        let page: Value = listed.skip(skipped).take(call.page_size()).map(describe).collect();
        Ok(Answer::json(200, json!({"total_count": runs.len(), "workflow_runs": page})))
    }
}
