//! Works out each pool's share of scarce room from quotas and pods, in order to judge waits and launches.
//!
//! Where the controller may fairly see things otherwise, as with a pod that is ending, the doubt is in its favour.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{LONG_WAIT, is_live, name, pool_of, runner_state};
use crate::{
    fakes::{
        cluster::{Cluster, Resource},
        github::GitHub,
    },
    model::elapsed,
};

/// What the checker must be told, because the cluster does not show it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sharing {
    /// The CPU of `--quota`, in thousandths.
    pub installation_cpu: Option<i64>,
    /// A controller that cannot see a limit need not divide it fairly, but must still fill it.
    pub quotas_are_hidden: bool,
}

/// Thousandths of CPUs and of runners. A runner is one pod and one Secret.
type Amount = [i64; 2];
const CPU: usize = 0;
const RUNNERS: usize = 1;
const DEFAULT_CPU: i64 = 500;
const DOUBT_TIME: Duration = Duration::from_mins(3);
/// A minute for a runner to stay idle, and time for it to connect and to be listed.
const COUNT_TEST_TIME: Duration = Duration::from_mins(2);

struct Limit {
    of: usize,
    hard: i64,
    used: i64,
}

struct Pool {
    name: String,
    priority: i64,
    max_runners: usize,
    size: Amount,
    pods: BTreeSet<String>,
    live: i64,
    /// Online runners that no waiting job needs.
    spare: i64,
    /// Whether more jobs wait than it has pods for, even jobs that cannot run or that nobody has reported.
    may_want_more: bool,
    /// The pods that have a job.
    busy: BTreeSet<String>,
    /// Since when a runner has been running with no job, although jobs wait.
    passed_over_since: Option<Timestamp>,
}

/// The pools in which a runner did not get the jobs that waited, with when that last was and the pods that had a job then.
///
/// Until another job starts there, such a pool has its priority for only one runner.
#[derive(Default)]
pub struct Doubts(BTreeMap<String, (Timestamp, BTreeSet<String>)>);

impl Doubts {
    pub fn update(&mut self, room: &Room, now: Timestamp) {
        for pool in &room.pools {
            if pool.passed_over_since.is_some_and(|since| elapsed(since, now) >= LONG_WAIT) {
                self.0.insert(pool.name.clone(), (now, pool.busy.clone()));
            } else if self
                .0
                .get(&pool.name)
                .is_some_and(|(at, busy)| !pool.busy.is_subset(busy) || elapsed(*at, now) > DOUBT_TIME)
            {
                self.0.remove(&pool.name);
            }
        }
    }

    /// Whether the pool is doubted, and has that runner.
    pub fn excuse(&self, room: &Room, pool: &str) -> bool {
        self.0.contains_key(pool) && room.pool(pool).is_some_and(|pool| pool.pods.len() > pool.busy.len())
    }
}

impl Pool {
    fn existing(&self) -> i64 {
        self.pods.len() as i64
    }
}

/// The limits of a cluster and their use at one moment. A pool's only label is its name.
pub struct Room {
    limits: Vec<Limit>,
    pools: Vec<Pool>,
    is_hidden: bool,
}

impl Room {
    /// `None` if nothing limits the cluster.
    pub fn read(cluster: &Cluster, github: &GitHub, sharing: Sharing, now: Timestamp) -> Option<Self> {
        let mut limits: Vec<_> = cluster.list(Resource::ResourceQuotas).iter().flat_map(limits_of).collect();
        if limits.is_empty() && sharing.installation_cpu.is_none() {
            return None;
        }
        let (pods, waiting) = (cluster.list(Resource::Pods), github.waiting_jobs());
        let used = pods.iter().filter(|pod| !pool_of(pod).is_empty()).map(|pod| cpu_of(&pod["spec"])).sum();
        limits.extend(sharing.installation_cpu.map(|hard| Limit { of: CPU, hard, used }));
        let read_pool = |pool: &Arc<Value>| {
            let own: Vec<_> = pods.iter().filter(|pod| pool_of(pod) == name(pool)).collect();
            let live = || own.iter().filter(|pod| is_live(pod));
            let runners = live().filter_map(|pod| github.runner(name(pod)));
            let idle = runners.filter(|runner| runner.online && runner.job.is_none()).count();
            let jobs = waiting.iter().filter(|job| job.labels == [name(pool)]).count();
            let has_job = |pod: &Value| github.runner(name(pod)).is_some_and(|runner| runner.job.is_some());
            let started = |pod: &Value| runner_state(pod)["running"]["startedAt"].as_str()?.parse().ok();
            let jobless_since = || live().filter(|pod| !has_job(pod)).filter_map(|pod| started(pod));
            // A count or an assignment can be stale, and only a runner that stays idle shows that.
            let may_test_count = jobless_since().any(|since| elapsed(since, now) < COUNT_TEST_TIME);
            Pool {
                busy: own.iter().filter(|pod| has_job(pod)).map(|pod| name(pod).into()).collect(),
                passed_over_since: jobless_since().min().filter(|_| jobs > 0),
                name: name(pool).into(),
                priority: pool["spec"]["priority"].as_i64().unwrap_or_default(),
                max_runners: pool["spec"]["maxRunners"].as_u64().unwrap_or(100) as usize,
                size: [cpu_of(&pool["spec"]["template"]["spec"]), 1000],
                pods: own.iter().map(|pod| name(pod).into()).collect(),
                live: live().count() as i64,
                spare: idle.saturating_sub(jobs.max(may_test_count.into())) as i64,
                may_want_more: jobs > idle,
            }
        };
        let pools = cluster.list(Resource::RunnerPools).iter().map(read_pool).collect();
        Some(Self { limits, pools, is_hidden: sharing.quotas_are_hidden })
    }

