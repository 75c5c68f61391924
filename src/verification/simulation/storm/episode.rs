//! One episode: storms alternate with fault-free periods. At the end every job must finish and nothing may be left.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::{
    Totals,
    config::{self, EpisodeConfig, pick},
    faults, history, rollouts,
};
use crate::{
    fakes::{
        cluster::Resource,
        github::{Job, JobState},
    },
    model::{elapsed, later},
    verification::simulation::{World, invariants::EXCLUDED_REPOSITORY, mins, secs, trace::Trace},
};

const STORMS: usize = 3;
/// Longer than the wait that the invariant allows, so that a stranded job is caught before the next storm starts.
const FAULT_FREE_PERIOD: Duration = secs(100);
/// The end of a fault-free period, by when the checker holds launches to their order.
const CONTEST: Duration = secs(60);

struct Episode {
    world: World,
    config: EpisodeConfig,
    rng: Rng,
    totals: Totals,
    /// The probability, each second, that a workflow run starts.
    traffic: f64,
    recent: Vec<u64>,
}

pub async fn run(seed: u64) -> (Totals, Trace) {
    let mut rng = Rng::with_seed(seed);
    let (world, config) = config::generate(seed, &mut rng).await;
    let (start, baseline) = (world.clock.wall(), world.github.settings());
    let mut episode = Episode { world, config, rng, totals: Totals::default(), traffic: 0.0, recent: Vec::new() };
    episode.restart_dead_processes();
    episode.totals.restarts = 0;

    for _ in 0..STORMS {
        episode.traffic = pick(&mut episode.rng, &[0.01, 0.1, 0.25]);
        let recovery_time = episode.storm().await;
        faults::clear(&episode.world, &episode.config, &baseline).await;
        episode.restart_dead_processes();
        episode.world.fault_free_since.set(Some(later(episode.world.clock.wall(), recovery_time)));
        // Sometimes stop the traffic: new jobs launch new runners, which could hide that an old job was forgotten.
        if episode.rng.bool() {
            episode.traffic = 0.0;
        }
        rollouts::undo_those_without_fallback(&episode.world, &episode.config).await;
        episode.run_for(secs(20)).await;
        // The controller may have learnt only now that GitHub refused a runner's version.
        episode.totals.bad_edits_endured +=
            rollouts::undo_those_without_fallback(&episode.world, &episode.config).await;
        episode.traffic /= 4.0;
        episode.run_for(recovery_time + FAULT_FREE_PERIOD - CONTEST).await;
        if let Some(scarcity) = &episode.config.scarcity {
            episode.totals.jobs += scarcity.start_contest(&episode.world, &mut episode.rng);
        }
        episode.run_for(CONTEST).await;
    }
    episode.finish_and_check_cleanup().await;

    let Episode { world, totals, recent, .. } = episode;
    let (jobs_run, jobs_missing_from_history) = history::check(&world, &recent).await;
    let stats = world.github.stats();
    let totals = Totals {
        episodes: 1,
        jobs_run,
        jobs_missing_from_history,
        jobs_cut_short: stats.jobs_cancelled + stats.jobs_lost + stats.killed_jobs.len() as u64,
        pods: world.test_clusters.iter().map(|test_cluster| test_cluster.pods_created()).sum(),
        virtual_time: elapsed(start, world.clock.wall()),
        contested_launches: world.checker.contested_launches(),
        longest_wait: world.checker.longest_wait(),
        ..totals
    };
    (totals, world.trace.clone())
}

impl Episode {
    /// Injects one to six faults, and returns the recovery time to allow after they are cleared.
    async fn storm(&mut self) -> Duration {
        self.world.fault_free_since.set(None);
        if let Some(scarcity) = &mut self.config.scarcity {
            scarcity.begin_storm(&mut self.rng);
        }
        let mut recovery_time = Duration::ZERO;
        for _ in 0..self.rng.usize(1..=6) {
            recovery_time = recovery_time.max(faults::inject_random(&self.world, &self.config, &mut self.rng).await);
            self.totals.faults += 1;
            let pause = secs(self.rng.u64(1..80));
            self.run_for(pause).await;
        }
        recovery_time
    }

