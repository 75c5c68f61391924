//! Each job is stored once, and what is stored is true.

use super::*;
use crate::history::{
    Backend, Import, Lookup, Runners,
    coverage::{Kind, Period},
    maintenance::MEMORY_LIMIT,
};

#[tokio::test]
async fn reports_about_one_runner_merge_the_same_in_any_order_and_when_repeated() {
    on_each_database(async |store| {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..20 {
            let whole = runner(&format!("linux-{round}"), 1000);
            let idle = Row { has_job: Some(0), started_at: None, ended_at: None, pod_ended_at: None, ..whole.clone() };
            let observed = Row { started_at: Some(START + 903), lost: Some("RunnerCrashed".into()), ..whole.clone() };
            let by_github = Row {
                id: whole.id.clone(),
                source: Some(Source::Other as i64),
                has_job: Some(1),
                job_id: Some(round),
                conclusion: Some("success".into()),
                started_at: whole.started_at,
                ended_at: whole.ended_at,
                ..Row::default()
            };
            let imported = Row { source: Some(Source::Import as i64), attempt: Some(2), ..by_github.clone() };
            let reports = [
                (Writer::Leader, idle),
                (Writer::Leader, observed),
                (Writer::Webhook, by_github),
                (Writer::Import, imported),
            ];
            let mut order = Vec::from_iter(reports.iter().cycle().take(6));
            rng.shuffle(&mut order);
            for (writer, row) in order {
                write(&store, *writer, std::slice::from_ref(row)).await;
            }
        }
        let jobs = store.jobs(&Query::default(), at(DAY)).await.unwrap().jobs;
        assert_eq!(jobs.len(), 20);
        for job in jobs {
            let summary = (&*job.source, job.attempt, job.wait_seconds, job.run_seconds, job.lost);
            assert_eq!(summary, ("pool", Some(2), Some(5), Some(100), None));
        }
        assert_eq!(number(&store, "COUNT(lost)", "startline_jobs").await, Some(0));
    })
    .await;
}

#[tokio::test]
async fn the_parts_of_a_pods_life_are_never_negative_and_sum_to_it_whatever_the_clocks_say() {
    on_each_database(async |store| {
        let mut rng = fastrand::Rng::with_seed(2);
        let rows = Vec::from_iter((0..500).map(|index| {
            let mut time = || (rng.u8(..5) > 0).then(|| START + rng.i64(800..1100));
            let (ready_at, started_at, ended_at, has_job) = (time(), time(), time(), Some(time().is_some().into()));
            Row { ready_at, started_at, ended_at, has_job, ..runner(&index.to_string(), 1000) }
        }));
        write(&store, Writer::Leader, &rows).await;
        let negative = "startline_runners WHERE startup_seconds < 0 OR idle_seconds < 0 OR job_seconds < 0";
        assert_eq!(number(&store, "COUNT(*)", negative).await, Some(0));
        let parts = number(&store, "SUM(startup_seconds + idle_seconds + job_seconds)", "startline_runners").await;
        let report = store.cost(&Query::default(), at(DAY)).await.unwrap();
        assert_eq!((parts, report.total.seconds), (Some(500 * 180), 500.0 * 180.0));
    })
    .await;
}

