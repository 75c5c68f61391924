//! A fake GitHub: its REST API, scale-set service, webhooks, runners, and the web pages that create an App.
//!
//! ```text
//! api/      HTTP in, HTTP out ──▶ world/  jobs, scale sets, runners, tokens, timers ──▶ hooks    deliveries
//! process   the runner in a pod ─▶        behind one mutex, with no I/O             ──▶ stats    what tests read
//! control   what tests do ───────▶
//! ```
//!
//! It shares no code with our client, so that a bug in shared code cannot make the two agree. Where GitHub's behaviour
//! is unknown or varies, [`Settings`] chooses it. Given a seed and a paused clock, it is deterministic.
//!
//! Every organisation, repository and enterprise exists, and every enterprise contains all organisations. A credential
//! exists only once it has been added.

mod api;
mod app_control;
mod control;
mod faults;
mod hooks;
mod job;
mod keys;
mod operation;
mod process;
mod scope;
mod server;
mod settings;
mod stats;
#[cfg(test)]
mod tests;
mod world;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

pub use faults::{Effect, Fault};
pub use hooks::Hook;
pub use job::{Conclusion, Interruption, Job, JobState, JobStatus, RerunRecord, RunStatus};
pub use keys::AppKey;
pub use operation::Operation;
pub use process::RunnerBehavior;
pub use scope::Group;
pub use server::{Server, Tls};
pub use settings::{
    AfterLastAssignment, BackEnd, BusyMessage, Delay, Freshness, Oddities, Order, SessionLoss, Settings,
};
pub use stats::{AppStatus, KilledJob, RecordedRequest, RunnerStatus, ScaleSetStatus, Stats};

use super::Clock;
use world::World;

/// A handle: clones share one GitHub.
#[derive(Clone)]
pub struct GitHub {
    world: Arc<Mutex<World>>,
}

impl GitHub {
    /// A GitHub whose web pages would be at `url`. [`GitHub::serve`] replaces that with the address it listens on.
    pub fn new(url: &str, clock: Clock, seed: u64) -> Self {
        Self { world: Arc::new(Mutex::new(World::new(url, clock, seed))) }
    }

    /// The web URL, with no trailing slash.
    pub fn url(&self) -> String {
        self.world().url.clone()
    }

    /// Fires timers and delivers webhooks, for ever. Without it no job ends and nothing expires.
    pub async fn run(&self) {
        let wakeup = self.world().timers.wakeup();
        let mut deliveries = FuturesUnordered::new();
        loop {
            let pause = {
                let mut world = self.world();
                deliveries.extend(world.fire_timers().into_iter().map(|delivery| self.deliver(delivery)));
                world.timers.time_to_next(world.now).unwrap_or(Duration::from_secs(3600))
            };
            tokio::select! {
                biased;
                Some(()) = deliveries.next() => {}
                () = wakeup.notified() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock().unwrap_or_else(PoisonError::into_inner);
        world.now = world.clock.wall();
        world
    }
}
