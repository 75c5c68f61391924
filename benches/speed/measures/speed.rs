//! On the real control plane, where the sides take turns.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use startline::fakes::github::Delay;
use startline::fakes::node::PodBehavior;
use tokio::time::sleep;

use super::{QUICK_START, milliseconds};
use crate::audit::{Mark, WAKE};
use crate::contender::{Contender, POOL, STARTLINE, job};
use crate::figures::Figures;
use crate::options::Options;
use crate::stage::Stage;
use crate::usage::until_calm;

/// The writes that a job needs. Those to anything else are overhead.
const RUNNERS_OWN: [&str; 4] = ["create pods", "create secrets", "patch pods", "delete pods"];

pub async fn idle(stage: &Stage) {
    let mut figures = Figures::titled("Idle with one pool");
    sleep(Duration::from_secs(10)).await;
    for side in stage.sides.iter().filter(|side| !side.usage.0.is_empty()) {
        figures.turn(&side.name, &[("MiB", side.usage.resident_mib())]);
    }
}

pub async fn quiet(stage: &Stage, options: &Options) {
    let ours = &stage.startline().site.github;
    // Otherwise the scale set would race the webhook.
    ours.switch(|switches| switches.message_delay = Delay::of(Duration::from_millis(100)));
    stage.sides.iter().for_each(|side| side.site.set_start_delay(QUICK_START));
    for latency in &options.latency {
        stage.set_latency(*latency);
        let mut figures = Figures::titled(&format!("One job for a quiet pool, GitHub at {latency} ms"));
        for side in stage.turns(options.samples) {
            until_calm().await;
            let (before, started) = (side.site.census.of(POOL), Instant::now());
            let held = side.queue(1, &job(POOL).held());
            side.site.census.until(POOL, |now| now.pods > before.pods).await;
            figures.note(&side.name, "ms until its pod exists", milliseconds(started.elapsed()));
            side.site.census.until(POOL, |now| now.launched() > before.launched()).await;
            figures.note(&side.name, "ms until its Secret does too", milliseconds(started.elapsed()));
            side.site.clear(&held).await;
        }
        figures.conclude(STARTLINE);
    }
    ours.switch(|switches| switches.message_delay = Delay::NONE);
    stage.sides.iter().for_each(|side| side.site.set_start_delay(PodBehavior::default().start_delay));
}

pub async fn burst(stage: &Stage, options: &Options) {
    let jobs = options.burst;
    for latency in &options.latency {
        stage.set_latency(*latency);
        let mut figures = Figures::titled(&format!("A burst of {jobs} jobs, GitHub at {latency} ms"));
        for side in stage.turns(options.repeats) {
            let meter = Meter::start(stage, side).await;
            let (before, started) = (side.site.census.of(POOL), Instant::now());
            let held = side.queue(jobs, &job(POOL).held());
            side.site.census.until(POOL, |now| now.launched() >= before.launched() + jobs).await;
            let launched = ("s until every pod and Secret exists", started.elapsed().as_secs_f64());
            side.site.until_running().await;
            figures.turn(&side.name, &[launched, ("s until every job runs", started.elapsed().as_secs_f64())]);
            // A job that ended sooner could spare its controller the writes that mark it busy.
            stage.audit.until_silent(&side.site.namespace).await;
            side.site.clear(&held).await;
            meter.read(jobs, &mut figures).await;
        }
        figures.conclude(STARTLINE);
    }
}

pub async fn turnover(stage: &Stage, options: &Options) {
    let jobs = options.burst / 2;
    for latency in &options.latency {
        stage.set_latency(*latency);
        let mut figures = Figures::titled(&format!("{jobs} jobs arrive as {jobs} finish, GitHub at {latency} ms"));
        // Each turn's new jobs are the old ones of that side's next turn.
        let mut running = Vec::new();
        for side in &stage.sides {
            running.push((&side.name, side.queue(jobs, &job(POOL).held())));
            side.site.until_running().await;
        }
        for side in stage.turns(options.repeats) {
            until_calm().await;
            let (_, held) = running.iter_mut().find(|(name, _)| **name == side.name).unwrap();
            let (census, before, started) = (&side.site.census, side.site.census.of(POOL), Instant::now());
            side.site.finish(held);
            *held = side.queue(jobs, &job(POOL).held());
            census.until(POOL, |now| now.launched() >= before.launched() + jobs).await;
            let launched = started.elapsed().as_secs_f64();
            census.until(POOL, |now| now.pods_gone >= before.pods_gone + jobs).await;
            let both = started.elapsed().as_secs_f64();
            figures.turn(&side.name, &[("s until the new exist", launched), ("s until the old are gone too", both)]);
            side.site.until_running().await;
        }
        for (side, (_, held)) in stage.sides.iter().zip(running) {
            side.site.clear(&held).await;
        }
        figures.conclude(STARTLINE);
    }
}

