//! The faults that a storm can inject.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::{
    config::{EpisodeConfig, pick},
    meddling, risks, rollouts,
};
use crate::{
    crd::DRAIN_ANNOTATION,
    fakes::{
        cluster::{Refusal, Resource},
        github::{Delay, Effect, Fault, Operation, RunnerBehavior, Settings},
        node::{Outcome, PodBehavior, PodFault},
    },
    verification::simulation::{
        TestCluster, World, bad_edits::behavior_of, edits::PINNING, mins, proxy::ApiFaults, secs,
        test_cluster::NAMESPACE,
    },
};

/// Recovery times that the invariant allows on top of its usual minute.
const HUNG_POLL: Duration = secs(120);
const UNCLEAN_FAILOVER: Duration = secs(60);
/// Without `Retry-After`, GitHub asks clients to wait a minute and then back off exponentially.
const THROTTLE_WITHOUT_RETRY_AFTER: Duration = mins(4);
const NONE: Duration = Duration::ZERO;

/// Injects one random fault, and returns how long its effect may last after the fault is cleared.
pub async fn inject_random(world: &World, config: &EpisodeConfig, rng: &mut Rng) -> Duration {
    let test_cluster = &world.test_clusters[rng.usize(..world.test_clusters.len())];
    let pool = pick(rng, &config.pools);
    let scale_set =
        test_cluster.options.cluster.as_ref().map_or(pool.to_owned(), |cluster| format!("{pool}-{cluster}"));
    match rng.u8(..17) {
        0 | 1 => disturb_demand_sources(world, rng),
        2 | 3 => fail_github_calls(world, rng),
        4 | 5 => break_runners(world, test_cluster, pool, rng).await,
        6 | 7 => disturb_cluster(world, test_cluster, rng, 12).await,
        8 => change_pool_or_scale_set(world, test_cluster, (pool, &scale_set), rng).await,
        9 => misreport_runners(world, rng),
        10 => {
            meddling::in_cluster(world, test_cluster, pool, rng).await;
            NONE
        }
        11 => {
            meddling::with_scale_set(world, test_cluster, (pool, &scale_set), rng).await;
            NONE
        }
        12 => {
            risks::open_or_close(world, test_cluster, pool, rng).await;
            NONE
        }
        13 | 14 => {
            rollouts::edit_template(test_cluster, config, pool, rng).await;
            NONE
        }
        _ => stop_or_kill_process(world, test_cluster, rng).await,
    }
}

/// Like [`inject_random`], without the faults that end jobs or remove a pool, so that each run's right outcome is known.
pub async fn inject_beside_jobs(world: &World, rng: &mut Rng) -> Duration {
    let test_cluster = &world.test_clusters[rng.usize(..world.test_clusters.len())];
    match rng.u8(..10) {
        0 | 1 => disturb_demand_sources(world, rng),
        2 | 3 => fail_github_calls(world, rng),
        4 => {
            use Operation::*;
            let operation = pick(rng, &[GetRun, ListRunJobs, ListWorkflowRuns, RerunJob, RerunFailedJobs]);
            let effect = pick(
                rng,
                &[Effect::AnswerLost, Effect::AnswerHangs, Effect::Hang, Effect::Status(502), Effect::Malformed],
            );
            world.trace.note("test", format!("{operation:?} meets {effect:?}"));
            world.github.inject(Fault::on(operation, effect).with_probability(0.5));
            HUNG_POLL
        }
        5 | 6 => disturb_cluster(world, test_cluster, rng, 10).await,
        7 => misreport_runners(world, rng),
        _ => stop_or_kill_process(world, test_cluster, rng).await,
    }
}

