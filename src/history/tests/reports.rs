//! The figures of the three reports.

use super::*;
use crate::history::{GroupBy, Runners, cost};

fn priced(prices: &str) -> Query {
    Query { prices: Some(prices.parse().unwrap()), ..Query::default() }
}

fn is_close(one: f64, other: f64) -> bool {
    (one - other).abs() < 1e-6
}

#[tokio::test]
async fn only_the_jobs_part_of_a_pod_goes_to_its_repository_at_its_pools_prices() {
    on_each_database(async |store| {
        let gpu = Row {
            repository: Some("acme/model".into()),
            pool: Some("gpu".into()),
            other_requests: Some("example.com/fpga=1".into()),
            job_pod_cpu: Some(8.0),
            job_pod_memory_gib: Some(0.0),
            job_pod_other_requests: Some("nvidia.com/gpu=1".into()),
            job_pod_seconds: Some(90.0),
            ..runner("gpu", 1000)
        };
        let unused =
            Row { has_job: Some(0), repository: None, started_at: None, ended_at: None, ..runner("unused", 1000) };
        let lost = Row { lost: Some("NodeLost".into()), ..runner("lost", 1000) };
        let hosted = Row {
            source: Some(Source::Other as i64),
            cpu: None,
            pod_created_at: None,
            pool: None,
            ..runner("hosted", 1000)
        };
        let recorder = leader(&store, "one", 0);
        [runner("plain", 1000), gpu, unused, lost, hosted].into_iter().for_each(|row| recorder.record_runner(row));
        recorder.set_prices("gpu", "cpu=72,nvidia.com/gpu=3600".parse().unwrap());
        recorder.flush().await.unwrap();

        let report = store.cost(&priced("cpu=36,memory=0"), at(DAY)).await.unwrap();
        let rows = Vec::from_iter(report.rows.iter().map(|row| (&*row.key, row.jobs, row.amount.cpu_seconds)));
        assert_eq!(rows, [("acme/model", 1, 200.0 + 720.0), ("acme/shop", 2, 200.0)]);
        let parts = [&report.startup, &report.idle, &report.lost, &report.total].map(|part| part.cpu_seconds);
        assert_eq!(parts, [4.0 * 40.0, 3.0 * 120.0 + 320.0, 200.0, 4.0 * 360.0 + 720.0]);
        assert!(
            is_close(report.rows[0].amount.cost.unwrap(), 920.0 * 0.02 + 90.0)
                && is_close(report.rows[1].amount.cost.unwrap(), 2.0)
        );
        assert_eq!(Vec::from_iter(report.unpriced_resources), ["example.com/fpga"]);
        let jobs = store.jobs(&Query { pool: Some("gpu".into()), ..priced("cpu=36") }, at(DAY)).await.unwrap().jobs;
        assert!(is_close(jobs[0].cost.unwrap(), 108.4) && jobs[0].requests.as_ref().unwrap().get("cpu") == Some(10.0));
        assert_eq!(number(&store, "SUM(cpu_seconds)", "startline_jobs").await, Some(920 + 400));

        let others = Query { runners: Runners::Other, assume_requests: Some("cpu=4".into()), ..Query::default() };
        let report = store.cost(&others, at(DAY)).await.unwrap();
        assert_eq!((report.jobs_without_requests, report.total.cpu_seconds, report.idle.seconds), (1, 400.0, 0.0));
    })
    .await;
}

