//! The values that the other modules share. This module does no I/O and imports none of them.

mod detail;
mod failed_start;
mod forecast;
mod ids;
mod intern;
mod job;
mod known_job;
mod limit;
mod loss;
mod pod;
pub mod prices;
mod pvc;
pub mod quota;
mod reason;
mod record;
mod refusal;
mod repair;
mod rerun;
mod risk;
mod rollout;
mod scale_set;
mod scope;
mod secret;
mod snapshot;
pub mod text;
mod throttle;
mod time;

pub use detail::{Detail, Histogram, RunnerState, RunnerSummary};
pub use failed_start::{ContainerOutput, FailedStart};
pub use forecast::{ForecastStatus, Shortfall, WarmGroup, WarmReason};
pub use ids::{
    CredentialName, GroupId, JobId, PoolId, PoolKey, PvcName, RunId, RunnerId, RunnerName, ScaleSetId, SessionId,
};
pub use intern::{Interner, intern};
pub use job::{Delivery, Job, JobEvent, JobRef, JobState, JobTimes, Labels, Repository, RunnerRef, Signers};
pub use known_job::{JobExecution, JobFilter, KnownJob, Position, QueuedJob};
pub use limit::{CapacityWait, LimitId, LimitSource, LimitStatus};
pub use loss::{JobEnd, Loss, LossCause, LossReport, LostJob, PodLoss, RerunState};
pub use pod::{Exit, HookResource, HookResourceKind, JobPodUsage, PendingReason, PodFacts, PodStage, PodUsage};
pub use pvc::{PvcFacts, PvcRelease, PvcUpdate, Quarantine};
pub use reason::{Diagnostic, Reason};
pub use record::{JobRecord, JobUsage, NoUsage, RunnerRecord};
pub use refusal::Refusal;
pub use repair::{Repair, RepairKind};
pub use rerun::{Decline, RerunPolicy, RerunTarget, Run, RunHead, RunJob, Steps};
pub use risk::{Risk, RiskFinding};
pub use rollout::{RevisionStatus, RolloutProgress, RolloutStatus};
pub use scale_set::{
    Assignment, AssignmentKey, Batch, Change, JobResult, ListedRunner, Removal, RunnerList, ScaleSetLocation,
    ScaleSetReport, SessionEvent, Statistics,
};
pub use scope::{GitHubUrl, Scope, ScopeKind};
pub use secret::WebhookSecret;
pub use snapshot::{Counts, HeldBack, HoldReason, LaunchLimits, PoolConfig, Snapshot, SourceCounts};
pub use throttle::{Backoff, RateLimiter};
pub use time::{Calendar, Monotonic, earlier, elapsed, later};