/// Clears every fault. Pods and runners that are already broken stay broken.
pub async fn clear(world: &World, config: &EpisodeConfig, baseline: &Settings) {
    world.trace.note("test", "the faults stop");
    world.github.configure(|settings| *settings = baseline.clone());
    world.github.clear_faults();
    meddling::clear(world).await;
    risks::clear(world).await;
    for test_cluster in &world.test_clusters {
        *test_cluster.api.lock().unwrap() = ApiFaults::default();
        test_cluster.cluster.set_watch_lag(NONE);
        test_cluster.cluster.set_pod_quota(NAMESPACE, None);
        test_cluster.cluster.refuse_pods(NAMESPACE, None);
        test_cluster.cluster.forbid_pod_annotation(None);
        test_cluster.cluster.set_quota_conflicts(0.0);
        test_cluster.run_pods_by_their_image();
        test_cluster.node.set_schedulable(true).await;
        for process in test_cluster.processes() {
            process.proxy.cancel_kill();
            process.proxy.cut_off(false);
        }
        for pool in &config.pools {
            let object = test_cluster.cluster.get(Resource::RunnerPools, NAMESPACE, pool).unwrap();
            if !object["metadata"]["annotations"][DRAIN_ANNOTATION].is_null() {
                test_cluster
                    .edit_pool(pool, json!({ "metadata": { "annotations": { DRAIN_ANNOTATION: null } } }))
                    .await;
            }
        }
    }
}

fn disturb_demand_sources(world: &World, rng: &mut Rng) -> Duration {
    let (chance, delay) = (pick(rng, &[0.1, 0.5, 1.0]), secs(pick(rng, &[2, 30, 90])));
    let mut note = "";
    let mut recovery_time = NONE;
    world.github.configure(|settings| match rng.u8(..10) {
        0 | 1 => (note, settings.webhook_loss) = ("webhooks are lost", chance),
        2 => (note, settings.webhook_duplicates) = ("webhooks are repeated", chance),
        3 => (note, settings.webhook_delay) = ("webhooks are late and reordered", Delay::between(NONE, delay)),
        4 => (note, settings.message_delay, recovery_time) = ("messages are late", Delay::between(NONE, delay), delay),
        5 => (note, settings.hold_messages) = ("messages are held back", true),
        6 => (note, settings.assigned_overcount) = ("the count is stuck high", rng.usize(1..20)),
        7 => (note, settings.zero_beside_assignment) = ("the count is zero beside assignments", chance),
        8 => (note, settings.unannounced_assignments) = ("assignments are neither announced nor counted", chance),
        _ => (note, settings.hanging_polls, recovery_time) = ("polls hang", true, HUNG_POLL),
    });
    world.trace.note("test", format!("{note} ({chance}, {delay:?})"));
    recovery_time
}

fn misreport_runners(world: &World, rng: &mut Rng) -> Duration {
    let mut note = "";
    world.github.configure(|settings| match rng.u8(..5) {
        0 | 1 => (note, settings.busy_reads_false) = ("busy runners are listed idle, and can be deregistered", true),
        2 => (note, settings.online_reads_offline) = ("working runners are listed offline", true),
        3 => (note, settings.idle_runner_outlives_registration) = ("deregistered runners never exit", true),
        _ => (note, settings.completed_delay) = ("the ends of jobs are reported late", Delay::between(NONE, mins(7))),
    });
    world.trace.note("test", note);
    NONE
}

fn fail_github_calls(world: &World, rng: &mut Rng) -> Duration {
    use Operation::*;
    if rng.u8(..8) == 0 {
        let outage = rng.bool();
        world.trace.note("test", if outage { "GitHub is down" } else { "GitHub is slow" });
        world
            .github
            .configure(|settings| (settings.outage, settings.latency) = (outage, Delay::between(NONE, secs(3))));
        return NONE;
    }
    let (effect, recovery_time) = pick(
        rng,
        &[
            (Effect::Status(500), NONE),
            (Effect::Status(503), NONE),
            (Effect::Status(401), NONE),
            (Effect::Status(404), NONE),
            (Effect::Throttled { status: 429, retry_after: Some(secs(20)) }, secs(20)),
            (Effect::Throttled { status: 403, retry_after: None }, THROTTLE_WITHOUT_RETRY_AFTER),
            (Effect::Hang, HUNG_POLL),
            (Effect::AnswerHangs, HUNG_POLL),
            (Effect::AnswerLost, NONE),
            (Effect::AnswerLost, NONE),
            (Effect::Malformed, NONE),
            (Effect::Truncated, NONE),
            (Effect::Empty, NONE),
            (Effect::UnknownType, NONE),
            (Effect::UnknownItem, NONE),
        ],
    );
    let operations = [
        GenerateJitConfig,
        DeleteAgent,
        FindAgents,
        Poll,
        Acknowledge,
        AcquireJobs,
        CreateSession,
        CreateScaleSet,
        UpdateScaleSet,
        RefreshSession,
        GetJob,
        RunnerRegistration,
    ];
    let fault = if rng.u8(..3) == 0 { Fault::everywhere(effect) } else { Fault::on(pick(rng, &operations), effect) };
    let times = if recovery_time == THROTTLE_WITHOUT_RETRY_AFTER { 2 } else { pick(rng, &[1, 5, u64::MAX]) };
    let fault = fault.with_probability(pick(rng, &[0.1, 0.5, 1.0])).times(times);
    world.trace.note("test", format!("{fault:?}"));
    world.github.inject(fault);
    // If the response to opening or closing a session is lost, that session blocks ours as a dead leader's would.
    recovery_time.max(UNCLEAN_FAILOVER)
}

