//! The dashboard's lists. Each is cut to a page, so that its size does not grow with the installation.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Console,
    health::{self, Evidence},
    report::{JobCard, Status},
    search::Search,
    why::{Overview, Pool, Subject},
};
use crate::model::{
    Counts, Diagnostic, JobFilter, JobId, KnownJob, Labels, Monotonic, Reason, RepairKind, RunnerName, RunnerState,
    elapsed,
};

const PAGE: usize = 100;
/// Jobs for GitHub's own runners match no pool either, and leave the queue within seconds.
const UNMATCHED_AFTER: Duration = Duration::from_secs(20);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    pub pool: Option<String>,
    search: String,
}

/// Everything that one answer is built from, read at one moment.
pub(super) struct Moment {
    overview: Overview,
    /// With since when, the oldest first.
    unmatched: Vec<(Monotonic, KnownJob)>,
}

#[derive(Serialize)]
pub(super) struct Activity {
    #[serde(flatten)]
    status: Status,
    jobs: Page<ListedJob>,
    /// How many of all waiting jobs are in no pool's count: they await approval, are unrunnable, or match no pool.
    uncounted: usize,
    /// The jobs that the job guard refused, newest first.
    refused: Page<ListedJob>,
    /// The jobs that were lost, newest first.
    lost: Page<ListedJob>,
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
    runner: Option<RunnerName>,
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
    pub(super) fn moment(&self) -> Moment {
        let overview = self.overview();
        // A job with no labels is in its pool's queue once the scale set has it.
        let unmatched =
            (self.inputs.jobs)(JobFilter::Unmatched).into_iter().filter(|known| known.job.labels.iter().len() > 0);
        let mut unmatched =
            Vec::from_iter(unmatched.filter_map(|known| Some((known.queued_at(overview.calendar)?, known))));
        unmatched
            .retain(|(since, _)| (UNMATCHED_AFTER..Duration::from_hours(24)).contains(&elapsed(*since, overview.now)));
        unmatched.sort_by_key(|(since, _)| *since);
        Moment { overview, unmatched }
    }

    pub(super) fn activity(&self, moment @ Moment { overview, unmatched }: &Moment, filter: &Filter) -> Activity {
        let is_chosen = |name: &String| filter.pool.as_ref().is_none_or(|chosen| chosen == name);
        let pools = Vec::from_iter(overview.pools.values().filter(|pool| is_chosen(&pool.name)));
        let (mut status, search) = (self.status(moment), Search::new(&filter.search));
        // A snapshot's counts can be half a second newer than its lists, and the page shows both.
        for (status, pool) in status.pools.iter_mut().zip(overview.pools.values()) {
            status.counts = listed_counts(pool);
        }
        let not_runnable =
            overview.pools.values().flat_map(|pool| &pool.queue).filter(|queued| queued.ahead().is_none());
        let repairs = self.recent.repairs(overview).into_iter().filter(|(pool, _)| is_chosen(pool));
        let repairs = repairs.flat_map(|(pool, all)| all.into_iter().map(move |repair| (pool, repair)));
        Activity {
            status,
            jobs: jobs(overview, &pools, if filter.pool.is_none() { unmatched } else { &[] }, &search),
            uncounted: not_runnable.count() + unmatched.len(),
            refused: refused(overview, &pools, &search),
            lost: lost(overview, &pools, &search),
            runners: runners(overview, &pools, &search),
            repairs: page(repairs.collect(), |(_, repair)| Reverse(repair.0)).map(|(pool, repair)| Repair {
                time: overview.calendar.timestamp(repair.0),
                pool: pool.clone(),
                kind: repair.1.kind.event_reason(),
                detail: repair.1.detail.clone(),
                runner: repair.1.runner.clone(),
                job: repair.1.job,
            }),
        }
    }

    pub(super) fn status(&self, Moment { overview, unmatched }: &Moment) -> Status {
        let pools = Vec::from_iter(overview.pools.values().map(|pool| pool.status(overview.calendar, overview.now)));
        let (time, history) = (overview.calendar.timestamp(overview.now), self.inputs.history.health());
        let last_delivery = (self.inputs.last_delivery)().map(|at| overview.calendar.timestamp(at));
        let mut evidence = Evidence { history: history.problem.clone(), last_delivery, ..Evidence::default() };
        let ours = Vec::from_iter(unmatched.iter().filter(|(_, known)| !is_for_github(&known.job.labels)));
        evidence.unmatched = ours.first().map(|(_, oldest)| (ours.len(), unmatched_job(overview, oldest).verdict));
        for pool in overview.pools.values() {
            let held_up = pool.queue.iter().find(|queued| health::is_shortage(pool.reason(queued)));
            evidence.held_up.extend(held_up.map(|queued| (pool.name.clone(), pool.explain(queued))));
        }
        for (pool, repairs) in self.recent.repairs(overview) {
            for missed in repairs.iter().filter(|repair| repair.1.kind == RepairKind::MissedWebhook) {
                evidence.missed_webhooks.entry(pool.clone()).or_default().push(overview.calendar.timestamp(missed.0));
            }
        }
        let health = health::assess(&pools, evidence, time);
        Status { version: env!("CARGO_PKG_VERSION").into(), time, pools, limits: overview.limits(), history, health }
    }
}

