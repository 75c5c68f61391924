//! Measures on a real control plane, which the sides use one at a time.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use startline::fakes::github::Delay;
use startline::fakes::node::PodBehavior;
use tokio::time::sleep;

use super::{QUICK_START, milliseconds};
use crate::audit_log::{LogOffset, WAKE};
use crate::bare::Extra;
use crate::environment::Environment;
use crate::options::Options;
use crate::results::Results;
use crate::side::{POOL, STARTLINE, Side, job};
use crate::testbed::Testbed;
use crate::usage::until_cpus_idle;

/// The writes that every job needs. Any other write counts as overhead.
const ESSENTIAL_WRITES: [&str; 4] = ["create pods", "create secrets", "patch pods", "delete pods"];

pub async fn idle(testbed: &Testbed) {
    let mut results = Results::new("Idle with one pool");
    sleep(Duration::from_secs(10)).await;
    for side in testbed.sides.iter().filter(|side| !side.usage.0.is_empty()) {
        results.record_run(&side.name, &[("MiB", side.usage.resident_mib())]);
    }
}

pub async fn quiet(testbed: &Testbed, options: &Options) {
    let ours = &testbed.startline().env.github;
    // Without this delay, the scale set's message would race the webhook.
    ours.configure(|settings| settings.message_delay = Delay::of(Duration::from_millis(100)));
    testbed.sides.iter().for_each(|side| side.env.set_start_delay(QUICK_START));
    for latency in &options.latency {
        testbed.set_latency(*latency);
        let mut results = Results::new(&format!("One job for a quiet pool, GitHub at {latency} ms"));
        for side in testbed.rounds_of_sides(options.samples) {
            until_cpus_idle().await;
            let (before, started) = (side.env.objects.of(POOL), Instant::now());
            let held = side.queue(1, &job(POOL).held());
            side.env.objects.until(POOL, |now| now.pods > before.pods).await;
            results.record(&side.name, "ms until its pod exists", milliseconds(started.elapsed()));
            side.env.objects.until(POOL, |now| now.launched() > before.launched()).await;
            results.record(&side.name, "ms until its Secret does too", milliseconds(started.elapsed()));
            side.env.clear(&held).await;
        }
        results.print_summary(STARTLINE);
    }
    ours.configure(|settings| settings.message_delay = Delay::NONE);
    testbed.sides.iter().for_each(|side| side.env.set_start_delay(PodBehavior::default().start_delay));
}

pub async fn burst(testbed: &Testbed, options: &Options) {
    let jobs = options.burst;
    for latency in &options.latency {
        testbed.set_latency(*latency);
        let mut results = Results::new(&format!("A burst of {jobs} jobs, GitHub at {latency} ms"));
        for side in testbed.rounds_of_sides(options.repeats) {
            one_burst(testbed, side, jobs, &mut results).await;
        }
        results.print_summary(STARTLINE);
    }
}

/// Each side adds one extra to those of the side before it.
pub async fn extras(testbed: &Testbed, options: &Options) {
    const ALL: [Extra; 5] = [Extra::Patch, Extra::Watch, Extra::Owners, Extra::Budget, Extra::NoManagedFields];
    let (jobs, mut sides) = (options.burst / 2, Vec::new());
    for count in 0..=ALL.len() {
        sides.push(Side::bare(Environment::on(&testbed.plane).await, options.bare[0], &ALL[..count]).await);
    }
    let mut results = Results::new(&format!("A burst of {jobs} jobs, with more and more extras"));
    for side in (0..options.repeats).flat_map(|_| &sides) {
        one_burst(testbed, side, jobs, &mut results).await;
    }
    results.print_summary(&sides[0].name);
}

async fn one_burst(testbed: &Testbed, side: &Side, jobs: usize, results: &mut Results) {
    let meter = CostMeter::start(testbed, side).await;
    let (before, cpu_before, started) = (side.env.objects.of(POOL), testbed.cpu_times(), Instant::now());
    let held = side.queue(jobs, &job(POOL).held());
    side.env.objects.until(POOL, |now| now.launched() >= before.launched() + jobs).await;
    let launched = ("s until every pod and Secret exists", started.elapsed().as_secs_f64());
    side.env.until_running().await;
    let running = ("s until every job runs", started.elapsed().as_secs_f64());
    // If a job ended sooner, its controller might skip the write that marks the pod busy, and look cheaper.
    testbed.audit_log.until_no_writes(&side.env.namespace).await;
    let spent = |index: usize| milliseconds(testbed.cpu_times()[index] - cpu_before[index]) / jobs as f64;
    let to_start = ("ms/job in the API server until then", spent(0));
    side.env.clear(&held).await;
    let in_all = ("ms/job in the control plane to the end", spent(1));
    results.record_run(&side.name, &[launched, running, to_start, in_all]);
    meter.read(jobs, results).await;
}

pub async fn turnover(testbed: &Testbed, options: &Options) {
    let jobs = options.burst / 2;
    for latency in &options.latency {
        testbed.set_latency(*latency);
        let mut results = Results::new(&format!("{jobs} jobs arrive as {jobs} finish, GitHub at {latency} ms"));
        // The jobs that one run starts are those that the same side's next run finishes.
        let mut running = Vec::new();
        for side in &testbed.sides {
            running.push((&side.name, side.queue(jobs, &job(POOL).held())));
            side.env.until_running().await;
        }
        for side in testbed.rounds_of_sides(options.repeats) {
            until_cpus_idle().await;
            let (_, held) = running.iter_mut().find(|(name, _)| **name == side.name).unwrap();
            let (objects, before, started) = (&side.env.objects, side.env.objects.of(POOL), Instant::now());
            side.env.finish(held);
            *held = side.queue(jobs, &job(POOL).held());
            objects.until(POOL, |now| now.launched() >= before.launched() + jobs).await;
            let launched = started.elapsed().as_secs_f64();
            objects.until(POOL, |now| now.pods_gone >= before.pods_gone + jobs).await;
            let both = started.elapsed().as_secs_f64();
            results
                .record_run(&side.name, &[("s until the new exist", launched), ("s until the old are gone too", both)]);
            side.env.until_running().await;
        }
        for (side, (_, held)) in testbed.sides.iter().zip(running) {
            side.env.clear(&held).await;
        }
        results.print_summary(STARTLINE);
    }
}

