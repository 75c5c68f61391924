//! On the sandbox's cluster, at sizes that a small machine cannot give a real one. Each turn has a new controller.

use std::time::{Duration, Instant};

use startline::fakes::github::Job;
use tokio::time::{interval, sleep};

use super::{QUICK_START, milliseconds};
use crate::contender::{Contender, POOL, STARTLINE, job};
use crate::figures::Figures;
use crate::options::Options;
use crate::site::Site;

const PROCESSOR: &str = "ms of processor/job";
/// Jobs that are queued in one go. GitHub would give up on deliveries that waited behind many more.
const BATCH: usize = 500;
/// Ten times what GitHub lets one organisation register.
const STREAM_PER_SECOND: u32 = 50;
/// Long enough to take in an audit of every runner.
const STREAM: Duration = Duration::from_secs(30);

/// A backlog that waits for a pool of fixed size.
pub async fn more_jobs(options: &Options) {
    let max_runners = options.largest / 20;
    let mut figures = Figures::titled(&format!("Ten times the jobs, for {max_runners} runners"));
    for jobs in turns(options, options.largest) {
        let side = start(options, max_runners).await;
        let before = side.usage.processor_time();
        queue(&side, jobs, |_| short_job(POOL)).await;
        side.site.clear(&[]).await;
        let cost = (PROCESSOR, cost_per_job(&side, before, jobs));
        figures.turn(&format!("{jobs} jobs"), &[cost, ("MiB at the peak", side.usage.peak_mib())]);
    }
    figures.conclude(&format!("{} jobs", options.largest));
}

/// So many jobs start, a steady stream of short ones passes beside them, and then they end.
pub async fn more_runners(options: &Options) {
    let mut figures = Figures::titled(&format!("Ten times the runners, with a stream of {STREAM_PER_SECOND} jobs/s"));
    for runners in turns(options, options.largest) {
        let side = start(options, 2 * options.largest).await;
        let before = side.usage.processor_time();
        let held = queue(&side, runners, |_| job(POOL).held()).await;
        side.site.until_running().await;
        sleep(Duration::from_secs(2)).await;

        let (stream_began, mut beat) =
            (side.usage.processor_time(), interval(Duration::from_secs(1) / STREAM_PER_SECOND));
        let streamed = STREAM_PER_SECOND as usize * STREAM.as_secs() as usize;
        for _ in 0..streamed {
            beat.tick().await;
            side.queue(1, &short_job(POOL));
        }
        side.site.census.until(POOL, |now| now.pods_gone >= streamed).await;
        let in_stream = ("ms of processor/job of the stream", cost_per_job(&side, stream_began, streamed));
        let (before, resident) = (before + (side.usage.processor_time() - stream_began), side.usage.resident_mib());

        let gone = side.site.census.of(POOL).pods_gone;
        for (number, batch) in held.chunks(BATCH).enumerate() {
            side.site.finish(batch);
            side.site.census.until(POOL, |now| now.pods_gone >= gone + number * BATCH).await;
        }
        side.site.clear(&[]).await;
        let cost = (PROCESSOR, cost_per_job(&side, before, runners));
        let memory = [("MiB while they run", resident), ("MiB at the peak", side.usage.peak_mib())];
        figures.turn(&format!("{runners} runners"), &[[cost, in_stream], memory].concat());
    }
    figures.conclude(&format!("{} runners", options.largest));
}

/// The same jobs, dealt out over the pools.
pub async fn more_pools(options: &Options) {
    let (most, jobs) = (options.largest / 20, options.largest / 2);
    let mut figures = Figures::titled(&format!("Ten times the pools, for {jobs} jobs"));
    for pools in turns(options, most) {
        let side = start(options, jobs).await;
        let names: Vec<_> = [POOL.into()].into_iter().chain((1..pools).map(|number| format!("pool{number}"))).collect();
        side.add_pools(&names[1..], jobs).await;
        sleep(Duration::from_secs(3)).await;
        let (before, idle) = (side.usage.processor_time(), ("MiB idle", side.usage.resident_mib()));
        flow(&side, jobs, |number| short_job(&names[number % pools])).await;
        side.site.clear(&[]).await;
        let cost = (PROCESSOR, cost_per_job(&side, before, jobs));
        figures.turn(&format!("{pools} pools"), &[cost, idle, ("MiB at the peak", side.usage.peak_mib())]);
    }
    figures.conclude(&format!("{most} pools"));
}

pub async fn stamina(options: &Options) {
    let mut figures = Figures::titled(&format!("{} jobs in a row", 10 * options.largest));
    let side = start(options, 2 * BATCH).await;
    for tenths in 1..=10 {
        let (before, started) = (side.usage.processor_time(), Instant::now());
        flow(&side, options.largest, |_| short_job(POOL)).await;
        let sample = [
            ("MiB", side.usage.resident_mib()),
            ("open files", side.usage.open_files() as f64),
            (PROCESSOR, cost_per_job(&side, before, options.largest)),
            ("jobs/s", options.largest as f64 / started.elapsed().as_secs_f64()),
        ];
        figures.turn(&format!("after {} jobs", tenths * options.largest), &sample);
    }
    side.site.clear(&[]).await;
    let ledger = side.site.github.ledger();
    figures.turn(STARTLINE, &[("registrations/job", ledger.registrations_made as f64 / ledger.jobs_completed as f64)]);
}

/// A tenth of the size and the size itself, by turns.
fn turns(options: &Options, size: usize) -> impl Iterator<Item = usize> {
    std::iter::repeat_n([size / 10, size], options.repeats).flatten()
}

async fn start(options: &Options, max_runners: usize) -> Contender {
    let site = Site::in_memory().await;
    site.set_start_delay(QUICK_START);
    Contender::startline(site, &options.binary, max_runners).await
}

fn short_job(pool: &str) -> Job {
    job(pool).lasting(Duration::from_millis(500))
}

/// In batches. Gives the jobs' ids.
async fn queue(side: &Contender, jobs: usize, job: impl Fn(usize) -> Job) -> Vec<u64> {
    let mut ids = Vec::new();
    for number in 0..jobs {
        ids.extend(side.queue(1, &job(number)));
        if number % BATCH == BATCH - 1 {
            sleep(Duration::from_millis(100)).await;
        }
    }
    ids
}

/// Tops up the unfinished jobs as they end.
async fn flow(side: &Contender, jobs: usize, job: impl Fn(usize) -> Job) {
    for number in 0..jobs {
        if number % 50 == 0 {
            side.site.until_unfinished(2 * BATCH - 50).await;
        }
        side.queue(1, &job(number));
    }
}

fn cost_per_job(side: &Contender, before: Duration, jobs: usize) -> f64 {
    milliseconds(side.usage.processor_time() - before) / jobs as f64
}
