//! The words that the other modules share. This module imports none of them.

mod detail;
mod ids;
mod job;
mod known;
mod pod;
mod pvc;
mod reason;
mod repair;
mod scale_set;
mod scope;
mod secret;
mod snapshot;
pub mod text;
mod throttle;
mod time;

pub use detail::{Assigned, Detail, JobExecution, RunnerState, RunnerView, Waits};
pub use ids::{CredentialName, JobId, PoolId, PoolKey, PvcName, RunId, RunnerId, RunnerName, ScaleSetId, SessionId};
pub use job::{Delivery, Job, JobEvent, JobRef, JobState, Labels, Repository, Signers};
pub use known::{JobFilter, KnownJob};
pub use pod::{Exit, HookResource, HookResourceKind, PendingReason, PodFacts, PodStage, PodUsage};
pub use pvc::{PvcFacts, PvcRelease, PvcUpdate, Quarantine};
pub use reason::{Diagnostic, Reason};
pub use repair::{Repair, RepairKind};
pub use scale_set::{
    Assignment, AssignmentKey, Batch, Change, ListedRunner, Removal, RunnerList, SessionEvent, Statistics,
};
pub use scope::{GitHubUrl, Scope, ScopeKind};
pub use secret::WebhookSecret;
pub use snapshot::{Counts, PoolConfig, Snapshot, Snapshots, SourceCounts};
pub use throttle::{Backoff, RateLimiter};
pub use time::{Calendar, Monotonic, earlier, elapsed, later};
