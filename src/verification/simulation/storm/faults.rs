//! Everything that a storm can do.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::climate::{Climate, pick};
use crate::{
    crd::DRAIN_ANNOTATION,
    fakes::{
        cluster::{Refusal, Resource},
        github::{Delay, Effect, Fault, Operation, PodBehavior as RunnerFate, Switches},
        node::{Outcome, PodBehavior, PodFault},
    },
    verification::simulation::{Site, World, mins, secs, site::NAMESPACE, wire::ApiFaults},
};

/// The waits that the promise allows beyond its minute.
const HUNG_POLL: Duration = secs(120);
const UNCLEAN_FAILOVER: Duration = secs(60);
/// With no wait named, GitHub asks for a minute and then ever more.
const BLIND_THROTTLE: Duration = mins(4);
const NONE: Duration = Duration::ZERO;

/// Starts one fault, and gives how long its effect may outlast the storm.
pub async fn strike(world: &World, climate: &Climate, rng: &mut Rng) -> Duration {
    let site = &world.sites[rng.usize(..world.sites.len())];
    let pool = pick(rng, &climate.pools);
    match rng.u8(..10) {
        0 | 1 => confuse_the_views(world, rng),
        2 | 3 => spoil_calls(world, rng),
        4 | 5 => break_runners(world, site, pool, rng).await,
        6 => trouble_the_cluster(world, site, rng).await,
        7 => meddle(world, site, pool, rng).await,
        _ => end_a_process(world, site, rng).await,
    }
}

/// Ends every fault. Pods and runners that were struck stay as they are.
pub async fn clear(world: &World, climate: &Climate, fair: &Switches) {
    world.trace.note("test", "the faults stop");
    world.github.switch(|switches| *switches = fair.clone());
    world.github.clear_faults();
    for site in &world.sites {
        *site.api.lock().unwrap() = ApiFaults::default();
        site.cluster.set_watch_lag(NONE);
        site.cluster.set_pod_quota(NAMESPACE, None);
        site.cluster.refuse_pods(NAMESPACE, None);
        site.node.set_pod_behavior(Outcome::Runs);
        site.node.set_room(true).await;
        for process in site.processes() {
            process.wire.spare();
            process.wire.cut_off(false);
        }
        for pool in &climate.pools {
            let object = site.cluster.get(Resource::RunnerPools, NAMESPACE, pool).unwrap();
            if !object["metadata"]["annotations"][DRAIN_ANNOTATION].is_null() {
                site.edit_pool(pool, json!({ "metadata": { "annotations": { DRAIN_ANNOTATION: null } } })).await;
            }
        }
    }
}

fn confuse_the_views(world: &World, rng: &mut Rng) -> Duration {
    let (chance, delay) = (pick(rng, &[0.1, 0.5, 1.0]), secs(pick(rng, &[2, 30, 90])));
    let mut note = "";
    let mut outlasts = NONE;
    world.github.switch(|switches| match rng.u8(..10) {
        0 | 1 => (note, switches.webhook_loss) = ("webhooks are lost", chance),
        2 => (note, switches.webhook_duplicates) = ("webhooks are repeated", chance),
        3 => (note, switches.webhook_delay) = ("webhooks are late and reordered", Delay::between(NONE, delay)),
        4 => (note, switches.message_delay, outlasts) = ("messages are late", Delay::between(NONE, delay), delay),
        5 => (note, switches.hold_messages) = ("messages are held back", true),
        6 => (note, switches.phantom_jobs) = ("the count is stuck high", rng.usize(1..20)),
        7 => (note, switches.zero_beside_assignment) = ("the count is zero beside assignments", chance),
        8 => (note, switches.unannounced_assignments) = ("assignments are neither announced nor counted", chance),
        _ => (note, switches.hanging_polls, outlasts) = ("polls hang", true, HUNG_POLL),
    });
    world.trace.note("test", format!("{note} ({chance}, {delay:?})"));
    outlasts
}