    async fn run_for(&mut self, time: Duration) {
        for _ in 0..time.as_secs() {
            if self.rng.f64() < self.traffic {
                self.start_workflow_run();
            }
            if self.rng.u8(..10) == 0 {
                self.act_on_recent_job();
                self.restart_dead_processes();
            }
            if let Some(scarcity) = &self.config.scarcity {
                scarcity.vary(&self.world, &mut self.rng).await;
            }
            self.world.advance(secs(1)).await;
        }
    }

    fn start_workflow_run(&mut self) {
        let rng = &mut self.rng;
        let (labels, run) = (pick(rng, &self.config.labels), rng.u64(1..1 << 40));
        let repository = if rng.u8(..100) == 0 { EXCLUDED_REPOSITORY } else { pick(rng, &["acme/web", "acme/api"]) };
        for _ in 0..pick(rng, &[1, 1, 1, 2, 3, 8, 25]) {
            let job = Job::new(repository, labels).in_run(run).lasting(secs(pick(rng, &[1, 2, 5, 10, 20, 70])));
            let job = match rng.u8(..40) {
                0 => job.gated(),
                1 => job.failing(),
                _ => job,
            };
            self.recent.push(self.world.github.queue(job));
            self.totals.jobs += 1;
        }
        match rng.u8(..20) {
            0 => _ = self.world.github.queue(Job::new(repository, labels).in_run(run).skipped()),
            1 => _ = self.world.github.queue(Job::new(repository, &["ubuntu-latest"]).hosted()),
            _ => {}
        }
    }

    /// Acts as a user who approves, cancels or reruns a recent job.
    fn act_on_recent_job(&mut self) {
        let github = &self.world.github;
        let Some(&job) = self.rng.choice(&self.recent[self.recent.len().saturating_sub(40)..]) else { return };
        match self.world.state(job) {
            JobState::AwaitingApproval => _ = github.approve(job),
            JobState::Finished(_) if self.traffic > 0.0 && self.rng.u8(..10) == 0 => {
                self.recent.extend(github.rerun(job));
                self.totals.jobs += 1;
            }
            JobState::Finished(_) => {}
            _ if self.rng.u8(..3) == 0 => _ = github.cancel(job),
            _ => {}
        }
    }

    fn restart_dead_processes(&mut self) {
        for test_cluster in &self.world.test_clusters {
            for _ in test_cluster.processes().len()..self.config.replicas {
                test_cluster.start();
                self.totals.restarts += 1;
            }
        }
    }

    async fn finish_and_check_cleanup(&mut self) {
        let world = &self.world;
        world.trace.note("test", "no more jobs come");
        if let Some(scarcity) = &self.config.scarcity {
            scarcity.end(world).await;
        }
        for job in world.github.unfinished_jobs() {
            if job.repository == EXCLUDED_REPOSITORY {
                world.github.cancel(job.id)
            } else {
                world.github.approve(job.id)
            };
        }
        world.within(mins(240), "every job has finished", || world.github.stats().jobs_unfinished == 0).await;

        for test_cluster in &world.test_clusters {
            test_cluster.node.remove_lost().await;
            for pool in &self.config.pools {
                test_cluster.edit_pool(pool, json!({ "spec": { "minRunners": 0, "prewarm": null } })).await;
            }
        }
        world.within(mins(40), "no pod, Secret or registration is left", || world.leftovers().is_empty()).await;

        for test_cluster in &world.test_clusters {
            for pool in &self.config.pools {
                test_cluster.delete_pool(pool).await;
            }
        }
        let config_maps = || {
            world
                .test_clusters
                .iter()
                .map(|test_cluster| test_cluster.cluster.count(Resource::ConfigMaps))
                .sum::<usize>()
        };
        let is_clean = || {
            config_maps()
                + world.github.scale_sets().len()
                + world.github.stats().open_sessions
                + world.leftovers().len()
                == 0
        };
        world.within(mins(5), "no state ConfigMap, scale set or session is left", is_clean).await;
    }
}
