//! Replays the trace with fixed and forecast pools, and chooses the settings that reach a wait with the least idle time.

use std::{
    sync::atomic::{AtomicU64, AtomicUsize, Ordering},
    time::Duration,
};

use serde::Serialize;

use super::{figures::Figures, pools::PoolSpec, replay::Replay};
use crate::{crd::MAX_RUNNERS, scaling::PrewarmSettings, tools::history::Progress};

/// The targets that are tried, as parts of the start-up time. The default goal is the third.
const TARGETS: [f64; 5] = [0.05, 0.1, 0.2, 0.4, 0.6];
const DEFAULT_GOAL: f64 = 0.2;
/// The allowance of registrations permits no more.
const MOST_WARM: usize = 150;
/// With fewer, the advice would only fit a few bursts.
pub(super) const FEWEST_JOBS: usize = 50;
const FIXED_STEPS: i32 = 5;
/// For less, a setting that anyone can read is the better one.
const WORTHWHILE_SAVING: f64 = 0.1;
/// A forecast meets its target if its mean wait is at most this many times that.
const TOLERANCE: f64 = 1.25;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Advice {
    pub target_wait_seconds: f64,
    /// The settings to use, and a replay with them.
    pub advised: Figures,
    /// The forecast at the target, and the idle time of a fixed pool with the same mean wait, between two sizes.
    pub forecast_at_target: Figures,
    pub fixed_idle_seconds_at_same_wait: f64,
    /// By `minRunners`, and by `targetWait`. No pool has a `maxRunners` in these.
    pub fixed: Vec<Figures>,
    pub forecast: Vec<Figures>,
}

impl Advice {
    /// The part of a fixed pool's idle time that the forecast saves.
    pub fn saving(&self) -> Option<f64> {
        saving(&self.forecast_at_target, self.fixed_idle_seconds_at_same_wait)
    }
}

struct Sweep<'a> {
    replay: &'a Replay<'a>,
    pools: &'a [PoolSpec],
    progress: Progress<'a>,
    done: AtomicU64,
}

/// One for each pool. A pool with too few jobs gets none.
pub(super) fn advise(replay: &Replay, pools: &[PoolSpec], progress: Progress) -> Vec<Option<Advice>> {
    let (sweep, options) = (Sweep { replay, pools, progress, done: AtomicU64::new(0) }, replay.options);
    let part = |part: f64| Duration::from_secs(options.start_time.mul_f64(part).as_secs_f64().round().max(1.0) as u64);
    let goal =
        |pool: &PoolSpec| options.target_wait.or(pool.prewarm.map(|own| own.target_wait)).unwrap_or(part(DEFAULT_GOAL));
    let goals = Vec::from_iter(pools.iter().map(goal));

    // The first of these has the goals, and the others are for the chart.
    let others = TARGETS.map(|target| vec![part(target); pools.len()]).into_iter().filter(|targets| *targets != goals);
    let prewarm = |pool: &PoolSpec, target_wait| PoolSpec {
        prewarm: Some(PrewarmSettings { target_wait, max_warm: MOST_WARM }),
        is_alone: true,
        ..fixed_at(pool, 0)
    };
    let rounds = [goals.clone()].into_iter().chain(others);
    let forecast =
        sweep.replay_all(rounds.map(|targets| sweep.each(|index, pool| prewarm(pool, targets[index]))).collect());
    let waits = |index: usize| [goals[index].as_secs_f64(), wait(&forecast[index][0])];
    let fixed = sweep.fixed_pools(|index| forecast[index][0].peak_runners, waits);

    let advised = sweep.each(|index, pool| choose(pool, goals[index], &forecast[index][0], &fixed[index]));
    let advised = sweep.replay_all(vec![advised]);
    let advice = |index: usize| {
        let (mut forecast, fixed) = (forecast[index].clone(), fixed[index].clone());
        let forecast_at_target = forecast.first().filter(|own| own.jobs >= FEWEST_JOBS)?.clone();
        forecast.sort_by(|one, other| wait(one).total_cmp(&wait(other)));
        Some(Advice {
            target_wait_seconds: goals[index].as_secs_f64(),
            advised: advised[index].first()?.clone(),
            fixed_idle_seconds_at_same_wait: idle_at(&fixed, wait(&forecast_at_target)),
            forecast_at_target,
            fixed,
            forecast,
        })
    };
    (0..pools.len()).map(advice).collect()
}

