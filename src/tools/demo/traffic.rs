//! Simulated pushes to a few repositories, each of which queues a workflow's jobs.

use std::{ops::Range, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    POLL_INTERVAL, PROGRESS_TIMEOUT,
    environment::ORGANISATION,
    timeline::{EventSender, Kind},
};
use crate::fakes::github::{Conclusion, GitHub, Job, JobState};

/// A repository, and its workflow's jobs with the pool that each runs on.
const WORKFLOWS: [(&str, &[(&str, &str)]); 5] = [
    ("docs", &[("build", "linux")]),
    ("shop", &[("lint", "linux"), ("test", "linux")]),
    ("infra", &[("plan", "linux")]),
    ("api", &[("test", "linux"), ("image", "linux"), ("image", "arm64")]),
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
pub async fn send(github: &GitHub, events: &EventSender, count: Option<u64>) {
    if count == Some(0) {
        return;
    }
    let timing = if count.is_some() { QUICK } else { STEADY };
    let (mut sender, mut builds) = (Sender { github, events, number: 0 }, Vec::new());
    let random = |range: &Range<u64>| Duration::from_millis(fastrand::u64(range.clone()));
    for (run, (repository, jobs)) in (1..).zip(WORKFLOWS.iter().cycle()) {
        for (name, pool) in *jobs {
            sender.queue((repository, run), name, pool, random(&timing.job_length));
            if count == Some(sender.number) {
                return;
            }
        }
        if count.is_none() && *repository == PIPELINE.0 {
            builds.push((run, sender.queue((repository, run), "build", "linux", BUILD_LENGTH)));
        }
        let (since, pause) = (Instant::now(), random(&timing.between_pushes));
        while since.elapsed() < pause || github.stats().jobs_unfinished >= MAX_UNFINISHED_JOBS {
            if since.elapsed() > PROGRESS_TIMEOUT {
                return;
            }
            sleep(POLL_INTERVAL).await;
            let state = |build: u64| github.job(build).map(|job| job.state);
            for (run, build) in
                builds.extract_if(.., |(_, build)| matches!(state(*build), None | Some(JobState::Finished(_))))
            {
                for name in PIPELINE.1.iter().filter(|_| state(build) == Some(JobState::Finished(Conclusion::Success)))
                {
                    sender.queue((PIPELINE.0, run), name, "linux", random(&timing.job_length));
                }
            }
        }
    }
}

struct Sender<'a> {
    github: &'a GitHub,
    events: &'a EventSender,
    number: u64,
}

impl Sender<'_> {
    fn queue(&mut self, (repository, run): (&str, u64), name: &str, pool: &str, length: Duration) -> u64 {
        self.number += 1;
        let repository = format!("{ORGANISATION}/{repository}");
        let title = format!("#{} {repository} {name}", self.number);
        self.events.emit(Kind::Job, "queued", format!("{title}, runs-on: {pool}"));
        let job = self.github.queue(Job::new(&repository, &[pool]).named(name).in_run(FIRST_RUN + run).lasting(length));
        self.events.track_job(job, title);
        job
    }
}
