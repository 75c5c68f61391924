//! `report sizes`: what jobs request against what they use, and the requests that would do.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{Row, any::AnyRow};

use super::{
    Coverage, GroupBy, MAX_ROWS, Query, Store, cost::read_requests, prices::PriceList, query::Largest, sql::sum,
};
use crate::model::{
    Diagnostic, LossCause, NoUsage,
    prices::{Prices, Resources},
};

/// Fewer sampled runs say too little about a job's worst case.
pub const MIN_SAMPLED_RUNS: u64 = 10;
/// Samples miss short peaks.
pub const HEADROOM: f64 = 1.25;
const CPU_STEP: f64 = 0.1;
const MEMORY_STEP_GIB: f64 = 0.125;

/// What `report sizes -o json` prints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub coverage: Coverage,
    pub pools: Vec<Size>,
    /// Those killed for memory come first, and then the largest savings.
    pub jobs: Vec<Size>,
    pub jobs_left_out: usize,
}

/// One pool, or one job in one pool. Memory is in GiB, and a job's pods count together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub pool: String,
    pub job: Option<String>,
    pub runs: u64,
    pub sampled_runs: u64,
    pub runs_without_metrics: u64,
    pub killed_for_memory: u64,
    pub hours: f64,
    /// Of the latest run.
    pub requests: Resources,
    pub mean_cpu: Option<f64>,
    /// The mean CPU of the run that used the most.
    pub highest_mean_cpu: Option<f64>,
    pub peak_memory_gib: Option<f64>,
    /// The CPU and memory that would have done. `None` if `noAdvice` says why not.
    pub advice: Option<Resources>,
    pub no_advice: Option<String>,
    /// The resource-hours that the advice would have saved in the period, and their cost. They are negative where it
    /// asks for more.
    pub saved_hours: Option<Resources>,
    pub saved_cost: Option<f64>,
    /// The smallest pool that is smaller than its own and meets the advice.
    pub fits_pool: Option<String>,
    #[serde(skip)]
    latest: i64,
}

impl Size {
    fn read(row: &AnyRow) -> sqlx::Result<Self> {
        let count = |index| row.try_get::<i64, _>(index).map(i64::cast_unsigned);
        let mut requests = read_requests(row, 2)?.unwrap_or_default();
        requests.add(&read_requests(row, 5)?.unwrap_or_default(), 1.0);
        Ok(Self {
            pool: row.try_get(0)?,
            job: row.try_get(1)?,
            requests,
            runs: count(8)?,
            sampled_runs: count(9)?,
            runs_without_metrics: count(10)?,
            killed_for_memory: count(11)?,
            hours: row.try_get::<f64, _>(12)? / 3600.0,
            mean_cpu: row.try_get(13)?,
            highest_mean_cpu: row.try_get(14)?,
            peak_memory_gib: row.try_get(15)?,
            latest: row.try_get(16)?,
            ..Self::default()
        })
    }

    fn add(&mut self, other: &Self) {
        let highest = |one: Option<f64>, other| one.into_iter().chain(other).reduce(f64::max);
        let cpu_sum = |size: &Self| size.mean_cpu.unwrap_or(0.0) * size.sampled_runs as f64;
        let sampled_runs = self.sampled_runs + other.sampled_runs;
        self.mean_cpu = (sampled_runs > 0).then(|| (cpu_sum(self) + cpu_sum(other)) / sampled_runs as f64);
        self.sampled_runs = sampled_runs;
        self.highest_mean_cpu = highest(self.highest_mean_cpu, other.highest_mean_cpu);
        self.peak_memory_gib = highest(self.peak_memory_gib, other.peak_memory_gib);
        self.runs += other.runs;
        self.runs_without_metrics += other.runs_without_metrics;
        self.killed_for_memory += other.killed_for_memory;
        self.hours += other.hours;
        if other.latest >= self.latest {
            (self.latest, self.requests) = (other.latest, other.requests.clone());
        }
    }

    fn advised(mut self, prices: &Prices) -> Self {
        let why_not = match self.highest_mean_cpu.zip(self.peak_memory_gib) {
            // What such a run needed is unknown, and is more than any sample showed.
            _ if self.killed_for_memory > 0 => "killed for memory; raise the limit first".to_owned(),
            Some((cpu, memory)) if self.sampled_runs >= MIN_SAMPLED_RUNS => {
                let round_up =
                    |used: f64, step: f64| ((used * HEADROOM / step).ceil().max(1.0) * step * 1e3).round() / 1e3;
                let advice = [("cpu", round_up(cpu, CPU_STEP)), ("memory", round_up(memory, MEMORY_STEP_GIB))];
                let saved = advice.map(|(name, amount)| {
                    (name.to_owned(), (self.requests.get(name).unwrap_or(0.0) - amount) * self.hours)
                });
                let saved = Resources(saved.into());
                self.advice = Some(Resources(advice.map(|(name, amount)| (name.to_owned(), amount)).into()));
                (self.saved_cost, self.saved_hours) = ((!prices.is_empty()).then(|| prices.of(&saved)), Some(saved));
                return self;
            }
            None if self.runs_without_metrics > 0 => "metrics.k8s.io gave no figures".to_owned(),
            None => "no run was long enough to be sampled".to_owned(),
            Some(_) => format!("too few sampled runs: {} of {MIN_SAMPLED_RUNS}", self.sampled_runs),
        };
        Self { no_advice: Some(why_not), ..self }
    }

