//! How many runners to start.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    action::Purpose,
    observed::{BOOT_PATIENCE, Observed},
    retire::Retirements,
    runner::{Runner, Secret},
    settings::{Mode, Settings},
};
use crate::{
    model::{earlier, elapsed},
    scaling::demand::Demand,
};

/// A working idle runner gets a job in seconds. This leaves time to replace one within the promised minute.
const PATIENCE: Duration = Duration::from_secs(45);
/// A probe that has neither failed nor worked by now may be stuck on its node, so another is tried.
const SLOW_PROBE: Duration = Duration::from_secs(30);

/// The jobs that have waited too long beside idle runners older than themselves, which prove nothing.
pub(super) fn passed_over(seen: &Observed, demand: &Demand, now: Timestamp) -> usize {
    let is_idle = |runner: &Runner| runner.is_available() && runner.online.is_some();
    if seen.runners.count(is_idle) == 0 || seen.offering_since.is_none_or(|since| elapsed(since, now) < PATIENCE) {
        return 0;
    }
    let supply = seen.runners.unsettled().map(|(_, runner)| runner).filter(|runner| runner.is_supply(now));
    let mut came_up: Vec<_> =
        supply.map(|runner| runner.came_up.filter(|_| is_idle(runner)).unwrap_or(Timestamp::MAX)).collect();
    came_up.sort_unstable();

    // Newest job first, each takes the newest runner left, if that one came up after it.
    let cutoff = if demand.probing { now } else { earlier(now, PATIENCE) };
    let overdue = demand.waiting.iter().rev().filter(|since| **since <= cutoff);
    let unserved = overdue.filter(|since| came_up.pop_if(|up| *up >= **since).is_none()).count();
    unserved.min(came_up.len())
}

pub(super) fn choose(
    seen: &Observed,
    settings: &Settings,
    demand: &Demand,
    passed_over: usize,
    retirements: &Retirements,
    now: Timestamp,
) -> Vec<Purpose> {
    if seen.scale_set.is_none() || !matches!(settings.mode, Mode::Serving | Mode::Drained) {
        return Vec::new();
    }
    let runners = &seen.runners;
    // A failed start is replaced in a later pass, once the back-off that it causes is in force.
    let stays = |name| retirements.get(name).is_none_or(|why| why.is_failed_start());
    let supply = runners.unsettled().filter(|(name, runner)| runner.is_supply(now) && stays(*name)).count();
    // It may yet connect, so it stays. But no job waits for it any longer.
    let silent = runners.available().filter(|runner| runner.silent_for() >= BOOT_PATIENCE).count();
    let for_jobs = demand.waiting.len().saturating_sub(supply.saturating_sub(silent)).max(passed_over);
    let wanted = (demand.waiting.len() + settings.warm_runners()).saturating_sub(supply).max(for_jobs);

    let room = settings.max_runners.saturating_sub(runners.count(|runner| runner.holds_slot(now)));
    let awaiting_credential = runners.count(|runner| runner.secret == Secret::Coming);
    let allowed = room.min(seen.pace.at_once(now).saturating_sub(awaiting_credential));

    if let Some(backoff) = &seen.backoff {
        // A shared pool that is blocked is offered no jobs, so it must find out by itself that it has recovered.
        let worth_trying = wanted > 0 || (settings.shared && settings.mode == Mode::Serving);
        let probe = worth_trying
            && allowed > 0
            && now >= backoff.retry_at
            && seen.probe().is_none_or(|probe| !probe.is_supply(now) || elapsed(probe.born, now) >= SLOW_PROBE);
        return probe.then_some(Purpose::Probe).into_iter().collect();
    }
    let purpose = |place| match place < for_jobs {
        true if demand.probing => Purpose::Probe,
        true => Purpose::JobWaiting,
        false => Purpose::Warm,
    };
    (0..wanted.min(allowed)).map(purpose).collect()
}
