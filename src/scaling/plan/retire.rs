//! Which runners should go. Choosing one only leads to asking GitHub, which refuses if it is busy.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{
    action::Ending,
    observed::Observed,
    runner::{Runner, Secret, Status},
    settings::{Mode, Settings},
};
use crate::{
    model::{PendingReason, RunnerName, earlier, elapsed},
    scaling::demand::Demand,
};

/// Lets the kubelet's first retry, after 10 s, mend a pull that a busy registry turned down.
const IMAGE_GRACE: Duration = Duration::from_secs(15);
/// Counted from our Secret's existing. Past it, the container lacks something else.
const CONTAINER_GRACE: Duration = Duration::from_secs(30);
const UNREACHABLE_GRACE: Duration = Duration::from_secs(10);
/// A runner reconnects by itself after a short break.
const OFFLINE_LIMIT: Duration = Duration::from_secs(85);
/// Leaves a wrapper script time to finish its work after the job.
const AFTER_JOB_GRACE: Duration = Duration::from_mins(2);
/// A drained pool's starting runners outlast a short dip in the count, and no more.
const DRAIN_GRACE: Duration = Duration::from_secs(2);

pub(super) type Retirements = BTreeMap<RunnerName, Ending>;

pub(super) fn choose(
    seen: &Observed,
    settings: &Settings,
    demand: &Demand,
    passed_over: usize,
    now: Timestamp,
) -> Retirements {
    let mut chosen = Retirements::new();
    let mut sound = Vec::new();
    for (name, runner) in seen.runners.unsettled() {
        if runner.ending.is_some()
            || runner.has_stopped()
            || runner.secret == Secret::Coming
            || !runner.github.is_free(now)
        {
            continue;
        }
        let flaw = match runner.job {
            Some(_) => flaw_of_busy(runner, now),
            None => flaw_of_available(runner, seen, settings, demand, now),
        };
        match flaw {
            Some(why) => drop(chosen.insert(name.clone(), why)),
            None if runner.job.is_none() => sound.push((name, runner)),
            None => {}
        }
    }

    // Idle before starting. Of the idle the oldest go first; of the starting, those furthest from ready.
    let (mut idle, mut starting): (Vec<_>, Vec<_>) = sound.into_iter().partition(|(_, runner)| runner.online.is_some());
    idle.sort_by_key(|(_, runner)| runner.came_up);
    starting.sort_by_key(|(_, runner)| (runner.came_up.is_some(), std::cmp::Reverse(runner.born)));
    let mut take =
        |from: &mut Vec<(&RunnerName, &Runner)>, count: usize, why: Ending, fits: &dyn Fn(&Runner) -> bool| {
            let taken = from.extract_if(.., |(_, runner)| fits(runner)).take(count);
            taken.map(|(name, _)| chosen.insert(name.clone(), why)).count()
        };

    let staying = seen.runners.count(|runner| runner.is_busy(now)) + idle.len() + starting.len();
    let mut over_maximum = staying.saturating_sub(settings.max_runners);
    over_maximum -= take(&mut starting, over_maximum, Ending::Unwanted, &|_| true);
    take(&mut idle, over_maximum, Ending::Unwanted, &|_| true);

    // Each one that goes makes room for the fresh runner that replaces it.
    let already_going = seen.runners.count(|runner| runner.holds_slot(now) && runner.ending.is_some());
    take(&mut idle, passed_over.saturating_sub(already_going), Ending::PassedOver, &|_| true);

    let spare = (idle.len() + starting.len()).saturating_sub(demand.waiting.len() + settings.warm_runners());
    if settings.mode == Mode::Drained {
        let left = spare - take(&mut idle, spare, Ending::Unwanted, &|_| true);
        take(&mut starting, left.min(seen.surplus.held_since(earlier(now, DRAIN_GRACE))), Ending::Unwanted, &|_| true);
    } else {
        let lasting = spare.min(seen.surplus.held_since(earlier(now, settings.idle_timeout)));
        let rested = |runner: &Runner| runner.online.is_some_and(|since| elapsed(since, now) >= settings.idle_timeout);
        let left = lasting - take(&mut idle, lasting, Ending::Surplus, &rested);
        // From the scale set alone a cancellation looks like a dip, and the pod may have waited minutes for its node.
        take(&mut starting, left.min(seen.withdrawn), Ending::Surplus, &|_| true);
    }
    chosen
}

fn flaw_of_available(
    runner: &Runner,
    seen: &Observed,
    settings: &Settings,
    demand: &Demand,
    now: Timestamp,
) -> Option<Ending> {
    let lasted = |since: Timestamp, limit: Duration| elapsed(since, now) >= limit;
    let snagged = match (runner.snag(), runner.secret) {
        (Some((PendingReason::Image(_), since)), _) => lasted(since, IMAGE_GRACE),
        (Some((PendingReason::Container(_), since)), Secret::Made(made)) => lasted(since.max(made), CONTAINER_GRACE),
        _ => false,
    };
    let offline = runner.listed_as(Status::Offline);

    if settings.mode == Mode::Deleted {
        Some(Ending::Unwanted)
    } else if runner.lost_scale_set {
        Some(Ending::ScaleSetDeleted)
    } else if settings.revision.as_ref().is_some_and(|revision| *revision != runner.revision) {
        Some(Ending::Outdated)
    } else if runner.unreachable_for(now).is_some_and(|time| time >= UNREACHABLE_GRACE) {
        Some(Ending::NodeLost)
    } else if snagged {
        Some(Ending::Snagged)
    } else if runner.listed_as(Status::Absent).is_some() {
        Some(Ending::Unlisted)
    } else if runner.online.is_some() {
        offline.filter(|listed| elapsed(listed.first, listed.last) >= OFFLINE_LIMIT).map(|_| Ending::Offline)
    } else if lasted(runner.born, settings.start_timeout) && has_been_looked_for(runner) {
        Some(Ending::StartTimeout)
    } else {
        (!demand.waiting.is_empty() && runner.silent_for() >= seen.boot_patience).then_some(Ending::NeverOnline)
    }
}

/// After a restart, a runner that has idled for hours looks like one that never started, until an audit comes.
fn has_been_looked_for(runner: &Runner) -> bool {
    runner.running_since().is_none() || runner.listed.is_some()
}

fn flaw_of_busy(runner: &Runner, now: Timestamp) -> Option<Ending> {
    let listed = runner.listed?;
    let since = listed.first.max(runner.job.as_ref()?.at);
    match listed.status {
        Status::Absent if elapsed(since, now) >= AFTER_JOB_GRACE => Some(Ending::Unlisted),
        Status::Idle | Status::Offline if elapsed(since, listed.last) >= AFTER_JOB_GRACE => Some(Ending::NotBusy),
        _ => None,
    }
}
