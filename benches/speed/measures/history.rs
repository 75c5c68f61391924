//! What history gets right across crashes, and what it costs a burst.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::milliseconds;
use crate::environment::Environment;
use crate::harness::{Background, Postgres};
use crate::options::Options;
use crate::results::Results;
use crate::side::{POOL, Side, job};
use crate::testbed::Testbed;
use crate::usage::until_cpus_idle;

/// Kills the leader twice during a stream of jobs, and compares its report with what the API server says of the pods.
pub async fn history_accuracy(testbed: &Testbed, options: &Options) {
    let (jobs, database) = (options.burst, Postgres::new().await.unwrap());
    let mut results = Results::new(&format!("History of {jobs} jobs across two crashes, on PostgreSQL"));
    let flags = [format!("--history={}", database.url), "--lease-duration=4s".into()];
    let mut side =
        Side::startline_with(Environment::on(&testbed.plane).await, &options.binary, jobs / 10, &flags).await;
    side.env.github.configure(|settings| settings.orphan_expiry = Duration::from_secs(3));
    let (_watch, lives) = watch_pod_lives(&side.env);

    let ids = Vec::from_iter(
        (0..jobs).flat_map(|number| side.queue(1, &job(POOL).lasting(Duration::from_secs([1, 3, 8][number % 3])))),
    );
    for thirds in [2, 1] {
        side.env.until_unfinished(jobs * thirds / 3).await;
        side.crash_and_restart().await;
    }
    side.env.clear(&[]).await;

    let ask = |words: &[&str]| {
        let output = Command::new(&options.binary).args(words).args([&flags[0], "-o", "json"]).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    // A new leader closes the rows that a crash left open after 10 s.
    tokio::time::sleep(Duration::from_secs(12)).await;
    let stored = ask(&["jobs"])["jobs"].as_array().unwrap().clone();
    let runners = BTreeSet::from_iter(stored.iter().filter_map(|job| job["runner"].as_str()));
    let missing =
        ids.iter().filter(|id| !runners.contains(&*side.env.github.job(**id).unwrap().runner.unwrap())).count();
    let (reported, recorded) =
        (ask(&["report", "cost"])["total"]["seconds"].as_f64().unwrap(), lives.lock().unwrap().values().sum::<i64>());
    let figures = [
        ("jobs missing", missing as f64),
        ("jobs doubled", (stored.len() + missing - jobs) as f64),
        ("s of pod time by the API server", recorded as f64),
        ("% more in the report", 100.0 * (reported / recorded as f64 - 1.0)),
    ];
    results.record_run(&side.name, &figures);
}

/// The seconds from each pod's creation until its runner finished, or until it was deleted.
fn watch_pod_lives(env: &Environment) -> (Background, Arc<Mutex<BTreeMap<String, i64>>>) {
    let (pods, lives) = (Api::<Pod>::default_namespaced(env.client.clone()), Arc::<Mutex<BTreeMap<_, _>>>::default());
    let seen = lives.clone();
    let watch = Background::run(async move {
        let mut versions = pin!(watcher(pods, Default::default()).touched_objects());
        while let Some(pod) = versions.next().await.map(Result::unwrap) {
            let finished = json!(pod.status).pointer("/containerStatuses/0/state/terminated/finishedAt").cloned();
            let ended = finished.and_then(|time| time.as_str()?.parse().ok()).unwrap_or_else(Timestamp::now);
            seen.lock()
                .unwrap()
                .insert(pod.name_any(), ended.as_second() - pod.creation_timestamp().unwrap().0.as_second());
        }
    });
    (watch, lives)
}

/// History cannot be turned off, so the yardstick is a controller whose database cannot be opened and which writes nothing.
pub async fn history_burst(testbed: &Testbed, options: &Options) {
    let (jobs, database, dir) = (options.burst, Postgres::new().await.unwrap(), tempfile::tempdir().unwrap());
    let mut results = Results::new(&format!("A burst of {jobs} jobs, by where history goes"));
    let file = |name: &str| format!("sqlite:{}", dir.path().join(name).display());
    let mut sides = Vec::new();
    for (name, url) in [
        ("nowhere", file("missing/history.db")),
        ("memory", "sqlite::memory:".into()),
        ("postgres", database.url.into()),
    ] {
        let side = Side::startline_with(
            Environment::on(&testbed.plane).await,
            &options.binary,
            jobs,
            &[format!("--history={url}")],
        )
        .await;
        sides.push((name, side));
    }
    for (name, side) in (0..options.repeats).flat_map(|round| sides.iter().cycle().skip(round).take(sides.len())) {
        until_cpus_idle().await;
        let (before, cpu_time, started) = (side.env.objects.of(POOL), side.usage.cpu_time(), Instant::now());
        let held = side.queue(jobs, &job(POOL).held());
        side.env.objects.until(POOL, |now| now.launched() >= before.launched() + jobs).await;
        let launched = ("s until every pod and Secret exists", started.elapsed().as_secs_f64());
        side.env.clear(&held).await;
        results.record_run(
            name,
            &[launched, ("ms of CPU/job", milliseconds(side.usage.cpu_time() - cpu_time) / jobs as f64)],
        );
    }
    results.print_summary("nowhere");
}