    fn importance(&self) -> f64 {
        let saved = self.saved_cost.or_else(|| self.saved_hours.as_ref()?.get("cpu"));
        self.killed_for_memory as f64 * 1e15 + saved.map_or(self.hours * 1e-9, f64::abs)
    }

    /// Only sizes are compared. Whether the other pool's image and architecture suit the job is not known.
    fn smaller_pool<'a>(&self, pools: &'a BTreeMap<String, Self>) -> Option<&'a String> {
        let (advice, size) = (self.advice.as_ref()?, |requests: &Resources| {
            ["cpu", "memory"].map(|name| requests.get(name).unwrap_or(0.0))
        });
        let extras = |requests: &Resources| {
            Vec::from_iter(requests.0.clone().into_iter().filter(|(name, _)| advice.get(name).is_none()))
        };
        let (least, own) = (size(advice), size(&self.requests));
        let fits = |pool: &&Self| {
            let other = size(&pool.requests);
            let is_between = (0..2).all(|index| (least[index]..=own[index]).contains(&other[index]));
            pool.pool != self.pool && is_between && other != own && extras(&pool.requests) == extras(&self.requests)
        };
        let smallest = pools.values().filter(fits).min_by(|one, other| {
            size(&one.requests).partial_cmp(&size(&other.requests)).unwrap_or(std::cmp::Ordering::Equal)
        });
        smallest.map(|pool| &pool.pool)
    }
}

struct Sizes {
    prices: PriceList,
    pools: BTreeMap<String, Size>,
    jobs: Largest<Size>,
    jobs_left_out: usize,
    /// The rows of one job arrive together, one for each size that it has had.
    current: Option<Size>,
}

impl Sizes {
    fn add(&mut self, size: Size) {
        if self.pools.len() < MAX_ROWS || self.pools.contains_key(&size.pool) {
            let empty = || Size { pool: size.pool.clone(), latest: i64::MIN, ..Size::default() };
            self.pools.entry(size.pool.clone()).or_insert_with(empty).add(&size);
        }
        match self.current.as_mut().filter(|current| (&current.pool, &current.job) == (&size.pool, &size.job)) {
            Some(current) => current.add(&size),
            None => self.start_job(Some(size)),
        }
    }

    fn start_job(&mut self, next: Option<Size>) {
        let Some(job) = std::mem::replace(&mut self.current, next) else { return };
        let prices = self.prices.of(Some(&job.pool));
        let job = job.advised(prices);
        self.jobs_left_out += self.jobs.add(job.importance(), job).len();
    }
}

impl Store {
    pub async fn sizes(&self, query: &Query, now: Timestamp) -> Result<Report, Diagnostic> {
        let mut session = self.reader().await?;
        let (coverage, prices) = (session.coverage(query, now).await?, session.prices(query).await?);
        let sql = session.sql(&format!(
            "SELECT pool, {} AS job, cpu, memory_gib, other_requests, job_pod_cpu, job_pod_memory_gib, job_pod_other_requests, \
             COUNT(*), COUNT(peak_memory_gib), COUNT(CASE WHEN no_usage = '{}' THEN 1 END), \
             COUNT(CASE WHEN lost = '{}' THEN 1 END), {}, AVG(mean_cpu), MAX(mean_cpu), MAX(peak_memory_gib), MAX(counted_at)",
            Query { by: GroupBy::Job, ..Query::default() }.group(&coverage)?,
            NoUsage::NoMetrics,
            LossCause::OutOfMemory,
            sum("job_seconds"),
        ));
        let sql = query.rows_in_period(sql).push(
            " AND has_job = 1 AND pool IS NOT NULL AND cpu IS NOT NULL GROUP BY 1, 2, 3, 4, 5, 6, 7, 8 ORDER BY 1, 2",
        );
        let jobs = Largest::new(query.row_limit());
        let mut sizes = Sizes { prices, pools: BTreeMap::new(), jobs, jobs_left_out: 0, current: None };
        session.each(sql, &mut |row| Size::read(row).map(|size| sizes.add(size))).await?;
        sizes.start_job(None);

        let Sizes { prices, pools, jobs, jobs_left_out, .. } = sizes;
        let (mut jobs, beyond_limit) = jobs.finish();
        jobs.iter_mut().for_each(|job| job.fits_pool = job.smaller_pool(&pools).cloned());
        let pools = pools.into_iter().map(|(name, pool)| pool.advised(prices.of(Some(&name)))).collect();
        Ok(Report { coverage, pools, jobs, jobs_left_out: jobs_left_out + beyond_limit.len() })
    }
}