#[tokio::test]
async fn a_row_that_a_dead_leader_left_open_ends_when_that_was_last_heard_from_unless_its_pod_lives() {
    on_each_database(async |store| {
        let mut session = store.writer().await.unwrap();
        let term = |id: &str, origin, since, until| {
            Period::new(id.into(), Kind::Recorded, origin, START + since, START + until)
        };
        let new = term("new", "ci", 1020, 1030);
        for period in [&term("dead", "ci", 0, 1000), &term("neighbour", "east/ci", 0, 1025), &new] {
            session.write_period(period).await.unwrap();
        }
        let open = |name, period: &str| Row {
            ended_at: None,
            pod_ended_at: None,
            period: Some(period.into()),
            ..runner(name, 1050)
        };
        let rows = [open("gone", "dead"), open("alive", "dead"), open("elsewhere", "neighbour"), open("own", "new")];
        session.upsert(Writer::Leader, &Vec::from_iter(&rows)).await.unwrap();
        session.close_abandoned_rows(&new).await.unwrap();
        session.upsert(Writer::Leader, &[&open("alive", "new")]).await.unwrap();
        drop(session);

        let jobs = store.jobs(&Query::default(), at(DAY)).await.unwrap().jobs;
        let ended = Vec::from_iter(jobs.iter().map(|job| (job.runner.as_deref().unwrap(), job.run_seconds)));
        assert_eq!(ended, [("gone", Some(50))]);
    })
    .await;
}

#[tokio::test]
async fn a_job_that_is_reported_after_its_abandoned_row_was_closed_gets_its_whole_time() {
    on_each_database(async |store| {
        let mut session = store.writer().await.unwrap();
        session.write_period(&Period::new("dead".into(), Kind::Recorded, "ci", START, START + 1000)).await.unwrap();
        let writers = [("webhook", Writer::Webhook), ("scale-set", Writer::Import)];
        for (name, _) in writers {
            let open = Row { ended_at: None, pod_ended_at: None, period: Some("dead".into()), ..runner(name, 1050) };
            session.upsert(Writer::Leader, &[&open]).await.unwrap();
        }
        let new = Period::new("new".into(), Kind::Recorded, "ci", START + 1100, START + 1110);
        session.close_abandoned_rows(&new).await.unwrap();
        for (name, writer) in writers {
            let late = Row { pod_created_at: None, pod_ended_at: None, ..runner(name, 1050) };
            session.upsert(writer, &[&late]).await.unwrap();
        }
        drop(session);

        let jobs = store.jobs(&Query::default(), at(DAY)).await.unwrap().jobs;
        assert_eq!(Vec::from_iter(jobs.iter().map(|job| job.run_seconds)), [Some(100); 2]);
    })
    .await;
}

#[tokio::test]
async fn rows_past_their_retention_go_and_answers_say_so() {
    on_each_database(async |store| {
        let mut session = store.writer().await.unwrap();
        session.write_period(&Period::new("all".into(), Kind::Recorded, "ci", START, START + 10 * DAY)).await.unwrap();
        let rows = Vec::from_iter((0..10).map(|day| runner(&day.to_string(), day * DAY + 1000)));
        session.upsert(Writer::Leader, &Vec::from_iter(&rows)).await.unwrap();
        assert!(session.delete_old_rows(START + 10 * DAY, Duration::from_hours(72)).await.unwrap());
        drop(session);

        let page = store.jobs(&period(0, 10 * DAY), at(10 * DAY)).await.unwrap();
        let gaps = Vec::from_iter(page.coverage.gaps.iter().map(|gap| (gap.since, gap.until)));
        assert_eq!((page.jobs.len(), gaps), (3, vec![(at(0), at(7 * DAY))]));
    })
    .await;
}

#[tokio::test]
async fn memory_stays_within_its_limit_and_other_runners_jobs_go_first() {
    let store = Store::new(Location::Memory);
    let large = |index: i64| {
        let source = if index % 4 == 0 { Source::Pool } else { Source::Other };
        Row { source: Some(source as i64), labels: Some("x".repeat(3000)), ..runner(&index.to_string(), 1000 + index) }
    };
    write(&store, Writer::Leader, &Vec::from_iter((0..5000).map(large))).await;
    let mut session = store.writer().await.unwrap();
    assert!(session.bytes_used().await.unwrap() > MEMORY_LIMIT);
    session.delete_old_rows(START + DAY, Duration::MAX).await.unwrap();
    assert!(session.bytes_used().await.unwrap() <= MEMORY_LIMIT);
    drop(session);

    assert_eq!(number(&store, "COUNT(*)", "startline_jobs WHERE source = 'pool'").await, Some(1250));
    let others = store.jobs(&Query { runners: Runners::Other, ..period(0, DAY) }, at(DAY)).await.unwrap();
    assert!(others.coverage.gaps.iter().any(|gap| gap.cause.contains("to save memory")));
}

