//! `report cost`: what pods requested, times how long they did.
//!
//! Only the job's part of a pod's life goes to a row. Start-up, idle time and lost jobs stand apart.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{Row, any::AnyRow};

use super::{
    Coverage, GroupBy, Query, Store,
    prices::PriceList,
    query::Largest,
    rows::requests,
    sql::{Sql, sum},
    store::Session,
};
use crate::model::{
    Diagnostic,
    prices::{Prices, Resources},
};

const HOUR: f64 = 3600.0;
const SIZE: &str = "pool, cpu, memory_gib, other_requests";
/// The key of the row that holds the groups beyond the limit.
pub const OTHERS: &str = "(others)";

/// What `report cost -o json` prints. The rows, `startup`, `idle` and `lost` sum to `total`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub coverage: Coverage,
    pub by: String,
    pub rows: Vec<Group>,
    pub startup: Amount,
    pub idle: Amount,
    /// The time of jobs whose runner died.
    pub lost: Amount,
    pub total: Amount,
    /// Start-up, idle and lost time again for each pool, so that one sees whose runners idle.
    pub pools: BTreeMap<String, Overhead>,
    pub prices: Resources,
    pub pool_prices: BTreeMap<String, Resources>,
    /// Requested, and left out of the cost because they have no price.
    pub unpriced_resources: BTreeSet<String>,
    /// Jobs with no recorded pod, such as imported ones. They count with `assumedRequests`, or else only with their time.
    pub jobs_without_requests: u64,
    pub assumed_requests: Option<Resources>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub key: String,
    pub jobs: u64,
    #[serde(flatten)]
    pub amount: Amount,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overhead {
    pub startup: Amount,
    pub idle: Amount,
    pub lost: Amount,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Amount {
    /// Of runners, whatever their size.
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// Core-hours, GiB-hours or unit-hours.
    pub resource_hours: Resources,
    /// `None` if there are no prices.
    pub cost: Option<f64>,
}

impl Amount {
    fn of(requests: &Resources, seconds: f64, prices: &Prices) -> Self {
        let mut resource_hours = Resources::default();
        resource_hours.add(requests, seconds / HOUR);
        let cost = (!prices.is_empty()).then(|| prices.of(&resource_hours));
        Self { seconds, cpu_seconds: requests.get("cpu").unwrap_or(0.0) * seconds, resource_hours, cost }
    }

    pub fn add(&mut self, other: &Self) {
        self.seconds += other.seconds;
        self.cpu_seconds += other.cpu_seconds;
        self.resource_hours.add(&other.resource_hours, 1.0);
        self.cost = self.cost.into_iter().chain(other.cost).reduce(|one, other| one + other);
    }

    /// What rows are ordered by.
    pub fn size(&self) -> f64 {
        // Time decides among rows that have no price or no requests.
        self.cost.unwrap_or(self.cpu_seconds) + self.seconds * 1e-12
    }
}

impl Group {
    pub fn add(&mut self, other: &Self) {
        self.jobs += other.jobs;
        self.amount.add(&other.amount);
    }
}

impl Store {
    pub async fn cost(&self, query: &Query, now: Timestamp) -> Result<Report, Diagnostic> {
        let mut session = self.reader().await?;
        let (coverage, prices) = (session.coverage(query, now).await?, session.prices(query).await?);
        let sql = totals_by_group(&session, query, &query.group(&coverage)?);
        let report = Report { coverage, by: query.by.to_string(), ..Report::default() };
        let (assumed, groups) = (query.assumed_requests()?, Largest::new(query.row_limit()));
        let mut sums = Sums { report, query, prices, assumed, groups, current: None, others: Group::default() };
        session.each(sql, &mut |row| sums.add_totals(row)).await?;
        session.each(idle_across_edges(&session, query, now), &mut |row| sums.add_idle(row)).await?;
        Ok(sums.finish())
    }
}

/// The database sums seconds for each size of pod, and the few sums are priced here.
fn totals_by_group(session: &Session, query: &Query, group: &str) -> Sql {
    let idle = "CASE WHEN pod_created_at IS NULL THEN 0 ELSE pod_seconds - startup_seconds - job_seconds END";
    let sums = ["has_job", "job_seconds", "COALESCE(job_pod_seconds, job_seconds)", "startup_seconds", idle].map(sum);
    let sql = session.sql(&format!(
        "SELECT {SIZE}, job_pod_cpu, job_pod_memory_gib, job_pod_other_requests, lost, {group} AS grouping_key, {}",
        sums.join(", ")
    ));
    query.rows_in_period(sql).push(" GROUP BY 9, 1, 2, 3, 4, 5, 6, 7, 8 ORDER BY 9")
}

/// A warm runner can idle for days. This gives the idle time to add for those that count in a later period or have
/// not ended, and to subtract for those that count in this one and began before it.
fn idle_across_edges(session: &Session, query: &Query, now: Timestamp) -> Sql {
    let (since, until) = query.edges();
    let idle_end =
        format!("COALESCE(started_at, CASE WHEN has_job = 1 THEN ready_at END, pod_ended_at, {})", now.as_second());
    let correction = sum(&format!(
        "CASE WHEN counted_at < {until} THEN -GREATEST(0, LEAST({idle_end}, {since}) - ready_at) \
         ELSE GREATEST(0, LEAST({idle_end}, {until}) - GREATEST(ready_at, {since})) END"
    ));
    let sql = session.sql(&format!(
        "SELECT {SIZE}, {correction} FROM startline_records \
         WHERE long_lived_since < {until} AND ready_at IS NOT NULL AND COALESCE(counted_at, {since}) >= {since}"
    ));
    query.filter(sql).push(" GROUP BY 1, 2, 3, 4")
}

struct Sums<'a> {
    report: Report,
    query: &'a Query,
    prices: PriceList,
    assumed: Option<Resources>,
    groups: Largest<Group>,
    /// The rows of one group arrive together.
    current: Option<Group>,
    others: Group,
}

