//! Checks the controller's guarantees against the state of GitHub and the cluster, not against what the controller
//! reports.

mod sharing;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

pub use self::sharing::Sharing;
use self::sharing::{Doubts, Room};
use super::{
    TestCluster,
    bad_edits::has_bad_image,
    test_cluster::{CONTROLLER, NAMESPACE},
    trace::Trace,
};
use crate::{
    cluster::pod::{BUSY_LABEL, POOL_LABEL},
    fakes::{
        cluster::{Cluster, Resource, Verb, Write},
        github::{GitHub, JobState, JobStatus, Oddities, RunnerStatus},
    },
    model::{RepairKind, elapsed},
};

/// A repository outside the runner group, whose jobs can never run.
pub const EXCLUDED_REPOSITORY: &str = "acme/secret";
/// The longest that a reported job may go without a pod while its pool has room: below its maximum, and within its share
/// of any quota.
const MAX_WAIT: Duration = Duration::from_secs(60);
/// The extra wait allowed for a job that may have been marked unrunnable, and so waits for a canary runner.
const UNRUNNABLE_WAIT: Duration = Duration::from_mins(5);
/// After this long without a pod, a job is surely known to the allocator, whose order its pool may then rely on.
const LONG_WAIT: Duration = Duration::from_secs(10);
const RELEASE_GRACE: Duration = Duration::from_mins(1);
const MAX_WATCH_LAG: Duration = Duration::from_secs(25);

pub type Watcher = dyn Fn(&Write) + Send + Sync;

#[derive(Clone, Debug)]
pub struct Violation {
    pub invariant: &'static str,
    /// A runner's name or a job's id, to pick its lines from the trace.
    pub subject: String,
    pub detail: String,
}

#[derive(Clone, Default)]
pub struct InvariantChecker(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    violation: Option<Violation>,
    /// For each reported job that has room but no pod: since when, and whether it may have been marked unrunnable.
    unserved: BTreeMap<u64, (Timestamp, bool)>,
    longest_wait: Duration,
    sharing: Sharing,
    /// Since when each reported job has had no pod although its pool is below its maximum.
    podless: BTreeMap<u64, Timestamp>,
    /// As of the last check.
    room: Option<Room>,
    doubts: Doubts,
    contested_launches: u64,
}

impl InvariantChecker {
    pub fn violation(&self) -> Option<Violation> {
        self.0.lock().unwrap().violation.clone()
    }

    /// The longest that a job has had room but no pod while no fault was active.
    pub fn longest_wait(&self) -> Duration {
        self.0.lock().unwrap().longest_wait
    }

    /// How many launches were judged against a pool that waited for the same room.
    pub fn contested_launches(&self) -> u64 {
        self.0.lock().unwrap().contested_launches
    }

    pub fn expect(&self, sharing: Sharing) {
        self.0.lock().unwrap().sharing = sharing;
    }

    pub fn report(&self, invariant: &'static str, subject: impl ToString, detail: String) {
        self.0.lock().unwrap().violation.get_or_insert(Violation { invariant, subject: subject.to_string(), detail });
    }

    /// Checks each of the controller's writes as it happens, until the returned value is dropped.
    pub fn watch(&self, cluster: &Cluster, github: &GitHub, trace: &Trace) -> Arc<Watcher> {
        let (checker, reader, github, trace) = (self.clone(), cluster.clone(), github.clone(), trace.clone());
        let max_runners = Mutex::new(BTreeMap::<String, u64>::new());
        let watcher: Arc<Watcher> =
            Arc::new(move |write| match (write.resource, write.verb, &write.before, &write.after) {
                (Resource::RunnerPools, _, _, Some(pool)) => {
                    // The controller may not have seen an edit yet, so check against the highest `maxRunners` so far.
                    let mut max_runners = max_runners.lock().unwrap();
                    let max = max_runners.entry(name(pool).into()).or_default();
                    *max = pool["spec"]["maxRunners"].as_u64().unwrap_or(100).max(*max);
                }
                (Resource::Pods, Verb::Create, _, Some(pod)) if write.actor == CONTROLLER => {
                    let pool = pool_of(pod);
                    let mut runners = reader.list(Resource::Pods);
                    runners.retain(|pod| !pool_of(pod).is_empty() && is_live(pod) && !is_lost(pod));
                    checker.check_installation_quota(pod, &runners);
                    let live = runners.iter().filter(|pod| pool_of(pod) == pool).count();
                    let max = max_runners.lock().unwrap().get(pool).copied().unwrap_or_default();
                    if live as u64 > max {
                        checker.report(
                            "never over the maximum",
                            name(pod),
                            format!("{pool} has {live} live pods, and allows {max}"),
                        );
                    }
                }
                (Resource::Pods, Verb::Delete, Some(pod), _) => {
                    checker.pod_deleted(write, pod, &reader, &github, &trace)
                }
                _ => {}
            });
        let weak = Arc::downgrade(&watcher);
        cluster.observe(move |write| weak.upgrade().into_iter().for_each(|watcher| watcher(write)));
        watcher
    }