fn listed_counts(pool: &Pool) -> Counts {
    let count = |state| pool.snapshot.detail.runners.iter().filter(|runner| runner.state == state).count();
    Counts {
        waiting: pool.queue.iter().filter(|queued| queued.ahead().is_some()).count(),
        starting: count(RunnerState::Starting),
        idle: count(RunnerState::Idle),
        busy: count(RunnerState::Busy),
    }
}

/// A job that waits for one of GitHub's own runners is none of our trouble.
fn is_for_github(labels: &Labels) -> bool {
    let is_image = |label: &str| {
        let version = ["ubuntu-", "windows-", "macos-"].into_iter().find_map(|system| label.strip_prefix(system));
        version.is_some_and(|version| {
            version.starts_with("latest") || version.starts_with(|first: char| first.is_ascii_digit())
        })
    };
    labels.iter().len() == 1 && labels.iter().all(is_image)
}

fn unmatched_job(overview: &Overview, known: &KnownJob) -> ListedJob {
    let answer = overview.why(&Subject::Job(Box::new(known.clone())), &[]);
    let since = overview.calendar.timestamp(known.queued_at(overview.calendar).unwrap_or(overview.now));
    ListedJob { job: answer.job.unwrap_or_default(), pool: answer.pool, since, verdict: answer.verdict, runner: None }
}

fn jobs(overview: &Overview, pools: &[&Pool], unmatched: &[(Monotonic, KnownJob)], search: &Search) -> Page<ListedJob> {
    let labels = |labels: &Labels| Vec::from_iter(labels.iter()).join(" ");
    let in_queue = pools.iter().flat_map(|pool| pool.queue.iter().map(move |queued| (*pool, queued)));
    let in_queue = in_queue.filter(|(pool, queued)| {
        search.finds(Some(&queued.job), || [pool.name.clone(), pool.reason(queued).to_string(), labels(&queued.labels)])
    });
    let mut jobs = page(in_queue.collect(), |(_, queued)| queued.since).map(|(pool, queued)| ListedJob {
        job: overview.card(Some(pool), &queued.job, &queued.labels),
        pool: Some(pool.name.clone()),
        since: overview.calendar.timestamp(queued.since),
        verdict: pool.explain(queued),
        runner: None,
    });
    let unmatched = unmatched.iter().filter(|(_, KnownJob { job, .. })| {
        search.finds(Some(&job.into()), || [Reason::NoMatchingPool.to_string(), labels(&job.labels)])
    });
    let unmatched = page(unmatched.collect(), |(since, _)| *since).map(|(_, known)| unmatched_job(overview, known));
    jobs.items.extend(unmatched.items);
    Page { total: jobs.total + unmatched.total, items: page(jobs.items, |job| job.since).items }
}

fn refused(overview: &Overview, pools: &[&Pool], search: &Search) -> Page<ListedJob> {
    let all =
        pools.iter().flat_map(|pool| pool.snapshot.detail.refused.iter().map(move |execution| (*pool, execution)));
    let found = all.filter(|(pool, execution)| {
        search.finds(Some(&execution.job), || [pool.name.clone(), Reason::JobRefused.to_string()])
    });
    let found = found.filter_map(|(pool, execution)| Some((pool, execution, execution.refusal.as_ref()?)));
    page(found.collect(), |(_, execution, _)| Reverse(execution.started_at)).map(|(pool, execution, refusal)| {
        ListedJob {
            job: overview.card(Some(pool), &execution.job, &Labels::default()),
            pool: Some(pool.name.clone()),
            since: overview.calendar.timestamp(execution.started_at),
            verdict: refusal.explain("the job"),
            runner: Some(execution.runner.clone()),
        }
    })
}

/// Those of the last hour, and those that still wait for their re-run.
fn lost(overview: &Overview, pools: &[&Pool], search: &Search) -> Page<ListedJob> {
    let now = overview.calendar.timestamp(overview.now);
    let all = pools.iter().flat_map(|pool| pool.snapshot.losses.jobs.iter().map(move |lost| (*pool, lost)));
    let found = all.filter(|(pool, lost)| {
        (lost.is_open() || elapsed(lost.loss.at, now) < Duration::from_hours(1))
            && search.finds(Some(&lost.job), || {
                [pool.name.clone(), Reason::RunnerLost.to_string(), lost.loss.cause.to_string()]
            })
    });
    page(found.collect(), |(_, lost)| Reverse(lost.loss.at)).map(|(pool, lost)| ListedJob {
        job: overview.card(Some(pool), &lost.job, &Labels::default()),
        pool: Some(pool.name.clone()),
        since: lost.loss.at,
        verdict: pool.explain_loss(lost),
        runner: Some(lost.runner.clone()),
    })
}

fn runners(overview: &Overview, pools: &[&Pool], search: &Search) -> Page<Runner> {
    let all = pools.iter().flat_map(|pool| {
        let detail = &pool.snapshot.detail;
        detail.runners.iter().map(move |runner| (*pool, runner, detail.executions.get(&runner.name)))
    });
    let found = all.filter(|(pool, runner, execution)| {
        let words = || [runner.name.to_string(), pool.name.clone(), <&str>::from(runner.state).into()];
        search.finds(execution.map(|execution| &execution.job), words)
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
