//! What `prewarm` saves on a trace of real jobs, and how the time of a replay grows with its length.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::options::Options;
use crate::results::Results;

const START: i64 = 1_772_409_600;

/// Each common set of labels is a pool. The forecast learns as it goes, and the second half of the trace is scored.
pub fn prewarm(options: &Options) {
    if options.trace.is_empty() {
        println!("SKIPPED prewarm: it needs --trace FILE, a CSV file of jobs");
    }
    for trace in &options.trace {
        let whole = what_if(options, trace, &[]);
        let [since, until] =
            ["since", "until"].map(|edge| whole[edge].as_str().unwrap().parse::<Timestamp>().unwrap().as_second());
        let half = Timestamp::from_second(since.midpoint(until)).unwrap().to_string();
        for sources in [&[][..], &["--no-webhooks"]] {
            println!("{} from {half} {}", trace.display(), sources.join(" "));
            let report = what_if(
                options,
                trace,
                &[&["--advise", "--target-wait", "12s", "--score-from", &half], sources].concat(),
            );
            for pool in report["pools"].as_array().unwrap().iter().filter(|pool| pool["advice"].is_object()) {
                let own = |field: &str| pool["advice"]["forecastAtTarget"][field].as_f64().unwrap();
                let (jobs, idle, wait) = (own("jobs"), own("idleSeconds"), own("meanWaitSeconds"));
                let fixed = pool["advice"]["fixedIdleSecondsAtSameWait"].as_f64().unwrap();
                println!(
                    "  {}: {jobs} jobs wait {wait:.1} s, for {:.0} s idle each; a fixed pool {:.0} s; {:.0}% less",
                    pool["pool"],
                    idle / jobs,
                    fixed / jobs,
                    100.0 * (1.0 - idle / fixed)
                );
            }
        }
    }
}

pub fn replay(options: &Options) {
    let (dir, fewer) = (tempfile::tempdir().unwrap(), options.largest * 5 / 2);
    let (pools, mut results) = (dir.path().join("pools.json"), Results::new("A replay with prewarm"));
    let spec = json!({"github": {"url": "https://github.com/acme"}, "prewarm": {}});
    let pool = json!({"apiVersion": "startline.dev/v1alpha1", "kind": "RunnerPool", "metadata": {"name": "linux"}, "spec": spec});
    std::fs::write(&pools, pool.to_string()).unwrap();
    for jobs in [fewer, 10 * fewer].into_iter().cycle().take(2 * options.repeats) {
        let trace = dir.path().join("jobs.csv");
        write_pipelines(&trace, jobs);
        let started = Instant::now();
        assert_eq!(what_if(options, &trace, &["--pools", pools.to_str().unwrap()])["pools"][0]["jobs"], jobs / 5 * 5);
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
