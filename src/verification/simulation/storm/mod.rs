//! Randomised simulation. An *episode* is one run from one seed, under a stream of jobs. It has several *storms*:
//! periods in which random faults are injected. Each is followed by a fault-free period in which every job must get its
//! pod.
//!
//! `scripts/simulate` runs a million jobs. `SIMULATION_SEED=N` replays one episode, and `SIMULATION_TRACE=1` prints all
//! of it. `SIMULATION_TRACE_DIR=DIR` saves each episode's trace there, to compare the behaviour of two builds.

mod config;
mod episode;
mod faults;
mod history;
mod meddling;
mod risks;
mod rollouts;
mod scarcity;
mod spot;

use std::{
    ops::AddAssign,
    panic::catch_unwind,
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

#[derive(Clone, Debug, Default, PartialEq)]
struct Totals {
    episodes: u64,
    jobs: u64,
    /// Cancelled on purpose, or on a runner that a fault destroyed.
    jobs_cut_short: u64,
    jobs_run: u64,
    jobs_missing_from_history: u64,
    pods: u64,
    faults: u64,
    /// Fault-free periods that a pool spent with a template that cannot start.
    bad_edits_endured: u64,
    /// Launches that were judged against another pool that waited for the same room.
    contested_launches: u64,
    restarts: u64,
    spot: spot::Totals,
    virtual_time: Duration,
    longest_wait: Duration,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.episodes += other.episodes;
        self.jobs += other.jobs;
        self.jobs_cut_short += other.jobs_cut_short;
        self.jobs_run += other.jobs_run;
        self.jobs_missing_from_history += other.jobs_missing_from_history;
        self.pods += other.pods;
        self.faults += other.faults;
        self.bad_edits_endured += other.bad_edits_endured;
        self.contested_launches += other.contested_launches;
        self.restarts += other.restarts;
        self.spot += other.spot;
        self.virtual_time += other.virtual_time;
        self.longest_wait = self.longest_wait.max(other.longest_wait);
    }
}

type Episode = (Totals, super::trace::Trace);

fn with_paused_clock(episode: impl Future<Output = Episode>) -> Episode {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(episode)
}

fn run_episode(seed: u64) -> Episode {
    with_paused_clock(episode::run(seed))
}

fn env_number(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn wanted_jobs() -> u64 {
    env_number("SIMULATION_JOBS").filter(|_| env_number("SIMULATION_SEED").is_none()).unwrap_or(1)
}

/// Runs one seed after another until they have had this many jobs.
fn run_episodes(wanted_jobs: u64, run_episode: fn(u64) -> Episode) -> Totals {
    let only = env_number("SIMULATION_SEED");
    let next_seed = AtomicU64::new(only.or(env_number("SIMULATION_FIRST_SEED")).unwrap_or(0));
    let (totals, failed) = (Mutex::new(Totals::default()), Mutex::new(Vec::new()));
    // A short run keeps to one thread, so that it covers the same seeds every time.
    let threads = if wanted_jobs > 10_000 { std::thread::available_parallelism().map_or(1, Into::into) } else { 1 };
    let max_failures = if only.is_some() { 1 } else { 30 };
    let work = || {
        while totals.lock().unwrap().jobs < wanted_jobs && failed.lock().unwrap().len() < max_failures {
            let seed = next_seed.fetch_add(1, Ordering::Relaxed);
            match catch_unwind(|| run_episode(seed)) {
                Ok((episode, trace)) => {
                    if let Some(dir) = std::env::var_os("SIMULATION_TRACE_DIR") {
                        std::fs::write(Path::new(&dir).join(format!("seed-{seed}.log")), trace.all()).unwrap();
                    }
                    let mut totals = totals.lock().unwrap();
                    *totals += episode;
                    if totals.episodes % 100 == 0 {
                        eprintln!("so far: {totals:?}");
                    }
                }
                Err(_) => {
                    eprintln!("^ replay this with SIMULATION_SEED={seed}\n");
                    failed.lock().unwrap().push(seed);
                }
            }
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    eprintln!("{:#?}", totals.lock().unwrap());
    assert_eq!(*failed.lock().unwrap(), [0; 0], "these seeds violated an invariant");
    totals.into_inner().unwrap()
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn with_a_tenth_of_nodes_reclaimed_every_run_ends_as_it_would_have() {
    let totals = run_episodes(wanted_jobs(), |seed| with_paused_clock(spot::run(seed)));
    assert!(wanted_jobs() < 2_000 || totals.spot.covers_every_case(), "too few runs were re-run, or declined");
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn storms_of_faults_strand_kill_and_leak_nothing() {
    let wanted_jobs = wanted_jobs();
    let Totals { bad_edits_endured, contested_launches, jobs_run, jobs_missing_from_history, .. } =
        run_episodes(wanted_jobs, run_episode);
    assert!(wanted_jobs < 2_000 || bad_edits_endured > 0, "no bad edit outlasted a storm");
    assert!(wanted_jobs < 2_000 || contested_launches > 0, "no pools competed for room");
    assert!(wanted_jobs < 2_000 || jobs_missing_from_history * 200 < jobs_run, "history misses too many jobs");
    eprintln!("0 stranded, 0 killed, 0 leaked");
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_seed_replays_exactly() {
    // This seed has two pools, so it also covers the order in which their tasks are woken.
    let ((first_totals, first), (second_totals, second)) = (run_episode(6), run_episode(6));
    let (first, second) = (first.all(), second.all());
    assert_eq!(first.lines().zip(second.lines()).find(|(first, second)| first != second), None);
    assert_eq!(first_totals, second_totals);
}
