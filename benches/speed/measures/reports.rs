//! Imports and reports at two sizes, on both databases, against the same SQL run directly.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use jiff::Timestamp;
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use crate::harness::Postgres;
use crate::options::Options;
use crate::results::Results;
use crate::usage::Usage;

pub(super) const MONTH: i64 = 30 * 86_400;
const START: i64 = 1_772_323_200;
const REPORTS: [&str; 4] = ["cost", "cost --by job", "waits --by day", "sizes"];
/// An import stores no pods, and a report on jobs alone would have less to add up.
pub(super) const ADD_PODS: &str = "UPDATE startline_records SET source = 3, pod_created_at = started_at - 40, ready_at = started_at - 15, \
                        pod_ended_at = ended_at + 1";

pub async fn reports(options: &Options) {
    sqlx::any::install_default_drivers();
    let (dir, most) = (tempfile::tempdir().unwrap(), 100 * options.largest);
    for database in ["SQLite", "PostgreSQL"] {
        let mut growth = Results::new(&format!("A month of jobs on {database}"));
        for jobs in [most / 10, most] {
            let (file, side) = (dir.path().join(format!("{jobs}.csv")), format!("{jobs} jobs"));
            let url = match database {
                "SQLite" => format!("sqlite://{}", file.with_extension("db").display()),
                _ => Postgres::new().await.unwrap().url.into(),
            };
            write_jobs(&file, jobs, START);
            let (seconds, mib, _) = run(options, &format!("history import {}", file.display()), &url);
            growth.record_run(&side, &[("s to import", seconds), ("MiB to import", mib)]);
            let mut connection = AnyConnection::connect(&url).await.unwrap();
            for statement in [ADD_PODS, if database == "SQLite" { "VACUUM" } else { "VACUUM FULL ANALYZE" }] {
                run_directly(&mut connection, statement).await;
            }
            for report in REPORTS.into_iter().cycle().take(REPORTS.len() * options.repeats) {
                let (seconds, mib, statements) =
                    run(options, &format!("report {report} --prices cpu=1 -o json --show-sql"), &url);
                let direct = run_directly(&mut connection, &statements).await;
                println!(
                    "  {side}, {report}: {seconds:.2} s, {:.2} × the SQL alone, {mib:.0} MiB at the peak",
                    seconds / direct
                );
                growth.record(&side, report, seconds);
            }
        }
        growth.print_summary(&format!("{most} jobs"));
    }
}

/// 500 repositories with 10 jobs each, in 20 pools, and waits of up to an hour that are mostly short.
pub(super) fn write_jobs(path: &Path, jobs: usize, start: i64) {
    let (mut file, mut rng) = (BufWriter::new(File::create(path).unwrap()), fastrand::Rng::with_seed(1));
    let columns = "queued_at,started_at,completed_at,repository,workflow,job,run_id,job_id,conclusion,pool,waited_for";
    writeln!(file, "{columns},cpu_request,memory_request_gib,peak_memory_gib,mean_cpu").unwrap();
    for number in 0..jobs as i64 {
        let queued = start + number * MONTH / jobs as i64;
        let started = queued + 3600_f64.powf(rng.f64().powi(2)) as i64;
        let [queued, started, ended] =
            [queued, started, started + rng.i64(10..1800)].map(|time| Timestamp::from_second(time).unwrap());
        let (repository, job, cause) =
            (rng.u32(..500), rng.u32(..10), rng.choice(["Ready", "RunnerStarting", "PoolFull"]).unwrap());
        let (pool, run) = ((repository + job) % 20, number / 5);
        write!(file, "{queued},{started},{ended},acme/service-{repository},CI,test ({job}),{run},{number},success,")
            .unwrap();
        writeln!(file, "pool-{pool},{cause},{},8,{:.2},{:.2}", 1 + pool % 4, 4.0 * rng.f64(), rng.f64()).unwrap();
    }
}

/// Returns the seconds, the peak memory and standard error.
pub(super) fn run(options: &Options, arguments: &str, url: &str) -> (f64, f64, String) {
    let (errors, started) = (tempfile::NamedTempFile::new().unwrap(), Instant::now());
    let mut command = Command::new(&options.binary);
    command
        .args(arguments.split(' '))
        .env("STARTLINE_HISTORY", url)
        .stdout(Stdio::null())
        .stderr(errors.reopen().unwrap());
    let (mut child, mut mib) = (command.spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        mib = Usage::peak_mib_unless_ended(child.id()).unwrap_or(mib);
        std::thread::sleep(Duration::from_millis(2));
    }
    let (seconds, errors) = (started.elapsed().as_secs_f64(), std::fs::read_to_string(errors).unwrap());
    assert!(child.wait().unwrap().success(), "{errors}");
    (seconds, mib, errors)
}

/// Reads every row, and does nothing with it.
pub(super) async fn run_directly(connection: &mut AnyConnection, statements: &str) -> f64 {
    let started = Instant::now();
    for statement in statements.lines() {
        let rows = sqlx::query(AssertSqlSafe(statement.to_owned())).fetch(&mut *connection);
        rows.try_for_each(async |_| Ok(())).await.unwrap();
    }
    started.elapsed().as_secs_f64()
}
