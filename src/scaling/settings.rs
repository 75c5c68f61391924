use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::demand::PoolSelector;
use crate::model::{Calendar, Diagnostic, Reason};

/// What the pool's spec and the controller's flags ask for, at the time of one reconcile.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub mode: Mode,
    pub selector: PoolSelector,
    /// False if this process has never seen a valid spec for the pool. Its labels and caches are then unknown.
    pub has_spec: bool,
    /// An edit is being checked with the API server. Until the answer, the plan only protects running jobs.
    pub awaiting_preflight: bool,
    pub min_runners: usize,
    pub max_runners: usize,
    pub prewarm: Option<PrewarmSettings>,
    pub idle_timeout: Duration,
    pub start_timeout: Duration,
    /// The hash of the pod that serves. Runners without a job whose revision is not named here are replaced at once,
    /// unless this is `None`.
    pub revision: Option<Arc<str>>,
    /// A newer revision that has not yet replaced that one.
    pub rollout: Option<RolloutSettings>,
    /// The revision that served before. Its idle runners go as their replacements come online.
    pub outgoing: Option<Arc<str>>,
    /// The newest revision has brought a runner online.
    pub is_proven: bool,
    /// `revision` is an edit with nothing to fall back to, and has not brought a runner online yet.
    pub needs_trial: bool,
    /// The spec is invalid or its pod is refused, and nothing may serve in its place. The idle runners may have a right
    /// that the edit takes away, or lack a safeguard.
    pub is_rejected: bool,
    /// The uids of the state ConfigMap and of the RunnerPool, which should both own every pod. Empty while the ConfigMap
    /// is missing.
    pub owners: Vec<Arc<str>>,
    pub caches: Vec<CacheSettings>,
    /// Because of a risk, runners get no cache PVC, and none expires.
    pub caches_paused: bool,
    /// When the last such pause ended.
    pub caches_resumed_at: Option<Timestamp>,
    /// The pool is in a Kubernetes container mode.
    pub uses_hooks: bool,
    /// The pool may use its credential, and no older pool uses the same scale set.
    pub may_hold_session: bool,
    /// The pool has held the scale set's session and no other pool uses it, so it is deleted with the pool.
    pub owns_scale_set: bool,
    /// Other clusters serve the same labels.
    pub multi_cluster: bool,
    /// The controller may not read the namespace's ResourceQuotas, so it finds them only by being refused.
    pub quotas_unreadable: bool,
    /// The pool's credential has a webhook secret, so a job with no delivery means that one was lost.
    pub expects_webhooks: bool,
    pub repair_interval: Duration,
    pub calendar: Calendar,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mode {
    Serving,
    /// Takes no new jobs. Those that GitHub has already assigned still get runners.
    Drained,
    /// Launches nothing until someone fixes the problem, but still looks after the runners that it has.
    Suspended(Diagnostic),
    /// The RunnerPool is gone. Running jobs finish, and every other runner is retired.
    Deleted,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RolloutSettings {
    pub revision: Arc<str>,
    /// Its share of launches. `None` until it has brought a runner online.
    pub percent: Option<u8>,
    /// It has the same caches as the revision that serves. If not, its runners get empty directories.
    pub shares_caches: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrewarmSettings {
    pub target_wait: Duration,
    pub max_warm: usize,
}

/// One entry of `spec.caches`.
#[derive(Clone, Debug, PartialEq)]
pub struct CacheSettings {
    pub name: Arc<str>,
    /// The hash of its PVC spec. A PVC that was created from another spec is not reused.
    pub revision: Arc<str>,
    pub keep_for: Duration,
}

impl Settings {
    /// A pool with a RunnerPool's defaults and nothing wrong, for a driver other than the controller.
    pub fn serving(selector: PoolSelector, calendar: Calendar) -> Self {
        Self {
            mode: Mode::Serving,
            selector,
            has_spec: true,
            awaiting_preflight: false,
            min_runners: 0,
            max_runners: 100,
            prewarm: None,
            idle_timeout: Duration::from_mins(2),
            start_timeout: Duration::from_mins(30),
            revision: Some("1".into()),
            rollout: None,
            outgoing: None,
            is_proven: true,
            needs_trial: false,
            is_rejected: false,
            owners: Vec::new(),
            caches: Vec::new(),
            caches_paused: false,
            caches_resumed_at: None,
            uses_hooks: false,
            may_hold_session: true,
            owns_scale_set: true,
            quotas_unreadable: false,
            multi_cluster: false,
            expects_webhooks: true,
            repair_interval: Duration::from_secs(30),
            calendar,
        }
    }

    /// How many runners to keep ready besides those for waiting jobs.
    pub(super) fn warm_runners(&self, waiting_jobs: usize, forecast: usize) -> usize {
        // A waiting job's runner tries the edit just as well.
        let for_trial = usize::from(self.needs_trial && waiting_jobs == 0 && self.max_runners > 0);
        if self.mode == Mode::Serving { self.min_runners.max(for_trial).max(forecast) } else { 0 }
    }

    /// Whether runners of this revision may go on waiting for jobs.
    pub(super) fn keeps_revision(&self, revision: &Arc<str>) -> bool {
        let rolling_out = self.rollout.as_ref().filter(|rollout| rollout.percent != Some(0));
        self.revision.as_ref().is_none_or(|own| own == revision)
            || rolling_out.is_some_and(|rollout| rollout.revision == *revision)
            || self.outgoing.as_ref() == Some(revision)
    }

    /// GitHub may give a job to any runner that is online, so a pool that must take none keeps none.
    pub(super) fn forbids_idle_runners(&self) -> bool {
        match &self.mode {
            Mode::Deleted => true,
            Mode::Suspended(diagnostic) => diagnostic.reason == Reason::Unsafe || self.is_rejected,
            Mode::Serving | Mode::Drained => false,
        }
    }

    pub(super) fn lists_pvcs(&self) -> bool {
        self.has_spec && self.mode != Mode::Deleted
    }
}
