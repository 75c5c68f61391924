//! Measures on the fake cluster, at sizes too large for a real one on a small machine.
//! Each run starts a new controller.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::Api;
use serde_json::json;
use startline::fakes::github::Job;
use tokio::time::{interval, sleep};

use super::{QUICK_START, milliseconds};
use crate::environment::Environment;
use crate::options::Options;
use crate::results::Results;
use crate::side::{POOL, STARTLINE, Side, job};

const CPU_PER_JOB: &str = "ms of CPU/job";
/// How many jobs to queue at once. With many more, the last deliveries would exceed GitHub's timeout.
const BATCH: usize = 500;
/// Ten times what GitHub lets one organisation register.
const STREAM_PER_SECOND: u32 = 50;
/// Long enough to include a resync of every runner.
const STREAM: Duration = Duration::from_secs(30);
/// Memory follows the rate of jobs, so growth shows only at a constant rate. Two cores can keep this one up.
const STAMINA_PER_SECOND: u32 = 350;
const JOBS_PER_TICK: u32 = 10;

/// A backlog that waits for a pool of fixed size.
pub async fn more_jobs(options: &Options) {
    let max_runners = options.largest / 20;
    let mut results = Results::new(&format!("Ten times the jobs, for {max_runners} runners"));
    for jobs in alternating_sizes(options, options.largest) {
        let side = start(options, max_runners).await;
        let before = side.usage.cpu_time();
        queue(&side, jobs, |_| short_job(POOL)).await;
        side.env.clear(&[]).await;
        let cost = (CPU_PER_JOB, cost_per_job(&side, before, jobs));
        results.record_run(&format!("{jobs} jobs"), &[cost, ("MiB at the peak", side.usage.peak_mib())]);
    }
    results.print_summary(&format!("{} jobs", options.largest));
}

/// Starts many long jobs, runs a steady stream of short ones alongside them, and then finishes the long ones.
pub async fn more_runners(options: &Options) {
    let mut results = Results::new(&format!("Ten times the runners, with a stream of {STREAM_PER_SECOND} jobs/s"));
    for runners in alternating_sizes(options, options.largest) {
        let side = start_with_prewarm(options, 2 * options.largest).await;
        let before = side.usage.cpu_time();
        let held = queue(&side, runners, |_| job(POOL).held()).await;
        side.env.until_running().await;
        sleep(Duration::from_secs(2)).await;

        let (stream_began, mut ticks) = (side.usage.cpu_time(), interval(Duration::from_secs(1) / STREAM_PER_SECOND));
        let streamed = STREAM_PER_SECOND as usize * STREAM.as_secs() as usize;
        for _ in 0..streamed {
            ticks.tick().await;
            side.queue(1, &short_job(POOL));
        }
        side.env.objects.until(POOL, |now| now.pods_gone >= streamed).await;
        let in_stream = ("ms of CPU/job of the stream", cost_per_job(&side, stream_began, streamed));
        let (before, resident) = (before + (side.usage.cpu_time() - stream_began), side.usage.resident_mib());

        let gone = side.env.objects.of(POOL).pods_gone;
        for (number, batch) in held.chunks(BATCH).enumerate() {
            side.env.finish(batch);
            side.env.objects.until(POOL, |now| now.pods_gone >= gone + number * BATCH).await;
        }
        finish_with_prewarm(&side).await;
        let cost = (CPU_PER_JOB, cost_per_job(&side, before, runners));
        let memory = [("MiB while they run", resident), ("MiB at the peak", side.usage.peak_mib())];
        results.record_run(&format!("{runners} runners"), &[[cost, in_stream], memory].concat());
    }
    results.print_summary(&format!("{} runners", options.largest));
}

