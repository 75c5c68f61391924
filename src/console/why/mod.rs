//! Why a job waits. No I/O and no clock.
//!
//! `startline why`, the dashboard's jobs, a pool's reason in `startline status` and the label on
//! `startline_oldest_waiting_job_seconds` all come from [`cause::of`], so they cannot disagree.

mod cause;
mod job;
mod line;
mod matching;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use self::line::Standing;
pub use self::{job::Subject, line::Waiter};
use super::report::{JobCard, PoolStatus};
use crate::model::{Diagnostic, JobRef, KnownJob, Labels, PoolConfig, PoolKey, Reason, Repository, Snapshot, elapsed};

/// For each pool, the repositories that GitHub says its runner group excludes.
pub type Denials = BTreeMap<PoolKey, BTreeSet<Repository>>;

/// Every pool with its waiting jobs, at one moment.
pub struct Survey {
    pub pools: BTreeMap<PoolKey, Pool>,
    pub now: Timestamp,
}

pub struct Pool {
    pub key: PoolKey,
    /// What people and metrics call it.
    pub name: String,
    pub snapshot: Arc<Snapshot>,
    /// In the order in which they will get runners.
    pub line: Vec<Waiter>,
    denied: BTreeSet<Repository>,
}

impl Survey {
    pub fn new(
        snapshots: BTreeMap<PoolKey, Arc<Snapshot>>,
        counted: Vec<KnownJob>,
        mut denials: Denials,
        several_namespaces: bool,
        now: Timestamp,
    ) -> Self {
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for job in counted {
            lanes.entry(job.pool.clone()).or_default().push(job);
        }
        let pools = snapshots.into_iter().map(|(key, snapshot)| {
            let line = line::form(&snapshot, lanes.remove(&Some(key.clone())).unwrap_or_default(), now);
            let (name, denied) = (key.label(several_namespaces), denials.remove(&key).unwrap_or_default());
            (key.clone(), Pool { key, name, snapshot, line, denied })
        });
        Self { pools: pools.collect(), now }
    }

    /// The card links to the host of the pool, or of any pool if the job has none.
    pub fn card(&self, pool: Option<&Pool>, job: &JobRef, labels: &Labels) -> JobCard {
        let url = || {
            let terms = pool.into_iter().chain(self.pools.values()).find_map(Pool::terms)?;
            let run = format!("{}/actions/runs/{}", job.repository.as_ref()?, job.run?);
            Some(terms.scope.url().page(&job.id.map_or(run.clone(), |id| format!("{run}/job/{id}"))))
        };
        JobCard {
            id: job.id,
            run: job.run,
            repository: job.repository.as_ref().map(ToString::to_string),
            workflow: job.workflow.clone(),
            name: job.name.clone(),
            labels: labels.clone(),
            url: url(),
        }
    }
}

impl Pool {
    pub fn terms(&self) -> Option<&PoolConfig> {
        self.snapshot.terms.as_ref()
    }

    pub fn reason(&self, waiter: &Waiter) -> Reason {
        cause::of(self, waiter).reason()
    }

    pub fn explain(&self, waiter: &Waiter) -> Diagnostic {
        cause::of(self, waiter).explain(self, waiter)
    }

    /// Leaves out jobs that await approval: no runner could help them.
    pub fn queued(&self) -> impl Iterator<Item = &Waiter> {
        self.line.iter().filter(|waiter| waiter.standing != Standing::Gated)
    }

    pub fn set_aside(&self) -> impl Iterator<Item = &Waiter> {
        self.line.iter().filter(|waiter| waiter.standing == Standing::SetAside)
    }

    pub fn status(&self, now: Timestamp) -> PoolStatus {
        let (snapshot, terms) = (&self.snapshot, self.terms());
        let oldest = self.queued().min_by_key(|waiter| waiter.since);
        let verdict = snapshot.diagnostic.clone().or_else(|| oldest.map(|waiter| self.explain(waiter)));
        PoolStatus {
            pool: self.name.clone(),
            namespace: self.key.namespace.clone(),
            name: self.key.name.clone(),
            ready: snapshot.diagnostic.is_none(),
            verdict: verdict
                .unwrap_or_else(|| Diagnostic::new(Reason::Ready, "the pool is taking jobs", NOTHING_TO_DO)),
            warnings: snapshot.warnings.clone(),
            counts: snapshot.counts,
            oldest_wait_seconds: oldest.map(|waiter| elapsed(waiter.since, now).as_secs()),
            min_runners: terms.map(|terms| terms.min_runners),
            max_runners: terms.map(|terms| terms.max_runners),
            labels: terms.map(|terms| terms.labels.clone()).unwrap_or_default(),
            views: snapshot.views,
            expects_webhooks: terms.is_some_and(|terms| terms.expects_webhooks),
            last_poll: snapshot.last_poll,
        }
    }
}

const NOTHING_TO_DO: &str = "nothing to do";
