//! Every pool's log of lost jobs. The pools share it, because one run can lose jobs in several of them.
//!
//! A reconciler adds its findings and reads back a report. [`store`] keeps each log in a ConfigMap and writes an Event for
//! each loss, and [`reruns`] carries out the re-runs.

mod reruns;
mod store;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;
use tokio::sync::Notify;

pub(super) use self::store::flush;
use super::Manager;
use crate::{
    cluster::pod::Owner,
    github::ScopeClient,
    model::{Diagnostic, LossReport, Monotonic, PoolId, PoolKey, Reason, RerunPolicy},
    scaling::losses::{Finding, LossLog},
};

const MAX_EARLY_FINDINGS: usize = 5_000;
const GRANT_PERMISSION: &str = "set the repository permission \"Actions\" of the App or token to \"Read and write\", and \
                                for an App have an owner accept that; a classic token needs the scope repo";

pub(super) async fn run(manager: &Manager) {
    tokio::join!(store::run(manager), reruns::run(manager));
}

/// What a reconciler knows of its pool.
pub(super) struct PoolContext {
    pub key: PoolKey,
    /// The RunnerPool's. `None` once it is deleted.
    pub uid: Option<Arc<str>>,
    pub owner: Option<Owner>,
    /// The outer `None` is a pool whose spec has not been valid yet, and its re-runs wait for that.
    pub policy: Option<Option<RerunPolicy>>,
    pub github: Option<ScopeClient>,
    /// Its credential has a webhook, and no delivery is known to have been missed lately.
    pub has_webhooks: bool,
    pub wake: Arc<Notify>,
}

struct PoolLosses {
    context: PoolContext,
    /// `None` until the stored one has been read.
    log: Option<LossLog>,
    /// They came before that.
    early: Vec<Finding>,
    stored_generation: u64,
    store_problem: Option<Diagnostic>,
    store_retry_at: Monotonic,
    /// GitHub says that the credential may not write to Actions, so no call is spent on a re-run.
    lacks_permission: bool,
    /// GitHub's last refusal of the credential, and when it came.
    refusal: Option<(Diagnostic, Monotonic)>,
    needs_runner: bool,
    report: (Option<u64>, Arc<LossReport>),
}

#[derive(Default)]
pub(super) struct SharedLosses {
    pools: Mutex<BTreeMap<PoolId, PoolLosses>>,
    /// Some log is to be read or written.
    changed: Notify,
}

impl SharedLosses {
    /// Returns the pool's report, and whether a re-run has been asked for since the last call.
    pub fn update(
        &self,
        id: &PoolId,
        context: PoolContext,
        findings: Vec<Finding>,
        now: Timestamp,
    ) -> (Arc<LossReport>, bool) {
        let mut pools = self.lock();
        let pool = match pools.get_mut(id) {
            Some(pool) => {
                pool.context = context;
                pool
            }
            None => pools.entry(id.clone()).or_insert(PoolLosses::new(context)),
        };
        pool.early.extend(findings.into_iter().take(MAX_EARLY_FINDINGS - pool.early.len()));
        pool.tick(now);
        if pool.log.as_ref().is_none_or(|log| log.generation() != pool.stored_generation) {
            self.changed.notify_one();
        }
        (pool.report(now), std::mem::take(&mut pool.needs_runner))
    }

    pub fn remove(&self, id: &PoolId) {
        self.lock().remove(id);
    }

    pub fn reset(&self) {
        self.lock().clear();
    }

    /// Changes one pool, and wakes its reconciler to publish that.
    fn change(&self, id: &PoolId, change: impl FnOnce(&mut PoolLosses)) {
        if let Some(pool) = self.lock().get_mut(id) {
            change(pool);
            pool.context.wake.notify_one();
        }
        self.changed.notify_one();
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<PoolId, PoolLosses>> {
        self.pools.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PoolLosses {
    fn new(context: PoolContext) -> Self {
        Self {
            context,
            log: None,
            early: Vec::new(),
            stored_generation: 0,
            store_problem: None,
            store_retry_at: Monotonic::MIN,
            lacks_permission: false,
            refusal: None,
            needs_runner: false,
            report: Default::default(),
        }
    }

    fn policy(&self) -> Option<&RerunPolicy> {
        self.context.policy.as_ref()?.as_ref()
    }

    fn tick(&mut self, now: Timestamp) {
        let Some(log) = &mut self.log else { return };
        std::mem::take(&mut self.early).into_iter().for_each(|finding| log.apply(finding, now));
        self.context.policy.iter().for_each(|policy| log.tick(policy.as_ref(), now));
        self.lacks_permission &= self.context.policy != Some(None);
        if self.lacks_permission {
            log.decline_unpermitted(now);
        }
    }

    /// It is built again only when something in it has changed.
    fn report(&mut self, now: Timestamp) -> Arc<LossReport> {
        let (generation, is_on) = (self.log.as_ref().map(LossLog::generation), self.policy().is_some());
        let paused_until = self.log.as_ref().and_then(|log| log.paused_until(now)).filter(|_| is_on);
        let refusal = self.refusal.as_ref().map(|(refusal, _)| refusal.clone());
        let not_permitted = self.lacks_permission.then(lacks_permission).or(refusal).filter(|_| is_on);
        let warnings =
            Vec::from_iter([not_permitted, paused_until.map(paused), self.store_problem.clone()].into_iter().flatten());
        let (built_from, last) = &self.report;
        if (*built_from, last.is_on, &last.warnings) != (generation, is_on, &warnings) {
            let report = self.log.as_ref().map(|log| log.report(now)).unwrap_or_default();
            self.report = (generation, Arc::new(LossReport { is_on, paused_until, warnings, ..report }));
        }
        self.report.1.clone()
    }
}

fn paused(until: Timestamp) -> Diagnostic {
    Diagnostic::new(
        Reason::RerunsPaused,
        format!(
            "re-runs are paused until {}, because over half of the last 20 were lost again",
            until.strftime("%H:%M UTC")
        ),
        "find out why the pool's nodes keep going, or move its jobs to other nodes; the re-runs that wait are kept",
    )
}

fn lacks_permission() -> Diagnostic {
    let message = "the pool has `rerun`, but its credential may not write to Actions, so no lost job is re-run";
    Diagnostic::new(Reason::RerunsNotPermitted, message, GRANT_PERMISSION)
}