#[tokio::test]
async fn pages_give_every_job_once_even_within_one_second() {
    on_each_database(async |store| {
        write(
            &store,
            Writer::Leader,
            &Vec::from_iter((0..25).map(|index| runner(&index.to_string(), 1000 + index / 10))),
        )
        .await;
        let (mut query, mut runners) = (Query { limit: Some(4), ..Query::default() }, Vec::new());
        while runners.is_empty() || query.after.is_some() {
            let page = store.jobs(&query, at(DAY)).await.unwrap();
            runners.extend(page.jobs.into_iter().map(|job| job.runner.unwrap().parse::<i64>().unwrap()));
            query.after = page.next;
        }
        assert_eq!(runners, Vec::from_iter((0..25).rev()));
    })
    .await;
}

#[tokio::test]
async fn a_name_is_only_text_in_a_filter_and_a_star_is_the_only_wildcard() {
    on_each_database(async |store| {
        let names = ["x'); DROP TABLE startline_records; --", "100%_done!", "100 is done!", "LEAST($1, ?)"];
        let rows = names.map(|name| Row { name: Some(name.into()), ..runner(name, 1000) });
        write(&store, Writer::Leader, &rows).await;
        let found = async |job: &str| {
            let page = store.jobs(&Query { job: Some(job.into()), ..Query::default() }, at(DAY)).await.unwrap();
            Vec::from_iter(page.jobs.into_iter().map(|job| job.name.unwrap()))
        };
        for name in names {
            assert_eq!(found(&name.to_uppercase()).await, [name]);
        }
        assert_eq!((found("100*done!").await.len(), found("\0").await.len()), (2, 0));
    })
    .await;
}

#[tokio::test]
async fn a_job_from_a_file_without_ids_gives_way_to_the_same_job_from_github() {
    on_each_database(async |store| {
        let job = |id: &str, ended| Row {
            id: id.into(),
            source: Some(Source::Import as i64),
            run_id: Some(7),
            ..runner("", ended)
        };
        for (rows, added) in
            [(vec![job("row:1", 1000), job("row:2", 2000)], 2), (vec![job("job:9", 1000), job("job:10", 3000)], 1)]
        {
            let import = Import::begin(&store, "source", at(0), at(DAY)).await.unwrap();
            import.add(&rows).await.unwrap();
            let unfinished = store.jobs(&Query::default(), at(DAY)).await.unwrap().coverage.gaps;
            assert!(unfinished.iter().any(|gap| gap.cause == "the import of source has not finished"));
            assert_eq!(import.finish(true).await.unwrap(), added);
        }
        let page = store.jobs(&Query::default(), at(9 * DAY)).await.unwrap();
        assert_eq!((page.jobs.len(), page.coverage.gaps, page.coverage.until), (3, vec![], at(DAY)));
    })
    .await;
}

#[tokio::test]
async fn an_import_neither_doubles_a_recorded_job_nor_adopts_another_runners() {
    on_each_database(async |store| {
        let job = |id: &str, source: Source, job_id, ended| Row {
            id: id.into(),
            source: Some(source as i64),
            job_id,
            run_id: Some(7),
            runner: None,
            ..runner("", ended)
        };
        let recorded = [
            job("runner:with-webhook", Source::Pool, Some(1), 1000),
            job("runner:scale-set-only", Source::Pool, None, 2000),
            job("job:3", Source::Other, Some(3), 3000),
        ];
        write(&store, Writer::Leader, &recorded).await;
        let import = Import::begin(&store, "jobs.csv", at(0), at(DAY)).await.unwrap();
        let rows = [1, 2, 3, 4].map(|id| job(&format!("job:{id}"), Source::Import, Some(id), id * 1000));
        import.add(&rows).await.unwrap();
        assert_eq!(import.finish(true).await.unwrap(), 1);
        let jobs = store.jobs(&Query { runners: Runners::All, ..Query::default() }, at(DAY)).await.unwrap().jobs;
        assert_eq!(Vec::from_iter(jobs.iter().map(|job| &*job.source)), ["import", "other", "pool", "pool"]);
    })
    .await;
}