impl Sums<'_> {
    fn add_totals(&mut self, row: &AnyRow) -> sqlx::Result<()> {
        let (pool, key): (Option<String>, String) = (row.try_get(0)?, self.query.group_name(row.try_get(8)?));
        let number = |index| row.try_get::<f64, _>(index);
        let (own, job_pod, jobs) =
            (read_requests(row, 1)?, read_requests(row, 4)?.unwrap_or_default(), number(9)? as u64);
        self.report.jobs_without_requests += if own.is_none() { jobs } else { 0 };
        let (own, prices) = (own.or_else(|| self.assumed.clone()).unwrap_or_default(), self.prices.of(pool.as_deref()));
        let unpriced =
            own.0.iter().chain(&job_pod.0).filter(|(name, amount)| **amount > 0.0 && prices.0.get(name).is_none());
        self.report
            .unpriced_resources
            .extend(unpriced.filter(|_| !self.prices.is_empty()).map(|(name, _)| name.clone()));

        let mut amount = Amount::of(&own, number(10)?, prices);
        amount.add(&Amount { seconds: 0.0, ..Amount::of(&job_pod, number(11)?, prices) });
        let (startup, idle) = (Amount::of(&own, number(12)?, prices), Amount::of(&own, number(13)?, prices));
        let is_lost = row.try_get::<Option<String>, _>(7)?.is_some();
        let lost = if is_lost { std::mem::take(&mut amount) } else { Amount::default() };
        self.add_overhead(pool, &Overhead { startup, idle, lost });
        if jobs > 0 {
            if self.current.as_ref().is_some_and(|current| current.key != key) {
                self.end_group();
            }
            self.report.total.add(&amount);
            self.current.get_or_insert_with(|| Group { key, ..Group::default() }).add(&Group {
                key: String::new(),
                jobs,
                amount,
            });
        }
        Ok(())
    }

    fn add_idle(&mut self, row: &AnyRow) -> sqlx::Result<()> {
        let pool: Option<String> = row.try_get(0)?;
        let idle =
            Amount::of(&read_requests(row, 1)?.unwrap_or_default(), row.try_get(4)?, self.prices.of(pool.as_deref()));
        self.add_overhead(pool, &Overhead { idle, ..Overhead::default() });
        Ok(())
    }

    fn add_overhead(&mut self, pool: Option<String>, Overhead { startup, idle, lost }: &Overhead) {
        let report = &mut self.report;
        for (sum, part) in [(&mut report.startup, startup), (&mut report.idle, idle), (&mut report.lost, lost)] {
            sum.add(part);
            report.total.add(part);
        }
        let has_overhead = [startup, idle, lost].iter().any(|part| part.seconds != 0.0);
        if let Some(pool) = pool.filter(|_| has_overhead && report.pools.len() < super::MAX_ROWS) {
            let own = report.pools.entry(pool).or_default();
            [(&mut own.startup, startup), (&mut own.idle, idle), (&mut own.lost, lost)]
                .into_iter()
                .for_each(|(sum, part)| sum.add(part));
        }
    }

    fn end_group(&mut self) {
        let Some(group) = self.current.take() else { return };
        self.groups.add(group.amount.size(), group).iter().for_each(|group| self.others.add(group));
    }

    fn finish(mut self) -> Report {
        self.end_group();
        let (mut report, (mut rows, beyond_limit)) = (self.report, self.groups.finish());
        beyond_limit.iter().for_each(|group| self.others.add(group));
        if matches!(self.query.by, GroupBy::Day | GroupBy::Hour) {
            rows.sort_by(|one, other| one.key.cmp(&other.key));
        }
        rows.extend((self.others.jobs > 0).then(|| Group { key: OTHERS.into(), ..self.others }));
        // With prices, a part that is empty costs nothing rather than an unknown amount.
        if !self.prices.is_empty() {
            for part in [&mut report.startup, &mut report.idle, &mut report.lost, &mut report.total] {
                part.cost.get_or_insert(0.0);
            }
        }
        let pool_prices = self.prices.pools.into_iter().map(|(pool, prices)| (pool, prices.0)).collect();
        Report { rows, prices: self.prices.installation.0, pool_prices, assumed_requests: self.assumed, ..report }
    }
}

/// From the columns for CPU, memory and other resources, which begin at `first`.
pub(super) fn read_requests(row: &AnyRow, first: usize) -> sqlx::Result<Option<Resources>> {
    let other: Option<String> = row.try_get(first + 2)?;
    Ok(requests(row.try_get(first)?, row.try_get(first + 1)?, other.as_deref()))
}
