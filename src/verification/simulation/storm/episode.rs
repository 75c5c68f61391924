//! One seed's story: storms and calms, then everything must finish and nothing may be left.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;

use super::{
    Totals,
    climate::{self, Climate, pick},
    faults,
};
use crate::{
    fakes::{
        cluster::Resource,
        github::{Job, JobState},
    },
    model::{elapsed, later},
    verification::simulation::{World, invariants::BARRED_REPOSITORY, mins, secs, trace::Trace},
};

const STORMS: usize = 3;
/// Longer than the promise, so that a stranded job shows before the next storm excuses it.
const CALM: Duration = secs(100);

struct Episode {
    world: World,
    climate: Climate,
    rng: Rng,
    totals: Totals,
    /// The chance, each second, that a workflow run starts.
    traffic: f64,
    recent: Vec<u64>,
}

pub async fn run(seed: u64) -> (Totals, Trace) {
    let mut rng = Rng::with_seed(seed);
    let (world, climate) = climate::draw(seed, &mut rng).await;
    let (start, fair) = (world.clock.wall(), world.github.switches());
    let mut episode = Episode { world, climate, rng, totals: Totals::default(), traffic: 0.0, recent: Vec::new() };
    episode.restart_the_dead();
    episode.totals.restarts = 0;

    for _ in 0..STORMS {
        episode.traffic = pick(&mut episode.rng, &[0.01, 0.1, 0.25]);
        let outlasts = episode.storm().await;
        faults::clear(&episode.world, &episode.climate, &fair).await;
        episode.restart_the_dead();
        episode.world.calm_since.set(Some(later(episode.world.clock.wall(), outlasts)));
        // New jobs bring new runners, which could hide that an old job was forgotten.
        if episode.rng.bool() {
            episode.traffic = 0.0;
        }
        episode.live(secs(20)).await;
        episode.traffic /= 4.0;
        episode.live(outlasts + CALM).await;
    }
    episode.wind_up().await;

    let Episode { world, totals, .. } = episode;
    let ledger = world.github.ledger();
    let totals = Totals {
        episodes: 1,
        jobs_cut_short: ledger.jobs_cancelled + ledger.jobs_lost + ledger.killed_jobs.len() as u64,
        pods: world.sites.iter().map(|site| site.pods_created()).sum(),
        virtual_time: elapsed(start, world.clock.wall()),
        longest_wait: world.referee.longest_wait(),
        ..totals
    };
    (totals, world.trace.clone())
}

impl Episode {
    async fn storm(&mut self) -> Duration {
        self.world.calm_since.set(None);
        let mut outlasts = Duration::ZERO;
        for _ in 0..self.rng.usize(1..=6) {
            outlasts = outlasts.max(faults::strike(&self.world, &self.climate, &mut self.rng).await);
            self.totals.faults += 1;
            let pause = secs(self.rng.u64(1..80));
            self.live(pause).await;
        }
        outlasts
    }

    async fn live(&mut self, time: Duration) {
        for _ in 0..time.as_secs() {
            if self.rng.f64() < self.traffic {
                self.start_a_run();
            }
            if self.rng.u8(..10) == 0 {
                self.touch_a_job();
                self.restart_the_dead();
            }
            self.world.advance(secs(1)).await;
        }
    }

    fn start_a_run(&mut self) {
        let rng = &mut self.rng;
        let (labels, run) = (pick(rng, &self.climate.labels), rng.u64(1..1 << 40));
        let repository = if rng.u8(..100) == 0 { BARRED_REPOSITORY } else { pick(rng, &["acme/web", "acme/api"]) };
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

    /// What people do: approve, cancel and re-run.
    fn touch_a_job(&mut self) {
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

    fn restart_the_dead(&mut self) {
        for site in &self.world.sites {
            for _ in site.processes().len()..self.climate.replicas {
                site.start();
                self.totals.restarts += 1;
            }
        }
    }

    async fn wind_up(&mut self) {
        let world = &self.world;
        world.trace.note("test", "no more jobs come");
        for job in world.github.unfinished_jobs() {
            if job.repository == BARRED_REPOSITORY {
                world.github.cancel(job.id)
            } else {
                world.github.approve(job.id)
            };
        }
        world.within(mins(240), "every job has finished", || world.github.ledger().jobs_unfinished == 0).await;

        for site in &world.sites {
            site.node.remove_lost().await;
            for pool in &self.climate.pools {
                site.edit_pool(pool, json!({ "spec": { "minRunners": 0 } })).await;
            }
        }
        world.within(mins(40), "no pod, Secret or registration is left", || world.leftovers().is_empty()).await;

        for site in &world.sites {
            for pool in &self.climate.pools {
                site.delete_pool(pool).await;
            }
        }
        let records = || world.sites.iter().map(|site| site.cluster.count(Resource::ConfigMaps)).sum::<usize>();
        let is_clean = || {
            records() + world.github.scale_sets().len() + world.github.ledger().open_sessions + world.leftovers().len()
                == 0
        };
        world.within(mins(5), "no record, scale set or session is left", is_clean).await;
    }
}
