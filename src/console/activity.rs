//! The dashboard's lists. Each is cut to a page, so that its size does not grow with the installation.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Console,
    report::{JobCard, Status},
    why::{Pool, Subject, Survey},
};
use crate::model::{Diagnostic, JobFilter, JobId, JobRef, KnownJob, Labels, RunnerName, RunnerState, elapsed};

const PAGE: usize = 100;
/// Jobs for GitHub's own runners match no pool either, and leave the queue within seconds.
const UNMATCHED_AFTER: Duration = Duration::from_secs(20);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    pub pool: Option<String>,
    /// Part of a runner's, a job's or a repository's name.
    search: String,
}

#[derive(Serialize)]
pub(super) struct Activity {
    #[serde(flatten)]
    status: Status,
    jobs: Page<WaitingJob>,
    runners: Page<Runner>,
    repairs: Page<Repair>,
}

#[derive(Serialize)]
struct Page<T> {
    total: usize,
    items: Vec<T>,
}

#[derive(Serialize)]
struct WaitingJob {
    job: JobCard,
    pool: Option<String>,
    since: Timestamp,
    #[serde(flatten)]
    verdict: Diagnostic,
}

#[derive(Serialize)]
struct Runner {
    name: RunnerName,
    pool: String,
    state: RunnerState,
    since: Timestamp,
    snag: Option<Arc<str>>,
    job: Option<JobCard>,
}

#[derive(Serialize)]
struct Repair {
    time: Timestamp,
    pool: String,
    kind: String,
    detail: String,
    runner: Option<RunnerName>,
    job: Option<JobId>,
}

impl Console {
    pub(super) fn activity(&self, filter: &Filter) -> Activity {
        let survey = self.survey();
        let is_chosen = |pool: &&Pool| filter.pool.as_ref().is_none_or(|name| *name == pool.name);
        let pools: Vec<_> = survey.pools.values().filter(is_chosen).collect();
        let unmatched = if filter.pool.is_none() { (self.sources.jobs)(JobFilter::Unmatched) } else { Vec::new() };
        let search = filter.search.trim().to_lowercase();
        Activity {
            status: status(&survey),
            jobs: jobs(&survey, &pools, unmatched, &search),
            runners: runners(&survey, &pools, &search),
            repairs: repairs(&pools),
        }
    }
}

pub(super) fn status(survey: &Survey) -> Status {
    let pools = survey.pools.values().map(|pool| pool.status(survey.now)).collect();
    Status { version: env!("CARGO_PKG_VERSION").into(), time: survey.now, pools }
}

fn jobs(survey: &Survey, pools: &[&Pool], unmatched: Vec<KnownJob>, search: &str) -> Page<WaitingJob> {
    let in_line = pools.iter().flat_map(|pool| pool.line.iter().map(move |waiter| (*pool, waiter)));
    let in_line = in_line.filter(|(_, waiter)| mentions(&waiter.job, search)).collect();
    let mut jobs = page(in_line, |(_, waiter)| waiter.since).map(|(pool, waiter)| WaitingJob {
        job: survey.card(Some(pool), &waiter.job, &waiter.labels),
        pool: Some(pool.name.clone()),
        since: waiter.since,
        verdict: pool.explain(waiter),
    });

    // A job with no labels is in its pool's line once the scale set has it.
    let unmatched = unmatched.into_iter().filter(|known| known.job.labels.iter().len() > 0);
    let unmatched = unmatched.filter_map(|known| Some((known.queued()?, known))).filter(|(since, known)| {
        (UNMATCHED_AFTER..Duration::from_hours(24)).contains(&elapsed(*since, survey.now))
            && mentions(&(&known.job).into(), search)
    });
    let unmatched = page(unmatched.collect(), |(since, _)| *since).map(|(since, known)| {
        let answer = survey.why(&Subject::Job(Box::new(known)), &[]);
        WaitingJob { job: answer.job.unwrap_or_default(), pool: answer.pool, since, verdict: answer.verdict }
    });
    jobs.items.extend(unmatched.items);
    Page { total: jobs.total + unmatched.total, items: page(jobs.items, |job| job.since).items }
}

fn runners(survey: &Survey, pools: &[&Pool], search: &str) -> Page<Runner> {
    let all = pools.iter().flat_map(|pool| {
        let detail = &pool.snapshot.detail;
        detail.runners.iter().map(move |runner| (*pool, runner, detail.executions.get(&runner.name)))
    });
    let found = all.filter(|(_, runner, execution)| {
        runner.name.contains(search) || execution.is_some_and(|execution| mentions(&execution.job, search))
    });
    let in_need_first = page(found.collect(), |(_, runner, _)| (runner.snag.is_none(), runner.state, runner.since));
    in_need_first.map(|(pool, runner, execution)| Runner {
        name: runner.name.clone(),
        pool: pool.name.clone(),
        state: runner.state,
        since: runner.since,
        snag: runner.snag.clone(),
        job: execution.map(|execution| survey.card(Some(pool), &execution.job, &Labels::default())),
    })
}

fn repairs(pools: &[&Pool]) -> Page<Repair> {
    let all = pools.iter().flat_map(|pool| pool.snapshot.detail.repairs.iter().map(move |entry| (*pool, &**entry)));
    page(all.collect(), |(_, (time, _))| std::cmp::Reverse(*time)).map(|(pool, (time, repair))| Repair {
        time: *time,
        pool: pool.name.clone(),
        kind: repair.kind.event_reason(),
        detail: repair.detail.clone(),
        runner: repair.runner.clone(),
        job: repair.job,
    })
}

fn mentions(job: &JobRef, search: &str) -> bool {
    let has = |text: &str| text.to_lowercase().contains(search);
    search.is_empty()
        || job.name.as_deref().is_some_and(has)
        || job.repository.as_ref().is_some_and(|repository| has(&repository.to_string()))
}

fn page<T, K: Ord>(mut items: Vec<T>, order: impl Fn(&T) -> K) -> Page<T> {
    let total = items.len();
    items.sort_by_key(order);
    items.truncate(PAGE);
    Page { total, items }
}

impl<T> Page<T> {
    fn map<U>(self, describe: impl FnMut(T) -> U) -> Page<U> {
        Page { total: self.total, items: self.items.into_iter().map(describe).collect() }
    }
}
