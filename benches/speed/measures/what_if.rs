//! What `prewarm` saves on a trace of real jobs, and how the time of a replay grows with its length.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::options::Options;
use crate::results::Results;

const START: i64 = 1_772_409_600;
const POOLS_TRIED: usize = 7;

/// Each common set of labels is a pool in turn, with the default `maxWarm`, while all other jobs run as recorded. The
/// forecast learns as it goes, and the second half of the trace is scored.
pub fn prewarm(options: &Options) {
    if options.trace.is_empty() {
        println!("SKIPPED prewarm: it needs --trace FILE, a CSV file of jobs");
    }
    for trace in &options.trace {
        let whole = what_if(options, trace, &[]);
        let edge = |name: &str| whole[name].as_str().unwrap().parse::<Timestamp>().unwrap().as_second();
        let half = Timestamp::from_second(edge("since").midpoint(edge("until"))).unwrap().to_string();
        println!("{}, scored from {half}", trace.display());
        for labels in
            whole["pools"].as_array().unwrap().iter().take(POOLS_TRIED).map(|own| own["pool"].as_str().unwrap())
        {
            let pools = pool_file(labels);
            let arguments = ["--pools", pools.path().to_str().unwrap(), "--score-from", &half];
            let pool = what_if(options, trace, &[&arguments[..], &["--advise"]].concat())["pools"][0].take();
            let alone = what_if(options, trace, &[&arguments[..], &["--no-webhooks"]].concat())["pools"][0].take();
            let Some(fixed) = pool["advice"]["fixed"].as_array() else { continue };
            let ((jobs, wait, idle), (_, wait_alone, idle_alone)) = (figures(&pool), figures(&alone));
            let (yardstick, yardstick_alone) = (idle_at(fixed, wait), idle_at(fixed, wait_alone));
            println!(
                "  {labels}: {jobs} jobs wait {wait:.1} s for {:.0} s idle each, against {:.0} s: {:.0}% less. With no webhook {wait_alone:.1} s, {:.0}% less",
                idle / jobs,
                yardstick / jobs,
                100.0 * (1.0 - idle / yardstick),
                100.0 * (1.0 - idle_alone / yardstick_alone)
            );
        }
    }
}

fn figures(own: &Value) -> (f64, f64, f64) {
    ["jobs", "meanWaitSeconds", "idleSeconds"].map(|name| own[name].as_f64().unwrap()).into()
}

/// The idle time of a fixed pool with this mean wait, between the two nearest sizes.
fn idle_at(fixed: &[Value], wait: f64) -> f64 {
    let mut pairs = fixed.windows(2).map(|pair| (figures(&pair[0]), figures(&pair[1])));
    let Some(((_, longer, less), (_, shorter, more))) = pairs.find(|(_, (_, own, _))| *own <= wait) else {
        return f64::NAN;
    };
    less + (more - less) * (longer - wait) / (longer - shorter)
}

fn pool_file(labels: &str) -> NamedTempFile {
    let (file, labels) = (NamedTempFile::new().unwrap(), Vec::from_iter(labels.split(' ')));
    let spec = json!({"github": {"url": "https://github.com/acme"}, "labels": labels, "maxRunners": 1000, "prewarm": {"targetWait": "12s"}});
    let pool = json!({"apiVersion": "startline.dev/v1alpha1", "kind": "RunnerPool", "metadata": {"name": "pool"}, "spec": spec});
    std::fs::write(&file, pool.to_string()).unwrap();
    file
}

pub fn replay(options: &Options) {
    let (dir, fewer) = (tempfile::tempdir().unwrap(), options.largest * 5 / 2);
    let (pools, mut results) = (pool_file("linux"), Results::new("A replay with prewarm"));
    for jobs in [fewer, 10 * fewer].into_iter().cycle().take(2 * options.repeats) {
        let trace = dir.path().join("jobs.csv");
        write_pipelines(&trace, jobs);
        let started = Instant::now();
        assert_eq!(
            what_if(options, &trace, &["--pools", pools.path().to_str().unwrap()])["pools"][0]["jobs"],
            jobs / 5 * 5
        );
        results.record_run(&format!("{jobs} jobs"), &[("s", started.elapsed().as_secs_f64())]);
    }
    results.print_summary(&format!("{} jobs", 10 * fewer));
}

/// A run about every three minutes, of a build and then four tests.
fn write_pipelines(path: &Path, jobs: usize) {
    let (mut file, mut rng) = (BufWriter::new(File::create(path).unwrap()), fastrand::Rng::with_seed(1));
    writeln!(file, "queued_at,started_at,completed_at,repository,workflow,job,labels,run_id").unwrap();
    for run in 1..=jobs as i64 / 5 {
        let (pushed, build) = (START + run * 180 + rng.i64(0..3600), rng.i64(200..300));
        let tests = (0..4).map(|n| (format!("test ({n})"), pushed + build + 1, rng.i64(60..600)));
        for (name, queued, seconds) in tests.chain([("build".into(), pushed, build)]) {
            let [queued, ended] = [queued, queued + seconds].map(|time| Timestamp::from_second(time).unwrap());
            writeln!(file, "{queued},{queued},{ended},acme/service-{},CI,{name},linux,{run}", run % 20).unwrap();
        }
    }
}

fn what_if(options: &Options, trace: &Path, arguments: &[&str]) -> Value {
    let output = Command::new(&options.binary)
        .args(["what-if", "-o", "json", "--trace"])
        .arg(trace)
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
