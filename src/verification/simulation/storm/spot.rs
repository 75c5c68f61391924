//! An episode on spot nodes, of which a tenth are reclaimed. Each run is then judged from GitHub's record alone.

use std::{
    collections::BTreeMap,
    ops::AddAssign,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

use super::{
    Episode,
    config::{self, EpisodeConfig, pick},
    faults,
};
use crate::{
    fakes::{
        github::{Conclusion, Job, JobState, JobStatus, RunStatus},
        node::{Outcome, PodBehavior, PodFault},
    },
    model::{elapsed, later},
    verification::simulation::{World, mins, secs},
};

const PODS_PER_NODE: u64 = 4;
const ATTEMPTS: usize = 2;
const MAX_UNFINISHED_JOBS: usize = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    runs: u64,
    jobs_lost: u64,
    /// Runs that lost a job and ended as they would have without that.
    runs_restored: u64,
    /// Runs that lost a job and were not named, or were cancelled, superseded or out of attempts.
    runs_not_eligible: u64,
    reruns: u64,
    /// Those with no fault between their run's end and the request, and the longest such time.
    reruns_timed: u64,
    longest_delay: Duration,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.runs += other.runs;
        self.jobs_lost += other.jobs_lost;
        self.runs_restored += other.runs_restored;
        self.runs_not_eligible += other.runs_not_eligible;
        self.reruns += other.reruns;
        self.reruns_timed += other.reruns_timed;
        self.longest_delay = self.longest_delay.max(other.longest_delay);
    }
}

impl Totals {
    pub fn covers_every_case(&self) -> bool {
        self.runs_restored > 0 && self.runs_not_eligible > 0 && self.reruns_timed > 0
    }
}

/// What a run's author wrote, and what people then did to it.
#[derive(Debug, Default)]
struct Intent {
    branch: String,
    is_named: bool,
    /// How each job ends if nothing is lost.
    outcomes: BTreeMap<String, Conclusion>,
    superseded_at: Option<Timestamp>,
    cancelled_at: Option<Timestamp>,
}

struct Traffic {
    world: World,
    config: EpisodeConfig,
    rng: Rng,
    runs: BTreeMap<u64, Intent>,
}

pub async fn run(seed: u64) -> Episode {
    let mut rng = Rng::with_seed(seed);
    let (world, config) = config::generate_for_spot(seed, &mut rng).await;
    let causes = ["NodeLost", "Preempted", "Evicted", "Deleted"];
    let rerun = json!({"workflows": ["acme/*/ci.yml"], "attempts": ATTEMPTS, "causes": causes});
    for cluster in &world.test_clusters {
        cluster.pass_on_sigterm();
        for pool in &config.pools {
            cluster.edit_pool(pool, json!({"spec": {"rerun": rerun, "maxRunners": 100, "prewarm": null}})).await;
        }
    }
    let (baseline, start) = (world.github.settings(), world.clock.wall());
    let (mut traffic, mut faults, mut calm_periods) =
        (Traffic { world, config, rng, runs: BTreeMap::new() }, 0, Vec::new());
    for _ in 0..2 {
        reclaim_nodes(&traffic.world, traffic.rng.u64(..));
        let mut recovery_time = Duration::ZERO;
        traffic.run_for(secs(60)).await;
        for _ in 0..traffic.rng.usize(1..=5) {
            recovery_time = recovery_time.max(faults::inject_beside_jobs(&traffic.world, &mut traffic.rng).await);
            faults += 1;
            let pause = secs(traffic.rng.u64(1..80));
            traffic.run_for(pause).await;
        }
        faults::clear(&traffic.world, &traffic.config, &baseline).await;
        reclaim_nodes(&traffic.world, traffic.rng.u64(..));
        let calm_from = later(traffic.world.clock.wall(), recovery_time + secs(30));
        traffic.run_for(recovery_time + mins(3)).await;
        calm_periods.push(calm_from..traffic.world.clock.wall());
    }
    let Traffic { world, runs, .. } = &traffic;
    calm_periods.last_mut().unwrap().end = Timestamp::MAX;

    // A job that GitHub has not given up on yet may still lead to a re-run, and that to another.
    let mut quiet_since = world.clock.wall();
    while elapsed(quiet_since, world.clock.wall()) < mins(2) || is_owed_anything(world) {
        assert!(elapsed(start, world.clock.wall()) < mins(300), "the runs do not end");
        traffic.restart_dead_processes();
        world.advance(secs(5)).await;
        if world.github.stats().jobs_unfinished > 0 {
            quiet_since = world.clock.wall();
        }
    }

    let (mut spot, mut jobs) = (Totals { runs: runs.len() as u64, ..Totals::default() }, 0);
    for (id, intent) in runs {
        let run = world.github.workflow_run(*id).unwrap();
        jobs += run.jobs.iter().filter(|job| !job.is_copy && job.started_at.is_some()).count() as u64;
        if let Err(why) = judge(&run, intent, &calm_periods, &mut spot) {
            world.checker.report("re-runs are right", id, format!("{why}: {intent:?}\n{}", describe(world, &run)));
            world.advance(secs(1)).await;
        }
    }
    let virtual_time = elapsed(start, world.clock.wall());
    (super::Totals { episodes: 1, jobs, faults, spot, virtual_time, ..super::Totals::default() }, world.trace.clone())
}

