//! The whole controller in one thread, under a virtual clock, against the stand-ins for GitHub and Kubernetes.
//!
//! Nothing of the product is replaced but its sockets. [`scenarios`] tell one incident each. [`storm`] draws
//! faults from a seed. In both, the [`invariants`] checks the promises on every write and every second.

mod invariants;
mod scenarios;
mod site;
mod storm;
mod trace;
mod wire;
mod world;

use std::time::Duration;

pub use site::Site;
pub use world::World;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn mins(minutes: u64) -> Duration {
    Duration::from_mins(minutes)
}
