//! `report waits`: how long jobs were queued, and what they mostly waited for.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{Row, any::AnyRow};

use super::{Coverage, GroupBy, Query, Store, query::Largest};
use crate::model::{Diagnostic, Reason};

/// What `report waits -o json` prints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub coverage: Coverage,
    pub by: String,
    pub rows: Vec<Waits>,
    /// Groups beyond the limit. They count in `total`.
    pub rows_left_out: usize,
    pub total: Waits,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Waits {
    pub key: String,
    /// Those whose wait is known.
    pub jobs: u64,
    /// Cancelled while they were queued, or with no known queue or start time.
    pub jobs_without_wait: u64,
    pub median_seconds: Option<i64>,
    pub p95_seconds: Option<i64>,
    pub mean_seconds: Option<f64>,
    pub max_seconds: Option<i64>,
    /// By what each job mostly waited for. The longest in all comes first.
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub reason: String,
    pub jobs: u64,
    pub seconds: f64,
}

/// The number of jobs for each whole second of waiting, which gives exact percentiles in little memory.
#[derive(Default)]
struct Distribution {
    by_seconds: BTreeMap<i64, u64>,
    without_wait: u64,
    causes: BTreeMap<String, (u64, f64)>,
}

impl Distribution {
    fn add(&mut self, seconds: Option<i64>, cause: &str, jobs: u64) {
        let Some(seconds) = seconds else { return self.without_wait += jobs };
        *self.by_seconds.entry(seconds).or_default() += jobs;
        let (own_jobs, own_seconds) = self.causes.entry(cause.into()).or_default();
        (*own_jobs, *own_seconds) = (*own_jobs + jobs, *own_seconds + seconds as f64 * jobs as f64);
    }

    fn summary(self, key: String) -> Waits {
        let jobs: u64 = self.by_seconds.values().sum();
        // The nearest rank: the shortest wait that this share of the jobs did not exceed.
        let percentile = |percent: u64| {
            let mut seen = 0;
            let mut counts = self.by_seconds.iter();
            counts.find_map(|(seconds, count)| {
                seen += count;
                (seen * 100 >= jobs * percent).then_some(*seconds)
            })
        };
        let mut causes =
            Vec::from_iter(self.causes.into_iter().map(|(reason, (jobs, seconds))| Cause { reason, jobs, seconds }));
        causes.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        Waits {
            key,
            jobs,
            jobs_without_wait: self.without_wait,
            median_seconds: percentile(50),
            p95_seconds: percentile(95),
            mean_seconds: (jobs > 0).then(|| causes.iter().map(|cause| cause.seconds).sum::<f64>() / jobs as f64),
            max_seconds: percentile(100),
            causes,
        }
    }
}

impl Store {
    pub async fn waits(&self, query: &Query, now: Timestamp) -> Result<Report, Diagnostic> {
        let mut session = self.reader().await?;
        let coverage = session.coverage(query, now).await?;
        let sql = session
            .sql(&format!("SELECT {} AS grouping_key, wait_seconds, waited_for, COUNT(*)", query.group(&coverage)?));
        let sql = query.rows_in_period(sql).push(" AND has_job = 1 GROUP BY 1, 2, 3 ORDER BY 1");

        let (mut total, mut current) = (Distribution::default(), None::<(String, Distribution)>);
        let (mut groups, mut rows_left_out) = (Largest::new(query.row_limit()), 0);
        let mut end_group = |group: Option<(String, Distribution)>| {
            let Some(waits) = group.map(|(key, waits)| waits.summary(query.group_name(key))) else { return };
            rows_left_out += groups.add(waits.mean_seconds.unwrap_or(0.0) * waits.jobs as f64, waits).len();
        };
        let mut add = |row: &AnyRow| {
            let (key, seconds, jobs): (String, _, i64) = (row.try_get(0)?, row.try_get(1)?, row.try_get(3)?);
            let cause = row.try_get::<Option<String>, _>(2)?.unwrap_or_else(|| Reason::Unknown.to_string());
            end_group(current.take_if(|(own, _)| *own != key));
            for waits in [&mut total, &mut current.get_or_insert_with(|| (key, Distribution::default())).1] {
                waits.add(seconds, &cause, jobs.cast_unsigned());
            }
            Ok(())
        };
        session.each(sql, &mut add).await?;
        end_group(current);

        let (mut rows, beyond_limit) = groups.finish();
        if matches!(query.by, GroupBy::Day | GroupBy::Hour) {
            rows.sort_by(|one, other| one.key.cmp(&other.key));
        }
        let (by, total) = (query.by.to_string(), total.summary("total".into()));
        Ok(Report { coverage, by, rows, rows_left_out: rows_left_out + beyond_limit.len(), total })
    }
}
