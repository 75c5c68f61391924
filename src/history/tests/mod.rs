//! One suite, which runs against SQLite in memory, a SQLite file and PostgreSQL.

mod outages;
mod records;
mod reports;

use std::{io::Write, sync::mpsc, time::Duration};

use jiff::Timestamp;

use super::{Location, Query, Recorder, Row, Source, Store, write::Writer};
use crate::clock::Clock;

/// Midnight UTC on Monday, 2 March 2026.
const START: i64 = 1_772_409_600;
const DAY: i64 = 86_400;

/// A paused tokio clock jumps ahead whenever the runtime is idle, as it is while SQLite's thread works. It stands still
/// while a blocking task runs, so this keeps one running. Every session holds one, and so takes no simulated time.
pub struct HeldClock(#[expect(dead_code, reason = "dropping it ends the task")] mpsc::Sender<()>);

impl Default for HeldClock {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        tokio::task::spawn_blocking(move || receiver.recv());
        Self(sender)
    }
}

/// Runs the test on an empty database of each kind.
pub async fn on_each_database(test: impl AsyncFn(Store)) {
    let dir = tempfile::tempdir().unwrap();
    let on_disk = [Location::File(dir.path().join("a name with #?%.db"))].into_iter().chain(new_postgres().await);
    for location in [Location::Memory].into_iter().chain(on_disk) {
        println!("on {location}");
        test(Store::new(location)).await;
    }
}

async fn new_postgres() -> Option<Location> {
    let Ok(server) = std::env::var("STARTLINE_TEST_POSTGRES") else {
        // The test runner would capture `eprintln!`, and the skip would look like a pass.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        writeln!(std::io::stderr(), "SKIPPED {test} on PostgreSQL: it needs a server; run scripts/test").unwrap();
        return None;
    };
    let name = format!("test_{:016x}", fastrand::u64(..));
    let mut connection = <sqlx::PgConnection as sqlx::Connection>::connect(&server).await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await.unwrap();
    Some(format!("{server}/{name}").parse().unwrap())
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(START + second).unwrap()
}

/// A runner of 2 cores and 4 GiB that starts for 20 s, idles for 60 s, and then runs a job of 100 s until `ended`.
fn runner(name: &str, ended: i64) -> Row {
    let before_end = |seconds: i64| Some(START + ended - seconds);
    Row {
        id: format!("runner:{name}"),
        source: Some(Source::Pool as i64),
        has_job: Some(1),
        repository: Some("acme/shop".into()),
        workflow_file: Some("acme/shop/ci.yml".into()),
        name: Some("build".into()),
        created_at: before_end(105),
        started_at: before_end(100),
        ended_at: before_end(0),
        runner: Some(name.into()),
        namespace: Some("ci".into()),
        pool: Some("linux".into()),
        pod_created_at: before_end(180),
        ready_at: before_end(160),
        pod_ended_at: before_end(0),
        cpu: Some(2.0),
        memory_gib: Some(4.0),
        ..Row::default()
    }
}

async fn write(store: &Store, writer: Writer, rows: &[Row]) {
    store.writer().await.unwrap().upsert(writer, &Vec::from_iter(rows)).await.unwrap();
}

async fn execute(store: &Store, statement: &str) {
    let mut session = store.writer().await.unwrap();
    session.execute(session.sql(statement)).await.unwrap();
}

async fn number(store: &Store, expression: &str, table: &str) -> Option<i64> {
    let mut session = store.reader().await.unwrap();
    session.number(session.sql(&format!("SELECT CAST({expression} AS BIGINT) FROM {table}"))).await.unwrap()
}

/// A leader whose clock starts at this second.
fn leader(store: &Store, name: &str, second: i64) -> Recorder {
    let recorder =
        Recorder::new(store.clone(), Duration::from_hours(24 * 30), "ci".into(), Clock::starting_at(at(second)));
    recorder.begin_term(name);
    recorder
}

fn period(since: i64, until: i64) -> Query {
    Query { since: Some(at(since)), until: Some(at(until)), ..Query::default() }
}