fn spoil_calls(world: &World, rng: &mut Rng) -> Duration {
    use Operation::*;
    if rng.u8(..8) == 0 {
        let outage = rng.bool();
        world.trace.note("test", if outage { "GitHub is down" } else { "GitHub is slow" });
        world.github.switch(|switches| (switches.outage, switches.latency) = (outage, Delay::between(NONE, secs(3))));
        return NONE;
    }
    let (effect, outlasts) = pick(
        rng,
        &[
            (Effect::Status(500), NONE),
            (Effect::Status(503), NONE),
            (Effect::Status(401), NONE),
            (Effect::Status(404), NONE),
            (Effect::Throttled { status: 429, retry_after: Some(secs(20)) }, secs(20)),
            (Effect::Throttled { status: 403, retry_after: None }, BLIND_THROTTLE),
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
        RefreshSession,
        GetJob,
        RunnerRegistration,
    ];
    let fault = if rng.u8(..3) == 0 { Fault::everywhere(effect) } else { Fault::on(pick(rng, &operations), effect) };
    let times = if outlasts == BLIND_THROTTLE { 2 } else { pick(rng, &[1, 5, u64::MAX]) };
    let fault = fault.with_probability(pick(rng, &[0.1, 0.5, 1.0])).times(times);
    world.trace.note("test", format!("{fault:?}"));
    world.github.inject(fault);
    // A session whose opening or closing was not heard of blocks ours as a dead leader's does.
    outlasts.max(UNCLEAN_FAILOVER)
}

async fn break_runners(world: &World, site: &Site, pool: &str, rng: &mut Rng) -> Duration {
    let (chance, after) = (pick(rng, &[0.1, 0.5, 1.0]), secs(rng.u64(1..60)));
    if rng.u8(..3) == 0 {
        let pod_behavior = pick(
            rng,
            &[
                RunnerFate::NeverConnects,
                RunnerFate::TakesNothing,
                RunnerFate::GoesOffline(after),
                RunnerFate::RemovedByAdministrator(after),
                RunnerFate::ExitsWithoutJob,
                RunnerFate::Crashes(1),
                RunnerFate::Outdated,
                RunnerFate::DiesBusy,
            ],
        );
        world.trace.note("test", format!("runners: {pod_behavior:?} ({chance})"));
        world.github.switch(|switches| switches.runner_fates = vec![(pod_behavior, chance)]);
        return if matches!(pod_behavior, RunnerFate::NeverConnects) { mins(10) } else { NONE };
    }
    if rng.u8(..4) == 0 {
        for pod in site.pods(pool).into_iter().filter(|_| rng.f64() < chance / 2.0).collect::<Vec<_>>() {
            site.delete_pod(&pod).await;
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
    site.node.choose_fates(move |_| if fastrand::f64() < chance { pod_behavior } else { PodBehavior::default() });
    pod_behavior.schedule_delay
}

async fn trouble_the_cluster(world: &World, site: &Site, rng: &mut Rng) -> Duration {
    let lag = secs(rng.u64(1..25));
    let (note, outlasts) = match rng.u8(..8) {
        0 => {
            site.cluster.set_pod_quota(NAMESPACE, Some(rng.usize(..6)));
            ("a quota binds", NONE)
        }
        1 => {
            site.cluster
                .refuse_pods(NAMESPACE, Some(pick(rng, &[Refusal::WebhookDenies, Refusal::WebhookUnreachable])));
            ("pods are refused", NONE)
        }
        2 => {
            site.cluster.set_watch_lag(lag);
            ("watches are stale", NONE)
        }
        3 => {
            site.node.set_room(false).await;
            ("no node has room", NONE)
        }
        4 => {
            site.api.lock().unwrap().lost_answers = 0.3;
            ("the API server's answers are lost", UNCLEAN_FAILOVER)
        }
        5 => {
            site.api.lock().unwrap().latency = secs(2);
            ("the API server is slow", NONE)
        }
        6 => {
            site.api.lock().unwrap().away = true;
            ("the API server is away", UNCLEAN_FAILOVER)
        }
        _ => {
            site.cluster.compact();
            ("the watches must list again", NONE)
        }
    };
    site.cluster.drop_watches();
    world.trace.note("test", note);
    outlasts
}

async fn meddle(world: &World, site: &Site, pool: &str, rng: &mut Rng) -> Duration {
    let scale_set = site.options.cluster.as_ref().map_or(pool.to_owned(), |cluster| format!("{pool}-{cluster}"));
    match rng.u8(..7) {
        0 => {
            site.edit_pool(
                pool,
                json!({ "spec": { "template": { "metadata": { "labels": { "edit": rng.u32(..).to_string() } } } } }),
            )
            .await
        }
        1 => {
            site.edit_pool(
                pool,
                json!({ "spec": { "minRunners": rng.u8(..4), "maxRunners": pick(rng, &[5, 15, 40]) } }),
            )
            .await
        }
        2 => site.edit_pool(pool, json!({ "metadata": { "annotations": { DRAIN_ANNOTATION: "true" } } })).await,
        3 => {
            let spec = site.cluster.get(Resource::RunnerPools, NAMESPACE, pool).unwrap()["spec"].clone();
            site.delete_pool(pool).await;
            world.advance(secs(rng.u64(..20))).await;
            site.create_pool(pool, spec).await;
        }
        4 => world
            .trace
            .note("test", format!("{scale_set}'s session is dropped: {}", world.github.drop_session(&scale_set))),
        5 => world.trace.note("test", format!("{scale_set} is deleted: {}", world.github.delete_scale_set(&scale_set))),
        _ => {
            world.trace.note("test", "every token expires");
            world.github.revoke_derived_tokens();
        }
    }
    NONE
}

async fn end_a_process(world: &World, site: &Site, rng: &mut Rng) -> Duration {
    let processes = site.processes();
    let Some(process) = rng.choice(&processes) else { return NONE };
    match rng.u8(..5) {
        0 | 1 => {
            world.trace.note("test", "a process gets SIGTERM");
            process.stop().await;
        }
        2 => {
            world.trace.note("test", "a process is cut off");
            process.wire.cut_off(true);
            return HUNG_POLL;
        }
        _ => {
            let writes = rng.u32(1..30);
            world.trace.note("test", format!("a process gets kill -9 after {writes} more writes"));
            process.wire.kill_after_writes(writes);
        }
    }
    UNCLEAN_FAILOVER
}
