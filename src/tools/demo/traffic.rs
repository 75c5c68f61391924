//! Simulated pushes to a few repositories, each of which queues a workflow's jobs.

use std::{ops::Range, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    POLL_INTERVAL, PROGRESS_TIMEOUT,
    environment::ORGANISATION,
    timeline::{EventSender, Kind},
};
use crate::fakes::github::{GitHub, Job};

/// A repository, and its workflow's jobs with the pool that each runs on.
const WORKFLOWS: [(&str, &[(&str, &str)]); 5] = [
    ("docs", &[("build", "linux")]),
    ("shop", &[("lint", "linux"), ("test", "linux")]),
    ("infra", &[("plan", "linux")]),
    ("api", &[("test", "linux"), ("image", "linux"), ("image", "arm64")]),
    ("agent", &[("package", "arm64")]),
];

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
pub async fn send(github: &GitHub, events: &EventSender, count: Option<u64>) {
    if count == Some(0) {
        return;
    }
    let timing = if count.is_some() { QUICK } else { STEADY };
    let random = |range: &Range<u64>| Duration::from_millis(fastrand::u64(range.clone()));
    let mut number = 0;
    for (repository, jobs) in WORKFLOWS.iter().cycle() {
        let repository = format!("{ORGANISATION}/{repository}");
        for (name, pool) in *jobs {
            number += 1;
            let job = Job::new(&repository, &[pool]).named(name).lasting(random(&timing.job_length));
            let title = format!("#{number} {repository} {name}");
            events.emit(Kind::Job, "queued", format!("{title}, runs-on: {pool}"));
            events.track_job(github.queue(job), title);
            if count == Some(number) {
                return;
            }
        }
        sleep(random(&timing.between_pushes)).await;
        let since = Instant::now();
        while github.stats().jobs_unfinished >= MAX_UNFINISHED_JOBS {
            if since.elapsed() > PROGRESS_TIMEOUT {
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
