//! What to tell GitHub that the pool can run. It assigns jobs up to this total and no further.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    backoff::Stage,
    observed::Observed,
    runner::Runner,
    settings::{Mode, Settings},
};
use crate::{
    model::{PendingReason, earlier, elapsed},
    scaling::demand::Demand,
};

/// Long enough for most schedulers, and short enough that other clusters get the jobs within a minute.
pub(super) const UNSCHEDULABLE_LIMIT: Duration = Duration::from_secs(45);
/// The count trails a pod's exit by a moment. That is not worth a new poll.
const GHOST_AGE: Duration = Duration::from_secs(10);

pub(super) fn advertised(seen: &Observed, settings: &Settings, demand: &Demand, now: Timestamp) -> usize {
    if settings.mode != Mode::Serving || settings.max_runners == 0 {
        return 0;
    }
    // GitHub counts these against the capacity, though none of them has a slot here.
    let dead_weight = demand.phantom + seen.ghosts.held_since(earlier(now, GHOST_AGE));
    if !is_blocked(seen, settings, now) {
        // GitHub may be holding these back for dead weight that a wrong count hides from us.
        return settings.max_runners + dead_weight + demand.set_aside.min(settings.max_runners);
    }
    let starts_are_failing = seen.backoff.as_ref().is_some_and(|backoff| backoff.stage == Stage::Online);
    let will_work = |runner: &Runner| {
        runner.online.is_some() || (!starts_are_failing && runner.snag().is_none() && runner.facts().is_some())
    };
    let working = seen.runners.count(|runner| runner.holds_slot(now) && runner.ending.is_none() && will_work(runner));
    // On its own, a pool keeps one job coming, to try its luck on. A shared one leaves that job to the others.
    (working + usize::from(!settings.shared)).min(settings.max_runners) + dead_weight
}

/// Whether new jobs are better off elsewhere.
pub(super) fn is_blocked(seen: &Observed, settings: &Settings, now: Timestamp) -> bool {
    seen.backoff.is_some() || (settings.shared && unschedulable(seen, UNSCHEDULABLE_LIMIT, now).is_some())
}

/// The scheduler's words on a pod that has waited at least this long for a node.
pub(super) fn unschedulable(seen: &Observed, at_least: Duration, now: Timestamp) -> Option<&str> {
    seen.runners.available().find_map(|runner| match runner.snag() {
        Some((PendingReason::Unschedulable(message), since)) if elapsed(since, now) >= at_least => {
            Some(message.as_ref())
        }
        _ => None,
    })
}
