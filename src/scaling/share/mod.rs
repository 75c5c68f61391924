//! Divides the room under quotas among pools. It is the one decision that spans them.
//!
//! ```text
//! quotas, refusals ─▶ Limit ─┐
//! each pool's Claim ─────────┴─▶ Ledger ─▶ allocate ─▶ the pool's Share ─▶ its plan
//! ```
//!
//! A pool that any limit applies to asks the [`Ledger`] before each plan. The answer comes from [`allocate`], over the
//! latest claims of all pools, so room that is another pool's stays free until that pool asks.

mod allocate;
mod entry;
mod ledger;
mod limit;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::ledger::Ledger;
use crate::model::{
    CapacityWait, LimitStatus, Monotonic,
    quota::{Amounts, RunnerSize},
};

/// What a pool has and wants.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub priority: i32,
    /// `None` until it has been measured. Until then the pool gets no room.
    pub size: Option<Arc<RunnerSize>>,
    /// The same for the revision that is being rolled out.
    pub trial_size: Option<Arc<RunnerSize>>,
    pub usage: Usage,
    pub wants: Wants,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Those that are launching included.
    pub runners: usize,
    /// How many of them have a pod that the watch has shown, and what those request. An edit may have changed the size.
    pub seen: (usize, Amounts),
    /// How many were launched so lately that a quota's status may not include them yet.
    pub just_launched: usize,
    pub without_job_pod: usize,
    /// How many no job needs, and could be retired.
    pub spare: usize,
    /// How many are being retired.
    pub stopping: usize,
    /// Further runners, which ended so lately that a quota may still count them.
    pub just_ended: usize,
}

/// The launches that the pool would make if there were room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wants {
    pub for_jobs: usize,
    pub warm: usize,
    /// How many of the warm ones only a forecast wants.
    pub forecast: usize,
    pub trial: Option<Trial>,
    /// How many of the first two can begin in one plan. Room is kept for the others.
    pub at_once: usize,
    /// When the oldest job without a runner arrived.
    pub since: Option<Monotonic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trial {
    /// It counts as a job, or an edit would never be tried while room is short.
    First,
    /// It counts as a warm runner, so that a bad edit takes no job's room twice.
    Retry,
}

/// A pool's part of the room.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub launches: usize,
    pub may_launch_trial: bool,
    /// How many spare runners to retire, for another pool's job.
    pub retire: usize,
    /// How many runners it could launch if it had the jobs. It includes `launches`.
    pub room: usize,
    /// How many runners it would have if every pool that uses its limits had a backlog.
    pub fair_runners: usize,
    pub wait: Option<CapacityWait>,
    pub trial_wait: Option<CapacityWait>,
    pub limits: Vec<Arc<LimitStatus>>,
}

impl Share {
    pub fn cannot_fit(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.place.is_none())
    }
}
