//! The words that the other modules share. This module imports none of them.

mod cache;
mod detail;
mod ids;
mod job;
mod known;
mod pod;
mod reason;
mod repair;
mod scale_set;
mod scope;
mod secret;
mod snapshot;
pub mod text;
mod time;

pub use cache::{ClaimFacts, ClaimNews, Return, SetAside};
pub use detail::{Assigned, Detail, RunnerState, RunnerView, Stint, Waits};
pub use ids::{
    ClaimName, CredentialName, JobId, PoolKey, RecordId, RunId, RunnerId, RunnerName, ScaleSetId, SessionId,
};
pub use job::{Delivery, Job, JobEvent, JobNote, JobState, Labels, Repository, Signers};
pub use known::{JobFilter, KnownJob};
pub use pod::{Exit, Offspring, OffspringKind, PodFacts, PodStage, PodUsage, Snag};
pub use reason::{Reason, Trouble};
pub use repair::{Repair, RepairKind};
pub use scale_set::{
    Assignment, AssignmentKey, Batch, Change, ListedRunner, Listing, Removal, SessionEvent, Statistics,
};
pub use scope::{GitHubUrl, Scope, ScopeKind};
pub use secret::WebhookSecret;
pub use snapshot::{Counts, Snapshot, Snapshots, Terms, Views};
pub use time::{earlier, elapsed, later};