pub async fn throughput(stage: &Stage, options: &Options) {
    let jobs = options.burst / 2;
    for latency in &options.latency {
        stage.set_latency(*latency);
        let mut figures = Figures::titled(&format!("{jobs} jobs of a second each, GitHub at {latency} ms"));
        for side in stage.turns(options.repeats) {
            let meter = Meter::start(stage, side).await;
            let (before, started) = (side.site.census.of(POOL), Instant::now());
            let rate = || jobs as f64 / started.elapsed().as_secs_f64();
            side.queue(jobs, &job(POOL).lasting(Duration::from_secs(1)));
            side.site.census.until(POOL, |now| now.launched() >= before.launched() + jobs).await;
            let launched = ("jobs/s launched", rate());
            side.site.until_unfinished(0).await;
            let finished = ("jobs/s finished", rate());
            side.site.clear(&[]).await;
            figures.turn(&side.name, &[launched, finished, ("jobs/s cleared away", rate())]);
            meter.read(jobs, &mut figures).await;
        }
        figures.conclude(STARTLINE);
    }
}

pub async fn fairness(stage: &Stage, options: &Options) {
    let (side, jobs) = (stage.startline(), options.burst);
    // One for the burst's start, one for a quarter of the way, and one for half.
    let others = ["first", "second", "third"].map(String::from);
    side.add_pools(&others, 1).await;
    for latency in &options.latency {
        stage.set_latency(*latency);
        let title = format!("Three quiet pools get a job during a burst of {jobs}, GitHub at {latency} ms");
        let mut figures = Figures::titled(&title);
        for _ in 0..options.repeats {
            until_calm().await;
            let mark = stage.audit.mark();
            let (census, before, started) = (&side.site.census, side.site.census.of(POOL), Instant::now());
            let held = side.queue(jobs, &job(POOL).held());
            let waits = futures::future::join_all(others.iter().enumerate().map(async |(quarters, pool)| {
                census.until(POOL, |now| now.launched() >= before.launched() + jobs * quarters / 4).await;
                let (before, queued) = (census.of(pool), Timestamp::now());
                side.queue(1, &job(pool));
                census.until(pool, |now| now.launched() > before.launched()).await;
                (pool, queued, Timestamp::now())
            }));
            let burst = async {
                census.until(POOL, |now| now.launched() >= before.launched() + jobs).await;
                started.elapsed().as_secs_f64()
            };
            let (waits, burst) = tokio::join!(waits, burst);
            side.site.clear(&held).await;

            // A watch lags behind a busy server, and that is no part of the job's wait for its runner.
            let (mut stored, mut shown) = (0.0_f64, 0.0_f64);
            for (pool, queued, seen) in waits {
                let created = stage.audit.first_secret(&side.site.namespace, pool, mark);
                stored = stored.max(created.duration_since(queued).as_secs_f64());
                shown = shown.max(seen.duration_since(queued).as_secs_f64());
            }
            let shares = [
                ("s for the burst", burst),
                ("% of it for the longest wait, by the audit log", 100.0 * stored / burst),
                ("% until a watch shows it", 100.0 * shown / burst),
            ];
            figures.turn(&side.name, &shares);
        }
        figures.conclude(STARTLINE);
    }
}

/// What a side spends on some jobs, from their queueing until nothing is left of them.
struct Meter<'a> {
    stage: &'a Stage,
    side: &'a Contender,
    mark: Mark,
    registrations: u64,
    processor_time: Duration,
}

impl<'a> Meter<'a> {
    async fn start(stage: &'a Stage, side: &'a Contender) -> Self {
        until_calm().await;
        let (registrations, processor_time) =
            (side.site.github.ledger().registrations_made, side.usage.processor_time());
        Self { stage, side, mark: stage.audit.mark(), registrations, processor_time }
    }

    async fn read(self, jobs: usize, figures: &mut Figures) {
        let Self { side: Contender { name, site, usage, .. }, .. } = self;
        if usage.0.is_empty() {
            return;
        }
        self.stage.audit.until_silent(&site.namespace).await;
        let writes = self.stage.audit.writes(&site.namespace, self.mark);
        let per_job = |is_counted: &dyn Fn(&str) -> bool| {
            writes.iter().filter(|(kind, _)| is_counted(kind)).map(|(_, count)| count).sum::<usize>() as f64
                / jobs as f64
        };
        let registrations = site.github.ledger().registrations_made - self.registrations;
        let costs = [
            ("writes/job", per_job(&|_| true)),
            ("of them to wake a kubelet", per_job(&|kind| kind == WAKE)),
            ("of them overhead", per_job(&|kind| kind != WAKE && !RUNNERS_OWN.contains(&kind))),
            ("registrations/job", registrations as f64 / jobs as f64),
            ("ms of processor/job", milliseconds(usage.processor_time() - self.processor_time) / jobs as f64),
            ("MiB at the peak", usage.peak_mib()),
        ];
        figures.turn(name, &costs);
        println!("    {writes:?}");
    }
}