#[tokio::test]
async fn every_grouping_limit_and_division_into_periods_sums_to_the_same_total() {
    on_each_database(async |store| {
        let mut rng = fastrand::Rng::with_seed(3);
        let rows = Vec::from_iter((0..400).map(|index| {
            let mut row = runner(&index.to_string(), 3 * DAY + rng.i64(0..4 * DAY));
            // Some idled for days, and some of those still do.
            if index % 10 == 0 {
                (row.pod_created_at, row.ready_at) = (Some(START + index), Some(START + index + 20));
            }
            if index % 40 == 0 {
                (row.has_job, row.started_at, row.ended_at, row.pod_ended_at) = (Some(0), None, None, None);
            }
            Row {
                repository: Some(format!("acme/{}", rng.u8(..30))),
                name: rng.bool().then(|| rng.u8(..9).to_string()),
                pool: Some(format!("pool-{}", rng.u8(..3))),
                cpu: Some(f64::from(rng.u8(1..5)) / 2.0),
                lost: (rng.u8(..20) == 0).then(|| "Evicted".into()),
                ..row
            }
        }));
        write(&store, Writer::Leader, &rows).await;
        let now = at(8 * DAY);
        let life = |row: &Row| {
            row.pod_ended_at.map_or(now.as_second() - row.ready_at.unwrap(), |end| end - row.pod_created_at.unwrap())
        };
        let cpu_seconds: f64 = rows.iter().map(|row| life(row) as f64 * row.cpu.unwrap()).sum();

        for by in [GroupBy::Repository, GroupBy::Workflow, GroupBy::Job, GroupBy::Pool, GroupBy::Day] {
            let report = store.cost(&Query { by, limit: Some(2), ..priced("cpu=3600") }, now).await.unwrap();
            let parts = report.rows.iter().map(|row| &row.amount).chain([&report.startup, &report.idle, &report.lost]);
            assert!(is_close(parts.map(|part| part.cost.unwrap()).sum(), cpu_seconds), "{by}");
            assert!(is_close(report.total.cpu_seconds, cpu_seconds) && report.rows.len() <= 3, "{by}");
            assert_eq!(report.rows.iter().map(|row| row.jobs).sum::<u64>(), 390);
        }
        // One edge is the very second in which a job ended.
        let edges = [0, DAY, 3 * DAY, rows[1].ended_at.unwrap() - START, 7 * DAY, 8 * DAY];
        let mut days = Vec::<cost::Report>::new();
        for edges in edges.windows(2) {
            days.push(store.cost(&period(edges[0], edges[1]), now).await.unwrap());
        }
        assert!(is_close(days.iter().map(|day| day.total.cpu_seconds).sum(), cpu_seconds));
        assert_eq!(days.iter().flat_map(|day| &day.rows).map(|row| row.jobs).sum::<u64>(), 390);
        assert_eq!(days[1].idle.seconds, 40.0 * 2.0 * DAY as f64, "idle time counts when it passes");
    })
    .await;
}

#[tokio::test]
async fn days_follow_the_time_zone_across_a_change_of_its_offset() {
    on_each_database(async |store| {
        let ends = ["2026-03-28T22:30:00Z", "2026-03-28T23:30:00Z", "2026-03-29T21:30:00Z", "2026-03-29T22:30:00Z"];
        let rows = ends.map(|end| runner(end, end.parse::<Timestamp>().unwrap().as_second() - START));
        write(&store, Writer::Leader, &rows).await;
        let query = Query { by: GroupBy::Day, time_zone: Some("Europe/Berlin".into()), ..period(0, 40 * DAY) };
        let report = store.waits(&query, at(40 * DAY)).await.unwrap();
        let days = Vec::from_iter(report.rows.iter().map(|row| (&*row.key, row.jobs)));
        assert_eq!(days, [("2026-03-28", 1), ("2026-03-29", 2), ("2026-03-30", 1)]);
    })
    .await;
}

#[tokio::test]
async fn the_percentiles_of_waits_are_those_of_the_sorted_list() {
    on_each_database(async |store| {
        let mut rng = fastrand::Rng::with_seed(4);
        let mut waits = Vec::from_iter((0..333).map(|_| rng.i64(0..40).pow(2)));
        let row = |(index, wait): (usize, &i64)| Row {
            created_at: Some(START - DAY),
            approved_at: Some(START + 4900 - wait),
            waited_for: Some(if *wait > 400 { "PoolFull" } else { "RunnerStarting" }.into()),
            pool: Some(format!("pool-{}", index % 3)),
            ..runner(&index.to_string(), 5000)
        };
        let never_started = Row { started_at: None, ..runner("cancelled", 5000) };
        write(&store, Writer::Leader, &Vec::from_iter(waits.iter().enumerate().map(row).chain([never_started]))).await;

        let report =
            store.waits(&Query { by: GroupBy::Pool, limit: Some(2), ..Query::default() }, at(DAY)).await.unwrap();
        waits.sort_unstable();
        let total = &report.total;
        assert_eq!(
            [total.median_seconds, total.p95_seconds, total.max_seconds],
            [166, 316, 332].map(|rank| Some(waits[rank]))
        );
        assert_eq!((total.jobs, total.jobs_without_wait, report.rows[0].jobs, report.rows_left_out), (333, 1, 111, 2));
        let when_full = waits.iter().filter(|wait| **wait > 400).sum::<i64>() as f64;
        assert_eq!((&*total.causes[0].reason, total.causes[0].seconds), ("PoolFull", when_full));
    })
    .await;
}

