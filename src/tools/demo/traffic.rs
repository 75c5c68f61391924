//! Simulated pushes to a few repositories, each of which queues a workflow's jobs.

use std::{ops::Range, time::Duration};

use tokio::time::{Instant, sleep};

use super::{POLL_INTERVAL, PROGRESS_TIMEOUT, environment::ORGANISATION};
use crate::fakes::github::{GitHub, Job};

/// A repository, and its workflow's jobs with the pool that each runs on.
const WORKFLOWS: [(&str, &[(&str, &str)]); 5] = [
    ("docs", &[("build", "linux")]),
    ("shop", &[("lint", "linux"), ("test", "linux")]),
    ("infra", &[("plan", "linux")]),
    ("api", &[("test", "linux"), ("image (x64)", "linux"), ("image (arm64)", "arm64")]),
    ("agent", &[("package", "arm64")]),
];

/// In steady traffic, a push to this repository also starts a build, and these jobs need that.
const PIPELINE: (&str, [&str; 3]) = ("shop", ["e2e (chrome)", "e2e (firefox)", "e2e (safari)"]);
/// Longer than a slow node takes, so that there is time to start the runners of the jobs that follow.
const BUILD_LENGTH: Duration = Duration::from_secs(20);

/// Beyond the ids of the generated history.
const FIRST_RUN: u64 = 3_000_000;

/// Pushes pause while this many jobs are unfinished, so that a lasting fault cannot pile up more.
const MAX_UNFINISHED_JOBS: usize = 60;

/// In milliseconds.
struct Timing {
    between_pushes: Range<u64>,
    job_length: Range<u64>,
}

/// Slow enough to read along.
const STEADY: Timing = Timing { between_pushes: 3_500..7_000, job_length: 2_000..6_000 };
const QUICK: Timing = Timing { between_pushes: 100..500, job_length: 500..2_000 };

/// Queues `count` jobs quickly, or else steady traffic for ever. It gives up if jobs stop finishing.
pub async fn send(github: &GitHub, count: Option<u64>) {
    if count == Some(0) {
        return;
    }
    let timing = if count.is_some() { QUICK } else { STEADY };
    let random = |range: &Range<u64>| Duration::from_millis(fastrand::u64(range.clone()));
    let mut left = count.map_or(usize::MAX, |count| count as usize);
    for (number, (repository, names)) in (1..).zip(WORKFLOWS.iter().cycle()) {
        // Each push is to a branch of its own, since a run that a newer one has superseded is not re-run.
        let job = |name: &str, pool: &str| {
            let job = Job::new(&format!("{ORGANISATION}/{repository}"), &[pool]).named(name).in_run(FIRST_RUN + number);
            job.on("push", &format!("refs/heads/change-{number}")).lasting(random(&timing.job_length))
        };
        let mut jobs = Vec::from_iter(names.iter().take(left).map(|(name, pool)| job(name, pool)));
        left -= jobs.len();
        if count.is_none() && *repository == PIPELINE.0 {
            jobs.push(job("build", "linux").lasting(BUILD_LENGTH));
            jobs.extend(PIPELINE.1.map(|name| job(name, "linux").needing(&["build"])));
        }
        github.start_run(jobs);
        if left == 0 {
            return;
        }
        let (since, pause) = (Instant::now(), random(&timing.between_pushes));
        while since.elapsed() < pause || github.stats().jobs_unfinished >= MAX_UNFINISHED_JOBS {
            if since.elapsed() > PROGRESS_TIMEOUT {
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