async fn break_runners(world: &World, test_cluster: &TestCluster, pool: &str, rng: &mut Rng) -> Duration {
    let (chance, after) = (pick(rng, &[0.1, 0.5, 1.0]), secs(rng.u64(1..60)));
    if rng.u8(..3) == 0 {
        let behavior = pick(
            rng,
            &[
                RunnerBehavior::NeverConnects,
                RunnerBehavior::TakesNothing,
                RunnerBehavior::GoesOffline(after),
                RunnerBehavior::RemovedByAdministrator(after),
                RunnerBehavior::ExitsWithoutJob,
                RunnerBehavior::Crashes(1),
                RunnerBehavior::Outdated,
                RunnerBehavior::DiesBusy,
                RunnerBehavior::HangsAfterJob,
            ],
        );
        world.trace.note("test", format!("runners: {behavior:?} ({chance})"));
        world.github.configure(|settings| settings.runner_behaviors = vec![(behavior, chance)]);
        return if matches!(behavior, RunnerBehavior::NeverConnects) { mins(10) } else { NONE };
    }
    if rng.u8(..4) == 0 {
        for pod in test_cluster.pods(pool).into_iter().filter(|_| rng.f64() < chance / 2.0).collect::<Vec<_>>() {
            test_cluster.delete_pod(&pod).await;
        }
        return NONE;
    }
    let fault = pick(
        rng,
        &[
            PodFault::Crash(1),
            PodFault::OomKill,
            PodFault::ChildOomKill,
            PodFault::Deadline,
            PodFault::Eviction,
            PodFault::NodePressure,
            PodFault::NodeLoss,
        ],
    );
    let failed_start = pick(
        rng,
        &[
            Outcome::Exits(0),
            Outcome::ImagePullFails,
            Outcome::InvalidImageName,
            Outcome::StartError,
            Outcome::OutOfCpu,
        ],
    );
    let slow = PodBehavior { schedule_delay: after * 5, ..PodBehavior::default() };
    let early_kubelet =
        PodBehavior { start_delay: NONE, injected_sidecar: true, stop_delay: secs(10), ..PodBehavior::default() };
    let pod_behavior =
        pick(rng, &[Outcome::Interrupted(after, fault).into(), failed_start.into(), slow, early_kubelet]);
    world.trace.note("test", format!("pods: {pod_behavior:?} ({chance})"));
    test_cluster.node.set_pod_behavior_with(move |pod| {
        behavior_of(pod).or_else(|| (fastrand::f64() < chance).then_some(pod_behavior)).unwrap_or_default()
    });
    pod_behavior.schedule_delay
}

