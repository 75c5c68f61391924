//! What a runner's pod looks like, and what its status means. Nothing here does I/O.

mod build;
mod charge;
mod dind;
mod edit;
mod facts;
mod guard;
mod hooks;
mod lean;
mod loss;
#[cfg(test)]
mod mode_tests;
mod network;
mod owner;
mod patch;
#[cfg(test)]
mod tests;
mod usage;

pub use build::{CachePvcs, STOCK_COMMAND, STOCK_IMAGE, build, controller, secret};
pub use charge::runner_requests;
pub(super) use charge::{add_defaults, charge, job_pod_is_foreseeable, sample_job_pod};
pub use facts::facts;
pub use hooks::service_account_name;
pub(super) use lean::LeanPod;
pub use owner::Owner;
pub use patch::{Protection, busy_patch, busy_patch_parts, wake_patch};
pub(super) use usage::{amounts, job_pod_usage, merged};

/// The pool's name.
pub const POOL_LABEL: &str = "startline.dev/pool";
/// The [`PoolId`](crate::model::PoolId). It distinguishes the pods of a deleted pool from those of a new one with the
/// same name.
pub const POOL_ID_LABEL: &str = "startline.dev/record";
/// `true` while the runner has a job.
pub const BUSY_LABEL: &str = "startline.dev/busy";

/// The labels by which controller pods are recognised.
pub(super) const CONTROLLER_LABELS: [(&str, &str); 2] =
    [("app.kubernetes.io/name", "startline"), ("app.kubernetes.io/component", "controller")];

/// The id of the scale set that the runner is registered in.
pub const SCALE_SET_ANNOTATION: &str = "startline.dev/scale-set";

pub(super) const REVISION_ANNOTATION: &str = "startline.dev/revision";
/// Present if the user's template sets `safe-to-evict`, which we must then never change.
const KEEP_SAFE_TO_EVICT_ANNOTATION: &str = "startline.dev/keep-safe-to-evict";
const SAFE_TO_EVICT_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const RUNNER_ID_ANNOTATION: &str = "startline.dev/runner-id";