fn is_owed_anything(world: &World) -> bool {
    let processes = world.test_clusters.iter().flat_map(|cluster| cluster.processes());
    let mut snapshots = processes.flat_map(|process| process.controller.snapshots().all().into_values());
    snapshots.any(|snapshot| snapshot.losses.jobs.iter().any(|lost| lost.is_open()))
}

/// Pods that start one after another share a node. It vanishes, shuts down, or has its pods preempted.
fn reclaim_nodes(world: &World, seed: u64) {
    for cluster in &world.test_clusters {
        let pods = AtomicU64::new(0);
        cluster.node.set_pod_behavior_with(move |_| {
            let mut node = Rng::with_seed(seed ^ (pods.fetch_add(1, Ordering::Relaxed) / PODS_PER_NODE)).fork();
            let fault = pick(&mut node, &[PodFault::NodeLoss, PodFault::NodeShutdown, PodFault::Preemption]);
            let outcome =
                if node.u8(..10) == 0 { Outcome::Interrupted(secs(node.u64(5..20)), fault) } else { Outcome::Runs };
            PodBehavior { outcome, stop_delay: secs(node.u64(..20)), stop_code: 143, ..PodBehavior::default() }
        });
    }
}

impl Traffic {
    async fn run_for(&mut self, time: Duration) {
        for _ in 0..time.as_secs() {
            if self.rng.u8(..3) == 0 && self.world.github.waiting_jobs().len() < MAX_UNFINISHED_JOBS {
                self.start_run();
            }
            let recent = self.runs.iter_mut().rev().nth(self.rng.usize(..10)).filter(|_| self.rng.u8(..40) == 0);
            if let Some((_, intent)) = recent.filter(|(id, _)| self.world.github.cancel_run(**id)) {
                intent.cancelled_at.get_or_insert(self.world.clock.wall());
            }
            if self.rng.u8(..10) == 0 {
                self.restart_dead_processes();
            }
            self.world.advance(secs(1)).await;
        }
    }

    fn restart_dead_processes(&self) {
        for cluster in &self.world.test_clusters {
            (cluster.processes().len()..self.config.replicas).for_each(|_| drop(cluster.start()));
        }
    }

    fn start_run(&mut self) {
        let rng = &mut self.rng;
        let mut intent = Intent {
            branch: format!("refs/heads/{}", self.runs.len()),
            is_named: rng.u8(..8) > 0,
            ..Intent::default()
        };
        if let Some(earlier) = self.runs.values().rev().nth(rng.usize(..20)).filter(|_| rng.u8(..12) == 0) {
            (intent.branch, intent.is_named) = (earlier.branch.clone(), earlier.is_named);
        }
        for earlier in self.runs.values_mut().filter(|earlier| earlier.branch == intent.branch) {
            earlier.superseded_at.get_or_insert(self.world.clock.wall());
        }
        let (mut jobs, has_group) = (Vec::new(), rng.bool());
        let (has_build, legs, fail_fast, ending) = (rng.bool(), pick(rng, &[0, 1, 2, 4, 6]), rng.bool(), rng.u8(..3));
        let mut add = |name: &str, conclusion: Conclusion, change: &dyn Fn(Job) -> Job| {
            let job = Job::new("acme/web", pick(rng, &self.config.labels)).named(name).lasting(secs(rng.u64(15..40)));
            let job = job.on("push", &intent.branch).of_workflow(if intent.is_named { "ci.yml" } else { "deploy.yml" });
            let job = if has_group { job.in_concurrency_group(&intent.branch, true) } else { job };
            jobs.push(change(if conclusion == Conclusion::Failure { job.failing() } else { job }));
            intent.outcomes.insert(name.into(), conclusion);
        };
        add(
            "lint",
            if self.runs.len().is_multiple_of(7) { Conclusion::Failure } else { Conclusion::Success },
            &|job| job,
        );
        if has_build {
            add("build", Conclusion::Success, &|job| job);
        }
        for leg in 0..legs {
            let in_matrix = |job: Job| if fail_fast { job.fail_fast() } else { job }.needing(&["build"]);
            add(&format!("test ({leg})"), Conclusion::Success, &in_matrix);
        }
        match ending {
            0 => add("gate", Conclusion::Success, &|job| {
                job.needing(&["build", "test"]).always().hosted().lasting(secs(3))
            }),
            1 => add("ship", Conclusion::Success, &|job| job.needing(&["build", "test"])),
            _ => {}
        }
        self.runs.insert(self.world.github.start_run(jobs), intent);
    }
}