#[tokio::test]
async fn a_lost_job_ends_with_its_runner_and_not_when_github_notices() {
    on_each_database(async |store| {
        let lost = Row { lost: Some("NodeLost".into()), pod_ended_at: Some(START + 1700), ..runner("one", 1000) };
        write(&store, Writer::Leader, &[lost]).await;
        let by_github = Row { conclusion: Some("failure".into()), ended_at: Some(START + 1600), ..runner("one", 1000) };
        write(&store, Writer::Webhook, &[by_github]).await;
        assert_eq!(number(&store, "run_seconds", "startline_jobs").await, Some(100));
    })
    .await;
}

#[tokio::test]
async fn a_store_of_a_newer_version_is_left_untouched() {
    on_each_database(async |store| {
        write(&store, Writer::Leader, &[runner("old", 1000)]).await;
        execute(&store, "UPDATE startline_migrations SET version = 99").await;
        let content = || match store.location() {
            Location::File(path) => ["", "-wal"].map(|end| std::fs::read(format!("{}{end}", path.display())).ok()),
            _ => [None, None],
        };
        let before = content();

        let is_kept = store.location().backend() == Backend::Memory;
        let recorder = leader(&if is_kept { store.clone() } else { Store::new(store.location().clone()) }, "one", 0);
        recorder.record_runner(Row { job_id: Some(5), ..runner("new", 2000) });
        for problem in [recorder.flush().await.unwrap_err(), store.jobs(&Query::default(), at(0)).await.unwrap_err()] {
            assert!(problem.message.contains("version 99") && problem.fix.contains("newer version"), "{problem}");
        }
        assert!(content() == before && recorder.health().buffered_rows == 1);
        let (found, is_whole) = recorder.find(&Lookup::Id(5)).await;
        assert_eq!((found.len(), is_whole), (1, false), "`why` still finds the buffered row");
    })
    .await;
}

#[test]
fn the_manual_describes_every_column_of_the_views() {
    let (manual, schema) =
        (include_str!("../../../docs/history-database.md"), include_str!("../migrations/0001_history.sql"));
    let column = regex::Regex::new(r"(\w+)(,\s|\nFROM)").unwrap();
    for view in schema.split("CREATE VIEW ").skip(1) {
        let names = column.captures_iter(view).map(|found| found[1].to_owned());
        // These occur only inside expressions.
        for name in names.filter(|name| !name.starts_with("job_pod") && name != "approved_at") {
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}

#[tokio::test]
async fn the_database_of_an_earlier_release_opens_whole() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("history.db");
    let url = format!("sqlite://{}?mode=rwc", path.display());
    let mut connection = <sqlx::SqliteConnection as sqlx::Connection>::connect(&url).await.unwrap();
    sqlx::raw_sql(include_str!("../../../fixtures/stored/0.2.0/history.sql")).execute(&mut connection).await.unwrap();

    let store = Store::new(Location::File(path));
    drop(store.writer().await.unwrap());
    let page = store.jobs(&Query::default(), "2027-01-02T00:00:00Z".parse().unwrap()).await.unwrap();
    let jobs = Vec::from_iter(page.jobs.iter().map(|job| (job.name.as_deref().unwrap(), job.lost.as_deref())));
    assert_eq!(jobs, [("build", Some("Preempted")), ("test", None), ("test", None), ("test", None)]);
    assert_eq!(page.jobs[1].cost, Some(0.01));
}
