//! Single jobs: a page of finished ones, or those that `why` is asked about.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::Row as _;

use super::{
    Coverage, Query, Row, Source, Store, diagnostic,
    row::COLUMN_NAMES,
    rows::{requests, time},
};
use crate::model::{
    Diagnostic, RunnerName,
    prices::{Prices, Resources},
};

pub const MAX_PAGE: usize = 1_000;
const HOUR: f64 = 3600.0;

/// What `jobs -o json` prints for a job. Fields may be added, and none is renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FinishedJob {
    /// The scale set does not give it.
    pub id: Option<i64>,
    pub run: Option<i64>,
    pub attempt: Option<i64>,
    pub repository: Option<String>,
    pub workflow: Option<String>,
    /// `OWNER/REPO/FILE`.
    pub workflow_file: Option<String>,
    pub name: Option<String>,
    pub labels: Vec<String>,
    /// `pool`, `import` or `other`.
    pub source: String,
    pub pool: Option<String>,
    pub runner: Option<String>,
    pub node: Option<String>,
    pub revision: Option<String>,
    pub queued_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub conclusion: Option<String>,
    pub wait_seconds: Option<i64>,
    pub waited_for: Option<String>,
    pub run_seconds: Option<i64>,
    pub lost: Option<String>,
    /// Of the runner's pod and its job pod together.
    pub requests: Option<Resources>,
    pub peak_memory_gib: Option<f64>,
    pub mean_cpu: Option<f64>,
    /// Why those two are missing, for a job of a pool.
    pub no_usage: Option<String>,
    pub cost: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobsPage {
    pub coverage: Coverage,
    /// Newest first.
    pub jobs: Vec<FinishedJob>,
    /// Give it as `after` for the next page.
    pub next: Option<String>,
}

pub enum Lookup {
    /// A job's id, or a run's.
    Id(u64),
    Runners(Vec<RunnerName>),
    /// The jobs that ended last.
    Recent,
}

pub struct Found {
    pub row: Row,
    /// Once the job has ended and the database has it.
    pub finished: Option<FinishedJob>,
}

impl Lookup {
    pub(super) fn matches(&self, row: &Row) -> bool {
        match self {
            Self::Id(id) => [row.job_id, row.run_id].into_iter().flatten().any(|own| own.cast_unsigned() == *id),
            Self::Runners(names) => names.iter().any(|name| row.runner.as_deref() == Some(name)),
            Self::Recent => false,
        }
    }
}

impl Store {
    pub async fn jobs(&self, query: &Query, now: Timestamp) -> Result<JobsPage, Diagnostic> {
        let (mut session, assumed) = (self.reader().await?, query.assumed_requests()?);
        let (coverage, prices) = (session.coverage(query, now).await?, session.prices(query).await?);
        let mut bounded = query.clone();
        let after = query.after.as_deref().map(read_cursor).transpose()?;
        if let Some((second, _)) = after {
            // SQLite uses only one upper bound for its index scan, so it must be the tight one.
            bounded.until = time(second.checked_add(1)).into_iter().chain(query.until).min();
        }
        let mut sql = bounded.rows_in_period(session.sql(&format!("SELECT counted_at, job_seconds, {COLUMN_NAMES}")));
        if let Some((second, id)) = after {
            sql = sql.push(&format!(" AND (counted_at < {second} OR id < ")).bind(id.to_owned()).push(")");
        }
        let limit = query.row_limit().min(MAX_PAGE);
        let sql = sql.push(&format!(" AND has_job = 1 ORDER BY counted_at DESC, id DESC LIMIT {}", limit + 1));
        let rows = session.all(sql, |row| Ok((row.try_get::<i64, _>(0)?, row.try_get::<i64, _>(1)?, Row::read(row)?)));
        let mut rows = rows.await?;
        let has_more = !rows.split_off(limit.min(rows.len())).is_empty();
        let next = rows.last().filter(|_| has_more).map(|(second, _, row)| format!("{second}/{}", row.id));
        let job = |(_, seconds, row): (i64, i64, Row)| {
            row.finished_job(seconds, prices.of(row.pool.as_deref()), assumed.as_ref())
        };
        Ok(JobsPage { coverage, jobs: rows.into_iter().map(job).collect(), next })
    }