/// Picks among the first `kinds` faults.
async fn disturb_cluster(world: &World, test_cluster: &TestCluster, rng: &mut Rng, kinds: u8) -> Duration {
    let lag = secs(rng.u64(1..25));
    let (note, recovery_time) = match rng.u8(..kinds) {
        0 => {
            test_cluster.cluster.set_pod_quota(NAMESPACE, Some(rng.usize(..6)));
            ("a quota binds", NONE)
        }
        1 => {
            test_cluster
                .cluster
                .refuse_pods(NAMESPACE, Some(pick(rng, &[Refusal::WebhookDenies, Refusal::WebhookUnreachable])));
            ("pods are refused", NONE)
        }
        2 => {
            test_cluster.cluster.set_watch_lag(lag);
            ("watches are stale", NONE)
        }
        3 => {
            test_cluster.node.set_schedulable(false).await;
            ("no node has room", NONE)
        }
        4 => {
            test_cluster.api.lock().unwrap().lost_responses = 0.3;
            ("the API server's answers are lost", UNCLEAN_FAILOVER)
        }
        5 => {
            test_cluster.api.lock().unwrap().latency = secs(2);
            ("the API server is slow", NONE)
        }
        6 => {
            test_cluster.api.lock().unwrap().unavailable = true;
            ("the API server is away", UNCLEAN_FAILOVER)
        }
        7 => {
            test_cluster.cluster.forbid_pod_annotation(Some(PINNING));
            ("a policy forbids pinning a node", NONE)
        }
        8 => {
            test_cluster.cluster.set_quota_conflicts(pick(rng, &[0.2, 0.9]));
            ("creates conflict on a quota's status", NONE)
        }
        9 => {
            test_cluster.processes().iter().for_each(|process| process.proxy.silence_connections());
            // The long poll at GitHub goes silent too.
            ("open connections go silent", HUNG_POLL)
        }
        10 => {
            let backup = test_cluster.cluster.backup();
            world.advance(lag).await;
            let was_away = std::mem::replace(&mut test_cluster.api.lock().unwrap().unavailable, true);
            test_cluster.cluster.restore(&backup);
            world.advance(secs(2)).await;
            test_cluster.api.lock().unwrap().unavailable = was_away;
            ("etcd is restored", UNCLEAN_FAILOVER)
        }
        _ => {
            test_cluster.cluster.compact();
            ("the watches must list again", NONE)
        }
    };
    test_cluster.cluster.drop_watches();
    world.trace.note("test", note);
    recovery_time
}

async fn change_pool_or_scale_set(
    world: &World,
    test_cluster: &TestCluster,
    (pool, scale_set): (&str, &str),
    rng: &mut Rng,
) -> Duration {
    match rng.u8(1..7) {
        1 => {
            test_cluster
                .edit_pool(
                    pool,
                    json!({ "spec": { "minRunners": rng.u8(..4), "maxRunners": pick(rng, &[5, 15, 40]) } }),
                )
                .await
        }
        2 => test_cluster.edit_pool(pool, json!({ "metadata": { "annotations": { DRAIN_ANNOTATION: "true" } } })).await,
        // A pod dies if both of its owners are deleted before a controller can replace the first.
        3 if test_cluster.pods_have_both_owners(pool) => {
            let spec = test_cluster.cluster.get(Resource::RunnerPools, NAMESPACE, pool).unwrap()["spec"].clone();
            test_cluster.delete_pool(pool).await;
            world.advance(secs(rng.u64(..20))).await;
            test_cluster.create_pool(pool, spec).await;
        }
        4 => world
            .trace
            .note("test", format!("{scale_set}'s session is dropped: {}", world.github.drop_session(scale_set))),
        5 => world.trace.note("test", format!("{scale_set} is deleted: {}", world.github.delete_scale_set(scale_set))),
        _ => {
            world.trace.note("test", "every token expires");
            world.github.revoke_derived_tokens();
        }
    }
    NONE
}

async fn stop_or_kill_process(world: &World, test_cluster: &TestCluster, rng: &mut Rng) -> Duration {
    let processes = test_cluster.processes();
    let Some(process) = rng.choice(&processes) else { return NONE };
    match rng.u8(..5) {
        0 | 1 => {
            world.trace.note("test", "a process gets SIGTERM");
            process.stop().await;
        }
        2 => {
            world.trace.note("test", "a process is cut off");
            process.proxy.cut_off(true);
            return HUNG_POLL;
        }
        _ => {
            let writes = rng.u32(1..30);
            world.trace.note("test", format!("a process gets kill -9 after {writes} more writes"));
            process.proxy.kill_after_writes(writes);
        }
    }
    UNCLEAN_FAILOVER
}
