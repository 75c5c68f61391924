//! What a runner's pod looks like, and what its status means. Nothing here does I/O.

mod build;
mod facts;
mod patch;
#[cfg(test)]
mod tests;

pub use build::{Owner, STOCK_IMAGE, build, secret};
pub use facts::facts;
pub use patch::{busy_patch, wake_patch};

/// The pool's name.
pub const POOL_LABEL: &str = "startline.dev/pool";
/// The id of the pool's record. It tells the pods of a deleted pool from those of a new one with the same name.
pub const RECORD_LABEL: &str = "startline.dev/record";
/// `true` while the runner has a job.
pub const BUSY_LABEL: &str = "startline.dev/busy";

const REVISION_ANNOTATION: &str = "startline.dev/revision";
const RUNNER_ID_ANNOTATION: &str = "startline.dev/runner-id";
const SAFE_TO_EVICT_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