    pub(super) async fn find(&self, lookup: &Lookup) -> Result<Vec<Found>, Diagnostic> {
        let mut session = self.reader().await?;
        let prices = session.prices(&Query::default()).await?;
        let sql = session.sql(&format!("SELECT job_seconds, {COLUMN_NAMES} FROM startline_records WHERE "));
        let sql = match lookup {
            Lookup::Id(id) => sql.push(&format!("job_id = {0} OR run_id = {0} LIMIT {MAX_PAGE}", id.cast_signed())),
            Lookup::Runners(names) if names.is_empty() => return Ok(Vec::new()),
            Lookup::Runners(names) => sql.push("id IN ").list(names, |sql, name| sql.bind(Row::id_of_runner(name))),
            Lookup::Recent => sql.push("counted_at IS NOT NULL ORDER BY counted_at DESC LIMIT 200"),
        };
        let found = |(seconds, row): (i64, Row)| {
            let has_ended = row.has_job() && row.ended_at.or(row.pod_ended_at).is_some();
            Found { finished: has_ended.then(|| row.finished_job(seconds, prices.of(row.pool.as_deref()), None)), row }
        };
        Ok(session.all(sql, |row| Ok((row.try_get(0)?, Row::read(row)?))).await?.into_iter().map(found).collect())
    }
}

fn read_cursor(text: &str) -> Result<(i64, &str), Diagnostic> {
    let cursor = text.split_once('/').and_then(|(second, id)| Some((second.parse().ok()?, id)));
    cursor.ok_or_else(|| diagnostic("`after` is not the `next` of a page of jobs", "leave it out for the first page"))
}

impl Row {
    /// `job_seconds` is the part of its pod's life that the job took.
    pub fn finished_job(&self, job_seconds: i64, prices: &Prices, assumed: Option<&Resources>) -> FinishedJob {
        let queued_at = self.approved_at.or(self.created_at);
        let own = requests(self.cpu, self.memory_gib, self.other_requests.as_deref());
        let job_pod = requests(self.job_pod_cpu, self.job_pod_memory_gib, self.job_pod_other_requests.as_deref());
        let job_pod = job_pod.unwrap_or_default();
        let of_job_pods = prices.of(&job_pod) * self.job_pod_seconds.unwrap_or(job_seconds as f64);
        let cost = own.as_ref().or(assumed).map(|own| (prices.of(own) * job_seconds as f64 + of_job_pods) / HOUR);
        FinishedJob {
            id: self.job_id,
            run: self.run_id,
            attempt: self.attempt,
            repository: self.repository.clone(),
            workflow: self.workflow.clone(),
            workflow_file: self.workflow_file.clone(),
            name: self.name.clone(),
            labels: self.labels.iter().flat_map(|labels| labels.split(' ')).map(Into::into).collect(),
            source: match self.source {
                Some(source) if source == Source::Pool as i64 => "pool",
                Some(source) if source == Source::Import as i64 => "import",
                _ => "other",
            }
            .into(),
            pool: self.pool.clone(),
            runner: self.runner.clone(),
            node: self.node.clone(),
            revision: self.revision.clone(),
            queued_at: time(queued_at),
            started_at: time(self.started_at),
            ended_at: time(self.ended_at.or(self.pod_ended_at)),
            conclusion: self.conclusion.clone(),
            wait_seconds: self.started_at.zip(queued_at).map(|(started, queued)| (started - queued).max(0)),
            waited_for: self.waited_for.clone(),
            run_seconds: self.started_at.or(self.ready_at).map(|_| job_seconds),
            lost: self.lost.clone().filter(|_| self.is_lost()),
            requests: own.map(|mut requests| {
                requests.add(&job_pod, 1.0);
                requests
            }),
            peak_memory_gib: self.peak_memory_gib,
            mean_cpu: self.mean_cpu,
            no_usage: self.no_usage.clone().filter(|_| self.peak_memory_gib.is_none()),
            cost: cost.filter(|_| !prices.is_empty()),
        }
    }
}
