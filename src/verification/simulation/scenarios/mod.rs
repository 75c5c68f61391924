//! One incident each, most of them reported by users of other autoscalers. Times are the defaults.

mod caches;
mod clusters;
mod console;
mod counting;
mod events;
mod leaving;
mod limits;
mod pods;
mod replicas;
mod restarts;
mod routing;
mod runners;
mod throttling;

/// What every scenario needs.
mod prelude {
    pub use serde_json::json;

    pub use crate::{
        fakes::{
            github::{Delay, Effect, Fault, Job, JobState, Operation, PodBehavior as RunnerFate},
            node::{Outcome, PodBehavior as PodFate, PodFault},
        },
        model::{Reason, RepairKind},
        verification::simulation::{World, mins, secs},
    };
}
