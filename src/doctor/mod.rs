//! The checks of `startline doctor`. Each file observes one thing, and evaluates it in pure functions. All are
//! read-only.
//!
//! The checks are split between two processes, because only the leader has the controller's key, clock, proxy and CA.
//!
//! ```text
//! the CLI (caller.rs)                       the leader (leader.rs)
//!   Deployment, Secrets, replicas, Lease      version, CRD, RBAC, pools, dry runs
//!   asks the leader's console ──────────────▶ GitHub
//!   sends the ping ◀───────────────────────── findings, and a ping that it has signed
//! ```
//!
//! If no leader answers, the CLI runs the leader's cluster checks itself. It also judges the pools' risks itself
//! (preview.rs) if the leader is too old to.

mod caller;
mod check;
mod cluster;
mod github;
mod history;
mod leader;
mod no_leader;
mod pools;
mod preview;
mod rbac;
mod references;
mod replicas;
mod risks;
mod route;
mod stored;
#[cfg(test)]
mod tests;
mod webhook;

pub use caller::{InstallationChecker, check_credentials_dir, no_cluster, retry_while_failing};
pub use check::{Check, Report, Status};
pub use leader::{Findings, LEADER_CHECKS_TIMEOUT, LeaderChecker};
pub use webhook::Pinger;

/// The most calls in flight to one server.
const MAX_CONCURRENT_CALLS: usize = 8;

/// Runs a few calls at a time, and returns their results in order.
async fn run_concurrently<T>(calls: Vec<impl Future<Output = T>>) -> Vec<T> {
    use futures::StreamExt;
    futures::stream::iter(calls).buffered(MAX_CONCURRENT_CALLS).collect().await
}