fn judge(
    run: &RunStatus,
    intent: &Intent,
    calm: &[std::ops::Range<Timestamp>],
    totals: &mut Totals,
) -> Result<(), String> {
    let executions = || run.jobs.iter().filter(|job| !job.is_copy);
    let losses_of = |name: &str| {
        executions()
            .filter(|job| job.name == name && job.interruption.is_some() && has(job, Conclusion::Failure))
            .count()
    };
    let lost = executions().filter(|job| job.interruption.is_some()).count() as u64;
    (totals.jobs_lost, totals.reruns) = (totals.jobs_lost + lost, totals.reruns + run.reruns.len() as u64);

    for rerun in &run.reruns {
        // A newer run can start between the check for one and the request, which first waits for its note to be stored.
        let is_before = |time: Option<Timestamp>, margin| time.is_some_and(|time| later(time, margin) < rerun.at);
        if !intent.is_named || is_before(intent.cancelled_at, secs(0)) || is_before(intent.superseded_at, secs(10)) {
            return Err("it should not have been re-run".into());
        }
        let is_owed = |job: &&JobStatus| {
            (job.interruption.is_some() || has(job, Conclusion::Cancelled) || job.name == "gate")
                && !has(job, Conclusion::Success)
        };
        if let Some(job) = rerun.jobs.iter().find(|job| !is_owed(job)) {
            return Err(format!("{} was re-run although it was not lost", job.name));
        }
        if calm.iter().any(|period| period.contains(&rerun.after.0) && period.contains(&rerun.at)) {
            let delay = elapsed(rerun.after.0, rerun.at);
            (totals.reruns_timed, totals.longest_delay) = (totals.reruns_timed + 1, totals.longest_delay.max(delay));
            if delay > secs(60) {
                return Err(format!("a re-run came {delay:?} after the run's end"));
            }
        }
    }
    let most_losses = intent.outcomes.keys().map(|name| losses_of(name)).max().unwrap_or(0);
    let is_eligible =
        intent.is_named && intent.superseded_at.is_none() && intent.cancelled_at.is_none() && most_losses <= ATTEMPTS;
    // GitHub itself cancels a job that no runner takes in time, which some faults bring about.
    let was_dropped =
        executions().any(|job| has(job, Conclusion::Cancelled) && job.started_at.is_none() && job.assignments >= 3);
    if lost == 0 || !is_eligible || was_dropped {
        totals.runs_not_eligible += u64::from(lost > 0);
        return Ok(());
    }
    let last = run.jobs.iter().filter(|job| job.attempt == run.attempt);
    let wrong = last.filter(|job| intent.outcomes.get(&job.name).is_some_and(|conclusion| !has(job, *conclusion)));
    match Vec::from_iter(wrong.map(|job| &job.name))[..] {
        [] => totals.runs_restored += 1,
        ref names => return Err(format!("{names:?} did not end as they would have")),
    }
    Ok(())
}

fn has(job: &JobStatus, conclusion: Conclusion) -> bool {
    job.state == JobState::Finished(conclusion)
}

fn describe(world: &World, run: &RunStatus) -> String {
    let processes = Vec::from_iter(world.test_clusters.iter().flat_map(|cluster| cluster.processes()));
    let logs = Vec::from_iter(processes.iter().flat_map(|process| process.controller.snapshots().all().into_values()));
    let line = |job: &JobStatus| {
        let entry =
            logs.iter().flat_map(|own| &own.losses.jobs).find(|lost| job.runner.as_deref() == Some(&lost.runner));
        let entry = entry.map(|lost| (lost.loss.cause, lost.loss.at, lost.state, lost.asked_for));
        let JobStatus { attempt, name, state, finished_at, interruption, runner, .. } = job;
        format!("  {attempt} {name} {state:?} {finished_at:?} {interruption:?} {runner:?} {entry:?}\n")
    };
    run.jobs.iter().filter(|job| !job.is_copy).map(line).collect()
}