#[tokio::test]
async fn advice_needs_enough_samples_and_no_kill_for_memory() {
    on_each_database(async |store| {
        let runs = |name: &'static str, count: i64, usage: Option<(f64, f64)>| {
            (0..count).map(move |index| Row {
                name: Some(name.into()),
                mean_cpu: usage.map(|(cpu, _)| if index == 0 { cpu } else { cpu / 2.0 }),
                peak_memory_gib: usage.map(|(_, memory)| if index == 1 { memory } else { memory / 2.0 }),
                no_usage: usage.is_none().then(|| "TooShort".into()),
                lost: (name == "killed" && index == 0).then(|| "OutOfMemory".into()),
                pool: Some(if name == "short" { "small" } else { "linux" }.into()),
                cpu: Some(if name == "short" { 1.0 } else { 2.0 }),
                ..runner(&format!("{name}{index}"), 1000 + index)
            })
        };
        let jobs = [
            runs("lint", 36, Some((0.4, 0.8))),
            runs("rare", 9, Some((0.1, 0.1))),
            runs("killed", 20, Some((1.0, 2.0))),
        ];
        write(&store, Writer::Leader, &Vec::from_iter(jobs.into_iter().flatten().chain(runs("short", 30, None)))).await;

        let report = store.sizes(&priced("cpu=1,memory=0.5"), at(DAY)).await.unwrap();
        let job = |name: &str| report.jobs.iter().find(|job| job.job.as_ref().unwrap().ends_with(name)).unwrap();
        let lint = job("ci.yml: lint");
        assert_eq!(lint.advice.as_ref().unwrap().to_string(), "cpu=0.5,memory=1");
        assert!(is_close(lint.saved_cost.unwrap(), 1.5 + 3.0 * 0.5) && lint.fits_pool.as_deref() == Some("small"));
        for (name, why) in [("rare", "9 of 10"), ("killed", "killed for memory"), ("short", "long enough")] {
            assert!(job(name).advice.is_none() && job(name).no_advice.as_ref().unwrap().contains(why), "{name}");
        }
        assert_eq!((job("short").peak_memory_gib, job("short").mean_cpu), (None, None));
        assert_eq!((report.jobs[0].killed_for_memory, report.pools[0].runs, &report.pools[0].advice), (1, 65, &None));
    })
    .await;
}

#[tokio::test]
async fn a_forecast_learns_only_from_the_jobs_of_its_scope() {
    on_each_database(async |store| {
        let job = |repository: &str, pool: Option<&str>, ended| Row {
            repository: Some(repository.into()),
            pool: pool.map(Into::into),
            labels: Some("linux".into()),
            ..runner(&format!("{repository}{ended}"), ended)
        };
        let rows =
            [job("acme/shop", Some("linux"), 1000), job("acme/shop", Some("big"), 2000), job("Acme/api", None, 3000)];
        write(&store, Writer::Leader, &[&rows[..], &[job("acme-rival/secret", None, 4000)]].concat()).await;
        for (scope, expected) in
            [("acme", &[true, false, true][..]), ("acme/shop", &[false, true]), ("enterprises/big", &[false, true])]
        {
            let selector = crate::scaling::PoolSelector {
                pool: crate::model::PoolKey::new("ci", "linux"),
                credential: "default".into(),
                scope: format!("https://github.com/{scope}").parse().unwrap(),
                labels: ["linux"].into_iter().collect(),
            };
            let (jobs, startup) = store.traffic(("linux", &selector), at(0)).await.unwrap();
            assert_eq!(Vec::from_iter(jobs.iter().map(|job| job.is_ours)), expected, "{scope}");
            assert_eq!(startup, Some(Duration::from_secs(20)));
        }
    })
    .await;
}