pub async fn throughput(testbed: &Testbed, options: &Options) {
    let jobs = options.burst / 2;
    for latency in &options.latency {
        testbed.set_latency(*latency);
        let mut results = Results::new(&format!("{jobs} jobs of a second each, GitHub at {latency} ms"));
        for side in testbed.rounds_of_sides(options.repeats) {
            let meter = CostMeter::start(testbed, side).await;
            let (before, started) = (side.env.objects.of(POOL), Instant::now());
            let rate = || jobs as f64 / started.elapsed().as_secs_f64();
            side.queue(jobs, &job(POOL).lasting(Duration::from_secs(1)));
            side.env.objects.until(POOL, |now| now.launched() >= before.launched() + jobs).await;
            let launched = ("jobs/s launched", rate());
            side.env.until_unfinished(0).await;
            let finished = ("jobs/s finished", rate());
            side.env.clear(&[]).await;
            results.record_run(&side.name, &[launched, finished, ("jobs/s cleared away", rate())]);
            meter.read(jobs, &mut results).await;
        }
        results.print_summary(STARTLINE);
    }
}

pub async fn fairness(testbed: &Testbed, options: &Options) {
    let (side, jobs) = (testbed.startline(), options.burst);
    // These pools get their job at the burst's start, a quarter of the way through, and halfway.
    let others = ["first", "second", "third"].map(String::from);
    side.add_pools(&others, 1).await;
    for latency in &options.latency {
        testbed.set_latency(*latency);
        let title = format!("Three quiet pools get a job during a burst of {jobs}, GitHub at {latency} ms");
        let mut results = Results::new(&title);
        for _ in 0..options.repeats {
            until_cpus_idle().await;
            let offset = testbed.audit_log.offset();
            let (objects, before, started) = (&side.env.objects, side.env.objects.of(POOL), Instant::now());
            let held = side.queue(jobs, &job(POOL).held());
            let waits = futures::future::join_all(others.iter().enumerate().map(async |(quarters, pool)| {
                objects.until(POOL, |now| now.launched() >= before.launched() + jobs * quarters / 4).await;
                let (before, queued) = (objects.of(pool), Timestamp::now());
                side.queue(1, &job(pool));
                objects.until(pool, |now| now.launched() > before.launched()).await;
                (pool, queued, Timestamp::now())
            }));
            let burst = async {
                objects.until(POOL, |now| now.launched() >= before.launched() + jobs).await;
                started.elapsed().as_secs_f64()
            };
            let (waits, burst) = tokio::join!(waits, burst);
            side.env.clear(&held).await;

            // A watch lags when the API server is busy, but that lag does not delay the job. So report both times.
            let (mut stored, mut shown) = (0.0_f64, 0.0_f64);
            for (pool, queued, seen) in waits {
                let created = testbed.audit_log.first_secret(&side.env.namespace, pool, offset);
                stored = stored.max(created.duration_since(queued).as_secs_f64());
                shown = shown.max(seen.duration_since(queued).as_secs_f64());
            }
            let shares = [
                ("s for the burst", burst),
                ("% of it for the longest wait, by the audit log", 100.0 * stored / burst),
                ("% until a watch shows it", 100.0 * shown / burst),
            ];
            results.record_run(&side.name, &shares);
        }
        results.print_summary(STARTLINE);
    }
}

/// Measures what a side spends on some jobs, from queueing until their pods and Secrets are gone.
struct CostMeter<'a> {
    testbed: &'a Testbed,
    side: &'a Side,
    offset: LogOffset,
    registrations: u64,
    cpu_time: Duration,
}

impl<'a> CostMeter<'a> {
    async fn start(testbed: &'a Testbed, side: &'a Side) -> Self {
        until_cpus_idle().await;
        let (registrations, cpu_time) = (side.env.github.stats().registrations_made, side.usage.cpu_time());
        Self { testbed, side, offset: testbed.audit_log.offset(), registrations, cpu_time }
    }

    async fn read(self, jobs: usize, results: &mut Results) {
        let Self { side: Side { name, env, usage, .. }, .. } = self;
        if usage.0.is_empty() {
            return;
        }
        self.testbed.audit_log.until_no_writes(&env.namespace).await;
        let writes = self.testbed.audit_log.writes(&env.namespace, self.offset);
        let per_job = |is_counted: &dyn Fn(&str) -> bool| {
            writes.iter().filter(|(kind, _)| is_counted(kind)).map(|(_, count)| count).sum::<usize>() as f64
                / jobs as f64
        };
        let registrations = env.github.stats().registrations_made - self.registrations;
        let costs = [
            ("writes/job", per_job(&|_| true)),
            ("of them to wake a kubelet", per_job(&|kind| kind == WAKE)),
            ("of them overhead", per_job(&|kind| kind != WAKE && !ESSENTIAL_WRITES.contains(&kind))),
            ("registrations/job", registrations as f64 / jobs as f64),
            ("ms of CPU/job", milliseconds(usage.cpu_time() - self.cpu_time) / jobs as f64),
            ("MiB at the peak", usage.peak_mib()),
        ];
        results.record_run(name, &costs);
        println!("    {writes:?}");
    }
}
