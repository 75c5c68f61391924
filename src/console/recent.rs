//! The last hour of each pool's counts, and the latest repairs. They outlast a pause in this replica's term as leader.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use serde::Serialize;

use super::{Inputs, lock, why::Overview};
use crate::model::{Calendar, Monotonic, Repair, Snapshot, elapsed, later};

const PERIOD: Duration = Duration::from_secs(5);
/// A job that has just started may not be in the snapshot yet, so it is left for the next sample.
const DETAIL_LAG: Duration = Duration::from_secs(2);
const KEPT_FOR: Duration = Duration::from_hours(1);
const REPAIRS_KEPT: usize = 50;
/// Pools come and go, and those that have gone are kept for a while.
const MAX_POOLS: usize = 2_000;

pub(super) type TimedRepair = Arc<(Monotonic, Repair)>;

/// By the pool's name. Times become calendar times only when read, so that setting the clock leaves no gap.
#[derive(Default)]
pub(super) struct Recent(Mutex<BTreeMap<String, OfPool>>);

#[derive(Default)]
struct OfPool {
    samples: VecDeque<(Monotonic, Counts)>,
    repairs: Vec<TimedRepair>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Counts {
    waiting: u32,
    starting: u32,
    idle: u32,
    busy: u32,
    /// Of the jobs that wait, and of those that have started since the sample before.
    oldest_wait_seconds: f32,
    /// The runners that `prewarm` wants, and the jobs that started in its pools since the sample before.
    forecast: u32,
    came: u32,
}

#[derive(Serialize)]
pub(super) struct Sample {
    /// In seconds since 1970.
    time: i64,
    #[serde(flatten)]
    counts: Counts,
}

impl Recent {
    pub async fn run(&self, inputs: &Inputs) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let (snapshots, now, mut pools) = (inputs.pools(), inputs.clock.now(), lock(&self.0));
            for (key, snapshot) in snapshots {
                let pool = pools.entry(key.label(inputs.several_namespaces)).or_default();
                let last = pool.samples.back().map(|(at, _)| *at);
                pool.samples.push_back((now, Counts::of(&snapshot, last, now)));
                pool.repairs = merged(&pool.repairs, &snapshot.detail.repairs);
            }
            let is_full = pools.len() > MAX_POOLS;
            pools.retain(|_, OfPool { samples, .. }| {
                samples.drain(..samples.partition_point(|(at, _)| elapsed(*at, now) >= KEPT_FOR));
                samples.back().is_some_and(|(at, _)| !is_full || *at == now)
            });
        }
    }

    /// The samples of one pool, or the sums over all pools. Oldest first.
    pub fn samples(&self, pool: Option<&str>, calendar: Calendar) -> Vec<Sample> {
        let (pools, mut sums) = (lock(&self.0), BTreeMap::<Monotonic, Counts>::new());
        let chosen = pools.iter().filter(|(name, _)| pool.is_none_or(|pool| pool == *name));
        chosen.flat_map(|(_, own)| &own.samples).for_each(|(at, counts)| sums.entry(*at).or_default().add(counts));
        sums.into_iter().map(|(at, counts)| Sample { time: calendar.timestamp(at).as_second(), counts }).collect()
    }

    /// Those of each pool that exists, oldest first.
    pub fn repairs<'a>(&self, overview: &'a Overview) -> Vec<(&'a String, Vec<TimedRepair>)> {
        let kept = lock(&self.0);
        let before = |name| kept.get(name).map_or(&[][..], |own: &OfPool| &own.repairs);
        overview
            .pools
            .values()
            .map(|pool| (&pool.name, merged(before(&pool.name), &pool.snapshot.detail.repairs)))
            .collect()
    }
}

/// A new term as leader begins with no repairs, so those from before its first are put in front.
fn merged(kept: &[TimedRepair], current: &[TimedRepair]) -> Vec<TimedRepair> {
    let earlier = kept.partition_point(|repair| current.first().is_none_or(|first| repair.0 < first.0));
    let all = kept[..earlier].iter().chain(current);
    all.skip((earlier + current.len()).saturating_sub(REPAIRS_KEPT)).cloned().collect()
}

impl Counts {
    fn of(Snapshot { counts, oldest_job, detail, .. }: &Snapshot, last: Option<Monotonic>, now: Monotonic) -> Self {
        let is_new =
            |at: Monotonic| last.is_none_or(|last| later(at, DETAIL_LAG) > last) && elapsed(at, now) >= DETAIL_LAG;
        let started = || detail.executions.values().filter(|job| !job.inherited && is_new(job.started_at));
        let waits = started().filter_map(|job| Some(elapsed(job.queued_at?, job.started_at)));
        let longest = waits.chain(oldest_job.map(|since| elapsed(since, now))).max().unwrap_or_default();
        let [waiting, starting, idle, busy, forecast, came] = [
            counts.waiting,
            counts.starting,
            counts.idle,
            counts.busy,
            detail.forecast.as_ref().map_or(0, |forecast| forecast.runners()),
            detail.forecast.as_ref().map_or(0, |_| started().count()),
        ]
        .map(|count| u32::try_from(count).unwrap_or(u32::MAX));
        Self {
            waiting,
            starting,
            idle,
            busy,
            oldest_wait_seconds: (longest.as_secs_f32() * 10.0).round() / 10.0,
            forecast,
            came,
        }
    }

    fn add(&mut self, other: &Self) {
        let Self { waiting, starting, idle, busy, oldest_wait_seconds, forecast, came } = self;
        *oldest_wait_seconds = oldest_wait_seconds.max(other.oldest_wait_seconds);
        let others = [other.waiting, other.starting, other.idle, other.busy, other.forecast, other.came];
        for (own, other) in [waiting, starting, idle, busy, forecast, came].into_iter().zip(others) {
            *own = own.saturating_add(other);
        }
    }
}
