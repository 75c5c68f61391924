use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a job waits or a pool is not ready. Conditions, events, metrics and commands all use these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    Ready,
    Running,
    Completed,
    RunnerStarting,
    NoMatchingPool,
    NoRepositoryAccess,
    AwaitingApproval,
    NotAssigned,
    PoolFull,
    PoolDrained,
    InvalidPool,
    PoolConflict,
    LabelsDropped,
    Standby,
    PodRefused,
    Unschedulable,
    ImagePullFailed,
    VolumeUnavailable,
    RunnersFailing,
    RunnerOutdated,
    RateLimited,
    CredentialsRejected,
    GitHubUnreachable,
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reason with its evidence and the next step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    pub reason: Reason,
    pub message: String,
    pub fix: String,
}

impl Trouble {
    /// Both texts may quote outsiders, so they are made short and plain here.
    pub fn new(reason: Reason, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        let plain = |text: &str| super::text::plain(text, 1000);
        Self { reason, message: plain(message.as_ref()), fix: plain(fix.as_ref()) }
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Fix: {}", self.message.trim_end_matches('.'), self.fix)
    }
}

impl std::error::Error for Trouble {}