/// A fixed number of jobs, spread evenly over the pools.
pub async fn more_pools(options: &Options, pod_quota: Option<usize>) {
    let (most, jobs) = (options.largest / 20, options.largest / 2);
    let under = pod_quota.map(|pods| format!(", under a quota of {pods} pods")).unwrap_or_default();
    let mut results = Results::new(&format!("Ten times the pools, for {jobs} jobs{under}"));
    for pools in alternating_sizes(options, most) {
        let side = start(options, jobs).await;
        if let Some(pods) = pod_quota {
            let quota = json!({"metadata": {"name": "shared"}, "spec": {"hard": {"pods": pods.to_string()}}});
            let api = Api::<ResourceQuota>::namespaced(side.env.client.clone(), &side.env.namespace);
            api.create(&Default::default(), &serde_json::from_value(quota).unwrap()).await.unwrap();
        }
        let names: Vec<_> = [POOL.into()].into_iter().chain((1..pools).map(|number| format!("pool{number}"))).collect();
        side.add_pools(&names[1..], jobs).await;
        sleep(Duration::from_secs(3)).await;
        let (before, idle) = (side.usage.cpu_time(), ("MiB idle", side.usage.resident_mib()));
        queue_steadily(&side, jobs, |number| short_job(&names[number % pools])).await;
        side.env.clear(&[]).await;
        let cost = (CPU_PER_JOB, cost_per_job(&side, before, jobs));
        results.record_run(&format!("{pools} pools"), &[cost, idle, ("MiB at the peak", side.usage.peak_mib())]);
    }
    results.print_summary(&format!("{most} pools"));
}

pub async fn stamina(options: &Options) {
    let mut results = Results::new(&format!("{} jobs in a row", 20 * options.largest));
    let side = start_with_prewarm(options, 2 * BATCH).await;
    for step in 1..=20 {
        let (before, started) = (side.usage.cpu_time(), Instant::now());
        let mut ticks = interval(Duration::from_secs(1) / (STAMINA_PER_SECOND / JOBS_PER_TICK));
        for _ in 0..options.largest / JOBS_PER_TICK as usize {
            ticks.tick().await;
            queue_steadily(&side, JOBS_PER_TICK as usize, |_| short_job(POOL)).await;
        }
        let sample = [
            ("MiB", side.usage.resident_mib()),
            ("open files", side.usage.open_files() as f64),
            (CPU_PER_JOB, cost_per_job(&side, before, options.largest)),
            ("jobs/s", options.largest as f64 / started.elapsed().as_secs_f64()),
        ];
        results.record_run(&format!("after {} jobs", step * options.largest), &sample);
    }
    finish_with_prewarm(&side).await;
    let stats = side.env.github.stats();
    results
        .record_run(STARTLINE, &[("registrations/job", stats.registrations_made as f64 / stats.jobs_completed as f64)]);
}

/// Alternates between a tenth of `size` and `size`.
fn alternating_sizes(options: &Options, size: usize) -> impl Iterator<Item = usize> {
    std::iter::repeat_n([size / 10, size], options.repeats).flatten()
}

async fn start(options: &Options, max_runners: usize) -> Side {
    let env = Environment::in_memory().await;
    env.set_start_delay(QUICK_START);
    Side::startline(env, &options.binary, max_runners).await
}

async fn start_with_prewarm(options: &Options, max_runners: usize) -> Side {
    let mut env = Environment::in_memory().await;
    env.set_start_delay(QUICK_START);
    env.prewarms = true;
    let side = Side::startline(env, &options.binary, max_runners).await;
    println!("  idle: {:.1} MiB", side.usage.resident_mib());
    side
}

/// Warm runners would stay after the last job.
async fn finish_with_prewarm(side: &Side) {
    side.env.until_unfinished(0).await;
    side.delete_pool().await;
    side.env.clear(&[]).await;
}

fn short_job(pool: &str) -> Job {
    job(pool).lasting(Duration::from_millis(500))
}

/// Queues jobs in batches, and returns their ids.
pub(super) async fn queue(side: &Side, jobs: usize, job: impl Fn(usize) -> Job) -> Vec<u64> {
    let mut ids = Vec::new();
    for number in 0..jobs {
        ids.extend(side.queue(1, &job(number)));
        if number % BATCH == BATCH - 1 {
            sleep(Duration::from_millis(100)).await;
        }
    }
    ids
}

/// Queues more jobs as earlier ones finish, so that the number in progress stays steady.
async fn queue_steadily(side: &Side, jobs: usize, job: impl Fn(usize) -> Job) {
    for number in 0..jobs {
        if number % 50 == 0 {
            side.env.until_unfinished(2 * BATCH - 50).await;
        }
        side.queue(1, &job(number));
    }
}

fn cost_per_job(side: &Side, before: Duration, jobs: usize) -> f64 {
    milliseconds(side.usage.cpu_time() - before) / jobs as f64
}
