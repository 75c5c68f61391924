//! The dashboard's lists. Each is cut to a page, so that its size does not grow with the installation.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Console,
    report::{JobCard, Status},
    why::{Overview, Pool, Subject},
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
    jobs: Page<ListedJob>,
    /// The jobs that the job guard refused, newest first.
    refused: Page<ListedJob>,
    runners: Page<Runner>,
    repairs: Page<Repair>,
}

#[derive(Serialize)]
struct Page<T> {
    total: usize,
    items: Vec<T>,
}

#[derive(Serialize)]
struct ListedJob {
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
    /// Why its pod is pending.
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
        let overview = self.overview();
        let is_chosen = |pool: &&Pool| filter.pool.as_ref().is_none_or(|name| *name == pool.name);
        let pools: Vec<_> = overview.pools.values().filter(is_chosen).collect();
        let unmatched = if filter.pool.is_none() { (self.inputs.jobs)(JobFilter::Unmatched) } else { Vec::new() };
        let search = filter.search.trim().to_lowercase();
        Activity {
            status: self.status(&overview),
            jobs: jobs(&overview, &pools, unmatched, &search),
            refused: refused(&overview, &pools, &search),
            runners: runners(&overview, &pools, &search),
            repairs: repairs(&overview, &pools),
        }
    }

    pub(super) fn status(&self, overview: &Overview) -> Status {
        let pools = overview.pools.values().map(|pool| pool.status(overview.calendar, overview.now)).collect();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            time: overview.calendar.timestamp(overview.now),
            pools,
            limits: overview.limits(),
            history: self.inputs.history.health(),
        }
    }
}

fn jobs(overview: &Overview, pools: &[&Pool], unmatched: Vec<KnownJob>, search: &str) -> Page<ListedJob> {
    let in_queue = pools.iter().flat_map(|pool| pool.queue.iter().map(move |queued| (*pool, queued)));
    let in_queue = in_queue.filter(|(_, queued)| mentions(&queued.job, search)).collect();
    let mut jobs = page(in_queue, |(_, queued)| queued.since).map(|(pool, queued)| ListedJob {
        job: overview.card(Some(pool), &queued.job, &queued.labels),
        pool: Some(pool.name.clone()),
        since: overview.calendar.timestamp(queued.since),
        verdict: pool.explain(queued),
    });

    // A job with no labels is in its pool's queue once the scale set has it.
    let unmatched = unmatched.into_iter().filter(|known| known.job.labels.iter().len() > 0);
    let unmatched =
        unmatched.filter_map(|known| Some((known.queued_at(overview.calendar)?, known))).filter(|(since, known)| {
            (UNMATCHED_AFTER..Duration::from_hours(24)).contains(&elapsed(*since, overview.now))
                && mentions(&(&known.job).into(), search)
        });
    let unmatched = page(unmatched.collect(), |(since, _)| *since).map(|(since, known)| {
        let answer = overview.why(&Subject::Job(Box::new(known)), &[]);
        let since = overview.calendar.timestamp(since);
        ListedJob { job: answer.job.unwrap_or_default(), pool: answer.pool, since, verdict: answer.verdict }
    });
    jobs.items.extend(unmatched.items);
    Page { total: jobs.total + unmatched.total, items: page(jobs.items, |job| job.since).items }
}

fn refused(overview: &Overview, pools: &[&Pool], search: &str) -> Page<ListedJob> {
    let all =
        pools.iter().flat_map(|pool| pool.snapshot.detail.refused.iter().map(move |execution| (*pool, execution)));
    let found = all.filter(|(_, execution)| mentions(&execution.job, search));
    let found = found.filter_map(|(pool, execution)| Some((pool, execution, execution.refusal.as_ref()?)));
    page(found.collect(), |(_, execution, _)| Reverse(execution.started_at)).map(|(pool, execution, refusal)| {
        ListedJob {
            job: overview.card(Some(pool), &execution.job, &Labels::default()),
            pool: Some(pool.name.clone()),
            since: overview.calendar.timestamp(execution.started_at),
            verdict: refusal.explain("the job"),
        }
    })
}

fn runners(overview: &Overview, pools: &[&Pool], search: &str) -> Page<Runner> {
    let all = pools.iter().flat_map(|pool| {
        let detail = &pool.snapshot.detail;
        detail.runners.iter().map(move |runner| (*pool, runner, detail.executions.get(&runner.name)))
    });
    let found = all.filter(|(_, runner, execution)| {
        runner.name.contains(search) || execution.is_some_and(|execution| mentions(&execution.job, search))
    });
    let problems_first =
        page(found.collect(), |(_, runner, _)| (runner.pending_message.is_none(), runner.state, runner.since));
    problems_first.map(|(pool, runner, execution)| Runner {
        name: runner.name.clone(),
        pool: pool.name.clone(),
        state: runner.state,
        since: overview.calendar.timestamp(runner.since),
        snag: runner.pending_message.clone(),
        job: execution.map(|execution| overview.card(Some(pool), &execution.job, &Labels::default())),
    })
}

fn repairs(overview: &Overview, pools: &[&Pool]) -> Page<Repair> {
    let all = pools.iter().flat_map(|pool| pool.snapshot.detail.repairs.iter().map(move |entry| (*pool, &**entry)));
    page(all.collect(), |(_, (time, _))| Reverse(*time)).map(|(pool, (time, repair))| Repair {
        time: overview.calendar.timestamp(*time),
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
