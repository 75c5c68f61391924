//! A job is *lost* if it ends because of what happened to its pods, and not because of its steps.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Decline, Diagnostic, JobRef, JobResult, RunnerName};

// The names are stored, and appear in JSON. This is no doc comment, which would become part of the CRD.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
pub enum LossCause {
    NodeLost,
    Preempted,
    Evicted,
    Deleted,
    OutOfMemory,
    RunnerCrashed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub cause: LossCause,
    /// One sentence, with Kubernetes' own message where it gave one.
    pub detail: Arc<str>,
}

/// Something that happened to a pod. Whether it cost a job depends on how and when the job ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodLoss {
    pub cause: LossCause,
    pub detail: Arc<str>,
    /// When it showed.
    pub at: Timestamp,
    /// When it can have begun. A job that had ended by then was not affected.
    pub earliest: Timestamp,
    /// The runner may have lived on, to report a step that failed because of this.
    pub may_fail_a_step: bool,
}

impl PodLoss {
    /// For a runner that was gone from that moment on.
    pub fn sudden(cause: LossCause, detail: &str, at: Timestamp) -> Self {
        Self { cause, detail: detail.into(), at, earliest: at, may_fail_a_step: false }
    }

    pub fn spared(&self, end: JobEnd) -> bool {
        end.result == JobResult::Succeeded || end.at.is_some_and(|at| at.as_second() < self.earliest.as_second())
    }
}

impl From<&PodLoss> for Loss {
    fn from(loss: &PodLoss) -> Self {
        Self { cause: loss.cause, detail: loss.detail.clone() }
    }
}

/// How a job ended, and when by GitHub's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobEnd {
    pub result: JobResult,
    pub at: Option<Timestamp>,
}

/// One entry of a pool's log of losses. This is the stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LostJob {
    pub runner: RunnerName,
    /// Empty if the pod vanished unseen, until GitHub reports the job's end.
    pub job: JobRef,
    pub loss: PodLoss,
    pub state: RerunState,
    /// GitHub has reported the job's end.
    #[serde(default)]
    pub has_ended: bool,
    /// Its Event has been written.
    #[serde(default)]
    pub is_announced: bool,
    /// The attempt that our latest request about its run has started, or may have.
    #[serde(default)]
    pub asked_for: Option<u32>,
    /// The attempt that repeated the job, and when we learnt of that.
    #[serde(default)]
    pub rerun_as: Option<(u32, Timestamp)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RerunState {
    /// No leader saw the end of both the job and its pod. Its steps will tell whether it was lost, and until then it is not shown.
    Unverified,
    /// The job, or a sibling that its loss cancelled, is still to be re-run.
    Pending,
    Done,
    Declined(Decline),
}

impl LostJob {
    pub fn is_open(&self) -> bool {
        matches!(self.state, RerunState::Unverified | RerunState::Pending)
    }
}

/// A pool's losses and re-runs, for `why`, `status` and the metrics.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LossReport {
    /// Oldest first.
    pub jobs: Vec<LostJob>,
    /// These two count from when this process began to reconcile the pool.
    pub losses: BTreeMap<LossCause, u64>,
    pub reruns: BTreeMap<&'static str, u64>,
    /// The pool has `spec.rerun`.
    pub is_on: bool,
    /// While the circuit breaker is open.
    pub paused_until: Option<Timestamp>,
    pub warnings: Vec<Diagnostic>,
}
