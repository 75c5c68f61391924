use super::{JobId, RunnerName};

/// Something that went wrong and was fixed, or a point on which a source of demand was wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repair {
    pub kind: RepairKind,
    pub runner: Option<RunnerName>,
    pub job: Option<JobId>,
    pub detail: String,
}

/// The variants' names appear in metrics, logs and Events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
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
    /// The label in metrics and logs, such as `missed_webhook`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The reason in Kubernetes Events and the dashboard's API, such as `MissedWebhook`.
    pub fn event_reason(self) -> String {
        self.name().split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
    }

    /// Whether it records that a source of demand was contradicted, as opposed to something being fixed.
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
