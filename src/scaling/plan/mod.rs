//! What to do about one pool. No I/O and no clock.
//!
//! Each pass of the pool's loop goes the same way:
//!
//! 1. [`Observed::observe`] takes in what has happened.
//! 2. [`Observed::reckon`] sets it against the webhook view and gives the [`Demand`].
//! 3. [`plan`] turns both into actions, each with its cause.
//! 4. [`Observed::commit`] notes that they are under way, so that the next pass does not repeat them.

mod action;
mod backoff;
mod capacity;
mod event;
mod explain;
mod launch;
mod observed;
mod pace;
mod pods;
mod progress;
mod reckon;
mod retire;
mod roster;
mod runner;
mod runners;
mod settings;
mod shelf;

use jiff::Timestamp;

#[cfg(test)]
pub use action::Purpose;
pub use action::{Action, Ending};
pub use backoff::Stage;
pub use event::{Event, LaunchFailure, Outcome};
pub use explain::diagnostic;
pub use observed::Observed;
pub use pods::{Departed, Parent};
pub use roster::Worker;
pub use settings::{Mode, Settings};
pub use shelf::{Chore, Loan, Shelf};

use crate::{model::RunnerName, scaling::demand::Demand};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub actions: Vec<(RunnerName, Action)>,
    /// What to tell GitHub that the pool can run.
    pub capacity: usize,
    /// An early audit would let the pool return to full speed sooner.
    pub wants_audit: bool,
}

pub fn plan(
    seen: &Observed,
    settings: &Settings,
    demand: &Demand,
    now: Timestamp,
    mut new_name: impl FnMut() -> RunnerName,
) -> Plan {
    let passed_over = launch::passed_over(seen, demand, now);
    let retirements = retire::choose(seen, settings, demand, passed_over, now);
    let launches = launch::choose(seen, settings, demand, passed_over, &retirements, now);

    let mut actions: Vec<_> = launches.into_iter().map(|purpose| (new_name(), Action::Launch(purpose))).collect();
    for (name, runner) in seen.runners.unsettled() {
        let steps = [runner.next_in_cluster(now), runner.next_at_github(retirements.get(name).copied(), now)];
        actions.extend(steps.into_iter().flatten().map(|action| (name.clone(), action)));
    }
    Plan { actions, capacity: capacity::advertised(seen, settings, demand, now), wants_audit: seen.awaits_probe() }
}
