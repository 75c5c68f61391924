//! The installation's overall health: what is wrong, and what to do. `startline status` and the dashboard both show this.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::report::{Health, Level, PoolStatus, Problem};
use crate::model::{Diagnostic, Reason, elapsed, text::count};

/// Deliveries can overtake each other, so a few that seem missed mean nothing.
const MISSES_WORTH_A_WARNING: usize = 3;
const MISSES_COUNT_FOR: Duration = Duration::from_mins(15);
/// A delivery counts as missed up to 35 s after its job starts, so a shorter quiet proves nothing.
const MISSES_END_AFTER: Duration = Duration::from_mins(1);

/// What is known beyond each pool's status.
#[derive(Default)]
pub(super) struct Evidence {
    /// How many jobs have long matched no pool, and why the oldest of them does not.
    pub unmatched: Option<(usize, Diagnostic)>,
    /// By pool, why a job behind the oldest one is held up. The oldest may have just got what the others still lack.
    pub held_up: BTreeMap<String, Diagnostic>,
    /// When each missed webhook was noticed, by pool.
    pub missed_webhooks: BTreeMap<String, Vec<Timestamp>>,
    pub last_delivery: Option<Timestamp>,
    pub history: Option<Diagnostic>,
}

/// How bad it is that a pool, or its oldest job, has this reason.
pub(super) fn level(reason: Reason, is_ready: bool) -> Level {
    match reason {
        Reason::Ready | Reason::RunnerStarting | Reason::AwaitingApproval => Level::Good,
        // Someone has asked for these, or they pass by themselves.
        Reason::PoolDrained | Reason::Standby | Reason::Unknown => Level::Warning,
        _ if is_ready => Level::Warning,
        _ => Level::Critical,
    }
}

/// Whether a job with this reason lacks something that a person can supply.
pub(super) fn is_shortage(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::Unschedulable
            | Reason::VolumeUnavailable
            | Reason::ImagePullFailed
            | Reason::PoolFull
            | Reason::WaitingForCapacity
    )
}

pub(super) fn assess(pools: &[PoolStatus], evidence: Evidence, now: Timestamp) -> Health {
    let mut problems = Vec::<Problem>::new();
    // Pools that share a reason share an entry, with the first one's message.
    let mut add = |level: Level, pool: Option<&String>, verdict: &Diagnostic| match problems
        .iter_mut()
        .find(|known| (known.level, known.verdict.reason) == (level, verdict.reason))
    {
        Some(known) => known.pools.extend(pool.filter(|pool| known.pools.last() != Some(pool)).cloned()),
        None => problems.push(Problem { level, pools: pool.into_iter().cloned().collect(), verdict: verdict.clone() }),
    };
    for pool in pools {
        let own = level(pool.verdict.reason, pool.ready);
        if own > Level::Good {
            add(own, Some(&pool.pool), &pool.verdict);
        } else if let Some(verdict) = evidence.held_up.get(&pool.pool) {
            add(Level::Warning, Some(&pool.pool), verdict);
        }
        pool.warnings.iter().for_each(|warning| add(Level::Warning, Some(&pool.pool), warning));
    }
    if let Some((jobs, oldest)) = &evidence.unmatched {
        let message = format!("no pool will run {}. For the oldest: {}", count(*jobs, "queued job"), oldest.message);
        add(Level::Warning, None, &Diagnostic::new(Reason::NoMatchingPool, message, &oldest.fix));
    }
    if let Some((level, verdict)) = missed_webhooks(&evidence, now) {
        let affected =
            evidence.missed_webhooks.iter().filter(|(_, times)| times.iter().any(|at| still_counts(*at, now)));
        affected.for_each(|(pool, _)| add(level, Some(pool), &verdict));
    }
    if let Some(Diagnostic { message, fix, .. }) = &evidence.history {
        let message = format!("history is not being written: {message}");
        add(Level::Warning, None, &Diagnostic::new(Reason::HistoryUnavailable, message, fix));
    }
    problems.sort_by_key(|problem| std::cmp::Reverse(problem.level));
    let level = problems.first().map_or(Level::Good, |worst| worst.level);
    Health { level, headline: headline(pools, &problems), problems }
}

fn still_counts(missed: Timestamp, now: Timestamp) -> bool {
    elapsed(missed, now) < MISSES_COUNT_FOR
}

fn missed_webhooks(evidence: &Evidence, now: Timestamp) -> Option<(Level, Diagnostic)> {
    let recent = Vec::from_iter(evidence.missed_webhooks.values().flatten().filter(|at| still_counts(**at, now)));
    let last = **recent.iter().max().filter(|_| recent.len() >= MISSES_WORTH_A_WARNING)?;
    // With no jobs there are no misses either, so only a delivery shows that the trouble is over.
    let (level, message, fix) = match elapsed(last, now) < MISSES_END_AFTER || evidence.last_delivery <= Some(last) {
        true => (
            Level::Warning,
            "GitHub's webhook deliveries are being lost. Jobs still run, but can start later".to_owned(),
            "see the webhook's recent deliveries at GitHub, and run `startline doctor`",
        ),
        false => (
            Level::Good,
            format!("no webhook delivery has been missed since {}", last.strftime("%H:%M:%S UTC")),
            "nothing to do",
        ),
    };
    Some((level, Diagnostic::new(Reason::WebhooksMissed, message, fix)))
}

fn headline(pools: &[PoolStatus], problems: &[Problem]) -> String {
    let stopped = pools.iter().filter(|pool| pool.level == Level::Critical).count();
    match (stopped, problems.iter().filter(|problem| problem.level > Level::Good).count(), pools.len()) {
        (0, 0, 0) => "no pools yet".into(),
        (0, 0, 1) => "all is well: the pool is taking jobs".into(),
        (0, 0, all) => format!("all is well: {all} pools are taking jobs"),
        (0, 1, _) => "1 thing needs attention".into(),
        (0, things, _) => format!("{things} things need attention"),
        (_, _, 1) => "the pool is not ready".into(),
        (stopped, _, all) => format!("{stopped} of {all} pools {} not ready", if stopped == 1 { "is" } else { "are" }),
    }
}