    fn check_installation_quota(&self, new: &Value, runners: &[Arc<Value>]) {
        let Some(limit) = self.0.lock().unwrap().sharing.installation_cpu else { return };
        let used: i64 = runners.iter().map(|pod| sharing::cpu_of(&pod["spec"])).sum();
        if used > limit {
            self.report("never over --quota", name(new), format!("live runners request {used}m CPU of {limit}m"));
        }
    }

    fn pod_deleted(&self, write: &Write, pod: &Value, cluster: &Cluster, github: &GitHub, trace: &Trace) {
        let name = name(pod);
        if write.actor != CONTROLLER && write.actor != crate::fakes::cluster::GARBAGE_COLLECTOR {
            return;
        }
        trace.note("cluster", format!("{} deletes pod {name}", write.actor));
        // A registered runner with a JIT config could get a job at any moment, so deleting it counts as killing a job.
        let has_credential =
            runner_state(pod)["running"].is_object() || cluster.get(Resource::Secrets, NAMESPACE, name).is_some();
        // If GitHub releases a busy runner and the job is not reported, the controller can only wait: a minute, or not at
        // all if its watch has not yet shown that the container started.
        let could_not_know = |runner: &RunnerStatus| {
            let since = |time: Option<Timestamp>| elapsed(time.unwrap_or_default(), cluster.clock().wall());
            let container_age =
                since(runner_state(pod)["running"]["startedAt"].as_str().and_then(|at| at.parse().ok()));
            let job_age = since(runner.job.and_then(|job| github.job(job)?.started_at));
            !runner.registered
                && pod["metadata"]["labels"][BUSY_LABEL].is_null()
                && (job_age >= RELEASE_GRACE || container_age <= MAX_WATCH_LAG)
        };
        if let Some(runner) =
            github.runner(name).filter(|runner| is_live(pod) && has_credential && !could_not_know(runner))
        {
            let detail = format!("its pod was deleted while GitHub had it registered, with job {:?}", runner.job);
            self.report("no job killed", name, detail);
        }
    }

    /// Checks the invariants that depend on time. Waits are checked only from `fault_free_since` on.
    pub fn check(
        &self,
        github: &GitHub,
        test_clusters: &[TestCluster],
        fault_free_since: Option<Timestamp>,
        now: Timestamp,
    ) {
        let stats = github.stats();
        if let Some(name) = stats.names_registered_twice.first().or(stats.configs_used_twice.first()) {
            self.report("used once", name, "a runner name or a JIT config was used twice".into());
        }
        let before = std::mem::take(&mut self.0.lock().unwrap().unserved);
        let Some(fault_free_since) = fault_free_since.filter(|since| *since <= now) else { return };
        let mut unserved = unserved(github, test_clusters);
        let sharing = self.0.lock().unwrap().sharing;
        if let ([only], false) = (test_clusters, unserved.is_empty())
            && let Some(room) = Room::read(&only.cluster, github, sharing, now)
        {
            // With no webhook, a pool cannot see a job whose assignment GitHub has taken back. If deliveries name no runner,
            // a job that has started can hide another of its run.
            let Oddities { no_runner_on_in_progress, old_payloads, .. } = github.settings().oddities;
            let is_visible = |job: &JobStatus| {
                job.state == JobState::Assigned
                    || (job.reported_by_webhook.is_some() && !no_runner_on_in_progress && !old_payloads)
            };
            let podless = Vec::from_iter(unserved.iter().filter(|(job, _)| is_visible(job)).cloned());
            unserved.retain(|(job, _)| job.labels.iter().any(|pool| room.has_share_for(pool)));
            // Until then a pool may still be backing off, and nothing is held for one that could not launch.
            let has_recovered = elapsed(fault_free_since, now) >= MAX_WAIT;
            self.check_order(room, if has_recovered { &podless } else { &[] }, now);
        } else {
            self.0.lock().unwrap().podless.clear();
        }
        for (job, may_be_unrunnable) in unserved {
            // If GitHub announces a job that was allowed the longer wait, the normal limit starts from then.
            let earlier =
                before.get(&job.id).filter(|(_, was_maybe_unrunnable)| may_be_unrunnable || !was_maybe_unrunnable);
            let since = earlier.map_or(now, |(since, _)| *since);
            let waited = elapsed(since, now);
            let mut state = self.0.lock().unwrap();
            state.unserved.insert(job.id, (since, may_be_unrunnable));
            if !may_be_unrunnable {
                state.longest_wait = state.longest_wait.max(waited);
            }
            drop(state);
            if waited > MAX_WAIT + if may_be_unrunnable { UNRUNNABLE_WAIT } else { Duration::ZERO } {
                self.report("no job stranded", job.id, format!("it has had room and no pod for {waited:?}: {job:?}"));
            }
        }
    }

