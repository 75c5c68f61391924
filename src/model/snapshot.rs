//! A pool as its last reconcile left it. Its status, the metrics, the dashboard and `why` all read this.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    CapacityWait, CredentialName, Detail, Diagnostic, Labels, LimitStatus, Monotonic, Reason, RepairKind, RiskFinding,
    RolloutStatus, Scope,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// The uid and generation of the RunnerPool object that this describes.
    pub uid: Arc<str>,
    pub generation: i64,
    /// The RunnerPool is gone, so `uid` is empty, but its runners or its scale set remain. `diagnostic` then has the
    /// reason `PoolDrained` while its jobs finish, or another reason if it cannot drain.
    pub deleted: bool,
    pub counts: Counts,
    pub limits: LaunchLimits,
    /// The shared limits that its runners count towards.
    pub shared_limits: Vec<Arc<LimitStatus>>,
    /// It wants a runner that there is no room for, or no runner of its size can fit.
    pub capacity_wait: Option<CapacityWait>,
    /// Why the pool is not ready, if it is not.
    pub diagnostic: Option<Diagnostic>,
    /// Why launches are backing off, if they are. A drained pool reports only its drain in `diagnostic`.
    pub launch_error: Option<Diagnostic>,
    /// Problems that do not stop jobs.
    pub warnings: Vec<Diagnostic>,
    /// The risks that apply to the pool, accepted or not.
    pub risks: Vec<RiskFinding>,
    /// A public repository can use the pool, or that cannot be told.
    pub open_to_public: bool,
    /// `None` for a deleted pool, and for one that has no reconciler.
    pub rollout: Option<RolloutStatus>,
    pub last_poll: Option<Monotonic>,
    pub repairs: BTreeMap<RepairKind, u64>,
    /// `None` until the pool has had a valid spec.
    pub config: Option<PoolConfig>,
    pub sources: SourceCounts,
    /// When the job that has waited longest began to count as demand.
    pub oldest_job: Option<Monotonic>,
    /// How many starting runners wait for a node, and why. The pool may still be ready.
    pub unschedulable: Option<(usize, Diagnostic)>,
    /// The last runner whose container failed before it came online, for an hour. The pool may be ready.
    pub failed_start: Option<Arc<super::FailedStart>>,
    pub losses: Arc<super::LossReport>,
    /// Up to a second older than the rest.
    pub detail: Arc<Detail>,
}

impl Snapshot {
    /// Whether every slot has a job, running or assigned, so that GitHub assigns the pool no more.
    ///
    /// A pool that is meant to take no jobs is not saturated.
    pub fn is_saturated(&self) -> bool {
        let is_drained = self.diagnostic.as_ref().is_some_and(|diagnostic| diagnostic.reason == Reason::PoolDrained);
        let jobs = self.counts.busy + self.sources.scale_set;
        !self.deleted
            && !is_drained
            && self.config.as_ref().is_some_and(|config| (1..=jobs).contains(&config.max_runners))
    }

    fn waits_for_room(&self) -> bool {
        self.capacity_wait.is_some() && self.limits.held_back.is_some() && self.counts.waiting > 0
    }

    /// Only webhooks report the jobs that are queued behind a pool that is saturated or waits for room. Without them, `counts.waiting` may be
    /// zero however long the queue is.
    pub fn is_queue_unknown(&self) -> bool {
        let expects_webhooks = self.config.as_ref().is_some_and(|config| config.expects_webhooks);
        let has_webhooks = self.sources.webhook > 0 || (expects_webhooks && !self.detail.webhooks_silent);
        (self.is_saturated() || self.waits_for_room()) && !has_webhooks
    }

    /// What to tell people while [`Self::is_queue_unknown`].
    pub fn unknown_queue(&self) -> Option<Diagnostic> {
        let config = self.config.as_ref().filter(|_| self.is_queue_unknown())?;
        let (why, fix) = match config.expects_webhooks {
            true => ("no webhook delivery reported its latest job", "check the webhook with `startline doctor`"),
            false => ("it has no webhook", "set up a webhook"),
        };
        if !self.is_saturated() {
            let message = format!("the pool waits for room, and the number of queued jobs is unknown because {why}");
            return Some(Diagnostic::new(Reason::WaitingForCapacity, message, format!("to see the queue, {fix}")));
        }
        Some(Diagnostic::new(
            Reason::PoolFull,
            format!(
                "the pool is saturated at maxRunners {}, and the number of queued jobs is unknown because {why}",
                config.max_runners
            ),
            format!("if it lasts, raise the pool's maxRunners; to see the queue, {fix}"),
        ))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub waiting: usize,
    pub starting: usize,
    pub idle: usize,
    pub busy: usize,
}

/// A plan's account of why it did not launch more runners.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchLimits {
    /// How many waiting jobs can have a runner under `maxRunners`, without any other runner going first.
    pub job_slots: usize,
    /// How many more could, once the runners that are stopping have gone.
    pub stopping: usize,
    pub held_back: Option<HeldBack>,
}

/// Launches that were wanted and not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldBack {
    pub runners: usize,
    pub reason: HoldReason,
}

/// The names appear in JSON and as metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum HoldReason {
    /// The pool is at `maxRunners`.
    MaxRunners,
    /// The same, but only because of runners that are being deregistered or deleted.
    StoppingRunners,
    /// A runner exited, and GitHub has not yet said whether it ran one of the jobs that seem to be waiting.
    UnconfirmedExit,
    /// There is no room under a quota, or it is another pool's turn.
    WaitingForCapacity,
    /// As many launches are in progress as the pool allows at once.
    SlowStart,
    /// Launches have been failing, so only one canary runner is tried at a time.
    Backoff,
    /// The pool's cache PVCs have not been listed yet, or a warm one is about to be released.
    WaitingForPvc,
    /// The pool is suspended or deleted, or does not hold its session. Its `Ready` condition says why.
    /// A reason that only a newer controller knows is also read as this one.
    #[serde(other)]
    PoolNotReady,
}

/// How many waiting jobs each source reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceCounts {
    pub webhook: usize,
    pub scale_set: usize,
    /// Further jobs that webhooks reported, and that a new idle runner did not get.
    #[serde(rename = "webhookSetAside")]
    pub webhook_unrunnable: usize,
    /// Further jobs in GitHub's count that a new idle runner did not get.
    #[serde(rename = "scaleSetSetAside")]
    pub scale_set_overcount: usize,
}

/// Which jobs a pool takes, and how many.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolConfig {
    pub scope: Scope,
    /// `None` while the pool may not use its credential.
    pub credential: Option<CredentialName>,
    pub runner_group: String,
    pub labels: Labels,
    pub dropped_labels: Labels,
    pub min_runners: usize,
    pub max_runners: usize,
    pub priority: i32,
    /// Other clusters serve the same labels.
    pub multi_cluster: bool,
    pub expects_webhooks: bool,
}
