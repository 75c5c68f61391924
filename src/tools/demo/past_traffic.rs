//! Two weeks of made-up jobs, so that every report has something to show. Reports label them as generated.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;

use super::environment::{ORGANISATION, POOL_SIZE};
use crate::{
    history::{Row, Source, Store},
    model::{Diagnostic, LossCause, NoUsage, Reason, earlier},
};

const HOUR: i64 = 3600;
const HOURS: i64 = 14 * 24;
/// This pool exists only in the past, so that some jobs have a smaller one to fit.
const SMALL: (&str, (f64, f64)) = ("small", (1.0, 2.0));

struct Kind {
    repository: &'static str,
    name: &'static str,
    pool: &'static str,
    /// Runs in each working hour.
    per_hour: f64,
    seconds: i64,
    cpu: f64,
    memory_gib: f64,
}

const fn kind(names: [&'static str; 3], per_hour: f64, seconds: i64, cpu: f64, memory_gib: f64) -> Kind {
    Kind { repository: names[0], name: names[1], pool: names[2], per_hour, seconds, cpu, memory_gib }
}

const KINDS: [Kind; 9] = [
    kind(["shop", "lint", "linux"], 4.0, 110, 0.5, 0.7),
    kind(["shop", "test", "linux"], 4.0, 620, 2.2, 3.6),
    kind(["api", "test", "linux"], 2.5, 480, 1.7, 2.4),
    kind(["api", "image", "linux"], 1.5, 260, 1.1, 1.9),
    kind(["api", "image", "arm64"], 1.5, 330, 1.2, 1.9),
    kind(["agent", "package", "arm64"], 1.0, 900, 2.9, 6.9),
    kind(["infra", "plan", "linux"], 0.05, 200, 0.2, 0.4),
    kind(["docs", "build", "small"], 1.0, 90, 0.6, 0.9),
    kind(["docs", "labels", "small"], 1.0, 9, 0.1, 0.1),
];

pub async fn add_to(store: &Store, now: Timestamp) -> Result<(), Diagnostic> {
    let since = earlier(now, Duration::from_hours(HOURS.unsigned_abs()));
    let (mut rng, mut rows) = (Rng::with_seed(1), Vec::new());
    // Chance decides only the times, so the reports have the same findings whenever the demo starts.
    let mut due = [0.0; KINDS.len()];
    // The last hour is left empty, so that no job ends in the future.
    for start in (0..HOURS - 1).map(|hour| since.as_second() + hour * HOUR) {
        // 1970 began on a Thursday.
        let (hour, weekday) = (start / HOUR % 24, (start / HOUR / 24 + 3) % 7);
        let activity = if weekday < 5 && (8..18).contains(&hour) { 1.0 } else { 0.06 };
        for (kind, due) in KINDS.iter().zip(&mut due) {
            *due += kind.per_hour * activity;
            while *due >= 1.0 {
                *due -= 1.0;
                let queued = start + rng.i64(0..HOUR);
                rows.push(job(kind, rows.len() as i64 + 1, queued, activity > 0.5, &mut rng));
            }
        }
    }
    store.add_generated(&rows, since, now).await
}

fn job(kind: &Kind, number: i64, queued: i64, is_rush_hour: bool, rng: &mut Rng) -> Row {
    let (cause, wait) = match rng.u8(..100) {
        ..40 => (Reason::Ready, rng.i64(1..4)),
        40..52 => (Reason::Unschedulable, rng.i64(70..150)),
        52..62 if is_rush_hour => (Reason::PoolFull, rng.i64(60..420)),
        _ => (Reason::RunnerStarting, rng.i64(12..45)),
    };
    let (startup, idle) = match cause {
        Reason::Ready => (rng.i64(12..45), rng.i64(5..240)),
        Reason::PoolFull => (rng.i64(12..45), 0),
        _ => (wait, 0),
    };
    let mut around = |usual: f64| usual * (0.8 + 0.4 * rng.f64());
    let (length, mean_cpu, peak_memory) =
        (around(kind.seconds as f64) as i64, around(kind.cpu), around(kind.memory_gib));
    let (cpu, memory) = if kind.pool == SMALL.0 { SMALL.1 } else { POOL_SIZE };
    let lost = if peak_memory > memory {
        Some(LossCause::OutOfMemory)
    } else {
        (rng.u8(..80) == 0).then_some(LossCause::NodeLost)
    };
    let (started, is_sampled) = (queued + wait, length > 30);
    let (repository, runner) =
        (format!("{ORGANISATION}/{}", kind.repository), format!("{}-generated-{number}", kind.pool));
    Row {
        id: format!("generated:{number}"),
        source: Some(Source::Pool as i64),
        has_job: Some(1),
        job_id: Some(1_000_000 + number),
        run_id: Some(2_000_000 + number),
        attempt: Some(1),
        workflow: Some("CI".into()),
        workflow_file: Some(format!("{repository}/ci.yml")),
        repository: Some(repository),
        name: Some(kind.name.into()),
        labels: Some(kind.pool.into()),
        conclusion: Some(if lost.is_some() || rng.u8(..15) == 0 { "failure" } else { "success" }.into()),
        created_at: Some(queued),
        started_at: Some(started),
        ended_at: Some(started + length),
        waited_for: Some(cause.to_string()),
        lost: lost.map(|cause| cause.to_string()),
        lost_detail: lost.map(|cause| format!("generated as {cause}")),
        runner: Some(runner),
        namespace: Some(super::environment::NAMESPACE.into()),
        pool: Some(kind.pool.into()),
        node: Some(format!("node-{}", rng.u8(1..=6))),
        pod_created_at: Some(started - idle - startup),
        ready_at: Some(started - idle),
        pod_ended_at: Some(started + length + 1),
        cpu: Some(cpu),
        memory_gib: Some(memory),
        peak_memory_gib: is_sampled.then_some(peak_memory.min(memory)),
        mean_cpu: is_sampled.then_some(mean_cpu),
        no_usage: (!is_sampled).then(|| NoUsage::TooShort.to_string()),
        ..Row::default()
    }
}