    /// Whether one more runner of the pool fits, in room that is not held for a larger pod that is ahead of it.
    pub fn has_share_for(&self, pool: &str) -> bool {
        let Some(pool) = self.pool(pool) else { return false };
        let is_ahead = |rival: &Pool| {
            let is_behind_in_share = self.share(rival, rival.live) <= self.share(pool, pool.existing() + 1);
            rival.priority > pool.priority || (rival.priority == pool.priority && is_behind_in_share)
        };
        let is_held_for = |rival: &Pool| {
            rival.may_want_more && is_ahead(rival) && !self.fits(rival, |_| 0) && self.fits(rival, Pool::existing)
        };
        self.fits(pool, |other| if self.is_hidden { 0 } else { other.spare })
            && !self.pools.iter().any(|rival| rival.name != pool.name && is_held_for(rival))
    }

    /// Judges the launches since `before` against the pool `waiting`, which had a job and no pod for it all that time.
    /// Returns how many took room that it was short of, or the first of them that was out of turn, with the reason.
    pub fn judge_launches(&self, before: &Self, waiting: &str) -> Result<u64, (String, String)> {
        let (Some(waiter), Some(waiter_before)) = (self.pool(waiting), before.pool(waiting)) else { return Ok(0) };
        let could_fit = |room: &Self| room.fits(waiter, |pool| pool.live);
        // A pool that launched a runner and lost another between two checks may have had both for a moment.
        let most_pods = waiter.pods.union(&waiter_before.pods).count();
        let may_have_been_full = most_pods >= waiter.max_runners;
        if self.is_hidden || may_have_been_full || self.fits(waiter, |_| 0) || !could_fit(self) || !could_fit(before) {
            return Ok(0);
        }
        let mut contested = 0;
        for pool in self.pools.iter().filter(|pool| pool.name != waiting) {
            let Some(earlier) = before.pool(&pool.name) else { continue };
            for pod in pool.pods.difference(&earlier.pods) {
                let waiters_share = self.share(waiter, most_pods as i64);
                // The new pod is not counted, and a pool may be one more pod ahead.
                let has_more = self.share(pool, pool.live - 2) > waiters_share;
                if pool.priority < waiter.priority || (pool.priority == waiter.priority && has_more) {
                    let [own, other] = [pool, waiter].map(|Pool { name, priority, live, size, .. }| {
                        format!("{name} (priority {priority}, {live} pods of {}m CPU)", size[CPU])
                    });
                    return Err((pod.clone(), format!("{own} launched it while {other} waited for that room")));
                }
                contested += 1;
            }
        }
        Ok(contested)
    }

    fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// Whether a runner of `pool` would fit, if each pool gave up this many of its own.
    fn fits(&self, pool: &Pool, given_up: impl Fn(&Pool) -> i64) -> bool {
        self.limits.iter().all(|limit| {
            let freed: i64 = self.pools.iter().map(|other| given_up(other) * other.size[limit.of]).sum();
            pool.size[limit.of] <= limit.hard - limit.used + freed
        })
    }

    /// The largest part of any limit that so many of the pool's runners take.
    fn share(&self, pool: &Pool, runners: i64) -> f64 {
        let parts = self.limits.iter().map(|limit| (runners * pool.size[limit.of]) as f64 / limit.hard as f64);
        parts.fold(0.0, f64::max)
    }
}

fn limits_of(quota: &Arc<Value>) -> Vec<Limit> {
    let limit = |(resource, of): (&str, usize)| {
        let [hard, used] = ["hard", "used"].map(|part| thousandths(&quota["status"][part][resource]));
        Some(Limit { of, hard: hard?, used: used? })
    };
    [("requests.cpu", CPU), ("pods", RUNNERS), ("secrets", RUNNERS)].into_iter().filter_map(limit).collect()
}

/// The CPU that a pod with this spec requests, in thousandths. Only its first container may state any.
pub fn cpu_of(spec: &Value) -> i64 {
    thousandths(&spec["containers"][0]["resources"]["requests"]["cpu"]).unwrap_or(DEFAULT_CPU)
}

fn thousandths(quantity: &Value) -> Option<i64> {
    let text = quantity.as_str()?;
    Some(text.strip_suffix('m').map_or_else(|| text.parse::<i64>().unwrap() * 1000, |part| part.parse().unwrap()))
}
