use super::{JobId, RunnerName};

/// Something that went wrong and was mended, or a point on which the two views disagreed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repair {
    pub kind: RepairKind,
    pub runner: Option<RunnerName>,
    pub job: Option<JobId>,
    pub detail: String,
}

/// The names are metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RepairKind {
    MissedWebhook,
    StaleJob,
    ApprovalChecked,
    StaleAssignment,
    RunnerFailed,
    RunnerDisrupted,
    RunnerGone,
    RunnerOffline,
    RunnerStuck,
    NodeLost,
    StartTimeout,
    MissingSecret,
    OrphanRegistration,
    CountTooHigh,
    CountTooLow,
    JobRefuted,
}

impl RepairKind {
    pub const ALL: [Self; 16] = [
        Self::MissedWebhook,
        Self::StaleJob,
        Self::ApprovalChecked,
        Self::StaleAssignment,
        Self::RunnerFailed,
        Self::RunnerDisrupted,
        Self::RunnerGone,
        Self::RunnerOffline,
        Self::RunnerStuck,
        Self::NodeLost,
        Self::StartTimeout,
        Self::MissingSecret,
        Self::OrphanRegistration,
        Self::CountTooHigh,
        Self::CountTooLow,
        Self::JobRefuted,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::MissedWebhook => "missed_webhook",
            Self::StaleJob => "stale_job",
            Self::ApprovalChecked => "approval_checked",
            Self::StaleAssignment => "stale_assignment",
            Self::RunnerFailed => "runner_failed",
            Self::RunnerDisrupted => "runner_disrupted",
            Self::RunnerGone => "runner_gone",
            Self::RunnerOffline => "runner_offline",
            Self::RunnerStuck => "runner_stuck",
            Self::NodeLost => "node_lost",
            Self::StartTimeout => "start_timeout",
            Self::MissingSecret => "missing_secret",
            Self::OrphanRegistration => "orphan_registration",
            Self::CountTooHigh => "count_too_high",
            Self::CountTooLow => "count_too_low",
            Self::JobRefuted => "job_refuted",
        }
    }

    /// Whether it records what one view claimed against the evidence, and not a thing mended.
    pub fn is_disagreement(self) -> bool {
        matches!(self, Self::CountTooHigh | Self::CountTooLow | Self::JobRefuted)
    }

    pub fn because(self, detail: impl Into<String>) -> Repair {
        Repair { kind: self, runner: None, job: None, detail: detail.into() }
    }
}

impl Repair {
    pub fn of_runner(self, runner: &RunnerName) -> Self {
        Self { runner: Some(runner.clone()), ..self }
    }

    pub fn of_job(self, job: JobId) -> Self {
        Self { job: Some(job), ..self }
    }
}