    /// Checks that no launch since the last check took room that was due to a pool with a long-waiting job.
    fn check_order(&self, room: Room, podless: &[(JobStatus, bool)], now: Timestamp) {
        let mut state = self.0.lock().unwrap();
        let (before, mut waiting_pools) = (std::mem::take(&mut state.podless), BTreeSet::new());
        state.doubts.update(&room, now);
        for (job, _) in podless.iter().filter(|(_, may_be_unrunnable)| !may_be_unrunnable) {
            if job.labels.iter().any(|pool| state.doubts.excuse(&room, pool)) {
                continue;
            }
            let since = before.get(&job.id).copied().unwrap_or(now);
            state.podless.insert(job.id, since);
            waiting_pools.extend(job.labels.first().filter(|_| elapsed(since, now) >= LONG_WAIT));
        }
        let judge = |before: Room| waiting_pools.iter().map(|pool| room.judge_launches(&before, pool)).sum();
        let verdict = state.room.take().map_or(Ok(0), judge);
        state.room = Some(room);
        state.contested_launches += verdict.as_ref().unwrap_or(&0);
        drop(state);
        if let Err((pod, detail)) = verdict {
            self.report("no pool starves", pod, detail);
        }
    }
}

struct PoolCapacity {
    scale_set: String,
    labels: Vec<String>,
    free_pods: usize,
    has_room: bool,
    has_marked_unrunnable: bool,
}

/// The reported jobs that have no pod although their pool is below its maximum, each with whether it may have been marked unrunnable.
fn unserved(github: &GitHub, test_clusters: &[TestCluster]) -> Vec<(JobStatus, bool)> {
    let mut waiting: Vec<_> = github
        .waiting_jobs()
        .into_iter()
        .filter(|job| job.reported_at().is_some() && job.repository != EXCLUDED_REPOSITORY)
        .collect();
    if waiting.is_empty() {
        return Vec::new();
    }
    let mut pools: Vec<_> =
        test_clusters.iter().flat_map(|test_cluster| pool_capacities(github, test_cluster)).collect();
    waiting.sort_by_key(|job| (job.state != JobState::Assigned, job.reported_at()));
    let classify = |job: JobStatus| {
        let serves = |pool: &PoolCapacity| match (&job.scale_set, job.state) {
            (Some(assigned), JobState::Assigned) => pool.scale_set == *assigned,
            _ => job.labels.iter().all(|label| pool.labels.iter().any(|own| own.eq_ignore_ascii_case(label))),
        };
        if let Some(pool) = pools.iter_mut().find(|pool| serves(pool) && pool.free_pods > 0) {
            pool.free_pods -= 1;
            return None;
        }
        // With several clusters, a job that only a webhook reported also waits for a canary runner.
        let unannounced = job.reported_by_scale_set.is_none() || job.state != JobState::Assigned;
        let may_be_unrunnable = unannounced
            && (test_clusters.len() > 1 || pools.iter().any(|pool| serves(pool) && pool.has_marked_unrunnable));
        pools.iter().any(|pool| serves(pool) && pool.has_room).then_some((job, may_be_unrunnable))
    };
    waiting.into_iter().filter_map(classify).collect()
}

fn pool_capacities(github: &GitHub, test_cluster: &TestCluster) -> Vec<PoolCapacity> {
    let pods = test_cluster.cluster.list(Resource::Pods);
    let capacity = |pool: &Arc<Value>| {
        let pool_name = name(pool);
        let scale_set = test_cluster
            .options
            .cluster
            .as_ref()
            .map_or(pool_name.to_owned(), |cluster| format!("{pool_name}-{cluster}"));
        let live: Vec<_> = pods.iter().filter(|pod| pool_of(pod) == pool_name && is_live(pod)).collect();
        let extra = pool["spec"]["labels"].as_array().into_iter().flatten().filter_map(Value::as_str);
        PoolCapacity {
            scale_set,
            labels: extra.chain([pool_name]).map(Into::into).collect(),
            free_pods: live
                .iter()
                .filter(|pod| !has_bad_image(pod) && github.runner(name(pod)).is_none_or(|runner| runner.job.is_none()))
                .count(),
            has_room: (live.len() as u64) < pool["spec"]["maxRunners"].as_u64().unwrap_or(100),
            has_marked_unrunnable: test_cluster.repairs(pool_name, RepairKind::JobRefuted) > 0,
        }
    };
    test_cluster.cluster.list(Resource::RunnerPools).iter().map(capacity).collect()
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn pool_of(pod: &Value) -> &str {
    pod["metadata"]["labels"][POOL_LABEL].as_str().unwrap_or_default()
}

fn runner_state(pod: &Value) -> &Value {
    let mut containers = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    containers.find(|container| container["name"] == "runner").map_or(&Value::Null, |runner| &runner["state"])
}

fn is_live(pod: &Value) -> bool {
    let has_ended = runner_state(pod)["terminated"].is_object() || pod["status"]["phase"] == "Failed";
    !has_ended && pod["metadata"]["deletionTimestamp"].is_null()
}

fn is_lost(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    runner_state(pod)["running"].is_object()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "False")
}
