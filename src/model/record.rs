//! What history is told about a runner.

use std::sync::Arc;

use jiff::Timestamp;

use super::{JobPodUsage, JobRef, JobResult, Labels, Loss, PodUsage, Reason, Refusal, RunnerName};

/// All that is known so far about one runner's pod. A later record of the same runner replaces it.
#[derive(Clone, Debug, PartialEq)]
pub struct RunnerRecord {
    pub name: RunnerName,
    pub revision: Arc<str>,
    pub usage: Arc<PodUsage>,
    pub created: Timestamp,
    /// When its start-up ended. `None` if it has not come online.
    pub ready: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub job: Option<JobRecord>,
    pub job_pods: Vec<JobPodUsage>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobRecord {
    pub job: JobRef,
    /// `OWNER/REPO/FILE`.
    pub workflow_file: Option<String>,
    pub labels: Labels,
    pub queued: Option<Timestamp>,
    pub assigned: Option<Timestamp>,
    /// `None` if it was running when this process first saw it, and GitHub has not said since when.
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub waited_for: Option<Reason>,
    pub result: Option<JobResult>,
    pub lost: Option<Loss>,
    pub refusal: Option<Refusal>,
    /// When a webhook first reported it.
    pub delivered: Option<Timestamp>,
    /// When GitHub let it through after a wait for approval.
    pub approved: Option<Timestamp>,
}

/// What a job used, from samples of its runner's pod and its job pods together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobUsage {
    pub peak_memory_gib: f64,
    /// In cores.
    pub mean_cpu: f64,
}

/// Why a job has no [`JobUsage`]. The names are stored, and appear in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum NoUsage {
    /// It ended before its first sample.
    TooShort,
    /// The cluster does not serve `metrics.k8s.io`, the controller may not read it, or it had nothing about the pod.
    NoMetrics,
    /// It started under another leader, or the samples stopped, so its peak may have been missed.
    PartlySampled,
}
