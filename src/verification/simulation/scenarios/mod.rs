//! Each test reproduces one incident, most of them reported by users of other autoscalers. Timeouts are the defaults.

mod caches;
mod clusters;
mod console;
mod counting;
mod events;
mod network;
mod own_objects;
mod passing_trouble;
mod pods;
mod protection;
mod rate_limits;
mod replicas;
mod restarts;
mod risks;
mod rollouts;
mod routing;
mod runners;
mod scale_sets;
mod sharing;
mod teardown;
mod throttling;
mod uncounted_jobs;
mod wrong_listings;

/// What every scenario needs.
mod prelude {
    pub use serde_json::json;

    pub use crate::{
        fakes::{
            github::{Delay, Effect, Fault, Job, JobState, Operation, RunnerBehavior},
            node::{Outcome, PodBehavior, PodFault},
        },
        model::{Reason, RepairKind},
        verification::simulation::{World, mins, secs},
    };
}
