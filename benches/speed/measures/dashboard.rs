//! How long the dashboard's pages wait for their data, with many runners and a month of stored jobs.

use std::time::Instant;

use jiff::Timestamp;
use sqlx::{AnyConnection, Connection};

use super::reports::{ADD_PODS, MONTH, run, run_directly, write_jobs};
use super::{QUICK_START, milliseconds, size::queue};
use crate::environment::Environment;
use crate::harness::free_address;
use crate::options::Options;
use crate::results::Results;
use crate::side::{POOL, Side, job};

/// The reports are asked for as a command would, since a page shares their answers.
const CALLS: [(&str, &str); 8] = [
    ("ms for Now", "activity"),
    ("ms for Now, filtered", "activity?search=nothing"),
    ("ms for a finished job", "why?job=77777"),
    ("ms for Finished jobs", "jobs?page=true&limit=50"),
    ("ms for a search that finds jobs", "jobs?page=true&limit=50&search=service-77"),
    ("ms for a search that finds none", "jobs?page=true&limit=50&search=nothing"),
    ("ms for a month's waits", "report/waits?by=day"),
    ("ms for a month's cost", "report/cost?by=day"),
];

pub async fn dashboard(options: &Options) {
    sqlx::any::install_default_drivers();
    let mut results = Results::new("The dashboard, with 200 jobs in SQLite for each runner");
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for runners in [options.largest / 20, options.largest / 2] {
        let (env, console) = (Environment::in_memory().await, free_address());
        let file = env.dir.path().join("jobs.csv");
        let url = format!("sqlite://{}", file.with_extension("db").display());
        write_jobs(&file, 200 * runners, Timestamp::now().as_second() - MONTH - 7200);
        run(options, &format!("history import {}", file.display()), &url);
        run_directly(&mut AnyConnection::connect(&url).await.unwrap(), ADD_PODS).await;

        env.set_start_delay(QUICK_START);
        let flags = [format!("--history={url}"), format!("--console-listen={console}")];
        let side = Side::startline_with(env, &options.binary, runners, &flags).await;
        queue(&side, runners, |_| job(POOL).held()).await;
        side.env.until_running().await;
        println!("  {runners} runners are at http://{console}/");
        for (unit, path) in CALLS.into_iter().cycle().take(CALLS.len() * options.repeats) {
            let started = Instant::now();
            let answer = client.get(format!("http://{console}/api/{path}")).send().await.unwrap();
            answer.error_for_status().unwrap().bytes().await.unwrap();
            results.record(&format!("{runners} runners"), unit, milliseconds(started.elapsed()));
        }
    }
    results.print_summary(&format!("{} runners", options.largest / 2));
}