impl Sweep<'_> {
    fn each(&self, change: impl Fn(usize, &PoolSpec) -> PoolSpec) -> Vec<PoolSpec> {
        self.pools.iter().enumerate().map(|(index, pool)| change(index, pool)).collect()
    }

    /// For each pool, its figures from 0 to `most` runners, with the two neighbouring sizes around each of `waits`.
    fn fixed_pools(&self, most: impl Fn(usize) -> usize, waits: impl Fn(usize) -> [f64; 2]) -> Vec<Vec<Figures>> {
        let size = |index, step| (most(index) as f64 + 1.0).powf(f64::from(step) / f64::from(FIXED_STEPS)) as usize - 1;
        let rounds = (0..=FIXED_STEPS).map(|step| self.each(|index, pool| fixed_at(pool, size(index, step))));
        let mut all = self.replay_all(rounds.collect());
        loop {
            for sizes in &mut all {
                sizes.sort_by_key(|own| own.min_runners);
                sizes.dedup_by_key(|own| own.min_runners);
            }
            // A line between distant sizes would overstate the fixed pool's idle time.
            let next = |index: usize, which: usize| next_size(&all[index], waits(index)[which]);
            let rounds = (0..2).filter(|which| (0..all.len()).any(|index| next(index, *which).is_some()));
            let rounds = rounds.map(|which| self.each(|index, pool| fixed_at(pool, next(index, which).unwrap_or(0))));
            let rounds = Vec::from_iter(rounds);
            if rounds.is_empty() {
                return all;
            }
            all.iter_mut().zip(self.replay_all(rounds)).for_each(|(sizes, more)| sizes.extend(more));
        }
    }

    /// Uses every core. Returns each pool's figures, in the order of the rounds.
    fn replay_all(&self, rounds: Vec<Vec<PoolSpec>>) -> Vec<Vec<Figures>> {
        let (next, total) = (AtomicUsize::new(0), self.done.load(Ordering::Relaxed) + rounds.len() as u64);
        let work = || {
            let taken = std::iter::from_fn(|| rounds.iter().enumerate().nth(next.fetch_add(1, Ordering::Relaxed)));
            Vec::from_iter(taken.map(|(round, pools)| {
                let figures = self.replay.run(pools, &|_, _| {}).pools;
                (self.progress)(self.done.fetch_add(1, Ordering::Relaxed) + 1, total, "replays with other settings");
                (round, figures)
            }))
        };
        let mut results = std::thread::scope(|scope| {
            let threads = std::thread::available_parallelism().map_or(1, Into::into).min(rounds.len());
            let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
            let results = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            Vec::from_iter(results.flatten())
        });
        results.sort_by_key(|(round, _)| *round);
        (0..self.pools.len()).map(|pool| results.iter().map(|(_, all)| all[pool].clone()).collect()).collect()
    }
}

fn fixed_at(pool: &PoolSpec, min_runners: usize) -> PoolSpec {
    PoolSpec { min_runners, max_runners: MAX_RUNNERS, prewarm: None, scheduled: None, ..pool.clone() }
}

fn wait(figures: &Figures) -> f64 {
    figures.mean_wait_seconds.unwrap_or(0.0)
}

/// The first two sizes between which the wait falls to `wanted`.
fn around(sizes: &[Figures], wanted: f64) -> Option<(&Figures, &Figures)> {
    let enough = sizes.iter().position(|size| wait(size) <= wanted)?;
    Some((&sizes[enough.saturating_sub(1)], &sizes[enough]))
}

fn next_size(sizes: &[Figures], wanted: f64) -> Option<usize> {
    let (fewer, enough) = around(sizes, wanted)?;
    (enough.min_runners > fewer.min_runners + 1).then(|| fewer.min_runners.midpoint(enough.min_runners))
}

fn idle_at(sizes: &[Figures], wanted: f64) -> f64 {
    let Some((fewer, enough)) = around(sizes, wanted) else {
        return sizes.last().map_or(0.0, |size| size.idle_seconds);
    };
    let towards_fewer = (wanted - wait(enough)) / (wait(fewer) - wait(enough)).max(f64::MIN_POSITIVE);
    enough.idle_seconds + (fewer.idle_seconds - enough.idle_seconds) * towards_fewer.min(1.0)
}

fn saving(forecast: &Figures, fixed_idle_seconds: f64) -> Option<f64> {
    (fixed_idle_seconds > 0.0).then(|| 1.0 - forecast.idle_seconds / fixed_idle_seconds)
}

/// Its limits are the most that the sweep used.
fn choose(pool: &PoolSpec, goal: Duration, forecast: &Figures, sizes: &[Figures]) -> PoolSpec {
    let is_worthwhile = saving(forecast, idle_at(sizes, wait(forecast))).is_some_and(|own| own >= WORTHWHILE_SAVING);
    let prewarm = forecast.prewarm.filter(|_| is_worthwhile && wait(forecast) <= TOLERANCE * goal.as_secs_f64());
    let fixed = around(sizes, goal.as_secs_f64()).map(|(_, enough)| enough).or(sizes.last());
    let best = fixed.filter(|_| prewarm.is_none()).unwrap_or(forecast);
    PoolSpec {
        max_runners: best.peak_runners.max(best.min_runners).max(1),
        prewarm: prewarm.map(|own| PrewarmSettings { target_wait: goal, max_warm: own.peak_warm }),
        ..fixed_at(pool, best.min_runners)
    }
}
